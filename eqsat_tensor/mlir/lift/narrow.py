"""Integers of 2 to 7 bits, as quantized weights have. They are read as `i8`, one to a byte.

That holds for a function that only makes, moves and converts such values. Arithmetic on them is not modelled.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eqsat_tensor.mlir import literals
from eqsat_tensor.mlir.lift.context import Context, term_type
from eqsat_tensor.mlir.tree import MlirType, Operation, Resource, ShapedType, Value, element_type, make
from eqsat_tensor.ops import leaves

_SIGNED, _UNSIGNED = ("arith.extsi", "arith.sitofp"), ("arith.extui", "arith.uitofp")
_MOVES = ("tensor.", "scf.", "linalg.generic", "linalg.yield", "linalg.transpose", "linalg.broadcast", "arith.select")
_KNOWN = (*_MOVES, *_SIGNED, *_UNSIGNED, "arith.trunci", "arith.constant", "linalg.pack", "linalg.unpack")


def _bits(value: Value) -> int | None:
    return literals.NARROW.get(element_type(value.type))


def _with_element(of: MlirType, element: str) -> MlirType:
    return replace(of, element=element) if isinstance(of, ShapedType) else element


def _can_widen(op: Operation) -> bool:
    converts_to_narrow = op.name in (*_SIGNED, *_UNSIGNED) and _bits(op.results[0])
    return (
        op.segments is not None
        and op.name.startswith(_KNOWN)
        and op.name != "tensor.bitcast"
        and not converts_to_narrow
    )


def _values(context: Context, constant: Operation) -> NDArray[Any] | None:
    value = constant.attributes["value"]
    if isinstance(value, Resource):
        return context.weights.read(value, constant.start)
    return literals.value_of(value, constant.start)


class _Widener:
    """Each byte holds the value sign-extended if `signed`, and else zero-extended."""

    def __init__(self, context: Context, signed: bool) -> None:
        self.context, self.signed = context, signed
        self.ops: list[Operation] = []

    def _binary(self, name: str, value: Value, number: int) -> Value:
        of, operand = _with_element(value.type, "i8"), Value("i8")
        self.context.terms[operand] = leaves.scalar(number, "i8")  # a scalar serves for every element too
        self.ops.append(make(name, value, operand, results=[of]))
        return self.ops[-1].results[0]

    def _extended(self, value: Value, bits: int, signed: bool) -> Value:
        low, sign = self._binary("arith.andi", value, 2**bits - 1), 2 ** (bits - 1)
        return self._binary("arith.subi", self._binary("arith.xori", low, sign), sign) if signed else low

    def _convert(self, op: Operation, source: Value) -> None:
        """A conversion from `i8` to `i8` is spelled as a bitcast."""
        is_nothing = element_type(op.results[0].type) == "i8" or _bits(op.results[0])
        op = replace(op, operands=[source])
        self.ops.append(replace(op, name="arith.bitcast", attributes={}) if is_nothing else op)

    def add(self, op: Operation, data: NDArray[Any] | None) -> None:
        source, result = (_bits(values[0]) if values else None for values in (op.operands, op.results))
        if data is not None and result:
            unused = 8 - result
            array = (data << unused >> unused) if self.signed else data & (2**result - 1)
            term = leaves.constant(np.asarray(array, np.int8), term_type(_with_element(op.results[0].type, "i8")))
            self.context.terms[op.results[0]] = term
            if array.ndim:
                self.context.spellings.setdefault(term, op.attributes["value"])
        elif op.name in (*_SIGNED, *_UNSIGNED) and source:
            differs = self.signed != (op.name in _SIGNED)
            self._convert(op, self._extended(op.operands[0], source, not self.signed) if differs else op.operands[0])
        elif op.name == "arith.trunci" and result:
            byte = op.operands[0]
            if not source and element_type(byte.type) != "i8":
                self.ops.append(make(op.name, byte, results=[_with_element(byte.type, "i8")]))
                (byte,) = self.ops[-1].results
            self._convert(op, self._extended(byte, result, self.signed))
        else:
            self.ops.append(op)


def widened(context: Context, function: Operation) -> Operation:
    """The function on `i8`, with its narrow constants already among the context's terms; or as it is."""
    if not any(_bits(value) for op in function.walk() for value in op.results):
        return function
    copy = function.clone({})
    narrow = [op for op in copy.walk() if any(map(_bits, (*op.operands, *op.results)))]
    if any(map(_bits, copy.body.arguments)) or not all(map(_can_widen, narrow)):
        return function
    constants = {op: _values(context, op) for op in narrow if op.name == "arith.constant"}
    if any(data is None for data in constants.values()):
        return function
    signed = any(op.name in _SIGNED for op in narrow)
    blocks = [block for op in copy.walk() for region in op.regions for block in region]
    for block in blocks:
        widener = _Widener(context, signed)
        for op in block.operations:
            widener.add(op, constants.get(op))
        block.operations = widener.ops
    values = [value for op in (*narrow, *copy.walk()) for value in op.results]
    for value in filter(_bits, (*values, *(value for block in blocks for value in block.arguments))):
        value.type = _with_element(value.type, "i8")
    return copy
