"""ONNX Runtime as a peer: sessions at their best, and the CPU suite's formulas as ONNX graphs."""

import functools
import itertools
from types import SimpleNamespace

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def session(graph, arrays, threads):
    """A call. Its workers spin while it runs, and stop when it ends, so they do not slow whoever is timed next."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    made = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda: made.run(None, arrays)[0]


class Traced:
    """A value of a graph in the making. `made` gathers the nodes and the constants."""

    def __init__(self, name, made):
        self.name, self.made = name, made

    def op(self, kind, *others, **attributes):
        names = [self.name, *(each.name if isinstance(each, Traced) else self._constant(each) for each in others)]
        self.made.nodes.append(helper.make_node(kind, names, [f"v{next(self.made.numbers)}"], **attributes))
        return Traced(self.made.nodes[-1].output[0], self.made)

    def _constant(self, value):
        array = np.asarray(value, np.float32 if isinstance(value, float) else np.int64)
        self.made.constants.append(numpy_helper.from_array(array, f"c{next(self.made.numbers)}"))
        return self.made.constants[-1].name

    __add__ = __radd__ = functools.partialmethod(op, "Add")
    __mul__ = __rmul__ = functools.partialmethod(op, "Mul")
    __sub__ = functools.partialmethod(op, "Sub")
    __truediv__ = functools.partialmethod(op, "Div")
    __matmul__ = functools.partialmethod(op, "MatMul")
    T = property(lambda self: self.op("Transpose"))


def _conv2d(x, kernel, stride, padding):
    first, filters = x.op("Transpose", perm=[0, 3, 1, 2]), kernel.op("Transpose", perm=[3, 2, 0, 1])
    return first.op("Conv", filters, strides=[stride] * 2, pads=[padding] * 4).op("Transpose", perm=[0, 2, 3, 1])


def _unpack(x, shape, packed):
    rows = x.op("Transpose", perm=[0, 2, 1, 3]).op("Reshape", [packed[0] * packed[2], -1])
    return rows.op("Slice", [0, 0], shape)


# The fused operators that an exporter would write.
_BY_HAND = {
    "layer norm": lambda x, scale, shift: x.op("LayerNormalization", scale, shift),
    "bias relu": lambda a, b, bias: a.op("Gemm", b, bias).op("Relu"),
    "mlp gelu": lambda x, up, first, down, second: x.op("Gemm", up, first).op("Gelu").op("Gemm", down, second),
}


def _traced_call(formula, arguments, threads):
    made, arrays = (
        SimpleNamespace(nodes=[], constants=[], numbers=itertools.count()),
        {f"x{n}": x for n, x in enumerate(arguments)},
    )
    result = formula(*(Traced(name, made) for name in arrays))
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name, x in arrays.items()]
    outputs = [helper.make_tensor_value_info(result.name, TensorProto.FLOAT, None)]
    return session(helper.make_graph(made.nodes, "case", inputs, outputs, made.constants), arrays, threads)


def onnx_runtime_ways(name, case, arguments, threads):
    namespace = SimpleNamespace(
        maximum=lambda x, least: x.op("Max", least),
        sqrt=lambda x: x.op("Sqrt"),
        erf=lambda x: x.op("Erf"),
        mean=lambda x, axis, keepdims: x.op("ReduceMean", [axis], keepdims=keepdims),
        softmax=lambda x: x.op("Softmax"),
        transpose=lambda x: x.T,
        conv2d=_conv2d,
        unpack=functools.partial(_unpack, packed=arguments[0].shape),
    )
    formulas = {"formula": functools.partial(case.formula, namespace)}
    formulas |= {f"fused {key}": formula for key, formula in _BY_HAND.items() if name.startswith(key)}
    return {way: _traced_call(formula, arguments, threads) for way, formula in formulas.items()}
