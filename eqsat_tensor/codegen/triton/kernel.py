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

from eqsat_tensor.codegen.triton import masks, scalars
from eqsat_tensor.codegen.triton.scalars import TritonValue
from eqsat_tensor.codegen.triton.text import IndexText, Names, indented, listed, split, wrapped
from eqsat_tensor.codegen.triton.tuning import Tuning
from eqsat_tensor.codegen.triton.views import TorchBuffer, TorchView, at, is_converted_size
from eqsat_tensor.cost.gpu_kernel import Product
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
_WORTH_A_BRANCH = 2048  # lanes of a select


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
    def is_repeated(self) -> bool:
        """Whether it lies in a loop that each block steps through."""
        return any(region.loops and not region.in_grid for region in self.chain)

    @property
    def body(self) -> list[str]:
        return self.lines + self.stores


@dataclass(eq=False)
class Touch:
    """A load or a store of one block of lanes. `text` is the call, and `value` what it stores.

    One that `is_plain` has no mask but its conditions, and loads zeros where they fail.
    """

    role: Literal["left", "right", "load", "store"]
    buffer: TorchBuffer
    place: Size
    conditions: list[Condition]
    lanes: tuple[Index, ...]
    region: KernelRegion
    text: str = ""
    is_plain: bool = False
    value: str = ""
    transposed: bool = False


