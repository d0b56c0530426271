"""The cost of terms on a GPU: the launches that the back end would make for them, each priced by `gpu.price`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from eqsat_tensor.codegen.triton import views
from eqsat_tensor.codegen.triton.describing import Describer
from eqsat_tensor.codegen.triton.host import Held, HostWriter
from eqsat_tensor.codegen.triton.text import Names
from eqsat_tensor.codegen.triton.views import VIEW_OPS, TorchBuffer
from eqsat_tensor.cost.frame import TYPICAL_SIZE, Estimate, Frame, contiguous
from eqsat_tensor.cost.gpu import Price, price
from eqsat_tensor.cost.gpu_kernel import GpuKernel
from eqsat_tensor.cost.work import arithmetic, bytes_moved
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import DYNAMIC, Tuple, element_bytes, is_static
from eqsat_tensor.ops.control import LOOP, TUPLE
from eqsat_tensor.ops.kernels import CALL
from eqsat_tensor.ops.leaves import CONSTANT, INPUT
from eqsat_tensor.ops.lookups import is_table, table_parts
from eqsat_tensor.ops.packing import PACK
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import CONCAT
from eqsat_tensor.ops.slices import INSERT, INSERT_SLICE, PAD
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.transfers import READ, WRITE
from eqsat_tensor.targets import GpuTarget

LAUNCHING = (STRUCTURED, PAD, PACK, CONCAT, INSERT_SLICE, INSERT, READ, WRITE, ARITH)
_RELUCTANCE = 2  # empty launches' times that one more launch must save, since Python takes longer still to make it
_MOST_NOTES = 12
_TABLE_AXIS = 4096  # a table's type does not hold its sizes
_LONGEST_TRACED = 1000


class PricedLaunch(NamedTuple):
    """`kind` says what the kernel does, and `times` how often the launcher's loops and branches reach it."""

    kind: str
    term: Term
    kernel: GpuKernel
    times: float
    price: Price

    @property
    def seconds(self) -> float:
        return self.times * self.price.seconds if self.times else 0.0

    def explain(self) -> list[str]:
        kernel = self.kernel
        shape = f"{kernel.blocks} blocks of {kernel.warps} warps"
        if kernel.product:
            tile = f"{kernel.product.m}x{kernel.product.n}x{kernel.product.k}"
            shape += f", tile {tile}, {kernel.steps} steps in {kernel.stages} stages"
            shape += ", through descriptors" * bool(kernel.descriptors)
            shape += f", taken in turn by {kernel.persistent}" * bool(kernel.persistent)
        elif kernel.steps > 1:
            shape += f", {kernel.steps} steps"
        head = f"{self.kind} kernel for {self.term.type}: {shape}{f', {self.times:g} times' * (self.times != 1)}"
        return [head, *(f"  {line}" for line in self.price.explain().splitlines())]


class Recorder(HostWriter):
    """Takes whatever it has not computed to be in memory already, and passes over the ops that the back end declines.

    With `alone`, it looks at one op and does not know who else uses the operands: those not given may be overwritten.
    """

    def __init__(self, root: Term, frame: Frame, target: GpuTarget, alone: bool = False) -> None:
        self.top, self.frame, self.alone = root, frame, alone
        self.passed: list[Term] = []
        super().__init__(root, Names(), target, quiet=True)
        self.frames[0].scope = root.scope

    def count_uses(self, root: Term, enter: Callable[[Term], bool] | None = None) -> None:
        super().count_uses(root, lambda term: not self.alone or term is root or term.scope.depth > root.scope.depth)

    def owned(self, term: Term) -> bool:
        if not self.alone or term.scope.depth > self.top.scope.depth:
            return super().owned(term) or (self.frame.kernel is not None and term.op is INPUT)
        while term.op in VIEW_OPS:
            term = term.args[0]
        return term.op not in (INPUT, CONSTANT)

    def held(self, term: Term) -> Held:
        chain = []
        while not any(term in frame.values for frame in self.frames) and term.op in VIEW_OPS:
            chain.append(term)
            term = term.args[0]
        found = next((frame.values[term] for frame in reversed(self.frames) if term in frame.values), None)
        if found is None:
            found = self.frames[0].values[term] = (term.kind != "tuple" and views.implicit(term)) or self._given(term)
        for link in reversed(chain):
            found = views.derived(link, found)
        return found

    def op(self, term: Term) -> Held:
        try:
            return self._given(term) if term.op is INPUT else super().op(term)
        except UnsupportedError:
            self.passed.append(term)
            return _in_memory(term.type)

    def _given(self, term: Term) -> Held:
        found = _in_memory(term.type)
        if term.op is INPUT and term.kind == "tensor" and is_static(term.shape):
            strides = self.frame.view(term).strides
            if strides != contiguous(term.shape):  # type: ignore[arg-type]
                place = sum(ix.dim(axis) * stride for axis, stride in enumerate(strides) if term.shape[axis] != 1)
                return views.TorchView(found.source, term.shape, term.dtype, place)
        return found

    def priced(self) -> list[PricedLaunch]:
        found = []
        for launch in self.launches:
            kernel = Describer(launch.kernel, self.frame, self.target.descriptors).describe()
            times = self.frame.runs(launch.scope)
            found.append(PricedLaunch(launch.kernel.kind, launch.term, kernel, times, price(kernel, self.target)))
        return found


