"""Keeping the disk cache under its size limit, by deleting the entries that were used longest ago.

Listing a full cache takes seconds, so its size is tallied: a writer appends a byte to the tally file for each block
that it adds, and only a tally past the limit leads to a listing. Processes need no lock. Appending is atomic, an entry
that vanishes is computed again, and each listing corrects the tally.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

BLOCK_BYTES = 4096
TALLY = "eqsat-tensor-blocks"
_SHARE_KEPT = 0.8  # of the limit, so that many entries can be added before the next listing
# The user chooses the folder, and may keep other files in it. Ours are hashes, and drafts that a killed writer left.
_OUR_FOLDER = re.compile(r"results|kernels|proofs-\d+")
_OUR_FILE = re.compile(r"(lemma-)?[0-9a-f]{20,40}|\.[0-9a-f]{16}\.tmp")


def _blocks(size: int) -> int:
    return max(1, -(-size // BLOCK_BYTES))


def make_room(entry: Path, limit: int) -> None:
    """After `entry` was written to a folder of the cache. `limit` is in bytes."""
    root, added, allowed = entry.parent.parent, _blocks(entry.stat().st_size), limit // BLOCK_BYTES
    with (root / TALLY).open("ab", buffering=0) as tally:
        tally.write(bytes(added))
        counted = tally.tell()
        if added < counted <= allowed:  # a new tally says nothing of the entries that were there before it
            return
        left = _evict(root, allowed)
        meanwhile = max(0, tally.seek(0, os.SEEK_END) - counted)
        tally.truncate(left + meanwhile)


def _evict(root: Path, allowed: int) -> int:
    """Gives the number of blocks that are left."""
    entries, room = sorted(_entries(root)), int(allowed * _SHARE_KEPT)
    left = sum(blocks for _, blocks, _ in entries)
    if left <= allowed:
        return left
    # An entry too large to stay goes first, or it would push out all the others and then go itself.
    for _, blocks, path in sorted(entries, key=lambda entry: entry[1] <= room):
        if left <= room:
            break
        with contextlib.suppress(OSError):
            Path(path).unlink(missing_ok=True)
            left -= blocks
    return left


def _entries(root: Path) -> Iterator[tuple[int, int, str]]:
    """Each entry's time of last use, blocks and path."""
    for folder in (each for each in root.iterdir() if _OUR_FOLDER.fullmatch(each.name) and each.is_dir()):
        with os.scandir(folder) as listing:
            for file in (each for each in listing if _OUR_FILE.fullmatch(each.name)):
                with contextlib.suppress(FileNotFoundError):
                    facts = file.stat()
                    yield facts.st_mtime_ns, _blocks(facts.st_size), file.path
