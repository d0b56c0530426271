"""Steps that recipes share. Each composes proved rules on one closed term, and raises `Stuck` if one will not apply."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.control import LOOP
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.rebuild import Rebuilder
from eqsat_tensor.ir.rule import Direction, Use
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.shapes import UNPACK
from eqsat_tensor.ir.structured import STRUCTURED, extents
from eqsat_tensor.ir.term import Term
from eqsat_tensor.rules import fusion, padding, panels, peeling, reductions, slices, tiling, vectors
from eqsat_tensor.rules.patterns import can_cut
from eqsat_tensor.search.outlining import on_tensors, ops_of


class Stuck(Exception):
    """A recipe cannot go on; the message says which rule refused and why."""


class _Each(Rebuilder):
    def __init__(self, change: Callable[[Term, Term], Term], scope: Scope) -> None:
        super().__init__(scope, scope)
        self.change_op = change

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        return self.change_op(old, term) if term.op is STRUCTURED else term


def each_op(root: Term, change: Callable[[Term, Term], Term]) -> Term:
    """`change(op as it was, op on its new operands)` for each structured op in the root's scope or deeper."""
    return _Each(change, root.scope)(root)


def follow_loops(root: Term, loops: dict[int, Any]) -> dict[Term, dict[int, Any]]:
    """For each op of a kernel, which of its loops are these loops of the root, with the values given for them."""
    found = {root: dict(loops)}
    for op in reversed(ops_of(root)):
        for operand, dims in zip(op.args, op.attrs.maps.dims):
            if operand.op is STRUCTURED:
                theirs = zip(operand.attrs.maps.dims[-1], dims)
                found.setdefault(operand, {}).update({own: found[op][d] for own, d in theirs if d in found[op]})
    return found


class Steps:
    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter = rewriter

    def apply(self, direction: Direction, term: Term, use: Use | None) -> Term:
        result = None if use is None else self.rewriter.apply(direction, term, use)
        if result is None:
            raise Stuck(
                self.rewriter.last_failure if use else f"{direction.name} does not apply to this op's maps or body"
            )
        return result

    def attempt(self, direction: Direction, term: Term, use: Use | None) -> Term:
        result = None if use is None else self.rewriter.apply(direction, term, use)
        return term if result is None else result

    def with_epilogue(self, root: Term) -> Term:
        """Ends a reduction in a copy, so that tiling moves the producer of its initial value into the tiles too."""
        if root.kind == "tensor" and root.attrs.maps.reductions and root.args[-1].op is STRUCTURED and root.ndim:
            return self.attempt(fusion.add_copy, root, fusion.copy_use(root))
        return root

    def tile(self, root: Term, sizes: dict[int, Size], parallel: bool = False, fuse: bool = True) -> Term:
        """One loop as `for`, or parallel loops as one `forall`. With `fuse`, producers move into the tiles."""
        maps = root.attrs.maps
        if not can_cut(maps, sizes):
            raise Stuck("an indexing map does not shift with its loop, so the op cannot be tiled by slicing")
        if parallel:
            tiled = self.apply(tiling.tile_forall, root, tiling.tile_parallel_use(root, sizes))
        else:
            ((loop, size),) = sizes.items()
            tiled = self.apply(tiling.tile_loop, root, tiling.tile_use(root, loop, size))
        if not fuse or not any(arg.op in (STRUCTURED, UNPACK) for arg in root.args):
            return tiled
        return self.rewriter.normalize(
            tiled,
            [tiling.push_slice, tiling.narrow_empty, panels.narrow_unpack, panels.thin_tiles, panels.unpack_one_tile],
        )

    def peel(self, loop: Term, axis: int = 0) -> Term:
        """Whole steps and then the remainder, without the loops that run once or never."""
        scope = loop.attrs.scope
        peeled = self.apply(peeling.peel_remainder, loop, Use((scope.kind, len(scope.ranges), axis)))
        return self.tidy(peeled)

    def tidy(self, term: Term) -> Term:
        return self.rewriter.normalize(term, [peeling.drop_empty_loop, peeling.inline_one_trip], term.scope)

    def pad(self, root: Term, multiples: dict[int, Size]) -> Term:
        """Pads some of the root's loops to multiples, and the same loops of its producers. Gives a slice."""
        wanted = follow_loops(root, multiples)

        def change(old: Term, op: Term) -> Term:
            sizes = extents(op)
            grown = {loop: ix.round_up(sizes[loop], multiple) for loop, multiple in wanted[old].items()}
            return (
                self.apply(padding.pad_operands, op, padding.pad_use(op, grown, self.rewriter.exact)) if grown else op
            )

        return each_op(root, change)

    def vectorize(self, root: Term, lanes: Callable[[Term], dict[int, Size]]) -> Term:
        """Every op on vectors, handed on in registers, and masked along the loops that `lanes(op)` gives lengths."""

        def change(old: Term, op: Term) -> Term:
            if not on_tensors(op):
                return op
            masked, relaxed = lanes(old), reductions.relax_use(op)
            op = self.attempt(reductions.relax_op, op, relaxed)
            direction = vectors.mask_op if masked else vectors.vectorize_op
            return self.apply(direction, op, vectors.vectorize_use(op, masked, self.rewriter.exact))

        return self.rewriter.normalize(each_op(root, change), [vectors.forward_write, fusion.drop_copy], root.scope)

    def roll(self, op: Term, steps: dict[int, Size], peel: bool = False) -> Term:
        """Tiles reductions of an op on vectors, outermost first, so that loops carry its accumulator."""
        pending = [
            loop for loop in sorted(steps) if not self.rewriter.holds(extents(op)[loop] <= steps[loop], op.scope)
        ]
        if not pending:
            return op
        loop, size = pending[0], steps[pending[0]]
        tiled = self.tile(op, {loop: size}, fuse=False)
        if peel and not self.rewriter.holds(extents(op)[loop] % size == 0, op.scope):
            tiled = self.peel(tiled)
        rest = {other: steps[other] for other in pending[1:]}
        if not rest:
            return tiled
        assert tiled.op is LOOP
        inner = self.roll(tiled.args[1], rest, peel)
        return Rebuilder(op.scope, op.scope, {tiled.args[1]: inner})(tiled)

    def narrow(self, root: Term) -> Term:
        """Folds the slices that `roll` took of vectors into their producers, down to the reads."""
        directions = [tiling.unwindow, slices.fold_slices, vectors.narrow_read, vectors.narrow_mask]
        return self.rewriter.normalize(root, [*directions, tiling.push_slice, tiling.narrow_empty], root.scope)
