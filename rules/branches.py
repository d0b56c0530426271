"""Splitting a pad into a fast path and a slow one, moving ops into and out of branches, and deciding branches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond
from eqsat_tensor.ir.term import Term, make
from eqsat_tensor.ir.types import Shaped, Type
from eqsat_tensor.ops.control import IF, if_
from eqsat_tensor.ops.holes import hole
from eqsat_tensor.ops.shapes import CAST, cast
from eqsat_tensor.ops.slices import EXTRACT_SLICE, PAD, extract_slice
from eqsat_tensor.ops.structured import STRUCTURED, Maps
from eqsat_tensor.ops.transfers import READ, read
from eqsat_tensor.programs.rule import ANY_OPERAND, RuleContext, Sees, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules.pads import any_pad, is_foldable, is_idle
from eqsat_tensor.rules.patterns import (
    ANYTHING,
    CONTRACTIONS,
    RANKS,
    REDUCTIONS,
    any_op,
    any_window,
    pointwise,
    scalar,
    sizes,
    spelled,
)
from eqsat_tensor.rules.windows import Form, form_of, plain_form

CHOICE = ix.symbol("choice") != 0
_Branch: TypeAlias = Callable[[], Term]


def _side(name: str, type_: Type = ANYTHING) -> _Branch:
    return lambda: hole(name, type_)


@schema("decided-branch", lambda: [(True,), (False,)])
def decided_branch(taken: bool) -> Statement:
    """An `if` whose condition is known is the branch that it takes."""
    either = if_(CHOICE, _side("then"), _side("otherwise"))
    return Statement(either, _side("then" if taken else "otherwise")(), CHOICE if taken else ix.negate(CHOICE))


@decided_branch.forward(IF)
def decide_branch(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    for taken, region in zip((True, False), term.regions):
        if context.holds(region.condition, term.scope):
            yield Suggestion((taken,))


@schema("equal-branches")
def equal_branches() -> Statement:
    """An `if` whose branches do the same is either of them."""
    return Statement(if_(CHOICE, _side("both"), _side("both")), _side("both")())


@equal_branches.forward(IF)
def merge_equal_branches(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if term.args[0].op is term.args[1].op:
        yield Suggestion()


def _is_open(condition: Cond, term: Term, context: RuleContext) -> bool:
    return not (context.holds(condition, term.scope) or context.holds(ix.negate(condition), term.scope))


def _again(padded: Term) -> Term:
    """The same pad, in the current scope."""
    return make(PAD, padded.args, padded.attrs)


def _unpadded(padded: Term, casts: bool) -> Term:
    return cast(padded.args[0], padded.shape) if casts else padded.args[0]


@schema("split-pad", lambda: [(rank, False, casts) for rank in RANKS for casts in (True, False)])
def split_pad(rank: int, positional: bool, casts: bool) -> Statement:
    """A pad is skipped where all its amounts, low and high, are zero."""
    padded = any_pad(rank, positional=positional)
    return Statement(padded, if_(is_idle(padded), lambda: _unpadded(padded, casts), lambda: _again(padded)))


@split_pad.forward(PAD, grows=True, sees=Sees.SIZES)
def skip_pad(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    if is_foldable(term) and _is_open(is_idle(term), term, context):
        yield Suggestion((term.ndim, term.args[1].kind == "tensor", True))


@split_pad.backward(pattern(IF, {1: PAD}), grows=True)
def merge_pad_branches(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    fast, padded = term.args
    yield Suggestion((padded.ndim, padded.args[1].kind == "tensor", fast is not padded.args[0]))


def _consumers() -> Iterator[tuple[Maps, tuple[int, ...]]]:
    for maps in (CONTRACTIONS[0], REDUCTIONS[0], spelled("ba->ab"), *(pointwise(rank, 1) for rank in RANKS)):
        yield from ((maps, operands) for operands in ((0,), tuple(range(len(maps.maps)))))


@schema("fast-path", lambda: [(maps, padded, padded) for maps, padded in _consumers()])
def fast_path(maps: Maps, padded: tuple[int, ...], casts: tuple[int, ...]) -> Statement:
    """An op on padded operands runs on their sources where no pad adds anything, as on every whole tile."""
    op = any_op(maps)
    pads = {n: any_pad(len(maps.maps[n]), f"p{n}_", op.operands[n].dtype) for n in padded}

    def slow() -> Term:
        return op.on([_again(pads[n]) if n in pads else x for n, x in enumerate(op.operands)])

    def fast() -> Term:
        return op.on([_unpadded(pads[n], n in casts) if n in pads else x for n, x in enumerate(op.operands)])

    return Statement(slow(), if_(ix.all_of(map(is_idle, pads.values())), fast, slow))


def _padded(op: Term) -> tuple[int, ...]:
    return tuple(n for n, arg in enumerate(op.args) if arg.op is PAD and is_foldable(arg) and not arg.args[1].ndim)


@fast_path.forward(pattern(STRUCTURED, {ANY_OPERAND: PAD}), grows=True, sees=Sees.SIZES, shows=(PAD,))
def add_fast_path(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    padded = tuple(n for n in _padded(term) if is_idle(term.args[n]) is not False)
    if padded and _is_open(ix.all_of(is_idle(term.args[n]) for n in padded), term, context):
        yield Suggestion((term.attrs.maps, padded, padded))


@fast_path.backward(pattern(IF, {0: STRUCTURED, 1: pattern(STRUCTURED, {ANY_OPERAND: PAD})}), grows=True)
def drop_fast_path(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    fast, slow = term.args
    if fast.attrs.maps is slow.attrs.maps:
        padded = tuple(n for n in _padded(slow) if fast.args[n] is not slow.args[n])
        casts = tuple(n for n in padded if fast.args[n].op is CAST and fast.args[n] is not slow.args[n].args[0])
        yield Suggestion((slow.attrs.maps, padded, casts))


def _either(name: str, rank: int, dtype: str = "?T") -> tuple[_Branch, _Branch]:
    """Two branches that give a tensor, each of its own shape."""
    first, second = (_side(name + side, Shaped("tensor", sizes(f"{name}{side}_n", rank), dtype)) for side in "ab")
    return first, second


@schema("op-into-branches", _consumers)
def op_into_branches(maps: Maps, chosen: tuple[int, ...]) -> Statement:
    """An op on the results of `if`s with one condition runs in the branches."""
    op = any_op(maps)
    sides = {n: _either(f"side{n}", len(maps.maps[n]), op.operands[n].dtype) for n in chosen}
    outside = op.on([if_(CHOICE, *sides[n]) if n in sides else x for n, x in enumerate(op.operands)])

    def inside(side: int) -> _Branch:
        return lambda: op.on([sides[n][side]() if n in sides else x for n, x in enumerate(op.operands)])

    return Statement(outside, if_(CHOICE, inside(0), inside(1)))


@op_into_branches.forward(pattern(STRUCTURED, {ANY_OPERAND: IF}), grows=True)
def sink_op(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    choices = {n: arg.attrs for n, arg in enumerate(term.args) if _is_local_choice(arg, term)}
    for branches in dict.fromkeys(choices.values()):
        yield Suggestion((term.attrs.maps, tuple(n for n in choices if choices[n] == branches)))


def _is_local_choice(value: Term, user: Term) -> bool:
    return value.op is IF and value.kind == "tensor" and value.scope is user.scope


@op_into_branches.backward(pattern(IF, {0: STRUCTURED, 1: STRUCTURED}), grows=True)
def lift_op(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    first, second = term.args
    if first.attrs[:2] == second.attrs[:2]:
        differ = (a is not b or not term.scope.within(a.scope) for a, b in zip(first.args, second.args))
        yield Suggestion((first.attrs.maps, tuple(n for n, own in enumerate(differ) if own)))


def _moved(sides: tuple[_Branch, _Branch], consumer: Callable[[Term], Term]) -> Statement:
    inside = if_(CHOICE, lambda: consumer(sides[0]()), lambda: consumer(sides[1]()))
    return Statement(consumer(if_(CHOICE, *sides)), inside)


@schema("slice-into-branches", lambda: [(rank, ()) for rank in RANKS])
def slice_into_branches(rank: int, dropped: tuple[int, ...]) -> Statement:
    """A slice of the result of an `if` is taken in the branches."""
    return _moved(_either("side", rank), lambda x: extract_slice(x, any_window("a", rank, dropped)))


@slice_into_branches.forward(pattern(EXTRACT_SLICE, {0: IF}), grows=True)
def sink_slice(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if _is_local_choice(term.args[0], term):
        yield Suggestion((term.args[0].ndim, term.attrs.dropped))


@slice_into_branches.backward(pattern(IF, {0: EXTRACT_SLICE, 1: EXTRACT_SLICE}), grows=True)
def lift_slice(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    yield Suggestion((len(term.args[0].attrs.sizes), term.args[0].attrs.dropped))


@schema("read-into-branches", lambda: [(plain_form(rank),) for rank in RANKS])
def read_into_branches(form: Form) -> Statement:
    """A read of the result of an `if` is made in the branches."""
    where, mask = form.pattern()
    return _moved(_either("side", form.rank), lambda x: read(x, where, scalar("filler"), mask))


@read_into_branches.forward(pattern(READ, {0: IF}), grows=True)
def sink_read(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if _is_local_choice(term.args[0], term):
        yield Suggestion((form_of(term),))


@read_into_branches.backward(pattern(IF, {0: READ, 1: READ}), grows=True)
def lift_read(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    yield Suggestion((form_of(term.args[0]),))


RULES = [
    decided_branch,
    equal_branches,
    split_pad,
    fast_path,
    op_into_branches,
    slice_into_branches,
    read_into_branches,
]
