"""The rewrites of an op that need no loop. Each is what proved statements make of a generic op."""

from __future__ import annotations

from eqsat_tensor.egraph.database import form
from eqsat_tensor.egraph.schedules import roles
from eqsat_tensor.egraph.schedules.printing import REDUCED, SchedulePrinter, axis_of, generic, ranges, variable
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term, remake
from eqsat_tensor.ir.types import FLOAT_BITS, Scalar, Shaped
from eqsat_tensor.ops.leaves import input_, scalar
from eqsat_tensor.ops.packing import Packing, unpack
from eqsat_tensor.ops.structured import Structured, extents
from eqsat_tensor.ops.transfers import read, transfer, write
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import REALS, Suggestion
from eqsat_tensor.rules import (
    fillers,
    fusion,
    padding,
    panels,
    peeling,
    quantized,
    reduction_forms,
    reductions,
    tiling,
    transfers,
    vectors,
)
from eqsat_tensor.rules.patterns import is_contraction, overwritten, windowed
from eqsat_tensor.rules.windows import plain_form

_FIRST_STAGE = "(= i (first-stage (/ next 100)))"  # of the list that the offer is in
_UNTRIMMED = 8  # registers


def vectorize(printer: SchedulePrinter, op: Term[Structured], when: list[str]) -> None:
    relaxed = printer.apply(reductions.relax_op, op, reductions.relax_suggestion(op))
    relaxed = op if relaxed is None else relaxed
    result = printer.apply(
        vectors.vectorize_op, relaxed, vectors.vectorize_suggestion(relaxed, {}, printer.rewriter.exact)
    )
    static = [f"(= d{loop}_ (Num n{loop}_))" for loop in op.attrs.maps.parallel if not printer.stages.masks]
    printer.rewrite("vectorize", op, result, ['(try e "vectorize" l next kinds summed)', *static, *when])


def unwindow(printer: SchedulePrinter, op: Term[Structured]) -> None:
    """Once a window's own loops take one step at a time, it is a smaller read."""
    maps = op.attrs.maps
    if not maps.projections:
        single = generic(op, {loop: 1 for loop in maps.reductions if windowed(maps, [loop])}, least=1)
        operands = list(single.args)
        for number in (n for n in range(maps.inputs) if not maps.is_projection(n)):
            source = input_(f"x{number}_", operands[number].shaped._replace(kind="tensor"))
            filler = input_(f"filler{number}_", scalar(0, source.dtype).type)
            operands[number] = read(source, transfer([0] * source.ndim, source.shape), filler)
        windows = remake(single, operands)
        with printer.rewriter.recording() as printer.steps:
            result = printer.rewriter.normalize(windows, [tiling.unwindow, vectors.narrow_read])
        loops = [loop for loop, size in enumerate(extents(single)) if not isinstance(size, int)]
        filled = [f"(range d{loop}_ l{loop}_ m{loop}_ k{loop}_) (> l{loop}_ 0)" for loop in loops]
        printer.rewrite("window-as-slice", windows, None if result is windows else result, filled)


def scale_sums(printer: SchedulePrinter, op: Term[Structured]) -> None:
    """Once a product takes one group of quantized weights at a time, their scale can wait for its sums."""
    if printer.rewriter.over == REALS and (use := quantized.scale_suggestion(op)) is not None:
        single = generic(op, dict.fromkeys(op.attrs.maps.reductions[:-1], 1))
        result = printer.apply(quantized.scale_after_summing, single, use)
        printer.rewrite("scale-sums", single, result, ["(= i (stage e))"])


def _transpose_operand(printer: SchedulePrinter, op: Term[Structured], number: int, last: int, when: list[str]) -> None:
    """A parameter that several results share is copied, by loops of its own, so that the loop `last` is adjacent."""
    maps, dims = op.attrs.maps, op.attrs.maps.dims[number]
    if maps.is_projection(number) and last in dims and not set(maps.parallel) <= set(dims):
        order = tuple(sorted(range(len(dims)), key=lambda axis: dims[axis] == last))
        if (packed := printer.apply(fusion.pack, op, Suggestion((maps, number, order)))) is not None:
            query = [*when, f"(= x{number}_ (Param name z))", _FIRST_STAGE, f"(< (kept x{number}_) {roles.UNSLICED})"]
            opened = f"(set (stage {printer.text(packed.args[number])}) i)"
            printer.rewrite("pack-operand", op, packed, query, actions=[opened])


