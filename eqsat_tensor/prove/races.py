"""What a forall demands: no iteration writes an element that another one reads or writes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import BOOL, Expr
from eqsat_tensor.logic.region import LogicRegion
from eqsat_tensor.logic.values import Demand, tensors
from eqsat_tensor.ops.control import carried_by, unbundle
from eqsat_tensor.ops.slices import EXTRACT, EXTRACT_SLICE, INSERT, INSERT_SLICE, in_window
from eqsat_tensor.ops.transfers import READ, WRITE, in_transfer

_RACE = "two iterations of a forall touch the same element"


def _touches(region: LogicRegion, access: Term, point: Sequence[Expr]) -> Expr:
    if access.op in (EXTRACT_SLICE, INSERT_SLICE):
        return in_window(region, access.attrs, point)[0]
    if access.op in (EXTRACT, INSERT):
        return ex.all_same(point, region.sizes(access.attrs.indices))
    return in_transfer(region, access.attrs, point, region[access.args[2]] if len(access.args) == 3 else None)[0]


def _conflicts(region: LogicRegion, loop: Term) -> Iterator[tuple[tuple[Expr, ...], Expr, Expr] | None]:
    """For each carried tensor: a point, when it is written and when it is used. None where that is not plain."""
    carried, body = carried_by(loop), loop.args[1]
    inside = list(walk([body], lambda term: term.scope.within(region.scope)))
    shared = unbundle(carried)
    if len(shared) > 1 and any(carried in term.needs and term not in shared for term in inside):
        yield None
    for tensor, result in zip(shared, unbundle(body)):
        writes = []
        while result.op in (INSERT_SLICE, INSERT, WRITE) and result.scope is region.scope:
            writes.append(result)
            result = result.args[1]
        if result is not tensor or tensor.kind not in ("tensor", "vector"):
            yield None
            continue
        point, chain = tuple(ex.fresh("i") for _ in tensor.shape), {tensor, *writes}
        reads = [t for t in inside if t is not body and not chain.isdisjoint(t.args[:1] if t in writes else t.args)]
        plain = [t for t in reads if t.op in (EXTRACT_SLICE, EXTRACT, READ) and t.scope is region.scope]
        if writes and (len(plain) < len(reads) or (body in writes and body.args[0] in chain)):
            yield None
        written = ex.box(point, region.sizes(tensor.shape)) & ex.any_of(_touches(region, t, point) for t in writes)
        yield point, written, written | ex.any_of(_touches(region, term, point) for term in plain)


def demands(region: LogicRegion, loop: Term, now: tuple[Expr, ...], live: Expr, hint: Expr) -> Iterator[Demand]:
    """`region` has run the body for the iteration `now`."""
    other = tuple(ex.fresh("j") for _ in now)
    put = ex.substitution(dict(zip(now, other)))
    guard = live & put(live) & ~ex.all_same(now, other)
    hints = (hint, ex.apply("other iteration", map(put, hint.args), BOOL))

    def between(condition: Expr, point: tuple[Expr, ...] = ()) -> Demand:
        where = (*hints, ex.apply("point", point, BOOL))
        return Demand(_RACE, condition, guard, now + other + point, where, ())

    body, carried = loop.args[1], carried_by(loop)
    others = [arg for arg in body.args if arg is not carried]
    if body.op.name == "hole" and carried not in walk(others, lambda term: term.scope.within(region.scope)):
        given = [tensor.packed for arg in others for tensor in tensors(region[arg])]
        given += region.sizes(body.attrs.indices)
        name = ("independent", body.attrs.name, body.attrs.result, tuple(arg is carried for arg in body.args))
        yield between(ex.apply(name, [*given, *map(put, given)], BOOL))
        return
    for conflict in _conflicts(region, loop):
        if conflict is not None:
            point, written, used = conflict
            yield between(~(written & put(used)), point)
        elif not region.world.assuming:
            yield between(ex.FALSE)
