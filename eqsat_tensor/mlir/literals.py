"""The values of constants: from literals to NumPy arrays and back."""

from __future__ import annotations

import binascii
import json
import math
import re
import string
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eqsat_tensor.ir.types import BITS, UNSIGNED_BITS, numpy_dtype
from eqsat_tensor.mlir.scanner import Invalid, integer_value
from eqsat_tensor.mlir.tree import Attribute, Dense, MlirType, Number, ShapedType, element_type

DTYPES: tuple[MlirType, ...] = tuple(name for name in BITS if name not in UNSIGNED_BITS)
NARROW: dict[MlirType, int] = {f"i{bits}": bits for bits in range(2, 8)}  # each is read into the low bits of an i8
_LONGEST_LIST = 256
_HEX_STEP = 1 << 22
_FLOAT = re.compile(r"-?[0-9]+\.[0-9]*(?:[eE][-+]?[0-9]+)?")
_INTEGER = re.compile(r"-?(?:0x[0-9a-fA-F]+|[0-9]+)")
_FLOATS = re.compile(rf"(?:{_FLOAT.pattern},)*+")
_HEX_START = re.compile(r'\s*"0x')
_SMALL_INTEGERS = re.compile(r"(?:-?[0-9]{1,18},)*+")
_COMMENT = re.compile(r"//[^\n]*")
_TWO_WORDS = re.compile(r"\s(?<=[\w.]\s)\s*+[\w.]")
_MISPLACED = re.compile(r"\][^],]|\[(?<=[^[,]\[)")
_NO_SPACE, _NO_BRACKETS = str.maketrans("", "", string.whitespace), str.maketrans("", "", "[]")
_ONLY_PUNCTUATION = str.maketrans("", "", string.ascii_letters + string.digits + "+-.")


def dtype_of(element: MlirType) -> np.dtype[Any]:
    """For one of `DTYPES`."""
    return numpy_dtype(str(element))


def _bits_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"u{dtype.itemsize}")


def _entries(listed: str, of: MlirType, position: int) -> NDArray[Any]:
    """`listed` has a comma after each entry. Plain numbers are read in bulk, since weights may come that way."""
    dtype = dtype_of(of)
    floating = str(of)[0] != "i"
    with np.errstate(over="ignore"):
        if floating and _FLOATS.fullmatch(listed):
            return np.fromstring(listed, np.float64, sep=",").astype(dtype)
        if not floating and of != "i1" and _SMALL_INTEGERS.fullmatch(listed):
            numbers, bits = np.fromstring(listed, np.int64, sep=","), 8 * dtype.itemsize
            if -(2 ** (bits - 1)) <= int(numbers.min(initial=0)) and int(numbers.max(initial=0)) < 2**bits:
                return numbers.astype(dtype)
        width, words = 1 if of == "i1" else dtype.itemsize * 8, []
        for text in listed.split(",")[:-1]:
            if floating and _FLOAT.fullmatch(text):
                words.append(int(np.array(float(text)).astype(dtype).view(_bits_dtype(dtype))))
            elif of == "i1" and text in ("true", "false"):
                words.append(int(text == "true"))
            elif not _INTEGER.fullmatch(text) or (floating and not text.startswith("0x")):
                hint = f"write {text}.0" if floating and _INTEGER.fullmatch(text) else None
                raise Invalid(position, f"'{text[:40]}' is not a literal of type {of}", hint)
            elif -(2 ** (width - 1)) <= (value := integer_value(text, position)) < 2**width:
                words.append(value % 2**width)
            else:
                raise Invalid(position, f"{text[:40]} does not fit in {of}")
    return np.array(words, _bits_dtype(dtype)).view(dtype)