def pack(printer: SchedulePrinter, op: Term[Structured]) -> None:
    """A panel that several rows share is copied so that the lanes are adjacent, if it is a parameter. One that the
    body works on, as it does on quantized weights, is computed instead."""
    maps, lane, tried = op.attrs.maps, roles.result_loops(op.attrs.maps)[-1], '(try e "pack" l next kinds summed)'
    along = [number for number in range(maps.inputs) if lane in maps.loops_of(number)]
    if (computed := printer.apply(quantized.compute_factor, op, quantized.factor_suggestion(op, along))) is not None:
        opened = f"(set (stage {printer.text(computed.args[-2])}) i)"
        return printer.rewrite("pack-factor", op, computed, [tried, _FIRST_STAGE], None, [opened])
    for number in roles.panels(maps):
        _transpose_operand(printer, op, number, lane, [tried])


def turn_columns(printer: SchedulePrinter, op: Term[Structured], column: int) -> None:
    """A panel of too few columns to fill the lanes is transposed, so that the lanes can run along the sum."""
    maps, last = op.attrs.maps, op.attrs.maps.reductions[-1]
    turned = [number for number in roles.summed_operands(maps) if maps.dims[number][-1] != last]
    if len(turned) == 1 and turned == roles.panels(maps) and maps.projections:
        tried = f'(try e "turn" (Over order {axis_of(op, column)} n (Num s)) next kinds summed)'
        _transpose_operand(printer, op, turned[0], last, [tried, "(range n least most d)", "(<= (* 2 most) s)"])


def turn_rows(printer: SchedulePrinter, op: Term[Structured], row: int) -> None:
    """An operand that lies along the rows is transposed, so that a tile finds its terms in a few cache lines."""
    maps, tried = op.attrs.maps, f'(try e "turn" (Over order {axis_of(op, row)} n s) next kinds summed)'
    for number in (n for n in roles.summed_operands(maps) if maps.dims[n][-1] == row):
        _transpose_operand(printer, op, number, maps.reductions[-1], [tried])


def lay_out(printer: SchedulePrinter, op: Term[Structured]) -> None:
    """A constant is stored as the panels that a loop along the lanes will take. A batch of matrices is cut before
    that loop is chosen, so their width must be fixed beforehand."""
    maps, lane = op.attrs.maps, roles.result_loops(op.attrs.maps)[-1]
    for number in (n for n in roles.panels(maps) if maps.dims[n][-1] == lane):
        operand, width = op.args[number], variable("width", 1)
        use = Suggestion((operand.ndim, operand.ndim - 1), {"width": width, "filler": scalar(0, operand.dtype)})
        if (laid_out := printer.apply(panels.into_panels, operand, use)) is not None:
            if number in roles.batched_panels(maps):
                query = ["(= i (stage e))", f"(constant x{number}_ s s)", f"(= d{lane}_ (Num n))", "(< s n)"]
            else:
                loop = form("Over order", axis_of(op, lane), "(Num n) (Num s)")
                query = [f'(try e "peel" {loop} next kinds summed)', f"(constant x{number}_ least most)"]
                query += ["(>= s least)", "(<= s most)"]
            query.append(f"(= keeping (kept x{number}_))")
            given = {width: "(Num s)", ix.ceildiv(operand.shape[-1], width): "(Num (/ (+ n (- s 1)) s))"}
            kept = [f"(set (kept {printer.text(laid_out, given)}) keeping)"]
            printer.rewrite("lay-out-panels", op, Rebuilder(terms={operand: laid_out})(op), query, given, kept)


def unfuse(printer: SchedulePrinter, op: Term[Structured]) -> bool:
    """A reduction whose inputs have no neutral filler computes its values first, which can then be masked."""
    loops = op.attrs.maps.reductions
    if not loops or is_contraction(op) or fillers.suggest(op, loops, printer.rewriter.exact) is not None:
        return False
    result = printer.apply(reduction_forms.unfuse, op, reduction_forms.unfuse_suggestion(op))
    printer.rewrite("map-then-reduce", op, result, ["(= i (stage e))"], ruleset="analysis")
    return result is not None


def split(printer: SchedulePrinter, op: Term[Structured], action: str) -> None:
    """Into lanes; or, to be shared among blocks, into runs that each start as well aligned as the whole."""
    lanes = action == "split"
    loop, parts, steps = op.attrs.maps.reductions[-1], variable("parts", 1), variable("steps")
    whole = generic(op, {loop: parts * steps})
    result = printer.apply(reductions.split, whole, reductions.split_suggestion(whole, parts, steps, lanes))
    query = [f'(try e "{action}" (Over order {REDUCED + loop} extent (Num s)) next kinds summed)']
    if lanes:
        query += ["(range extent least most n)", "(= 0 (% n s))"]
    else:
        alignment = f"(min (& n (- 0 n)) {printer.stages.lanes(op.attrs.body.lane_dtypes)})"  # n's lowest bit, at most
        query += ["(= extent (Num n))", f"(= 0 (% n (* s {alignment})))"]
    given = {parts * steps: "extent", parts: "(Num s)", steps: "(Quotient extent s)"}
    printer.rewrite("split-reduction", whole, result, query, given)


