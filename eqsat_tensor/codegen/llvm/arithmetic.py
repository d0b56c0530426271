"""Scalar ops on one lane or on a register of lanes.

f16 and bf16 are held as their bits. Each op widens them to f32 and rounds its result, as the interpreter does.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from eqsat_tensor.codegen.llvm import elementary
from eqsat_tensor.codegen.llvm.builder import FLOATS, Builder, Lines, Register, bits_of, constant, type_text
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir.arith import DIVISIONS
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, FLOAT_BITS
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops.body import ELEMENT, POSITION, Body
from eqsat_tensor.ops.leaves import CONSTANT
from eqsat_tensor.ops.lookups import LOOKUP, is_table

_INSTRUCTIONS = {
    **{"addf": "fadd", "subf": "fsub", "mulf": "fmul", "divf": "fdiv", "remf": "frem"},
    **{"addi": "add", "subi": "sub", "muli": "mul", "andi": "and", "ori": "or", "xori": "xor"},
    **{"shli": "shl", "shrsi": "ashr", "shrui": "lshr"},
}
_INTRINSICS = {
    **{"maxsi": "smax", "minsi": "smin", "maxui": "umax", "minui": "umin", "absf": "fabs"},
    **{name: name for name in ("copysign", "sqrt", "floor", "ceil", "trunc", "round")},
    "roundeven": "nearbyint",
}
_EXTREMES = ("maximumf", "minimumf", "maxnumf", "minnumf")
_RESIZES = {"extsi": "sext", "index_cast": "sext", "extui": "zext", "index_castui": "zext", "trunci": "trunc"}


def element_of(dtype: str) -> str:
    """The LLVM type of a value in a register."""
    if dtype not in BITS:
        raise UnsupportedError(f"values of type {dtype} cannot be compiled")
    return {"f32": "float", "f64": "double"}.get(dtype, f"i{BITS[dtype]}")


def literal(array: NDArray, dtype: str) -> Register:
    return constant(element_of(dtype), (array.view(np.int16) if dtype in ("f16", "bf16") else array).item())


def is_elementary(step: Term) -> bool:
    return step.attrs.name in elementary.STRAIGHT


def _pairwise(join: Callable[[Register, Register], Register], operands: Sequence[Register]) -> Register:
    """In a tree, because in one long chain each step would wait for the one before."""
    half = len(operands) // 2
    return join(_pairwise(join, operands[:half]), _pairwise(join, operands[half:])) if half else operands[0]


class BodyRun(NamedTuple):
    """`leaf` gives a body's elements and positions, `width` lanes wide. The first `live` lanes matter.

    `look_up` gives the value of a lookup at some indices.
    """

    leaf: Callable[[Term], Register]
    look_up: Callable[[Term, Sequence[Register]], Register]
    width: int = 1
    live: int = 1


class Arithmetic:
    def __init__(self, builder: Builder, isa: str) -> None:
        self.builder, self.isa = builder, isa

    def evaluate(
        self, body: Body, steps: Sequence[Term], runs: Sequence[BodyRun], memo: dict[tuple[object, ...], Register]
    ) -> list[dict[Term, Register]]:
        """Independent runs of some steps of a body, step by step. `memo` shares what does not differ between runs.

        The runs' instructions for an elementary function take turns. Each is one long chain, and a processor's window
        holds too few of those to keep its units busy.
        """
        b = self.builder
        found: list[dict[Term, Register]] = [{} for _ in runs]
        for step in (step for step in steps if step not in body.multiply_adds.values() and not is_table(step.dtype)):
            fused = step in body.multiply_adds
            args = body.fma_operands(step) if fused else step.args
            chains: list[Lines] = []
            for (leaf, look_up, width, live), values in zip(runs, found):
                if step.op is CONSTANT:
                    values[step] = b.splat(literal(step.attrs.value.array, step.dtype), width)
                    continue
                if step.op in (ELEMENT, POSITION):
                    values[step] = leaf(step)
                    continue
                if step.op is LOOKUP:
                    values[step] = look_up(step, [values[arg] for arg in args[1:]])
                    continue
                operands = [values[arg] for arg in args]
                key = (step, width, live, *(operand.text for operand in operands))
                if key not in memo:
                    chains.append([])
                    with b.at(chains[-1]) if is_elementary(step) else contextlib.nullcontext():
                        memo[key] = b.multiply_add(*operands) if fused else self.step(step, operands, live)
                values[step] = memo[key]
            b.interleave(chains)
        return found

    def step(self, term: Term, operands: Sequence[Register], live: int = 1) -> Register:
        name, source, b = term.attrs.name, term.args[-1].dtype, self.builder
        if name == "select":
            return b.select(*operands)
        if name == "bitcast":
            return b.cast("bitcast", operands[0], element_of(term.dtype))
        if name in DIVISIONS:
            return self._divide(name, operands[0], operands[1], live)
        if name in ("cmpi", "cmpf"):
            return b.compare(term.attrs.option, *(self._widen(operand, source) for operand in operands))
        if term.attrs.option:
            return self._convert(name, self._widen(operands[0], source), term.dtype)
        return self.apply(name, source, operands)

    def apply(self, name: str, dtype: str, operands: Sequence[Register]) -> Register:
        """An op whose operands and result have one type."""
        result = self._compute(name, dtype, [self._widen(operand, dtype) for operand in operands])
        return self._narrow(result, dtype) if dtype in FLOAT_BITS else result

    def _compute(self, name: str, dtype: str, operands: Sequence[Register]) -> Register:
        b, x = self.builder, operands[0]
        if name in _INSTRUCTIONS:
            return b.binary(_INSTRUCTIONS[name], *operands)
        if name in _INTRINSICS:
            return b.intrinsic(_INTRINSICS[name], *operands)
        if name in _EXTREMES:
            return self._extreme(name, x, operands[1])
        if name == "negf":
            return b.emit(x.element, x.width, f"fneg {x}")
        if name == "absi":
            return b.intrinsic("abs", x, constant("i1", 0))
        if name == "fma" and BITS[dtype] > 16:
            return b.intrinsic("fma", *operands)
        if name in elementary.NAMES:
            return elementary.evaluate(b, name, operands)
        operands = [b.cast("fpext", operand, "double") for operand in operands]
        if name == "fma":  # a product of 16-bit floats is exact here
            return b.multiply_add(*operands)
        if name == "rsqrt":
            return b.binary("fdiv", constant(operands[0].element, 1.0, x.width), b.intrinsic("sqrt", operands[0]))
        raise UnsupportedError(f"the LLVM back end has no entry for the scalar function `{name}`")

    def _extreme(self, name: str, x: Register, y: Register) -> Register:
        b, larger = self.builder, name.startswith("max")
        order = "gt" if larger else "lt"
        x, y = (y, x) if x.number is not None else (x, y)
        if y.number is not None and not math.isnan(y.number):
            # Against a constant, one comparison settles NaN and the sign of zero.
            loses_ties = y.number == 0 and (math.copysign(1, y.number) < 0) == larger
            predicate = ("o" if "num" in name else "u") + (f"{order[0]}e" if loses_ties else order)
            return b.select(b.compare(predicate, x, y), x, y)
        if "num" in name:
            x = b.select(b.compare("uno", x, x), y, x)
            y = b.select(b.compare("uno", y, y), x, y)
        elif self.isa == "neon":
            return b.intrinsic(name[:-1], x, y)
        if b.is_whole_avx512(x):  # `vrangeps` orders the zeros, but would drop a NaN
            ordered = b.avx512("range", x, y, f"i32 {4 + name.startswith('max')}")
            return b.select(b.compare("uno", x, y), b.binary("fadd", x, y), ordered)
        # x86's max gives its second operand on a tie. Joining both orders' bits picks the right zero.
        integer = f"i{bits_of(x.element)}"
        first, second = (
            b.cast("bitcast", b.select(b.compare(f"o{order}", p, q), p, q), integer) for p, q in ((x, y), (y, x))
        )
        joined = b.binary("and" if larger else "or", first, second)
        if larger and "num" not in name:  # `or` keeps a NaN, but `and` does not
            joined = b.binary("or", joined, b.cast("sext", b.compare("uno", x, y), integer))
        return b.cast("bitcast", joined, x.element)

    def combine(self, name: str, dtype: str, operands: Sequence[Register]) -> Register:
        """Many registers, joined by an op that may take them in any order."""
        if name in ("maximumf", "minimumf") and len(operands) > 2 and self.isa != "neon":
            return self._narrow(self._extreme_of_many(name, [self._widen(each, dtype) for each in operands]), dtype)
        return _pairwise(lambda x, y: self.apply(name, dtype, (x, y)), operands)

    def _extreme_of_many(self, name: str, operands: Sequence[Register]) -> Register:
        """x86's quick instruction gives the size. The sign of a zero and NaN are settled once, for all the operands."""
        b, larger, element = self.builder, name == "maximumf", operands[0].element
        integer, sign = f"i{bits_of(element)}", -(1 << bits_of(element) - 1)
        order, join = ("ogt", "and") if larger else ("olt", "or")
        quick = _pairwise(lambda x, y: b.select(b.compare(order, x, y), x, y), operands)
        joined = _pairwise(partial(b.binary, join), [b.cast("bitcast", each, integer) for each in operands])
        signs = b.binary("or", joined, ~sign) if larger else b.binary("and", joined, sign)
        signed = b.cast("bitcast", b.binary(join, b.cast("bitcast", quick, integer), signs), element)
        pairs = zip(operands[::2], [*operands[1::2], operands[0]])
        has_nan = _pairwise(partial(b.binary, "or"), [b.compare("uno", *pair) for pair in pairs])
        return b.select(has_nan, constant(element, math.nan, quick.width), signed)

    def _divide(self, name: str, x: Register, y: Register, live: int) -> Register:
        b, signed = self.builder, name.endswith("si")
        one = constant(x.element, 1, x.width)
        if y.number is None or y.number in (0, -1) or x.element == "i1":
            if live < x.width:
                y = b.shuffle(y, one, [lane if lane < live else x.width for lane in range(x.width)])
            x, y = (b.emit(value.element, value.width, f"freeze {value}") for value in (x, y))
            self._require_all(b.compare("ne", y, 0), f"{name} divides by zero")
            if name == "remsi":
                y = b.select(b.compare("eq", y, -1), one, y)
            elif signed:
                lowest = -(1 << bits_of(x.element) - 1)
                fits = b.binary("or", b.compare("ne", x, lowest), b.compare("ne", y, -1))
                self._require_all(fits, f"{name} overflows on {lowest} / -1")
        prefix = "s" if signed else "u"
        if name.startswith("rem"):
            return b.binary(f"{prefix}rem", x, y)
        quotient = b.binary(f"{prefix}div", x, y)
        if name.startswith("div"):
            return quotient
        inexact = b.compare("ne", b.binary("mul", quotient, y), x)
        if signed:
            cut_the_wrong_way = b.compare("slt" if name == "floordivsi" else "sge", b.binary("xor", x, y), 0)
            inexact = b.binary("and", inexact, cut_the_wrong_way)
        return b.binary("sub" if name == "floordivsi" else "add", quotient, b.cast("zext", inexact, x.element))

    def _require_all(self, lanes: Register, message: str) -> None:
        b = self.builder
        b.require(lanes if lanes.width == 1 else b.call("i1", f"llvm.vector.reduce.and.{lanes.suffix}", lanes), message)

    def _convert(self, name: str, x: Register, dtype: str) -> Register:
        b, element = self.builder, element_of(dtype)
        if name in _RESIZES:
            return b.cast("trunc" if bits_of(element) < bits_of(x.element) else _RESIZES[name], x, element)
        if name in ("fptosi", "fptoui"):
            return b.cast(name, x, element)
        if name in ("sitofp", "uitofp"):
            x = b.cast(name, x, element if element in FLOATS else "double" if bits_of(x.element) > 16 else "float")
        return self._narrow(x, dtype)

    def _widen(self, x: Register, dtype: str) -> Register:
        """A 16-bit float as an f32; anything else as it is."""
        b = self.builder
        if dtype not in ("f16", "bf16"):
            return x
        if dtype == "f16" and self.isa != "sse":
            return b.cast("fpext", b.cast("bitcast", x, "half"), "float")
        high = b.binary("shl", b.cast("zext", x, "i32"), 16)
        if dtype == "bf16":
            return b.cast("bitcast", high, "float")
        moved = b.binary("lshr", b.binary("and", high, 0x7FFF0000), 3)
        finite = b.binary("fmul", b.cast("bitcast", moved, "float"), 2.0**112)
        special = b.cast("bitcast", b.binary("or", moved, 0x7F800000), "float")
        size = b.select(b.compare("ult", moved, 0x7C00 << 13), finite, special)
        return b.intrinsic("copysign", size, b.cast("bitcast", high, "float"))

    def _narrow(self, x: Register, dtype: str) -> Register:
        """An f32 or f64 rounded once to `dtype`."""
        b = self.builder
        if BITS[dtype] > 16:
            return b.cast("fpext" if dtype == "f64" else "fptrunc", x, element_of(dtype))
        x = self._round_to_odd(x) if x.element == "double" else x
        if dtype == "f16" and self.isa != "sse":
            half = b.cast("fptrunc", x, "half")
            return b.emit("i16", x.width, f"bitcast {half} to {type_text('i16', x.width)}")
        bits = b.cast("bitcast", x, "i32")
        high = b.binary("lshr", bits, 16)
        if dtype == "bf16":
            rounded, nan = self._shift_to_even(bits, 16), b.binary("or", high, 0x40)
        else:
            size = b.intrinsic("fabs", x)
            normal = self._shift_to_even(b.binary("sub", b.cast("bitcast", size, "i32"), 112 << 23), 13)
            normal = b.intrinsic("umin", normal, constant("i32", 0x7C00, x.width))
            subnormal = b.binary("sub", b.cast("bitcast", b.binary("fadd", size, 0.5), "i32"), 126 << 23)
            unsigned = b.select(b.compare("olt", size, 2.0**-14), subnormal, normal)
            rounded, nan = b.binary("or", unsigned, b.binary("and", high, 0x8000)), b.binary("or", high, 0x7E00)
        return b.cast("trunc", b.select(b.compare("uno", x, x), nan, rounded), "i16")

    def _shift_to_even(self, bits: Register, shift: int) -> Register:
        b = self.builder
        odd = b.binary("and", b.binary("lshr", bits, shift), 1)
        return b.binary("lshr", b.binary("add", b.binary("add", bits, (1 << shift - 1) - 1), odd), shift)

    def _round_to_odd(self, x: Register) -> Register:
        """An f32 that rounds to 16 bits as the f64 would (Boldo and Melquiond)."""
        b = self.builder
        near = b.cast("fptrunc", x, "float")
        back = b.cast("fpext", near, "double")
        overshot = b.compare("ogt", b.intrinsic("fabs", back), b.intrinsic("fabs", x))
        cut = b.binary("sub", b.cast("bitcast", near, "i32"), b.cast("zext", overshot, "i32"))
        return b.cast("bitcast", b.binary("or", cut, b.cast("zext", b.compare("one", back, x), "i32")), "float")
