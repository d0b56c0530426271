"""Calling compiled code.

A kernel's entry is a native CPython function. It takes contiguous arrays and ints that fit the signature, and answers
`OTHER_FORM` to anything else; only then does Python look at the arguments, to convert them or to say what is wrong.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat_tensor.errors import ArgumentError, UndefinedBehaviorError, UnsupportedError
from eqsat_tensor.files import replace_file
from eqsat_tensor.ir.types import numpy_dtype
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.programs.arguments import bind
from eqsat_tensor.programs.program import Program, input_name, symbol_of
from eqsat_tensor.runtime import machine, support
from eqsat_tensor.runtime.image import Image, decode, encode, read_image
from eqsat_tensor.targets.cores import usable_cores

ENTRY = "eqsat_entry"
_FASTCALL = 0x80


class _Method(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _release(context: NDArray, slots: int, _library: machine.Library) -> None:
    free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(support.symbols()["eqsat_free_scratch"])
    free(context.ctypes.data, slots)


class Kernel:
    """A compiled program. Call it as `et.evaluate` is called; any number of threads may do so at once."""

    def __init__(self, image: Image, kept: object = None, is_loaded: bool = False) -> None:
        self._image, self._kept, self._is_loaded = image, kept, is_loaded
        self._program = Program(image.header.name, image.inputs, ())
        self._one_array = len(image.header.results) == 1 and image.header.results != ("int",)
        self._obstacle = image.header.obstacle
        self._enter: Callable[..., Any] = self._link() if self._obstacle is None else lambda *_: support.OTHER_FORM

    def _link(self) -> Any:
        """The context's words are the scratch free list, each input's and result's dtype, and each constant's data."""
        header = self._image.header
        imports = dict(support.symbols())
        if header.threads > 1:
            imports |= support.limited_pool_symbols(usable_cores()) if self._is_loaded else support.pool_symbols()
        library = machine.link(self._image.code, imports, [ENTRY])
        names = [term.dtype for term in self._image.inputs] + [name.replace("int", "i64") for name in header.results]
        words = [0, *(id(numpy_dtype(name)) for name in names), *(each.ctypes.data for each in self._image.constants)]
        context = np.array(words, np.uintp)
        weakref.finalize(self, _release, context, header.slots, library).atexit = False
        self._method = _Method(b"kernel", library.addresses[ENTRY], _FASTCALL, None)
        prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        # The function reads its description even as it is freed, so it holds that as its "module".
        return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(
            ctypes.addressof(self._method), context, id(self._method)
        )

    def __call__(self, *arguments: Any) -> Any:
        results = self._enter(*arguments)
        if type(results) is int:
            results = self._recover(results, arguments)
        if self._one_array:
            return results[0]
        values = tuple(int(item) if name == "int" else item for item, name in zip(results, self._image.header.results))
        return values[0] if len(values) == 1 else values

    def _recover(self, status: int, arguments: tuple[Any, ...]) -> Any:
        header = self._image.header
        if self._obstacle is not None:
            raise UnsupportedError(f"{header.name} cannot run here: {self._obstacle}", hint='compile it for "cpu"')
        results = self._convert_and_call(arguments) if status == support.OTHER_FORM else status
        if type(results) is not int:
            return results
        assert results != support.OTHER_FORM, "the native checks are stricter than `bind`"
        if results == support.OUT_OF_MEMORY:
            raise MemoryError(f"{header.name} cannot allocate its results and temporaries")
        sizes = ", ".join(f"{atom} = {value}" for atom, value in bind(self._program, arguments)[1].items())
        message = header.messages[results - support.FIRST_MESSAGE]
        raise UndefinedBehaviorError(f"in {header.name}, {message}" + f" ({sizes})" * bool(sizes))

    def _convert_and_call(self, arguments: tuple[Any, ...]) -> Any:
        inputs, arrays = self._image.inputs, bind(self._program, arguments)[0]
        plain = [array if array.flags.c_contiguous and array.flags.aligned else array.copy() for array in arrays]
        memrefs = [number for number, term in enumerate(inputs) if term.kind == "memref"]
        for number in memrefs:
            plain[number] = plain[number] if plain[number].flags.writeable else plain[number].copy()
        updated = dict(self._image.header.updates)
        for number in updated:
            self._require_updatable(number, arrays, [*memrefs, *updated])
            others = (array for other, array in enumerate(plain) if other != number)
            if any(np.may_share_memory(plain[number], array) for array in others):
                plain[number] = plain[number].copy()
        copied = [number for number in (*memrefs, *updated) if plain[number] is not arrays[number]]
        for first, second in itertools.combinations(memrefs, 2):
            changeable = arrays[first].flags.writeable or arrays[second].flags.writeable
            if (first in copied or second in copied) and changeable and np.shares_memory(arrays[first], arrays[second]):
                names = " and ".join(repr(input_name(inputs[number])) for number in (first, second))
                raise ArgumentError(f"the memrefs {names} overlap, so both must be contiguous and writable")
        results = self._enter(
            *(int(item) if symbol_of(term) else item.view(numpy_dtype(term.dtype)) for term, item in zip(inputs, plain))
        )
        for number in copied:
            if arrays[number].flags.writeable:
                arrays[number][...] = plain[number]
            elif type(results) is not int and arrays[number].tobytes() != plain[number].tobytes():
                raise ArgumentError(f"{self.name} writes to {input_name(inputs[number])!r}, which is read-only")
        if type(results) is int:
            return results
        returned = {result: arguments[number] for number, result in updated.items()}
        return tuple(returned.get(number, result) for number, result in enumerate(results))

    def _require_updatable(self, number: int, arrays: list[NDArray], written: list[int]) -> None:
        names = [input_name(term) for term in self._image.inputs]
        if not arrays[number].flags.writeable:
            raise ArgumentError(f"{self.name} updates {names[number]!r}, which is read-only")
        for other in written:
            if other != number and np.shares_memory(arrays[number], arrays[other]):
                raise ArgumentError(f"{self.name} writes to both {names[number]!r} and {names[other]!r}, which overlap")

    @property
    def name(self) -> str:
        return self._image.header.name

    @property
    def signature(self) -> Program:
        """A program with this kernel's name and inputs, and no results."""
        return self._program

    @property
    def threads(self) -> int:
        """The most that it uses: 1 unless it has a parallel loop."""
        return self._image.header.threads

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the kernel, with its constants, to a file for `load`."""
        replace_file(path, encode(self._image))

    def __reduce__(self) -> tuple[object, ...]:
        return _from_bytes, (b"".join(encode(self._image)),)

    def __repr__(self) -> str:
        header = self._image.header
        inputs = ", ".join(f"{input_name(term)}: {term.type}" for term in self._image.inputs)
        return f"<Kernel {header.name}({inputs}) for {header.isa}, {header.threads} thread{'s' * (header.threads > 1)}>"


def _from_bytes(data: bytes) -> Kernel:
    return Kernel(decode(data, "<bytes>"), is_loaded=True)


def load(path: str | os.PathLike[str]) -> Kernel:
    """The kernel that `Kernel.save` wrote. It is native code: load only files that you would run."""
    image = read_image(path)
    if obstacle := image.header.obstacle:
        raise UnsupportedError(f"{path} cannot run here: {obstacle}", hint='compile it again for "cpu" on this machine')
    return Kernel(image, is_loaded=True)
