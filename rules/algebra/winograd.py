"""Winograd's minimal filtering F(2, 3): two neighbouring results of a window of three taps take 4 products, not 6.

See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016). Its matrices hold only 0, 1/2, 1 and
their negatives, so it is as accurate as the plain sum. The larger forms, which save more, are not.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from eqsat_tensor.builders.contractions import contraction
from eqsat_tensor.builders.pointwise import constant
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.body import trace
from eqsat_tensor.ops.leaves import scalar
from eqsat_tensor.ops.scalars import multiply_add
from eqsat_tensor.ops.shapes import collapse
from eqsat_tensor.ops.slices import pad
from eqsat_tensor.ops.structured import STRUCTURED, Maps, Structured, extents, maps_of, projection
from eqsat_tensor.programs.rule import REALS, Params, RuleContext, Sees, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules.algebra import forms
from eqsat_tensor.rules.algebra.forms import OpForm, form_of
from eqsat_tensor.rules.algebra.nests import LoopNest
from eqsat_tensor.rules.padding import corner
from eqsat_tensor.rules.patterns import loops_in

# Each has a row for each of the 4 products. Its columns are 4 neighbouring pixels, the 3 taps, or the 2 results.
_OF_PIXELS = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
_OF_TAPS = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
_OF_RESULTS = ((1, 0), (1, 1), (1, -1), (0, -1))
_TAPS, _RESULTS = 3, 2
_MOST_AXES = 2  # along a third, the sums would cost more than it saves
_FEW_CHANNELS = 32  # below this they do too


class Slide(NamedTuple):
    """An axis of the image, which is read at the sum of a parallel loop and a reduction."""

    axis: int
    place: int
    tap: int


def _table(rows: Sequence[Sequence[float]], axes: int, dtype: str) -> Term:
    """A matrix, applied along several axes at once. The products of all of them share the first axis."""
    whole = functools.reduce(np.kron, [np.array(rows, float)] * axes) + 0.0
    return constant(whole.reshape(-1, *[len(rows[0])] * axes), dtype)


def _combined(table: Term, x: Term, axes: Sequence[int], tiles: Sequence[Size] = ()) -> Term:
    """Each product's combination of the elements along some axes: of all, or of those around each of their `tiles`."""
    lengths = dict(enumerate(x.shape)) | dict(zip(axes, tiles))
    kept = [axis for axis in lengths if tiles or axis not in axes]
    product, *loops = projection(range(1 + len(kept) + len(axes)))
    own, summed = dict(zip(kept, loops)), dict(zip(axes, loops[len(kept) :]))
    reads = [own.get(axis, 0) * _RESULTS + summed[axis] if axis in axes else own[axis] for axis in lengths]
    maps = [(product, *summed.values()), reads, (product, *own.values())]
    return contraction(maps, table, x, [table.shape[0], *(lengths[axis] for axis in kept)], None)


def _results(table: Term, products: Term, axes: Sequence[int]) -> Term:
    """The sums of the products. Each tile along these axes of the result gives two elements."""
    groups: list[list[int]] = []
    shape: list[Size] = []
    for axis, length in enumerate(products.shape[1:]):
        groups.append([*range(len(shape), len(shape) + 1 + (axis in axes))])
        shape += [length, _RESULTS][: len(groups[-1])]
    *loops, product = projection(range(len(shape) + 1))
    within, tiles = [loops[groups[axis][-1]] for axis in axes], [loops[group[0]] for group in groups]
    return collapse(contraction([(product, *within), (product, *tiles), loops], table, products, shape, None), groups)


def _convolutions() -> Iterator[Params]:
    """Along one axis and two, with a batch and without."""
    for axes, batch in itertools.product((1, 2), (1, 0)):
        *outer, filters = loops = projection(range(batch + axes + 1))
        *taps, channels = projection(range(len(loops), len(loops) + axes + 1))
        image = (*outer[:batch], *(place + tap for place, tap in zip(outer[batch:], taps)), channels)
        maps = maps_of([image, (*taps, channels, filters), loops])
        yield OpForm(maps, trace(("f32",) * 3, multiply_add)), tuple(_slides(maps))


