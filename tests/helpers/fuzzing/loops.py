"""Pieces with loops, branches, vectors and masks. Their formulas work on whole arrays wherever they can."""

import functools

import numpy as np

import eqsat_tensor as et
from fuzzing import reference as ref
from fuzzing.drafts import derived
from fuzzing.layers import BINARY, padded, unary_function
from fuzzing.reference import moved

WIDTHS = (2, 3, 4, 4, 8, 8, 16)


def beyond(x, offsets, sizes, filler):
    """The reference for a window that may reach past the end of `x`."""
    whole = padded(x, [(0, at + size) for at, size in zip(offsets, sizes)], filler)
    return whole[tuple(slice(at, at + size) for at, size in zip(offsets, sizes))]


def inserted(part, whole, offsets):
    """The reference for a write, less what falls past the end."""

    def write(part, whole):
        copy = whole.copy()
        place = copy[tuple(slice(at, at + size) for at, size in zip(offsets, part.shape))]
        place[...] = part[tuple(map(slice, place.shape))]
        return copy

    return moved(write, part, whole)


def _left(x, offsets):
    return [size - at for size, at in zip(x.shape, offsets)]


def _clipped(x, offsets, lanes):
    """The offsets and sizes of the part of a window that is inside `x`."""
    starts = [et.minimum(at, size) for at, size in zip(offsets, x.shape)]
    return starts, [et.minimum(count, left) for count, left in zip(lanes, _left(x, starts))]


def read_unchecked(x, offsets, lanes, filler):
    return et.transfer_read(x, offsets, lanes, filler)


def read_masked(x, offsets, lanes, filler):
    return et.transfer_read(x, offsets, lanes, filler, et.create_mask(_left(x, offsets), lanes), in_bounds=True)


def read_from_slice(x, offsets, lanes, filler):
    return et.transfer_read(et.extract_slice(x, *_clipped(x, offsets, lanes)), [0] * x.ndim, lanes, filler)


def read_from_pad(x, offsets, lanes, filler):
    starts, sizes = _clipped(x, offsets, lanes)
    tile = et.pad(et.extract_slice(x, starts, sizes), [(0, count - size) for count, size in zip(lanes, sizes)], filler)
    return et.transfer_read(tile, [0] * x.ndim, lanes, in_bounds=True)


def read_by_branch(x, offsets, lanes, filler):
    whole = functools.reduce(lambda a, b: a & b, [left >= count for left, count in zip(_left(x, offsets), lanes)])
    inside = lambda: et.transfer_read(x, offsets, lanes, in_bounds=True)  # noqa: E731
    if whole is False:
        return read_unchecked(x, offsets, lanes, filler)
    return et.if_(whole, inside, lambda: read_unchecked(x, offsets, lanes, filler))


def write_unchecked(vector, out, offsets):
    return et.transfer_write(vector, out, offsets)


def write_masked(vector, out, offsets):
    return et.transfer_write(vector, out, offsets, et.create_mask(_left(out, offsets), vector.shape), in_bounds=True)


def write_into_slice(vector, out, offsets):
    starts, sizes = _clipped(out, offsets, vector.shape)
    return et.insert_slice(et.transfer_write(vector, et.extract_slice(out, starts, sizes), [0] * out.ndim), out, starts)


# Ways to spell one read, or one write, that may reach past the end.
READS = (read_unchecked, read_unchecked, read_masked, read_masked, read_from_slice, read_from_pad, read_by_branch)
WRITES = (write_unchecked, write_masked, write_into_slice)


def _over_tiles(sizes, steps, initial, body, parallel):
    """`body(offsets, out)` for each tile, in one forall or in nested loops."""
    if parallel:
        ranges = [(0, size, step) for size, step in zip(sizes, steps)]
        return et.forall(ranges, initial, lambda *given: body(given[:-1], given[-1]))

    def nest(offsets, out):
        if len(offsets) == len(sizes):
            return body(offsets, out)
        return et.for_(0, sizes[len(offsets)], steps[len(offsets)], out, lambda at, out: nest((*offsets, at), out))

    return nest((), initial)


