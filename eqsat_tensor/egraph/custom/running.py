"""Runs users' egglog rules on the search's e-graph.

In a round Python gives each new op its view and its facts, and egglog runs the analyses and then the rewrites. Python
then builds the two sides of each proposed union, checks that they have one type, and joins them.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from eqsat_tensor.builders.creation import full
from eqsat_tensor.egraph.custom import views
from eqsat_tensor.egraph.custom.declaring import ANALYSES, PREFIX, PROPOSED, REWRITES, Command, Declarer
from eqsat_tensor.egraph.custom.source import CustomRule, EgglogText
from eqsat_tensor.egraph.custom.views import CONSTRUCTORS, OpView
from eqsat_tensor.egraph.database import form
from eqsat_tensor.egraph.encoding import ENode
from eqsat_tensor.egraph.loading import value
from eqsat_tensor.egraph.provenance import Step
from eqsat_tensor.egraph.saturation import Saturation
from eqsat_tensor.egraph.snapshot import Snapshot
from eqsat_tensor.egraph.stopping import StopReason
from eqsat_tensor.errors import Error, RuleError, ShapeError
from eqsat_tensor.ir.scope import inside
from eqsat_tensor.ir.term import Term

_ITERATIONS = 5000  # of the analyses; one that goes from the inputs to the results takes one for each op on the way
_ROWS_A_NODE = 100  # in the views' and the user's tables, for each e-node that the limit allows


class _Meanings:
    """A term for each class of a snapshot. One that only views have is built from those."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.terms = snapshot, dict[int, Any](snapshot.representatives)
        self.views: dict[int, list[OpView]] = defaultdict(list)  # with classes for their terms
        self.users: dict[int, list[tuple[int, OpView]]] = defaultdict(list)
        for name, constructor in CONSTRUCTORS.items():
            for eclass, cells in snapshot.tables.rows(name):
                self.views[eclass].append(OpView(name, cells))
                for operand in cells[: constructor.sorts.count("Term")]:
                    self.users[operand].append((eclass, OpView(name, cells)))

    def is_real(self, eclass: int) -> bool:
        return eclass in self.snapshot.representatives

    def __getitem__(self, eclass: int) -> Any:
        if eclass not in self.terms:
            held = self.views.get(eclass)
            self.terms[eclass] = self.of_view(held[0]) if held else self.of_node(self.snapshot.members[eclass][0])
        return self.terms[eclass]

    def of_view(self, view: OpView) -> Any:
        count = CONSTRUCTORS[view.name].sorts.count("Term")
        return views.build(view.name, [*map(self.__getitem__, view.args[:count]), *view.args[count:]])

    def of_node(self, node: ENode) -> Term:
        head, _, labels, sizes = node.node
        args = [self[operand] for operand in node.operands]
        for arg, declared in zip(args, head.fields(sizes, labels)[1]):
            if getattr(arg, "type", None) != declared:
                raise ShapeError(f"the columns of {head} are for {declared}, but it got {getattr(arg, 'type', arg)}")
        return node.node.term(args)


