"""The GPU's recipes: for each kernel, a beam of ways to launch it, among which extraction chooses."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from eqsat_tensor.codegen.triton.kernel import power_of_two
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.cost.gpu_model import Recorder
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.errors import TargetError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.control import LOOP
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.kernels import Kernel
from eqsat_tensor.ir.rebuild import Rebuilder
from eqsat_tensor.ir.rule import Use
from eqsat_tensor.ir.slices import PAD
from eqsat_tensor.ir.structured import STRUCTURED, extents
from eqsat_tensor.ir.term import Term, remake, walk
from eqsat_tensor.rules import fillers, fusion, reduction_forms, reductions
from eqsat_tensor.rules.patterns import overwritten
from eqsat_tensor.search.gpu_groups import Group, group_of, is_contraction, is_lowerable
from eqsat_tensor.search.gpu_launches import LaunchBuilder, around, core_of, padded, rebuilt, with_launch_notes
from eqsat_tensor.search.gpu_plans import Plan, Planner, Tile, tuned
from eqsat_tensor.search.lowering import Move
from eqsat_tensor.search.outlining import Kernels, ops_of
from eqsat_tensor.search.steps import Steps, Stuck, each_op
from eqsat_tensor.targets import GpuTarget

_BEAM = 5
_EDGES = ("mask", "peel", "pad")


class GpuRecipes:
    def __init__(self, rewriter: Rewriter, kernels: Kernels, target: GpuTarget) -> None:
        self.rewriter, self.target, self.steps = rewriter, target, Steps(rewriter)

    def role(self, root: Term) -> Hashable:
        return "launch"

    def is_pinned(self, kernel: Kernel) -> bool:
        return self.rewriter.tile is not None or self.rewriter.edges is not None

    def moves(self, kernel: Kernel) -> Iterator[Move]:
        rewriter, frame = self.rewriter, Frame(kernel)
        try:
            with rewriter.recording() as first_steps:
                outer, group = self._prepared(kernel.body)
            planner = Planner(group, self.target, frame)
            plans = self._plans(planner, None if rewriter.tile is None else self._pinned_tile(planner, rewriter.tile))
        except Stuck as why:
            yield Move("one launch", partial(_refuse, why))
            return

        def build(plan: Plan) -> Term:
            rewriter.record(first_steps)
            return around(outer, group.root, self._built(group, plan, frame))

        yield from (Move(_label(group, plan), partial(build, plan), plan.edges) for plan in plans)

    def _prepared(self, body: Term) -> tuple[Term, Group]:
        """The kernel once it is relaxed, has a parallel loop, and starts from an empty result."""
        steps = self.steps
        body = each_op(body, lambda _, op: steps.attempt(reduction_forms.agree, op, reduction_forms.agree_use(op)))
        body = each_op(body, lambda _, op: self._maskable(op))
        if not self.rewriter.exact:
            body = each_op(body, lambda _, op: steps.attempt(reductions.relax_op, op, reductions.relax_use(op)))
        op = body
        while not op.attrs.maps.rank and op.args[0].op is body.op:  # what is done to one number stays a plain kernel
            op = op.args[0]
        if not is_lowerable(op) or any(size == 0 for each in ops_of(op) for size in extents(each)):
            raise Stuck("it has no loop, an empty one, or an indexing map that slices cannot follow")
        inner = op if op.attrs.maps.parallel else steps.apply(reduction_forms.add_unit_loop, op, Use((op.attrs.maps,)))
        group = self._grouped(core_of(inner))
        return around(body, op, around(inner, core_of(inner), group.root)), group

    def _maskable(self, op: Term) -> Term:
        """A reduction whose inputs have no neutral filler computes its values first, and then masks those."""
        loops = op.attrs.maps.reductions
        if not loops or is_contraction(op) or fillers.suggest(op, loops, self.rewriter.exact) is not None:
            return op
        return self.steps.attempt(reduction_forms.unfuse, op, reduction_forms.unfuse_use(op))

    def _grouped(self, op: Term) -> Group:
        if op.kind != "tuple" and not overwritten(op):
            op = self.steps.apply(fusion.add_copy, op, fusion.copy_use(op))
        for rows in (False, True):
            group = group_of(op, rows)
            if not group.unfused and group.grid:
                return group
        raise Stuck("its ops do not share one grid of blocks")

    def _pinned_tile(self, planner: Planner, pin: Sequence[Size]) -> Tile:
        group = planner.group
        anchor, tile = group.anchor, [1] * len(group.extents)
        for number, loop in enumerate(anchor.loops):
            counts_parts = number == reductions.parts_loop(anchor.term.attrs.maps)  # a loop that the user did not write
            size = 1 if counts_parts else (pin[number] if number < len(pin) else 0) or ix.bounds(group.extents[loop])[1]
            if not isinstance(size, int | float) or math.isinf(size):
                raise Stuck(f"a block's tile needs a constant size, and loop {number} has no bound")
            tile[loop] = int(size)
        for loop in planner.single_steps(tile):
            tile[loop] = 1
        # A size beyond its loop adds only idle lanes, so it is cut back before the tile is given up.
        highs = [power_of_two(int(min(size, ix.bounds(extent)[1]))) for size, extent in zip(tile, group.extents)]
        for least in (max(tile), 16, 1):
            sizes = [min(size, max(least, high)) for size, high in zip(tile, highs)]
            misfit = tuned(planner.sketch(Plan(tuple(sizes))), self.target)[1].misfit
            if misfit is None:
                return tuple(sizes)
        shown = "x".join(str(tile[loop]) for loop in anchor.loops)
        hint = "pin a smaller tile; a size that is 0 or missing leaves its loop whole"
        raise TargetError(f"the tile {shown} does not fit in {misfit}", hint=hint)

    def _plans(self, planner: Planner, pin: Tile | None) -> list[Plan]:
        edges, tiles = self.rewriter.edges, [pin] if pin else list(planner.tiles())
        if edges == "pad":
            plans = [planner.with_edges(Plan(tile), "pad") for tile in tiles]
        else:
            paddings = planner.paddings() if edges is None else [()]
            plans = [Plan(tile, edges or "mask", grown) for tile in tiles for grown in paddings]
        if pin is None:
            plans += [split for plan in plans for split in planner.splits(plan, may_pad=edges in (None, "pad"))]
        if len(plans) > 1:
            plans = sorted(map(planner.priced, plans), key=lambda plan: plan.seconds)
            plans = [plan for plan in plans if math.isfinite(plan.seconds)]
        chosen = plans[:_BEAM]
        plain = next((plan for plan in plans if plan.split == 1 and not plan.padded), None)
        if edges is None and plain and planner.ragged(plain.tile):  # every way of handling a partial tile competes
            chosen += [planner.with_edges(plain, way) for way in _EDGES]
        chosen = list(dict.fromkeys(replace(plan, seconds=0.0) for plan in chosen))
        self.rewriter.tallies["tile"].pruned += max(0, len(plans) - len(chosen))
        return chosen

    def _built(self, group: Group, plan: Plan, frame: Frame) -> Term:
        steps = {
            (member.term.attrs.maps, loop): plan.tile[member.loops[loop]]
            for member in group.reducers
            for loop in member.term.attrs.maps.reductions
        }
        outer = padded(group, dict(plan.padded), self.steps) if plan.padded else group.root
        if outer is not group.root:
            outer = self._before_pads(outer, frame)
            group = self._grouped(core_of(outer))
        if plan.split > 1:
            return around(outer, group.root, self._split(group, plan, frame))
        return around(outer, group.root, self._tuned(LaunchBuilder(group, plan, steps, self.steps).build(), frame))

    def _tuned(self, loop: Term, frame: Frame) -> Term:
        """A launch, and those before it that peeling made, each with its best number of warps and stages."""
        if loop.args[0].op is LOOP:
            loop = remake(loop, [self._tuned(loop.args[0], frame), loop.args[1]])
        host = Recorder(loop, frame, self.target, alone=True)
        host.op(loop)
        if host.declined or host.passed:
            raise Stuck(f"the tiles do not make one kernel: {next(iter(host.declined), 'a type is not supported')}")
        kernel, cost = tuned(host.priced()[-1].kernel, self.target)
        if cost.misfit:
            raise Stuck(f"the tile does not fit in {cost.misfit}")
        return with_launch_notes(loop, kernel.warps, kernel.stages)

    def _split(self, group: Group, plan: Plan, frame: Frame) -> Term:
        """One launch for the partial results, and another that adds them up and finishes the kernel."""
        anchor = group.anchor
        length = group.extents[anchor.reductions[-1]] // plan.split
        total = self.steps.apply(
            reductions.split, anchor.term, reductions.split_use(anchor.term, plan.split, length, lanes=False)
        )
        first = self._grouped(total.args[0])
        tile = [1] * len(first.extents)
        for new, old in zip(first.anchor.loops, anchor.loops):
            tile[new] = plan.tile[old]
        parts = self._built(first, Planner(first, self.target, frame).with_edges(Plan(tuple(tile)), plan.edges), frame)
        total = remake(total, [parts, *total.args[1:]])
        second = self._grouped(rebuilt(group, lambda member, term: total if member is anchor else term))
        return self._best(second, plan.edges, frame)

    def _best(self, group: Group, edges: str, frame: Frame) -> Term:
        planner = Planner(group, self.target, frame)
        plans = (planner.priced(planner.with_edges(Plan(tile), edges)) for tile in planner.tiles())
        return self._built(group, min(plans, key=lambda plan: plan.seconds), frame)

    def _whole_tiles(self, group: Group, frame: Frame) -> Term:
        """The best launch of an op that is padded already; its tiles divide it, if any do."""
        planner = Planner(group, self.target, frame)
        plans = (planner.priced(Plan(tile)) for tile in planner.tiles())
        return self._built(group, min(plans, key=lambda plan: (bool(planner.ragged(plan.tile)), plan.seconds)), frame)

    def _before_pads(self, op: Term, frame: Frame) -> Term:
        """A producer whose result is padded along a reduction cannot share the launch, so it gets one of its own."""
        cut = [term.args[0] for term in walk([op]) if term.op is PAD]
        producers = [core_of(term) for term in cut if core_of(term).op is STRUCTURED]
        return Rebuilder(terms={each: self._whole_tiles(self._grouped(each), frame) for each in producers})(op)


def _refuse(why: Stuck) -> Term:
    raise why


def _label(group: Group, plan: Plan) -> str:
    parts = [f"blocks of {'x'.join(str(plan.tile[loop]) for loop in group.anchor.loops)}", plan.edges]
    if plan.edges != "pad":
        parts += [f"d{group.anchor.loops.index(loop)} padded to a multiple of {n}" for loop, n in plan.padded]
    return ", ".join(parts + [f"split {plan.split} ways"] * (plan.split > 1))
