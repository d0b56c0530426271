"""Padding an op, folding and splitting a pad, and packing: forward, back, and the near misses."""

import math

import pytest
from cpus import CPU
from rewriting import assert_equivalent, fires, misses, ops, rewrites, simplified

import eqsat_tensor as et
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.types import is_static
from eqsat_tensor.ops import slices
from eqsat_tensor.ops.structured import extents
from eqsat_tensor.rules import branches, packing, padding, pads

n, low, high, free = et.size("n", max=6), et.size("low"), et.size("high"), et.size("free")
x, line, ragged = et.tensor("x", (4, 5)), et.tensor("line", (10,)), et.tensor("ragged", (n, 5))
weights, tiles = et.tensor("weights", (5, 3)), et.tensor("tiles", (2, 4))
bordered = et.pad(x, [(1, 2), (0, 3)], -1.0)
ramp = et.structured(lambda a: [(a,)], lambda _: et.loop_index(0).astype("f32"), [], et.empty((15,)))
ramped = slices.pad(line, [2], [3], ramp)
SIZES = [
    {"n": size, "low": before, "high": after, "free": 2} for size, before, after in ((4, 0, 0), (6, 1, 0), (0, 0, 2))
]

CASES = [
    (pads.drop_pad, et.pad(x, 0, 1.0), et.pad(x, 0, 1.0, nofold=True)),
    (
        pads.drop_pad,
        et.if_(high == 0, lambda: et.pad(line, [(0, high)])[:9], lambda: line[:9]),
        et.pad(line, [(0, high)]),
    ),
    (pads.merge_pads, et.pad(bordered, [(low, 1), (2, high)], -1.0), et.pad(bordered, 1, 1.0)),
    (pads.merge_pads, et.pad(et.pad(x, 1, 0.0), 2, 0.0), et.pad(et.pad(x, 1, -0.0), 2, 0.0)),
    (pads.slice_source, bordered[1:5:3, 2], bordered[0:3, 2]),
    (pads.slice_source, ramped[2:12], et.pad(x, 1, nofold=True)[1:3, 1:3]),
    (pads.slice_filler, bordered[5:, ::2], bordered[4:, ::2]),
    (pads.slice_filler, ramped[12:], ramped[11:]),
    (pads.swap_slice_and_pad, et.pad(ragged, [(low, 4), (2, 2)], 7.0)[high : high + 2, 1:8], bordered[::2]),
    (pads.swap_slice_and_pad, ramped[1:5], et.pad(x, 1, nofold=True)[:3]),
    (pads.absorb_pad_cast, et.cast(et.pad(ragged, [(0, 6 - n + free - 2), (0, 0)]), (6, 5)), et.cast(ragged, (6, 5))),
    (
        pads.fold_pad_into_read,
        et.transfer_read(bordered, (3, 2), (3, 6), in_bounds=True),
        et.transfer_read(bordered, (0, 2), (3, 6), in_bounds=True),
    ),
    (
        pads.fold_pad_into_read,
        et.transfer_read(bordered, (3, 4), (8,), -1.0),
        et.transfer_read(bordered, (3, 4), (8,), 5.0),
    ),
    (padding.pad_to_bound, ragged.T, et.tensor("y", (free, 5)).T),
    (
        padding.unpad,
        (et.pad(x, [(0, 4), (0, 3)]) @ et.pad(weights, [(0, 3), (0, 1)]))[:4, :3],
        (et.pad(x, [(0, 4), (0, 3)], 1.0) @ et.pad(weights, [(0, 3), (0, 1)], 1.0))[:4, :3],
    ),
    (
        padding.unpad,
        et.exp(et.pad(ragged, [(0, 6 - n), (0, 0)]))[0:n],
        et.exp(et.pad(ragged, [(0, 6 - n), (0, 0)], nofold=True))[0:n],
    ),
    (
        padding.unpad_reduction,
        et.max(et.pad(x, [(0, 0), (0, 3)], -math.inf), 1),
        et.max(et.pad(x, [(0, 0), (0, 3)], 0.0), 1),
    ),
    (
        packing.cancel_pack,
        et.unpack(et.pack(x, [1, 0], [2, 3], [1, 0], 0.0), [1, 0], [2, 3], (4, 5), [1, 0]),
        et.unpack(et.pack(x, [1], [2], value=0.0), [1], [2], (4, 6)),
    ),
    (
        packing.cancel_unpack,
        et.pack(et.unpack(tiles, [0], [4], (8,)), [0], [4], value=1.0),
        et.pack(et.unpack(tiles, [0], [4], (6,)), [0], [4], value=1.0),
    ),
    (
        packing.fold_pad_into_pack,
        et.pack(et.pad(line, [(0, 2)], 3.0), [0], [4]),
        et.pack(et.pad(line, [(0, 6)], 3.0), [0], [4]),
    ),
    (packing.unpack_whole_tiles, et.unpack(tiles, [0], [4], (6,)), et.unpack(tiles, [0], [4], (8,))),
    (packing.unpack_less, et.unpack(tiles, [0], [4], (8,))[:5], et.unpack(tiles, [0], [4], (8,))[:4]),
    (branches.skip_pad, et.pad(line, [(low, high)], 2.0), et.pad(line, [(1, high)], 2.0)),
    (branches.skip_pad, et.pad(ragged, [(0, 6 - n), (0, 0)]), et.pad(ragged, [(0, 6 - n), (0, 0)], nofold=True)),
    (
        branches.merge_pad_branches,
        et.if_((low == 0) & (high == 0), lambda: line, lambda: et.pad(line, [(low, high)])),
        et.if_(high == 0, lambda: line, lambda: et.pad(line, [(low, high)])),
    ),
    (
        branches.add_fast_path,
        et.pad(ragged, [(0, 6 - n), (0, 0)]) @ weights,
        et.pad(ragged, [(1, 6 - n), (0, 0)]) @ weights,
    ),
    (
        branches.decide_branch,
        et.if_(n + low > 6 + low + high, lambda: x, lambda: -x),
        et.if_(n > 5, lambda: x, lambda: -x),
    ),
    (branches.merge_equal_branches, et.if_(n > 5, lambda: -x, lambda: -x), et.if_(n > 5, lambda: x + x, lambda: -x)),
    (branches.sink_op, et.if_(n > 5, lambda: x, lambda: -x) @ weights, x @ weights),
    (
        branches.lift_op,
        et.if_(n > 5, lambda: x @ weights, lambda: -x @ weights),
        et.if_(n > 5, lambda: x + 1.0, lambda: x * 2.0),
    ),
    (branches.sink_slice, et.if_(n > 5, lambda: x, lambda: -x)[1], x[1]),
    (branches.lift_slice, et.if_(n > 5, lambda: x[1], lambda: (-x)[1]), et.if_(n > 5, lambda: x[1], lambda: x[2])),
    (
        branches.sink_read,
        et.transfer_read(et.if_(n > 5, lambda: x, lambda: -x), (1, 2), (4,)),
        et.transfer_read(x, (1, 2), (4,)),
    ),
    (
        branches.lift_read,
        et.if_(n > 5, lambda: et.transfer_read(line, (8,), (4,)), lambda: et.transfer_read(-line, (8,), (4,))),
        et.if_(n > 5, lambda: et.transfer_read(line, (8,), (4,)), lambda: et.transfer_read(line, (8,), (4,), 1.0)),
    ),
]


