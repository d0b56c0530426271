"""The part of a result's page that shows each kernel's schedule, and what competed with it at each level."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from eqsat_tensor.formatting import percent
from eqsat_tensor.search.explaining import amount, edge_cost, entry_texts, kernel_cost, why_it_lost
from eqsat_tensor.search.outcome import Candidate, Outcome
from eqsat_tensor.search.page.drawing import escape
from eqsat_tensor.search.page.markup import MOST_ROWS, Markup, bar, folded, note, table
from eqsat_tensor.search.rivals import RaggedEdge, Rival, Rivals
from eqsat_tensor.search.schedule import NEVER, Entry, label, loops_in_registers, schedule

_OPEN_KERNELS = 2  # of a program with more, only the costliest is unfolded
_RIVALS = 5  # at a level, before the rest are folded
_FORMS = 6


def _varied(rivals: Sequence[Rival]) -> list[Rival]:
    """The cheapest two, and then the cheapest of each other kind: the next best are often a size away from the best."""
    kinds = {rival.kind: rival for rival in reversed(rivals)}
    wanted = [*rivals[:2], *(rival for rival in rivals if kinds[rival.kind] is rival), *rivals]
    shown = list(dict.fromkeys(wanted))[:_RIVALS]
    return [rival for rival in rivals if rival in shown]


def _line(cost: str, more: str, text: str, why: str) -> str:
    spans = zip(("price", "more", "what"), (cost, more, f"{text} (but {why})" if why else text))
    return f'<div class="rival">{"".join(f"<span class={kind}>{escape(each)}</span>" for kind, each in spans)}</div>'


def _more(cost: float, base: float) -> str:
    return "+" * (cost >= base) + percent(cost / base - 1) if base > 0 else ""


def _level(rivals: Rivals, eclass: int, scale: float) -> Markup:
    own = rivals.pricer.alternatives(eclass).get(rivals.chosen[eclass], 0.0) * scale
    lost = rivals.of_class(eclass, scale) if scale > NEVER and own else []
    unit = rivals.outcome.model.unit

    def lines(listed: Sequence[Rival]) -> str:
        return "".join(
            _line(amount(each.cost, unit), _more(each.cost, own), each.text, why_it_lost(rivals, eclass, own, each))
            for each in listed
        )

    shown, unpriced = _varied(lost), rivals.unpriced(eclass) * (scale > NEVER)
    rest = [rival for rival in lost if rival not in shown]
    text = lines(shown) + (folded(f"{len(rest)} more", lines(rest[:MOST_ROWS])) if rest else "")
    return Markup(text + f'<div class="note">{unpriced} with no price</div>' * bool(unpriced))


def _levels(rivals: Rivals, entries: Sequence[Entry]) -> Iterator[list[object]]:
    for entry in entries:
        what, how = entry_texts(rivals.candidate, entry)
        indented = Markup(f'<span style="padding-left:{14 * entry.depth}px">{escape(what)}</span>')
        cost = kernel_cost(entry, rivals.outcome)
        if entry.is_repeat:
            yield [indented, "as listed before", cost, ""]
            continue
        yield [indented, how, cost, _level(rivals, entry.eclass, entry.scale)]
        for eclass in loops_in_registers(rivals.terms, rivals.chosen, entry.member):
            if others := _level(rivals, eclass, entry.scale):
                inner = Markup(f'<span class="note" style="padding-left:{14 * entry.depth + 14}px">in registers</span>')
                yield [inner, label(rivals.chosen[eclass]), "", others]


def _edge(edge: RaggedEdge, unit: str) -> list[object]:
    def cell(how: str) -> object:
        text = edge_cost(edge, how, unit) if how in edge.costs else "not offered"
        style = "won" if how == edge.chosen else "note" if edge.costs.get(how) is None else "lost"
        return Markup(f'<span class="{style}">{escape(text)}</span>')

    return [edge.axis, *map(cell, ("pad", "peel", "mask"))]


def _kernel(rivals: Rivals, entries: Sequence[Entry], total: float, is_open: bool) -> str:
    first, unit = entries[0], rivals.outcome.model.unit
    share = percent(first.total / total) if total else ""
    runs = (
        f"{first.runs:g} runs of {amount(first.cost, unit)}" if first.runs > 1 else kernel_cost(first, rivals.outcome)
    )
    summary = f'<span class="share">{bar(first.total, total)}</span><span class="price">{share}</span>'
    summary += f'<b>{escape(entry_texts(rivals.candidate, first)[0])}</b> <span class="note">{escape(runs)}</span>'
    edges = [_edge(edge, unit) for edge in rivals.edges(first)] if first.scale > NEVER else []
    body = table(["Ragged edge", "Pad", "Peel", "Mask"], edges, (1, 2, 3)) if edges else ""
    body += table(["Computes", "Chosen", "Cost", "Rivals"], _levels(rivals, entries), (2,))
    return folded(summary, f'<div class="kernel">{body}</div>', is_open)


def _forms(rivals: Rivals) -> str:
    rows = [
        ["\n".join(form.dropped) or "-", "\n".join(form.added), _signed(form.more, rivals.outcome.model.unit)]
        for form in rivals.forms(_FORMS)
    ]
    return (
        "<h3>Other ways to cut the program into kernels</h3>" + table(["In place of", "Run", "Cost"], rows, (2,))
        if rows
        else ""
    )


def _signed(cost: float, unit: str) -> str:
    return ("-" if cost < 0 else "+") + amount(abs(cost), unit)


def choices(outcome: Outcome, chosen: Candidate) -> str:
    """Costliest first. Equal layers share a kernel, which is listed once."""
    kernels: list[list[Entry]] = []
    for entry in schedule(outcome, chosen):
        if not entry.depth:
            kernels.append([])
        kernels[-1].append(entry)
    if not kernels:
        return ""
    kernels.sort(key=lambda entries: -entries[0].total)
    rivals, total = Rivals(outcome, chosen), sum(entries[0].total for entries in kernels)
    text = note(
        "Each distinct kernel, by its share of the cost. A row is one loop, and the rows under it are its tiles."
        " A rival costs what the best schedule that starts with it does."
        " One with no price was set aside, or does not fit."
    )
    for rank, entries in enumerate(kernels[:MOST_ROWS]):
        text += _kernel(rivals, entries, total, not rank or len(kernels) <= _OPEN_KERNELS)
    return text + note(f"and {len(kernels) - MOST_ROWS} more kernels") * (len(kernels) > MOST_ROWS) + _forms(rivals)
