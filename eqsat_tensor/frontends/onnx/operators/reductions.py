"""Reductions, running sums and rankings."""

from __future__ import annotations

from collections.abc import Callable

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders import ranking, reductions, scans, selections
from eqsat_tensor.builders.creation import arange
from eqsat_tensor.frontends.layers import norms, padding
from eqsat_tensor.frontends.layers.precision import widened
from eqsat_tensor.frontends.layers.shaping import along, flip, reshape
from eqsat_tensor.frontends.onnx.registry import operator
from eqsat_tensor.frontends.onnx.values import Integers, axes_of, sizes
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS


def _floating(x: Term) -> Term:
    return x if x.dtype in FLOAT_BITS else x.astype("f64")


def _sum(x: Term, axes: list[int]) -> Term:
    return reductions.sum(x, axes, True, x.dtype)


# Each keeps the axes.
_REDUCTIONS: dict[str, Callable[[Term, list[int]], Term]] = {
    "ReduceSum": _sum,
    "ReduceMean": lambda x, axes: reductions.mean(x, axes, True),
    "ReduceMax": lambda x, axes: reductions.max(x, axes, True),
    "ReduceMin": lambda x, axes: reductions.min(x, axes, True),
    "ReduceProd": lambda x, axes: reductions.reduce(x, pw.multiply, 1, axes, True),
    "ReduceL1": lambda x, axes: _sum(abs(x), axes),
    "ReduceL2": lambda x, axes: pw.sqrt(_sum(_floating(x) ** 2, axes)),
    "ReduceSumSquare": lambda x, axes: _sum(x**2, axes),
    "ReduceLogSum": lambda x, axes: pw.log(_sum(_floating(x), axes)),
    "ReduceLogSumExp": lambda x, axes: norms.log_sum_exp(_floating(x), axes),
}


def _reduction(function: Callable[[Term, list[int]], Term]) -> Callable[..., Term]:
    def convert(x: Term, axes: Integers | None = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Term:
        reduced = [] if axes is None else axes_of(axes, x)
        if not reduced and not noop_with_empty_axes:
            reduced = list(range(x.ndim))
        result = function(widened(x), reduced).astype(x.dtype)
        return result if keepdims else reshape(result, [n for axis, n in enumerate(x.shape) if axis not in reduced])

    return convert


for _name, _function in _REDUCTIONS.items():
    operator(_name)(_reduction(_function))


def _selection(function: Callable[[Term, int, bool], Term]) -> Callable[..., Term]:
    def convert(x: Term, *, axis: int, keepdims: int, select_last_index: int = 0) -> Term:
        if not select_last_index:
            return function(x, axis, bool(keepdims))
        from_the_end = function(flip(x, axis), axis, bool(keepdims))
        return pw.subtract(x.shape[axis] - 1, from_the_end)

    return convert


operator("ArgMax")(_selection(selections.argmax))
operator("ArgMin")(_selection(selections.argmin))


@operator("TopK")
def top_k(x: Term, k: Integers, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Term, Term]:
    """The result is sorted even where it need not be."""
    (count,) = sizes(k)
    values, places = ranking.top_k(x, count, axis, bool(largest))
    return values, places


def _running_products(x: Term, axis: int) -> Term:
    """The work is quadratic in the axis's length."""
    places = arange(x.shape[axis])
    counts = along(places[None, :] <= places[:, None], axis, x.ndim + 1)
    factors = pw.where(counts, reshape(widened(x), [*x.shape[:axis], 1, *x.shape[axis:]]), 1)
    return reductions.reduce(factors, pw.multiply, 1, axis + 1).astype(x.dtype)


def _scan(function: Callable[[Term, int], Term], neutral: int) -> Callable[..., Term]:
    def convert(x: Term, axis: Term, *, exclusive: int, reverse: int) -> Term:
        (chosen,) = axes_of(axis, x)
        rows = flip(x, chosen) if reverse else x
        if exclusive:
            rows = padding.pad(rows, [(1, -1) if n == chosen else (0, 0) for n in range(x.ndim)], value=neutral)
        return flip(function(rows, chosen), chosen) if reverse else function(rows, chosen)

    return convert


operator("CumSum")(_scan(lambda x, axis: scans.cumsum(x, axis, x.dtype), 0))
operator("CumProd")(_scan(_running_products, 1))
