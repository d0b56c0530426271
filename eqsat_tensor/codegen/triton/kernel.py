"""Writing one kernel: its parameters, nested regions, loads, stores and scalar bodies.

The writer also keeps a record of what the kernel does, from which the cost model describes it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from eqsat_tensor.codegen.triton import scalars
from eqsat_tensor.codegen.triton.scalars import TritonValue
from eqsat_tensor.codegen.triton.text import IndexText, Names, indented, listed, split, wrapped
from eqsat_tensor.codegen.triton.views import TorchBuffer, TorchView, at, is_converted_size
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Cond, Condition, Index, Size
from eqsat_tensor.ir.scope import Range, Scope
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.body import ELEMENT, POSITION, Body
from eqsat_tensor.ops.leaves import CONSTANT, INDEX_VALUE, TRUTH
from eqsat_tensor.ops.lookups import LOOKUP, is_table
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import product

_INLINE_COLUMNS = 60
_INT32_ROOM = 2**30


class NotAKernel(Exception):
    """The loop holds something that a block of threads cannot do, so the launcher has to run it."""


@dataclass(eq=False)
class KernelRegion:
    """One loop or branch of the kernel. Its stores come after all its other lines, so that they spoil no load."""

    parent: KernelRegion | None
    scope: Scope | None = None
    loops: dict[Atom, Range] = field(default_factory=dict)
    in_grid: bool = False
    condition: Cond = True
    lines: list[str] = field(default_factory=list)
    stores: list[str] = field(default_factory=list)
    values: dict[Term, Any] = field(default_factory=dict)
    atoms: dict[Atom, str | Size] = field(default_factory=dict)

    @property
    def chain(self) -> list[KernelRegion]:
        return [*(self.parent.chain if self.parent else ()), self]

    @property
    def body(self) -> list[str]:
        return self.lines + self.stores


@dataclass(eq=False)
class Touch:
    """A load or a store of one block of lanes."""

    role: Literal["left", "right", "load", "store"]
    buffer: TorchBuffer
    place: Size
    conditions: list[Condition]
    lanes: tuple[Index, ...]
    region: KernelRegion
    transposed: bool = False


class Computation(NamedTuple):
    region: KernelRegion
    simple: float = 0.0
    special: float = 0.0
    reductions: int = 0  # results that are each combined from many lanes
    product: tuple[int, int, int, str, int] | None = None  # m, n, k, the operands' type and the batch


def atom_of(index: Index) -> Atom:
    assert index.atom is not None
    return index.atom


def lane_count(lane: Index) -> int:
    return int(lane.high) + 1


def power_of_two(size: int) -> int:
    return 1 << max(0, size - 1).bit_length()


class KernelWriter:
    """`outside(term)` is the launcher's view of a term that is computed before the kernel runs."""

    def __init__(self, outside: Callable[[Term], TorchView], kind: str) -> None:
        self.outside, self.kind = outside, kind
        self.names = Names(["block"])
        self.top = self.region = KernelRegion(None)
        self.buffers: dict[TorchBuffer, str] = {}
        self.sizes: dict[Atom, str] = {}
        self.grid: list[tuple[str, Range]] = []
        self.warps, self.stages = 4, 1
        self.touches: list[Touch] = []
        self.computations: list[Computation] = []
        self.definitions: dict[Atom, Size] = {}
        self.largest_bytes = 0
        self.reduction: tuple[int, int, bool] | None = None  # results, lanes for each, and if those are adjacent
        self._lanes: dict[Atom, tuple[str, str]] = {}
        self._serial: list[str] = []
        self._text = IndexText(self._leaf, device=True)

    @contextmanager
    def within(self, region: KernelRegion) -> Iterator[KernelRegion]:
        outer, self.region = self.region, region
        try:
            yield region
        finally:
            self.region = outer

    def assign(self, wish: str, text: str) -> str:
        if text.isidentifier():
            return text
        name = self.names.fresh(wish, numbered=True)
        self.region.lines.append(f"{name} = {text}")
        return name

    # Indices

    def _leaf(self, atom: Atom) -> str:
        if atom in self._lanes:
            return self._lanes[atom][0]
        for region in reversed(self.region.chain):
            if atom in region.atoms:
                return str(region.atoms[atom])
        if atom.kind == "value" and self.owns(atom.parts[0]):
            return f"{wrapped(self.scalar(atom.parts[0]).text)}.to(tl.int64)"
        if atom not in self.sizes:
            self.sizes[atom] = self.names.fresh(atom.key if atom.kind == "symbol" else "outer")
        return self.sizes[atom]

    def owns(self, term: Term) -> bool:
        return any(region.scope is term.scope for region in self.region.chain)

    def settled(self, value: Any) -> Any:
        """A size or condition without the variables of loops that run once."""
        known = {a: v for region in self.region.chain for a, v in region.atoms.items() if not isinstance(v, str)}
        if known.keys().isdisjoint(ix.leaves(value)):
            return value
        return ix.substitute(value, lambda atom: known[atom] if atom in known else ix.from_atom(atom))

    def size(self, size: Size) -> str:
        return self._text.size(self.settled(size))

    def condition(self, condition: Cond) -> str:
        return self._text.condition(self.settled(condition))

    def lanes(self, shape: Sequence[int]) -> tuple[Index, ...]:
        """Each lane's position along every axis of a block, whose sizes are powers of two."""
        found = []
        for axis, size in enumerate(shape):
            lane = ix.symbol(f"\x7flane{axis}/{len(shape)}:{size}", 0, size - 1)
            if lane.atom not in self._lanes:
                stem = "lane" if len(shape) == 1 else "row" if axis == 0 else "column" if len(shape) == 2 else "axis"
                spread = f"[{', '.join(':' if other == axis else 'None' for other in range(len(shape)))}]"
                name = self.names.fresh(f"{stem}{size}")
                self._lanes[atom_of(lane)] = (name, f"tl.arange(0, {size}){spread * (len(shape) > 1)}")
            found.append(lane)
        return tuple(found)

    def variable(self, wish: str, value: Size) -> Size:
        """A name for a long expression that is not negative."""
        if isinstance(value, int) or all(atom.kind == "symbol" for atom, _ in value.terms):
            return value
        name = self.assign(wish, self.size(value))
        symbol = ix.symbol(f"\x7f{name}")
        self.region.atoms[atom_of(symbol)], self.definitions[atom_of(symbol)] = name, value
        return symbol

    def open_loops(
        self, variables: Sequence[Index], ranges: Sequence[Range], in_grid: bool
    ) -> tuple[KernelRegion, list[str]]:
        """A region inside the current one, and the `for` lines that lead to it. Loops of one trip need none."""
        region, headers = KernelRegion(self.region, in_grid=in_grid), []
        for variable, written in zip(variables, ranges):
            span = Range(*map(self.settled, written))
            if span.trips == 1:
                region.atoms[atom_of(variable)] = span.start
                continue
            name = region.atoms[atom_of(variable)] = self.names.fresh("i" if in_grid else "k", numbered=True)
            region.loops[atom_of(variable)] = span
            if in_grid:
                self.grid.append((name, span))
            else:
                self._serial.append(name)
                headers.append(
                    f"for {name} in range({', '.join(map(self.size, span if span.step != 1 else span[:2]))}):"
                )
        return region, headers

    @staticmethod
    def nested(headers: Sequence[str], lines: list[str]) -> list[str]:
        for header in reversed(headers):
            lines = [header, *indented(lines)]
        return lines

    # Values

    def scalar(self, term: Term) -> TritonValue:
        if term.op is CONSTANT:
            return scalars.constant(term)
        if term.op is INDEX_VALUE:
            wide = IndexText(lambda atom: f"tl.cast({self._leaf(atom)}, tl.int64)", device=True)
            return TritonValue(f"tl.cast({wide.size(self.settled(term.attrs.value))}, tl.int64)", "index")
        if is_converted_size(term):
            return scalars.apply(term.attrs.name, term.attrs.option, [self.scalar(term.args[0])])
        if term.op is TRUTH:
            return TritonValue(f"tl.cast({self.condition(term.attrs.value)}, tl.int1)", "i1")
        return self.load(self.outside(term), (), ())[0]

    def table(self, term: Term) -> TorchView:
        return self.outside(term)

    def address(self, view: TorchView, point: Sequence[Size], lanes: Sequence[Index], stores: bool) -> tuple[str, Size]:
        assert isinstance(view.source, TorchBuffer)
        if view.source not in self.buffers:
            written = stores or view.version is not None
            self.buffers[view.source] = self.names.fresh("out" if written else "in", numbered=True)
        place = self.settled(at(view.place, point))
        text = self.buffers[view.source] + (f" + {wrapped(self.size(place))}" if place != 0 else "")
        if any(lane.atom not in ix.leaves(place) for lane in lanes):
            text += f" + tl.zeros({listed(map(lane_count, lanes))}, tl.int32)"
        return text, place

    def mask(self, conditions: list[Condition] | None, extra: str | None = None) -> str | None:
        if conditions is None:
            return "tl.full((), 0, tl.int1)"
        # Triton's interpreter broadcasts a bare comparison of scalars as an integer, and then refuses it as a mask.
        parts = [
            self.condition(each)
            if each.leaves & self._lanes.keys()
            else f"tl.where({self.condition(each)}, True, False)"
            for each in conditions
        ]
        parts += [extra] if extra else []
        return " & ".join(map(wrapped, parts)) if len(parts) > 1 else parts[0] if parts else None

    def load(
        self, view: TorchView, point: Sequence[Size], lanes: Sequence[Index], live: Cond = True, mask: str | None = None
    ) -> tuple[TritonValue, Touch | None]:
        """The view's elements at `point`. Lanes that are not `live` or are masked hold its filler, or anything."""
        conditions = split(self.settled(ix.all_of([at(view.guard, point), live])))
        guard, shape = self.mask(conditions, mask), listed(map(lane_count, lanes))
        if not isinstance(view.source, TorchBuffer):
            value = self.scalar(view.source) if view.source is not None else None
            value = value or TritonValue(f"tl.full((), 0, tl.int32).to({scalars.triton_type(view.dtype)})", view.dtype)
            if guard and view.filler is not None:
                value = TritonValue(f"tl.where({guard}, {value.text}, {self.scalar(view.filler).text})", view.dtype)
            return TritonValue(f"spread({value.text}, {shape})", view.dtype) if lanes else value, None
        address, place = self.address(view, point, lanes, stores=False)
        options = f", mask={guard}" if guard else ""
        if guard and view.filler is not None:
            filler = self.scalar(view.filler)
            options += f", other={filler.bare if filler.bare and view.dtype != 'f64' else filler.text}"
        elif guard:
            options += ", other=0"
        self.touches.append(Touch("load", view.source, place, conditions or [], tuple(lanes), self.region))
        return TritonValue(self.assign("x", f"tl.load({address}{options})"), view.dtype), self.touches[-1]

    def store(
        self,
        view: TorchView,
        point: Sequence[Size],
        lanes: Sequence[Index],
        text: str,
        live: Cond,
        mask: str | None = None,
    ) -> Touch | None:
        conditions = split(self.settled(ix.all_of([at(view.guard, point), live])))
        if conditions is None:
            return None
        assert isinstance(view.source, TorchBuffer)
        (address, place), guard = self.address(view, point, lanes, stores=True), self.mask(conditions, mask)
        self.region.stores.append(f"tl.store({address}, {text}{f', mask={guard}' if guard else ''})")
        self.touches.append(Touch("store", view.source, place, conditions, tuple(lanes), self.region))
        return self.touches[-1]

    def compute(
        self,
        body: Body,
        roots: Sequence[Term],
        element: Callable[[int], TritonValue],
        position: Callable[[int], Size],
        look_up: Callable[[Term, Sequence[TritonValue]], TritonValue],
        lanes: int,
    ) -> list[TritonValue]:
        """Some terms of a scalar body, for all `lanes` at once."""
        steps = [step for step in walk(roots) if not is_table(step.dtype)]
        uses = Counter([*(arg for step in steps for arg in step.args), *roots])
        values: dict[Term, TritonValue] = {}
        simple = special = 0
        for step in steps:
            if step.op is ELEMENT:
                value = element(step.attrs.operand)
            elif step.op is POSITION:
                value = TritonValue(f"tl.cast({self.size(position(step.attrs.loop))}, tl.int64)", "index")
            elif step.op is LOOKUP:
                value = look_up(step, [values[arg] for arg in step.args[1:]])
            elif step.op is ARITH:
                name, args = (
                    ("fma", body.fma_operands(step)) if step in body.multiply_adds else (step.attrs.name, step.args)
                )
                value = scalars.apply(name, step.attrs.option, [values[arg] for arg in args])
                simple, special = (a + b for a, b in zip((simple, special), scalars.work_of(step)))
            else:
                value = scalars.constant(step)
            if value.constant is None and (uses[step] > 1 or len(value.text) > _INLINE_COLUMNS) and step not in roots:
                value = TritonValue(self.assign("t", value.text), value.dtype)
            values[step] = value
        self.computations.append(Computation(self.region, simple * lanes, special * lanes))
        return [values[root] for root in roots]

    # The whole

    @property
    def blocks(self) -> Size:
        return product(span.trips for _, span in self.grid)

    def _block_lines(self, wide: bool) -> list[str]:
        if not self.grid:
            return []
        lines = [f"block = tl.program_id(0){'.to(INDEX)' * wide}"]
        trips = [wrapped(self.size(span.trips)) for _, span in self.grid]
        numbers = []
        for axis in range(len(trips)):
            inner = wrapped(self.size(product(span.trips for _, span in self.grid[axis + 1 :])))
            numbers.append("block" + (f" // {inner}" if inner != "1" else "") + (f" % {trips[axis]}" if axis else ""))
        rows = self.grid[-2][1].trips if len(trips) > 1 else 1
        if any(each.product for each in self.computations) and not (isinstance(rows, int) and rows == 1):
            number = "block" if len(trips) == 2 else f"block % ({trips[-2]} * {trips[-1]})"
            numbers[-2:] = [name for name, _ in self.grid[-2:]]
            lines.append(f"{', '.join(numbers[-2:])} = patch({number}, {trips[-2]}, {trips[-1]})")
        for (name, (start, _, step)), number in zip(self.grid, numbers):
            text = number if step == 1 else f"{number} * {wrapped(self.size(step))}"
            text = text if start == 0 else f"{self.size(start)} + {text}"
            lines += [f"{name} = {text}"] * (text != name)
        return lines

    def finish(self) -> tuple[list[str], bool]:
        """The definition after its name, and whether it takes INDEX, the integer type of its addresses."""
        self._block_lines(False)  # the grid may mention sizes that the body does not
        largest = max((ix.bounds(product(buffer.shape))[1] for buffer in self.buffers), default=0)
        wide = max([largest, *(max(abs(atom.low), abs(atom.high)) for atom in self.sizes)]) >= _INT32_ROOM
        head = [f"{name} = tl.cast({name}, INDEX)" for name in self.sizes.values() if wide]
        # Restating a declared divisor lets Triton widen its loads.
        for atom, name in self.sizes.items():
            if (divisor := math.gcd(atom.divisor, 16)) > 1:
                head.append(f"{name} = {name} // {divisor} * {divisor}")
        head += self._block_lines(wide)
        body = self.top.body
        text = "\n".join(body)
        head += [f"{name} = {lanes}{'.to(INDEX)' * wide}" for name, lanes in self._lanes.values() if name in text]
        if wide:
            body = [piece for line in body for piece in self._widened(line)]
        parameters = [*sorted(self.buffers.values()), *self.sizes.values(), *["INDEX: tl.constexpr"] * wide]
        return [f"({', '.join(parameters)}):", *indented(head + body)], wide

    def _widened(self, line: str) -> list[str]:
        words = line.split()
        if words[0] != "for" or words[1] not in self._serial:
            return [line]
        margin = line[: line.index("for")]
        return [line.replace(words[1], f"{words[1]}_", 1), f"{margin}    {words[1]} = tl.cast({words[1]}_, INDEX)"]
