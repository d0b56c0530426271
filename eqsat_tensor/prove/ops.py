"""The meaning of each op without a region. A property test holds each one to its NumPy meaning."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat_tensor.ir import shapes
from eqsat_tensor.ir.body import ELEMENT, POSITION
from eqsat_tensor.ir.index import parts_of
from eqsat_tensor.ir.structured import extents
from eqsat_tensor.ir.term import Term, region_terms
from eqsat_tensor.ir.transfers import CREATE_MASK
from eqsat_tensor.prove import arithmetic, recurrence
from eqsat_tensor.prove import expr as ex
from eqsat_tensor.prove.expr import BOOL, INT, Expr
from eqsat_tensor.prove.meaning import CELL, Region, encodes, scalar
from eqsat_tensor.prove.solver import Axiom
from eqsat_tensor.prove.values import Demand, Tensor, Value, packed_sort, tensors, unpacked

_LARGEST_TABLE = 64
_LONGEST_WRITTEN_OUT = 128


@encodes("input")
def _input(region: Region, term: Term) -> Value:
    world = region.world
    if term not in world.inputs:
        value = world.inputs[term] = region.unknown(term.type, lambda _, sort: ex.fresh(term.attrs.name, sort))
        world.facts += [size >= 0 for tensor in tensors(value) for size in tensor.shape if size is not ex.ENDLESS]
    found: Value = world.inputs[term]
    return found


@encodes("constant")
def _constant(region: Region, term: Term) -> Value:
    array, shape, reals = term.attrs.value.array, region.sizes(term.shape), region.world.reals
    if array.size > _LARGEST_TABLE or not array.size:
        sort = packed_sort(region.world.sort(term.dtype), term.ndim)
        return unpacked(ex.apply(("dense", term.attrs.value.key), (), sort), shape)
    element = arithmetic.constant(array.flat[0], term.dtype, reals)
    for place in list(np.ndindex(array.shape))[1:]:
        here = ex.all_same(ex.axes(term.ndim), [ex.number(at) for at in place])
        element = ex.choose(here, arithmetic.constant(array[place], term.dtype, reals), element)
    return Tensor(shape, element)


@encodes("empty")
def _empty(region: Region, term: Term) -> Value:
    return Tensor(region.sizes(term.shape), arithmetic.undefined(region.world.sort(term.dtype)))


@encodes("splat")
def _splat(region: Region, term: Term, value: Tensor) -> Value:
    return Tensor(region.sizes(term.shape), value.element)


@encodes("index")
def _index(region: Region, term: Term) -> Value:
    return scalar(region.size(term.attrs.value))


@encodes("truth")
def _truth(region: Region, term: Term) -> Value:
    return scalar(region.condition(term.attrs.value))


@encodes("arith")
def _arith(region: Region, term: Term, *operands: Tensor) -> Value:
    args = [operand.element for operand in operands]
    region.demand(f"{term.attrs.name} divides by zero or overflows", arithmetic.defined(term.attrs, args, term.dtype))
    return scalar(arithmetic.operation(term.attrs, args, region.world.sort(term.dtype)))


@encodes("hole")
def _hole(region: Region, term: Term, *operands: Value) -> Value:
    name, type_, indices, result = term.attrs
    return region.call((name, result), f"{name} is undefined", type_, region.sizes(indices), operands)


@encodes("opaque")
def _opaque(region: Region, term: Term, *operands: Value) -> Value:
    payload = term.attrs.payload
    return region.call((payload.name, payload), f"{payload.name} is undefined", term.type, (), operands)


@encodes("tuple")
def _tuple(region: Region, term: Term, *items: Value) -> Value:
    return list(items)


@encodes("get")
def _get(region: Region, term: Term, whole: list[Value]) -> Value:
    item: int = term.attrs.item
    return whole[item]


@encodes("extract_slice")
def _extract_slice(region: Region, term: Term, whole: Tensor) -> Value:
    where = term.attrs
    own = dict(zip(where.kept, ex.axes(term.ndim)))
    spans = zip(region.sizes(where.offsets), region.sizes(where.strides))
    point = [offset + own.get(axis, ex.ZERO) * stride for axis, (offset, stride) in enumerate(spans)]
    return Tensor(region.sizes(where.shape), whole.at(point))


def in_window(region: Region, where: Any, point: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
    """Whether a slice holds this point of the whole, and where."""
    conditions, inner = [], []
    for at, offset, size, stride in zip(point, *map(region.sizes, where[:3])):
        inner.append(ex.ZERO if size is ex.ONE else ex.divide(at - offset, stride))
        conditions += [ex.same(offset + inner[-1] * stride, at), ex.box(inner[-1:], [size])]
    return ex.all_of(conditions), [inner[axis] for axis in where.kept]


@encodes("insert_slice")
def _insert_slice(region: Region, term: Term, part: Tensor, whole: Tensor) -> Value:
    inside, point = in_window(region, term.attrs, whole.axes)
    return Tensor(whole.shape, ex.choose(inside, part.at(point), whole.element))


@encodes("extract")
def _extract(region: Region, term: Term, whole: Tensor) -> Value:
    return scalar(whole.at(region.sizes(term.attrs.indices)))


@encodes("insert")
def _insert(region: Region, term: Term, value: Tensor, whole: Tensor) -> Value:
    here = ex.all_same(whole.axes, region.sizes(term.attrs.indices))
    return Tensor(whole.shape, ex.choose(here, value.element, whole.element))


@encodes("pad")
def _pad(region: Region, term: Term, source: Tensor, filler: Tensor) -> Value:
    point = [at - low for at, low in zip(source.axes, region.sizes(term.attrs.low))]
    return Tensor(region.sizes(term.shape), ex.choose(ex.box(point, source.shape), source.at(point), filler.element))


@encodes("cast")
def _cast(region: Region, term: Term, source: Tensor) -> Value:
    return Tensor(region.sizes(term.shape), source.element)


@encodes("expand")
def _expand(region: Region, term: Term, source: Tensor) -> Value:
    shape, own = region.sizes(term.shape), ex.axes(term.ndim)
    point = []
    for group in term.attrs.groups:
        flat = ex.ZERO
        for axis in group:
            flat = flat if shape[axis] is ex.ONE else flat * shape[axis] + own[axis]
        point.append(flat)
    return Tensor(shape, source.at(point))


@encodes("collapse")
def _collapse(region: Region, term: Term, source: Tensor) -> Value:
    point = [ex.ZERO] * len(source.shape)
    for flat, group in zip(ex.axes(term.ndim), term.attrs.groups):
        real = [axis for axis in group if source.shape[axis] is not ex.ONE]
        for axis in reversed(real):
            size = source.shape[axis]
            point[axis], flat = flat if axis == real[0] else ex.remainder(flat, size), ex.divide(flat, size)
    return Tensor(region.sizes(term.shape), source.at(point))


@encodes("concat")
def _concat(region: Region, term: Term, *pieces: Tensor) -> Value:
    axis, point = term.attrs.axis, list(pieces[0].axes)
    element = pieces[0].element
    for before, piece in itertools.pairwise(pieces):
        point[axis] -= before.shape[axis]
        element = ex.choose(point[axis] >= 0, piece.at(point), element)
    return Tensor(region.sizes(term.shape), element)


@encodes("pack", "unpack")
def _packing(region: Region, term: Term, *_: Value) -> Value:
    meaning = shapes.decompose(term)
    for part in region_terms([meaning], term.scope, given=term.needs):
        region.step(part)
    found: Value = region[meaning]
    return found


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
        demand = Demand(f"{term.op}: a live lane is out of bounds", ex.box(point, whole.shape))
        hint = ex.apply("lane", [mask.at(spanned)], BOOL)
        last = [size - 1 for size in sizes]
        region.add(demand.over(spanned, ex.box(spanned, sizes) & live, last, hint, ex.apply("point", spanned, BOOL)))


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
    return [state, _extract(region, term, contents(region, state, memref, term.args[1].dtype))]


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


def run_scalars(region: Region, steps: Sequence[Term], leaves: dict[Term, Expr]) -> Region:
    """A body, or a side of a lemma, with these values for its elements and positions."""
    inner = Region(region.world, region.scope, region)
    for step in steps:
        if step.op in (ELEMENT, POSITION):
            inner.values[step] = scalar(leaves[step])
        else:
            inner.step(step)
    return inner


@encodes("structured")
def _structured(region: Region, term: Term, *operands: Tensor) -> Value:
    maps, body, origin = term.attrs
    sizes = region.sizes(extents(term))
    point = tuple(ex.fresh(f"d{loop}") for loop in range(maps.rank))
    places = [region.sizes(results, point) for results in maps.maps]
    elements = [operand.at(place) for operand, place in zip(operands, places)]
    inits = elements[maps.inputs :]
    accumulators = [ex.fresh("accumulator", init.sort) for init in inits]
    elements[maps.inputs :] = accumulators if maps.reductions else inits
    leaves = {step: elements[step.attrs.operand] for step in body.steps if step.op is ELEMENT}
    leaves |= {s: point[s.attrs.loop] + region.size(origin[s.attrs.loop]) for s in body.steps if s.op is POSITION}
    inner = run_scalars(region, body.steps, leaves)
    results = [inner[result].element for result in body.results]
    so_far: dict[Expr, Expr] = {}
    if maps.reductions:
        now = tuple(point[loop] for loop in maps.reductions)
        live = ex.box(now, [sizes[loop] for loop in maps.reductions])
        cells = [recurrence.Cell(*cell) for cell in zip(accumulators, inits, results)]
        units = {point[loop]: ex.ZERO for loop in maps.reductions if sizes[loop] is ex.ONE}
        runs = [recurrence.of_cells(now, live, cells, n).settled(units) for n in range(len(cells))]
        counts = [ex.constant_value(sizes[loop]) or 0 for loop in maps.reductions]
        short = region.world.unrolling and 0 < math.prod(counts) <= _LONGEST_WRITTEN_OUT
        results = [run.written_out(counts) if short else run.final for run in runs]
        if any(not demand.condition.free.isdisjoint(accumulators) for demand in inner.demands):
            so_far = {accumulator: run.before for accumulator, run in zip(accumulators, runs)}
    for operand, results_of, place in zip(operands, maps.maps, places):
        if any(atom.kind != "dim" for result in results_of for atom, _ in parts_of(result)):
            inner.demand("a map's result is out of bounds", ex.box(place, operand.shape))
    hint, put = ex.apply("point", point, BOOL), ex.substitution(so_far)
    for demand in inner.demands:
        region.add(demand.rewritten(put).over(point, ex.box(point, sizes), [size - 1 for size in sizes], hint))
    values: list[Value] = [
        Tensor(operand.shape, ex.substitute(result, {point[loop]: axis for loop, axis in zip(dims, operand.axes)}))
        for operand, result, dims in zip(operands[maps.inputs :], results, maps.dims[maps.inputs :])
    ]
    return values if maps.outputs > 1 else values[0]
