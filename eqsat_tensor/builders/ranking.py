"""The k best elements along an axis, in order.

Each element gets a rank: one or two integer words that hold its value and its place, and that compare as tuples do.
No two ranks are equal, so every step is a plain maximum, whose terms may be taken in any order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from eqsat_tensor.builders.creation import arange, full
from eqsat_tensor.builders.gathering import take_along_axis
from eqsat_tensor.builders.pointwise import TermLike, as_term, elementwise, minimum, where
from eqsat_tensor.builders.reshaping import along_axis, pad, transpose
from eqsat_tensor.builders.selections import as_signed
from eqsat_tensor.builders.sizes import as_size
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, Shaped
from eqsat_tensor.ops import control, leaves, shapes, slices
from eqsat_tensor.ops.body import position
from eqsat_tensor.ops.lookups import LENIENT, lookup, table
from eqsat_tensor.ops.scalars import arith, convert
from eqsat_tensor.ops.structured import maps_of, projection, structured

Rank: TypeAlias = Sequence[Term]  # i64 scalars or tensors, the most significant first

_PLACE_BITS = 32
_LONGEST = 2**_PLACE_BITS - 2  # so that no element's last word is the least or the greatest integer
_WORST, _BEST = -(2**63), 2**63 - 1
_MOST_ROUNDS = 256  # for a greater k, sorting is quicker than finding the elements one by one
_FEWEST_ROUNDS = 2  # up to this k, rounds over all the elements are quicker than groups
_SMALLEST_GROUP, _USUAL_GROUP = 8, 32


class TopK(NamedTuple):
    values: Term
    indices: Term


def _key(item: Term) -> Term:
    """A signed integer of 32 or 64 bits that is ordered as the elements are. NaN is the greatest, and zeros tie."""
    bits = max(32, BITS[item.dtype])
    if item.dtype not in FLOAT_BITS:
        return as_signed(item, bits)
    raw, least = arith("bitcast", convert(item, f"f{bits}"), option=f"i{bits}"), -(2 ** (bits - 1))
    return where(arith("cmpf", item, item, option="uno"), -least - 1, where(raw < 0, least - raw, raw))


def _rank(item: Term, place: Term, largest: bool) -> Rank:
    key, earliness = _key(item) if largest else ~_key(item), _LONGEST - place
    if key.dtype == "i64":
        return [key, earliness]
    return [arith("shli", convert(key, "i64"), as_term(_PLACE_BITS, "i64")) | earliness]


def _place(rank: Rank) -> Term:
    return elementwise(lambda word: _LONGEST - (word & 2**_PLACE_BITS - 1), rank[-1])


def _ranks(x: Term, places: Term, largest: bool, length: Size | None = None) -> Rank:
    """With a `length`, the places from there on hold nothing."""

    def word(number: int) -> Term:
        def compute(item: Term, place: Term, *end: Term) -> Term:
            found = _rank(item, place, largest)[number]
            return where(place < end[0], found, _WORST) if end else found

        return elementwise(compute, x, places, *([] if length is None else [as_term(length, "i64")]))

    return [word(number) for number in range(1 + (BITS[x.dtype] == 64))]


def _is_below(a: Rank, b: Rank) -> Term:
    first: Term = a[0] < b[0]
    return first | (arith("cmpi", a[0], b[0], option="eq") & _is_below(a[1:], b[1:])) if a[1:] else first


def _highest(ranks: Rank, ceiling: Rank = ()) -> Rank:
    """Each row's highest rank, or its highest below a ceiling. Each word takes one reduction."""
    found: list[Term] = []
    loops, words = projection(range(ranks[0].ndim)), len(ranks)

    def step(*items: Term) -> Term:
        own, limit, known = items[:words], items[words : words + len(ceiling)], items[words + len(ceiling) : -1]
        value = where(_is_below(own, limit), own[len(known)], _WORST) if ceiling else own[len(known)]
        for mine, best in zip(own, known):
            value = where(arith("cmpi", mine, best, option="eq"), value, _WORST)
        return arith("maxsi", items[-1], value)

    for _ in ranks:
        rows = [*ceiling, *found, full(ranks[0].shape[:-1], _WORST, "i64")]
        found.append(structured(maps_of([loops] * words + [loops[:-1]] * len(rows)), step, [*ranks, *rows]))
    return found


def _repeat(count: Size, first: Sequence[Term], step: Callable[[Index, list[Term]], Sequence[Term]]) -> list[Term]:
    def body(turn: Index, carried: Term) -> Term:
        return control.bundle(step(turn, control.unbundle(carried)))

    return control.unbundle(control.loop([Range(0, count)], control.bundle(first), body))


def _in_rounds(ranks: Rank, k: Size) -> Term:
    """The last words of the k highest ranks. Each round finds the next one."""
    rows = ranks[0].shape[:-1]

    def step(turn: Index, carried: list[Term]) -> list[Term]:
        found = _highest(ranks, carried[1:])
        column = slices.window([*[0] * len(rows), turn], [*rows, 1], dropped=[len(rows)])
        return [slices.insert_slice(found[-1], carried[0], column), *found]

    room = leaves.empty(Shaped("tensor", (*rows, k), "i64"))
    return _repeat(k, [room, *[full(rows, _BEST, "i64")] * len(ranks)], step)[0]


