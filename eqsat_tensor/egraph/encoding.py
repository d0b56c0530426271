"""Each op as named egglog constructors, derived from the fields of its attributes.

A constructor stands for an op together with all that is not a size: ranks, element types, indexing maps and the scalar
body. That is its *head*. Its columns are the scope, the labels (names, constant data and regions), the sizes of the
attributes and then of the operands, and the operands. So `x[2:10]` of 16 floats is

    (extract_slice<f32:1> "main" (Num 2) (Num 8) (Num 1) (Num 16) (input<f32:1> "x" (Num 16)))

A size that is known only at run time is a `Sym`, which names a normal form that Python holds.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

from eqsat_tensor.egraph.database import Database, Tables, form, quoted
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Notes, Op, Term, make
from eqsat_tensor.ir.types import Type, flatten
from eqsat_tensor.ops.body import Body
from eqsat_tensor.ops.leaves import INPUT
from eqsat_tensor.ops.structured import Maps

_NAMED_OPERATIONS = 4  # of a scalar body, in a constructor's name
_NAMED_OPERANDS = 4
_NO_FIELDS = (tuple, (tuple,), (tuple,))


# A value of an outer scope as a member of a class of an inner one, so that what holds only there never leaks out.
WITHIN = Op("within", infer=lambda _, value: value.type, evaluate=lambda _, value: value, only_in="an e-graph")


# A value that may stand for the first operand, which is its own class, but not the other way round: it gives values to
# elements that are undefined there. It is read back as a `within`.
REFINED = "refined"


def within(value: Term, scope: Scope) -> Term:
    return value if value.scope is scope else make(WITHIN, (value,), scope=scope)


def is_number(size: Size) -> bool:
    """Whether egglog can compute with a size."""
    return type(size) is int and -(2**63) < size < 2**63


class Column(enum.Enum):
    SIZE = "Size"
    LABEL = "String"


_SIZE, _LABEL = Column  # looking a member up in its class is slow


@cache
def _size_fields(record: type) -> tuple[bool, ...]:
    """Which fields of a record are declared to hold sizes. Its other numbers, such as axes, belong to the head."""
    return tuple("Size" in str(record.__annotations__[name]) for name in record._fields)  # type: ignore[attr-defined]


def _split(value: Any, sizes: list[Size], labels: list[Hashable], is_size: bool = False) -> Hashable:
    """`value` with a `Column` in the place of each size and label, which are appended to the lists."""
    if isinstance(value, tuple):
        kinds = [is_size] * len(value) if type(value) is tuple else _size_fields(type(value))
        return type(value), *[_split(item, sizes, labels, kind) for item, kind in zip(value, kinds)]
    if is_size:
        sizes.append(value)
        return Column.SIZE
    if value is None or isinstance(value, int | str | Maps | Body):
        return value
    labels.append(value)
    return Column.LABEL


def sizes_of(term: Term) -> list[Size]:
    """What a term has in the size columns of its constructor."""
    sizes: list[Size] = []
    _split((term.attrs, tuple(arg.type for arg in term.args)), sizes, [])
    return sizes


def _join(outline: Any, sizes: Iterator[Size], labels: Iterator[Hashable]) -> Any:
    if type(outline) is tuple:
        return tuple.__new__(outline[0], [_join(item, sizes, labels) for item in outline[1:]])
    return next(sizes) if outline is _SIZE else next(labels) if outline is _LABEL else outline


@dataclass(frozen=True, eq=False)
class Head:
    """`outline` is the attributes and the operands' types, without their sizes and labels."""

    name: str
    op: Op
    outline: Any
    notes: Notes
    labels: int
    sizes: int
    operands: int
    _fields: dict[Hashable, tuple[Any, tuple[Type, ...]]] = field(default_factory=dict)

    @cached_property
    def scoped(self) -> bool:
        """Whether the first column is a scope. Inputs and constants need none: they belong to the outermost."""
        return not self.op.floats or self.operands > 0

    @property
    def sorts(self) -> list[str]:
        return ["String"] * (self.scoped + self.labels) + ["Size"] * self.sizes + ["Term"] * self.operands

    def fields(self, sizes: Sequence[Size], labels: Sequence[Hashable] = ()) -> tuple[Any, tuple[Type, ...]]:
        """The attributes and the operands' types, given the columns."""
        found = self._fields.get(key := (*sizes, *labels))
        if found is None:
            attrs, types = _join(self.outline, iter(sizes), iter(labels))
            found = self._fields[key] = attrs._replace(name=labels[0]) if self.op is INPUT else attrs, types
        return found

    @cached_property
    def unsized(self) -> Any:
        """The attributes, with dummies for the sizes and labels."""
        return self.fields([0] * self.sizes, [""] * self.labels)[0]

    def __repr__(self) -> str:
        return self.name


