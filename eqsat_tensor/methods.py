"""The function behind each operator and method that `ir/operators.py` declares for terms."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from eqsat_tensor.builders import contractions, indexing, pointwise, reductions, reshaping, scans, selections
from eqsat_tensor.programs import serial
from eqsat_tensor.programs.text import format_terms

METHODS: Mapping[str, Callable[..., object]] = {
    "add": pointwise.add,
    "subtract": pointwise.subtract,
    "multiply": pointwise.multiply,
    "divide": pointwise.divide,
    "floor_divide": pointwise.floor_divide,
    "remainder": pointwise.remainder,
    "power": pointwise.power,
    "bitwise_and": pointwise.bitwise_and,
    "bitwise_or": pointwise.bitwise_or,
    "bitwise_xor": pointwise.bitwise_xor,
    "left_shift": pointwise.left_shift,
    "right_shift": pointwise.right_shift,
    "less": pointwise.less,
    "less_equal": pointwise.less_equal,
    "not_equal": pointwise.not_equal,
    "matmul": contractions.matmul,
    "negative": pointwise.negative,
    "abs": pointwise.abs,
    "invert": pointwise.invert,
    "subscript": indexing.subscript,
    "astype": pointwise.astype,
    "reshape": reshaping.reshape,
    "transpose": reshaping.transpose,
    "sum": reductions.sum,
    "mean": reductions.mean,
    "max": reductions.max,
    "min": reductions.min,
    "argmax": selections.argmax,
    "argmin": selections.argmin,
    "cumsum": scans.cumsum,
    "text": lambda term: format_terms([term]),
    "pickled": lambda term: (serial.decode_one, serial.encode([term])),
}
