"""One search: simplify, saturate, and lower the most promising programs. It can then be extracted from many times."""

from __future__ import annotations

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from eqsat_tensor.cost import blocks, dispatch
from eqsat_tensor.cost.frame import CostModel, DecidingFrame, Frame
from eqsat_tensor.egraph.custom.running import CustomRules
from eqsat_tensor.egraph.instantiation import Simplifier
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.saturation import ALGEBRA, GROW, SEVERAL, SIMPLIFY, USERS, Limits, Saturation
from eqsat_tensor.egraph.schedules.offers import Stages
from eqsat_tensor.egraph.stopping import StopReason
from eqsat_tensor.extract import Extractor
from eqsat_tensor.extract.sharing import together
from eqsat_tensor.ir.term import Term, count_terms, walk
from eqsat_tensor.ops.control import tuple_
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rule import REALS, Direction
from eqsat_tensor.rules import FAMILIES
from eqsat_tensor.rules.algebra import EARLY
from eqsat_tensor.rules.fusion import add_branch
from eqsat_tensor.search.algebra import count_pairs, do_algebra
from eqsat_tensor.search.choosing import Priced, Unwrapper, price_graph, with_schedules
from eqsat_tensor.search.cost_models import estimate, find_model
from eqsat_tensor.search.forms import Forms
from eqsat_tensor.search.gpu_loops import with_whole_kernels
from eqsat_tensor.search.narrow import has_quantized_weights, seed_narrow
from eqsat_tensor.search.options import Options, shipped_rules
from eqsat_tensor.search.panels import sharing_weights, with_panels
from eqsat_tensor.search.preparing import prepare
from eqsat_tensor.search.regions import Subgraph, can_schedule, costliest_first
from eqsat_tensor.search.scheduling import Scheduling, stages_for
from eqsat_tensor.search.unpruned import MOST_NODES, rewrite_unmarked, unmarked_merges, widen
from eqsat_tensor.search.unroll import seed_gathered
from eqsat_tensor.search.versions import with_versions
from eqsat_tensor.targets import GpuTarget

# In a larger or deeper program, a rule that simplifies subsumes its left side, lest a chain of n ops give n^2 nodes.
_SMALL_PROGRAM, _SHALLOW_PROGRAM = 150, 48
_DEFAULT_NODES = 1500
_NODES_A_TERM = 10  # for users' rules, which may apply all over a large program
_DEFAULT_ROUNDS = 12
_FEW_PAIRS = 20  # of kinds of op, that algebra may add if all its forms are to be fused
_FEW_NODES = 40  # that it may add if each is still to be padded
_FORMS_UNPRUNED = 8
_NODES_FOR_FORMS = 2000  # beyond which no further form of the program is scheduled
_NODES_FOR_CHAINS = 800  # the same, after a form with a chain, whose many ops each need rules
_CLOSING_PASSES = 6
_SECONDS_A_TERM = {"generic": 2.5e-4, "cpu": 2.5e-4, "gpu": 1.2e-3}  # a GPU's price traces every launch
_GRACE_SECONDS = 1.0
_SECONDS_TO_INLINE = 0.03  # and to price and print one region


def _depth(program: Program) -> int:
    depths: dict[Term, int] = {}
    for term in walk([program.root]):
        depths[term] = 1 + max(map(depths.__getitem__, term.needs), default=0)
    return depths[program.root]


def _ruleset(direction: Direction, is_shipped: bool) -> str:
    if not is_shipped:
        return SEVERAL if direction.has_several_results else USERS
    return ALGEBRA if direction.rule in EARLY else GROW if direction.grows else SIMPLIFY