class NodeLabel(NamedTuple):
    """A row of a head's table, without its operands."""

    head: Head
    scope: Scope | None
    labels: tuple[Hashable, ...]
    sizes: tuple[Size, ...]

    def term(self, args: Sequence[Term]) -> Term:
        if self.head.op is WITHIN:
            return make(WITHIN, (args[-1],), (REFINED,) * (len(args) > 1), scope=self.scope)
        attrs, _ = self.head.fields(self.sizes, self.labels)
        return make(self.head.op, tuple(args), attrs, self.head.notes, self.scope)


class ENode(NamedTuple):
    """A row of a head's table. Classes are numbered anew each time that the tables are read."""

    eclass: int
    node: NodeLabel
    operands: tuple[int, ...]


class Spelled(NamedTuple):
    """An e-node in a rule or a command: egglog's text for each column, and a variable for its class if it has one."""

    head: Head
    cells: tuple[str, ...]
    variable: str = ""

    def __str__(self) -> str:
        return form(self.head, *self.cells)


def pattern(node: Spelled) -> list[str]:
    """The query atoms that match a node.

    Where an atom repeats a variable, egglog 13.2 also matches rows that it has replaced, whose first column it has
    overwritten. Joining that column with the table of scopes keeps them out.
    """
    repeats = node.head.scoped and len(set(node.cells)) < len(node.cells)
    return [form("=", node.variable, node), *([form("scope", node.cells[0])] if repeats else [])]


def _head_name(term: Term) -> str:
    """The op, and as much of the rest as helps a reader."""
    types = [leaf for each in term.args[:_NAMED_OPERANDS] or [term] for leaf in flatten(each.type)[:1]]
    shown = [f"{'v' * (each.kind == 'vector')}{each.dtype}:{len(each.shape)}" for each in types]
    for part in term.attrs:
        if isinstance(part, Maps):
            shown = [re.sub(r"d(\d+)", lambda loop: chr(ord("a") + int(loop[1]) % 26), repr(part)), shown[-1]]
            shown[0] = re.sub(r"[( ]|\)", "", shown[0].replace("), (", "|")).replace(",", "").replace("|", ",")
        elif isinstance(part, Body):
            shown += [step.attrs.name for step in part.operations[:_NAMED_OPERATIONS]] + ["relaxed"] * part.relaxed
        elif isinstance(part, str) and part and term.op is not INPUT:
            shown.append(part)
    return re.sub(r"[^\w<>,.:+*/%-]", "_", f"{term.op}<{'.'.join(shown)}>", flags=re.ASCII)


