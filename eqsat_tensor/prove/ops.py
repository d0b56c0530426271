"""The meaning of the ops on scalars and tensors. A property test holds each one to its NumPy meaning."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat_tensor.ir import shapes, xegpu
from eqsat_tensor.ir.body import ELEMENT, POSITION
from eqsat_tensor.ir.index import parts_of
from eqsat_tensor.ir.scalars import PARTIAL
from eqsat_tensor.ir.structured import extents
from eqsat_tensor.ir.term import Term, region_terms
from eqsat_tensor.prove import arithmetic, poison, recurrence
from eqsat_tensor.prove import expr as ex
from eqsat_tensor.prove.constants import Table, constant
from eqsat_tensor.prove.expr import BOOL, Expr
from eqsat_tensor.prove.meaning import Region, encodes, scalar
from eqsat_tensor.prove.values import Tensor, Value, packed_sort, tensors, unpacked

_LARGEST_TABLE = 64
_LONGEST_WRITTEN_OUT = 128


@encodes("input")
def _input(region: Region, term: Term) -> Value:
    world = region.world
    if term not in world.inputs:
        name = ex.Given(term.attrs.name)
        value = world.inputs[term] = region.unknown(term.type, lambda _, sort: ex.fresh(name, sort))
        world.facts += [size >= 0 for tensor in tensors(value) for size in tensor.shape if size is not ex.ENDLESS]
    found: Value = world.inputs[term]
    return found


@encodes("constant")
def _constant(region: Region, term: Term) -> Value:
    array, shape, reals = term.attrs.value.array, region.sizes(term.shape), region.world.reals
    if array.size > _LARGEST_TABLE or not array.size:
        sort = packed_sort(region.world.sort(term.dtype), term.ndim)
        table = Table(term.attrs.value.key, reals and bool(np.isfinite(array).all()))
        return unpacked(ex.apply(table, (), sort), shape)
    element = constant(array.flat[0], term.dtype, reals)
    for place in list(np.ndindex(array.shape))[1:]:
        here = ex.all_same(ex.axes(term.ndim), [ex.number(at) for at in place])
        element = ex.choose(here, constant(array[place], term.dtype, reals), element)
    return Tensor(shape, element)


@encodes("empty")
def _empty(region: Region, term: Term) -> Value:
    return Tensor(region.sizes(term.shape), poison.undefined(region.world.sort(term.dtype)))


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


@encodes("concat", "join_blocks")
def _concat(region: Region, term: Term, *pieces: Tensor) -> Value:
    axis, point = term.attrs.axis, list(pieces[0].axes)
    others = [piece.shape[:axis] + piece.shape[axis + 1 :] for piece in pieces]
    region.demand("the parts differ in shape", ex.all_of(ex.all_same(others[0], shape) for shape in others))
    element = pieces[0].element
    for before, piece in itertools.pairwise(pieces):
        point[axis] -= before.shape[axis]
        element = ex.choose(point[axis] >= 0, piece.at(point), element)
    return Tensor(region.sizes(term.shape), element)


@encodes("pack", "unpack")
def _packing(region: Region, term: Term, *_: Value) -> Value:
    return _spelled_as(region, term, shapes.decompose(term))


@encodes("dpas")
def _dpas(region: Region, term: Term, *_: Value) -> Value:
    return _spelled_as(region, term, xegpu.contraction(term))


def _spelled_as(region: Region, term: Term, meaning: Term) -> Value:
    for part in region_terms([meaning], term.scope, given=term.needs):
        region.step(part)
    found: Value = region[meaning]
    return found


def run_scalars(region: Region, steps: Sequence[Term], leaves: dict[Term, Expr]) -> Region:
    """A body, or a side of a lemma, with these values for its elements and positions."""
    inner = Region(region.world, region.scope, region)
    for step in steps:
        if step.op in (ELEMENT, POSITION):
            inner.values[step] = scalar(leaves[step])
        else:
            inner.step(step)
    return inner


def _is_one(region: Region, size: Expr) -> bool:
    solver = region.world.solver
    return size is ex.ONE or (solver.thorough and solver.proves(region.facts, ex.same(size, ex.ONE), guess=True))


@encodes("structured")
def _structured(region: Region, term: Term, *operands: Tensor) -> Value:
    maps, body, origin = term.attrs
    sizes = region.sizes(extents(term))
    point = tuple(ex.fresh(f"d{loop}") for loop in range(maps.rank))
    places = [region.sizes(results, point) for results in maps.maps]
    elements = [operand.at(place) for operand, place in zip(operands, places)]
    inits = elements[maps.inputs :]
    doubtful = any(elements[used].doubtful for used in body.used) or any(
        step.attrs.name in PARTIAL for step in body.operations
    )
    accumulators = [ex.fresh("accumulator", init.sort, doubtful) for init in inits]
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
        units = {point[loop]: ex.ZERO for loop in maps.reductions if _is_one(region, sizes[loop])}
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
