"""Sending work to other processes: pickling that takes users' closures and rules, and a pool of local workers.

Unlike `ProcessPoolExecutor`, the pool does not run the caller's script again, and it outlives a worker that crashes.
"""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

import cloudpickle  # type: ignore[import-untyped]

from eqsat_tensor.errors import Error
from eqsat_tensor.lab.plugins import MODULE_PREFIX
from eqsat_tensor.programs import serial
from eqsat_tensor.programs.rule import Rule
from eqsat_tensor.search.options import shipped_rules

T = TypeVar("T")


def _shipped_rule(name: str) -> Rule:
    return next(rule for rule in shipped_rules() if rule.name == name)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Shipped rules, ops and index expressions are compared by identity, so each process must use its own."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Rule) and value in shipped_rules():
            return _shipped_rule, (value.name,)
        return serial.interned(value) or super().reducer_override(value)


def pack(value: object) -> bytes:
    for name, module in list(sys.modules.items()):
        if name.startswith(MODULE_PREFIX):
            cloudpickle.register_pickle_by_value(module)
    stream = io.BytesIO()
    _Pickler(stream).dump(value)
    return stream.getvalue()


class LocalProcesses(Executor):
    """Shutting down kills the workers, so wait for the futures first."""

    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count)
        self._workers: dict[int, subprocess.Popen[bytes]] = {}
        self._lock = threading.Lock()
        self._closed = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return self._threads.submit(self._call, pickle.dumps((fn, args, kwargs)))

    def _call(self, request: bytes) -> Any:
        thread = threading.get_ident()
        with self._lock:
            if self._closed:
                raise Error("the pool is shut down")
            if thread not in self._workers:
                self._workers[thread] = subprocess.Popen(
                    [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                    start_new_session=True,  # Ctrl-C is the parent's to handle
                )
            worker = self._workers[thread]
        assert worker.stdin and worker.stdout
        try:
            worker.stdin.write(request)
            worker.stdin.flush()
            return pickle.load(worker.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            with self._lock:
                del self._workers[thread]
            with contextlib.suppress(OSError), worker:
                pass
            status = worker.wait()
            problem = f"ended with status {status}" if status else f"gave no readable answer: {error}"
            raise Error(f"the worker process {problem}") from None

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._closed = True
            for worker in self._workers.values():
                worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers.values():
            with contextlib.suppress(OSError), worker:
                pass


def serve() -> None:
    """Answer calls until standard input ends. What they print goes to standard error."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            function, args, kwargs = pickle.load(sys.stdin.buffer)
            answer = function(*args, **kwargs)
            sys.stdout.flush()
            pickle.dump(answer, answers)
            answers.flush()
    os._exit(0)
