"""Runs NEON code under QEMU. It needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross."""

import ast
import functools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from eqsat_tensor.codegen.llvm import emit_llvm
from eqsat_tensor.runtime.machine import translate

QEMU, GCC, LINKER = "qemu-aarch64", "aarch64-linux-gnu-gcc", "aarch64-linux-gnu-ld"
LIBRARIES = Path("/usr/aarch64-linux-gnu")
AVAILABLE = all(map(shutil.which, (QEMU, GCC, LINKER))) and (LIBRARIES / "include").is_dir()
SECONDS = 120


def _call(*words, given=None):
    done = subprocess.run(words, input=given, capture_output=True, timeout=SECONDS)
    if done.returncode:
        raise RuntimeError(f"{words[0]} ended with status {done.returncode}: {done.stderr.decode()}")
    return done.stdout


@functools.cache
def _workplace():
    """A temporary folder that holds the launcher."""
    folder, source = tempfile.TemporaryDirectory(), Path(__file__).with_name("launcher.c")
    _call(GCC, source, "-rdynamic", "-Wl,--no-as-needed", "-lm", "-o", Path(folder.name, "launcher"))
    return folder


def linked(program, target):
    """A function of the inputs, arrays like the results, and each size's value by its name. It holds good until the
    next program is linked."""
    text, folder = emit_llvm(program, target), Path(_workplace().name)
    (folder / "kernel.o").write_bytes(translate(text, target.isa))
    _call(LINKER, "-shared", folder / "kernel.o", "-o", folder / "kernel.so")
    names, slots = ast.literal_eval(re.search("; sizes: (.*)", text)[1]), int(re.search(r"; scratch: (\d+)", text)[1])

    def run(inputs, shaped, size):
        fields = [slots, len(names), len(inputs), len(shaped), *map(size, names)]
        fields += [field for array in map(np.asarray, inputs) for field in (array.nbytes, array)]
        fields += [array.nbytes for array in shaped]
        given = b"".join(np.asarray(field).tobytes() for field in fields)
        output = _call(QEMU, "-L", LIBRARIES, folder / "launcher", folder / "kernel.so", given=given)
        starts = np.cumsum([0, *(array.nbytes for array in shaped)])
        return tuple(np.ndarray(array.shape, array.dtype, output, start) for array, start in zip(shaped, starts))

    return run


def emulated(case, program, target):
    run = linked(program, target)
    return lambda trial: run(
        case.arguments(trial),
        [result.written for result in case.expected(trial)],
        lambda name: trial.value(case.symbols[name]),
    )
