"""The small pieces of HTML that a result's page is made of."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

from eqsat_tensor.search.page.drawing import escape

MOST_ROWS = 40


class Markup(str):
    """HTML. Any other text is escaped where it enters a table."""


def table(heading: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[int] = ()) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        texts = (cell if isinstance(cell, Markup) else escape(cell) for cell in cells)
        kinds = (' class="number"' * (at in numbers) for at in range(len(cells)))
        return f"<tr>{''.join(f'<{tag}{kind}>{text}</{tag}>' for kind, text in zip(kinds, texts))}</tr>\n"

    listed = list(rows)
    body = line("th", heading) + "".join(line("td", row) for row in listed[:MOST_ROWS])
    more = note(f"and {len(listed) - MOST_ROWS} more") * (len(listed) > MOST_ROWS)
    return f'<div class="scroll"><table>{body}</table></div>{more}'


def note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'


def with_code(text: str) -> Markup:
    """Prose in which backticks mark code."""
    return Markup(re.sub(r"`([^`]*)`", r"<code>\1</code>", escape(text)))


def bar(value: float, most: float) -> Markup:
    share = value / most if 0 < value <= most < math.inf else 0
    return Markup(f'<span class="bar" style="width:{160 * share:.0f}px"></span>')


def folded(summary: str, body: str, is_open: bool = False) -> str:
    """Both are HTML."""
    return f"<details{' open' * is_open}><summary>{summary}</summary>{body}</details>"
