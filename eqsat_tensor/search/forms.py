"""Which forms of a saturated program get schedules, and how each is cut into regions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.egraph.schedules.offers import Stages
from eqsat_tensor.extract import Extraction, extract, top_k
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.control import LOOP
from eqsat_tensor.ops.leaves import EMPTY
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rule import REALS
from eqsat_tensor.rules.patterns import is_contraction
from eqsat_tensor.search.choosing import Priced, build_program, price_graph
from eqsat_tensor.search.epilogues import as_scheduled
from eqsat_tensor.search.gpu_loops import whole_kernels
from eqsat_tensor.search.narrow import with_storage
from eqsat_tensor.search.precomputing import precomputed
from eqsat_tensor.search.regions import Subgraph, regions_of
from eqsat_tensor.search.regrouping import with_longer_rows
from eqsat_tensor.search.variants import Variant, variants_of
from eqsat_tensor.targets import CpuTarget, GpuTarget

if TYPE_CHECKING:
    from eqsat_tensor.search.pipeline import Search

_MOST, _CLOSE = 3, 1.25  # forms, and the most that one may cost over the cheapest


def _loops(program: Program) -> int:
    return sum(term.op is LOOP for term in walk(program.roots))


def _outline(program: Program) -> object:
    """Equal for forms that differ only in how elementwise work is cut into ops, which their schedules undo, or in how
    a constant is computed."""
    frame = Frame()
    terms = walk(program.roots, lambda term: not frame.is_precomputed(term))
    tensors = (term for term in terms if term.op is not EMPTY and term.kind == "tensor")
    heavy = (term for term in tensors if term.op is not STRUCTURED or is_contraction(term))
    return frozenset(Counter((term.op, term.attrs, term.type) for term in heavy).items())


class Forms:
    def __init__(self, search: Search, extractors: Iterable[Any]) -> None:
        """Only a form with schedules can win. So the form that each extractor prefers gets them too."""
        names = ("tree" if callable(each) else each for each in (*extractors, *["tree"] * (not search.options.prune)))
        self.search, self._rivals = search, [name for name in dict.fromkeys(names) if name not in (None, "top-k")]

    def cheapest(self) -> tuple[Priced, Extraction]:
        search = self.search
        priced = price_graph(search.saturation, search.subject, search.model, search.model.ideal_node)
        if search.options.over == REALS and isinstance(search.options.target, CpuTarget | GpuTarget):
            priced = as_scheduled(priced, search.model, search.options.target)
        return with_storage(
            priced,
            search.model,
            search.options.target,
            lambda graph: extract(graph, search.extractor, search.time_left()),
        )

    def rival_choices(self, priced: Priced) -> list[Extraction]:
        return [extract(priced.graph, name, self.search.time_left()) for name in self._rivals]

    def _rival_forms(self) -> list[Program]:
        """Where a value can be shared or not, extractors disagree on the form."""
        search = self.search
        if (
            not self._rivals
            or search.options.pinned
            or not (search.options.over == REALS or search.options.users_rules or search.options.egglog)
        ):
            return []
        priced, _ = self.cheapest()
        built = (build_program(priced, e.choices, search.subject, {}, owners=True) for e in self.rival_choices(priced))
        return [form for form in dict.fromkeys(built) if form is not None]

    def best(self, count: int, close: float = _CLOSE) -> Iterator[Program]:
        """The programs that would be cheapest if their structured ops were scheduled as well as can be hoped."""
        priced, best = self.cheapest()
        for choice in top_k(priced.graph, 4 * count, best, self.search.time_left()) if count > 1 else [best]:
            found = build_program(priced, choice.choices, self.search.subject, {}, owners=True)
            if found is not None and (choice.cost <= best.cost * close or close == math.inf):
                yield found

    def to_schedule(
        self, stages: Stages, most: int = _MOST, close: float = _CLOSE
    ) -> tuple[list[Variant], list[Variant]]:
        """The forms of the program that get schedules, and those that get them while the e-graph is small."""
        search = self.search
        count = most if search.is_small and not search.options.pinned else 1
        forms = list(self.best(count, close)) or [search.subject]
        # Small tiles fit the caches, so their ideal cost looks good; but only an untiled op can be tiled anew.
        untiled = [search.simplest] if _loops(search.simplest) < max(_loops(forms[0]), _loops(search.program)) else []
        distinct: dict[object, Program] = {}
        for form in (*untiled, *forms):
            distinct.setdefault(_outline(form), form)
        first, *others = list(distinct.values())[:count]
        if search.options.over == REALS and isinstance(search.options.target, GpuTarget):
            first, *others = (precomputed(form, search.subject, search.saturation) for form in (first, *others))
        # A user's rule may match, in a tile, ops that the other forms have fused.
        written = [search.subject] * (bool(search.options.users_rules) and count > 1)
        written += [form for form in self._rival_forms() if _outline(form) != _outline(forms[0])]
        if search.options.over != REALS:
            return [Variant(each, each) for each in (first, *written)], [Variant(each, each) for each in others]
        lengths = stages.sweeping if search.streams else None
        likeliest, *variants = variants_of(first, search.rewriter, lengths)
        variants += [
            variants_of(form, search.rewriter, lengths)[0] for form in others[: count - 1 - len(variants[: count - 1])]
        ]
        needed = [likeliest, *(variants_of(form, search.rewriter, None)[0] for form in written)]
        return [*map(self._owned, needed)], [*map(self._owned, variants[: count - 1])]

    def _owned(self, variant: Variant) -> Variant:
        """Rewriting a form takes the owners from its loops, and the e-graph holds no loop without one."""
        return variant._replace(program=variant.program.with_root(self.search.saturation.owned(variant.program.root)))

    def _regions(self, form: Program, layered: bool) -> list[Subgraph]:
        """Those that need schedules, which the ops of such a loop do not."""
        search = self.search
        loops = whole_kernels(form.root, search.rewriter) if search.launches and not search.options.pinned else {}
        regions = regions_of(form.root, layered, search.streams, search.launches)
        return [each for each in regions if not any(each.root.scope.within(loop.attrs.scope) for loop in loops)]

    def cut_up(self, variant: Variant, layered: bool) -> tuple[Variant, list[Subgraph]]:
        """A form and its regions. On a CPU, their short rows are merged, unless a pin or a rule counts on the loops."""
        search = self.search
        regions, root = self._regions(variant.program, layered), variant.program.root
        if search.launches or search.options.pinned or search.options.users_rules:
            return variant, regions
        with search.rewriter.recording() as steps:
            merged = with_longer_rows(root, regions, search.rewriter)
        if merged is root:
            return variant, regions
        longer = variant._replace(program=variant.program.with_root(merged), cuts=(*variant.cuts, *steps))
        return self.cut_up(self._owned(longer), layered)
