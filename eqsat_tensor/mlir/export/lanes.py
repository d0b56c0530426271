"""The structured op on vectors: a contraction, or arithmetic on operands spread over the loops, then a reduction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import BITS, signless
from eqsat_tensor.mlir.export import indexes, linalg, vectors
from eqsat_tensor.mlir.export.emitter import Emitted, Emitter, attributes_of, element, emits, shaped, spelled
from eqsat_tensor.mlir.export.scalars import arithmetic, constant, fast_math, relaxed, unknown_step
from eqsat_tensor.mlir.tree import Ints, Raw, ShapedType, Value
from eqsat_tensor.ops.body import ELEMENT, POSITION, trace
from eqsat_tensor.ops.leaves import CONSTANT
from eqsat_tensor.ops.scalars import ARITH, convert
from eqsat_tensor.ops.structured import STRUCTURED, extents, projection

_KINDS = {"addf": "add", "addi": "add", "mulf": "mul", "muli": "mul", "andi": "and", "ori": "or", "xori": "xor"}
_PRODUCTS = (("addf", "mulf"), ("addi", "muli"))


def _kind(combiner: str) -> Raw:
    return Raw(f"#vector.kind<{_KINDS.get(combiner, combiner)}>")


class _Lanes(NamedTuple):
    """A vector whose axes run along `loops`; with no loops, it may be a scalar."""

    value: Value
    loops: tuple[int, ...]


class _Spreader:
    """Computes the steps of a body, each over as few of the loops as it needs, in the order `loops`."""

    def __init__(self, out: Emitter, term: Term, loops: Sequence[int]) -> None:
        self.out, self.term, self.loops = out, term, tuple(loops)
        self.sizes: Any = extents(term)
        self.steps: dict[Term, _Lanes] = {}
        self._spread: dict[tuple[Term, tuple[int, ...]], Value] = {}

    def _leaf(self, step: Term) -> _Lanes:
        out, attrs = self.out, self.term.attrs
        if step.op is ELEMENT:
            return _Lanes(out.raw(self.term.args[step.attrs.operand]), attrs.maps.dims[step.attrs.operand])
        if step.op is CONSTANT:
            return _Lanes(constant(out, step, step.dtype), ())
        if step.op is not POSITION:
            raise unknown_step(step)
        loop = step.attrs.loop
        of, origin = shaped("vector", [self.sizes[loop]], "index"), attrs.origin[loop]
        counters = out.add("vector.step", of)
        if origin != 0:
            start = out.constant(origin, of) if isinstance(origin, int) else indexes.size(out, origin)
            counters = out.glue("arith.addi", of, counters, vectors.broadcast(out, start, of.shape))
        return _Lanes(counters, (loop,))

    def over(self, step: Term, loops: tuple[int, ...]) -> Value:
        """A computed step as a vector along `loops`."""
        if (step, loops) not in self._spread:
            out, shape = self.out, [self.sizes[loop] for loop in loops]
            value, own = self.steps[step]
            source = self.term.args[step.attrs.operand] if step.op is ELEMENT else step
            if source.op is CONSTANT and source.kind == "scalar":
                value = constant(out, source, shaped("vector", shape, step.dtype))
            elif own:
                value = vectors.permute(out, value, [own.index(loop) for loop in loops if loop in own])
                first = min(map(loops.index, own))
                value = vectors.reshape(out, value, [self.sizes[loop] if loop in own else 1 for loop in loops[first:]])
            self._spread[step, loops] = vectors.broadcast(out, value, shape)
        return self._spread[step, loops]

    def _outer_product(self, step: Term, loops: tuple[int, ...]) -> Value | None:
        name, factors = step.attrs.name, [self.steps[arg] for arg in step.args[:2]]
        if name not in ("mulf", "muli", "fma") or [(loop,) for loop in loops] != [own for _, own in factors]:
            return None
        total = self.over(step.args[2], loops) if name == "fma" else None
        of = shaped("vector", [self.sizes[loop] for loop in loops], step.dtype)
        return self.out.add("vector.outerproduct", of, factors[0].value, factors[1].value, total, kind=_kind("addf"))

    def _operation(self, step: Term) -> _Lanes:
        out, operands = self.out, [self.steps[arg] for arg in step.args]
        loops = tuple(loop for loop in self.loops if any(loop in own for _, own in operands))
        if (product := self._outer_product(step, loops)) is not None:
            return _Lanes(product, loops)
        values = [value for value, _ in operands]
        if any(isinstance(value.type, ShapedType) for value in values):
            # `arith.select` takes a scalar condition as it is.
            kept = int(step.attrs.name == "select" and not isinstance(values[0].type, ShapedType))
            values[kept:] = [self.over(arg, loops) for arg in step.args[kept:]]
        return _Lanes(arithmetic(out, step, values, fast_math(self.term.attrs, step)), loops)

    def compute(self, result: Term, loops: tuple[int, ...]) -> Value:
        for step in walk([result], lambda step: step not in self.steps):
            self.steps[step] = self._operation(step) if step.op is ARITH else self._leaf(step)
        return self.over(result, loops)


def _accumulator(out: Emitter, term: Term, operand: int) -> Value:
    """MLIR's reductions take and give a scalar where ours have a vector with no axes."""
    initial = term.args[operand]
    if initial.ndim:
        return out.value(initial)
    if initial.op is CONSTANT:
        return constant(out, initial, element(initial.dtype))
    filler = initial.attrs.body.results[0] if initial.op is STRUCTURED and not initial.attrs.maps.rank else initial
    return constant(out, filler, filler.dtype) if filler.op is CONSTANT else vectors.unwrap(out, out.value(initial))


