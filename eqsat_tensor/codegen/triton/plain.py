"""Plain kernels for what was left unlowered: each lane computes one element, in the interpreter's order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsat_tensor.codegen.triton import scalars
from eqsat_tensor.codegen.triton.kernel import KernelWriter, power_of_two
from eqsat_tensor.codegen.triton.lookups import TableReader
from eqsat_tensor.codegen.triton.scalars import TritonValue
from eqsat_tensor.codegen.triton.text import listed
from eqsat_tensor.codegen.triton.tuning import Tuning
from eqsat_tensor.codegen.triton.views import TorchView, at, unflat
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import HALF_FLOATS
from eqsat_tensor.ops.shapes import product
from eqsat_tensor.ops.structured import Structured

_LANES = 1024


class PlainWriter(KernelWriter):
    """A block takes some rows of the last axis, or a piece of one. All other axes are numbered as rows."""

    def __init__(
        self, outside: Callable[[Term], TorchView], kind: str, shape: Sequence[Size], lanes: int = _LANES
    ) -> None:
        super().__init__(outside, kind)
        last = max((axis for axis, size in enumerate(shape) if size != 1), default=len(shape))
        extents = [product(shape[:last]), product(shape[last:])]
        columns = power_of_two(int(min(ix.bounds(extents[1])[1], lanes if extents[0] == 1 else 256)))
        tile = [power_of_two(int(min(ix.bounds(extents[0])[1], max(1, lanes // columns)))), columns]
        starts = [
            ix.symbol(f"\x7fstart{axis}", 0, (extent - 1) // size * size if isinstance(extent, int) else None, size)
            for axis, (extent, size) in enumerate(zip(extents, tile))
        ]
        self.region, _ = self.open_loops(starts, [Range(0, *pair) for pair in zip(extents, tile)], in_grid=True)
        self.block = self.lanes([size for size in tile if size > 1])
        offsets = iter(self.block)
        row, column = (start + (next(offsets) if size > 1 else 0) for start, size in zip(starts, tile))
        self.live: Cond = ix.all_of([row < extents[0], column < extents[1]])
        indices = [self.variable("j", index) for index in unflat(row, shape[:last])]
        self.point = [*indices, column, *[0] * len(shape)][: len(shape)]
        self.count = tile[0] * tile[1]
        self.tuning = Tuning(warps=max(1, min(4, self.count // 64)))

    def read(self, view: TorchView, point: Sequence[Size], mask: str | None = None) -> TritonValue:
        if isinstance(view.source, Term) and view.guard is True:
            return self.scalar(view.source)
        return self.load(view, point, self.block, self.live, mask)[0]

    def close(self) -> PlainWriter:
        self.top.stores, self.region = self.region.body, self.top
        return self


def copy_kernel(
    outside: Callable[[Term], TorchView], source: TorchView, place: TorchView, mask: TorchView | None = None
) -> KernelWriter:
    kernel = PlainWriter(outside, "copy", place.shape)
    kernel.live = ix.all_of([kernel.live, at(place.guard, kernel.point)])
    chosen = kernel.read(mask, kernel.point).text if mask else None
    kernel.store(place, kernel.point, kernel.block, kernel.read(source, kernel.point, chosen).text, kernel.live, chosen)
    return kernel.close()


def scalar_kernel(outside: Callable[[Term], TorchView], term: Term[Arith], place: TorchView) -> KernelWriter:
    kernel = PlainWriter(outside, "scalar", ())
    value = scalars.apply(term.attrs.name, term.attrs.option, [kernel.scalar(arg) for arg in term.args])
    kernel.store(place, (), (), value.text, True)
    return kernel.close()


def structured_kernel(
    outside: Callable[[Term], TorchView],
    attrs: Structured,
    sizes: Sequence[Size],
    operands: Sequence[TorchView],
    results: Sequence[TorchView],
) -> KernelWriter:
    maps, body, origin = attrs
    order = [loop for loop in maps.dims[-1] if loop is not None]
    kernel = PlainWriter(outside, "plain", [sizes[loop] for loop in order], 128 if maps.reductions else _LANES)
    counters = dict(zip(order, kernel.point))
    steps = [ix.symbol(f"\x7fstep{loop}") for loop in maps.reductions]
    counters |= dict(zip(maps.reductions, steps))
    point = [counters[loop] for loop in range(maps.rank)]

    def where(operand: int) -> list[Size]:
        return [at(result, point) for result in maps.maps[operand]]

    totals: dict[int, TritonValue] = {}

    def element(operand: int) -> TritonValue:
        return totals[operand] if operand in totals else kernel.read(operands[operand], where(operand))

    def position(loop: int) -> Size:
        return origin[loop] + point[loop]

    def compute(roots: Sequence[Term]) -> list[TritonValue]:
        tables = TableReader(kernel, maps, operands.__getitem__, position, kernel.block)
        return kernel.compute(body, roots, element, position, tables, [kernel.count])

    outputs = range(maps.inputs, len(operands))
    if not maps.reductions:
        values = compute(body.results)
    else:
        combiners = body.combiners if body.relaxed else None  # these may keep 16-bit totals in f32
        shape = listed(int(lane.high) + 1 for lane in kernel.block)

        def full(text: str) -> str:
            return f"spread({text}, {shape})" if kernel.block else text

        for operand in outputs:
            start = element(operand)
            start = TritonValue(scalars.wide(start), "f32") if combiners and start.dtype in HALF_FLOATS else start
            totals[operand] = TritonValue(kernel.names.fresh("total", numbered=True), start.dtype)
            kernel.region.lines.append(f"{totals[operand].text} = {full(start.text)}")
        region, headers = kernel.open_loops(steps, [Range(0, sizes[loop]) for loop in maps.reductions], in_grid=False)
        with kernel.within(region):
            updates = compute([value for _, value in combiners] if combiners else body.results)
            if combiners:
                updates = [
                    scalars.apply(name, "", [total, TritonValue(scalars.wide(update), total.dtype)])
                    for (name, _), total, update in zip(combiners, totals.values(), updates)
                ]
            names = ", ".join(total.text for total in totals.values())
            region.lines.append(f"{names} = {', '.join(full(update.text) for update in updates)}")
        kernel.region.lines += kernel.nested(headers, region.body)
        values = [
            total if total.dtype == result.dtype else scalars.narrow(total.text, result.dtype)
            for total, result in zip(totals.values(), results)
        ]
    for operand, result, value in zip(outputs, results, values):
        kernel.store(result, where(operand), kernel.block, value.text, kernel.live)
    return kernel.close()
