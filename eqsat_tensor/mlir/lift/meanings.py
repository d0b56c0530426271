"""Ops that stay opaque: why they do, the sizes of their results, and how the interpreter runs some of them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from eqsat_tensor.errors import UndefinedBehaviorError, UnsupportedError
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.interpreter import Interpreter
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import INTEGER_BITS, numpy_dtype
from eqsat_tensor.ir.values import Array, moved
from eqsat_tensor.mlir import named
from eqsat_tensor.mlir.lift.context import HANDLERS, Context, NotModelled, term_type
from eqsat_tensor.mlir.outline import FunctionSpan
from eqsat_tensor.mlir.payload import Meaning, Obstacle, Unmodelled
from eqsat_tensor.mlir.spelling import symbol_text
from eqsat_tensor.mlir.tree import DYNAMIC, Ints, Operation, Raw, Resource, ShapedType, Value
from eqsat_tensor.mlir.verify import dropped_axes
from eqsat_tensor.ops.control import unbundle
from eqsat_tensor.ops.memory import INITIAL_STATE, opaque, overwrite
from eqsat_tensor.programs.arguments import bind
from eqsat_tensor.programs.program import Program

_SHAPED_LIKE_OPERAND = {
    **dict.fromkeys(("tensor.insert", "tensor.insert_slice", "vector.transfer_write", "linalg.pack"), 1),
    **dict.fromkeys(("linalg.unpack", "linalg.softmax", "bufferization.materialize_in_destination"), 1),
    **dict.fromkeys(("memref.cast", "bufferization.to_tensor", "bufferization.to_buffer"), 0),
}
_ALLOCATIONS = ("memref.alloc", "memref.alloca", "bufferization.alloc_tensor")
# Their last three groups of operands are offsets, sizes and strides.
_WINDOWS = ("memref.subview", "memref.reinterpret_cast", "tensor.extract_slice", ".dispatch.tensor.load")


def _ints(op: Operation, key: str) -> tuple[int, ...]:
    listed = op.attributes.get(key)
    return listed.values if isinstance(listed, Ints) else ()


def _dynamic_sizes(op: Operation) -> Sequence[Value] | None:
    """The operands that give the `?` sizes of the op's one result, in order."""
    if op.name in _ALLOCATIONS and op.segments:
        return op.groups()[0]
    segments = op.segments or _ints(op, "operandSegmentSizes")
    if op.name.endswith(_WINDOWS) and len(segments) > 3 and sum(segments) == len(op.operands):
        return op.operands[sum(segments[:-2]) : sum(segments[:-1])]
    return None


def _result_sizes(context: Context, op: Operation) -> list[Sequence[Size] | None]:
    """For each result a size for each axis, or None where only the running op knows them."""
    shapes: list[Sequence[Size] | None] = [None] * len(op.results)
    if not op.results:
        return shapes
    written = [getattr(value.type, "shape", ()) for value in op.results]
    if op.segments is not None and op.name in named.STRUCTURED and len(op.results) == op.segments[1]:
        shapes = [context.terms[value].shape for value in op.groups()[1]]
    elif op.segments is not None and op.name in _SHAPED_LIKE_OPERAND:
        shapes[0] = context.terms[op.operands[_SHAPED_LIKE_OPERAND[op.name]]].shape
    elif (values := _dynamic_sizes(op)) and [value.type for value in values] == ["index"] * written[0].count(None):
        dynamic = iter(context.sizes(values))
        shapes[0] = [next(dynamic) if size is None else size for size in written[0]]
    return [shape if shape is not None and len(shape) == len(text) else None for shape, text in zip(shapes, written)]


def _allocate(op: Operation, results: Any, *operands: Array) -> list[Array]:
    if op.segments and op.name == "bufferization.alloc_tensor" and op.segments[1]:
        return [operands[0]]
    shape = results[0].shape
    return [Array(np.zeros(shape, numpy_dtype(results[0].dtype)), np.ones(shape, bool))]


