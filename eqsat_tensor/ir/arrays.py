"""The shape-changing half of the NumPy-like builder: inputs, slicing, reshapes, contractions and reductions."""

from __future__ import annotations

import builtins
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir import leaves, shapes, slices
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.ir.pointwise import add, as_term, elementwise, exp, maximum, minimum, with_unit_axes
from eqsat_tensor.ir.scalars import convert
from eqsat_tensor.ir.structured import maps_of, projection, structured
from eqsat_tensor.ir.term import Term, expect
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, HALF_FLOATS, Scalar, Shaped, dtype_name

_LARGEST_F16 = 65504


def size(name: str, max: int | None = None, multiple_of: int = 1, min: int | None = 0) -> Index:
    """A size that is known only at run time, with facts that every call must respect. `min=None` allows negatives."""
    if not isinstance(name, str) or not name or name == "?":
        raise ShapeError(f"a size needs a name, but got {name!r}")
    if not all(isinstance(fact, int) for fact in (max or 0, min or 0, multiple_of)) or multiple_of < 1:
        raise ShapeError(f"the facts of size {name!r} must be whole numbers, and multiple_of positive")
    if max is not None and min is not None and max - max % multiple_of < min:
        raise ShapeError(f"no value of size {name!r} is from {min} to {max} and a multiple of {multiple_of}")
    return ix.symbol(name, min, max, multiple_of)


def as_size(value: Any) -> Size:
    if isinstance(value, Index):
        return value
    if isinstance(value, str):
        return size(value)
    if isinstance(value, Term):
        return leaves.as_size(convert(value, "index") if value.dtype in ("i8", "i16", "i32", "i64") else value)
    if isinstance(value, numbers.Integral):
        return int(value)
    raise ShapeError(f"a size or an index must be an int, a name or an et.size, but got {value!r}")


def as_sizes(values: Any) -> tuple[Size, ...]:
    return tuple(map(as_size, values)) if isinstance(values, list | tuple | range) else (as_size(values),)


def checked(term: Term) -> Term:
    """Refuses a term that is undefined whenever it runs."""
    for condition, broken in term.promises:
        if condition is False:
            raise ShapeError(f"{term.op} of {', '.join(str(arg.type) for arg in term.args)}: {broken}")
    return term


def tensor(name: str, shape: Any, dtype: Any = "f32") -> Term:
    """An input tensor; in a rule, a pattern variable."""
    if not isinstance(name, str) or not name:
        raise ShapeError(f"a tensor needs a name, but got {name!r}")
    return leaves.input_(name, Shaped("tensor", as_sizes(shape), dtype_name(dtype)))


def scalar(name: str, dtype: Any = "f32") -> Term:
    """An input number; in a rule, a pattern variable. For an index, use `size`."""
    if dtype_name(dtype) == "index":
        return leaves.index_value(size(name, min=None))
    return leaves.input_(name, Scalar(dtype_name(dtype)))


def empty(shape: Any, dtype: Any = "f32") -> Term:
    """A tensor of arbitrary values, to be written before it is read."""
    return leaves.empty(Shaped("tensor", as_sizes(shape), dtype_name(dtype)))


def fill(value: Any, target: Term) -> Term:
    """`target` with every element set to the scalar `value`."""
    filler, everywhere = as_term(value, target.dtype), projection(range(target.ndim))
    if filler.op is leaves.CONSTANT:
        return structured(maps_of([everywhere]), lambda _: filler, [target])
    return structured(maps_of([(), everywhere]), lambda item, _: item, [filler, target])


def full(shape: Any, value: Any, dtype: Any = None, kind: str = "tensor") -> Term:
    name = dtype_name(dtype or (value.dtype if isinstance(value, Term) else "f32"))
    return fill(value, leaves.empty(Shaped(kind, as_sizes(shape), name)))


def zeros(shape: Any, dtype: Any = "f32") -> Term:
    return full(shape, 0, dtype)


def _axis(axis: Any, x: Term) -> int:
    if not isinstance(axis, numbers.Integral) or not -x.ndim <= int(axis) < x.ndim:
        raise ShapeError(f"{x.type} has no axis {axis!r}")
    return int(axis) % x.ndim


def _bound(bound: Any, length: Size, default: Size) -> Size:
    """Constant bounds clamp as Python's do; symbolic ones do not."""
    value = default if bound is None else as_size(bound)
    if bound is None or not isinstance(value, int):
        return value
    return ix.maximum(0, length + value) if value < 0 else ix.minimum(value, length)


