"""Work on constants alone, such as laying a matrix out in panels, which is done when a kernel is made.

Kernels that do the same work on the same constants share the result, for as long as any of them exists.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np

from eqsat_tensor.digests import digest_of
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import element_bytes, numpy_dtype
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops.leaves import Literal
from eqsat_tensor.ops.weights import Weight
from eqsat_tensor.runtime.image import Image, aligned
from eqsat_tensor.runtime.kernel import Kernel
from eqsat_tensor.runtime.support import ALIGNMENT

_HUGE_PAGE = 2 << 20
_SHARED: weakref.WeakValueDictionary[str, NDArray] = weakref.WeakValueDictionary()


class Derivation(NamedTuple):
    """A call of a *packer* on some values. A packer is a kernel that updates its last argument with its result."""

    packer: int
    operands: tuple[int, ...]


def _memory(size: int) -> NDArray:
    """On huge pages if it is large: the faults of small ones would take longer than the packing."""
    if size < _HUGE_PAGE:
        return aligned(np.empty(size, np.uint8))
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapping, np.uint8)


def _allocate(results: dict[int, Term]) -> dict[int, NDArray]:
    """An array of each term's type, in one block of memory."""
    shapes = {number: cast(tuple[int, ...], term.shape) for number, term in results.items()}
    sizes = {number: math.prod(shapes[number]) * element_bytes(term.dtype) for number, term in results.items()}
    memory, arrays = _memory(sum(size + ALIGNMENT for size in sizes.values())), {}
    for number, size in sizes.items():
        arrays[number] = memory[:size].view(numpy_dtype(results[number].dtype)).reshape(shapes[number])
        memory = memory[size + -size % ALIGNMENT :]
    return arrays


def _run(packers: Sequence[Image], calls: dict[int, Derivation], values: dict[int, NDArray], threads: int) -> None:
    """Fills the arrays that `calls` compute. Each packer's temporaries are freed before the next one starts."""
    depths: dict[int, int] = {}
    for number, call in calls.items():
        depths[number] = 1 + max((depths.get(operand, 0) for operand in call.operands), default=0)

    def turn(number: int) -> tuple[int, int, int]:
        return depths[number], -values[number].nbytes, calls[number].packer

    with ThreadPoolExecutor(threads) as pool:
        for (*_, packer), numbers in groupby(sorted(calls, key=turn), key=turn):
            arguments = [[values[each] for each in (*calls[number].operands, number)] for number in numbers]
            share = pool.map if len(arguments) > 1 and arguments[0][-1].nbytes >= _HUGE_PAGE // 8 else map
            list(share(Kernel(packers[packer]), *zip(*arguments)))


def derive(
    packers: Sequence[Image],
    derivations: Sequence[Derivation],
    given: Sequence[Literal],
    wanted: Sequence[int],
    threads: int = 1,
) -> tuple[NDArray, ...]:
    """The values with the `wanted` numbers, which count first the `given` constants and then the derivations' results.
    Only what no other kernel holds is computed."""
    codes = [digest_of(each.inputs, each.code) for each in packers]
    keys, values = [each.key for each in given], {number: each.array for number, each in enumerate(given)}
    for packer, operands in derivations:
        keys.append(digest_of(codes[packer], *(keys[operand] for operand in operands)))
    kept, needed, missing = set(wanted), set(wanted), dict[int, Derivation]()
    for number, derivation in reversed(list(enumerate(derivations, len(given)))):
        if (shared := _SHARED.get(keys[number])) is not None:
            values[number] = shared
        elif number in needed:
            needed.update(derivation.operands)
            missing[number] = derivation
    results = {number: packers[derivation.packer].inputs[-1] for number, derivation in missing.items()}
    for lasts in (True, False):
        values |= _allocate({number: term for number, term in results.items() if (number in kept) is lasts})
    _run(packers, dict(sorted(missing.items())), values, threads)
    for number in wanted:
        if number >= len(given) or not isinstance(given[number], Weight):
            shared = _SHARED.get(keys[number])
            values[number] = _SHARED.setdefault(keys[number], aligned(values[number])) if shared is None else shared
    return tuple(values[number] for number in wanted)