def _copy(op: Operation, results: Any, source: Array, dest: Array) -> list[Array]:
    if source.data.shape != dest.data.shape:
        raise UndefinedBehaviorError(f"{op.name} from shape {source.data.shape} to shape {dest.data.shape}")
    if results:
        return [source]
    overwrite(dest, source)
    return []


def _view(array: Array, where: Any) -> Array:
    return Array(array.data[where], None if array.poison is None else array.poison[where])


def _subview(op: Operation, results: Any, source: Array, *operands: Array) -> list[Array]:
    dynamic = iter(int(operand.data) for operand in operands)
    offsets, sizes, strides = (
        [next(dynamic) if entry == DYNAMIC else entry for entry in _ints(op, f"static_{key}")]
        for key in ("offsets", "sizes", "strides")
    )
    result = op.results[0].type
    written = [None if size == DYNAMIC else size for size in _ints(op, "static_sizes")]
    dropped = dropped_axes(written, result.shape) if isinstance(result, ShapedType) else None
    if dropped is None or min(strides, default=1) < 1 or len(offsets) != source.data.ndim:
        raise UnsupportedError("this memref.subview cannot be run")
    where: list[Any] = []
    for axis, (at, size, stride, whole) in enumerate(zip(offsets, sizes, strides, source.data.shape)):
        if size < 0 or (size and not 0 <= at <= whole - 1 - (size - 1) * stride):
            raise UndefinedBehaviorError(f"memref.subview is out of bounds on axis {axis}")
        where.append(at if axis in dropped else slice(at, at + size * stride, stride))
    return [_view(source, (*where, ...))]


def _lanes(op: Operation, base: Array, indices: Sequence[Array], shape: Sequence[int]) -> Array:
    leading = len(indices) - len(shape)
    where: list[Any] = []
    for axis, (index, size, whole) in enumerate(zip(indices, [*[1] * leading, *shape], base.data.shape)):
        if not 0 <= (at := int(index.data)) <= whole - size:
            raise UndefinedBehaviorError(f"{op.name} is out of bounds on axis {axis}")
        where.append(at if axis < leading else slice(at, at + size))
    return _view(base, (*where, ...))


def _vector_load(op: Operation, results: Any, base: Array, *indices: Array) -> list[Array]:
    return [moved(np.array, _lanes(op, base, indices, results[0].shape))]


def _vector_store(op: Operation, results: Any, value: Array, base: Array, *indices: Array) -> list[Array]:
    overwrite(_lanes(op, base, indices, value.data.shape), value)
    return []


def _shuffle(op: Operation, results: Any, *both: Array) -> list[Array]:
    mask = list(_ints(op, "mask"))
    picked = moved(lambda *data: np.concatenate([np.atleast_1d(part) for part in data])[mask], *both)
    poison = picked.undefined.copy()
    poison[np.array(mask) < 0] = True
    return [Array(picked.data, poison if poison.any() else None)]


def _assert(op: Operation, results: Any, condition: Array) -> list[Array]:
    if not condition.data:
        raise UndefinedBehaviorError(f"an assertion failed: {op.attributes['msg']}")
    return []


def _as_type(array: Array, dtype: str) -> Array:
    """A callee's signature may mark as unsigned what its caller holds as signless."""
    is_integer = dtype in INTEGER_BITS and array.data.dtype != numpy_dtype(dtype)
    return array._replace(data=array.data.view(numpy_dtype(dtype))) if is_integer else array


def _call(callee: Callable[[], Any], op: Operation, results: Any, *operands: Array) -> list[Any]:
    program = callee()
    if program is None:
        symbol = getattr(op.attributes["callee"], "text", "")
        raise UnsupportedError(f"{symbol} has no body that was read, so a program that calls it cannot be run")
    operands = tuple(map(_as_type, operands, (term.dtype for term in program.inputs)))
    _, sizes = bind(program, [operand.data for operand in operands])
    values = {INITIAL_STATE: None, **dict(zip(program.inputs, operands))}
    try:
        returned = Interpreter(values, sizes).run(program.root)[program.state is not None :]
    except RecursionError:
        raise UnsupportedError(f"the calls of @{program.name} nest too deeply to be run") from None
    return [_as_type(array, result.dtype) for array, result in zip(returned, results)]


