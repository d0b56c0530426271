"""Showing two formulas equal. z3 decides those without binders; the laws of folds used here are trusted.

The one law of induction: give every step of two folds a stamp. If on each side the stamps rise as the steps run, and
the two sides do the same at every stamp, then equal initial values give equal results. If the steps of one side
commute, the stamps need only be distinct.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import Expr
from eqsat_tensor.logic.region import Facts
from eqsat_tensor.prove import algebra, arithmetic, guess
from eqsat_tensor.prove.solver import Solver

_MOST_CUTS = 6
_MOST_PAIRS = 36
_MOST_OPERANDS = 8


class Steps(NamedTuple):
    """One step for each value of `keys` where `live` holds. They run in the lexicographic order of `time`."""

    keys: tuple[Expr, ...]
    live: Expr
    step: Expr
    time: tuple[Expr, ...]
    unordered: bool = False


def _path_to(expr: Expr, variable: Expr) -> list[Expr]:
    """The formulas on one way down from `expr` to `variable`, without the choices and folds along it."""
    path = []
    while expr is not variable and variable in expr.free:
        if expr.kind == "fold":
            expr, variable = expr.args[2], expr.head.accumulator
        elif expr.kind == "ite":
            expr = next((arg for arg in expr.args[1:] if variable in arg.free and arg is not variable), variable)
        else:
            path.append(expr)
            expr = next(arg for arg in expr.args if variable in arg.free)
    return [*path, expr]


class _Splitter:
    """Cuts a formula into steps. Any cut is right; `model`, a fold, suggests where one step ends."""

    def __init__(self, model: Expr, accumulator: Expr, deep: bool) -> None:
        self.accumulator, self.deep = accumulator, deep
        self.path = _path_to(model.args[2], model.head.accumulator)

    def before(self, expr: Expr) -> Expr | None:
        """The value that the last step of `expr` starts from."""
        if expr.kind == "fold":
            return expr.args[0]
        if expr.kind == "group":
            return self._before_group(expr)
        found = expr
        for outer, inner in itertools.pairwise(self.path):
            if (found.kind, found.head) != (outer.kind, outer.head) or ex.is_binder(found):
                return None
            place = next((n for n, arg in enumerate(outer.args) if arg is inner), None)
            if place is None or place >= len(found.args):
                return None
            found = found.args[place]
        return found if found is not expr and found.sort == expr.sort else None

    def _before_group(self, expr: Expr) -> Expr | None:
        last = expr.args[0].args[-len(expr.args) :]
        return ex.group(last) if last and ("tuple", *(arg.sort for arg in last)) == expr.sort else None

    def chain(self, expr: Expr) -> list[Expr]:
        found = [expr]
        while (inner := self.before(found[-1])) is not None:
            found.append(inner)
        return found

    def steps(self, expr: Expr, start: Expr, top: bool = True) -> list[Steps]:
        """The steps that lead from `start` to `expr`, written over the splitter's accumulator."""
        own = self.accumulator
        if expr is start:
            return []
        if expr.kind == "ite" and not top and start not in expr.args[0].free:
            condition = expr.args[0]
            sides = [(condition, expr.args[1]), (~condition, expr.args[2])]
            return _in_turn(
                [[s._replace(live=s.live & when) for s in self.steps(side, start, top)] for when, side in sides]
            )
        inner = self.before(expr)
        if inner is not None and (top or start in inner.free):
            if expr.kind == "fold" and (top or start not in expr.args[1].free | expr.args[2].free):
                return _in_turn([self.steps(inner, start, top), self._of_fold(ex.renamed(expr))])
            step = ex.substitute(expr, {inner: own})
            if expr.kind != "fold" and (top or start not in step.free):
                return _in_turn([self.steps(inner, start, top), [Steps((), ex.TRUE, step, ())]])
        return [Steps((), ex.TRUE, ex.substitute(expr, {start: own}), ())]

    def _of_fold(self, fold: Expr) -> list[Steps]:
        keys, variable, unordered = fold.head
        _, live, step = fold.args
        inner = [Steps((), ex.TRUE, ex.substitute(step, {variable: self.accumulator}), ())]
        if self.deep:
            inner = self.steps(step, variable, top=False)
        whole = unordered and len(inner) == 1 and not inner[0].keys
        return [Steps(keys + s.keys, live & s.live, s.step, keys + s.time, whole) for s in inner]


