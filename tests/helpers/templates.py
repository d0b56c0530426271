"""Programs of random sizes that give each rule something to match. A template names the rules that it is for."""

import numpy as np
from random_programs import RAGGED, SMALL, model_cpu

import eqsat_tensor as et
from eqsat_tensor.builders.creation import full
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.types import numpy_dtype

cut, put, read, write = et.extract_slice, et.insert_slice, et.transfer_read, et.transfer_write
TEMPLATES = {}


def template(rules):
    def register(function):
        TEMPLATES[function] = set(rules.split())
        return function

    return register


def pair(draw):
    return draw.size(), draw.size()


def around(draw, shape, strides=(1, 1)):
    """A tensor with room for a window of this shape, and where the window starts."""
    at = [draw.size((0, 1, 2)) for _ in shape]
    return draw.tensor(*(o + n * s + draw.randint(1, 2) for o, n, s in zip(at, shape, strides))), at


def strides(draw):
    return draw.choice([1, 1, 2]), draw.choice([1, 1, 3])


def mask(draw, shape):
    return et.create_mask([draw.size() for _ in shape], shape) if draw.random() < 0.4 else None


def matmul(left, right, total):
    return et.contract(lambda i, j, k: [(i, k), (k, j), (i, j)], left, right, total)


# One pass


def far_apart(scores):
    """Powers of whole numbers that are 1 at each row's maximum and 0 elsewhere, so that nothing is rounded."""
    scores = scores * 256.0
    return et.exp(scores - et.max(scores, -1, keepdims=True))


@template("one-pass spell-out-sweep slice-of-sweep tile-sweep expose-mask skip-masked turn-op turn-sweep turn-twice")
def masked_attention(draw):
    over_reals(draw, model_cpu())
    rows, keys = draw.choice([16, 18]), draw.choice([194, 200])
    q, k, v = draw.tensor(2, rows, 2), draw.tensor(2, 2, keys), draw.tensor(2, keys, 2)
    scores = et.where(et.arange(keys)[None, :] <= et.arange(rows)[:, None] + 180, q @ k, -np.inf)
    return far_apart(scores) @ v


@template("cut-sweep split-sweep vectorize-sweep")
def one_long_row(draw):
    over_reals(draw, "h100")
    return far_apart(draw.tensor(1, 521)) @ draw.tensor(521, 2)


@template("fuse-concat")
def rotated_halves(draw):
    draw.only("h100")
    m, n = pair(draw)
    halves = et.concatenate([draw.tensor(m, n), draw.tensor(m, n)], 1)
    return halves * draw.tensor(2 * n)


@template("merge-loops interleave")
def short_rows(draw):
    draw.only(model_cpu())
    m, n = draw.choice([17, 40]), draw.choice([2, 3])
    return draw.tensor(m, n) * draw.tensor(m, n), et.concatenate([-draw.tensor(m)[:, None] for _ in range(n)], 1)