class Computation(NamedTuple):
    region: KernelRegion
    simple: float = 0.0
    special: float = 0.0
    reductions: int = 0  # results that are each combined from many lanes
    product: Product | None = None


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
        self.names = Names(["block", "turn"])
        self.top = self.region = KernelRegion(None)
        self.buffers: dict[TorchBuffer, str] = {}
        self.sizes: dict[Atom, str] = {}
        self.grid: list[tuple[str, Range]] = []
        self.tuning = Tuning()
        self.touches: list[Touch] = []
        self.computations: list[Computation] = []
        self.definitions: dict[Atom, Size] = {}
        self.largest_bytes = 0
        self.is_coarse = False  # whether all that it stores are 16-bit floats
        self.reduction: tuple[int, int, bool] | None = None  # results, lanes for each, and if those are adjacent
        self.lane_names: dict[Atom, tuple[str, str]] = {}
        self.serial: list[str] = []
        self.lengthening: set[str] = set()  # the grid's variables with which a serial loop grows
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
        if atom in self.lane_names:
            return self.lane_names[atom][0]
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

    def needed(self, condition: Cond) -> list[Condition] | None:
        """The parts of a condition that the loops around it leave open; None if it never holds."""
        parts = split(self.settled(condition))
        known = (
            list(masks.margins(item for region in self.region.chain for item in region.loops.items())) if parts else []
        )
        return parts and [part for part in parts if not masks.is_implied(part, known)]

    def lanes(self, shape: Sequence[int]) -> tuple[Index, ...]:
        """Each lane's position along every axis of a block, whose sizes are powers of two."""
        found = []
        for axis, size in enumerate(shape):
            lane = ix.symbol(f"\x7flane{axis}/{len(shape)}:{size}", 0, size - 1)
            if lane.atom not in self.lane_names:
                stem = "lane" if len(shape) == 1 else "row" if axis == 0 else "column" if len(shape) == 2 else "axis"
                spread = f"[{', '.join(':' if other == axis else 'None' for other in range(len(shape)))}]"
                name = self.names.fresh(f"{stem}{size}")
                self.lane_names[atom_of(lane)] = (name, f"tl.arange(0, {size}){spread * (len(shape) > 1)}")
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
                self.serial.append(name)
                ends = ix.leaves(span.stop) - ix.leaves(span.start)
                self.lengthening |= {str(r.atoms[a]) for r in region.chain if r.in_grid for a in ends & r.loops.keys()}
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
            size = self.settled(term.attrs.value)
            return TritonValue(f"tl.cast({wide.size(size)}, tl.int64)", "index", meaning=size)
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
            if each.leaves & self.lane_names.keys()
            else f"tl.where({self.condition(each)}, True, False)"
            for each in conditions
        ]
        parts += [extra] if extra else []
        return " & ".join(map(wrapped, parts)) if len(parts) > 1 else parts[0] if parts else None

    def load(
        self, view: TorchView, point: Sequence[Size], lanes: Sequence[Index], live: Cond = True, mask: str | None = None
    ) -> tuple[TritonValue, Touch | None]:
        """The view's elements at `point`. Lanes that are not `live` or are masked hold its filler, or anything."""
        conditions = self.needed(ix.all_of([at(view.guard, point), live]))
        guard, shape = self.mask(conditions, mask), listed(map(lane_count, lanes))
        if not isinstance(view.source, TorchBuffer):
            value = self.scalar(view.source) if view.source is not None else None
            value = value or TritonValue(f"tl.full((), 0, tl.int32).to({scalars.triton_type(view.dtype)})", view.dtype)
            if guard and view.filler is not None:
                value = TritonValue(f"tl.where({guard}, {value.text}, {self.scalar(view.filler).text})", view.dtype)
            return TritonValue(f"spread({value.text}, {shape})", view.dtype) if lanes else value, None
        address, place = self.address(view, point, lanes, stores=False)
        filler = self.scalar(view.filler) if guard and view.filler is not None else None
        other = "0" if filler is None else filler.bare if filler.bare and view.dtype != "f64" else filler.text
        text = f"tl.load({address}{f', mask={guard}, other={other}' if guard else ''})"
        is_plain = conditions is not None and mask is None and other in ("0", "0.0", "tl.full((), 0, tl.int8)")
        self.touches.append(
            Touch("load", view.source, place, conditions or [], tuple(lanes), self.region, text, is_plain)
        )
        return TritonValue(self.assign("x", text), view.dtype), self.touches[-1]

    def store(
        self,
        view: TorchView,
        point: Sequence[Size],
        lanes: Sequence[Index],
        text: str,
        live: Cond,
        mask: str | None = None,
    ) -> Touch | None:
        conditions = self.needed(ix.all_of([at(view.guard, point), live]))
        if conditions is None:
            return None
        assert isinstance(view.source, TorchBuffer)
        (address, place), guard = self.address(view, point, lanes, stores=True), self.mask(conditions, mask)
        self.region.stores.append(call := f"tl.store({address}, {text}{f', mask={guard}' if guard else ''})")
        self.touches.append(
            Touch("store", view.source, place, conditions, tuple(lanes), self.region, call, not mask, text)
        )
        return self.touches[-1]

    def compute(
        self,
        body: Body,
        roots: Sequence[Term],
        element: Callable[[int], TritonValue],
        position: Callable[[int], Size],
        look_up: Callable[[Term, Sequence[TritonValue]], TritonValue],
        shape: Sequence[int],
    ) -> list[TritonValue]:
        """Some terms of a scalar body, for all lanes of a block at once."""
        steps = [step for step in walk(roots) if not is_table(step.dtype)]
        uses = Counter([*(arg for step in steps for arg in step.args), *roots])
        values: dict[Term, TritonValue] = {}
        simple = special = 0
        for step in steps:
            if step.op is ELEMENT:
                value = element(step.attrs.operand)
            elif step.op is POSITION:
                place = position(step.attrs.loop)
                value = TritonValue(f"tl.cast({self.size(place)}, tl.int64)", "index", meaning=place)
            elif step.op is LOOKUP:
                value = look_up(step, [values[arg] for arg in step.args[1:]])
            elif step.op is ARITH and step.attrs.name == "select" and (masked := self._masked(step, values, shape)):
                value = masked
            elif step.op is ARITH:
                name, args = (
                    ("fma", body.fma_operands(step)) if step in body.multiply_adds else (step.attrs.name, step.args)
                )
                name = scalars.name_of(name, step.dtype, self.is_coarse)
                value = scalars.apply(name, step.attrs.option, [values[arg] for arg in args])
                value = value._replace(meaning=masks.meaning_of(step, [values[arg] for arg in step.args]))
                simple, special = (a + b for a, b in zip((simple, special), scalars.work_of(step, self.is_coarse)))
            else:
                value = scalars.constant(step)._replace(meaning=masks.meaning_of(step, ()))
            if value.constant is None and (uses[step] > 1 or len(value.text) > _INLINE_COLUMNS) and step not in roots:
                value = TritonValue(self.assign("t", value.text), value.dtype, meaning=value.meaning)
            values[step] = value
        self.computations.append(Computation(self.region, simple * math.prod(shape), special * math.prod(shape)))
        return [values[root] for root in roots]

    def _masked(self, select: Term, values: dict[Term, TritonValue], shape: Sequence[int]) -> TritonValue | None:
        """Most steps between two products have no lane to mask. One test of the block's corner then spares them all."""
        mask, kept, filler = (values[arg] for arg in select.args)
        if (
            mask.meaning is None
            or not (self.multiplies and self.region.is_repeated)
            or math.prod(shape) < _WORTH_A_BRANCH
        ):
            return None
        for truth, passed in ((mask.meaning, kept), (ix.negate(mask.meaning), filler)):  # type: ignore[arg-type]
            parts = self.needed(truth)  # type: ignore[arg-type]
            if passed.constant is None and parts is not None and (whole := masks.in_every_lane(parts)) is not False:
                name = self.assign("m", f"spread({passed.text}, {listed(shape)})")
                sides = (name, filler.text) if passed is kept else (kept.text, name)
                if whole is not True:
                    choice = f"{name} = tl.where({mask.text}, {', '.join(sides)})"
                    self.region.lines += self.nested([f"if {self.condition(ix.negate(whole))}:"], [choice])
                return TritonValue(name, select.dtype)
        return None

    # The whole

    @property
    def blocks(self) -> Size:
        return product(span.trips for _, span in self.grid)

    @property
    def multiplies(self) -> bool:
        return any(each.product for each in self.computations)
