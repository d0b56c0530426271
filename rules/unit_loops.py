"""Giving a parallel loop to an op that has none."""

from __future__ import annotations

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.body import trace
from eqsat_tensor.ir.rule import Statement, schema
from eqsat_tensor.ir.shapes import collapse, expand
from eqsat_tensor.ir.structured import Maps, maps_of, structured
from eqsat_tensor.rules.patterns import NAMED, any_op, spelled


def _full_reductions() -> list[tuple[Maps]]:
    return [(maps,) for maps in (*NAMED, spelled("ab->."), spelled("abc->.")) if not maps.parallel]


@schema("unit-loop", _full_reductions)
def unit_loop(maps: Maps) -> Statement:
    """A reduction to one number gets a parallel loop of size 1, which can become a launch of one block."""
    op = any_op(maps)
    body = trace(op.body.dtypes, lambda *items: op.body(items))
    longer = maps_of([*maps.maps[:-1], [ix.dim(maps.rank)]])
    result = structured(longer, body, [*op.inputs, expand(op.outputs[0], [], [1])], [*op.origin, 0])
    return Statement(op.term, collapse(result, []))


add_unit_loop = unit_loop.step()


RULES = [unit_loop]
