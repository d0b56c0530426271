"""XeGPU's block ops. A block may hang over any edge of its memref: there a load gives zero and a store does nothing.

A load, store or prefetch names its memref and offsets itself, so that rules need not look through descriptors. What
its descriptor's type said beyond the shape, such as a layout, is in its notes. `block` and `descriptor` are left only
where a descriptor is returned, or is used by an op that we do not model.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import inside
from eqsat_tensor.ir.term import NoAttrs, Notes, Op, Promise, Term, expect, make, same_shape
from eqsat_tensor.ir.types import BITS, Scalar, Shaped, Type, compatible, dtype_name, may_equal
from eqsat_tensor.ir.values import Array, NDArray, assigned, moved
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.region import LogicRegion
from eqsat_tensor.logic.values import Denotation, Tensor, scalar
from eqsat_tensor.ops.body import trace
from eqsat_tensor.ops.leaves import CONSTANT, Typed
from eqsat_tensor.ops.memory import after, contents, overwrite, stored
from eqsat_tensor.ops.scalars import multiply_add
from eqsat_tensor.ops.shapes import Axis, collapse, encode_concat, permute
from eqsat_tensor.ops.structured import STRUCTURED, Structured, maps_of, projection, structured
from eqsat_tensor.ops.transfers import WRITE, mask_of

ENCODING = "eqsat.encoding"  # a note: the attributes in the descriptor's type, as a list
ANCHORED = "eqsat.anchored"  # a note: the offsets were given when the descriptor was made, not when it was used
AS_BLOCK = "eqsat.block"  # a note on a transfer on a tensor: write it as a block load or store
MATMUL = maps_of([projection([0, 2]), projection([2, 1]), projection([0, 1])])
_INSTRUCTION = re.compile(r"\binst_data\s*=\s*\[([\d,\s]*)\]")


class Block(NamedTuple):
    """A load may also transpose the block, or interleave each `packing` rows as `dpas` likes its right operand."""

    offsets: tuple[Size, ...]
    shape: tuple[Size, ...]
    transposed: bool = False
    packing: int = 1

    @property
    def loaded_shape(self) -> tuple[Size, ...]:
        shape = self.shape[::-1] if self.transposed else self.shape
        return shape if self.packing == 1 else (shape[0] // self.packing, *shape[1:], self.packing)


class Described(NamedTuple):
    """The block at `offsets`, then moved by `shift`."""

    offsets: tuple[Size, ...]
    shape: tuple[Size, ...]
    shift: tuple[Size, ...]

    @property
    def block(self) -> Block:
        return Block(tuple(at + by for at, by in zip(self.offsets, self.shift)), self.shape)


def instruction_shape(note: str) -> tuple[int, ...] | None:
    """The `inst_data` of the layout in a note's text."""
    found = _INSTRUCTION.search(note)
    return tuple(map(int, re.findall(r"\d+", found[1]))) if found else None


def _lanes(attrs: Block, memref: Term) -> Shaped:
    rank = len(expect(memref, "memref", "a block's source").shape)
    if not 0 < rank == len(attrs.offsets) == len(attrs.shape):
        raise ShapeError(f"a block of {memref.type} needs {rank} offsets and sizes")
    if attrs.packing != 1 and (rank != 2 or attrs.transposed or attrs.shape[0] % attrs.packing != 0):
        raise ShapeError(f"the rows of a block of shape {list(attrs.shape)} cannot be packed by {attrs.packing}")
    return Shaped("vector", attrs.loaded_shape, memref.dtype)


def _infer_load(attrs: Block, state: Term, memref: Term, zero: Term) -> Type:
    if zero.type != Scalar(memref.dtype):
        raise ShapeError(f"a block of {memref.type} cannot be filled with {zero.type}")
    return after(state, _lanes(attrs, memref))


def _infer_store(attrs: Block, state: Term, vector: Term, memref: Term) -> Type:
    if not compatible(vector.type, _lanes(attrs, memref)) or attrs != Block(attrs.offsets, attrs.shape):
        raise ShapeError(f"{vector.type} cannot be stored as a block of shape {list(attrs.shape)} in {memref.type}")
    return after(state)


def _infer_prefetch(attrs: Block, state: Term, memref: Term) -> Type:
    _lanes(attrs, memref)
    return after(state)


def _overlap(attrs: Any, whole: Sequence[int]) -> tuple[Any, Any]:
    """Where the block and the memref meet: in the block, and in the memref."""
    spans = [(max(at, 0), max(at, 0, min(at + size, length))) for at, size, length in zip(*attrs[:2], whole)]
    own = tuple(slice(start - at, stop - at) for (start, stop), at in zip(spans, attrs.offsets))
    return own, tuple(slice(*span) for span in spans)


