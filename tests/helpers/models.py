"""The whole models that benchmarks/export_models.py wrote, with what their sources compute."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "mlir" / "models"
NAMES = sorted(path.stem for path in FOLDER.glob("*.mlir"))


def cases(name, folder=FOLDER):
    """Pairs of the inputs and the source's result."""
    with np.load(folder / f"{name}.npz") as arrays:
        starts = [key.removesuffix("result") for key in arrays if key.endswith("result")]
        inputs = [[arrays[key] for key in arrays if key.startswith(f"{start}input")] for start in starts]
        return [(given, arrays[f"{start}result"]) for given, start in zip(inputs, starts)]


def error(got, expected):
    """The largest difference, as a share of the largest value."""
    assert got.shape == expected.shape, (got.shape, expected.shape)
    return float(np.abs(got - expected).max() / np.abs(expected).max())


def in_stock_mlir(text):
    """IREE's importer of StableHLO writes a `util.func`."""
    return text.replace("util.func", "func.func").replace("util.return", "func.return")
