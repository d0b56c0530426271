"""One e-graph, and the rounds in which rules grow it until nothing new appears or a limit is reached.

In a round Python reads the tables, declares the rules that new combinations of constructors need, answers demands, and
builds the right sides that need substitution. Then egglog runs.
"""

from __future__ import annotations

import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from eqsat_tensor.egraph.combinations import Combinations, Tree
from eqsat_tensor.egraph.database import Database, form
from eqsat_tensor.egraph.encoding import Encoding, Head, Node, within
from eqsat_tensor.egraph.loading import Loaded, Loader, value
from eqsat_tensor.egraph.provenance import Derivations, Firing, Provenance, Step
from eqsat_tensor.egraph.rewriter import Rewriter, Tally
from eqsat_tensor.egraph.snapshot import Members, Snapshot
from eqsat_tensor.egraph.specialising import Specialiser
from eqsat_tensor.egraph.stopping import StopReason
from eqsat_tensor.egraph.structure import Structure
from eqsat_tensor.ir.ownership import Owners
from eqsat_tensor.ir.rule import Direction, Sees
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Term, walk

SIMPLIFY, GROW, USERS = "simplify", "grow", "users"
_SIMPLIFYING_ROUNDS = 64  # each can halve a chain of ops, or simplify one level of a nest of loops
_ITERATIONS_A_ROUND = 32  # of the rules that simplify
_QUOTA = 200  # combinations that one direction takes up in a round, beyond those of the simplest form


class Limits(NamedTuple):
    """`nodes` counts e-nodes beyond the simplified input's. Growing rules run `growth` times."""

    nodes: int
    rounds: int
    deadline: float
    growth: int


class Round(NamedTuple):
    terms: int
    seconds: float