@pytest.mark.parametrize(("direction", "hit", "miss"), CASES, ids=[case[0].name for case in CASES])
def test_a_rule_fires_and_its_near_miss_does_not(direction, hit, miss):
    fires(direction, hit, *SIZES)
    misses(direction, miss)


def tiled_transpose():
    source = et.tensor("source", (8, 11))

    def body(at, out):
        return et.insert_slice(et.extract_slice(source, (0, at), (8, ix.minimum(4, 11 - at))).T, out, (at, 0))

    return et.for_(0, 11, 4, et.empty((11, 8)), body)


def test_a_tile_is_padded_to_the_bound_that_its_loop_gives():
    (op,) = ops(fires(padding.pad_to_bound, tiled_transpose()), "structured")
    assert extents(op) == (4, 8)
    misses(padding.pad_to_bound, tiled_transpose(), edges="peel")


def test_whole_tiles_get_a_fast_path_and_lose_it_again():
    padded = fires(padding.pad_to_bound, tiled_transpose())
    split = fires(branches.add_fast_path, padded)
    fast, slow = ops(split, "if")[0].args
    assert [arg.op.name for arg in (fast.args[0], slow.args[0])] == ["cast", "pad"]
    assert fires(branches.drop_fast_path, split) == padded
    assert fires(branches.merge_pad_branches, fires(branches.skip_pad, padded)) == padded


@pytest.mark.parametrize(("combine", "filler"), [(et.max, -math.inf), (et.min, math.inf), (et.sum, -0.0)])
def test_a_reduction_is_padded_with_its_neutral_value(combine, filler):
    (padded,) = ops(fires(padding.pad_to_bound, combine(ragged, 0), *SIZES, over="bits"), "pad")
    assert repr(float(padded.args[1].attrs.value.array)) == repr(filler)


def test_a_divisor_is_never_padded_with_zero():
    a, b = (et.tensor(name, (n,), "i32") for name in "ab")
    fires(padding.pad_to_bound, a // b, *SIZES)


def test_a_reduction_without_a_neutral_value_is_not_padded():
    misses(padding.pad_to_bound, et.reduce(ragged, lambda total, item: total * 2.0 + item, 0.0, axis=0))


def test_a_value_that_was_padded_before_is_not_padded_again():
    first = fires(padding.pad_to_bound, et.exp(ragged), *SIZES).results[0]
    both = [each for each in rewrites(padding.pad_to_bound, first.T)]
    assert [len(ops(each, "pad")) for each in both] == [1]
    assert_equivalent(first.T, both[0], *SIZES)


def test_rows_are_padded_for_alignment_on_a_gpu_only():
    product = et.tensor("a", (4, 13), "f16") @ et.tensor("b", (13, 7), "f16")
    assert extents(ops(fires(padding.pad_to_align, product, target="h100"), "structured")[-1]) == (4, 8, 16)
    misses(padding.pad_to_align, product, target=CPU)
    misses(padding.pad_to_align, et.tensor("a", (3, 16), "f16") @ et.tensor("b", (16, 8), "f16"), target="h100")


def test_an_unpack_of_a_bounded_size_becomes_static():
    program = et.function([n, packed := et.tensor("packed", (et.ceildiv(n, 4), 4))], et.unpack(packed, [0], [4], (n,)))
    fires(packing.unpack_whole_tiles, program, *SIZES)
    assert any(is_static(ops(each, "unpack")[0].shape) for each in rewrites(packing.unpack_whole_tiles, program))


def test_padding_that_buys_nothing_is_removed():
    padded = fires(padding.pad_to_bound, ragged @ weights, *SIZES)
    assert "pad" in ops(padded) and "pad" not in ops(simplified(padded))
