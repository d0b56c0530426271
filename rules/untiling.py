"""Turning tiles back into the ops that they were cut from, so that those can be tiled anew.

A nest is undone from the inside out, one loop at a time, whichever loop its slices are taken in.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Index, Size
from eqsat_tensor.ir.scope import Range, Scope
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import FLOAT_BITS, Shaped, Tuple
from eqsat_tensor.ops.control import IF, LOOP, Loop, bundle, carried_by, if_, loop, unbundle
from eqsat_tensor.ops.leaves import input_
from eqsat_tensor.ops.slices import EXTRACT_SLICE, INSERT_SLICE, Window, extract_slice, insert_slice
from eqsat_tensor.ops.structured import STRUCTURED, Structured, extents
from eqsat_tensor.programs.rule import (
    BIT_EXACT,
    REORDERED,
    Params,
    RuleContext,
    Sees,
    Statement,
    Suggestion,
    pattern,
    schema,
)
from eqsat_tensor.rules import tiles
from eqsat_tensor.rules.branches import CHOICE
from eqsat_tensor.rules.patterns import CONTRACTIONS, REDUCTIONS, pointwise, sizes
from eqsat_tensor.rules.peeling import any_ranges, runs
from eqsat_tensor.rules.tiles import Description, Extent, Loops, NotATile, TileNode
from eqsat_tensor.rules.windows import defined, is_dense

# For each result, the axes that its insert drops; None where the op works on all that is carried.
Inserts = tuple[tuple[int, ...], ...] | None


class Nest(NamedTuple):
    """The loop around a tile. A `counted` range numbers the tiles; the others step through the elements.

    `branch` says where the tile is skipped by a condition that no iteration changes: `around` the inserts or `under`
    them. With `guarded`, the op runs only if the loop would have.
    """

    kind: str
    counted: tuple[bool, ...]
    inserts: Inserts
    branch: str = ""
    guarded: bool = False


def _destination(nodes: Sequence[TileNode], inserts: Inserts) -> Term:
    root = nodes[-1]
    types = []
    for number, operand in enumerate(root.operands[root.maps.inputs :]):
        rank = len(root.maps.parallel) + (len(inserts[number]) if inserts else 0)
        types.append(Shaped("tensor", sizes(f"out{number}_n", rank), nodes[operand].dtype))
    return input_("initial", types[0] if len(types) == 1 else Tuple(tuple(types)))


def _places(root: TileNode, inserts: Inserts, spans: Sequence[Extent]) -> list[Window]:
    cuts = [tiles.cuts_of(root.maps, root.maps.inputs + n, root.loops) for n in range(root.maps.outputs)]
    return [tiles.placed(f"out{n}", cuts[n], dropped, spans) for n, dropped in enumerate(inserts or ())]


def _update(
    nodes: Sequence[TileNode],
    inserts: Inserts,
    spans: Sequence[Extent],
    state: Term,
    found: bool = True,
    **options: Any,
) -> Term:
    """One tile's work on the results so far. `source` is read in their place; a `condition` may skip the ops."""
    places, wholes = _places(nodes[-1], inserts, spans), unbundle(state)
    targets = [extract_slice(*each) for each in zip(unbundle(options.get("source", state)), places)] or wholes
    if "condition" in options:
        tile = if_(options["condition"], lambda: tiles.build(nodes, spans, targets), lambda: bundle(targets))
    else:
        tile = tiles.build(nodes, spans, targets, found)
    return bundle([insert_slice(*each) for each in zip(unbundle(tile), wholes, places)]) if inserts else tile


def _order(nodes: Sequence[TileNode], whole: Term) -> tuple[Cond, str]:
    """The guard under which the tiles reduce in the op's own order, and what the statement preserves."""
    root = nodes[-1]
    if root.combiner is not None:
        return True, REORDERED if root.dtype in FLOAT_BITS else BIT_EXACT
    op = [term for term in walk([whole]) if term.op is STRUCTURED][-1]
    return ix.all_of(extents(op)[each] == 1 for each in tiles.earlier_reductions(root.maps, root.loops)), BIT_EXACT


