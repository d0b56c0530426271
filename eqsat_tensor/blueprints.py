"""Kernels from the cache. An entry is a blueprint: it holds machine code, and none of the program's dense constants.

The small tables that a rule has added are stored with it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eqsat_tensor import cache
from eqsat_tensor.builders.pointwise import constant
from eqsat_tensor.collecting import collecting_rarely, return_free_memory
from eqsat_tensor.digests import digest_of
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.weights import is_weight
from eqsat_tensor.programs.arguments import Updates
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.weights import have_ranges, known_ranges
from eqsat_tensor.runtime.blueprint import Blueprint
from eqsat_tensor.runtime.kernel import Kernel
from eqsat_tensor.targets import Target

_LARGE_WEIGHTS = 1 << 25  # bytes
_LARGEST_TABLE = 1024  # elements
# The last few entries that took a search, so that new weights need none even if the disk cache is off.
_RECENT: dict[str, Any] = {}
_MOST_RECENT = 8


def _entry(blueprint: Blueprint, constants: Sequence[Term], added: Sequence[Term], is_searched: bool) -> Any:
    """None if the kernel has constants that a later caller would lack. A search reads no weight's elements, so what it
    has `added` follows from the key."""
    if any(not is_searched or is_weight(each) or each.attrs.value.array.size > _LARGEST_TABLE for each in added):
        return None
    return {
        "blueprint": blueprint.to_json(),
        "ranges": known_ranges(constants) if is_searched else [],
        "tables": [(each.attrs.value.array.tolist(), each.dtype) for each in added],
    }


def cached_kernel(
    key: tuple[object, ...],
    constants: Sequence[Term],
    program: Callable[[], Program],
    target: Target,
    updates: Updates,
    is_searched: bool = False,
) -> Kernel:
    """The key's kernel with these dense `constants`. If there is none yet, the `program` is asked for and compiled.

    An entry whose program `is_searched` holds only for weights in the ranges that the search knew.
    """
    name = digest_of(*key, target, updates)
    path = cache.entry("kernels", name)
    stored = _RECENT.pop(name, None) or (path and cache.read(path))
    if stored and have_ranges(constants, stored["ranges"]):
        blueprint = Blueprint.from_json(stored["blueprint"])
        given = [*constants, *(constant(elements, dtype) for elements, dtype in stored["tables"])]
    else:
        from eqsat_tensor.codegen.llvm import blueprint_of

        with collecting_rarely():
            blueprint, given = blueprint_of(program(), target, updates, constants)
        stored = _entry(blueprint, constants, given[len(constants) :], is_searched)
        if stored is not None and path is not None:
            cache.write(path, stored)
        if sum(term.attrs.value.array.nbytes for term in given) >= _LARGE_WEIGHTS:
            return_free_memory()  # which would stay resident beside the packed weights
    if is_searched:
        _RECENT[name] = stored
        for oldest in list(_RECENT)[:-_MOST_RECENT]:
            _RECENT.pop(oldest, None)
    return blueprint.kernel([term.attrs.value for term in given])
