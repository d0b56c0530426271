"""Seeded programs that reach the corners of each op, with arguments on which floating-point sums are exact."""

import math
import random

import numpy as np

from eqsat_tensor.builders import contractions, creation, pointwise
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.scope import ROOT, Range, inside
from eqsat_tensor.ir.types import Shaped, numpy_dtype
from eqsat_tensor.ops import control, leaves, lookups, shapes, slices, transfers
from eqsat_tensor.ops.body import position, trace
from eqsat_tensor.ops.control import unbundle
from eqsat_tensor.ops.packing import pack, unpack
from eqsat_tensor.ops.scalars import convert, multiply_add
from eqsat_tensor.ops.structured import maps_of, projection, structured
from eqsat_tensor.programs.program import function, symbol_of


class Draw(random.Random):
    """Draws operands. A symbolic size becomes an argument, whose value is known here."""

    def __init__(self, seed):
        super().__init__(seed)
        self.inputs, self.values = [], {}
        self.dtype = self.choice(["f32", "f32", "i32", "f64", "i64"])

    def index(self, value, chance=0.3, least=0):
        if self.random() >= chance:
            return value
        symbol = ix.symbol(f"n{len(self.values)}", min=least)
        self.values[symbol.atom] = value
        with inside(ROOT):
            self.inputs.append(leaves.index_value(symbol))
        return symbol

    def number(self, size):
        return number(size, self.values)

    def size(self, kind):
        return self.randint(1, 4) if kind == "vector" else self.index(self.choice([0, 1, 1, 2, 3, 3, 4, 5]))

    def shape(self, kind, least=0, most=3):
        return [self.size(kind) for _ in range(self.randint(least, most))]

    def value(self, kind, shape, dtype=None):
        name = f"x{len(self.inputs)}"
        if kind == "scalar":
            self.inputs.append(creation.scalar(name, dtype or self.dtype))
        else:
            self.inputs.append(leaves.input_(name, Shaped(kind, tuple(shape), dtype or self.dtype)))
        return self.inputs[-1]

    def filler(self):
        return self.value("scalar", ()) if self.random() < 0.5 else leaves.scalar(7, self.dtype)

    def subset(self, items, least=0):
        return self.sample(list(items), self.randint(least, len(items)))

    def window(self, whole):
        spans, vector = [], whole.kind == "vector"
        for length in map(self.number, whole.shape):
            stride = self.choice([1, 1, 1, 2])
            at = self.choice([0, self.randint(0, length - vector)])
            most = -(-(length - at) // stride)
            size = self.choice([most, self.randint(vector, most)])
            spans.append((self.index(at, 0.15), size if vector else self.index(size), self.index(stride, 0.05)))
        dropped = self.subset([axis for axis, span in enumerate(spans) if span[1] == 1])
        return slices.window(*([span[part] for span in spans] for part in range(3)), dropped)

    def arguments(self):
        data = np.random.default_rng(self.randrange(2**32))
        return [
            self.values[atom]
            if (atom := symbol_of(term))
            else data.integers(-4, 5, [self.number(size) for size in term.shape]).astype(numpy_dtype(term.dtype))
            for term in self.inputs
        ]


def _slices(draw, kind):
    whole = draw.value(kind, draw.shape(kind, 1))
    where = draw.window(whole)
    return [
        slices.extract_slice(whole, draw.window(whole)),
        slices.insert_slice(draw.value(kind, where.shape), whole, where),
    ]


def _elements(draw, kind):
    whole = draw.value(kind, draw.shape("vector"))
    point = [draw.index(draw.randrange(size)) for size in whole.shape]
    return [slices.extract(whole, point), slices.insert(draw.filler(), whole, point)]


def _reshapes(draw, kind):
    whole = draw.value(kind, draw.shape(kind, 2, 4))
    cuts = [0, *sorted(draw.subset(range(1, whole.ndim))[: whole.ndim - 2]), whole.ndim]
    groups = [range(start, stop) for start, stop in zip(cuts, cuts[1:])]  # noqa: RUF007
    merged = shapes.collapse(whole, groups)
    return [merged, shapes.expand(draw.value(kind, merged.shape), groups, whole.shape)]


def _structured(draw, kind):
    sizes = draw.shape(kind)
    loops = range(len(sizes))
    kept = draw.sample(loops, len(sizes)) if draw.random() < 0.4 else draw.subset(loops)
    listed = [draw.subset(loops) for _ in range(draw.randint(1, 2))]
    listed[0] += [loop for loop in loops if loop not in kept and loop not in listed[0]]
    outputs = [kept, draw.sample(kept, len(kept))][: draw.choice([1, 1, 2])]
    operands = [draw.value(kind if own else draw.choice([kind, "scalar"]), [sizes[n] for n in own]) for own in listed]
    operands += [draw.value(kind, [sizes[loop] for loop in own]) for own in outputs]
    combiners = [pointwise.add, pointwise.add, pointwise.maximum, pointwise.subtract, lambda _, value: value]

    def body(*elements):
        value = elements[0] if len(listed) == 1 else elements[0] * elements[1]
        if sizes and draw.random() < 0.3:
            value = value + convert(convert(position(draw.choice(loops)), "i32"), draw.dtype)
        if draw.random() < 0.2:
            value = pointwise.where(elements[0] < 1, value, 3)
        return [draw.choice(combiners)(total, value) for total in elements[len(listed) :]]

    maps = maps_of([projection(own) for own in listed + outputs], len(outputs))
    traced = trace([draw.dtype] * len(operands), body, relaxed=draw.random() < 0.3)
    origin = [draw.index(draw.randint(0, 2)) if loop in traced.positions else 0 for loop in loops]
    return unbundle(structured(maps, traced, operands, origin))


def _windows(draw, kind):
    size, taps, stride = draw.size(kind), draw.randint(1, 3), draw.randint(1, 2)
    source = draw.value(kind, [size * stride + taps])
    at = draw.choice([ix.dim(0) * stride + ix.dim(1), ix.dim(0) // 2 + 1, (ix.dim(0) + ix.dim(1)) % 2])
    maps = maps_of([[at], projection([1]), projection([0])])
    return [structured(maps, multiply_add, [source, draw.value(kind, [taps]), draw.value(kind, [size])])]


def _products(draw, kind):
    m, n, k = (draw.size(kind) for _ in range(3))
    batch, narrow = draw.shape(kind, 0, 1), draw.choice([draw.dtype, "f16" if "f" in draw.dtype else "i8"])
    left, right = draw.choice([([*batch, m, k], [*batch, k, n]), ([m, k], [k]), ([k], [k, n]), ([k], [k])])
    return [contractions.matmul(draw.value(kind, left, narrow), draw.value(kind, right, narrow), draw.dtype)]


def _lookups(draw, kind):
    source = draw.value("tensor", [draw.index(draw.randint(1, 6)) for _ in range(draw.randint(1, 3))])
    sizes = draw.shape(kind, 1)
    loops = range(len(sizes))
    kept, own = draw.subset(loops) if draw.random() < 0.3 else list(loops), draw.subset(loops)
    own += [loop for loop in loops if loop not in kept and loop not in own]
    ids = draw.value(kind, [sizes[loop] for loop in own], draw.choice(["i8", "i32", "i64"]))

    def body(table, number, total):
        indices, modes = [], [draw.choice([lookups.CHECKED, lookups.WRAPPED, lookups.LENIENT]) for _ in source.shape]
        for mode, size in zip(modes, map(draw.number, source.shape)):
            at = draw.choice([convert(number, "index"), position(draw.choice(loops)), position(loops[-1]) + 1])
            if mode != lookups.LENIENT:
                at = pointwise.minimum(pointwise.maximum(at, -size if mode == lookups.WRAPPED else 0), size - 1)
            indices.append(at)
        return total + lookups.lookup(table, draw.dtype, indices, modes)

    operands = [lookups.table(source, sizes), ids, draw.value(kind, [sizes[loop] for loop in kept])]
    return [structured(maps_of([(), projection(own), projection(kept)]), body, operands)]


def _pads(draw, kind):
    source = draw.value("tensor", draw.shape("tensor", 1))
    low, high = ([draw.index(draw.randint(0, 2)) for _ in source.shape] for _ in range(2))
    shape = [sum(parts) for parts in zip(low, source.shape, high)]
    by_position = structured(
        maps_of([projection(range(source.ndim))]),
        lambda _: convert(convert(position(0), "i32"), draw.dtype),
        [creation.empty(shape, draw.dtype)],
    )
    padded = slices.pad(source, low, high, draw.choice([draw.filler(), by_position]), draw.random() < 0.2)
    return [padded, shapes.concat([source, draw.value("tensor", [draw.size("tensor"), *source.shape[1:]])], 0)]


def _packs(draw, kind):
    source = draw.value("tensor", [draw.index(draw.randint(1, 7), 0.2) for _ in range(draw.randint(1, 3))])
    axes, order = draw.subset(range(source.ndim), 1), draw.sample(range(source.ndim), source.ndim)
    tiles = [draw.randint(1, 3) for _ in axes]
    packed = pack(source, axes, tiles, order, draw.filler())
    return [packed, unpack(draw.value("tensor", packed.shape), axes, tiles, source.shape, order)]


def _transfers(draw, kind):
    whole = draw.value("tensor", [draw.index(draw.randint(1, 5)) for _ in range(draw.randint(0, 3))])
    lengths = [draw.number(size) for size in whole.shape]
    at = [draw.randrange(length) for length in lengths]
    axes = draw.subset(range(whole.ndim))
    shape = [draw.randint(1, 4) for _ in axes]
    flags = [at[axis] + size <= lengths[axis] and draw.random() < 0.7 for axis, size in zip(axes, shape)]
    where = transfers.transfer([draw.index(start) for start in at], shape, axes, flags)
    limits = [draw.index(draw.randint(-1, size + 1), 0.5, None) for size in where.mask_shape]
    mask = transfers.create_mask(limits, where.mask_shape) if axes and draw.random() < 0.5 else None
    written = transfers.write(draw.value("vector", shape), whole, where, mask)
    if draw.random() < 0.3:
        lane = draw.randint(0, len(axes))
        lists = [[*items[:lane], new, *items[lane:]] for items, new in zip(where[1:], (2, None, True))]
        where = transfers.transfer(where.indices, *lists)
    return [transfers.read(whole, where, draw.filler(), mask), written]


def _loops(draw, kind):
    source = draw.value("tensor", draw.shape("tensor", 1, 2))
    steps = [draw.index(draw.randint(1, 3), 0.2, 1) for _ in source.shape]
    ranges = [Range(draw.index(draw.randint(0, 1)), size, step) for size, step in zip(source.shape, steps)]

    def tile(*arguments):
        *at, result = arguments
        where = slices.window(at, [ix.minimum(step, size - i) for i, step, size in zip(at, steps, source.shape)])
        return slices.insert_slice(
            slices.extract_slice(source, where) + slices.extract_slice(result, where), result, where
        )

    def count(i, carried):
        total, lanes = unbundle(carried)
        return control.tuple_(
            [total + convert(convert(leaves.index_value(i // 2 + i % 3), "i32"), draw.dtype), lanes + total]
        )

    start = control.tuple_([draw.filler(), draw.value(kind, draw.shape(kind))])
    counted = control.loop([Range(draw.index(draw.randint(-3, 3), 0.5, None), draw.index(2), 2)], start, count)
    return [control.loop(ranges, draw.value("tensor", source.shape), tile, "forall"), *unbundle(counted)]


def _branches(draw, kind):
    a, b = (draw.index(draw.randint(-2, 2), 1, None) for _ in range(2))
    condition = draw.choice([a < b, a == b, (a >= 1) & (b != 0), (a <= 0) | (a - 2 * b > 1)])
    shape = draw.shape(kind, 1, 2)
    first, second = draw.value(kind, shape), draw.value(kind, shape if kind == "vector" else [2] * len(shape))
    chosen = control.if_(condition, lambda: first + 1, lambda: second)
    return [chosen, leaves.index_value(ix.select(condition, a * b, ix.maximum(a, b - 1)) + math.prod(chosen.shape))]


FAMILIES = {
    f"{family.__name__[1:]}-{kind}": (family, kind)
    for family in (
        _slices,
        _elements,
        _reshapes,
        _structured,
        _windows,
        _products,
        _lookups,
        _loops,
        _branches,
        _pads,
        _packs,
        _transfers,
    )
    for kind in (["tensor"] if family in (_pads, _packs, _transfers) else ["tensor", "vector"])
}


def case(family, seed):
    """A program named after its seed, and arguments for it."""
    draw, (build, kind) = Draw(f"{family}{seed}"), FAMILIES[family]
    results = build(draw, kind)
    return function(draw.inputs, results, f"case{seed}"), draw.arguments()