def _tiled_ops() -> Iterator[tuple[tuple[TileNode, ...], Nest]]:
    matmul = CONTRACTIONS[0]
    for maps in (matmul, REDUCTIONS[0], *(pointwise(rank, 1) for rank in (2, 1, 3, 4))):
        for number in range(maps.rank):
            inserts = None if number in maps.reductions else ((),)
            yield tiles.single_op(maps, (number,)), Nest("for", (False,), inserts)
    yield from ((tiles.single_op(matmul, (0, 1)), Nest("forall", (c, c), ((),))) for c in (False, True))


@schema("untile", _tiled_ops)
def untile(nodes: tuple[TileNode, ...], nest: Nest) -> Statement:
    """A loop that runs a structured op, and any ops that feed it, tile by tile is those ops on the whole."""
    rank, initial = len(nest.counted), _destination(nodes, nest.inserts)
    steps, totals = sizes("step", rank, 1), list[Size](sizes("total", rank, None))
    ranges, guard = any_ranges(rank), tiles.windows_are_filled(nodes)
    for axis, (start, stop, _) in enumerate(ranges):
        if nest.counted[axis]:
            ranges[axis] = Range(0, stop, 1)
            guard &= (totals[axis] <= stop * steps[axis]) & (totals[axis] > (stop - 1) * steps[axis])
        else:
            ranges[axis], totals[axis] = Range(start, stop, steps[axis]), stop - start

    def body(*given: Any) -> Term:
        offsets = [i * s if counted else i - r.start for i, s, r, counted in zip(given, steps, ranges, nest.counted)]
        spans = [(at, ix.minimum(step, total - at)) for at, step, total in zip(offsets, steps, totals)]
        if nest.branch == "around":
            return if_(CHOICE, lambda: _update(nodes, nest.inserts, spans, given[-1]), lambda: given[-1])
        options = {"condition": CHOICE} if nest.branch else {}
        return _update(nodes, nest.inserts, spans, given[-1], **options)

    def whole() -> Term:
        return _update(nodes, nest.inserts, [(0, total) for total in totals], initial, found=False)

    ordered, over = _order(nodes, whole())
    if nest.guarded:
        rhs = if_(runs(ranges) & (CHOICE if nest.branch else True), whole, lambda: initial)
    else:
        alone = sum(node.kind == "op" for node in nodes) == 1
        rhs, guard = whole(), guard & (runs(ranges) | (alone and defined(*walk([whole()]))))
    return Statement(loop(ranges, initial, body, nest.kind), rhs, guard & ordered, tiles.lemmas(nodes), over)


def _split(body: Term) -> tuple[Term, list[Term]]:
    """The value whose results a body inserts, and those inserts; or the body and none."""
    results = unbundle(body)
    if any(result.op is not INSERT_SLICE or not is_dense(result.attrs) for result in results):
        return body, []
    return bundle([result.args[0] for result in results]), results


def moving_axes(term: Term, variable: Index) -> Iterator[tuple[int, Size]]:
    """The axes, of a slice or of ops on slices, whose offsets depend on the variable; and those offsets."""
    if term.op in (EXTRACT_SLICE, INSERT_SLICE):
        offsets = (term.attrs.offsets[axis] for axis in term.attrs.kept)
        yield from ((axis, at) for axis, at in enumerate(offsets) if variable.atom in ix.leaves(at))
    elif term.op is STRUCTURED and term.kind == "tensor":
        kept = term.attrs.maps.dims[-1]
        yield from ((kept.index(number), at) for number, at in moving_loops(term, variable, False) if number in kept)


def moving_loops(op: Term, variable: Index, deep: bool = True) -> Iterator[tuple[int, Size]]:
    for operand, dims in zip(op.args, op.attrs.maps.dims):
        if deep or operand.op is EXTRACT_SLICE:
            yield from ((dims[axis], at) for axis, at in moving_axes(operand, variable) if dims[axis] is not None)


def _at(size: Size, variable: Index, value: int) -> Size:
    result: Size = ix.substitute(size, lambda atom: value if atom is variable.atom else ix.from_atom(atom))
    return result


def _total(size: Size, variable: Index, step: Size) -> Size | None:
    """The length that `size`, a `min` with what is left of it, counts down from."""
    if variable.atom not in ix.leaves(size + variable * step):
        return size + variable * step
    inner = (part for atom, _ in ix.parts_of(size) if atom.kind in ("min", "max") for part in atom.parts)
    return next((total for part in inner if (total := _total(part, variable, step)) is not None), None)


