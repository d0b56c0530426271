"""Runs programs under Triton's interpreter. That must be chosen before Triton is imported, so it takes a process.

With TRITON_INTERPRET=0, they run on the GPU.
"""

import multiprocessing
import os
import warnings
from contextlib import contextmanager

import eqsat_tensor as et


@contextmanager
def start():
    """Gives `call(function, *arguments)`, for the functions below."""
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    process = context.Process(target=_serve, args=(far,), daemon=True)
    process.start()
    far.close()

    def call(*job):
        near.send(job)
        outcome = near.recv()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    try:
        yield call
    finally:
        process.terminate()


def _serve(pipe):
    os.environ.setdefault("TRITON_INTERPRET", "1")
    warnings.simplefilter("ignore")
    while True:
        function, *arguments = pipe.recv()
        try:
            pipe.send(function(*arguments))
        except Exception as error:
            pipe.send(error)


def run(program, *arguments):
    return et.compile(program, "h100")(*arguments)


def run_all(programs, *arguments):
    """With all the functions alive at once."""
    return [function(*arguments) for function in [et.compile(program, "h100") for program in programs]]


def run_updating(program, updates, *arrays):
    """The results, the arguments afterwards, and the launcher's text. Arguments of two axes are passed transposed."""
    import torch

    function = et.compile(program, "h100", updates=updates)
    given = [torch.tensor(each.T.copy()).T if each.ndim == 2 else torch.tensor(each) for each in arrays]
    return [each.numpy() for each in function(*given)], [each.numpy() for each in given], function.source


def run_file(path, *arguments):
    import runpy

    import torch

    return runpy.run_path(path)["main"](*map(torch.from_numpy, arguments)).numpy()


def run_on_torch(program, *arguments):
    """With each array as a transposed view of a torch tensor. Also gives the arguments as they are afterwards."""
    import torch

    tensors = [torch.from_numpy(argument.T.copy()).permute(*range(argument.ndim)[::-1]) for argument in arguments]
    return run(program, *tensors).numpy(), [tensor.numpy() for tensor in tensors]


def run_script(path, *words):
    """As `python path words`, where the optimizer and its solvers cannot be imported."""
    import runpy
    import sys
    from unittest import mock

    barred = {name: None for name in sys.modules if name.partition(".")[0] == "eqsat_tensor"}
    with mock.patch.object(sys, "argv", [path, *words]):
        saved = {name: sys.modules.get(name) for name in (*barred, "egglog", "z3")}
        sys.modules.update(dict.fromkeys(saved))
        try:
            runpy.run_path(path, run_name="__main__")
        except SystemExit as stop:
            return stop.code
        finally:
            for name, module in saved.items():
                sys.modules.pop(name) if module is None else sys.modules.update({name: module})


def refusals_of_gradients(path):
    """What the function and its saved file say to inputs that autograd follows, and their results when it does not."""
    import runpy

    import torch
    from torch.autograd import forward_ad

    compiled = et.compile(et.tensor("w", (4,)) * et.scalar("scale"), "h100")
    compiled.save(path)
    plain, learnt, said = torch.ones(4), torch.ones(4, requires_grad=True), []
    for function in (compiled, runpy.run_path(path)["main"]):
        with forward_ad.dual_level():
            for arguments in [(2.0, learnt), (learnt.sum(), plain), (2.0, forward_ad.make_dual(plain, plain))]:
                try:
                    said.append(function(*arguments))
                except ValueError as error:
                    said.append(f"{type(error).__name__}: {error}")
        with torch.no_grad():
            said.append(function(2.0, learnt).tolist())
    return said


def left_after_dropping(source, function=None, *arguments):
    """What remains of an emitted file that was loaded twice, run if a function is named, and dropped."""
    import gc
    import linecache
    import weakref

    import torch

    from eqsat_tensor.codegen.triton.loading import load_module

    first, second = load_module(source), load_module(source)
    del first
    gc.collect()
    if function is not None:
        getattr(second, function)(*map(torch.from_numpy, arguments))
    file, helper = second.__file__, weakref.ref(second.checked)
    del second
    gc.collect()
    return [part for part, left in {"its text": file in linecache.cache, "its code": helper()}.items() if left]


def error_of_compiled_layer():
    """Of `torch.compile`, for two lengths. The layer's input is transposed, and it writes to a cache."""
    import torch

    linear = torch.nn.Linear(16, 16)

    def layer(x, cache):
        y = linear(x).softmax(-1)
        cache[1] = y[0]
        return y

    fast, errors = torch.compile(layer, backend="eqsat", options={"target": "h100", "fallback": False}), []
    for length in (5, 9):
        x, caches = torch.randn(16, length).t(), torch.zeros(2, 3, 16).unbind()
        torch._dynamo.mark_dynamic(x, 0)
        with torch.no_grad():
            errors += [fast(x, caches[0]) - layer(x, caches[1]), caches[0] - caches[1]]
    return max(float(each.abs().max()) for each in errors)
