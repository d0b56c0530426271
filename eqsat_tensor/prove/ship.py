"""Proves every shipped rule's instances and rewrites `shipped.txt`: `python -m eqsat_tensor.prove.ship`."""

from __future__ import annotations

import sys

from eqsat_tensor.files import replace_file
from eqsat_tensor.prove import store
from eqsat_tensor.prove.statements import holds
from eqsat_tensor.rules import FAMILIES


def main() -> int:
    lines = {}
    for rule in (rule for family in FAMILIES.values() for rule in family):
        for backward in sorted({direction.backward for direction in rule.directions}):
            for params in rule.instances():
                statement = rule.statement(params).reversed if backward else rule.statement(params)
                if statement.fingerprint in store.shipped() or holds(statement):
                    lines[statement.fingerprint] = f"{statement.fingerprint} {rule.name}"
                else:
                    print(f"not proved: {rule.name}{' (back)' * backward} {params}", file=sys.stderr)
    replace_file(store.SHIPPED, "\n".join([store.HEADER, *lines.values(), ""]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
