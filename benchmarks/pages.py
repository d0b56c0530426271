"""The generated parts of the docs. Each stands between a comment with its name and the next comment."""

import re

from eqsat_tensor.files import replace_file


def filled(page_text, name, text):
    part = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- (end|/{name}) -->)"
    return re.sub(part, lambda _: f"{text}\n", page_text, count=1)


def rewrite_part(page, name, text):
    replace_file(page, filled(page.read_text(), name, text))
