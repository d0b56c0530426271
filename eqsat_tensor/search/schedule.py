"""The chosen schedules as a tree, each loop with its part of the program's predicted cost."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from eqsat_tensor.cost.cpu import CpuModel
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.egraph.schedules import roles
from eqsat_tensor.egraph.schedules.members import LoopNode, Member, OpNode, is_plain
from eqsat_tensor.egraph.schedules.printing import REDUCED
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.control import TUPLE
from eqsat_tensor.ops.kernels import CALL
from eqsat_tensor.ops.packing import PACK
from eqsat_tensor.ops.slices import PAD
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.ops.sweeps import SWEEP
from eqsat_tensor.ops.transfers import WRITE
from eqsat_tensor.search.kernels import Terms
from eqsat_tensor.search.outcome import Candidate, Outcome

PLAIN = "plain loops"
NEVER = 1e-9  # the runs of a body that typical sizes do not reach
_MOST_NAMED = 4  # ops; more are counted by kind
_KINDS = {roles.CONTRACTION: "contraction", roles.REDUCTION: "reduction"}


class Entry(NamedTuple):
    """`scale` turns the price of one of the class's e-nodes, taken alone, into its cost in this program: that of one
    run, or the average over its caller's runs if it `is_rare`, as it is in a branch. It is 0 for work on constants."""

    eclass: int
    member: Member
    depth: int
    cost: float
    scale: float
    is_rare: bool
    is_repeat: bool  # the class was listed before, with all that is under it
    runs: float  # for each of its caller

    @property
    def total(self) -> float:
        return self.cost * max(1.0, self.runs)


def describe(term: Term | None) -> str:
    """The kinds of op in a term, and the loops of its main one."""
    ops = [each for each in walk([] if term is None else [term]) if each.op in (STRUCTURED, SWEEP)]
    ops = [op for op in ops if op is term or op.op is SWEEP or roles.kind_of(op.attrs) != roles.INITIALIZER]
    if not ops:
        return "" if term is None else str(term.op)
    loops = max((op.args[0].shape if op.op is SWEEP else extents(op) for op in ops), key=len)
    sizes = map(size_text, loops)
    kinds = list(map(_kind, ops))
    if len(kinds) > _MOST_NAMED:
        kinds = [kind if count == 1 else f"{count} {kind}" for kind, count in Counter(kinds).items()]
    return f"{' + '.join(kinds)} {'x'.join(sizes)}".strip()


def _kind(op: Term) -> str:
    if op.op is SWEEP:
        return "sweep"
    body = op.attrs.body
    return _KINDS.get(roles.kind_of(op.attrs), "elementwise" if body.operations else "copy" if body.used else "fill")


def label(member: Member) -> str:
    """What an e-node does, in a few words."""
    if type(member) is OpNode:
        if member.op is TUPLE:
            return "each result in turn"
        return PLAIN if is_plain(member) else "vectorize" if member.op is WRITE else str(member.op)
    if type(member) is not LoopNode:
        return "parameter"
    axis, edge = f"d{member.axis % REDUCED}", member.kind.lower()
    if member.kind == "Skip":
        return f"skip what is masked of {axis}"
    if member.kind in ("Pad", "Version"):
        return (
            f"pad {axis} to a multiple of {member.step}"
            if edge == "pad"
            else f"a version for {axis} up to {member.step}"
        )
    verb, shared = "unroll" if edge == "unroll" else "tile", " in parallel" * (member.order == "forall")
    return f"{verb} {axis} by {member.step}{shared}" + f", {edge} the edge" * (edge in ("peel", "mask", "overlap"))


def paddings(terms: Terms, member: Member) -> list[tuple[Size, Size]]:
    """The lengths before and after, wherever an e-node's operands are padded copies."""
    found: dict[tuple[Size, Size], None] = {}
    for eclass in _operands(member):
        for each in terms.schedules.members[eclass]:
            if type(each) is OpNode and each.op is PAD:
                pairs = zip(each.fields[1][0].shape, terms.stand_in(eclass).shape)
                found |= {(old, new): None for old, new in pairs if old != new}
    return list(found)


