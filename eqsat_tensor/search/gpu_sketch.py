"""Describes a launch from its e-nodes: about what `Describer` would say of it, without building a term."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, Literal, NamedTuple

from eqsat_tensor.codegen.triton.blocks import DOTS
from eqsat_tensor.codegen.triton.kernel import power_of_two
from eqsat_tensor.codegen.triton.scalars import work_of
from eqsat_tensor.codegen.triton.tuning import Tuning
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.cost.gpu_kernel import BOX_ALIGNMENT, ElementWork, GpuKernel, Product, TileAccess, alignment_of
from eqsat_tensor.cost.gpu_products import summarize
from eqsat_tensor.egraph.schedules.block_roles import factors_of, keeps_order
from eqsat_tensor.egraph.schedules.members import LoopNode, Member, OpNode, Param
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import HALF_FLOATS, element_bytes
from eqsat_tensor.ops.addressing import row_loop, varying_loops
from eqsat_tensor.ops.body import Body
from eqsat_tensor.ops.control import TUPLE
from eqsat_tensor.ops.slices import EXTRACT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED, Maps
from eqsat_tensor.ops.transfers import READ, WRITE
from eqsat_tensor.rules.reductions import parts_loop
from eqsat_tensor.search.kernels import Terms

AccessKind = Literal["left", "right", "load", "store"]
_WORD = 4  # bytes of a register
_TYPICAL = Frame()


class MemoryTensor(NamedTuple):
    """A tensor in memory: the bytes that a launch uses, a divisor of its rows' length, and its different tiles."""

    bytes: float
    pitch: int
    tiles: int = 1


class Place(NamedTuple):
    """Where a term runs. A parameter without a source is in registers. `lengths` are a partial tile's mean and most."""

    sources: Mapping[Any, MemoryTensor | None] = {}
    lengths: Mapping[Size, tuple[float, float]] = {}
    blocks: int = 1
    runs: float = 1.0  # in one block
    is_serial: bool = False
    result: MemoryTensor | None = None


@cache
def _operations(body: Body, is_coarse: bool) -> tuple[float, float]:
    simple, special = (sum(each) for each in zip((1, 0), *(work_of(step, is_coarse) for step in body.operations)))
    return simple, special


def _lanes(size: Size) -> int:
    return power_of_two(size if isinstance(size, int) else int(ix.bounds(size)[1]))


def _source(terms: Terms, eclass: int, place: Place, chosen: Mapping[int, Member]) -> MemoryTensor | None:
    member = chosen.get(eclass) or terms.parameter(eclass)
    if type(member) is Param and member.name in place.sources:
        return place.sources[member.name]
    if type(member) is OpNode and member.op is EXTRACT_SLICE:
        return _source(terms, member.children[0], place, chosen)
    type_: Any = terms.schedules.types[eclass]
    if (member is not None and type(member) is not Param) or getattr(type_, "kind", "") != "tensor":
        return None
    return _whole(type_.shape, type_.dtype)


def _whole(shape: tuple[Size, ...], dtype: str) -> MemoryTensor:
    return MemoryTensor(
        math.prod(map(_TYPICAL.count, shape)) * element_bytes(dtype), ix.divisor(shape[-1]) if shape else 1
    )


