"""Merging a batch and a length into one axis of rows.

Most ops of a transformer treat each token alike. As one loop over all tokens they fill their tiles whatever the length
is, and they have one run-time edge and not two, which makes the search and the code much smaller.
"""

from __future__ import annotations

from eqsat_tensor.builders.creation import empty
from eqsat_tensor.frontends.layers.shaping import reshape
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.polynomials import product
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import is_static
from eqsat_tensor.ops import shapes
from eqsat_tensor.ops.leaves import EMPTY
from eqsat_tensor.ops.structured import STRUCTURED, Maps, maps_of, projection, structured
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder

_PAIR = (0, 1)


def _moves_together(maps: Maps) -> bool:
    """Whether each operand has the first two loops as its first two axes, or has neither."""
    return maps.projections and all(dims[:2] == _PAIR or not set(dims) & set(_PAIR) for dims in maps.dims)


def _is_product(term: Term) -> bool:
    return term.op is STRUCTURED and term.attrs.maps.inputs == 2 and bool(term.attrs.maps.reductions)


def _is_by_rows(term: Term) -> bool:
    """Whether this is a product with one matrix for all rows, or a matrix whose rows are split into two axes."""
    if term.op is shapes.EXPAND:
        return term.args[0].ndim == 2 and term.attrs.groups[0] == _PAIR
    return _is_product(term) and term.ndim == 3 and _moves_together(term.attrs.maps)


def _merged(x: Term) -> Term:
    shape = [product(x.shape[:2]), *x.shape[2:]]
    return empty(shape, x.dtype) if x.op is EMPTY else reshape(x, shape)


class _Merger(Rebuilder):
    """What follows a batched product, such as attention's softmax, stays as it is, so that it can fuse with it."""

    def __init__(self, rows: set[tuple[Size, ...]]) -> None:
        super().__init__()
        self.rows = rows
        self.batched: set[Term] = set()

    def build(self, old: Term, args: tuple[Term, ...], attrs: tuple[object, ...], scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        if scope is not ROOT or term.kind != "tensor":
            return term
        if term.op in (shapes.EXPAND, shapes.COLLAPSE) and args[0].op is shapes.EXPAND and args != old.args:
            return reshape(args[0], term.shape)
        if term.op is not STRUCTURED:
            return term
        is_batched = not _moves_together(term.attrs.maps) if _is_product(term) else not self.batched.isdisjoint(args)
        if is_batched:
            self.batched.add(term)
            return term
        return self._on_rows(term) if term.shape[:2] in self.rows and is_static(term.shape[2:]) else term

    def _on_rows(self, term: Term) -> Term:
        maps, body, _ = term.attrs
        has_rows = [dims[:2] == _PAIR for dims in maps.dims]
        agree = all(arg.shape[:2] == term.shape[:2] for arg, has in zip(term.args, has_rows) if has)
        if body.positions or not (has_rows[-1] and agree and _moves_together(maps)):
            return term
        operands = [_merged(arg) if has else arg for arg, has in zip(term.args, has_rows)]
        fewer = maps_of([projection([loop - 1 for loop in dims if loop]) for dims in maps.dims])
        return reshape(structured(fewer, body, operands), term.shape)


def merge_rows(program: Program) -> Program:
    """A program with the same results, bit for bit. Static sizes are left to the search."""
    pairs = {term.shape[:2] for term in walk(program.roots) if term.kind == "tensor" and _is_by_rows(term)}
    rows = {pair for pair in pairs if 1 not in pair and not is_static(pair)}
    return program.with_root(_Merger(rows)(program.root)) if rows else program
