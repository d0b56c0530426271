"""Scalar arithmetic for z3. An op starts as an unknown function, which settles most proofs and holds for any meaning.

`precise` gives its IEEE, bit-vector or real meaning as SMT-LIB text. Transcendentals stay unknown functions.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from eqsat_tensor.ir.arith import DIVISIONS, Arith
from eqsat_tensor.ir.types import BITS, INTEGER_BITS
from eqsat_tensor.ir.values import Array
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic import poison
from eqsat_tensor.logic.constants import REAL, ConstantBits, constant
from eqsat_tensor.logic.expr import BOOL, INT, Expr, Sort
from eqsat_tensor.ops.body import COMBINERS
from eqsat_tensor.ops.scalar_functions import compute
from eqsat_tensor.prove import reals, simple_lemmas

_FORMATS = {"f16": (5, 11), "bf16": (8, 8), "f32": (8, 24), "f64": (11, 53)}
_WIDTHS = INTEGER_BITS | {BOOL: 1, INT: 64}


def combiner(expr: Expr) -> str | None:
    """The op's name, if it is commutative, and associative but for rounding."""
    return expr.head.name if isinstance(expr.head, Arith) and expr.head.name in COMBINERS else None


def is_neutral(name: str, value: Expr, rounding: bool) -> bool:
    """Whether combining with `value` changes nothing. With `rounding`, the sign of a zero sum may be lost."""
    if not isinstance(value.head, ConstantBits):
        return False
    return simple_lemmas.is_neutral(name, value.head.value, value.head.dtype, not rounding)


def _constants(expr: Expr, depth: int = 6) -> list[Expr]:
    """Some constants that `expr` is in one case or another."""
    if isinstance(expr.head, ConstantBits):
        return [expr]
    if depth and expr.kind == "ite":
        return list(dict.fromkeys(found for side in expr.args[1:] for found in _constants(side, depth - 1)))[:4]
    return [value for _, value in _worked_out(expr, depth - 1)] if depth else []


def _worked_out(expr: Expr, depth: int = 6) -> Iterator[tuple[Expr, Expr]]:
    """The op of `expr` on constants that its operands may be, with the interpreter's result."""
    if not isinstance(expr.head, Arith) or expr.head.name in DIVISIONS or expr.sort not in (*BITS, REAL):
        return
    for args in itertools.product(*(_constants(arg, depth) for arg in expr.args)):
        if expr.sort == REAL and (expr.head.name != "mulf" or any(arg.head.value for arg in args)):
            continue
        with np.errstate(all="ignore"):
            result = compute(expr.head, *(Array(np.asarray(arg.head.value)) for arg in args))
        if result.poison is None and not any(arg.head.value != arg.head.value for arg in args):
            value = args[0] if expr.sort == REAL else constant(result.data, expr.sort)
            yield ex.apply(expr.head, args, expr.sort), value


def _is_sum(expr: Expr) -> Expr:
    """When `expr` is a sum or an accumulator. Not if it can be the constant -0.0, whose sign other facts rely on."""
    if any(is_neutral("addf", value, False) for value in _constants(expr)):
        return ex.FALSE
    if expr.kind == "ite":
        return ex.choose(expr.args[0], *map(_is_sum, expr.args[1:]))
    while expr.kind in ("at", "item"):
        expr = expr.args[0]
    accumulator = expr.kind == "var" and not isinstance(expr.head[0], ex.Given)
    return ex.TRUE if accumulator or expr.kind == "fold" or expr.head == Arith("addf") else ex.FALSE


