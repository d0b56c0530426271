"""The short spellings that attributes have inside custom forms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from eqsat_tensor.mlir.attributes import AttributeParser
from eqsat_tensor.mlir.scanner import Invalid
from eqsat_tensor.mlir.spelling import Speller, string_text
from eqsat_tensor.mlir.tree import UNIT, Attribute, Ints, Number, Raw

INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = tuple("false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split())  # noqa: SIM905
_ROUNDINGS = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")


@dataclass(frozen=True)
class Codec:
    read: Callable[[AttributeParser], Attribute]
    write: Callable[[Speller, Any], str]
    fits: Callable[[Attribute | None], bool]
    starts: Callable[[AttributeParser], bool] = lambda parser: False


def _choice(words: Sequence[str], encode: Callable[[int], Attribute]) -> Codec:
    """A keyword that stands for one of a few attributes; old files put it in quotes."""
    encoded = [encode(number) for number in range(len(words))]

    def read(parser: AttributeParser) -> Attribute:
        start, word = parser.position, parser.peek_word()
        if parser.at('"'):
            word, parser.outdated = parser.string(), True
        elif word:
            parser.expect(word)
        if word not in words:
            raise Invalid(start, f"expected one of {', '.join(words)}")
        return encoded[words.index(word)]

    return Codec(
        read,
        lambda speller, attribute: words[encoded.index(attribute)],
        lambda attribute: attribute in encoded,
        lambda parser: parser.peek_word() in words,
    )


def _stripped(prefix: str) -> Codec:
    """`<add>` for `#vector.kind<add>`."""

    def fits(attribute: Attribute | None) -> bool:
        return isinstance(attribute, Raw) and attribute.text.startswith(f"{prefix}<")

    def read(parser: AttributeParser) -> Attribute:
        start = parser.position
        if parser.at('"'):
            parser.outdated = True
            return Raw(f"{prefix}<{parser.string()}>")
        attribute = Raw(prefix + parser.bracketed()) if parser.at("<") else parser.attribute(typed=False)
        if not fits(attribute):
            raise Invalid(start, f"expected {prefix}<...>")
        return attribute

    return Codec(read, lambda speller, attribute: attribute.text.removeprefix(prefix), fits)


def _any(fits: Callable[[Attribute | None], bool], what: str) -> Codec:
    def read(parser: AttributeParser) -> Attribute:
        start, attribute = parser.position, parser.attribute()
        if not fits(attribute):
            raise Invalid(start, f"expected {what}")
        return attribute

    return Codec(read, lambda speller, attribute: speller.attribute(attribute), fits)


def _flag(word: str) -> Codec:
    return _choice([word], lambda number: UNIT)


def is_integer_list(attribute: Attribute | None) -> bool:
    return isinstance(attribute, tuple) and all(type(entry) is int for entry in attribute)


CODECS = {
    "any": _any(lambda attribute: attribute is not None, "an attribute"),
    "lists": _any(lambda lists: isinstance(lists, tuple) and all(map(is_integer_list, lists)), "lists of integers"),
    "int": Codec(AttributeParser.integer, lambda speller, number: str(number), lambda number: type(number) is int),
    "index": Codec(
        lambda parser: Number(str(parser.integer()), "index"),
        lambda speller, number: str(number.text),
        lambda number: isinstance(number, Number),
    ),
    "ints": Codec(
        lambda parser: Ints(tuple(parser.listed("[", parser.integer))),
        lambda speller, ints: str(list(ints.values)),
        lambda ints: isinstance(ints, Ints),
    ),
    "string": Codec(AttributeParser.string, lambda speller, text: string_text(text), lambda x: isinstance(x, str)),
    "symbol": Codec(
        AttributeParser.symbol,
        lambda speller, symbol: str(symbol.text),
        lambda symbol: isinstance(symbol, Raw) and symbol.text.startswith("@"),
    ),
    "cmpi": _choice(INTEGER_PREDICATES, int),
    "cmpf": _choice(FLOAT_PREDICATES, int),
    "rounding": _choice(_ROUNDINGS, lambda number: Number(str(number), "i32")),
    "axis": _choice(("x", "y", "z"), lambda number: Raw(f"#gpu<dim {'xyz'[number]}>")),
    "kind": _stripped("#vector.kind"),
    "punctuation": _stripped("#vector.punctuation"),
    "fastmath": _stripped("#arith.fastmath"),
    "overflow": _stripped("#arith.overflow"),
    **{word: _flag(word) for word in ("nofold", "exact", "disjoint", "restrict", "writable", "read_only")},
}
