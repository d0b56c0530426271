"""Helpers for tests of native code."""

import ctypes
import mmap

import cpus
import numpy as np

from eqsat_tensor.builders import creation
from eqsat_tensor.codegen.llvm import compile_program
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ops import control, leaves, slices, transfers
from eqsat_tensor.ops.body import trace
from eqsat_tensor.ops.scalars import multiply_add
from eqsat_tensor.ops.structured import maps_of, projection, structured
from eqsat_tensor.programs.evaluation import evaluate
from eqsat_tensor.targets import target

CPU = target(cpus.CPU, isa=cpus.ISAS[0])


def assert_same(got, expected, note=""):
    """Equal types, shapes and bits. Any NaN stands for any other."""
    got, expected = (value if isinstance(value, tuple) else (value,) for value in (got, expected))
    for one, other in zip(got, expected, strict=True):
        assert type(one) is type(other), note
        one, other = np.asarray(one), np.asarray(other)
        assert (one.dtype, one.shape) == (other.dtype, other.shape), note
        with np.errstate(invalid="ignore"):
            differs = (one.view(f"u{one.itemsize}") != other.view(f"u{one.itemsize}")) & (
                (one == one) | (other == other)
            )
        assert not differs.any(), (
            f"{one[differs]} for {other[differs]} at {np.argwhere(differs)[:5].tolist()} in {note}"
        )


def guarded(array, side, writable=False):
    """A copy that starts or ends at a page which cannot be touched, and that is read-only unless `writable`."""
    page = mmap.PAGESIZE
    inner = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    start = page if side == "start" else page + inner - array.nbytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    assert protect(memory.ctypes.data, memory.nbytes, 0) == 0
    assert protect(memory.ctypes.data + page, inner, mmap.PROT_READ | mmap.PROT_WRITE * writable) == 0
    return copy


def agree(program, arguments, cpu=CPU):
    kernel, expected = compile_program(program, cpu), evaluate(program, *arguments)
    for side in ("start", "end"):
        given = [guarded(item, side) if isinstance(item, np.ndarray) else item for item in arguments]
        assert_same(kernel(*given), expected, program)


def tiled_matmul(m, n, k, tile, edges, a=None, b=None):
    """Rows in a forall, columns in a loop, and a register tile along k. Partial columns are masked or peeled."""
    a, b = (creation.tensor("a", (m, k)), creation.tensor("b", (k, n))) if a is None else (a, b)
    (rows, columns, depth), m, zero = tile, a.shape[0], leaves.scalar(0, "f32")
    maps = maps_of([projection([0, 2]), projection([2, 1]), projection([0, 1])])
    body = trace(["f32"] * 3, multiply_add, relaxed=True)

    def band(i, whole):
        where = slices.window([i, 0], [ix.minimum(rows, m - i), n])

        def block(j, part, width):
            def step(at, total):
                left = transfers.read(a, transfers.transfer([i, at], [rows, depth], in_bounds=False), zero)
                right = transfers.read(b, transfers.transfer([at, j], [depth, width], in_bounds=False), zero)
                return structured(maps, body, [left, right, total])

            total = control.loop([Range(0, k, depth)], creation.full((rows, width), 0, "f32", "vector"), step)
            return transfers.write(total, part, transfers.transfer([0, j], [rows, width], in_bounds=False))

        stop = n if edges == "mask" else n - n % columns
        part = control.loop(
            [Range(0, stop, columns)], slices.extract_slice(whole, where), lambda *at: block(*at, columns)
        )
        return slices.insert_slice(block(stop, part, n - stop) if stop < n else part, whole, where)

    return control.loop([Range(0, m, rows)], creation.empty((m, n)), band, "forall")
