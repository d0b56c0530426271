"""The prover in a process of its own, since HiGHS overruns its time limit and cannot be interrupted."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from functools import partial
from typing import IO

from eqsat_tensor.extract.graph import EGraph, Extraction


@dataclass
class SolverJob:
    """Graphs by number, each with a term to start from. The deadline is on the monotonic clock, which is shared."""

    graphs: dict[int, tuple[EGraph, Extraction]]
    deadline: float
    most_branches: int | None


class Worker:
    """`reports` receives `(number, extraction)` pairs, the text of a failure if there is one, and at last None."""

    def __init__(self, job: SolverJob) -> None:
        self.reports: queue.Queue[tuple[int, Extraction] | str | None] = queue.Queue()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        self._listener = threading.Thread(target=self._listen, args=(pickle.dumps(job),), daemon=True)
        self._listener.start()

    def _listen(self, job: bytes) -> None:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            self._process.stdin.write(job)
            self._process.stdin.flush()
            while True:
                self.reports.put(pickle.load(self._process.stdout))
        if self._process.wait():
            self.reports.put(f"it ended with status {self._process.returncode}")
        self.reports.put(None)

    def close(self) -> None:
        self._process.kill()
        self._listener.join()
        with contextlib.suppress(OSError), self._process:
            pass


def serve() -> None:
    """Prove the graphs of the job on standard input, in order, each in its share of the time left."""
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    job: SolverJob = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    try:
        from eqsat_tensor.extract.prover import Prover

        provers = [Prover(graph, start, partial(_send, output, n)) for n, (graph, start) in job.graphs.items()]
        while provers and time.monotonic() < job.deadline:
            for done, prover in enumerate(provers):
                now = time.monotonic()
                prover.run(now + (job.deadline - now) / (len(provers) - done), job.most_branches)
            provers = [prover for prover in provers if not prover.best.optimal and job.deadline < now + 1e9]
    except Exception:
        pickle.dump(traceback.format_exc(), output)
        output.flush()
    os._exit(0)


def _send(output: IO[bytes], number: int, term: Extraction) -> None:
    pickle.dump((number, term), output)
    output.flush()


def _leave_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)
