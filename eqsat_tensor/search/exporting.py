"""A search's e-graph for other tools."""

from __future__ import annotations

from eqsat_tensor.egraph.database import form
from eqsat_tensor.egraph.encoding import ENode
from eqsat_tensor.extract import to_json
from eqsat_tensor.search.outcome import Outcome

_EGGLOG_FORMAT = 2


def to_egraph_json(outcome: Outcome) -> str:
    """egraph-serialize JSON, with each node's additive cost."""
    priced, search = outcome.priced, outcome.search
    types = {priced.class_of(term): str(term.type) for term in reversed(priced.terms)}
    comment = f"{search.program.name} on {search.options.target.name}; costs in {outcome.model.unit}"
    return to_json(priced.graph, types, comment)


def to_egglog(outcome: Outcome) -> str:
    """Every command that egglog ran, then the chosen program, and a check that it is in the input's classes."""
    saturation, priced = outcome.search.saturation, outcome.priced
    snapshot, encoding = saturation.snapshot(), saturation.encoding
    lines = [f"; eqsat-tensor egglog replay, version {_EGGLOG_FORMAT}", *saturation.database.script, "; The result."]
    names: dict[int, str] = {}

    def spell(node: ENode) -> str:
        operands = (names.get(operand) or spell(snapshot.simplest[operand]) for operand in node.operands)
        row = form(node.node.head, *encoding.cells(node.node), *operands)
        name = f"$chosen{len(lines)}_"
        lines.append(form("let", name, row))
        names[node.eclass] = name
        return name

    for number in (outcome.best.choices or outcome.extraction.choices).values():
        spell(priced.enodes[number])
    for root in priced.roots:
        lines.append(form("check", form("=", saturation.loader.class_of(root), names[priced.class_of(root)])))
    return "\n".join(lines) + "\n"
