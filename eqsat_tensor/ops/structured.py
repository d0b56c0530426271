"""The structured op: indexing maps and a scalar body, on tensors (`linalg`) or on vectors (`vector`, `arith`).

Loops that the outputs' maps mention are parallel; the others are reductions, run in loop order, last fastest.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from eqsat_tensor.errors import ShapeError, UndefinedBehaviorError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.arith import PARTIAL
from eqsat_tensor.ir.index import Size, parts_of
from eqsat_tensor.ir.interning import Interned, Table
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.term import Notes, Op, Promise, Sizing, Term, expect, make
from eqsat_tensor.ir.types import Tuple, Type
from eqsat_tensor.ir.values import Array, NDArray, moved
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic import recurrence
from eqsat_tensor.logic.expr import BOOL, Expr
from eqsat_tensor.logic.region import LogicRegion
from eqsat_tensor.logic.values import Denotation, Tensor, scalar
from eqsat_tensor.ops.body import ELEMENT, POSITION, Body, body_weight, trace

Map: TypeAlias = tuple[Size, ...]


_LONGEST_WRITTEN_OUT = 128


class Maps(Interned):
    """Interned. One map for each operand, the last `outputs` for the outputs; each result is over `ix.dim`.

    `dims` is `maps` with each result that is one whole loop given as its number, and None for the others.
    """

    def __init__(self, maps: tuple[Map, ...], outputs: int) -> None:
        self.maps, self.outputs, self.inputs = maps, outputs, len(maps) - outputs
        self.dims = tuple(tuple(map(ix.dim_of, results)) for results in maps)
        atoms = {atom for results in maps for result in results for atom in ix.leaves(result)}
        if any(atom.kind != "dim" for atom in atoms):
            raise ShapeError(f"an indexing map may use only loops and constants, but got {self}")
        self.rank: int = max((atom.parts[0] + 1 for atom in atoms), default=0)
        self.users = tuple(
            tuple((operand, axis) for operand, dims in enumerate(self.dims) for axis, d in enumerate(dims) if d == loop)
            for loop in range(self.rank)
        )
        if not all(self.users):
            raise ShapeError(f"each loop must index some operand by itself, so that its size is known, but got {self}")
        if not 0 < outputs <= len(maps) or not all(
            self.is_projection(out) and set(self.dims[out]) == set(self.dims[-1])
            for out in range(self.inputs, len(maps))
        ):
            raise ShapeError(f"the outputs' maps must each list the same loops once, but got {self}")
        self.parallel = tuple(loop for loop in range(self.rank) if loop in self.dims[-1])
        self.reductions = tuple(loop for loop in range(self.rank) if loop not in self.dims[-1])
        self.projections = all(map(self.is_projection, range(len(maps))))

    @property
    def structure(self) -> tuple[object, ...]:
        return self.maps, self.outputs

    def is_projection(self, operand: int) -> bool:
        dims = self.dims[operand]
        return None not in dims and len(set(dims)) == len(dims)

    def loops_of(self, operand: int) -> set[int]:
        return {atom.parts[0] for result in self.maps[operand] for atom in ix.leaves(result)}

    def __repr__(self) -> str:
        shown = [f"({', '.join(map(str, results))})" for results in self.maps]
        return f"{', '.join(shown[: self.inputs])} -> {', '.join(shown[self.inputs :])}".strip()


_MAPS: Table[Maps] = Table()


def maps_of(maps: Sequence[Sequence[Size]], outputs: int = 1) -> Maps:
    key = (tuple(map(tuple, maps)), outputs)
    return _MAPS.get(key) or _MAPS.add(key, Maps(*key))


def projection(loops: Sequence[int]) -> Map:
    return tuple(map(ix.dim, loops))


class Structured(NamedTuple):
    """`position(loop)` in the body is `origin[loop]` plus the loop's counter; it is 0 where the body never asks."""

    maps: Maps
    body: Body
    origin: tuple[Size, ...]


def extents(term: Term[Structured]) -> tuple[Size, ...]:
    return loop_extents(term.attrs.maps, term.args)


def loop_extents(maps: Maps, operands: Sequence[Term]) -> tuple[Size, ...]:
    """Each loop's size: the first static one that an operand gives, or else the first."""
    found = []
    for users in maps.users:
        sizes = [operands[operand].shape[axis] for operand, axis in users]
        found.append(next((size for size in sizes if isinstance(size, int)), sizes[0]))
    return tuple(found)


