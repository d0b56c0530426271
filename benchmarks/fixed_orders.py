"""A conventional pipeline made of the shipped rules: one pass for each family, in a fixed order, and then vectors.

A pass simplifies with its family to a fixed point, and then rewrites forward once wherever it can. It asks no cost.
"""

import itertools
import math
from collections import defaultdict

from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.schedules.roles import INITIALIZER, kind_of
from eqsat_tensor.ir.term import users_in, walk
from eqsat_tensor.ops.packing import UNPACK
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import Suggestion
from eqsat_tensor.rules import (
    FAMILIES,
    branches,
    fusion,
    packing,
    padding,
    panels,
    peeling,
    reductions,
    slices,
    tiling,
    vectors,
)
from eqsat_tensor.rules.patterns import overwritten
from eqsat_tensor.search.regions import on_tensors

PASSES = {"pad": "padding", "split": "branches", "tile": "tiling", "peel": "peeling", "fold": "slices"}
_USERS = "user's rules"  # one more pass
_MOST_LANES = 512  # elements of the largest result that is held in vectors
_INTO_PRODUCERS = [tiling.push_slice, tiling.narrow_empty]
_INTO_UNPACKS = [panels.narrow_unpack, panels.thin_tiles, panels.unpack_one_tile]
_INTO_READS = [tiling.unwindow, slices.fold_slices, vectors.narrow_read, vectors.narrow_mask]


class _Each(Rebuilder):
    """Replaces each term, leaves first, by `change(the term as it was, the term on its new operands)`."""

    def __init__(self, change):
        super().__init__()
        self.change_term = change

    def build(self, old, args, attrs, scope):
        return self.change_term(old, super().build(old, args, attrs, scope))


class Pipelines:
    """Every order of the passes on one target. Orders that reach the same program share the work from there on."""

    def __init__(self, target, rules=()):
        self.rewriter = Rewriter(target)
        self.users = [each for rule in rules for each in rule.directions]
        lanes = target.vector_bytes // 4
        self.tiles = [(6, 2 * lanes), (4, 3 * lanes)]
        self._passed, self._finished = {}, {}

    def programs(self, program, passes):
        """For each order, its distinct programs: with each register tile, and a user's rules at each place in it."""
        found = defaultdict(dict)
        for order, tile in itertools.product(itertools.permutations([*passes, _USERS]), self.tiles):
            root = program.root
            for name in order:
                root = self._pass(root, name, tile if name == "tile" else None)
            if root not in self._finished:
                self._finished[root] = program.with_root(self._vectorize(root))
            found[tuple(name for name in order if name != _USERS)][self._finished[root]] = None
        return {order: list(programs) for order, programs in found.items()}

    def _pass(self, root, name, tile):
        if (root, name, tile) not in self._passed:
            family = () if name == _USERS else FAMILIES[PASSES[name]]
            result = self.rewriter.normalize(root, [d for rule in family for d in rule.directions if not d.grows])
            if name == "tile":
                result = self._tile(result, *tile)
            elif name == "pad":
                result = self._once(result, [padding.pad_to_bound, packing.unpack_whole_tiles])
            elif name == "split":
                result = self._once(result, [branches.add_fast_path])
            elif name == "peel":
                result = self._once(result, [peeling.peel_remainder])
                result = self.rewriter.normalize(result, [peeling.drop_empty_loop, peeling.inline_one_trip])
            elif name == _USERS:
                result = self._once(result, self.users, self._into_empty)
            self._passed[root, name, tile] = result
        return self._passed[root, name, tile]

    def _once(self, root, directions, seen_as=lambda term: term):
        """Rewrites each term with the first of the directions that fires on it."""

        def change(_, term):
            return next((found for each in directions for found in self.rewriter.results(each, seen_as(term))), term)

        return _Each(change)(root)

    def _into_empty(self, term):
        """A user writes `x + y`, which overwrites an empty tensor, but a tile overwrites a part of the result."""
        for operand in overwritten(term) if on_tensors(term) else ():
            term = self._attempt(fusion.drop_overwritten, term, Suggestion((term.attrs.maps, operand)))
        return term

    def _attempt(self, direction, term, use):
        result = None if use is None else self.rewriter.apply(direction, term, use)
        return term if result is None else result

    def _cut(self, op, sizes, inside):
        """One `for` for each (loop, size) that is longer than its size, outermost first, each simplified `inside`."""
        sizes = [(n, size) for n, size in sizes if not self.rewriter.holds(extents(op)[n] <= size, op.scope)]
        if not sizes:
            return op
        tiled = self.rewriter.apply(tiling.tile_loop, op, tiling.tile_suggestion(op, *sizes[0]))
        if tiled is None:
            raise ValueError(f"a fixed order cannot tile an op: {self.rewriter.last_failure}")
        if any(arg.op in (STRUCTURED, UNPACK) for arg in op.args):
            tiled = self.rewriter.normalize(tiled, inside)
        body = walk([tiled.args[1]], lambda term: term.scope is tiled.attrs.scope)
        inner = [term for term in body if term.op is STRUCTURED][-1]
        return Rebuilder(op.scope, op.scope, {inner: self._cut(inner, sizes[1:], inside)})(tiled)

    def _tile(self, root, rows, columns):
        """Cuts each op down to a register tile, with its fill and any producers that it reads elementwise inside."""
        users = users_in(root)

        def change(old, op):
            if not on_tensors(op):
                return op
            is_fill = kind_of(op.attrs) == INITIALIZER and old.args[-1].op is not STRUCTURED
            if all(on_tensors(user) and (is_fill or not user.attrs.maps.reductions) for user in users[old]):
                return op
            loops = op.attrs.maps.dims[-1]
            sizes = [*[1] * len(loops), rows, columns][-len(loops) :]
            return self._cut(op, zip(loops, sizes), [*_INTO_PRODUCERS, *_INTO_UNPACKS])

        return _Each(change)(root)

    def _vectorize(self, root):
        """Each op that is small enough goes to vectors, masked where a size varies; the others stay plain loops."""

        def to_vectors(_, op):
            if not on_tensors(op):
                return op
            sizes = {loop: extents(op)[loop] for loop in op.attrs.maps.parallel}
            bounds = {loop: self.rewriter.upper_bound(size, op.scope) for loop, size in sizes.items()}
            if None in bounds.values() or math.prod(bounds.values()) > _MOST_LANES:
                return op
            masked = {loop: bound for loop, bound in bounds.items() if not isinstance(sizes[loop], int)}
            op = self._attempt(reductions.relax_op, op, reductions.relax_suggestion(op))
            direction = vectors.mask_op if masked else vectors.vectorize_op
            return self._attempt(direction, op, vectors.vectorize_suggestion(op, masked, False))

        def roll(_, op):
            """A loop for each reduction of an op on vectors, which carries its accumulator."""
            if op.op is not STRUCTURED or on_tensors(op):
                return op
            return self._cut(op, [(loop, 1) for loop in sorted(op.attrs.maps.reductions)], [])

        forwarded = self.rewriter.normalize(_Each(to_vectors)(root), [vectors.forward_write])
        return self.rewriter.normalize(_Each(roll)(forwarded), [*_INTO_READS, *_INTO_PRODUCERS])
