"""A body that is one dot-product instruction, on registers."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.codegen.llvm.arithmetic import Arithmetic, BodyRun
from eqsat_tensor.codegen.llvm.builder import Register, bits_of, constant
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, UNSIGNED_BITS
from eqsat_tensor.ops.body import Body, element
from eqsat_tensor.ops.dots import Factor, NativeDot

FEWEST_LANES = 4  # of an instruction
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}  # by lanes


class DotRuns:
    """`memo` shares a factor's register among the runs that use it."""

    def __init__(
        self, arithmetic: Arithmetic, body: Body, native: NativeDot, memo: dict[tuple[object, ...], Register]
    ) -> None:
        self.arithmetic, self.builder, self.body, self.native, self.memo = (
            arithmetic,
            arithmetic.builder,
            body,
            native,
            memo,
        )

    def evaluate(self, steps: Sequence[Term], run: BodyRun) -> dict[Term, Register]:
        """The last of the steps, which is the body's result or else the value that it adds."""
        if run.width < FEWEST_LANES:
            return self.arithmetic.evaluate(self.body, steps, [run], self.memo)[0]
        instruction, value, factors = self.native
        if steps[-1] is value:
            total = constant("float" if value.dtype == "f32" else "i32", -0.0, run.width)
        else:
            total = run.leaf(element(len(self.body.dtypes) - 1, value.dtype))
        first, second = (self._factor(each, dtype, run) for each, dtype in zip(factors, instruction.factors))
        self.builder.extensions.update(filter(None, [instruction.extension]))
        return {steps[-1]: self._instruction(total, first, second)}

    def _factor(self, factor: Factor, dtype: str, run: BodyRun) -> Register:
        """Its elements as lanes of `dtype`, with those of one result side by side."""
        b, parts = self.builder, list(map(run.leaf, factor.parts))
        key = (factor, run.width, *(part.text for part in parts))
        if key not in self.memo:
            lanes = b.reinterpret(self._interleaved(parts), f"i{BITS[factor.dtype]}")
            self.memo[key] = b.cast("zext" if factor.dtype in UNSIGNED_BITS else "sext", lanes, f"i{BITS[dtype]}")
        return self.memo[key]

    def _interleaved(self, parts: Sequence[Register]) -> Register:
        """The words that two or four registers of elements make."""
        if len(parts) == 1:
            return parts[0]
        first, second = self._interleaved(parts[: len(parts) // 2]), self._interleaved(parts[len(parts) // 2 :])
        lanes = [lane + first.width * side for lane in range(first.width) for side in (0, 1)]
        return self.builder.reinterpret(self.builder.shuffle(first, second, lanes), f"i{2 * bits_of(first.element)}")

    def _instruction(self, total: Register, first: Register, second: Register) -> Register:
        b, (name, isa, *_), width = self.builder, self.native.instruction, total.width
        if name == "pmaddwd":
            return b.binary("add", total, b.call("i32", f"llvm.x86.{_PMADDWD[width]}", first, second, width=width))
        factors = [b.reinterpret(each, "bfloat") if total.element == "float" else each for each in (first, second)]
        if isa == "neon":
            intrinsic = f"aarch64.neon.{name}.{total.suffix}.{factors[0].suffix}"
        elif name == "vdpbf16ps":
            intrinsic = f"x86.avx512bf16.dpbf16ps.{32 * width}"
        else:  # on words, as older LLVMs declare it and newer ones still accept it
            intrinsic, factors = f"x86.avx512.{name}.{32 * width}", [b.reinterpret(each, "i32") for each in factors]
        return b.call(total.element, f"llvm.{intrinsic}", total, *factors, width=width)
