"""Writing types and attributes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from eqsat_tensor.mlir.affine import map_text
from eqsat_tensor.mlir.tree import (
    UNIT,
    AffineMap,
    Attribute,
    Dense,
    FunctionType,
    Ints,
    MlirType,
    Number,
    Raw,
    Resource,
    ShapedType,
)

_BARE = re.compile(r"[A-Za-z_][A-Za-z0-9_$.]*")
_SPECIAL = re.compile('["\\\\\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]')
_HOLE = "\ud800"  # a lone surrogate, which no decoded file holds
_LONG_LITERAL = 4096


def string_text(string: str) -> str:
    def escape(found: re.Match[str]) -> str:
        errors = "surrogateescape" if "\udc80" <= found[0] <= "\udcff" else "replace"
        return "".join(f"\\{byte:02X}" for byte in found[0].encode(errors=errors))

    return f'"{_SPECIAL.sub(escape, string)}"'


def key_text(name: str) -> str:
    return name if _BARE.fullmatch(name) else string_text(name)


def symbol_text(name: str) -> str:
    return f"@{key_text(name)}"


class Speller:
    """Leaves a hole for each long literal until `pieces`, so that nesting text in text copies no weights.

    `aliases` maps the text of an attribute or type to a name that the file has for it.
    """

    def __init__(self, aliases: Mapping[str, str] | None = None) -> None:
        self.aliases = aliases or {}
        self._literals: list[Dense] = []

    def pieces(self, text: str) -> list[str]:
        pieces = text.split(_HOLE) if self._literals else [text]
        pieces[1::2] = [self._literals[int(number)].literal for number in pieces[1::2]]
        return pieces

    def whole_attribute(self, attribute: Attribute) -> str:
        return "".join(self.pieces(self.attribute(attribute)))

    def type(self, of: MlirType) -> str:
        text = str(of)
        if not self.aliases:
            return text
        if self.aliases.get(text, "").startswith("!"):
            return self.aliases[text]
        if isinstance(of, ShapedType) and self.aliases.get(of.extra, "").startswith("#"):
            return str(replace(of, extra=self.aliases[of.extra]))
        return text

    def types(self, types: Iterable[MlirType]) -> str:
        return ", ".join(map(self.type, types))

    def attribute(self, attribute: Attribute) -> str:
        match attribute:
            case AffineMap() | Raw():
                text = attribute.text if isinstance(attribute, Raw) else map_text(attribute)
                return self.aliases.get(text, text)
            case bool():
                return "true" if attribute else "false"
            case int():
                return f"{attribute} : i64"
            case str():
                return string_text(attribute)
            case tuple():
                return f"[{', '.join(str(x) if type(x) is int else self.attribute(x) for x in attribute)}]"
            case dict():
                return self.dictionary(attribute)
            case Number():
                return f"{attribute.text} : {attribute.type}"
            case Ints():
                values = ", ".join(map(str, attribute.values))
                return f"array<{attribute.type}{': ' if values else ''}{values}>"
            case Dense():
                if (attribute.end or len(attribute.source)) - attribute.start < _LONG_LITERAL:
                    return f"dense<{attribute.literal}> : {self.type(attribute.type)}"
                self._literals.append(attribute)
                return f"dense<{_HOLE}{len(self._literals) - 1}{_HOLE}> : {self.type(attribute.type)}"
            case Resource():
                return f"dense_resource<{attribute.key}> : {self.type(attribute.type)}"
            case FunctionType():
                return str(attribute)

    def dictionary(self, entries: Mapping[str, Attribute]) -> str:
        texts = (
            key_text(key) if entries[key] == UNIT else f"{key_text(key)} = {self.attribute(entries[key])}"
            for key in sorted(entries)
        )
        return f"{{{', '.join(texts)}}}"
