"""The e-graph of one program: what Python puts into it, the rewrites that Python builds, and what is read back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from eqsat_tensor.egraph.combinations import Combinations, Tree
from eqsat_tensor.egraph.database import Database, form
from eqsat_tensor.egraph.encoding import WITHIN, Encoding, ENode, NodeLabel, within
from eqsat_tensor.egraph.loading import Loaded, Loader, value
from eqsat_tensor.egraph.provenance import Derivations, Firing, Provenance, Step
from eqsat_tensor.egraph.rewriter import Rewriter, Tally
from eqsat_tensor.egraph.snapshot import Snapshot
from eqsat_tensor.egraph.structure import Structure
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Term, users_in, walk
from eqsat_tensor.ops.leaves import EMPTY
from eqsat_tensor.programs.bodies import WrittenBodies
from eqsat_tensor.programs.ownership import Owners
from eqsat_tensor.programs.rule import Direction, Sees


class Graph:
    """`nodes` is the number of e-nodes, as last counted."""

    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter, self.database = rewriter, Database()
        self.encoding = Encoding(self.database)
        self.loader, self.provenance = Loader(self.encoding), Provenance(self.encoding)
        self.structure = Structure(self.loader, self.provenance, rewriter)
        self.owned = Owners(self.loader)
        self.roots: Sequence[Term] = ()
        self.nodes = 0
        self.counted: Sequence[str] = ()  # the constructors of e-nodes that are not ops
        self._given: list[Term] = []
        self._shared: set[Term] = set()
        self._built: list[tuple[tuple[Step, ...], list[Loaded], list[Loaded]]] = []
        self._tried: set[tuple[Direction, Term]] = set()
        self._snapshot: tuple[int, Snapshot] | None = None

    @contextmanager
    def growing(self) -> Iterator[None]:
        """Afterwards only what was read back is kept, since no other thread, not even the collector's, may drop
        egglog's e-graph. After an error nothing is read: egglog may be in no state for it."""
        try:
            yield
            _ = self.derivations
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
        self.roots, users = roots, users_in(*roots)
        self._shared = {term for term, own in users.items() if len(own) + (term in roots) > 1}
        self.rewriter.shared, self.rewriter.users = self._shared.__contains__, users.__getitem__
        self.rewriter.bodies = WrittenBodies(walk(roots))
        self.database.comment("The input.")
        for root in roots:
            self.load(root)

    def equate(self, known: Term, found: Term, steps: Sequence[Step] = (), refines: bool = False) -> None:
        """Asserts that a loaded term is one that Python has built from it. If that `refines` it, only one way."""
        self._assert(self.loader.terms[known], known, found, steps, refines and known in self.rewriter.undefined)

    def join(self, snapshot: Snapshot, known: Term, found: Term, steps: Sequence[Step]) -> None:
        """As `equate`, for terms that are built on a snapshot's representatives, and on the word of a user's rule."""
        self._insert(known, snapshot)
        self._assert(self.loader.terms[known], known, found, steps, known in self.rewriter.undefined, snapshot)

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
                refined = NodeLabel(self.encoding.refined, scope, (), ())
                made.append(self.loader.insert(refined, [root.number, made[-1].number]))
            self.database.comment(f"Built by Python: {', '.join(dict.fromkeys(step.rule for step in steps))}")
            self.database.unite(value(root.number), value(made[-1].number))
            # The rule used the terms that it did not pass on, and so it rests on the rewrites that made those.
            kept = {found, *(need for term in inserted for need in term.needs)}
            used = walk(known.args, lambda term: term not in kept)
            matched = filter(None, map(source.find if source else loaded.get, used))
            self._built.append((tuple(steps), [root, *matched], made))

    def witness(self, snapshot: Snapshot, tree: Tree) -> Term | None:
        """A match as a term, with representatives for its variables."""
        pairs = zip(tree.below, tree.top.operands)
        args = (
            self.witness(snapshot, below) if isinstance(below, Tree) else snapshot.representatives.get(c)
            for below, c in pairs
        )
        return snapshot.term(tree.top, args)

    def build(self, snapshot: Snapshot, direction: Direction, tree: Tree, subsumes: bool) -> bool:
        """Python builds the right side. Says whether it applied."""
        self._share(snapshot)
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
            self._subsume(root)
        return root is not None

    def _subsume(self, node: Loaded) -> None:
        row = form(node.node.head, *self.encoding.cells(node.node), *map(value, node.operands))
        self.database.run(form("subsume", row))

    def keep_only(self, chosen: Container[ENode]) -> None:
        """Hides the other nodes from all rules. Leaves and fills stay, since a schedule's bodies share them."""
        snapshot = self.snapshot()
        unwritten = {c for c, nodes in snapshot.members.items() if any(node.node.head.op is EMPTY for node in nodes)}
        for node in (node for nodes in snapshot.matchable.values() for node in nodes):
            if node not in chosen and not unwritten.issuperset(node.operands) and node.node.head.op is not WITHIN:
                self._subsume(snapshot.numbered(node))

    def _share(self, snapshot: Snapshot) -> None:
        """A representative has several users if the input's term of its class has."""
        if "representatives" not in vars(snapshot):
            classes = [snapshot.class_of(term) for term in self._given if term in self._shared]
            self._shared.update(snapshot.representatives[eclass] for eclass in classes)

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
            for direction in (
                each for each in directions if each.sees is not Sees.TERMS and not each.has_several_results
            ):
                terms = (self.witness(self.snapshot(), tree) for tree in found(direction, Sees.TERMS))
                with self.rewriter.recording():
                    for term in dict.fromkeys(term for term in terms if term is not None):
                        list(self.rewriter.results(direction, term))
        finally:
            self.rewriter.tallies = kept
        own, failures = kept[name], tried[name].failures
        pruned = max(own.pruned, tried[name].fired - own.fired if any(each.grows for each in directions) else 0)
        return Tally(own.matches + failures.total(), own.fired, pruned, own.seconds, own.failures + failures)
