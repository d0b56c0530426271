"""Reads users' egglog text into commands that keep their places. It does not load egglog."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from eqsat_tensor.errors import Location, ParseError
from eqsat_tensor.files import plain_newlines, read_text

_TOKEN = re.compile(r'\s+|;.*|[()]|"(?:[^"\\\n]|\\.)*"|[^\s();"]+')
_DEEPEST = 200
_RULES = ("rule", "rewrite", "birewrite")
_DECLARATIONS = ("relation", "function", "constructor", "datatype", "sort", "let")
_REMOVES = "rules may only add to the e-graph; extraction chooses"
_REFUSED = {
    **dict.fromkeys(("run", "run-schedule"), "the search runs the rules; leave it out"),
    **dict.fromkeys(("check", "fail", "extract", "print-function", "print-size"), "append it to result.to_egglog()"),
    "include": "name each file in `rules`",
}


class SExpr(NamedTuple):
    """An atom, or a list if `items` is not None. `at` is its offset in the text."""

    at: int
    atom: str = ""
    items: tuple[SExpr, ...] | None = None

    @property
    def head(self) -> str:
        return self.items[0].atom if self.items else ""

    @property
    def args(self) -> tuple[SExpr, ...]:
        return (self.items or ())[1:]

    def walk(self) -> Iterator[SExpr]:
        yield self
        for item in self.items or ():
            yield from item.walk()

    def with_items(self, *items: SExpr | str) -> SExpr:
        """A list in the same place."""
        return SExpr(self.at, "", tuple(SExpr(self.at, each) if isinstance(each, str) else each for each in items))


class CustomRule(NamedTuple):
    name: str
    whole: SExpr
    query: tuple[SExpr, ...]
    actions: tuple[SExpr, ...]


class EgglogText(NamedTuple):
    """Egglog text, and the name of its file."""

    file: str
    text: str

    def place(self, expr: SExpr) -> Location:
        start = self.text.rfind("\n", 0, expr.at) + 1
        line = self.text[start:].partition("\n")[0]
        return Location(self.file, self.text.count("\n", 0, start) + 1, expr.at - start + 1, line)

    def _error(self, expr: SExpr, message: str, hint: str | None = None) -> ParseError:
        return ParseError(message, self.place(expr), hint)

    def _expressions(self) -> list[SExpr]:
        opened: list[tuple[int, list[SExpr]]] = [(0, [])]
        at = 0
        while at < len(self.text):
            if (token := _TOKEN.match(self.text, at)) is None:
                raise self._error(SExpr(at), "this string does not end on its line")
            if token[0] == "(":
                opened.append((at, []))
                if len(opened) > _DEEPEST:
                    raise self._error(SExpr(at), f"expressions may be nested at most {_DEEPEST} deep")
            elif token[0] == ")":
                if len(opened) == 1:
                    raise self._error(SExpr(at), "this parenthesis closes nothing")
                start, items = opened.pop()
                opened[-1][1].append(SExpr(start, "", tuple(items)))
            elif not token[0].isspace() and not token[0].startswith(";"):
                opened[-1][1].append(SExpr(at, token[0]))
            at = token.end()
        if len(opened) > 1:
            raise self._error(SExpr(opened[1][0]), "this parenthesis is never closed")
        return opened[0][1]

    def commands(self) -> list[SExpr | CustomRule]:
        """Declarations and facts as they are written. Each rewrite, and each union, is a rule."""
        found: list[SExpr | CustomRule] = []
        for command in self._expressions():
            if not command.head:
                raise self._error(command, "expected a command, such as (rewrite ...)")
            if command.head in _REFUSED or command.head in ("push", "pop", "input", "output", "datatype*"):
                raise self._error(command, f"{command.head} cannot be used here", _REFUSED.get(command.head))
            for part in command.walk():
                if part.head in ("delete", "subsume") or part.atom == ":subsume":
                    raise self._error(part, f"{part.head or part.atom} cannot be used here", _REMOVES)
            if command.head == "constructor" and [each.atom for each in command.args[2:3]] == ["Term"]:
                hint = "to mark terms, declare a relation or a function on Term"
                raise self._error(command, "a new constructor of Term would have no meaning to compile", hint)
            if command.head in _RULES:
                found += self._rules(command)
            elif command.head == "union":
                found.append(CustomRule(self._unnamed(command), command, (), (command,)))
            elif command.head != "ruleset":
                found.append(command)
        return found

    def _unnamed(self, command: SExpr) -> str:
        return f"{Path(self.file).name}:{self.place(command).line}"

    def _options(self, command: SExpr) -> dict[str, SExpr]:
        known, rest = (":name", ":ruleset", *[":when"] * (command.head != "rule")), command.args[2:]
        for number, key in list(enumerate(rest))[::2]:
            if key.atom not in known or number + 1 == len(rest):
                raise self._error(key, f"expected one of {', '.join(known)}, and then its value")
        return {key.atom: value for key, value in zip(rest[::2], rest[1::2])}

    def _list(self, expr: SExpr, of: str) -> tuple[SExpr, ...]:
        if expr.items is None or any(item.items is None for item in expr.items):
            raise self._error(expr, f"expected a list of {of}, each in parentheses of its own")
        return expr.items

    def _rules(self, command: SExpr) -> Iterator[CustomRule]:
        if len(command.args) < 2:
            parts = "a query and actions" if command.head == "rule" else "a left side and a right side"
            raise self._error(command, f"{command.head} needs {parts}")
        options, (first, second) = self._options(command), command.args[:2]
        name = options[":name"].atom.strip('"') if ":name" in options else ""
        name = name or self._unnamed(command)
        if command.head == "rule":
            yield CustomRule(name, command, self._list(first, "facts"), self._list(second, "actions"))
            return
        guards = self._list(options[":when"], "facts") if ":when" in options else ()
        for left, right in [(first, second), (second, first)][: 1 + (command.head == "birewrite")]:
            query = (left.with_items("=", "?left", left), *guards)
            yield CustomRule(name, command, query, (right.with_items("union", "?left", right),))

    def rule_names(self) -> list[str]:
        return list(dict.fromkeys(each.name for each in self.commands() if isinstance(each, CustomRule)))

    def declared(self) -> dict[str, SExpr]:
        """The names of its own sorts, tables and globals, each with its place."""
        own = [each for each in self.commands() if isinstance(each, SExpr) and each.head in _DECLARATIONS and each.args]
        variants = (variant for each in own if each.head == "datatype" for variant in each.args[1:])
        return {name: part for part in (*(each.args[0] for each in own), *variants) if (name := part.head or part.atom)}


def _is_inline(item: object) -> bool:
    return isinstance(item, str) and item.lstrip().startswith(("(", ";"))


def is_egglog_file(item: object) -> bool:
    return isinstance(item, str | os.PathLike) and not _is_inline(item) and os.fspath(item).lower().endswith(".egg")


def is_egglog(item: object) -> bool:
    """Whether an item of `rules` is egglog text, or names a file of it."""
    return _is_inline(item) or is_egglog_file(item)


def read_source(item: str | os.PathLike[str], earlier: Sequence[EgglogText] = ()) -> EgglogText:
    """Raises `ParseError` for text that is not well formed. egglog checks its sorts once a search starts."""
    text = os.fspath(item)
    if _is_inline(item):
        source = EgglogText(f"<egglog {len(earlier) + 1}>" if earlier else "<egglog>", plain_newlines(text))
    else:
        source = EgglogText(text, read_text(text))
    if not source.commands():
        warnings.warn(f"{source.file} holds no egglog command", stacklevel=5)
    return source
