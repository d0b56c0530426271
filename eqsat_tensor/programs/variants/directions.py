"""Where to look for the variants of a statement, and which to suggest there."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.leaves import EMPTY, INPUT
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.structured import STRUCTURED, Structured
from eqsat_tensor.programs.bodies import WrittenBodies
from eqsat_tensor.programs.rule import ANY_OPERAND, Pattern, RuleContext, Statement
from eqsat_tensor.programs.variants import instances
from eqsat_tensor.programs.variants.equations import Assignment, Equation
from eqsat_tensor.programs.variants.formulas import BodyStep, Formula, Site, is_plain, root_site, sites_in
from eqsat_tensor.programs.variants.lifting import lift_to, lifted, operations
from eqsat_tensor.programs.variants.retyping import NoVariant, family

Variants: TypeAlias = Callable[[Term, RuleContext], Iterable[Statement]]
_MOST_MATCHES = 16  # at one place, in all orders of the operands


class Finder(NamedTuple):
    """`variants` gives the statements to try on a term that fits one of the `patterns`."""

    patterns: tuple[Pattern, ...]
    variants: Variants


def lifter(statement: Statement) -> Callable[[Term], Statement]:
    """For a term with the statement's own ops: the statement at that term's types, or failing that as it is."""

    def lift(term: Term) -> Statement:
        try:
            return lifted(statement, lift_to(statement.lhs, term))
        except (NoVariant, ShapeError):
            return statement

    return lift


class _Shape(NamedTuple):
    """One structured op: what its body computes, whether it reduces, and the ops that it reads."""

    operations: Counter[Arith]
    reduces: bool
    producers: list[_Shape]

    def pattern(self, fused: bool) -> Pattern:
        """Only a `fused` op may compute more. Else there would be a rule for each way to fuse each op of a match."""

        def accepts(attrs: Structured) -> bool:
            found = Counter(operations(attrs.body))
            fits = self.operations <= found if fused else self.operations == found
            return fits and bool(attrs.maps.reductions) == self.reduces

        def is_fill(attrs: Structured) -> bool:
            return not attrs.maps.reductions and not attrs.body.operations

        below = tuple((ANY_OPERAND, each.pattern(fused)) for each in self.producers)
        return Pattern(STRUCTURED, below, accepts if self.operations else is_fill)


def _operations_of(term: Term) -> list[Arith]:
    return [family(term.attrs)] if term.op is ARITH else operations(term.attrs.body)


def _shape(site: Site, fused: bool, scalars: bool) -> _Shape:
    """If `fused`, maps are merged into the ops that read them. With `scalars`, scalar ops count as maps."""
    term = site.term
    own = Counter(_operations_of(term))
    producers, seen = list[_Shape](), set[Term]()
    for number, operand in enumerate(each.core for each in site.operands):
        if is_plain(operand.term) and (operand.term.op is STRUCTURED or scalars or fused) and operand.term not in seen:
            seen.add(operand.term)
            below, is_start = _shape(operand, fused, scalars), bool(site.reduced) and number == len(term.args) - 1
            if fused and not below.reduces and not is_start:
                own, producers = own | below.operations, producers + below.producers
            else:
                producers.append(below)
    return _Shape(own, bool(site.reduced), producers)


def _is_as_written(pattern: Term, term: Term) -> bool:
    """Whether the statement, lifted to the term's types, would match it."""
    if pattern.op is INPUT:
        return (pattern.kind == "scalar", pattern.ndim) == (term.kind == "scalar", term.ndim)
    if pattern.op is not term.op or len(pattern.args) != len(term.args):
        return False
    is_same = pattern.op is EMPTY or pattern.attrs == term.attrs
    if pattern.op is STRUCTURED:
        is_same = pattern.attrs.maps is term.attrs.maps and pattern.attrs.body.results == term.attrs.body.results
    return is_same and all(map(_is_as_written, pattern.args, term.args))


class _Search:
    def __init__(self, equation: Equation) -> None:
        self.equation, self.lift = equation, lifter(equation.statement)
        terms = [site.term for site in sites_in(equation.lhs) if is_plain(site.term)]
        self.bodies = [[], *map(_operations_of, terms)]

    def _is_seen_apart(self, match: Assignment, bodies: WrittenBodies) -> bool:
        """Whether a match lies in an op that fusion has made of ops which match too."""
        own = set(itertools.chain(*self.bodies))
        if any(not own.isdisjoint(operations(body)) for body in bodies.fused):
            return False
        ops = (site.term for site in match.opened if site.term.op is STRUCTURED)
        return any(term.attrs.body not in bodies and _operations_of(term) not in self.bodies for term in ops)

    def _distinct(self, formula: Formula) -> Iterator[Assignment]:
        """Matches that only swap the operands of a symmetric rule count once."""
        found: dict[tuple[str, str], Assignment] = {}
        for match in self.equation.matches(formula):
            values = {variable: _spelled(value, match) for variable, value in match.values.items()}
            sides = (self.equation.spelled(side, values) for side in (self.equation.lhs, self.equation.rhs))
            if found.setdefault((next(sides), next(sides)), match) is match:
                yield match
            if len(found) >= _MOST_MATCHES:
                return

    def at_root(self, term: Term, context: RuleContext) -> Iterator[Statement]:
        if not is_plain(term):
            return
        root, is_covered = root_site(term), _is_as_written(self.lift(term).lhs, term)
        for match in self._distinct(root):
            if (match.commuted or not is_covered) and not self._is_seen_apart(match, context.bodies):
                with contextlib.suppress(NoVariant, ShapeError):
                    yield instances.at_root(self.equation, match, root)

    def in_body(self, term: Term, context: RuleContext) -> Iterator[Statement]:
        maps, body, _ = term.attrs
        if body.lookups or body not in context.bodies:
            return
        root = Site(term, tuple(((), -1 - axis) for axis in range(term.args[-1].ndim)))
        for step in body.operations:
            if maps.reductions or not is_plain(term) or step is not body.results[0]:
                for match in self._distinct(BodyStep(root, step)):
                    with contextlib.suppress(NoVariant, ShapeError):
                        variant = instances.in_body(self.equation, match, BodyStep(root, step))
                        context.bodies.add_form(body, variant.rhs.attrs.body)
                        yield variant


def _spelled(value: Formula, match: Assignment) -> str:
    if isinstance(value, Site):
        return f"{match.paths(value.path)}{[match.names(name) for name in value.axes]}"
    return f"{value.step.digest}{value.site.path}"


def finders(statement: Statement) -> list[Finder]:
    """For a statement of elementwise ops, products and reductions; else none."""
    try:
        equation = Equation(statement)
    except NoVariant:
        return []
    variants, lhs, scalars = _Search(equation), equation.lhs.core, not equation.has_tensors
    apart, fused = _shape(lhs, False, scalars), _shape(lhs, True, scalars)
    found = [Finder((apart.pattern(False), fused.pattern(True))[apart == fused :], variants.at_root)]
    if not equation.reduced and fused.operations:
        has_all = Pattern(STRUCTURED, (), lambda attrs: fused.operations <= Counter(operations(attrs.body)))
        found.append(Finder((has_all,), variants.in_body))
    return found
