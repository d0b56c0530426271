"""Everything that becomes the one structured op: linalg's ops, and arithmetic on tensors and vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from eqsat_tensor.builders import reductions
from eqsat_tensor.builders.pointwise import with_unit_axes
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Notes, Term, make
from eqsat_tensor.ir.types import FLOAT_BITS, Shaped
from eqsat_tensor.mlir import named
from eqsat_tensor.mlir.lift import scalars
from eqsat_tensor.mlir.lift.context import RELAXED, Context, NotModelled, blaming, is_defined, lifts, notes_of, require
from eqsat_tensor.mlir.lift.expansions import EXPANSIONS
from eqsat_tensor.mlir.lift.lookups import Reads
from eqsat_tensor.mlir.tree import AffineMap, BasicBlock, Operation, Value
from eqsat_tensor.ops import leaves, slices
from eqsat_tensor.ops.body import Body, body_of, element, position, trace
from eqsat_tensor.ops.control import unbundle
from eqsat_tensor.ops.scalars import ARITH, arith
from eqsat_tensor.ops.structured import Maps, loop_extents, maps_of, projection, structured

_SUMS = [("+", a, b) for a, b in (("d0", "d1"), ("d0", "s0"), ("s0", "s1"), ("d1", "d0"), ("s0", "d0"), ("s1", "s0"))]


def step_notes(op: Operation, relaxed: bool) -> Notes:
    """A relaxed body's `fastmath` flags are our own spelling of that, and are written anew."""
    return tuple(note for note in notes_of(op, scalars.FLAGS) if not (relaxed and note[0] == "fastmath"))


def _is_inlined(term: Term) -> bool:
    return term.op is leaves.CONSTANT and term.kind == "scalar"


def _step(context: Context, reads: Reads, op: Operation, operands: tuple[Term, ...], relaxed: bool) -> Term:
    if op.name in scalars.ARITHMETIC:
        return make(ARITH, operands, scalars.arithmetic_of(op), step_notes(op, relaxed))
    if op.name in EXPANSIONS:
        return EXPANSIONS[op.name](*operands)
    if op.name in ("arith.constant", "index.constant"):
        return scalars.constant(context, op)[0]
    if op.name == "linalg.index":
        loop: Any = op.attributes["dim"]
        require(loop >= 0)
        return position(loop)
    if op.name in ("affine.apply", "affine.min", "affine.max"):
        return scalars.affine_term(op, operands)
    if op.name == "tensor.extract":
        return reads.step(op, *operands)
    raise NotModelled


def lift_steps(context: Context, reads: Reads, terms: dict[Value, Term], relaxed: bool = False) -> list[Term]:
    """What a scalar block yields, given a term for each value that it does not define."""
    ops = reads.ops
    with inside(ROOT):
        for op in ops[:-1]:
            with blaming(op):
                require(op.segments is not None and len(op.results) == 1 and isinstance(op.results[0].type, str))
                if op.results[0] not in terms:
                    operands = tuple(terms[value] for value in op.operands)
                    terms[op.results[0]] = _step(context, reads, op, operands, relaxed)
    return [terms[value] for value in ops[-1].operands]


def _origins(context: Context, ops: Sequence[Operation], outside: Sequence[Value]) -> dict[Operation, tuple[int, Size]]:
    """The ops that only add a tile's offset to `linalg.index`, with the loop and the offset of each."""
    indices = [op for op in ops if op.name == "linalg.index" and op.segments is not None]
    found = {}
    for index in indices:
        loop: Any = index.attributes["dim"]
        users = [op for op in ops if index.results[0] in op.operands]
        if len(users) == 1 and sum(other.attributes["dim"] == loop for other in indices) == 1:
            (user,) = users
            offsets = [value for value in user.operands if value in outside]
            results = getattr(user.attributes.get("map"), "results", ())
            if user.name == "affine.apply" and len(user.operands) == 2 and offsets and results and results[0] in _SUMS:
                found[user] = loop, context.sizes(offsets)[0]
    return found


def lift_body(
    context: Context, op: Operation, block: BasicBlock, maps: list[Any], operands: list[Term], outputs: int
) -> tuple[Maps, Body, list[Term], list[Size]]:
    """Scalars from outside become operands after the inputs; constants, given either way, move into the body."""
    reads = Reads(context, block.operations, op.captures() if op.regions else [])
    ops, outside = reads.ops, reads.outside
    origins = _origins(context, ops, outside)
    if origins:
        used = {value for inner in ops if inner not in origins for value in inner.operands}
        outside = [value for value in outside if value in used]
    lengths, offsets = loop_extents(maps_of(maps, outputs), operands), dict(origins.values())
    origin = [offsets.get(loop, 0) for loop in range(len(lengths))]
    reads.over(origin, lengths)
    captured = list(map(reads.operand, outside))
    at = len(operands) - outputs
    values = [*block.arguments[:at], *outside, *block.arguments[at:]]
    maps, operands = [*maps[:at], *[()] * len(outside), *maps[at:]], [*operands[:at], *captured, *operands[at:]]
    kept = [number for number, term in enumerate(operands) if not _is_inlined(term)]
    indexing = maps_of([maps[number] for number in kept], outputs)
    key = block, indexing, RELAXED in op.attributes, *(term if _is_inlined(term) else None for term in operands)
    if (body := context.bodies.get(key)) is None:
        terms = dict(zip(values, operands))
        terms |= {values[old]: element(new, operands[old].dtype) for new, old in enumerate(kept)}
        terms |= {user.results[0]: position(loop) for user, (loop, _) in origins.items()}
        results = lift_steps(context, reads, terms, RELAXED in op.attributes)
        body = context.bodies[key] = body_of([operands[n].dtype for n in kept], results, RELAXED in op.attributes)
    return indexing, body, [operands[number] for number in kept], origin