def entered(terms: Terms, loop: LoopNode, number: int, place: Place, chosen: Mapping[int, Member]) -> Place:
    """The place of one of a loop's bodies. Of its operands, those that the block computes are among the `chosen`."""
    trips, cut = int(terms.trips(loop)[number]), loop.bodies[number][0]
    extent, step = max(1, terms.typical.count(loop.extent)), terms.typical.count(loop.step)
    covered = extent if loop.kind != "Peel" else extent % step if number else trips * step
    lengths = {**place.lengths, cut: (covered / max(1, trips), min(covered, step))}
    sources = {bind.name: _source(terms, bind.operand, place, chosen) for bind in loop.binds}
    result = place.result or next(sources[bind.name] for bind in loop.binds if bind.result)
    if loop.kind == "Skip":
        return place._replace(sources=sources, result=result)
    if loop.order == "for":
        is_serial = place.is_serial or (loop.extent <= step) is not True
        return Place(sources, lengths, place.blocks, place.runs * trips, is_serial, result)

    def part(whole: MemoryTensor | None) -> MemoryTensor | None:
        return whole and MemoryTensor(whole.bytes * covered / extent, whole.pitch, whole.tiles * trips)

    sources |= {bind.name: part(sources[bind.name]) for bind in loop.binds if bind.axis >= 0}
    return Place(sources, lengths, place.blocks * trips, result=part(result))


