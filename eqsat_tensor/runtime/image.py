"""A compiled kernel as data, and its file format.

A file is the line `eqsat-tensor kernel`, a line with the SHA-256 of all that follows, a line of JSON, the object code
and the constants' bytes. The checksum catches damage. It is no signature: a kernel is native code.
"""

from __future__ import annotations

import hashlib
import json
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from eqsat_tensor.errors import Location, ParseError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Scalar, Shaped, dtype_name, numpy_dtype
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops.leaves import index_value, input_
from eqsat_tensor.programs.program import input_name, symbol_of
from eqsat_tensor.runtime.machine import INSTRUCTION_SETS

VERSION = 1
MAGIC = b"eqsat-tensor kernel\n"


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


@dataclass(frozen=True)
class Image:
    header: Header
    inputs: tuple[Term, ...]
    code: bytes
    constants: tuple[NDArray, ...]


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


def encode(image: Image) -> bytes:
    contents = {
        "version": VERSION,
        "header": asdict(image.header),
        "inputs": [_write_input(term) for term in image.inputs],
        "code_bytes": len(image.code),
        "constants": [[dtype_name(array.dtype), array.shape] for array in image.constants],
    }
    body = b"".join([json.dumps(contents).encode(), b"\n", image.code, *(each.tobytes() for each in image.constants)])
    return b"".join([MAGIC, hashlib.sha256(body).hexdigest().encode(), b"\n", body])


def decode(data: bytes, name: str) -> Image:
    at, again = Location(name), "compile and save the kernel again"
    if not data.startswith(MAGIC):
        raise ParseError("this is not a saved kernel", at, "write one with et.compile(program).save(path)")
    checksum, _, body = data[len(MAGIC) :].partition(b"\n")
    if hashlib.sha256(body).hexdigest().encode() != checksum:
        raise ParseError("the kernel is damaged or cut short: its checksum does not match", at, again)
    try:
        position = body.index(b"\n") + 1
        contents = json.loads(body[:position])
        version = contents["version"]
        image = _read_image(contents, body, position) if version == VERSION else None
    except (ValueError, KeyError, TypeError) as error:
        raise ParseError(f"the kernel's header is malformed ({error!r})", at, again) from None
    if image is None:
        raise ParseError(f"the kernel has format version {version}, but this release reads {VERSION}", at, again)
    return image


def _read_image(contents: dict[str, Any], body: bytes, position: int) -> Image:
    fields = contents["header"]
    header = Header(**fields | {key: tuple(fields[key]) for key in ("results", "messages")})
    if header.isa not in INSTRUCTION_SETS:
        raise KeyError(header.isa)
    code = body[position : position + contents["code_bytes"]]
    position += len(code)
    constants = []
    for dtype, shape in contents["constants"]:
        constants.append(np.frombuffer(body, numpy_dtype(dtype), math.prod(shape), position).reshape(shape))
        position += constants[-1].nbytes
    return Image(header, tuple(map(_read_input, contents["inputs"])), code, tuple(constants))
