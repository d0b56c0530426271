"""The rules that pass a cut through an op to its operands, and put the op together again on their answers."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from eqsat_tensor.egraph.database import form, quoted
from eqsat_tensor.egraph.encoding import Spelled
from eqsat_tensor.egraph.provenance import Step
from eqsat_tensor.egraph.schedules import roles
from eqsat_tensor.egraph.schedules.printing import SchedulePrinter, axis_of, generic, ranges, variable
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Term, make
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.ops.leaves import EMPTY, input_
from eqsat_tensor.ops.packing import Packing, unpack
from eqsat_tensor.ops.structured import Structured, extents, structured
from eqsat_tensor.ops.transfers import read, transfer
from eqsat_tensor.rules import panels, repeats, tiling, vectors
from eqsat_tensor.rules.fusion import is_copy
from eqsat_tensor.rules.patterns import can_cut, overwritten, windowed

_IS_WHOLE = "(= c (Whole 0))"


def part(axis: int, extent: object, kinds: object, home: object, pace: object = 1, size: object = "s") -> str:
    """The pattern of a cut, with the columns that loops.egg describes."""
    return form("Part", axis, extent, size, "step", kinds, "summed", pace, home)


def _may_cut(printer: SchedulePrinter, op: Term[Structured], loop: int) -> list[str] | None:
    """The conditions of the statements behind a cut along a loop; None if they are not proved."""
    maps = op.attrs.maps
    uses = (sum(ix.dim(loop).atom in ix.leaves(result) for result in results) for results in maps.maps)
    if not can_cut(maps, [loop]) or max(uses) > 1:
        return None
    conditions = [f"(> l{each}_ 0)" for each in range(maps.rank) if windowed(maps, [loop])]
    conditions += ["(> step 0)"] * op.attrs.body.can_fault
    if loop in maps.reductions:
        earlier = [f"(= m{each}_ 1)" for each in maps.reductions if each < loop]
        free = earlier and op.args[-1].kind == "tensor" and printer.proved(tiling.tile, maps, loop, False)
        proved = free or printer.proved(tiling.tile, maps, loop, True)
        conditions += [] if free else earlier
    elif maps.outputs == 1:
        proved = printer.proved(tiling.slice_of_op, maps, maps.parallel if maps.projections else (loop,))
        proved = proved and (bool(overwritten(op)) or printer.proved(tiling.tile, maps, loop, True))
    else:
        proved = printer.proved(tiling.tile, maps, loop, True)
    return [*ranges(op) * bool(conditions), *conditions] if proved else None


def structured_op(printer: SchedulePrinter, op: Term[Structured], loop: int, suited: list[str]) -> None:
    """A slice of an op is the op on slices of its operands. `suited` are the conditions of a cut worth making."""
    maps, conditions, extent = op.attrs.maps, _may_cut(printer, op, loop), f"d{loop}_"
    if conditions is None:
        return
    axis, summed, given, cuts = axis_of(op, loop), roles.summed_operands(maps), {extents(op)[loop]: "s"}, []
    if not maps.reductions and not printer.stages.nests:  # a CPU computes what is broadcast once, on whole registers
        summed = [number for number in range(maps.inputs) if len(maps.loops_of(number)) < maps.rank]
    for number, (operand, results) in enumerate(zip(op.args, maps.maps)):
        home: object = max(0, number - maps.inputs + 1)
        home = "(max home (- 0 home))" if home and maps.outputs == 1 else home
        kinds, cut = "summed" if number in summed else "kinds", f"(Whole {home})"
        for at, (result, length) in enumerate(zip(results, operand.shape)):
            pace = dict(ix.parts_of(result)).get(ix.dim(loop).atom)  # type: ignore[arg-type]
            if pace and ix.dim_of(result) is None:  # a window ends the descent
                given[length], kinds = f"(Resized {length} {pace} {extent} s)", "-1"
            if pace:
                cut = part(at, length, kinds, home, pace, given[length])
        cuts.append(cut)
    moves = []
    if loop in op.attrs.body.positions:
        moved = given[op.attrs.origin[loop]] = f"(Moved o{loop}_ {form('vec-of', *extents(op))} {axis})"
        moves.append((f"(set-of (Move {moved} o{loop}_))", f"(set-of (Origin {moved}))"))
    asked = part(axis, extent, "kinds", "home", "pace")
    query = ["(enter e c)", f"(= c {asked})", printer.found(op)[0], *conditions, *suited]
    body = printer.spelled(op, given, [f"b{n}_" for n in range(len(cuts))])
    hand_on(printer, "slice-of-op", op, query, cuts, body, moves)


def remade(printer: SchedulePrinter, op: Term[Structured], loops: Sequence[int]) -> None:
    """Says where tiles along these loops may overlap: if the op, or the fill that it adds to, overwrites a blank."""
    maps, kinds = op.attrs.maps, ("for", "forall")[: 1 + printer.stages.parallel]
    if maps.outputs > 1 or printer.stages.nests or not printer.rewriter.allowed(tiling.push_slice):
        return
    axes = (axis_of(op, loop) for loop in loops)
    proved = [a for a in axes if all(printer.proved(tiling.overlap_tiles, len(maps.dims[-1]), a, k) for k in kinds)]
    start, actions = f"x{maps.inputs}_", [f"(remade e {axis})" for axis in proved]
    if overwritten(op):
        actions += ["(is-fill e)"] * (roles.kind_of(op.attrs) == roles.INITIALIZER)
    if actions:
        is_fresh = form("blank" if overwritten(op) else "is-fill", start)
        printer.declare("overlap-tiles/remade", [*printer.found(op), is_fresh], actions)


def recomputed(printer: SchedulePrinter, op: Term[Structured]) -> None:
    """A loop that needs all of an op may compute it in its body, where an inner loop can take it in parts."""
    operands = range(len(op.args))
    body = printer.spelled(op, None, [f"b{n}_" for n in operands])
    query = ["(want e c)", _IS_WHOLE, printer.found(op)[0]]
    hand_on(printer, "slice-of-op", op, query, ["c" for _ in operands], body)


def repeating_copy(printer: SchedulePrinter, op: Term[Structured]) -> None:
    """A loop that takes one item at a time moves on in the source only after so many steps."""
    found = repeats.repeated_axis(op.attrs.maps)
    if found is None or not is_copy(op) or not printer.proved(repeats.slice_of_repeats, op.attrs.maps):
        return
    (loop, at, times), one = found, "(Num 1)"
    plain = generic(structured(repeats.one_item(op.attrs.maps), op.attrs.body, op.args), {loop: 1})
    cuts = [
        part(at, op.args[0].shape[at], -1, 0, -times, one),
        part(loop, f"d{loop}_", "kinds", "(max home (- 0 home))", 1, one),
    ]
    asked = part(loop, f"d{loop}_", "kinds", "home", "pace", "s")
    query = ["(enter e c)", f"(= c {asked})", f"(= s {one})", "(= step 1)", printer.found(op)[0]]
    query += [f"(= d{loop}_ (Num n))", f"(= {op.args[0].shape[at]} (Num items))", f"(<= n (* items {times}))"]
    hand_on(printer, "slice-of-repeats", op, query, cuts, printer.spelled(plain, None, ["b0_", "b1_"]))
    printer.made(plain)


def hand_on(
    printer: SchedulePrinter,
    name: str,
    op: Term,
    query: list[str],
    cuts: list[str],
    body: Spelled,
    moves: Sequence[tuple[str, str]] = (),
) -> None:
    """One rule hands a cut on to the operands, and another puts their answers together.

    The first leaves all that the second needs in one row. Matching the op and the cut again beside each answer would
    be a join of a dozen tables, which took most of egglog's time. `moves` are the op's own binds and names.
    """
    matched = printer.spelled(op)
    if cuts:
        columns = {"e": "Term", "c": "Cut"} | ({} if query[1] == _IS_WHOLE else {"s": "Size"})
        columns |= {cell: sort for cell, sort in zip(matched.cells, matched.head.sorts) if cell[0] not in '("'}
        waiting = printer.relation("waiting", [*columns.values(), *["Cut"] * len(cuts)])
        wants = [f"(want x{n}_ {cut})" for n, cut in enumerate(cuts)]
        printer.declare(f"{name}/want", query, [*wants, form(waiting, *columns, *cuts)])
        query = [form(waiting, *columns, *(f"cut{n}_" for n in range(len(cuts))))]
    answers = [f"(= b{n}_ (cut x{n}_ cut{n}_ via{n}_ binds{n}_ names{n}_))" for n in range(len(cuts))]
    sets = [*((f"binds{n}_", f"names{n}_") for n in range(len(cuts))), *moves] or [("(set-empty)",) * 2]
    joined = (functools.reduce(lambda a, b: f"(set-union {a} {b})", each) for each in zip(*sets))
    answer = form("set", form("cut e c", quoted(body.head.name), *joined), body)
    record = printer.provenance.action([Step(name)], [matched._replace(variable="e")], [body])
    printer.declare(name, [*query, *answers], [answer], record)


def empty_tensor(printer: SchedulePrinter, term: Term) -> None:
    shape = tuple(variable(f"d{axis}") for axis in range(term.ndim))
    whole = make(EMPTY, (), term.attrs._replace(type=term.shaped._replace(shape=shape)), scope=ROOT) if shape else term
    for axis, length in enumerate(shape if term.kind == "tensor" else ()):
        asked = part(axis, "n", "kinds", 0, "pace")
        query = ["(want e c)", f"(= c {asked})", printer.found(whole)[0]]
        body = printer.spelled(whole, {length: "s"})
        hand_on(printer, "tile-of-empty", whole, query, [], body)


def whole_read(printer: SchedulePrinter, term: Term) -> None:
    """A slice of the read of a whole tensor is the read of a slice."""
    shape = tuple(variable(f"d{axis}") for axis in range(term.ndim))
    if len(term.args) > 2 or term.args[0].ndim != len(shape):
        return
    source, filler = input_("x0_", Shaped("tensor", shape, term.dtype)), input_("filler", term.args[1].type)
    whole = read(source, transfer([0] * len(shape), shape), filler)
    if printer.encoding.node(whole).head is not printer.encoding.node(term).head:
        return
    for axis, length in enumerate(shape if printer.proved(vectors.slice_of_read, len(shape), False, False) else ()):
        asked = part(axis, "n", "kinds", 0, "pace")
        query, body = (
            ["(want e c)", f"(= c {asked})", printer.found(whole)[0]],
            printer.spelled(whole, {length: "s"}, ["b0_", "filler"]),
        )
        hand_on(printer, "slice-of-read", whole, query, ["c"], body)


def unpacked(printer: SchedulePrinter, term: Term[Packing]) -> None:
    """A slice of an unpacked tensor is the unpacking of fewer tiles, or of one thinner tile."""
    axes, order, rank = term.attrs.axes, term.attrs.order, term.ndim
    plain, outer = ([variable(f"{stem}{axis}") for axis in range(rank)] for stem in "dw")
    tiles = {axis: variable(f"t{axis}", 1) for axis in axes}
    source = input_("x0_", Shaped("tensor", (*(outer[axis] for axis in order), *tiles.values()), term.dtype))
    whole = unpack(source, axes, list(tiles.values()), plain, order)
    found, known = printer.found(whole), [f"(= {size} (Num n{axis}_))" for axis, size in tiles.items()]
    steps = [form('plays e "packed"', axis, plain[axis], f"n{axis}_ 1 1") for axis in axes]
    steps += [form('plays e "packed-row"', axis, plain[axis], "1 1 1") for axis in axes if axis < rank - 1]
    printer.declare("tile-of-unpack/roles", [*found, *known], [*steps, "(set (required e) -1)"])
    for axis in range(rank if printer.proved(panels.tile_of_unpack, axes, order) else 0):
        asked = part(axis, "n", "kinds", 0)
        ways: list[tuple[str, list[str], int, Size, str, object]] = [
            ("tile-of-unpack", [], order.index(axis), outer[axis], "s", 1)
        ]
        if axis in axes:
            ways = [("tile-of-unpack", [f"(= t{axis}_ (Num step))"], *ways[0][2:4], "(Num 1)", "(- 0 step)")]
            if printer.proved(panels.part_of_tile, axes, order, axis):
                single = [f"(= w{axis}_ (Num 1))", "(> step 0)"]
                ways.append(("part-of-tile", single, rank + axes.index(axis), tiles[axis], "s", 1))
        for name, conditions, at, length, size, pace in ways:
            cut = part(at, length, -1, 0, pace, size)
            body = printer.spelled(whole, {plain[axis]: "s", length: size}, ["b0_"])
            query = ["(want e c)", f"(= c {asked})", found[0], *conditions]
            hand_on(printer, name, whole, query, [cut], body)
        if axis not in axes:  # some rows of a weight's panels are still read only from those
            query = [f"(= {roles.UNSLICED} (kept e))", "(= b (cut e c via binds names))", f"(= c {asked})", found[0]]
            printer.declare("tile-of-unpack/kept", query, [f"(set (kept b) {roles.UNSLICED})"])
