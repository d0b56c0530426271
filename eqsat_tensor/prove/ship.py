"""Proves every shipped rule's instances and rewrites the stored list: `python -m eqsat_tensor.prove.ship`.

In a checkout it rewrites the rule reference too.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from eqsat_tensor.files import replace_file
from eqsat_tensor.prove import reference, scopes, store
from eqsat_tensor.prove.statements import holds
from eqsat_tensor.rules import FAMILIES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--new", action="store_true", help="prove only the statements that are not listed yet")
    known = store.shipped() if parser.parse_args().new else frozenset()
    lines, failed = dict[str, str](), 0
    for rule in (rule for family in FAMILIES.values() for rule in family):
        for params, backward, statement in scopes.instances(rule):
            if statement.fingerprint in lines or statement.fingerprint in known or holds(statement):
                lines.setdefault(statement.fingerprint, f"{statement.fingerprint} {rule.name}")
            else:
                failed += 1
                print(f"not proved: {rule.name}{' (back)' * backward} {params}", file=sys.stderr)
    replace_file(store.SHIPPED, "\n".join([store.HEADER, *lines.values(), ""]))
    page = Path(__file__).resolve().parents[2] / "docs/reference/rules.md"
    if page.exists():
        replace_file(page, reference.page(FAMILIES))
    print(f"{len(lines)} statements proved, {failed} not")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
