"""Concatenations of equal parts as elementwise ops: the two halves of a rotary embedding, or its interleaved pairs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.ops.body import position, trace
from eqsat_tensor.ops.leaves import empty, scalar
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.ops.shapes import CONCAT, collapse, concat, expand
from eqsat_tensor.ops.structured import STRUCTURED, Maps, maps_of, projection, structured
from eqsat_tensor.programs.rule import ANY_OPERAND, Params, RuleContext, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules.patterns import any_op, overwritten, pointwise, sizes, spelled, tensor
from eqsat_tensor.rules.regrouping import paired
from eqsat_tensor.rules.windows import is_shared

_MOST_PARTS = 4


def _chosen(parts: Sequence[Term], number: Term) -> Term:
    chosen = parts[-1]
    for at in reversed(range(len(parts) - 1)):
        chosen = arith("select", arith("cmpi", number, scalar(at, "index"), option="eq"), parts[at], chosen)
    return chosen


def _readers() -> list[Params]:
    return [(pointwise(2, 2), 0, 1, 2), (pointwise(1, 1), 0, 0, 3), (spelled("acbd,cd,abcd,cd->abcd"), 2, 3, 2)]


@schema("fuse-concat", _readers)
def fuse_concat(maps: Maps, operand: int, axis: int, count: int) -> Statement:
    """An op that reads a concatenation of equal parts gets one more loop, whose position picks the part."""
    op, loop, length = any_op(maps, ignores=(maps.inputs,), positions=False), maps.dims[operand][axis], ix.symbol("m")
    assert loop is not None

    def shape(number: int, *along: Size) -> list[Size]:
        return [size for each in maps.dims[number] for size in (along if each == loop else [op.extents[each or 0]])]

    def loops(number: int, *along: int) -> Sequence[Size]:
        dims = [each or 0 for each in maps.dims[number]]
        return projection([new for each in dims for new in (along if each == loop else [each + (each > loop)])])

    parts = [tensor(f"part{at}", shape(operand, length), op.operands[operand].dtype) for at in range(count)]
    written, operands, results = [], [], []
    for number, (value, dims) in enumerate(zip(op.operands, maps.dims)):
        if number == operand:
            written.append(concat(parts, axis))
            operands += parts
            results += [loops(number, loop + 1)] * count
            continue
        split = value
        if loop in dims:
            value = tensor(f"x{number}", shape(number, count * length), value.dtype)
            split = expand(value, paired(value.ndim, dims.index(loop)), shape(number, count, length))
        written.append(value)
        operands.append(split if number < maps.inputs else empty(split.type))
        results.append(loops(number, loop, loop + 1))

    def body(*items: Term) -> Sequence[Term]:
        chosen = _chosen(items[operand : operand + count], position(loop))
        return op.body([*items[:operand], chosen, *items[operand + count :]])

    fused = structured(maps_of(results), trace([each.dtype for each in operands], body), operands)
    return Statement(op.on(written), collapse(fused, paired(maps.rank, maps.dims[-1].index(loop))))


@fuse_concat.forward(pattern(STRUCTURED, {ANY_OPERAND: CONCAT}), grows=True)
def pick_parts(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    """For a GPU, where each part of a concatenation takes a launch."""
    maps, body = term.attrs.maps, term.attrs.body
    is_plain = term.kind == "tensor" and maps.projections and overwritten(term) and not (body.positions or body.lookups)
    for operand, joined in enumerate(term.args[: maps.inputs] if is_plain and context.target.kind == "gpu" else ()):
        if joined.op is CONCAT and 1 < len(joined.args) <= _MOST_PARTS:
            yield Suggestion((maps, operand, joined.attrs.axis, len(joined.args)), unless=((is_shared, joined),))


@schema("interleave", lambda: [(rank, count) for rank in (2, 3, 4, 5) for count in range(2, _MOST_PARTS + 1)])
def interleave(rank: int, count: int) -> Statement:
    """Parts of one column each are joined by an op whose position along the last axis picks the part."""
    rows = sizes("n", rank - 1)
    parts = [tensor(f"part{at}", (*rows, 1)) for at in range(count)]
    operands = [collapse(part, paired(rank - 1, rank - 2)) for part in parts]
    operands.append(empty(Shaped("tensor", (*rows, count), "?T")))
    maps = maps_of([*[projection(range(rank - 1))] * count, projection(range(rank))])
    body = trace(["?T"] * (count + 1), lambda *items: [_chosen(items[:count], position(rank - 1))])
    return Statement(concat(parts, rank - 1), structured(maps, body, operands))


@interleave.forward(CONCAT)
def pick_columns(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    """For a CPU, which can then compute the parts on whole registers and shuffle them together."""
    if context.target.kind == "cpu" and 0 < term.attrs.axis == term.ndim - 1 and 1 < len(term.args) <= _MOST_PARTS:
        yield Suggestion((term.ndim, len(term.args)))


RULES = [fuse_concat, interleave]