def _covered(item: slice, length: Size) -> Size:
    """The distance between constant bounds, spelled alike for slices that cut off as much, such as 1: and :-1."""
    first, last = as_size(item.start or 0), length if item.stop is None else as_size(item.stop)
    if isinstance(first, int) and first < 0:
        rest = _bound(item.stop, length, length) - _bound(first, length, 0)
        return rest if item.stop is None else ix.maximum(0, rest)
    if item.stop is not None and isinstance(last, int):
        last = length + last if last < 0 else ix.minimum(last, length)
    return last if first == 0 and item.stop is None else ix.maximum(0, last - first)


def _reversed(x: Term, axis: int) -> Term:
    length = x.shape[axis]
    if not isinstance(length, int):
        raise ShapeError(f"axis {axis} of {x.type} can be reversed only if its size is static")
    same = projection(range(x.ndim))
    flipped = [length - 1 - loop if number == axis else loop for number, loop in enumerate(same)]
    return structured(maps_of([flipped, same]), lambda item, _: item, [x, leaves.empty(x.type)])


def subscript(x: Term, key: Any) -> Term:
    """NumPy's basic indexing. An index on every axis gives a scalar."""
    expect(x, "tensor vector", "what is indexed")
    keys = list(key) if isinstance(key, tuple) else [key]
    spare = x.ndim - builtins.sum(item is not None and item is not ... for item in keys)
    dots = [number for number, item in enumerate(keys) if item is ...] or [len(keys)]
    if spare < 0 or len(dots) > 1:
        raise ShapeError(f"too many indices for {x.type}")
    keys[dots[0] : dots[0] + 1] = [slice(None)] * spare
    spans: list[tuple[Size, Size, Size]] = []
    for axis, item in enumerate(item for item in keys if item is not None):
        length = x.shape[axis]
        if not isinstance(item, slice):
            at = as_size(item)
            spans.append((at + length if isinstance(at, int) and at < 0 else at, 1, 1))
            continue
        step = 1 if item.step is None else as_size(item.step)
        if step == 0:
            raise ShapeError("a slice's step cannot be zero")
        if isinstance(step, int) and step < 0:
            x, picked = _reversed(x, axis), range(int(length))[item]  # type: ignore[arg-type]
            spans.append((length - 1 - picked.start if picked else 0, len(picked), -step))
            continue
        clamps = not any(isinstance(bound, Index | Term | str) for bound in (item.start, item.stop))
        if clamps:
            start, stop = _bound(item.start, length, 0), _bound(item.stop, length, length)
        else:
            start, stop = (as_size(d if b is None else b) for b, d in ((item.start, 0), (item.stop, length)))
            start, stop = (b + length if isinstance(b, int) and b < 0 else b for b in (start, stop))
        covered = _covered(item, length) if clamps else stop - start
        spans.append((start, covered if step == 1 else ix.ceildiv(covered, step), step))
    offsets, sizes, strides = zip(*spans) if spans else ((), (), ())
    dropped = [axis for axis, item in enumerate(i for i in keys if i is not None) if not isinstance(item, slice)]
    if len(dropped) == len(keys):
        return checked(slices.extract(x, offsets))
    if dropped or sizes != x.shape or any(at != 0 for at in offsets) or any(step != 1 for step in strides):
        x = checked(slices.extract_slice(x, slices.window(offsets, sizes, strides, dropped)))
    return with_unit_axes(x, [item is not None for item in keys if item is None or isinstance(item, slice)])


def pad(x: Term, widths: Any, value: Any = 0, nofold: bool = False) -> Term:
    """`widths` is one (low, high) pair for each axis, or one pair or amount for all."""
    pairs = widths if isinstance(widths, list | tuple) else [(widths, widths)]
    if pairs and not isinstance(pairs[0], list | tuple):
        pairs = [pairs]
    pairs = [as_sizes(pair) for pair in (list(pairs) * x.ndim if len(pairs) == 1 else pairs)]
    if any(len(pair) != 2 for pair in pairs):
        raise ShapeError(f"pad needs (low, high) pairs, but got {widths!r}")
    low, high = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    return checked(slices.pad(x, low, high, as_term(value, x.dtype), nofold))


def transpose(x: Term, *axes: Any) -> Term:
    listed = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes
    order = [_axis(axis, x) for axis in listed] if listed else list(range(x.ndim))[::-1]
    if sorted(order) != list(range(x.ndim)):
        raise ShapeError(f"{list(listed)} is not an order of the axes of {x.type}")
    return x if order == sorted(order) else shapes.permute(x, order)


def _quotient(sizes: Sequence[Size], others: Sequence[Size]) -> Size:
    left, rest = list(sizes), []
    for other in others:
        if other in left:
            left.remove(other)
        else:
            rest.append(other)
    total, divisor = shapes.product(left), shapes.product(rest)
    return total // divisor if divisor != 0 else 0


