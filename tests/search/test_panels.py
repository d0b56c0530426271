"""In a model each matrix has one layout, and that must leave every product a schedule."""

from dataclasses import replace

import numpy as np
import pytest
from cpus import CPUS, runnable

import eqsat_tensor as et
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ir.types import numpy_dtype
from eqsat_tensor.search import pipeline
from eqsat_tensor.search.regions import on_tensors

# The instruction set, the threads, the element type, the rows, and the columns of each of some matrices.
CASES = [
    ("avx512", 2, "f32", 1, (1, 10, 64, 65, 1000)),
    ("avx512", 1, "f16", 50, (2, 40, 130)),
    ("avx2", 2, "f32", "n", (7, 24, 25)),
    ("neon", 1, "f64", 9, (6, 7, 33)),
    ("avx2", 1, "i32", 200, (3, 100)),
]


@pytest.mark.parametrize(("isa", "threads", "dtype", "rows", "widths"), CASES, ids=str)
def test_a_matrix_of_any_width_is_multiplied_on_vectors(isa, threads, dtype, rows, widths, monkeypatch):
    monkeypatch.setattr(pipeline, "_SMALL_PROGRAM", 0)
    cpu, draw = replace(CPUS[isa], threads=threads), np.random.default_rng(0)
    x = draw.integers(-2, 3, (61 if rows == "n" else rows, 96)).astype(numpy_dtype(dtype))
    matrices = [draw.integers(-2, 3, (width, 96)).astype(x.dtype) for width in widths]
    products = [et.tensor("x", (rows, 96), dtype) @ et.constant(matrix).T for matrix in matrices]
    program = et.optimize(products, cpu, cache=False).program
    assert not any(on_tensors(term) and term.attrs.maps.reductions for term in walk(program.roots))
    for got, matrix in zip(et.compile(program, runnable(cpu))(x), matrices, strict=True):
        np.testing.assert_array_equal(got, x @ matrix.T)