def lift_maps(context: Context, maps: Sequence[AffineMap]) -> list[tuple[Size, ...]]:
    for affine_map in maps:
        if affine_map not in context.bodies:
            require(not affine_map.symbols)
            context.bodies[affine_map] = tuple(scalars.affine_sizes(affine_map, projection(range(affine_map.dims))))
    return [context.bodies[affine_map] for affine_map in maps]


@lifts(*(name for name in named.STRUCTURED if name != "linalg.generic"))
def lift_linalg(context: Context, op: Operation) -> Term | list[Term]:
    require(
        op.results and all(getattr(value.type, "kind", "tensor") == "tensor" for value in op.operands),
        "it works on memrefs",
    )
    try:
        written, iterators, block = named.generalize(op)
    except named.NoBody as failure:
        raise NotModelled(str(failure)) from None
    maps, operands, outputs = lift_maps(context, written), context.operands(op), len(op.results)
    kept_axes = []
    for number in range(len(operands) - outputs, len(operands)):  # `keepdims`: an output axis of size 1, indexed by 0
        whole = operands[number]
        kept_axes.append(
            [not isinstance(result, int) or result != 0 or size != 1 for result, size in zip(maps[number], whole.shape)]
        )
        if dropped := [axis for axis, kept in enumerate(kept_axes[-1]) if not kept]:
            where = slices.window([0] * whole.ndim, whole.shape, dropped=dropped)
            operands[number] = slices.extract_slice(whole, where)
            maps[number] = tuple(maps[number][axis] for axis in where.kept)
    indexing, body, operands, origin = lift_body(context, op, block, maps, operands, outputs)
    require(indexing.rank == len(iterators))
    term = structured(indexing, body, operands, origin, notes_of(op, ["doc", "library_call"]))
    if all(map(all, kept_axes)):
        return term
    require(is_defined(term))
    return [with_unit_axes(result, list(map(bool, kept))) for result, kept in zip(unbundle(term), kept_axes)]


@lifts("linalg.softmax")
def _softmax(context: Context, op: Operation) -> list[Term]:
    source, axis = context.terms[op.operands[0]], op.attributes["dimension"]
    require(source.kind == "tensor" and source.dtype in FLOAT_BITS and isinstance(axis, int) and axis >= 0)
    assert isinstance(axis, int)
    # MLIR's own decomposition skips NaN here. The result is the same, and `check` can then follow that pass.
    largest = reductions.reduce(source, lambda so_far, item: arith("maxnumf", item, so_far), math.nan, axis, True)
    return [reductions.softmax_below(source, largest, axis)]


def by_position(context: Context, op: Operation, result: Shaped) -> tuple[Body, list[Term]]:
    """The body of `tensor.generate` or `tensor.pad`, whose arguments are the position, and its inputs."""
    reads = Reads(context, op.body.operations, op.captures())
    reads.over([0] * len(result.shape), result.shape)
    outside = {value: reads.operand(value) for value in reads.outside}
    inputs = list(dict.fromkeys(term for term in outside.values() if not _is_inlined(term)))
    elements = {term: element(number, term.dtype) for number, term in enumerate(inputs)}
    terms = {value: elements.get(term, term) for value, term in outside.items()}
    terms |= {value: position(loop) for loop, value in enumerate(op.body.arguments)}
    require(not any(inner.name == "linalg.index" for inner in op.body.operations))
    dtypes = [*(term.dtype for term in inputs), result.dtype]
    return body_of(dtypes, lift_steps(context, reads, terms)), inputs


def generate(body: Body, inputs: Sequence[Term], result: Shaped) -> Term:
    maps = maps_of([*[()] * len(inputs), projection(range(len(result.shape)))])
    return structured(maps, body, [*inputs, leaves.empty(result)])


@lifts(*scalars.ARITHMETIC)
def _arithmetic(context: Context, op: Operation) -> Term | list[Term]:
    operands = context.operands(op)
    shaped = [operand for operand in operands if operand.kind != "scalar"]
    if not shaped:
        return [scalars.scalar_op(context, op)]
    require(shaped[0].kind != "memref")
    attrs = scalars.arithmetic_of(op)
    flags = tuple(note for note in step_notes(op, RELAXED in op.attributes) if note[0] in scalars.FLAGS)
    sources = list(dict.fromkeys(operand for operand in operands if not _is_inlined(operand)))
    dtype = (
        attrs.option
        if attrs.option and not attrs.name.startswith("cmp")
        else "i1"
        if attrs.option
        else operands[-1].dtype
    )

    def step(*elements: Term) -> Term:
        chosen = dict(zip(sources, elements))
        return make(ARITH, tuple(chosen.get(operand, operand) for operand in operands), attrs, flags)

    body = trace([*(source.dtype for source in sources), dtype], step, RELAXED in op.attributes)
    everywhere = tuple(map(ix.dim, range(shaped[0].ndim)))
    maps = maps_of([*(() if source.kind == "scalar" else everywhere for source in sources), everywhere])
    return structured(maps, body, [*sources, leaves.empty(Shaped(shaped[0].kind, shaped[0].shape, dtype))])
