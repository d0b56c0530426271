"""Formulas as SMT-LIB text. A pack or a fold is written as an unknown constant.

A product of unknowns is an unknown function too, with a few true facts about it. That keeps a query linear, where
z3 is fast and steady.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.constants import REAL
from eqsat_tensor.logic.expr import BOOL, INT, Expr, Monomial, Sort
from eqsat_tensor.logic.region import DATA_CHECK
from eqsat_tensor.prove import arithmetic, reals

# (scaled f d m) holds whenever m = d * f.
_PRELUDE = """(declare-fun times (Int Int) Int)
(define-fun scaled ((f Int) (d Int) (m Int)) Bool
 (and (or (< f 0) (< d 1) (>= m f)) (or (< f 0) (> d (- 1)) (<= m (- f)))
      (or (distinct d 0) (= m 0)) (or (distinct d 1) (= m f)) (or (distinct d (- 1)) (= m (- f)))))"""
_OPERATORS = {"eq": "=", "and": "and", "not": "not", "ite": "ite"}
_MOST_COFACTORS = 40
NUMBER = "Number"  # the sort of finite reals, which every script gives to z3 as such


@dataclass(frozen=True)
class Interpreted:
    """The head of a function that z3 knows. `pattern` is its text, with `{}` for each operand."""

    pattern: str = ""

    def text(self, operands: Sequence[str]) -> str:
        return self.pattern.format(*operands)


def _integer(value: int) -> str:
    return str(value) if value >= 0 else f"(- {-value})"


def _plain(name: Any) -> str:
    """Names come from users' files, so only their letters and digits are kept."""
    return re.sub(r"[^A-Za-z0-9]+", "_", str(name[0] if isinstance(name, tuple) else name))[:24]


