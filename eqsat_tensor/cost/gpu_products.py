"""All the products of one block, as the model counts them: steps of a main one, and what goes beside it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from eqsat_tensor.cost.gpu_kernel import Product

_ACCUMULATOR_BYTES = 4


class Products(NamedTuple):
    """`home` is the place of the main product. `held_bytes` are the accumulators of other loops."""

    main: Product | None = None
    chained: Product | None = None
    home: Hashable = None
    steps: int = 0
    held_bytes: int = 0


def _volume(product: Product) -> int:
    return product.batch * product.m * product.n * product.k


def summarize(found: Sequence[tuple[Product, float, Hashable]]) -> Products:
    """Each product comes with how often a block does it, and with its place. One that is fed by another in the same
    place is chained to it. Any other, such as a peeled remainder, counts as further steps of the largest."""
    if not found:
        return Products()
    main, _, home = max(found, key=lambda each: _volume(each[0]) * each[1])
    beside = sorted((product for product, _, place in found if place == home), key=lambda product: product.is_fed)
    main, chained = (beside[0], beside[-1]) if beside[-1].is_fed > beside[0].is_fed else (main, None)
    step = _volume(main) + (_volume(chained) if chained else 0)
    steps = math.ceil(sum(_volume(product) * runs for product, runs, _ in found) / step - 1e-9)
    apart = (each for each, runs, place in found if place != home and runs > 1 and not (chained or each.is_fed))
    return Products(main, chained, home, steps, sum(_volume(each) // each.k for each in apart) * _ACCUMULATOR_BYTES)
