"""The sweeps whose proofs are shipped. Any other is proved when a search first makes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.body import Body, trace
from eqsat_tensor.ops.scalars import arith, convert, multiply_add
from eqsat_tensor.ops.structured import maps_of, projection
from eqsat_tensor.ops.sweeps import (
    Sum,
    Sweep,
)
from eqsat_tensor.rules.one_pass.centred_sums import CentredOp, read_sum
from eqsat_tensor.rules.one_pass.patterns import turned
from eqsat_tensor.rules.patterns import spelled


def example_groups() -> Iterator[tuple[Body, int, int, str, tuple[CentredOp, ...]]]:
    """Attention, a log-sum-exp, a variance, and a cross-entropy with soft labels."""

    def summed(maps: str, value: Callable[..., Term], centres: tuple[int, ...] = (1,)) -> CentredOp:
        own = spelled(maps)
        body = trace(["f32"] * len(own.maps), lambda *items: items[-1] + value(*items[:-1]))
        return CentredOp(own, body, (0,), centres)

    largest = trace(["f32"] * 2, lambda item, total: arith("maximumf", total, item))
    powers = summed("ab,a->a", lambda x, top: arith("exp", x - top))
    yield largest, 2, 1, "f32", (powers, summed("ac,a,cb->ab", lambda x, top, v: arith("exp", x - top) * v))
    yield largest, 2, 1, "f32", (powers,)
    total = trace(["f32"] * 2, lambda item, total: total + item)
    yield total, 2, 1, "f32", (summed("ab,a->a", lambda x, mean: (x - mean) * (x - mean)),)
    yield largest, 2, 1, "f32", (powers, summed("ab,a,a,ab->a", lambda x, top, log, y: y * (x - top - log), (1, 2)))


def example_sweeps() -> list[Sweep]:
    return [
        Sweep(statistic, rank, axis, working, tuple(found.sum for op in ops if (found := read_sum(op, working))))
        for statistic, rank, axis, working, ops in example_groups()
    ]


def _attention(rank: int, dtype: str) -> Sweep:
    """What `softmax(x) @ v` leads to, with so many axes in all."""
    loops, largest = projection(range(rank + 1)), trace([dtype] * 2, lambda item, top: arith("maximumf", top, item))
    batch, (row, column, key) = loops[:-3], loops[-3:]
    powers = maps_of([loops[:-1], loops[:-2]]), trace([dtype, "f32"], lambda item, total: total + convert(item, "f32"))
    product = (
        maps_of([(*batch, row, key), (*batch, key, column), loops[:-1]]),
        trace([dtype, dtype, "f32"], multiply_add),
    )
    growth = trace(["f32"], lambda item: arith("exp", item))
    return Sweep(largest, rank, rank - 1, "f32", (Sum(*powers, growth), Sum(*product, growth)))


def common_sweeps() -> list[Sweep]:
    """Of attention, as a GPU and as a CPU lay it out. Their proofs are the slowest, so they are shipped."""
    plain = [_attention(rank, dtype) for rank in (3, 4) for dtype in ("f32", "f16", "bf16")]
    return [*plain, *(turned(_attention(rank, "f32")) for rank in (2, 3, 4))]
