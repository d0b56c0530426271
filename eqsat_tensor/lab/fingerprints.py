"""Hashes of an experiment's factors, by which a saved row is known to be current.

A hash that changes for no reason only makes a cell run again. One that stays the same would pass off an old result.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import inspect
import pickle
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from eqsat_tensor.digests import Structural, digest_of
from eqsat_tensor.lab.cells import GraphFile
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rule import Rule
from eqsat_tensor.targets import Target

_DEEPEST = 5  # functions and objects, each used by the one before


def fingerprint(*values: Any) -> str:
    """Changes when a value does, or the code of a user's function, its file, or anything that it uses."""
    return _hash(ascii([_identity(value) for value in values]).encode())[:24]


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _source(defined: Any) -> str:
    """Of the file that holds a function or a class. A notebook has none."""
    with contextlib.suppress(OSError, TypeError):
        return _hash(Path(inspect.getfile(defined)).read_bytes())
    return ""


def _identity(value: Any, depth: int = 0) -> Any:
    if isinstance(value, Program | Structural):
        return value.digest
    if isinstance(value, Target):
        return digest_of(value)
    if isinstance(value, np.ndarray):
        return digest_of(str(value.dtype), value.shape, value.tobytes())
    if isinstance(value, GraphFile):
        return _hash(value.data)
    if isinstance(value, Rule):
        statements = [value.statement(params).fingerprint for params in value.instances()]
        return value.name, statements, value.assumed, len(value.directions)
    if isinstance(value, dict):
        return _identity(list(value.items()), depth)
    if isinstance(value, list | tuple):
        return [_identity(item, depth) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _identity(value.co_consts, depth)
    if isinstance(value, str | bytes | int | float | None) or inspect.ismodule(value):
        return repr(value)
    if depth >= _DEEPEST:
        return _identity([_source(value), value.__code__]) if inspect.isfunction(value) else repr(value)
    return _identity(_parts(value), depth + 1)


def _names(code: CodeType) -> list[str]:
    """Those that it looks up, in its comprehensions and lambdas too."""
    return [*code.co_names, *(name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))]


def _parts(value: Any) -> list[Any]:
    """What decides the behaviour of a function or an object. The `repr` of a fitted model leaves its weights out."""
    if inspect.isfunction(value):
        used = [*inspect.getclosurevars(value).nonlocals.values(), *map(value.__globals__.get, _names(value.__code__))]
        return [_source(value), value.__code__, value.__defaults__, value.__kwdefaults__, *used]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.isclass(value):
        return [value.__qualname__, _source(value) or list(filter(inspect.isfunction, vars(value).values()))]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, field.name) for field in dataclasses.fields(value))]
    try:
        return [type(value), _hash(pickle.dumps(value))]
    except Exception:  # an object may refuse in any way
        return [type(value), repr(value), getattr(value, "__dict__", None)]
