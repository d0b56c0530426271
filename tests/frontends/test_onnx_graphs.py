"""ONNX graphs: operators, sizes, functions, control flow and errors."""

import random

import numpy as np
import onnx
import onnx_cases
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import eqsat_tensor as et
from eqsat_tensor.ir.term import walk


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("f4")


def agrees(model, *calls, compiled=False):
    """With ONNX's reference evaluator, on each list of arguments."""
    program = et.from_onnx(model)
    kernel = et.compile(et.optimize(program).program) if compiled else lambda *given: et.evaluate(program, *given)
    for arguments in calls:
        feeds = {declared.name: argument for declared, argument in zip(model.graph.input, arguments)}
        got, expected = kernel(*arguments), ReferenceEvaluator(model).run(None, feeds)
        for ours, theirs in zip(got if isinstance(got, tuple) else [got], expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)
    return program


@pytest.mark.parametrize(("way", "count"), [("interpreted", 150), ("symbolic", 100), ("compiled", 10)])
def test_a_sample_of_onnxs_own_cases(way, count):
    judged = {
        case.name: onnx_cases.judge(case, way, most_terms=12)
        for case in random.Random(way).sample(onnx_cases.all_cases(), count)
    }
    assert not {name: error for name, (verdict, error) in judged.items() if verdict == onnx_cases.WRONG}
    assert sum(verdict == onnx_cases.PASSED for verdict, _ in judged.values()) > count / 4


def test_shape_arithmetic_leaves_no_ops():
    model = parse("""g (float[b, s, 6] x) => (float[] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[2] minus = {-1, -1}, float half = {0.5}> {
        shape = Shape(x)
        front = Slice(shape, zero, two)
        rows = ReduceProd(front)
        width = Gather(shape, two)
        real = Cast <to = 1> (width)
        halved = Mul(real, half)
        whole = Cast <to = 7> (halved)
        twice = Mul(rows, two)
        target = Concat <axis = 0> (twice, whole)
        unset = Equal(target, minus)
        chosen = Where(unset, one, target)
        y = Reshape(x, chosen)
    }""")
    program = agrees(model, [normal(2, 5, 6)], [normal(1, 1, 6)])
    assert {term.op.name for term in walk(program.roots)} == {"input", "collapse", "expand"}
    assert str(program.results[0].type) == "tensor<[2 * (b * s)]x3xf32>"


def test_a_size_is_scaled_in_floats():
    model = parse("""g (float[n] x) => (int64[] y) <float scale = {1.5}, int64 zero = {0}, int64 one = {1}> {
        size = Size(x)
        real = Cast <to = 1> (size)
        scaled = Mul(real, scale)
        rounded = Floor(scaled)
        count = Cast <to = 7> (rounded)
        y = Range(zero, count, one)
    }""")
    assert str(agrees(model, [normal(5)], [normal(0)]).results[0].shape[0]) == "((3 * n) // 2)"


def test_a_scale_means_the_fraction_that_it_was_rounded_from():
    model = parse('g (float[n] x) => (float[] y) <float[1] scale = {0.7}> { y = Resize(x, "", scale) }')
    assert et.evaluate(et.from_onnx(model), normal(10)).shape == (7,)


def test_shapes_may_depend_on_data():
    model = parse("""g (float[12] x, int64[2] shape, int64[1] start) => (float[] y) <int64[1] end = {99}> {
        matrix = Reshape(x, shape)
        part = Slice(matrix, start, end)
        y = Exp(part)
    }""")
    calls = [[normal(12), np.array(shape), np.array([start])] for shape, start in (([3, -1], 1), ([6, 2], -2))]
    agrees(model, *calls, compiled=True)


def test_what_a_model_needs_of_its_sizes_becomes_facts():
    model = parse("""g (float[past] old, float[length] new, float[total] mask, float[?] other) => (float[] y, float[] z)
        <float[4] table = {1, 2, 3, 4}, int64[1] zero = {0}> {
        joined = Concat <axis = 0> (old, new)
        y = Mul(joined, mask)
        length = Shape(new)
        positions = Slice(table, zero, length)
        z = Sum(new, positions, other)
    }""")
    program = agrees(model, [normal(0), normal(4), normal(4), normal(4)])
    assert [str(term.shape[0]) for term in program.inputs] == ["past", "length", "length + past", "length"]
    with pytest.raises(et.ArgumentError, match="at most 4"):
        et.evaluate(program, normal(0), normal(5), normal(5), normal(5))


def test_a_dimension_named_like_an_expression_is_its_own_size():
    model = parse("""g (float[a] x, float[b] y, float[c] z) => (float[] first, float[] second) {
        joined = Concat <axis = 0> (x, y)
        first = Exp(joined)
        second = Exp(z)
    }""")
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "a + b"
    agrees(model, [normal(2), normal(3), normal(7)], compiled=True)