class Saturation:
    def __init__(self, rewriter: Rewriter, limits: Limits) -> None:
        self.rewriter, self.limits, self.database = rewriter, limits, Database()
        self.encoding = Encoding(self.database)
        self.loader, self.provenance = Loader(self.encoding), Provenance(self.encoding)
        self.structure = Structure(self.loader, self.provenance, rewriter)
        self.owned = Owners(self.loader)
        self.roots: Sequence[Term] = ()
        self.rounds: list[Round] = []
        self.stop_reason = StopReason.SATURATED
        self.nodes = self._free_nodes = 0  # as last counted; and those that the limit does not count
        self._given: list[Term] = []
        self._shared: set[Term] = set()
        self._built: list[tuple[tuple[Step, ...], list[Loaded], list[Loaded]]] = []
        self._outdated: set[Head] = set()  # those whose every node has been simplified away
        self._tried: set[tuple[Direction, Term]] = set()
        self._specialisers: dict[str, Specialiser] = {}
        self._numbers = itertools.count(1)
        self._snapshot: tuple[int, Snapshot] | None = None

    @contextmanager
    def growing(self) -> Iterator[None]:
        """Afterwards only what was read back is kept, since no other thread, not even the collector's, may drop
        egglog's e-graph. After an error nothing is read: egglog may be in no state for it."""
        try:
            yield
            _ = self.derivations, self.count()
        finally:
            if self._snapshot is not None:
                del self._snapshot[1].tables
            self.database.close()

    def snapshot(self) -> Snapshot:
        if self._snapshot is None or self._snapshot[0] != self.database.changes:
            self._snapshot = self.database.changes, Snapshot(self.loader, self.roots)
        return self._snapshot[1]

    def load(self, term: Term) -> str:
        """Adds a term that no rule made, whose loops have owners, and gives egglog's expression for its class."""
        self._given += self._insert(term)
        return self.loader.class_of(term)

    def _insert(self, term: Term, source: Snapshot | None = None) -> list[Term]:
        inserted = self.loader.load(term, source.find) if source else self.loader.load(term)
        self.rewriter.undefined.enter(inserted)
        self.structure.loaded(inserted)
        self.nodes += len(inserted)
        return inserted

    def start(self, roots: Sequence[Term]) -> None:
        """Loads the program."""
        self.roots, users = roots, Counter(need for term in walk(roots) for need in set(term.needs))
        self._shared = {term for term, count in (users + Counter(set(roots))).items() if count > 1}
        self.rewriter.shared = self._shared.__contains__
        self.database.comment("The input.")
        for root in roots:
            self.load(root)
        self._free_nodes = self.nodes

    def equate(self, known: Term, found: Term, steps: Sequence[Step] = (), refines: bool = False) -> None:
        """Asserts that a loaded term is one that Python has built from it. If that `refines` it, only one way."""
        self._assert(self.loader.terms[known], known, found, steps, refines and known in self.rewriter.undefined)

    def _assert(
        self,
        root: Loaded,
        known: Term,
        found: Term,
        steps: Sequence[Step],
        one_way: bool,
        source: Snapshot | None = None,
    ) -> None:
        scope, loaded = root.node.scope or ROOT, self.loader.terms
        found = within(self.owned(found), scope)
        inserted = self._insert(found, source)
        made = [loaded[term] for term in (*inserted, found)]
        if not self.database.holds(form("=", value(root.number), value(made[-1].number))):
            if one_way:
                refined = Node(self.encoding.refined, scope, (), ())
                made.append(self.loader.insert(refined, [root.number, made[-1].number]))
            self.database.comment(f"Built by Python: {', '.join(dict.fromkeys(step.rule for step in steps))}")
            self.database.run(form("union", value(root.number), value(made[-1].number)))
            # The rule used the terms that it did not pass on, and so it rests on the rewrites that made those.
            kept = {found, *(need for term in inserted for need in term.needs)}
            matched = filter(
                None, map(source.find if source else loaded.get, walk(known.args, lambda t: t not in kept))
            )
            self._built.append((tuple(steps), [root, *matched], made))

    def witness(self, snapshot: Snapshot, tree: Tree) -> Term | None:
        """A match as a term, with representatives for its variables."""
        pairs = zip(tree.below, tree.top.operands)
        args = (
            self.witness(snapshot, below) if isinstance(below, Tree) else snapshot.representatives.get(c)
            for below, c in pairs
        )
        return snapshot.term(tree.top, args)

    def _build(self, snapshot: Snapshot, direction: Direction, tree: Tree, subsumes: bool) -> bool:
        """Python builds the right side. Says whether the match was new."""
        term, rewriter = self.witness(snapshot, tree), self.rewriter
        if term is None or (direction, term) in self._tried:
            return False
        self._tried.add((direction, term))
        refinements, root = rewriter.refinements, None
        with rewriter.recording() as steps:
            for result in rewriter.results(direction, term):
                root = snapshot.numbered(tree.top)
                self._assert(root, term, result, steps, rewriter.refinements > refinements, snapshot)
                steps.clear()
        if root is not None and subsumes and rewriter.refinements == refinements:
            row = form(root.node.head, *self.encoding.cells(root.node), *map(value, root.operands))
            self.database.run(form("subsume", row))
        return root is not None

    def ruleset(self, name: str, subsumes: bool = False) -> Specialiser:
        if name not in self._specialisers:
            self._specialisers[name] = Specialiser(self.structure, name, self._numbers, subsumes)
        return self._specialisers[name]

    def prepare(
        self,
        directions: Sequence[Direction],
        ruleset: str,
        among: Callable[[Snapshot], Members] = attrgetter("matchable"),
        quota: int | None = None,
    ) -> bool:
        """Python's part of a round for one ruleset. Says whether egglog has anything new to work with."""
        snapshot = self.snapshot()
        return self._prepare(
            directions, ruleset, snapshot, Combinations(among(snapshot)), quota
        ) | self.structure.update(among(snapshot))

    def _prepare(
        self, directions: Sequence[Direction], ruleset: str, snapshot: Snapshot, found: Combinations, quota: int | None
    ) -> bool:
        specialiser, taken = self.ruleset(ruleset), Counter[Direction]()
        is_new = specialiser.allow_undefined(snapshot)
        for direction in directions:
            start = time.perf_counter()
            for tree in found(direction):
                if direction.chains and not self._outdated.isdisjoint(top.head for top in tree.tops()):
                    continue
                if time.monotonic() > self.limits.deadline or (quota is not None and self.exhausted()):
                    return is_new or bool(taken.total())
                if taken[direction] == quota:
                    self.prune(direction.name)
                    break
                if direction.sees is Sees.TERMS:
                    self._share(snapshot)
                    taken[direction] += self._build(snapshot, direction, tree, specialiser.subsumes)
                else:
                    taken[direction] += specialiser.specialise(direction, tree)
            if direction.sees is not Sees.TERMS:
                self.rewriter.tallies[direction.name].seconds += time.perf_counter() - start
        self.structure.run()
        return specialiser.answer(self.limits.deadline) or is_new or bool(taken.total())

    def _share(self, snapshot: Snapshot) -> None:
        """A representative has several users if the input's term of its class has."""
        if "representatives" not in vars(snapshot):
            classes = [snapshot.class_of(term) for term in self._given if term in self._shared]
            self._shared.update(snapshot.representatives[eclass] for eclass in classes)

    def step(self, ruleset: str) -> bool:
        """One iteration of egglog. Says whether it changed anything."""
        specialiser, changed = self._specialisers.get(ruleset), self.structure.run()
        while specialiser and specialiser.subsumes and self.database.step(specialiser.cancelling):
            changed |= self.structure.run() or True
        return self.database.step(ruleset) | self.structure.run() | changed

    def count(self) -> int:
        sizes = self.database.sizes()
        self.nodes = sum(sizes[head.name] for head in self.encoding.heads.values())
        return self.nodes

    def prune(self, rule: str, count: int = 1) -> None:
        self.rewriter.tallies[rule].pruned += count
        if self.stop_reason is StopReason.SATURATED and self.rewriter.tallies[rule].pruned:
            self.stop_reason = StopReason.PRUNED

    def exhausted(self) -> bool:
        if time.monotonic() > self.limits.deadline:
            self.stop_reason = StopReason.TIME_LIMIT
        elif self.nodes - self._free_nodes >= self.limits.nodes:
            self.stop_reason = StopReason.NODE_LIMIT
        else:
            return False
        return True

    def simplify(self, directions: Sequence[Direction], ruleset: str = SIMPLIFY) -> None:
        """Runs rules that only simplify to the end, declaring only those that the simplest form so far needs. No limit
        but the time's applies, since the input is better off simplified whatever comes next."""
        before = self.count()
        for _ in range(_SIMPLIFYING_ROUNDS):
            changed = self.prepare(directions, ruleset, attrgetter("current"))
            for _ in range(_ITERATIONS_A_ROUND):
                if time.monotonic() > self.limits.deadline or not self.step(ruleset):
                    break
                changed = True
            if not changed or time.monotonic() > self.limits.deadline:
                break
        self._free_nodes += self.count() - before
        current = {node.node.head for nodes in self.snapshot().current.values() for node in nodes}
        self._outdated = {node.node.head for nodes in self.snapshot().members.values() for node in nodes} - current

    def explore(self, rulesets: dict[str, Sequence[Direction]]) -> Iterator[Round]:
        """Rounds of all rules on all live nodes. The growing rules run in the first, and again when the others have
        nothing more to add or half the rounds are spent."""
        rations, changed, has_grown = self.limits.growth * bool(rulesets.get(GROW)), False, False
        while any(rulesets.values()) and not self.exhausted():
            if len(self.rounds) >= self.limits.rounds:
                self.stop_reason = StopReason.ROUND_LIMIT
                return
            start, snapshot = time.perf_counter(), self.snapshot()
            grows = bool(rations) and (not changed or len(self.rounds) == self.limits.rounds // 2)
            names = [name for name in (GROW, USERS, SIMPLIFY) if rulesets.get(name) and (grows or name != GROW)]
            found, changed = Combinations(snapshot.live), self.structure.update(snapshot.live)
            prepared = {name: self._prepare(rulesets[name], name, snapshot, found, _QUOTA) for name in names}
            for name in names:
                for _ in range(_ITERATIONS_A_ROUND if name == SIMPLIFY else 1):
                    if self.exhausted() or not self.step(name):
                        break
                    prepared[name] = bool(self.count())
            changed |= any(prepared.values())
            if grows:
                has_grown = prepared[GROW]
                rations = (rations - 1) * changed
            self.rounds.append(Round(self.nodes, time.perf_counter() - start))
            yield self.rounds[-1]
            if not changed and not rations:
                if has_grown and self.stop_reason is StopReason.SATURATED:
                    self.stop_reason = StopReason.PRUNED
                return

    @cached_property
    def derivations(self) -> Derivations:
        """Of the finished e-graph."""
        snapshot = self.snapshot()
        firings = list(self.provenance.firings(snapshot.tables))
        for step in (step for steps, _ in {firing[:2] for firing in firings} for step in steps):
            self.rewriter.tallies[step.rule].matches += 1
            self.rewriter.tallies[step.rule].fired += 1
        for steps, matched, made in self._built:
            firings.append(Firing(steps, tuple(map(snapshot.node_of, matched)), tuple(map(snapshot.node_of, made))))
        return Derivations(firings, [snapshot.node_of(self.loader.terms[term]) for term in self._given])

    def tally(self, directions: Sequence[Direction]) -> Tally:
        """Of directions that share a name. egglog does not say why a rule did not fire, so Python tries each match."""
        kept, name = self.rewriter.tallies, directions[0].name
        self.rewriter.tallies = tried = defaultdict[str, Tally](Tally)
        try:
            found = Combinations(self.snapshot().matchable)
            for direction in (each for each in directions if each.sees is not Sees.TERMS):
                terms = (self.witness(self.snapshot(), tree) for tree in found(direction, Sees.TERMS))
                with self.rewriter.recording():
                    for term in dict.fromkeys(term for term in terms if term is not None):
                        list(self.rewriter.results(direction, term))
        finally:
            self.rewriter.tallies = kept
        own, failures = kept[name], tried[name].failures
        pruned = max(own.pruned, tried[name].fired - own.fired if any(each.grows for each in directions) else 0)
        return Tally(own.matches + failures.total(), own.fired, pruned, own.seconds, own.failures + failures)