@template("filters-last")
def channels_first_convolution(draw):
    draw.only(model_cpu())
    image, taps = draw.tensor(1, 8, 5, draw.choice([5, 7])), draw.tensor(16, 8, 3, 3)
    start = full((1, 16, 2, image.shape[3] // 2), 0, draw.dtype)

    def maps(n, f, h, w, c, r, s):
        return [(n, c, 2 * h + r, 2 * w + s), (f, c, r, s), (n, f, h, w)]

    return et.contract(maps, image, taps, start)


@template("split-loop")
def shared_keys(draw):
    draw.only(model_cpu(), exact=False)
    return et.broadcast_to(draw.tensor(2, 1, 3, 5), (2, 3, 3, 5)).reshape((6, 3, 5)) @ draw.tensor(6, 5, 1)


@template("merge-repeats slice-of-repeats item-of-copy")
def grouped_operands(draw):
    draw.only(model_cpu(), exact=False)
    repeated = et.broadcast_to(draw.tensor(2, 1, 3, 5), (2, 3, 3, 5)).reshape((6, 3, 5))
    return repeated + draw.tensor(6, 3, 5), draw.tensor(2, 3, 4, 5) @ draw.tensor(2, 1, 4, 5).transpose((0, 1, 3, 2))


# Algebra


def over_reals(draw, target="generic"):
    """The data are small whole numbers and the divisors powers of two, so nothing is rounded."""
    draw.dtype = "f32"
    draw.only(target, exact=False, over="reals")


def weights(draw, *shape, values=(-2, -1, 1, 2)):
    return et.constant(np.reshape(draw.choices(values, k=int(np.prod(shape))), shape), "f32")


@template("sparse-slice-of-op")
def sparse_parts(draw):
    draw.only("generic")
    x, y = draw.tensor(4, 7), draw.tensor(7)
    return (x * y)[1::2, ::3], (x + y)[2]


@template("slice-of-product element-of-product transpose-of-product")
def parts_of_products(draw):
    (m, k), n = pair(draw), draw.choice([6, 9])
    a, b, c = draw.tensor(m + 2, k), draw.tensor(k, n), draw.tensor(m + 2, k)
    return (a @ b)[1, ::2], (c @ b)[1, 3], (b.T @ a.T).T


@template("reassociate-integers")
def chain_of_integers(draw):
    draw.dtype = "i32"
    draw.only("generic")
    (m, k), n = pair(draw), draw.size()
    return draw.tensor(m, k) @ draw.tensor(k, n) @ draw.tensor(n)


@template("reassociate absorb-conversion factor-out-of-sum scale-operand")
def chain_with_scales(draw):
    over_reals(draw)
    (m, k), n = pair(draw), draw.choice([9, 13])
    product = (draw.tensor(m, k) * draw.tensor(m, 1)) @ draw.tensor(n, k, dtype="i8").astype("f32").T
    return (product / 4.0) @ draw.tensor(n)


@template("move-scale distribute scale-shift merge-shifts")
def layer_between_norms(draw):
    over_reals(draw)
    k, n = draw.choice([3, 8]), draw.choice([5, 16])
    layer = (draw.tensor(draw.choice(RAGGED), k) * weights(draw, k) + weights(draw, k)) @ weights(draw, k, n)
    return (layer - weights(draw, n)) / weights(draw, n) + weights(draw, n)


@template("factor shift-last")
def branches_of_one_input(draw):
    over_reals(draw)
    (m, k), n = pair(draw), draw.size()
    x = draw.tensor(m, k)
    return (x @ draw.tensor(k, n) + draw.tensor(n)) - x @ draw.tensor(k, n)


@template("drop-fixed-axis")
def rows_scaled_as_in_mlir(draw):
    over_reals(draw)
    m, k = draw.randint(1, 5), draw.choice([9, 13])
    operands = [draw.tensor(m, k), draw.tensor(m, 1)]
    scaled = et.structured(
        lambda i, j: [(i, j), (i, 0), (i, j)], lambda a, b, _: a * b, operands, et.empty((m, k), "f32")
    )
    return scaled @ draw.tensor(k)


@template("start-from-zero")
def product_added_to_an_argument(draw):
    over_reals(draw)
    (m, k), n = pair(draw), draw.size()
    return matmul(draw.tensor(m, k), draw.tensor(k, n), draw.tensor(m, n)) @ draw.tensor(n)


@template("merge-products")
def projections_of_one_input(draw):
    over_reals(draw)
    draw.only(cost_model="bytes")
    x, widths = draw.tensor(draw.size(), k := draw.size()), [draw.size() for _ in range(draw.randint(2, 3))]
    return [x @ draw.tensor(k, width) + draw.tensor(width) for width in widths]


@template("winograd")
def convolution_of_many_channels(draw):
    over_reals(draw)
    draw.only(target=model_cpu(), cost_model="arithmetic")
    taps = np.random.default_rng(draw.randint(0, 99)).integers(-2, 3, (3, 3, 32, 32))
    return et.conv2d(draw.tensor(1, draw.randint(7, 10), 9, 32), et.constant(taps, "f32"), padding=draw.randint(0, 1))


# Slices, transfers and reshapes


@template("slice-of-slice whole-slice element-of-slice element-of-insert")
def slices_of_slices(draw):
    (m, n), outer, inner = pair(draw), strides(draw), strides(draw)
    shape = [1 + m * inner[0], 2 + n * inner[1]]
    x, at = around(draw, shape, outer)
    window, y = cut(x, at, shape, outer), draw.tensor(draw.size(), 1)
    changed = et.insert_element(draw.filler(), x, at)
    whole = cut(y, (0, 0), (y.shape[0], 1), (1, draw.symbol(SMALL)))
    return cut(window, (1, 2), (m, n), inner), window[m, 1], changed[at[0], at[1] + draw.randrange(2)], whole


@template("whole-insert insert-of-slice insert-of-insert insert-through-slice overwritten-insert")
def inserts_of_inserts(draw):
    (m, n), by = pair(draw), strides(draw)
    (x, at), part = around(draw, (m + 1, n + 1), by), draw.tensor(m, n)
    window, larger = cut(x, at, (m + 1, n + 1), by), draw.tensor(m + 1, n + 1)
    return (
        put(window, x, at, by),
        put(put(part, draw.tensor(m, n), (0, 0)), x, at, by),
        put(put(draw.tensor(n + 1), larger[:1], (0, 0), drop=[0]), x, at, by),
        put(put(part, window, (draw.randrange(2), 1)), x, at, by),
        put(larger, put(part, x, (at[0] + 1, at[1])), at),
    )


@template("slice-of-inserted slice-within-insert slice-beside-insert")
def slices_of_inserts(draw):
    m, n = pair(draw)
    x, (i, j) = around(draw, (m + 2, n + 1))
    placed = put(draw.tensor(m + 1, n + 1), x, (i, j))
    return [
        cut(placed, at, shape)
        for at, shape in (((i, j), (m + 1, n + 1)), ((i + 1, j), (m, n)), ((i + m + draw.choice([1, 1, 0]), 0), (2, n)))
    ]


@template("slice-of-empty slice-of-splat slice-of-fill slice-of-concat")
def slices_of_uniform_values(draw):
    (m, n), k = pair(draw), draw.lanes()
    splat = et.constant(np.full((k + 1, 5), 3, numpy_dtype(draw.dtype)))
    joined = et.concatenate([draw.tensor(m, n), draw.tensor(k + 1, n)])
    room = cut(et.empty((m + 2, n + 1), draw.dtype), (1, 0), (m + 1, n + 1))
    filled = et.full((m + 1, 2 * n), draw.filler(), draw.dtype)
    return (
        put(draw.tensor(m, n), room, (1, 1)),
        splat[1:, ::2],
        cut(filled, (1, 0), (m, n), (1, 2)),
        cut(joined, (m + 1, 0), (k, n)),
    )


@template("slice-of-cast cast-of-slice read-of-cast cast-of-cast cast-of-empty cast-of-pad")
def casts(draw):
    k = draw.lanes(2)
    m, n = draw.symbol((k,)), draw.symbol((k,))
    loose, room = draw.tensor(m), et.cast(et.empty((m,), draw.dtype), (k,))
    return (
        et.cast(loose, (k,))[1:],
        et.cast(cut(draw.tensor(k + 2), (1,), (n,)), (k,)),
        read(et.cast(loose, (k,)), (draw.size((0, 1)),), (draw.lanes(),), draw.filler()),
        et.cast(et.cast(draw.tensor(m), (n,)), (k,)),
        put(draw.tensor(k - 1), room, (1,)),
        et.cast(et.pad(draw.tensor(2), [(0, n)], draw.filler()), (k + 2,)),
    )


@template("reshape-back reshape-of-reshape reshape-of-empty reshape-of-fill")
def reshapes(draw):
    m, n, k = draw.size(), draw.lanes(2), draw.lanes(2)
    merged = et.collapse_shape(draw.tensor(m, n, k), [[0, 1], [2]])
    room = et.collapse_shape(et.empty((m, n), draw.dtype), [[0, 1]])
    filled = et.expand_shape(et.full((m, n * k), draw.filler(), draw.dtype), [[0], [1, 2]], (m, n, k))
    return (
        et.expand_shape(merged, [[0, 1], [2]], (m, n, k)),
        et.collapse_shape(merged, [[0, 1]]),
        put(draw.tensor(m), room, (0,)),
        filled,
    )


@template("read-of-slice write-through-slice insert-of-write")
def transfers_on_slices(draw):
    shape, axes = (draw.lanes(), draw.lanes()), draw.choice([(0, 1), (1, 0)])
    room = [shape[axes.index(axis)] + draw.size() + 1 for axis in range(2)]
    (x, at), v = around(draw, room), draw.vector(*shape)
    window = cut(x, at, room)
    covered = write(v, draw.tensor(*shape), (0, 0), in_bounds=True)
    return (
        read(window, (1, 0), shape, draw.filler(), axes=axes, in_bounds=True),
        put(write(v, window, (0, 1), mask(draw, shape) if axes == (0, 1) else None, axes, True), x, at),
        put(covered, *around(draw, shape)),
    )


@template("read-of-window write-of-window in-bounds full-mask")
def transfers_in_bounds(draw):
    shape = draw.lanes(), draw.lanes()
    (x, at), v = around(draw, shape), draw.vector(*shape)
    full = et.create_mask([lanes + draw.size() for lanes in shape], shape)
    return read(x, at, shape, draw.filler(), full), write(v, x, at, in_bounds=draw.random() < 0.5)


@template("read-back read-beside-write write-back copy-by-transfers overwritten-write")
def transfers_in_a_row(draw):
    k = draw.lanes()
    (x, (i,)), v = around(draw, [2 * k]), draw.vector(k)
    written, short, j = write(v, x, (i,), in_bounds=True), draw.tensor(k), draw.size()
    return (
        read(written, (i,), (k,), in_bounds=True),
        read(written, (i + k - draw.choice([0, 0, 1]),), (draw.lanes(),), draw.filler()),
        write(read(x, (j,), (k,)), x, (j,)),
        write(read(short, (0,), (k + 1,)), draw.tensor(k), (0,)),
        write(draw.vector(k), write(v, x, (j,)), (j,)),
    )


@template("slice-of-read slice-of-mask read-of-write")
def slices_of_vectors(draw):
    (m, n), shape = pair(draw), (draw.lanes(2), draw.lanes(2))
    x, at = around(draw, shape)
    limit = [draw.symbol(range(lanes + 1), bounded=True) for lanes in shape]
    on = et.create_mask(limit, shape)
    written = write(draw.vector(*shape), draw.tensor(*limit), (0, 0), on, in_bounds=True)
    again = write(-read(written, (0, 0), shape, 0, on, in_bounds=True), draw.tensor(*limit), (0, 0), on, in_bounds=True)
    return read(x, at, shape, draw.filler(), et.create_mask((m, n), shape), in_bounds=True)[1:, :-1], again


# Pads, packs and branches


@template("idle-pad pad-of-pad slice-of-source slice-of-filler")
def pads(draw):
    (m, n), (low, high), filler = pair(draw), pair(draw), draw.randint(-1, 1)
    x = draw.tensor(m, n)
    padded = et.pad(x, [(low, high), (1, 2)], filler)
    twice = et.pad(padded, [(0, 1), (draw.size(), 0)], filler + (draw.random() < 0.2))
    return et.pad(x, 0, 1), twice, cut(padded, (low, 1), (m, n // 2), (1, 2)), cut(padded, (low + m, 0), (high, 2))


@template("slice-of-pad read-of-pad")
def windows_of_pads(draw):
    (m, n), filler = pair(draw), draw.filler()
    padded = et.pad(draw.tensor(m + 1, n), [(1, 3), (draw.randrange(2), 3)], filler)
    return cut(padded, (draw.symbol((0, 1, 2)), 1), (m + 2, 2)), read(padded, (1, 1), (draw.lanes(), 2), filler)


@template("unpack-of-pack pack-of-unpack pack-of-pad")
def packs(draw):
    m, n, tile = draw.size(empty=False), draw.lanes(), draw.lanes(2)
    tiles, order = [tile, draw.lanes()], draw.choice([None, [1, 0]])
    packed = et.pack(draw.tensor(m, n), [1, 0], tiles, order, draw.filler())
    flat = et.unpack(draw.tensor(n, tile), [0], [tile], (n * tile,))
    padded = et.pad(draw.tensor(n * tile - 1), [(0, 1)], 3)
    return et.unpack(packed, [1, 0], tiles, (m, n), order), et.pack(flat, [0], [tile]), et.pack(padded, [0], [tile])


@template("pad-unpack tile-of-unpack one-tile")
def unpacks(draw):
    m, n, tiles = draw.choice([5, 7, 10]), draw.choice([9, 13]), (draw.choice([2, 4]), draw.choice([4, 8]))
    draw.only(model_cpu())
    x = draw.tensor(et.ceildiv(m, tiles[0]), et.ceildiv(n, tiles[1]), *tiles)
    return et.unpack(x, [0, 1], tiles, (m, n)) + draw.tensor(n)


@template("split-pad fast-path")
def optional_padding(draw):
    draw.only("generic")
    m = draw.symbol((2, 4, 4), bounded=True)
    return et.pad(draw.tensor(m, 3), [(0, 4 - m), (0, 0)], draw.filler()) @ draw.tensor(3, draw.size())


@template("pad-op")
def padded_product(draw):
    draw.only(model_cpu(draw.choice([1, 2])), tile=(4, 8, 2), edges="pad")
    return draw.tensor(draw.size(), k := draw.size((3, 5))) @ draw.tensor(k, draw.size((7, 9)))


def either(draw, *shape):
    first, second, n = draw.tensor(*shape), draw.tensor(*shape), draw.symbol()
    return et.if_(n > 2, lambda: first, lambda: -second)


@template("decided-branch equal-branches")
def idle_branches(draw):
    x, n = draw.tensor(*pair(draw)), draw.symbol(bounded=True)
    return et.if_(n + n % 2 > draw.choice([6, 6, 5]), lambda: x, lambda: -x), et.if_(
        n > 2, lambda: x + x, lambda: x + x
    )


@template("op-into-branches slice-into-branches read-into-branches")
def users_of_branches(draw):
    draw.only("generic")
    m, n = pair(draw)
    return (
        either(draw, m, n).sum(1),
        cut(either(draw, m + 1, n), (1, 0), (m, n)),
        read(either(draw, m), (0,), (draw.lanes(),), draw.filler()),
    )


# Loops


def bump(at, values):
    return et.insert_element(values[at] + values[ix.maximum(at - 1, 0)], values, (at,))


def tiled_rows(draw, shape):
    """A product's rows from `first`, `count` of them, put into `out`; and the matrix to start from."""
    m, n, k = shape
    a, b = draw.tensor(m, k), draw.tensor(k, n)

    def rows(first, count, out):
        return put(matmul(cut(a, (first, 0), (count, k)), b, cut(out, (first, 0), (count, n))), out, (first, 0))

    return rows, draw.tensor(m, n)


@template("untile")
def tiled_by_hand(draw):
    m, step = draw.size((5, 7, 9)), draw.choice([2, 3, 4])
    rows, start = tiled_rows(draw, (m, *pair(draw)))

    def body(at, out):
        return rows(at, ix.minimum(step, m - at), out)

    return et.for_(0, m, step, start, body) if draw.random() < 0.6 else et.forall([(0, m, step)], start, body)


@template("join-tiles")
def adjacent_tiles(draw):
    first, second = draw.lanes(), draw.choice([draw.lanes(), draw.symbol(SMALL, bounded=True)])
    rows, start = tiled_rows(draw, (first + second, draw.lanes(), draw.size()))
    return rows(first, second, rows(0, first, start))


@template("join-guarded-tiles")
def guarded_tiles(draw):
    (m, n), k, step = (draw.lanes(), draw.lanes()), draw.symbol(range(9)), draw.lanes(2)
    a, b, whole = draw.tensor(m, k), draw.tensor(k, n), k - k % step

    def part(first, count, total):
        return et.if_(
            count > 0,
            lambda: matmul(cut(a, (0, first), (m, count)), cut(b, (first, 0), (count, n)), total),
            lambda: total,
        )

    return part(whole, k % step, part(0, whole, draw.tensor(m, n)))


@template("stack-rows")
def row_by_row(draw):
    m, (n, k) = draw.size((2, 3, 7)), (draw.lanes(2), draw.size((2, 3)))
    a, b = draw.tensor(m, k), draw.tensor(k, n)
    return et.for_(0, m, 1, draw.tensor(m, n), lambda at, out: put(a[at] @ b, out, (at, 0), drop=[0]))


@template("interchange")
def nested_tiles(draw):
    draw.only("generic")
    (m, n), rows = (draw.size((2, 3)), draw.size((2, 3))), draw.lanes()
    x = draw.tensor(m * rows, n * 2)

    def body(i, j, out):
        return put(cut(out, (i, j), (rows, 2)) + x[i, j], out, (i, j))

    return et.for_(
        0,
        m * rows,
        rows,
        draw.tensor(*x.shape),
        lambda i, outer: et.for_(0, n * 2, 2, outer, lambda j, out: body(i, j, out)),
    )


@template("interchange-reduction")
def nested_reduction(draw):
    draw.only("generic", rules=["interchange-reduction", "slices"])
    m, n, k = draw.size((5, 7)), draw.lanes(), draw.size((3, 5))
    a, b = draw.tensor(m, k), draw.tensor(k, n)

    def body(i, at, out):
        rows, depth = ix.minimum(4, m - i), ix.minimum(2, k - at)
        left, right = cut(a, (i, at), (rows, depth)), cut(b, (at, 0), (depth, n))
        return put(matmul(left * left, right, cut(out, (i, 0), (rows, n))), out, (i, 0))

    return et.for_(
        0, m, 4, draw.tensor(m, n), lambda i, outer: et.for_(0, k, 2, outer, lambda at, out: body(i, at, out))
    )


@template("peel split-loop")
def running_sum(draw):
    n, step = draw.size((7, 11, 13)), draw.choice([3, 4])

    def body(at, values):
        return put(cut(values, (at,), (ix.minimum(step, n - at),)) + values[ix.maximum(at - 1, 0)], values, (at,))

    return et.for_(0, n, step, draw.tensor(n), body)


@template("one-trip no-trip idle-loop")
def short_loops(draw):
    n = draw.size()
    x = draw.tensor(n + 3)
    return et.for_(n, n + 2, 3, x, bump), et.for_(n + 1, 1, 2, x, bump), et.for_(0, n + 2, 1, x, lambda _, same: same)


@template("join-loops")
def loops_in_a_row(draw):
    step = draw.lanes()
    middle, rest = step * draw.randint(2, 3), draw.size((5, 9))
    return et.for_(middle, middle + rest, step, et.for_(0, middle, step, draw.tensor(middle + rest), bump), bump)


@template("unroll-loop unroll-loop-with-rest")
def counted_loops(draw):
    draw.only(model_cpu(), rules=draw.choice(["unrolling", "default"]))
    n = draw.symbol(range(12))
    return et.for_(0, 12, draw.choice([1, 2]), draw.tensor(12), bump), et.for_(
        1, n, draw.choice([1, 2]), draw.tensor(n), bump
    )


@template("hoist-accumulator hoist-invariant")
def accumulation(draw):
    k, n = draw.size((2, 3, 5)), draw.lanes()
    x, scale, on = draw.tensor(k, n), draw.vector(n), mask(draw, (n,))
    start, at = around(draw, [n])

    def body(row, out):
        old = read(out, at, (n,), 1, on, in_bounds=True)
        return write(old + read(x, (row, 0), (n,), in_bounds=True) * (scale * scale), out, at, on, in_bounds=True)

    return et.for_(0, k, 1, start, body)


@template("unswitch")
def invariant_branch(draw):
    n, chosen = draw.size((2, 5)), draw.symbol()
    return et.for_(0, n, 1, draw.tensor(n), lambda at, out: et.if_(chosen > 2, lambda: bump(at, out), lambda: -out))


# Structured ops, and the rules that lower them


@template("merge-operands unused-input unused-output plain-copy fuse-producer")
def untidy_ops(draw):
    m, n = pair(draw)
    x, y = draw.tensor(m, n), draw.tensor(m, n)

    def op(body, inputs, output):
        return et.structured(lambda i, j: [(i, j)] * (len(inputs) + 1), body, inputs, output)

    copied = op(lambda item, _: item, [x], et.empty((m, n), draw.dtype))
    return op(lambda a, b, _, __: a * b, [y, y, x], x + y), (copied + 1) * y.T.T


@template("fuse-transposed-result slice-of-op")
def views_of_products(draw):
    draw.only("generic")
    m, n, k = (draw.size((2, 3, 5)) for _ in range(3))
    a, b = draw.tensor(m, k), draw.tensor(k, n)
    return (a @ b).T, cut(draw.tensor(n + 1, m) @ a, (1, 0), (n, k))


@template("tile relax vectorize mask")
def ragged_product(draw):
    draw.dtype = "f32"
    draw.only(model_cpu(), exact=False, edges="mask")
    return draw.tensor(draw.choice([7, 9, 13]), k := draw.size(RAGGED[:6])) @ draw.tensor(k, draw.choice([19, 26, 35]))


@template("fresh-destination")
def rule_in_tiles(draw):
    draw.dtype = "f32"
    x = et.tensor("x", (rows := et.size("rows"), et.size("columns")))
    draw.only(model_cpu(), rules=["default", et.rule("quarter", x / 4.0, x * 0.25, when=rows <= 2)])
    return draw.tensor(draw.choice([5, 7]), 40) / 4.0


@template("tile-parallel")
def threaded(draw):
    draw.only(model_cpu(2), tile=(2, draw.choice([0, 4])), edges=draw.choice(["peel", "mask"]))
    m, n = draw.size((3, 5, 7)), draw.size((5, 9))
    return draw.tensor(m, n) + draw.tensor(n)


@template("version")
def any_number_of_rows(draw):
    draw.only(model_cpu())
    return draw.tensor(draw.symbol((0, 1, 1, 7)), k := draw.lanes(2)) @ draw.tensor(k, draw.choice([8, 9]))


@template("overlap-tiles")
def any_number_of_columns(draw):
    draw.dtype = "f32"
    draw.only(model_cpu())
    return draw.tensor(64, n := draw.symbol((17, 32, 43))) + draw.tensor(n)


@template("tile-of-empty")
def part_of_an_empty_tensor(draw):
    draw.only("generic", rules=["tiling"])  # or `slice-of-empty` would come first
    x = draw.tensor(3, 4)
    room = cut(et.empty((5, 6), x.dtype), (1, 2), x.shape)
    return et.structured(lambda i, j: [(i, j), (i, j)], lambda item, _: item + item, [x], room)


@template("skip-empty")
def image_of_any_height(draw):
    draw.only(model_cpu())
    return et.max_pool2d(draw.tensor(1, draw.symbol((1, 2, 5)), 2, 3), 2)


@template("pack-operand")
def transposed_operand(draw):
    draw.only(model_cpu(), exact=True)
    a, b = draw.tensor(draw.choice([13, 19]), k := draw.lanes(3)), draw.tensor(8, k)
    return et.contract(lambda i, j, at: [(i, at), (j, at), (i, j)], a, b, draw.tensor(a.shape[0], 8))


@template("lay-out-panels")
def constant_weights(draw):
    draw.only(model_cpu())
    weights = np.random.default_rng(draw.randrange(99)).integers(-2, 3, (draw.lanes(2), draw.choice([35, 48])))
    return draw.tensor(draw.choice([6, 7]), len(weights)) @ et.constant(weights.astype(numpy_dtype(draw.dtype)))


@template("widen-factor narrow-values offset-factor unroll-terms pack-words adjacent-words")
def signed_bytes(draw):
    draw.only(et.target(model_cpu(), extensions=["avxvnni"]))
    weights = np.random.default_rng(draw.randrange(99)).integers(-128, 128, (k := draw.choice([64, 67]), 32), "i1")
    return et.matmul(draw.tensor(12, k, dtype="i8"), et.constant(weights), dtype="i32")


@template("pack-nibbles pack-factor scale-sums")
def quantized_weights(draw):
    draw.only(model_cpu(), exact=False, over="reals")
    values, rows = np.random.default_rng(draw.randrange(99)), draw.choice([1, 40])
    numbers, scales = values.integers(-8, 8, (2, 32, 16), "i1"), values.integers(1, 4, (2, 1, 16)).astype("f4")
    return draw.tensor(rows, 64, dtype="f32") @ (et.constant(numbers).astype("f32") * scales).reshape(64, 16)


@template("split-reduction")
def long_rows(draw):
    draw.only(model_cpu(), exact=False)
    return draw.tensor(draw.lanes(), draw.choice([35, 41, 64])).sum(1)


@template("widen-accumulator")
def half_precision(draw):
    draw.dtype = draw.choice(["f16", "bf16"])
    draw.only(draw.choice([model_cpu(), "h100"]), exact=False)
    return draw.tensor(draw.size(), k := draw.size()) @ draw.tensor(k, draw.size())


@template("cut-reduction reduce-in-stages")
def long_sums(draw):
    draw.dtype = "f32"
    draw.only(model_cpu(), exact=False)
    return draw.tensor(2, draw.choice([1031, 1100]), draw.lanes(2)).sum((0, 1))


@template("swap-reductions")
def sum_of_a_transposition(draw):
    draw.dtype = "i32"
    draw.only(model_cpu())
    return draw.tensor(draw.choice([31, 50]), 5).T.max((0, 1))


@template("round-terms")
def shared_product(draw):
    draw.dtype = "f32"
    draw.only(draw.choice([model_cpu(), "h100"]), exact=False)
    product = draw.tensor(draw.lanes(), length := draw.lanes(2)) * draw.tensor(length)
    return product - product.sum(1, keepdims=True)


@template("slice-of-copy")
def overlapping_sums(draw):
    draw.dtype = "f32"
    draw.only(draw.choice([model_cpu(), "h100"]), exact=False)
    totals = draw.tensor(9, draw.lanes(2)).sum(1)
    return totals[1:4] - totals[2:5]


@template("window-as-slice")
def convolution(draw):
    draw.only(model_cpu())
    image, kernel = draw.tensor(1, 3, draw.choice([5, 6]), 2), draw.tensor(2, 2, 2, draw.choice([3, 8]))
    return et.conv2d(image, kernel, draw.choice([1, 2]))


@template("map-then-reduce")
def norms(draw):
    draw.dtype = "f32"
    draw.only("h100", exact=False)
    x = draw.tensor(m := draw.size((3, 5), empty=False), draw.size((5, 7), empty=False))
    spread = et.structured(
        lambda i, j: [(i, j), (i,), (i,)],
        lambda a, b, total: total + (a - b) * (a - b),
        [x, draw.tensor(m)],
        draw.tensor(m),
    )
    return spread, x.sum()


@template("vectorize")
def sizes_spelled_differently(draw):
    draw.only("h100")
    rows = draw.choice([3, 5, 9])
    n = draw.size(empty=False)
    left, right = (draw.tensor(draw.symbol((rows,), argument=False), n) for _ in range(2))
    return et.structured(
        lambda i, j: [(i, j)] * 3, lambda a, b, _: a + b, [left, right], et.empty(left.shape, draw.dtype)
    )


@template("mask")
def masked_epilogue(draw):
    draw.dtype = "f32"
    draw.only("h100", edges="mask", exact=False)
    m, n, k = (draw.choice([5, 9, 19]) for _ in range(3))
    return et.maximum(draw.tensor(m, k) @ draw.tensor(k, n) + draw.tensor(n), 0)


@template("part-of-tile")
def rows_of_one_tile(draw):
    draw.only("generic")
    rows, columns = draw.choice([4, 8]), draw.choice([9, 13])
    x = draw.tensor(1, et.ceildiv(columns, 4), rows, 4)
    return et.unpack(x, [0, 1], [rows, 4], (rows, columns))[draw.randrange(2) : 3]


# Vectors in tiles


@template("unroll-op unroll-read unroll-write slice-of-half")
def unrolled_copy(draw):
    draw.only(draw.choice(["generic", model_cpu()]), rules=["default", et.Unrolling((2, 2))])
    shape, (m, n) = (draw.lanes(3), draw.lanes(3)), pair(draw)
    v = read(draw.tensor(m, n), (0, 0), shape, draw.filler())
    return write(v * v, draw.tensor(n, m), (0, 0), mask(draw, shape))


@template("gather-op gather-read gather-write")
def copy_in_tiles(draw):
    draw.only("generic")
    (m, n), (rows, columns) = pair(draw), (draw.lanes(), draw.lanes(2))
    x, out = draw.tensor(m + rows, n), draw.tensor(n + rows, m)
    for at in (0, rows):
        out = write(-read(x, (at, 0), (rows, columns), 1), out, (at, 0))
    return out


@template("insert-halves join-slices join-uniform")
def sum_in_tiles(draw):
    draw.only("generic")
    rows, columns = draw.lanes(), draw.lanes(2)
    v, out = draw.vector(2 * rows, columns), draw.vector(2 * rows + draw.randrange(2), columns)
    ones = full((rows, columns), 1, draw.dtype, "vector")
    for at in (0, rows):
        out = put(v[at : at + rows] + ones, out, (at, 0))
    return out


@template("contract-as-dpas mask-as-edge")
def product_in_blocks(draw):
    draw.dtype = "f16"
    draw.only("pvc", exact=False)
    return et.matmul(draw.tensor(draw.size((5, 9, 13), empty=False), 32), draw.tensor(32, draw.choice([32, 40])), "f32")


def block_product(draw, tiles):
    """Adds a product of 16 rows to a memref with ragged edges, in `tiles` equal parts."""
    m, n, k, rows = draw.choice([5, 13, 16]), draw.choice([9, 16]), draw.choice([11, 16]), 16 // tiles
    a, b, c = f"memref<{m}x{k}xf16>", f"memref<{k}x{n}xf16>", f"memref<{m}x{n}xf32>"
    left, right, out = (
        f"!xegpu.tensor_desc<{height}x16x{dtype}, #xegpu.layout<inst_data = [{native}, 16]>>"
        for height, dtype, native in ((rows, "f16", 8), (16, "f16", 16), (rows, "f32", 8))
    )
    x, y, z = f"vector<{rows}x16xf16>", "vector<16x16xf16>", f"vector<{rows}x16xf32>"
    each = [
        f"xegpu.prefetch_nd %a[AT, 0] : {left}",
        f"%xAT = xegpu.load_nd %a[AT, 0] : {left} -> {x}",
        f"%zAT = xegpu.load_nd %c[AT, 0] : {out} -> {z}",
        f"%rAT = xegpu.dpas %xAT, %y, %zAT : {x}, {y}, {z} -> {z}",
        f"xegpu.store_nd %rAT, %c[AT, 0] : {z}, {out}",
    ]
    body = "\n".join(line.replace("AT", str(at)) for line in each for at in range(0, 16, rows))
    return et.parse_mlir(f"""func.func @main(%ma: {a}, %mb: {b}, %mc: {c}) {{
      %a = xegpu.create_nd_tdesc %ma : {a} -> {left}
      %b = xegpu.create_nd_tdesc %mb : {b} -> {right}
      %c = xegpu.create_nd_tdesc %mc : {c} -> {out}
      %y = xegpu.load_nd %b[0, 0] : {right} -> {y}
      {body}
      return
    }}""")["main"]


@template("unroll-load-nd unroll-store-nd unroll-prefetch-nd unroll-dpas")
def large_blocks(draw):
    draw.only("pvc")
    return block_product(draw, 1)


@template("gather-load-nd gather-store-nd gather-dpas")
def small_blocks(draw):
    draw.only("generic")
    return block_product(draw, 2)


@template("unroll-descriptor")
def unused_descriptor(draw):
    draw.only("pvc")
    memref = f"memref<{draw.choice(RAGGED)}x32xf32>"
    block = f"!xegpu.tensor_desc<{draw.choice([16, 24])}x32xf32, #xegpu.layout<inst_data = [8, 16]>>"
    return et.parse_mlir(f"""func.func @main(%m: {memref}) -> {block} {{
      %d = xegpu.create_nd_tdesc %m[0, 0] : {memref} -> {block}
      return %d : {block}
    }}""")["main"]
