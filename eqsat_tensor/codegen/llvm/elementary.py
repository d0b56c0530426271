"""The transcendental functions: which method each type takes, on whole registers or from the C library."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsat_tensor.codegen.llvm import doubles, singles, trigonometry
from eqsat_tensor.codegen.llvm.builder import Builder, Register, constant
from eqsat_tensor.codegen.llvm.formulas import Lanes

# Bounds on the error over every input, in units in the last place, of the f32 and the f64 functions on whole registers.
ULPS = dict.fromkeys(("exp", "log", "tanh", "erf"), 1.5) | {"sin": 2.0, "cos": 2.0}
ULPS |= dict.fromkeys(("tan", "atan", "exp2", "expm1", "log2", "log10", "log1p", "powf"), 0.6)
DOUBLE_ULPS = dict.fromkeys(("exp", "exp2", "log"), 1.5) | dict.fromkeys(("log2", "log1p", "powf"), 2.0)
DOUBLE_ULPS |= dict.fromkeys(("sin", "cos", "expm1"), 2.5) | {"tanh": 3.0, "tan": 4.5}
DOUBLE_ULPS |= {"erf": 2.0, "log10": 2.5, "atan": 2.5}

_SINGLES = {"exp": singles.exp, "log": singles.log, "tanh": singles.tanh, "erf": singles.erf}
_DOUBLES: dict[str, Callable[..., Lanes]] = {"exp": doubles.exp, "exp2": doubles.exp2, "expm1": doubles.expm1}
_DOUBLES |= {"log": doubles.log, "log2": doubles.log2, "log10": doubles.log10, "log1p": doubles.log1p}
_DOUBLES |= {"tanh": doubles.tanh, "powf": doubles.power, "erf": doubles.erf, "atan": trigonometry.atan}
_PERIODIC = {"sin": trigonometry.sin, "cos": trigonometry.cos, "tan": trigonometry.tan}
NAMES = frozenset([*ULPS, "atan2"])
STRAIGHT = frozenset([*_SINGLES, *_DOUBLES])  # whose code has no branch


def evaluate(builder: Builder, name: str, operands: Sequence[Register]) -> Register:
    """The operands are f32 or f64. The result of f32 operands may be an f64, which is yet to be rounded."""
    x, is_single = Lanes(builder, operands[0]), operands[0].element == "float"
    if is_single and name in _SINGLES:
        return _SINGLES[name](x).register
    lacks_fma = name == "powf" and builder.isa == "sse"
    if name not in ULPS or (lacks_fma and not is_single):
        return _from_library(builder, name, operands)
    if name in _PERIODIC:
        return _periodic(name, x.cast("fpext", "double") if name == "tan" else x)
    wide = (Lanes(builder, operand).cast("fpext", "double") for operand in operands)
    return _DOUBLES[name](*wide, is_single).register


def _from_library(builder: Builder, name: str, operands: Sequence[Register]) -> Register:
    """Lane by lane, in double precision."""
    wide, width = [builder.cast("fpext", operand, "double") for operand in operands], operands[0].width
    lanes = [[builder.lane(operand, lane) for operand in wide] for lane in range(width)]
    return builder.assemble([builder.call("double", name.replace("powf", "pow"), *lane) for lane in lanes], width)


def _periodic(name: str, x: Lanes) -> Register:
    """Huge angles need a thousand bits of pi, which the library has. Other lanes do not change for their sake."""
    builder, (element, width, _, _) = x.builder, x.register
    x = Lanes(builder, builder.emit(element, width, f"freeze {x.register}"))  # unused lanes must not decide a branch
    value, is_huge = _PERIODIC[name](x), abs(x).test("ogt", trigonometry.LARGEST_ANGLE)

    def mended() -> list[Register]:
        slow = Lanes(builder, _from_library(builder, name, [x.register])).cast("fptrunc", element)
        return [value.unless(is_huge, slow).register]

    mask = is_huge.register
    any_huge = mask if width == 1 else builder.call("i1", f"llvm.vector.reduce.or.{mask.suffix}", mask)
    rarely = builder.intrinsic("expect", any_huge, constant("i1", 0))
    return builder.branch(rarely, mended, lambda: [value.register])[0]
