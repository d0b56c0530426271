"""Compiles proved statements to egglog rules, one for each combination of constructors that occurs.

The statement is applied to a generic term of those constructors, which settles element types, scalar bodies and notes.
What is left are conditions on sizes. egglog computes those that are about numbers. For the others, the rule raises a
*demand*, a row with the scope and the matched sizes, and waits for an *answer*: the same row with the sizes and scopes
of the right side, which Python adds if z3 proves the conditions.
"""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from eqsat_tensor.egraph.combinations import SOME_SCOPE, Tree, bindings, outline, parts_of, placeholder
from eqsat_tensor.egraph.database import form, quoted
from eqsat_tensor.egraph.encoding import Head, is_number, sizes_of
from eqsat_tensor.egraph.instantiation import Instantiator, Simplifier
from eqsat_tensor.egraph.knowledge import Knowledge, Question
from eqsat_tensor.egraph.matching import Mismatch
from eqsat_tensor.egraph.provenance import Step
from eqsat_tensor.egraph.rewriter import may_refine
from eqsat_tensor.egraph.rewrites import SCOPE, Rewrite, is_arithmetic, variable
from eqsat_tensor.egraph.snapshot import Snapshot
from eqsat_tensor.egraph.structure import DEFINED, Structure
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Cond, Condition, Size
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Term, map_attrs, walk
from eqsat_tensor.ops.leaves import INPUT
from eqsat_tensor.programs.analysis import definition_of
from eqsat_tensor.programs.rule import BIT_EXACT, Direction, Sees, Suggestion, fits, is_alike, is_known
from eqsat_tensor.programs.undefined import exposed
from eqsat_tensor.prove import conditions, store

_PROVED = "?proved"


