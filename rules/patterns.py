"""Pattern variables, and the indexing maps of the named ops, whose proofs are shipped."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Index, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Scalar, Shaped
from eqsat_tensor.ops.addressing import access_maps
from eqsat_tensor.ops.body import Body
from eqsat_tensor.ops.holes import any_body
from eqsat_tensor.ops.leaves import input_
from eqsat_tensor.ops.slices import Window, extract_slice, window
from eqsat_tensor.ops.structured import STRUCTURED, Maps, maps_of, projection, structured

RANKS = (1, 2, 3, 4)
ANYTHING = Scalar("?S")


def sizes(name: str, count: int, least: int | None = 0) -> tuple[Index, ...]:
    """`least=None` makes variables that may be negative."""
    return tuple(ix.symbol(f"{name}{axis}", least) for axis in range(count))


def tensor(name: str, shape: Sequence[Size], dtype: str = "?T", kind: str = "tensor") -> Term:
    return input_(name, Shaped(kind, tuple(shape), dtype))


def scalar(name: str, dtype: str = "?T") -> Term:
    return input_(name, Scalar(dtype))


def any_window(name: str, rank: int, dropped: Sequence[int] = (), strided: bool = True) -> Window:
    lengths = [1 if axis in dropped else size for axis, size in enumerate(sizes(f"{name}_size", rank, None))]
    strides = sizes(f"{name}_stride", rank, None) if strided else None
    return window(sizes(f"{name}_at", rank, None), lengths, strides, dropped)


def subsets(items: Iterable[int]) -> Iterator[tuple[int, ...]]:
    listed = tuple(items)
    return (subset for count in range(len(listed) + 1) for subset in itertools.combinations(listed, count))


class AnyOp(NamedTuple):
    """A pattern for every structured op with these maps."""

    maps: Maps
    body: Body
    operands: tuple[Term, ...]
    extents: tuple[Size, ...]
    origin: tuple[Size, ...]

    @property
    def term(self) -> Term:
        return structured(self.maps, self.body, self.operands, self.origin)

    @property
    def inputs(self) -> tuple[Term, ...]:
        return self.operands[: self.maps.inputs]

    @property
    def outputs(self) -> tuple[Term, ...]:
        return self.operands[self.maps.inputs :]

    def on(self, operands: Sequence[Term], shift: dict[int, Size] | None = None) -> Term:
        """The same op on other operands, starting `shift` further along its loops."""
        origin = [at + (shift or {}).get(loop, 0) for loop, at in enumerate(self.origin)]
        return structured(self.maps, self.body, operands, origin)

    def window(self, operand: int, parts: Mapping[int, tuple[Size, Size]]) -> Window:
        """What an operand's map reaches when some loops are cut to (offset, size)."""
        offsets = [parts.get(loop, (0, 0))[0] for loop in range(self.maps.rank)]
        last = [parts.get(loop, (0, extent))[1] - 1 for loop, extent in enumerate(self.extents)]
        spans = [
            (ix.at_point(result, offsets) - ix.constant_of(result), ix.at_point(result, last) + 1)
            if loops_in(result) & parts.keys()
            else (0, size)
            for result, size in zip(self.maps.maps[operand], self.operands[operand].shape)
        ]
        return window([at for at, _ in spans], [size for _, size in spans])

    def tiles(self, operands: Sequence[Term], parts: Mapping[int, tuple[Size, Size]]) -> list[Term]:
        return [
            extract_slice(operand, self.window(number, parts)) if self.maps.loops_of(number) & parts.keys() else operand
            for number, operand in enumerate(operands)
        ]

    def cut(self, operands: Sequence[Term], parts: Mapping[int, tuple[Size, Size]]) -> Term:
        """The op on one tile of `operands`."""
        return self.on(self.tiles(operands, parts), {loop: at for loop, (at, _) in parts.items()})

    def guard(self, loops: Collection[int]) -> Cond:
        """An op with an empty loop promises nothing about its windows, so they could not be sliced."""
        return not windowed(self.maps, loops) or ix.all_of(extent >= 1 for extent in self.extents)


