"""One egglog e-graph, driven by text, and the program that it has run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from typing import Any

from egglog import bindings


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
        self._egglog = bindings.EGraph()

    def run(self, command: str) -> Any:
        """One command at a time, because egglog copies the whole text into every node that it parses."""
        self.script.append(command)
        return self._egglog.run_program(*self._egglog.parse_program(command))

    def comment(self, text: str) -> None:
        self.script.append(f"; {text}")

    def rule(self, name: str, ruleset: str, query: Iterable[str], actions: Iterable[str]) -> None:
        self.run(form("rule", form(*query), form(*actions), ":ruleset", ruleset, ":name", quoted(name)))

    def tables(self) -> Tables:
        return Tables(self._egglog)

    def close(self) -> None:
        """Frees egglog's e-graph, which no other thread, not even the collector's, may drop."""
        del self._egglog


class Tables:
    """The rows of every table at one moment. A cell of an e-class is the class's number, which `readers` may change."""

    def __init__(self, egglog: bindings.EGraph) -> None:
        self._egglog, self._tables = egglog, egglog.freeze().functions
        self._classes: dict[str, dict[Hashable, int]] = {}
        self.readers: dict[str, Callable[[Any], Any]] = {
            "i64": egglog.value_to_i64,
            "String": cache(egglog.value_to_string),
            "Unit": lambda _: None,
        }

    def __contains__(self, name: str) -> bool:
        return name in self._tables

    def reader(self, sort: str) -> Callable[[Any], Any]:
        if sort not in self.readers:
            numbers = self._classes.setdefault(sort, {})
            self.readers[sort] = lambda value: numbers.setdefault(value, len(numbers))
        return self.readers[sort]

    def rows(self, name: str, subsumed: bool = True) -> Iterator[tuple[Any, tuple[Any, ...]]]:
        """Each row's output and inputs."""
        table = self._tables[name]
        if rows := table.rows:
            output, inputs = self.reader(table.output_sort), list(map(self.reader, table.input_sorts))
            for row in rows:
                if subsumed or not row.subsumed:
                    yield output(row.output), tuple([read(cell) for read, cell in zip(inputs, row.inputs)])

    def read_terms(self, sort: str, constructors: dict[str, Callable[..., Any]]) -> None:
        """From now on, a cell of this sort is read as what the first of `constructors` in its class builds."""
        found: dict[Hashable, tuple[str, Any]] = {}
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
        self.readers[sort] = cache(lambda value: tuple(map(self.reader(of), self._egglog.value_to_vec(value))))

    def read_sets(self, sort: str, of: str) -> None:
        self.readers[sort] = cache(lambda value: frozenset(map(self.reader(of), self._egglog.value_to_set(value))))
