"""A compiled kernel as data, and its file format.

A file is the line `eqsat-tensor kernel`, a line with the SHA-256 of all that follows, a line of JSON, the object code
and the constants' bytes. Each constant starts at a multiple of 64 bytes into the file, so it can be used where it is
mapped; version 1 had no such gaps. The checksum catches damage. It is no signature: a kernel is native code.
"""

from __future__ import annotations

import hashlib
import io
import json
import math
import mmap
import os
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from eqsat_tensor.errors import Error, Location, ParseError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Scalar, Shaped, dtype_name, numpy_dtype
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops.leaves import index_value, input_
from eqsat_tensor.programs.arguments import Updates
from eqsat_tensor.programs.program import input_name, symbol_of
from eqsat_tensor.runtime.machine import INSTRUCTION_SETS, obstacle
from eqsat_tensor.runtime.support import ALIGNMENT

VERSION = 2
MAGIC = b"eqsat-tensor kernel\n"
_CHECKSUM_LINE = 65  # bytes
_SMALLEST_MAPPED = 1 << 20  # a mapping keeps its file open, which is too much to ask for each of many small kernels


@dataclass(frozen=True)
class Header:
    """`results` are element types, with "int" for an index. `slots` counts the entries of a scratch table."""

    name: str
    isa: str
    triple: str
    threads: int
    slots: int
    results: tuple[str, ...]
    messages: tuple[str, ...]
    updates: Updates = ()
    extensions: tuple[str, ...] = ()  # of the instruction set, that the code uses

    @property
    def obstacle(self) -> str | None:
        """Why this machine cannot run the code, if it cannot."""
        return obstacle(self.isa, self.triple, self.extensions)


@dataclass(frozen=True)
class Image:
    header: Header
    inputs: tuple[Term, ...]
    code: bytes
    constants: tuple[NDArray, ...] = ()


def aligned(array: NDArray) -> NDArray:
    """The array itself, or a copy that starts on a cache line."""
    if array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0:
        return array
    memory = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _write_index(value: Any) -> Any:
    if isinstance(value, int):
        return value
    if isinstance(value, ix.Condition):
        return [value.kind, *map(_write_index, value.parts)]
    terms = [
        [factor, atom.kind, *(atom.parts[0] if atom.kind == "symbol" else map(_write_index, atom.parts))]
        for atom, factor in value.terms
    ]
    return ["sum", value.constant, *terms]


def _read_index(data: Any) -> Any:
    if isinstance(data, int):
        return data
    kind, *parts = data
    if kind == "sum":
        return sum((factor * _read_index(atom) for factor, *atom in parts[1:]), parts[0])
    if kind == "symbol":
        return ix.symbol(*parts)
    operands = [_read_index(part) for part in parts]
    if kind in ("and", "or"):
        return (ix.all_of if kind == "and" else ix.any_of)(operands)
    if kind in ("ge", "eq", "ne"):
        return {"ge": operands[0] >= 0, "eq": operands[0] == 0, "ne": operands[0] != 0}[kind]
    return ix.OPERATIONS[kind](*operands)


def _write_input(term: Term) -> dict[str, Any]:
    if symbol_of(term) is not None:
        return {"kind": "index", "value": _write_index(term.attrs.value)}
    return {"kind": term.kind, "name": input_name(term), "dtype": term.dtype, "shape": [*map(_write_index, term.shape)]}


def _read_input(data: dict[str, Any]) -> Term:
    if data["kind"] == "index":
        with inside(ROOT):
            return index_value(_read_index(data["value"]))
    kind, shape, dtype = data["kind"], tuple(map(_read_index, data["shape"])), data["dtype"]
    return input_(data["name"], Scalar(dtype) if kind == "scalar" else Shaped(kind, shape, dtype))


def described(image: Image) -> dict[str, Any]:
    """All but the code and the constants, for JSON."""
    return {"header": asdict(image.header), "inputs": [_write_input(term) for term in image.inputs]}


def from_description(description: dict[str, Any], code: bytes) -> Image:
    fields = description["header"]
    lists = {"results": fields["results"], "messages": fields["messages"], "extensions": fields.get("extensions", ())}
    lists["updates"] = map(tuple, fields.get("updates", ()))
    header = Header(**fields | {key: tuple(items) for key, items in lists.items()})
    if header.isa not in INSTRUCTION_SETS:
        raise KeyError(header.isa)
    return Image(header, tuple(map(_read_input, description["inputs"])), code)


def encode(image: Image) -> list[bytes | memoryview]:
    """The pieces of a file. They are views of the constants, not copies."""
    constants = [[dtype_name(array.dtype), array.shape] for array in image.constants]
    contents = {"version": VERSION, **described(image), "code_bytes": len(image.code), "constants": constants}
    pieces: list[bytes | memoryview] = [json.dumps(contents).encode() + b"\n", image.code]
    position = len(MAGIC) + _CHECKSUM_LINE + sum(map(len, pieces))
    for array in image.constants:
        gap = -position % ALIGNMENT
        pieces += [bytes(gap), array.reshape(-1).view(np.uint8).data]
        position += gap + array.nbytes
    checksum = hashlib.sha256()
    for piece in pieces:
        checksum.update(piece)
    return [MAGIC, checksum.hexdigest().encode() + b"\n", *pieces]


def read_image(path: str | os.PathLike[str]) -> Image:
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size < _SMALLEST_MAPPED:  # as a pipe's is
                return decode(file.read(), str(path))
            return _decode(file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), str(path))
    except OSError as error:
        raise Error(f"cannot read the file: {error.strerror}", Location(str(path))) from None


def decode(data: bytes, name: str) -> Image:
    return _decode(io.BytesIO(data), data, name)


def _decode(file: io.BufferedReader | io.BytesIO, data: bytes | mmap.mmap, name: str) -> Image:
    """`data` is what the file holds. The checksum reads the file instead, which leaves a mapping's pages untouched."""
    at, again = Location(name), "compile and save the kernel again"
    if file.read(len(MAGIC)) != MAGIC:
        raise ParseError("this is not a saved kernel", at, "write one with et.compile(program).save(path)")
    expected, start, checksum = file.read(_CHECKSUM_LINE), file.tell(), hashlib.sha256()
    while block := file.read(_SMALLEST_MAPPED):
        checksum.update(block)
    if checksum.hexdigest().encode() + b"\n" != expected:
        raise ParseError("the kernel is damaged or cut short: its checksum does not match", at, again)
    try:
        file.seek(start)
        contents = json.loads(file.readline())
        version = contents["version"]
        if version in range(1, VERSION + 1):
            image = from_description(contents, file.read(contents["code_bytes"]))
            return replace(image, constants=_read_constants(contents, data, file.tell()))
    except (ValueError, KeyError, TypeError) as error:
        raise ParseError(f"the kernel's header is malformed ({error!r})", at, again) from None
    raise ParseError(f"the kernel has format version {version}, but this release reads 1 to {VERSION}", at, again)


def _read_constants(contents: dict[str, Any], data: bytes | mmap.mmap, position: int) -> tuple[NDArray, ...]:
    constants = []
    for dtype, shape in contents["constants"]:
        position += 0 if contents["version"] == 1 else -position % ALIGNMENT
        constants.append(aligned(np.frombuffer(data, numpy_dtype(dtype), math.prod(shape), position).reshape(shape)))
        position += constants[-1].nbytes
    return tuple(constants)
