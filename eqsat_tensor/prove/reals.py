"""Floats as real numbers, for z3: inputs are finite, nothing is rounded, and zero has no sign.

Infinities and NaN still come from constants and from ops outside their domain, and act as IEEE 754 says. They are
three unknown reals, which differ from each other and from every finite value in a query.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

import numpy as np

from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.constants import REAL, ConstantBits, ConstantTable
from eqsat_tensor.logic.expr import Expr, Sort

PRELUDE = """(declare-const nan Real) (declare-const above Real) (declare-const below Real)
(declare-const zero_is_positive Bool)
(define-fun finite ((a Real)) Bool (not (or (= a nan) (= a above) (= a below))))
(define-fun opposite ((a Real)) Real (ite (finite a) (- a) (ite (= a above) below (ite (= a below) above nan))))
(define-fun less ((a Real) (b Real)) Bool
 (ite (and (finite a) (finite b)) (< a b)
  (and (distinct a b) (distinct a nan) (distinct b nan) (or (= a below) (= b above)))))
(define-fun product ((a Real) (b Real)) Real
 (ite (and (finite a) (finite b)) (* a b)
  (ite (or (= a nan) (= b nan) (= a 0.0) (= b 0.0)) nan (ite (= (less 0.0 a) (less 0.0 b)) above below))))"""

# Each op's meaning for finite operands a and b, and then for any.
_MEANINGS = {
    "addf": ("(+ a b)", "(ite (finite a) (ite (finite b) (+ a b) b) (ite (or (finite b) (= a b)) a nan))"),
    "subf": (
        "(- a b)",
        "(ite (finite a) (ite (finite b) (- a b) (opposite b)) (ite (or (= a b) (= b nan)) nan a))",
    ),
    "mulf": ("(* a b)", "(product a b)"),
    "divf": (
        "(/ a b)",
        "(ite (= b 0.0) (product a (ite zero_is_positive above below))"
        " (ite (finite b) (ite (finite a) (/ a b) (product a b)) (ite (and (finite a) (distinct b nan)) 0.0 nan)))",
    ),
    "negf": ("(- a)", "(opposite a)"),
    "absf": ("(ite (< a 0.0) (- a) a)", "(ite (less a 0.0) (opposite a) a)"),
    "maximumf": ("(ite (> a b) a b)", "(ite (or (less b a) (= a nan)) a b)"),
    "maxnumf": ("(ite (> a b) a b)", "(ite (or (less b a) (= b nan)) a b)"),
    "minimumf": ("(ite (< a b) a b)", "(ite (or (less a b) (= a nan)) a b)"),
    "minnumf": ("(ite (< a b) a b)", "(ite (or (less a b) (= b nan)) a b)"),
}
# The ops that give a finite result for all finite operands, and those that do within a domain.
TOTAL = frozenset(
    (_MEANINGS.keys() - {"divf"})
    | {"exp", "exp2", "expm1", "sin", "cos", "tan", "tanh", "atan", "atan2", "erf", "copysign", "sitofp", "uitofp"}
    | {"floor", "ceil", "trunc", "round", "roundeven"}
)
_DOMAINS = {
    **dict.fromkeys(("divf", "remf"), "(distinct b 0.0)"),
    **dict.fromkeys(("log", "log2", "log10", "rsqrt", "powf"), "(> a 0.0)"),
    "sqrt": "(>= a 0.0)",
    "log1p": "(> a (- 1.0))",
}
# What the ops that are otherwise unknown functions give outside their domain.
_OUTSIDE = {
    **dict.fromkeys(("sqrt", "rsqrt"), "(ite (less a 0.0) nan unknown)"),
    **dict.fromkeys(("log", "log2", "log10"), "(ite (less a 0.0) nan (ite (= a 0.0) below unknown))"),
}


def _holds_reals(sort: Sort) -> bool:
    return any(map(_holds_reals, sort)) if isinstance(sort, tuple) else bool(sort == REAL)


def is_finite(root: Expr) -> bool:
    """Whether the form of a formula shows it. An accumulator is finite if its fold starts and steps finitely."""
    for part in ex.parts([root], lambda part: _holds_reals(part.sort)):
        if not _holds_reals(part.sort):
            continue
        if part.kind == "var" and part in root.free and not isinstance(part.head[0], ex.Given):
            return False
        if part.kind == "app" and not _stays_finite(part):
            return False
    return True


def _stays_finite(part: Expr) -> bool:
    head = part.head
    if isinstance(head, Arith):
        divisor = part.args[-1].head
        return head.name in TOTAL or (head.name == "divf" and isinstance(divisor, ConstantBits) and divisor.value != 0)
    return (
        bool(np.isfinite(head.value))
        if isinstance(head, ConstantBits)
        else isinstance(head, ConstantTable) and head.finite
    )


def literal(number: ConstantBits) -> str:
    if not np.isfinite(number.value):
        return "nan" if np.isnan(number.value) else "above" if number.value > 0 else "below"
    ratio = Fraction(float(number.value))
    return f"({'-' if ratio < 0 else '+'} 0.0 (/ {abs(ratio.numerator)}.0 {ratio.denominator}.0))"


def template(expr: Expr) -> str | None:
    """The op of `expr` on the operands a and b, where `unknown` is the op as an unknown function."""
    plain, general = _MEANINGS.get(expr.head.name, (None, _OUTSIDE.get(expr.head.name)))
    return plain if is_finite(expr) else general


def comparison(expr: Expr) -> tuple[str, str, str]:
    """Templates for: a and b are unordered, a is less, and b is less."""
    if all(map(is_finite, expr.args)):
        return "false", "(< a b)", "(< b a)"
    return "(or (= a nan) (= b nan))", "(less a b)", "(less b a)"


def finiteness(formulas: Sequence[Expr], name: Callable[[Expr], str]) -> Iterator[str]:
    """Which values of a query are finite. Nothing needs saying if all of them are."""
    values = [part for part in ex.parts(formulas, lambda part: not ex.is_binder(part)) if part.sort == REAL]
    finite = set(filter(is_finite, values))
    if len(finite) == len(values):
        return
    yield "(distinct nan above below 0.0)"
    for value in values:
        op = value.head.name if isinstance(value.head, Arith) else None
        if value in finite:
            yield f"(finite {name(value)})"
        elif op in TOTAL or op in _DOMAINS:
            operands = " ".join(f"({letter} {name(arg)})" for letter, arg in zip("ab", value.args))
            given = " ".join(f"(finite {letter})" for letter in "ab"[: len(value.args)])
            yield f"(let ({operands}) (=> (and {given} {_DOMAINS.get(op, 'true')}) (finite {name(value)})))"
