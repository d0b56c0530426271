"""The public GPU timings of ../shared/gpu-timings as kernel descriptions, split into parts to fit and to test."""

import csv
import json
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from eqsat_tensor.cost.gpu_fit import Measurement
from eqsat_tensor.cost.gpu_kernel import ElementWork, GpuKernel, Product, TileAccess, attention_kernel, matmul_kernel
from eqsat_tensor.targets import GpuTarget, target

CARDS = Path(__file__).with_name("gpu_cards.json")  # fitted constants of the cards that are not shipped targets

# The vendor library's choice is not recorded, so the model takes its favourite of the usual tiles: (m, n, k), warps.
_LARGE = [((256, 128, 64), 8), ((128, 256, 64), 8), ((128, 128, 64), 4), ((128, 64, 64), 4), ((64, 128, 64), 4)]
_SMALL = [((64, 64, 64), 4), ((64, 32, 64), 4), ((32, 64, 64), 4), ((16, 64, 64), 4)]
LIBRARY_TILES = {
    "sm_80": [*_LARGE, ((128, 128, 32), 4), ((64, 64, 64), 4), ((32, 32, 128), 4), ((16, 16, 128), 1)],
    "sm_90": [*_LARGE, ((192, 128, 64), 12), ((128, 192, 64), 8), *_SMALL],
    "bmg": [((m, n, 32), max(4, m * n // 2048)) for m, n in [(256, 256), (128, 256), (128, 128), (64, 128), (32, 128)]]
    + [((16, 64, 64), 4), ((8, 64, 64), 4)],
}
FLASH_TILES = {"sm_80": ((64, 128), 4), "sm_90": ((128, 128), 8)}  # queries and keys, warps


@dataclass(frozen=True)
class Study:
    """One card in one data set. `key` of a row decides whether it may be fitted to."""

    dataset: str
    card: str
    target: GpuTarget
    rows: list

    @property
    def chip(self):
        return self.card.split(" PCIe")[0]

    def fits(self, row):
        return zlib.crc32(repr(row["key"]).encode()) % 5 == 0

    def part(self, fitting, count=None):
        """Rows of the fifth that is for fitting, or of the rest, in a fixed pseudo-random order."""
        rows = [row for row in self.rows if self.fits(row) == fitting]
        return sorted(rows, key=lambda row: zlib.crc32(repr(sorted(row.items())).encode()))[:count]

    def measurement(self, row):
        return Measurement(DESCRIBE[self.dataset](row, self.target), row["ms"] / 1e3)

    def roofline(self, row):
        """Seconds at 75% of the peak rate or 85% of the bandwidth, plus 3 us."""
        gpu = self.target
        if self.dataset == "bf16-attention":  # half of two products, and each tensor moved once
            tokens = row["length"] * row["width"]
            work, elements = 2 * row["heads"] * row["length"] * tokens, 2 * (row["heads"] + row["kv_heads"]) * tokens
        else:
            m, n, k = row["m"], row["n"], row["k"]
            work, elements = 2 * m * n * k, m * k + k * n + m * n
        if self.dataset.startswith("bf16"):
            size, peak = 2, gpu.matrix_unit("bf16").tflops * 1e12
        else:
            size, peak = 4, 2e9 * gpu.units * gpu.fp32_lanes * gpu.clock_ghz
        return row.get("batch", 1) * max(work / (0.75 * peak), size * elements / (0.85e9 * gpu.dram_gb_per_s)) + 3e-6


def library_kernels(row, gpu):
    shape, candidates = (row["m"], row["n"], row["k"]), []
    m, n, k = shape
    for tile, warps in LIBRARY_TILES[gpu.architecture]:
        stages = max(3, min(6, gpu.shared_bytes_per_block // (2 * tile[2] * (tile[0] + tile[1]))))
        for split in (1, 2, 4, 8, 16, 32):
            blocks = -(-m // tile[0]) * -(-n // tile[1]) * split
            if split > 1 and (blocks > 2 * gpu.units or k < 4 * split * tile[2]):
                break
            total = (summation(m * n, split),) if split > 1 else ()
            for depth in {3, stages} if split == 1 else {stages}:
                kernel = matmul_kernel(shape, tile, "bf16", warps, depth, split=split, right_transposed=True)
                left, right, store = kernel.accesses
                left, store = replace(left, cached=True), replace(store, cached=True)  # calls are timed in a loop
                if gpu.warp_group > 1 and right.sharers > 1:  # Hopper's kernels run in clusters of two
                    right = replace(right, multicast=2)
                candidates.append((replace(kernel, accesses=(left, right, store), hand_scheduled=True), *total))
    return tuple(candidates)


def flash_attention(row, gpu):
    """FlashAttention's own tiles for heads of 128, after the launch that writes keys and values to the cache."""
    (tile, warps), heads, group = FLASH_TILES[gpu.architecture], row["heads"], row["heads"] // row["kv_heads"]
    if row["length"] < (tile[0] if gpu.warp_group > 1 else 2):  # a group's few queries share a tile
        group = -(-group * row["length"] // tile[0])
        heads = row["kv_heads"] * group
    shape = row["batch"], heads, row["length"], row["width"]
    kernel = attention_kernel(shape, tile, "bf16", warps, 2, causal=True, group=group)
    tokens, elements = row["batch"] * row["length"], 2 * row["kv_heads"] * row["width"]
    load = TileAccess("load", elements, 2, row["width"], 2 * tokens * elements)
    caching = GpuKernel(tokens, min(16, elements // 64), (load, replace(load, role="store")))
    return ((caching, replace(kernel, hand_scheduled=True)),)


def summation(elements, parts):
    """The kernel that adds the partial sums of a split product."""
    load = TileAccess("load", 256 * parts, 4, 256, 4 * elements * parts, cached=True)
    return GpuKernel(
        -(-elements // 256),
        4,
        (load, TileAccess("store", 256, 2, 256, 2 * elements)),
        block_work=ElementWork(256 * parts),
    )


def recorded_kernel(row, gpu):
    """cuBLAS's f32 kernels: a recorded tile and block size, eight steps of k at a time, double-buffered."""
    m, n, threads = row["m"], row["n"], row["threads"]
    tile_n, tile_m = row["tile_0"], row["tile_1"]
    along_m = (-(-m // tile_n), -(-n // tile_m)) == (row["grid_x"], row["grid_y"])
    if along_m and (-(-n // tile_n), -(-m // tile_m)) != (row["grid_x"], row["grid_y"]):
        tile_m, tile_n = tile_n, tile_m
    split = max(1, row["grid_z"] // row["batch"])
    # A tile too small to give each thread 8 x 4 results is "sliced": groups of threads take turns along k.
    slices = max(1, 32 * threads // (tile_m * tile_n)) if threads == 256 else 1
    kernel = matmul_kernel(
        (m, n, row["k"]), (tile_m, tile_n, 8 * slices), "f32", threads // 32, 3, batch=row["batch"], split=split
    )
    product = Product(tile_m, tile_n * slices, 8, "f32", threads=(tile_m // 8, threads // (tile_m // 8)))
    kernel = replace(kernel, product=product, hand_scheduled=True)
    return ((kernel, summation(m * n, split)) if split > 1 else (kernel,),)


def clblast_kernel(row, gpu):
    """CLBlast's kernel: each thread owns adjacent results, and copies adjacent elements to shared memory."""
    size, depth, threads = row["m"], 32, row["MDIMC"] * row["NDIMC"]

    def operand(role, extent, other, copiers, width, staged):
        return TileAccess(
            role,
            elements=extent * depth,
            itemsize=4,
            run=extent,
            footprint=4 * size * size,
            each_step=True,
            sharers=size // other,
            staged=bool(staged),
            vector_bytes=min(16, 4 * width),
            lane_stride=4 * extent // copiers,
        )

    m, n = row["MWG"], row["NWG"]
    accesses = (
        operand("left", m, n, row["MDIMA"], row["VWM"], row["SA"]),
        operand("right", n, m, row["NDIMB"], row["VWN"], row["SB"]),
        TileAccess("store", m * n, 4, m, 4 * size * size, vector_bytes=min(16, 4 * row["VWM"])),
    )
    product = Product(m, n, depth, "f32", threads=(row["MDIMC"], row["NDIMC"]), swizzled=False)
    return ((GpuKernel(size * size // (m * n), threads // 32, accesses, size // depth, product=product),),)


DESCRIBE = {"bf16-shapes": library_kernels, "f32-shapes": recorded_kernel, "f32-tile-sweep": clblast_kernel}
DESCRIBE["bf16-attention"] = flash_attention


def _read(path):
    with path.open() as file:
        return [
            {key: int(text) if text.isdigit() and not key.startswith("ms") else text for key, text in row.items()}
            for row in csv.DictReader(file)
        ]


def spearman(first, second):
    def ranks(values):
        _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
        return (np.cumsum(counts) - counts / 2)[which]

    return np.corrcoef(ranks(first), ranks(second))[0, 1]


def _constants(card):
    return json.loads(CARDS.read_text())["cards"].get(card, {})


def _geforce(name, units, lanes, clock, dram, l2, shared, warps):
    return target(
        "a100",
        name=name,
        units=units,
        fp32_lanes=lanes,
        clock_ghz=clock,
        dram_gb_per_s=dram,
        l2_bytes=l2,
        shared_bytes_per_unit=shared << 10,
        shared_bytes_per_block=shared << 10,
        warps_per_unit=warps,
        blocks_per_unit=16,
        matrix=(),
        calibration=_constants(name),
    )


def studies(folder: Path, dataset: str) -> list[Study]:
    """Each card of a data set, described by its data sheet."""
    if dataset == "bf16-shapes":
        rows = _read(folder / dataset / "gemm.csv")
        b60 = target("b580", name="b60", clock_ghz=2.4, matrix={"bf16": {"tflops": 98.3, "shapes": [[8, 16, 16]]}})
        cards = {"A100": target("a100"), "H100": target("h100"), "B60": target(b60, calibration=_constants("B60"))}
        # All m of one weight's shape stay on one side, so that 129 rows are never tested after fitting to 128.
        return [
            Study(dataset, card, gpu, [_timed(row, f"ms_{card}", "nk") for row in rows if row[f"ms_{card}"]])
            for card, gpu in cards.items()
        ]
    if dataset == "bf16-attention":
        rows, shape = _read(folder / dataset / "prefill.csv"), ("batch", "length", "heads", "kv_heads")
        return [
            Study(
                dataset,
                card,
                target(card.lower(), calibration=_constants(f"{card} in {dataset}")),
                [_timed(row, f"ms_{card}", shape) for row in rows if row[f"ms_{card}"]],
            )
            for card in ("A100", "H100")
        ]
    if dataset == "f32-shapes":
        rows = _read(folder / dataset / "bmm.csv") + _read(folder / dataset / "linear.csv")
        cards = {
            "NVIDIA A100-PCIE-40GB": ("A100 PCIe 40 GB", target("a100", dram_gb_per_s=1555)),
            "NVIDIA A100 80GB PCIe": ("A100 PCIe 80 GB", target("a100", dram_gb_per_s=1935)),
            "NVIDIA H100 80GB HBM3": ("H100", target("h100")),
        }
        # These were timed through PyTorch, which adds to the cost of each launch.
        return [
            Study(
                dataset,
                card,
                target(gpu, calibration=_constants(f"{card[:4]} in f32-shapes")),
                [_timed(row, "ms", "mnk") for row in rows if row["gpu"] == name],
            )
            for name, (card, gpu) in cards.items()
        ]
    rows = [row | dict.fromkeys("mnk", 4096) for row in _read(folder / dataset / "gemm.csv")]
    cards = {
        "RTX 2080 Ti": _geforce("RTX 2080 Ti", 68, 64, 1.545, 616, 5632 << 10, 64, 32),
        "RTX 3090": _geforce("RTX 3090", 82, 128, 1.695, 936, 6 << 20, 100, 48),
    }
    layout = ("MWG", "NWG", "MDIMC", "NDIMC")
    return [
        Study(dataset, card, gpu, [_timed(row, f"ms_{card.replace(' ', '_')}", layout) for row in rows])
        for card, gpu in cards.items()
    ]


def _timed(row, column, key):
    return row | {"ms": float(row[column]), "key": tuple(row[name] for name in key)}
