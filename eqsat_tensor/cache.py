"""Where results are kept between runs."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from eqsat_tensor import eviction
from eqsat_tensor.digests import digest_of
from eqsat_tensor.errors import ArgumentError, Error
from eqsat_tensor.files import replace_file
from eqsat_tensor.version import __version__

DEFAULT_CAPACITY = "1GB"
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def size_limit() -> int:
    """$EQSAT_TENSOR_CACHE_SIZE in bytes."""
    text = os.environ.get("EQSAT_TENSOR_CACHE_SIZE") or DEFAULT_CAPACITY
    size = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *(?:([kmgt])i?)?b?", text.strip().lower())
    if size is None:
        raise ArgumentError(f"EQSAT_TENSOR_CACHE_SIZE must be a size, such as 500MB or 2GB, but is {text!r}")
    return int(float(size[1]) * _UNITS[size[2] or ""])


def folder() -> Path | None:
    """$EQSAT_TENSOR_CACHE, or else the user's cache folder. None if it is "off", has size 0 or has no home."""
    chosen = os.environ.get("EQSAT_TENSOR_CACHE", "")
    if chosen.lower() in ("off", "0") or not size_limit():
        return None
    if chosen:
        return Path(chosen)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eqsat-tensor"
    except RuntimeError:
        return None


@cache
def code_version() -> str:
    """The release, and the size and age of each source file, so that an edited checkout never sees stale entries."""
    package = Path(__file__).parent
    folders = [package, *(package / name for name in ("rules", "extract"))]
    stats = (path.stat() for each in folders for path in sorted(each.rglob("*.py")))
    return repr((__version__, [(stat.st_size, stat.st_mtime_ns) for stat in stats]))


def entry(kind: str, *key: object) -> Path | None:
    """The file for a key, whose parts are what `digest_of` takes. None if the cache is off or cannot be made."""
    root = folder()
    if root is None:
        return None
    try:
        (root / kind).mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return root / kind / digest_of(key, code_version())


def used(path: Path) -> None:
    """Puts an entry last in line for eviction."""
    with contextlib.suppress(OSError):
        os.utime(path)


def added(path: Path) -> None:
    """Counts an entry just written toward the size limit, and evicts others if that is passed."""
    with contextlib.suppress(OSError):
        eviction.make_room(path, size_limit())


def read(path: Path) -> Any:
    """What `write` stored, or None for a file that is missing or damaged."""
    try:
        checksum, _, body = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    used(path)
    return json.loads(body) if hashlib.sha256(body).hexdigest().encode() == checksum else None


def write(path: Path, value: Any) -> None:
    """Atomic, so two writers leave one whole entry. A cache that cannot be written is no error."""
    body = json.dumps(value).encode()
    with contextlib.suppress(Error):
        replace_file(path, hashlib.sha256(body).hexdigest().encode() + b"\n" + body)
        added(path)