def _exchanged(ranks: Rank, phase: Index, turn: Index) -> Rank:
    """One layer of a bitonic sorting network: of two partners, the earlier takes the higher rank.

    A phase's first layer pairs each place with its mirror image in a run of `2 << phase`. So all runs descend, and a
    partner past the end can be left out, whatever the length.
    """
    shape, words = ranks[0].shape, len(ranks)
    scalars = [*map(leaves.index_value, (phase, turn, shape[-1])), *(table(word, shape) for word in ranks)]
    loops = projection(range(len(shape)))

    def step(level: Term, layer: Term, length: Term, *items: Term) -> list[Term]:
        *row, here = map(position, range(len(shape)))
        distance = arith("shli", as_term(1, "index"), level - layer)
        partner = here ^ where(layer > 0, distance, distance * 2 - 1)
        other = [lookup(source, "i64", [*row, partner], [LENIENT] * len(shape)) for source in items[:words]]
        own = items[words : 2 * words]
        swaps = (partner < length) & (_is_below(own, other) ^ (partner < here))
        return [where(swaps, *pair) for pair in zip(other, own)]

    maps, operands = (
        maps_of([()] * len(scalars) + [loops] * (words + 1)),
        [*scalars, *ranks, leaves.empty(ranks[0].type)],
    )
    return [structured(maps, lambda *items, word=word: step(*items)[word], operands) for word in range(words)]


def _prefix(x: Term, length: Size) -> Term:
    return x if x.shape[-1] == length else slices.extract_slice(x, slices.window([0] * x.ndim, [*x.shape[:-1], length]))


def _by_sorting(ranks: Rank, k: Size) -> Term:
    phases = sum(ix.select(ranks[0].shape[-1] > 2**power, 1, 0) for power in range(_PLACE_BITS))

    def merged(phase: Index, runs: list[Term]) -> list[Term]:
        return _repeat(phase + 1, runs, lambda turn, words: _exchanged(words, phase, turn))

    return _prefix(_repeat(phases, ranks, merged)[-1], k)


def _best_places(ranks: Rank, k: Size) -> Term:
    return _place([(_in_rounds if ix.bounds(k)[1] <= _MOST_ROUNDS else _by_sorting)(ranks, k)])


def _group_size(length: Size, k: Size) -> int | None:
    """About the size that makes the groups as many as their candidates. None if groups would save little."""
    longest, most = ix.bounds(length)[1], ix.bounds(k)[1]
    if math.isinf(longest) or math.isinf(most):
        return _USUAL_GROUP
    size = 1 << round(math.log2(max(1, longest / most)) / 2) if most > _FEWEST_ROUNDS else 1
    return size if size >= _SMALLEST_GROUP else None


def _candidates(x: Term, k: Size, size: int, largest: bool) -> Rank:
    """The k best elements lie in the k groups whose own best are best, or after the last whole group."""
    *rows, length = x.shape
    count = length // size
    places = arange(count * size).reshape(count, size)
    groups = shapes.expand(
        _prefix(x, count * size), [*([axis] for axis in range(len(rows))), (len(rows), x.ndim)], [*rows, count, size]
    )
    chosen = _best_places(_highest(_ranks(groups, places, largest)), ix.minimum(k, count)) // size
    chosen = pad(chosen, [*[(0, 0)] * len(rows), (0, ix.minimum(length, 1))], as_term(count, "i64"))
    members = shapes.collapse(chosen[..., None] * size + arange(size), groups.attrs.groups)
    return _ranks(take_along_axis(x, minimum(members, as_term(length - 1, "i64"))), members, largest, length)


def top_k(x: TermLike, k: Size, axis: int = -1, largest: bool = True) -> TopK:
    """As PyTorch's `topk`: the values, best first, and their i64 indices. NaN is greater than any number.

    Of equal elements, the first comes first. `k` may be a size.
    """
    x = as_term(x)
    source, along = along_axis("top_k", x, axis)
    length, count = source.shape[along], as_size(k)
    if ((count >= 0) & (count <= length)) is False or (length <= _LONGEST) is False:
        raise ShapeError(f"top_k needs 0 <= k <= length <= {_LONGEST}, but got k = {k} for axis {axis} of {x.type}")
    shape = [count if number == along else size for number, size in enumerate(source.shape)]
    if 0 in shape:
        return TopK(full(shape, 0, x.dtype), full(shape, 0, "i64"))
    order = list(range(source.ndim))
    order[along], order[-1] = order[-1], order[along]
    rows = transpose(source, order)
    rows = shapes.cast(rows, [*rows.shape[:-1], ix.minimum(ix.maximum(length, count), _LONGEST)])  # promises as much
    size = _group_size(length, count)
    ranks = _ranks(rows, arange(rows.shape[-1]), largest) if size is None else _candidates(rows, count, size, largest)
    places = _best_places(ranks, count)
    return TopK(transpose(take_along_axis(rows, places), order), transpose(places, order))
