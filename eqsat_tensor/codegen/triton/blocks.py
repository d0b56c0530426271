"""The structured op on vectors: elementwise work, transposes, reductions and `tl.dot`."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from eqsat_tensor.codegen.triton import scalars
from eqsat_tensor.codegen.triton.kernel import Computation, KernelWriter, NotAKernel, Touch, power_of_two
from eqsat_tensor.codegen.triton.lookups import TableReader
from eqsat_tensor.codegen.triton.scalars import TritonValue
from eqsat_tensor.codegen.triton.text import listed, wrapped
from eqsat_tensor.codegen.triton.views import greatest
from eqsat_tensor.cost.gpu_kernel import Product
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import BITS, HALF_FLOATS, UNSIGNED_BITS, element_bytes, limits
from eqsat_tensor.ops.body import ELEMENT, POSITION, Body
from eqsat_tensor.ops.lookups import is_table
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.structured import STRUCTURED, extents

_MAX_LANES = 2**20  # Triton's limit
_REDUCERS = {"addf": "tl.sum", "addi": "tl.sum", "maximumf": "maximum_along", "maxnumf": "tl.max", "minnumf": "tl.min"}
_REDUCERS |= {"maxsi": "tl.max", "minsi": "tl.min", "maxui": "tl.max", "minui": "tl.min", "minimumf": "minimum_along"}
# Operand type: the accumulator that `tl.dot` gives, and its least depth.
DOTS = {"f16": ("f32", 16), "bf16": ("f32", 16), "f32": ("f32", 16), "f64": ("f64", 16), "i8": ("i32", 32)}


class TritonBlock(NamedTuple):
    """A vector. The Triton tensor has only `axes`, those along which it varies, each rounded up to a power of two.

    `loads` tells, for each load that fed it, which axis was the last in memory.
    """

    value: TritonValue
    axes: tuple[int, ...] = ()
    loads: tuple[tuple[Touch, int], ...] = ()


def may_reorder(body: Body, combiner: str) -> bool:
    """May a block reduce with this in any order, and does Triton have a reduction for it?"""
    if combiner.endswith("si" if body.dtypes[-1] in UNSIGNED_BITS else "ui"):  # Triton orders by the type's own sign
        return False
    return combiner in _REDUCERS and "i1" not in body.dtypes[-1:] and (body.relaxed or combiner != "addf")


def static(shape: Sequence[Size]) -> list[int]:
    """A block is as long as a tile can be."""
    sizes = [size for size in map(greatest, shape) if isinstance(size, int) and size > 0]
    if len(sizes) < len(shape) or math.prod(map(power_of_two, sizes)) > _MAX_LANES:
        raise NotAKernel(f"a block cannot have the shape {list(shape)}")
    return sizes


def real_axes(shape: Sequence[Size]) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(static(shape)) if size > 1)


def aligned(text: str, have: Sequence[int], want: Sequence[int]) -> str:
    """A tensor over the axes `have`, with those put in the order of `want` and the rest of `want` left to broadcast."""
    order = [have.index(axis) for axis in want if axis in have]
    if order != sorted(order):
        text = f"tl.permute({text}, {listed(order)})"
    if have and len(have) < len(want):
        text = f"{wrapped(text)}[{', '.join(':' if axis in have else 'None' for axis in want)}]"
    return text


def filled(text: str, have: Sequence[int], want: Sequence[int], sizes: Sequence[int]) -> str:
    """As `aligned`, and broadcast."""
    text = aligned(text, have, want)
    if len(have) == len(want):
        return text
    shape = listed(power_of_two(sizes[axis]) for axis in want)
    if splat := re.fullmatch(r"tl\.full\(\(\), ([^ ]+), (tl\.\w+)\)", text):
        return f"tl.zeros({shape}, {splat[2]})" if splat[1] == "0.0" else f"tl.full({shape}, {splat[1]}, {splat[2]})"
    return f"spread({text}, {shape})"


class StructuredWriter:
    """One structured op. `operand(number, zero_sign)` gives its operands; with `zero_sign` false, -0.0 may be 0.0."""

    def __init__(
        self, kernel: KernelWriter, term: Term, operand: Callable[[int, bool], TritonBlock], tf32: bool
    ) -> None:
        self.kernel, self.operand, self.tf32 = kernel, operand, tf32
        self.maps, self.body, self.origin = term.attrs
        self.args = term.args
        if not self.maps.projections:
            raise NotAKernel("a vector op has a window or a diagonal")
        self.extents = extents(term)
        self.sizes = [static([size])[0] for size in self.extents]
        if any(
            greatest(self.args[n].shape[axis]) != size
            for size, own in zip(self.sizes, self.maps.users)
            for n, axis in own
        ):
            raise NotAKernel("the operands of an op have different bounds on one size")
        self.parallel = [loop for loop in self.maps.dims[-1] if self.sizes[loop] > 1]
        self.reduced = [loop for loop in self.maps.reductions if self.sizes[loop] > 1]
        self.zero_sign = True

    def write(self) -> list[TritonBlock]:
        results, combiners = self.body.results, self.body.combiners
        if not self.reduced:
            blocks = self._pointwise(results, self.parallel)
        elif combiners and all(may_reorder(self.body, name) for name, _ in combiners):
            blocks = [self._combined(number, *combiner) for number, combiner in enumerate(combiners)]
        else:
            blocks = self._in_order()
        return [self._as_result(block, self.maps.inputs + number) for number, block in enumerate(blocks)]

    def _over_loops(self, number: int) -> TritonBlock:
        """An operand, with its axes named by the op's loops."""
        block, dims = self.operand(number, self.zero_sign), self.maps.dims[number]
        return TritonBlock(block.value, tuple(dims[a] for a in block.axes), tuple((t, dims[a]) for t, a in block.loads))

    def _as_result(self, block: TritonBlock, number: int) -> TritonBlock:
        dims = self.maps.dims[number]
        order = [loop for loop in dims if loop in block.axes]
        text = aligned(block.value.text, block.axes, order)
        value = (
            block.value
            if block.value.constant is not None
            else TritonValue(self.kernel.assign("v", text), block.value.dtype, meaning=block.value.meaning)
        )
        lanes = math.prod(power_of_two(self.sizes[loop]) for loop in order)
        self.kernel.largest_bytes = max(self.kernel.largest_bytes, lanes * max(4, element_bytes(value.dtype)))
        loads = tuple((touch, dims.index(loop)) for touch, loop in block.loads if loop in dims)
        return TritonBlock(value, tuple(map(dims.index, order)), loads)

    def _loops_of(self, roots: Sequence[Term]) -> set[int]:
        steps = [step for step in walk(roots) if not is_table(step.dtype)]
        loops = {step.attrs.loop for step in steps if step.op is POSITION and self.sizes[step.attrs.loop] > 1}
        return loops.union(*(self._over_loops(step.attrs.operand).axes for step in steps if step.op is ELEMENT))

    def _pointwise(
        self,
        roots: Sequence[Term],
        order: Sequence[int],
        given: dict[int, TritonBlock] | None = None,
        counters: dict[int, Size] | None = None,
    ) -> list[TritonBlock]:
        """Terms of the body over those loops of `order` that they vary along; with `given` operands, over all."""
        varying = self._loops_of(roots) if given is None else set(order)
        loops = [loop for loop in order if loop in varying]
        shape = [power_of_two(self.sizes[loop]) for loop in loops]
        static(shape)
        loads: list[tuple[Touch, int]] = []

        def element(number: int) -> TritonValue:
            block = given[number] if given and number in given else self._over_loops(number)
            loads.extend(block.loads)
            return block.value._replace(text=aligned(block.value.text, block.axes, loops))

        def position(loop: int) -> Size:
            counter = self.kernel.lanes(shape)[loops.index(loop)] if loop in loops else (counters or {}).get(loop, 0)
            start: Size = self.origin[loop]
            return start + counter

        lanes = self.kernel.lanes(shape) if self.body.lookups else ()
        tables = TableReader(self.kernel, self.maps, lambda n: self.kernel.table(self.args[n]), position, lanes)
        values = self.kernel.compute(self.body, roots, element, position, tables, shape)
        if given is None and len(values) == 1 and values[0].constant is not None:
            return [TritonBlock(values[0])]
        # An op that ignores an operand, such as a comparison that is always true, may give fewer axes than were found.
        short = len(roots) > 1 or given is not None or any(_ignores_operands(step) for step in walk(roots))
        short |= any(_is(step, "select") and step not in roots for step in walk(roots)) and self._has_constants()
        if short and loops:
            values = [TritonValue(f"spread({value.text}, {listed(shape)})", value.dtype) for value in values]
        return [TritonBlock(value, tuple(loops), tuple(dict.fromkeys(loads))) for value in values]

    def _has_constants(self) -> bool:
        """A choice between equal constants is folded, and so forgets the axes of its condition."""
        selects = [step for step in self.body.operations if _is(step, "select")]
        return any(not self._loops_of(step.args[1:]) for step in selects)

    def _combined(self, result: int, name: str, value: Term) -> TritonBlock:
        if name in ("addf", "addi") and (block := self._dot(self.maps.inputs + result, value)) is not None:
            return block
        kernel, dtype = self.kernel, value.dtype
        [terms] = self._pointwise([value], self.parallel + self.reduced)
        kept = [loop for loop in terms.axes if loop in self.parallel]
        loops, text = kept + self.reduced, scalars.wide(terms.value)
        shape = [power_of_two(self.sizes[loop]) for loop in loops]
        text = filled(text, terms.axes, loops, self.sizes)
        inside = ix.all_of(
            lane < self.extents[loop] for lane, loop in zip(kernel.lanes(shape), loops) if loop not in kept
        )
        if inside is not True:
            text = f"tl.where({kernel.condition(inside)}, {text}, {_neutral(name, dtype)})"
        for axis in reversed(range(len(kept), len(loops))):
            text = f"{_REDUCERS[name]}({text}, {axis})"
        if dtype in ("i8", "i16", "u8", "u16"):  # Triton reduces these in 32 bits
            text = f"{text}.to({scalars.triton_type(dtype)})"
        lanes = math.prod(shape)
        kernel.largest_bytes = max(kernel.largest_bytes, lanes * max(4, element_bytes(dtype)))
        kernel.computations.append(Computation(kernel.region, lanes, reductions=math.prod(shape[: len(kept)])))
        results, adjacent = math.prod(shape[: len(kept)]), any(loop in self.reduced for _, loop in terms.loads)
        kernel.reduction = max(kernel.reduction or (0, 0, False), (results, lanes // results, adjacent))
        start = self._over_loops(self.maps.inputs + result)
        axes = [loop for loop in self.parallel if loop in kept or loop in start.axes]
        computed = "f32" if dtype in HALF_FLOATS else dtype
        first = TritonValue(aligned(scalars.wide(start.value), start.axes, axes), computed, start.value.bare)
        total = scalars.apply(name, "", [first, TritonValue(aligned(text, kept, axes), computed)])
        return TritonBlock(scalars.narrow(total.text, dtype), tuple(axes))

    def _dot(self, output: int, value: Term) -> TritonBlock | None:
        multiplied = value.args[0] if _is(value, "extf") else value
        if not _is(multiplied, "mulf", "muli"):
            return None
        sides = list(multiplied.args)
        if all(_is(side, "extf", "extsi") for side in sides) and len({side.args[0].dtype for side in sides}) == 1:
            sides = [side.args[0] for side in sides]
        dtype, total = sides[0].dtype, "f32" if value.dtype in HALF_FLOATS else value.dtype
        depth = math.prod(self.sizes[loop] for loop in self.reduced)
        if dtype not in DOTS or DOTS[dtype][0] != total or power_of_two(depth) < DOTS[dtype][1]:
            return None
        self.zero_sign = False
        left, right = (self._loops_of([side]) for side in sides)
        if self.parallel and self.parallel[-1] in left - right:
            sides, left, right = sides[::-1], right, left
        batch, rows, columns = (
            [x for x in self.parallel if x in s] for s in (left & right, left - right, right - left)
        )
        if not (rows and columns and set(self.reduced) <= left & right):
            return None
        order = batch + rows + columns
        if len(order) < len(self.parallel):
            return None
        b, m, n, k = (self._lanes(loops) for loops in (batch, rows, columns, self.reduced))
        front = [b] * bool(batch)
        first = self._factor(sides[0], "left", batch + rows + self.reduced, [*front, m, k])
        second = self._factor(sides[1], "right", batch + self.reduced + columns, [*front, k, n])
        start, shape = self._over_loops(output), [power_of_two(self.sizes[loop]) for loop in order]
        text = _reshaped(filled(scalars.wide(start.value), start.axes, order, self.sizes), shape, [*front, m, n])
        options = {"f32": f', input_precision="{"tf32" if self.tf32 else "ieee"}"', "i8": ", out_dtype=tl.int32"}
        options["f64"] = ', input_precision="ieee", out_dtype=tl.float64'
        text = f"{'dot_bf16' if dtype == 'bf16' else 'tl.dot'}({first}, {second}, {text}{options.get(dtype, '')})"
        self.kernel.computations.append(
            Computation(self.kernel.region, product=Product(m, n, k, dtype, b, is_fed=self._is_fed(sides[0])))
        )
        return TritonBlock(scalars.narrow(_reshaped(text, [*front, m, n], shape), value.dtype), tuple(order))

    def _is_fed(self, side: Term) -> bool:
        """Whether a factor is made in registers from another product."""
        operands = [self.args[step.attrs.operand] for step in walk([side]) if step.op is ELEMENT]
        made = walk(operands, lambda term: term.op is STRUCTURED and term.scope.depth > 0)
        return any(term.op is STRUCTURED and term.attrs.maps.reductions and term.attrs.maps.inputs > 1 for term in made)

    def _lanes(self, loops: Sequence[int]) -> int:
        return math.prod(power_of_two(self.sizes[loop]) for loop in loops)

    def _factor(self, side: Term, role: str, loops: list[int], matrix: list[int]) -> str:
        [block] = self._pointwise([side], loops)
        text, shape = block.value.text, [power_of_two(self.sizes[loop]) for loop in loops]
        if block.loads:
            largest = max((touch for touch, _ in block.loads), key=lambda touch: len(touch.lanes))
            largest.role = "left" if role == "left" else "right"
        lanes = zip(self.kernel.lanes(shape), loops)
        inside = ix.all_of(lane < self.extents[loop] for lane, loop in lanes if loop in self.reduced)
        if inside is not True:
            text = self.kernel.assign("t", text)
            text = f"tl.where({self.kernel.condition(inside)}, {text}, tl.zeros_like({text}))"
        return _reshaped(text, shape, matrix)

    def _in_order(self) -> list[TritonBlock]:
        """One step of the reduction at a time, as the interpreter does it. Each picks its lanes out of the operands."""
        kernel, outputs = self.kernel, range(self.maps.inputs, len(self.maps.maps))
        used = (number for number in sorted(self.body.used) if not is_table(self.body.dtypes[number]))
        inputs = {number: self._over_loops(number) for number in used if number not in outputs}
        given, names = {}, [kernel.names.fresh("total", numbered=True) for _ in outputs]
        for number, name in zip(outputs, names):
            start = self._over_loops(number)
            kernel.region.lines.append(f"{name} = {filled(start.value.text, start.axes, self.parallel, self.sizes)}")
            given[number] = TritonBlock(TritonValue(name, start.value.dtype), tuple(self.parallel))
        counters = [ix.symbol(f"\x7f{names[0]}_{loop}", 0, self.sizes[loop] - 1) for loop in self.reduced]
        region, headers = kernel.open_loops(counters, [Range(0, self.extents[loop]) for loop in self.reduced], False)
        with kernel.within(region):
            for number, block in inputs.items():
                given[number] = self._picked(block, dict(zip(self.reduced, counters)))
            results = self._pointwise(self.body.results, self.parallel, given, dict(zip(self.reduced, counters)))
            region.lines.append(f"{', '.join(names)} = {', '.join(result.value.text for result in results)}")
        kernel.region.lines += kernel.nested(headers, region.body)
        return [given[number] for number in outputs]

    def _picked(self, block: TritonBlock, where: dict[int, ix.Index]) -> TritonBlock:
        axes = [axis for axis, loop in enumerate(block.axes) if loop in where]
        if not axes:
            return block
        dtype, shape = block.value.dtype, [power_of_two(self.sizes[loop]) for loop in block.axes]
        chosen = ix.all_of(self.kernel.lanes(shape)[axis] == where[block.axes[axis]] for axis in axes)
        bits = f"tl.int{BITS[dtype]}"
        text = f"{wrapped(block.value.text)}.to({bits}, bitcast=True).to(tl.int{max(32, BITS[dtype])})"
        text = f"tl.where({self.kernel.condition(chosen)}, {text}, 0)"
        for axis in reversed(axes):
            text = f"tl.sum({text}, {axis})"
        self.kernel.computations.append(Computation(self.kernel.region, 2 * math.prod(shape), reductions=1))
        name = self.kernel.assign("t", f"{text}.to({bits}).to({scalars.triton_type(dtype)}, bitcast=True)")
        return TritonBlock(TritonValue(name, dtype), tuple(loop for loop in block.axes if loop not in where))


def _is(term: Term, *names: str) -> bool:
    return term.op is ARITH and term.attrs.name in names


def _ignores_operands(step: Term) -> bool:
    return _is(step, "cmpf") and step.attrs.option in ("true", "false")


def _reshaped(text: str, old: list[int], new: list[int]) -> str:
    return text if old == new else f"tl.reshape({text}, {listed(new)})"


def _neutral(name: str, dtype: str) -> str:
    if name in ("maxsi", "minsi", "maxui", "minui"):
        return f"tl.full((), {limits(dtype)[name.startswith('min')]}, {scalars.triton_type(dtype)})"
    values = {"addf": "0.0", "addi": "0", "maximumf": 'float("-inf")', "minimumf": 'float("inf")'}
    return values.get(name, 'float("nan")')