def _in_memory(type_: Any) -> Held:
    if isinstance(type_, Tuple):
        return [_in_memory(item) for item in type_.items]
    if is_table(type_.dtype):
        rank, dtype = table_parts(type_.dtype)
        return views.whole(TorchBuffer("given", dtype, (_TABLE_AXIS,) * rank))
    return views.whole(
        TorchBuffer("given", type_.dtype, tuple(TYPICAL_SIZE if s is DYNAMIC else s for s in type_.shape))
    )


class GpuModel:
    name, unit = "full", "s"

    def __init__(self, target: GpuTarget) -> None:
        self.target = target
        self.reluctance = _RELUCTANCE * target.calibration.launch_us * 1e-6
        self._nodes: dict[Any, float] = {}
        self._plans: dict[Any, Estimate] = {}

    def record(self, root: Term, frame: Frame) -> Recorder:
        host = Recorder(root, frame, self.target)
        host.region(root)
        for result in root.args if root.op is TUPLE else [root]:
            # A program returns whole tensors of its own; a kernel's result may stay a view.
            if result.kind == "tensor" and frame.kernel is None:
                try:
                    host.contiguous(host.view(result), host.owned(result))
                except UnsupportedError:
                    continue
        return host

    def launches(self, root: Term, frame: Frame | None = None) -> list[PricedLaunch]:
        return self.record(root, frame or Frame().enter(root)).priced()

    def estimate(self, root: Term, frame: Frame) -> Estimate:
        if frame.kernel is None:
            terms = list(walk([root]))
            if len(terms) > _LONGEST_TRACED and not any(term.regions for term in terms):  # op by op, most of them alike
                return Estimate(sum(self.node(term, frame) for term in terms))
            return self._estimate(root, frame)
        if (root, frame.kernel) not in self._plans:  # a GPU's kernels call no others, so their price never changes
            self._plans[root, frame.kernel] = self._estimate(root, frame)
        return self._plans[root, frame.kernel]

    def _estimate(self, root: Term, frame: Frame) -> Estimate:
        host = self.record(root, frame)
        launches, parts = host.priced(), Counter[str]()
        for launch in launches:
            parts[launch.price.bottleneck] += launch.seconds  # type: ignore[assignment]
        for term in host.passed:
            parts["kernels" if term.op is CALL else "other ops"] += self.node(term, frame)  # type: ignore[assignment]
        shown = sorted(range(len(launches)), key=lambda number: -launches[number].seconds)[:_MOST_NOTES]
        notes = [line for number in sorted(shown) for line in launches[number].explain()]
        notes += [f"and {len(launches) - len(shown)} shorter launches"] * (len(launches) > len(shown))
        return Estimate(
            sum(parts.values()),
            {name: cost for name, cost in parts.items() if cost},
            notes,
            self.reluctance * sum(each.times for each in launches),
        )

    def _roofline(self, term: Term, frame: Frame) -> float:
        gpu, constants = self.target, self.target.calibration
        rate = gpu.units * gpu.fp32_lanes * gpu.clock_ghz * 2e9
        if term.op is STRUCTURED and term.attrs.maps.reductions and term.attrs.maps.inputs > 1:
            unit = gpu.matrix_unit(max((arg.dtype for arg in term.args[:2]), key=element_bytes))
            rate = unit.tflops * 0.7e12 if unit else rate
        bandwidth = gpu.dram_gb_per_s * 1e9 * constants.dram_efficiency
        return max(arithmetic(term, frame) / rate, bytes_moved(term, frame) / bandwidth)

    def node(self, term: Term, frame: Frame) -> float:
        runs = frame.runs(term.scope)
        if not runs:
            return 0.0
        if term.op is CALL:
            return runs * frame.callee(term.attrs.kernel).cost if frame.callee else 0.0
        in_grid = any(scope.kind == "forall" for scope in term.scope.chain)
        if term.op is LOOP:
            return runs * self.target.calibration.launch_us * 1e-6 * (term.attrs.scope.kind == "forall" and not in_grid)
        on_tensors = term.op in (STRUCTURED, PACK, CONCAT) and term.args[-1].kind == "tensor"
        if term.op not in LAUNCHING or (term.scope.depth and not on_tensors and (in_grid or term.kind != "tensor")):
            return runs * self._roofline(term, frame)
        key = (term.op, term.attrs, *((arg.type, arg.op, arg.attrs if arg.op in VIEW_OPS else 0) for arg in term.args))
        if key not in self._nodes:
            host = Recorder(term, frame, self.target, alone=True)
            host.op(term)
            self._nodes[key] = sum(launch.price.seconds for launch in host.priced())
        return runs * self._nodes[key]

    def ideal_node(self, term: Term, frame: Frame) -> float:
        if term.op is not STRUCTURED or term.args[-1].kind != "tensor":
            return self.node(term, frame)
        if term.kind != "tuple" and views.implicit(term):
            return 0.0
        return frame.runs(term.scope) * (self.target.calibration.launch_us * 1e-6 + self._roofline(term, frame))
