"""What a rule claims, in words: its instances, and the sizes, ranks and maps that they cover. No solver is loaded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsat_tensor.ir.term import walk
from eqsat_tensor.ir.types import flatten, is_static
from eqsat_tensor.ops.control import LOOP
from eqsat_tensor.ops.leaves import INPUT
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.rule import BIT_EXACT, REALS, REORDERED, Params, Rule, Statement
from eqsat_tensor.prove import ordinary

PRECISIONS = {
    BIT_EXACT: "bit-exact",
    REORDERED: "up to reordered reductions and the sign of a zero sum",
    REALS: "with floats as real numbers",
}


class Instance(NamedTuple):
    params: Params
    backward: bool
    statement: Statement


def instances(rule: Rule) -> Iterator[Instance]:
    """Each listed choice of parameters, in each direction in which the rule runs."""
    ways = sorted({direction.backward for direction in rule.directions}) or [False]
    own = [(params, backward) for backward in ways for params in rule.instances()]
    for params, backward in dict.fromkeys([*own, *ordinary.instances(rule)]):
        statement = rule.statement(params)
        yield Instance(params, backward, statement.reversed if backward else statement)


def is_bounded(statement: Statement) -> bool:
    """Whether the statement is about tensors of fixed sizes only."""
    inputs = [term for term in walk([statement.lhs]) if term.op is INPUT and term.kind in ("tensor", "memref")]
    return any(term.ndim for term in inputs) and all(is_static(term.shape) for term in inputs)


def _span(noun: str, values: set[int]) -> str:
    listed = sorted(values)
    if len(listed) > 2 and listed == list(range(listed[0], listed[-1] + 1)):
        return f"{noun}s {listed[0]} to {listed[-1]}"
    return f"{noun}{'s' * (len(listed) > 1)} {', '.join(map(str, listed))}"


def coverage(statements: Sequence[Statement]) -> str:
    """The sizes, ranks, maps and precision."""
    ranks, dimensions, maps = set(), set[int](), set()
    for statement in statements:
        terms = list(walk([statement.lhs, statement.rhs]))
        given = [len(part.shape) for term in terms if term.op is INPUT for part in flatten(term.type)]
        made = [len(part.shape) for term in terms for part in flatten(term.type)]
        ranks.add(max(given, default=0) or max(made))
        dimensions.update(len(term.attrs.scope.ranges) for term in terms if term.op is LOOP)
        maps.add(tuple(term.attrs.maps for term in terms if term.op is STRUCTURED)[:1])
    fixed = "the sizes given only" if all(map(is_bounded, statements)) else "all sizes"
    words = [f"for {fixed}" + f" at {_span('rank', ranks)}" * (ranks != {0})]
    if ranks == {0} and dimensions:
        words = [f"for all ranges, in loops of {_span('rank', dimensions)}"]
    if len(maps - {()}) > 1:
        words.append(f"{len(maps - {()})} choices of indexing maps")
    precisions = {statement.over for statement in statements}
    return ", ".join([*words, " or ".join(text for over, text in PRECISIONS.items() if over in precisions)])


def variants(statement: Statement) -> str:
    """What a proof of a rule as it was written leaves to its first use."""
    dtypes = sorted({part.dtype for term in walk([statement.lhs]) if term.op is INPUT for part in flatten(term.type)})
    return f"as written{' in ' * bool(dtypes)}{' and '.join(dtypes)}, and each variant on first use"


def directions(found: Sequence[Instance]) -> str:
    ways = {instance.backward for instance in found}
    return "both ways" if len(ways) == 2 else "right to left" if True in ways else "left to right"