def test_functions_take_attributes_and_call_others():
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    model = parse(f"""g (float[n] x) => (float[n] y) {{ h = local.twice <slope = 0.5> (x) y = local.leak(h) }}
        {header} leak <alpha: float = 0.25> (x) => (y) {{ y = LeakyRelu <alpha: float = @alpha> (x) }}
        {header} twice <slope> (x) => (y) {{
            h = local.leak <alpha: float = @slope> (x)
            y = local.leak <alpha: float = @slope> (h)
        }}""")
    np.testing.assert_array_equal(et.evaluate(et.from_onnx(model), np.array([-16, 3], "f4")), [-1, 3])


def test_nodes_may_be_out_of_order():
    program = et.from_onnx(parse("g (float[2] x) => (float[2] y) { y = Neg(h) h = Abs(x) }"))
    np.testing.assert_array_equal(et.evaluate(program, np.array([-1, 2], "f4")), [-1, -2])


@pytest.mark.parametrize(("length", "branches"), [("1", 0), ("n", 1)])
def test_a_branch_on_a_size(length, branches):
    model = parse(f"""g (float[{length}] x) => (float[] y) <int64 one = {{1}}> {{
        size = Size(x)
        single = Equal(size, one)
        y = If(single) <
            then_branch = a () => (float[] twice) {{ twice = Concat <axis = 0> (x, x) }},
            else_branch = b () => (float[] negated) {{ negated = Neg(x) }}>
    }}""")
    program = agrees(model, [normal(1)], *[[normal(3)]] * branches)
    assert sum(term.op.name == "if" for term in walk(program.roots)) == branches


def test_a_loop_that_data_ends():
    model = parse("""g (float[2] x, int64 most) => (float[2] y) <bool yes = {1}, float limit = {20}> {
        y = Loop(most, yes, x) <body = b (int64 i, bool go, float[2] old) => (bool more, float[2] new) {
            new = Add(old, old)
            total = ReduceSum <keepdims = 0> (new)
            more = Less(total, limit)
        }>
    }""")
    agrees(model, *([np.array([1, 2], "f4"), np.array(most)] for most in (0, 2, 100)), compiled=True)


def test_a_recurrence_stops_at_each_length():
    text = """g (float[s, b, 2] x, float[2, 12, 2] w, float[2, 12, 3] r, int32[b] lengths) => (float[] y, float[] h) {
        y, h = LSTM <hidden_size = 3, direction = "bidirectional"> (x, w, r, "", lengths)
    }"""
    program, x, weights = et.from_onnx(parse(text)), normal(4, 2, 2), (normal(2, 12, 2), normal(2, 12, 3))
    every, last = et.evaluate(program, x, *weights, np.array([4, 2], "i4"))
    short, short_last = et.evaluate(program, x[:2, 1:], *weights, np.array([2], "i4"))
    np.testing.assert_array_equal(every[:, :, 1:], np.concatenate([short, np.zeros_like(short)]))
    np.testing.assert_array_equal(last[:, 1:], short_last)


def test_four_bit_weights_in_blocks():
    model = parse(
        """g (float[2, 5] x) => (float[] y) <float[3, 2] scale = {0.5, 1, 2, 3, 0.25, 4}, float step = {0.3}> {
        weight = DequantizeLinear <axis = 0, block_size = 2> (packed, scale)
        narrow = QuantizeLinear <output_dtype = 22> (x, step)
        rounded = DequantizeLinear(narrow, step)
        y = MatMul(rounded, weight)
    }""",
        opset=21,
    )
    model.graph.initializer.append(helper.make_tensor("packed", TensorProto.INT4, [5, 2], range(-8, 2)))
    agrees(model, [normal(2, 5) * 2])


def test_one_error_names_every_bad_node():
    model = parse("""g (float[2, 2] x, bool c, string[1] words) => (float[] y) {
        [first] a = local.Mystery(x)
        [fine] b = Neg(a)
        [second] d = Det(b)
        [short] e = Add(x)
        [lost] f = Neg(nowhere)
        [misfit] h = Transpose <perm = [0, 2]> (x)
        y = If(c) <then_branch = t () => (float[] u) { [inner] u = NonZero(d) }, else_branch = o () => (float[] e) {}>
    }""")
    with pytest.raises(et.ParseError) as raised:
        et.from_onnx(model)
    message = str(raised.value)
    assert all(f"'{name}'" in message for name in ("words", "first", "second", "short", "lost", "misfit", "inner"))
    assert "'fine'" not in message


def test_a_function_that_calls_itself_is_refused():
    model = parse("""g (float[2] x) => (float[2] y) { y = local.f(x) }
        <domain: "local", opset_import: ["local": 1]> f (x) => (y) { h = local.f(x) y = local.f(h) }""")
    with pytest.raises(et.ParseError, match="calls itself"):
        et.from_onnx(model)
