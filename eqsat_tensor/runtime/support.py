"""The functions that every kernel imports. All that depends on Python's and NumPy's layouts is here, and is compiled
once in each process, so a saved kernel depends on neither.

Scratch memory is a table of (pointer, capacity) slots that only grow. A call takes a table from its kernel's free
list while it holds the GIL, and puts it back afterwards, so concurrent calls never share one.
"""

from __future__ import annotations

import ctypes
import functools
import os
import string
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat_tensor.runtime import machine, pool

ALIGNMENT = 64
# What a kernel returns. A larger status is the number of one of its messages about undefined behaviour.
DONE, OUT_OF_MEMORY, OTHER_FORM, FIRST_MESSAGE = range(4)
# NumPy's array flags.
READABLE = 0x101  # C-contiguous and aligned
WRITABLE = 0x501

_SOURCE = """
%Array = type {[$header x i8], ptr, i32, ptr, ptr, ptr, ptr, i32} ; data, rank, shape, strides, base, dtype, flags

@ndarray = external global i8
@int = external global i8
@byte_dtype = external global i8
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare void @PyErr_Clear()
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @madvise(ptr, i64, i32)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)

define internal i1 @has_type(ptr %object, ptr %wanted) {
  %field = getelementptr i8, ptr %object, i64 $type_offset
  %type = load ptr, ptr %field
  %same = icmp eq ptr %type, %wanted
  ret i1 %same
}

; The shape of an array of this dtype and rank that has these flags, with its data pointer in `data`; or else null.
define ptr @eqsat_array(ptr %object, ptr %dtype, i32 %rank, i32 %flags, ptr %data) {
  %is_array = call i1 @has_type(ptr %object, ptr @ndarray)
  br i1 %is_array, label %look, label %refuse
look:
  %fields = load %Array, ptr %object
  %its_data = extractvalue %Array %fields, 1
  %its_rank = extractvalue %Array %fields, 2
  %its_shape = extractvalue %Array %fields, 3
  %its_dtype = extractvalue %Array %fields, 6
  %its_flags = extractvalue %Array %fields, 7
  store ptr %its_data, ptr %data
  %held = and i32 %its_flags, %flags
  %flags_fit = icmp eq i32 %held, %flags
  %rank_fits = icmp eq i32 %its_rank, %rank
  %dtype_fits = icmp eq ptr %its_dtype, %dtype
  %type_fits = and i1 %rank_fits, %dtype_fits
  %fits = and i1 %type_fits, %flags_fit
  %is_scalar = icmp eq i32 %rank, 0
  %shape = select i1 %is_scalar, ptr %object, ptr %its_shape
  %answer = select i1 %fits, ptr %shape, ptr null
  ret ptr %answer
refuse:
  ret ptr null
}

; Whether this is an int that fits 64 bits, which then is in `value`.
define i1 @eqsat_integer(ptr %object, ptr %value) {
  %overflow = alloca i32
  %is_int = call i1 @has_type(ptr %object, ptr @int)
  br i1 %is_int, label %read, label %refuse
read:
  %number = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow)
  store i64 %number, ptr %value
  %sign = load i32, ptr %overflow
  %fits = icmp eq i32 %sign, 0
  ret i1 %fits
refuse:
  ret i1 false
}

; Puts a new array into a tuple and gives its data, or null. It is an aligned view of memory from NumPy's allocator.
define ptr @eqsat_result(ptr %tuple, i64 %item, ptr %dtype, i32 %rank, ptr %shape, i64 %bytes) {
  %length = alloca i64
  %padded = add i64 %bytes, $alignment
  store i64 %padded, ptr %length
  call void @Py_IncRef(ptr @byte_dtype)
  %base = call ptr @PyArray_NewFromDescr(ptr @ndarray, ptr @byte_dtype, i32 1, ptr %length, ptr null, ptr null,
                                         i32 0, ptr null)
  %no_base = icmp eq ptr %base, null
  br i1 %no_base, label %failed, label %view
view:
  %field = getelementptr %Array, ptr %base, i32 0, i32 1
  %start = load i64, ptr %field
  %negated = sub i64 0, %start
  %gap = urem i64 %negated, $alignment
  %aligned = add i64 %start, %gap
  %data = inttoptr i64 %aligned to ptr
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr @PyArray_NewFromDescr(ptr @ndarray, ptr %dtype, i32 %rank, ptr %shape, ptr null, ptr %data,
                                          i32 $writable, ptr null)
  %no_array = icmp eq ptr %array, null
  br i1 %no_array, label %failed, label %done
done:
  call i32 @PyArray_SetBaseObject(ptr %array, ptr %base)
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %item, ptr %array)
  ret ptr %data
failed:
  call void @Py_DecRef(ptr %base)
  call void @PyErr_Clear()
  ret ptr null
}

; Whether one of `count` arguments shares no byte with another. The tables hold the address and the length of each.
define i1 @eqsat_is_apart(ptr %starts, ptr %lengths, i64 %count, i64 %which) {
entry:
  %own_start_at = getelementptr i64, ptr %starts, i64 %which
  %own_length_at = getelementptr i64, ptr %lengths, i64 %which
  %own_start = load i64, ptr %own_start_at
  %own_length = load i64, ptr %own_length_at
  %own_end = add i64 %own_start, %own_length
  br label %look
look:
  %other = phi i64 [0, %entry], [%next, %look]
  %start_at = getelementptr i64, ptr %starts, i64 %other
  %length_at = getelementptr i64, ptr %lengths, i64 %other
  %start = load i64, ptr %start_at
  %length = load i64, ptr %length_at
  %end = add i64 %start, %length
  %later_start = call i64 @llvm.smax.i64(i64 %start, i64 %own_start)
  %earlier_end = call i64 @llvm.smin.i64(i64 %end, i64 %own_end)
  %disjoint = icmp sge i64 %later_start, %earlier_end
  %itself = icmp eq i64 %other, %which
  %apart = or i1 %disjoint, %itself
  %next = add i64 %other, 1
  %more = icmp slt i64 %next, %count
  %go_on = and i1 %apart, %more
  br i1 %go_on, label %look, label %done
done:
  ret i1 %apart
}

; Puts an argument into a tuple of results.
define void @eqsat_return_argument(ptr %tuple, i64 %item, ptr %argument) {
  call void @Py_IncRef(ptr %argument)
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %item, ptr %argument)
  ret void
}

; The words of a kernel's context, which is an array.
define ptr @eqsat_context(ptr %array) {
  %field = getelementptr %Array, ptr %array, i32 0, i32 1
  %data = load ptr, ptr %field
  ret ptr %data
}

; A table of slots, or null. The entry before its first slot links it into the free list.
define ptr @eqsat_take_scratch(ptr %list, i64 %slots) {
  %first = load ptr, ptr %list
  %none = icmp eq ptr %first, null
  br i1 %none, label %make, label %pop
pop:
  %link = getelementptr {ptr, i64}, ptr %first, i64 -1
  %second = load ptr, ptr %link
  store ptr %second, ptr %list
  ret ptr %first
make:
  %entries = add i64 %slots, 1
  %block = call ptr @calloc(i64 %entries, i64 16)
  %table = getelementptr {ptr, i64}, ptr %block, i64 1
  %failed = icmp eq ptr %block, null
  %answer = select i1 %failed, ptr null, ptr %table
  ret ptr %answer
}

define void @eqsat_return_scratch(ptr %list, ptr %table) {
  %first = load ptr, ptr %list
  %link = getelementptr {ptr, i64}, ptr %table, i64 -1
  store ptr %first, ptr %link
  store ptr %table, ptr %list
  ret void
}

define void @eqsat_free_scratch(ptr %list, i64 %slots) {
entry:
  br label %look
look:
  %table = load ptr, ptr %list
  %none = icmp eq ptr %table, null
  br i1 %none, label %done, label %scan
scan:
  %slot = phi i64 [0, %look], [%next, %release]
  %more = icmp slt i64 %slot, %slots
  br i1 %more, label %release, label %unlink
release:
  %field = getelementptr {ptr, i64}, ptr %table, i64 %slot
  %memory = load ptr, ptr %field
  call void @free(ptr %memory)
  %next = add i64 %slot, 1
  br label %scan
unlink:
  %link = getelementptr {ptr, i64}, ptr %table, i64 -1
  %rest = load ptr, ptr %link
  store ptr %rest, ptr %list
  call void @free(ptr %link)
  br label %look
done:
  ret void
}

; Makes a slot hold `bytes`, dropping its contents. From 128 KiB on it asks for huge pages: a packed panel then needs
; one TLB entry, and spreads evenly over the sets of a physically indexed cache.
define i1 @eqsat_grow(ptr %slot, i64 %bytes) {
  %field = getelementptr i64, ptr %slot, i64 1
  %old = load ptr, ptr %slot
  %had = load i64, ptr %field
  call void @free(ptr %old)
  store {ptr, i64} zeroinitializer, ptr %slot
  %half = lshr i64 %had, 1
  %geometric = add i64 %had, %half
  %wanted = call i64 @llvm.smax.i64(i64 %bytes, i64 %geometric)
  %large = icmp sge i64 %wanted, 131072
  %huge = and i1 %large, $huge_pages
  %unit = select i1 %huge, i64 2097152, i64 128
  %slack = sub i64 %unit, 1
  %padded = add i64 %wanted, %slack
  %mask = sub i64 0, %unit
  %capacity = and i64 %padded, %mask
  %error = call i32 @posix_memalign(ptr %slot, i64 %unit, i64 %capacity)
  %fine = icmp eq i32 %error, 0
  br i1 %fine, label %record, label %done
record:
  store i64 %capacity, ptr %field
  br i1 %huge, label %advise, label %done
advise:
  %new = load ptr, ptr %slot
  call i32 @madvise(ptr %new, i64 %capacity, i32 14) ; MADV_HUGEPAGE
  br label %done
done:
  ret i1 %fine
}
"""
_EXPORTS = (
    *("array", "integer", "result", "is_apart", "return_argument", "context"),
    *("take_scratch", "return_scratch", "free_scratch", "grow"),
)
_PYTHON = (
    *("PyLong_AsLongLongAndOverflow", "PyLong_FromLong", "PyTuple_New", "PyTuple_SetItem", "Py_IncRef", "Py_DecRef"),
    *("PyErr_Clear", "PyEval_SaveThread", "PyEval_RestoreThread"),
)
_NUMPY = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}  # their places in NumPy's C API, which is stable


