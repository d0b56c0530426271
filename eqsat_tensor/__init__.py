"""A tensor-program optimizer: proved rewrite rules, saturated in egglog, extracted by cost.

Names load on first use, so importing the package is quick and a saved kernel runs without egglog or z3.
"""

from __future__ import annotations

import importlib
from typing import Any

from eqsat_tensor import moved
from eqsat_tensor.ir import operators
from eqsat_tensor.version import __version__ as __version__

moved.keep_old_paths()
operators.supply(lambda: importlib.import_module(f"{__name__}.methods").METHODS)

_EXPORTS = {
    "errors": "Error ArgumentError ParseError RuleError ShapeError TargetError UndefinedBehaviorError UnsupportedError",
    "ir.term": "Term",
    "programs.program": "Program function",
    "programs.evaluation": "evaluate",
    "programs.user_rules": "rule",
    "builders.sizes": "ceildiv dim index size",
    "builders.creation": "arange empty fill full scalar tensor zeros",
    "builders.pointwise": "abs ceil constant cos equal erf exp floor fma log maximum minimum not_equal rsqrt"
    " sin sqrt tanh where",
    "builders.indexing": "extract_element extract_slice insert_element insert_slice",
    "builders.gathering": "take take_along_axis",
    "builders.reshaping": "broadcast_to cast collapse_shape concatenate expand_shape pack pad reshape transpose unpack",
    "builders.contractions": "matmul",
    "builders.einsum": "einsum",
    "builders.images": "avg_pool2d conv2d max_pool2d",
    "builders.activations": "gelu sigmoid",
    "builders.reductions": "max mean min reduce softmax sum",
    "builders.selections": "argmax argmin",
    "builders.scans": "cumsum",
    "builders.ranking": "top_k",
    "builders.loops": "contract for_ forall if_ loop_index structured",
    "builders.vectors": "create_mask transfer_read transfer_write vector",
    "targets": "target",
    "rules.native": "Unrolling",
    "search.api": "optimize",
    "search.result": "Result",
    "search.schedule_models": "ScheduledProgram ScheduleModel",
    "egraph.stopping": "StopReason",
    "compiling": "compile",
    "runtime": "load",
    "mlir": "parse_mlir to_mlir",
    "frontends.onnx": "from_onnx",
    "frontends.torch": "from_torch",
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
