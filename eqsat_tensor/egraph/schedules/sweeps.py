"""The rules of one kind of sweep: the roles of its axes, how a cut passes through it, and its other forms."""

from __future__ import annotations

from eqsat_tensor.egraph.database import form, quoted
from eqsat_tensor.egraph.schedules import chains, cuts, roles
from eqsat_tensor.egraph.schedules.printing import REDUCED, SchedulePrinter, capped_product
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term, remake
from eqsat_tensor.ops.control import unbundle
from eqsat_tensor.ops.leaves import input_
from eqsat_tensor.ops.sweeps import Sweep
from eqsat_tensor.ops.transfers import read, transfer
from eqsat_tensor.programs.rule import Suggestion
from eqsat_tensor.rules.one_pass import blocks, skipping
from eqsat_tensor.rules.one_pass.patterns import any_sweep
from eqsat_tensor.rules.one_pass.skipping import Band


class SweepRules:
    """In these rules `d0_` is the extent of the first axis of `x`, and `m0_` the most that it can be."""

    def __init__(self, printer: SchedulePrinter, attrs: Sweep, kind: str) -> None:
        self.printer, self.attrs, self.kind = printer, attrs, kind
        self.op = any_sweep(attrs, kind)
        self.ranges = [f"(range d{axis}_ l{axis}_ m{axis}_ k{axis}_)" for axis in range(attrs.rank)]
        # A sweep with no contraction of its own is part of a chain if one makes its `x`.
        self._kinds: dict[str, list[str]] = (
            {"chain": []} if attrs.is_heavy else {"sweep": [], "chain": ["(multiplied x0_)"]}
        )
        self._bands: set[Band] = set()
        self.length = f"m{attrs.axis}_"

    def write(self) -> None:
        """A CPU tiles a sweep on tensors. A GPU tiles one on vectors, whose state then stays in a block's registers."""
        printer, in_blocks = self.printer, bool(self.printer.stages.nests)
        printer.declare(
            "tile/sweep", printer.found(self.op), [f"(set (shape e) {form('vec-of', *self.op.args[0].shape)})"]
        )
        for result in unbundle(self.op):
            printer.made(result)
        if self.kind == "tensor":
            self._rows()
        if self.kind == "tensor" and in_blocks:
            return self._vectorize()
        self._play("sweep", None)
        spelled = printer.apply(blocks.spell_out, self.op, Suggestion((self.attrs,)))
        shared = [self.op.args[0], *chains.shared_values(spelled)] if spelled is not None and not in_blocks else []
        kept = [f"(set (kept {printer.text(value)}) {roles.OPAQUE})" for value in shared]
        printer.rewrite("spell-out-sweep", self.op, spelled, ['(try e "spell" l next kinds summed)'], actions=kept)
        if printer.proved(blocks.tile_sweep, self.attrs):
            role = "swept" if self.attrs.axis == self.attrs.rank - 1 else "swept-lines"
            for kind, given in self._kinds.items():
                self._play(f"{kind}-{role}", self.attrs.axis, [*printer.found(self.op), *given])
            self._cut("tile-sweep", self.attrs.axis)

    def _play(self, role: str, axis: int | None, query: list[str] | None = None) -> None:
        """A role of the whole sweep, or of its swept axis."""
        place = (-1, "(Num 1)") if axis is None else (REDUCED + axis, f"d{axis}_")
        rows = capped_product(f"m{each}_" for each in self.attrs.rows)
        action = form("plays e", quoted(role), *place, 1, rows, self.length)
        self.printer.declare("tile/roles", [*(query or self.printer.found(self.op)), *self.ranges], [action])

    def _rows(self) -> None:
        printer, attrs, results = self.printer, self.attrs, unbundle(self.op)
        kind = roles.CONTRACTION if self.attrs.is_heavy else roles.REDUCTION
        places = list(zip(results, attrs.axes[attrs.inputs :]))
        for result, _ in places:
            printer.declare("tile/result-of-sweep", printer.found(result), [f"(computed e {kind} {roles.OPAQUE})"])
        if not all(printer.proved(blocks.slice_of_sweep, attrs, axis) for axis in attrs.rows):
            return
        for name, given in self._kinds.items():
            for role, axis, conditions in chains.row_roles(name, *attrs.batch_and_rows):
                role = role.replace("-row", "-lane") if axis == attrs.rank - 1 else role
                query, fields = [*printer.found(self.op), *self.ranges, *given, *conditions], (f"d{axis}_", self.length)
                actions = [form("row-axis e", quoted(role), axis, *fields), "(leads e)"]
                printer.declare("tile/sweep-rows", query, actions)
        for result, axes in places:
            for at, along in enumerate(axes):
                if along is not None:
                    self._cut_result(result, at, along)
        for axis in attrs.rows:
            self._cut("slice-of-sweep", axis)

    def _cut(self, name: str, axis: int) -> None:
        """A loop over the sweep itself carries the state. A consumer's loop only slices it."""
        attrs, extent, parts = self.attrs, f"d{axis}_", []
        for number, axes in enumerate(attrs.axes):
            is_state = number >= attrs.inputs
            home = f"(* {number - attrs.inputs + 1} (- 0 home))" if is_state else 0
            kinds = "kinds" if is_state or not number else "summed"
            parts.append(cuts.part(axes.index(axis), extent, kinds, home) if axis in axes else f"(Whole {home})")
        asked = cuts.part(REDUCED + axis if axis == attrs.axis else axis, extent, "kinds", "home", "pace")
        query = ["(enter e c)", f"(= c {asked})", self.printer.found(self.op)[0]]
        body = self.printer.spelled(self.op, {self.op.args[0].shape[axis]: "s"}, [f"b{n}_" for n in range(len(parts))])
        cuts.hand_on(self.printer, name, self.op, query, parts, body)

    def _cut_result(self, result: Term, at: int, axis: int) -> None:
        printer, extent = self.printer, f"d{axis}_"
        found = [f"(= e {printer.spelled(result, None, ['whole'])})", f"(= whole {printer.text(self.op)})"]
        inherited = [f"(row-axis whole role {axis} n depth)", *found]
        printer.declare("tile/inherit-rows", inherited, [f"(row-axis e role {at} n depth)"])
        query = ["(enter e c)", f"(= c {cuts.part(at, extent, 'kinds', 0, 'pace')})", *found]
        inner = cuts.part(axis, extent, "kinds", 0, "pace")
        printer.declare("slice-of-sweep/want", query, [f"(enter whole {inner})"])
        body = printer.spelled(result, {self.op.args[0].shape[axis]: "s"}, ["b"])
        answer = form("set", form("cut e c", quoted(body.head.name), "binds names"), body)
        printer.declare("slice-of-sweep/result", [*query, f"(= b (cut whole {inner} via binds names))"], [answer])

    def _vectorize(self) -> None:
        """Each result is also its own write, so that a consumer's read of it is the vector itself."""
        printer = self.printer
        self._play("block", None)
        written = printer.apply(blocks.vectorize, self.op, Suggestion((self.attrs,)))
        printer.rewrite("vectorize-sweep", self.op, written, ['(try e "vectorize" l next kinds summed)'])
        for result, item in zip(unbundle(self.op), unbundle(written)) if written is not None else ():
            query = ['(try whole "vectorize" l next kinds summed)', f"(= whole {printer.text(self.op)})"]
            printer.rewrite("vectorize-sweep/result", result, item, query)

    def skip(self, band: Band) -> None:
        """For a sweep of an op that masks all but a band."""
        printer, x = self.printer, self.op.args[0]
        if band in self._bands or not printer.proved(skipping.skip_masked, self.attrs, band):
            return
        self._bands.add(band)
        origin = [ix.symbol(f"o{axis}_", None) for axis in range(x.ndim)]
        masked = skipping.banded(input_("y_", x.shaped._replace(kind="tensor")), band, origin)
        ends = band.reach(masked.attrs.origin, x.shape)
        if self.kind == "vector":
            masked = read(masked, transfer([0] * x.ndim, x.shape), input_("filler", masked.attrs.body.results[0].type))
        found = printer.found(remake(self.op, [masked, *self.op.args[1:]]))
        printer.declare("skip-masked/band", found, [form("unmasked e", *map(printer.size, ends))])
        self._play("masked", self.attrs.axis, found)
