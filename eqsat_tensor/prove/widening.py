"""The law of wider accumulators: a sum or product of narrow floats may be computed in a wider type and rounded once.

It holds one way only. A right side that does so may stand for the narrow sum, so it is narrowed and then compared.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.ir.types import numpy_dtype
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic import poison
from eqsat_tensor.logic.constants import ConstantBits, constant
from eqsat_tensor.logic.expr import Expr


class _NotWidened(Exception):
    """The wide sum has an operand that was never narrow."""


class _Narrower:
    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self._done: dict[Expr, Expr] = {}

    def __call__(self, root: Expr) -> Expr:
        for part in ex.parts([root], lambda part: part.sort == root.sort and _combines(part)):
            if part.sort == root.sort and part not in self._done:
                self._done[part] = self._narrow(part)
        return self._done[root]

    def _narrow(self, wide: Expr) -> Expr:
        if wide.kind == "ite":
            return ex.choose(wide.args[0], *(self._done[side] for side in wide.args[1:]))
        if _combines(wide):
            return ex.apply(wide.head, (self._done[arg] for arg in wide.args), self.dtype)
        if wide.kind == "fold":
            return self._fold(wide)
        if wide.head == Arith("extf", wide.sort) and wide.args[0].sort == self.dtype:
            return wide.args[0]
        if wide.head == ex.POISON:
            return poison.undefined(self.dtype)
        if isinstance(wide.head, ConstantBits):
            with np.errstate(all="ignore"):
                value = numpy_dtype(self.dtype).type(wide.head.value)
            if float(value) == float(wide.head.value):
                return constant(value, self.dtype)
        raise _NotWidened

    def _fold(self, wide: Expr) -> Expr:
        init, live, step = wide.args
        accumulator = ex.twin(wide.head.accumulator, self.dtype)
        put = ex.substitution({wide.head.accumulator: ex.apply(Arith("extf", wide.sort), [accumulator], wide.sort)})
        return ex.fold(wide.head._replace(accumulator=accumulator), self(init), put(live), self(put(step)))


def _combines(expr: Expr) -> bool:
    return expr.kind == "ite" or expr.head in (Arith("addf"), Arith("mulf"))


def _narrowed(expr: Expr) -> Expr | None:
    """The narrow sum that `expr` is the widened form of, if there is one."""
    if expr.head != Arith("truncf", expr.sort):
        return None
    try:
        return _Narrower(expr.sort)(expr.args[0])
    except _NotWidened:
        return None


def _signature(rounded: Expr) -> Hashable:
    """What a sum has in common with its tiled forms."""
    inputs = frozenset(variable for variable in rounded.free if isinstance(variable.head[0], ex.Given))
    return rounded.sort, rounded.args[0].sort, inputs


def readings(left: Expr, right: Expr) -> Iterator[Expr]:
    """Formulas that `right` may stand for, itself among them. Any choice of sums to narrow is sound."""
    own = {_signature(part) for part in ex.parts([left]) if _narrowed(part) is not None}
    found = []
    for kept in (own, set[Hashable]()):
        done: dict[Expr, Expr] = {}
        for part in ex.parts([right]):
            rebuilt = ex.rebuild(part, [done[arg] for arg in part.args])
            narrow = _narrowed(rebuilt)
            done[part] = rebuilt if narrow is None or _signature(rebuilt) in kept else narrow
        found.append(done[right])
    yield from dict.fromkeys([*found, right])