def facts(expr: Expr, rounding: bool) -> Iterator[Expr]:
    """What z3 is told about an op that it otherwise takes as an unknown function.

    With `rounding`, a sum may lose the sign of its zero, so that adding 0.0 to it changes nothing.
    """
    yield from itertools.starmap(ex.same, _worked_out(expr))
    if expr.head == poison.IS_POISON:
        yield ex.same(expr, poison.is_poison(*expr.args))
    if isinstance(expr.head, Arith) and expr.head.name == "bitcast" and (source := expr.args[0].sort) in _FORMATS:
        yield ex.same(ex.apply(Arith("bitcast", source), (expr,), source), expr.args[0])  # its bits give a float back
    if name := combiner(expr):
        yield ex.same(expr, ex.apply(expr.head, expr.args[::-1], expr.sort))
        for kept, other in (expr.args, expr.args[::-1]):
            for value in (value for value in _constants(other) if is_neutral(name, value, rounding)):
                when = ex.TRUE if expr.sort == REAL or is_neutral(name, value, False) else _is_sum(kept)
                yield ex.implies(when & ex.same(other, value), ex.same(expr, kept))


def precise_sort(sort: Sort) -> str | None:
    if sort in _FORMATS:
        return "(_ FloatingPoint {} {})".format(*_FORMATS[sort])
    return REAL if sort == REAL else f"(_ BitVec {INTEGER_BITS[sort]})" if sort in INTEGER_BITS else None


def _to_float(sort: Sort, suffix: str = "") -> str:
    return "(_ to_fp{} {} {})".format(suffix, *_FORMATS[sort])


def _literal(head: ConstantBits, sort: Sort) -> str:
    if sort == REAL:
        return reals.literal(head)
    bits = f"(_ bv{head.bits} {BITS[sort]})"
    return f"({_to_float(sort)} {bits})" if sort in _FORMATS else bits


def _extreme(larger: bool, skip_nan: bool) -> str:
    wins, sign = ("gt", "Positive") if larger else ("lt", "Negative")
    first = f"(or (fp.{wins} a b) (and (fp.eq a b) (fp.is{sign} a)) (fp.isNaN {'b' if skip_nan else 'a'}))"
    return f"(ite {first} a b)"


# In these templates a, b and c are the operands, and `unknown` is the op as an unknown function.
_FLOATS = {
    **{f"{name}f": f"(fp.{name} RNE a b)" for name in ("add", "sub", "mul", "div")},
    "negf": "(fp.neg a)",
    "absf": "(fp.abs a)",
    "fma": "(fp.fma RNE a b c)",
    "sqrt": "(fp.sqrt RNE a)",
    "copysign": "(ite (fp.isNaN b) unknown (ite (fp.isNegative b) (fp.neg (fp.abs a)) (fp.abs a)))",
    "maximumf": _extreme(larger=True, skip_nan=False),
    "minimumf": _extreme(larger=False, skip_nan=False),
    "maxnumf": _extreme(larger=True, skip_nan=True),
    "minnumf": _extreme(larger=False, skip_nan=True),
    **{
        name: f"(fp.roundToIntegral {mode} a)"
        for name, mode in {"floor": "RTN", "ceil": "RTP", "trunc": "RTZ", "round": "RNA", "roundeven": "RNE"}.items()
    },
}
# These stay unknown functions in every proof, which therefore holds however they are computed.
UNINTERPRETED = frozenset(
    {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "powf", "rsqrt", "erf", "remf"}
    | {"sin", "cos", "tan", "tanh", "atan", "atan2"}
)
_INEXACT = "(distinct (bvsrem a b) zero)"
_INTEGERS = {
    **{f"{name}i": f"(bv{name} a b)" for name in ("add", "sub", "mul", "and", "or", "xor")},
    **{f"{name}{sign}i": f"(bv{sign}{name} a b)" for name in ("div", "rem") for sign in "su"},
    **{f"max{sign}i": f"(ite (bv{sign}gt a b) a b)" for sign in "su"},
    **{f"min{sign}i": f"(ite (bv{sign}lt a b) a b)" for sign in "su"},
    **{name: f"(bv{shift} a b)" for name, shift in {"shli": "shl", "shrsi": "ashr", "shrui": "lshr"}.items()},
    "floordivsi": f"(bvsub (bvsdiv a b) (ite (and {_INEXACT} (bvslt (bvxor a b) zero)) one zero))",
    "ceildivsi": f"(bvadd (bvsdiv a b) (ite (and {_INEXACT} (bvsge (bvxor a b) zero)) one zero))",
    "ceildivui": "(bvadd (bvudiv a b) (ite (= (bvurem a b) zero) zero one))",
    "absi": "(ite (bvslt a zero) (bvneg a) a)",
}