def _taken(attrs: Any, data: NDArray, around: Any) -> NDArray:
    own, theirs = _overlap(attrs, data.shape)
    lanes = assigned(np.broadcast_to(around, attrs.shape), own, data[theirs])
    if attrs.packing != 1:
        return lanes.reshape(-1, attrs.packing, attrs.shape[1]).transpose(0, 2, 1)
    return lanes.T if attrs.transposed else lanes


def _evaluate_store(attrs: Block, _: None, vector: Array, memref: Array) -> None:
    own, theirs = _overlap(attrs, memref.data.shape)
    overwrite(memref, moved(lambda lanes, data: assigned(data, theirs, lanes[own]), vector, memref))


def _size_promises(term: Term) -> Iterator[Promise]:
    return ((size >= 0, "a size is negative") for size in term.attrs.shape)


def _encode_load(region: LogicRegion, term: Term[Block], state: Tensor, memref: Tensor, zero: Tensor) -> Denotation:
    where = term.attrs
    lanes = ex.axes(len(where.loaded_shape))
    if where.packing != 1:
        lanes = (lanes[0] * where.packing + lanes[2], lanes[1])
    point = [at + lane for at, lane in zip(region.sizes(where.offsets), lanes[::-1] if where.transposed else lanes)]
    held = contents(region, state, memref, term.args[1].dtype).at(point)
    return [state, Tensor(region.sizes(where.loaded_shape), ex.choose(ex.box(point, memref.shape), held, zero.element))]


def _encode_store(region: LogicRegion, term: Term, state: Tensor, vector: Tensor, memref: Tensor) -> Denotation:
    lanes = [at - start for at, start in zip(memref.axes, region.sizes(term.attrs.offsets))]
    return stored(region, state, memref, ex.box(lanes, region.sizes(term.attrs.shape)), vector.at(lanes))


LOAD_BLOCK: Op[Block] = Op(
    "load_block",
    infer=_infer_load,
    promises=_size_promises,
    evaluate=lambda attrs, _, *both: (None, moved(lambda data, zero: _taken(attrs, data, zero), *both)),
    encode=_encode_load,
)
STORE_BLOCK: Op[Block] = Op(
    "store_block",
    infer=_infer_store,
    promises=lambda term: same_shape(
        term.args[1].shape, term.attrs.shape, "the vector does not have the block's shape"
    ),
    evaluate=_evaluate_store,
    encode=_encode_store,
)
PREFETCH_BLOCK: Op[Block] = Op(
    "prefetch_block",
    infer=_infer_prefetch,
    promises=_size_promises,
    evaluate=lambda *_: None,
    encode=lambda _, term, state, memref: state,
)


def load_block(state: Term, memref: Term, where: Block, zero: Term, notes: Notes = ()) -> Term:
    """`zero` is an operand, as a transfer's filler is, so that one rule serves every element type."""
    return make(LOAD_BLOCK, (state, memref, zero), where, notes)


def store_block(state: Term, vector: Term, memref: Term, where: Block, notes: Notes = ()) -> Term:
    return make(STORE_BLOCK, (state, vector, memref), where, notes)


def prefetch_block(state: Term, memref: Term, where: Block, notes: Notes = ()) -> Term:
    return make(PREFETCH_BLOCK, (state, memref), where, notes)


def _evaluate_block(attrs: Described, memref: Array) -> Array:
    """A descriptor's value says which element of the memref, in row-major order, each lane names; -1 is none."""
    shape = memref.data.shape
    return Array(_taken(attrs.block, np.arange(math.prod(shape)).reshape(shape), np.int64(-1)))


def _infer_join(attrs: Axis, first: Term, second: Term) -> Shaped:
    shape = list(expect(first, "block", "what is joined").shape)
    others = list(expect(second, "block", "what is joined").shape)
    shape[attrs.axis] = others[attrs.axis] = shape[attrs.axis] + others[attrs.axis]
    if not may_equal(tuple(shape), tuple(others)) or first.dtype != second.dtype:
        raise ShapeError(f"{first.type} and {second.type} cannot be joined along axis {attrs.axis}")
    return Shaped("block", tuple(shape), first.dtype)


def _encode_block(region: LogicRegion, term: Term[Described], memref: Tensor) -> Denotation:
    """Each lane names a memref and a place, which may lie outside it."""
    point = [at + lane for at, lane in zip(region.sizes(term.attrs.block.offsets), memref.axes)]
    return Tensor(region.sizes(term.shape), ex.apply("lane of", [memref.packed, *point], "lane"))


