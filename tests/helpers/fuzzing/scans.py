"""Pieces that search or accumulate along one axis."""

import numpy as np

import eqsat_tensor as et
from eqsat_tensor.ir.index import bounds
from fuzzing import reference as ref
from fuzzing.drafts import derived
from fuzzing.layers import applied, padded
from fuzzing.reference import INTEGERS, moved

# Producers that never round. `floor` makes ties, and zeros of both signs.
UNROUNDED = [
    lambda m, x: x,
    lambda m, x: -x,
    lambda m, x: m.floor(x),
    lambda m, x: m.maximum(x, 0),
    lambda m, x: m.minimum(m.floor(x), 0),
]


def _rows(draft):
    """A new input with one axis, at times long enough for several tiles or levels of blocks, and that axis."""
    sizes = [draft.size(), draft.length(4)][: draft.pick(0, 1, 1, 2)]
    axis = draft.pick(len(sizes), draft.random.randint(0, len(sizes)))
    sizes.insert(axis, draft.pick(draft.size(), draft.size(), draft.pick(128, 200, 257, 300)))
    return draft.input(sizes), axis - draft.pick(0, len(sizes))


def _operand(draft):
    if draft.values and draft.chance(0.7):
        x = draft.operand()
        return x, draft.random.randrange(-x.rank, x.rank)
    return _rows(draft)


def _searched(draft, least):
    """An operand whose order no rounding can change, and an axis of it with at least that many elements."""
    x, axis = _operand(draft) if all(value.dtype in INTEGERS for value in draft.values) else _rows(draft)
    if x.dtype not in INTEGERS:
        x = applied(draft.pick(*UNROUNDED), x)
    lacking, filler = least - bounds(x.term.shape[axis])[0], draft.filler(x.dtype)
    if lacking <= 0:
        return x, axis
    widths = [(0, int(lacking) * (number == axis % x.rank)) for number in range(x.rank)]
    return derived(et.pad(x.term, widths, filler), lambda x: padded(x, widths, filler), x), axis


def _comparable(x):
    return x.written.astype(np.float64) if x.is_float else x.written


def place_of_best(draft):
    (x, axis), name, keep = _searched(draft, 1), draft.pick("argmax", "argmin"), draft.chance(0.3)
    axis = None if draft.chance(0.15) and all(bounds(size)[0] for size in x.term.shape) else axis

    def formula(x):
        return ref.known(getattr(np, name)(_comparable(x), axis, keepdims=keep))

    return derived(getattr(et, name)(x.term, axis, keep), formula, x)


def best_few(draft):
    k, largest = draft.pick(1, 2, 3, 3, 5, 9), draft.chance(0.7)
    x, axis = _searched(draft, k)

    def formula(x):
        order = np.unique(_comparable(x), return_inverse=True)[1].reshape(x.shape)
        return ref.known(np.argsort(-order if largest else order, axis, kind="stable").take(range(k), axis))

    def picked(x, places):
        return moved(lambda array: np.take_along_axis(array, places.written, axis), x)

    found = et.top_k(x.term, k, axis, largest)
    places = derived(found.indices, formula, x)
    return [places, derived(found.values, picked, x, places)]


def running_sum(draft):
    x, axis = _operand(draft)
    return derived(et.cumsum(x.term, axis, x.dtype), lambda x: ref.running_totals(x, axis), x)


# How often each is drawn.
SCANS = {place_of_best: 2, best_few: 1, running_sum: 1.5}