def _comparison(expr: Expr) -> str:
    predicate: str = expr.head.option
    if expr.head.name == "cmpi":
        return {"eq": "(= a b)", "ne": "(distinct a b)"}.get(predicate, f"(bv{predicate} a b)")
    floats = ("(or (fp.isNaN a) (fp.isNaN b))", "(fp.lt a b)", "(fp.lt b a)")
    unordered, less, greater = reals.comparison(expr) if expr.args[0].sort == REAL else floats
    if predicate in ("false", "true", "ord", "uno"):
        return {"uno": unordered, "ord": f"(not {unordered})"}.get(predicate, predicate)
    tests = {"lt": less, "gt": greater, "ne": f"(or {less} {greater})"}
    tests |= {order: f"(not {tests[other]})" for order, other in (("ge", "lt"), ("le", "gt"), ("eq", "ne"))}
    return f"(ite {unordered} {str(predicate[0] == 'u').lower()} {tests[predicate[1:]]})"


def _conversion(name: str, source: Sort, target: Sort) -> str | None:
    if name in ("extf", "truncf"):
        return f"({_to_float(target)} RNE a)"
    if name in ("sitofp", "uitofp"):
        return f"({_to_float(target, '_unsigned' * (name == 'uitofp'))} RNE a)"
    if name in ("fptosi", "fptoui"):
        return f"((_ fp.to_{name[4]}bv {_WIDTHS[target]}) RTZ a)"
    if name == "bitcast" and source in _FORMATS:
        return "a" if source == target else None
    if name == "bitcast":
        return f"({_to_float(target)} a)" if target in _FORMATS else "a"
    growth = _WIDTHS[target] - _WIDTHS[source]
    extend = "zero" if name.endswith("ui") else "sign"
    return f"((_ extract {_WIDTHS[target] - 1} 0) a)" if growth < 0 else f"((_ {extend}_extend {growth}) a)"


def _template(expr: Expr) -> str | None:
    attrs, source, target = expr.head, expr.args[0].sort, expr.sort
    if attrs.name in ("cmpi", "cmpf"):
        return _comparison(expr)
    if REAL in (source, target):
        return reals.template(expr)
    if attrs.name in UNINTERPRETED:
        return None
    if attrs.option:
        return _conversion(attrs.name, source, target)
    return (_FLOATS if source in _FORMATS else _INTEGERS).get(attrs.name)


def is_precise(expr: Expr) -> bool:
    return isinstance(expr.head, Arith) and _template(expr) is not None


def _as_bits(text: str, sort: Sort) -> str:
    return f"(ite {text} #b1 #b0)" if sort == BOOL else f"((_ int2bv 64) {text})" if sort == INT else text


def precise(expr: Expr, operands: Sequence[str], unknown: str) -> str:
    """`unknown` is the text of `expr` as an unknown function."""
    if isinstance(expr.head, ConstantBits):
        return _literal(expr.head, expr.sort)
    if not is_precise(expr):
        return unknown
    template = _template(expr)
    names = {letter: _as_bits(text, arg.sort) for letter, text, arg in zip("abc", operands, expr.args)}
    names["unknown"] = unknown
    if width := _WIDTHS.get(expr.args[0].sort):
        names |= {name: f"(_ bv{value} {width})" for name, value in (("zero", 0), ("one", 1))}
    text = f"(let ({' '.join(f'({name} {value})' for name, value in names.items())}) {template})"
    if expr.sort == INT:
        return f"(let ((r {text})) (- (bv2nat r) (ite (bvslt r (_ bv0 64)) {2**64} 0)))"
    return f"(= {text} #b1)" if expr.sort == BOOL and expr.head.name not in ("cmpi", "cmpf") else text
