"""Runs the unrolling rules to the end: every op to its native shape, or all tiles back into one op."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from eqsat_tensor.egraph.replacing import replaced
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.saturation import Saturation
from eqsat_tensor.ir.index import divisor
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term, walk, with_notes
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.ops import xegpu
from eqsat_tensor.ops.control import get, tuple_
from eqsat_tensor.ops.memory import MEMORY_READ
from eqsat_tensor.ops.slices import EXTRACT_SLICE
from eqsat_tensor.ops.transfers import READ, WRITE
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import Direction
from eqsat_tensor.rules import native, slices, unrolling, vector_splits, vectors
from eqsat_tensor.rules import xegpu as blocks

_HALVE = [
    *(unrolling.halve_op, unrolling.halve_read, unrolling.halve_write),
    *(blocks.halve_load, blocks.halve_store, blocks.halve_prefetch, blocks.halve_descriptor, blocks.halve_dpas),
]
_GATHER = [
    *(vector_splits.pair_inserts, vector_splits.merge_slices, vector_splits.merge_uniform),
    *(unrolling.gather_ops, unrolling.gather_reads, unrolling.gather_writes),
    *(blocks.gather_stores, blocks.gather_prefetches, blocks.gather_descriptors, blocks.gather_products),
]
# Rules of other families without which the slices between tiles would not cancel.
_BORROWED = [slices.drop_whole_slice, slices.fold_slices, slices.shrink_empty, slices.shrink_splat, vectors.narrow_mask]
_BORROWED += [slices.drop_whole_insert]
_MOST_GATHERED = 1000
_PITCH_BYTES, _LEAST_PITCH_BYTES = 16, 64


@contextmanager
def _borrowing(rewriter: Rewriter) -> Iterator[None]:
    saved = allowed, _ = rewriter.allowed, rewriter.shared
    rewriter.allowed = lambda direction: direction in _BORROWED or allowed(direction)
    rewriter.shared = lambda _: False
    try:
        yield
    finally:
        rewriter.allowed, rewriter.shared = saved


def _run(rewriter: Rewriter, root: Term, directions: list[Direction]) -> Term:
    return replaced(rewriter, root, list(filter(rewriter.allowed, directions)))


def unroll(rewriter: Rewriter, root: Term) -> Term:
    """Every vector op and block op in its native shape, with the slices between them cancelled."""
    with _borrowing(rewriter):
        tiles = _run(rewriter, root, [*_HALVE, vector_splits.pick_half, *_BORROWED])
        return _run(rewriter, tiles, [vector_splits.flatten_inserts])


def _gather_loads(rewriter: Rewriter, root: Term) -> Term:
    """Merges pairs of loads of memory. That changes the users of both, so it is done to the whole program at once."""
    terms = list(walk([root]))
    users = Counter(need for term in terms for need in term.needs)
    merged: dict[Term, Term] = {}
    for second in terms:
        first = second.args[0].args[0] if second.op in (MEMORY_READ, xegpu.LOAD_BLOCK) and second.args[0].args else None
        if first is None or first.op is not second.op or first.scope is not second.scope:
            continue
        if users[second.args[0]] == 1 and get(first, 1) not in merged:
            old = [get(second, 0), get(first, 1), get(second, 1)]
            direction = unrolling.gather_memory_reads if second.op is MEMORY_READ else blocks.gather_loads
            if (new := rewriter.first(direction, tuple_(old))) is not None:
                merged.update(zip(old, new.args))

    class Replacer(Rebuilder):
        def choose(self, term: Term) -> Term:
            return merged.get(term, term)

    return Replacer()(root) if merged else root


def gather(rewriter: Rewriter, root: Term) -> Term:
    """Neighbouring tiles of one op, merged for as long as any are left."""
    with _borrowing(rewriter):
        while True:
            before, root = root, _run(rewriter, _gather_loads(rewriter, root), [*_BORROWED, *_GATHER])
            if root is before:
                return root


def seed_gathered(saturation: Saturation, program: Program) -> None:
    """Offers the program with its tiles gathered, which takes more steps in a row than saturation allows."""
    pieces = sum(native.space(term) is not None for term in walk(program.roots))
    if 1 < pieces <= _MOST_GATHERED and saturation.rewriter.allowed(unrolling.gather_ops):
        with saturation.rewriter.recording() as steps:
            gathered = program.with_root(gather(saturation.rewriter, program.root))
        for old, new in zip(program.roots, gathered.roots):
            saturation.equate(old, new, steps, refines=True)


def _has_block_pitch(tensor: Term) -> bool:
    """Block ops need the rows of the buffer behind a slice to be long enough, and to start on aligned addresses."""
    while tensor.op is EXTRACT_SLICE or tensor.op is WRITE:
        if tensor.op is EXTRACT_SLICE and (
            tensor.attrs.strides[-1] != 1 or tensor.args[0].ndim - 1 in tensor.attrs.dropped
        ):
            return False
        tensor = tensor.args[tensor.op is WRITE]
    pitch = tensor.shape[-1] * element_bytes(tensor.dtype)
    return divisor(pitch) % _PITCH_BYTES == 0 and (not isinstance(pitch, int) or pitch >= _LEAST_PITCH_BYTES)


def as_blocks(rewriter: Rewriter, root: Term) -> Term:
    """Matrix products of vectors as `dpas`, and transfers of matrices as block loads and stores where they can be."""

    class Marker(Rebuilder):
        def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
            term = super().build(old, args, attrs, scope)
            if (
                term.op not in (READ, WRITE)
                or len(term.attrs.shape) != 2
                or not _has_block_pitch(args[term.op is WRITE])
            ):
                return term
            plain = next(rewriter.results(blocks.use_edges, term), term)
            return with_notes(plain, {xegpu.AS_BLOCK: "unit"}) if xegpu.is_block_transfer(plain) else term

    return Marker()(rewriter.normalize(root, [blocks.use_dpas]))


def finish(rewriter: Rewriter, program: Program) -> Program:
    """Unrolls where the user asked for it, and on Intel's GPUs, whose block ops exist in native shapes only."""
    root = program.root
    if getattr(rewriter.target, "vendor", "") == "intel" and not any(map(native.is_distributed, walk([root]))):
        root = as_blocks(rewriter, root) if rewriter.allowed(blocks.use_edges) else root
    elif rewriter.unrolling is None:
        return program
    return program.with_root(unroll(rewriter, root))
