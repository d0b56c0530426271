"""Where the CPU back end fills a register with more than one run of adjacent elements. Prices and code both ask."""

from __future__ import annotations

from collections.abc import Sequence

_SPARSEST_RUN = 4  # elements from one that is read to the next


def is_short_row(shape: Sequence[int], lanes: int) -> bool:
    """Whether the rows of a vector fill at most half a register each, and at least one together."""
    return len(shape) > 1 and 1 < shape[-1] <= lanes // 2 and shape[-2] * shape[-1] >= lanes


def is_sparse_run(length: int, stride: object, lanes: int) -> bool:
    """Whether elements lie so close together that whole loads and shuffles beat a load for each."""
    return isinstance(stride, int) and 1 < stride <= min(_SPARSEST_RUN, lanes // 2) and length >= lanes
