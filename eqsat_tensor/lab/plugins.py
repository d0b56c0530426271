"""Users' extractors, cost models, rules and programs, named on a command line as `FILE.py:NAME`."""

from __future__ import annotations

import hashlib
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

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


def load(reference: str) -> Any:
    path, _, name = reference.rpartition(":")
    module = run_file(path)
    if not hasattr(module, name):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        hint = f"it defines {', '.join(defined)}" if defined else None
        raise ArgumentError(f"the file does not define {name!r}", Location(path), hint)
    return getattr(module, name)
