"""One egglog e-graph, driven by text, and the program that it has run."""

from __future__ import annotations

import itertools
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from operator import call
from typing import TYPE_CHECKING, Any

from eqsat_tensor.egraph import engine

if TYPE_CHECKING:
    from egglog import bindings

_DECLARATIONS = ("(constructor ", "(function ", "(relation ", "(ruleset ")
_UNITED, _UNITING = "to-unite", "uniting"


def form(*parts: object) -> str:
    """An s-expression."""
    return f"({' '.join(map(str, parts))})"


def quoted(text: str) -> str:
    """A string literal on one line. Different texts may give the same one."""
    return '"' + ascii(text)[1:-1].replace("\\", "/").replace('"', "'") + '"'


class Database:
    """`script` holds each command that was run, and comments, one to a line."""

    def __init__(self) -> None:
        self.script: list[str] = []
        self._egglog = engine.start()
        self.changes = 0  # how many commands may have changed a table
        self._declared: set[str] = set()
        self._names: Counter[str] = Counter()
        self._is_uniting_later = False

    def run(self, command: str) -> Any:
        self.script.append(command)
        self.changes += not command.startswith(_DECLARATIONS)
        return self.run_unlisted(command)

    def run_unlisted(self, command: str) -> Any:
        """One command at a time, because egglog copies the whole text into every node that it parses."""
        return self._egglog.run_program(*self._egglog.parse_program(command))

    def declare(self, command: str, listed: bool = True) -> None:
        """Runs a command unless it has been run before."""
        if command not in self._declared:
            self._declared.add(command)
            (self.run if listed else self.run_unlisted)(command)

    def unite(self, first: str, second: str) -> None:
        """A union of two terms, which `uniting_at_once` may put off."""
        if self._is_uniting_later:
            self.script.append(form("union", first, second))
            self.run_unlisted(form(_UNITED, first, second))
        else:
            self.run(form("union", first, second))

    @contextmanager
    def uniting_at_once(self) -> Iterator[None]:
        """egglog visits every table after each `union` command. So one rule makes those of this block, at its end."""
        self.declare(form("relation", _UNITED, "(Term Term)"), listed=False)
        self.declare(form("ruleset", _UNITING), listed=False)
        self.declare(f"(rule (({_UNITED} a b)) ((union a b)) :ruleset {_UNITING})", listed=False)
        self._is_uniting_later = True
        yield
        self._is_uniting_later = False
        self.changes += self.run_unlisted(form("run", _UNITING, 1))[0].report.updated

    def comment(self, text: str) -> None:
        self.script.append(f"; {text}")

    def rule(
        self, name: str, ruleset: str, query: Iterable[str], actions: Iterable[str], unlisted: Iterable[str] = ()
    ) -> None:
        """The script leaves out the `unlisted` actions. Rules of one name are numbered, since egglog wants no two."""
        facts, actions = form(*query), list(actions)
        if (key := form(ruleset, facts, *actions)) not in self._declared:
            self._declared.add(key)
            self._names[quoted(name)] += 1
            copy = self._names[quoted(name)]
            options = ":ruleset", ruleset, ":name", quoted(f"{name} #{copy}" if copy > 1 else name)
            self.script.append(form("rule", facts, form(*actions), *options))
            self.run_unlisted(form("rule", facts, form(*actions, *unlisted), *options))

    def step(self, ruleset: str) -> bool:
        """Fires every new match of a ruleset once, and says whether that changed a table."""
        return self._advance(form("run", ruleset, 1))

    def saturate(self, ruleset: str) -> bool:
        """Runs a ruleset that cannot go on for ever until it changes nothing."""
        return self.schedule(form("saturate", ruleset))

    def schedule(self, steps: str) -> bool:
        return self._advance(form("run-schedule", steps))

    def _advance(self, command: str) -> bool:
        changed = bool(self.run_unlisted(command)[0].report.updated)
        self.script += [command] * changed
        self.changes += changed
        return changed

    def holds(self, fact: str) -> bool:
        try:
            self.run_unlisted(form("check", fact))
        except Exception as error:  # each copy of egglog has an error class of its own
            if "Check failed" not in str(error):
                raise
            return False
        return True

    def sizes(self) -> dict[str, int]:
        """How many rows each table has."""
        return dict(self.run_unlisted("(print-size)")[0].sizes)

    def tables(self) -> Tables:
        return Tables(self._egglog)

    def close(self) -> None:
        """Frees egglog's e-graph, which no other thread, not even the collector's, may drop."""
        del self._egglog


class Tables:
    """The rows of every table at one moment. A cell of an e-class is the class's number, which `readers` may change."""

    def __init__(self, egglog: bindings.EGraph) -> None:
        self._egglog, self._tables = egglog, egglog.freeze().functions
        self.readers: dict[str, Callable[[Any], Any]] = {
            "i64": egglog.value_to_i64,
            "f64": egglog.value_to_f64,
            "String": cache(egglog.value_to_string),
            "Unit": lambda _: None,
        }

    def __contains__(self, name: str) -> bool:
        return name in self._tables

    def reader(self, sort: str) -> Callable[[Any], Any]:
        if sort not in self.readers:
            self.readers[sort] = defaultdict[Hashable, int](itertools.count().__next__).__getitem__
        return self.readers[sort]

    def rows(self, name: str, subsumed: bool | None = None) -> Iterator[tuple[Any, tuple[Any, ...]]]:
        """Each row's output and inputs: of all rows, or only of those that are `subsumed` or that are not."""
        table = self._tables[name]
        if rows := table.rows:
            output, inputs = self.reader(table.output_sort), list(map(self.reader, table.input_sorts))
            for row in rows:
                if subsumed is None or row.subsumed == subsumed:
                    yield output(row.output), tuple(map(call, inputs, row.inputs))

    def read_terms(self, sort: str, constructors: Mapping[str, Callable[..., Any]]) -> None:
        """From now on, a cell of this sort is read as what the first of `constructors` in its class builds."""
        found: dict[Hashable, tuple[str, Any]] = {}
        self = weakref.proxy(self)  # in a cycle, the e-graph would be left for the collector to drop
        for name in constructors:
            for row in self._tables[name].rows:
                found.setdefault(row.output, (name, row))

        @cache
        def read(value: Hashable) -> Any:
            name, row = found[value]
            sorts = self._tables[name].input_sorts
            return constructors[name](*(self.reader(sort)(cell) for sort, cell in zip(sorts, row.inputs)))

        self.readers[sort] = read

    def read_vectors(self, sort: str, of: str) -> None:
        read, items = self.reader(of), self._egglog.value_to_vec
        self.readers[sort] = cache(lambda value: tuple(map(read, items(value))))

    def read_sets(self, sort: str, of: str) -> None:
        read, items = self.reader(of), self._egglog.value_to_set
        self.readers[sort] = cache(lambda value: frozenset(map(read, items(value))))
