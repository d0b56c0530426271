"""Recognises a body whose arithmetic is one dot-product instruction. The rules in `rules/words.py` make such bodies."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import BITS
from eqsat_tensor.ops.body import ELEMENT, Body
from eqsat_tensor.ops.scalars import ARITH, convert
from eqsat_tensor.ops.words import field, word_type
from eqsat_tensor.targets import CpuTarget
from eqsat_tensor.targets.dots import DotProduct


class Factor(NamedTuple):
    """One side of all the products. `parts` are the elements, or the one word that holds them."""

    dtype: str
    parts: tuple[Term, ...]


class NativeDot(NamedTuple):
    """`value` is what the body adds to its accumulator. `factors` are in the instruction's order."""

    instruction: DotProduct
    value: Term
    factors: tuple[Factor, Factor]


def _is(term: Term, *names: str) -> bool:
    return term.op is ARITH and term.attrs.name in names


def _summands(value: Term) -> list[Term]:
    return [*_summands(value.args[0]), value.args[1]] if _is(value, "addi", "addf") else [value]


def _factor(wide: Sequence[Term]) -> Factor | None:
    items = tuple(each.args[0] for each in wide if _is(each, "extsi", "extui", "extf"))
    if len(items) < len(wide) or any(convert(item, each.dtype) is not each for item, each in zip(items, wide)):
        return None
    dtype, word = items[0].dtype, next((step for step in walk(items[:1]) if step.op is ELEMENT), None)
    if all(item.op is ELEMENT and item.dtype == dtype for item in items):
        return Factor(dtype, items)
    if word is None or BITS[dtype] < 8 or word.dtype != word_type(dtype, len(items)):
        return None
    return Factor(dtype, (word,)) if all(item is field(word, n, dtype) for n, item in enumerate(items)) else None


@lru_cache(maxsize=1 << 10)
@inside(ROOT)
def _factors(body: Body) -> tuple[Term, int, Factor, Factor] | None:
    if len(body.results) > 1 or not body.combiners or body.combiners[0][0] not in ("addi", "addf"):
        return None
    value = body.combiners[0][1]
    products = _summands(value)
    if len(products) < 2 or not all(_is(each, "muli", "mulf") for each in products):
        return None
    left, right = (_factor([each.args[side] for each in products]) for side in (0, 1))
    return None if left is None or right is None else (value, len(products), left, right)


def native_dot(body: Body, target: CpuTarget) -> NativeDot | None:
    """An instruction for floats flushes subnormals. So it takes only words of them, which a search makes only over the
    reals."""
    if (found := _factors(body)) is None:
        return None
    value, terms, left, right = found
    if value.dtype == "f32" and not (body.relaxed and 1 in (len(left.parts), len(right.parts))):
        return None
    for each in (each for each in target.dot_products if (each.terms, each.total) == (terms, value.dtype)):
        for first, second in ((left, right), (right, left)):
            if each.takes(first.dtype, 0) and each.takes(second.dtype, 1):
                return NativeDot(each, value, (first, second))
    return None
