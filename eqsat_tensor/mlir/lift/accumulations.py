"""Contractions, reductions and outer products of vectors. One that gives a scalar goes through a vector without axes.

A mask has an axis for each loop. Where it is false the op combines a neutral value, and so keeps its accumulator.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsat_tensor.builders import creation
from eqsat_tensor.ir.term import Term, with_notes
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, Shaped
from eqsat_tensor.mlir import named
from eqsat_tensor.mlir.lift.context import HANDLERS, RELAXED, Context, notes_of, require, term_type
from eqsat_tensor.mlir.lift.structured import lift_maps, step_notes
from eqsat_tensor.mlir.provenance import without_promises
from eqsat_tensor.mlir.tree import Operation
from eqsat_tensor.mlir.verify import static
from eqsat_tensor.ops import leaves, slices
from eqsat_tensor.ops.body import COMBINERS, neutral, trace
from eqsat_tensor.ops.scalars import arith, convert
from eqsat_tensor.ops.structured import Map, maps_of, projection, structured


def _combiner(op: Operation, dtype: str) -> str:
    kind = named.enum_word(op, "kind")
    require(dtype in BITS)
    return kind + ("f" if dtype in FLOAT_BITS else "i") if kind in ("add", "mul", "and", "or", "xor") else kind


def _neutral(combiner: str, dtype: str) -> Term:
    require(dtype in FLOAT_BITS or combiner in COMBINERS - {"maxnumf", "minnumf"})
    return neutral(combiner, dtype)


def _where(active: Sequence[Term], value: Term, otherwise: Term) -> Term:
    """`active` holds the mask's element, if there is a mask."""
    return arith("select", active[0], value, otherwise) if active else value


def _accumulate(
    op: Operation, maps: Sequence[Map], step: Callable[..., Term], operands: Sequence[Term], mask: Term | None
) -> Term | list[Term]:
    """`step` takes an element of each operand, and then one of the mask."""
    *inputs, total = operands
    start = total if total.kind != "scalar" else creation.fill(total, leaves.empty(Shaped("vector", (), total.dtype)))
    masks = [] if mask is None else [mask]
    body = trace(
        [operand.dtype for operand in (*masks, *operands)],
        lambda *elements: step(*elements[len(masks) :], *elements[: len(masks)]),
        RELAXED in op.attributes,
    )
    indexing = maps_of([*(projection(range(mask.ndim)) for mask in masks), *maps])
    result = structured(indexing, body, [*masks, *inputs, start], notes=notes_of(op))
    require(result.kind == "vector" and indexing.rank == maps_of(maps).rank)
    return result if total.kind != "scalar" else [slices.extract(result, ())]


def _contract(context: Context, op: Operation, mask: Term | None = None) -> Term | list[Term]:
    operands = context.operands(op)
    combiner = _combiner(op, operands[2].dtype)

    def step(a: Term, b: Term, total: Term, *active: Term) -> Term:
        product = convert(a, total.dtype) * convert(b, total.dtype)
        return arith(combiner, total, _where(active, product, _neutral(combiner, total.dtype)))

    return _accumulate(op, lift_maps(context, named.indexing(op)[0]), step, operands, mask)


def _reduction(context: Context, op: Operation, mask: Term | None = None) -> Term | list[Term]:
    source, *total = context.operands(op)
    combiner = _combiner(op, source.dtype)
    filler = _neutral(combiner, source.dtype)
    reduced = static(op, "reduction_dims") if "multi" in op.name else range(source.ndim)
    flags = tuple(note for note in step_notes(op, RELAXED in op.attributes) if note[0] == "fastmath")
    if not total or mask is not None:
        flags = without_promises(flags)  # the neutral value is ours, and may be NaN or infinite
    total = total or [leaves.scalar(0, source.dtype) if combiner == "addf" else filler]

    def step(item: Term, so_far: Term, *active: Term) -> Term:
        return with_notes(arith(combiner, so_far, _where(active, item, filler)), dict(flags))

    maps = [projection(range(source.ndim)), projection([axis for axis in range(source.ndim) if axis not in reduced])]
    return _accumulate(op, maps, step, [source, *total], mask)


def _outer_product(context: Context, op: Operation, mask: Term | None = None) -> Term | list[Term]:
    a, b, *total = context.operands(op)
    require(a.ndim == 1 and b.ndim <= 1)
    combiner = _combiner(op, a.dtype)

    def step(x: Term, y: Term, so_far: Term, *active: Term) -> Term:
        if not total:
            return _where(active, x * y, so_far)
        fused = combiner == "addf"  # MLIR promises one rounding here
        return _where(active, arith("fma", x, y, so_far) if fused else arith(combiner, so_far, x * y), so_far)

    maps = [projection([0]), projection([1] * b.ndim), projection(range(1 + b.ndim))]
    return _accumulate(op, maps, step, [a, b, *(total or [leaves.empty(term_type(op.results[0].type))])], mask)


ACCUMULATIONS = {
    "vector.contract": _contract,
    "vector.reduction": _reduction,
    "vector.multi_reduction": _reduction,
    "vector.outerproduct": _outer_product,
}
HANDLERS.update(ACCUMULATIONS)