class Script:
    """Declares each subformula once. With `precise`, scalars are IEEE floats, bit vectors or reals."""

    def __init__(self, precise: bool) -> None:
        self.precise = precise
        self.lines = [_PRELUDE]
        self._names: dict[Expr, str] = {}
        self._symbols: dict[Hashable, str] = {}
        self._sorts: dict[Sort, str] = {INT: INT, BOOL: BOOL, NUMBER: "Real"}
        self._cofactors: dict[Expr, list[tuple[Expr, Expr]]] = {}

    def name(self, root: Expr) -> str:
        names = self._names
        if root not in names:
            for expr in ex.parts([root], lambda part: part not in names and not ex.is_binder(part)):
                if expr not in names:
                    text = self._text(expr)
                    if expr.args and text[0] == "(":
                        self.lines.append(f"(define-fun e{expr.number} () {self._sort(expr.sort)} {text})")
                        text = f"e{expr.number}"
                    names[expr] = text
        return names[root]

    def finiteness(self, formulas: Sequence[Expr]) -> list[str]:
        return list(reals.finiteness(formulas, self.name)) if self.precise and REAL in self._sorts else []

    def probe(self, expr: Expr) -> str:
        """A constant through which a model gives the value of `expr`, once the two are asserted equal."""
        return self._call(("probe", expr.number), (), expr.sort)

    def any_of(self, queries: Sequence[Sequence[str]]) -> str:
        """A whole script that is satisfiable if one of the queries is."""
        named = [f"(define-fun q{n} () Bool (and true\n {' '.join(query)}))" for n, query in enumerate(queries)]
        claim = f"(assert (or false false {' '.join(f'q{n}' for n in range(len(queries)))}))"
        return "\n".join(["(set-logic ALL)", *self.lines, *named, claim, "(check-sat)", ""])

    def _sort(self, sort: Sort) -> str:
        if sort not in self._sorts:
            text = arithmetic.precise_sort(sort) if self.precise else None
            if text is None:
                text = f"S{len(self._sorts)}_{_plain(sort)}"
                self.lines.append(f"(declare-sort {text} 0)")
            elif sort == REAL:
                self.lines.append(reals.PRELUDE)
            self._sorts[sort] = text
        return self._sorts[sort]

    def _call(self, name: Hashable, args: Sequence[Expr], sort: Sort) -> str:
        key = (name, tuple(arg.sort for arg in args), sort)
        if key not in self._symbols:
            self._symbols[key] = f"f{len(self._symbols)}_{_plain(name)}"
            domain, result = " ".join(self._sort(arg.sort) for arg in args), self._sort(sort)
            self.lines.append(f"(declare-fun {self._symbols[key]} ({domain}) {result})")
        return f"({self._symbols[key]} {' '.join(self._names[arg] for arg in args)})" if args else self._symbols[key]

    def _monomial(self, part: Monomial) -> str:
        first = self._names[part[0]]
        return first if len(part) == 1 else f"(times {first} {self._monomial(part[1:])})"

    def _text(self, expr: Expr) -> str:
        kind = expr.kind
        if kind == "var":
            return self._call((*expr.head, "variable"), (), expr.sort)
        if ex.is_binder(expr):
            return self._call((kind, expr.number), (), expr.sort)
        args = [self._names[arg] for arg in expr.args]
        if kind == "sum":
            summands = [
                (self._monomial(part) if factor == 1 else f"(* {_integer(factor)} {self._monomial(part)})")
                if part
                else _integer(factor)
                for part, factor in expr.head
            ]
            return f"(+ {' '.join(summands)})" if len(summands) > 1 else summands[0] if summands else "0"
        if kind == "ge":
            return f"(>= {args[0]} 0)"
        if kind == "truth":
            return str(expr.head).lower()
        if kind in _OPERATORS:
            return f"({_OPERATORS[kind]} {' '.join(args)})"
        if kind == "div" and (ex.constant_value(expr.args[1]) or 0) > 0:
            return f"(div {' '.join(args)})"
        if kind != "app":
            return self._call(("quotient" if kind == "div" else kind, expr.head, "built in"), expr.args, expr.sort)
        if expr.head == DATA_CHECK:
            return args[0]
        if isinstance(expr.head, Interpreted):
            return expr.head.text(args)
        unknown = self._call(expr.head, expr.args, expr.sort)
        return arithmetic.precise(expr, args, unknown) if self.precise else unknown

    def _factored(self, total: Expr) -> list[tuple[Expr, Expr]]:
        """The ways to see some terms of a sum as `factor * cofactor`."""
        if total not in self._cofactors:
            found = self._cofactors[total] = []
            for factor in dict.fromkeys(atom for part, _ in total.head if len(part) > 1 for atom in part):
                rest = {ex.without(part, factor): amount for part, amount in total.head if factor in part}
                offset = rest.pop((), 0)
                sign = 1 if next(iter(rest.values())) > 0 else -1
                cofactor, common = ex.from_terms(rest) * sign, math.gcd(*rest.values())
                found.append((factor, ex.divide(cofactor, ex.number(common))))
                if common > 1 or abs(offset) > 1:
                    found.append((factor, cofactor + offset * sign))
        return self._cofactors[total]

    def product_facts(self, sums: Iterable[Expr], exact: bool) -> list[str]:
        """How the multiples of each factor are ordered. With `exact`, also that `times` is multiplication."""
        by_factor: dict[Expr, dict[Expr, None]] = {}
        products: dict[Monomial, None] = {}
        for total in sums:
            for factor, cofactor in self._factored(total):
                by_factor.setdefault(factor, {ex.ZERO: None})[cofactor] = None
            products.update((part[start:], None) for part, _ in total.head for start in range(len(part) - 1))
        facts = []
        for factor, cofactors in by_factor.items():
            scale = self.name(factor)
            named = [(self.name(each), self.name(each * factor)) for each in list(cofactors)[:_MOST_COFACTORS]]
            for (a, first), (b, second) in itertools.combinations(named, 2):
                facts.append(f"(scaled {scale} (- {b} {a}) (- {second} {first}))")
            facts += [f"(or (distinct {scale} 1) (= {a} {multiple}))" for a, multiple in named[1:]]
        if exact:
            facts += [f"(= {self._monomial(p)} (* {self._names[p[0]]} {self._monomial(p[1:])}))" for p in products]
        return facts
