"""The work on one tile as a pattern: a few structured ops on slices, which can be rebuilt for any offset and size.

A tile moves along one or more *directions*. `describe` reads the pattern off a term; `build` writes it out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.ops.body import Body, position, trace
from eqsat_tensor.ops.holes import call_body, splat
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, empty
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.ops.slices import EXTRACT_SLICE, Window, extract_slice, window
from eqsat_tensor.ops.structured import STRUCTURED, Maps, Structured, extents, maps_of, projection, structured
from eqsat_tensor.programs.rule import Lemma
from eqsat_tensor.rules.patterns import can_cut, scalar, sizes, tensor
from eqsat_tensor.rules.windows import is_dense

_MOST_NODES = 24
Loops: TypeAlias = tuple[int | None, ...]
Extent: TypeAlias = tuple[Size, Size]


class Cut(NamedTuple):
    """How far one axis moves for a step in each direction. A `window` is longer or shorter than the tile."""

    factors: tuple[int, ...]
    window: bool = False


class TileNode(NamedTuple):
    """`kind` is op, slice, empty, splat, whole or scalar; or `target`, the tile of result `operands[0]` so far.

    An op runs its loop `loops[n]` in direction `n`. `combiner` is set for one whose reduction is reordered: the scalar
    op's name, and whether the accumulator comes first.
    """

    kind: str
    dtype: str
    cuts: tuple[Cut, ...] = ()
    dropped: tuple[int, ...] = ()
    operands: tuple[int, ...] = ()
    maps: Any = None
    loops: Loops = ()
    positions: tuple[int, ...] = ()
    combiner: tuple[str, bool] | None = None
    can_fault: bool = False


def cuts_of(maps: Maps, operand: int, loops: Loops) -> tuple[Cut, ...]:
    found = []
    for result, plain in zip(maps.maps[operand], maps.dims[operand]):
        factors = {atom.parts[0]: factor for atom, factor in ix.parts_of(result) if atom.kind == "dim"}
        moves = tuple(factors.get(loop, 0) for loop in loops)
        found.append(Cut(moves, plain is None and any(moves)))
    return tuple(found)


def moves(cuts: Sequence[Cut]) -> bool:
    return any(any(cut.factors) for cut in cuts)


def earlier_reductions(maps: Maps, loops: Loops) -> list[int]:
    """The reductions that a tile must not run, if it is to keep the op's order."""
    return [other for other in maps.reductions if loops[0] in maps.reductions and other < (loops[0] or 0)]


class NotATile(Exception):
    pass


class Description:
    """Reads a tile. `targets` are the results' tiles so far, and `fixed` tells the values that all tiles share."""

    def __init__(
        self, root: Term[Structured], loops: Loops, targets: Sequence[Term | None], fixed: Callable[[Term], bool]
    ) -> None:
        self.nodes: list[TileNode] = []
        self.given: dict[str, Size] = {}
        self._targets, self._fixed = targets, fixed
        self._numbers: dict[tuple[Term, tuple[Cut, ...]], int] = {}
        self._lengths = [extents(root)[loop or 0] for loop in loops]
        self._dtypes: dict[str, str] = {}
        self._depth = 0
        combiner = None
        if any(extents(root)[loop] != 1 for loop in earlier_reductions(root.attrs.maps, loops)):
            body = root.attrs.body
            if not body.combiners or body.positions or root.kind == "tuple":
                raise NotATile
            combiner = body.combiners[0][0], body.results[0].args[1] is body.combiners[0][1]
            self._dtypes[root.dtype] = root.dtype
        self.nodes.append(self._op(root, loops)._replace(combiner=combiner))

    def _dtype(self, term: Term) -> str:
        return self._dtypes.setdefault(term.dtype, f"?T{len(self._dtypes)}")

    def _op(self, term: Term[Structured], loops: Loops) -> TileNode:
        maps, self._depth = term.attrs.maps, self._depth + 1
        if self._depth > _MOST_NODES or not can_cut(maps, [loop for loop in loops if loop is not None]):
            raise NotATile
        operands = tuple(self._operand(arg, cuts_of(maps, n, loops)) for n, arg in enumerate(term.args))
        asked, faults = tuple(sorted(term.attrs.body.positions)), term.attrs.body.can_fault
        return TileNode("op", self._dtype(term.args[-1]), (), (), operands, maps, loops, asked, can_fault=faults)

    def _operand(self, term: Term, cuts: tuple[Cut, ...]) -> int:
        if (term, cuts) not in self._numbers:
            node = self._node(term, cuts)
            number = self._numbers[term, cuts] = len(self.nodes)
            self.nodes.append(node)
            for axis, cut in enumerate(cuts):
                if cut.window:
                    reach = sum(factor * length for factor, length in zip(cut.factors, self._lengths))
                    self.given[f"t{number}_extra{axis}"] = term.shape[axis] - reach
        return self._numbers[term, cuts]

    def _node(self, term: Term, cuts: tuple[Cut, ...]) -> TileNode:
        dtype = self._dtype(term)
        if term in self._targets:
            return TileNode("target", dtype, cuts, operands=(self._targets.index(term),))
        if not moves(cuts) and self._fixed(term):
            return TileNode("scalar" if term.kind == "scalar" else "whole", dtype, cuts)
        if term.op is EXTRACT_SLICE and self._fixed(term.args[0]) and is_dense(term.attrs):
            return TileNode("slice", dtype, cuts, term.attrs.dropped)
        if term.op is EMPTY and term.kind == "tensor":
            return TileNode("empty", dtype, cuts)
        if term.op is CONSTANT and not term.attrs.value.array.ndim:
            return TileNode("splat", dtype, cuts)
        if term.op is not STRUCTURED or any(cut.window for cut in cuts):
            raise NotATile
        along = [[axis for axis, cut in enumerate(cuts) if cut.factors[n]] for n in range(len(self._lengths))]
        if any(len(axes) > 1 for axes in along):
            raise NotATile
        return self._op(term, tuple(term.attrs.maps.dims[-1][axes[0]] if axes else None for axes in along))