def reshape(x: Term, *shape: Any) -> Term:
    """As NumPy's, with one size allowed to be -1. It is a collapse, an expand, or one after the other."""
    target = list(as_sizes(shape[0] if len(shape) == 1 else shape))
    if -1 in target:
        at = target.index(-1)
        target[at] = _quotient(x.shape, target[:at] + target[at + 1 :])
    if any(isinstance(n, int) and n < 0 for n in target) or (
        isinstance(difference := shapes.product(x.shape) - shapes.product(target), int) and difference
    ):
        raise ShapeError(f"{x.type} cannot be reshaped to {target}")
    if not x.ndim or not target:
        return shapes.expand(x, [], target) if target else shapes.collapse(x, [])
    cuts = [(0, 0)]
    for a in range(1, x.ndim):
        for b in range(cuts[-1][1] + 1, len(target)):
            if 0 not in x.shape and shapes.product(x.shape[:a]) == shapes.product(target[:b]):
                cuts.append((a, b))
                break
    spans = list(zip(cuts, [*cuts[1:], (x.ndim, len(target))]))
    merged = shapes.collapse(x, [range(start[0], stop[0]) for start, stop in spans])
    return checked(shapes.expand(merged, [range(start[1], stop[1]) for start, stop in spans], target))


def concatenate(parts: Sequence[Any], axis: int = 0) -> Term:
    terms = [as_term(part) for part in parts]
    if not terms:
        raise ShapeError("concatenate needs at least one tensor")
    joined = shapes.concat(terms, _axis(axis, terms[0]))
    if joined.promises:
        raise ShapeError(f"{' and '.join(str(term.type) for term in terms)} cannot be joined along axis {axis}")
    return joined


def broadcast_to(x: Any, shape: Any) -> Term:
    term, target = as_term(x), as_sizes(shape)
    if term.ndim > len(target) or any(a != 1 and a != b for a, b in zip(term.shape[::-1], target[::-1])):
        raise ShapeError(f"{term.type} does not broadcast to {list(target)}")
    return elementwise(lambda item: item, term, shape=target)


def multiply_add(a: Term, b: Term, total: Term) -> Term:
    """The body of a contraction: operands are converted to the accumulator's type first."""
    return total + convert(a, total.dtype) * convert(b, total.dtype)


def _contraction(maps: Sequence[Sequence[Size]], a: Term, b: Term, shape: Sequence[Size], dtype: Any) -> Term:
    if dtype is None and a.dtype != b.dtype:
        raise ShapeError(f"the operands need one element type, but got {a.type} and {b.type}", hint="use .astype")
    return structured(maps_of(maps), multiply_add, [a, b, full(shape, 0, dtype or a.dtype, a.kind)])


def matmul(a: Any, b: Any, dtype: Any = None) -> Term:
    """As NumPy's, with batches. `dtype` is the accumulator's and the result's, if it is not the operands'."""
    a, b = as_term(a), as_term(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-builtins.min(2, b.ndim)]:
        raise ShapeError(
            f"matmul needs equal inner sizes, but got {a.type} and {b.type}",
            hint="transpose the right operand if it is stored as N x K",
        )
    batch: list[Size] = [1] * (builtins.max(a.ndim, b.ndim, 2) - 2)
    for operand in (a, b):
        for axis, length in enumerate(operand.shape[:-2], len(batch) - len(operand.shape[:-2])):
            if length != 1 and batch[axis] != 1 and length != batch[axis]:
                raise ShapeError(f"matmul needs batch sizes that broadcast, but got {a.type} and {b.type}")
            batch[axis] = batch[axis] if length == 1 else length
    rows = [len(batch)] * (a.ndim > 1)
    columns = [len(batch) + len(rows)] * (b.ndim > 1)
    inner = len(batch) + len(rows) + len(columns)
    shape = [*batch, *a.shape[-2:-1], *(b.shape[-1:] if columns else ())]
    operands, maps = [], []
    for operand, own in ((a, [*rows, inner]), (b, [inner, *columns])):
        loops = list(range(len(batch) - len(operand.shape[:-2]), len(batch)))
        kept = [operand.shape[axis] == batch[loop] for axis, loop in enumerate(loops)]
        operands.append(subscript(operand, tuple(slice(None) if keep else 0 for keep in kept)))
        maps.append(projection([loop for loop, keep in zip(loops, kept) if keep] + own))
    return _contraction([*maps, projection(range(inner))], operands[0], operands[1], shape, dtype)