def _in_turn(groups: Sequence[list[Steps]]) -> list[Steps]:
    if sum(map(bool, groups)) == 1:
        return [steps for group in groups for steps in group]
    return [s._replace(time=(ex.number(turn), *s.time)) for turn, group in enumerate(groups) for s in group]


class Equality:
    def __init__(self, solver: Solver) -> None:
        self.solver, self.rounding = solver, solver.rounding
        self._known: dict[tuple[Expr, Expr, Expr], bool] = {}
        self._open: set[tuple[Expr, Expr]] = set()

    def equal(self, facts: Facts, a: Expr, b: Expr) -> bool:
        if a is b or a.sort != b.sort:
            return a is b
        key = (ex.all_of(facts), a, b)
        if key not in self._known and (a, b) not in self._open:
            self.solver.tick()
            self._open.add((a, b))
            self._known[key] = self._equal((key[0],), a, b)
            self._open.remove((a, b))
        return self._known.get(key, False)

    def _equal(self, facts: Facts, a: Expr, b: Expr) -> bool:
        is_group = isinstance(a.sort, tuple) and a.sort[0] == "tuple"
        if self.solver.thorough and self._by_operands(facts, a, b):
            return True
        if not a.binds and not b.binds:
            if is_group:
                return self._by_items(facts, a, b)
            if self.solver.thorough and self.solver.proves(facts, ex.same(a, b), guess=True):
                return True
            if self.solver.thorough and _same_function(a, b) and self._all_alike(facts, a, b):
                return True
            return self.solver.proves(facts, ex.same(a, b))
        for side in (a, b):
            while side.kind in ("fold", "item"):
                side = side.args[0]
            if side.kind == "group" and is_group and "fold" in (a.kind, b.kind):
                side = next((arg for arg in side.args if arg.kind == "ite" and arg.binds), side)
            if side.kind == "ite" and not side.args[0].binds and (side.binds or side in (a, b)):
                return self._by_cases(facts, side.args[0], a, b)
        if "pack" in (a.kind, b.kind) and self._by_elements(facts, a, b):
            return True
        if "fold" in (a.kind, b.kind) and self._by_steps(facts, a, b):
            return True
        if "pack" in (a.kind, b.kind) or "group" in (a.kind, b.kind):
            return is_group and self._by_items(facts, a, b)
        if _same_function(a, b):
            orders = [b.args, b.args[::-1]] if arithmetic.combiner(a) else [b.args]
            orders.sort(key=lambda order: sum(map(_distance, a.args, order)))
            if any(self.all_equal(facts, a.args, order) for order in orders):
                return True
        return self._by_parts(facts, a, b)

    def all_equal(self, facts: Facts, first: Sequence[Expr], second: Sequence[Expr]) -> bool:
        pairs = list(zip(first, second))
        plain = [(a, b) for a, b in pairs if a.sort == b.sort and not (a.binds or b.binds)]
        if not self.solver.proves(facts, ex.all_of(ex.same(a, b) for a, b in plain)):
            return False
        return all(self.equal(facts, *pair) for pair in pairs if pair not in plain)

    def _by_operands(self, facts: Facts, a: Expr, b: Expr) -> bool:
        """Both combine the same operands with one associative op, in whatever order."""
        name = arithmetic.combiner(a)
        if name is None or name != arithmetic.combiner(b) or not algebra.is_associative(name, self.rounding):
            return False
        first, second = algebra.operands(a, a.head), algebra.operands(b, a.head)
        if max(len(first), len(second)) <= 2:
            return False
        first, second = (algebra.without_zeros(name, side, self.rounding) for side in (first, second))
        if len(first) != len(second) or len(first) > _MOST_OPERANDS:
            return False
        for operand in first:
            candidates = sorted(second, key=lambda other, operand=operand: _distance(operand, other))  # type: ignore[misc]
            match = next((other for other in candidates if self.equal(facts, operand, other)), None)
            if match is None:
                return False
            second.remove(match)
        return True

    def _all_alike(self, facts: Facts, a: Expr, b: Expr) -> bool:
        """If just one operand differs, comparing that alone spares z3 the bits of the op around it."""
        pairs = zip(a.args, b.args)
        differing = [(x, y) for x, y in pairs if not self.solver.proves(facts, ex.same(x, y), guess=True)]
        return len(differing) == 1 and self.equal(facts, *differing[0])

    def _by_items(self, facts: Facts, a: Expr, b: Expr) -> bool:
        items = range(len(a.sort) - 1)
        return all(self.equal(facts, ex.item(a, n), ex.item(b, n)) for n in items)

    def _by_cases(self, facts: Facts, condition: Expr, a: Expr, b: Expr) -> bool:
        cases = [(condition, ex.TRUE), (~condition, ex.FALSE)]
        if self.solver.proves(facts, condition, guess=True):
            cases.pop()
        elif self.solver.proves(facts, ~condition, guess=True):
            cases.pop(0)
        for case, value in cases:
            put = ex.substitution({condition: value})
            if not self.equal((*facts, case), put(a), put(b)):
                return False
        return True

    def _by_elements(self, facts: Facts, a: Expr, b: Expr) -> bool:
        first, second = ex.shape_of(a), ex.shape_of(b)
        if first is None or second is None or not self.all_equal(facts, first, second):
            return False
        point = [ex.fresh("i") for _ in first]
        return self.equal((*facts, ex.box(point, first)), ex.at(a, point), ex.at(b, point))

    def _by_parts(self, facts: Facts, a: Expr, b: Expr) -> bool:
        """Leaves the rest to z3, telling it which folds and packs of the two sides are equal."""
        found = [ex.parts([side], lambda part: part.binds and not ex.is_binder(part)) for side in (a, b)]
        choices = [part.args[0] for part in reversed(found[0] + found[1]) if part.kind == "ite" and part.binds]
        if plain := [condition for condition in choices if not condition.binds]:
            return self._by_cases(facts, plain[0], a, b)
        shared = set(found[0]).intersection(found[1])
        left, right = ([part for part in side if ex.is_binder(part) and part not in shared] for side in found)
        pairs = [(p, q) for p in left for q in right if p.sort == q.sort and (p, q) != (a, b)]
        pairs += [(p, p.args[0]) for p in left + right if p.kind == "fold" and p not in (a, b)]
        known = [ex.same(p, q) for p, q in pairs[:_MOST_PAIRS] if self.equal(facts, p, q)]
        if self.solver.proves((*facts, *known), ex.same(a, b)):
            return True
        common = [condition for condition in choices if condition in shared]
        return bool(common) and self._by_cases((*facts, *known), common[0], a, b)

    def _by_steps(self, facts: Facts, a: Expr, b: Expr) -> bool:
        accumulator = ex.fresh("accumulator", a.sort, a.doubtful or b.doubtful)
        model = min((side for side in (a, b) if side.kind == "fold"), key=_length)
        deep, shallow = _Splitter(model, accumulator, True), _Splitter(model, accumulator, False)
        left, right = deep.chain(a), deep.chain(b)
        cuts = [(m, n) for m in range(len(left)) for n in range(len(right)) if m + n]
        cuts = [(m, n) for m, n in cuts if any(link.kind == "fold" for link in left[:m] + right[:n])]
        cuts.sort(key=lambda cut: (_distance(left[cut[0]], right[cut[1]]), not all(cut), sum(cut)))
        for m, n in cuts[:_MOST_CUTS]:
            if (left[m] is a and n == 0) or not self.equal(facts, left[m], right[n]):
                continue
            first, second = deep.steps(a, left[m]), deep.steps(b, right[n])
            if self._same_steps(facts, first, second, accumulator):
                return True
            coarse = shallow.steps(a, left[m]), shallow.steps(b, right[n])
            if _outline(*coarse) != _outline(first, second) and self._same_steps(facts, *coarse, accumulator):
                return True
        return False

    def _same_steps(self, facts: Facts, left: list[Steps], right: list[Steps], accumulator: Expr) -> bool:
        left, right = (
            [s for s in side if len(side) == 1 or not self.solver.proves(facts, ~s.live, guess=True)]
            for side in (left, right)
        )
        if not left or not right:
            return all(self.equal((*facts, s.live), s.step, accumulator) for s in left + right)
        ordered = not self._commute(left, accumulator) and not self._commute(right, accumulator)
        sides = sorted((left, right), key=lambda side: (len(side), max(len(s.keys) for s in side)))
        for model in [max(side, key=lambda s: len(s.keys)) for side in sides]:
            clock = tuple(ex.fresh("t") for _ in model.keys)
            for stamps in itertools.islice(_stampings(model, left + right), 3) if clock else ():
                first = self._timetable(facts, left, stamps[: len(left)], clock, accumulator, ordered)
                if first is None:
                    continue
                second = self._timetable(facts, right, stamps[len(left) :], clock, accumulator, ordered)
                if second is not None and self.equal(facts, first, second):
                    return True
        return False

    def _commute(self, side: list[Steps], accumulator: Expr) -> bool:
        if len(side) == 1 and side[0].unordered:
            return True
        columns = [[s.step for s in side]]
        variables = [accumulator]
        if isinstance(accumulator.sort, tuple) and accumulator.sort[0] == "tuple":
            variables = [ex.item(accumulator, n) for n in range(len(accumulator.sort) - 1)]
            columns = [[ex.item(s.step, n) for s in side] for n in range(len(variables))]
        for column, variable in zip(columns, variables):
            names = {name for step in column for name in algebra.combiners(step, variable, accumulator)}
            if len(names) > 1 or not all(algebra.is_associative(name, self.rounding) for name in names):
                return False
        return True

    def _timetable(
        self,
        facts: Facts,
        side: list[Steps],
        stamps: Sequence[tuple[Expr, ...]],
        clock: tuple[Expr, ...],
        accumulator: Expr,
        ordered: bool,
    ) -> Expr | None:
        """What this side does at the stamp `clock`, once its stamps are shown to rise, or else to be distinct."""
        result, claims = accumulator, []
        every_key = {key for steps in side for key in steps.keys}
        for steps, stamp in zip(side, stamps):
            foreign = {accumulator, *every_key}.difference(steps.keys)
            if not all(own.free.isdisjoint(foreign) for own in stamp):
                return None
            keys = guess.solutions(steps.keys, [own - time for own, time in zip(stamp, clock)])[0]
            back = ex.substitution(dict(zip(clock, stamp)))
            claims.append(ex.implies(steps.live, ex.all_same([back(key) for key in keys], steps.keys)))
            put = ex.substitution(dict(zip(steps.keys, keys)))
            due = put(steps.live) & ex.all_same([put(own) for own in stamp], clock)
            result = ex.choose(due, put(steps.step), result)
        for (one, stamp), (other, later) in itertools.combinations_with_replacement(zip(side, stamps), 2):
            if one is other and (not ordered or _shifted(stamp, one)):
                continue
            put = ex.substitution({key: ex.fresh("k") for key in other.keys})
            moved, time = [put(own) for own in later], [put(own) for own in other.time]
            claim = ~ex.all_same(stamp, moved) if not ordered else ex.TRUE
            if ordered:
                claim = ex.implies(ex.earlier(one.time, time), ex.earlier(stamp, moved))
                if one is not other:
                    claim &= ex.implies(~ex.earlier(one.time, time), ex.earlier(moved, stamp))
            claims.append(ex.implies(one.live & put(other.live), claim))
        return result if all(self.solver.proves(facts, claim) for claim in claims) else None


