"""Users' extractors, cost models, rules and programs, named on a command line as `FILE.py:NAME`."""

from __future__ import annotations

import hashlib
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from eqsat_tensor.egraph.custom.source import is_egglog
from eqsat_tensor.errors import ArgumentError, Error, Location
from eqsat_tensor.files import read_text

MODULE_PREFIX = "eqsat_tensor_plugin_"


def run_file(path: str) -> ModuleType:
    """Run a Python file once for each content that it has. As for a script, the modules beside it can be imported."""
    source = read_text(path)
    name = MODULE_PREFIX + hashlib.sha256(f"{Path(path).resolve()}\n{source}".encode()).hexdigest()[:16]
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = path
        if (folder := str(Path(path).resolve().parent)) not in sys.path:
            sys.path.append(folder)
        try:
            exec(compile(source, path, "exec"), module.__dict__)
        except BaseException as error:
            sys.modules.pop(name, None)  # or the next use would find half a module, and say that a name is missing
            if not isinstance(error, Exception):
                raise
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
            line = error.lineno if isinstance(error, SyntaxError) and not lines else lines[-1] if lines else 0
            raise Error(f"{type(error).__name__}: {error}", Location(path, line or 0)) from None
    return sys.modules[name]


def file_and_name(text: str) -> tuple[str, str] | None:
    """The parts of `FILE.py:NAME`, where the name may be left out. None for any other text."""
    found = None if is_egglog(text) else re.fullmatch(r"(.*\.py)(?::([^:]*))?", text, re.IGNORECASE | re.DOTALL)
    return (found[1], found[2] or "") if found else None


def resolve(value: Any, default_name: str = "") -> Any:
    """What `FILE.py:NAME` names, or any other value as it is."""
    if isinstance(value, list | tuple):
        return [resolve(item, default_name) for item in value]
    if not isinstance(value, str) or (parts := file_and_name(value)) is None:
        return value
    return load(f"{parts[0]}:{parts[1] or default_name}")


def load(reference: str) -> Any:
    path, _, name = reference.rpartition(":")
    module = run_file(path)
    if not hasattr(module, name):
        defined = [key for key, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__]
        message = f"the file does not define {name!r}" if name else f"say what to take from the file, as in {path}:NAME"
        raise ArgumentError(message, Location(path), f"it defines {', '.join(defined)}" if defined else None)
    return getattr(module, name)