def _directions(scope: Scope, op: Term, inserts: list[Term]) -> tuple[Loops, tuple[bool, ...], dict[str, Size]]:
    maps, loops, counted, given = op.attrs.maps, [], [], dict[str, Size]()
    for axis, variable in enumerate(scope.variables):
        moving = [(maps.dims[-1][n], at) for insert in inserts[-1:] for n, at in moving_axes(insert, variable)]
        if not moving and scope.kind == "for":
            moving = [each for each in moving_loops(op, variable) if each[0] in maps.reductions][:1]
        if len(moving) != 1 or moving[0][0] in loops:
            raise NotATile
        number, offset = moving[0]
        step = _at(offset, variable, 1) - _at(offset, variable, 0)
        loops.append(number)
        counted.append(bool(step != 1))
        if counted[-1]:
            total = _total(extents(op)[number], variable, step)
            given |= {f"step{axis}": step, f"total{axis}": step * scope.ranges[axis].stop if total is None else total}
    return tuple(loops), tuple(counted), given


def _targets(op: Term, inserts: list[Term], wholes: list[Term]) -> list[Term | None]:
    """For each result, the slice that is taken where its insert goes."""
    if not inserts:
        return list(wholes)
    near = walk([op], lambda term: term.op in (STRUCTURED, EXTRACT_SLICE) and term.scope.within(wholes[0].scope))
    taken = {term.args[0]: term for term in near if term.op is EXTRACT_SLICE}
    return [taken.get(whole) for whole in wholes]


def _accumulates(nodes: Sequence[TileNode]) -> bool:
    """A reduction's tiles must hand the accumulator on, and use it for nothing else."""
    root = nodes[-1]
    reads = [n for node in nodes if node.kind == "op" for n in node.operands if nodes[n].kind == "target"]
    return root.loops[0] not in root.maps.reductions or reads == list(root.operands[root.maps.inputs :])


def _untilings(term: Term[Loop], context: RuleContext) -> Iterator[Suggestion]:
    scope, body, state, branch = term.attrs.scope, term.args[1], carried_by(term), ""
    if body.op is IF and body.args[1] is state:
        body, branch = body.args[0], "around"
    op, inserts = _split(body)
    if op.op is IF and not branch:
        op, branch = op.args[0], "under"
    if op.op is not STRUCTURED or op.args[-1].kind != "tensor":
        return
    loops, counted, given = _directions(scope, op, inserts)
    tile = Description(op, loops, _targets(op, inserts, unbundle(state)), lambda value: not value.scope.within(scope))
    nodes, given = tuple(tile.nodes), given | tile.given
    # Several accumulators that each stay on one slice are hoisted first.
    if _accumulates(nodes) and not (inserts[1:] and loops[0] in op.attrs.maps.reductions):
        nest = Nest(scope.kind, counted, tuple(insert.attrs.dropped for insert in inserts) or None, branch)
        if not branch:
            yield Suggestion((nodes, nest), given)
        if branch or not context.holds(runs(scope.ranges), term.scope):
            yield Suggestion((nodes, nest._replace(guarded=True)), given)


