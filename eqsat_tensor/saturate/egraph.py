"""The e-graph, kept in egglog: it closes equalities under congruence and finds the matches of every rule's shape.

Index expressions stay in Python as normal forms. A node's head is the number of its (op, attributes, scope), so only
terms of one scope ever share a class. Each inserted term has a number, by which egglog reports its matches.

No generated name ends in a digit: egglog makes names of its own by appending a counter, so `node1` can become `node11`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from eqsat_tensor.ir.rule import ANY, Shape
from eqsat_tensor.ir.term import Op, Term, remake, walk
from eqsat_tensor.saturate import engine

_SCHEMA = (
    "(sort Class)",
    "(sort Node)",
    "(constructor class (Node) Class)",
    "(constructor term (i64) Class)",
    "(function number (Node) i64 :merge (min old new))",
    "(relation op (String Node))",
    "(relation operand (Node i64 Class))",
    "(relation equal (i64 i64))",
    *(f"(ruleset {name})" for name in ("loading", "matching", "clearing")),
    "(rule ((equal a b)) ((union (term a) (term b))) :ruleset loading)",
)
_BATCH = 64  # egglog compiles a rule in time quadratic in its actions


class Snapshot(NamedTuple):
    """`classes[n]` is the class of term `n`. `nodes` are the first of each set of congruent terms, in order."""

    classes: list[int]
    nodes: list[int]


class EGraph:
    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.terms: list[Term] = []
        self.numbers: dict[Term, int] = {}
        self.script: list[str] = []
        self._shapes = list(shapes)
        self._egglog = engine.start()
        self._heads: dict[Any, int] = {}
        self._arities: set[int] = set()
        self._ops: set[Op] = set()
        self._waiting = dict(enumerate(self._shapes))
        self._widths: set[int] = set()
        self._facts: list[str] = []
        self._final: Snapshot | None = None
        self._seen: set[tuple[int, ...]] = set()
        for command in _SCHEMA:
            self._run(command)

    def _run(self, command: str) -> Any:
        self.script.append(command)
        return self._egglog.run_program(*self._egglog.parse_program(command))

    def add(self, root: Term) -> list[Term]:
        """Inserts a term; returns those of its subterms that are new."""
        fresh = list(walk([root], lambda term: term not in self.numbers))
        for term in fresh:
            number = self.numbers[term] = len(self.terms)
            self.terms.append(term)
            head = self._heads.setdefault((term.op, term.attrs, term.notes, term.scope), len(self._heads))
            self._declare(len(term.args))
            self._ops.add(term.op)
            operands = "".join(f" {self.numbers[arg]}" for arg in term.args)
            self._facts.append(f'(insert{len(term.args)}-ary {number} "{term.op}" {head}{operands})')
        return fresh

    def union(self, a: Term, b: Term) -> None:
        assert a.scope is b.scope, "an e-class holds terms of one scope"
        self._facts.append(f"(equal {self.numbers[a]} {self.numbers[b]})")

    def _declare(self, arity: int) -> None:
        if arity not in self._arities:
            self._arities.add(arity)
            self._run(f"(constructor node{arity}-ary (i64{' Class' * arity}) Node)")
            self._run(f"(relation insert{arity}-ary (i64 String i64{' i64' * arity}))")
            names = [f"a{at}_" for at in range(arity)]
            operands = "".join(f" (operand n {at} (term {name}))" for at, name in enumerate(names))
            self._run(
                f"(rule ((insert{arity}-ary i o h {' '.join(names)}))"
                f" ((let n (node{arity}-ary h {' '.join(f'(term {name})' for name in names)}))"
                f" (union (term i) (class n)) (set (number n) i) (op o n){operands}) :ruleset loading)"
            )

    def _flush(self) -> None:
        facts, self._facts = self._facts, []
        for start in range(0, len(facts), _BATCH):
            name = f"batch{len(self.script)}_"
            self._run(f"(ruleset {name})")
            self._run(f"(rule () ({' '.join(facts[start : start + _BATCH])}) :ruleset {name})")
            self._run(f"(run {name} 1)")
        if facts:
            self._run("(run loading 1)")

    def _watch(self, which: int, shape: Shape) -> None:
        """A rule that reports each match as the shape's number, then an operand position and a term for each op.

        No match goes from a node to an operand in its own class. Such a node, a whole slice for example, is never
        extracted, and folding it with itself can spell new offsets without end: i, 2i, 3i, where i is always 0.
        """
        query, row = [], [str(which)]

        def visit(part: Shape, position: str, class_: str | None) -> None:
            name = f"n{len(row)}_"
            query.extend([f'(op "{part.op}" {name})', f"(= {name}number (number {name}))"])
            query.extend([f"(= {class_} (class {name}))"] if class_ else [])
            row.extend([position, f"{name}number"])
            for at, below in part.operands:
                place, child = f"p{len(row)}_" if at == ANY else str(at), f"c{len(row)}_"
                query.append(f"(operand {name} {place} {child}) (!= {child} (class {name}))")
                visit(below, place, child)

        visit(shape, "0", None)
        width = len(row)
        if width not in self._widths:
            self._widths.add(width)
            columns = " ".join(f"x{column}_" for column in range(width))
            self._run(f"(relation match{width}-wide ({'i64 ' * width}))")
            self._run(
                f"(rule ((match{width}-wide {columns})) ((delete (match{width}-wide {columns}))) :ruleset clearing)"
            )
        self._run(f"(rule ({' '.join(query)}) ((match{width}-wide {' '.join(row)})) :ruleset matching)")

    def _present(self, shape: Shape) -> bool:
        return shape.op in self._ops and all(self._present(below) for _, below in shape.operands)

    def matches(self) -> list[tuple[int, ...]]:
        """The rows of the matches that were not reported before, oldest root first. `term_of` reads a row."""
        self._flush()
        for which in [which for which, shape in self._waiting.items() if self._present(shape)]:
            self._watch(which, self._waiting.pop(which))
        self._run("(run matching 1)")
        rows: set[tuple[int, ...]] = set()
        for width in sorted(self._widths):
            text = str(self._run(f"(print-function match{width}-wide {2**31})")[0])
            self.script.pop()
            rows.update(tuple(map(int, row.split())) for row in re.findall(r"\(match\d+-wide ([\d ]+)\) ->", text))
        self._run("(run clearing 1)")
        fresh = rows - self._seen
        self._seen |= fresh
        return sorted(fresh, key=lambda row: (row[2], row))

    def term_of(self, row: tuple[int, ...]) -> Term:
        """The matched root, with the members that matched below it put in as its operands."""

        def build(part: Shape, cells: Iterator[int]) -> Term:
            term = self.terms[next(cells)]
            args = list(term.args)
            for _, below in part.operands:
                at = next(cells)
                args[at] = build(below, cells)
            return remake(term, args) if part.operands else term

        return build(self._shapes[row[0]], iter(row[2:]))

    @contextmanager
    def growing(self) -> Iterator[None]:
        """Afterwards only the snapshot is kept, since no other thread, not even the collector's, may drop egglog's
        e-graph. After an error none is taken: egglog may be in no state for it, and would hide that error by another.
        """
        try:
            yield
            self._final = self.snapshot()
        finally:
            del self._egglog

    def snapshot(self) -> Snapshot:
        if self._final is not None:
            return self._final
        self._flush()
        tables, number = self._egglog.freeze().functions, self._egglog.value_to_i64
        values = {number(row.inputs[0]): row.output for row in tables["term"].rows}
        names: dict[Any, int] = {}
        classes = [names.setdefault(values[term], len(names)) for term in range(len(self.terms))]
        return Snapshot(classes, sorted(number(row.output) for row in tables["number"].rows))
