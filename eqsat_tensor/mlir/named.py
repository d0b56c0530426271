"""What each named linalg op means, as the maps, iterators and body of a `linalg.generic`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from eqsat_tensor.errors import Error
from eqsat_tensor.mlir.affine import projection
from eqsat_tensor.mlir.literals import integers
from eqsat_tensor.mlir.tree import (
    AffineExpr,
    AffineMap,
    BasicBlock,
    Ints,
    MlirType,
    Number,
    Operation,
    Raw,
    ShapedType,
    Value,
    element_type,
    make,
)

# The loops in order, then the subscripts of each operand; "-" is a scalar. A capital is the window of its small
# letter, so the first operand's `h` is `h * stride + H * dilation`.
_CONTRACTIONS = {
    "matmul": "mnk mk kn mn",
    "batch_matmul": "bmnk bmk bkn bmn",
    "batch_reduce_matmul": "bmnk bmk bkn mn",
    "quantized_matmul": "mnk mk kn - - mn",
    "quantized_batch_matmul": "bmnk bmk bkn - - bmn",
    "mmt4d": "mnkxyz mkxz nkyz mnxy",
    "batch_mmt4d": "bmnkxyz bmkxz bnkyz bmnxy",
    "matvec": "mk mk k m",
    "vecmat": "nk k kn n",
    "batch_matvec": "bmk bmk bk bm",
    "batch_vecmat": "bnk bk bkn bn",
    "dot": "k k k -",
    "conv_1d": "wW w W w",
    "conv_2d": "hwHW hw HW hw",
    "conv_3d": "dhwDHW dhw DHW dhw",
    "conv_1d_nwc_wcf": "nwfWc nwc Wcf nwf",
    "conv_1d_ncw_fcw": "nfwcW ncw fcW nfw",
    "conv_2d_nhwc_hwcf": "nhwfHWc nhwc HWcf nhwf",
    "conv_2d_nhwc_fhwc": "nhwfHWc nhwc fHWc nhwf",
    "conv_2d_nchw_fchw": "nfhwcHW nchw fcHW nfhw",
    "conv_2d_ngchw_fgchw": "ngfhwcHW ngchw fgcHW ngfhw",
    "conv_2d_ngchw_gfchw": "ngfhwcHW ngchw gfcHW ngfhw",
    "conv_2d_nhwgc_gfhwc": "nhwgfHWc nhwgc gfHWc nhwgf",
    "conv_3d_ndhwc_dhwcf": "ndhwfDHWc ndhwc DHWcf ndhwf",
    "conv_3d_ncdhw_fcdhw": "nfdhwcDHW ncdhw fcDHW nfdhw",
    "depthwise_conv_1d_nwc_wc": "nwcW nwc Wc nwc",
    "depthwise_conv_1d_ncw_cw": "nwcW ncw cW ncw",
    "depthwise_conv_1d_nwc_wcm": "nwcmW nwc Wcm nwcm",
    "depthwise_conv_2d_nhwc_hwc": "nhwcHW nhwc HWc nhwc",
    "depthwise_conv_2d_nchw_chw": "nhwcHW nchw cHW nchw",
    "depthwise_conv_2d_nhwc_hwcm": "nhwcmHW nhwc HWcm nhwcm",
    "depthwise_conv_3d_ndhwc_dhwc": "ndhwDHWc ndhwc DHWc ndhwc",
    "depthwise_conv_3d_ncdhw_cdhw": "ndhwDHWc ncdhw cDHW ncdhw",
    "depthwise_conv_3d_ndhwc_dhwcm": "ndhwmDHWc ndhwc DHWcm ndhwcm",
}
_QUANTIZED = """conv_2d_nhwc_hwcf conv_2d_nhwc_fhwc conv_2d_nchw_fchw conv_2d_nhwgc_gfhwc conv_2d_ngchw_gfchw
    conv_3d_ndhwc_dhwcf depthwise_conv_2d_nhwc_hwc depthwise_conv_2d_nhwc_hwcm"""
_POOLINGS = {
    "nwc": "sum max min max_unsigned min_unsigned",
    "nhwc": "sum max min max_unsigned min_unsigned",
    "ndhwc": "sum max min",
    "ncw": "sum max",
    "nchw": "sum max",
}
SUBSCRIPTS = {name: notation.split() for name, notation in _CONTRACTIONS.items()}
for _name in _QUANTIZED.split():
    SUBSCRIPTS[f"{_name}_q"] = [*SUBSCRIPTS[_name][:3], "-", "-", SUBSCRIPTS[_name][3]]
for _layout, _kinds in _POOLINGS.items():
    _window = re.sub("[NC]", "", _layout.upper())
    SUBSCRIPTS |= {
        f"pooling_{_layout}_{kind}": [_layout + _window, _layout, _window, _layout] for kind in _kinds.split()
    }

# The op on floats, on integers and on `i1`.
_FUNCTIONS = {
    "add": ("arith.addf", "arith.addi", "arith.ori"),
    "sub": ("arith.subf", "arith.subi", ""),
    "mul": ("arith.mulf", "arith.muli", "arith.andi"),
    "div": ("arith.divf", "arith.divsi", ""),
    "div_unsigned": ("", "arith.divui", ""),
    "max_signed": ("arith.maximumf", "arith.maxsi", "arith.maxsi"),
    "min_signed": ("arith.minimumf", "arith.minsi", "arith.minsi"),
    "max_unsigned": ("arith.maximumf", "arith.maxui", "arith.maxui"),
    "min_unsigned": ("arith.minimumf", "arith.minui", "arith.minui"),
    "powf": ("math.powf", "", ""),
    "abs": ("math.absf", "", ""),
    "negf": ("arith.negf", "", ""),
    **{
        name: (f"math.{name}", "", "")
        for name in ("exp", "log", "ceil", "floor", "round", "sqrt", "rsqrt", "tanh", "erf")
    },
}
_SYNONYMS = {"max": "max_signed", "min": "min_signed", "sum": "add"}
UNARY = ("exp", "log", "abs", "ceil", "floor", "negf", "round", "sqrt", "rsqrt", "tanh", "erf", "reciprocal", "square")
LATER_UNARY = ("sin", "cos", "tan", "asin", "acos", "atan", "asinh", "acosh", "atanh", "log2", "log10", "log1p")
"""Kinds of `linalg.elementwise` that MLIR 22 does not have yet."""
_POINTWISE = (*UNARY, "add", "sub", "mul", "div", "div_unsigned", "max", "min", "powf", "select", "copy", "fill")
_WITH_MAPS = ("matmul", "batch_matmul", "batch_reduce_matmul", "contract", "elementwise")

NAMES = (*SUBSCRIPTS, *_POINTWISE, "contract", "elementwise")
RETIRED = {
    "matmul_transpose_a": ("matmul", "mnk km kn mn"),
    "matmul_transpose_b": ("matmul", "mnk mk nk mn"),
    "batch_matmul_transpose_a": ("batch_matmul", "bmnk bkm bkn bmn"),
    "batch_matmul_transpose_b": ("batch_matmul", "bmnk bmk bnk bmn"),
    "matmul_unsigned": ("matmul", "mnk mk kn mn"),
    "elemwise_unary": ("generic", ""),
    "elemwise_binary": ("generic", ""),
}
STRUCTURED = frozenset(f"linalg.{name}" for name in (*NAMES, "generic", "map", "reduce", "transpose", "broadcast"))


class Malformed(Error):
    """The op's operands or attributes do not fit its name."""