def _lanes(draft, rank):
    return [draft.pick(1, 2, 3, 4) for _ in range(rank - 1)] + [draft.pick(*WIDTHS)]


def _as_tensor(vector):
    return et.transfer_write(vector, et.empty(vector.shape, vector.dtype), [0] * vector.ndim, in_bounds=True)


def _zero_vector(lanes, dtype):
    return et.transfer_read(et.zeros(lanes, dtype), [0] * len(lanes), lanes, in_bounds=True)


def vector_loops(draft):
    """One or two loop nests with equal ranges. Each maps a shifted window of `x`, a vector at a time."""
    x = draft.operand(ranks=(1, 2))
    lanes, parallel = _lanes(draft, x.rank), draft.chance(0.3)

    def one_loop():
        read, write = draft.pick(*READS), write_into_slice if parallel else draft.pick(*WRITES)
        function, filler = unary_function(draft, x.dtype), draft.filler(x.dtype)
        shifts = [draft.pick(0, 0, 1, 5) for _ in lanes]

        def body(offsets, out):
            vector = read(x.term, [at + shift for at, shift in zip(offsets, shifts)], lanes, filler)
            return write(function(et, vector), out, offsets)

        term = _over_tiles(x.term.shape, lanes, et.empty(x.term.shape, x.dtype), body, parallel)
        return derived(term, lambda x: function(ref, beyond(x, shifts, x.shape, filler)), x)

    return [one_loop() for _ in range(draft.pick(1, 1, 2))]


def tile_loops(draft):
    """A binary op on slices, whose last ones are partial. The result may overwrite an operand."""
    x = draft.operand(ranks=(1, 2))
    y, function, in_place = draft.operand(like=x), draft.pick(*BINARY), draft.chance(0.4)
    steps = _lanes(draft, x.rank)

    def body(offsets, out):
        sizes = [et.minimum(step, left) for step, left in zip(steps, _left(out, offsets))]
        tiles = [et.extract_slice(whole, offsets, sizes) for whole in (out if in_place else x.term, y.term)]
        return et.insert_slice(function(et, *tiles), out, offsets)

    initial = x.term if in_place else et.empty(x.term.shape, x.dtype)
    term = _over_tiles(x.term.shape, steps, initial, body, draft.chance(0.4))
    return derived(term, functools.partial(function, ref), x, y)


def sibling_scans(draft):
    """Loops with equal ranges that carry an index. One promises that it stays inside; the others run past the end."""
    width, trips, spare = draft.pick(*WIDTHS), draft.pick(2, 3, 5), draft.pick(0, 2, 4)
    x, filler, stride = draft.input([width * trips + spare]), draft.filler(draft.dtype), draft.pick(width, width, 1)

    def sliced(x, offsets, lanes, filler):
        return et.transfer_read(et.extract_slice(x, offsets, lanes), [0], lanes, filler)

    def promised(x, offsets, lanes, filler):
        return et.transfer_read(x, offsets, lanes, filler, in_bounds=True)

    def scan(read, start):
        def body(_, at, total):
            return at + stride, total + read(x.term, [at], [width], filler)

        def formula(x, start):
            windows = [beyond(x, [start + trip * stride], [width], filler) for trip in range(trips)]
            return ref.total(moved(lambda *rows: np.stack(rows), *windows), [0])

        first = et.constant(start.term, "index") if isinstance(start.term, int) else start.term
        _, total = et.for_(0, trips, 1, [first, _zero_vector([width], x.dtype)], body)
        return derived(_as_tensor(total), formula, x, start)

    scans = [scan(draft.pick(sliced, sliced, promised), draft.offset(0, spare))]
    scans += [scan(draft.pick(*READS), draft.offset(1, width * trips)) for _ in range(draft.pick(1, 1, 2))]
    return draft.random.sample(scans, len(scans))


