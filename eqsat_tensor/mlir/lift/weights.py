"""The data of `dense_resource` constants, which stands at the end of the file unless it was elided."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eqsat_tensor.ir.types import FLOAT_BITS
from eqsat_tensor.mlir import literals
from eqsat_tensor.mlir.scanner import Invalid
from eqsat_tensor.mlir.tree import Resource, ShapedType

_ALIGNMENT_DIGITS = 8
_ANONYMOUS = "__elided__"


def _drawn(of: ShapedType, draw: np.random.Generator) -> NDArray[Any]:
    """Values under which a deep model stays finite, whatever part they play in it."""
    shape = [size or 0 for size in of.shape]
    if of.element in literals.NARROW:
        return draw.integers(0, 2 ** literals.NARROW[of.element], shape, np.int8)
    if of.element not in FLOAT_BITS:
        low, high = (-8, 8) if of.element == "i8" else (0, 2)  # any wider integer may be an index
        return draw.integers(low, high, shape, np.int8).astype(literals.dtype_of(of.element))
    values = draw.random(shape, np.float32)
    if sum(size > 1 for size in shape) < 2:  # perhaps a variance
        return np.asarray(values / 2 + 0.5, literals.dtype_of(of.element))
    inputs = max(shape[0], math.prod(shape[1:]), 1)
    return np.asarray((values - 0.5) * math.sqrt(12 / inputs), literals.dtype_of(of.element))


class Weights:
    """Those that the function at `start` sees. With a `seed`, elided ones are drawn at random."""

    def __init__(
        self, text: str, resources: Mapping[str, Sequence[tuple[int, int]]], start: int, seed: int | None
    ) -> None:
        self._text, self._resources, self._start, self._seed = text, resources, start, seed

    def _place(self, resource: Resource) -> tuple[int, int] | None:
        places = self._resources.get(resource.key.strip('"'), [])
        return next((place for place in places if place[0] > self._start), None)

    def are_missing(self, resource: Resource) -> bool:
        return self._seed is None and self._place(resource) is None

    def read(self, resource: Resource, position: int) -> NDArray[Any] | None:
        """None if they are missing or malformed, or of a type that we lack."""
        of, place = resource.type, self._place(resource)
        if not isinstance(of, ShapedType) or of.element not in (*literals.DTYPES, *literals.NARROW):
            return None
        if place is None:
            name = position if resource.key == _ANONYMOUS else zlib.crc32(resource.key.encode())
            return None if self._seed is None else _drawn(of, np.random.default_rng([self._seed, name]))
        start, end = place
        if not self._text.startswith("0x", start, end):
            return None
        try:
            return literals.from_bytes(literals.from_hex(self._text, start + 2 + _ALIGNMENT_DIGITS, end), of, start)
        except Invalid:  # MLIR does not check a blob against its uses either
            return None