_MEANINGS: dict[str, Callable[..., list[Any]]] = {
    **dict.fromkeys(_ALLOCATIONS, _allocate),
    **dict.fromkeys(("memref.dealloc", "bufferization.dealloc_tensor", "gpu.barrier"), lambda *_: []),
    **dict.fromkeys(("memref.copy", "bufferization.materialize_in_destination"), _copy),
    "memref.cast": lambda op, results, source: [source],
    "memref.subview": _subview,
    "bufferization.to_tensor": lambda op, results, source: [moved(np.array, source)],
    "bufferization.to_buffer": lambda op, results, source: [moved(np.array, source)],
    "vector.load": _vector_load,
    "vector.store": _vector_store,
    "vector.shuffle": _shuffle,
    "cf.assert": _assert,
}


class Callees:
    """The functions of a file that a call can be run through."""

    def __init__(self, text: str, spans: Sequence[FunctionSpan], seed: int | None) -> None:
        self._text, self._seed = text, seed
        self.programs: dict[int, Program] = {}
        self._spans: dict[tuple[int, str], list[FunctionSpan]] = {}
        for span in spans:
            self._spans.setdefault((span.chunk_start, symbol_text(span.name)), []).append(span)

    @cached_property
    def _digest(self) -> str:
        return hashlib.blake2b(self._text.encode(errors="surrogatepass"), digest_size=12).hexdigest()

    def find(self, caller: FunctionSpan, symbol: str) -> tuple[Callable[[], Program | None], str]:
        """The callee, which may not be lifted yet, and what tells it from another file's function of that name."""
        spans = self._spans.get((caller.chunk_start, symbol), [])
        if len(spans) != 1 or spans[0].is_declaration:
            return lambda: None, ""
        return partial(self.programs.get, id(spans[0])), f"{self._digest}:{self._seed}:{spans[0].start}"


def _meaning(op: Operation, find_callee: Callable[[str], Any]) -> Meaning:
    if op.segments is not None and op.name == "func.call" and isinstance(symbol := op.attributes["callee"], Raw):
        callee, identity = find_callee(symbol.text)
        return Meaning(partial(_call, callee, op), callee, identity)
    return Meaning(partial(_MEANINGS[op.name], op) if op.segments is not None and op.name in _MEANINGS else None)


def _obstacle(context: Context, op: Operation, failure: NotModelled) -> Obstacle:
    inner, weights = failure.op or op, op.attributes.get("value")
    locate = partial(context.source.locate, inner.start if inner.start >= 0 else op.start)
    if isinstance(weights, Resource) and context.weights.are_missing(weights):
        hint = "`eqsat-tensor run --random-weights` draws values for such weights"
        return Obstacle(f"the file elides the data of dense_resource<{weights.key}> : {weights.type}", locate, hint)
    place = f" inside {op.name}" if inner is not op else " in this form" if op.name in HANDLERS else ""
    reason = f" ({failure.reason})" if failure.reason else ""
    return Obstacle(f"{inner.name} is not modelled{place}{reason}", locate)


def carry(context: Context, op: Operation, failure: NotModelled | None = None) -> list[Term]:
    """The results of an op that is kept as it is, in order with all other effects."""
    state, obstacle = context.current_state(), _obstacle(context, op, failure or NotModelled())
    payload = Unmodelled(op, _meaning(op, context.callee), obstacle, context.read_function)
    operands = [context.terms[value] for value in (*op.operands, *payload.captures)]
    results = list(map(term_type, (value.type for value in op.results), _result_sizes(context, op)))
    context.state, *values = unbundle(opaque(state, payload, operands, results))
    return values
