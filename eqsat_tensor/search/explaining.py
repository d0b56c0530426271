"""`explain()`: what was chosen, by which rules, under which proved conditions, at what cost."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.ir.kernels import Kernel
from eqsat_tensor.ir.structured import extents
from eqsat_tensor.ir.term import Term
from eqsat_tensor.rules import FAMILIES
from eqsat_tensor.rules.patterns import is_contraction
from eqsat_tensor.search.lowering import UNCHANGED
from eqsat_tensor.search.outcome import Candidate, Outcome
from eqsat_tensor.search.outlining import is_initializer, ops_of
from eqsat_tensor.search.schedule import Entry, schedule

_SHOWN = 4


def amount(cost: float, unit: str) -> str:
    if cost == math.inf:
        return "does not fit"
    if unit != "s":
        return f"{cost:g} {unit}"
    scale, name = next(((s, n) for s, n in ((1, "s"), (1e-3, "ms"), (1e-6, "us")) if cost >= s), (1e-9, "ns"))
    return f"{cost / scale:.3g} {name}"


def _kind(op: Term) -> str:
    if op.attrs.maps.reductions:
        return "contraction" if is_contraction(op) else "reduction"
    return "elementwise" if op.attrs.body.operations else "copy" if op.attrs.body.used else "fill"


def describe(kernel: Kernel) -> str:
    ops = [op for op in ops_of(kernel.body) if op is kernel.body or not is_initializer(op)]
    main = max(ops, key=lambda op: op.attrs.maps.rank)
    sizes = (str(size) if isinstance(size, int) else "?" for size in extents(main))
    kinds = [_kind(op) for op in ops]
    return f"{' + '.join(kinds[:-1] if len(kinds) > 1 and kinds[-1] == 'copy' else kinds)} {'x'.join(sizes)}".strip()


def _alternatives(outcome: Outcome, entry: Entry) -> Iterator[str]:
    """Why a kernel was left as it is, and for an outermost one the best plans that lost."""
    plan, prices, lowering = entry.plan, outcome.priced.plans, outcome.search.lowering
    assert lowering is not None
    if plan.label == UNCHANGED:
        notes = list(dict.fromkeys(lowering.notes.get(plan.kernel, ())))
        yield from (f"left as it is: {note}" for note in notes[:_SHOWN])
    if entry.depth == 0 and entry.scale:
        others = (other for other in plan.kernel.plans if other is not plan and other.label != UNCHANGED)
        for other in sorted(others, key=lambda other: prices.plan(other).rank)[:_SHOWN]:
            opened = all(each in lowering.best for each in other.callees)
            cost = amount(prices.plan(other).cost * entry.scale, outcome.model.unit)
            yield f"not: {other.label}  [{cost if opened else 'pruned by its bound'}]"


def kernel_cost(entry: Entry, unit: str) -> str:
    if not entry.scale:
        return "no run-time cost"
    return f"{amount(entry.cost, unit)} {'on average' if entry.is_rare else 'a run'}"


def _schedule(outcome: Outcome, candidate: Candidate) -> Iterator[str]:
    for entry in schedule(outcome, candidate):
        indent = "  " * (entry.depth + 1)
        yield f"{indent}{describe(entry.plan.kernel)}: {entry.plan.label}  [{kernel_cost(entry, outcome.model.unit)}]"
        if not entry.is_repeat:
            yield from (f"{indent}  {line}" for line in _alternatives(outcome, entry))


def rules_used(outcome: Outcome, candidate: Candidate) -> dict[str, tuple[int, list[str]]]:
    """For each rule: how often it was used, and the conditions proved for it beyond those that normal forms settle."""
    steps = outcome.steps(candidate)
    counts = Counter(step.rule for step in steps)
    proved: dict[str, dict[str, None]] = {name: {} for name in counts}
    for step in steps:
        proved[step.rule].update(dict.fromkeys(map(str, step.conditions)))
    return {name: (count, list(proved[name])) for name, count in counts.items()}


def explain(outcome: Outcome, candidate: Candidate) -> str:
    search, unit, estimate = outcome.search, outcome.model.unit, candidate.estimate
    members, options = search.saturation.snapshot().members, search.options
    change = f"{amount(outcome.input.estimate.cost, unit)} -> {amount(estimate.cost, unit)}"
    lines = [
        f"{search.program.name} on {options.target.name}: {change}" + " (predicted)" * (unit == "s"),
        f"search: {search.saturation.stop_reason}; {sum(map(len, members.values()))} e-nodes in {len(members)} classes",
    ]
    if candidate.program == search.written:
        lines.append("the input is kept: nothing cheaper was found")
    if plans := list(_schedule(outcome, candidate) if candidate.choices else ()):
        lines += ["schedule:", *plans]
    elif options.pinned:
        lines.append(
            "the pins bind no op: "
            + ("this target never tiles" if search.recipes is None else "none can be tiled here")
        )
    if used := rules_used(outcome, candidate):
        lines.append("rules:")
        assumed = {direction.name for direction in search.directions if direction.rule.assumed}
        for name, (count, proved) in used.items():
            conditions = "; ".join(proved[:_SHOWN]) + "; ..." * (len(proved) > _SHOWN)
            lines.append(
                f"  {name} x{count}"
                + " (ASSUMED, not proved)" * (name in assumed)
                + f", proved: {conditions}" * bool(proved)
            )
    if names := [rule.name for rule in options.rules if rule.assumed]:
        lines.append(f"assumed without proof: {', '.join(names)}")
    if estimate.parts:
        lines.append(
            "cost: " + ", ".join(f"{name} {amount(part, unit)}" for name, part in estimate.parts.items() if part)
        )
    return "\n".join([*lines, *estimate.notes])


def explain_rule(outcome: Outcome, candidate: Candidate, name: str) -> str:
    search = outcome.search
    known = {rule.name: [rule] for family in FAMILIES.values() for rule in family} | FAMILIES
    known |= {rule.name: [rule] for rule in search.options.rules}
    if name not in known:
        raise ArgumentError(f"there is no rule or family {name!r}", hint=f"known: {', '.join(sorted(known))}")
    lines, used = [], rules_used(outcome, candidate)
    for rule in known[name]:
        if rule not in search.options.rules:
            lines.append(f"{rule.name}: not among the rules of this search")
            continue
        for direction in dict.fromkeys(direction.name for direction in rule.directions):
            tally = search.saturation.tally([each for each in rule.directions if each.name == direction])
            lines.append(
                f"{direction}: {tally.matches} matches, {tally.fired} fired, {tally.pruned} pruned,"
                f" {used.get(direction, (0,))[0]} in the result"
            )
            lines += [f"  failed x{count}: {why}" for why, count in tally.failures.most_common(2 * _SHOWN)]
    return "\n".join(lines)