def lane_reduction(draft):
    """A sum and a maximum for each lane, carried through one loop."""
    x, width, read = draft.operand(ranks=(1,)), draft.pick(*WIDTHS), draft.pick(*READS)
    filler, function = draft.filler(x.dtype), unary_function(draft, x.dtype)

    def body(at, total, peak):
        vector = function(et, read(x.term, [at], [width], filler))
        return total + vector, et.maximum(peak, vector)

    def rows(x):
        whole = padded(x, [(0, -x.shape[0] % width)], filler)
        return function(ref, moved(lambda array: array.reshape(-1, width), whole))

    total, peak = et.for_(0, x.term.shape[0], width, [_zero_vector([width], x.dtype)] * 2, body)
    return [
        derived(_as_tensor(total), lambda x: ref.total(rows(x), [0]), x),
        derived(_as_tensor(peak), lambda x: ref.maximum(ref.largest(rows(x), [0]), 0), x),
    ]


def tiled_product(draft):
    """A matrix product in three loops, on slices or on vectors that are padded with zeros."""
    a = draft.operand(ranks=(2,))
    b = draft.input([a.size(1), draft.length(12)], a.dtype)
    (m, k), n = a.term.shape, b.term.shape[1]
    rows, columns, depth = draft.pick(4, 5), draft.pick(4, 8), draft.pick(2, 4)
    on_vectors, read, parallel = draft.chance(0.6), draft.pick(*READS), draft.chance(0.3)

    def multiply(left, right, total):
        return et.contract(lambda i, j, k: [(i, k), (k, j), (i, j)], left, right, total)

    def with_vectors(offsets, out):
        def step(at, total):
            left = read(a.term, [offsets[0], at], [rows, depth], 0)
            return multiply(left, read(b.term, [at, offsets[1]], [depth, columns], 0), total)

        return write_into_slice(et.for_(0, k, depth, _zero_vector([rows, columns], a.dtype), step), out, offsets)

    def with_slices(offsets, out):
        height, width = et.minimum(rows, m - offsets[0]), et.minimum(columns, n - offsets[1])

        def step(at, total):
            left = et.extract_slice(a.term, [offsets[0], at], [height, et.minimum(depth, k - at)])
            return multiply(left, et.extract_slice(b.term, [at, offsets[1]], [left.shape[1], width]), total)

        return et.insert_slice(
            et.for_(0, k, depth, et.extract_slice(out, offsets, [height, width]), step), out, offsets
        )

    body = with_vectors if on_vectors else with_slices
    return derived(_over_tiles([m, n], [rows, columns], et.zeros((m, n), a.dtype), body, parallel), ref.product, a, b)


def vector_patch(draft):
    """No loop: a masked read, perhaps transposed, that is written into another place of the same tensor."""
    x = draft.operand(ranks=(2,))
    lanes, filler, function = _lanes(draft, 2), draft.filler(x.dtype), unary_function(draft, x.dtype)
    limits = [draft.offset(-1, count + 1) for count in lanes]
    source, place = ([draft.offset(0, 4) for _ in lanes] for _ in range(2))
    order = draft.pick([0, 1], [0, 1], [1, 0])
    mask = et.create_mask([limit.term for limit in limits], lanes)
    vector = et.transfer_read(x.term, [at.term for at in source], [lanes[n] for n in order], filler, mask, order)

    def formula(x, *numbers):
        live = beyond(x, numbers[2:4], lanes, filler)[: max(0, numbers[0]), : max(0, numbers[1])]
        patch = moved(lambda array: array.transpose(order), beyond(live, [0, 0], lanes, filler))
        return inserted(function(ref, patch), x, numbers[4:])

    term = et.transfer_write(function(et, vector), x.term, [at.term for at in place])
    return derived(term, formula, x, *limits, *source, *place)


