"""What a program used is freed with it. benchmarks/memory.py measures a whole process."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
from cpus import CPU, runnable

import eqsat_tensor as et
from eqsat_tensor.codegen.llvm import compile_program
from eqsat_tensor.ir.term import walk


def parts_of_a_loop():
    x = et.tensor("x", (et.size("freed"),))
    loop = et.for_(0, x.shape[0] - 3, 5, x, lambda i, y: et.insert_slice(x[i : i + 3] * 1.25, y, [i]))
    (scope,) = loop.regions
    inside = [term for term in walk([loop]) if term.scope is scope]
    return [x, x.shape[0], loop, scope, *scope.variables, *scope.facts, *inside]


def test_one_collection_frees_a_program_whose_parts_refer_to_each_other():
    watched = list(map(weakref.ref, parts_of_a_loop()))
    gc.collect()
    assert [each() for each in watched if each() is not None] == []


def test_terms_whose_keys_hash_alike_stay_apart():
    n = et.size("n")
    assert hash(-1) == hash(-2)
    first, second = n - 1, n - 2
    assert (first.constant, second.constant) == (-1, -2) and n - 1 is first
    del first
    assert (n - 1).constant == -1 and n - 2 is second


def test_searches_leave_no_terms():
    def alive_after(sizes):
        for size in sizes:
            et.optimize(et.tensor("x", (size, 19)) @ et.tensor("w", (19, 23)), CPU, cache=False)
        gc.collect()
        return sum(type(each) is et.Term for each in gc.get_objects())

    sizes = [37, 38]
    before = alive_after(sizes)
    assert alive_after([size + 48 for size in sizes]) - before < 100  # one search makes thousands


class MallocInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="only glibc counts the bytes in use")
def test_compiling_and_linking_leave_next_to_nothing():
    info, count = ctypes.CFUNCTYPE(MallocInfo)(("mallinfo2", ctypes.CDLL(None))), 16
    doubled = et.tensor("x", (4,)) * 2.0

    def in_use_after_compiling():
        for _ in range(count):
            assert compile_program(doubled, runnable(CPU))(np.ones(4, "f4")).tolist() == [2] * 4
        gc.collect()
        return info().in_use

    in_use = [in_use_after_compiling() for _ in range(4)]
    # The least of several, since a table can happen to grow in one. A linker keeps 10 KB a kernel, the passes 70 KB.
    assert min(np.diff(in_use)) / count < 5000


def test_a_kernel_outlives_the_kernels_that_were_linked_with_it():
    x = et.tensor("x", (4,))
    kernels = [compile_program(x * float(factor), runnable(CPU)) for factor in range(20)][::19]
    gc.collect()
    assert [kernel(np.ones(4, "f4"))[0] for kernel in kernels] == [0, 19]