@untile.forward(LOOP)
def untile_loop(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    """A loop that is mapped to a GPU is kept, unless the target will tile the op anew."""
    if not term.notes or context.target.kind != "generic":
        with contextlib.suppress(NotATile):
            yield from _untilings(term, context)


_ON_SLICE = pattern(STRUCTURED, {0: EXTRACT_SLICE})


def _adjacent_tiles() -> Iterator[Params]:
    for nodes, nest in _tiled_ops():
        if nest.kind == "for":
            yield nodes, nest.inserts, False


@schema("join-tiles", _adjacent_tiles)
def join_tiles(nodes: tuple[TileNode, ...], inserts: Inserts, from_start: bool) -> Statement:
    """Two adjacent tiles are one. With `from_start`, the second reads the results as they were before the first."""
    initial, (first, second) = _destination(nodes, inserts), sizes("length", 2, 1)
    middle = _update(nodes, inserts, [(0, first)], initial)
    both = _update(nodes, inserts, [(first, second)], middle, source=initial if from_start else middle)
    whole = _update(nodes, inserts, [(0, first + second)], initial, found=False)
    ordered, over = _order(nodes, whole)
    return Statement(both, whole, tiles.windows_are_filled(nodes) & ordered, tiles.lemmas(nodes), over)


@schema("join-guarded-tiles", lambda: [each[:2] for each in _adjacent_tiles() if each[1] is not None])
def join_guarded_tiles(nodes: tuple[TileNode, ...], inserts: Inserts) -> Statement:
    """Two adjacent tiles are one, if each is skipped only where it is empty or the other is skipped too."""
    initial, (first, second) = _destination(nodes, inserts), sizes("length", 2)
    early, late = (choice != 0 for choice in sizes("choice", 2))

    def tile(condition: Cond, span: Extent, state: Term, found: bool = True) -> Term:
        return if_(condition, lambda: _update(nodes, inserts, [span], state, found), lambda: state)

    both = tile(late, (first, second), tile(early, (0, first), initial))
    whole = tile(early | late, (0, first + second), initial, found=False)
    ordered, over = _order(nodes, whole)
    guard = tiles.windows_are_filled(nodes) & ordered
    for mine, other, length in ((early, late, first), (late, early, second)):
        guard &= (mine & (length >= 1)) | (ix.negate(mine) & ((length == 0) | ix.negate(other)))
    return Statement(both, whole, guard, tiles.lemmas(nodes), over)


def _alike(a: Term, b: Term) -> bool:
    return a.op is b.op is STRUCTURED and a.attrs[:2] == b.attrs[:2] and a.kind == "tensor"


def _follows(first: Term, second: Term) -> list[int]:
    """The axes along which one slice, or insert, starts where the other ends."""
    if first.op is not second.op or first.op not in (EXTRACT_SLICE, INSERT_SLICE):
        return []
    a, b = first.attrs, second.attrs
    if a.dropped != b.dropped or len(a.sizes) != len(b.sizes) or sum(bool(x != y) for x, y in zip(a[0], b[0])) != 1:
        return []
    return [n for n, axis in enumerate(a.kept) if a.offsets[axis] + a.sizes[axis] == b.offsets[axis]]


@join_tiles.forward(pattern(INSERT_SLICE, {0: STRUCTURED, 1: pattern(INSERT_SLICE, {0: STRUCTURED})}), sees=Sees.TERMS)
def join_inserted(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    op, middle = term.args
    for axis in _follows(middle, term) if _alike(op, middle.args[0]) else ():
        for source in (middle, middle.args[1]):
            (target,) = _targets(op, [term], [source])
            if target is not None or source is not middle:
                with contextlib.suppress(NotATile):
                    tile = Description(op, (op.attrs.maps.dims[-1][axis],), [target], lambda _: True)
                    from_start = target is not None and source is not middle
                    yield Suggestion((tuple(tile.nodes), (term.attrs.dropped,), from_start), tile.given)


@join_tiles.forward(*(pattern(STRUCTURED, {0: EXTRACT_SLICE, at: _ON_SLICE}) for at in (1, 2)), sees=Sees.TERMS)
def join_accumulated(term: Term[Structured], _: RuleContext) -> Iterator[Suggestion]:
    maps, first = term.attrs.maps, term.args[-1]
    for axis in _follows(first.args[0], term.args[0]) if maps.reductions and _alike(term, first) else ():
        if maps.dims[0][axis] in maps.reductions:
            with contextlib.suppress(NotATile):
                tile = Description(term, (maps.dims[0][axis],), [first], lambda _: True)
                yield Suggestion((tuple(tile.nodes), None, False), tile.given)


@join_guarded_tiles.forward(pattern(IF, {1: IF}))
def join_guarded(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    middle = term.args[1]
    first, (op, inserts) = _split(middle.args[0])[0], _split(term.args[0])
    pairs = zip(first.args, op.args, op.attrs.maps.dims) if _alike(op, first) else ()
    for number in dict.fromkeys(dims[axis] for a, b, dims in pairs for axis in _follows(a, b)):
        with contextlib.suppress(NotATile):
            tile = Description(
                op, (number,), _targets(op, inserts, [middle]), lambda value: not value.scope.within(op.scope)
            )
            if number is not None and _accumulates(tile.nodes):
                yield Suggestion(
                    (tuple(tile.nodes), tuple(insert.attrs.dropped for insert in inserts) or None), tile.given
                )


RULES = [untile, join_tiles, join_guarded_tiles]