class CustomRules:
    def __init__(self, saturation: Saturation, sources: Sequence[EgglogText]) -> None:
        self.saturation, self.database, self.encoding = saturation, saturation.database, saturation.encoding
        self.declarer = Declarer(self.database, sources)
        self._generated = {name for command in self.declarer.commands for name in command.generated}
        self._viewed: set[Term] = set()
        self._joined: set[tuple[Term, Any]] = set()
        self.declarer.declare(self._constructors())

    def _constructors(self) -> set[str]:
        return {head.name for head in self.encoding.heads.values()}

    def awaited(self, name: str) -> list[str]:
        """The constructors for lack of which a rule has not run."""
        held = self._constructors()
        commands = (self.declarer.commands[number] for number in self.declarer.waiting)
        return sorted({each for c in commands if getattr(c.content, "name", "") == name for each in c.generated - held})

    def run(self) -> bool:
        """Rounds, until the rules have nothing to add. Says whether they joined anything."""
        before = len(self._joined)
        for _ in range(self.saturation.limits.rounds):
            if self.saturation.exhausted() or not self._round():
                break
        else:
            self.saturation.stop_reason = StopReason.ROUND_LIMIT
        return len(self._joined) > before

    def _round(self) -> bool:
        known = set(self._signatures(self.saturation.snapshot()))
        self._show(self.saturation.snapshot())
        self.declarer.declare(self._constructors())
        for _ in range(_ITERATIONS):
            if self._is_full() or not self._step(ANALYSES):
                break
        changed = not self._is_full() and self._step(REWRITES)
        meanings = _Meanings(self._snapshot())
        self._check_new_nodes(meanings, known)
        for _, (number, first, second) in list(meanings.snapshot.tables.rows(PROPOSED)):
            if first != second:
                changed |= self._join(meanings, self.declarer.commands[number], first, second)
        self.saturation.count()
        return changed

    def _step(self, ruleset: str) -> bool:
        try:
            return self.database.step(ruleset)
        except Exception as error:  # a `panic`, a failed primitive, or two values for a function that has no merge
            raise RuleError(f"a rule written in egglog failed: {str(error).replace(PREFIX, '')}") from None

    def _is_full(self) -> bool:
        rows = sum(n for name, n in self.database.sizes().items() if name in CONSTRUCTORS or name.startswith(PREFIX))
        if rows > _ROWS_A_NODE * (self.saturation.nodes + self.saturation.limits.nodes):
            self.saturation.stop_reason = StopReason.NODE_LIMIT
            return True
        return self.saturation.exhausted()

    def _snapshot(self) -> Snapshot:
        try:
            return self.saturation.snapshot()
        except KeyError as error:
            message, named = f"{error.args[0]} is no scope, name or size of this program", error.args[0]
            commands = (each for each in self.declarer.commands if any(p.atom == named for p in each.whole.walk()))
            raise next((each.error(message) for each in commands), RuleError(message)) from None

    # From ops to views

    def _show(self, snapshot: Snapshot) -> None:
        terms, classes = snapshot.representatives, {term: c for c, term in snapshot.representatives.items()}

        def spell(part: Any) -> str:
            if isinstance(part, Term):
                return value(snapshot.number(classes[part]))
            if not isinstance(part, OpView):
                return self.encoding.label(part) if isinstance(part, str) else repr(part)
            text = form(part.name, *map(spell, part.args))
            if part.name not in (views.SCALAR_VIEW, views.INPUT_VIEW):
                self._state_facts(text, views.meaning(part))
            return text

        self.database.comment("The views of ops, and facts about their classes")
        with self.database.uniting_at_once():
            for eclass, nodes in snapshot.members.items():
                for node in nodes if eclass in terms else ():
                    term = snapshot.term(node, map(terms.get, node.operands))
                    if term is None or term in self._viewed or term.kind not in ("tensor", "scalar"):
                        continue
                    self._viewed.add(term)
                    own = value(snapshot.number(eclass))
                    self._state_facts(own, term)
                    if eclass in snapshot.constants:
                        self.database.declare(form("is-constant", own))
                    if classes.keys() >= set(term.args) and (view := views.view_of(term)) is not None:
                        self.database.unite(own, spell(view))

    def _state_facts(self, eclass: str, term: Term) -> None:
        facts = [f"(set (rank {eclass}) {term.ndim})", f'(set (dtype {eclass}) "{term.dtype}")']
        facts += [f"(set (dim {eclass} {axis}) {n})" for axis, n in enumerate(term.shape) if isinstance(n, int)]
        facts += [form("filled", eclass, repr(filler)) for filler in [views.filled_with(term)] if filler is not None]
        for fact in facts:
            self.database.declare(fact)

    # From views to ops

    def _signatures(self, snapshot: Snapshot) -> Iterator[tuple[Any, ...]]:
        for node in (node for nodes in snapshot.members.values() for node in nodes) if self._generated else ():
            if node.node.head.name in self._generated:
                yield self._signature(snapshot, node)

    @staticmethod
    def _signature(snapshot: Snapshot, node: ENode) -> tuple[Any, ...]:
        return node.node, *(getattr(snapshot.representatives.get(each), "type", None) for each in node.operands)

    def _check_new_nodes(self, meanings: _Meanings, known: set[tuple[Any, ...]]) -> None:
        """A rule that spells one of the e-graph's own constructors makes an e-node, which our rules would trust."""
        snapshot = meanings.snapshot
        for node in [node for nodes in snapshot.members.values() for node in nodes] if self._generated else ():
            name = node.node.head.name
            if name in self._generated and self._signature(snapshot, node) not in known:
                try:
                    meanings.of_node(node)
                except Error as error:
                    makers = (each for each in self.declarer.commands if _makes(each, name))
                    raise next(makers, self.declarer.commands[0]).error(
                        f"it makes an ill-typed term: {error.message}"
                    ) from None

    def _join(self, meanings: _Meanings, command: Command, first: int, second: int) -> bool:
        try:
            sides = [(first, meanings[first]), (second, meanings[second])]
        except (Error, ArithmeticError) as error:
            raise command.error(f"it makes an ill-typed term: {getattr(error, 'message', error)}") from None
        # The side in the inner scope comes first. A number stands for a tensor that is filled with it.
        sides.sort(key=lambda side: -side[1].scope.depth if isinstance(side[1], Term) else 1)
        (eclass, known), (_, found) = sides
        if not isinstance(known, Term) or (known, found) in self._joined:
            return False
        self._joined.add((known, found))
        try:
            with inside(known.scope):
                found = found if isinstance(found, Term) else full(known.shape, found, known.dtype)
        except Error as error:
            raise command.error(f"it makes an ill-typed term: {error.message}") from None
        if found.type != known.type:
            hint = "guard it with the facts dim, rank and dtype"
            raise command.error(f"it equates a {known.type} with a {found.type}", hint=hint)
        if known.scope.within(found.scope):
            assert isinstance(command.content, CustomRule)
            name, tally = command.content.name, self.saturation.rewriter.tallies[command.content.name]
            tally.matches, tally.fired = tally.matches + 1, tally.fired + 1
            self._equate(meanings, eclass, found, [Step(name)])
        return True

    def _equate(self, meanings: _Meanings, eclass: int, found: Term, steps: Sequence[Step]) -> None:
        """A class that only a view has may be a step of a fused op. That op is then written out around it."""
        snapshot, known = meanings.snapshot, meanings[eclass]
        self.saturation.join(snapshot, known, found, steps)
        pending = [] if meanings.is_real(eclass) else [eclass]
        for inner in pending:
            for user, view in meanings.users[inner]:
                if meanings.is_real(user):
                    self.saturation.join(snapshot, meanings[user], meanings.of_view(view), ())
                elif user not in pending:
                    with contextlib.suppress(Error):  # a part of some other right side, whose rule is told of it
                        meanings[user]
                        pending.append(user)


def _makes(command: Command, constructor: str) -> bool:
    actions = command.content.actions if isinstance(command.content, CustomRule) else [command.content]
    return any(part.head == constructor for action in actions for part in action.walk())