def branch(draft):
    """Two functions of one value. The choice is made by a size or by an argument."""
    x = draft.operand()
    first, second = unary_function(draft, x.dtype), draft.pick(unary_function(draft, x.dtype), lambda m, x: x)
    number, bound = draft.pick((x.size(0), 8), (draft.offset(0, 3), 1))
    term = et.if_(number.term > bound, lambda: first(et, x.term), lambda: second(et, x.term))
    return derived(term, lambda x, number: (first if number > bound else second)(ref, x), x, number)


def recurrence(draft):
    """Two carried tensors that change places, with a branch on the loop's index."""
    x = draft.operand(ranks=(1, 2))
    y, trips, special = draft.operand(like=x), draft.offset(0, 4), draft.pick(0, 1, 3)
    usual, rare = draft.pick(*BINARY), draft.pick(*BINARY)

    def body(i, a, b):
        return b, et.if_(i == special, lambda: rare(et, a, b), lambda: usual(et, a, b))

    def formula(number, a, b, trips):
        for i in range(trips):
            a, b = b, (rare if i == special else usual)(ref, a, b)
        return (a, b)[number]

    terms = et.for_(0, trips.term, 1, [x.term, y.term], body)
    return [derived(term, functools.partial(formula, number), x, y, trips) for number, term in enumerate(terms)]


def running_rows(draft):
    """Each row, or each element, is combined with the one before it, which the same loop has just written."""
    x, function = draft.operand(ranks=(1, 2)), draft.pick(BINARY[0], BINARY[1], BINARY[4])

    def body(i, out):
        row = function(et, out[i - 1], out[i])
        return et.insert_element(row, out, [i]) if x.rank == 1 else et.insert_slice(row, out, [i, 0], drop=[0])

    def formula(x):
        rows = [x[:1]]
        for i in range(1, x.shape[0]):
            rows.append(function(ref, rows[-1], x[i : i + 1]))
        return moved(lambda *rows: np.concatenate(rows), *rows)

    stop = x.term.shape[0]
    return x if isinstance(stop, int) and stop < 2 else derived(et.for_(1, stop, 1, x.term, body), formula, x)


def gather(draft):
    """Rows picked by a tensor of indices, as in an embedding."""
    height = draft.length()
    table, function = draft.input([height, draft.size()]), unary_function(draft, draft.dtype)
    picks = draft.input([draft.size()], "i64", lambda generator, shape: generator.integers(0, height, shape))

    def body(offsets, out):
        return et.insert_slice(function(et, table.term[picks.term[offsets[0]]]), out, [offsets[0], 0], drop=[0])

    shape = (picks.term.shape[0], table.term.shape[1])
    term = _over_tiles(shape[:1], [1], et.empty(shape, draft.dtype), body, draft.chance(0.5))
    return derived(term, lambda table, picks: function(ref, table[picks.written]), table, picks)


def overwriting(draft):
    """A window of a tensor is written over one that overlaps it."""
    x = draft.operand(ranks=(1, 2))
    function, forward = draft.pick(unary_function(draft, x.dtype), lambda m, x: x), draft.chance(0.5)
    key = slice(None, -1) if forward else slice(1, None)
    term = et.insert_slice(
        function(et, x.term[key]), x.term, [et.minimum(int(forward), x.term.shape[0])] + [0] * (x.rank - 1)
    )
    return derived(term, lambda x: inserted(function(ref, x[key]), x, [int(forward), 0][: len(x.shape)]), x)


# How often each is drawn.
LOOPS = {
    vector_loops: 5,
    tile_loops: 1.5,
    sibling_scans: 3,
    lane_reduction: 2,
    tiled_product: 0.5,
    vector_patch: 3,
    branch: 2,
    recurrence: 2,
    running_rows: 1.5,
    gather: 1,
    overwriting: 2,
}
