"""`einsum`: diagonals and sums of single operands, and then products of two at a time."""

from __future__ import annotations

import string
import sys
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from eqsat_tensor.builders.contractions import contraction
from eqsat_tensor.builders.pointwise import as_terms, common_dtype
from eqsat_tensor.builders.reductions import sum as sum_along
from eqsat_tensor.builders.reshaping import transpose
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Shaped, dtype_name
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops import leaves, slices
from eqsat_tensor.ops.structured import Map, maps_of, projection, structured

_ELLIPSIS = "..."
_ASSUMED_SIZE = 256  # of an axis whose size is known only at run time, when the order of the products is chosen
_MOST_IN_BEST_ORDER = 6  # operands; trying every order takes factorial time


class _Factor(NamedTuple):
    """A term, with a label for each of its axes."""

    term: Term
    labels: list[str]


def _labels(written: str, spread: int) -> list[str]:
    """An ellipsis stands for `spread` axes. They are labelled from the last one, since that is how they broadcast."""
    before, ellipsis, after = written.partition(_ELLIPSIS)
    if wrong := [letter for letter in before + after if letter not in string.ascii_letters]:
        raise ShapeError(f"einsum's subscripts are letters and at most one '...', but {written!r} has {wrong[0]!r}")
    return [*before, *(f"{ellipsis}[{axis}]" for axis in range(-spread, 0) if ellipsis), *after]


def _parse(subscripts: str, terms: Sequence[Term]) -> tuple[list[_Factor], list[str]]:
    """The operands with their labels, and the labels of the result."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    written = left.split(",")
    if len(written) != len(terms):
        raise ShapeError(f"einsum's {subscripts!r} names {len(written)} operands, but it got {len(terms)}")
    factors, widest = [], 0
    for number, (letters, term) in enumerate(zip(written, terms)):
        spread = term.ndim - len(_labels(letters, 0))
        factors.append(_Factor(term, _labels(letters, spread)))
        if len(factors[-1].labels) != term.ndim:
            raise ShapeError(f"einsum's subscripts {letters!r} do not fit operand {number}, which is {term.type}")
        widest = max(widest, spread)
    counts = Counter(label for factor in factors for label in factor.labels)
    if not arrow:
        right = _ELLIPSIS + "".join(sorted(letter for letter in string.ascii_letters if counts[letter] == 1))
    if widest and _ELLIPSIS not in right:
        raise ShapeError(
            f"the result of einsum's {subscripts!r} has no '...' for the axes that the operands' stand for"
        )
    result = _labels(right, widest)
    for label in result:
        if result.count(label) > 1 or label not in counts:
            fault = "more than once" if label in counts else "but no operand has it"
            raise ShapeError(f"the result of einsum's {subscripts!r} has {label!r} {fault}")
    return factors, result


def _sizes(factors: Sequence[_Factor]) -> dict[str, Size]:
    """Each label's size. A size of 1 broadcasts to that of another operand, but not along a diagonal."""
    sizes: dict[str, Size] = {}
    for number, (term, labels) in enumerate(factors):
        for label, size in zip(labels, term.shape):
            own, known = term.shape[labels.index(label)], sizes.get(label, 1)
            if size != own or (size != known and size != 1 and known != 1):
                raise ShapeError(
                    f"einsum's axis {label!r} has size {size} in operand {number}, which is {term.type},"
                    f" but size {own if size != own else known} before that"
                )
            sizes[label] = known if size == 1 else size
    return sizes


def _map(labels: Sequence[str], loops: Sequence[str]) -> Map:
    return projection([loops.index(label) for label in labels])


def _plain(factor: _Factor, sizes: dict[str, Size]) -> _Factor:
    """Without the axes that broadcast, and with each label once."""
    term, labels = factor
    if dropped := [axis for axis, label in enumerate(labels) if term.shape[axis] != sizes[label]]:
        term = slices.extract_slice(term, slices.window([0] * term.ndim, term.shape, dropped=dropped))
        labels = [label for axis, label in enumerate(labels) if axis not in dropped]
    distinct = list(dict.fromkeys(labels))
    if distinct != labels:
        diagonal = leaves.empty(Shaped(term.kind, tuple(sizes[label] for label in distinct), term.dtype))
        term = structured(
            maps_of([_map(labels, distinct), _map(distinct, distinct)]), lambda item, _: item, [term, diagonal]
        )
    return _Factor(term, distinct)


