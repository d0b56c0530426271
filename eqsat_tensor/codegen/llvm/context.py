"""What the lowering of every op shares: the builder, each term's value, and the current region."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from eqsat_tensor.codegen.llvm.arithmetic import Arithmetic, element_of
from eqsat_tensor.codegen.llvm.builder import Builder, Register, constant
from eqsat_tensor.codegen.llvm.indexes import Indexes
from eqsat_tensor.codegen.llvm.regions import EmittedRegion, Scratch
from eqsat_tensor.codegen.llvm.schedule import Ref, Schedule, refs
from eqsat_tensor.codegen.llvm.vectors import (
    Gatherer,
    Piece,
    Segment,
    Vector,
    from_segments,
    lanes_for,
    last_long_axis,
    piece_count,
    segments,
)
from eqsat_tensor.codegen.llvm.views import Buffer, Memory, Sizes, View
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Cond, Condition
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Op, Term
from eqsat_tensor.ir.types import Shaped, Type, is_static
from eqsat_tensor.ops import xegpu
from eqsat_tensor.ops.control import get
from eqsat_tensor.targets.kinds import CpuTarget

# A scalar, a vector in registers, anything in memory, or the memory state.
Lowered: TypeAlias = Register | Vector | View | None
# Gives one value for each leaf of the term's type.
Lowering: TypeAlias = Callable[["Lowerer", Term], Sequence[Lowered]]
# A vector of more registers than this lives in memory, as a tensor does.
_MOST_PIECES = 256
DECLINED: dict[Op, str] = dict.fromkeys(
    (xegpu.BLOCK, xegpu.JOIN_BLOCKS, xegpu.DESCRIPTOR), "only an Intel GPU has descriptors of blocks as values"
)


class Lowerer:
    """`decided` holds the conditions on which the code at this point has been specialised. `checked` holds the terms
    whose promises were tested before their loop. `constants` numbers the dense ones, unless their data goes into
    the module."""

    def __init__(self, target: CpuTarget, handlers: Mapping[Op, Lowering], embed: bool) -> None:
        self.target, self.handlers = target, handlers
        self.builder = Builder(target.isa)
        self.indexes = Indexes(self.builder, self._atom)
        self.memory = Memory(self.indexes)
        self.arithmetic = Arithmetic(self.builder, target.isa)
        self.scratch = Scratch(self.memory, target.threads)
        self.values: dict[Ref, Any] = {}
        self.constants: dict[Term, int] | None = None if embed else {}
        self.decided: dict[Condition, bool] = {}
        self.checked: set[Term] = set()
        self.traversals: dict[Term, list[Any]] = {}  # what each coming loop is to prefetch
        self.tasks: dict[Hashable, Any] = {}  # the outermost loops that are lowered, by their fingerprints
        self.is_parallel = self.uses_threads = self.carries_memrefs = False
        self._regions: list[EmittedRegion] = []
        self._schedules: dict[tuple[Term, Scope], Schedule] = {}

    @property
    def region(self) -> EmittedRegion:
        return self._regions[-1]

    def value(self, term: Term) -> Any:
        return self.values[refs(term)[0]]

    def _atom(self, atom: Atom) -> Register:
        if atom.kind == "value":
            return self.builder.cast("zext", self.value(atom.parts[0]), "i64")
        return self.indexes.size(self.value(get(atom.parts[0], atom.parts[1])).shape[atom.parts[2]])

    def schedule(self, root: Term, scope: Scope) -> Schedule:
        if (root, scope) not in self._schedules:
            self._schedules[root, scope] = Schedule(root, scope)
        return self._schedules[root, scope]

    @contextmanager
    def enter(self, root: Term, scope: Scope) -> Iterator[EmittedRegion]:
        parent = self.region if scope.kind == "branch" else None
        self._regions.append(EmittedRegion(self.schedule(root, scope), self.values, self.scratch, self.check, parent))
        yield self.region
        self._regions.pop().close()

    def run(self) -> list[Any]:
        """Lowers the current region, and gives its results."""
        region = self.region
        for term in region.schedule.order:
            if term.op not in self.handlers:
                raise UnsupportedError(term.op.refusal("the LLVM back end", DECLINED))
            self.check(term)
            for leaf, value in enumerate(self.handlers[term.op](self, term)):
                region.define((term, leaf), value)
            region.advance()
            if region.schedule.scope is ROOT:
                self.builder.cut()
        return [self.values[ref] for ref in region.schedule.results]

    def check(self, term: Term) -> None:
        """Stops the kernel where the interpreter would report undefined behaviour, before memory is touched."""
        if term not in self.checked:
            for condition, broken in term.promises:
                self.require(condition, f"{term.op} giving {term.type}: {broken}", term.scope)

    def require(self, condition: Cond, message: str, scope: Scope) -> None:
        known = self.builder.known
        open_ = [part for part in ix.conjuncts(condition) if part not in set(scope.facts) and (part,) not in known]
        self.builder.require(self.indexes.condition(ix.all_of(open_)), message)
        known.update(((part,), constant("i1", 1)) for part in open_)

    def require_shape(self, shape: Sizes, expected: Sizes, message: str) -> None:
        self.require(ix.all_of(a == b for a, b in zip(shape, expected)), message, self.region.schedule.scope)

    def lanes(self, dtype: str) -> int:
        return lanes_for([dtype], self.target.vector_bytes)

    def in_memory(self, type_: Type) -> bool:
        """True for tensors and large vectors, whose buffers the regions manage. A memref's is the program's affair."""
        if not isinstance(type_, Shaped) or type_.kind != "vector":
            return type_.kind == "tensor"
        return not is_static(type_.shape) or piece_count(type_.shape, self.lanes(type_.dtype)) > _MOST_PIECES

    def blank(self, dtype: str, shape: Sizes) -> View:
        element_of(dtype)
        return View(Buffer("constant", blank=True), self.zeros(), dtype, shape, (0,) * len(shape))

    def zeros(self) -> Register:
        return self.builder.data("[64 x i8] zeroinitializer")

    def rows(self, type_: Shaped) -> Iterable[Segment]:
        """A vector's usual layout: registers along its last long axis."""
        return segments(type_.shape, last_long_axis(type_.shape), self.lanes(type_.dtype))

    def registers(self, vector: Vector, type_: Shaped) -> list[Register]:
        return list(map(Gatherer(self.builder, vector).segment, self.rows(type_)))

    def from_registers(self, values: Iterator[Register], type_: Shaped) -> Vector:
        return from_segments(type_.dtype, type_.shape, ((row, Piece(next(values))) for row in self.rows(type_)))