def any_op(
    maps: Maps,
    name: str = "",
    ignores: Sequence[int] = (),
    dtypes: Sequence[str] | None = None,
    units: Collection[int] = (),
    tensors: Collection[int] = (),
    positions: bool = True,
) -> AnyOp:
    """`units` are loops of size 1. An input without axes is a variable of any type, unless it is in `tensors`."""
    extents = tuple(1 if loop in units else size for loop, size in enumerate(sizes(f"{name}n", maps.rank)))
    dtypes = dtypes or [f"?{name}T{number}" for number in range(len(maps.maps))]
    operands = []
    for number, dims in enumerate(maps.dims):
        own = sizes(f"{name}w{number}_", len(dims))
        shape = [own[axis] if loop is None else extents[loop] for axis, loop in enumerate(dims)]
        shaped = dims or number >= maps.inputs or number in tensors
        label = f"{name}x{number}"
        operands.append(tensor(label, shape, dtypes[number]) if shaped else scalar(label, dtypes[number]))
    body = any_body(f"{name}f", dtypes, maps.outputs, maps.rank * positions, ignores)
    origin = sizes(f"{name}o", maps.rank, None) if positions else (0,) * maps.rank
    return AnyOp(maps, body, tuple(operands), extents, origin)


def loops_in(result: Size) -> set[int]:
    return {atom.parts[0] for atom in ix.leaves(result)}


def windowed(maps: Maps, loops: Collection[int]) -> list[Size]:
    """The map results that mix one of these loops with something else."""
    return [r for results in maps.maps for r in results if ix.dim_of(r) is None and not loops_in(r).isdisjoint(loops)]


def is_rising(result: Size) -> bool:
    """A sum of loops with positive factors: shifting the loops then shifts the result."""
    return ix.constant_of(result) >= 0 and all(atom.kind == "dim" and f > 0 for atom, f in ix.parts_of(result))


def can_cut(maps: Maps, loops: Collection[int]) -> bool:
    return all(map(is_rising, windowed(maps, loops)))


def is_contraction(term: Term) -> bool:
    """A reduction in which some input's elements are used again and again, as in a matmul or a convolution."""
    if term.op is not STRUCTURED or not term.attrs.maps.reductions:
        return False
    maps = access_maps(term.attrs)
    reduced = [maps.loops_of(n) for n in range(maps.inputs) if not maps.loops_of(n).isdisjoint(maps.reductions)]
    return any(len(loops) < maps.rank for loops in reduced)


def overwritten(term: Term) -> tuple[int, ...]:
    """The outputs whose old contents the op neither reads nor keeps."""
    maps = term.attrs.maps
    unread = (number for number in range(maps.inputs, len(maps.maps)) if number not in term.attrs.body.used)
    return () if maps.reductions else tuple(unread)


def spelled(text: str) -> Maps:
    """Maps from einsum letters; loops are numbered in alphabetical order."""
    inputs, outputs = (side.split(",") if side else [] for side in text.split("->"))
    letters = sorted(set(text) - set(",->."))
    maps = [projection([letters.index(c) for c in word.strip(".")]) for word in (*inputs, *outputs)]
    return maps_of(maps, len(outputs))


def _convolution(stride: int) -> Maps:
    n, h, w, f, r, s, c = projection(range(7))
    return maps_of([(n, h * stride + r, w * stride + s, c), (r, s, c, f), (n, h, w, f)])


def _pooling() -> Maps:
    n, h, w, c, r, s = projection(range(6))
    return maps_of([(n, h * 2 + r, w * 2 + s, c), (r, s), (n, h, w, c)])


def pointwise(rank: int, inputs: int) -> Maps:
    return maps_of([projection(range(rank))] * (inputs + 1))


CONTRACTIONS = tuple(
    map(
        spelled, ("ac,cb->ab", "ac,bc->ab", "ca,cb->ab", "abd,adc->abc", "abd,acd->abc", "ab,b->a", "b,ba->a", "a,a->.")
    )
)
REDUCTIONS = tuple(map(spelled, ("ab->a", "ab->b", "a->.", "abc->ab", "abcd->abc", "ab,ab->a,a")))
WINDOWS = (_convolution(1), _convolution(2), _pooling())
PARALLEL = (
    *(pointwise(rank, inputs) for rank in (2, 1, 3, 4) for inputs in (1, 0, 2)),
    *map(spelled, ("ba->ab", "ab,b->ab", "b,ab->ab", "ab,a->ab", "b->ab", "a->ab", ".->ab", "acb->abc")),
)
NAMED = (*CONTRACTIONS, *REDUCTIONS, *PARALLEL, *WINDOWS)
# What `split-reduction` makes of a matmul and of a row sum.
SPLIT = tuple(map(spelled, ("acd,cdb->abd", "acd,bcd->abd", "abc->ac")))