def allow_trimming(printer: SchedulePrinter, op: Term[Structured]) -> list[str]:
    """Gives the conditions under which the op may still be vectorized whole. A long reduction of run-time length may
    not be, since the price at one typical length hides what its folds and its wide edge cost at any other."""
    rewriter, loop = printer.rewriter, op.attrs.maps.reductions[-1]
    may_regroup = not (rewriter.exact and op.args[-1].dtype in FLOAT_BITS)
    are_allowed = rewriter.allowed(reductions.split) and rewriter.allowed(peeling.peel_remainder)
    if not (may_regroup and are_allowed) or reductions.split_suggestion(op, 1, 1, lanes=True) is None:
        return []
    printer.declare("peel/splittable", printer.found(op), ["(splittable e)"])
    longest = _UNTRIMMED * printer.stages.lanes_for("partial-sums", op.attrs.body.lane_dtypes)
    return [f"(range d{loop}_ least most divisor)", f"(<= (min (- most least) (- most {longest})) 0)"]


def pad(printer: SchedulePrinter, op: Term, loop: int) -> None:
    """A reduction grows by fillers that z3 has shown to be neutral."""
    if not windowed(op.attrs.maps, [loop]):
        op = generic(op, least=0 if op.attrs.maps.projections else 1)
        extent, more = extents(op)[loop], variable("more")
        result = printer.apply(
            padding.pad_operands, op, padding.pad_suggestion(op, {loop: extent + more}, printer.rewriter.exact)
        )
        query = [
            '(try e "pad" l next kinds summed)',
            f"(= l (Over order {REDUCED + loop} {extent} s))",
            "(ragged l)",
        ]
        query += (
            []
            if op.attrs.maps.projections
            else [*ranges(op), *(f"(> l{each}_ 0)" for each in range(op.attrs.maps.rank))]
        )
        padded = f"(RoundedUp {extent} s)"
        printer.rewrite(
            "pad-op", op, result, query, {extent + more: padded, more: f"(Resized (Num 0) 1 {extent} {padded})"}
        )


def one_tile(printer: SchedulePrinter, term: Term[Packing]) -> None:
    """A single tile is a slice. That it is no shorter than its part of the result is the unpack's promise."""
    axes, order, plain = term.attrs.axes, term.attrs.order, [variable(f"d{axis}", 1) for axis in range(term.ndim)]
    tiles = {plain[axis] + variable(f"more{axis}"): f"t{axis}_" for axis in axes}
    shape = (*(1 if axis in axes else plain[axis] for axis in order), *tiles)
    single = unpack(input_("x0_", Shaped("tensor", shape, term.dtype)), axes, list(tiles), plain, order)
    result = printer.apply(panels.one_tile.directions[0], single, Suggestion((axes, order)))
    printer.rewrite("one-tile", single, result, ["(= i (stage e))"], tiles, ruleset="analysis")


def forward_write(printer: SchedulePrinter, term: Term) -> None:
    """What an op has written whole is handed on in registers, and need not be written if it is overwritten."""
    shape = tuple(variable(f"d{axis}") for axis in range(term.ndim))
    where, target = transfer([0] * len(shape), shape), input_("x0_", Shaped("tensor", shape, term.dtype))
    first, second = (input_(name, Shaped("vector", shape, term.dtype)) for name in ("first", "second"))
    written = write(first, target, where)
    again, twice = read(written, where, input_("filler", Scalar(term.dtype))), write(second, written, where)
    for rule, left, params in (
        (vectors.read_of_write, again, (len(shape), False)),
        (transfers.overwritten_write, twice, (plain_form(len(shape)),)),
    ):
        printer.rewrite(
            rule.name, left, printer.apply(rule.directions[0], left, Suggestion(params)), [], ruleset="analysis"
        )


def forget_destination(printer: SchedulePrinter, op: Term[Structured]) -> None:
    """Users write their rules for ops on empty tensors, but a tile overwrites a part of its loop's result."""
    maps = op.attrs.maps
    if maps.outputs == 1 and overwritten(op):
        result = printer.apply(tiling.forget_destination, op, Suggestion((maps,)))
        printer.rewrite("fresh-destination", op, result, [f"(= x{maps.inputs}_ (Param name z))"])
