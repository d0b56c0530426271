"""A cursor over MLIR text. There is no token list: types and attributes do not split into context-free tokens."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import NoReturn, TypeVar

from eqsat_tensor.errors import Location
from eqsat_tensor.mlir import limits

T = TypeVar("T")

_SPACE = re.compile(r"\s*+(//[^\n]*+(?:\s++|//[^\n]*+)*+)?")
WORD = re.compile(r"[^\W\d][\w$.]*+")
STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"')
_INTEGER = re.compile(r"-?\s*(?:0x[0-9a-fA-F]+|[0-9]+)")
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_NEXT = re.compile(r"[%@#!^]?[\w$.]{1,40}|->|.")
_BRACKET = re.compile(r'->|>=|//[^\n]*|[][(){}<>"]')
_BRACE = re.compile(r'//[^\n]*|[{}"]')
CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_LONGEST_SHOWN_LINE = 100_000


class Invalid(Exception):
    """The text is not MLIR. Cheap to raise, since trying another spelling catches it."""

    def __init__(self, position: int, message: str, hint: str | None = None) -> None:
        self.position, self.message, self.hint = position, message, hint


class PastLimit(Invalid):
    """No other spelling and no other tool is tried after this."""


class Unreadable(Exception):
    """The text may well be MLIR, in a syntax that only its own dialect knows."""

    def __init__(self, position: int, message: str) -> None:
        self.position, self.message = position, message


def watch(deadline: float, position: int) -> None:
    if time.monotonic() > deadline:
        raise Unreadable(position, "the time limit was reached while reading it")


class Source:
    """A file's text and name."""

    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name
        self._counted = (0, 1)

    def locate(self, position: int) -> Location:
        known, line = self._counted if self._counted[0] <= position else (0, 1)
        line += self.text.count("\n", known, position)
        self._counted = (position, line)
        start = self.text.rfind("\n", 0, position) + 1
        shown = self.text[start : start + _LONGEST_SHOWN_LINE].partition("\n")[0]
        column = position - start + 1
        return Location(self.name, line, column, shown if column <= len(shown) + 1 else "")


class Scanner:
    """`position` always rests on a token, and `previous` just past the one before it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = self.previous = self.depth = 0
        self.comments: dict[int, str] = {}
        self.advance(0)

    def advance(self, end: int) -> None:
        space = _SPACE.match(self.text, end)
        assert space
        self.previous, self.position = end, space.end()
        if space.lastindex:
            self.comments[space.start(1)] = space[1]

    def at(self, prefix: str | tuple[str, ...]) -> bool:
        return self.text.startswith(prefix, self.position)

    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def accept(self, punctuation: str) -> bool:
        if self.text.startswith(punctuation, self.position):
            self.advance(self.position + len(punctuation))
            return True
        return False

    def expect(self, punctuation: str) -> None:
        if not self.text.startswith(punctuation, self.position):
            self.expected(f"'{punctuation}'")
        self.advance(self.position + len(punctuation))

    def peek_word(self) -> str:
        word = WORD.match(self.text, self.position)
        return word[0] if word else ""

    def accept_word(self, word: str) -> bool:
        if self.text.startswith(word, self.position) and self.peek_word() == word:
            self.advance(self.position + len(word))
            return True
        return False

    def expect_word(self, word: str) -> None:
        if not self.accept_word(word):
            self.expected(f"'{word}'")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found:
            self.advance(found.end())
        return found

    def take(self, pattern: re.Pattern[str], what: str) -> str:
        return (self.match(pattern) or self.expected(what))[0]

    def expected(self, what: str) -> NoReturn:
        found = _NEXT.match(self.text, self.position)
        if not found:
            raise Invalid(self.previous, f"expected {what}, but the file ends here")
        # What is missing at the end of a line belongs to that line, not to the next op.
        on_new_line = self.previous and self.text.find("\n", self.previous, self.position) >= 0
        at = self.previous if on_new_line and what.startswith(("'", "a type")) else self.position
        raise Invalid(at, f"expected {what}, but found {found[0]!r}")

    def integer(self) -> int:
        start = self.position
        value = integer_value(self.take(_INTEGER, "an integer"), start)
        if not -(2**63) <= value < 2**63:
            raise Invalid(start, "this integer does not fit in 64 bits")
        return value

    def string(self) -> str:
        start = self.position
        body = self.take(STRING, "a string that ends on its line")[1:-1]
        if "\\" not in body:
            return body

        def unescape(escape: re.Match[bytes]) -> bytes:
            code = escape[1]
            if len(code) == 2:
                return bytes([int(code, 16)])
            if code not in b'nt"\\':
                raise Invalid(start, "this string has an unknown escape")
            return {b"n": b"\n", b"t": b"\t"}.get(code, code)

        return _ESCAPE.sub(unescape, body.encode(errors="replace")).decode(errors="surrogateescape")

    def listed(self, opener: str, item: Callable[[], T]) -> list[T]:
        """Items between brackets, with commas between them."""
        self.expect(opener)
        closer = CLOSERS[opener]
        if self.accept(closer):
            return []
        self.descend()
        items = self.separated(item)
        self.depth -= 1
        if not self.accept(closer):
            self.expected(f"',' or '{closer}'")
        return items

    def separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def descend(self) -> None:
        self.depth += 1
        if self.depth > limits.NESTING:
            raise PastLimit(self.position, f"nesting is deeper than the limit of {limits.NESTING} levels")

    def string_end(self, start: int) -> int:
        """Just past the string that opens at `start`; hex weights are skipped at the speed of `find`."""
        end = self.text.find('"', start + 1)
        if end > 0 and self.text[end - 1] != "\\" and self.text.find("\n", start, end) < 0:
            return end + 1
        string = STRING.match(self.text, start)
        if not string:
            raise Invalid(start, "this string does not end on its line")
        return string.end()

    def bracket_end(self, start: int, only_braces: bool = False) -> int:
        """Just past the bracket that closes the one at `start`."""
        text, pattern = self.text, _BRACE if only_braces else _BRACKET
        opened, at = [start], start + 1
        while opened:
            found = pattern.search(text, at)
            if not found:
                raise Invalid(opened[-1], f"this '{text[opened[-1]]}' is never closed")
            token, at = found[0], found.end()
            closer = CLOSERS[text[opened[-1]]]
            if token == '"':
                at = self.string_end(found.start())
            elif token in CLOSERS:
                if token != "<" or not text.startswith("=", at):
                    opened.append(found.start())
            elif token == closer or (token == ">=" and closer == ">"):
                opened.pop()
                at = found.start() + 1
            elif token in ")]}":
                raise Invalid(found.start(), f"expected '{closer}', but found '{token}'")
        return at


def integer_value(text: str, position: int) -> int:
    if len(text) > limits.INTEGER_DIGITS:
        raise PastLimit(position, f"this integer is longer than the limit of {limits.INTEGER_DIGITS} digits")
    return int("".join(text.split()), 16 if "x" in text else 10)
