"""A lookup as a masked load. A kernel cannot raise, so any index that is out of range gives 0."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsat_tensor.codegen.triton import scalars
from eqsat_tensor.codegen.triton.kernel import KernelWriter, Touch, atom_of
from eqsat_tensor.codegen.triton.scalars import TritonValue
from eqsat_tensor.codegen.triton.text import wrapped
from eqsat_tensor.codegen.triton.views import TorchBuffer, TorchView, at
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.addressing import paces
from eqsat_tensor.ops.leaves import scalar
from eqsat_tensor.ops.lookups import WRAPPED, Lookup
from eqsat_tensor.ops.structured import Maps

# For the cost model, how far apart the indices of neighbouring lanes are taken to be. No two then share a sector.
_SCATTER = 8


class TableReader:
    """For one structured op. `view` gives an operand that is a table, and `position` says where a loop's lanes are."""

    def __init__(
        self,
        kernel: KernelWriter,
        maps: Maps,
        view: Callable[[int], TorchView],
        position: Callable[[int], Size],
        lanes: Sequence[Index],
    ) -> None:
        self.kernel, self.maps, self.view, self.position, self.lanes = kernel, maps, view, position, lanes

    def _named(self, index: TritonValue, mode: str, size: Size) -> Index:
        kernel = self.kernel
        name = kernel.assign("at", index.text)
        if mode == WRAPPED:
            name = kernel.assign("at", f"tl.where({name} < 0, {name} + {wrapped(kernel.size(size))}, {name})")
        symbol = ix.symbol(f"\x7f{name}")
        kernel.region.atoms[atom_of(symbol)] = name
        return symbol

    def __call__(self, step: Term[Lookup], indices: Sequence[TritonValue]) -> TritonValue:
        kernel, view = self.kernel, self.view(step.args[0].attrs.operand)
        point = list(map(self._named, indices, step.attrs.modes, view.shape))
        names = [kernel.size(index) for index in point]
        # As in `KernelWriter.mask`, a bare comparison of scalars would not do for Triton's interpreter.
        tests = (f"({name} >= 0) & ({name} < {wrapped(kernel.size(size))})" for name, size in zip(names, view.shape))
        inside = kernel.assign("inside", " & ".join(f"tl.where({test}, True, False)" for test in tests))
        if not isinstance(view.source, TorchBuffer):
            value, zero = kernel.load(view, point, ())[0], scalars.constant(scalar(0, view.dtype))
            return TritonValue(f"tl.where({inside}, {value.text}, {zero.text})", view.dtype)
        address, place = kernel.address(view, point, (), stores=False)
        address += "".join(f" + 0 * {name}" for name, index in zip(names, point) if index.atom not in ix.leaves(place))
        self._record(step, view, view.source)
        return TritonValue(kernel.assign("x", f"tl.load({address}, mask={inside}, other=0)"), view.dtype)

    def _record(self, step: Term, view: TorchView, buffer: TorchBuffer) -> None:
        typical: list[Size] = [0] * len(view.shape)
        for loop in range(self.maps.rank):
            for axis, pace in enumerate(paces(self.maps, step, loop)):
                typical[axis] += self.position(loop) * (_SCATTER if pace is None else pace)
        place = self.kernel.settled(at(view.place, typical))
        self.kernel.touches.append(Touch("load", buffer, place, [], tuple(self.lanes), self.kernel.region))
