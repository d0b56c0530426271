"""The rule language. One `Statement` is what the search rewrites with, what z3 proves and what the docs show."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias, TypedDict, Unpack

from eqsat_tensor.digests import digest_of
from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Cond, Index, Size
from eqsat_tensor.ir.scope import ROOT, Scope, inside
from eqsat_tensor.ir.term import Op, Term, walk
from eqsat_tensor.ops.control import IF, LOOP, TUPLE
from eqsat_tensor.ops.leaves import INPUT
from eqsat_tensor.programs.bodies import WrittenBodies
from eqsat_tensor.programs.guards import Guard
from eqsat_tensor.targets import Target

# What a statement preserves, as docs/reference/proofs.md defines it. `exact=True` admits only the first.
BIT_EXACT = "bits"  # every bit, a NaN's payload aside
REORDERED = "reordered"  # floats, once sums and products may be regrouped and widened, and a zero sum lose its sign
REALS = "reals"  # the results for finite inputs, were nothing rounded and zero unsigned
PRECISIONS = (BIT_EXACT, REORDERED, REALS)

Params: TypeAlias = tuple[Hashable, ...]


def precision_of(over: str | None, exact: bool = False) -> str:
    """The precision that a call of `optimize` or `check` asks for."""
    if over is None:
        return BIT_EXACT if exact else REORDERED
    if not isinstance(over, str) or over not in PRECISIONS:
        raise ArgumentError(f"over must be {BIT_EXACT!r}, {REORDERED!r} or {REALS!r}, but got {over!r}")
    if exact and over != BIT_EXACT:
        raise ArgumentError(f"exact means over={BIT_EXACT!r}, but over is {over!r}", hint="give only one of the two")
    return over


class Lemma(NamedTuple):
    """A guard on scalar bodies: for all values of the `element` and `position` leaves in them, `lhs` has no undefined
    behaviour and, unless `rhs` is None, equals `rhs`. A proof assumes it; each use checks it in IEEE arithmetic.
    """

    lhs: Term
    rhs: Term | None = None


@dataclass(frozen=True, eq=False)
class Statement:
    """Wherever `lhs` is defined and the guards hold, `rhs` is defined and equal to it.

    Inputs, symbols, `?` dtypes and holes are the variables. A symbol's declared facts are part of the guard.
    With `fills`, `rhs` may hold anything where an element of `lhs` is undefined; without, it is undefined there too.
    """

    lhs: Term
    rhs: Term
    when: Cond = True
    lemmas: tuple[Lemma, ...] = ()
    over: str = BIT_EXACT
    fills: bool = False
    guards: tuple[Guard, ...] = ()  # on values; `when` is the guard on sizes
    masked: tuple[Term, ...] = ()  # the variables whose elements may be -inf over the reals, as well as finite

    @cached_property
    def fingerprint(self) -> str:
        """The key of the statement's proof: a hash of all its fields, down to each symbol's declared facts."""
        return digest_of(self)

    @cached_property
    def symbols(self) -> list[Atom]:
        """The atoms of the size variables."""
        found = variables_of([self.lhs, self.rhs], self.when)
        return sorted((item for item in found if not isinstance(item, Term) and item.key != "?"), key=repr)

    @cached_property
    def reversed(self) -> Statement:
        return replace(self, lhs=self.rhs, rhs=self.lhs)


class Pattern(NamedTuple):
    """The ops that egglog looks for. `operands` maps a position, or ANY_OPERAND, to the pattern of that operand.

    `accepts` may narrow that by the op's attributes, of which it must not look at the sizes.
    """

    op: Op
    operands: tuple[tuple[int, Pattern], ...] = ()
    accepts: Callable[[Any], bool] | None = None


ANY_OPERAND = -1


def pattern(
    op: Op, operands: Mapping[int, Pattern | Op] | None = None, accepts: Callable[[Any], bool] | None = None
) -> Pattern:
    below = tuple((at, each if isinstance(each, Pattern) else Pattern(each)) for at, each in (operands or {}).items())
    return Pattern(op, below, accepts)


def alike(item: Pattern, count: int) -> Pattern:
    """For a rule with several results that treats them all alike: so many different classes, each with a node of the
    same constructors, in any one order. A plain pattern of a TUPLE matches all classes that fit, in every order."""
    return pattern(TUPLE, dict.fromkeys(range(count), item))


def is_alike(results: Pattern) -> bool:
    return all(item is results.operands[0][1] for _, item in results.operands)


def fits(pattern: Pattern, term: Term) -> bool:
    if term.op is not pattern.op or (pattern.accepts is not None and not pattern.accepts(term.attrs)):
        return False
    if term.op is TUPLE and pattern.operands and len(term.args) != len(pattern.operands):
        return False
    return all(
        any(fits(below, arg) for arg in (term.args if at == ANY_OPERAND else term.args[at : at + 1]))
        for at, below in pattern.operands
    )


def _has_region(pattern: Pattern) -> bool:
    return pattern.op in (LOOP, IF) or any(_has_region(below) for _, below in pattern.operands)


def pattern_of(term: Term) -> Pattern:
    below = [(at, arg) for at, arg in enumerate(term.args) if arg.op is not INPUT and arg.op.name != "hole"]
    return Pattern(term.op, tuple((at, pattern_of(arg)) for at, arg in below))


def number_variable(number: int) -> Index:
    """In a generic term, a size that is a number wherever the rule is meant to fire."""
    return ix.symbol(f"n{number}'", None)


def is_known(*sizes: Size | Cond) -> bool:
    """Whether sizes are numbers, or in a generic term stand for numbers."""
    return all(atom.key[0] + atom.key[-1] == "n'" for size in sizes for atom in ix.leaves(size))


class Cutter(Protocol):
    """Chooses where a vector op is cut in two: (axis, length of the first part). `et.Unrolling` is one."""

    def cuts(self, term: Term, target: Target) -> Iterable[tuple[int, int]]: ...


class RuleContext(Protocol):
    """What a direction may ask of the search that runs it."""

    target: Target
    over: str  # the precision that the search was asked for
    exact: bool  # whether that is BIT_EXACT
    edges: str | None  # how the user has pinned the handling of ragged edges
    unrolling: Cutter | None  # the user's choice, which overrides the target's
    shared: Callable[[Term], bool]  # whether something other than the op being rewritten is known to use a term
    users: Callable[[Term], Sequence[Term]]  # the ops of the input that use a term
    bodies: WrittenBodies

    def holds(self, condition: Cond, scope: Scope) -> bool:
        """Whether the facts of the scope prove the condition."""

    def upper_bound(self, size: Size, scope: Scope) -> int | None: ...


# A property of a term and of the search around it, such as having several users. A class has it if a loaded term does.
# The docstring says why a rewrite does not pay there.
Mark: TypeAlias = Callable[[Term, RuleContext], bool]


class Suggestion(NamedTuple):
    """Try the statement `build(*params)`, with some variables, by name, set beforehand.

    A hole `f` does not show its operands, so `f#1` may name the term that its operand 1 is to match; and `f` may be
    given a loop, whose body every occurrence of the hole must then be a special case of. `notes of` may name
    the term whose notes the new ops of its kind inherit, in place of the matched root's.

    The rewrite pays only `when` a condition on the term's sizes holds, and `unless` a part of the term has a mark.
    It is made only `provided` that other parts have theirs, and that those in `constants` depend on no input.

    Nothing trusts it. The statement is still matched against the term, proved, and its guards settled.
    """

    params: Params = ()
    given: Mapping[str, Any] = {}
    when: Cond = True
    unless: tuple[tuple[Mark, Term], ...] = ()
    constants: tuple[Term, ...] = ()
    provided: tuple[tuple[Mark, Term], ...] = ()


Suggest: TypeAlias = Callable[[Term, RuleContext], Iterable[Suggestion]]


class Sees(enum.Enum):
    """What a direction's `suggest` is shown, which decides how often Python is asked and who builds the right side."""

    HEADS = "a generic term, once for each combination of constructors; egglog does the rest"
    SIZES = "the matched ops with their sizes, once for each choice of those; egglog matches and builds"
    TERMS = "a whole term for each match; Python builds the right side"


