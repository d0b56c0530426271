"""Collecting all that is wrong with a model, for one error."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from eqsat_tensor.errors import Error, Location, ParseError, UnsupportedError
from eqsat_tensor.formatting import printable

# What Python itself raises where a node's attributes or operands have the wrong kind, length or range.
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)


class Blocked(Exception):
    """A node cannot be converted, because of a problem inside it that has been noted."""


class Problems:
    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}
        self._is_damaged = False

    @contextlib.contextmanager
    def noted(self, place: str) -> Iterator[None]:
        """An error in the block is kept for later, and ends only the block."""
        try:
            yield
        except Blocked:
            pass
        except Error as error:
            self._note(place, error.message, not isinstance(error, UnsupportedError))
        except _MALFORMED as error:
            self._note(place, f"it is malformed ({error})", True)

    def _note(self, place: str, cause: str, is_damage: bool) -> None:
        self._places.setdefault(cause, {})[place] = None
        self._is_damaged |= is_damage

    def raise_any(self, at: Location | None) -> None:
        """Places with the same cause share a line."""
        if self._places:
            lines = [printable(f"  {', '.join(places)}: {cause}") for cause, places in self._places.items()]
            kind = ParseError if self._is_damaged else UnsupportedError
            raise kind("\n".join(["the model cannot be read:", *lines]), at)