def _same_function(a: Expr, b: Expr) -> bool:
    alike = (a.kind, a.head, [arg.sort for arg in a.args]) == (b.kind, b.head, [arg.sort for arg in b.args])
    return alike and a.kind in ("app", "at", "item", "ite")


def _length(fold: Expr) -> int:
    return len(_path_to(fold.args[2], fold.head.accumulator))


def _outline(*sides: list[Steps]) -> list[list[int]]:
    return [[len(steps.keys) for steps in side] for side in sides]


def _distance(a: Expr, b: Expr) -> int:
    return (
        0
        if a is b
        else 1
        if a.kind == b.kind != "fold" and a.head == b.head
        else 2 + 2 * (a.binds != b.binds) + a.binds
    )


def _shifted(stamp: Sequence[Expr], steps: Steps) -> bool:
    """Whether the stamp is the keys plus fixed offsets, which plainly keeps their order."""
    return len(stamp) == len(steps.keys) and all((a - b).free.isdisjoint(steps.keys) for a, b in zip(stamp, steps.keys))


def _stampings(model: Steps, everything: list[Steps]) -> Iterator[tuple[tuple[Expr, ...], ...]]:
    """Guesses: for each kind of step, the keys at which `model` would take it."""
    options = []
    for steps in everything:
        in_place = [a - b for a, b in zip(model.keys[::-1], steps.keys[::-1])]
        found = [model.keys]
        if steps is not model:
            unknowns = [ex.fresh("k") for _ in model.keys]
            put = ex.substitution(dict(zip(model.keys, unknowns)))
            found = guess.solutions(unknowns, guess.equations(put(model.step), steps.step), list(map(put, in_place)))
            if len(steps.keys) == len(model.keys) and steps.keys not in found:
                found.append(steps.keys)
            if len(model.keys) == 1 < len(steps.keys) and model.keys[0] not in model.step.free:
                count = guess.counted(steps.keys, steps.live)
                found = found if count is None else [(count,)]
        options.append(found)
    return itertools.product(*options)