@dataclass(frozen=True, eq=False)
class Direction:
    """One way of running a rule. `grows` marks one that can always fire again, which the search rations.

    Beyond its pattern, `suggest` is shown a transfer's `create_mask`, and any operand whose op is in `shows`. One
    that `chains` would find every run of a chain of ops, so it is not shown the ops that have been simplified away.
    """

    rule: Rule
    backward: bool
    patterns: tuple[Pattern, ...]
    suggest: Suggest
    grows: bool = False
    sees: Sees = Sees.HEADS
    shows: tuple[Op, ...] = ()
    chains: bool = False

    @property
    def name(self) -> str:
        return self.rule.name + " (back)" * self.backward

    @property
    def has_several_results(self) -> bool:
        """Its statements are about tuples, whose items match values that no op need bring together."""
        return any(each.op is TUPLE and each.operands for each in self.patterns)

    def statement(self, params: Params) -> Statement:
        forward = self.rule.statement(params)
        return forward.reversed if self.backward else forward


class DirectionOptions(TypedDict, total=False):
    """The fields of `Direction` that have defaults."""

    grows: bool
    sees: Sees
    shows: tuple[Op, ...]
    chains: bool


# For each rule. Parameters such as a convolution's strides come from users' programs, so they have no end.
_MOST_STATEMENTS_KEPT = 512


