"""A result as one self-contained page, with no script, and as the same view in a notebook."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import TYPE_CHECKING

from eqsat_tensor.formatting import percent
from eqsat_tensor.ops.kernels import CALL
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.rule import Rule
from eqsat_tensor.search.explaining import USUAL_RESULT, amount, entry_texts, rules_used
from eqsat_tensor.search.page.choices import choices
from eqsat_tensor.search.page.drawing import MOST_CLASSES, draw_egraph, draw_growth, escape
from eqsat_tensor.search.page.markup import MOST_ROWS, Markup, bar, folded, note, table, with_code
from eqsat_tensor.search.schedule import describe, label, schedule
from eqsat_tensor.search.scheduling import OUTLINE
from eqsat_tensor.version import __version__

if TYPE_CHECKING:
    from eqsat_tensor.search.outcome import Candidate, Outcome
    from eqsat_tensor.search.result import Result

_FORMAT = 1
_MOST_LINES = 600
_MOST_CONDITIONS = 6
_LONGEST_GUARD = 160
_RUNNERS_UP = 4
_STEPS = {OUTLINE: "A group of ops becomes a kernel, which is scheduled as one."}  # that are no rules


def render(results: Sequence[tuple[str, Result]]) -> str:
    """A whole page for named results."""
    names = [name for name, _ in results]
    links = "".join(f'<a href="#result{n}">{escape(name)}</a> ' for n, name in enumerate(names))
    body = "".join(f'<section id="result{n}">{_view(*item)}</section>' for n, item in enumerate(results))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f'<meta name="generator" content="eqsat-tensor {__version__}, page version {_FORMAT}">\n'
        f"<title>{escape(', '.join(names[:3]))} · eqsat-tensor</title>{_style()}</head>\n"
        f'<body><main class="eqsat">{f"<nav>{links}</nav>" * (len(names) > 1)}'
        f"{body or '<p>No function was optimized.</p>'}</main></body></html>\n"
    )


def notebook_view(result: Result) -> str:
    view = _view(result.program.name, result)
    return f'<div class="eqsat tex2jax_ignore mathjax_ignore">{_style()}{view}</div>'


def _style() -> str:
    return f"<style>\n{resources.files('eqsat_tensor.search.page').joinpath('page.css').read_text()}</style>"


def _view(name: str, result: Result) -> str:
    outcome = result._outcome
    # A large program's runners-up take seconds each to build, and differ from it only in some small kernel.
    top = outcome.top(max(len(result.measured), 1 + _RUNNERS_UP * outcome.best.is_small))
    chosen = next((candidate for candidate in top if candidate.program == result.program), outcome.best)
    sections = {
        "The schedule, and what it beat": choices(*outcome.origin(chosen)),
        "Before and after": _programs(outcome, chosen),
        "Where the cost goes": _breakdown(outcome, chosen),
        "The rules that led there": _rules(outcome, chosen),
        "The runners-up": _runners_up(outcome, chosen, top, result),
        "Growth, and time by rule": _effort(outcome),
        "The e-graph around the chosen program": _egraph(*outcome.origin(chosen)),
    }
    body = "".join(f"<h2>{title}</h2>\n{text}\n" for title, text in sections.items() if text)
    return _heading(name, result, outcome, chosen) + body


def _heading(name: str, result: Result, outcome: Outcome, chosen: Candidate) -> str:
    unit, graph = outcome.model.unit, outcome.priced.graph
    change = f"{amount(result.input_cost, unit)} → {amount(result.cost, unit)}" + ", predicted" * (unit == "s")
    if 0 < result.cost < result.input_cost < math.inf:
        change += f" ({result.input_cost / result.cost:,.1f}× less)"
    text = f"<h1>{escape(name)} on {escape(outcome.search.options.target.name)}</h1>"
    text += f'<p class="headline">{escape(change)}</p>'
    size = f"{len(graph.nodes):,} e-nodes in {sum(map(bool, graph.members)):,} classes"
    text += note(f"Search: {result.stop_reason.value}, {size}. Cost model: {outcome.model.name}.")
    if outcome.origin(chosen)[0] is not outcome:
        text += note(f"{USUAL_RESULT.capitalize()}.")
    if result.assumed:
        text += f'<p class="warning">Assumed without proof: {escape(", ".join(result.assumed))}</p>'
    return text


def _listing(candidate: Candidate) -> str:
    lines = repr(candidate.program).split("\n")
    cut = [f"... and {len(lines) - _MOST_LINES:,} more lines"] * (len(lines) > _MOST_LINES)
    return "<pre>" + escape("\n".join(lines[:_MOST_LINES] + cut)) + "</pre>"


def _programs(outcome: Outcome, chosen: Candidate) -> str:
    kept = chosen.program == outcome.input.program
    after = note("The input is kept: nothing cheaper was found.") if kept else _listing(chosen)
    return (
        f'<div class="pair"><div><h3>Before</h3>{_listing(outcome.input)}</div><div><h3>After</h3>{after}</div></div>'
    )


def _breakdown(outcome: Outcome, chosen: Candidate) -> str:
    unit, before, after = outcome.model.unit, outcome.input.estimate.parts, chosen.estimate.parts
    names = sorted((n for n in before | after if before.get(n) or after.get(n)), key=lambda n: -after.get(n, 0))
    most = max(after.values(), default=0)
    rows = (
        [
            n,
            *(amount(parts[n], unit) if parts.get(n) else "-" for parts in (before, after)),
            bar(after.get(n, 0), most),
        ]
        for n in names
    )
    notes = "\n".join(chosen.estimate.notes[:MOST_ROWS])
    listed = table(["Part", "Before", "After", ""], rows, (1, 2)) if names else note("The program costs nothing.")
    return listed + f"<p></p><pre>{escape(notes)}</pre>" * bool(notes)


def _rules(outcome: Outcome, chosen: Candidate) -> str:
    rules = {direction.name: direction.rule for direction in outcome.search.directions}
    rows = []
    for name, (count, proved) in rules_used(outcome, chosen).items():
        conditions = proved[:_MOST_CONDITIONS] + [f"and {len(proved) - _MOST_CONDITIONS} more"] * (
            len(proved) > _MOST_CONDITIONS
        )
        summary = with_code(rules[name].summary) if name in rules else _STEPS.get(name, "")
        assumed = " (assumed, not proved)" * (
            rules[name].assumed if name in rules else name in outcome.search.options.assumed
        )
        shown = "\n".join(conditions) or (_guard(rules[name]) if name in rules else "-")
        rows.append([name + assumed, count, summary, shown])
    if not rows:
        return note("No rule changed the program.")
    listed = table(["Rule", "Uses", "What it does", "Conditions proved"], rows, (1,))
    return listed + note(
        "A condition in grey needed no solver, since the sizes are numbers. It is shown as the rule states it."
    )


def _guard(rule: Rule) -> Markup:
    guard = next((rule.statement(params).when for params in rule.instances()), True)
    text = "no guard" if guard is True else str(guard)
    return Markup(f'<span class="note">{escape(text[:_LONGEST_GUARD] + "…" * (len(text) > _LONGEST_GUARD))}</span>')


def _costlier_parts(outcome: Outcome, chosen: Candidate, other: Candidate) -> Iterator[str]:
    unit, mine, theirs = outcome.model.unit, chosen.estimate.parts, other.estimate.parts
    extra = {name: cost - mine.get(name, 0) for name, cost in theirs.items() if cost > 1.000001 * mine.get(name, 0)}
    for name in sorted(extra, key=lambda name: -extra[name])[:2]:
        yield f"{name}: {amount(extra[name], unit)} more"
    if other.estimate.rank < chosen.estimate.rank:
        yield "it ran slower"
    elif not extra:
        yield "a tie" if other.estimate.cost <= 1.000001 * chosen.estimate.cost else "its parts overlap less"


def _difference(outcome: Outcome, chosen: Candidate, other: Candidate, earlier: list[Candidate]) -> str:
    """Its outermost plan that the chosen program lacks, and the outermost one that no earlier program has."""
    if other.program == outcome.input.program:
        return "the input, as it is"

    def plans(*candidates: Candidate) -> list[str]:
        made = map(outcome.origin, candidates)
        return [": ".join(entry_texts(each, entry)) for origin, each in made for entry in schedule(origin, each)]

    mine, known = set(plans(chosen)), set(plans(*earlier))
    if changed := [plan for plan in plans(other) if plan not in mine]:
        return "\n".join(dict.fromkeys(changed[:1] + [plan for plan in changed if plan not in known][:1]))
    used, instead = rules_used(outcome, chosen), rules_used(outcome, other)
    rules = [f"with {name}" for name in instead if name not in used]
    rules += [f"without {name}" for name in used if name not in instead]
    return ", ".join(rules[:4]) or "the same rules in other places"


def _runners_up(outcome: Outcome, chosen: Candidate, top: list[Candidate], result: Result) -> str:
    unit, best = outcome.model.unit, chosen.estimate.cost
    measured = [amount(seconds, "s") for _, seconds in result.measured] + ["-"] * len(top)
    rows, listings = [], []
    for place, other in enumerate(top, 1):
        cost = other.estimate.cost
        row = [place, amount(cost, unit), percent((cost - best) / best if best > 0 else None)]
        row += [measured[place - 1]] * bool(result.measured)
        if other.program == chosen.program:
            rows.append([*row, "chosen", ""])
            continue
        differs = _difference(outcome, chosen, other, top[: place - 1])
        rows.append([*row, differs, "\n".join(_costlier_parts(outcome, chosen, other))])
        listings.append(folded(f"Program {place}", _listing(other)))
    if not listings:
        return note("No other program was found.") if chosen.is_small else ""
    figures = ["", "Cost", "More", *["Measured"] * bool(result.measured)]
    return table([*figures, "What differs", "Why it lost"], rows, range(len(figures))) + "".join(listings)


def _effort(outcome: Outcome) -> str:
    search = outcome.search
    steps = [("input", search.size), *((str(n), done.terms) for n, done in enumerate(search.saturation.rounds, 1))]
    steps += [("scheduled", len(outcome.priced.graph.nodes))] * (search.scheduling is not None)
    tallies = [(name, tally) for name, tally in search.rewriter.tallies.items() if tally.fired or tally.matches]
    tallies.sort(key=lambda item: -item[1].seconds)
    most = max((tally.seconds for _, tally in tallies), default=0)
    rows = [
        [name, t.matches, t.fired, t.pruned, f"{1000 * t.seconds:.1f}", bar(t.seconds, most)] for name, t in tallies
    ]
    heading = ["Rule", "Matches", "Fired", "Pruned", "ms", ""]
    listed = table(heading, rows[:10], range(1, 5)) if rows else note("No rule matched.")
    if rest := rows[10:]:
        listed += folded(f"{len(rest)} more rules", table(heading, rest, range(1, 5)))
    growth = f'<h3>Terms after each round</h3><div class="scroll">{draw_growth(steps)}</div>'
    return f'<div class="pair"><div>{growth}</div><div>{listed}</div></div>'


def _egraph(outcome: Outcome, chosen: Candidate) -> str:
    priced, unit = outcome.priced, outcome.model.unit
    taken = chosen.choices or outcome.extraction.choices

    def caption(node: int) -> str:
        if node >= len(priced.terms):
            return label(priced.members[node - len(priced.terms)][1])
        term, op = priced.terms[node], priced.graph.nodes[node].op
        if term.op is CALL:
            return f"call {describe(term.attrs.kernel.body)}"
        if term.op is STRUCTURED:
            return "/".join(dict.fromkeys(step.attrs.name for step in term.attrs.body.operations)) or "copy or fill"
        return op

    def tooltip(node: int) -> str:
        if node >= len(priced.terms):
            return f"{caption(node)}\nadds {amount(priced.graph.costs[node], unit)}"
        term = priced.terms[node]
        what = term.type
        rules = dict.fromkeys(step.rule for step in outcome.search.saturation.derivations.made_by(priced.enodes[node]))
        origin = f"\nbuilt by {', '.join(rules)}" * bool(rules)
        return f"{caption(node)}\n{what}\nadds {amount(priced.graph.costs[node], unit)}{origin}"

    text = "A dashed box is an e-class, with its chosen node in blue; lines lead down to operands."
    text += " Point at a node for its cost and the rules that built it."
    if len(taken) > MOST_CLASSES:
        text += f" These are the {MOST_CLASSES} of {len(taken):,} chosen classes nearest the results."
    return f'{note(text)}<div class="scroll">{draw_egraph(priced.graph, taken, caption, tooltip)}</div>'