def _factor(step: Term) -> int | None:
    """The operand that a factor is, perhaps converted."""
    while step.op is ARITH and len(step.args) == 1:
        step = step.args[0]
    return step.attrs.operand if step.op is ELEMENT else None


def _contraction(out: Emitter, term: Term) -> Value | None:
    maps, body = term.attrs.maps, term.attrs.body
    combiner, product = body.combiners[0]
    if maps.outputs > 1 or product.op is not ARITH or (combiner, product.attrs.name) not in _PRODUCTS:
        return None
    pair: list[Any] = [_factor(arg) for arg in product.args]
    if None in pair or product.dtype == "index":
        return None
    left, right = (set(maps.dims[operand]) for operand in pair)
    if not set(maps.reductions) <= left & right or len(left | right) != maps.rank:
        return None
    traits: dict[str, Any] = linalg.traits(maps) | relaxed(body)
    traits["indexing_maps"] = tuple(traits["indexing_maps"][operand] for operand in (*pair, -1))
    # The factors are widened first: MLIR accepts a contraction of mixed types, but cannot lower it.
    orders = [maps.dims[operand] for operand in pair]
    factors = [_Spreader(out, term, loops).compute(factor, loops) for factor, loops in zip(product.args, orders)]
    operands = [*factors, _accumulator(out, term, -1)]
    result = out.add("vector.contract", operands[2].type, *operands, kind=_kind(combiner), **traits)
    return result if maps.parallel else vectors.wrap(out, result)


def _reductions(out: Emitter, term: Term) -> list[Value]:
    maps, body = term.attrs.maps, term.attrs.body
    # Following an operand that spans every loop saves its transpose, but must not reorder the reduction.
    spanning = [dims for dims in maps.dims if len(dims) == maps.rank]
    usable = [d for d in spanning if body.relaxed or tuple(n for n in d if n in maps.reductions) == maps.reductions]
    loops = tuple(usable[0] if usable else maps.dims[-1] + maps.reductions)
    kept = [loop for loop in loops if loop in maps.parallel]
    spreader, results = _Spreader(out, term, loops), []
    for operand, (combiner, step) in enumerate(body.combiners, maps.inputs):
        source, total, own = spreader.compute(step, loops), _accumulator(out, term, operand), maps.dims[operand]
        attributes: dict[str, Any] = {"kind": _kind(combiner)} | relaxed(body)
        if maps.rank == 1:
            combining = body.results[operand - maps.inputs]
            attributes |= fast_math(term.attrs, combining)
            attributes |= attributes_of(tuple(note for note in combining.notes if note[0] == "fastmath"))
            total = out.add("vector.reduction", total.type, source, total, **attributes)
        else:
            total = vectors.permute(out, total, [own.index(loop) for loop in kept])
            reduced = Ints(tuple(axis for axis, loop in enumerate(loops) if loop in maps.reductions))
            total = out.add("vector.multi_reduction", total.type, source, total, reduction_dims=reduced, **attributes)
        results.append(vectors.permute(out, total, list(map(kept.index, own))) if kept else vectors.wrap(out, total))
    return results


def _on_vectors(out: Emitter, term: Term) -> list[Value]:
    maps, body = term.attrs.maps, term.attrs.body
    operands = [out.raw(arg) for arg in term.args]
    if None in operands:
        return operands[maps.inputs :]
    if not body.lookups and all(maps.is_projection(operand) for operand in body.used):
        if not maps.reductions:
            spreader = _Spreader(out, term, maps.dims[maps.inputs])
            return [spreader.compute(*each) for each in zip(body.results, maps.dims[maps.inputs :])]
        if body.combiners and all(dtype in BITS for dtype in body.dtypes):
            contraction = _contraction(out, term)
            return _reductions(out, term) if contraction is None else [contraction]
    copies = [
        vectors.to_tensor(out, value) if arg.kind == "vector" else value for value, arg in zip(operands, term.args)
    ]
    results = linalg.structured(out, term, copies)
    return [
        vectors.from_tensor(out, value, spelled(arg.single)) for value, arg in zip(results, term.args[maps.inputs :])
    ]


def _changes_only_sign(term: Term) -> bool:
    source = term.args[0]
    if term.kind == "tuple" or source.dtype == term.dtype or signless(source.dtype) != signless(term.dtype):
        return False
    cast, same = (
        trace([source.dtype, term.dtype], lambda item, _: convert(item, term.dtype)),
        projection(range(term.ndim)),
    )
    return term.attrs.body is cast and term.attrs.maps.maps == (same, same) and source.kind == term.kind


@emits(STRUCTURED)
def _structured(out: Emitter, term: Term) -> Emitted:
    if _changes_only_sign(term):
        return out.value(term.args[0])
    if term.args[-1].kind == "vector":
        results = _on_vectors(out, term)
    else:
        results = linalg.structured(out, term, [out.value(arg) for arg in term.args])
    return tuple(results) if term.kind == "tuple" else results[0]
