"""Reductions, scans and rankings. A tensor without axes counts as having one, of size 1."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders import reductions
from eqsat_tensor.builders.ranking import top_k
from eqsat_tensor.builders.scans import cumsum
from eqsat_tensor.builders.selections import argmax, argmin
from eqsat_tensor.frontends.layers import norms
from eqsat_tensor.frontends.layers.precision import widened, working_dtype
from eqsat_tensor.frontends.layers.shaping import reshape
from eqsat_tensor.frontends.torch.aten.pointwise import computed_in
from eqsat_tensor.frontends.torch.aten.table import TensorOrNumber, TracedCall, lowers
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.polynomials import product
from eqsat_tensor.ir.term import Term

_Axes = int | Sequence[int] | None


def with_an_axis(x: Term) -> Term:
    return x if x.ndim else reshape(x, [1])


def _listed(x: Term, axes: _Axes) -> list[int]:
    """None, and an empty list, mean all."""
    return [axes] if isinstance(axes, int) else list(axes or range(x.ndim))


def _reduced(
    reduce: Callable[[Term, list[int]], Term], call: TracedCall, x: Term, axes: _Axes = None, _: bool = False
) -> Term:
    """The elements are converted to the result's type first."""
    source = with_an_axis(widened(x.astype(call.dtype)))
    return reshape(reduce(source, _listed(source, axes)), call.shape)


_REDUCTIONS: dict[str, Callable[[Term, list[int]], Term]] = {
    "sum sum.dim_IntList": lambda x, axes: reductions.sum(x, axes, dtype=x.dtype),
    "mean mean.dim": reductions.mean,
    "prod prod.dim_int": lambda x, axes: reductions.reduce(x, pw.multiply, 1, axes),
    "max amax": reductions.max,
    "min amin": reductions.min,
    "logsumexp": norms.log_sum_exp,
}
for _overloads, _reduce in _REDUCTIONS.items():
    lowers(_overloads)(functools.partial(_reduced, _reduce))


@lowers("any any.dim any.dims")
def _any(call: TracedCall, x: Term, axes: _Axes = None, _: bool = False) -> Term:
    """Here an empty list means no axis."""
    return x.astype("i1") if axes == [] else _reduced(reductions.max, call, x.astype("i1"), axes)


def _place(find: Callable[[Term, int | None], Term], call: TracedCall, x: Term, axis: int | None, _: bool) -> Term:
    return reshape(find(with_an_axis(x), axis), call.shape)


lowers("argmax")(functools.partial(_place, argmax))
lowers("argmin")(functools.partial(_place, argmin))


@lowers("max.dim")
def _largest(call: TracedCall, x: Term, axis: int, keep: bool) -> tuple[Term, Term]:
    return _reduced(reductions.max, call, x, axis), _place(argmax, call, x, axis, keep)


@lowers("min.dim")
def _smallest(call: TracedCall, x: Term, axis: int, keep: bool) -> tuple[Term, Term]:
    return _reduced(reductions.min, call, x, axis), _place(argmin, call, x, axis, keep)


@lowers("var_mean.correction")
def _variance_and_mean(
    call: TracedCall, x: Term, axes: _Axes, correction: TensorOrNumber | None, keepdim: bool = False
) -> tuple[Term, Term]:
    source = with_an_axis(x)
    listed = _listed(source, axes)
    mean, variance = norms.moments(source, listed)
    if correction != 0:
        count, lost = product(source.shape[axis] for axis in listed), 1 if correction is None else correction

        def corrected(biased: Term, whole: Term, less: Term) -> Term:
            return pw.multiply(biased, whole / pw.maximum(whole - less, 0.0))

        variance = computed_in(variance.dtype, corrected, variance, count, lost, result=variance.dtype)
    return reshape(variance, call.shape), reshape(mean, call.shape)


@lowers("var.correction")
def _variance(call: TracedCall, x: Term, axes: _Axes, correction: TensorOrNumber | None, keepdim: bool = False) -> Term:
    return _variance_and_mean(call, x, axes, correction)[0]


@lowers("_softmax")
def _softmax(call: TracedCall, x: Term, axis: int, _: bool) -> Term:
    return reshape(norms.softmax(with_an_axis(x.astype(call.dtype)), axis), call.shape)


@lowers("_log_softmax")
def _log_softmax(call: TracedCall, x: Term, axis: int, _: bool) -> Term:
    return reshape(norms.log_softmax(with_an_axis(x.astype(call.dtype)), axis), call.shape)


@lowers("cumsum")
def _cumsum(call: TracedCall, x: Term, axis: int) -> Term:
    return reshape(cumsum(with_an_axis(x.astype(call.dtype)), axis, working_dtype(call.dtype)), call.shape)


@lowers("topk")
def _top_k(call: TracedCall, x: Term, count: Size, axis: int, largest: bool, _: bool = True) -> list[Term]:
    return [reshape(each, call.shape) for each in top_k(with_an_axis(x), count, axis, largest)]


@lowers("sort")
def _sort(call: TracedCall, x: Term, axis: int, descending: bool) -> list[Term]:
    return _top_k(call, x, with_an_axis(x).shape[axis], axis, descending)


@lowers("sort.stable")
def _stable_sort(call: TracedCall, x: Term, stable: bool | None, dim: int, descending: bool) -> list[Term]:
    return _sort(call, x, dim, descending)
