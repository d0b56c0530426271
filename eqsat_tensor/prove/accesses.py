"""The meaning of transfers, of the ops on memory, and of XeGPU's block ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.transfers import CREATE_MASK
from eqsat_tensor.prove import expr as ex
from eqsat_tensor.prove.expr import BOOL, INT, Expr
from eqsat_tensor.prove.meaning import CELL, Region, encodes, scalar
from eqsat_tensor.prove.poison import is_poison
from eqsat_tensor.prove.solver import Axiom
from eqsat_tensor.prove.values import Demand, Tensor, Value


@encodes("create_mask")
def _create_mask(region: Region, term: Term) -> Value:
    limits = zip(ex.axes(term.ndim), region.sizes(term.attrs.limits))
    return Tensor(region.sizes(term.shape), ex.all_of(lane < limit for lane, limit in limits))


def _lane(region: Region, where: Any, lanes: Sequence[Expr], whole: Tensor, mask: Tensor | None) -> tuple[Expr, Any]:
    """Whether a lane of a transfer is live, and its place in the whole."""
    point = list(region.sizes(where.indices))
    conditions = [] if mask is None else [mask.at([lanes[lane] for lane in where.spanned])]
    for lane, axis, in_bounds in zip(lanes, where.axes, where.in_bounds):
        if axis is not None:
            point[axis] += lane
            conditions.append(ex.TRUE if in_bounds else point[axis] < whole.shape[axis])
    return ex.all_of(conditions), point


def _transfer_demands(region: Region, term: Term, whole: Tensor, mask: Tensor | None) -> None:
    where, shape = term.attrs, region.sizes(term.attrs.shape)
    region.demand("a vector's size is negative", ex.all_of(size >= 0 for size in shape))
    if mask is not None:
        region.demand("the mask has another shape", ex.all_same(mask.shape, region.sizes(where.mask_shape)))
    if mask is not None and term.args[-1].op is not CREATE_MASK:
        lanes = tuple(ex.fresh("lane") for _ in shape)
        live, point = _lane(region, where, lanes, whole, mask)
        spanned = tuple(lanes[lane] for lane in where.spanned)
        sizes = region.sizes(where.mask_shape)
        hint = ex.apply("lane", [mask.at(spanned)], BOOL)
        last = [size - 1 for size in sizes]
        everywhere, place = ex.box(spanned, sizes), ex.apply("point", spanned, BOOL)
        known = Demand(f"{term.op}: the mask is undefined", ~is_poison(mask.at(spanned)))
        inside = Demand(f"{term.op}: a live lane is out of bounds", ex.box(point, whole.shape))
        region.add(known.over(spanned, everywhere, last, hint, place))
        region.add(inside.over(spanned, everywhere & live, last, hint, place))


@encodes("read")
def _read(region: Region, term: Term, whole: Tensor, filler: Tensor, mask: Tensor | None = None) -> Tensor:
    _transfer_demands(region, term, whole, mask)
    live, point = _lane(region, term.attrs, ex.axes(len(term.attrs.shape)), whole, mask)
    return Tensor(region.sizes(term.attrs.shape), ex.choose(live, whole.at(point), filler.element))


def in_transfer(region: Region, where: Any, point: Sequence[Expr], mask: Tensor | None) -> tuple[Expr, list[Expr]]:
    """Whether a transfer touches this point of the whole, and with which lane."""
    offsets = [at - start for at, start in zip(point, region.sizes(where.indices))]
    lanes = [ex.ZERO if axis is None else offsets[axis] for axis in where.axes]
    spanned = [lanes[lane] for lane in where.spanned]
    conditions = [ex.same(offset, ex.ZERO) for axis, offset in enumerate(offsets) if axis not in where.axes]
    conditions += [ex.box(spanned, region.sizes(where.mask_shape)), ex.TRUE if mask is None else mask.at(spanned)]
    return ex.all_of(conditions), lanes


@encodes("write")
def _write(region: Region, term: Term, vector: Tensor, whole: Tensor, mask: Tensor | None = None) -> Value:
    _transfer_demands(region, term, whole, mask)
    region.demand("the vector has another shape", ex.all_same(vector.shape, region.sizes(term.attrs.shape)))
    touched, lanes = in_transfer(region, term.attrs, whole.axes, mask)
    return Tensor(whole.shape, ex.choose(touched, vector.at(lanes), whole.element))


def contents(region: Region, state: Tensor, memref: Tensor, dtype: str) -> Tensor:
    """What a memref holds. Different memrefs may overlap in any way."""
    sort = region.world.sort(dtype)

    def opened(cell: Expr) -> Expr:
        if cell.kind == "ite":
            return ex.choose(cell.args[0], opened(cell.args[1]), opened(cell.args[2]))
        return cell.args[0] if cell.head == "stored" and cell.args[0].sort == sort else ex.apply("loaded", [cell], sort)

    return Tensor(memref.shape, opened(state.at([memref.element])))


def stored(region: Region, state: Tensor, memref: Tensor, touched: Expr, element: Expr) -> Tensor:
    """The state once `element` is written where `touched` holds; both are over the memref's axes."""
    whole = memref.element.args[0] if memref.element.kind == "at" else memref.packed

    def place(address: Expr) -> list[Expr]:
        return [ex.apply(("place", axis), [whole, address], INT) for axis in range(len(memref.shape))]

    point, value = tuple(ex.fresh("i") for _ in memref.shape), ex.fresh("value", element.sort)
    solver, cell = region.world.solver, ex.apply("stored", [value], CELL)
    if not any(axiom.trigger.args[:1] == (whole,) for axiom in solver.axioms):
        distinct = ex.implies(ex.box(point, memref.shape), ex.all_same(place(memref.at(point)), point))
        solver.axioms.append(Axiom(point, memref.at(point), distinct))
        solver.axioms.append(Axiom((value,), cell, ex.same(ex.apply("loaded", [cell], value.sort), value)))
    (address,) = state.axes
    put = ex.substitution(dict(zip(memref.axes, place(address))))
    here = ex.same(put(memref.element), address) & put(ex.box(memref.axes, memref.shape) & touched)
    return Tensor(state.shape, ex.choose(here, ex.apply("stored", [put(element)], CELL), state.element))


