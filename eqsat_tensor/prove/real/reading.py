"""Reading the prover's formulas as extended real numbers, and showing two of them equal."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator

from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.constants import REAL, ConstantBits
from eqsat_tensor.logic.expr import FALSE, INT, TRUE, Expr
from eqsat_tensor.logic.region import DATA_CHECK, Facts
from eqsat_tensor.prove import reals
from eqsat_tensor.prove.real import cases, extended, folds, reductions
from eqsat_tensor.prove.real import polynomials as poly
from eqsat_tensor.prove.real.extended import Extended
from eqsat_tensor.prove.real.laws import Depth, Laws
from eqsat_tensor.prove.real.reductions import Unsupported
from eqsat_tensor.prove.smtlib import NUMBER
from eqsat_tensor.prove.solver import Solver

_BOUNDED = frozenset({"erf", "atan"})  # these are finite at the infinities too
_MOST_SPLITS, _MOST_MERGES = 4, 12
_NONLINEAR_SHARE = 0.1  # of the steps for a query, since z3 takes that much longer over each
_QUICK = Depth()
_DEPTHS = (Depth(multiplies=True), Depth(4, pairs=True), Depth(2, pairs=True, multiplies=True))
_INPUT = ("number", "input")


class Reader:
    """Reads formulas under some facts. Inside a reduction, another reader also knows that the `key` is in range.
    With `unrolling`, short reductions are written out."""

    def __init__(self, solver: Solver, unrolling: bool, parent: Reader | None = None, key: Expr | None = None) -> None:
        self.solver, self.unrolling, self.parent, self.key = solver, unrolling, parent, key
        self.facts: list[Expr] = [] if parent is None else list(parent.facts)
        self.laws: Laws = Laws(self._guards) if parent is None else parent.laws
        self.signs: list[Expr] = []  # of divisors and of sums, whose normal forms may hide them
        self._values: dict[Expr, Extended] = {}
        self._plain: dict[Expr, Expr] = {}
        self._known: dict[Expr, bool] = {TRUE: True, FALSE: False}

    def assume(self, facts: Facts) -> None:
        for fact in ex.conjuncts(ex.all_of(facts)):
            with contextlib.suppress(Unsupported):
                self.facts.append(self.plain(fact))
        self._known = {TRUE: True, FALSE: False}

    def _guards(self, atom: Expr) -> Iterator[Expr]:
        if atom.head == _INPUT:
            for fact in self.solver.instances_of_axioms(atom.args[0]):
                with contextlib.suppress(Unsupported):
                    yield self.plain(fact)

    def proves(self, goal: Expr, depth: Depth, more: Facts = ()) -> bool:
        query = ex.all_of([*self.facts, *more, ~goal])
        share = _NONLINEAR_SHARE if depth.multiplies else 1.0
        return query is FALSE or self.solver.check(ex.all_of(self.laws.about(query, depth)), share=share) == "unsat"

    def shows(self, goal: Expr, more: Facts = (), splits: int = _MOST_SPLITS) -> bool:
        """With all the effort. Once a choice is made, normal forms may cancel."""
        if self.proves(goal, _QUICK, (*more, *self.signs)):
            return True
        choices = [part for part in ex.parts([goal], lambda part: not ex.is_binder(part)) if part.kind == "ite"]
        tests = [part.args[0] for part in choices if part.sort == INT and splits]
        if not tests and any(self.proves(goal, depth, (*more, *self.signs)) for depth in _DEPTHS):
            return True
        tests += [part.args[0] for part in choices if part.sort == NUMBER and splits and self.solver.thorough]
        if not tests:
            return False
        for case in (tests[0], ~tests[0]):
            put = functools.partial(poly.in_case, case=case)
            if not self.shows(put(goal), (*map(put, more), case), splits - 1):
                return False
        return True

    def merged(self, polynomial: Expr, more: Facts) -> Expr:
        """With one atom for those that are equal, such as two spellings of a maximum. z3 is slow to see through
        products, and this lets them cancel."""
        factors = (atom for monomial, _ in poly.terms(polynomial) for atom, _ in poly.factors(monomial))
        roots = (atom.args[0] if atom.head in (poly.EXP, poly.LOG) else atom for atom in factors)
        atoms = {atom for root in roots for monomial, _ in poly.terms(root) for atom, _ in poly.factors(monomial)}
        alike = defaultdict(list)
        for atom in sorted(atoms, key=ex.age):
            if atom.kind == "ite" or reductions.kind_of(atom) == reductions.GREATEST:
                alike[frozenset(variable for variable in atom.free if variable.sort != INT)].append(atom)
        pairs = (pair for group in alike.values() for pair in itertools.combinations(group, 2))
        same: dict[Expr, Expr] = {}
        for older, newer in itertools.islice(pairs, _MOST_MERGES):
            if same.keys().isdisjoint((older, newer)) and self.proves(ex.same(older, newer), _QUICK, more):
                same[newer] = older
        return poly.substitute(polynomial, same)

    def known(self, condition: Expr) -> bool:
        if condition not in self._known:
            if self.parent is not None and self.key not in condition.free and self.parent.known(condition):
                return True
            self._known[condition] = self.proves(condition, Depth(rounds=1))
        return self._known[condition]

    def _settled(self, value: Extended) -> Extended:
        """Without the cases that the facts rule out, which keeps later formulas small."""
        if value.finite is FALSE or value.finite is TRUE:
            return value
        if self.known(value.finite):
            return value._replace(nan=FALSE, above=FALSE, below=FALSE)
        flags = value[:3]
        if sum(flag is not FALSE for flag in flags) == 1:
            return value
        return Extended._make([*(FALSE if self.known(~flag) else flag for flag in flags), *value[3:]])

    def plain(self, expr: Expr) -> Expr:
        """A formula that is no real number, with the comparisons in it spelled out."""
        if self.parent is not None and self.key not in expr.free:
            return self.parent.plain(expr)
        if expr not in self._plain:
            if expr.doubtful:
                raise Unsupported
            if ex.is_binder(expr):
                found = expr
            elif isinstance(expr.head, Arith) and expr.head.name == "cmpf":
                found = extended.compare(expr.head.option, *map(self.value, expr.args))
            elif expr.head == DATA_CHECK:
                found = self.plain(expr.args[0])
            elif expr.kind == "eq" and expr.args[0].sort == REAL:
                found = ex.all_same(*(extended.identity(self.value(arg)) for arg in expr.args))
            else:
                found = ex.rebuild(expr, [arg if arg.sort == REAL else self.plain(arg) for arg in expr.args])
            self._plain[expr] = found
        return self._plain[expr]

    def value(self, expr: Expr) -> Extended:
        if self.parent is not None and self.key not in expr.free:
            return self.parent.value(expr)
        if expr not in self._values:
            self.solver.tick()
            self._values[expr] = self._value(expr)
        return self._values[expr]

    def _value(self, expr: Expr) -> Extended:
        if isinstance(expr.head, ConstantBits):
            return extended.constant(float(expr.head.value))
        if expr.kind == "ite":
            return self._choice(self.plain(expr.args[0]), *expr.args[1:])
        if isinstance(expr.head, Arith):
            return self._settled(self._operation(expr))
        if (name := folds.combiner(expr)) is not None:
            return self._settled(self._fold(name, expr))
        if expr.kind == "app" and expr.args:
            return self._unknown(expr, FALSE)
        source = expr.args[0] if expr.kind == "at" else expr
        finite = not source.binds and reals.is_finite(source)
        return extended.unknown("input", [self.plain(expr)], TRUE if finite else FALSE)

    def _choice(self, condition: Expr, a: Expr, b: Expr) -> Extended:
        for case, side in ((condition, a), (~condition, b)):
            if self.known(case):
                return self.value(side)
        return self._settled(extended.choose(condition, self.value(a), self.value(b)))

    def _unknown(self, expr: Expr, finite: Expr) -> Extended:
        operands = (extended.identity(self.value(a)) if a.sort == REAL else [self.plain(a)] for a in expr.args)
        return extended.unknown(expr.head, [part for operand in operands for part in operand], finite)

    def _operation(self, expr: Expr) -> Extended:
        name, first = expr.head.name, expr.args[0]
        if name == "sitofp" and first.head == Arith("index_cast", "i64") and first.args[0].sort == INT:
            return extended.value_of(poly.from_integer(self.plain(first.args[0])))
        if name == "sitofp" and isinstance(first.head, ConstantBits):
            return extended.value_of(poly.number(int(first.head.value)))
        operands = [self.value(arg) for arg in expr.args if arg.sort == REAL]
        if name in ("divf", "sqrt", "rsqrt", "log", "log2", "log10"):
            operands[-1] = self._signed(operands[-1])
        if name == "divf":
            return extended.multiply(operands[0], extended.reciprocal(operands[1]))
        if name == "rsqrt":
            return extended.reciprocal(extended.sqrt(*operands))
        if name in extended.OPS:
            return extended.OPS[name](*operands)
        domain = ex.all_of(~operand.nan if name in _BOUNDED else operand.finite for operand in operands)
        return self._unknown(expr, domain if name in reals.TOTAL else FALSE)

    def _signed(self, value: Extended) -> Extended:
        """With its sign, where the facts give that."""
        by_number = extended.value_of(value.number)
        self.signs.append(ex.implies(value.finite, ex.all_same(value[3:5], by_number[3:5])))
        if self.known(value.positive):
            return value._replace(nan=FALSE, below=FALSE, positive=TRUE, negative=FALSE)
        if self.known(~value.negative):
            return value._replace(below=FALSE, negative=FALSE)
        return value._replace(positive=~value.negative & ~value.nan) if self.known(~value.zero) else value

    def _fold(self, name: str, fold: Expr) -> Extended:
        return extended.OPS[name](self.value(fold.args[0]), self._combined(name, folds.flattened(name, fold)))

    def _combined(self, name: str, terms: folds.Folded) -> Extended:
        if parts := cases.written_out(terms) if self.unrolling else None:
            return functools.reduce(extended.OPS[name], (self._combined(name, part) for part in parts))
        if not terms.keys:
            return self._choice(self.plain(terms.live), terms.term, folds.neutral(name))
        return self._reduced(name, *folds.joined(terms, self.known))

    def _reduced(self, name: str, keys: tuple[Expr, ...], live: Expr, term: Expr) -> Extended:
        key, later = keys[0], keys[1:]
        inside = Reader(self.solver, self.unrolling, self, key)
        here = [part for part in ex.conjuncts(live) if part.free.isdisjoint(later)]
        domain = inside.plain(ex.all_of(here))
        inside.assume(tuple(here))
        rest = ex.all_of(set(ex.conjuncts(live)).difference(here))
        value = inside._reduced(name, later, rest, term) if later else inside.value(term)
        if name == "addf":
            return self._sum(key, domain, value._replace(negative=FALSE) if inside.known(~value.negative) else value)
        if name.startswith("max"):
            return self._greatest(key, domain, value, name == "maxnumf")
        return extended.negate(self._greatest(key, domain, extended.negate(value), name == "minnumf"))

    def _sum(self, key: Expr, domain: Expr, term: Extended) -> Extended:
        nan, above, below = (reductions.some(key, domain & flag, self.known) for flag in term[:3])
        total = extended.value_of(reductions.total(key, domain, term.number, self.known), nan, above, below)
        if term.negative is not FALSE:
            return total
        positive = ~total.nan & reductions.some(key, domain & term.positive, self.known)
        self.signs.append(~total.negative)
        return total._replace(positive=positive, negative=FALSE)

    def _greatest(self, key: Expr, domain: Expr, term: Extended, skips_nan: bool) -> Extended:
        def some(condition: Expr) -> Expr:
            return reductions.some(key, domain & condition, self.known)

        counts = ~term.below & ~term.nan if skips_nan else ~term.below
        nan = ~some(~term.nan) if skips_nan else some(term.nan)
        number = reductions.greatest(key, domain & counts, term.number)
        return extended.value_of(number, nan, some(term.above), ~some(counts))


def _solved(known: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr, Expr]:
    """Without the sizes that are known to equal others, so that equal ranges look alike."""
    for fact in ex.conjuncts(known):
        if fact.kind == "eq" and fact.args[0].sort == INT:
            difference = fact.args[0] - fact.args[1]
            for size in sorted(difference.free, key=ex.age, reverse=True):
                if size.sort == INT and (sign := reductions.slope(difference, size)):
                    put = ex.substitution({size: size - difference * sign})
                    return _solved(put(known), put(a), put(b))
    return known, a, b


def equal(solver: Solver, facts: Facts, a: Expr, b: Expr, unrolling: bool = False) -> bool:
    """Whether two elements are the same number, the same infinity, or both NaN."""
    if a.doubtful or b.doubtful:
        return False
    known, a, b = _solved(ex.all_of(facts), a, b)
    reader = Reader(solver, unrolling)
    reader.assume((known,))
    try:
        if a.sort == REAL:
            left, right = reader.value(a), reader.value(b)
            alike = ex.all_same(left[:3], right[:3])
            difference, finite = poly.subtract(left.number, right.number), (left.finite, alike)
            return reader.shows(alike) and reader.shows(poly.is_zero(reader.merged(difference, finite)), finite)
        return reader.shows(ex.same(reader.plain(a), reader.plain(b)))
    except Unsupported:
        return False
