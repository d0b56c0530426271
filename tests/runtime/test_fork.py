"""A forked child can compile and run kernels, whatever the parent's other threads were doing."""

import subprocess
import sys

SCRIPT = """
import os, signal, threading
import numpy as np
import eqsat_tensor as et
from eqsat_tensor.ir import term
from eqsat_tensor.prove import conditions

cpu, n = et.target("cpu", threads=3), et.size("n")
x, data = et.tensor("x", (n, 4)), np.ones((50_000, 4), "f4")

def scaled(factor):
    row = lambda i, out: et.insert_slice(et.extract_slice(x, [i, 0], [1, 4]) * float(factor), out, [i, 0])
    return et.compile(et.forall([n], et.empty((n, 4)), row), cpu)

def child(number):
    signal.alarm(60)  # a hang ends as a failure
    right = (inherited(data) == 2).all() and (scaled(number)(data) == number).all()
    os._exit(int(not (right and conditions.implies([n >= number + 2], n >= number + 1))))

def fork_and_wait(number):
    if os.fork() == 0:
        child(number)
    assert os.wait()[1] == 0

def repeat(work):
    while not done.is_set():
        work()

def hold_locks():
    with term._TERMS._lock.held, conditions._LOCK.held:
        holding.set()
        done.wait()

inherited, done, holding = scaled(2), threading.Event(), threading.Event()
assert "3 threads" in repr(inherited) and (inherited(data) == 2).all()
assert conditions.implies([n >= 1], n * 2 >= 2)
works = [lambda: inherited(data), lambda: scaled(3)]
busy = [threading.Thread(target=repeat, args=[work], daemon=True) for work in works]
for thread in busy:
    thread.start()
for number in range(4, 8):
    fork_and_wait(number)
done.set()
for thread in busy:
    thread.join()
done.clear()
threading.Thread(target=hold_locks, daemon=True).start()
holding.wait()
fork_and_wait(9)
done.set()
"""


def test_a_child_forked_amid_compiling_and_running_threads_does_both(monkeypatch):
    monkeypatch.setenv("EQSAT_TENSOR_CACHE", "off")
    subprocess.run([sys.executable, "-W", "ignore", "-c", SCRIPT], check=True, timeout=300)
