"""The second half of a search: a program's regions become kernels, and egglog makes their schedules."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from eqsat_tensor.cost.frame import CostModel, Frame
from eqsat_tensor.egraph.provenance import Step
from eqsat_tensor.egraph.saturation import USERS, Saturation
from eqsat_tensor.egraph.schedules.members import Argument, Member, steps_of
from eqsat_tensor.egraph.schedules.offers import Stages
from eqsat_tensor.egraph.schedules.space import Space
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import Scope, inside
from eqsat_tensor.ir.term import Term, make, remake, walk
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.ops.control import if_
from eqsat_tensor.ops.kernels import CALL, Call, OutlinedKernel
from eqsat_tensor.ops.shapes import cast
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.programs.rule import Suggestion
from eqsat_tensor.rules import FAMILIES
from eqsat_tensor.rules.fusion import add_branch, guard_against_empty
from eqsat_tensor.search.building import unbound
from eqsat_tensor.search.cpu_stages import cpu_stages
from eqsat_tensor.search.gpu_stages import gpu_stages
from eqsat_tensor.search.kernels import Chosen, Terms, inline
from eqsat_tensor.search.options import Options
from eqsat_tensor.search.pricing import Prices
from eqsat_tensor.search.regions import Subgraph
from eqsat_tensor.search.schedule_models import BoundScheduleModel
from eqsat_tensor.search.whole_pricing import WholePrices
from eqsat_tensor.targets import CpuTarget, GpuTarget

OUTLINE = "outline"  # the step that makes a region a call
_FOLDING = "folding"
_NODES_FOR_USERS = 20_000  # beyond which their rules are not run in tiles again


class Pricer(Protocol):
    """What `Prices` and a GPU's pricer have in common."""

    reasons: dict[int, str]
    pruned: int

    def alternatives(self, eclass: int) -> dict[Member, float]: ...

    def excess(self, roots: list[int]) -> dict[tuple[int, Member], float]: ...

    def call_cost(self, eclass: int) -> float: ...


def stages_for(options: Options) -> Stages | None:
    if isinstance(options.target, CpuTarget):
        return cpu_stages(options.target, options)
    return gpu_stages(options.target, options) if isinstance(options.target, GpuTarget) else None


