"""Puts kernels into the e-graph, runs the rules that schedule them, and reads the schedules back."""

from __future__ import annotations

import contextlib
import itertools
import operator
import re
from collections.abc import Collection, Iterator, Sequence
from importlib import resources
from typing import Any

from eqsat_tensor.egraph.database import form, quoted
from eqsat_tensor.egraph.encoding import WITHIN, NodeLabel
from eqsat_tensor.egraph.saturation import Saturation
from eqsat_tensor.egraph.schedules.chains import shared_values
from eqsat_tensor.egraph.schedules.members import LOOPS, Argument, Schedules, read_schedules
from eqsat_tensor.egraph.schedules.offers import UNBOUNDED, Offer, Stages
from eqsat_tensor.egraph.schedules.ops import OpRules
from eqsat_tensor.egraph.schedules.printing import REDUCED
from eqsat_tensor.egraph.schedules.roles import OPAQUE, UNSLICED
from eqsat_tensor.egraph.snapshot import Members, Snapshot
from eqsat_tensor.egraph.structure import STRUCTURE
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir import term as ir
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.kernels import CALL
from eqsat_tensor.ops.leaves import INPUT, input_
from eqsat_tensor.ops.slices import EXTRACT_SLICE
from eqsat_tensor.programs.rule import Direction, Pattern
from eqsat_tensor.programs.tiles import whole_groups

_ROUND = "(saturate analysis) (run offers) (saturate analysis) (run loops)"
_STAGES_A_LIST, _ONE_PANEL = 100, 6  # as in loops.egg


def commands(text: str) -> Iterator[str]:
    """The commands of an egglog file, each on one line."""
    text, depth, start = re.sub(r";.*", "", text), 0, 0
    for mark in re.finditer(r"[()]", text):
        depth += 1 if mark[0] == "(" else -1
        if not depth:
            yield " ".join(text[start : mark.end()].split())
            start = mark.end()


