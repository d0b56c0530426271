"""The launches that a choice of e-nodes stands for: nested parallel loops are one grid, around one block's work."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.egraph.rewriter import Normalizer
from eqsat_tensor.egraph.schedules.members import LoopNode, Member, OpNode
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import ROOT, Range, inside
from eqsat_tensor.ir.term import Term, remake, walk
from eqsat_tensor.ops import control
from eqsat_tensor.ops.control import LOOP, TUPLE, bundle, unbundle
from eqsat_tensor.ops.leaves import empty
from eqsat_tensor.ops.slices import extract_slice, insert_slice
from eqsat_tensor.ops.transfers import READ, WRITE, mask_of
from eqsat_tensor.programs.rule import Direction
from eqsat_tensor.programs.tiles import Span, one_tile, part_of
from eqsat_tensor.rules import hoisting, pads, slices, vectors
from eqsat_tensor.search.building import BodyFunction, unbound
from eqsat_tensor.search.gpu_tuning import Tuner
from eqsat_tensor.search.kernels import Chosen, Terms, inline
from eqsat_tensor.targets import GpuTarget


def is_grid(member: Member) -> bool:
    return type(member) is LoopNode and member.order == "forall"


def is_block(member: Member) -> bool:
    """Whether an e-node is work for one block: it writes vectors, or it is a serial loop."""
    if type(member) is LoopNode:
        return member.order == "for" and member.kind != "Pad"
    return type(member) is OpNode and member.op in (WRITE, TUPLE)


def is_tensor(terms: Terms, eclass: int) -> bool:
    return getattr(terms.schedules.types[eclass], "kind", "") == "tensor"


class _Level(NamedTuple):
    """One of a parallel loop's bodies, with the range that it covers."""

    loop: LoopNode
    range: Range
    length: Size
    body: int

    def span(self, variable: Size) -> Span:
        start, stop, step = self.range
        at = start if self.range.trips == 1 else variable
        is_whole = self.loop.kind != "Mask" and self.length == step
        return Span(at, step if is_whole else ix.minimum(step, stop - at))


