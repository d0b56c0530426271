"""Starts egglog e-graphs, in a forked child too.

egglog starts its worker threads when it is loaded, and a forked child inherits none of them. With a single worker,
egglog runs rules on the calling thread, but dropping an e-graph still waits for the worker, in a child for ever. So a
child never drops its first few e-graphs. If it goes on searching, it loads a copy of egglog, which starts a worker.
"""

from __future__ import annotations

import ctypes
import importlib.util
import multiprocessing
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from egglog.bindings import EGraph

_WORKERS = "RAYON_NUM_THREADS"
_MOST_KEPT = 32  # a small e-graph holds 6 MB, so by then they weigh as much as a copy of the library


@contextmanager
def _one_worker() -> Iterator[None]:
    """For loading egglog. The variable also steers other Rust libraries, so the user's value is put back."""
    before, os.environ[_WORKERS] = os.environ.get(_WORKERS), "1"
    try:
        yield
    finally:
        del os.environ[_WORKERS]
        os.environ.update({} if before is None else {_WORKERS: before})


def _import_bindings() -> Any:
    from egglog import bindings

    return bindings


class _Engine:
    def __init__(self) -> None:
        inherited = "egglog" in sys.modules and multiprocessing.parent_process() is not None
        # egglog keeps the frames that import it. This thread's would hold the first search and its callers for good.
        with _one_worker(), ThreadPoolExecutor(1) as thread:
            bindings = thread.submit(_import_bindings).result()
        self._name, self._file = bindings.__name__, bindings.__file__
        self._bindings: Any = bindings
        self._home = None if inherited else os.getpid()  # the process that has the worker
        self._kept = 0

    def start(self) -> EGraph:
        """An empty e-graph. Only the thread that started it may use it or drop it."""
        if self._home != os.getpid() and self._kept == _MOST_KEPT:
            with suppress(OSError, ImportError):  # a full or non-executable folder costs only memory
                self._load_copy()
        egraph: EGraph = self._bindings.EGraph()
        if self._home != os.getpid():
            self._kept += 1
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(egraph))  # a list of them would be dropped at exit
        return egraph

    def _load_copy(self) -> None:
        """The system loads each file once, so a second load needs a second file."""
        with tempfile.TemporaryDirectory() as folder, _one_worker():
            spec = importlib.util.spec_from_file_location(self._name, shutil.copy(self._file, folder))
            assert spec is not None and spec.loader is not None
            copy = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(copy)
        self._bindings, self._home, self._kept = copy, os.getpid(), 0


start = _Engine().start