@schema("winograd", _convolutions, needs_reals=True)
def winograd(form: OpForm, slides: tuple[Slide, ...]) -> Statement:
    """A convolution with three taps along one or two axes works on tiles of two results along each. Sums of its pixels
    are multiplied with sums of its taps, which takes 4 products for 6, or 16 for 36."""
    nest, maps, dtype = LoopNest({each.tap: _TAPS for each in slides}), form.maps, form.dtype
    op = nest.match(form)
    image, kernel, start = (read.term for read in (*op.inputs, op.start))
    places = {each.place: nest.extents[each.place] for each in slides}
    tiles = {place: ix.ceildiv(length, _RESULTS) for place, length in places.items()}
    of_pixels, of_taps, of_results = (_table(rows, len(slides), dtype) for rows in (_OF_PIXELS, _OF_TAPS, _OF_RESULTS))

    odd = {each.axis: tiles[each.place] * _RESULTS - places[each.place] for each in slides}
    padded = pad(image, [0] * image.ndim, [odd.get(axis, 0) for axis in range(image.ndim)], scalar(0, dtype))
    pixels = _combined(of_pixels, padded, list(odd), list(tiles.values()))
    taps = [maps.dims[1].index(each.tap) for each in slides]
    weights = _combined(of_taps, kernel, taps)

    others = [loop for loop in range(maps.rank) if loop not in {each.tap for each in slides}]
    point = [ix.dim(1 + others.index(loop)) if loop in others else 0 for loop in range(maps.rank)]
    by_product = [
        [ix.dim(0), *(ix.at_point(result, point) for result in results if not loops_in(result).isdisjoint(others))]
        for results in maps.maps
    ]
    shape = [tiles.get(loop, length) for loop, length in zip(op.start.axes, start.shape)]
    products = contraction(by_product, pixels, weights, [of_pixels.shape[0], *shape], None)

    right = _results(of_results, products, [op.start.axes.index(place) for place in places])
    fits = ix.all_of(image.shape[each.axis] == places[each.place] + _TAPS - 1 for each in slides)
    return Statement(op.on(), corner(right, start.shape), fits, over=REALS, guards=(op.starts_at_zero,))


def _slides(maps: Maps) -> Iterator[Slide]:
    """The axes along which the image is read at a stride of 1, by loops that have no other use."""
    uses = [loop for results in maps.maps for each in results for loop in loops_in(each)]
    for place, tap in itertools.product(maps.parallel, maps.reductions):
        read = ix.dim(place) + ix.dim(tap)
        if uses.count(place) == uses.count(tap) == 2 and tap in maps.dims[1]:
            yield from (Slide(axis, place, tap) for axis, each in enumerate(maps.maps[0]) if each is read)


def _is_convolution(op: Structured) -> bool:
    """Of an image whose channels come last, in a type that is wide enough to hold sums of pixels."""
    if not forms.is_product(op) or set(op.body.dtypes) not in ({"f32"}, {"f64"}) or not any(_slides(op.maps)):
        return False
    image, _, result = op.maps.dims
    return op.maps.is_projection(1) and image[-1] in op.maps.reductions and result[-1] not in op.maps.loops_of(0)


@winograd.forward(pattern(STRUCTURED, accepts=_is_convolution), sees=Sees.SIZES)
def fewer_products(term: Term[Structured], context: RuleContext) -> Iterator[Suggestion]:
    """It pays where many channels and filters share the sums. A GPU's tensor cores would wait for those."""
    maps, lengths = term.attrs.maps, extents(term)
    slides = tuple(each for each in _slides(maps) if (lengths[each.tap] == _TAPS) is True)[-_MOST_AXES:]
    channels, filters = (ix.bounds(each.shape[-1])[0] for each in (term.args[0], term))
    if slides and context.target.kind == "cpu" and min(channels, filters) >= _FEW_CHANNELS:
        yield Suggestion((form_of(term), slides))


RULES = [winograd]
