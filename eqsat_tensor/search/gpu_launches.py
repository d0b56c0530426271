"""Turning a group and a plan into launches. Every step is a proved rule; this only chooses their order and sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eqsat_tensor.codegen.triton.launch import STAGES, WARPS
from eqsat_tensor.egraph.instantiation import Simplifier
from eqsat_tensor.egraph.rewriter import Normalizer, Rewriter
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.control import GET, TUPLE
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.rule import Direction, Use
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.shapes import COLLAPSE
from eqsat_tensor.ir.slices import EXTRACT_SLICE, INSERT_SLICE
from eqsat_tensor.ir.structured import STRUCTURED, extents
from eqsat_tensor.ir.term import Term, remake, with_notes
from eqsat_tensor.ir.transfers import READ, WRITE, mask_of
from eqsat_tensor.rules import padding, peeling, reduction_forms, slices, tiling, vectors
from eqsat_tensor.search.gpu_groups import Group, Member
from eqsat_tensor.search.gpu_plans import Plan
from eqsat_tensor.search.steps import Steps, Stuck

_NARROWING = [
    slices.fold_slices,
    vectors.narrow_read,
    vectors.narrow_mask,
    tiling.push_slice,
    tiling.unwindow,
    tiling.narrow_empty,
]


def rebuilt(group: Group, change: Callable[[Member, Term], Term]) -> Term:
    """The root, with `change` applied to each member after its producers."""
    members, done = {member.term: member for member in group.members[::-1]}, dict[Term, Term]()

    def visit(term: Term) -> Term:
        if term in members and term not in done:
            done[term] = change(members[term], remake(term, map(visit, term.args)))
        return done.get(term, term)

    return visit(group.root)


def _whole_steps(size: Size, step: int) -> Size:
    """A constant where one step is always enough, since no loop would then cut a vector down to a constant size."""
    return step if ix.bounds(size)[1] <= step else ix.round_up(size, step)


def padded(group: Group, multiples: dict[int, int], steps: Steps) -> Term:
    """A corner of the same group on padded operands. Each member takes its producers' padded results as they are."""

    def change(member: Member, term: Term) -> Term:
        sizes = {n: (group.extents[loop], multiples.get(loop, 1)) for n, loop in enumerate(member.loops)}
        grown = {n: _whole_steps(*pair) for n, pair in sizes.items() if (pair[0] % pair[1] == 0) is not True}
        return (
            steps.apply(padding.pad_operands, term, padding.pad_use(term, grown, steps.rewriter.exact))
            if grown
            else term
        )

    return rebuilt(group, change)


def core_of(term: Term) -> Term:
    """The op under the slices and tuples that padding and a unit loop leave around it."""
    while term.op in (EXTRACT_SLICE, COLLAPSE, TUPLE, GET):
        term = term.args[0]
    return term


def around(outer: Term, old: Term, new: Term) -> Term:
    """`outer`, which is a few ops on `old`, with `new` in its place."""
    return new if outer is old else remake(outer, [around(arg, old, new) for arg in outer.args])


def _settled(loop: Term) -> Term:
    """The loop with each variable that takes a single value spelled as that value, which makes remainders static."""
    scope = loop.attrs.scope
    once = {variable.atom: span.start for variable, span in zip(scope.variables, scope.ranges) if span.trips == 1}
    return remake(loop, [loop.args[0], Simplifier(scope, scope, atoms=once)(loop.args[1])]) if once else loop


class _Sinker(Normalizer):
    """Moves slices towards the loads, through the ops that `may_enter` admits."""

    def __init__(self, rewriter: Rewriter, scope: Scope, may_enter: Callable[[Term], bool]) -> None:
        super().__init__(rewriter, _NARROWING, scope)
        self.may_enter = may_enter

    def rewrite(self, direction: Direction, old: Term, term: Term) -> Term | None:
        if direction is tiling.push_slice and not (term.args[0].op is STRUCTURED and self.may_enter(term.args[0])):
            return None
        if direction is tiling.unwindow and term.args[-1].kind != "vector":
            return None
        return super().rewrite(direction, old, term)