@encodes("load")
def _load(region: Region, term: Term, state: Tensor, memref: Tensor) -> Value:
    return [state, scalar(contents(region, state, memref, term.args[1].dtype).at(region.sizes(term.attrs.indices)))]


@encodes("store")
def _store(region: Region, term: Term, state: Tensor, value: Tensor, memref: Tensor) -> Value:
    return stored(region, state, memref, ex.all_same(memref.axes, region.sizes(term.attrs.indices)), value.element)


@encodes("memory_read")
def _memory_read(region: Region, term: Term, state: Tensor, memref: Tensor, *rest: Tensor) -> Value:
    return [state, _read(region, term, contents(region, state, memref, term.args[1].dtype), *rest)]


@encodes("memory_write")
def _memory_write(region: Region, term: Term, state: Tensor, vector: Tensor, memref: Tensor, mask: Any = None) -> Value:
    _transfer_demands(region, term, memref, mask)
    region.demand("the vector has another shape", ex.all_same(vector.shape, region.sizes(term.attrs.shape)))
    touched, lanes = in_transfer(region, term.attrs, memref.axes, mask)
    return stored(region, state, memref, touched, vector.at(lanes))


@encodes("load_block")
def _load_block(region: Region, term: Term, state: Tensor, memref: Tensor, zero: Tensor) -> Value:
    where = term.attrs
    lanes = ex.axes(len(where.loaded_shape))
    if where.packing != 1:
        lanes = (lanes[0] * where.packing + lanes[2], lanes[1])
    point = [at + lane for at, lane in zip(region.sizes(where.offsets), lanes[::-1] if where.transposed else lanes)]
    held = contents(region, state, memref, term.args[1].dtype).at(point)
    return [state, Tensor(region.sizes(where.loaded_shape), ex.choose(ex.box(point, memref.shape), held, zero.element))]


@encodes("store_block")
def _store_block(region: Region, term: Term, state: Tensor, vector: Tensor, memref: Tensor) -> Value:
    lanes = [at - start for at, start in zip(memref.axes, region.sizes(term.attrs.offsets))]
    return stored(region, state, memref, ex.box(lanes, region.sizes(term.attrs.shape)), vector.at(lanes))


@encodes("prefetch_block")
def _prefetch_block(region: Region, term: Term, state: Tensor, memref: Tensor) -> Value:
    return state


@encodes("block")
def _block(region: Region, term: Term, memref: Tensor) -> Value:
    """Each lane names a memref and a place, which may lie outside it."""
    point = [at + lane for at, lane in zip(region.sizes(term.attrs.block.offsets), memref.axes)]
    return Tensor(region.sizes(term.shape), ex.apply("lane of", [memref.packed, *point], "lane"))


@encodes("descriptor")
def _descriptor(region: Region, term: Term, block: Tensor) -> Value:
    return scalar(ex.apply("descriptor", [block.packed], term.dtype))
