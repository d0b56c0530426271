"""Scalar arithmetic as Triton expressions, which serve for blocks of any shape.

16-bit floats are computed in f32 and rounded after each op, which gives the same bits as computing in 16.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eqsat_tensor.codegen.triton.text import wrapped
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, HALF_FLOATS, UNSIGNED_BITS, Scalar, numpy_dtype
from eqsat_tensor.ops import leaves
from eqsat_tensor.ops.scalar_functions import FUNCTIONS

_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64", "index": "int64"}
_NAMES |= {f"i{bits}": f"int{bits}" for bits in (1, 8, 16, 32, 64)}
_NAMES |= {name: f"uint{bits}" for name, bits in UNSIGNED_BITS.items()}
_INFIX = {"addf": "+", "subf": "-", "mulf": "*", "addi": "+", "subi": "-", "muli": "*", "andi": "&", "ori": "|"}
_INFIX |= {"xori": "^", "shli": "<<", "shrsi": ">>", "shrui": ">>", "divsi": "//", "divui": "//"}
_INFIX |= {"remsi": "%", "remui": "%"}
_CALLS = {"maximumf": "maximum", "minimumf": "minimum", "absf": "tl.abs", "absi": "tl.abs", "fma": "tl.fma"}
_CALLS |= dict.fromkeys(("maxnumf", "maxsi", "maxui"), "tl.maximum")
_CALLS |= dict.fromkeys(("minnumf", "minsi", "minui"), "tl.minimum")
_CALLS |= {"floor": "tl.floor", "ceil": "tl.ceil", "erf": "tl.erf", "floordivsi": "floor_divide"}
_CALLS |= {"remf": "libdevice.fmod", "powf": "libdevice.pow", "roundeven": "libdevice.rint"}
_CALLS |= {name: f"libdevice.{name}" for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")}
_CALLS |= {name: f"libdevice.{name}" for name in ("sin", "cos", "tan", "tanh", "atan", "atan2", "trunc", "copysign")}
_FAST_EXP = "fast exp"
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OPPOSITES = {"eq": "ne", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
# (plain f32 operations, operations of the special-function unit) in the code that each op compiles to.
_WORK = {
    _FAST_EXP: (1, 1),
    "divf": (8, 1),
    "sqrt": (8, 1),
    "rsqrt": (16, 2),
    "exp": (8, 1),
    "exp2": (3, 1),
    "tanh": (16, 2),
}
_WORK |= dict.fromkeys(("erf", "log", "log2", "log10", "log1p", "expm1", "sin", "cos", "tan", "atan"), (24, 1))
_WORK |= dict.fromkeys(("powf", "atan2", "remf"), (60, 2))
_WORK |= dict.fromkeys(("divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui"), (24, 1))


class TritonValue(NamedTuple):
    """`bare` is a Python number that may stand for it next to an f32 tensor. `meaning` is the size or the condition
    that it is, if it depends only on positions."""

    text: str
    dtype: str
    bare: str | None = None
    constant: Term | None = None
    meaning: Size | Cond | None = None


def _name(dtype: str) -> str:
    if dtype not in _NAMES:
        raise UnsupportedError(f"values of type {dtype} cannot be computed with on a GPU")
    return _NAMES[dtype]


def triton_type(dtype: str) -> str:
    return f"tl.{_name(dtype)}"


def torch_type(dtype: str) -> str:
    return "torch.bool" if dtype == "i1" else f"torch.{_name(dtype)}"


def name_of(name: str, dtype: str, is_coarse: bool) -> str:
    """The fast `exp` is off by up to 1e-5 of its result, which is lost when that is rounded to 16 bits."""
    return _FAST_EXP if name == "exp" and (dtype in HALF_FLOATS or (is_coarse and dtype == "f32")) else name


def work_of(step: Term, is_coarse: bool = False) -> tuple[int, int]:
    simple, special = _WORK.get(name_of(step.attrs.name, step.dtype, is_coarse), (1, 0))
    return simple * (2 if BITS[step.args[-1].dtype] == 64 else 1), special


def constant(term: Term) -> TritonValue:
    return _constant(term)._replace(constant=term)


def _constant(term: Term) -> TritonValue:
    array, dtype = term.attrs.value.array, term.dtype
    if dtype not in FLOAT_BITS:
        return TritonValue(f"tl.full((), {int(array)}, {triton_type(dtype)})", dtype)
    number = float(array)
    # Triton turns -0.0 into 0.0, and takes a tiny Python float for an f64.
    plain = (number == 0 and not np.signbit(number)) or 1e-37 < abs(number) < 1e38 or math.isinf(number)
    digits = str(np.float32(number)) if dtype != "f64" else repr(number)
    bare = (f'float("{digits}")' if math.isinf(number) else digits) if plain else None
    if bare is None or dtype == "bf16":
        bits = f"tl.full((), {int(array.view(f'u{array.itemsize}')):#x}, tl.uint{BITS[dtype]})"
        return TritonValue(f"{bits}.to({triton_type(dtype)}, bitcast=True)", dtype, bare)
    return TritonValue(f"tl.full((), {bare}, {triton_type(dtype)})", dtype, bare)


def wide(value: TritonValue) -> str:
    """A 16-bit float as an f32; anything else as it is."""
    if value.dtype == "bf16":
        return f"from_bf16({value.text})"
    return f"{wrapped(value.text)}.to(tl.float32)" if value.dtype == "f16" else value.text


def narrow(text: str, dtype: str) -> TritonValue:
    """The inverse of `wide`."""
    if dtype == "bf16":
        return TritonValue(f"to_bf16({text})", dtype)
    return TritonValue(f"{wrapped(text)}.to(tl.float16)" if dtype == "f16" else text, dtype)


def apply(name: str, option: str, operands: Sequence[TritonValue]) -> TritonValue:
    dtype = operands[-1].dtype
    if name == _FAST_EXP:
        return narrow(f"tl.exp2({wrapped(wide(operands[0]))} * {math.log2(math.e)})", dtype)
    function = FUNCTIONS[name]
    known = [operand.constant for operand in operands if operand.constant is not None]
    if name == "select" and operands[1].constant is not None and operands[1].constant is operands[2].constant:
        return operands[1]
    if name == "extf" and known:
        return constant(leaves.constant(known[0].attrs.value.array.astype(numpy_dtype(option)), Scalar(option)))
    if name == "select":
        return TritonValue(f"tl.where({', '.join(operand.text for operand in operands)})", dtype)
    if function.result not in ("same", "bool"):
        return _cast(name, operands[0], option)
    if function.domain == "integer":
        return _integer(name, option, operands)
    typed = dtype != "f64" and any(operand.bare is None for operand in operands)
    typed = typed and (name in _INFIX or name in ("cmpf", "maximumf", "minimumf", "maxnumf", "minnumf"))
    texts = [operand.bare if typed and operand.bare else wide(operand) for operand in operands]
    if name == "cmpf":
        return TritonValue(_compare(option, *map(wrapped, texts)), "i1")
    return narrow(_real(name, texts, dtype), dtype)


def _real(name: str, texts: list[str], dtype: str) -> str:
    a, b = wrapped(texts[0]), wrapped(texts[-1])
    if name in _INFIX:
        return f"{a} {_INFIX[name]} {b}"
    if name == "negf":  # Triton's minus subtracts from zero
        return f"{a} * -1.0"
    if name == "divf":
        return f"{a} / {b}" if dtype == "f64" else f"tl.div_rn({', '.join(texts)})"
    if name in ("sqrt", "rsqrt"):
        root = f"tl.sqrt{'' if dtype == 'f64' else '_rn'}({texts[0]})"
        return root if name == "sqrt" else f"1.0 / {root}"
    if name == "round":
        whole = f"libdevice.trunc({a})"
        return f"tl.where(tl.abs({a} - {whole}) >= 0.5, {whole} + tl.where({a} < 0, -1, 1), {whole})"
    return _call(name, texts)


def _call(name: str, operands: list[str]) -> str:
    if name not in _CALLS:
        raise UnsupportedError(f"the Triton back end has no entry for the scalar function `{name}`")
    return f"{_CALLS[name]}({', '.join(operands)})"


def _compare(predicate: str, a: str, b: str) -> str:
    relation = predicate[1:]
    if predicate in ("true", "false"):
        return f"tl.full((), {int(predicate == 'true')}, tl.int1)"
    if predicate in ("ord", "uno"):
        return f"{'~' * (predicate == 'uno')}(({a} == {a}) & ({b} == {b}))"
    if predicate in ("one", "ueq"):
        return f"{'~' * (predicate == 'ueq')}(({a} < {b}) | ({a} > {b}))"
    if predicate[0] == "o" or predicate == "une":
        return f"{a} {_RELATIONS[relation]} {b}"
    return f"~({a} {_RELATIONS[_OPPOSITES[relation]]} {b})"


def _whole_number(value: TritonValue, unsigned: bool) -> str:
    text = wrapped(value.text)
    if value.dtype in UNSIGNED_BITS:
        return text if unsigned else f"{text}.to(tl.int{BITS[value.dtype]})"
    if unsigned:
        return f"{text}.to(tl.uint{max(8, BITS[value.dtype])})"
    return f"(-{text}.to(tl.int8))" if value.dtype == "i1" else text


def _to_integer(text: str, dtype: str) -> TritonValue:
    return TritonValue(
        f"({wrapped(text)} & 1) != 0" if dtype == "i1" else f"{wrapped(text)}.to({triton_type(dtype)})", dtype
    )


def _integer(name: str, predicate: str, operands: Sequence[TritonValue]) -> TritonValue:
    dtype, unsigned = operands[0].dtype, name.endswith("ui") or predicate.startswith("u")
    unsigned |= dtype in UNSIGNED_BITS and not (name.endswith("si") or predicate.startswith("s"))
    if name in ("andi", "ori", "xori"):
        return TritonValue(f" {_INFIX[name]} ".join(wrapped(operand.text) for operand in operands), dtype)
    texts = [_whole_number(operand, unsigned) for operand in operands]
    a, b = texts[0], texts[-1]
    if name == "cmpi":
        return TritonValue(f"{a} {_RELATIONS[predicate[-2:]]} {b}", "i1")
    if name.startswith("ceildiv"):
        text = f"{f'{a} // {b}' if unsigned else f'floor_divide({a}, {b})'} + ({a} % {b} != 0)"
    else:
        text = f"{a} {_INFIX[name]} {b}" if name in _INFIX else _call(name, texts)
    keeps_type = name in _INFIX and unsigned == (dtype in UNSIGNED_BITS) and dtype != "i1"
    return TritonValue(text, dtype) if keeps_type else _to_integer(text, dtype)


def _cast(name: str, operand: TritonValue, dtype: str) -> TritonValue:
    if name == "bitcast":
        return TritonValue(f"{wrapped(operand.text)}.to({triton_type(dtype)}, bitcast=True)", dtype)
    if operand.dtype in FLOAT_BITS:
        text, in_f32 = wide(operand), operand.dtype != "f64"
    else:
        text, in_f32 = _whole_number(operand, name.endswith("ui") or name == "uitofp"), False
    if name in ("fptosi", "fptoui"):
        text = f"{wrapped(text)}.to(tl.{'u' * (name == 'fptoui')}int{max(32, BITS[dtype])})"
    if dtype not in FLOAT_BITS:
        return _to_integer(text, dtype)
    if dtype == "f64" or (dtype == "f16" and not in_f32):
        return TritonValue(f"{wrapped(text)}.to({triton_type(dtype)})", dtype)
    return narrow(text if in_f32 else f"{wrapped(text)}.to(tl.float32)", dtype)
