"""Reading users' files and replacing ours."""

from __future__ import annotations

import codecs
import contextlib
import os
import secrets
import stat
from collections.abc import Iterable
from pathlib import Path

from eqsat_tensor.errors import Error, Location, ParseError


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Error(f"cannot read the file: {error.strerror}", Location(str(path))) from None


def decode(data: bytes, name: str) -> str:
    """Text with plain newlines from UTF-8, or from UTF-16 with a byte-order mark."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        at = Location(name, before.count(b"\n") + 1, len(before) - before.rfind(b"\n"))
        raise ParseError(f"byte {error.object[error.start]:#04x} is not text", at, "save the file as UTF-8") from None
    return plain_newlines(text)


def plain_newlines(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | os.PathLike[str]) -> str:
    return decode(read_bytes(path), str(path))


def _write(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether a path names a device or a pipe, which cannot be swapped and has nothing beside it."""
    return os.path.exists(path) and not os.path.isfile(path)


def replace_file(path: str | os.PathLike[str], content: str | bytes | Iterable[bytes | memoryview]) -> None:
    """Write the whole of `content`, or leave the file as it was. Large content can be given in pieces."""
    data = content.encode() if isinstance(content, str) else content
    target, pieces = Path(path), [data] if isinstance(data, bytes) else data
    try:
        if is_stream(target):
            _write(target, pieces)
            return
        target = target.resolve()
        draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            _write(draft, pieces)
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            draft.replace(target)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
    except OSError as error:
        raise Error(f"cannot write the file: {error.strerror}", Location(str(path))) from None