class NoBody(Error):
    """The op is valid, but on element types whose scalar ops are not known here."""


def inherent_attributes(name: str) -> str:
    if name in _WITH_MAPS:
        return f"indexing_maps {'kind' if name == 'elementwise' else 'cast'}"
    windowed = ("conv" in name or "pooling" in name) and name not in ("conv_1d", "conv_2d", "conv_3d")
    return "strides dilations" if windowed else "cast" if name == "copy" else ""


def rank_of(value: Value) -> int:
    return len(value.type.shape) if isinstance(value.type, ShapedType) and value.type.kind != "vector" else 0


def subscript_maps(notation: Sequence[str], op: Operation | None = None) -> tuple[AffineMap, ...]:
    loops, *operands = notation
    windows = [letter.lower() for letter in loops if letter.isupper()]
    factors = []
    for key in ("strides", "dilations"):
        given = (
            integers(op.attributes[key], len(windows))
            if op and windows and key in op.attributes
            else [1] * len(windows)
        )
        if given is None:
            raise Malformed(f"'{key}' should be {len(windows)} integers")
        factors.append(dict(zip(windows, given)))

    def scaled(letter: str, factor: int) -> AffineExpr:
        return f"d{loops.index(letter)}" if factor == 1 else ("*", f"d{loops.index(letter)}", factor)

    def subscript(letter: str, first: bool) -> AffineExpr:
        if first and letter in windows:
            return ("+", scaled(letter, factors[0][letter]), scaled(letter.upper(), factors[1][letter]))
        return scaled(letter, 1)

    return tuple(
        AffineMap(len(loops), 0, tuple(subscript(letter, number == 0) for letter in letters.strip("-")))
        for number, letters in enumerate(operands)
    )