class Encoding:
    """Declares constructors as terms need them, and spells terms, sizes and labels in egglog."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.heads: dict[Hashable, Head] = {}
        self.size_constructors: dict[str, Callable[..., Size]] = {"Num": int, "Sym": self.value_of}
        self.shape_sorts: list[str] = []  # the sorts of vectors of sizes
        self._labels: dict[Hashable, str] = {}
        self._values: dict[str, Any] = {}
        self._nodes: dict[Hashable, NodeLabel] = {}
        self._names: set[str] = set()
        for command in ("(sort Term)", "(datatype Size (Num i64) (Sym String))", "(relation scope (String))"):
            database.run(command)
        self.within = self._declare(WITHIN, Head("within", WITHIN, _NO_FIELDS, (), 0, 0, 1))
        self.refined = self._declare(REFINED, Head(REFINED, WITHIN, _NO_FIELDS, (), 0, 0, 2))

    def _declare(self, key: Hashable, head: Head) -> Head:
        self.heads[key] = head
        self._names.add(head.name)
        self.database.run(form("constructor", head, form(*head.sorts), "Term"))
        return head

    def _fresh(self, name: str, taken: Any) -> str:
        """`name` ends in a bracket or a quote. One that ended in a digit could collide with egglog's own."""
        copies = (f"{name[:-1]}#{number}{name[-1]}" for number in range(len(taken) + 1, 2 * len(taken) + 2))
        return name if name not in taken else next(each for each in copies if each not in taken)

    def label(self, value: Hashable) -> str:
        """A string that stands for this one value."""
        key = (type(value), value)
        if key not in self._labels:
            text = "main" if value is ROOT else value if isinstance(value, str) else getattr(value, "name", repr(value))
            self._labels[key] = self._fresh(quoted(text), self._values)
            self._values[self._labels[key]] = value
            if isinstance(value, Scope):
                self.database.run(form("scope", self._labels[key]))
        return self._labels[key]

    def value_of(self, label: str) -> Any:
        """What a label that was read from a table stands for."""
        return self._values[f'"{label}"']

    def size(self, size: Size) -> str:
        return f"(Num {size})" if is_number(size) else f"(Sym {self.label(size)})"

    def node(self, term: Term) -> NodeLabel:
        if term.op is WITHIN:
            return NodeLabel(self.within, term.scope, (), ())
        key = (term.op, term.attrs, term.notes, term.scope, *[arg.type for arg in term.args])
        if key not in self._nodes:
            self._nodes[key] = self._encode(term)
        return self._nodes[key]

    def _encode(self, term: Term) -> NodeLabel:
        sizes: list[Size] = []
        labels: list[Hashable] = [term.attrs.name] if term.op is INPUT else []
        attrs = term.attrs._replace(name="") if term.op is INPUT else term.attrs
        outline = _split((attrs, tuple(arg.type for arg in term.args)), sizes, labels)
        key = (term.op, outline, term.notes)
        if key not in self.heads:
            name = self._fresh(_head_name(term), self._names)
            self._declare(key, Head(name, term.op, outline, term.notes, len(labels), len(sizes), len(term.args)))
        head = self.heads[key]
        return NodeLabel(head, term.scope if head.scoped else None, tuple(labels), tuple(sizes))

    def cells(self, node: NodeLabel, size: Callable[[Size], str] | None = None, scope: str | None = None) -> list[str]:
        """The columns before the operands. For a pattern, `size` and `scope` spell those columns instead."""
        place = [] if node.scope is None else [scope or self.label(node.scope)]
        return [*place, *map(self.label, node.labels), *map(size or self.size, node.sizes)]

    def spell(
        self, term: Term, operands: Sequence[str], size: Callable[[Size], str] | None = None, scope: str | None = None
    ) -> str:
        """The term's constructor on `operands`."""
        node = self.node(term)
        return form(node.head, *self.cells(node, size, scope), *operands)

    def tables(self, sizes: Mapping[str, Callable[..., Any]] | None = None) -> Tables:
        """The tables, with sizes read as index expressions, or by other functions for their constructors."""
        tables = self.database.tables()
        tables.read_terms("Size", sizes or self.size_constructors)
        for sort in self.shape_sorts:
            tables.read_vectors(sort, "Size")
        return tables

    def decode(self, head: Head, eclass: int, cells: tuple[Any, ...]) -> ENode:
        last = len(cells) - head.operands
        node = self._nodes.get((head, own := cells[:last]))
        if node is None:
            texts = [self.value_of(text) for text in own[: last - head.sizes]]
            scope, labels = texts[0] if head.scoped else None, tuple(texts[head.scoped :])
            node = self._nodes[head, own] = NodeLabel(head, scope, labels, own[last - head.sizes :])
        return ENode(eclass, node, cells[last:])

    def nodes(self, tables: Tables, subsumed: bool | None = None) -> Iterator[ENode]:
        """Each e-node of an op."""
        for head in [head for head in self.heads.values() if head.name in tables]:
            for eclass, cells in tables.rows(head.name, subsumed):
                yield self.decode(head, eclass, cells)