class Space:
    def __init__(self, saturation: Saturation, stages: Stages, allowed: Collection[str], chains: bool) -> None:
        """`allowed` holds the names of the rules that may run. With `chains`, some kernel holds a chain or a sweep."""
        encoding, saturation.counted = saturation.encoding, ["Param", *LOOPS]
        self.saturation, self.encoding, self.database, self.stages = saturation, encoding, encoding.database, stages
        self.database.comment("The loops that the search makes")
        files = ["loops.egg", *["launches.egg"] * bool(stages.nests), *["chains.egg"] * chains]
        for command in commands("".join(resources.files(__package__).joinpath(each).read_text() for each in files)):
            name = re.search(r':ruleset (?:loops|offers) :name "([^"/]+)', command)
            if name is None or name[1] in allowed:
                self.database.run(command)
        self.database.run("(function closed (i64) Term :no-merge)")
        self._closed: dict[Any, int] = {}
        self.roots: list[int] = []  # the kernels' numbers among the closed terms
        self._symbols: dict[Any, Size] = {}
        self._ranged: set[Size] = set()
        self._middles: dict[Atom, Size] = {}
        self._enters = "slice-of-op" in allowed
        self._streams = chains and {"tile", "slice-of-op"} <= set(allowed)
        self._lists = stages.lists if self._streams else [stages]
        self._declare_offers()
        self.rules = OpRules(saturation.provenance, saturation.rewriter, stages)
        self.rules.chains = chains
        encoding.shape_sorts.append("Shape")
        encoding.size_constructors.update(Between=self._between, Moved=self._moved)
        encoding.size_constructors["RoundedUp"] = ix.round_up
        encoding.size_constructors["RoundedDown"] = whole_groups
        encoding.size_constructors["Quotient"] = operator.floordiv
        encoding.size_constructors["Resized"] = lambda length, pace, old, new: length + (new - old) * pace

    def _symbol(self, key: Any, least: int | None, most: int | None, typical: Sequence[int] = ()) -> Size:
        return self._symbols.setdefault(key, ix.symbol(f"tile#{len(self._symbols)}", least, most, typical=typical))

    def _moved(self, start: Size, shape: tuple[Size, ...], axis: int) -> Size:
        origin = self._symbol((start, shape, axis), None, None)
        self._middles[origin.atom] = start + (shape[axis] // 2 if axis < REDUCED else 0)  # type: ignore[union-attr,index]
        return origin

    def _between(self, *key: Any) -> Size:
        extent, least, most = key[-3:]
        typical = getattr(getattr(extent, "atom", None), "typical", ())
        is_bounded = most < UNBOUNDED
        inside = [value for value in typical if least <= value and (value <= most or not is_bounded)]
        return self._symbol(key, least, most if is_bounded else None, inside)

    def _size(self, size: Size) -> str:
        text = self.encoding.size(size)
        if not isinstance(size, int) and size.low >= 0 and size not in self._ranged:
            self._ranged.add(size)
            self.database.run(form("range", text, int(size.low), int(min(size.high, UNBOUNDED)), ix.divisor(size)))
            self.database.run(form("unrounded", text))
        return text

    def _kinds(self, offer: Offer) -> tuple[int, int]:
        return (offer.enters, offer.summed) if self._enters else (-1, -1)

    def offer(self, at: int, stage: int, offers: Sequence[Offer]) -> None:
        """Adds offers to a stage of the list with the number `at`. Classes that are there already take them too."""
        run, later_lists = self.database.run, len(self._lists) - 1 - at
        for offer in (offer for offer in offers if later_lists >= 0 and (self._streams or not offer.streams)):
            number = _STAGES_A_LIST * at + len(self._lists[at].pins) + stage
            then = number + (not offer.repeats) + _STAGES_A_LIST * later_lists * offer.streams
            rest = then, *self._kinds(offer), form("Within", *offer.units, *offer.terms, *offer.steps)
            for action, size in itertools.product(offer.actions.split(), offer.sizes):
                run(form("offer", number, *map(quoted, (offer.role, action, offer.order)), size, *rest))
            if offer.streams:
                run(form("streaming", number))

    def _declare_offers(self) -> None:
        stages, run = self.stages, self.database.run
        self.database.comment("What the target offers")
        for number, (loop, size) in enumerate(stages.pins):
            for action in stages.pinned.actions.split():
                fields = quoted(f"loop {loop}"), quoted(action), self._size(size)
                run(form("pin", number, *fields, number + 1, *self._kinds(stages.pinned)))
        for at, each in enumerate(self._lists):
            first = _STAGES_A_LIST * at + len(each.pins)
            for number, stage in enumerate(each.offers):
                self.offer(at, number, stage)
            for number in range(_STAGES_A_LIST * at, first + len(each.offers) + 1):
                run(form("hands-on", number, first + each.fused.stop if number - 1 - first in each.fused else number))
            run(form("set", form("first-stage", at), first))
        if stages.buffers:
            run("(buffers)")
        if not stages.nests:
            run("(threads)")
        for pair in (pair for grid in stages.nests for pair in itertools.combinations_with_replacement(grid, 2)):
            run(form("nests", *pair))
        for number in stages.binding:
            run(form("binding", number))
        for number in stages.fusing:
            run(form("fusing", number, stages.fusing[-1]))

    def add(self, body: Term, arguments: Sequence[Argument], outermost: bool, streams: bool, stage: int) -> None:
        """Loads a kernel, whose inputs are the arguments' parameters. One that `streams` holds a chain or a sweep."""
        names, numbers = {argument.parameter: argument for argument in arguments}, dict[Term, int]()
        self.rules.learn(body)
        self.database.comment(f"kernel {len(self.roots)}")
        for term in walk([body]):
            if term.op is INPUT:
                shape = form("vec-of", *map(self._size, term.shape)) if term.shape else "(vec-empty)"
                text = f"(Param (Argument {self.encoding.label(names[term])}) {shape})"
            else:
                text = self.encoding.spell(term, [f"(closed {numbers[arg]})" for arg in term.args], self._size)
            if text not in self._closed:
                self._closed[text] = len(self._closed)
                self.database.run(f"(set (closed {self._closed[text]}) {text})")
                if term.op is INPUT and names[term].layout.constant:
                    self._declare_constant(f"(closed {self._closed[text]})", term, names[term].layout.panel)
            numbers[term] = self._closed[text]
        for term in shared_values(body) if streams and self.stages.buffers else ():
            self.database.run(f"(set (kept (closed {numbers[term]})) {OPAQUE})")
        self.roots.append(numbers[body])
        self.database.run(f"(set (stage (closed {numbers[body]})) {stage})")
        self.database.run(f"(leads (closed {numbers[body]}))")
        self.database.run(f"(kernel (closed {numbers[body]}))")
        if outermost and self.stages.parallel:
            self.database.run(f"(outermost (closed {numbers[body]}))")

    def _declare_constant(self, argument: str, term: Term, panel: int) -> None:
        self.database.run(form("constant", argument, panel or 1, panel or UNBOUNDED))
        if panel:
            self.database.run(form("set", form("kept", argument), _ONE_PANEL if panel == term.shape[-1] else UNSLICED))

    def define_arguments(self) -> None:
        """Tells the rules that ask for it that no argument has undefined elements."""
        defined = self.saturation.structure.defined
        for name, *query in (["(Argument a)"], ["(Value x home)", defined("x")]):
            self.database.rule("defined", STRUCTURE, [f"(= e (Param {name} z))", *query], [defined("e")])

    def round(self) -> bool:
        """Makes one more level of loops, and says whether anything was new."""
        return self.database.schedule(_ROUND) | self.rules.write_wanted()

    def _staged(self, snapshot: Snapshot) -> Members:
        return {eclass: snapshot.matchable.get(eclass, ()) for _, (eclass,) in snapshot.tables.rows("stage")}

    def folds(self, directions: Sequence[Direction]) -> list[Direction]:
        """Those that match a slice, and only ops that occur in kernels."""
        sizes = self.database.sizes()
        ops = {head.op for head in self.rules.heads if sizes[head.name]}

        def used(pattern: Pattern) -> set[ir.Op]:
            return {pattern.op}.union(*(used(below) for _, below in pattern.operands))

        return [each for each in directions if any(EXTRACT_SLICE in used(s) and used(s) <= ops for s in each.patterns)]

    def run(self, directions: Sequence[Direction], ruleset: str) -> bool:
        """Fires other rules once on kernels, tiles and vector code. What they make is scheduled like the rest."""
        if not directions:
            return False
        changed = self.saturation.prepare(directions, ruleset, self._staged) | self.saturation.step(ruleset)
        known = len(self.rules.heads)
        for nodes in self._staged(self.saturation.snapshot()).values():
            for node in (each.node for each in nodes if each.node.head not in self.rules.heads):
                self._learn(node)
        return changed or len(self.rules.heads) > known

    def _learn(self, node: NodeLabel) -> None:
        if node.head.op not in (INPUT, WITHIN, CALL) and node.scope in (None, ROOT):
            _, types = node.head.fields(node.sizes, node.labels)
            with contextlib.suppress(ShapeError):
                self.rules.learn(node.term([input_(f"x{number}", each) for number, each in enumerate(types)]))

    def read(self) -> Schedules:
        return read_schedules(self.saturation.snapshot(), self.rules.heads, self.roots)._replace(middles=self._middles)
