"""The subtle points of each op's meaning: the interpreter against real MLIR, on text that neither of them wrote."""

import itertools

import numpy as np
import pytest
import real_mlir

from eqsat_tensor.builders import creation, pointwise
from eqsat_tensor.errors import UndefinedBehaviorError
from eqsat_tensor.ir.arith import DIVISIONS
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, INTEGER_BITS, numpy_dtype
from eqsat_tensor.mlir import parse_mlir, to_mlir
from eqsat_tensor.ops.scalar_functions import FUNCTIONS, PREDICATES
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.programs.evaluation import evaluate, evaluate_arrays
from eqsat_tensor.programs.program import function

GRID = np.arange(1, 21, dtype=np.float32).reshape(4, 5)
T = "tensor<4x5xf32>"
ROUNDED = {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh", "erf", "rsqrt"}
ROUNDED |= {"atan", "atan2", "powf"}
# The judge lowers these to a comparison, to exp(x) - 1 and to log(1 + x).
LOSE_ZERO_SIGNS = {"maximumf", "minimumf", "maxnumf", "minnumf", "expm1", "log1p"}

# name: (arguments, result type, ops that define %r, calls)
CASES = {
    "read_past_the_end_gives_the_padding": (
        f"%t: {T}, %i: index",
        "vector<3x4xf32>",
        f"%r = vector.transfer_read %t[%i, %i], %pad : {T}, vector<3x4xf32>",
        [(GRID, at) for at in (0, 2, 3, 9)],
    ),
    "write_past_the_end_is_dropped": (
        f"%t: {T}, %v: vector<3x4xf32>, %i: index",
        T,
        f"%r = vector.transfer_write %v, %t[%i, %i] : vector<3x4xf32>, {T}",
        [(GRID, -GRID[:3, :4], at) for at in (0, 3, 9)],
    ),
    "read_stops_at_the_slice_not_at_its_source": (
        f"%t: {T}",
        "vector<4xf32>",
        f"""%s = tensor.extract_slice %t[1, 1] [1, 2] [1, 1] : {T} to tensor<2xf32>
        %r = vector.transfer_read %s[%c0], %pad : tensor<2xf32>, vector<4xf32>""",
        [(GRID,)],
    ),
    "read_transposes_and_broadcasts": (
        f"%t: {T}",
        "vector<6x2x3xf32>",
        f"""%r = vector.transfer_read %t[%c1, %c0], %pad {{in_bounds = [false, true, true],
          permutation_map = affine_map<(i, j) -> (j, 0, i)>}} : {T}, vector<6x2x3xf32>""",
        [(GRID,)],
    ),
    "mask_limits_clamp": (
        f"%t: {T}, %i: index, %j: index",
        "vector<2x4xf32>",
        f"""%m = vector.create_mask %i, %j : vector<2x4xi1>
        %r = vector.mask %m {{ vector.transfer_read %t[%c1, %c1], %pad {{in_bounds = [true, true]}}
          : {T}, vector<2x4xf32> }} : vector<2x4xi1> -> vector<2x4xf32>""",
        [(GRID, *limits) for limits in ((1, 3), (-1, 2), (7, 7), (2, 0))],
    ),
    "dropped_dimension_between_unit_ones": (
        "%t: tensor<2x2x5xf32>",
        "tensor<1x3xf32>",
        "%r = tensor.extract_slice %t[1, 0, 0] [1, 1, 3] [1, 1, 2] : tensor<2x2x5xf32> to tensor<1x3xf32>",
        [(GRID.reshape(2, 2, 5),)],
    ),
    "strided_insert_of_a_column": (
        f"%t: {T}, %s: tensor<2xf32>",
        T,
        f"%r = tensor.insert_slice %s into %t[1, 3] [2, 1] [2, 1] : tensor<2xf32> into {T}",
        [(GRID, -GRID[0, :2])],
    ),
    **{
        f"affine_{name}_of_negatives": (
            "%i: index",
            "index",
            f"%r = affine.apply affine_map<(i) -> (i {name} 3)>(%i)",
            [(at,) for at in range(-7, 8)],
        )
        for name in ("floordiv", "ceildiv", "mod")
    },
    **{
        f"index_{name}_of_negatives": (
            "%i: index, %j: index",
            "index",
            f"%r = arith.{name} %i, %j : index",
            list(itertools.product((-7, -6, 0, 7), (-3, 2))),
        )
        for name in ("divsi", "floordivsi", "ceildivsi", "remsi", "minui")
    },
    "pack_fills_partial_tiles": (
        f"%t: {T}",
        "tensor<3x2x2x3xf32>",
        f"""%e = tensor.empty() : tensor<3x2x2x3xf32>
        %r = linalg.pack %t padding_value(%pad : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0]
          inner_tiles = [2, 3] into %e : {T} -> tensor<3x2x2x3xf32>""",
        [(GRID,)],
    ),
    "unpack_cuts_partial_tiles": (
        "%t: tensor<2x5x2xf32>",
        "tensor<3x5xf32>",
        """%e = tensor.empty() : tensor<3x5xf32>
        %r = linalg.unpack %t inner_dims_pos = [0] inner_tiles = [2] into %e : tensor<2x5x2xf32> -> tensor<3x5xf32>""",
        [(GRID.reshape(2, 5, 2),)],
    ),
    "pad_sees_positions_in_the_result": (
        f"%t: {T}",
        "tensor<6x6xf32>",
        f"""%r = tensor.pad %t low[2, 0] high[0, 1] {{
        ^bb0(%i: index, %j: index):
          %d = arith.subi %i, %j : index
          %n = arith.index_cast %d : index to i32
          %f = arith.sitofp %n : i32 to f32
          tensor.yield %f : f32
        }} : {T} to tensor<6x6xf32>""",
        [(GRID,)],
    ),
    "transpose_permutation_is_not_its_inverse": (
        "%t: tensor<2x2x5xf32>",
        "tensor<2x5x2xf32>",
        """%e = tensor.empty() : tensor<2x5x2xf32>
        %r = linalg.transpose ins(%t : tensor<2x2x5xf32>) outs(%e : tensor<2x5x2xf32>) permutation = [1, 2, 0]""",
        [(GRID.reshape(2, 2, 5),)],
    ),
    "matmul_extends_signs_and_adds_to_its_output": (
        "%a: tensor<2x2xi8>, %c: tensor<2x2xi32>",
        "tensor<2x2xi32>",
        """%r = linalg.matmul ins(%a, %a : tensor<2x2xi8>, tensor<2x2xi8>) outs(%c : tensor<2x2xi32>)
          -> tensor<2x2xi32>""",
        [(np.array([[-128, 127], [-1, 100]], np.int8), np.array([[1, 2], [3, 4]], np.int32))],
    ),
    "loop_with_reversed_bounds_never_runs": (
        "%i: index, %j: index",
        "index",
        """%c3 = arith.constant 3 : index
        %r = scf.for %k = %i to %j step %c3 iter_args(%sum = %c1) -> index {
          %next = arith.addi %sum, %k : index
          scf.yield %next : index
        }""",
        [(5, 2), (2, 2), (-4, 6)],
    ),
    "reduction_of_negative_zeros": (
        "%v: vector<2xf32>",
        "f32",
        "%r = vector.reduction <add>, %v : vector<2xf32> into f32",
        [(np.array([-0.0, -0.0], np.float32),)],
    ),
    **{
        f"reduction_{kind}_of_a_nan": (
            "%v: vector<3xf32>",
            "f32",
            f"%r = vector.reduction <{kind}>, %v : vector<3xf32> into f32",
            [(np.array([-1.0, np.nan, -2.0], np.float32),)],
        )
        for kind in ("maximumf", "maxnumf")
    },
}


def source(name):
    arguments, result, ops, _ = CASES[name]
    constants = "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index\n%pad = arith.constant -9.0 : f32"
    return f"func.func @{name}({arguments}) -> {result} {{\n{constants}\n{ops}\nreturn %r : {result}\n}}\n"


@pytest.fixture(scope="module")
def judge():
    return real_mlir.Module("".join(map(source, CASES)))


@pytest.mark.parametrize("name", CASES)
def test_meaning(judge, name):
    program = parse_mlir(source(name))[name]
    for arguments in CASES[name][3]:
        ours, theirs = evaluate(program, *arguments), judge.run(name, *arguments)
        np.testing.assert_array_equal(ours, theirs, str(arguments), strict=True)
        assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(ours)].all()


