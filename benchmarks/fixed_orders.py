"""A conventional pipeline made of the shipped rules: one pass for each family, in a fixed order, and then vectors.

A pass simplifies with its family to a fixed point, and then rewrites forward once wherever it can. It asks no cost.
"""

import itertools
import math

from eqsat_tensor.cost.models import price
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir.rebuild import Rebuilder
from eqsat_tensor.ir.structured import STRUCTURED, extents
from eqsat_tensor.ir.term import walk
from eqsat_tensor.rules import FAMILIES, branches, packing, padding, peeling, reductions, vectors
from eqsat_tensor.search.groups import users_in
from eqsat_tensor.search.outlining import is_initializer, on_tensors
from eqsat_tensor.search.steps import Steps, each_op

PASSES = {"pad": "padding", "split": "branches", "tile": "tiling", "peel": "peeling", "fold": "slices"}
MOST_LANES = 512


class _Once(Rebuilder):
    """Rewrites each term with the first of the directions that fires on it, leaves first."""

    def __init__(self, rewriter, directions):
        super().__init__()
        self.rewriter, self.directions = rewriter, directions

    def build(self, old, args, attrs, scope):
        term = super().build(old, args, attrs, scope)
        results = (result for each in self.directions for result in self.rewriter.results(each, term))
        return next(results, term)


class Pipelines:
    """Every order of the passes on one target. Orders that reach the same program share the work from there on."""

    def __init__(self, target):
        self.target, self.rewriter = target, Rewriter(target)
        self.steps = Steps(self.rewriter)
        lanes = target.vector_bytes // 4
        self.tiles = [(6, 2 * lanes), (4, 3 * lanes)]
        self._passed, self._finished = {}, {}

    def best(self, program, passes):
        """For each order, the cheaper of its programs over the tile sizes, as (cost, program)."""
        found = {}
        for order, tile in itertools.product(itertools.permutations(passes), self.tiles):
            root = program.root
            for name in order:
                root = self._pass(root, name, tile if name == "tile" else None)
            if root not in self._finished:
                final = program.with_root(self._vectorize(root))
                self._finished[root] = price(final, self.target), final
            found[order] = min(found.get(order, (math.inf,)), self._finished[root], key=lambda each: each[0])
        return found

    def _pass(self, root, name, tile):
        if (root, name, tile) not in self._passed:
            simplifying = [each for rule in FAMILIES[PASSES[name]] for each in rule.directions if not each.grows]
            result = self.rewriter.normalize(root, simplifying)
            if name == "tile":
                result = self._tile(result, *tile)
            elif name == "pad":
                result = _Once(self.rewriter, [padding.pad_to_bound, packing.unpack_whole_tiles])(result)
            elif name == "split":
                result = _Once(self.rewriter, [branches.add_fast_path])(result)
            elif name == "peel":
                result = self.steps.tidy(_Once(self.rewriter, [peeling.peel_remainder])(result))
            self._passed[root, name, tile] = result
        return self._passed[root, name, tile]

    def _tile(self, root, rows, columns):
        """Cuts each op down to a register tile, with its fill and any producers that it reads elementwise inside."""
        users = users_in(root)

        def cut(op, sizes):
            sizes = [(n, size) for n, size in sizes if not self.rewriter.holds(extents(op)[n] <= size, op.scope)]
            if not sizes:
                return op
            tiled = self.steps.tile(op, dict(sizes[:1]))
            body = walk([tiled.args[1]], lambda term: term.scope is tiled.attrs.scope)
            inner = [term for term in body if term.op is STRUCTURED][-1]
            return Rebuilder(op.scope, op.scope, {inner: cut(inner, sizes[1:])})(tiled)

        def change(old, op):
            fused = all(
                on_tensors(user) and (is_initializer(old) or not user.attrs.maps.reductions) for user in users[old]
            )
            loops = op.attrs.maps.dims[-1]
            sizes = [*[1] * len(loops), rows, columns][-len(loops) :]
            return op if fused or not on_tensors(op) else cut(op, list(zip(loops, sizes)))

        return each_op(root, change)

    def _vectorize(self, root):
        """Each op that is small enough goes to vectors, masked where a size varies; the others stay plain loops."""

        def to_vectors(_, op):
            sizes = {loop: extents(op)[loop] for loop in op.attrs.maps.parallel}
            bounds = {loop: self.rewriter.upper_bound(size, op.scope) for loop, size in sizes.items()}
            if not on_tensors(op) or None in bounds.values() or math.prod(bounds.values()) > MOST_LANES:
                return op
            masked = {loop: bound for loop, bound in bounds.items() if not isinstance(sizes[loop], int)}
            op = self.steps.attempt(reductions.relax_op, op, reductions.relax_use(op))
            direction = vectors.mask_op if masked else vectors.vectorize_op
            return self.steps.attempt(direction, op, vectors.vectorize_use(op, masked, False))

        def roll(_, op):
            return op if on_tensors(op) else self.steps.roll(op, dict.fromkeys(op.attrs.maps.reductions, 1))

        forwarded = self.rewriter.normalize(each_op(root, to_vectors), [vectors.forward_write])
        return self.steps.narrow(each_op(forwarded, roll))