class Search:
    def __init__(
        self,
        program: Program,
        options: Options,
        progress: Callable[[str], None] = lambda _: None,
        started: float | None = None,
        streams: bool = True,
        extractors: Iterable[Any] = (),
    ) -> None:
        """Unless it `streams`, no chain and no sweep becomes a kernel. `extractors` are those that will be used in
        place of the default one."""
        self._last_priced: tuple[CostModel, bool, Priced] | None = None
        self.streams = streams and not options.pinned
        self.program, self.options, self.progress = program, options, progress
        self.started = time.monotonic() if started is None else started
        self.deadline = self.started + (math.inf if options.time_limit is None else options.time_limit)
        self.model = find_model(None, options.target, options.over)
        if isinstance(options.target, GpuTarget) and blocks.applies(program, options.target):
            self.model = blocks.BlockModel(options.target, options.unrolling)
        elif isinstance(options.target, GpuTarget) and not options.tile and dispatch.applies(program):
            self.model = dispatch.DispatchModel(options.target)
        self.rewriter = Rewriter(options.target, options.over, options.tile, options.edges)
        self.rewriter.unrolling = options.unrolling
        chosen = set(options.rules)
        self._has_users_rules = bool(options.users_rules)
        self.rewriter.allowed = lambda direction: direction.rule in chosen and direction.name not in options.left_out
        self.directions = options.directions
        self.stages = None if isinstance(self.model, dispatch.DispatchModel) else stages_for(options)
        self.written = program  # `self.program` is what the search falls back on
        with self.rewriter.recording() as self.accuracy_steps:
            if self.stages is not None:
                program, self.program = prepare(program, self.rewriter)
        self.size = count_terms(program.roots)
        self.is_small = self.size <= _SMALL_PROGRAM
        if not self.is_small and self.stages is not None and self.stages.panel_widths:
            self.directions = sharing_weights(self.directions, program)
        before = time.monotonic()
        self.input_estimate = estimate(self.program, self.model)
        # Reading the e-graph back, pricing it and rebuilding a program each take about as long as that did.
        self._closing_time = max(
            _CLOSING_PASSES * (time.monotonic() - before), _SECONDS_A_TERM[options.target.kind] * self.size
        )
        self.complete = True  # whether every region got schedules
        nodes = _DEFAULT_NODES + _NODES_A_TERM * self.size * bool(options.users_rules or options.egglog)
        nodes = nodes if options.node_limit is None else options.node_limit // (1 + (self.stages is not None))
        limits = Limits(
            nodes,
            _DEFAULT_ROUNDS if options.round_limit is None else options.round_limit,
            self._mark(0.8 if self.stages is None else 0.35),
            growth=2 if self.is_small else 1,
        )
        self.saturation = Saturation(self.rewriter, limits)
        self.scheduling: Scheduling | None = None
        self.custom: CustomRules | None = None
        self.simplified = False
        # The input as the e-graph holds it: with each size in the normal form for its scope, and owners on loops.
        normal = Simplifier()(program.root) if limits.rounds and limits.nodes else program.root
        self.subject = program.with_root(self.saturation.owned(normal))
        self.simplest = self.subject
        self.lowered: dict[Term, None] = {}  # the regions' roots
        forms = Forms(self, extractors)
        with self.saturation.growing():
            self._saturate(forms)
            if self.stages is not None and options.round_limit != 0 and not self.out_of_time():
                self._schedule(self.stages, forms)
            elif not options.prune:
                rewrite_unmarked(self.saturation, self.directions, options, self.progress)
        self.saturation.prune("tile", 0)
        if not options.prune and self.saturation.stop_reason is StopReason.PRUNED:  # growing rules spent their rounds
            self.saturation.stop_reason = StopReason.ROUND_LIMIT

    def _mark(self, share: float) -> float:
        """The moment by which this share of the time for searching is spent."""
        return self.started + (self.deadline - self._closing_time - self.started) * share

    def out_of_time(self) -> bool:
        """Whether even extracting would overrun the limit by more than a moment."""
        late = time.monotonic() + self._closing_time > self.deadline + _GRACE_SECONDS
        if late:
            self.saturation.stop_reason = StopReason.TIME_LIMIT
        return late

    def _saturate(self, forms: Forms) -> None:
        saturation, shipped = self.saturation, set(shipped_rules())
        saturation.start(self.subject.roots)
        self.custom = CustomRules(saturation, self.options.egglog) if self.options.egglog else None
        if self.out_of_time():
            return
        rulesets = defaultdict[str, list[Direction]](list)
        for each in self.directions:
            rulesets[_ruleset(each, each.rule in shipped)].append(each)
        is_large = not self.is_small or _depth(self.subject) > _SHALLOW_PROGRAM
        saturation.ruleset(SIMPLIFY, subsumes=is_large)
        if is_large and rulesets[SIMPLIFY]:  # users' rules see the input before any of it is subsumed
            self._explore({name: rulesets[name] for name in (USERS, SEVERAL)})
        if saturation.limits.rounds and saturation.limits.nodes:
            seed_gathered(saturation, self.subject)
            seed_narrow(saturation, self.subject)
            has_forms = (self._run_custom() and not is_large) | self._start_with_algebra(rulesets, is_large, forms)
            saturation.simplify(rulesets[SIMPLIFY], every_form=has_forms)
            self.simplified = True
            if self.stages is not None:
                self.simplest = self._simplest()
        self._explore(rulesets)
        if self._run_custom():
            saturation.simplify(rulesets[SIMPLIFY], every_form=not is_large)

    def _run_custom(self) -> bool:
        return self.custom is not None and self.custom.run()

    def _start_with_algebra(self, rulesets: dict[str, list[Direction]], is_large: bool, forms: Forms) -> bool:
        """Says whether that gave new forms. Fusing all forms of a large program, or forms of many kinds, would take ten
        times as long. So then only the cheapest goes on, and algebra is left out of the later rounds."""
        saturation, algebra = self.saturation, rulesets.pop(ALGEBRA, [])
        pairs = 0 if is_large else count_pairs(saturation)
        merges = [] if self.options.prune else unmarked_merges(algebra)
        added = do_algebra(saturation, [*algebra, *merges], self.options, self.progress)
        if added > _FEW_NODES and self.options.prune:
            rulesets[GROW] = [each for each in rulesets[GROW] if each.rule not in FAMILIES["padding"]]
        if not is_large and count_pairs(saturation) - pairs <= _FEW_PAIRS:
            rulesets[ALGEBRA] = [each for each in algebra if each.rule.needs_reals and not each.has_several_results]
        elif added and self.options.over == REALS and self.options.prune and not self.out_of_time():
            self._explore({name: rulesets[name] for name in (USERS, SEVERAL)})
            priced, best = forms.cheapest()
            kept = (best, *forms.rival_choices(priced))
            saturation.keep_only({priced.enodes[node] for each in kept for node in each.choices.values()})
            if saturation.stop_reason is StopReason.SATURATED:
                saturation.stop_reason = StopReason.PRUNED
        return bool(added)

    def _explore(self, rulesets: dict[str, Any]) -> None:
        for done in self.saturation.explore(rulesets):
            self.progress(f"round {len(self.saturation.rounds)}: {done.terms} terms")

    def _simplest(self) -> Program:
        snapshot, unwrap = self.saturation.snapshot(), Unwrapper()
        unwrap.keeps_owners = True
        roots = [snapshot.representatives[snapshot.class_of(root)] for root in self.subject.roots]
        return self.subject.with_root(unwrap(tuple_(roots)))

    @property
    def extractor(self) -> str | Extractor:
        """The default one."""
        return together if self.options.over == REALS or self.saturation.shares_results else "greedy"

    def time_left(self) -> float | None:
        return None if self.deadline == math.inf else max(0.0, self.deadline - time.monotonic()) / 2

    @property
    def launches(self) -> bool:
        """Whether the program is scheduled as a GPU's launches."""
        return isinstance(self.options.target, GpuTarget) and self.stages is not None

    def completed(self, program: Program) -> Program:
        """A program with one kernel for each loop of the user's whose tiles fit a GPU's block."""
        return with_whole_kernels(program, self.rewriter) if self.launches and not self.options.pinned else program

    def _schedule(self, stages: Stages, forms: Forms) -> None:
        saturation, options = self.saturation, self.options
        needed, others = forms.to_schedule(stages)
        if not options.prune:
            rewrite_unmarked(self.saturation, self.directions, options, self.progress)
            others += itertools.chain(*forms.to_schedule(stages, _FORMS_UNPRUNED, math.inf))
        # A user's rule may match across a contraction's operands, so a small program then stays in one piece.
        layered = not self.is_small or not self._has_users_rules
        distinct = {each.program: each for each in (*needed, *others, *needed)}
        cut = {form: forms.cut_up(each, layered) for form, each in distinct.items()}
        needed = [cut[each.program][0] for each in needed]
        variants = {variant.program: variant for variant, _ in cut.values()} | {each.program: each for each in needed}
        regions = {variant.program: own for variant, own in cut.values()}
        is_model = not self.is_small or has_quantized_weights(self.subject)
        regions = {form: with_panels(own, stages, is_model) for form, own in regions.items()}
        if self.rewriter.allowed(add_branch):
            regions = {form: [with_versions(each, stages) for each in own] for form, own in regions.items()}
        if not any(regions.values()):
            return
        nodes = 2**62 if options.node_limit is None else options.node_limit
        saturation.limits = saturation.limits._replace(nodes=nodes, deadline=self._mark(0.5))
        scheduling = self.scheduling = Scheduling(
            saturation, stages, options, [*itertools.chain(*regions.values())], self.streams
        )
        has_chain = any(region.is_chain for region in regions[needed[0].program])
        crowded = MOST_NODES if not options.prune else _NODES_FOR_CHAINS if has_chain else _NODES_FOR_FORMS
        for form, own in regions.items():
            if variants[form] not in needed and saturation.nodes > crowded:
                saturation.prune("tile")
                break
            _, extracted, sweeping, cuts = variants[form]
            scheduling.steps |= {region.root: sweeping for region in [each for each in own if each.streams][:1]}
            for written, chosen, final in zip(self.subject.roots, extracted.roots, form.roots):
                saturation.equate(written, chosen, refines=True)
                saturation.equate(chosen, final, cuts, refines=True)
            # Under a limit, the costliest regions are finished before the others are begun.
            is_limited = options.time_limit is not None or options.node_limit is not None
            for batch in costliest_first(own, self.model) if is_limited else [own]:
                self._grow(scheduling, batch, len(own))
        if not options.prune and self.complete:
            widen(scheduling, options, self.progress)
        scheduling.read()

    def _grow(self, scheduling: Scheduling, regions: list[Subgraph], total: int) -> None:
        saturation, is_free = self.saturation, not self.options.pinned
        owed = _SECONDS_TO_INLINE * (len(self.lowered) + len(regions)) * bool(self.lowered)
        if time.monotonic() + self._closing_time + owed > self.deadline + _GRACE_SECONDS / 2:
            saturation.stop_reason, self.complete = StopReason.TIME_LIMIT, False
        if self.complete and not (is_free and saturation.exhausted()):
            self.lowered |= dict.fromkeys(region.root for region in regions)
            for _ in scheduling.grow(regions):
                self.progress(
                    f"scheduling {min(total, len(self.lowered))} of {total} kernels: {saturation.nodes} terms"
                )
                if is_free and saturation.exhausted():
                    return

    def priced(self, model: CostModel, prune: bool = True) -> Priced:
        """Several extractors in a row get one graph."""
        if self._last_priced is None or self._last_priced[:2] != (model, prune):
            self._last_priced = model, prune, self._priced(model, prune)
        return self._last_priced[2]

    def _priced(self, model: CostModel, prune: bool) -> Priced:
        """Under pins, an op may stay on tensors only inside a kernel, which says why."""
        binds = self.options.pinned and self.lowered and self.complete

        def own(term: Term, _: Frame) -> float | None:
            return math.inf if binds and can_schedule(term) else None

        frame = (Frame() if self.scheduling is None or self.launches else DecidingFrame()).enter(self.subject.root)
        priced = price_graph(self.saturation, self.subject, model, own, frame)
        if self.scheduling is None:
            return priced
        pricer = self.scheduling.pricer(model, prune and self.options.prune)
        priced = with_schedules(priced, self.scheduling, pricer, frame)
        if pricer.pruned:
            self.saturation.prune("tile", max(0, pricer.pruned - self.rewriter.tallies["tile"].pruned))
        return priced
