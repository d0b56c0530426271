"""The rule reference, written from the objects that the search runs and z3 proves."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.leaves import INPUT
from eqsat_tensor.programs.rule import Rule, Sees, Statement
from eqsat_tensor.programs.text import format_op, format_terms
from eqsat_tensor.prove import scopes

_INTRODUCTION = """# Rule reference

`python -m eqsat_tensor.prove.ship` writes this page from the rules' definitions.

A rule is a family of statements, one for each rank or choice of indexing maps. Each entry shows the first. Its scope
lists the statements whose [proofs](proofs.md) are shipped; `optimize` proves any other before its first use.

`?T` is any element type and `?S` any value at all. `f(...)` and `body(...)` are any computation. In a structured op's
body, `e0` is the element of operand 0 and `d0` the position in loop 0. A slice is `[offsets][sizes][strides]`.

Rules run as egglog rules, except that [Python builds](architecture.md#the-e-graph) the right sides of these:
"""


def _scalar(term: Term) -> str:
    return format_op(term, [_scalar(arg) for arg in term.args])


def _guards(statement: Statement) -> Iterator[str]:
    yield from map(str, ix.conjuncts(statement.when))
    for atom in statement.symbols:
        _, least, most, multiple = atom.parts[0]
        yield from [f"{atom} >= {least}"] * bool(least) + [f"{atom} <= {most}"] * (most is not None)
        yield from [f"{atom} % {multiple} == 0"] * (multiple > 1)
    yield from map(str, statement.guards)
    for lhs, rhs in dict.fromkeys(statement.lemmas):
        yield f"{_scalar(lhs)} is always defined" if rhs is None else f"{_scalar(lhs)} is always {_scalar(rhs)}"


def shown(statement: Statement) -> str:
    """A statement's variables, two sides and guard."""
    inputs = [term for term in walk([statement.lhs, statement.rhs]) if term.op is INPUT]
    blocks = {
        "given": [f"{term.attrs.name or 'memory'}: {term.type}" for term in inputs],
        "left": format_terms([statement.lhs], " ").split("\n"),
        "right": format_terms([statement.rhs], " ").split("\n"),
        "when": list(_guards(statement)),
    }
    margins = {"given": " ", "when": " "}
    return "\n".join(
        f"{label if not number else '':6}{margins.get(label, '')}{line}"
        for label, lines in blocks.items()
        for number, line in enumerate(lines)
    )


def _built_by_python(rule: Rule) -> list[str]:
    return list(dict.fromkeys(direction.name for direction in rule.directions if direction.sees is Sees.TERMS))


def _entry(rule: Rule) -> str:
    found = list(scopes.instances(rule))
    statements = [instance.statement for instance in found]
    scope = f"Runs {scopes.directions(found)}. Proved {scopes.coverage(statements)}. Shipped statements: {len(found)}."
    scope += ' It needs `over="reals"`.' * rule.needs_reals
    scope += f" Python builds the right side of: {', '.join(built)}." if (built := _built_by_python(rule)) else ""
    prose = "\n\n".join(textwrap.fill(text, 120, break_on_hyphens=False) for text in (rule.summary, scope) if text)
    return f"### {rule.name}\n\n{prose}\n\n```text\n{shown(rule.statement(found[0].params))}\n```\n"


def page(families: Mapping[str, Sequence[Rule]]) -> str:
    rows = (
        f"| {family} | {', '.join(f'[{rule.name}](#{rule.name})' for rule in rules)} |"
        for family, rules in families.items()
    )
    sections = [f"## Family `{name}`\n\n" + "\n".join(map(_entry, rules)) for name, rules in families.items()]
    built = ", ".join(f"`{name}`" for rules in families.values() for rule in rules for name in _built_by_python(rule))
    introduction = f"{_INTRODUCTION}{textwrap.fill(built, 120, break_on_hyphens=False)}.\n"
    return "\n".join([introduction, "| Family | Rules |\n| --- | --- |", *rows, "", *sections])