def from_hex(source: str, start: int, end: int) -> NDArray[np.uint8]:
    """Decoded piece by piece, so that the digits are never copied whole."""
    if (end - start) % 2:
        raise Invalid(start, "this hex string has an odd number of digits")
    data = np.empty((end - start) // 2, np.uint8)
    for at in range(start, end, _HEX_STEP):
        try:
            piece = binascii.a2b_hex(source[at : min(at + _HEX_STEP, end)])
        except ValueError:
            raise Invalid(start, "this hex string holds something other than hex digits") from None
        data[(at - start) // 2 :][: len(piece)] = np.frombuffer(piece, np.uint8)
    return data


def from_bytes(data: NDArray[np.uint8], of: ShapedType, position: int) -> NDArray[Any]:
    """A 0-d array if the bytes are one element, which then fills the whole shape."""
    dtype, shape = dtype_of("i8" if of.element in NARROW else of.element), _static_shape(of, position)
    count = math.prod(shape)
    if (bits := NARROW.get(of.element)) and count > len(data) == -(-count * bits // 8):  # packed, as IREE has them
        unpacked = np.unpackbits(data, count=count * bits, bitorder="little").reshape(count, bits)
        data = np.packbits(unpacked, axis=1, bitorder="little").reshape(count)
    if of.element == "i1":
        if len(data) == 1 and data[0] in (0, 255):
            return np.array(data[0] != 0)
        if len(data) == -(-count // 8):
            data = np.unpackbits(data, count=count, bitorder="little")
        data = (data != 0).view(np.uint8)
    if len(data) not in (dtype.itemsize, count * dtype.itemsize):
        raise Invalid(position, f"{of} needs {count * dtype.itemsize} bytes, but the constant has {len(data)}")
    return data.view(dtype).reshape(shape if len(data) != dtype.itemsize else ())


def _static_shape(of: ShapedType, position: int) -> tuple[int, ...]:
    if None in of.shape:
        raise Invalid(position, f"a constant needs a static shape, but this one is {of}")
    return tuple(size or 0 for size in of.shape)


def _dense_value(dense: Dense, position: int) -> NDArray[Any]:
    of, source, end = dense.type, dense.source, dense.end or len(dense.source)
    assert isinstance(of, ShapedType)
    shape = _static_shape(of, position)
    if opening := _HEX_START.match(source, dense.start):
        return from_bytes(from_hex(source, opening.end(), source.rfind('"', opening.end(), end)), of, position)
    text = dense.literal
    text = _COMMENT.sub("", text) if "/" in text else text
    if _TWO_WORDS.search(text):
        raise Invalid(position, "a comma is missing between two entries of this constant")
    text = text.translate(_NO_SPACE)
    if not math.prod(shape) and not text.strip("[],"):
        return np.zeros((), dtype_of(of.element))
    skeleton = ""
    for size in reversed(shape) if text.startswith("[") else ():
        skeleton = f"[{','.join([skeleton] * size)}]" if size * (len(skeleton) + 1) <= len(text) else "?" * len(text)
    if text.translate(_ONLY_PUNCTUATION) != skeleton or _MISPLACED.search(text):
        raise Invalid(position, f"the brackets and entries of this constant do not have the shape of {of}")
    text = text.translate(_NO_BRACKETS) + ","
    return _entries(text, of.element, position).reshape(shape if skeleton else ())


def value_of(attribute: Attribute, position: int) -> NDArray[Any] | None:
    """A 0-d array for a scalar or a splat. None for what is not a literal of a type in `DTYPES` or `NARROW`."""
    if isinstance(attribute, bool):
        return np.array(attribute)
    if isinstance(attribute, int):
        attribute = Number(str(attribute), "i64")
    if isinstance(attribute, Number | Dense) and element_type(of := attribute.type) in NARROW:
        attribute = replace(attribute, type=replace(of, element="i8") if isinstance(of, ShapedType) else "i8")
    if isinstance(attribute, Number) and attribute.type in DTYPES:
        return _entries(f"{attribute.text},", attribute.type, position).reshape(())
    if isinstance(attribute, Dense) and isinstance(attribute.type, ShapedType) and attribute.type.element in DTYPES:
        return _dense_value(attribute, position)
    return None


def integers(attribute: Attribute, count: int) -> list[int] | None:
    """`count` integers from `dense<2> : vector<2xi64>` or `[2, 2]`."""
    try:
        values: Any = json.loads(attribute.literal) if isinstance(attribute, Dense) else attribute
    except (ValueError, RecursionError):
        return None
    values = [values] * count if type(values) is int else values
    fits = isinstance(values, list | tuple) and [type(value) for value in values] == [int] * count
    return list(values) if fits else None


def _entry_text(entry: Any, of: MlirType) -> str:
    if of == "i1":
        return "true" if entry else "false"
    if str(of)[0] == "i":
        return str(int(entry))
    dtype, value = dtype_of(of), float(entry)
    if not math.isfinite(value):
        return f"0x{int(np.array(entry, dtype).view(_bits_dtype(dtype))):0{dtype.itemsize * 2}X}"
    with np.errstate(over="ignore"):
        shortest = next(x for n in range(1, 18) if float(dtype.type(x := float(f"{value:.{n}g}"))) == value)
    mantissa, e, exponent = repr(shortest).partition("e")
    return f"{mantissa}{'' if '.' in mantissa else '.0'}{e}{exponent}"


def _nested_text(array: NDArray[Any], of: MlirType) -> str:
    if array.ndim == 1:
        return f"[{', '.join(_entry_text(entry, of) for entry in array)}]"
    return f"[{', '.join(_nested_text(row, of) for row in array)}]"


def literal(value: ArrayLike, of: MlirType) -> Attribute:
    """The `value` attribute of an `arith.constant` of type `of`; a 0-d value fills a shape."""
    element = element_type(of)
    array = np.asarray(value, dtype_of(element))
    if not isinstance(of, ShapedType):
        return bool(array) if of == "i1" else int(array) if of == "i64" else Number(_entry_text(array[()], of), of)
    if not array.size:
        return Dense(of, "")
    bits, first = array.view(_bits_dtype(array.dtype)), (0,) * array.ndim
    if not any(array.strides) or (bits == bits[first]).all():
        return Dense(of, _entry_text(array[first], element))
    if array.size <= _LONGEST_LIST or element == "i1":
        return Dense(of, _nested_text(array, element))
    return Dense(of, f'"0x{np.ascontiguousarray(bits).data.hex()}"')