class Scheduling:
    terms: Terms  # once the space has been read

    def __init__(
        self, saturation: Saturation, stages: Stages, options: Options, regions: Sequence[Subgraph], streams: bool
    ) -> None:
        self.saturation, self.rewriter, self.stages = saturation, saturation.rewriter, stages
        self.streams = streams and any(region.streams for region in regions)
        self.space = Space(saturation, stages, {rule.name for rule in options.rules}, self.streams)
        self.space.rules.constants = any(layout.constant for region in regions for layout in region.layouts)
        self.kernels: dict[OutlinedKernel, int] = {}  # each one's number among the space's roots
        self.steps: dict[Term, Sequence[Step]] = {}  # that made a region, by its root; they count if it is called
        self._known: dict[object, OutlinedKernel] = {}
        self._symbols: dict[OutlinedKernel, tuple[Any, ...]] = {}
        slicing = set(FAMILIES["slices"])
        self._users = [each for rule in options.users_rules for each in rule.directions]
        self._users = [each for each in self._users if not each.has_several_results]  # they would join two kernels
        self._folds = [each for each in options.directions if each.rule in slicing and not each.grows]
        self.space.rules.for_users = bool(self._users)
        given = (value for region in regions for value in (region.root, *region.arguments.values()))
        if self._users and not any(value in self.rewriter.undefined for value in given):
            self.space.define_arguments()

    def _call(self, region: Subgraph, scope: Scope) -> Term:
        if region.key not in self._known:
            layouts = dict(zip(region.arguments, region.layouts))
            kernel = self._known[region.key] = OutlinedKernel(region.body, layouts, name=f"kernel {len(self.kernels)}")
            self.kernels[kernel], self._symbols[kernel] = len(self.kernels), tuple(region.sizes)
            # A GPU launches a kernel from anywhere. Threads are started only outside every loop.
            outermost = bool(self.stages.nests) or region.is_outermost
            arguments = [Argument(*each) for each in layouts.items()]
            self.space.add(region.body, arguments, outermost, self.streams and region.streams, region.stage)
        call = Call(self._known[region.key], tuple(region.sizes.values()), region.root.type)
        return make(CALL, tuple(region.arguments.values()), call, scope=scope)

    def _calls(self, region: Subgraph, scope: Scope) -> Term:
        """Of the first version whose condition holds."""
        if not region.versions:
            return self._call(region, scope)
        (condition, first), others = region.versions[0], region._replace(versions=region.versions[1:])
        self.rewriter.record([Step(add_branch.name)])
        then, otherwise = scope.branch(condition), scope.branch(ix.negate(condition))
        calls = self._call(first, then), self._calls(others, otherwise)
        with inside(scope):
            return if_(condition, lambda: calls[0], lambda: calls[1])

    def _outline(self, region: Subgraph) -> None:
        root = region.root
        with self.rewriter.recording() as steps:
            if not region.needs_elements:
                found = self._calls(region, root.scope)
            elif (guarded := self.rewriter.apply(guard_against_empty, root, Suggestion((root.ndim,)))) is not None:
                found = remake(guarded, [self._calls(region, guarded.attrs.then), guarded.args[1]])
            else:
                return
        self.saturation.equate(root, found, [*self.steps.get(root, ()), *steps, Step(OUTLINE)])

    def grow(self, regions: Sequence[Subgraph]) -> Iterator[None]:
        """Outlines the regions, and gives the rounds that schedule them."""
        with self.saturation.database.uniting_at_once():
            for region in regions:
                self._outline(region)
        return self.rounds()

    def rounds(self) -> Iterator[None]:
        """Each makes one more level of loops, and runs users' rules in all bodies."""
        saturation, changed = self.saturation, True
        while changed:
            changed = self.space.round()
            if self._users and saturation.count() < _NODES_FOR_USERS:
                changed |= self.space.run(self._users, USERS)
            saturation.count()
            yield

    def read(self) -> None:
        if not self.saturation.exhausted():
            self.space.run(self.space.folds(self._folds), _FOLDING)
        self.terms = Terms(self.space.read(), self.rewriter)
        members = (member for held in self.terms.schedules.members.values() for member in held)
        for step in (step for member in members for step in steps_of(member)):
            self.rewriter.tallies[step.rule].matches += 1
            self.rewriter.tallies[step.rule].fired += 1

    def eclass(self, kernel: OutlinedKernel) -> int:
        return self.terms.schedules.roots[self.kernels[kernel]]

    def share(self, call: Call) -> float:
        """The call's work over the kernel's, each at its own typical sizes, but at most 1. A kernel does not know that
        its symbol stands for `n // 1024`, say, and the ops that it competes with do."""
        own, given = Frame(), Frame()
        given.sizes.update(zip(self._symbols[call.kernel], map(own.count, call.sizes)))
        ops = [op for op in walk([call.kernel.body]) if op.op is STRUCTURED]
        done, priced = (sum(math.prod(map(frame.count, extents(op))) for op in ops) for frame in (given, own))
        return min(1.0, done / priced) if priced else 1.0

    def pricer(self, model: CostModel, prune: bool) -> Pricer:
        if isinstance(model, BoundScheduleModel):
            guide = self.pricer(model.guide, prune=False)
            return WholePrices(self.terms, model, guide.excess(self.terms.schedules.roots), self._built, guide.reasons)
        if not self.stages.nests:
            return Prices(self.terms, self.stages, model, prune)
        from eqsat_tensor.search.gpu_pricing import launch_pricer

        return launch_pricer(self.terms, self.stages, model, prune)

    def chosen(self, choose: Callable[[int], Member], memo: dict[Any, Term]) -> Callable[[int], Term]:
        """Builds the closed term of a kernel's class."""
        if self.stages.nests:
            from eqsat_tensor.search.gpu_launches import Launches

            return Launches(self.terms, choose, memo)
        return Chosen(self.terms, choose, memo)

    def _built(self, eclass: int, choose: Callable[[int], Member], memo: dict[Any, Term]) -> Term:
        return self.finished(self.chosen(choose, memo)(eclass))

    def finished(self, body: Term) -> Term:
        """A kernel's chosen term in the form that its target runs."""
        if self.stages.nests:
            from eqsat_tensor.search.gpu_launches import finished

            return finished(self.terms, body)
        return body

    def inline(self, call: Call, body: Term, args: tuple[Term, ...], scope: Scope) -> Term:
        """`body` is a closed term of the kernel's class."""
        values: dict[object, Term] = {Argument(*each): arg for each, arg in zip(call.kernel.layouts.items(), args)}
        sizes, names = dict(zip(self._symbols[call.kernel], call.sizes)), self.terms.names(walk([body]))
        with inside(scope):
            given = {
                term: values[name] if name in values else unbound(name, term, sizes) for term, name in names.items()
            }
            result = inline(body, given, sizes)
            # A version may know a size as a number. If its type said so, the branches could not share their memory.
            if scope.kind == "branch" and not self.stages.nests and isinstance(call.type, Shaped) and 1 in result.shape:
                return cast(result, call.type.shape)
            return result
