"""ONNX's own operator cases, from the installed package, and how ours are judged against them."""

import copy
import functools
import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import eqsat_tensor as et

PASSED, AS_REFERENCE, REFUSED, WRONG = "passed", "as the reference", "refused", "wrong"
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


def _with_constants(model, inputs, is_constant):
    model, rest = copy.deepcopy(model), []
    for declared, value in zip(model.graph.input, inputs):
        if is_constant(value):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
        else:
            rest.append(value)
    return model, rest


def _is_small(value):
    return isinstance(value, np.ndarray | np.generic) and value.ndim <= 1 and value.dtype.kind in "ifb"


def _read(case, inputs):
    """The first input stays one. Of the others, integer settings are constants, and if need be all short lists."""
    for is_fixed in (_is_setting, _is_small):
        model, rest = _with_constants(case.model, inputs, lambda v, fix=is_fixed: v is not inputs[0] and fix(v))
        try:
            return et.from_onnx(model), rest
        except et.UnsupportedError as error:
            if is_fixed is _is_small or "must be constant" not in str(error):
                raise
    raise AssertionError


def _compare(case, got, expected):
    for ours, theirs in zip(got if isinstance(got, tuple) else [got], expected, strict=True):
        theirs = np.asarray(_array(theirs))
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), (ours.dtype, ours.shape, theirs.shape)
        if theirs.dtype.kind in "iub":
            np.testing.assert_array_equal(ours, theirs)
        else:
            rtol = max(case.rtol, _TWO_ULPS.get(theirs.dtype.name, 0))
            np.testing.assert_allclose(ours.astype("f8"), theirs.astype("f8"), rtol=rtol, atol=case.atol)


def _verdict(case, compiled):
    ((inputs, expected),) = case.data_sets
    inputs = [_array(each) for each in inputs]
    try:
        program, arguments = _read(case, inputs)
    except et.UnsupportedError as error:
        return REFUSED, str(error)
    run = et.compile(et.optimize(program).program) if compiled else functools.partial(et.evaluate, program)
    got = run(*map(np.asarray, arguments))
    try:
        _compare(case, got, expected)
    except AssertionError as error:
        feeds = {declared.name: value for declared, value in zip(case.model.graph.input, inputs)}
        _compare(case, got, ReferenceEvaluator(case.model).run(None, feeds))
        return AS_REFERENCE, str(error)
    return PASSED, ""


def judge(case, compiled):
    """The verdict, and the error behind any but a pass. A crash counts as wrong.

    Some cases expect more accuracy than their graph has when it is run as written, even by ONNX's reference evaluator.
    """
    try:
        return _verdict(case, compiled)
    except Exception as error:
        return WRONG, f"{type(error).__name__}: {error}"
