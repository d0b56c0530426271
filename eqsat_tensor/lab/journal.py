"""An experiment's rows as they finish, a line of JSON each, so that a later run can take up the rest."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Set
from pathlib import Path
from typing import Any

from eqsat_tensor.errors import Error, Location
from eqsat_tensor.files import read_bytes
from eqsat_tensor.lab.cells import Row
from eqsat_tensor.lab.comparison import FORMAT

_CHECKSUM_DIGITS = 16
# Damage to a line end joins a whole row to what is before it.
_BEFORE_A_ROW = re.compile(r'(?=\{"version": \d+, "program")')


def _checksum(row: Row) -> str:
    return hashlib.sha256(json.dumps(row, sort_keys=True).encode()).hexdigest()[:_CHECKSUM_DIGITS]


class Journal:
    """Lines are only ever appended, so nothing that an earlier run wrote is lost."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "rows.jsonl"
        self.add([])  # a folder that cannot be written is reported before the work

    def add(self, rows: list[Row]) -> None:
        lines = "".join(json.dumps({"version": FORMAT, **row, "checksum": _checksum(row)}) + "\n" for row in rows)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab+") as stream:
                stream.seek(max(0, stream.tell() - 1))
                ending = b"" if stream.read() in (b"", b"\n") else b"\n"
                stream.write(ending + lines.encode())
        except OSError as error:
            raise Error(f"cannot write the results: {error.strerror}", Location(str(self.path.parent))) from None

    def finished(self, keys: Set[str], warn: Callable[[str], None]) -> dict[str, Row]:
        """The whole rows of those of the cells that ran without an error. Warns of damage if any cell is missing."""
        found, damaged = dict[str, Row](), list[int]()
        for line, row in self._records():
            if row is None or not isinstance(row.get("key"), str):
                damaged.append(line)
            elif row["key"] in keys:  # another experiment's rows, and so another release's, are not judged
                if (row.pop("version", None), row.pop("checksum", None)) != (FORMAT, _checksum(row)):
                    damaged.append(line)
                elif "error" not in row:
                    found[row["key"]] = row
        if damaged and len(found) < len(keys):
            more = f", like {len(damaged) - 1} after it" * (len(damaged) > 1)
            warn(f"{Location(str(self.path), damaged[0])}: this row is damaged and is not used{more}")
        return found

    def _records(self) -> Iterator[tuple[int, Row | None]]:
        """Each object with its line's number, and None for each stretch that is no object."""
        # Rows are ASCII without NUL, so this drops only what a crash or an editor's encoding added.
        text = read_bytes(self.path).replace(b"\0", b"").decode("ascii", errors="ignore")
        for number, line in enumerate(text.splitlines(), 1):
            for piece in filter(None, map(str.strip, _BEFORE_A_ROW.split(line))):
                try:
                    value: Any = json.JSONDecoder().raw_decode(piece)[0]
                except (ValueError, RecursionError):
                    value = None
                yield number, value if isinstance(value, dict) else None