def conv2d(x: Any, kernel: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, dtype: Any = None) -> Term:
    """Cross-correlation of an NHWC image with an HWCF kernel. `padding`: an amount, one for each axis, or pairs."""
    x, kernel = as_term(x), as_term(kernel)
    if x.ndim != 4 or kernel.ndim != 4 or x.shape[3] != kernel.shape[2]:
        raise ShapeError(f"conv2d needs an NHWC image and an HWCF kernel, but got {x.type} and {kernel.type}")
    strides, amounts, gaps = (v if isinstance(v, list | tuple) else (v, v) for v in (stride, padding, dilation))
    if not all(isinstance(step, int) and step > 0 for step in (*strides, *gaps)):
        raise ShapeError(f"conv2d needs positive strides and dilations, but got {stride!r} and {dilation!r}")
    pairs = [amount if isinstance(amount, list | tuple) else (amount, amount) for amount in amounts]
    if any(amount != 0 for pair in pairs for amount in pair):
        x = pad(x, [(0, 0), *pairs, (0, 0)])
    plane = [(x.shape[1 + n] - (kernel.shape[n] - 1) * gaps[n] - 1) // strides[n] + 1 for n in range(2)]
    if any(isinstance(length, int) and length < 0 for length in plane):
        raise ShapeError(f"the kernel {kernel.type} is larger than the padded image {x.type}")
    n, h, w, f, r, s, c = projection(range(7))
    maps = [(n, h * strides[0] + r * gaps[0], w * strides[1] + s * gaps[1], c), (r, s, c, f), (n, h, w, f)]
    return _contraction(maps, x, kernel, [x.shape[0], *plane, kernel.shape[3]], dtype)


def _axes(axis: Any, x: Term) -> list[int]:
    listed = range(x.ndim) if axis is None else axis if isinstance(axis, list | tuple) else [axis]
    return sorted({_axis(item, x) for item in listed})


def reduce(
    x: Term, combine: Callable[[Term, Term], Term], initial: Any, axis: Any = None, keepdims: bool = False
) -> Term:
    """Folds `combine(accumulator, element)` over some axes, from a scalar or a value of the result's shape."""
    reduced = _axes(axis, x)
    kept = [number for number in range(x.ndim) if number not in reduced]
    start = as_term(initial, x.dtype)
    if start.kind == "scalar":
        start = full(
            [x.shape[number] for number in kept], start, kind=expect(x, "tensor vector", "what is reduced").kind
        )
    maps = maps_of([projection(range(x.ndim)), projection(kept)])
    result = structured(maps, lambda item, total: combine(total, item), [x, start])
    return with_unit_axes(result, [number in kept for number in range(x.ndim)]) if keepdims else result


def sum(x: Term, axis: Any = None, keepdims: bool = False) -> Term:
    return reduce(x.astype("i64") if x.dtype == "i1" else x, add, 0, axis, keepdims)


def _count(x: Term, axis: Any) -> Size:
    return shapes.product(x.shape[number] for number in _axes(axis, x))


def _sum_in_f32(x: Term, axis: Any, keepdims: bool) -> Term:
    return reduce(x, lambda total, item: total + convert(item, "f32"), leaves.scalar(0, "f32"), axis, keepdims)


def mean(x: Term, axis: Any = None, keepdims: bool = False) -> Term:
    """Of 16-bit floats, the sum and the count are taken in f32, since either may be too large for 16 bits."""
    if x.dtype not in HALF_FLOATS:
        return sum(x, axis, keepdims) / _count(x, axis)
    total, count = _sum_in_f32(x, axis, keepdims), as_term(_count(x, axis), "f32")
    return elementwise(lambda a, b: convert(a / b, x.dtype), total, count)


def max(x: Term, axis: Any = None, keepdims: bool = False) -> Term:
    lowest = -math.inf if x.dtype in FLOAT_BITS else 0 if x.dtype == "i1" else -(2 ** (BITS[x.dtype] - 1))
    return reduce(x, maximum, lowest, axis, keepdims)


def min(x: Term, axis: Any = None, keepdims: bool = False) -> Term:
    highest = math.inf if x.dtype in FLOAT_BITS else 1 if x.dtype == "i1" else 2 ** (BITS[x.dtype] - 1) - 1
    return reduce(x, minimum, highest, axis, keepdims)


def softmax(x: Term, axis: int = -1) -> Term:
    powers = exp(x - max(x, axis, keepdims=True))
    if x.dtype != "f16" or ix.bounds(_count(x, axis))[1] <= _LARGEST_F16:  # no power exceeds 1, so their sum fits
        return powers / sum(powers, axis, keepdims=True)
    return elementwise(lambda a, b: convert(convert(a, "f32") / b, x.dtype), powers, _sum_in_f32(powers, axis, True))
