"""Lookups in a table: one load where the lanes read a row or all read one element, and else one for each lane."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from eqsat_tensor.codegen.llvm.builder import Register, bits_of, constant, constants, i64
from eqsat_tensor.codegen.llvm.context import Lowerer, Lowering
from eqsat_tensor.codegen.llvm.views import View, from_stored, stored_as
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Op, Term
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.ops.addressing import known_inside, paces, reads_row
from eqsat_tensor.ops.lookups import LENIENT, TABLE, WRAPPED, Lookup


class _TableAccess:
    """One lookup, for one register. `inside` says of each axis whether its index is known to be in range."""

    def __init__(self, context: Lowerer, view: View, modes: Sequence[str], inside: Sequence[bool], live: int) -> None:
        self.context, self.builder, self.view, self.live = context, context.builder, view, live
        self.modes, self.inside, self.stored = modes, inside, stored_as(view.dtype)

    def _all_live(self, truths: Register) -> Register:
        b, width = self.builder, truths.width
        if width == 1:
            return truths
        # A spare lane may be poison, which `or` would pass on to the branch, and `select` does not.
        spare = constants([constant("i1", lane >= self.live) for lane in range(width)])
        return b.call("i1", f"llvm.vector.reduce.and.{truths.suffix}", b.select(spare, spare, truths))

    def locate(self, indices: Sequence[Register]) -> tuple[Register, list[Register]]:
        """Checks the indices. Gives each lane's offset, and the conditions under which it may load from there."""
        b, view, width = self.builder, self.view, indices[0].width
        offset, conditions = constant("i64", 0, width), []
        for axis, at in enumerate(indices):
            size, stride = (b.splat(self.context.indexes.size(n[axis]), width) for n in (view.shape, view.strides))
            if self.modes[axis] == WRAPPED:
                at = b.select(b.compare("slt", at, 0), b.binary("add", at, size), at)
            if self.modes[axis] != LENIENT and not self.inside[axis]:
                limit = b.splat(self.context.indexes.size(ix.maximum(view.shape[axis], 1)), width)
                whole = Shaped("tensor", view.shape, view.dtype)
                b.require(
                    self._all_live(b.compare("ult", at, limit)), f"an index is out of range for axis {axis} of {whole}"
                )
            if not self.inside[axis] and (self.modes[axis] == LENIENT or ix.bounds(view.shape[axis])[0] < 1):
                conditions.append(b.compare("ult", at, size))
            offset = b.binary("add", offset, b.binary("mul", at, stride))
        return offset, conditions

    def _all(self, conditions: Sequence[Register]) -> Register:
        return functools.reduce(functools.partial(self.builder.binary, "and"), conditions)

    def scattered(self, indices: Sequence[Register]) -> Register:
        """A lane that is out of range loads a constant zero instead, which needs no branch."""
        b, (offsets, conditions) = self.builder, self.locate(indices)
        allowed, loaded = self._all(conditions) if conditions else constant("i1", 1), []
        for lane in range(self.live):
            address = b.offset(self.view.pointer, self.stored, b.lane(offsets, lane))
            loaded.append(b.load(self.stored, b.select(b.lane(allowed, lane), address, self.context.zeros())))
        return from_stored(b, b.assemble(loaded, offsets.width), self.view.dtype)

    def row(self, first: Sequence[Register], axis: int, width: int) -> Register:
        """The elements from the point `first` on, along an axis that is adjacent in memory."""
        b = self.builder
        last = [b.binary("add", at, self.live - 1) if own == axis else at for own, at in enumerate(first)]
        (offset, starts), (_, ends) = self.locate(first), self.locate(last)
        address = b.offset(self.view.pointer, self.stored, offset)
        lanes = constants([constant("i1", lane < self.live) for lane in range(width)])

        def masked(mask: Register) -> list[Register]:
            zeros, alignment = constant(self.stored, 0, width), constant("i32", bits_of(self.stored) // 8)
            name = f"llvm.masked.load.{zeros.suffix}.p0"
            return [b.call(self.stored, name, address, alignment, mask, zeros, width=width)]

        def whole() -> list[Register]:
            return [b.load(self.stored, address, width)] if self.live == width else masked(lanes)

        def partly() -> list[Register]:
            point = [b.splat(at, width) for at in first]
            point[axis] = b.binary("add", point[axis], constants([i64(lane) for lane in range(width)]))
            return masked(self._all([lanes, *self.locate(point)[1]]))

        (loaded,) = b.branch(self._all(starts + ends), whole, partly) if starts else whole()
        return from_stored(b, loaded, self.view.dtype)


class Lookups:
    """Those in the body of one structured op."""

    def __init__(self, context: Lowerer, term: Term) -> None:
        self.context, self.term = context, term

    def read(self, step: Term[Lookup], indices: Sequence[Register], loop: int | None = None, live: int = 1) -> Register:
        """The lanes of `indices` run along `loop`, and the first `live` of them matter."""
        b, width = self.context.builder, indices[0].width
        view: View = self.context.value(self.term.args[step.args[0].attrs.operand])
        access = functools.partial(_TableAccess, self.context, view, step.attrs.modes, known_inside(self.term, step))
        moves = paces(self.term.attrs.maps, step, loop if live > 1 else None)
        if all(pace == 0 for pace in moves):
            return b.splat(access(1).scattered([b.lane(at, 0) for at in indices]), width)
        if reads_row(moves) and view.strides[moves.index(1)] == 1:
            return access(live).row([b.lane(at, 0) for at in indices], moves.index(1), width)
        return access(live).scattered(indices)


HANDLERS: dict[Op, Lowering] = {TABLE: lambda context, term: [context.value(term.args[0])]}