def _infer(attrs: Structured, *args: Term) -> Type:
    maps, body = attrs.maps, attrs.body
    kind = expect(args[-1], "tensor vector", "a structured op's output").kind
    types = [expect(arg, f"{kind} scalar" if n < maps.inputs else kind, "an operand") for n, arg in enumerate(args)]
    if [len(type_.shape) for type_ in types] != [len(results) for results in maps.maps]:
        raise ShapeError(f"the maps {maps} do not fit operands of type {', '.join(map(str, types))}")
    if tuple(type_.dtype for type_ in types) != body.dtypes:
        raise ShapeError(f"the body takes {', '.join(body.dtypes)}, but got {', '.join(map(str, types))}")
    if tuple(result.dtype for result in body.results) != body.dtypes[maps.inputs :]:
        yielded = ", ".join(result.dtype for result in body.results)
        raise ShapeError(f"the body yields {yielded}, but the outputs are {', '.join(map(str, types[maps.inputs :]))}")
    if len(attrs.origin) != maps.rank or any(loop >= maps.rank for loop in body.positions):
        raise ShapeError(f"the op has {maps.rank} loops, but its body or origin names more")
    for loop, users in enumerate(maps.users):
        sizes = {size: types[operand] for operand, axis in users if type(size := types[operand].shape[axis]) is int}
        if len(sizes) > 1:
            found = " and ".join(f"{size} in {type_}" for size, type_ in sizes.items())
            raise ShapeError(f"operands disagree on the size of loop d{loop}: {found}")
    return args[-1].type if maps.outputs == 1 else Tuple(tuple(types[maps.inputs :]))


def reach(result: Size, sizes: Sequence[Size]) -> tuple[Size, Size]:
    """A map result at the two corners of non-empty loops where it is least and greatest, if it is monotonic."""
    probes = [[2**20 * (loop == other) for other in range(len(sizes))] for loop in range(len(sizes))]
    rising = [number(ix.at_point(result, probe) - ix.at_point(result, [0] * len(sizes)), {}) >= 0 for probe in probes]
    low = ix.at_point(result, (0 if up else size - 1 for up, size in zip(rising, sizes)))
    return low, ix.at_point(result, (size - 1 if up else 0 for up, size in zip(rising, sizes)))


def _promises(term: Term[Structured]) -> Iterator[Promise]:
    maps, sizes = term.attrs.maps, extents(term)
    for operand, results, dims in zip(term.args, maps.maps, maps.dims):
        for size, result, loop in zip(operand.shape, results, dims):
            if loop is not None:
                yield size == sizes[loop], f"operands disagree on the size of loop d{loop}"
            else:
                low, high = reach(result, sizes)
                idle = ix.any_of(extent == 0 for extent in sizes)
                yield idle | ((low >= 0) & (high < size)), f"the map result `{result}` is out of bounds"


def _gather(data: NDArray, results: Map, dims: tuple[int | None, ...], sizes: list[int]) -> NDArray:
    """The operand with one axis for each loop, of size 1 where it does not vary."""
    if None not in dims and len(set(dims)) == len(dims):
        order = sorted(range(len(dims)), key=dims.__getitem__)  # type: ignore[arg-type]
        return data.transpose(order)[tuple(slice(None) if loop in dims else None for loop in range(len(sizes))) or ...]
    grid = dict(zip((ix.dim(loop).atom for loop in range(len(sizes))), np.indices(sizes, sparse=True)))
    where = [np.asarray(number(result, grid)) + np.zeros([1] * len(sizes), int) for result in results]
    for result, indices, size in zip(results, where, data.shape):
        if indices.min() < 0 or indices.max() >= size:
            raise UndefinedBehaviorError(f"the map result `{result}` is out of bounds")
    return np.asarray(data[tuple(where)])


def _run_body(attrs: Structured, elements: list[Array], counters: Callable[[int], Any]) -> list[Array]:
    values: dict[Term, Array] = {}
    for step in attrs.body.steps:
        if step.op is ELEMENT:
            values[step] = elements[step.attrs.operand]
        elif step.op is POSITION:
            values[step] = Array(np.asarray(counters(step.attrs.loop) + attrs.origin[step.attrs.loop], np.int64))
        else:
            assert step.op.evaluate is not None
            values[step] = step.op.evaluate(step.attrs, *(values[arg] for arg in step.args))
    return [values[result] for result in attrs.body.results]


