"""The dot-product instructions of CPUs. Each adds a few products of narrow elements to every 32-bit lane."""

from __future__ import annotations

from typing import NamedTuple

# By LLVM's names, with those that Linux and macOS list.
EXTENSIONS = {
    "avxvnni": ("avx_vnni",),
    "avx512vnni": ("avx512_vnni",),
    "avx512bf16": ("avx512_bf16",),
    "dotprod": ("asimddp", "hw.optional.arm.FEAT_DotProd"),
    "i8mm": ("i8mm", "hw.optional.arm.FEAT_I8MM"),
    "bf16": ("bf16", "hw.optional.arm.FEAT_BF16"),
}


class DotProduct(NamedTuple):
    """`slots` is its work, in multiply-adds of floats."""

    name: str
    isa: str
    extension: str | None
    factors: tuple[str, str]
    slots: float = 1.0

    @property
    def terms(self) -> int:
        return 4 if self.factors[0] in ("i8", "u8") else 2

    @property
    def total(self) -> str:
        return "f32" if self.factors[0] == "bf16" else "i32"

    def takes(self, dtype: str, factor: int) -> bool:
        """Bytes can be widened in registers."""
        return dtype == self.factors[factor] or (self.factors[factor] == "i16" and dtype in ("i8", "u8"))


DOT_PRODUCTS = (
    DotProduct("vpdpbusd", "avx512", "avx512vnni", ("u8", "i8")),
    DotProduct("vpdpwssd", "avx512", "avx512vnni", ("i16", "i16")),
    DotProduct("vdpbf16ps", "avx512", "avx512bf16", ("bf16", "bf16")),
    DotProduct("vpdpbusd", "avx2", "avxvnni", ("u8", "i8")),
    DotProduct("vpdpwssd", "avx2", "avxvnni", ("i16", "i16")),
    # It needs an addition as well, which can often take a pipe that does not multiply.
    *(DotProduct("pmaddwd", isa, None, ("i16", "i16"), slots=1.5) for isa in ("avx512", "avx2", "sse")),
    DotProduct("sdot", "neon", "dotprod", ("i8", "i8")),
    DotProduct("udot", "neon", "dotprod", ("u8", "u8")),
    DotProduct("usdot", "neon", "i8mm", ("u8", "i8")),
    DotProduct("bfdot", "neon", "bf16", ("bf16", "bf16")),
)
