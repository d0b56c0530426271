"""The values inside a kernel's loop. Vectors are written when something asks for them, into the region that their
scope names. Tensors are never built: they are read through views.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from eqsat_tensor.codegen.triton import scalars, views
from eqsat_tensor.codegen.triton.blocks import StructuredWriter, TritonBlock, aligned, filled, real_axes, static
from eqsat_tensor.codegen.triton.kernel import KernelRegion, KernelWriter, NotAKernel, lane_count, power_of_two
from eqsat_tensor.codegen.triton.scalars import TritonValue
from eqsat_tensor.codegen.triton.text import indented, listed
from eqsat_tensor.codegen.triton.views import VIEW_OPS, TorchView
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Index, Size
from eqsat_tensor.ir.scope import inside
from eqsat_tensor.ir.term import Term, remake
from eqsat_tensor.ir.types import FLOAT_BITS, flatten
from eqsat_tensor.ops.control import CARRIED, GET, IF, LOOP, carried_by, unbundle
from eqsat_tensor.ops.leaves import CONSTANT, INDEX_VALUE, TRUTH, scalar
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import CAST, COLLAPSE, EXPAND
from eqsat_tensor.ops.slices import EXTRACT, EXTRACT_SLICE, INSERT_SLICE, PAD
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.transfers import CREATE_MASK, READ, mask_of
from eqsat_tensor.programs.selections import Selector, selected_loop, vector_sizes


class VectorWriter(KernelWriter):
    def __init__(self, loop: Term, outside: Callable[[Term], TorchView], tf32: bool) -> None:
        super().__init__(outside, "elementwise")
        self.tf32, self.block_scope = tf32, loop.scope
        self._storing: list[Term] = []  # the carried values of the open serial loops that store
        self._cropped = False
        self.block_kinds: tuple[str, ...] = ("scalar", "vector")  # of the values that may be held in registers

    def _home(self, term: Term) -> KernelRegion | None:
        return next((region for region in reversed(self.region.chain) if region.scope is term.scope), None)

    # Tensors that are read

    def view(self, term: Term) -> TorchView:
        if (found := views.implicit(term)) is not None:
            return found
        home = self._home(term)
        if home is None:
            return self.outside(term)
        if term in home.values or (term.op is GET and term.args[0].op is CARRIED):
            held = self._held(term, home)
            if isinstance(held, TorchView):
                return held
        if term.op in VIEW_OPS and term.args[0].kind == "tensor":
            return views.derived(term, self.view(term.args[0]))
        if term.op is PAD and term.args[1].kind == "scalar":
            return _filling(self.view(term.args[0]), term.args[1]).padded(term.attrs.low, term.shape, term.args[1])
        raise NotAKernel(f"a tensor made by {term.op} is read inside the loop")

    def table(self, term: Term) -> TorchView:
        view = self.view(term.args[0]) if self._home(term) else self.outside(term)
        if view.guard is not True or view.version is not None:
            raise NotAKernel("a table is padded, or is written by the same loop")
        return view

    @staticmethod
    def _held(term: Term, home: KernelRegion) -> Any:
        return home.values[term] if term in home.values else home.values[term.args[0]][term.attrs.item]

    def _geometry(self, shape: Sequence[Size], axes: Sequence[int]) -> tuple[list[Size], tuple[Index, ...], Cond]:
        """Each lane's element, the lanes, and which of them are not just there to reach a power of two."""
        sizes = static(shape)
        lanes = self.lanes([power_of_two(sizes[axis]) for axis in axes])
        point: list[Size] = [lanes[axes.index(axis)] if axis in axes else 0 for axis in range(len(shape))]
        return point, lanes, ix.all_of(lane < sizes[axis] for lane, axis in zip(lanes, axes))

    def _load(self, view: TorchView, mask: TritonBlock | None = None) -> TritonBlock:
        if view.version is not None:
            if self._cropped:
                raise NotAKernel("a tensor is read that is only partly kept")
            if self._storing and view.version is not self._storing[-1]:
                raise NotAKernel("a tensor is read inside a loop that overwrites it")
            if self.region.scope and not self.region.scope.within(self.block_scope):
                raise NotAKernel("a tensor is read while other blocks overwrite it")
        varying = {atom.parts[0] for atom in ix.leaves(view.place) | ix.leaves(view.guard) if atom.kind == "dim"}
        axes = [axis for axis in real_axes(view.shape) if axis in varying or (mask and axis in mask.axes)]
        point, lanes, live = self._geometry(view.shape, axes)
        value, touch = self.load(view, point, lanes, live, mask and aligned(mask.value.text, mask.axes, axes))
        last = last_in_memory(view, axes)
        return TritonBlock(value, tuple(axes), ((touch, last),) if touch and last is not None else ())

    # Vectors and scalars

    def scalar(self, term: Term) -> TritonValue:
        if term.op in (CONSTANT, INDEX_VALUE, TRUTH) or self._home(term) is None:
            return super().scalar(term)
        return self.block(term).value

    def block(self, term: Term, zero_sign: bool = True) -> TritonBlock:
        if not zero_sign and term.op is READ and _is_zero(term.args[1]):
            # A load that fills with zeros can go straight to shared memory.
            term = remake(term, [term.args[0], scalar(0.0, term.dtype), *term.args[2:]])
        found = self._value(term)
        assert isinstance(found, TritonBlock)
        return found

    def _value(self, term: Term) -> TritonBlock | list[TritonBlock]:
        home = self._home(term)
        if term.op in (CONSTANT, INDEX_VALUE, TRUTH) and term.kind == "scalar":
            return TritonBlock(super().scalar(term))
        with self.within(home or self.top) as region:
            if term not in region.values:
                region.values[term] = self._compute(term) if home else self._load(self.view(term))
            found: TritonBlock | list[TritonBlock] = region.values[term]
            return found

    def _compute(self, term: Term) -> TritonBlock | list[TritonBlock]:
        op, args = term.op, term.args
        if any(type_.kind not in self.block_kinds or type_.dtype == "state" for type_ in flatten(term.type)):
            raise NotAKernel(f"{op} yields {term.type} where a block holds only vectors")
        if op is GET:
            items = self._value(args[0])
            assert isinstance(items, list)
            return items[term.attrs.item]  # type: ignore[no-any-return]
        if op is CREATE_MASK:
            return self._lanes_below(term)
        if (view := views.implicit(term)) is not None:
            return self._load(view)
        if op is ARITH:
            value = scalars.apply(term.attrs.name, term.attrs.option, [self.scalar(arg) for arg in args])
            return TritonBlock(TritonValue(self.assign("s", value.text), value.dtype))
        if op is READ:
            view = _filling(self.view(args[0]), args[1]).transferred(term.attrs, mask_of(term), args[1])
            mask = self._mask_block(term)
            return self._load(replace(view, filler=args[1]) if mask else view, mask)
        if op is EXTRACT and args[0].kind == "tensor":
            return self._load(views.derived(term, self.view(args[0])))
        if (sizes := vector_sizes(term)) is not None and selected_loop(term.attrs, sizes) is not None:
            with inside(term.scope):
                results = [self.block(result) for result in unbundle(Selector(term).results())]
            return results if term.kind == "tuple" else results[0]
        if op is STRUCTURED:
            results = StructuredWriter(self, term, lambda n, sign: self.block(args[n], sign), self.tf32).write()
            return results if term.kind == "tuple" else results[0]
        if op in (EXPAND, COLLAPSE, EXTRACT_SLICE, EXTRACT, CAST):
            return self._reshaped(term)
        if op is INSERT_SLICE and _sizes(args[0]) == _sizes(term):
            return self._renamed(args[0], term)
        if op in (LOOP, IF):
            results = self._carry(term) if op is LOOP else self._choose(term)
            return results if term.kind == "tuple" else results[0]
        raise NotAKernel(f"{op} on {term.type} has no counterpart on a block")

    def _lanes_below(self, mask: Term) -> TritonBlock:
        limits = [self.settled(limit) for limit in mask.attrs.limits]
        axes = [axis for axis in real_axes(mask.shape) if (limits[axis] >= mask.shape[axis]) is not True]
        point, lanes, _ = self._geometry(mask.shape, axes)
        conditions = self.needed(ix.all_of(at < limit for at, limit in zip(point, limits)))
        if not conditions:
            return TritonBlock(
                scalars.constant(scalar(conditions is not None, "i1"))._replace(meaning=conditions is not None)
            )
        text = self.mask(conditions) or ""
        if any(all(lane.atom not in each.leaves for each in conditions) for lane in lanes):
            text = f"spread({text}, {listed(map(lane_count, lanes))})"
        return TritonBlock(TritonValue(text, "i1", meaning=ix.all_of(conditions)), tuple(axes))

    def _mask_block(self, transfer: Term) -> TritonBlock | None:
        """A mask that is not a `create_mask`, over the vector's axes."""
        mask = mask_of(transfer)
        if mask is None or mask.op is CREATE_MASK:
            return None
        block = self.block(mask)
        return TritonBlock(block.value, tuple(transfer.attrs.spanned[axis] for axis in block.axes))

    def _reshaped(self, term: Term) -> TritonBlock:
        source = term.args[0]
        lengths = [[size for size in each.shape if size != 1] for each in (source, term)]
        if _sizes(source) == _sizes(term) and (term.op is CAST or lengths[0] == lengths[1]):
            return self._renamed(source, term)
        are_whole = all(isinstance(size, int) and size == power_of_two(size) for own in lengths for size in own)
        if term.op not in (EXPAND, COLLAPSE) or not are_whole:
            raise NotAKernel(f"{term.op} takes some lanes out of a vector")
        text = f"tl.reshape({self._full(source)}, {listed(_sizes(term))})"
        return TritonBlock(TritonValue(self.assign("v", text), term.dtype), real_axes(term.shape))

    def _renamed(self, source: Term, result: Term) -> TritonBlock:
        """The same lanes, among other axes of size 1."""
        block, axes = self.block(source), dict(zip(real_axes(source.shape), real_axes(result.shape)))
        return TritonBlock(block.value, tuple(axes[a] for a in block.axes), tuple((t, axes[a]) for t, a in block.loads))

    def _full(self, term: Term) -> str:
        block = self.block(term)
        return filled(block.value.text, block.axes, real_axes(term.shape), static(term.shape))

    def _variables(self, term: Term) -> tuple[list[str], list[TritonBlock]]:
        types = flatten(term.type)
        if len(types) != len(unbundle(term)):
            raise NotAKernel("results are nested")
        names = [self.names.fresh("total" if term.op is LOOP else "v", numbered=True) for _ in types]
        return names, [
            TritonBlock(TritonValue(name, type_.dtype), real_axes(type_.shape)) for name, type_ in zip(names, types)
        ]

    def _set(self, names: list[str], values: Term) -> None:
        texts = [self._full(value) for value in unbundle(values)]
        lines = self.region.lines
        if len(names) == 1 and lines and lines[-1].startswith(f"{texts[0]} = ") and self.region.loops:
            lines[-1] = names[0] + lines[-1].removeprefix(texts[0])
        else:
            lines.append(f"{', '.join(names)} = {', '.join(texts)}")

    def _carry(self, loop: Term) -> list[TritonBlock]:
        names, blocks = self._variables(loop)
        texts = [self._full(value) for value in unbundle(loop.args[0])]
        region, headers = self.open_loops(loop.attrs.scope.variables, loop.attrs.scope.ranges, in_grid=False)
        region.scope, region.values[carried_by(loop)] = loop.attrs.scope, blocks if loop.kind == "tuple" else blocks[0]
        with self.within(region):
            self._set(names, loop.args[1])
        self.region.lines += [f"{', '.join(names)} = {', '.join(texts)}", *self.nested(headers, region.body)]
        return blocks

    def _choose(self, term: Term) -> list[TritonBlock]:
        names, blocks = self._variables(term)
        lines = self._branches(term, lambda result: self._set(names, result))
        self.region.lines += lines
        return blocks

    def _branches(self, term: Term, write: Callable[[Term], None]) -> list[str]:
        lines = []
        for header, scope, result in zip(
            (f"if {self.condition(term.attrs.then.condition)}:", "else:"), term.attrs, term.args
        ):
            with self.within(KernelRegion(self.region, scope, condition=self.settled(scope.condition))) as region:
                write(result)
            lines += [header, *indented(region.body)]
        return lines


def _filling(view: TorchView, filler: Term) -> TorchView:
    if view.guard is not True and view.filler is not filler:
        raise NotAKernel("one load would need two fillers")
    return view


def _is_zero(term: Term) -> bool:
    return term.op is CONSTANT and term.dtype in FLOAT_BITS and float(term.attrs.value.array) == 0


def _sizes(term: Term) -> list[int]:
    return [size for size in static(term.shape) if size > 1]


def last_in_memory(view: TorchView, axes: Sequence[int]) -> int | None:
    strides = {atom.parts[0]: abs(factor) for atom, factor in ix.parts_of(view.place) if atom.kind == "dim"}
    return min(reversed(axes), key=lambda axis: strides.get(axis, 2**62), default=None)
