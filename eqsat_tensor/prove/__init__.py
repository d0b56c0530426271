"""Everything that asks z3. Importing the package loads no solver; calling it, as `et.prove(rule)`, proves a rule."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any


class _Package(ModuleType):
    def __call__(self, rule: Any, **options: Any) -> Any:
        from eqsat_tensor.prove.rules import prove

        return prove(rule, **options)


def __getattr__(name: str) -> Any:
    if name != "check":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from eqsat_tensor.prove.programs import check

    return check


sys.modules[__name__].__class__ = _Package