def test_a_broken_in_bounds_promise_is_reported():
    text = source("read_past_the_end_gives_the_padding").replace(
        "%pad : tensor", "%pad {in_bounds = [true, true]} : tensor"
    )
    with pytest.raises(UndefinedBehaviorError, match="out of bounds"):
        evaluate(next(iter(parse_mlir(text).values())), GRID, 2)


def special_values(dtype):
    if dtype in FLOAT_BITS:
        values = [0.0, -0.0, 0.5, -0.5, 1.0, 1.5, -2.5, 0.1, 200.7, -3e4, np.inf, -np.inf, np.nan]
        return np.array(values).astype(numpy_dtype(dtype))
    if dtype == "i1":
        return np.array([False, True])
    limits = np.iinfo(numpy_dtype(dtype))
    return np.array([0, 1, -1, 2, -3, 7, -7, 100, limits.min, limits.max], numpy_dtype(dtype))


def scalar_ops(dtype):
    """Each (name, option) that takes operands of this type."""
    for name, described in FUNCTIONS.items():
        options = [""] if described.result == "same" else PREDICATES.get(name, BITS)
        for option in options if name != "select" else ():
            try:
                arith(name, *[creation.scalar("x", dtype)] * described.arity, option=option)
            except ValueError:
                continue
            yield name, option


