"""Progress and warnings, on standard error."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(prefix: str = "") -> Iterator[Callable[[str], None]]:
    """A function that shows what is going on beside a spinner, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as status:
        yield lambda message: status.update(Text(prefix + message))


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