@dataclass(eq=False)
class Rule:
    """A family of statements, one for each choice of parameters such as a rank or an op's maps.

    `instances` lists the parameters whose proofs are shipped, the most telling first; others are proved on first use.
    With `vectors`, tensor variables match vectors too. An `assumed` rule runs without a proof. One that
    `has_variants` takes a whole statement as its parameter. A shipped rule
    that `needs_reals` runs only with `over="reals"`; any other runs unless it changes bits that were asked for.
    """

    name: str
    build: Callable[..., Statement]
    instances: Callable[[], Iterable[Params]]
    summary: str = ""
    vectors: bool = False
    assumed: bool = False
    needs_reals: bool = False
    has_variants: bool = False
    directions: list[Direction] = field(default_factory=list)
    _statements: dict[Params, Statement] = field(default_factory=dict)

    def statement(self, params: Params) -> Statement:
        found = self._statements.get(params)
        if found is None:
            if len(self._statements) >= _MOST_STATEMENTS_KEPT:
                self._statements.clear()
            found = self._statements[params] = _build_at_root(self.build, params)
        return found

    def forward(self, *patterns: Pattern | Op, **options: Unpack[DirectionOptions]) -> Callable[[Suggest], Direction]:
        """Decorates the function that suggests statements where a pattern fits. The options are `Direction`'s."""
        return self._direction(False, patterns, **options)

    def backward(self, *patterns: Pattern | Op, **options: Unpack[DirectionOptions]) -> Callable[[Suggest], Direction]:
        return self._direction(True, patterns, **options)

    def matching(
        self, *patterns: Pattern | Op, params: Callable[[Term], Params], **options: Unpack[DirectionOptions]
    ) -> Direction:
        """Forward, wherever the statement for the parameters that are read off the ops matches."""
        return self.forward(*patterns, **options)(lambda term, _: [Suggestion(params(term))])

    def step(self) -> Direction:
        """Forward, for a rule that must be given a size or an order: it runs where a target's schedule asks for it."""
        return self._direction(False, (), grows=True)(lambda *_: ())

    def _direction(
        self, backward: bool, patterns: Sequence[Pattern | Op], **options: Unpack[DirectionOptions]
    ) -> Callable[[Suggest], Direction]:
        listed = tuple(each if isinstance(each, Pattern) else Pattern(each) for each in patterns)
        if any(map(_has_region, listed)):
            options["sees"] = Sees.TERMS

        def register(suggest: Suggest) -> Direction:
            self.directions.append(Direction(self, backward, listed, suggest, **options))
            return self.directions[-1]

        return register

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


def _build_at_root(build: Callable[..., Statement], params: Params) -> Statement:
    with inside(ROOT):
        return build(*params)


def schema(
    name: str,
    instances: Callable[[], Iterable[Params]] = lambda: [()],
    vectors: bool = False,
    needs_reals: bool = False,
) -> Callable[[Callable[..., Statement]], Rule]:
    """Makes a rule of a function from parameters to a statement. Its docstring is the rule's summary."""

    def make_rule(build: Callable[..., Statement]) -> Rule:
        return Rule(name, build, instances, " ".join((build.__doc__ or "").split()), vectors, needs_reals=needs_reals)

    return make_rule


def variables_of(terms: Iterable[Term], when: Cond = True) -> set[Atom | Term]:
    found: set[Atom | Term] = {atom for atom in ix.leaves(when) if atom.kind == "symbol"}
    for term in walk(terms):
        found.update(atom for value in term.symbolic for atom in value.leaves if atom.kind == "symbol")
        if term.op is INPUT:
            found.add(term)
    return found