def scalar_case(name, option, dtype, number):
    columns = list(map(np.ravel, np.meshgrid(*[special_values(dtype)] * FUNCTIONS[name].arity)))
    if name in DIVISIONS:
        lowest = columns[0] == (True if dtype == "i1" else np.iinfo(columns[0].dtype).min)
        defined = (columns[1] != 0) & ~(lowest & (columns[1] == np.array(-1).astype(columns[1].dtype)))
        columns = [column[defined] for column in columns]
    inputs = [creation.tensor(f"x{n}", column.shape, dtype) for n, column in enumerate(columns)]
    result = pointwise.elementwise(lambda *elements: arith(name, *elements, option=option), *inputs)
    return function(inputs, [result], f"{name}_{option}_{number}"), columns


@pytest.mark.parametrize("dtype", ["f32", "f64", "f16", "bf16", "i1", "i8", "i64", "index"])
def test_every_scalar_op_on_special_values(dtype):
    cases = {key: scalar_case(*key, dtype, number) for number, key in enumerate(scalar_ops(dtype))}
    module = real_mlir.Module("".join(to_mlir(program) for program, _ in cases.values()))
    wrong = []
    for (name, option), (program, columns) in cases.items():
        (ours,), theirs = evaluate_arrays(program, columns), module.run(program.name, *columns)
        if program.results[0].dtype in INTEGER_BITS:
            agree = ours.data == theirs.astype(ours.data.dtype)  # MLIR's integers have no sign
        else:
            with np.errstate(invalid="ignore"):
                a, b = ours.data.astype(np.float64), theirs.astype(np.float64)
            agree = (a == b) & ((np.signbit(a) == np.signbit(b)) | (name in LOSE_ZERO_SIGNS)) | np.isnan(a) & np.isnan(
                b
            )
            if name in ROUNDED:
                agree |= (a != b) & np.isclose(a, b, rtol={16: 5e-2, 32: 1e-6, 64: 1e-14}[BITS[dtype]], atol=0)
        if (bad := ~(agree | ours.undefined)).any():
            wrong.append((name, option, [column[bad][:3] for column in columns], ours.data[bad][:3], theirs[bad][:3]))
    assert not wrong, "\n".join(map(str, wrong))


def test_maximumf_and_minimumf_order_the_zeros_as_mlir_folds_them():
    for name, order in itertools.product(("maximumf", "minimumf"), (("0.0", "-0.0"), ("-0.0", "0.0"))):
        constants = "".join(f"%c{number} = arith.constant {zero} : f32\n" for number, zero in enumerate(order))
        text = f"func.func @f() -> f32 {{\n{constants}%r = arith.{name} %c0, %c1 : f32\nreturn %r : f32\n}}"
        assert np.signbit(evaluate(parse_mlir(text)["f"])) == ("-0.0" in real_mlir.opt(text, "--canonicalize"))
