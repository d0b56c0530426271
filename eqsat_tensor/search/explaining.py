"""`explain()`: what was chosen, by which rules, under which proved conditions, at what cost."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.ir.kernels import CALL, Kernel, Plan, callee
from eqsat_tensor.ir.structured import extents
from eqsat_tensor.ir.term import Term
from eqsat_tensor.rules import FAMILIES
from eqsat_tensor.rules.patterns import is_contraction
from eqsat_tensor.search.lowering import UNCHANGED
from eqsat_tensor.search.outcome import Candidate, Outcome
from eqsat_tensor.search.outlining import is_initializer, ops_of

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


def _schedule(outcome: Outcome, candidate: Candidate) -> Iterator[str]:
    chosen = {plan.kernel: plan for plan in outcome.plans(candidate)}
    prices, unit, shown = outcome.priced.plans, outcome.model.unit, set()

    def lines(plan: Plan, indent: str) -> Iterator[str]:
        kernel = plan.kernel
        yield f"{indent}{describe(kernel)}: {plan.label}  [{amount(prices.plan(plan).cost, unit)} a run]"
        if kernel in shown:
            return
        shown.add(kernel)
        lowering = outcome.search.lowering
        if plan.label == UNCHANGED and lowering is not None:
            yield from (
                f"{indent}  left as it is: {note}"
                for note in list(dict.fromkeys(lowering.notes.get(kernel, ())))[:_SHOWN]
            )
        others = sorted(
            (p for p in kernel.plans if p is not plan and p.label != UNCHANGED), key=lambda p: prices.plan(p).rank
        )
        if others and len(indent) <= 2:
            for other in others[:_SHOWN]:
                opened = lowering is not None and all(each in lowering.best for each in other.callees)
                cost = amount(prices.plan(other).cost, unit) if opened else "pruned by its bound"
                yield f"{indent}  not: {other.label}  [{cost}]"
        for inner in plan.callees:
            yield from lines(chosen[inner], indent + "  ")

    for kernel in dict.fromkeys(callee(term) for term in outcome.chosen_terms(candidate) if term.op is CALL):
        yield from lines(chosen[kernel], "  ")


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
    snapshot, options = search.saturation.egraph.snapshot(), search.options
    classes = len(set(snapshot.classes))
    change = f"{amount(outcome.input.estimate.cost, unit)} -> {amount(estimate.cost, unit)}"
    lines = [
        f"{search.program.name} on {options.target.name}: {change}" + " (predicted)" * (unit == "s"),
        f"search: {search.saturation.stop_reason}; {len(snapshot.nodes)} e-nodes in {classes} classes",
    ]
    if candidate.program == search.written:
        lines.append("the input is kept: nothing cheaper was found")
    if schedule := list(_schedule(outcome, candidate) if candidate.choices else ()):
        lines += ["schedule:", *schedule]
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
            tally = search.rewriter.tallies[direction]
            lines.append(
                f"{direction}: {tally.matches} matches, {tally.fired} fired, {tally.pruned} pruned,"
                f" {used.get(direction, (0,))[0]} in the result"
            )
            lines += [f"  failed x{count}: {why}" for why, count in tally.failures.most_common(2 * _SHOWN)]
    return "\n".join(lines)
