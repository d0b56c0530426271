"""Python's operators on a register of lanes, so that a numerical method reads as its formula."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from eqsat_tensor.codegen.llvm.builder import FLOATS, Builder, Register, bits_of, constant

LanesOrNumber: TypeAlias = "Lanes | float"


@dataclass(frozen=True)
class Lanes:
    """Floats or integers. Each operator is one instruction, and is never fused with another."""

    builder: Builder
    register: Register

    def like(self, value: LanesOrNumber) -> Lanes:
        own = self.register
        return value if isinstance(value, Lanes) else Lanes(self.builder, constant(own.element, value, own.width))

    def op(self, name: str, other: LanesOrNumber) -> Lanes:
        return Lanes(self.builder, self.builder.binary(name, self.register, self.like(other).register))

    def _arithmetic(self, name: str, other: LanesOrNumber) -> Lanes:
        return self.op("f" * (self.register.element in FLOATS) + name, other)

    def __add__(self, other: LanesOrNumber) -> Lanes:
        return self._arithmetic("add", other)

    def __sub__(self, other: LanesOrNumber) -> Lanes:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __mul__(self, other: LanesOrNumber) -> Lanes:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: LanesOrNumber) -> Lanes:
        return self.op("fdiv", other)

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        return self * -1.0

    def __and__(self, other: LanesOrNumber) -> Lanes:
        return self.op("and", other)

    def __or__(self, other: LanesOrNumber) -> Lanes:
        return self.op("or", other)

    def __xor__(self, other: LanesOrNumber) -> Lanes:
        return self.op("xor", other)

    def __lshift__(self, count: int) -> Lanes:
        return self.op("shl", count)

    def __rshift__(self, count: int) -> Lanes:
        return self.op("lshr", count)

    def __abs__(self) -> Lanes:
        return self.call("fabs")

    def call(self, intrinsic: str, *others: Lanes) -> Lanes:
        operands = (each.register for each in others)
        return Lanes(self.builder, self.builder.intrinsic(intrinsic, self.register, *operands))

    def cast(self, op: str, element: str) -> Lanes:
        return Lanes(self.builder, self.builder.cast(op, self.register, element))

    @property
    def bits(self) -> Lanes:
        return self.cast("bitcast", f"i{bits_of(self.register.element)}")

    @property
    def floats(self) -> Lanes:
        """The floats that have these bits."""
        return self.cast("bitcast", "float" if self.register.element == "i32" else "double")

    def test(self, predicate: str, other: LanesOrNumber) -> Lanes:
        return Lanes(self.builder, self.builder.compare(predicate, self.register, self.like(other).register))

    def unless(self, mask: Lanes, other: LanesOrNumber) -> Lanes:
        """`other` in the lanes of the mask."""
        return Lanes(self.builder, self.builder.select(mask.register, self.like(other).register, self.register))

    def limited(self, predicate: str, bound: float) -> Lanes:
        """`bound` where `self predicate bound`. A NaN stays."""
        return self.unless(self.test(predicate, bound), bound)

    def times_plus(self, factor: LanesOrNumber, addend: LanesOrNumber) -> Lanes:
        """Rounded once if the processor can."""
        operands = (self.like(each).register for each in (factor, addend))
        return Lanes(self.builder, self.builder.multiply_add(self.register, *operands))

    def polynomial(self, coefficients: Sequence[float]) -> Lanes:
        """With the lowest power first."""
        total = self.like(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = total.times_plus(self, coefficient)
        return total