def _evaluate(attrs: Structured, *operands: Array) -> Array | tuple[Array, ...]:
    maps = attrs.maps
    sizes = [operands[users[0][0]].data.shape[users[0][1]] for users in maps.users]
    outputs = list(operands[maps.inputs :])
    if math.prod(sizes):
        spread = [
            moved(lambda data, results=results, dims=dims: _gather(data, results, dims, sizes), operand)
            for operand, results, dims in zip(operands, maps.maps, maps.dims)
        ]
        outputs = spread[maps.inputs :]
        grid = np.indices(sizes, sparse=True) if attrs.body.positions else ()
        serial = [loop for loop in maps.reductions if sizes[loop] > 1]
        for point in itertools.product(*(range(sizes[loop]) for loop in serial)):
            at = dict(zip(serial, point))
            inputs = [_at(array, at) for array in spread[: maps.inputs]] if at else spread[: maps.inputs]
            outputs = _run_body(attrs, inputs + outputs, lambda loop, at=at: at.get(loop, grid[loop]))  # type: ignore[misc]
        full = [size if loop in maps.parallel else 1 for loop, size in enumerate(sizes)]
        outputs = [
            moved(lambda data, dims=dims: _scatter(data, full, dims, maps.reductions), output)
            for output, dims in zip(outputs, maps.dims[maps.inputs :])
        ]
    return outputs[0] if maps.outputs == 1 else tuple(outputs)


def _at(array: Array, at: dict[int, int]) -> Array:
    where = tuple(
        slice(at[loop], at[loop] + 1) if size > 1 and loop in at else slice(None)
        for loop, size in enumerate(array.data.shape)
    )
    return Array(array.data[where], None if array.poison is None else array.poison[where])


def _scatter(data: NDArray, full: list[int], dims: tuple[Any, ...], reductions: tuple[int, ...]) -> NDArray:
    whole = data if list(data.shape) == full else np.broadcast_to(data, full)
    return whole.transpose(dims + reductions).reshape([full[loop] for loop in dims])


def run_scalars(region: LogicRegion, steps: Sequence[Term], leaves: dict[Term, Expr]) -> LogicRegion:
    """A body, or a side of a lemma, with these values for its elements and positions."""
    inner = LogicRegion(region.world, region.scope, region)
    for step in steps:
        if step.op in (ELEMENT, POSITION):
            inner.values[step] = scalar(leaves[step])
        else:
            inner.step(step)
    return inner


def _is_one(region: LogicRegion, size: Expr) -> bool:
    solver = region.world.solver
    return size is ex.ONE or (solver.thorough and solver.proves(region.facts, ex.same(size, ex.ONE), guess=True))


def _encode(region: LogicRegion, term: Term, *operands: Tensor) -> Denotation:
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
        cells = [recurrence.CarriedCell(*cell) for cell in zip(accumulators, inits, results)]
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
    values: list[Denotation] = [
        Tensor(operand.shape, ex.substitute(result, {point[loop]: axis for loop, axis in zip(dims, operand.axes)}))
        for operand, result, dims in zip(operands[maps.inputs :], results, maps.dims[maps.inputs :])
    ]
    return values if maps.outputs > 1 else values[0]


def iterations(term: Term, sizing: Sizing) -> int:
    return math.prod(map(sizing.count, extents(term)))


def _operations(term: Term[Structured], sizing: Sizing) -> int:
    return iterations(term, sizing) * body_weight(term.attrs.body, False)


def _bytes_moved(term: Term, sizing: Sizing) -> int:
    if term.args[-1].kind != "tensor":
        return 0
    maps, used = term.attrs.maps, term.attrs.body.used
    return sum(sizing.bytes(arg) * ((n in used) + (n >= maps.inputs)) for n, arg in enumerate(term.args))


STRUCTURED: Op[Structured] = Op(
    "structured",
    infer=_infer,
    promises=_promises,
    evaluate=_evaluate,
    encode=_encode,
    operations=_operations,
    bytes_moved=_bytes_moved,
)


def structured(
    maps: Maps,
    body: Body | Callable[..., Any],
    operands: Sequence[Term],
    origin: Sequence[Size] | None = None,
    notes: Notes = (),
) -> Term:
    """`operands` are the inputs, then the outputs' initial values. Several outputs give a tuple."""
    if not isinstance(body, Body):
        body = trace([operand.dtype for operand in operands], body)
    return make(STRUCTURED, tuple(operands), canonical(Structured(maps, body, tuple(origin or [0] * maps.rank))), notes)


def canonical(attrs: Structured) -> Structured:
    asked = attrs.body.positions
    return Structured(attrs.maps, attrs.body, tuple(at if loop in asked else 0 for loop, at in enumerate(attrs.origin)))
