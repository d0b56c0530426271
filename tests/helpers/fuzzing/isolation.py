"""Judging in a child process, so that a crash, a hang or a runaway allocation is a verdict like any other."""

import faulthandler
import importlib.util
import multiprocessing
import os
import resource
import signal

from fuzzing.judging import Verdict, judge

# A busy machine must not turn a slow program into a failure, so the limit is on processor time. A process that
# waits uses none, and is stopped after this many times as long.
PATIENCE = 20


def _serve(pipe, seconds, memory_bytes):
    os.environ["EQSAT_TENSOR_CACHE"] = "off"
    if all(map(importlib.util.find_spec, ("triton", "torch"))):
        os.environ.setdefault("TRITON_INTERPRET", "1")
    resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    faulthandler.enable()
    for stop in (signal.SIGPROF, signal.SIGALRM):
        faulthandler.register(stop, chain=True)
    while True:
        arguments, keywords = pipe.recv()
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.alarm(seconds * PATIENCE)
        verdict = judge(*arguments, **keywords)
        signal.alarm(0)
        pipe.send(verdict)


class IsolatedJudge:
    """Called as `judge` is. One child serves many calls, and is replaced when it dies."""

    def __init__(self, seconds=60, memory_bytes=4 * 10**9):
        self._limits, self._child = (seconds, memory_bytes), None

    def __call__(self, *arguments, **keywords):
        if self._child is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, far = context.Pipe()
            self._child = context.Process(target=_serve, args=(far, *self._limits), daemon=True)
            self._child.start()
            far.close()
        self._pipe.send((arguments, keywords))
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            self._child.join()
            status, self._child = self._child.exitcode, None
        kind = "timeout" if -status in (signal.SIGPROF, signal.SIGALRM) else "crash"
        return Verdict(kind, f"the process ended with {signal.Signals(-status).name if status < 0 else status}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._child is not None:
            self._child.kill()
            self._child.join()
