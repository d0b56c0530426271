"""What a target says about a device. Targets are plain data: frozen, hashable and picklable."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from eqsat_tensor.targets.dots import DOT_PRODUCTS, DotProduct

_VECTOR_FILES = {"avx512": (64, 32), "avx2": (32, 16), "neon": (16, 32), "sse": (16, 16)}
ISAS = tuple(_VECTOR_FILES)
VENDORS = ("nvidia", "amd", "intel")


@dataclass(frozen=True)
class Target:
    """A device to optimize for; `kind` is "generic", "cpu" or "gpu"."""

    name: str
    kind: ClassVar[str]


@dataclass(frozen=True)
class GenericTarget(Target):
    """No device: programs are only simplified."""

    name: str = "generic"
    kind: ClassVar[str] = "generic"


@dataclass(frozen=True)
class CpuTarget(Target):
    """Cache sizes are those that one core sees, and bandwidths are what one core draws."""

    name: str = "cpu"
    kind: ClassVar[str] = "cpu"
    isa: str = "avx2"
    threads: int = 1
    clock_ghz: float = 3.0
    fma_units: int = 2
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 16 << 20
    l2_bytes_per_cycle: float = 32.0
    l3_bytes_per_cycle: float = 16.0
    dram_bytes_per_cycle: float = 5.0
    extensions: tuple[str, ...] = ()  # those of another instruction set are ignored
    slow_masks: bool = False  # a masked load takes as long as twenty whole ones

    @property
    def vector_bytes(self) -> int:
        return _VECTOR_FILES[self.isa][0]

    @property
    def vector_registers(self) -> int:
        return _VECTOR_FILES[self.isa][1]

    @property
    def dot_products(self) -> list[DotProduct]:
        """Its dot-product instructions, the quickest first."""
        return [each for each in DOT_PRODUCTS if each.isa == self.isa and each.extension in (None, *self.extensions)]

    def native_shape(self, dtype: str) -> tuple[int, int, int] | None:
        """The M x N x K of the quickest dot-product instruction that takes this operand type."""
        terms = (each.terms for each in self.dot_products if each.takes(dtype, 0) or each.takes(dtype, 1))
        return next(((1, self.vector_bytes // 4, count) for count in terms), None)


@dataclass(frozen=True)
class MatrixUnit:
    """The matrix instructions for one operand type: their M x N x K shapes and the device's dense peak."""

    dtype: str
    tflops: float
    shapes: tuple[tuple[int, int, int], ...]


@dataclass(frozen=True)
class Calibration:
    """The constants of the GPU model that no data sheet gives. They can be fitted to measured times."""

    launch_us: float = 2.5  # from the launch to the end of a kernel that does nothing
    dispatch_us: float = 1.0  # the least time between launches that the host manages
    matrix_efficiency: float = 0.8  # the share of the matrix peak that can be sustained
    vector_efficiency: float = 0.9  # likewise for the scalar lanes
    dram_efficiency: float = 0.88
    l2_bytes_per_cycle: float = 32.0  # for each unit, when all of them draw at once
    unit_bytes_per_cycle: float = 56.0  # what one unit can draw alone
    l2_kept: float = 0.5  # the share of L2 that holds data for reuse
    latency_cycles: float = 600.0  # of a load from global memory
    step_cycles: float = 110.0  # barriers and bookkeeping in each step of a reduction
    block_cycles: float = 600.0  # starting and retiring a block
    overlap: float = 4.0  # p of the p-norm that joins times which overlap; infinity would be a roofline
    chain_exposed: float = field(default=0.5, repr=False)  # the share of the work between two products not hidden
    chain_cycles: float = field(default=2000.0, repr=False)  # filling and draining a block that chains products


@dataclass(frozen=True)
class GpuTarget(Target):
    """A unit is an SM, a CU or an Xe-core; a warp is a wavefront or a subgroup. Registers count 32 bits a lane."""

    kind: ClassVar[str] = "gpu"
    vendor: str
    architecture: str
    units: int
    clock_ghz: float
    warp_size: int
    fp32_lanes: int
    registers_per_unit: int
    registers_per_thread: int
    warps_per_unit: int
    shared_bytes_per_unit: int
    shared_bytes_per_block: int
    l2_bytes: int
    dram_gb_per_s: float
    blocks_per_unit: int = 32
    threads_per_block: int = 1024
    shared_bytes_per_cycle: int = 128
    fp64_ratio: float = 0.5
    async_copies: bool = True  # global memory reaches shared memory without passing through registers
    warp_group: int = 1  # warps that issue the widest matrix instruction together
    tf32: bool = False  # may f32 contractions round their operands to TF32?
    matrix: tuple[MatrixUnit, ...] = field(default=(), repr=False)
    calibration: Calibration = field(default=Calibration(), repr=False)
    description: str = field(default="", repr=False, compare=False)
    measured: str = field(default="", repr=False, compare=False)  # the measurements that the model was held against
    sources: tuple[str, ...] = field(default=(), repr=False, compare=False)
    descriptors: bool = False  # a copy engine moves tiles that tensor descriptors describe

    def matrix_unit(self, dtype: str) -> MatrixUnit | None:
        """The matrix instructions that may multiply operands of this type, if there are any."""
        wanted = ("tf32", "f32") if dtype == "f32" and self.tf32 else (dtype,)
        return next((unit for name in wanted for unit in self.matrix if unit.dtype == name), None)

    def native_shape(self, dtype: str) -> tuple[int, int, int] | None:
        """The M x N x K of the preferred matrix instruction for this operand type."""
        unit = self.matrix_unit(dtype)
        return unit.shapes[0] if unit else None
