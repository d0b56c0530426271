"""Reading types and attributes."""

from __future__ import annotations

import re
from dataclasses import dataclass

from eqsat_tensor.mlir import limits
from eqsat_tensor.mlir.affine import parse_map
from eqsat_tensor.mlir.scanner import STRING, WORD, Invalid, PastLimit, Scanner, Unreadable, integer_value
from eqsat_tensor.mlir.spelling import Speller, symbol_text
from eqsat_tensor.mlir.tree import (
    UNIT,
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

SCALAR = re.compile(r"index|[su]?i[0-9]{1,8}|bf16|tf32|f(?:16|32|64|80|128)|f[468]E[0-9]M[0-9]\w*|none")
_PLAIN_TYPE = re.compile(r"(?:tensor|vector|memref)<[\w?]{1,200}>|(?:index|[fi][0-9]{1,2})(?![\w$.])")
_PLAIN_MAP = re.compile(r"affine_map<[^<>]{1,400}->[^<>]{1,400}>")
_SIZE = re.compile(r"(?:([0-9]+)|\?|\[\s*([0-9]+)\s*\])\s*x")
_NUMBER = re.compile(r"-?\s*(?:0x[0-9a-fA-F]+|[0-9]+(\.[0-9]*(?:[eE][-+]?[0-9]+)?)?)")
NAMED = re.compile(r"[#!][\w$.][\w$.-]*+(?<!-)|[#!][\w$.]+")
_OLD_LAYOUT = re.compile(r"offset\s*:\s*([0-9]+|\?)\s*,\s*strides\s*:\s*(\[[-0-9?, ]*\])")
_SYMBOL = re.compile(r"[\w$.]+")
_INSIDE_TEXT = re.compile(rf"{STRING.pattern}|[#!][\w$.]++(?!<)|(?:\s++|//[^\n]*+)++")
_TYPE_WORDS = ("tensor", "vector", "memref", "complex", "tuple")
_TEXT_WORDS = ("affine_set", "strided", "sparse", "opaque", "distinct", "loc")


@dataclass(frozen=True)
class Alias:
    """`#name = ...` or `!name = ...`; `size` bounds its length when written out."""

    value: Attribute | ShapedType
    size: int
    start: int
    end: int


class AttributeParser(Scanner):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.aliases: dict[str, Alias] = {}
        self.outdated = False  # set on meeting a spelling that MLIR 22 rejects
        self._expanded = 0
        self._types: dict[str, MlirType] = {}
        self._maps: dict[str, Attribute] = {}

    def define_alias(self) -> None:
        start, name = self.position, self.take(NAMED, "an alias")
        self.expect("=")
        self._expanded, body = 0, self.position
        value: Attribute | ShapedType
        try:
            if name[0] == "!":
                self.accept_word("type")
                value = self.type()
            else:
                value = self.attribute()
        except Unreadable:
            value, self._expanded = UNIT, limits.ALIAS_CHARACTERS + 1
            self._skip_alias(body)
        size = self._expanded + (1 if isinstance(value, Dense) else min(self.previous - body, 2**16))
        self.aliases[name] = Alias(value, size, start, self.previous)

    def _skip_alias(self, body: int) -> None:
        self.depth = 0
        self.advance(body)
        self.match(NAMED) or self.match(WORD)
        while self.at(("<", "[", "(", "{")) and self.position in (self.previous, body):
            self.advance(self.bracket_end(self.position))

    def _alias(self, name: str, position: int) -> Attribute | ShapedType:
        alias = self.aliases.get(name)
        if alias is None:
            raise Invalid(position, f"the alias '{name}' is not defined above this line")
        if alias.size > limits.ALIAS_CHARACTERS:
            raise Unreadable(position, f"'{name}' expands past the limit of {limits.ALIAS_CHARACTERS} characters")
        self._expanded += alias.size
        return alias.value

    def _expand(self, start: int, end: int) -> str:
        """The text of an unknown type or attribute, on one line and with its aliases written out."""
        added = 0

        def replace(found: re.Match[str]) -> str:
            nonlocal added
            piece = found[0]
            if piece[0] in '#!"' and piece not in self.aliases:
                return piece
            if piece[0] not in "#!":
                return " "
            value = self._alias(piece, start)
            text = str(value) if piece[0] == "!" or isinstance(value, ShapedType) else Speller().whole_attribute(value)
            added += len(text)
            if added > limits.ALIAS_CHARACTERS:
                raise Unreadable(start, f"aliases expand past the limit of {limits.ALIAS_CHARACTERS} characters")
            return text

        return _INSIDE_TEXT.sub(replace, self.text[start:end])

    def bracketed(self) -> str:
        start, end = self.position, self.bracket_end(self.position)
        self.advance(end)
        return self._expand(start, end)

    def at_type(self) -> bool:
        word = self.peek_word()
        return word in _TYPE_WORDS or self.at(("!", "(")) or bool(SCALAR.fullmatch(word))

    def type(self) -> MlirType:
        plain = _PLAIN_TYPE.match(self.text, self.position)
        if not plain:
            return self._any_type()
        known = self._types.get(plain[0])
        if known is None:
            known = self._types[plain[0]] = self._any_type()
        else:
            self.advance(plain.end())
        return known

    def _any_type(self) -> MlirType:
        start = self.position
        if self.at("("):
            return self.function_type()
        if named := self.match(NAMED) if self.at("!") else None:
            name = named[0]
            if name == "!xegpu.tensor_desc":
                return self._shaped(name)
            if self.at("<") and self.position == self.previous:
                return name + self.bracketed()
            value = name if "." in name else self._alias(name, start)
            assert isinstance(value, str | ShapedType | FunctionType)
            return value
        if not self.at_type():
            self.expected("a type")
        word = self.take(WORD, "a type")
        if word in ("tensor", "vector", "memref"):
            return self._shaped(word)
        if word in _TYPE_WORDS:
            return f"{word}<{', '.join(map(str, self.listed('<', self.type)))}>"
        return word

    def _shaped(self, kind: str) -> MlirType:
        start = self.position
        self.expect("<")
        self.descend()
        unranked = self.accept("*")
        if unranked:
            self.expect("x")
        shape: list[int | None] = []
        scalable = []
        while not unranked and (size := self.match(_SIZE)):
            digits = size[1] or size[2]
            shape.append(integer_value(digits, size.start()) if digits else None)
            if size[2]:
                scalable.append(len(shape) - 1)
            if len(shape) > limits.RANK:
                raise PastLimit(start, f"this type's rank is past the limit of {limits.RANK}")
            if (shape[-1] or 0) >= 2**63:
                raise Invalid(size.start(), "this size does not fit in 64 bits")
            if (kind == "vector" and not shape[-1]) or (kind != "vector" and size[2]):
                raise Invalid(size.start(), f"'{size[0][:-1]}' cannot be a size of a {kind}")
        element, extra = self.type(), ""
        if self.accept(","):
            extra = ", ".join(self.separated(self._type_parameter))
        self.expect(">")
        self.depth -= 1
        if unranked:
            return f"{kind}<*x{element}{', ' if extra else ''}{extra}>"
        return ShapedType(kind, tuple(shape), element, extra, tuple(scalable))

    def _type_parameter(self) -> str:
        if layout := self.match(_OLD_LAYOUT):
            self.outdated = True
            return f"strided<{layout[2]}, offset: {layout[1]}>"
        attribute = self.attribute()
        return str(attribute) if type(attribute) is int else Speller().whole_attribute(attribute)

    def function_type(self) -> FunctionType:
        inputs = self.listed("(", self.type)
        self.expect("->")
        return FunctionType(tuple(inputs), tuple(self.result_types()))

    def result_types(self) -> list[MlirType]:
        return self.listed("(", self.type) if self.at("(") else [self.type()]

    def arrow_types(self) -> list[MlirType]:
        return self.result_types() if self.accept("->") else []

    def symbol_name(self) -> str:
        self.expect("@")
        if self.at('"'):
            return self.string()
        name = self.take(_SYMBOL, "a symbol name")
        self.outdated |= not name.isascii()
        return name

    def symbol(self) -> Raw:
        path = [self.symbol_name()]
        while self.accept("::"):
            path.append(self.symbol_name())
        return Raw("::".join(map(symbol_text, path)))

    def attribute(self, typed: bool = True) -> Attribute:
        start = self.position
        first = self.text[start : start + 1]
        if first == '"':
            string = self.string()
            return Raw(f"{self.text[start : self.previous]} : {self._typed()}") if self._at_colon() else string
        if first == "[":
            return tuple(self.listed("[", self.attribute))
        if first == "{":
            return self.dictionary()
        if first == "@":
            return self.symbol()
        if first == "#":
            return self._dialect_attribute(typed)
        if number := self.match(_NUMBER):
            return self._number(number)
        word = self.peek_word()
        if word == "affine_map":
            return self._affine_map()
        if word in ("true", "false", "unit"):
            self.expect(word)
            return UNIT if word == "unit" else word == "true"
        if word in ("dense", "dense_resource", "array", *_TEXT_WORDS):
            self.expect(word)
            return self._keyword_attribute(word)
        if not self.at_type():
            self.expected("an attribute")
        named = self.type()
        return named if isinstance(named, FunctionType) else Raw(str(named))

    def _at_colon(self) -> bool:
        return self.at(":") and not self.at("::")

    def _typed(self) -> MlirType:
        self.expect(":")
        return self.type()

    def _number(self, number: re.Match[str]) -> Attribute:
        text = "".join(number[0].split())
        of = self._typed() if self._at_colon() else "f64" if number[1] else "i64"
        if number[1]:
            return Number(text, of)
        value = integer_value(text, number.start())
        return value if of == "i64" else Number(text, of)

    def _dialect_attribute(self, typed: bool) -> Attribute:
        start, text = self.position, self.take(NAMED, "an attribute")
        if self.at("<") and self.position == self.previous:
            text += self.bracketed()
        elif "." not in text:
            value = self._alias(text, start)
            assert not isinstance(value, ShapedType)
            return value
        return Raw(f"{text} : {self._typed()}" if typed and self._at_colon() else text)

    def _affine_map(self) -> Attribute:
        plain = _PLAIN_MAP.match(self.text, self.position)
        if plain and plain[0] in self._maps:
            self.advance(plain.end())
            return self._maps[plain[0]]
        self.expect("affine_map")
        self.expect("<")
        affine_map = parse_map(self)
        self.expect(">")
        if plain and plain.end() == self.previous:
            self._maps[plain[0]] = affine_map
        return affine_map

    def _keyword_attribute(self, word: str) -> Attribute:
        opener = {"loc": "(", "distinct": "["}.get(word, "<")
        if not self.at(opener):
            self.expected(f"'{opener}'")
        start = self.position
        if word == "loc":
            self.advance(self.bracket_end(start))
            return Raw(word + self.text[start : self.previous])
        if word in ("dense", "dense_resource"):
            end = self._literal_end(start)
            self.advance(end)
            of = self._typed()
            if word == "dense":
                return Dense(of, self.text, start + 1, end - 1)
            return Resource(self.text[start + 1 : end - 1].strip(), of)
        if word == "array":
            self.expect("<")
            element = self.peek_word()
            if element in ("i8", "i16", "i32", "i64"):
                self.expect(element)
                values = self.separated(self.integer) if self.accept(":") else []
                self.expect(">")
                return Ints(tuple(values), element)
            self.advance(start)
        text = word + self.bracketed()
        if word == "distinct" and self.at("<"):
            text += self.bracketed()
        return Raw(f"{text} : {self._typed()}" if word in ("sparse", "opaque") else text)

    def _literal_end(self, start: int) -> int:
        end = self.text.find(">", start)
        if end < 0 or any(self.text.find(mark, start + 1, end) >= 0 for mark in '"/<'):
            return self.bracket_end(start)
        return end + 1

    def dictionary(self, opener: str = "{") -> dict[str, Attribute]:
        entries: dict[str, Attribute] = {}

        def entry() -> None:
            start = self.position
            key = self.string() if self.at('"') else self.take(WORD, "an attribute name")
            if key in entries:
                raise Invalid(start, f"the attribute '{key}' is given twice")
            entries[key] = self.attribute() if self.accept("=") else UNIT

        self.listed(opener, entry)
        return entries

    def optional_dictionary(self) -> dict[str, Attribute]:
        return self.dictionary() if self.at("{") and not self.at("{-#") else {}

    def keyword_dictionary(self) -> dict[str, Attribute]:
        return self.dictionary() if self.accept_word("attributes") else {}

    def location(self) -> str:
        start = self.position
        if not self.text.startswith("loc", start) or not self.accept_word("loc"):
            return ""
        if not self.at("("):
            self.expected("'('")
        self.advance(self.bracket_end(self.position))
        return self.text[start : self.previous]
