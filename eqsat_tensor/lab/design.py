"""An experiment's factors, as users give them, turned into named values with fingerprints."""

from __future__ import annotations

import inspect
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from eqsat_tensor import files
from eqsat_tensor.egraph.custom.source import is_egglog, is_egglog_file
from eqsat_tensor.errors import ArgumentError, Location, name_of
from eqsat_tensor.extract import EGraph, to_json
from eqsat_tensor.lab.cells import GraphFile
from eqsat_tensor.lab.plugins import file_and_name, resolve
from eqsat_tensor.programs.program import Program, as_program


def named(what: str, given: Any, naming: Callable[[Any], str]) -> dict[str, Any]:
    """A mapping as it is; a list or one value, by `naming`."""
    if isinstance(given, Mapping):
        found = {str(name): value for name, value in given.items()}
    else:
        values = list(given) if isinstance(given, list | tuple) else [given]
        found = _numbered((naming(value), value) for value in values)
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
        return (file_and_name(value) or ("", ""))[1] or value
    return str(getattr(value, "name", None) or name_of(value))


def rules_name(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "+".join(map(rules_name, value)) or "none"
    if is_egglog(value):
        return Path(value).name if is_egglog_file(value) else "egglog"
    return "default" if value is None else function_name(value)


def subjects(given: Any, warn: Callable[[str], None]) -> dict[str, Program | GraphFile]:
    """Programs and e-graph files by name. An MLIR file gives each of its functions, a Python file its PROGRAMS."""
    pairs: list[tuple[str, Any]] = []
    for name, value in named("program or e-graph file", given, _subject_name).items():
        if isinstance(value, EGraph):
            pairs.append((name, GraphFile(name, to_json(value).encode())))
        elif not isinstance(value, str | os.PathLike):
            pairs.append((name, as_program(value() if inspect.isroutine(value) else value)))
        elif file_and_name(path := os.fspath(value)):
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
