"""Forms of an op that suit a launch: with a parallel loop, over lanes that can be masked, and with one name a size."""

from __future__ import annotations

from collections.abc import Iterator

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.ops.body import trace
from eqsat_tensor.ops.holes import call_body
from eqsat_tensor.ops.leaves import empty
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.ops.shapes import cast, collapse, expand
from eqsat_tensor.ops.structured import STRUCTURED, Maps, Structured, maps_of, projection, structured
from eqsat_tensor.ops.transfers import transfer, write
from eqsat_tensor.programs.rule import Lemma, Params, Statement, Suggestion, schema
from eqsat_tensor.rules.patterns import (
    CONTRACTIONS,
    NAMED,
    PARALLEL,
    REDUCTIONS,
    WINDOWS,
    any_op,
    scalar,
    sizes,
    spelled,
    tensor,
)


def _full_reductions() -> list[tuple[Maps]]:
    return [(maps,) for maps in (*NAMED, *map(spelled, ("ab->.", "abc->.", "abcd->."))) if not maps.parallel]


@schema("unit-loop", _full_reductions)
def unit_loop(maps: Maps) -> Statement:
    """A reduction to one number gets a parallel loop of size 1, which can become a launch of one block."""
    op = any_op(maps)
    body = trace(op.body.dtypes, lambda *items: op.body(items))
    longer = maps_of([*maps.maps[:-1], [ix.dim(maps.rank)]])
    result = structured(longer, body, [*op.inputs, expand(op.outputs[0], [], [1])], [*op.origin, 0])
    return Statement(op.term, collapse(result, []))


add_unit_loop = unit_loop.step()


def _mapped_reductions() -> Iterator[Params]:
    for maps in map(spelled, ("ab->a", "ab,a->a", "abc->ab", "abc,ab->ab", "a->.", "abcd->abc")):
        yield from ((maps, combiner, "f32", True) for combiner in ("addf", "maximumf"))


@schema("map-then-reduce", _mapped_reductions)
def map_then_reduce(maps: Maps, combiner: str, dtype: str, accumulator_first: bool) -> Statement:
    """A reduction of computed values is an elementwise op and a plain reduction, for which a neutral filler exists."""

    def combine(value: Term, total: Term) -> Term:
        return arith(combiner, *((total, value) if accumulator_first else (value, total)))

    def value(*items: Term) -> Term:
        return call_body("f", [dtype], items[:-1], [])[0]

    dtypes, everywhere = [*(f"?T{number}" for number in range(maps.inputs)), dtype], projection(range(maps.rank))
    op = any_op(maps, dtypes=dtypes, positions=False)
    op = op._replace(body=trace(dtypes, lambda *items: combine(value(*items), items[-1])))
    room = empty(Shaped("tensor", op.extents, dtype))
    values = structured(maps_of([*maps.maps[:-1], everywhere]), value, [*op.inputs, room])
    return Statement(op.term, structured(maps_of([everywhere, maps.maps[-1]]), combine, [values, *op.outputs]))


def unfuse_suggestion(term: Term[Structured]) -> Suggestion | None:
    maps, body = term.attrs.maps, term.attrs.body
    if maps.outputs > 1 or not maps.reductions or not body.combiners or body.positions:
        return None
    combiner, value = body.combiners[0]
    return Suggestion((maps, combiner, term.dtype, body.results[0].args[1] is value))


unfuse = map_then_reduce.step()


@schema(
    "agree-sizes",
    lambda: [(maps, cast_) for maps in (*CONTRACTIONS, spelled("abce,abed->abcd")) for cast_ in ((0, 1), (1,))],
)
def agree_sizes(maps: Maps, others: tuple[int, ...]) -> Statement:
    """Operands whose sizes the op promises to be equal are cast to one spelling, so that they are padded alike."""
    op = any_op(maps)
    own = {n: tensor(f"x{n}", sizes(f"own{n}_", op.operands[n].ndim), op.operands[n].dtype) for n in others}
    before = [own.get(number, operand) for number, operand in enumerate(op.operands)]
    after = [
        cast(given, operand.shape) if given is not operand else given for given, operand in zip(before, op.operands)
    ]
    known = [own[n].shape[axis] == size for n in others for axis, size in enumerate(op.operands[n].shape)]
    return Statement(op.on(before), op.on(after), ix.all_of(known))


def agree_suggestion(term: Term) -> Suggestion | None:
    """Each loop's size is spelled as a constant, or else as a producer or the output spells it."""
    maps, spelling = term.attrs.maps, {}
    for loop, users in enumerate(maps.users):
        ranked = [
            (isinstance(term.args[n].shape[axis], int), term.args[n].op is STRUCTURED, n, axis) for n, axis in users
        ]
        *_, number, axis = max(ranked)
        spelling[loop] = term.args[number].shape[axis]
    others = tuple(
        number
        for number, (arg, dims) in enumerate(zip(term.args, maps.dims))
        if arg.op is not STRUCTURED and maps.is_projection(number) and arg.shape != tuple(spelling[d] for d in dims)
    )
    return Suggestion((maps, others), {f"n{loop}": size for loop, size in spelling.items()}) if others else None


agree = agree_sizes.step()


def _masked_operands() -> Iterator[tuple[Maps, int]]:
    for maps in (*CONTRACTIONS[:5], *REDUCTIONS[:4], *WINDOWS[:2], *PARALLEL):
        same = (number for number, results in enumerate(maps.maps) if results == maps.maps[-1])
        yield from ((maps, number) for number in same if maps.parallel and (maps.reductions or number < maps.inputs))


@schema("unwritten-lanes", _masked_operands)
def unwritten_lanes(maps: Maps, operand: int) -> Statement:
    """An operand need not hold a filler in the lanes that a masked write of the result drops."""
    op = any_op(maps)
    vectors = [x if x.kind == "scalar" else tensor(x.attrs.name, x.shape, x.dtype, "vector") for x in op.operands]
    chosen, lanes = vectors[operand], vectors[-1].shape
    mask, same = tensor("mask", lanes, "i1", "vector"), projection(range(len(lanes)))
    choices = [mask, chosen, scalar("filler", chosen.dtype), empty(chosen.type)]
    filled = structured(maps_of([same, same, (), same]), lambda *items: arith("select", *items[:3]), choices)
    target, where = tensor("target", sizes("size", len(lanes)), vectors[-1].dtype), transfer([0] * len(lanes), lanes)
    before, after = (op.on([*vectors[:operand], each, *vectors[operand + 1 :]]) for each in (filled, chosen))
    defined = tuple(Lemma(result) for result in op.body.results)
    return Statement(write(before, target, where, mask), write(after, target, where, mask), lemmas=defined)


drop_filler = unwritten_lanes.step()


RULES = [unit_loop, map_then_reduce, agree_sizes, unwritten_lanes]