def _encode_descriptor(region: LogicRegion, term: Term, block: Tensor) -> Denotation:
    return scalar(ex.apply("descriptor", [block.packed], term.dtype))


BLOCK: Op[Described] = Op(
    "block",
    infer=lambda attrs, memref: _lanes(attrs.block, memref)._replace(kind="block"),
    promises=_size_promises,
    evaluate=_evaluate_block,
    encode=_encode_block,
)
JOIN_BLOCKS: Op[Axis] = Op(
    "join_blocks",
    infer=_infer_join,
    evaluate=lambda attrs, *both: moved(lambda *data: np.concatenate(data, attrs.axis), *both),
    encode=encode_concat,
)
DESCRIPTOR: Op[Typed] = Op(
    "descriptor", infer=lambda attrs, _: attrs.type, evaluate=lambda _, block: block, encode=_encode_descriptor
)

BLOCK_OPS = (LOAD_BLOCK, STORE_BLOCK, PREFETCH_BLOCK, BLOCK, JOIN_BLOCKS, DESCRIPTOR)


def block(memref: Term, where: Described, notes: Notes = ()) -> Term:
    return make(BLOCK, (memref,), where, notes)


def join_blocks(first: Term, second: Term, axis: int) -> Term:
    return make(JOIN_BLOCKS, (first, second), Axis(axis))


def descriptor(of: Term, written: str) -> Term:
    """A block as a value of the MLIR type `written`."""
    return make(DESCRIPTOR, (of,), Typed(Scalar(written)))


def _unpacked_shape(right: Term) -> tuple[Size, ...]:
    return right.shape if right.ndim != 3 else (right.shape[0] * right.shape[2], right.shape[1])


def _infer_dpas(_: NoAttrs, left: Term, right: Term, total: Term) -> Type:
    ranks = [len(expect(operand, "vector", "an operand of dpas").shape) for operand in (left, right, total)]
    if ranks not in ([2, 2, 2], [2, 3, 2]) or not all(operand.dtype in BITS for operand in (left, right, total)):
        raise ShapeError(f"dpas takes matrices of numbers, but got {left.type}, {right.type} and {total.type}")
    if not may_equal(left.shape + _unpacked_shape(right), _expected_shapes(left, total)):
        raise ShapeError(f"dpas cannot add {left.type} times {right.type} to {total.type}")
    return total.type


def _expected_shapes(left: Term, total: Term) -> tuple[Size, ...]:
    return total.shape[0], left.shape[1], left.shape[1], total.shape[1]


def _dpas_promises(term: Term) -> Iterator[Promise]:
    left, right, total = term.args
    return same_shape(left.shape + _unpacked_shape(right), _expected_shapes(left, total), "the matrices do not fit")


def _evaluate_dpas(_: NoAttrs, left: Array, right: Array, total: Array) -> Array:
    if right.data.ndim == 3:
        right = moved(lambda data: data.transpose(0, 2, 1).reshape(-1, data.shape[1]), right)
    body = trace([dtype_name(operand.data.dtype) for operand in (left, right, total)], multiply_add)
    assert STRUCTURED.evaluate is not None
    result: Array = STRUCTURED.evaluate(Structured(MATMUL, body, (0, 0, 0)), left, right, total)
    return result


def contraction(term: Term) -> Term:
    """What a `dpas` means."""
    left, right, total = term.args
    with inside(term.scope):
        if right.ndim == 3:
            right = collapse(permute(right, [0, 2, 1]), [(0, 1), (2,)])
        return structured(MATMUL, multiply_add, [left, right, total])


DPAS: Op[NoAttrs] = Op(
    "dpas", infer=_infer_dpas, promises=_dpas_promises, evaluate=_evaluate_dpas, expansion=contraction
)


def dpas(left: Term, right: Term, total: Term, notes: Notes = ()) -> Term:
    """`total + left @ right`, in the type of `total`. `right` may be packed, with three axes."""
    return make(DPAS, (left, right, total), (), notes)


def is_zero(term: Term) -> bool:
    return term.op is CONSTANT and not term.attrs.value.array.ndim and not any(term.attrs.value.array.tobytes())


def is_block_transfer(term: Term) -> bool:
    """Whether a block op can do what a transfer on a tensor does."""
    where = term.attrs
    fills = term.op is WRITE or all(where.in_bounds) or is_zero(term.args[1])
    return bool(fills and mask_of(term) is None and where.axes == tuple(range(len(where.indices))) == (0, 1))
