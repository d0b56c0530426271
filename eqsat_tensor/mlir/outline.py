"""Finding the functions of a file. What lies between them is only skimmed, since it is copied and never rebuilt."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

from eqsat_tensor.mlir.attributes import NAMED, Alias
from eqsat_tensor.mlir.control_forms import FUNCTIONS, FunctionSyntax
from eqsat_tensor.mlir.dialects import SYNTAX, current_name
from eqsat_tensor.mlir.parser import Parser
from eqsat_tensor.mlir.printer import Printer
from eqsat_tensor.mlir.scanner import CLOSERS, WORD, Invalid, PastLimit, Unreadable
from eqsat_tensor.mlir.spelling import symbol_text
from eqsat_tensor.mlir.tree import UNIT, Attribute, Dense, Operation, Raw, ShapedType, Value
from eqsat_tensor.mlir.verify import verify

_FUNCTION = re.compile(
    r"(?:(?:func|gpu|util|builtin)\.)?func(?=\s*(?:(?:private|public|nested)\s*)?@)"
    r'|"(?:(?:func|gpu|util|builtin)\.)?func"(?=\s*\()'
)
_MODULE = re.compile(r"(?:builtin\.|gpu\.)?module(?![\w$.])")
_GENERIC_MODULE = re.compile(r'"((?:builtin|gpu)\.module)"\s*\(\)\s*(<\{sym_name = "[\w$.-]*"\}>)?\s*\((?=\{\s*+[^^}])')
_ALIAS = re.compile(rf"(?:{NAMED.pattern})\s*=")
_OP_START = re.compile(
    r'%[^=\n:]*(?::\s*[0-9]+\s*)?=|"[^"\n]{1,200}"\s*\(|\w+\.[\w.]+(?![\w.<])|module\b|\{-#|[#!][\w$.-]+\s*='
)
_ANY_TOKEN = re.compile(r"[%@#!^]?[\w$.]+|->|.", re.DOTALL)
_SYMBOL_NAME = re.compile(r'sym_name\s*=\s*"([^"\n]*)"')
_SPLIT = "// -----"
_GLOBALS = ("memref.global", "ml_program.global")


@dataclass
class FunctionSpan:
    """One function or declaration of the file."""

    name: str
    start: int
    end: int
    aliases: dict[str, Alias]  # of the whole file, as they stand at the end of this function's chunk
    chunk_start: int
    op: Operation | None = None
    header: Operation | None = None  # without a body, where only the body is unreadable
    arguments: list[Value] = field(default_factory=list)
    problem: Unreadable | None = None
    doubt: Invalid | None = None  # the file is refused for it, unless the user's own tool accepts the function
    outdated: bool = False
    has_custom: bool = False
    has_generic: bool = False
    comments: list[str] = field(default_factory=list)

    @property
    def is_declaration(self) -> bool:
        return self.op is not None and not any(self.op.regions)

    def check(self) -> None:
        try:
            if self.op is not None:
                verify(self.op)
        except PastLimit:
            raise
        except Invalid as failure:
            self.suspect(failure)

    def suspect(self, failure: Invalid) -> None:
        self.op, self.doubt, self.problem = None, failure, Unreadable(failure.position, failure.message)


@dataclass
class Wrapper:
    """A module or a global, without its body: that lies between the two positions of `body`."""

    op: Operation
    start: int
    end: int
    body: tuple[int, int] | None = None
    generic: bool = False
    is_empty: bool = False

    def respelled(self) -> list[tuple[int, int, list[str]]]:
        """Edits that turn the custom form into the generic one, or back."""
        printer, op = Printer(), self.op
        if self.body is None:
            return [(self.start, self.end, printer.pieces(printer.top(op)))]
        if self.generic:
            name = op.attributes.get("sym_name")
            head = op.name.removeprefix("builtin.") + (f" {symbol_text(name)}" if isinstance(name, str) else "")
            head += printer.optional_dictionary(op.attributes, ["sym_name"], "attributes ") + " {"
            tail = "}"
        else:
            inherent = {key: op.attributes[key] for key in op.properties}
            head = f'"{op.name}"(){f" <{printer.dictionary(inherent)}>" if inherent else ""} ({{'
            head += "^bb0:" * self.is_empty
            tail = f"}}){printer.optional_dictionary(op.attributes, inherent)} : () -> ()"
        return [(self.start, self.body[0], printer.pieces(head)), (self.body[1], self.end, printer.pieces(tail))]


@dataclass
class Outline:
    functions: list[FunctionSpan] = field(default_factory=list)
    wrappers: list[Wrapper] = field(default_factory=list)
    resources: dict[str, list[tuple[int, int]]] = field(default_factory=dict)  # the spans of each key's hex strings


def outline(text: str, deadline: float = math.inf) -> Outline:
    skimmer = _Skimmer(text, deadline)
    try:
        return skimmer.file()
    except Invalid as failure:  # perhaps only the consequence of an earlier mistake
        raise next((span.doubt for span in skimmer.outline.functions if span.doubt), failure) from None


class _Skimmer:
    def __init__(self, text: str, deadline: float) -> None:
        self.parser, self.outline = Parser(text, deadline), Outline()
        self.chunk_start = 0

    def file(self) -> Outline:
        parser = self.parser
        while not parser.at_end():
            split = parser.text.rfind(_SPLIT, parser.previous, parser.position)
            if split >= 0:  # earlier aliases stay, for a file in which such a line is only a comment
                self.chunk_start = split
            if _ALIAS.match(parser.text, parser.position):
                self._alias()
            elif parser.at("{-#"):
                self._metadata()
            else:
                self._operation()
        return self.outline

    def _alias(self) -> None:
        parser = self.parser
        name = NAMED.match(parser.text, parser.position)
        in_use = self.outline.functions and self.outline.functions[-1].aliases is parser.aliases
        if name and name[0] in parser.aliases and in_use:
            parser.aliases = dict(parser.aliases)
        parser.define_alias()

    def _metadata(self) -> None:
        parser = self.parser

        def entry() -> None:
            key = parser.string() if parser.at('"') else parser.take(WORD, "a resource key")
            parser.expect(":")
            if parser.at("{"):
                parser.listed("{", entry)
            elif parser.at('"'):
                start = parser.position
                parser.advance(parser.string_end(start))
                self.outline.resources.setdefault(key, []).append((start + 1, parser.previous - 1))
            else:
                parser.take(WORD, "a resource")

        parser.expect("{-#")
        if not parser.at("#-}"):
            parser.separated(entry)
        parser.expect("#-}")

    def _operation(self) -> None:
        parser = self.parser
        start, depth = parser.position, parser.depth
        if _FUNCTION.match(parser.text, start):
            self._function()
        elif _MODULE.match(parser.text, start):
            self._module()
        elif generic := parser.match(_GENERIC_MODULE):
            self._generic_module(generic)
        elif parser.peek_word() in ("func", *FUNCTIONS):
            parser.take(WORD, "an op")
            parser.expected("a function name such as @main")
        elif _OP_START.match(parser.text, start) and not parser.at(("#", "!", "{")):
            if parser.peek_word() in _GLOBALS:
                try:
                    return self._global()
                except PastLimit:
                    raise
                except (Invalid, Unreadable):
                    parser.advance(start)
                    parser.depth = depth
            self._skim()
        else:
            parser.expected("a function, a module or an alias")

    def _module(self) -> None:
        parser = self.parser
        start = parser.position
        op = Operation(current_name(parser.take(WORD, "an op")))
        if parser.at("@"):
            op.attributes["sym_name"] = parser.symbol_name()
        if parser.accept("<"):
            op.attributes["offloadingHandler"] = parser.attribute()
            parser.expect(">")
        if parser.at("["):
            op.attributes["targets"] = parser.attribute()
        op.properties = tuple(op.attributes)
        op.attributes.update(parser.keyword_dictionary())
        opening, closing, is_empty = self._module_body()
        self.outline.wrappers.append(Wrapper(op, start, parser.previous, (opening, closing), is_empty=is_empty))
        parser.location()

    def _generic_module(self, head: re.Match[str]) -> None:
        parser, op = self.parser, Operation(head[1])
        if head[2]:
            op.attributes["sym_name"] = head[2].split('"')[1]
        opening, closing, _ = self._module_body()
        parser.expect(")")
        op.attributes.update(parser.optional_dictionary())
        parser.expect(":")
        parser.function_type()
        self.outline.wrappers.append(Wrapper(op, head.start(), parser.previous, (opening, closing), generic=True))
        parser.location()

    def _module_body(self) -> tuple[int, int, bool]:
        parser = self.parser
        opening = parser.position
        parser.expect("{")
        is_empty = parser.at("}")
        parser.descend()
        while not parser.at("}"):
            if parser.at_end():
                raise Invalid(opening, "this '{' is never closed")
            self._operation()
        parser.depth -= 1
        closing = parser.position
        parser.expect("}")
        return opening + 1, closing, is_empty

    def _global(self) -> None:
        parser = self.parser
        start = parser.position
        op = Operation(parser.take(WORD, "an op"))
        attributes: dict[str, Attribute] = op.attributes
        if parser.at('"'):
            attributes["sym_visibility"] = parser.string()
        while (word := parser.peek_word()) in ("private", "public", "nested", "mutable", "constant"):
            parser.expect(word)
            flags = {"mutable": "is_mutable", "constant": "constant"}
            attributes |= {flags[word]: UNIT} if word in flags else {"sym_visibility": word}
        attributes["sym_name"] = parser.symbol_name()
        if parser.accept("("):
            attributes["value"] = parser.attribute()
            parser.expect(")")
        parser.expect(":")
        of = parser.type()
        attributes["type"] = Raw(str(of))
        if parser.accept("="):
            if parser.accept_word("uninitialized"):
                attributes["initial_value"] = UNIT
            elif isinstance(of, ShapedType) and parser.accept_word("dense") and parser.at("<"):
                opening = parser.position
                parser.advance(parser.bracket_end(opening))
                tensor = ShapedType("tensor", of.shape, of.element)
                attributes["initial_value"] = Dense(tensor, parser.text, opening + 1, parser.previous - 1)
            else:
                parser.expected("an initial value")
        op.properties = (*attributes, "alignment")
        attributes.update(parser.optional_dictionary())
        self.outline.wrappers.append(Wrapper(op, start, parser.previous))
        parser.location()

    def _skim(self) -> None:
        """Pass over one op of unknown syntax, which ends where a line starts like an op, and take its functions."""
        parser = self.parser
        opened: list[int] = []
        first = parser.position
        while not parser.at_end():
            start, character = parser.position, parser.text[parser.position]
            is_function = _FUNCTION.match(parser.text, start)
            if not opened and start != first:
                new_line = parser.text.find("\n", parser.previous, start) >= 0
                if is_function or character == "}" or (new_line and _OP_START.match(parser.text, start)):
                    return
            if is_function:
                self._function()
            elif character == '"':
                parser.advance(parser.string_end(start))
            elif character == "<" and parser.text.endswith("dense", 0, start):
                parser.advance(parser.bracket_end(start))
            else:
                if character in "([{":
                    opened.append(start)
                    parser.descend()
                elif character in ")]}":
                    if not opened or character != CLOSERS[parser.text[opened.pop()]]:
                        raise Invalid(start, f"this '{character}' closes nothing")
                    parser.depth -= 1
                parser.take(_ANY_TOKEN, "more text")
        if opened:
            raise Invalid(opened[-1], f"this '{parser.text[opened[-1]]}' is never closed")

    def _function(self) -> None:
        parser = self.parser
        start, depth = parser.position, parser.depth
        span = FunctionSpan("", start, start, parser.aliases, self.chunk_start)
        self.outline.functions.append(span)
        parser.begin_function()
        try:
            span.op = parser.operation()[-1] if parser.at('"') else self._custom_function(span)
            parser.end_function()
            span.name = str(span.op.attributes.get("sym_name", ""))
            span.outdated, span.has_generic = parser.outdated, parser.has_generic
            span.has_custom = parser.has_custom or span.header is not None
            span.comments = [text.rstrip() for at, text in sorted(parser.comments.items()) if at < parser.previous]
        except Unreadable as problem:
            span.op, span.problem, parser.depth = None, problem, depth
            self._skip_function(span)
        except Invalid as failure:
            if isinstance(failure, PastLimit) or span.header is None:
                raise
            span.suspect(failure)
            parser.depth = depth
            self._skip_function(span)
        span.end = parser.previous

    def _custom_function(self, span: FunctionSpan) -> Operation:
        parser = self.parser
        written = parser.take(WORD, "an op")
        name = current_name(written)
        parser.outdated |= name != written
        syntax = SYNTAX[name]
        assert isinstance(syntax, FunctionSyntax)
        try:
            op, span.arguments = syntax.header(parser, name)
        except Invalid as failure:
            if name != "util.func" or isinstance(failure, PastLimit):
                raise
            raise Unreadable(span.start, f"this spelling of '{name}' is not known ({failure.message})") from None
        span.header = op
        if parser.at("{") and not parser.at("{-#"):
            opening = parser.position
            named = all(value.name for value in span.arguments)
            op.regions = [parser.region(span.arguments if named else ())]
            if not op.regions[0] or not syntax.fits(op):
                raise Invalid(opening, "the body of this function is empty or does not take its arguments")
        op.start, op.location, op.end = span.start, parser.location(), parser.previous
        return op

    def _skip_function(self, span: FunctionSpan) -> None:
        parser = self.parser
        parser.advance(span.start)
        generic = parser.at('"')
        parser.take(_FUNCTION, "a function")
        if not generic:
            parser.match(WORD)
            span.name = parser.symbol_name()
        last = ""
        while not parser.at_end() and not parser.at("}") and not _FUNCTION.match(parser.text, parser.position):
            if parser.at(("(", "{", "[", "<")):
                is_body = parser.at("{") and last != "attributes" and not generic and not parser.at("{%")
                parser.advance(parser.bracket_end(parser.position, only_braces=parser.at("{")))
                if is_body or (generic and last == "->"):
                    break
                last = ""
            else:
                last = parser.take(_ANY_TOKEN, "more text")
        parser.location()
        if generic and (found := _SYMBOL_NAME.search(parser.text, span.start, parser.previous)):
            span.name = found[1]
