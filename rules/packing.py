"""Packs and unpacks that cancel, and the padding that gives them whole tiles."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, is_static
from eqsat_tensor.ops.leaves import scalar as number
from eqsat_tensor.ops.packing import PACK, UNPACK, Packing, pack, unpack
from eqsat_tensor.ops.slices import EXTRACT_SLICE, PAD, pad
from eqsat_tensor.programs.rule import RuleContext, Sees, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules.padding import bound_of, corner
from eqsat_tensor.rules.patterns import scalar, sizes, tensor
from eqsat_tensor.rules.windows import equal


class PackedLayout(NamedTuple):
    axes: tuple[int, ...]
    order: tuple[int, ...]

    @property
    def tiles(self) -> tuple[Size, ...]:
        return sizes("tile", len(self.axes), 1)

    def pack(self, x: Term, filled: bool) -> Term:
        return pack(x, self.axes, self.tiles, self.order, scalar("filler") if filled else None)

    def unpack(self, x: Term, plain: tuple[Size, ...]) -> Term:
        return unpack(x, self.axes, self.tiles, plain, self.order)

    def packed(self) -> Term:
        return tensor("x", (*sizes("outer", len(self.order)), *self.tiles))


def _layout(term: Term[Packing]) -> PackedLayout:
    return PackedLayout(term.attrs.axes, term.attrs.order)


def _pack_params(term: Term) -> tuple[PackedLayout, bool]:
    return _layout(term), len(term.args) == 2


def _capacity(attrs: Packing | PackedLayout, tiles: tuple[Size, ...], packed: tuple[Size, ...]) -> tuple[Size, ...]:
    """The plain shape that fills every tile."""
    lengths = dict(zip(attrs.axes, tiles))
    return tuple(packed[attrs.order.index(axis)] * lengths.get(axis, 1) for axis in range(len(attrs.order)))


_LAYOUTS = [
    PackedLayout((0,), (0,)),
    PackedLayout((0, 1), (0, 1)),
    PackedLayout((0, 1), (1, 0)),
    PackedLayout((1, 0), (1, 0)),
]


def _layouts() -> list[tuple[PackedLayout, bool]]:
    layouts = (*_LAYOUTS, PackedLayout((2,), (0, 1, 2)), PackedLayout((3,), (0, 1, 2, 3)))
    return [(layout, flag) for layout in layouts for flag in (False, True)]


@schema("unpack-of-pack", _layouts)
def unpack_of_pack(layout: PackedLayout, filled: bool) -> Statement:
    """Unpacking what was packed, to its own shape, gives it back."""
    x = tensor("x", sizes("n", len(layout.order)))
    return Statement(layout.unpack(layout.pack(x, filled), x.shape), x)


cancel_pack = unpack_of_pack.matching(pattern(UNPACK, {0: PACK}), params=lambda term: _pack_params(term.args[0]))


@schema("pack-of-unpack", _layouts)
def pack_of_unpack(layout: PackedLayout, filled: bool) -> Statement:
    """Packing what was unpacked gives it back, if the unpack cut no tile short."""
    x = layout.packed()
    return Statement(layout.pack(layout.unpack(x, _capacity(layout, layout.tiles, x.shape)), filled), x)


cancel_unpack = pack_of_unpack.matching(pattern(PACK, {0: UNPACK}), params=_pack_params)


@schema("pack-of-pad", _layouts)
def pack_of_pad(layout: PackedLayout, filled: bool) -> Statement:
    """A pad that only completes the last tiles is the pack's own padding."""
    x, high = tensor("x", sizes("n", len(layout.order))), sizes("high", len(layout.order), None)
    padded, direct = layout.pack(pad(x, [0] * x.ndim, high, scalar("filler")), filled), layout.pack(x, True)
    return Statement(padded, direct, equal(padded.shape, direct.shape))


fold_pad_into_pack = pack_of_pad.matching(pattern(PACK, {0: PAD}), params=_pack_params)


@schema("pad-unpack", _layouts)
def pad_unpack(layout: PackedLayout, grows: bool) -> Statement:
    """An unpack writes whole tiles, and its result is sliced. With `grows`, a constant number of them."""
    x, rank = layout.packed(), len(layout.order)
    plain, source = sizes("n", rank), x
    high = [bound - size for bound, size in zip(sizes("bound", rank), x.shape)] if grows else []
    if grows:
        source = pad(x, [0] * x.ndim, [*high, *[0] * len(layout.axes)], scalar("filler"))
    whole = layout.unpack(source, _capacity(layout, layout.tiles, source.shape))
    before = layout.unpack(x, plain)
    counts = equal(before.attrs.packed_shape(plain), x.shape)
    return Statement(before, corner(whole, plain), counts & ix.all_of(amount >= 0 for amount in high))


@pad_unpack.forward(UNPACK, grows=True, sees=Sees.SIZES)
def unpack_whole_tiles(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    packed = term.args[0].shape
    if context.edges not in (None, "pad"):
        return
    if not context.holds(equal(_capacity(term.attrs, term.attrs.tiles, packed), term.shape), term.scope):
        yield Suggestion((_layout(term), False))
    if not is_static(packed[: term.ndim]) and term.dtype in BITS:
        bounds = {f"bound{axis}": bound_of(size, term, context) for axis, size in enumerate(packed[: term.ndim])}
        if None not in bounds.values():
            yield Suggestion((_layout(term), True), bounds | {"filler": number(0, term.dtype)})


@pad_unpack.backward(pattern(EXTRACT_SLICE, {0: UNPACK}), grows=True, shows=(PAD,))
def unpack_less(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    yield Suggestion((_layout(term.args[0]), False))
    if term.args[0].args[0].op is PAD:
        yield Suggestion((_layout(term.args[0]), True))


RULES = [unpack_of_pack, pack_of_unpack, pack_of_pad, pad_unpack]
