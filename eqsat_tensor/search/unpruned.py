"""What `prune=False` adds to a search: the offers and the rewrites that are otherwise taken not to pay.

They come after the usual ones have run, so a limit that cuts them short leaves the usual schedules whole.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from eqsat_tensor.egraph.saturation import Saturation
from eqsat_tensor.egraph.schedules.offers import ANY, Offer, Stages
from eqsat_tensor.egraph.stopping import StopReason
from eqsat_tensor.ir.term import Term
from eqsat_tensor.programs.rule import Direction, RuleContext, Suggestion
from eqsat_tensor.rules.algebra.merging import has_too_many_siblings
from eqsat_tensor.rules.windows import ends_long_chain, is_parallel_insert
from eqsat_tensor.search.options import Options, shipped_rules
from eqsat_tensor.search.scheduling import Scheduling

MOST_NODES = 100_000  # unless the user gives a limit
_EDGES = ("peel", "mask", "pad")
_CUTS = (*_EDGES, "taper")
_SPLITS = ("split", "share")
_REGISTER_TILE = 16  # on a CPU, up to this size a tile is one for registers, and beyond it one for a cache
_MOST_PARTS = 32  # up to here, a reduction is shared among any number of blocks
# These marks keep a program valid, or the search finite. Any other only predicts that a rewrite would not pay.
_BINDING_MARKS = (is_parallel_insert, ends_long_chain, has_too_many_siblings)


def _is_choice(offer: Offer) -> bool:
    """Others have only one size that means anything, or bind each op that they fit: to widen those would force them."""
    actions = set(offer.actions.split())
    is_cut = not actions.isdisjoint((*_CUTS, "tile")) and not offer.repeats
    return (is_cut or not actions.isdisjoint(_SPLITS)) and not offer.streams


def _cpu_sizes(sizes: set[int]) -> set[int]:
    if max(sizes) <= _REGISTER_TILE:
        return set(range(1, max(sizes) + 1))
    return sizes | {size * factor // 2 for size in (min(sizes), max(sizes)) for factor in (1, 4)}


def _gpu_sizes(sizes: set[int]) -> set[int]:
    """A block's sides are powers of two."""
    return sizes | {1 << power for power in range(min(sizes).bit_length(), max(sizes).bit_length())}


def _widened(alike: Sequence[Offer], stages: Stages, edges: str | None, capacity: int | None) -> Offer:
    """One offer for all of a role's in a stage. Its tiles must be within a `capacity`, if no later stage cuts them."""
    sizes = {size for offer in alike for size in offer.sizes}
    actions = {action for offer in alike for action in offer.actions.split()}
    most = max(offer.units[1] for offer in alike)
    if not actions.isdisjoint(_SPLITS):
        sizes |= set(range(min(sizes), min(max(sizes), _MOST_PARTS)))
    else:
        sizes = _gpu_sizes(sizes) if stages.nests else _cpu_sizes(sizes)
        if edges is None and not actions.isdisjoint(_CUTS):
            is_small = max(sizes) <= _REGISTER_TILE
            actions |= {"peel", "mask"} if stages.nests else set(_EDGES) if is_small and capacity else set()
    units = ANY if capacity is None else (0, max(most, capacity))
    steps = (min(2, *(offer.steps[0] for offer in alike)), ANY[1])
    return alike[0]._replace(
        actions=" ".join(sorted(actions)), sizes=sorted(sizes), units=units, terms=ANY, steps=steps
    )


def _grown(offer: Offer) -> Offer:
    """An axis of any length, padded to whole tiles that may be a good deal smaller, or larger."""
    sizes = {size * factor // 4 for size in offer.sizes for factor in (1, 2, 4, 8)}
    return offer._replace(sizes=sorted(sizes - {0}), steps=(2, ANY[1]))


def _stage_by_stage(stages: Stages, edges: str | None) -> Iterator[tuple[int, list[Offer]]]:
    capacity = min(offer.units[1] for stage in stages.offers for offer in stage if offer.actions == "vectorize")
    cut_later: set[str] = set()
    for number, stage in reversed(list(enumerate(stages.offers))):
        groups = defaultdict[object, list[Offer]](list)
        for offer in filter(_is_choice, stage):
            groups[offer.role, offer.order, offer.enters, offer.summed, offer.actions in _SPLITS].append(offer)
        wider = [
            _widened(alike, stages, edges, None if alike[0].role in cut_later else capacity)
            for alike in groups.values()
        ]
        wider += [offer._replace(units=ANY) for offer in stage if offer.actions == "pack"]
        wider += [offer._replace(steps=(1, ANY[1])) for offer in stage if offer.actions == "align"]
        wider += [_grown(offer) for offer in stage if offer.actions == "grow"]
        cut_later |= {offer.role for offer in wider}
        if wider:
            yield number, wider


def widen(scheduling: Scheduling, options: Options, progress: Callable[[str], None]) -> None:
    """More rounds, with all that each stage can offer. Inner stages come first, so that each new outer loop finds its
    tiles' schedules complete. Where pins bind a GPU's whole tile, nothing is left to offer."""
    saturation, stages = scheduling.saturation, scheduling.stages
    if options.node_limit is None:
        saturation.limits = saturation.limits._replace(nodes=MOST_NODES)
    for at, listed in enumerate([] if stages.binding else stages.lists):
        for number, offers in _stage_by_stage(listed, options.edges):
            if saturation.exhausted():
                return
            scheduling.space.offer(at, number, offers)
            for _ in scheduling.rounds():
                progress(f"scheduling without pruning: {saturation.nodes} terms")
                if saturation.exhausted():
                    return


def _unmarked(direction: Direction) -> Direction:
    def suggest(term: Term, context: RuleContext) -> Iterator[Suggestion]:
        for each in direction.suggest(term, context):
            binding = tuple((mark, part) for mark, part in each.unless if mark in _BINDING_MARKS)
            if binding != each.unless or each.provided:
                yield each._replace(unless=binding, provided=())

    return replace(direction, suggest=suggest, grows=True)


def unmarked_merges(directions: Iterable[Direction]) -> list[Direction]:
    """Rules with several results match every group of products, so they too must see only the input's."""
    return [_unmarked(each) for each in directions if each.has_several_results]


def rewrite_unmarked(
    saturation: Saturation, directions: Iterable[Direction], options: Options, progress: Callable[[str], None]
) -> None:
    """Makes the rewrites that the shipped directions hold back, such as fusing a producer that has other users. They
    can undo what simplifying does, so they get only the rounds of any rule that grows."""
    limits, shipped, reason, before = (
        saturation.limits,
        set(shipped_rules()),
        saturation.stop_reason,
        saturation.count(),
    )
    single = (each for each in directions if each.rule in shipped and each.patterns and not each.has_several_results)
    freed = list(map(_unmarked, single))
    nodes = limits.nodes - before * (options.node_limit is not None)
    for count in saturation.expand(freed, "unmarked", min(limits.rounds, limits.growth), nodes):
        progress(f"rewriting without pruning: {count} terms")
    if saturation.count() == before and saturation.stop_reason is not StopReason.TIME_LIMIT:
        saturation.stop_reason = reason
