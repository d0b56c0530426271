"""Moving work out of loops: an accumulator's reads and writes, values that no iteration changes, and conditions.

Nothing leaves a loop that may be empty, unless it cannot fault there or goes under an `if` on the loop's range.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Index
from eqsat_tensor.ir.scope import Range, Scope, scope_of
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import Scalar, Shaped, Tuple, Type
from eqsat_tensor.ops.control import CARRIED, GET, IF, LOOP, TUPLE, Loop, bundle, carried_by, if_, loop, unbundle
from eqsat_tensor.ops.holes import hole
from eqsat_tensor.ops.leaves import empty, input_
from eqsat_tensor.ops.packing import PACK, UNPACK
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.ops.shapes import CONCAT
from eqsat_tensor.ops.slices import EXTRACT_SLICE, INSERT_SLICE, PAD, Window, extract_slice, insert_slice
from eqsat_tensor.ops.structured import STRUCTURED, maps_of, projection, structured
from eqsat_tensor.ops.transfers import READ, WRITE, create_mask, live_counts, read, write
from eqsat_tensor.programs.rule import Params, RuleContext, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules.branches import CHOICE
from eqsat_tensor.rules.patterns import ANYTHING, any_window, scalar, sizes
from eqsat_tensor.rules.peeling import INITIAL, any_ranges, loop_kinds, runs
from eqsat_tensor.rules.slices import is_fill
from eqsat_tensor.rules.windows import Form, defined, disjoint, form_of, plain_form, touched

_MOST_AT_ONCE = 8
_COSTLY = (STRUCTURED, LOOP, PAD, PACK, UNPACK, CONCAT, READ, WRITE, INSERT_SLICE)


class Access(NamedTuple):
    """A read and a write of one form or, without a form, a slice and an insert."""

    rank: int
    form: Form | None = None
    dropped: tuple[int, ...] = ()

    def load(self, name: str, whole: Term) -> Term:
        if self.form is None:
            return extract_slice(whole, any_window(name, self.rank, self.dropped))
        where, mask = self.form.pattern(name)
        return read(whole, where, scalar(f"{name}filler"), mask)

    def store(self, name: str, value: Term, whole: Term) -> Term:
        if self.form is None:
            return insert_slice(value, whole, any_window(name, self.rank, self.dropped))
        return write(value, whole, *self.form.pattern(name))

    def footprint(self, name: str, whole: Term) -> Window:
        if self.form is None:
            return any_window(name, self.rank, self.dropped)
        where, mask = self.form.pattern(name)
        return touched(where, whole.shape, mask)

    def reloaded(self, name: str, value: Term, whole: Term) -> Term:
        """What a load gives after `value` is stored: lanes that are not live come back as the filler."""
        if self.form is None or self.form.is_whole:
            return value
        where, mask = self.form.pattern(name)
        counts = live_counts(where, whole.shape, mask)
        live = create_mask([counts[axis or 0] for axis in where.axes], where.shape)
        same, operands = projection(range(value.ndim)), [live, value, scalar(f"{name}filler"), empty(value.type)]
        return structured(maps_of([same, same, (), same]), lambda *items: arith("select", *items[:3]), operands)


def _only_if_run(ranges: Sequence[Range], guarded: bool, hoisted: Callable[[], Term], initial: Term) -> Term:
    return if_(runs(ranges), hoisted, lambda: initial) if guarded else hoisted()


def _accumulators() -> Iterator[Params]:
    for rank in (2, 1, 3, 4):
        for form in (plain_form(rank), None, plain_form(rank, mask="limits")):
            yield from (((Access(rank, form),), 1, 0, guarded) for guarded in (False, True))
    yield (Access(2, plain_form(2)),), 2, 0, False
    yield (Access(2, plain_form(2)),) * 2, 1, 0, False


@schema("hoist-accumulator", _accumulators)
def hoist_accumulator(accesses: tuple[Access, ...], count: int, which: int, guarded: bool) -> Statement:
    """A loop that touches value `which` of the `count` that it carries only in fixed, separate places carries those."""
    ranges, names = any_ranges(1), [f"a{number}_" for number in range(len(accesses))]
    types: list[Type] = [Scalar(f"?S{number}") for number in range(count)]
    types[which] = Shaped("tensor", sizes("n", accesses[0].rank), "?T")
    initial = input_("initial", types[0] if count == 1 else Tuple(tuple(types)))
    rest = unbundle(initial)
    x = rest.pop(which)

    def loads(whole: Term) -> list[Term]:
        return [access.load(name, whole) for access, name in zip(accesses, names)]

    def step(index: Index, values: list[Term]) -> list[Term]:
        return [hole(f"next{number}", value.type, *values, indices=[index]) for number, value in enumerate(values)]

    def stored(values: list[Term], whole: Term) -> Term:
        for access, name, value in zip(accesses, names, values[count - 1 :]):
            whole = access.store(name, value, whole)
        return bundle([*values[:which], whole, *values[which : count - 1]])

    def before(index: Index, state: Term) -> Term:
        others = unbundle(state)
        whole = others.pop(which)
        return stored(step(index, [*others, *loads(whole)]), whole)

    def after(index: Index, state: Term) -> Term:
        values = unbundle(state)
        parts = (access.reloaded(name, value, x) for access, name, value in zip(accesses, names, values[count - 1 :]))
        return bundle(step(index, [*values[: count - 1], *parts]))

    def hoisted() -> Term:
        return stored(unbundle(loop(ranges, bundle([*rest, *loads(x)]), after)), x)

    places = [access.footprint(name, x) for access, name in zip(accesses, names)]
    guard = ix.all_of(itertools.starmap(disjoint, itertools.combinations(places, 2)))
    guard &= guarded or runs(ranges) | defined(*walk(loads(x)))
    return Statement(loop(ranges, initial, before), _only_if_run(ranges, guarded, hoisted, initial), guard)


def _stores(result: Term, whole: Term, scope: Scope) -> list[Term]:
    """The chain of stores, at places that do not move, that makes `result` of `whole`; first to last."""
    chain: list[Term] = []
    while result.op in (WRITE, INSERT_SLICE) and result.kind == "tensor" and len(chain) < 4 * _MOST_AT_ONCE:
        if any(scope_of(value) is scope for value in result.symbolic):
            return []
        chain.append(result)
        result = result.args[1]
    return chain[::-1] if result is whole else []


def _options(term: Term[Loop], context: RuleContext) -> tuple[bool, ...]:
    return (False,) if context.holds(runs(term.attrs.scope.ranges), term.scope) else (False, True)


@hoist_accumulator.forward(*(pattern(LOOP, {1: op}) for op in (WRITE, INSERT_SLICE, TUPLE)))
def carry_accumulator(term: Term[Loop], context: RuleContext) -> Iterator[Suggestion]:
    scope, body, wholes = term.attrs.scope, term.args[1], unbundle(carried_by(term))
    for which, (result, whole) in enumerate(zip(unbundle(body), wholes) if scope.kind == "for" else ()):
        stores = _stores(result, whole, scope)
        inner = walk([body], lambda step: step.scope.within(scope)) if stores else ()
        loads = {step.attrs: step for step in inner if step.op in (READ, EXTRACT_SLICE) and step.args[0] is whole}
        if not stores or loads.keys() != {store.attrs for store in stores}:
            continue
        accesses, given = [], {}
        for number, store in enumerate(stores):
            if store.op is WRITE:
                accesses.append(Access(whole.ndim, form_of(store)))
                given[f"a{number}_filler"] = loads[store.attrs].args[1]
            else:
                accesses.append(Access(whole.ndim, None, store.attrs.dropped))
        if not any(access.form and access.form.mask == "any" for access in accesses):
            yield from (
                Suggestion((tuple(accesses), len(wholes), which, each), given) for each in _options(term, context)
            )


@schema("hoist-invariant", lambda: [(*each, n, g) for each in loop_kinds() for n in (1, 2) for g in (False, True)])
def hoist_invariant(kind: str, rank: int, count: int, guarded: bool) -> Statement:
    """Values that no iteration changes are computed once, before the loop."""
    ranges = any_ranges(rank)

    def values() -> list[Term]:
        return [hole(f"value{number}", Scalar(f"?V{number}")) for number in range(count)]

    def using(made: Callable[[], list[Term]]) -> Term:
        return loop(
            ranges, INITIAL, lambda *given: hole("body", ANYTHING, given[-1], *made(), indices=given[:-1]), kind
        )

    def hoisted() -> Term:
        early = values()
        return using(lambda: early)

    return Statement(using(values), _only_if_run(ranges, guarded, hoisted, INITIAL), guarded or runs(ranges))


def _invariants(body: Term, scope: Scope) -> list[Term]:
    """The largest computations in the loop that use neither its variables nor what it carries, and that cost time."""
    variables = {variable.atom for variable in scope.variables}
    varying, costly, found = set[Term](), set[Term](), dict[Term, None]()
    for step in walk([body], lambda step: step.scope.within(scope)):
        moves = any(not variables.isdisjoint(value.leaves) for value in step.symbolic)
        if moves or (step.op is CARRIED and step.scope is scope) or not varying.isdisjoint(step.needs):
            varying.add(step)
            for need in step.needs:
                source = need.args[0] if need.op is GET else need
                if source in costly and source not in varying and source.scope is scope and source.op is not TUPLE:
                    found[source] = None
        elif (step.op in _COSTLY and not is_fill(step)) or not costly.isdisjoint(step.needs):
            costly.add(step)
    return list(found)


@hoist_invariant.forward(LOOP)
def hoist_values(term: Term[Loop], context: RuleContext) -> Iterator[Suggestion]:
    scope = term.attrs.scope
    if values := _invariants(term.args[1], scope)[:_MOST_AT_ONCE]:
        given = {f"body#{number}": value for number, value in enumerate(values, 1)}
        yield Suggestion((scope.kind, len(scope.ranges), len(values), _options(term, context)[-1]), given)


@schema("unswitch")
def unswitch() -> Statement:
    """A branch on a condition that no iteration changes is taken once, around the loop."""
    ranges = any_ranges(1)

    def side(name: str, index: Index, state: Term) -> Term:
        return hole(name, ANYTHING, state, indices=[index])

    def alone(name: str) -> Callable[[], Term]:
        return lambda: loop(ranges, INITIAL, lambda index, state: side(name, index, state))

    def body(index: Index, state: Term) -> Term:
        return if_(CHOICE, lambda: side("then", index, state), lambda: side("otherwise", index, state))

    return Statement(loop(ranges, INITIAL, body), if_(CHOICE, alone("then"), alone("otherwise")))


@unswitch.forward(pattern(LOOP, {1: IF}), grows=True)
def hoist_condition(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if term.scope.within(scope_of(term.args[1].attrs.then.condition)):
        yield Suggestion()


@schema("idle-loop", loop_kinds)
def idle_loop(kind: str, rank: int) -> Statement:
    """A loop that hands on what it was given is its initial value."""
    return Statement(loop(any_ranges(rank), INITIAL, lambda *given: given[-1], kind), INITIAL)


@idle_loop.forward(pattern(LOOP, {1: CARRIED}))
def drop_idle_loop(term: Term[Loop], _: RuleContext) -> Iterator[Suggestion]:
    yield Suggestion((term.attrs.scope.kind, len(term.attrs.scope.ranges)))


RULES = [hoist_accumulator, hoist_invariant, unswitch, idle_loop]
