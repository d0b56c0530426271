"""Cost models that add up one number for each op: the `generic` target's, the simple ones, and users' functions."""

from __future__ import annotations

import math
import numbers
from collections import Counter
from collections.abc import Callable

from eqsat_tensor.cost.frame import Estimate, Frame
from eqsat_tensor.cost.work import arithmetic, bytes_moved
from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Term, bodies, region_terms
from eqsat_tensor.ops.control import LOOP
from eqsat_tensor.ops.kernels import CALL
from eqsat_tensor.ops.shapes import CAST
from eqsat_tensor.ops.structured import STRUCTURED

_UNCOUNTED = frozenset(
    {"input", "constant", "empty", "index", "truth", "arith", "tuple", "get", "carried", "loop", "if", "within"}
    | {"load", "store", "load_block", "store_block", "prefetch_block", "block", "join_blocks", "descriptor", "dpas"}
)


class Additive:
    """`each(term, frame)` is one op's cost; with `per_run`, it is paid in every iteration of the loops around it."""

    def __init__(self, name: str, unit: str, each: Callable[[Term, Frame], float], per_run: bool = True) -> None:
        self.name, self.unit, self.each, self.per_run = name, unit, each, per_run

    def tie_break(self, term: Term, frame: Frame) -> float:
        return 0.0

    def _own(self, term: Term, frame: Frame) -> Estimate:
        runs = frame.runs(term.scope) if self.per_run else 1
        if term.op is CALL and frame.callee is not None:
            return Estimate(runs * frame.callee(term.attrs.kernel).cost)
        cost = self.each(term, frame)
        if not isinstance(cost, numbers.Real) or not cost > -math.inf:
            raise ArgumentError(f"the cost model {self.name} gave {cost!r} for {term.op}", hint="return a number")
        return Estimate(runs * float(cost) if runs else 0.0, tie_break=self.tie_break(term, frame))

    def node(self, term: Term, frame: Frame) -> float:
        return self._own(term, frame).rank

    def estimate(self, root: Term, frame: Frame) -> Estimate:
        parts: Counter[str] = Counter()
        tie_break, regions = 0.0, [(root, ROOT)]
        for body, scope in regions:
            for term in region_terms([body], scope):
                own = self._own(term, frame)
                parts[term.op.name] += own.cost  # type: ignore[assignment]
                tie_break += own.tie_break
                regions += bodies(term)
        return Estimate(sum(parts.values()), {name: cost for name, cost in parts.items() if cost}, [], tie_break)

    ideal_node = node


def op_count(term: Term, frame: Frame) -> float:
    """How many tensor, vector and linalg ops MLIR writes the term with."""
    if term.op is STRUCTURED and term.args[-1].kind == "vector":
        maps = term.attrs.maps
        moved = sum(maps.maps[number] != maps.maps[-1] for number in term.attrs.body.used)
        return maps.outputs if maps.reductions else moved
    if term.op is CAST:
        return any(isinstance(a, int) != isinstance(b, int) for a, b in zip(term.shape, term.args[0].shape))
    if term.op.name == "opaque":
        return term.attrs.payload.name.partition(".")[0] in ("tensor", "vector", "linalg")
    return term.op.name not in _UNCOUNTED


class OpCount(Additive):
    """The `generic` target's. Bytes moved break ties, and then the amount of control flow and index arithmetic."""

    def __init__(self) -> None:
        super().__init__("full", "ops", op_count, per_run=False)

    def tie_break(self, term: Term, frame: Frame) -> float:
        moved = bytes_moved(term, frame) * frame.runs(term.scope)
        text = sum(len(repr(value)) for value in term.symbolic)
        clutter = (not term.op.floats and term.op.name != "within") + 4 * (term.op is LOOP) + min(text, 1000) / 1000
        return 1e-6 * math.log2(1 + moved) + 1e-9 * clutter


class WorkCount(OpCount):
    """The `generic` target's where algebra is allowed, which a count of ops cannot guide. Each op also costs its
    arithmetic, and work on constants nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.unit, self.each = "operations", self._work

    @staticmethod
    def _work(term: Term, frame: Frame) -> float:
        if frame.is_precomputed(term):
            return 0.0
        return op_count(term, frame) + (term.op is STRUCTURED) * frame.runs(term.scope) * arithmetic(term, frame)
