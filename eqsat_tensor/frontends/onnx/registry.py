"""The table of operators.

An operator is a function. It takes the node's inputs by position, None for one that is left out, and its attributes by
name, with the defaults of ONNX's own schema. It gives a value, or a tuple of them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from eqsat_tensor.errors import ParseError

OLDEST_OPSET = 7  # before it, broadcasting had other rules
NEWEST_OPSET = 29  # a later version of an operator may mean something else

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Option = TypeVar("_Option")


class Conversion(NamedTuple):
    """`since` is the first version that it is for. With `any_values`, it takes more than plain tensors."""

    convert: Callable[..., Any]
    since: int
    any_values: bool
    parameters: frozenset[str] | None  # None if it takes any attribute

    def takes(self, name: str) -> bool:
        return self.parameters is None or name in self.parameters


OPERATORS: dict[str, list[Conversion]] = {}


def operator(*names: str, since: int = 1, any_values: bool = False) -> Callable[[_Function], _Function]:
    """A function with the parameter `outputs` is told how many the node has.

    It may return NotImplemented, to leave a node to the function by which ONNX defines the operator.
    """

    def register(convert: _Function) -> _Function:
        parameters = inspect.signature(convert).parameters
        is_open = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        for name in names:
            entry = Conversion(convert, since, any_values, None if is_open else frozenset(parameters))
            OPERATORS.setdefault(name, []).append(entry)
        return convert

    return register


def find(name: str, version: int) -> Conversion | None:
    fitting = [each for each in OPERATORS.get(name, ()) if each.since <= version <= NEWEST_OPSET]
    return max(fitting, key=lambda each: each.since, default=None)


def choice(options: Mapping[Any, _Option], given: object, what: str) -> _Option:
    if given not in options:
        raise ParseError(f"its {what} must be one of {', '.join(map(str, options))}, but is {given!r}")
    return options[given]