def _interpreter_symbols() -> dict[str, int]:
    from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)
    table = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(_multiarray_umath._ARRAY_API, None)
    symbols = {name: int(table[place]) for name, place in _NUMPY.items()}
    symbols |= {name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0 for name in _PYTHON}
    return symbols | {"ndarray": id(np.ndarray), "int": id(int), "byte_dtype": id(np.dtype(np.uint8))}


# Sleeping workers are inside this code until the process ends.
_LOADED: list[machine.Library] = []


def _load(text: str, imports: dict[str, int], names: tuple[str, ...]) -> dict[str, int]:
    exports = [f"eqsat_{name}" for name in names]
    library = machine.link(machine.translate(text, machine.baseline_isa(), optimize=False), imports, exports)
    _LOADED.append(library)
    return library.addresses


@functools.cache
def symbols() -> dict[str, int]:
    """The addresses that a kernel is linked against."""
    text = string.Template(_SOURCE).substitute(
        header=object.__basicsize__,
        type_offset=object.__basicsize__ - 8,
        alignment=ALIGNMENT,
        writable=WRITABLE,
        huge_pages=str(sys.platform == "linux").lower(),
    )
    imports = _interpreter_symbols()
    return imports | _load(text, imports, _EXPORTS)


@functools.cache
def pool_symbols() -> dict[str, int]:
    """What a kernel with parallel loops needs as well."""
    names = ("parallel", "reset_pool", "parallel_within_cores", "set_cores", "call_with_guests", "set_openmp")
    found = _load(pool.SOURCE, {}, names)
    reset = ctypes.PYFUNCTYPE(None)(found["eqsat_reset_pool"])
    reset()
    os.register_at_fork(after_in_child=reset)
    return found


def limited_pool_symbols(cores: int) -> dict[str, int]:
    """The same, for a kernel that is to use no more threads than this."""
    found = pool_symbols()
    ctypes.PYFUNCTYPE(None, ctypes.c_int64)(found["eqsat_set_cores"])(cores)
    return {"eqsat_parallel": found["eqsat_parallel_within_cores"]}


@functools.cache
def _caller_with_guests(library: str) -> Callable[..., Any] | None:
    found, loaded = pool_symbols(), ctypes.CDLL(library)
    try:
        functions = loaded.GOMP_parallel, loaded.omp_get_thread_num, ctypes.pythonapi["PyObject_CallObject"]
    except AttributeError:
        return None
    ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * len(functions))(found["eqsat_set_openmp"])(*functions)
    return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)(found["eqsat_call_with_guests"])


def on_openmp_threads(kernel: Callable[..., Any], library: str) -> Callable[..., Any]:
    """A kernel whose workers are the OpenMP threads of a loaded `library`, if that has any. With two pools, the idle
    workers of each would spin on the cores that the other needs."""
    call = _caller_with_guests(library)
    return kernel if call is None else lambda *arguments: call(kernel, arguments)
