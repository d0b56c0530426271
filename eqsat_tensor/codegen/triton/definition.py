"""A written kernel's text, put together under its tuning: its parameters, how a block finds its tile, and its body."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from eqsat_tensor.codegen.triton.descriptors import Descriptor, TileBox, box_of
from eqsat_tensor.codegen.triton.kernel import KernelWriter, Touch, lane_count
from eqsat_tensor.codegen.triton.text import indented, listed, wrapped
from eqsat_tensor.cost.gpu_kernel import LOADS_AND_STORES
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ops.shapes import product

_INT32_ROOM = 2**30


class KernelText(NamedTuple):
    """`text` follows the kernel's name. If it `is_wide`, it takes INDEX, the integer type of its addresses."""

    text: str
    is_wide: bool
    descriptors: dict[Descriptor, str]
    blocks: Size


def boxes_of(kernel: KernelWriter) -> dict[Touch, TileBox]:
    """The operands and results of a kernel's products that a descriptor can move. The copy engine does not wait for
    ordinary stores, so it gets no buffer that is stored to and touched again."""
    if not kernel.multiplies:
        return {}
    stored = [touch.buffer for touch in kernel.touches if touch.role == "store"]
    found = {}
    for touch in kernel.touches:
        is_alone = touch.buffer not in stored or sum(each.buffer is touch.buffer for each in kernel.touches) == 1
        if touch.role != "load" and touch.is_plain and is_alone:
            found[touch] = box_of(touch.buffer, touch.place, touch.conditions, touch.lanes, kernel.sizes.__contains__)
    return {touch: box for touch, box in found.items() if box and (touch.role != "store" or box.can_store)}


def define(kernel: KernelWriter) -> KernelText:
    return _Definer(kernel).definition()


class _Definer:
    def __init__(self, kernel: KernelWriter) -> None:
        self.kernel, self.descriptors = kernel, dict[Descriptor, str]()
        self.total = kernel.size(kernel.blocks)
        for size in (size for _, span in kernel.grid for size in span):
            kernel.size(size)  # which makes a parameter of each symbol, also of those that the body lacks
        largest = max((ix.bounds(product(buffer.shape))[1] for buffer in kernel.buffers), default=0)
        self.is_wide = max([largest, *(max(abs(atom.low), abs(atom.high)) for atom in kernel.sizes)]) >= _INT32_ROOM
        self.widening = ".to(INDEX)" * self.is_wide

    def definition(self) -> KernelText:
        kernel, workers = self.kernel, self.kernel.tuning.persistent
        body = "\n".join(kernel.top.body)
        for touch, box in boxes_of(kernel).items() if kernel.tuning.descriptors else ():
            if touch.role != "store" or kernel.tuning.descriptors >= LOADS_AND_STORES:
                body = body.replace(touch.text, self._boxed(touch, box))
        lanes = [f"{name} = {text}{self.widening}" for name, text in kernel.lane_names.values() if name in body]
        work = [*self._tile(), *lanes, *(piece for line in body.splitlines() for piece in self._widened(line))]
        if kernel.grid and workers:
            turns = f"for turn in tl.range(tl.program_id(0), {self.total}, {workers}, flatten=True):"
            work = [turns, *indented([f"block = {'tl.cast(turn, INDEX)' if self.is_wide else 'turn'}", *work])]
        elif kernel.grid:
            work = [f"block = tl.program_id(0){self.widening}", *work]
        parameters = [*sorted(kernel.buffers.values()), *self.descriptors.values(), *kernel.sizes.values()]
        parameters += ["INDEX: tl.constexpr"] * self.is_wide
        text = "\n".join([f"({', '.join(parameters)}):", *indented([*self._sizes(), *work])])
        blocks = ix.minimum(kernel.blocks, workers) if workers else kernel.blocks
        return KernelText(text, self.is_wide, self.descriptors, blocks)

    def _sizes(self) -> Iterator[str]:
        """Restating a declared divisor lets Triton widen its loads."""
        for atom, name in self.kernel.sizes.items():
            if self.is_wide:
                yield f"{name} = tl.cast({name}, INDEX)"
            if (divisor := math.gcd(atom.divisor, 16)) > 1:
                yield f"{name} = {name} // {divisor} * {divisor}"

    def _tile(self) -> Iterator[str]:
        """The grid's variables, from the number of a block."""
        kernel, grid = self.kernel, self.kernel.grid
        trips, numbers = [wrapped(kernel.size(span.trips)) for _, span in grid], []
        for axis in range(len(grid)):
            inner = wrapped(kernel.size(product(span.trips for _, span in grid[axis + 1 :])))
            numbers.append("block" + (f" // {inner}" if inner != "1" else "") + (f" % {trips[axis]}" if axis else ""))
        if kernel.multiplies and len(grid) > 1 and kernel.tuning.band > 1:
            number = "block" if len(grid) == 2 else f"block % ({trips[-2]} * {trips[-1]})"
            numbers[-2:] = [name for name, _ in grid[-2:]]
            yield f"{', '.join(numbers[-2:])} = patch({number}, {trips[-2]}, {trips[-1]}, {kernel.tuning.band})"
        for (name, (start, _, step)), number, count in zip(grid, numbers, trips):
            if name in kernel.lengthening:  # the longest blocks go first, so that none is left running alone
                number = f"({count} - 1 - {number})"
            text = number if step == 1 else f"{number} * {wrapped(kernel.size(step))}"
            text = text if start == 0 else f"{kernel.size(start)} + {text}"
            if text != name:
                yield f"{name} = {text}"

    def _boxed(self, touch: Touch, box: TileBox) -> str:
        """What takes the place of a `tl.load` or a `tl.store`."""
        name = self.descriptors.setdefault(box.descriptor, f"tiles{len(self.descriptors)}_")
        with self.kernel.within(touch.region):
            texts = map(self.kernel.size, box.corner)
            corner = f"[{', '.join(f'tl.cast({text}, tl.int32)' if self.is_wide else text for text in texts)}]"
        block = box.descriptor.block
        if touch.role == "store":
            value = f"spread({touch.value}, {listed(map(lane_count, touch.lanes))})"
            return f"{name}.store({corner}, {value}{f'.reshape{block}' * (len(block) > 2)})"
        return f"{name}.load({corner}){f'.reshape{block[-2:]}' * (len(block) > 2)}{'.T' * box.turned}"

    def _widened(self, line: str) -> list[str]:
        words = line.split()
        if not self.is_wide or words[0] != "for" or words[1] not in self.kernel.serial:
            return [line]
        margin = line[: line.index("for")]
        return [line.replace(words[1], f"{words[1]}_", 1), f"{margin}    {words[1]} = tl.cast({words[1]}_, INDEX)"]
