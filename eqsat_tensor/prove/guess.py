"""Guesses at how the iterations of two sides correspond. Nothing here is trusted: z3 checks every guess."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import INT, Expr, Monomial, Polynomial
from eqsat_tensor.prove import algebra, arithmetic

_MOST_SOLUTIONS = 3
_MOST_BRANCHES = 24
_MOST_PAIRS = 2000


def equations(pattern: Expr, target: Expr) -> list[Expr]:
    """Differences that must vanish for the two formulas to read the same places."""
    found: dict[Expr, None] = {}
    seen: set[tuple[Expr, Expr]] = set()
    visible, queue = pattern.free | target.free, [(pattern, target)]
    for a, b in itertools.islice(queue, _MOST_PAIRS):
        if (a, b) in seen or a is b:
            continue
        seen.add((a, b))
        if a.sort == b.sort == INT and a.free | b.free <= visible:
            found[a - b] = None
        if a.kind == b.kind == "at" and a.args[0].kind == "var" and a.args[0] is not b.args[0]:
            continue
        if a.kind == "ite" or b.kind == "ite":
            queue += itertools.product(_branches(a), _branches(b))
        elif a.kind == b.kind == "fold":
            queue += [(a.args[0], b.args[0]), (a.args[2], b.args[2]), (a.args[0], b), (a, b.args[0])]
        elif a.kind == "fold" or b.kind == "fold":
            queue += itertools.product(
                a.args[::2] if a.kind == "fold" else (a,), b.args[::2] if b.kind == "fold" else (b,)
            )
        elif a.kind == b.kind == "pack":
            queue.append((a.args[0], ex.at(b, a.head.keys) if a.sort == b.sort else b.args[0]))
        elif a.kind == b.kind and a.head == b.head and a.kind in ("app", "at", "item", "group"):
            queue += zip(a.args, b.args)
            if arithmetic.combiner(a):
                queue += itertools.product(algebra.operands(a, a.head)[:6], algebra.operands(b, a.head)[:6])
        elif a.kind in ("app", "item") and b.kind in ("app", "item", "at", "group"):
            queue += [(arg, b) for arg in a.args if arg.sort != INT] + [(a, arg) for arg in b.args if arg.sort != INT]
        elif a.kind == "at" and b.kind == "app":
            queue += [(a, arg) for arg in b.args if arg.sort != INT]
    return list(found)


def _branches(expr: Expr) -> Sequence[Expr]:
    return expr.args[1:] if expr.kind == "ite" and expr.sort != INT else () if expr.kind == "ite" else (expr,)


def _linear(equation: Expr, unknowns: frozenset[Expr]) -> tuple[dict[Expr, Expr], Expr] | None:
    """Each unknown's coefficient, and the rest. A quotient of unknowns counts as an unknown itself."""
    coefficients: dict[Expr, Polynomial] = {}
    rest: Polynomial = {}
    for part, factor in ex.terms(equation).items():
        open_ = [atom for atom in part if not unknowns.isdisjoint(atom.free)]
        if not open_:
            rest[part] = factor
        elif len(open_) > 1 or open_[0].kind not in ("var", "div"):
            return None
        else:
            coefficients.setdefault(open_[0], {})[tuple(atom for atom in part if atom is not open_[0])] = factor
    if not coefficients:
        return None
    return {unknown: ex.from_terms(found) for unknown, found in coefficients.items()}, ex.from_terms(rest)


def _weight(coefficient: Expr) -> tuple[int, int]:
    return max((len(part), abs(factor)) for part, factor in ex.terms(coefficient).items())


def _cancelled(part: Monomial, by: Monomial) -> Monomial | None:
    left = list(part)
    for atom in by:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def quotient(dividend: Expr, divisor: Expr) -> Expr:
    """Rounded down, with the terms that divide exactly taken out."""
    (by, amount), *others = ex.terms(divisor).items()
    if amount < 0:
        return quotient(-dividend, -divisor) if not others else ex.divide(-dividend, -divisor)
    whole: Polynomial = {}
    for part, factor in ex.terms(dividend).items():
        left = _cancelled(part, by)
        if left is not None and not others:
            whole[left] = factor
    exact = ex.from_terms(whole)
    rest = dividend - exact * ex.from_terms({by: 1})
    if rest is ex.ZERO:
        return ex.divide(exact, ex.number(amount))
    return exact + ex.divide(rest, divisor) if amount == 1 else ex.divide(dividend, divisor)


def _solve(unknowns: frozenset[Expr], tiers: list[list[Expr]], found: dict[Expr, Expr]) -> Iterator[dict[Expr, Expr]]:
    options: dict[tuple[Expr, Expr], int] = {}
    for tier in tiers:
        for equation in tier:
            if (form := _linear(equation, unknowns)) is not None:
                unknown = max(form[0], key=lambda each: _weight(form[0][each]))
                options.setdefault((unknown, quotient(-form[1], form[0][unknown])), len(form[0]))
        if options:
            break
    if not options:
        yield found
        return
    first = min(options, key=options.__getitem__)
    for unknown, value in options:
        if unknown is first[0] and options[unknown, value] == options[first]:
            put = ex.substitution({unknown: value})
            rest = [[put(e) for e in tier if not unknowns.isdisjoint(e.free)] for tier in tiers]
            yield from _solve(unknowns, rest, found | {unknown: value})


def solutions(unknowns: Sequence[Expr], needed: list[Expr], hoped: Sequence[Expr] = ()) -> list[tuple[Expr, ...]]:
    """A few values for the unknowns that make the equations vanish; `hoped` ones decide what `needed` leaves open."""
    branches = itertools.islice(_solve(frozenset(unknowns), [needed, list(hoped)], {}), _MOST_BRANCHES)
    found = dict.fromkeys(tuple(each.get(unknown, ex.ZERO) for unknown in unknowns) for each in branches)

    def misses(values: tuple[Expr, ...]) -> int:
        put = ex.substitution(dict(zip(unknowns, values)))
        return sum(put(equation) is not ex.ZERO for equation in needed)

    return sorted(found, key=misses)[:_MOST_SOLUTIONS] if len(found) > 1 else list(found)


def counted(keys: Sequence[Expr], live: Expr) -> Expr | None:
    """How many steps come before this one, if each inner key runs up to a constant."""
    total = keys[0]
    for key in keys[1:]:
        limits = [ex.terms(part.args[0]) for part in ex.conjuncts(live) if part.kind == "ge" and part.free == {key}]
        counts = [each.get((), 0) // -each[key,] + 1 for each in limits if each.get((key,), 0) < 0]
        if not counts:
            return None
        total = total * min(counts) + key
    return total


def owners(key: Expr, keys: Sequence[Expr], changes: Expr) -> list[Expr]:
    """What `key` might be in the one iteration where `changes` holds."""
    found: dict[Expr, int] = {}
    for part in ex.parts([changes], lambda part: part.kind in ("and", "not", "ite") and part.sort != INT):
        if part.kind in ("ge", "eq") and part.args[0].sort == INT and key in part.free:
            form = _linear(part.args[0] - (part.args[1] if part.kind == "eq" else 0), frozenset(keys))
            if form is not None and list(form[0]) == [key]:
                rising = next(iter(ex.terms(form[0][key]).values())) > 0
                if part.kind == "eq" or not rising:
                    value = quotient(-form[1], form[0][key])
                    found.setdefault(value, not any(variable.head[0] == "axis" for variable in value.free))
    return [*sorted(found, key=found.__getitem__)[:4], ex.ZERO]
