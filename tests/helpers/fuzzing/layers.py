"""Pieces without loops. Each takes a draft and gives a value, or a list of them."""

import functools
import math
import operator

import numpy as np

import eqsat_tensor as et
from fuzzing import reference as ref
from fuzzing.drafts import ACCURATE, derived, term_of
from fuzzing.reference import FLOATS, INTEGERS, moved

MOST_OPERANDS = 50

# `m` is `eqsat_tensor` for the term, and `reference` for its formula.
UNARY = [
    lambda m, x: x * 3,
    lambda m, x: x + 1,
    lambda m, x: -x,
    lambda m, x: m.maximum(x, 0),
    lambda m, x: m.minimum(m.abs(x), 2),
    lambda m, x: m.where(x > 0, x, x * 2),
]
UNARY_ON_FLOATS = [
    lambda m, x: x * 80**-0.5,
    lambda m, x: x * 0.0,
    lambda m, x: x + 0.0,
    lambda m, x: x / 3.0,
    lambda m, x: 1.0 / x,
    lambda m, x: x**2 - 1.0,
    lambda m, x: m.sqrt(x),
    lambda m, x: m.floor(x),
    lambda m, x: m.exp(x),
    lambda m, x: m.tanh(x),
    lambda m, x: m.log(m.abs(x)),
    lambda m, x: 1.0 / (m.exp(-x) + 1.0),
    lambda m, x: x * 0.5 * (m.erf(x * 0.5**0.5) + 1.0),
]
UNARY_ON_INTEGERS = [lambda m, x: x // 3, lambda m, x: x % 5, lambda m, x: x ^ 21]
BINARY = [
    lambda m, x, y: x + y,
    lambda m, x, y: x - y,
    lambda m, x, y: x * y,
    lambda m, x, y: x * y + x,
    lambda m, x, y: m.maximum(x, y),
    lambda m, x, y: m.minimum(x, y),
    lambda m, x, y: m.where(x > y, y, x + y),
]


def unary_function(draft, dtype):
    return draft.pick(*UNARY, *(UNARY_ON_INTEGERS if dtype in INTEGERS else UNARY_ON_FLOATS))


def applied(function, *operands):
    return derived(function(et, *map(term_of, operands)), functools.partial(function, ref), *operands)


def rearranged(term, function, *operands):
    return derived(term, functools.partial(moved, function), *operands)


def unary(draft):
    x = draft.operand(ranks=range(5))
    return applied(unary_function(draft, x.dtype), x)


def binary(draft):
    x = draft.operand()
    function = draft.pick(*BINARY, *[lambda m, x, y: x / y] * (x.dtype in FLOATS))
    if draft.chance(0.5):
        return applied(function, x, draft.operand(like=x))
    sizes = [size if draft.chance(0.6) else 1 for size in x.sizes()][draft.random.randint(0, x.rank) :]
    return applied(function, x, draft.weights(sizes, x.dtype))


def conversion(draft):
    x = draft.operand()
    wanted = {"f64": ["f32"], "i64": ["i32", "i8"], "i32": ["i8", "i64", "f32"], "i8": ["i32", "f16", "f32"]}
    dtype = draft.pick(*wanted.get(x.dtype, FLOATS))
    return applied(lambda m, x: x.astype(dtype), x)


def transposition(draft):
    x = draft.operand(ranks=(2, 3, 4))
    order = draft.random.sample(range(x.rank), x.rank)
    return rearranged(et.transpose(x.term, order), lambda x: x.transpose(order), x)


def window(draft):
    x, key = draft.operand(), []
    for size in x.term.shape:
        static = isinstance(size, int)
        if static and size and x.rank > 1 and not key and draft.chance(0.2):
            key.append(draft.random.randrange(size))
        elif static and draft.chance(0.1):
            key.append(slice(None, None, draft.pick(-1, -2)))
        elif static and size < 4:
            key.append(slice(None))
        else:
            key.append(slice(draft.pick(0, 0, 1, 2, -3), draft.pick(None, None, -1, 6, 16), draft.pick(1, 1, 1, 2, 3)))
    return rearranged(x.term[tuple(key)], lambda x: x[tuple(key)], x)


def padded(x, widths, filler):
    """The reference for a pad."""

    def around(array, value):
        whole = np.full([size + sum(pair) for size, pair in zip(array.shape, widths)], value)
        whole[tuple(slice(low, low + size) for size, (low, _) in zip(array.shape, widths))] = array
        return whole

    return moved(around, x, filler)


def padding(draft):
    x = draft.operand()
    widths, filler = [(draft.pick(0, 0, 1, 3), draft.pick(0, 1, 2, 5)) for _ in range(x.rank)], draft.filler(x.dtype)
    return derived(et.pad(x.term, widths, filler), lambda x: padded(x, widths, filler), x)


def reshaping(draft):
    x = draft.operand()
    axis = draft.random.randrange(x.rank)
    if axis + 1 < x.rank and draft.chance(0.6):
        regroup = lambda shape: [*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]]  # noqa: E731
    else:
        size = x.term.shape[axis]
        factor = draft.pick(1, *(n for n in (2, 3, 4, 5, 8) if isinstance(size, int) and size % n == 0))
        regroup = lambda shape: [*shape[:axis], shape[axis] // factor, factor, *shape[axis + 1 :]]  # noqa: E731
    return rearranged(x.term.reshape(regroup(x.term.shape)), lambda x: x.reshape(regroup(x.shape)), x)


def broadcasting(draft):
    x, copies = draft.operand(ranks=(0, 1, 2)), draft.length(9)
    term = et.broadcast_to(x.term, (copies, *x.term.shape))
    return rearranged(term, lambda x: np.broadcast_to(x, (copies, *x.shape)), x)


def _joined(parts, axis):
    return rearranged(et.concatenate([*map(term_of, parts)], axis), lambda *parts: np.concatenate(parts, axis), *parts)


def concatenation(draft):
    x = draft.operand()
    axis, parts = draft.random.randrange(x.rank), [x, draft.operand(like=x)]
    if draft.chance(0.5):
        parts.append(draft.input([draft.length(9) if n == axis else size for n, size in enumerate(x.sizes())], x.dtype))
    return _joined(draft.random.sample(parts, len(parts)), axis)


def packing(draft):
    x, rows, columns = draft.operand(ranks=(2,)), draft.pick(2, 3, 8), draft.pick(2, 4, 16)
    filler = draft.filler(x.dtype)

    def formula(x):
        whole = padded(x, [(0, -x.shape[0] % rows), (0, -x.shape[1] % columns)], filler)
        shape = (whole.shape[0] // rows, rows, whole.shape[1] // columns, columns)
        return moved(lambda array: array.reshape(shape).swapaxes(1, 2), whole)

    packed = derived(et.pack(x.term, [0, 1], [rows, columns], value=filler), formula, x)
    if draft.chance(0.5):
        return packed
    function = unary_function(draft, x.dtype)
    term = et.unpack(function(et, packed.term), [0, 1], [rows, columns], x.term.shape)
    return derived(term, functools.partial(function, ref), x)


def lookup(draft):
    """Indices that may be negative, along an axis that is never empty."""
    x = draft.operand(ranks=(1, 2, 2, 3))
    axes = [axis for axis, size in enumerate(x.term.shape) if isinstance(size, int) and size]
    if not axes:
        x, axes = draft.input([draft.length(), draft.size()]), [0]
    axis, along = draft.pick(*axes), draft.chance(0.3)
    count, sizes = min(x.term.shape[axis], 127), [draft.size(), draft.length(4)][: draft.pick(1, 1, 2)]
    if along:
        sizes = [sizes[0] if other == axis else size for other, size in enumerate(x.sizes())]
    ids = draft.input(sizes, draft.pick("i8", "i32", "i64"), lambda draw, shape: draw.integers(-count, count, shape))
    name = "take_along_axis" if along else "take"

    def formula(x, ids):
        return moved(lambda array: getattr(np, name)(array, ids.written, axis), x)

    return derived(getattr(et, name)(x.term, ids.term, axis), formula, x, ids)


def positions(draft):
    """Adds each element's position along one axis to it."""
    x = draft.operand()
    axis = draft.random.randrange(x.rank)
    key, size = (slice(None), *[None] * (x.rank - 1 - axis)), x.size(axis)
    term = (et.arange(size.term) % 100).astype(x.dtype)[key]
    return applied(
        BINARY[0], x, derived(term, lambda n: ref.known((np.arange(n) % 100)[key], ref.DTYPES[x.dtype]), size)
    )


def many_operands(draft):
    """One op of up to 50 operands, or a chain that fusion can turn into one."""
    count = draft.pick(5, 7, 9, 9, 9, 11, 11, 13, 20, MOST_OPERANDS)
    form, width = draft.pick("chain", "body", "inputs", "windows"), draft.length(17)
    if form == "windows":
        x, step = draft.input([3 * count + 2, width]), draft.pick(2, 3)
        keys = [slice(step * n + 1, step * n + 3) for n in range(count)]
        return _joined([rearranged(x.term[key], operator.itemgetter(key), x) for key in keys], 0)
    sizes = [draft.size(), width]
    parts = [draft.input(sizes) for _ in range(count)]
    if form == "inputs":
        return _joined(parts, draft.pick(0, 1))
    join = draft.pick(BINARY[0], BINARY[0], BINARY[1], BINARY[4])

    def fold(m, *items):
        return functools.reduce(functools.partial(join, m), items)

    if form == "chain":
        return applied(fold, *parts)
    terms, output = [part.term for part in parts], et.empty(parts[0].term.shape, draft.dtype)
    term = et.structured(lambda i, j: [(i, j)] * (count + 1), lambda *items: fold(et, *items[:-1]), terms, output)
    return derived(term, functools.partial(fold, ref), *parts)


def _reduced(draft, x, axes, name):
    keep = draft.chance(0.3)
    formulas = {
        "sum": lambda x, accurate: ref.total(x, axes, accurate),
        "mean": lambda x, accurate: ref.mean(x, axes, accurate),
        "max": lambda x, _: ref.largest(x, axes),
        "min": lambda x, _: ref.smallest(x, axes),
    }
    result = derived(getattr(et, name)(x.term, axes, keepdims=keep), formulas[name], x, ACCURATE)
    return rearranged(result.term, lambda array: np.expand_dims(array, axes), result) if keep else result


def reduction(draft):
    x = draft.operand()
    axes = sorted(draft.random.sample(range(x.rank), draft.pick(1, 1, draft.random.randint(1, x.rank))))
    return _reduced(draft, x, axes, draft.pick("sum", "sum", "max", "min", "mean" if x.dtype in FLOATS else "sum"))


def long_sum(draft):
    """Equal numbers, whose rounding errors all lean one way, in a sum that a narrow accumulator cannot hold."""
    dtype, level = draft.pick("f16", "bf16", "f32"), draft.pick(0.1, 1.0, 25.0)
    length = draft.pick(200_003, 2**18) if dtype == "f32" else draft.pick(700, 4096, 5001)
    sizes = draft.pick([length], [length, 3], [2, length])
    x = draft.input(sizes, dtype, lambda _, shape: np.full(shape, level))
    return _reduced(draft, x, [sizes.index(length)], draft.pick("sum", "mean"))


def matrix_product(draft):
    a = draft.operand(ranks=(2, 2, 3))
    if draft.chance(0.2) and a.rank == 2:
        b = rearranged(a.term.T, np.transpose, a)
    elif draft.chance(0.2):
        stored = draft.weights([draft.size(), a.size(-1)], a.dtype)
        b = rearranged(stored.term.T, np.transpose, stored)
    else:
        batch = a.sizes()[:-2] if draft.chance(0.5) else []
        b = draft.weights([*batch, a.size(-1), draft.size()], a.dtype)
    wider = {"i8": "i32", "f16": "f32", "bf16": "f32"}
    dtype = wider.get(a.dtype, a.dtype) if draft.chance(0.5) else a.dtype

    def formula(a, b, accurate):
        return ref.product(a.astype(dtype), b.astype(dtype), accurate)

    return derived(et.matmul(a.term, b.term, dtype), formula, a, b, ACCURATE)


def vector_product(draft):
    a = draft.operand(ranks=(1, 2))
    b = draft.weights([a.size(-1)], a.dtype)
    return derived(
        a.term @ b.term, lambda a, b, accurate: ref.total(a * b, [len(a.shape) - 1], accurate), a, b, ACCURATE
    )


def convolution(draft):
    taps, stride, gap = [draft.pick(1, 2, 3), draft.pick(1, 3)], draft.pick(1, 1, 2), draft.pick(1, 1, 2)
    margin, spans = draft.pick(0, 1), [(count - 1) * gap + 1 for count in taps]
    image = draft.input([draft.pick(1, 2), *(span + draft.length(7) - 1 for span in spans), draft.length(5)])
    kernel = draft.weights([*taps, image.size(3), draft.length(17)], image.dtype)

    def patches(array):
        windows = np.lib.stride_tricks.sliding_window_view(array, spans, (1, 2))
        picked = windows[:, ::stride, ::stride, :, ::gap, ::gap].transpose(0, 1, 2, 4, 5, 3)
        return picked.reshape(*picked.shape[:3], -1)

    def formula(image, kernel, accurate):
        rows = moved(patches, padded(image, [(0, 0), (margin, margin), (margin, margin), (0, 0)], 0))
        return ref.product(rows, moved(lambda array: array.reshape(math.prod(array.shape[:3]), -1), kernel), accurate)

    return derived(et.conv2d(image.term, kernel.term, stride, margin, gap), formula, image, kernel, ACCURATE)


def softmax(draft):
    x = draft.operand(floats=True)
    axis = draft.pick(x.rank - 1, draft.random.randrange(x.rank))
    if draft.chance(0.6):
        x = applied(UNARY_ON_FLOATS[0], x)
    if draft.chance(0.3):
        return derived(x.term - et.max(x.term, axis, keepdims=True), lambda x: ref.centred(x, axis), x)
    return derived(et.softmax(x.term, axis), lambda x, accurate: ref.softmax(x, axis, accurate), x, ACCURATE)


def normalization(draft):
    """A layer norm or an RMS norm."""
    x = draft.operand(floats=True)

    def mean(x):
        term = et.mean(x.term, -1, keepdims=True)
        return derived(term, lambda rows, accurate: ref.mean(rows, [x.rank - 1], accurate)[..., None], x, ACCURATE)

    if draft.chance(0.5):
        x = applied(lambda m, x, middle: x - middle, x, mean(x))
    variance, gain = mean(applied(lambda m, x: x**2, x)), draft.weights([x.size(-1)], x.dtype)
    return applied(lambda m, x, variance, gain: x * m.rsqrt(variance + 1e-3) * gain, x, variance, gain)


# How often each is drawn.
LAYERS = {
    unary: 8,
    binary: 8,
    conversion: 3,
    transposition: 4,
    window: 7,
    padding: 5,
    reshaping: 4,
    broadcasting: 1,
    concatenation: 3,
    packing: 1,
    lookup: 3,
    positions: 1,
    many_operands: 1,
    reduction: 6,
    long_sum: 0.5,
    matrix_product: 4,
    vector_product: 1,
    convolution: 1,
    softmax: 3,
    normalization: 1,
}