class LaunchBuilder:
    """`strides` gives the serial step of each reduction, by its op's maps and its loop."""

    def __init__(self, group: Group, plan: Plan, strides: dict[Any, int], steps: Steps) -> None:
        self.group, self.plan, self.strides = group, plan, strides
        self.apply, self.attempt, self.rewriter = steps.apply, steps.attempt, steps.rewriter
        self._written: dict[tuple[Term, tuple[Size, ...]], Term] = {}

    def build(self) -> Term:
        root, members = self.group.root, self.group.terms
        tiles: dict[int, Size] = {loop: self.plan.tile[loop] for loop in self.group.grid}
        loop = self.apply(tiling.tile_forall, root, tiling.tile_parallel_use(root, tiles))
        loop = self._sunk(loop, members.__contains__)
        return self._peeled(loop, 0) if self.plan.edges == "peel" else self._in_body(_settled(loop), self._tile)

    def _sunk(self, loop: Term, may_enter: Callable[[Term], bool]) -> Term:
        return remake(loop, [loop.args[0], _Sinker(self.rewriter, loop.attrs.scope, may_enter)(loop.args[1])])

    def _peel(self, loop: Term, axis: int) -> Term | None:
        start, stop, size = loop.attrs.scope.ranges[axis]
        if self.rewriter.holds(((stop - start) % size == 0) | (stop - start < size), loop.scope):
            return None
        use = Use((loop.attrs.scope.kind, len(loop.attrs.scope.ranges), axis))
        return self.apply(peeling.peel_remainder, loop, use)

    def _peeled(self, loop: Term, axis: int) -> Term:
        if axis == len(loop.attrs.scope.ranges):
            return self._in_body(_settled(loop), self._tile)
        rest = self._peel(loop, axis)
        if rest is None:
            return self._peeled(loop, axis + 1)
        return self._peeled(remake(rest, [self._peeled(rest.args[0], axis + 1), rest.args[1]]), axis + 1)

    def _in_body(self, loop: Term, change: Callable[[Term], Term]) -> Term:
        """The loop, with the op whose tiles it inserts changed."""
        body = loop.args[1]
        op = body
        while op.op in (TUPLE, GET, INSERT_SLICE):
            op = op.args[0]
        if op.op is not STRUCTURED:
            raise Stuck("the tile is no longer one op")
        new = change(op)

        def put(term: Term) -> Term:
            if term is op:
                return new
            return remake(term, map(put, term.args) if term.op is TUPLE else [put(term.args[0]), *term.args[1:]])

        return remake(loop, [loop.args[0], put(body)])

    def _tile(self, op: Term, serial: Sequence[int] | None = None) -> Term:
        """One block's work: loops over what does not fit in a vector, around the vector ops."""
        tile, sizes = self.plan.tile, extents(op)
        serial = sorted(self.group.serial) if serial is None else serial
        for number, loop in enumerate(serial):
            if (sizes[loop] <= tile[loop]) is not True:
                inner = self.apply(tiling.tile_loop, op, tiling.tile_use(op, loop, tile[loop]))
                inner = self._sunk(inner, lambda term: term.scope.within(op.scope) and not term.attrs.maps.reductions)
                return self._in_body(inner, lambda part, rest=serial[number + 1 :]: self._tile(part, rest))  # type: ignore[misc]
        return self._vectorized(op, [self._lanes(sizes[loop], tile[loop]) for loop in op.attrs.maps.dims[-1]])

    def _lanes(self, size: Size, tile: int) -> Size:
        """A peeled remainder of known size gets a vector of just that size."""
        return size if self.plan.edges == "peel" and isinstance(size, int) else tile

    def _vectorized(self, op: Term, shape: Sequence[Size]) -> Term:
        """The op as a write of a vector of this shape."""
        key = (op, tuple(shape))
        if key not in self._written:
            maps, sizes = op.attrs.maps, extents(op)
            lanes = dict(zip(maps.dims[-1], shape))
            for loop in maps.reductions:
                size, each = sizes[loop], self.strides[maps, loop]
                lanes[loop] = size if self.plan.edges == "peel" and isinstance(size, int) else _whole_steps(size, each)
            longer = {loop: size for loop, size in lanes.items() if size != sizes[loop]}
            use = vectors.vectorize_use(op, longer, self.rewriter.exact)
            written = self.apply(vectors.mask_op if longer else vectors.vectorize_op, op, use)
            writes = list(written.args) if written.op is TUPLE else [written]
            vector = core_of(writes[0].args[0])
            forwarded = remake(vector, map(self._forwarded, vector.args))
            if written.op is WRITE:
                forwarded = self._without_fillers(remake(written, [forwarded, *written.args[1:]])).args[0]
            lowered = self._stepped(forwarded, maps.reductions)
            writes = [remake(write, [around(write.args[0], vector, lowered), *write.args[1:]]) for write in writes]
            self._written[key] = remake(written, writes) if written.op is TUPLE else writes[0]
        return self._written[key]

    def _without_fillers(self, write: Term) -> Term:
        """Forwarding fills the lanes that a mask turned off, which is needless where the write drops them too."""
        op, mask = write.args[0], mask_of(write)
        maps = op.attrs.maps.maps
        for number, operand in enumerate(() if op.attrs.body.can_fault else op.args):
            if operand.op is STRUCTURED and operand.args[0] is mask and maps[number] == maps[-1]:
                write = self.attempt(reduction_forms.drop_filler, write, Use((op.attrs.maps, number)))
        return write

    def _forwarded(self, read: Term) -> Term:
        """A read of a tile that this block computes becomes the vector itself."""
        source = read.args[0] if read.op is READ else None
        if source is None or source.op is not STRUCTURED or not source.scope.depth > self.group.root.scope.depth:
            return read
        written = self._vectorized(source, read.shape)
        assert written.op is WRITE
        forwarded = self.rewriter.first(vectors.forward_write, remake(read, [written, *read.args[1:]]))
        if forwarded is None:
            raise Stuck(self.rewriter.last_failure)
        return forwarded

    def _stepped(self, op: Term, loops: Sequence[int], maps: Any = None) -> Term:
        """A vector op with serial loops over its reductions, outermost first. They carry the accumulator."""
        maps = maps or op.attrs.maps
        if not loops:
            return _Sinker(self.rewriter, op.scope, lambda term: False)(op) if not op.attrs.maps.projections else op
        size = self.strides[maps, loops[0]]
        if (extents(op)[loops[0]] <= size) is True:
            return self._stepped(op, loops[1:], maps)
        outer = [loop for loop in op.attrs.maps.reductions if loop < loops[0]]
        in_order = all(extents(op)[loop] == 1 for loop in outer)
        use = Use((op.attrs.maps, loops[0], in_order), {f"tile{loops[0]}": size})
        loop = self.apply(tiling.tile_loop, op, use)
        parts = [loop] if self.plan.edges != "peel" or (rest := self._peel(loop, 0)) is None else [rest.args[0], rest]
        total = loop.args[0]
        for part in parts:
            part = self._sunk(_settled(part), lambda term: term.kind == "vector" and not term.attrs.maps.reductions)
            total = remake(part, [total, self._stepped(part.args[1], loops[1:], maps)])
        return total


def with_launch_notes(loop: Term, warps: int, stages: int) -> Term:
    rank = len(loop.attrs.scope.ranges)
    axes = ["y", "x"][-rank:] if rank <= 2 else [f"linear_dim_{axis}" for axis in reversed(range(rank))]
    mapping = f"[{', '.join(f'#gpu.block<{axis}>' for axis in axes)}]"
    notes = {WARPS: f"{warps} : i64", STAGES: f"{stages} : i64"}
    return with_notes(loop, notes | ({"mapping": mapping} if rank <= 10 else {}))
