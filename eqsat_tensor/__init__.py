"""A tensor-program optimizer: proved rewrite rules, saturated in egglog, extracted by cost.

Names load on first use, so importing the package is quick and a saved kernel runs without egglog or z3.
"""

from __future__ import annotations

import importlib
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "errors": "Error ArgumentError ParseError RuleError ShapeError TargetError UndefinedBehaviorError UnsupportedError",
    "ir.term": "Term",
    "ir.program": "Program function",
    "ir.interpreter": "evaluate",
    "ir.rule": "rule",
    "ir.arrays": "broadcast_to concatenate conv2d empty fill full matmul max mean min pad reduce reshape scalar size"
    " softmax sum tensor transpose zeros",
    "ir.pointwise": "abs ceil constant cos equal erf exp floor fma log maximum minimum not_equal rsqrt"
    " sin sqrt tanh where",
    "ir.loops": "cast ceildiv collapse_shape contract create_mask dim expand_shape extract_element extract_slice"
    " for_ forall if_ index insert_element insert_slice loop_index pack structured transfer_read"
    " transfer_write unpack vector",
    "targets": "target",
    "rules.native": "Unrolling",
    "search.api": "optimize",
    "search.result": "Result",
    "egraph.stopping": "StopReason",
    "compiling": "compile",
    "runtime": "load",
    "mlir": "parse_mlir to_mlir",
    "prove": "check",
    "lab.experiment": "compare",
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted([*_HOMES, "prove"])


def __getattr__(name: str) -> Any:
    if name == "prove":  # the package, which can be called
        return importlib.import_module(f"{__name__}.prove")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
