"""`et.rule`: a rule from one statement, which also runs in its variants at other ranks, types and spellings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eqsat_tensor.errors import RuleError
from eqsat_tensor.ir.index import Cond
from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Term, count_terms, walk
from eqsat_tensor.ir.types import compatible
from eqsat_tensor.ops.control import LOOP, TUPLE, bundle
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, INPUT, TRUTH
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.guards import split_guard
from eqsat_tensor.programs.rule import (
    BIT_EXACT,
    PRECISIONS,
    REALS,
    REORDERED,
    Params,
    Pattern,
    Rule,
    RuleContext,
    Sees,
    Statement,
    Suggest,
    Suggestion,
    pattern,
    pattern_of,
    variables_of,
)
from eqsat_tensor.programs.variants.directions import Variants, finders, lifter
from eqsat_tensor.programs.variants.lifting import operations

_ON_VALUES = (INPUT, CONSTANT, EMPTY, STRUCTURED)  # a rule with several results is for tensors alone


def _check_direction(name: str, statement: Statement, side: str) -> None:
    tests = [guard.test for guard in statement.guards]
    unbound = variables_of([statement.rhs, *tests], statement.when) - variables_of([statement.lhs])
    if unbound:
        names = sorted(item.attrs.name if isinstance(item, Term) else item.key for item in unbound)
        raise RuleError(
            f"rule {name!r} has an unbound variable: {', '.join(names)} does not occur on its {side} side",
            hint="every tensor and size of the result and the guard must be matched",
        )


def _side(name: str, side: object) -> Term:
    """A term, or a tuple of several."""
    results: list[Any] = list(side) if isinstance(side, list | tuple) and side else [side]
    for result in results:
        if not isinstance(result, Term):
            found = type(result).__name__
            raise RuleError(f"both sides of rule {name!r} must be terms, or lists of terms, but got {found}")
    return bundle(results)


def _with_own_bodies(term: Term) -> Pattern:
    """Results are matched in all combinations, so the pattern of each should fit few ops."""
    below = {at: _with_own_bodies(term.args[at]) for at, _ in pattern_of(term).operands}
    if term.op is not STRUCTURED:
        return pattern(term.op, below)
    own = len(term.attrs.maps.reductions), operations(term.attrs.body)
    return pattern(STRUCTURED, below, lambda attrs: (len(attrs.maps.reductions), operations(attrs.body)) == own)


def _pattern_of_results(name: str, results: Term, sees: Sees) -> Pattern:
    if len(set(results.args)) < len(results.args) or any(each.op in (INPUT, TUPLE) for each in results.args):
        raise RuleError(f"each result that rule {name!r} matches must be an op of its own, and no variable")
    if sees is Sees.TERMS or any(term.regions for term in walk([results])):
        what = "a loop, a branch, an index as a value, or a guard that relates two variables"
        raise RuleError(f"rule {name!r} has several results, so it cannot have {what}")
    return _with_own_bodies(results)


def rule(
    name: str,
    lhs: Term | Sequence[Term],
    rhs: Term | Sequence[Term],
    when: Cond | Term = True,
    *,
    both_ways: bool = False,
    over: str = BIT_EXACT,
    assumed: bool = False,
) -> Rule:
    """A rewrite of `lhs` into `rhs` where `when` holds. Their tensors, scalars and sizes are pattern variables.

    Each side may list several results, which are matched together and replaced one by one.
    The guard compares sizes, or all the elements of variables, as in `(s > 0) & (n >= 2)`.
    `over="reals"` or `"reordered"` lets rounding change. `assumed=True` lets `optimize` run it without a proof.
    """
    lhs, rhs = _side(name, lhs), _side(name, rhs)
    if not compatible(lhs.type, rhs.type):
        raise RuleError(f"the sides of rule {name!r} have different types: {lhs.type} and {rhs.type}")
    on_sizes, guards = split_guard(name, when)
    if on_sizes is False:
        hint = "join conditions with & and |, and compare values with et.equal, not =="
        raise RuleError(f"rule {name!r} has an impossible guard", hint=hint)
    if over not in PRECISIONS:
        raise RuleError(f"`over` of rule {name!r} must be {BIT_EXACT!r}, {REORDERED!r} or {REALS!r}, but got {over!r}")
    statement = Statement(lhs, rhs, on_sizes, over=over, fills=True, guards=guards)
    on_values = all(term.op in _ON_VALUES and term.kind != "vector" for term in walk([lhs, rhs]))
    made = Rule(name, lambda variant=statement: variant, lambda: [()], vectors=on_values, assumed=assumed)
    made.has_variants = not assumed
    for backward in (False, True)[: 1 + both_ways]:
        _add_directions(made, statement.reversed if backward else statement, backward)
    return made


def _add_directions(made: Rule, statement: Statement, backward: bool) -> None:
    """One for the ops as they were written, and more for other spellings. An assumed rule has only the first, at its
    own types, since nothing would check a variant."""
    _check_direction(made.name, statement, "right" if backward else "left")
    lhs, rhs = statement.lhs, statement.rhs
    binds = any(term.op in (LOOP, TRUTH) or term.hidden for term in walk([lhs, rhs]))
    binds |= not all(guard.is_about_one_value for guard in statement.guards)
    sees = Sees.TERMS if binds or lhs.op is INPUT else Sees.HEADS
    grows, lift = count_terms([rhs]) > count_terms([lhs]), lifter(statement)
    register = made.backward if backward else made.forward

    def suggesting(variants: Variants) -> Suggest:
        def params(variant: Statement) -> Params:
            return () if variant is statement else (variant.reversed if backward else variant,)

        def suggest(term: Term, context: RuleContext) -> list[Suggestion]:
            with inside(ROOT):
                return [Suggestion(params(variant)) for variant in variants(term, context)]

        return suggest

    written = _pattern_of_results(made.name, lhs, sees) if lhs.op is TUPLE else pattern_of(lhs)
    register(written, grows=grows, sees=sees)(
        suggesting(lambda term, _: [lift(term) if made.has_variants else statement])
    )
    for patterns, variants in finders(statement) if made.has_variants and lhs.op is not TUPLE else ():
        made.vectors = True
        register(*patterns, grows=grows, sees=sees, shows=(EMPTY,))(suggesting(variants))