def _summed(factor: _Factor, needed: set[str], dtype: str) -> _Factor:
    """Summed along the axes whose labels are not needed."""
    axes = [axis for axis, label in enumerate(factor.labels) if label not in needed]
    if not axes:
        return factor
    return _Factor(sum_along(factor.term, axes, dtype=dtype), [label for label in factor.labels if label in needed])


def _order(factors: Sequence[_Factor], result: Sequence[str], sizes: dict[str, Size]) -> list[tuple[int, ...]]:
    """NumPy's choice of the factors to multiply in each step. Their product goes to the end of the list."""
    if len(factors) < 3 or len(sizes) > len(string.ascii_letters):
        return [tuple(range(len(factors)))]
    letters = dict(zip(sizes, string.ascii_letters))
    assumed = {
        label: size if isinstance(size, int) else min(ix.bounds(size)[1], _ASSUMED_SIZE)
        for label, size in sizes.items()
    }
    shapes = [[max(1, int(assumed[label])) for label in labels] for _, labels in factors]
    *inputs, output = (
        "".join(map(letters.__getitem__, labels)) for labels in (*(each.labels for each in factors), result)
    )
    method = "optimal" if len(factors) <= _MOST_IN_BEST_ORDER else "greedy"
    stand_ins = [np.broadcast_to(False, shape) for shape in shapes]
    (_, *steps), _ = np.einsum_path(f"{','.join(inputs)}->{output}", *stand_ins, optimize=(method, sys.maxsize))
    return steps


def _product(a: _Factor, b: _Factor, kept: Sequence[str], sizes: dict[str, Size], dtype: str) -> _Factor:
    loops = list(dict.fromkeys([*kept, *a.labels, *b.labels]))
    maps = [_map(labels, loops) for labels in (a.labels, b.labels, kept)]
    return _Factor(contraction(maps, a.term, b.term, [sizes[label] for label in kept], dtype), list(kept))


def _needed(factors: Sequence[_Factor], result: Sequence[str]) -> set[str]:
    return {*result, *(label for factor in factors for label in factor.labels)}


def _as_in_matmul(a: _Factor, b: _Factor, needed: set[str]) -> list[str]:
    """The axes of a product that is not the last: its batch, then its rows, then its columns."""
    batch = [label for label in a.labels if label in b.labels]
    return [label for label in dict.fromkeys([*batch, *a.labels, *b.labels]) if label in needed]


def einsum(
    subscripts: str, *operands: Term | NDArray | float, dtype: DTypeLike | None = None, optimize: bool | str = True
) -> Term:
    """As NumPy's. `dtype` is the accumulators' and the result's, if it is not the operands'.

    The operands are multiplied two at a time, in the order that takes the least work; or from the left, if `optimize`
    is false.
    """
    if not isinstance(subscripts, str):
        raise ShapeError(f"einsum needs subscripts such as 'ij,jk->ik' first, but got {type(subscripts).__name__}")
    terms = as_terms(*operands)
    factors, result = _parse(subscripts, terms)
    total, sizes = common_dtype("einsum", terms) if dtype is None else dtype_name(dtype), _sizes(factors)
    factors = [_plain(factor, sizes) for factor in factors]
    factors = [_summed(each, _needed(factors[:n] + factors[n + 1 :], result), total) for n, each in enumerate(factors)]
    for step in _order(factors, result, sizes) if optimize else [tuple(range(len(factors)))]:
        product, *chosen = (factors[number] for number in sorted(step))
        factors = [factor for number, factor in enumerate(factors) if number not in step]
        while chosen:
            other = chosen.pop(0)
            rest = [*chosen, *factors]
            kept = _as_in_matmul(product, other, _needed(rest, result)) if rest else result
            product = _product(product, other, kept, sizes, total)
        factors.append(product)
    ((term, labels),) = factors
    return transpose(term, [labels.index(label) for label in result]).astype(total)
