"""The meaning of XeGPU's block ops. A descriptor is the tensor of its lanes' addresses."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.ir import xegpu
from eqsat_tensor.ir.term import Term, region_terms
from eqsat_tensor.prove import expr as ex
from eqsat_tensor.prove.accesses import contents, stored
from eqsat_tensor.prove.expr import INT, Expr
from eqsat_tensor.prove.meaning import Region, encodes
from eqsat_tensor.prove.values import Tensor, Value


def _taken(region: Region, where: xegpu.Block, whole: Tensor, outside: Expr) -> Tensor:
    lanes: Sequence[Expr] = ex.axes(len(where.loaded_shape))
    if where.packing != 1:
        lanes = (lanes[0] * where.packing + lanes[2], lanes[1])
    point = [at + lane for at, lane in zip(region.sizes(where.offsets), lanes[::-1] if where.transposed else lanes)]
    return Tensor(region.sizes(where.loaded_shape), ex.choose(ex.box(point, whole.shape), whole.at(point), outside))


@encodes("load_block")
def _load(region: Region, term: Term, state: Tensor, memref: Tensor, zero: Tensor) -> Value:
    return [state, _taken(region, term.attrs, contents(region, state, memref, term.args[1].dtype), zero.element)]


@encodes("store_block")
def _store(region: Region, term: Term, state: Tensor, vector: Tensor, memref: Tensor) -> Value:
    lanes = [at - start for at, start in zip(memref.axes, region.sizes(term.attrs.offsets))]
    return stored(region, state, memref, ex.box(lanes, region.sizes(term.attrs.shape)), vector.at(lanes))


@encodes("prefetch_block", "descriptor")
def _unchanged(region: Region, term: Term, first: Tensor, *_: Tensor) -> Value:
    return first


@encodes("block")
def _block(region: Region, term: Term, memref: Tensor) -> Value:
    return _taken(region, term.attrs.block, memref, ex.apply("no address", [], INT))


@encodes("join_blocks")
def _join(region: Region, term: Term, first: Tensor, second: Tensor) -> Value:
    axis, point = term.attrs.axis, list(first.axes)
    point[axis] -= first.shape[axis]
    return Tensor(region.sizes(term.shape), ex.choose(point[axis] >= 0, second.at(point), first.element))


@encodes("dpas")
def _dpas(region: Region, term: Term, *_: Tensor) -> Value:
    meaning = xegpu.contraction(term)
    for part in region_terms([meaning], term.scope, given=term.needs):
        region.step(part)
    found: Value = region[meaning]
    return found
