"""What every cost model needs to know about a term's surroundings: typical sizes, and where values lie in memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from eqsat_tensor.errors import UndefinedBehaviorError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.ops.control import CARRIED, GET, LOOP, TUPLE, carried_by
from eqsat_tensor.ops.kernels import CALL, Layout, OutlinedKernel
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, INPUT
from eqsat_tensor.ops.shapes import CAST, COLLAPSE, EXPAND
from eqsat_tensor.ops.slices import EXTRACT_SLICE, INSERT, INSERT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.transfers import WRITE
from eqsat_tensor.ops.words import WORDS

TYPICAL_SIZE = 251  # a prime, so that a size known only at run time is priced with partial tiles
_UNTAKEN = 1e-3  # the weight of a branch for other sizes, which only has to rank its own ops


@dataclass
class Estimate:
    """`cost` is in seconds, except under a model that counts. `parts` says where it goes; `notes` say more in words."""

    cost: float
    parts: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    tie_break: float = 0.0
    fetching: float = 0.0  # the part of the cost that a caller may save by having the data at hand
    first_time: float = 0.0  # the part that a second run saves, since what fits in a cache is still there
    first_write: float = 0.0  # of that, what fetching the result's memory takes
    is_small: bool = False  # all that it touches fits in the nearest cache
    detail: Any = None  # the model's own summary of a kernel, for pricing its callers

    @property
    def rank(self) -> float:
        return self.cost + self.tie_break


class CostModel(Protocol):
    name: str
    unit: str

    def estimate(self, root: Term, frame: Frame) -> Estimate:
        """A whole program, or the body of `frame.kernel`. Infinite if the target cannot hold it."""

    def node(self, term: Term, frame: Frame) -> float:
        """One op of a program, without its operands, over all its runs: the additive cost that extractors use."""

    def ideal_node(self, term: Term, frame: Frame) -> float:
        """As `node`, for a structured op on tensors that will be scheduled as well as can be hoped."""


class Placement(NamedTuple):
    """A tensor as part of a buffer, in elements. A buffer is named by the term that starts it."""

    base: Any
    offset: Size
    strides: tuple[int, ...]


class _Typical(dict[Atom, int]):
    def __missing__(self, atom: Atom) -> int:
        if atom.kind == "iv":
            span = atom.parts[0].ranges[atom.parts[1]]
            return self.of(span.start) + max(0, self.of(span.trips) - 1) // 2 * self.of(span.step)
        if atom.typical:  # most of the time goes into the largest
            return atom.typical[-1]
        if atom.low < 0:
            return int(min(atom.high, 1))
        wanted = int(max(atom.low, min(atom.high, TYPICAL_SIZE) if math.isinf(atom.high) else atom.high))
        rounded = wanted - wanted % atom.divisor
        return rounded if rounded >= max(1, atom.low) else rounded + atom.divisor

    def of(self, value: Any) -> int:
        try:
            return int(number(value, self))
        except UndefinedBehaviorError:
            return 1


def _asks_for_work(condition: Any) -> bool:
    """A test that ranges are not empty. If that halved the cost, each loop of a nest would be worth one."""
    if isinstance(condition, bool) or condition.kind in ("eq", "ne"):
        return False
    if condition.kind != "ge":
        return all(map(_asks_for_work, condition.parts))
    size = condition.parts[0]
    return bool(size.constant == -1 and any(factor > 0 for _, factor in size.terms))


def contiguous(shape: Iterable[int]) -> tuple[int, ...]:
    strides = [1]
    for size in reversed(list(shape)):
        strides.append(strides[-1] * max(1, size))
    return tuple(strides[-2::-1])


class Frame:
    """Loop variables are taken at their middle iteration. `callee` prices a kernel that is called."""

    def __init__(
        self, kernel: OutlinedKernel | None = None, callee: Callable[[OutlinedKernel], Estimate] | None = None
    ) -> None:
        self.kernel, self.callee = kernel, callee
        self.sizes = _Typical(kernel.typical if kernel else {})
        self._layouts = kernel.layouts if kernel else {}
        self._initial: dict[Term, Term] = {}
        self._views: dict[Term, Placement] = {}
        self._constant: dict[Term, bool] = {}
        self._from_data: set[Term] = set()

    def typical(self, size: Any) -> int:
        return size if type(size) is int else self.sizes.of(size)

    def count(self, size: Size) -> int:
        """A size to price work at. One that is made of index arguments is not assumed to be tiny."""
        if type(size) is int:
            return size
        signed = (atom for atom in ix.leaves(size) if atom.low < 0 and atom.kind != "iv")
        free = [atom for atom in signed if not atom.typical and atom not in self.sizes]
        if not free:
            return max(0, self.typical(size))
        trials = (_Typical(self.sizes | {atom: TYPICAL_SIZE}).of(size) for atom in free)
        return max(1, self.typical(size), min(max(trials), TYPICAL_SIZE**2))

    def shape(self, term: Term) -> tuple[int, ...]:
        return tuple(map(self.count, term.shape))

    def bytes(self, term: Term) -> int:
        return math.prod(self.shape(term)) * element_bytes(term.dtype) if term.kind in ("tensor", "vector") else 0

    def trips(self, scope: Scope) -> float:
        """How often a scope runs for each run of its parent."""
        if scope.kind == "branch":
            return 1.0 if _asks_for_work(scope.condition) else 0.5
        return math.prod(self.count(each.trips) for each in scope.ranges)

    def runs(self, scope: Scope) -> float:
        return math.prod(map(self.trips, scope.chain[1:]))

    def enter(self, root: Term) -> Frame:
        """Notes what each loop in `root` starts from, which is where its carried value lies."""
        for term in walk([root]):
            if term.op is LOOP:
                self._initial.setdefault(carried_by(term), term.args[0])
        return self

    def is_constant(self, root: Term) -> bool:
        """Whether a value depends on no input, so that it is computed when the program is compiled."""
        for term in walk([root], lambda term: term not in self._constant):
            if term.op is INPUT:
                self._constant[term] = term in self._layouts and self._layouts[term].constant
            else:
                sized = any(atom.kind != "iv" for value in term.symbolic for atom in value.leaves)
                self._constant[term] = not sized and all(self._constant[need] for need in term.needs)
            data = term.op is INPUT or (term.op is CONSTANT and term.kind == "tensor")
            if data or not self._from_data.isdisjoint(term.needs):
                self._from_data.add(term)
        return self._constant[root]

    def is_precomputed(self, root: Term) -> bool:
        """A constant that derives from constant data. A fill is as cheap to redo as to copy, so it is not."""
        if root.scope.depth or not self.is_constant(root):
            return False
        return root in self._from_data

    def layout(self, term: Term) -> Layout:
        if term.kind != "tensor":
            return Layout(())
        base, _, strides = self.view(term)
        is_constant = self.is_precomputed(term) or (isinstance(base, Term) and self.is_precomputed(base))
        return Layout(strides, is_constant, self.is_unaligned(term))

    def is_unaligned(self, term: Term) -> bool:
        base = self.view(term).base
        if base in self._layouts:
            return self._layouts[base].unaligned
        return isinstance(base, Term) and base.op is INPUT

    def _source(self, term: Term) -> Term | None:
        """The tensor whose memory this one shares."""
        if term.op in (EXTRACT_SLICE, CAST, EXPAND, COLLAPSE, WORDS):
            return term.args[0]
        if term.op is CARRIED:
            return self._initial.get(term)
        target = None
        if term.op in (INSERT_SLICE, INSERT, WRITE):
            target = term.args[1]
        elif term.op is LOOP:
            target = term.args[0]
        elif term.op is STRUCTURED:
            target = term.args[-1]
        elif term.op is CALL:
            target = dict(zip(term.attrs.kernel.layouts, term.args)).get(term.attrs.kernel.home)
        elif term.op is GET:
            whole = term.args[0]
            while whole is not None and whole.op in (LOOP, CARRIED):
                whole = whole.args[0] if whole.op is LOOP else self._initial.get(whole)  # type: ignore[assignment]
            target = whole.args[term.attrs.item] if whole is not None and whole.op is TUPLE else None
        return target if target is not None and target.kind == "tensor" else None

    def view(self, term: Term) -> Placement:
        chain, seen = [], set()
        source: Term | None = term
        while source is not None and source not in self._views and source not in seen:
            chain.append(source)
            seen.add(source)
            source = self._source(source)
        view = self._views.get(source) if source is not None else None
        for link in reversed(chain):
            view = self._views[link] = self._derive(link, view)
        return self._views[term]

    def _derive(self, term: Term, source: Placement | None) -> Placement:
        if source is None or (isinstance(source.base, Term) and source.base.op is EMPTY):  # each use is a new buffer
            known = self._layouts.get(term)
            return Placement(term, 0, known.strides if known else contiguous(self.shape(term)))
        attrs = term.attrs
        if term.op is EXTRACT_SLICE:
            offset = source.offset + sum(at * stride for at, stride in zip(attrs.offsets, source.strides))
            return Placement(
                source.base, offset, tuple(source.strides[a] * self.typical(attrs.strides[a]) for a in attrs.kept)
            )
        if term.op is EXPAND:
            shape = self.shape(term)
            groups = zip(attrs.groups, source.strides)
            strides = [inner * outer for group, outer in groups for inner in contiguous(shape[a] for a in group)]
            return source._replace(strides=tuple(strides) or contiguous(shape))
        if term.op is COLLAPSE:
            return source._replace(strides=tuple(source.strides[group[-1]] for group in attrs.groups))
        if term.op is WORDS:
            count = self.shape(term.args[0])[-1]
            return Placement(source.base, source.offset // count, tuple(-(-s // count) for s in source.strides[:-1]))
        return source


class DecidingFrame(Frame):
    """One in which the typical sizes decide each branch outside the loops. The other side costs next to nothing."""

    def trips(self, scope: Scope) -> float:
        if not _is_outermost_branch(scope):
            return super().trips(scope)
        return 1.0 if self.typical(scope.condition) else _UNTAKEN

    def is_untaken(self, scope: Scope) -> bool:
        return any(_is_outermost_branch(each) and not self.typical(each.condition) for each in scope.chain)


def _is_outermost_branch(scope: Scope) -> bool:
    is_of_sizes = all(atom.kind == "symbol" and atom.low >= 0 for atom in ix.leaves(scope.condition))
    return bool(scope.depth) and is_of_sizes and all(each.kind == "branch" for each in scope.chain[1:])
