"""Runs OpInfo samples through AOTAutograd, our partitioner and a back end, and judges them against PyTorch."""

import warnings
from unittest import mock

import torch
from torch._functorch.aot_autograd import aot_function, make_boxed_func
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import eqsat_tensor as et
from eqsat_tensor.frontends.torch import running
from eqsat_tensor.frontends.torch.backend import runnable
from eqsat_tensor.frontends.torch.decompositions import decompositions
from eqsat_tensor.frontends.torch.partitions import Partition
from eqsat_tensor.frontends.torch.planning import plan_of
from eqsat_tensor.frontends.torch.settings import settings_of

CPU = torch.device("cpu")
# Their elements are arbitrary.
_UNINITIALIZED = ("empty", "new_empty", "resize_")
OPS = {op.full_name: op for op in op_db if not op.name.startswith(_UNINITIALIZED)}
TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
# What takes the place of `build`.
ENGINES = {
    "interpreter": lambda program, *_, **__: lambda *arguments: et.evaluate(program, *arguments),
    "compiler": lambda program, target, **_: et.compile(program, target),
    "optimizer": running.build,
}


def samples(op, dtype, limit=None):
    """At most `limit`, spread evenly."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = list(op.sample_inputs("cpu", dtype)) if dtype in op.supported_dtypes("cpu") else []
    return (
        every
        if limit is None or len(every) <= limit
        else [every[(2 * n + 1) * len(every) // (2 * limit)] for n in range(limit)]
    )


def _as_function(op, sample):
    """A function of the sample's tensors, and those tensors."""
    leaves, tree = tree_flatten((sample.input, sample.args, sample.kwargs), is_leaf=lambda x: isinstance(x, torch.Size))

    def function(*tensors):
        given = iter(tensors)
        first, args, kwargs = tree_unflatten([next(given) if torch.is_tensor(each) else each for each in leaves], tree)
        results = tree_leaves(op(first, *args, **kwargs))
        if op.name == "topk":  # which of equal elements is taken is left open
            axis = args[1] if len(args) > 1 else -1
            return [results[0], first.gather(axis, results[1])]
        return [each for each in results if torch.is_tensor(each)]

    return function, [each for each in leaves if torch.is_tensor(each)]


def _traced(function, tensors, dynamic):
    """The ATen graph's module, and a function that runs whatever is later put in the list."""
    found, implementation = [], []

    def keep(module, _):
        found.append(module)
        implementation.append(module)
        return make_boxed_func(lambda *arguments: implementation[0](*arguments))

    wrapper = aot_function(function, keep, decompositions=dict(decompositions()), dynamic=dynamic)
    wrapper(*tensors)
    return found[0], wrapper, implementation


def _compare(got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        tolerance = TOLERANCES.get(theirs.dtype, 0)
        scale = theirs.nan_to_num(0, 0, 0).abs().max().clamp(1, 100).item() if tolerance and theirs.numel() else 0
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def judge(op, sample, engine="interpreter", dynamic=False):
    """ "right"; or "refused" if an op is left to PyTorch; or "untraced" if PyTorch makes no graph of the sample, or one
    that differs from its own eager result. A wrong result raises."""
    function, tensors = _as_function(op, sample)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            wanted = function(*(each.clone() for each in tensors))
            module, wrapper, implementation = _traced(function, [each.clone() for each in tensors], dynamic)
        except Exception:
            return "untraced"
        partition = Partition(module.graph, CPU)
        if partition.refusals:
            return "refused"
        try:
            _compare(wrapper(*(each.clone() for each in tensors)), wanted)
        except Exception:
            return "untraced"
        with mock.patch.object(running, "build", ENGINES[engine]):
            implementation[0] = runnable(plan_of(partition), (), settings_of(None, CPU), CPU)
        _compare(wrapper(*(each.clone() for each in tensors)), wanted)
    return "right" if wanted else "untraced"
