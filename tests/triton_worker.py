"""Runs programs under Triton's interpreter. That must be chosen before Triton is imported, so it takes a process."""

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
    os.environ["TRITON_INTERPRET"] = "1"
    warnings.simplefilter("ignore")
    while True:
        function, *arguments = pipe.recv()
        try:
            pipe.send(function(*arguments))
        except Exception as error:
            pipe.send(error)


def run(program, *arguments):
    return et.compile(program, "h100")(*arguments)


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