@lru_cache
def _plain_maps(name: str) -> tuple[AffineMap, ...]:
    return subscript_maps(SUBSCRIPTS[name])


def indexing(op: Operation) -> tuple[tuple[AffineMap, ...], tuple[str, ...]]:
    """The map of each operand and the kind of each loop."""
    name, given = op.name.partition(".")[2], op.attributes.get("indexing_maps")
    if not op.operands:
        raise Malformed("it has no operands")
    rank = rank_of(op.operands[-1])
    listed = op.attributes.get("permutation" if name == "transpose" else "dimensions")
    dims = listed.values if isinstance(listed, Ints) else ()
    if name in ("generic", "contract") or (name in _WITH_MAPS and given is not None):
        if not isinstance(given, tuple) or not all(isinstance(entry, AffineMap) for entry in given):
            raise Malformed("'indexing_maps' should be a list of affine maps")
        maps = tuple(entry for entry in given if isinstance(entry, AffineMap))
    elif name in SUBSCRIPTS:
        maps = subscript_maps(SUBSCRIPTS[name], op) if op.attributes else _plain_maps(name)
    elif name == "transpose":
        if sorted(dims) != list(range(rank)):
            raise Malformed(f"{list(dims)} is not a permutation of {rank} dimensions")
        maps = (projection(rank, [dims.index(axis) for axis in range(rank)]), projection(rank, range(rank)))
    elif name in ("reduce", "broadcast"):
        rank += len(dims) * (name == "reduce")
        if len(set(dims) & set(range(rank))) != len(dims):
            raise Malformed(f"{list(dims)} are not distinct dimensions of {rank}")
        pair = [projection(rank, range(rank)), projection(rank, [axis for axis in range(rank) if axis not in dims])]
        maps = tuple(one for one in (pair if name == "reduce" else pair[::-1]) for _ in range(len(op.operands) // 2))
    else:
        maps = tuple(projection(rank, range(rank) if rank_of(value) else ()) for value in op.operands)
    if len(maps) != len(op.operands):
        raise Malformed(f"it has {len(op.operands)} operands, but its indexing is for {len(maps)}")
    kinds = op.attributes.get("iterator_types")
    if name == "generic" or op.name == "vector.contract":
        if not isinstance(kinds, tuple) or not all(kind in ("parallel", "reduction") for kind in kinds):
            raise Malformed("""'iterator_types' should be a list of "parallel" and "reduction\"""")
        return maps, tuple(map(str, kinds))
    return maps, tuple("parallel" if f"d{loop}" in maps[-1].results else "reduction" for loop in range(maps[0].dims))


def is_float(of: MlirType) -> bool:
    return isinstance(of, str) and of.startswith(("f", "bf", "tf"))


def _width(of: MlirType) -> int:
    digits = re.fullmatch(r"(?:i|b?f|tf)([0-9]+)(?:E\w+)?", str(of))
    if not digits:
        raise NoBody(f"there are no scalar ops on {of}")
    return int(digits[1])


class BodyBuilder:
    def __init__(self, types: Sequence[MlirType], inputs: int) -> None:
        self.block = BasicBlock([Value(of, "in" if number < inputs else "out") for number, of in enumerate(types)])

    def add(self, name: str, *operands: Value, result: MlirType | None = None) -> Value:
        op = make(name, *operands, results=[result or operands[-1].type])
        self.block.operations.append(op)
        return op.results[0]

    def finish(self, result: Value) -> BasicBlock:
        self.block.operations.append(make("linalg.yield", [result]))
        return self.block

    def cast(self, value: Value, to: MlirType, unsigned: bool = False) -> Value:
        sign, source = "ui" if unsigned else "si", value.type
        if source == to:
            return value
        if "index" in (source, to) and not is_float(source) and not is_float(to):
            return self.add("arith.index_cast", value, result=to)
        wider = _width(to) - _width(source)
        if is_float(source) != is_float(to):
            return self.add(f"arith.{sign}tofp" if is_float(to) else f"arith.fpto{sign}", value, result=to)
        if not wider:
            raise NoBody(f"there is no cast from {source} to {to}")
        name = ("extf" if wider > 0 else "truncf") if is_float(to) else f"ext{sign}" if wider > 0 else "trunci"
        return self.add(f"arith.{name}", value, result=to)

    def apply(self, function: str, *operands: Value) -> Value:
        of = operands[-1].type
        function = _SYNONYMS.get(function, function)
        if len(operands) != (3 if function == "select" else 1 if function in (*UNARY, *LATER_UNARY) else 2):
            raise Malformed(f"'{function}' cannot take {len(operands)} inputs")
        if function in LATER_UNARY:
            return self.add(f"math.{function}", *operands)
        if function == "select":
            return self.add("arith.select", *operands)
        if function == "square" and is_float(of):
            return self.apply("mul", *operands, *operands)
        if function == "reciprocal" and is_float(of):
            one = self.add("arith.constant", result=of)
            self.block.operations[-1].attributes["value"] = Number("1.0", of)
            return self.apply("div", one, *operands)
        if of != "index":
            _width(of)
        name = _FUNCTIONS.get(function, ("", "", ""))[0 if is_float(of) else 2 if of == "i1" else 1]
        if not name:
            raise NoBody(f"there is no '{function}' on {of}")
        return self.add(name, *operands)


def enum_word(op: Operation, key: str) -> str:
    """`add` of `#dialect.kind<add>`."""
    attribute = op.attributes.get(key)
    return attribute.text.partition("<")[2].rstrip(">").strip() if isinstance(attribute, Raw) else ""


def body(op: Operation) -> BasicBlock:
    """Ops of one kind share the block that their name implies, so it must not be changed."""
    if op.regions:
        return op.body
    name = op.name.removeprefix("linalg.")
    unsigned = name.endswith("_unsigned") or enum_word(op, "cast") == "cast_unsigned"
    function = enum_word(op, "kind" if name == "elementwise" else "fun")
    return _implied_body(name, tuple(element_type(value.type) for value in op.operands), unsigned, function)


@lru_cache(maxsize=1024)
def _implied_body(name: str, types: tuple[MlirType, ...], unsigned: bool, function: str) -> BasicBlock:
    builder = BodyBuilder(types, len(types) - 1)
    *inputs, out = builder.block.arguments
    if name in ("copy", "fill", "transpose", "broadcast"):
        if len(inputs) != 1:
            raise Malformed("it takes one input and one output")
        return builder.finish(builder.cast(inputs[0], out.type, unsigned))
    if name.startswith("pooling"):
        return builder.finish(builder.apply(name.split("_", 2)[2], out, builder.cast(inputs[0], out.type, unsigned)))
    if name in SUBSCRIPTS or name == "contract":
        if len(inputs) not in (2, 4):
            raise Malformed("it takes two inputs and one output")
        factors = []
        for number, value in enumerate(inputs[:2]):
            factor = builder.cast(value, out.type, unsigned)
            zero_points = [builder.cast(point, out.type) for point in inputs[2 + number :: 2]]
            factors.append(builder.apply("sub", factor, *zero_points) if zero_points else factor)
        return builder.finish(builder.apply("add", out, builder.apply("mul", *factors)))
    if name.startswith("elemwise"):
        inputs = [builder.cast(value, out.type, unsigned) for value in inputs]
        name = function or ("exp" if len(inputs) == 1 else "add")
    if not inputs:
        raise Malformed("it has no inputs")
    return builder.finish(builder.apply(function if name == "elementwise" else name, *inputs))


def generalize(op: Operation) -> tuple[tuple[AffineMap, ...], tuple[str, ...], BasicBlock]:
    """The maps, iterators and body of any op in `STRUCTURED`."""
    return *indexing(op), body(op)


def explicit_form(op: Operation) -> bool:
    """Add what the custom form leaves unsaid and the generic form needs. False if that is not known."""
    if op.name not in STRUCTURED or op.name == "linalg.generic":
        return True
    try:
        maps, _ = indexing(op)
        op.regions = op.regions or [[body(op)]]
    except (NoBody, Malformed):
        return False
    if op.name.removeprefix("linalg.") in _WITH_MAPS:
        op.attributes["indexing_maps"] = maps
    return True