def placed(name: str, cuts: Sequence[Cut], dropped: Sequence[int], spans: Sequence[Extent]) -> Window:
    """The window of a tile that has come `offset` far, and is `size` long, in each direction."""
    rank, remaining = len(cuts) + len(dropped), iter(enumerate(cuts))
    offsets: list[Size] = list(sizes(f"{name}_at", rank, None))
    lengths: list[Size] = [1] * rank
    for place in range(rank):
        if place not in dropped:
            axis, cut = next(remaining)
            offsets[place] += sum(factor * at for factor, (at, _) in zip(cut.factors, spans))
            lengths[place] = sum(factor * size for factor, (_, size) in zip(cut.factors, spans))
            if cut.window or not any(cut.factors):
                lengths[place] += ix.symbol(f"{name}_{'extra' if cut.window else 'size'}{axis}", None)
    return window(offsets, lengths, None, dropped)


def windows_are_filled(nodes: Sequence[TileNode]) -> Cond:
    """An empty window may lie anywhere, so it would say nothing of where the whole one lies."""
    return ix.all_of(
        sum(cut.factors) + ix.symbol(f"t{number}_extra{axis}", None) >= 1
        for number, node in enumerate(nodes)
        for axis, cut in enumerate(node.cuts)
        if cut.window
    )


def _body(name: str, node: TileNode, dtypes: list[str]) -> Body:
    def results(*items: Term) -> list[Term]:
        if node.combiner is None:
            return call_body(name, dtypes[node.maps.inputs :], items, [position(loop) for loop in node.positions])
        pair = items[-1], call_body(name, dtypes[-1:], items[:-1], [])[0]
        return [arith(node.combiner[0], *(pair if node.combiner[1] else pair[::-1]))]

    return trace(dtypes, results)


def lemmas(nodes: Sequence[TileNode]) -> tuple[Lemma, ...]:
    """That the bodies which cannot fault do not, which spares the proof from finding the tile of each element."""
    safe = ((number, node) for number, node in enumerate(nodes) if node.kind == "op" and not node.can_fault)
    bodies = (_body(f"t{number}", node, [nodes[n].dtype for n in node.operands]) for number, node in safe)
    return tuple(Lemma(result) for body in bodies for result in body.results)


def build(nodes: Sequence[TileNode], spans: Sequence[Extent], targets: Sequence[Term], found: bool = True) -> Term:
    """The tile's last op. Unless it is to be `found`, a splat is a fill, whose sizes need not be static."""
    terms: list[Term] = []
    for number, node in enumerate(nodes):
        name = f"t{number}"
        where = placed(name, node.cuts, node.dropped, spans)
        type_ = Shaped("tensor", where.shape, node.dtype)
        if node.kind == "op":
            operands, origin = [terms[n] for n in node.operands], list[Size](sizes(f"{name}_o", node.maps.rank, None))
            for loop, (at, _) in zip(node.loops, spans):
                if loop is not None:
                    origin[loop] += at
            term = structured(node.maps, _body(name, node, [each.dtype for each in operands]), operands, origin)
        elif node.kind == "slice":
            term = extract_slice(tensor(name, sizes(f"{name}_n", len(where.sizes)), node.dtype), where)
        elif node.kind == "whole":
            term = tensor(name, sizes(f"{name}_n", len(node.cuts)), node.dtype)
        elif node.kind == "splat":
            value = scalar(name, node.dtype)
            term = splat(value, type_) if found else _filled(value, type_)
        elif node.kind == "target":
            term = targets[node.operands[0]]
        else:
            term = scalar(name, node.dtype) if node.kind == "scalar" else empty(type_)
        terms.append(term)
    return terms[-1]


def _filled(value: Term, type_: Shaped) -> Term:
    return structured(maps_of([(), projection(range(len(type_.shape)))]), lambda item, _: item, [value, empty(type_)])


def single_op(maps: Maps, loops: Loops) -> tuple[TileNode, ...]:
    """The description of one op on slices of its operands, all of one element type."""
    nodes = []
    for operand in range(len(maps.maps)):
        cuts = cuts_of(maps, operand, loops)
        if operand >= maps.inputs:
            nodes.append(TileNode("target", "?T0", cuts, operands=(operand - maps.inputs,)))
        else:
            nodes.append(TileNode("slice" if moves(cuts) else "whole", "?T0", cuts))
    return (*nodes, TileNode("op", "?T0", operands=tuple(range(len(nodes))), maps=maps, loops=loops))