def _merged(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Maps all but one of each set of things that the pairs connect to that one, which is a number if any is."""
    same: dict[Any, Any] = {}
    for pair in pairs:
        kept, dropped = sorted((same.get(each, each) for each in pair), key=lambda each: type(each) is not int)
        if kept is not dropped and type(dropped) is not int:
            same = {key: kept if value is dropped else value for key, value in same.items()} | {dropped: kept}
    return same


def _equated(goal: Cond) -> Iterator[tuple[Size, Size]]:
    """The two sides of a condition that a number equals another or a constant, which a pattern can say by itself."""
    if isinstance(goal, Condition) and goal.kind == "eq" and is_known(goal):
        first = ix.from_atom(goal.parts[0].terms[0][0])
        other = first - goal.parts[0]
        if isinstance(other, int) or (other.atom is not None and other.atom.kind == "symbol"):
            yield from [(first, other)] if first.atom.kind == "symbol" else []  # type: ignore[union-attr]


class NativeRule:
    """One statement on one generic term. It is declared once its proof is at hand, which may take a first match."""

    def __init__(self, owner: Specialiser, direction: Direction, left: Term, suggestion: Suggestion) -> None:
        self.owner, self.direction, self.left, self.suggestion = owner, direction, left, suggestion
        self.encoding, self.statement = owner.structure.encoding, direction.statement(suggestion.params)
        self.match = owner.structure.rewriter.unify(direction, left, suggestion, generic=True)
        self.right = Instantiator(self.match)(self.statement.rhs)
        evident = set(self.match.shape_facts)
        goals = [goal for goal in dict.fromkeys(goal for goal, _ in self.match.conditions) if goal not in evident]
        self.matched = list(walk([left]))
        # A splat's value is matched though it is no operand, and so cannot be told to be in another's class.
        if any(goal is False for goal in goals) or not set(self.matched).issuperset(itertools.chain(*self.match.equal)):
            raise Mismatch
        self.questions = list(self._questions())
        equal = _merged(pair for goal in goals for pair in _equated(goal))
        self.same = {size.atom: other for size, other in equal.items()} | _merged(self.match.equal)
        self.guards = [goal for goal in goals if is_known(goal) and is_arithmetic(goal)]
        self.goals = [goal for goal in goals if goal not in set(self.guards)]
        leaves = {atom for term in self.matched for value in term.symbolic for atom in value.leaves}
        self.variables = sorted(leaves, key=repr)
        self.made = list(walk([self.right], lambda term: term not in self.matched))
        # What an answer holds: each size that egglog cannot work out, by a node and a column that have it; and scopes.
        self.sizes = {
            (size, term.scope): (term, column)
            for term in reversed(self.made)
            for column, size in enumerate(sizes_of(term))
            if not (is_known(size) and is_arithmetic(size)) and getattr(size, "atom", None) not in leaves
        }
        self.scopes = list(dict.fromkeys(region for term in self.made for region in term.regions))
        self.needs_answer = bool(self.goals or self.sizes or self.scopes) or direction.sees is Sees.SIZES
        self.name = quoted(f"{direction.name} {next(owner.numbers)}")
        self.is_declared: bool | None = None  # False if it has no proof

    def _questions(self) -> Iterator[tuple[Question, Term, Term]]:
        """What must be known of operands: each with the op that reads it."""
        rewriter = self.owner.structure.rewriter
        reals, readers = rewriter.takes_reals(self.statement), {arg: op for op in self.matched for arg in op.args}
        yield from ((Question(None), readers[term], term) for term in self.suggestion.constants)
        for guard in self.statement.guards:
            (operand,) = map(self.match.terms.__getitem__, guard.variables)
            if operand in readers:
                reader = readers[operand] if guard.reader is None else self.match.terms[guard.reader]
                yield Question(guard, reals), reader, operand
            elif not rewriter.analysis(definition_of, reals).is_true(Instantiator(self.match)(guard.test)):
                raise Mismatch  # a literal, which is no operand

    def _place(self, operand: Term, reader: Term | None = None) -> tuple[Head, int]:
        if reader is None:
            reader = next(term for term in self.matched if operand in term.args)
        return self.encoding.node(reader).head, reader.args.index(operand)

    def _rewrite(self) -> Rewrite:
        structure, answered = self.owner.structure, (*self.sizes, *self.scopes)
        spellings = {key: variable(f"answer{number}") for number, key in enumerate(answered, 1)}
        rewrite = Rewrite(structure.provenance, self.left, spellings, self.same, self.direction.has_several_results)
        if self.direction.has_several_results and all(map(is_alike, self.direction.patterns)):
            rewrite.in_one_order()
        rewrite.require(ix.all_of(self.guards))
        for mark, term in self.suggestion.unless:
            head, position = self._place(term) if term.op is INPUT else (self.encoding.node(term).head, None)
            rewrite.query.append(structure.unmarked(mark, head, position, rewrite.classes[term]))
        rewrite.query += [structure.marked(mark, rewrite.classes[term]) for mark, term in self.suggestion.provided]
        for question, reader, operand in self.questions:
            place = self._place(operand, reader)
            rewrite.query.append(
                self.owner.knowledge.atom(question, *place, rewrite.classes[reader], rewrite.classes[operand])
            )
        for shielded in exposed(self.statement):
            rewrite.query.append(structure.defined(rewrite.classes[self.match.terms[shielded]]))
        return rewrite

    def _row(self, kind: str, cells: Sequence[str], sorts: Sequence[str] = ()) -> str:
        """A demand or an answer: the rule, the scope, the variables' values, and then cells of these sorts."""
        counts = (len(self.variables), *([len(self.sizes), len(self.scopes)] if sorts else []))
        relation = f"{kind}<{':'.join(map(str, counts))}>"
        columns = form("String", "String", *["Size"] * len(self.variables), *sorts)
        self.encoding.database.declare(form("relation", relation, columns))
        return form(relation, self.name, *cells)

    def _answer_row(self, cells: Sequence[str]) -> str:
        return self._row("answer", cells, ["Size"] * len(self.sizes) + ["String"] * (len(self.scopes) + 1))

    def _asked(self, rewrite: Rewrite) -> list[str]:
        return [SCOPE, *(rewrite.size(ix.from_atom(atom)) for atom in self.variables)]

    def ask(self) -> str:
        """Declares the rule that raises demands, and gives their relation."""
        rewrite = self._rewrite()
        demand = self._row("demand", self._asked(rewrite))
        self.encoding.database.rule(f"{self.direction.name} (demand)", self.owner.demands, rewrite.query, [demand])
        return demand[1:].split()[0]

    def declare(self, one_way: bool = False) -> bool:
        structure = self.owner.structure
        if self.is_declared is not None and not one_way:
            return self.is_declared
        self.is_declared = structure.rewriter.refusal(self.direction, self.statement, self.match) is None
        if self.is_declared:
            rewrite, ruleset = self._rewrite(), self.owner.ruleset
            if self.needs_answer:
                rewrite.query.append(self._answer_row([*self._asked(rewrite), *rewrite.spellings.values(), _PROVED]))
            if may_refine(self.direction, self.statement) and not (one_way or self.owner.replaces):
                rewrite.query += map(structure.defined, rewrite.root_classes)
                if not self.direction.has_several_results:
                    self.owner.two_way[rewrite.matched[0].head].append(self)
            rewrite.equate(self.right, one_way)
            if (self.owner.subsumes or (self.owner.replaces and self.direction.grows)) and not one_way:
                rewrite.actions.append(form("subsume", rewrite.matched[0]))
                ruleset = ruleset if self.made else self.owner.cancelling
            rewrite.declare(self.direction.name, ruleset, [Step(self.direction.name)], _PROVED * self.needs_answer)
        return self.is_declared

    def answer(self, scope: Scope, values: Mapping[Atom, Size], spelled: Mapping[Size, str] = {}) -> bool:
        """Says whether the rule can now fire on these sizes, which are to be `spelled` as the demand spelled them."""
        substitute = partial(ix.substitute, leaf=values.__getitem__, memo={})
        goals = [part for goal in (*self.guards, *self.goals) for part in ix.conjuncts(substitute(goal))]
        facts = (
            [*scope.facts, *(part for fact in self.match.facts for part in ix.conjuncts(substitute(fact)))]
            if goals
            else []
        )
        if not all(conditions.implies(facts, goal) for goal in goals) or not self.declare():
            return False
        if self.needs_answer:
            try:
                sizes, scopes = self._right_side(scope, values)
            except ShapeError:
                return False
            asked = [values[atom] for atom in self.variables]
            cells = [spelled.get(size) or self.encoding.size(size) for size in (*asked, *sizes)]
            labels = map(self.encoding.label, (*scopes, tuple(goals)))
            self.encoding.database.run(self._answer_row([self.encoding.label(scope), *cells, *labels]))
        return True

    def _right_side(self, scope: Scope, values: Mapping[Atom, Size]) -> tuple[list[Size], list[Scope]]:
        """Builds it on placeholders, so that its sizes are simplified and checked as those of any term are."""
        substitute = partial(ix.substitute, leaf=values.__getitem__, memo={})
        used = {arg for term in self.made for arg in term.args}.intersection(self.matched)
        operands = {term: placeholder("", map_attrs(term.type, substitute), scope) for term in used}
        mover = Simplifier(SOME_SCOPE, scope, operands, values, Simplifier(terms=operands, atoms=values))
        sizes = []
        for (size, _), (term, column) in self.sizes.items():
            built = mover(term)
            is_folded = built.op is not term.op or built in map(mover, term.args)
            sizes.append(substitute(size) if is_folded else sizes_of(built)[column])
        return sizes, list(map(mover.scope, self.scopes))


class Specialiser:
    """Keeps one egglog ruleset supplied with the rules that some directions need, and with answers.

    If it `subsumes`, a rule's left side is never matched again. Rules that only cancel then have a ruleset of their
    own, to be run first: else `f(id(x))` could become `f(x)`, be subsumed, and then turn out to be `f(x)`.

    If it `replaces`, rules that grow subsume their left sides so that those are never chosen. Right sides may then
    define more elements.
    """

    def __init__(self, structure: Structure, ruleset: str, numbers: Iterator[int], subsumes: bool = False) -> None:
        self.structure, self.ruleset, self.numbers, self.subsumes = structure, ruleset, numbers, subsumes
        self.demands, self.cancelling = f"{ruleset}-demands", f"{ruleset}-cancelling"
        self.replaces = False
        self.knowledge = Knowledge(structure.encoding, structure.rewriter, ruleset)
        self.two_way: dict[Head, list[NativeRule]] = defaultdict(list)
        self._seen: set[Hashable] = set()
        self._rules: dict[Hashable, NativeRule | None] = {}
        self._asking: dict[str, NativeRule] = {}
        self._relations: dict[str, None] = {}
        for name in (ruleset, self.demands, *[self.cancelling] * subsumes):
            structure.database.declare(form("ruleset", name))

    @property
    def rule_count(self) -> int:
        """How many pairs of a statement and a generic term have been tried."""
        return len(self._rules)

    def _is_new(self, *key: Hashable) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _rule(self, direction: Direction, left: Term, suggestion: Suggestion) -> NativeRule | None:
        key = (direction, left, suggestion.params, suggestion.when, suggestion.constants, *suggestion.given.items())
        if key not in self._rules:
            self._rules[key] = None
            with contextlib.suppress(Mismatch, ShapeError):
                if not self.structure.rewriter.exact or direction.statement(suggestion.params).over == BIT_EXACT:
                    self._rules[key] = NativeRule(self, direction, left, suggestion)
        return self._rules[key]

    def specialise(self, direction: Direction, tree: Tree) -> bool:
        """Says whether a combination gave egglog anything new."""
        if not self._is_new(direction, tree):
            return False
        try:
            if direction.sees is Sees.SIZES:
                return self._advise(direction, tree)
            general = outline(tree)
            return self._is_new(direction, general) and self._compile(direction, parts_of(general, True)[-1])
        except ShapeError:
            return False

    def _compile(self, direction: Direction, left: Term) -> bool:
        declared = False
        for suggestion in direction.suggest(left, self.structure.rewriter):
            if rule := self._rule(direction, left, suggestion):
                if not rule.needs_answer and (not suggestion.params or rule.statement.fingerprint in store.shipped()):
                    declared |= rule.declare()
                else:
                    self._asking[rule.name], self._relations[rule.ask()] = rule, None
        return declared

    def _advise(self, direction: Direction, tree: Tree) -> bool:
        """The direction chooses from the sizes, so the answer comes unasked. Sizes that it gives are variables too."""
        parts, answered = parts_of(tree, False), False
        fit = any(fits(pattern, parts[-1]) for pattern in direction.patterns)
        for suggestion in direction.suggest(parts[-1], self.structure.rewriter) if fit else ():
            general = outline(tree)
            generic, values = parts_of(general, True), bindings(general, tree)
            counterparts, given = dict(zip(parts, generic)), dict[str, Any]()
            for name, value in suggestion.given.items():
                if isinstance(value, Term):
                    given[name] = counterparts.get(value, value)
                else:
                    given[name] = ix.symbol(name, None)
                    values[given[name].atom] = value
            unless, provided = (
                tuple((mark, counterparts[term]) for mark, term in marks)
                for marks in (suggestion.unless, suggestion.provided)
            )
            constants = tuple(map(counterparts.__getitem__, suggestion.constants))
            general_use = Suggestion(suggestion.params, given, True, unless, constants, provided)
            if rule := self._rule(direction, generic[-1], general_use):
                answered |= rule.answer(tree.top.scope or ROOT, values)
        return answered

    def allow_undefined(self, snapshot: Snapshot) -> bool:
        """Declares the one-way form of each rule whose root's head occurs in a class that may be undefined."""
        if not any(self.two_way.values()) or DEFINED not in snapshot.tables:
            return False
        defined = {eclass for _, (eclass,) in snapshot.tables.rows(DEFINED)}
        heads = (node.node.head for c, nodes in snapshot.matchable.items() if c not in defined for node in nodes)
        return any([rule.declare(one_way=True) for head in dict.fromkeys(heads) for rule in self.two_way.pop(head, ())])

    def answer(self, deadline: float) -> bool:
        """Lets the rules raise their demands, and answers the new ones. Says whether any rule can now fire."""
        encoding, answered = self.structure.encoding, False
        if not self._asking or not encoding.database.step(self.demands):
            return False
        spell = {name: partial(_read_size, name, build) for name, build in encoding.size_constructors.items()}
        tables = encoding.tables(spell)
        for relation in self._relations:
            for _, (name, label, *cells) in tables.rows(relation):
                rule = self._asking.get(f'"{name}"')
                if rule is None or (rule.is_declared is not None and not (rule.is_declared and rule.needs_answer)):
                    continue
                values = {atom: size for atom, (size, _) in zip(rule.variables, cells)}
                # A pattern's variable matches a number too, but numbers have a rule of their own.
                fit = all(is_known(ix.from_atom(atom)) == is_number(size) for atom, size in values.items())
                if (fit or not rule.needs_answer) and self._is_new(name, label, *cells) and time.monotonic() < deadline:
                    answered |= rule.answer(encoding.value_of(label), values, dict(cells))
        return answered


class _Read(NamedTuple):
    value: Any
    text: str


def _read_cell(cell: Any) -> _Read:
    if type(cell) is tuple:
        return _Read(tuple(each.value for each in cell), form("vec-of", *(each.text for each in cell)))
    return cell if type(cell) is _Read else _Read(cell, f'"{cell}"' if type(cell) is str else str(cell))


def _read_size(constructor: str, build: Callable[..., Size], *cells: Any) -> _Read:
    """A size together with its text, from the same for each size in its cells."""
    values, texts = zip(*map(_read_cell, cells))
    return _Read(build(*values), form(constructor, *texts))