class Sketch:
    """One block's loads, stores and arithmetic, given the e-node of each of its classes."""

    def __init__(self, terms: Terms, chosen: Mapping[int, Member]) -> None:
        self.terms, self.chosen = terms, chosen
        writes = (each for each in chosen.values() if type(each) is OpNode and each.op is WRITE)
        self.is_coarse = any(each.fields[1][0].dtype in HALF_FLOATS for each in writes)
        self.tile: list[Size] = []  # the loops of the largest op
        self._accesses: list[tuple[TileAccess, Place]] = []
        self._work: list[tuple[tuple[float, float, float], Place]] = []
        self._products: list[tuple[Product, Place]] = []
        self._places: list[Place] = []  # of the innermost serial loops' bodies
        self._loaded: list[MemoryTensor] = []
        self._largest = 0
        self.is_split = False  # it makes partial products, which another launch must add

    def add(self, eclass: int, place: Place, seen: set[int], use: AccessKind = "load", turned: bool = False) -> None:
        """`seen` holds the classes that are computed in this place already."""
        member = self.chosen.get(eclass)
        if eclass in seen or member is None or type(member) is Param:
            return
        seen.add(eclass)
        if type(member) is LoopNode:
            for bind in member.binds:
                self.add(bind.operand, place, seen)
            for number, (_, body) in enumerate(member.bodies):
                inner, before = entered(self.terms, member, number, place, self.chosen), len(self._places)
                self.add(body, inner, set(), use)
                self._places += [inner] * (inner.is_serial and len(self._places) == before)
        elif type(member) is OpNode and member.op is STRUCTURED:
            self._compute(member, place, seen)
        elif type(member) is OpNode:
            if member.op is READ or (member.op is WRITE and use == "store"):
                self._transfer(member, place, use, turned)
            for child in member.children:
                self.add(child, place, seen, use if member.op is TUPLE else "load")

    def _transfer(self, member: OpNode, place: Place, use: AccessKind, turned: bool) -> None:
        (attrs, types), at = member.fields, int(member.op is WRITE)
        source = place.result if at else _source(self.terms, member.children[0], place, self.chosen)
        size = element_bytes(types[at].dtype)
        if source is None and use != "store":
            return
        source, lanes = source or _whole(attrs.shape, types[at].dtype), list(map(_lanes, attrs.shape))
        lengths = (
            (each, each) if isinstance(each, int) else place.lengths.get(each) or (_TYPICAL.count(each),) * 2
            for each in attrs.shape
        )
        elements, run = math.prod(lanes), lanes[-1] if lanes else 1
        filled, fullest = (math.prod(each) / elements for each in zip((1, 1), *lengths))
        access = TileAccess(
            use,
            elements,
            size,
            run,
            footprint=source.bytes,
            alignment=alignment_of(source.pitch * size, run * size),
            sharers=max(1, place.blocks // max(1, source.tiles)),
            filled=filled,
            fullest=fullest,
            masked=filled < 1,
            boxed=use != "load" and source.pitch * size % BOX_ALIGNMENT == 0,
            reread=use != "store" and any(source is earlier for earlier in self._loaded),
            transposed=turned and use == "load" and sorted([1, 1, *lanes])[-2] > 1,
        )
        self._loaded.append(source)
        self._accesses.append((access, place))

    def _compute(self, member: OpNode, place: Place, seen: set[int]) -> None:
        attrs, types = member.fields
        maps, factors, uses = attrs.maps, factors_of(attrs.maps), dict[int, AccessKind]()
        sizes = [types[operand].shape[axis] for (operand, axis), *_ in maps.users]
        lanes = list(map(_lanes, sizes))
        count, depth = math.prod(lanes), math.prod(lanes[loop] for loop in maps.reductions)
        if count > math.prod(map(_lanes, self.tile)):
            self.tile = sizes
        if factors is not None and not keeps_order(attrs) and (dtype := types[factors.left].dtype) in DOTS:
            m, n = (math.prod(lanes[loop] for loop in loops) for loops in (factors.rows, factors.columns))
            if min(m, n) > 1 and depth >= DOTS[dtype][1]:
                is_fed = self._is_multiplied(member.children[factors.left])
                self._products.append((Product(m, n, depth, dtype, count // (m * n * depth), is_fed=is_fed), place))
                self.is_split |= parts_loop(maps) is not None
                uses = {factors.left: "left", factors.right: "right"}
        if not uses:
            simple, special = _operations(attrs.body, self.is_coarse)
            spreads = not any(maps.maps[: maps.inputs])
            self._work += [((simple * count, special * count, count // depth * (depth > 1)), place)] * (not spreads)
            self._largest = max(self._largest, count)
        for lookup in attrs.body.lookups:
            self._look_up(maps, lookup, lanes, place)
        for number, (child, dims) in enumerate(zip(member.children, maps.dims)):
            turned = not maps.reductions and len(dims) > 1 and dims[-1] != maps.dims[-1][-1]
            self.add(child, place, seen, uses.get(number, "load"), turned)

    def _is_multiplied(self, eclass: int) -> bool:
        """Whether the block makes a class from a product of its own."""
        pending = [eclass]
        for member in map(self.chosen.get, pending):
            if type(member) is OpNode and member.op is STRUCTURED and factors_of(member.fields[0].maps):
                return True
            pending += [child for child in getattr(member, "children", ()) if child not in pending]
        return False

    def _look_up(self, maps: Maps, lookup: Term, lanes: list[int], place: Place) -> None:
        """No two indices are taken to be equal."""
        size, row = element_bytes(lookup.dtype), row_loop(maps, lookup)
        elements, run = math.prod(lanes[loop] for loop in varying_loops(maps, lookup)), 1 if row is None else lanes[row]
        footprint, alignment = elements * size * place.blocks * place.runs, alignment_of(run * size)
        self._accesses.append((TileAccess("load", elements, size, run, footprint, alignment=alignment), place))

    def kernel(self, blocks: int) -> GpuKernel:
        summary = summarize([(each, place.runs, id(place)) for each, place in self._products])
        product, steps = summary.main, summary.steps if summary.main else round(sum(each.runs for each in self._places))
        home = next((place for _, place in self._products if id(place) == summary.home), None)

        def rate(place: Place) -> float:
            return place.runs / max(1, steps) if place.is_serial or place is home else place.runs

        def work(each_step: bool) -> ElementWork:
            counts = [[n * rate(at) for n in each] for each, at in self._work if at.is_serial == each_step]
            return ElementWork(*map(sum, zip(*counts)))

        accesses = tuple(
            replace(
                access,
                role=access.role if place is home or access.role == "store" else "load",
                each_step=place.is_serial or (place is home and access.role in ("left", "right")),
                rate=rate(place),
            )
            for access, place in self._accesses
        )
        return GpuKernel(
            blocks,
            4,
            accesses,
            steps,
            product=product,
            step_work=work(True),
            block_work=work(False),
            live_bytes=summary.held_bytes if product else _WORD * self._largest,
            chained=summary.chained,
            band=Tuning().band,
        )
