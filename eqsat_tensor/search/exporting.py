"""A search's e-graph for other tools."""

from __future__ import annotations

from eqsat_tensor.extract import to_json
from eqsat_tensor.ir.text import format_op
from eqsat_tensor.search.choosing import label
from eqsat_tensor.search.outcome import Outcome

_EGGLOG_FORMAT = 1


def to_egraph_json(outcome: Outcome) -> str:
    """egraph-serialize JSON, with each node's additive cost."""
    priced, search = outcome.priced, outcome.search
    types = {priced.class_of(term): str(term.type) for term in reversed(priced.terms)}
    comment = f"{search.program.name} on {search.options.target.name}; costs in {outcome.model.unit}"
    return to_json(priced.graph, types, comment)


def to_egglog(outcome: Outcome) -> str:
    """Every command that egglog ran, then checks that each chosen node is in the class of the term that it replaced."""
    search = outcome.search
    egraph, priced = search.saturation.egraph, outcome.priced
    lines = [f"; eqsat-tensor egglog replay, version {_EGGLOG_FORMAT}", "; Terms by number:"]
    for number, term in enumerate(egraph.terms):
        operands = [f"#{egraph.numbers[arg]}" for arg in term.args]
        text = label(term) if term.op.name in ("plan", "kernel", "loop", "if") else format_op(term, operands)
        lines.append(f"; {number} {text!a}")
    lines += egraph.script
    for root in priced.roots:
        chosen = priced.terms[outcome.extraction.choices[priced.class_of(root)]]
        lines.append(f"(check (= (term {egraph.numbers[root]}) (term {egraph.numbers[chosen]})))")
    return "\n".join(lines) + "\n"
