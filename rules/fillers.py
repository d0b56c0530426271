"""Fillers for the lanes that padding or masking adds, and the lemmas that make them safe."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

import numpy as np

from eqsat_tensor.errors import UndefinedBehaviorError
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, numpy_dtype
from eqsat_tensor.ir.values import Array
from eqsat_tensor.ops.body import ELEMENT, POSITION, Body, element
from eqsat_tensor.ops.leaves import scalar
from eqsat_tensor.ops.lookups import LENIENT, LOOKUP, Lookup, is_table
from eqsat_tensor.ops.structured import Maps, Structured
from eqsat_tensor.programs.rule import Lemma

_MOST_TRIES = 400


def lemmas(maps: Maps, body: Body, loops: Collection[int], fillers: dict[int, Term]) -> tuple[Lemma, ...]:
    """Past the end of a parallel loop the body must be defined; past a reduction's, it must change nothing."""
    found = []
    for loop in loops:
        elements = [element(number, dtype) for number, dtype in enumerate(body.dtypes)]
        seen = [fillers[n] if n in fillers and loop in maps.dims[n] else item for n, item in enumerate(elements)]
        if maps.reductions:  # an accumulator holds its filler only until the first step
            seen[maps.inputs :] = elements[maps.inputs :]
        for result, accumulator in zip(body(seen), elements[maps.inputs :]):
            found.append(Lemma(result, accumulator if loop in maps.reductions else None))
    return tuple(found)


def _candidates(dtype: str) -> list[Term]:
    if dtype in FLOAT_BITS:
        return [scalar(value, dtype) for value in (0.0, -0.0, -math.inf, math.inf, 1.0, math.nan)]
    limit = 2 ** (BITS[dtype] - 1)
    return list(dict.fromkeys(scalar(value, dtype) for value in (0, 1, -limit, limit - 1, -1)))


def _probes(dtype: str, turn: int) -> Array:
    values = [0.0, -0.0, 1.5, -3.0, math.inf, -math.inf, math.nan] if dtype in FLOAT_BITS else [0, 1, -1, 7, -9, 2, 90]
    return Array(np.roll(values, turn).astype(numpy_dtype(dtype)))


def _looked_up(step: Term[Lookup], indices: Sequence[Array]) -> Array:
    """Only the index 0 is in range in any table."""
    if any(mode != LENIENT and index.data.any() for mode, index in zip(step.attrs.modes, indices)):
        raise UndefinedBehaviorError("an index may be out of range")
    return _probes(step.dtype, len(indices))


def _plausible(lemma: Lemma, signed_zeros: bool) -> bool:
    """A few values rule out most fillers before z3 is asked."""
    values: dict[Term, Array] = {}
    try:
        with np.errstate(all="ignore"):
            for step in walk([side for side in lemma if side is not None]):
                if is_table(step.dtype):
                    continue
                if step.op is LOOKUP:
                    values[step] = _looked_up(step, [values[arg] for arg in step.args[1:]])
                elif step.op in (ELEMENT, POSITION):
                    values[step] = _probes(step.dtype, step.attrs[0])
                elif step.op.evaluate is not None:
                    values[step] = step.op.evaluate(step.attrs, *(values[arg] for arg in step.args))
    except UndefinedBehaviorError:
        return False
    if lemma.rhs is None:
        return True
    got, wanted = (np.asarray(values[side].data, np.float64) for side in (lemma.lhs, lemma.rhs))
    same = (got == wanted) & ((np.signbit(got) == np.signbit(wanted)) | (not signed_zeros))
    return bool((same | (np.isnan(got) & np.isnan(wanted))).all())


@lru_cache(maxsize=1 << 10)
def _choices(
    maps: Maps, body: Body, loops: tuple[int, ...], padded: tuple[int, ...], exact: bool
) -> list[dict[int, Term]]:
    options = [_candidates(body.dtypes[number])[: None if number in body.used else 1] for number in padded]
    tries: Iterator[Sequence[Term]] = itertools.islice(itertools.product(*options[::-1]), _MOST_TRIES)
    fillers = (dict(zip(padded, values[::-1])) for values in tries)
    good = (each for each in fillers if all(_plausible(lemma, exact) for lemma in lemmas(maps, body, loops, each)))
    return list(itertools.islice(good, 1))


def suggest(
    term: Term[Structured], loops: Sequence[int], exact: bool, skip: Collection[int] = ()
) -> dict[str, Term] | None:
    """Values for the variables `filler0`, `filler1`, ... that are likely to pass the lemmas."""
    maps, body = term.attrs.maps, term.attrs.body
    if not body.is_numeric:
        return None
    padded = tuple(n for n in range(len(maps.maps)) if n not in skip and not maps.loops_of(n).isdisjoint(loops))
    chosen = {number: _candidates(dtype)[0] for number, dtype in enumerate(body.dtypes) if dtype in BITS}
    for fillers in _choices(maps, body, tuple(loops), padded, exact):
        return {f"filler{number}": value for number, value in (chosen | fillers).items()}
    return None
