"""A file for each family of ops. An op's `Op` holds its type rule, promises, NumPy and logical meanings, and work."""

from __future__ import annotations

import importlib
import pkgutil

from eqsat_tensor.ir.term import Op


def every_op() -> dict[str, Op]:
    """Each op of this package, by its name."""
    modules = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
    return {value.name: value for module in modules for value in vars(module).values() if isinstance(value, Op)}
