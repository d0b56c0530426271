"""The rules that depend on an op: the roles of its loops, how a cut passes through it, and its other forms.

Each is written for a head when a kernel first holds it, and only once z3's proof of its statement is known.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from eqsat_tensor.egraph.database import form, quoted
from eqsat_tensor.egraph.encoding import Head
from eqsat_tensor.egraph.provenance import Provenance
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.schedules import block_roles, chains, cuts, forms, roles
from eqsat_tensor.egraph.schedules.offers import Stages
from eqsat_tensor.egraph.schedules.printing import SchedulePrinter, axis_of, capped_product, generic, ranges
from eqsat_tensor.egraph.schedules.roles import LoopRole
from eqsat_tensor.egraph.schedules.sweeps import SweepRules
from eqsat_tensor.ir.term import Op, Term, walk
from eqsat_tensor.ir.types import Tuple
from eqsat_tensor.ops.control import GET
from eqsat_tensor.ops.leaves import EMPTY, INPUT
from eqsat_tensor.ops.packing import UNPACK
from eqsat_tensor.ops.structured import STRUCTURED, Structured
from eqsat_tensor.ops.sweeps import SWEEP, Sweep
from eqsat_tensor.ops.transfers import READ, WRITE
from eqsat_tensor.rules.one_pass import masks
from eqsat_tensor.rules.patterns import overwritten

_OTHER_OPS: dict[Op, list[Callable[[SchedulePrinter, Term], None]]] = {
    EMPTY: [cuts.empty_tensor],
    READ: [cuts.whole_read],
    WRITE: [forms.forward_write],
    UNPACK: [cuts.unpacked, forms.one_tile],
}


class OpRules:
    def __init__(self, provenance: Provenance, rewriter: Rewriter, stages: Stages) -> None:
        self.encoding, self.stages = provenance.encoding, stages
        self.printer = SchedulePrinter(provenance, rewriter, stages, self.learn)
        self._unwritten: list[Callable[[], None] | None] = []
        self.heads: set[Head] = set()
        self.for_users = False  # whether users' rules will run in tiles
        self._sweeps: dict[tuple[Sweep, str], SweepRules] = {}
        self.chains = False  # whether some kernel holds a chain or a sweep
        self.constants = False  # whether some kernel has a constant argument
        offers = [offer for each in stages.lists for stage in each.offers for offer in stage]
        offers += [stages.pinned._replace(role=f"loop {pin.loop}") for pin in stages.pins]
        self._actions = {(offer.role, action) for offer in offers for action in offer.actions.split()}
        self._roles = {role for role, _ in self._actions}

    def learn(self, root: Term) -> None:
        """Writes the rules of each head in a term, and of the heads that those rules make."""
        for term in walk([root], lambda term: term.op is not INPUT):
            head = self.encoding.node(term).head
            if head not in self.heads:
                self.heads.add(head)
                self._analysis(head, term)
                if term.op is STRUCTURED and term.attrs.body.is_numeric:
                    self._structured(generic(term))
                elif term.op in _OTHER_OPS and not (term.op is UNPACK and self.stages.nests):
                    for write_rules in _OTHER_OPS[term.op]:
                        write_rules(self.printer, term)
            if term.op is SWEEP:
                self._sweep(term)

    def _sweep(self, term: Term[Sweep]) -> None:
        """On a GPU, a sweep of a masked op goes on to be one of vectors, which is where it skips."""
        x, axis = term.args[0], term.attrs.axis
        if (term.attrs, x.kind) not in self._sweeps:
            rules = self._sweeps[term.attrs, x.kind] = SweepRules(self.printer, term.attrs, x.kind)
            rules.write()
        band = masks.band_of(x, axis, self.printer.rewriter) if x.op is STRUCTURED and x.kind == "tensor" else None
        if band is not None and (key := (term.attrs, "vector" if self.stages.nests else "tensor")) in self._sweeps:
            self._sweeps[key].skip(band)

    def _analysis(self, head: Head, term: Term) -> None:
        columns = [f"c{number}_" for number in range(head.scoped + head.labels + head.sizes)]
        names = [f"x{number}_" for number in range(head.operands)]
        _, types = head.fields(columns[len(columns) - head.sizes :], columns[head.scoped :])  # type: ignore[arg-type]
        actions = [f"(operand e {name})" for name in names]
        shapes = [(name, type_.shape) for name, type_ in zip(names, types) if not isinstance(type_, Tuple)]
        kinds = [roles.OPAQUE if term.kind == "tensor" else roles.UNSLICED] * 2
        if term.op is EMPTY:
            kinds[0] = roles.UNSLICED
            actions.append("(blank e)")
        elif term.op is STRUCTURED:
            shapes.append(("e", shapes[-1][1]))
            if term.kind == "tensor":
                kinds = [roles.kind_of(term.attrs), roles.kind_of(term.attrs) if overwritten(term) else roles.OPAQUE]
        actions += [
            f"(set (shape {name}) {form('vec-of', *shape) if shape else '(vec-empty)'})" for name, shape in shapes
        ]
        is_result = term.op is GET and term.kind == "tensor"  # of a sweep, whose rules say what kind it is
        actions += [form("computed e", *kinds)] * (term.op is not WRITE and not is_result)
        self.printer.declare("tile/operands", [f"(= e {form(head, *columns, *names)})", "(= i (stage e))"], actions)

    def _structured(self, op: Term[Structured]) -> None:
        maps, on_vectors = op.attrs.maps, op.args[-1].kind == "vector"
        cast = block_roles if self.stages.nests else roles
        own = [role for role in cast.roles_of(op.attrs, on_vectors) if role.name in self._roles]
        grouped = [role for role in cast.group_roles(maps) if role.name in self._roles and not on_vectors]
        self._give_roles(op, own, "(= i (stage e))")
        self._give_roles(op, grouped, f"({'rowwise' if self.stages.nests else 'grouped'} e) (leads e)")
        if "short-rows" in self._roles and not on_vectors and not maps.reductions and op.ndim > 1:
            last, width = roles.result_loops(maps)[-1], self.stages.lanes(op.attrs.body.lane_dtypes)
            is_short = f"(= i (stage e)) (= d{last}_ (Num row)) (> row 1) (<= row {width // 2})"
            self._give_roles(op, list(roles.short_row_roles(maps)), is_short)
        if "outer-term" in self._roles and not on_vectors and (outer := list(roles.outer_term_roles(maps))):
            varies = f"(range d{maps.reductions[-1]}_ least most divisor) (< least most)"
            self._give_roles(op, outer, f"(= i (stage e)) {varies}")
            own += outer
        cut = {role.loop for role in own if role.loop in maps.reductions} | set(() if on_vectors else maps.parallel)
        suited: list[str] = []
        if self.stages.nests and not on_vectors:  # a block keeps its sums in registers
            cut, suited = set(maps.parallel), block_roles.suited_cuts(op.attrs)
        for loop in sorted(cut):
            cuts.structured_op(self.printer, op, loop, suited)
        if on_vectors and self.chains and self.stages.nests:
            chains.recomputing_steps(self.printer, op)
        if on_vectors and not self.stages.nests:
            forms.scale_sums(self.printer, op)
        if on_vectors:
            return forms.unwindow(self.printer, op)
        cuts.repeating_copy(self.printer, op)
        if self.chains and roles.kind_of(op.attrs) == roles.CONTRACTION:
            chains.chain(self.printer, op)
        elif self.chains and not maps.reductions:
            chains.inherit_rows(self.printer, op)
            if self.stages.nests and roles.is_slight(op.attrs):  # a block cannot hold all of its keys
                cuts.recomputed(self.printer, op)
        in_place = (n for n in range(maps.inputs) if maps.maps[n] == maps.maps[-1] and op.args[n].kind == "tensor")
        if not maps.reductions and (follows := [f"(follows e x{number}_)" for number in in_place]):
            self.printer.declare("slice-of-op/follows", self.printer.found(op), follows)
        spread = [f"(spreads e x{n}_)" for n in range(maps.inputs) if 0 < len(maps.loops_of(n)) < maps.rank]
        if self.stages.nests and spread:
            self.printer.declare("slice-of-op/spreads", self.printer.found(op), spread)
        if self.stages.nests and forms.unfuse(self.printer, op):
            return
        trims = any((role.name, "trim") in self._actions for role in own)
        forms.vectorize(self.printer, op, forms.allow_trimming(self.printer, op) if trims else [])
        tapered = {role.loop for role in own if (role.name, "taper") in self._actions and role.loop == role.lanes}
        cuts.remade(self.printer, op, [loop for loop in maps.parallel if loop in tapered])
        if self.for_users:
            forms.forget_destination(self.printer, op)
        if any((role.name, "pack") in self._actions for role in own):
            forms.pack(self.printer, op)
        for role in own:
            for action in (each for each in ("split", "share") if (role.name, each) in self._actions):
                self._on_demand(
                    op, action, maps.reductions[-1], functools.partial(forms.split, self.printer, op, action)
                )
            if (role.name, "turn") in self._actions and role.loop is not None:
                turn = forms.turn_columns if role.name == "column" else forms.turn_rows
                self._on_demand(op, "turn", role.loop, functools.partial(turn, self.printer, op, role.loop))
            if role.name == "column" and self.constants:
                forms.lay_out(self.printer, op)
        padded = {role for role, action in self._actions if action in ("pad", "grow", "align")}
        for loop in dict.fromkeys(role.loop for role in own if role.name in padded):
            if loop in maps.reductions:
                self._on_demand(op, "pad", loop, functools.partial(forms.pad, self.printer, op, loop))

    def _on_demand(self, op: Term, action: str, loop: int, rule: Callable[[], None]) -> None:
        tried = f'(try e "{action}" (Over order {axis_of(op, loop)} d{loop}_ s) next kinds summed)'
        self.printer.declare(
            "tile/want-rule", [tried, self.printer.found(op)[0]], [form("wanted", len(self._unwritten))]
        )
        self._unwritten.append(rule)

    def write_wanted(self) -> bool:
        """Writes the rules that offers have asked for, and says whether there were any."""
        holds = self.encoding.database.holds
        wanted = [(n, rule) for n, rule in enumerate(self._unwritten) if rule and holds(form("wanted", n))]
        for number, rule in wanted:
            self._unwritten[number] = None
            rule()
        return bool(wanted)

    def _give_roles(self, op: Term[Structured], listed: Sequence[LoopRole], condition: str) -> None:
        maps = op.attrs.maps
        depth = capped_product(f"m{loop}_" for loop in maps.reductions) if maps.reductions else "0"
        for after in dict.fromkeys(role.after for role in listed):
            actions = []
            for name, loop, lanes, _ in (role for role in listed if role.after == after):
                width = self.stages.lanes_for(name, op.attrs.body.lane_dtypes)
                others = (
                    each for each in maps.parallel if each != loop and (each != lanes or loop not in maps.reductions)
                )
                across = capped_product(
                    f"(/ (+ m{n}_ {width - 1}) {width})" if n == lanes else f"m{n}_" for n in others
                )
                axis, extent = (-1, "(Num 1)") if loop is None else (axis_of(op, loop), f"d{loop}_")
                unit = width if loop is not None and loop == lanes else 1
                actions.append(form("plays e", quoted(name), axis, extent, unit, across, depth))
            query = [self.printer.found(op)[0], condition, *ranges(op), *(f"(= m{loop}_ 1)" for loop in after)]
            self.printer.declare("tile/roles", query, actions)
