"""The errors that users see. `assert` is kept for our own bugs."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass

_SHOWN_COLUMNS = 160


@dataclass(frozen=True)
class Location:
    """A place in a user's file; `text` is the source line, shown above a caret."""

    file: str
    line: int = 0
    column: int = 0
    text: str = ""

    def __str__(self) -> str:
        return ":".join([self.file, *(str(part) for part in (self.line, self.column) if part)])

    def excerpt(self) -> str:
        if not self.text or not self.column:
            return self.text[:_SHOWN_COLUMNS]
        start = max(0, self.column - _SHOWN_COLUMNS * 3 // 4)
        shown = self.text[start : start + _SHOWN_COLUMNS].replace("\t", " ")
        return f"{shown}\n{' ' * (self.column - 1 - start)}^"


class Error(Exception):
    """Bad input: says where, what was expected, what arrived and what to try."""

    def __init__(self, message: str, at: Location | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message, self.at, self.hint = message, at, hint

    def __str__(self) -> str:
        lines = [f"{self.at}: {self.message}" if self.at else self.message]
        if self.at and self.at.text:
            lines.append(self.at.excerpt())
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


class ShapeError(Error, ValueError):
    """A term is ill-typed."""


class ArgumentError(Error, ValueError, TypeError):
    """A call's arguments or options do not fit."""


class ParseError(Error, ValueError):
    """A file is malformed or past a stated limit."""


class TargetError(Error, ValueError):
    """A target is unknown or malformed, or cannot hold what was pinned."""


class RuleError(Error, ValueError):
    """A rule is malformed, refuted or unproved."""


class UnsupportedError(Error):
    """The input is valid, but this back end or this installation cannot do the job."""


class UndefinedBehaviorError(Error):
    """The program has no defined result on these inputs."""


def name_of(function: object) -> str:
    """That of a user's function, or of the class of an object that can be called."""
    return str(getattr(function, "__name__", type(function).__name__))


def require_parameters(what: str, function: Callable[..., object], *names: str, hint: str | None = None) -> None:
    """Refuses a user's function before a search that would call it wrongly."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # a native function need not have one
        return
    try:
        signature.bind(*names)
    except TypeError:
        message = f"{what} is called with ({', '.join(names)}), but {name_of(function)} takes {signature}"
        raise ArgumentError(message, hint=hint) from None


def describe(error: BaseException) -> str:
    """An error's message. If it struck during the clean-up after an internal error, that one comes first."""
    chain = [error]
    while not chain[0].__suppress_context__ and (earlier := chain[0].__context__) and earlier not in chain:
        chain.insert(0, earlier)
    shown = (each for each in chain if each is error or not isinstance(each, Error))
    return "\nand then, while that was handled: ".join(map(_message, shown))


def _message(error: BaseException) -> str:
    if isinstance(error, Error):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    return f"{type(error).__name__}: {error}" + (f" (at {frames[-1].filename}:{frames[-1].lineno})" if frames else "")
