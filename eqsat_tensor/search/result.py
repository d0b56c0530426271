"""What `optimize` gives back."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from eqsat_tensor.egraph.stopping import StopReason
from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.programs.program import Program, as_program
from eqsat_tensor.search.cost_models import price
from eqsat_tensor.search.options import whole_number

if TYPE_CHECKING:
    from eqsat_tensor.extract import EGraph
    from eqsat_tensor.search.outcome import Candidate, Outcome


class Summary(NamedTuple):
    """All that the disk cache keeps of a result, beside its program."""

    cost: float
    input_cost: float
    stop_reason: str
    explanation: str
    assumed: tuple[str, ...] = ()
    measured: tuple[tuple[float, float], ...] = ()


class Membership(NamedTuple):
    """True if the e-graph holds the program. `cost` is the program's, held or not."""

    found: bool
    cost: float

    def __bool__(self) -> bool:
        return self.found


class Result:
    """Costs are predicted seconds; for `generic`, ops. `assumed` names the rules allowed to run without a proof.

    With `measure=k`, `measured` holds (predicted, measured) seconds for each of the top k. A result that came from the
    cache repeats its search when asked for more than its program, its costs and `explain()`.
    """

    def __init__(self, program: Program, summary: Summary, outcome: Callable[[], Outcome]) -> None:
        self.program, self._summary, self._find_outcome = program, summary, outcome
        self.cost, self.input_cost = summary.cost, summary.input_cost
        self.stop_reason = StopReason(summary.stop_reason)
        self.assumed, self.measured = tuple(summary.assumed), tuple(map(tuple, summary.measured))
        self._drawn: dict[Program, Candidate] = {}

    @cached_property
    def _outcome(self) -> Outcome:
        return self._find_outcome()

    def _programs(self, candidates: list[Candidate]) -> list[Program]:
        drawn = {self._outcome.delivered(candidate): candidate for candidate in candidates}
        self._drawn.update(drawn)
        return list(drawn)

    def top(self, count: int = 5) -> list[Program]:
        """The cheapest distinct programs, cheapest first."""
        return self._programs(self._outcome.top(whole_number("the count", count)))

    def sample(self, count: int = 20, seed: int = 0) -> list[Program]:
        """Up to `count` distinct programs of the root e-class, cheap or not, favouring nodes not drawn yet."""
        return self._programs(self._outcome.sample(whole_number("the count", count), seed))

    def contains(self, program: Any) -> Membership:
        """Whether the e-graph holds a program, such as a schedule of your own, and what that program costs."""
        from eqsat_tensor.search.membership import contains

        outcome, asked = self._outcome, as_program(program)
        original = outcome.search.program
        if set(asked.inputs) <= set(original.inputs) and not isinstance(program, Program):
            asked = original.with_root(asked.root) if original.state is None else asked
        known = any(asked.roots == each.roots for each in (original, outcome.input.program, self.program, *self._drawn))
        found = (known and asked.inputs == original.inputs) or contains(outcome.priced, original, asked)
        return Membership(found, price(asked, outcome.search.options.target, outcome.model))

    def explain(self, rule: str | None = None, program: Program | None = None) -> str:
        """What was chosen and why. With `rule`, a rule's or a family's matches, failed guards and what was pruned.
        With `program`, the same for one that `top` or `sample` gave."""
        if rule is None and program is None:
            return self._summary.explanation
        from eqsat_tensor.search import explaining

        if isinstance(rule, Program):
            raise ArgumentError("expected a rule's name, but got a program", hint="write explain(program=...)")
        candidate = (
            self._outcome.best
            if program is None or program == self._outcome.delivered(self._outcome.best)
            else self._drawn.get(program)
        )
        if candidate is None:
            raise ArgumentError("only a program that top() or sample() gave can be explained")
        if rule is None:
            return explaining.explain(self._outcome, candidate)
        return explaining.explain_rule(self._outcome, candidate, getattr(rule, "name", rule))

    @property
    def egraph(self) -> EGraph:
        """What the extractor was given: the e-nodes with their costs, in the unit of `cost`."""
        return self._outcome.priced.graph

    def to_egraph_json(self) -> str:
        """`egraph` in extraction-gym's format. Seconds become whole nanoseconds."""
        from eqsat_tensor.search.exporting import to_egraph_json

        return to_egraph_json(self._outcome)

    def to_egglog(self) -> str:
        """A program for stock egglog that replays the search, and checks that it reaches the result."""
        from eqsat_tensor.search.exporting import to_egglog

        return to_egglog(self._outcome)

    def __repr__(self) -> str:
        return f"<Result for {self._summary.explanation.partition(chr(10))[0]}, {self.stop_reason}>"

    def _repr_html_(self) -> str:
        from eqsat_tensor.search.page.report import notebook_view

        return notebook_view(self)
