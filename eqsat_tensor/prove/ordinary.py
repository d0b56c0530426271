"""More instances of the shipped rules: for each named op's maps, and for everyday programs and models.

`benchmarks/ordinary_instances.py` writes the lists. They only say what to prove ahead of time, and are not trusted.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ops.body import Body, body_of
from eqsat_tensor.ops.structured import Maps, maps_of
from eqsat_tensor.programs import serial
from eqsat_tensor.programs.rule import Params, Rule

LISTS = {"programs": Path(__file__).with_name("ordinary.json"), "models": Path(__file__).with_name("models.json")}


def _result(text: str) -> Size:
    total: Size = 0
    for factor, loop in re.findall(r"(?:(\d+) \* )?d(\d+)", text):
        total += ix.dim(int(loop)) * int(factor or 1)
    return total


def _decoded(value: Any, bodies: Sequence[Body]) -> Any:
    if isinstance(value, list):
        return tuple(_decoded(each, bodies) for each in value)
    if not isinstance(value, dict):
        return value
    if "body" in value:
        return bodies[value["body"]]
    if "record" in value:
        return serial.record(*value["record"].rsplit(".", 1), *_decoded(value["fields"], bodies))
    sides = [re.findall(r"\(([^)]*)\)", side) for side in value["maps"].split("->")]
    maps = [[_result(result) for result in each.split(",") if result] for side in sides for each in side]
    return maps_of(maps, len(sides[1]))


def encoded(value: Any, bodies: dict[Body, int]) -> Any:
    """Parameters as JSON, in which a body is its number in `bodies`. Raises ValueError for any but plain values,
    tuples, our records, bodies, and maps that are sums of loops."""
    kind = type(value)
    if kind is tuple:
        return [encoded(each, bodies) for each in value]
    if isinstance(value, tuple):
        name = f"{kind.__module__.removeprefix('eqsat_tensor.')}.{kind.__name__}"
        return {"record": name, "fields": encoded(tuple(value), bodies)}
    if isinstance(value, Body):
        return {"body": bodies.setdefault(value, len(bodies))}
    if isinstance(value, Maps) and all(atom.kind == "dim" for m in value.maps for r in m for atom, _ in ix.parts_of(r)):
        if _decoded({"maps": repr(value)}, ()) is value:
            return {"maps": repr(value)}
    elif value is None or isinstance(value, int | str):
        return value
    raise ValueError(f"{value!r} cannot be listed")


def encoded_body(body: Body) -> list[Any]:
    return [body.dtypes, serial.encode(body.results)[0], body.relaxed]


@functools.cache
def _read(path: Path) -> tuple[dict[str, list[Any]], list[Body]]:
    listed = json.loads(path.read_text())
    bodies = [body_of(dtypes, serial.decode(rows, ()), relaxed) for dtypes, rows, relaxed in listed.get("bodies", ())]
    return listed["rules"], bodies


def instances(rule: Rule) -> list[tuple[Params, bool]]:
    """(parameters, whether backward). A user's rule has none, whatever its name."""
    if not getattr(rule.build, "__module__", "").startswith("eqsat_tensor.rules."):
        return []
    return [
        (_decoded(params, bodies), backward)
        for rules, bodies in map(_read, LISTS.values())
        for backward, params in rules.get(rule.name, ())
    ]
