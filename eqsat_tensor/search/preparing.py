"""What proved rules make of a program before a CPU's or a GPU's search, because no cost would choose it."""

from __future__ import annotations

from typing import NamedTuple

from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.shapes import COLLAPSE
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rule import REALS
from eqsat_tensor.rules.fusion import fuse_positions
from eqsat_tensor.rules.repeats import repeat_items
from eqsat_tensor.search.accuracy import shorten_sums, widen_sums
from eqsat_tensor.search.dequantizing import dequantized_in_products
from eqsat_tensor.search.regions import on_tensors
from eqsat_tensor.search.sharing import with_groups


class Prepared(NamedTuple):
    """The search begins at `start`, and returns `fallback` if it finds nothing better."""

    start: Program
    fallback: Program


def _may_change(term: Term) -> bool:
    return (on_tensors(term) and bool(term.attrs.body.positions)) or (term.op is COLLAPSE and on_tensors(term.args[0]))


def prepare(program: Program, rewriter: Rewriter) -> Prepared:
    """Masks, and on a GPU quantized weights, are computed where they are used, and sums are made accurate.

    Over the reals, algebra and sweeps must see a long sum whole; so there each form has its sums cut only when it is to
    be scheduled.
    """
    root = program.root
    if rewriter.target.kind == "cpu":
        root = with_groups(root, rewriter)
    if any(map(_may_change, walk([root]))):
        root = rewriter.normalize(root, (fuse_positions, repeat_items))
    root = root if rewriter.exact else widen_sums(root, rewriter)
    if rewriter.target.kind == "gpu":
        root = dequantized_in_products(root, rewriter)
    if rewriter.exact:
        return Prepared(*[program.with_root(root)] * 2)
    if rewriter.over != REALS:
        return Prepared(*[program.with_root(shorten_sums(root, rewriter))] * 2)
    with rewriter.recording():
        return Prepared(program.with_root(root), program.with_root(shorten_sums(root, rewriter)))
