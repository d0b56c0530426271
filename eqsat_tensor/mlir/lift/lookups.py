"""`tensor.extract` inside a scalar body, which is how front ends write embeddings and gathers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.mlir.lift import scalars
from eqsat_tensor.mlir.lift.context import HANDLERS, Context, NotModelled, is_defined, is_plain, notes_of, require
from eqsat_tensor.mlir.provenance import ASSERTED
from eqsat_tensor.mlir.tree import Operation, Value
from eqsat_tensor.ops.addressing import stays_inside
from eqsat_tensor.ops.control import unbundle
from eqsat_tensor.ops.leaves import CONSTANT, as_size
from eqsat_tensor.ops.lookups import CHECKED, LENIENT, WRAPPED, lookup, table
from eqsat_tensor.ops.scalars import ARITH

_CASTS = ("arith.index_cast", "index.casts")


class _TableRead(NamedTuple):
    source: Term
    wrapped: list[bool]
    asserted: bool = False


class Reads:
    """A body's ops, without those that a lookup stands for: counting from the end, and asserting the bounds.

    `outside` are the values that the remaining `ops` take from around the body.
    """

    def __init__(self, context: Context, ops: Sequence[Operation], outside: Sequence[Value]) -> None:
        self.context, self.ops, self.outside = context, list(ops), list(outside)
        self._reads: dict[Value, _TableRead] = {}
        self._restated: list[Operation] = []
        self._origin: Sequence[Size] = ()
        self._extents: Sequence[Size] = ()
        if any(op.name.startswith("tensor.") for op in ops[:-1]):
            for op in ops[:-1]:
                require(op.segments is not None, op=op)
            self._producers = {result: op for op in ops for result in op.results}
            self.ops = [self._plain(op) if op.name == "tensor.extract" else op for op in ops if not self._hoisted(op)]
            self._drop_unused()

    def _hoisted(self, op: Operation) -> bool:
        """Lifts, outside the body, an op that cannot fault and gives the same everywhere."""
        steady = op.name in ("arith.constant", "tensor.dim") or (op.name == "tensor.extract" and len(op.operands) == 1)
        if not steady or not all(value in self.outside for value in op.operands):
            return False
        require(all(is_plain(value.type) for value in (*op.operands, *op.results)))
        lifted = HANDLERS[op.name](self.context, op)
        self.context.terms.update(zip(op.results, unbundle(lifted) if isinstance(lifted, Term) else lifted))
        self.outside += op.results
        return True

    def _uncast(self, value: Value) -> Value:
        """The same number, in the type that it had first."""
        while (op := self._producers.get(value)) and op.name in _CASTS and value.type in ("index", "i64"):
            value = op.operands[0]
        return value

    def _is(self, value: Value, size: Size) -> bool:
        if (value := self._uncast(value)) not in self.outside:
            return False
        term = self.context.terms[value]
        if term.op is ARITH and term.attrs.name == "index_cast" and term.dtype == "i64":
            term = term.args[0]
        if term.op is CONSTANT:
            return (int(term.attrs.value.array) == size) is True
        return term.dtype == "index" and (as_size(term) == size) is True

    def _compares(self, truth: Value, index: Value, predicates: Sequence[str], size: Size) -> bool:
        op = self._producers.get(truth)
        if op is None or op.name != "arith.cmpi" or scalars.arithmetic_of(op).option not in predicates:
            return False
        return self._uncast(op.operands[0]) is self._uncast(index) and self._is(op.operands[1], size)

    def _unwrapped(self, index: Value, size: Size) -> Value:
        """`i`, if the index is `i < 0 ? i + size : i`."""
        choice = self._producers.get(index)
        if choice is None or choice.name != "arith.select":
            return index
        negative, counted, plain = choice.operands
        total = self._producers.get(counted)
        if total is None or total.name != "arith.addi" or not self._compares(negative, plain, ["slt"], 0):
            return index
        adds_size = any(a is plain and self._is(b, size) for a, b in (total.operands, total.operands[::-1]))
        return plain if adds_size else index

    def _plain(self, read: Operation) -> Operation:
        """The read at the indices that were given, before any was counted from the end."""
        source, *written = read.operands
        require(source in self.outside and is_plain(source.type), op=read)
        whole = self.context.terms[source]
        given = list(map(self._unwrapped, written, whole.shape))
        bounds = [op for op in self.ops if op.name == "cf.assert" and self._bounds(op.operands[0], written, whole)]
        self._reads[read.results[0]] = _TableRead(whole, [a is not b for a, b in zip(given, written)], bool(bounds))
        self._restated += bounds
        return replace(read, operands=[source, *given])

    def _bounds(self, truth: Value, indices: Sequence[Value], whole: Term) -> bool:
        """Whether a condition says no more than that one of the indices is in range."""
        return any(
            self._compares(truth, index, ["slt", "ult"], size) or self._compares(truth, index, ["sge"], 0)
            for index, size in zip(indices, whole.shape)
        )

    def _drop_unused(self) -> None:
        kept, used = [], set[Value]()
        for op in reversed(self.ops):
            is_pure = op.name in scalars.ARITHMETIC or op.name == "linalg.index"
            if op not in self._restated and not (is_pure and used.isdisjoint(op.results)):
                kept.append(op)
                used.update(op.operands)
        self.ops, self.outside = kept[::-1], [value for value in self.outside if value in used]

    def over(self, origin: Sequence[Size], extents: Sequence[Size]) -> None:
        """Says which loops the body runs in."""
        self._origin, self._extents = origin, extents

    def operand(self, value: Value) -> Term:
        """A value from outside, as a scalar."""
        term = self.context.terms[value]
        if any(term is read.source for read in self._reads.values()):
            term = table(term, self._extents)
        if term.kind != "scalar" or not is_defined(term):
            raise NotModelled(op=next((op for op in self.ops if value in (*op.operands, *op.captures())), None))
        return term

    def step(self, op: Operation, source: Term, *indices: Term) -> Term:
        """An index that only follows the loops, and stays in range, needs no check."""
        read, modes = self._reads[op.results[0]], []
        for index, size, wrapped in zip(indices, read.source.shape, read.wrapped):
            is_safe = stays_inside(index, size, self._origin, self._extents) is True
            modes.append(LENIENT if is_safe else WRAPPED if wrapped else CHECKED)
        notes = tuple(sorted([*notes_of(op), *[ASSERTED] * read.asserted]))
        return lookup(source, read.source.dtype, indices, modes, notes)
