"""ONNX's own operator cases, from the installed package, and how ours are judged against them."""

import copy
import functools
import math
import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import eqsat_tensor as et
from eqsat_tensor.ir.term import count_terms

PASSED, AS_REFERENCE, REFUSED, WRONG = "passed", "as the reference", "refused", "wrong"
LEFT_OUT = "not run"  # for its size, since a search takes a while
WAYS = ("interpreted", "symbolic", "compiled")
_TWO_ULPS = {"float16": 2**-9, "bfloat16": 2**-6}


@functools.cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _is_setting(value):
    """Shapes, axes and the like are integers of at most one axis."""
    return isinstance(value, np.ndarray | np.generic) and value.dtype == np.int64 and value.ndim <= 1


def _is_list(value):
    return isinstance(value, np.ndarray | np.generic) and value.ndim <= 1 and value.dtype.kind in "ifb"


def _with_constants(model, inputs, is_constant):
    """The first input stays one."""
    model, rest = copy.deepcopy(model), inputs[:1]
    for declared, value in zip(model.graph.input[1:], inputs[1:]):
        if is_constant(value):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
        else:
            rest.append(value)
    return model, rest


def _with_names(model):
    """Each dimension over 1 of an input gets a name of its own."""
    model = copy.deepcopy(model)
    for number, declared in enumerate(model.graph.input):
        for axis, dimension in enumerate(declared.type.tensor_type.shape.dim):
            if dimension.dim_value > 1:
                dimension.dim_param = f"n{number}_{axis}"
    return model


def _read(model, inputs):
    """Integer settings are constants; and if that is not enough, all short lists."""
    fixed, rest = _with_constants(model, inputs, _is_setting)
    try:
        return et.from_onnx(fixed), rest
    except et.UnsupportedError as error:
        if "must be constant" not in str(error):
            raise
    fixed, rest = _with_constants(model, inputs, _is_list)
    return et.from_onnx(fixed), rest


def _compare(case, got, expected):
    for ours, theirs in zip(got if isinstance(got, tuple) else [got], expected, strict=True):
        theirs = np.asarray(_array(theirs))
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), (ours.dtype, ours.shape, theirs.shape)
        if theirs.dtype.kind in "iub":
            np.testing.assert_array_equal(ours, theirs)
        else:
            rtol = max(case.rtol, _TWO_ULPS.get(theirs.dtype.name, 0))
            np.testing.assert_allclose(ours.astype("f8"), theirs.astype("f8"), rtol=rtol, atol=case.atol)


def _verdict(case, way, most_terms):
    ((inputs, expected),) = case.data_sets
    inputs = [_array(each) for each in inputs]
    try:
        program, arguments = _read(_with_names(case.model) if way == "symbolic" else case.model, inputs)
    except et.UnsupportedError as error:
        return REFUSED, str(error)
    if way == "compiled" and count_terms(program.roots) > most_terms:
        return LEFT_OUT, ""
    run = et.compile(et.optimize(program).program) if way == "compiled" else functools.partial(et.evaluate, program)
    try:
        got = run(*map(np.asarray, arguments))
    except et.UndefinedBehaviorError as error:
        if way == "symbolic" and "another shape" in str(error):  # a symbolic size does not broadcast
            return REFUSED, str(error)
        raise
    try:
        _compare(case, got, expected)
    except AssertionError as error:
        feeds = {declared.name: value for declared, value in zip(case.model.graph.input, inputs)}
        _compare(case, got, ReferenceEvaluator(case.model).run(None, feeds))
        return AS_REFERENCE, str(error)
    return PASSED, ""


def judge(case, way, most_terms=math.inf):
    """The verdict in one of the `WAYS`, and the error behind any but a pass. A crash counts as wrong.

    Some cases expect more accuracy than their graph has when it is run as written, even by ONNX's reference evaluator.
    """
    try:
        return _verdict(case, way, most_terms)
    except Exception as error:
        return WRONG, f"{type(error).__name__}: {error}"
