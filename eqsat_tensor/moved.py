"""Module paths of release 0.1.0 whose code has moved. Pickles name them, and so may programs written for it."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_OPS = "body control holes kernels leaves memory slices structured transfers"
_PROGRAMS = "arguments ownership program rebuild serial text undefined"
_ARRAYS = "sizes creation reshaping contractions images reductions"
# For each old module, the modules that hold its names now.
_HOMES = {
    **{f"ir.{name}": [f"ops.{name}"] for name in _OPS.split()},
    **{f"ir.{name}": [f"programs.{name}"] for name in _PROGRAMS.split()},
    "ir.rule": ["programs.rule", "programs.user_rules"],
    "ir.scalars": ["ops.scalars", "ops.scalar_functions", "ir.arith"],
    "ir.shapes": ["ops.shapes", "ops.packing"],
    "ir.xegpu": ["ops.xegpu"],
    "ir.pointwise": ["builders.pointwise"],
    "ir.arrays": [f"builders.{name}" for name in _ARRAYS.split()],
    "ir.loops": [f"builders.{name}" for name in ("loops", "vectors", "sizes", "reshaping", "indexing")],
    "cost.models": ["search.cost_models"],
}
_PACKAGE = "eqsat_tensor."


class _Finder:
    """An import hook. It answers for an old path with a module that holds the names of its new homes."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.startswith(_PACKAGE) and name.removeprefix(_PACKAGE) in _HOMES:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for home in reversed(_HOMES[module.__name__.removeprefix(_PACKAGE)]):
            names = vars(importlib.import_module(_PACKAGE + home))
            vars(module).update({name: value for name, value in names.items() if not name.startswith("__")})


def keep_old_paths() -> None:
    sys.meta_path.append(_Finder())