def _unlisted(terms: Terms, chosen: Mapping[int, Member], member: Member) -> Iterator[tuple[int, Member]]:
    """The views and the vector code under an e-node."""
    for eclass in (pending := _operands(member)):
        below = chosen.get(eclass)
        if below is not None and not _is_listed(terms, below):
            yield eclass, below
            pending += [child for child in below.children if child not in pending]


def loops_in_registers(terms: Terms, chosen: Mapping[int, Member], member: Member) -> list[int]:
    return [eclass for eclass, below in _unlisted(terms, chosen, member) if type(below) is LoopNode]


def plan_label(terms: Terms, chosen: Mapping[int, Member], member: Member) -> str:
    """As `label`, with the loops that run in registers, and the operands that are padded or packed under the e-node."""
    found = [label(member)]
    for below in (member, *(each for _, each in _unlisted(terms, chosen, member))):
        found += [label(below)] * (type(below) is LoopNode)
        found += ["on a constant packed in advance"] * (type(below) is OpNode and below.op is PACK)
        found += [
            f"on operands padded from {size_text(old)} to {size_text(new)}" for old, new in paddings(terms, below)
        ]
    return ", ".join(dict.fromkeys(found))


def size_text(size: Size) -> str:
    return str(size) if isinstance(size, int) else "?"


def _operands(member: Member) -> list[int]:
    return list(member.children[len(member.bodies) if type(member) is LoopNode else 0 :])


def _is_listed(terms: Terms, member: Member) -> bool:
    """Whether an e-node computes tensors. Vector code and views belong to the entry that uses them."""
    if type(member) is OpNode:
        return member.op is WRITE or is_plain(member)
    return type(member) is LoopNode and not terms.schedules.on_vectors(member)


def schedule(outcome: Outcome, candidate: Candidate) -> Iterator[Entry]:
    """Callers first. An e-node is priced alone and from cold caches, where a program finds much of its data cached.
    So parts that would together take longer than their whole share its cost, in proportion to their prices."""
    scheduling, priced = outcome.search.scheduling, candidate.priced
    if scheduling is None or priced is None or priced.pricer is None:
        return
    chosen, terms, pricer, listed = candidate.members, scheduling.terms, priced.pricer, set[int]()

    def parts(member: Member) -> dict[int, float]:
        runs = dict(zip(member.children, terms.trips(member))) if type(member) is LoopNode else {}
        runs = {body: min(1.0, count) if member.order == "forall" else count or NEVER for body, count in runs.items()}  # type: ignore[union-attr]
        for eclass in (pending := _operands(member)):
            if _is_listed(terms, chosen[eclass]):
                runs.setdefault(eclass, 1.0)
            else:
                pending += [child for child in _operands(chosen[eclass]) if child not in pending]
        return runs

    def entries(runs: Mapping[int, float], whole: float, most: float, depth: int) -> Iterator[Entry]:
        alone = {eclass: pricer.alternatives(eclass).get(chosen[eclass], 0.0) for eclass in runs}
        total = sum(count * alone[eclass] for eclass, count in runs.items())
        fitted = min(most, whole / total) if total else most
        for eclass, count in runs.items():
            scale = fitted * min(1.0, count)
            cost = alone[eclass] * scale
            yield Entry(eclass, chosen[eclass], depth, cost, scale, 0 < count < 1, eclass in listed, count)
            if eclass not in listed:
                listed.add(eclass)
                yield from entries(parts(chosen[eclass]), cost, scale, depth + 1)

    frame, runs = Frame().enter(outcome.search.subject.root), defaultdict[int, float](float)
    for call in (term for term in priced.terms_of(candidate.choices) if term.op is CALL):
        in_turn = (frame.trips(scope) for scope in call.scope.chain[1:] if scope.kind != "forall")
        is_free = isinstance(outcome.model, CpuModel) and frame.is_precomputed(call)
        runs[scheduling.eclass(call.attrs.kernel)] += 0.0 if is_free else math.prod(in_turn)
    yield from entries(runs, candidate.estimate.cost, 1.0, 0)