class Launches:
    """As `Chosen`, for a GPU. Outside the launches, tensors are in memory; within one, they stay in registers."""

    def __init__(self, terms: Terms, choose: Callable[[int], Member], memo: dict[Any, Term]) -> None:
        self.terms, self.choose = terms, choose
        self.in_block = Chosen(terms, choose, memo)
        self._built: dict[int, Term] = {}

    def __call__(self, eclass: int) -> Term:
        with inside(ROOT):
            return self._in_memory(eclass)

    def _in_memory(self, eclass: int) -> Term:
        if eclass not in self._built:
            member = self.choose(eclass)
            if type(member) is LoopNode and is_grid(member):
                self._built[eclass] = self._grid(member)
            elif is_block(member):
                self._built[eclass] = self._one_block(eclass)
            else:
                self._built[eclass] = self.terms.build(
                    eclass, member, self._in_memory, partial(self._body, self._in_memory)
                )
        return self._built[eclass]

    def _body(self, build: Callable[[int], Term], eclass: int) -> BodyFunction:
        with inside(ROOT):
            term = build(eclass)
        return BodyFunction(self.terms.names(walk([term])), partial(inline, term))

    def _run(self, eclass: int, values: Mapping[Any, Term], sizes: dict[Any, Size], parts: list[Term]) -> Term:
        """A class of a block, on the values of its parameters' names."""
        body = self._body(self.in_block, eclass)
        names = body.names.items()
        return body.run(
            {p: values[name] if name in values else unbound(name, p, sizes, parts) for p, name in names}, sizes
        )

    def _paths(self, loop: LoopNode) -> Iterator[tuple[_Level, ...]]:
        """A peeled loop leads to one launch for each of its parts."""
        split = loop.extent - loop.extent % loop.step if loop.kind == "Peel" else loop.extent
        for ends, (length, body) in zip(((0, split), (split, loop.extent)), loop.bodies):
            level, inner = _Level(loop, Range(*ends, loop.step), length, body), self.choose(body)
            if type(inner) is LoopNode and is_grid(inner) and inner.axis != loop.axis and self._updates_in_place(inner):
                yield from ((level, *rest) for rest in self._paths(inner))
            else:
                yield (level,)

    def _updates_in_place(self, loop: LoopNode) -> bool:
        return all(self.terms.parameter(bind.operand) for bind in loop.binds if bind.result)

    def _grid(self, loop: LoopNode) -> Term:
        values = {bind.name: self._in_memory(bind.operand) for bind in loop.binds}
        results = bundle([values[bind.name] for bind in _carried(loop)])
        for path in self._paths(loop):
            levels = sorted(path, key=lambda level: level.loop.axis)
            axes = list(zip(*([bind.axis for bind in _carried(level.loop)] for level in levels)))

            def body(*variables: Any, path: Any = path, levels: Any = levels, axes: Any = axes) -> Term:
                spans = {level: level.span(variable) for level, variable in zip(levels, variables)}
                return one_tile(
                    variables[-1], axes, [*spans.values()], lambda _, parts: self._tile(path, spans, values, parts)
                )

            results = control.loop([level.range for level in levels], results, body, "forall")
        return results

    def _tile(
        self, path: Sequence[_Level], spans: Mapping[_Level, Span], values: Mapping[Any, Term], parts: list[Term]
    ) -> Term:
        """One block's work. Each loop slices its operands, which the loop around it has given their parameters."""
        sizes: dict[Any, Size] = {}

        def known(size: Size) -> Size:
            return ix.substitute(size, lambda atom: sizes.get(atom, ix.from_atom(atom)))  # type: ignore[no-any-return]

        for level in path:
            loop, (at, length), given = level.loop, spans[level], dict[Any, Term]()
            for bind in loop.binds:
                if bind.result:
                    given[bind.name] = parts[bind.result - 1]
                    continue
                whole = values[bind.name] if level is path[0] else self._run(bind.operand, values, sizes, [])
                if bind.axis >= 0:
                    size = whole.shape[bind.axis] + (length - loop.extent) * bind.pace if bind.pace > 0 else 1
                    whole = extract_slice(whole, part_of(whole, [bind.axis], [Span(bind.start(at), size)]))
                given[bind.name] = whole
            sizes |= {moved.atom: known(start) + at for moved, start in loop.moves}  # type: ignore[union-attr]
            sizes |= {} if isinstance(level.length, int) else {level.length.atom: length}
            values = given
        return self._run(path[-1].body, values, sizes, parts)

    def _one_block(self, eclass: int) -> Term:
        """Vector code that no parallel loop holds is a grid of one block."""
        tensors: dict[Term, Term] = {}

        def operand(child: int) -> Term:
            if not is_tensor(self.terms, child):
                return build(child)
            tensors[self.terms.stand_in(child)] = self._in_memory(child)
            return self.terms.stand_in(child)

        def build(each: int) -> Term:
            member = self.choose(each)
            inner = build if type(member) is OpNode and member.op is TUPLE else operand
            return self.terms.build(each, member, inner, partial(self._body, self.in_block))

        work = build(eclass)

        def body(_: Size, results: Term) -> Term:
            pairs = zip(unbundle(inline(work, tensors, {})), unbundle(results))
            return bundle([insert_slice(part, whole, part_of(whole, [], [])) for part, whole in pairs])

        return control.loop([Range(0, 1)], bundle([empty(each.type) for each in unbundle(work)]), body, "forall")


def _carried(loop: LoopNode) -> list[Any]:
    return sorted((bind for bind in loop.binds if bind.result), key=lambda bind: bind.result)


def finished(terms: Terms, body: Term) -> Term:
    """Values that a block hands from loop to loop stay in registers, what no step changes is loaded once,
    two pads are one copy, and launches are tuned.

    A launch that the device cannot hold is a `ShapeError`.
    """
    rewriter = terms.ops.rewriter
    assert isinstance(rewriter.target, GpuTarget)
    body = _Joiner(rewriter, [vectors.forward_write, pads.merge_pads, slices.fold_slices, hoisting.hoist_values])(body)
    return Tuner(Frame(terms.kernel(body)).enter(body), rewriter.target)(body)


class _Joiner(Normalizer):
    def rewrite(self, direction: Direction, old: Term, term: Term) -> Term | None:
        if direction is slices.fold_slices and term.scope is not ROOT:  # in a launch, slices are only addresses
            return None
        if direction is hoisting.hoist_values:  # only out of a block's own steps, and only if there is one
            is_step = term.scope is not ROOT and term.attrs.scope.kind == "for"
            hoisted = super().rewrite(direction, old, term) if is_step else None
            return hoisted if hoisted is not None and hoisted.op is LOOP else None
        if term.op is READ and term.args[0].op is WRITE:
            own, earlier = mask_of(term), mask_of(term.args[0])
            if own is not None and earlier is not None and own.attrs == earlier.attrs:  # made again in an inner loop
                term = remake(term, [*term.args[:2], earlier])
        return super().rewrite(direction, old, term)
