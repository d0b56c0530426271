"""An experiment's factors, as users give them, turned into named values with fingerprints."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from eqsat_tensor import files
from eqsat_tensor.digests import Structural, digest_of
from eqsat_tensor.egraph.custom.source import is_egglog
from eqsat_tensor.errors import ArgumentError, Location
from eqsat_tensor.lab.cells import GraphFile
from eqsat_tensor.lab.plugins import load
from eqsat_tensor.programs.program import Program, as_program
from eqsat_tensor.programs.rule import Rule
from eqsat_tensor.search.schedule_models import ScheduleModel
from eqsat_tensor.targets import Target


def named(what: str, given: Any, name_of: Callable[[Any], str]) -> dict[str, Any]:
    """A mapping as it is; a list or one value, by `name_of`."""
    if isinstance(given, Mapping):
        found = {str(name): value for name, value in given.items()}
    else:
        values = list(given) if isinstance(given, list | tuple) else [given]
        found = _numbered((name_of(value), value) for value in values)
    if not found:
        raise ArgumentError(f"an experiment needs at least one {what}")
    return found


def _numbered(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    seen: Counter[str] = Counter()
    for name, value in pairs:
        unique = name
        while unique in found:
            seen[name] += 1
            unique = f"{name} ({seen[name] + 1})"
        found[unique] = value
    return found


def function_name(value: Any) -> str:
    if isinstance(value, str):
        return value.rpartition(".py:")[2]
    return str(getattr(value, "name", None) or getattr(value, "__name__", type(value).__name__))


def rules_name(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "+".join(map(rules_name, value)) or "none"
    if is_egglog(value):
        return Path(value).name if os.fspath(value).endswith(".egg") else "egglog"
    return "default" if value is None else function_name(value)


def resolve(value: Any, default_name: str | None = None) -> Any:
    """What `FILE.py:NAME` names, or any other value as it is."""
    if isinstance(value, list | tuple):
        return [resolve(item, default_name) for item in value]
    if is_egglog(value):
        return value
    if isinstance(value, str) and default_name and value.endswith(".py"):
        return load(f"{value}:{default_name}")
    return load(value) if isinstance(value, str) and ".py:" in value else value


def subjects(given: Any, warn: Callable[[str], None]) -> dict[str, Program | GraphFile]:
    """Programs and e-graph files by name. An MLIR file gives each of its functions, a Python file its PROGRAMS."""
    pairs: list[tuple[str, Any]] = []
    for name, value in named("program or e-graph file", given, _subject_name).items():
        if not isinstance(value, str | os.PathLike):
            pairs.append((name, as_program(value() if inspect.isroutine(value) else value)))
        elif (path := os.fspath(value)).endswith(".py") or ".py:" in path:
            pairs += subjects(resolve(path, "PROGRAMS"), warn).items()
        elif _is_graph(path, data := files.read_bytes(path)):
            pairs.append((name, GraphFile(path, data)))
        else:
            pairs += _functions(name, path, data, warn)
    return _numbered(pairs)


def _subject_name(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return Path(Path(value).name.removesuffix(".gz")).stem
    return value.name if isinstance(value, Program) else getattr(value, "__name__", "main")


def _is_graph(path: str, data: bytes) -> bool:
    return path.lower().endswith(".json") or data.startswith(b"\x1f\x8b") or data[:200].lstrip().startswith(b'{"')


def _functions(name: str, path: str, data: bytes, warn: Callable[[str], None]) -> list[tuple[str, Program]]:
    from eqsat_tensor.frontends.documents import read_document

    document = read_document(data, path)
    for function in document.functions:
        if function.program is None:
            warn(f"{function.at}: @{function.name} is left out: {function.reason}")
    if not document:
        raise ArgumentError("the file has no function that can be optimized", Location(path))
    return [(name if len(document) == 1 else f"{name}@{key}", program) for key, program in document.items()]


def fingerprint(*values: Any) -> str:
    """Changes when a value, or the code of a user's function or of its module, does."""
    return hashlib.sha256(ascii([_identity(value) for value in values]).encode()).hexdigest()[:24]


def _identity(value: Any, depth: int = 0) -> Any:
    if isinstance(value, Program | Structural):
        return value.digest
    if isinstance(value, Target):
        return digest_of(value)
    if isinstance(value, np.ndarray):
        return digest_of(str(value.dtype), value.shape, value.tobytes())
    if isinstance(value, dict):
        return _identity(list(value.items()), depth)
    if isinstance(value, ScheduleModel):
        return _identity([value.function, value.candidates], depth)
    if isinstance(value, GraphFile):
        return hashlib.sha256(value.data).hexdigest()
    if isinstance(value, Rule):
        statements = [value.statement(params).fingerprint for params in value.instances()]
        return value.name, statements, value.assumed, len(value.directions)
    if isinstance(value, list | tuple):
        return [_identity(item, depth) for item in value]
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _identity(value.co_consts, depth)
    if inspect.isfunction(value) and depth < 4:
        source = ""
        with contextlib.suppress(OSError):
            source = hashlib.sha256(Path(value.__code__.co_filename).read_bytes()).hexdigest()
        closed = inspect.getclosurevars(value)
        used = [*closed.nonlocals.values(), *closed.globals.values()]
        return source, _identity([value.__code__, value.__defaults__, value.__kwdefaults__, *used], depth + 1)
    return repr(sorted(map(repr, value)) if isinstance(value, set | frozenset) else value)
