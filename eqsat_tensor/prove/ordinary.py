"""More instances of the shipped rules: those for each named op's maps, and those that everyday programs lead to.

`benchmarks/ordinary_instances.py` writes the list. It only says what to prove ahead of time, so it is not trusted.
"""

from __future__ import annotations

import functools
import json
import re
from pathlib import Path
from typing import Any

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ops.structured import Maps, maps_of
from eqsat_tensor.programs.rule import Params, Rule

LIST = Path(__file__).with_name("ordinary.json")


def _result(text: str) -> Size:
    total: Size = 0
    for factor, loop in re.findall(r"(?:(\d+) \* )?d(\d+)", text):
        total += ix.dim(int(loop)) * int(factor or 1)
    return total


def decoded(value: Any) -> Any:
    if isinstance(value, dict):
        sides = [re.findall(r"\(([^)]*)\)", side) for side in value["maps"].split("->")]
        maps = [[_result(result) for result in each.split(",") if result] for side in sides for each in side]
        return maps_of(maps, len(sides[1]))
    return tuple(map(decoded, value)) if isinstance(value, list) else value


def encoded(value: Any) -> Any:
    """Parameters as JSON. Raises ValueError for any but plain values, tuples, and maps that are sums of loops."""
    if type(value) is tuple:
        return list(map(encoded, value))
    if isinstance(value, Maps) and all(atom.kind == "dim" for m in value.maps for r in m for atom, _ in ix.parts_of(r)):
        if decoded({"maps": repr(value)}) is value:
            return {"maps": repr(value)}
    elif value is None or isinstance(value, int | str):
        return value
    raise ValueError(f"{value!r} cannot be listed")


@functools.cache
def _listed() -> dict[str, list[Any]]:
    rules: dict[str, list[Any]] = json.loads(LIST.read_text())["rules"]
    return rules


def instances(rule: Rule) -> list[tuple[Params, bool]]:
    """(parameters, whether backward). A user's rule has none, whatever its name."""
    ours = getattr(rule.build, "__module__", "").startswith("eqsat_tensor.rules.")
    return [(decoded(params), backward) for backward, params in _listed().get(rule.name, ())] if ours else []
