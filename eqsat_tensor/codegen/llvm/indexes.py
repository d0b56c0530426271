"""Index expressions and conditions as LLVM values."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsat_tensor.codegen.llvm.builder import Builder, Register, constant, i64
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Cond, Index, Size
from eqsat_tensor.ops.shapes import product

# More memory than any machine has. A larger request is cut down to it, so that it fails instead of wrapping round.
_TOO_MANY_BYTES = 2**60


class Indexes:
    """`bound` holds the values of symbols and induction variables; `lookup` finds those of atoms that name a term."""

    def __init__(self, builder: Builder, lookup: Callable[[Atom], Register] | None = None) -> None:
        self.builder, self.lookup = builder, lookup
        self.bound: dict[Atom, Register] = {}

    def bind(self, variable: Index, value: Register) -> None:
        assert variable.atom is not None
        self.bound[variable.atom] = value

    def variable(self, value: Register, min: int | None = 0) -> Index:
        """A run-time value, as an expression."""
        symbol = ix.symbol(f"\0{value.text}", min)
        self.bind(symbol, value)
        return symbol

    def size(self, size: Size) -> Register:
        if isinstance(size, int):
            return i64(size)
        b = self.builder
        if size not in b.known:
            if size.constant:
                total = b.binary("add nsw", self.size(size - size.constant), size.constant)
            else:
                parts = [self._scaled(atom, factor) for atom, factor in size.terms]
                total = parts[0]
                for part in parts[1:]:
                    total = b.binary("add nsw", total, part)
            b.known[size] = total
        return b.known[size]

    def _scaled(self, atom: Atom, factor: int) -> Register:
        if atom.kind in ("value", "extent"):
            assert self.lookup is not None
            value = self.lookup(atom)
        elif atom.kind in ix.LEAF_KINDS:
            value = self.bound[atom]
        else:
            value = self.builder.known[atom] = self.builder.known.get(atom) or self._compound(atom)
        return value if factor == 1 else self.builder.binary("mul nsw", value, factor)

    def _compound(self, atom: Atom) -> Register:
        b = self.builder
        left, right = map(self.size, atom.parts[-2:])
        if atom.kind == "select":
            return b.select(self.condition(atom.parts[0]), left, right)
        if atom.kind == "mul":
            return b.binary("mul nsw", left, right)
        if atom.kind in ("min", "max"):
            return b.intrinsic(f"s{atom.kind}", left, right)
        if ix.bounds(atom.parts[1])[0] < 1:  # both sides of a choice are computed, so this must not trap
            right = b.intrinsic("smax", right, i64(1))
        if ix.bounds(atom.parts[0])[0] >= 0:
            return b.binary("udiv" if atom.kind == "floordiv" else "urem", left, right)
        sign = b.binary("ashr", left, 63)
        quotient = b.binary("xor", b.binary("udiv", b.binary("xor", left, sign), right), sign)
        return quotient if atom.kind == "floordiv" else b.binary("sub", left, b.binary("mul", quotient, right))

    def condition(self, condition: Cond) -> Register:
        if isinstance(condition, bool):
            return constant("i1", condition)
        b = self.builder
        if condition not in b.known:
            if condition.kind in ("and", "or"):
                result, *others = map(self.condition, condition.parts)
                for other in others:
                    result = b.binary(condition.kind, result, other)
            else:
                result = b.compare(condition.kind.replace("ge", "sge"), self.size(condition.parts[0]), 0)
            b.known[condition] = result
        return b.known[condition]

    def byte_count(self, shape: Sequence[Size], element_bytes: int) -> Register:
        total = product(shape) * element_bytes
        if isinstance(total, int):
            return i64(min(total, _TOO_MANY_BYTES))
        if total.high <= _TOO_MANY_BYTES:
            return self.size(total)
        b, count = self.builder, i64(element_bytes)
        for size in shape:
            count = b.call("i64", "llvm.umul.fix.sat.i64", count, self.size(size), constant("i32", 0))
        return b.intrinsic("umin", count, i64(_TOO_MANY_BYTES))

    def nest(
        self,
        sizes: Sequence[Size],
        body: Callable[[list[Size], list[Register]], Sequence[Register] | None],
        carried: Sequence[Register] = (),
        point: Sequence[Size] = (),
    ) -> list[Register]:
        """Loops over every point of a shape, the last axis fastest. `body(point, carried)` gives the next values."""
        if len(point) == len(sizes):
            return list(body(list(point), list(carried)) or ())
        size = sizes[len(point)]
        if size == 1:
            return self.nest(sizes, body, carried, [*point, 0])

        def iterate(counter: Register, values: list[Register]) -> list[Register]:
            return self.nest(sizes, body, values, [*point, self.variable(counter)])

        return self.builder.loop(i64(0), self.size(size), i64(1), carried, iterate)
