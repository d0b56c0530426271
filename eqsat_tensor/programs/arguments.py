"""Checking a call's arguments against a program's signature."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, numpy_dtype
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.programs.program import Program, input_name, size_bindings

# Pairs of an input's number and the number of the result that is written into that argument.
Updates: TypeAlias = tuple[tuple[int, int], ...]


def checked_updates(program: Program, updates: Mapping[str, int] | None) -> Updates:
    """From the names of inputs to the numbers of results, as a user gives them."""
    if not isinstance(updates, Mapping | None):
        raise ArgumentError(f"updates must map the names of inputs to the numbers of results, but got {updates!r}")
    inputs = {input_name(term): number for number, term in enumerate(program.inputs)}
    updated: dict[int, int] = {}
    for name, result in (updates or {}).items():
        if name not in inputs:
            raise ArgumentError(f"{program.name} has no input {name!r} to update; it has {', '.join(inputs) or 'none'}")
        if not isinstance(result, numbers.Integral) or result not in range(len(program.results)):
            count = len(program.results)
            raise ArgumentError(f"{name!r} is to be updated with result {result!r}, but {program.name} has {count}")
        old, new = program.inputs[inputs[name]], program.results[result]
        if old.kind != "tensor" or old.type != new.type:
            raise ArgumentError(
                f"only a tensor can be updated, with a result of its own type, but {name!r} is {old.type} "
                f"and result {result} is {new.type}"
            )
        if updated.setdefault(int(result), inputs[name]) != inputs[name]:
            raise ArgumentError(f"result {result} of {program.name} can update only one input")
    return tuple(sorted((number, result) for result, number in updated.items()))


def _array(argument: Term, given: object, place: str) -> NDArray:
    dtype = numpy_dtype(argument.dtype)
    kinds = numbers.Real if argument.dtype in FLOAT_BITS else numbers.Integral
    if argument.kind == "scalar" and isinstance(given, kinds):
        try:
            return np.asarray(given if argument.dtype in FLOAT_BITS else int(given), dtype)  # type: ignore[call-overload]
        except OverflowError:
            raise ArgumentError(f"{place} must be {argument.type}, which cannot hold {given}") from None
    if not isinstance(given, np.ndarray | np.generic):
        raise ArgumentError(f"{place} must be {argument.type}, but got {type(given).__name__}")
    if given.dtype != dtype or given.ndim != argument.ndim:
        raise ArgumentError(f"{place} must be {argument.type}, but got {given.dtype} of shape {given.shape}")
    return np.asarray(given)


def bind(program: Program, given: Sequence[object]) -> tuple[list[NDArray], dict[Atom, int]]:
    """The arguments as arrays, and the value of every symbol."""
    names = [input_name(argument) for argument in program.inputs]
    if len(given) != len(names):
        raise ArgumentError(f"{program.name} takes {len(names)} arguments ({', '.join(names)}), but got {len(given)}")
    places = [f"argument {name!r} of {program.name}" for name in names]
    arrays = [_array(*each) for each in zip(program.inputs, given, places)]
    sizes: dict[Atom, int] = {}
    for atom, (which, axis) in size_bindings(program.inputs).items():
        if axis is None:
            value = int(arrays[which])
        else:
            written = program.inputs[which].shape[axis]
            value = (arrays[which].shape[axis] - number(written, sizes | {atom: 0})) // dict(ix.parts_of(written))[atom]
        if not atom.low <= value <= atom.high or value % atom.divisor:
            facts = [f"at least {atom.low}"] * (value < atom.low) + [f"at most {atom.high}"] * (value > atom.high)
            fact = facts[0] if facts else f"a multiple of {atom.divisor}"
            raise ArgumentError(f"{places[which]} makes {atom} = {value}, but {atom} is declared {fact}")
        sizes[atom] = value
    for argument, array, place in zip(program.inputs, arrays, places):
        expected = tuple(number(size, sizes) for size in argument.shape)
        if array.shape != expected:
            raise ArgumentError(f"{place} must be {argument.type}, here of shape {expected}, but got {array.shape}")
    return arrays, sizes
