"""Software prefetching. It changes no result, and a prefetch never faults.

When a loop slides a window over a tensor that is too large for L2, the window of its next step is fetched during this
one. The fetches are spread over the steps of the innermost loops that compute on registers: there they cost one
instruction each, while a burst would wait for memory just as the loads do.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from eqsat_tensor.codegen.llvm.builder import Register, constant
from eqsat_tensor.codegen.llvm.context import Lowerer
from eqsat_tensor.codegen.llvm.schedule import Schedule
from eqsat_tensor.codegen.llvm.views import View, merged
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Condition, Size
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import element_bytes, flatten
from eqsat_tensor.ops.control import CARRIED, LOOP, Loop
from eqsat_tensor.ops.slices import EXTRACT_SLICE, Window

_LINE = 64
_MOST_IN_A_STEP = 2
_MOST_TILE_LINES = 48
# The number of steps that hides a load from memory, and that a loop of unknown length is taken to have.
_LONG = 64
_BRIEF = 128  # rows, up to which a product waits for its other operand


class Traversal(NamedTuple):
    """`rows` runs of `length` bytes, `stride` bytes apart. Where only a call tells a run's length, that is `actual`."""

    start: Register
    length: int
    rows: int = 1
    stride: Size = 0
    actual: Size | None = None


def _most(size: Size) -> float:
    return ix.bounds(size)[1]


def _is_brief(loop: Term[Loop]) -> bool:
    """Whether a loop takes a run-time number of steps, in a branch for small values of the sizes that decide it."""
    atoms = ix.leaves(loop.attrs.scope.ranges[-1].trips)
    branches = (scope.condition for scope in loop.scope.chain if scope.kind == "branch")
    limits = (each.parts[0] for each in branches if isinstance(each, Condition) and each.kind == "ge")
    return bool(atoms) and any(atoms <= limit.leaves and 0 < limit.high <= _BRIEF for limit in limits)


def _trips(loop: Term[Loop]) -> int:
    if _is_brief(loop):
        return 1
    trips = math.prod(_most(span.trips) for span in loop.attrs.scope.ranges)
    return max(1, int(trips)) if math.isfinite(trips) else _LONG


def _loops(schedule: Schedule) -> list[Term]:
    return [term for term in schedule.order if term.op is LOOP]


def _elements(type_: Any) -> int:
    return int(math.prod(type_.shape)) if type_.kind == "vector" else 1


def _work(context: Lowerer, loop: Term[Loop]) -> int:
    """How many accumulator lanes a loop's innermost loops update."""
    inner = _loops(context.schedule(loop.args[1], loop.attrs.scope))
    if inner:
        return _trips(loop) * sum(_work(context, each) for each in inner)
    carried = flatten(loop.type)
    return 0 if any(map(context.in_memory, carried)) else _trips(loop) * sum(_elements(each) for each in carried)


def _slides(term: Term) -> bool:
    if term.op is not EXTRACT_SLICE or not term.scope.ranges or term.hidden:
        return False
    return any(term.scope.variables[-1].atom in ix.leaves(offset) for offset in term.attrs.offsets)


def _is_cold(context: Lowerer, term: Term, scope: Scope) -> bool:
    """Whether a loop finds a tensor outside L2: it is too large, or is itself a new window of one that is."""
    if math.prod(map(_most, term.shape)) * element_bytes(term.dtype) > context.target.l2_bytes * 3 // 4:
        return True
    return term.scope is scope.parent and _slides(term) and _is_cold(context, term.args[0], term.scope)


def _traversal(view: View) -> Traversal | None:
    (flat,), size = merged(view), element_bytes(view.dtype)
    counts = [_most(length) for length in flat.shape]
    if len(counts) not in (1, 2) or flat.strides[-1] != 1 or not 0 < math.prod(counts) < math.inf:
        return None
    if len(counts) == 1:
        return Traversal(flat.pointer, int(counts[0]) * size)
    return Traversal(flat.pointer, int(counts[1]) * size, int(counts[0]), flat.strides[0] * size)


def _next_window(term: Term[Window]) -> Window:
    """Where a slice is in its loop's next step, but never beyond its tensor. There the page may not be mapped, and
    every fetch from it would then search the page tables anew."""
    variable, step, window = term.scope.variables[-1], term.scope.ranges[-1].step, term.attrs
    offsets = []
    for at, size, stride, length in zip(*window[:3], term.args[0].shape):
        moved = ix.substitute(at, lambda atom: ix.from_atom(atom) + (step if atom is variable.atom else 0))
        last = length - 1 - (size - 1) * stride
        offsets.append(ix.minimum(moved, last) if variable.atom in ix.leaves(at) else at)
    return window._replace(offsets=tuple(offsets))


def _next_windows(context: Lowerer, schedule: Schedule) -> Iterator[Traversal]:
    scope = schedule.scope
    for term in filter(_slides, schedule.order):
        whole = term.args[0]
        if whole.scope is not scope and whole.kind == "tensor" and _is_cold(context, whole, scope):
            traversal = _traversal(context.memory.sliced(context.value(whole), _next_window(term)))
            if traversal is not None and traversal.rows * traversal.length <= context.target.l2_bytes // 2:
                yield traversal


def _shifted(context: Lowerer, traversal: Traversal, count: Size) -> Traversal:
    return traversal._replace(start=context.builder.offset(traversal.start, "i8", context.indexes.size(count)))


def _fetch(context: Lowerer, traversal: Traversal, offsets: Sequence[int]) -> None:
    for row in range(traversal.rows):
        for offset in offsets:
            address = _shifted(context, traversal, row * traversal.stride + offset).start
            context.builder.call("void", "llvm.prefetch.p0", address, *(constant("i32", flag) for flag in (0, 3, 1)))


def _divided(context: Lowerer, length: Size, parts: Size) -> Size:
    return context.indexes.variable(context.indexes.size(ix.ceildiv(length, ix.maximum(1, parts))))


def _share(context: Lowerer, traversal: Traversal, step: Size, loop: Term[Loop], innermost: bool) -> Traversal | None:
    """The part of a traversal that falls to one step of a loop."""
    trips = _trips(loop)
    if traversal.actual is not None:
        actual, length = (
            _divided(context, traversal.actual, loop.attrs.scope.ranges[-1].trips),
            -(-traversal.length // trips),
        )
        length = min(length, _MOST_IN_A_STEP * _LINE) if innermost else length
        return _shifted(context, traversal, step * actual)._replace(length=length, actual=actual)
    if traversal.rows == 1:
        length = -(-traversal.length // trips)
        fits = length >= _LINE // 8 and (not innermost or length <= _MOST_IN_A_STEP * _LINE)
        return _shifted(context, traversal, step * length)._replace(length=length) if fits else None
    if traversal.length > 1 and not innermost:
        # The first steps take one line of every row each. The others stay on one address.
        busy = step * _LINE < traversal.length + _LINE
        stride = context.indexes.variable(context.indexes.size(ix.select(busy, traversal.stride, 0)))
        column = _shifted(context, traversal, ix.minimum(step * _LINE, traversal.length - 1))
        return column._replace(length=1, stride=stride) if traversal.length <= trips * _LINE else None
    rows = -(-traversal.rows // trips)
    fits = traversal.length == 1 and 2 * traversal.rows > trips and (not innermost or rows <= _MOST_IN_A_STEP)
    return _shifted(context, traversal, step * rows * traversal.stride)._replace(rows=rows) if fits else None


def _parts(context: Lowerer, traversal: Traversal, hosts: Sequence[Term[Loop]]) -> Iterator[Traversal]:
    """One for each loop. Brief loops take as much as they turn out to have steps, which may be all of it."""
    whole = traversal.length if traversal.actual is None else traversal.actual
    if traversal.rows == 1 and all(map(_is_brief, hosts)):
        counts = [host.attrs.scope.ranges[-1].trips for host in hosts]
        each = _divided(context, whole, sum(counts))
        for number, count in enumerate(counts):
            yield _shifted(context, traversal, sum(counts[:number]) * each)._replace(actual=count * each)
        return
    length, actual = -(-traversal.length // len(hosts)), ix.ceildiv(whole, len(hosts))
    for number in range(len(hosts)):
        part = _shifted(context, traversal, number * actual)
        yield part._replace(length=length, actual=None if traversal.actual is None else actual)


def _fetch_result(context: Lowerer, schedule: Schedule, carried: View) -> None:
    """A register tile's lines are fetched before its loop, so that its stores find them."""
    span = _most(carried.shape[0] * carried.strides[0]) if carried.shape else 1
    if span * element_bytes(carried.dtype) < context.target.l2_bytes:
        return
    for term in filter(_slides, schedule.order):
        own = term.args[0].op is CARRIED and term.args[0].scope is schedule.scope
        traversal = _traversal(context.memory.sliced(carried, term.attrs)) if own else None
        if traversal is not None and traversal.rows * (traversal.length // _LINE + 1) <= _MOST_TILE_LINES:
            _fetch(context, traversal, [*range(0, traversal.length, _LINE), traversal.length - 1])


def prefetch(context: Lowerer, loop: Term, schedule: Schedule, carried: Sequence[View]) -> None:
    """At the start of a step: takes its share of what outer loops want, and hands it on with its own next windows."""
    scope, inner = schedule.scope, _loops(schedule)
    step = (scope.variables[-1] - scope.ranges[-1].start) // scope.ranges[-1].step
    shares = [_share(context, traversal, step, loop, not inner) for traversal in context.traversals.pop(loop, [])]
    traversals = [share for share in shares if share is not None]
    if not inner:
        for traversal in traversals:
            _fetch(context, traversal, range(0, traversal.length, _LINE))
        return
    work = {each: _work(context, each) for each in inner if len(each.attrs.scope.ranges) == 1}
    hosts = sorted((each for each in work if 3 * work[each] > max(work.values())), key=lambda each: -work[each])
    if not hosts:
        return
    for traversal in [*traversals, *_next_windows(context, schedule)]:
        sharing = [each for each in inner if each in (hosts if traversal.rows == 1 else hosts[:1])]
        for host, part in zip(sharing, _parts(context, traversal, sharing)):
            context.traversals.setdefault(host, []).append(part)
    on_registers = not any(map(context.in_memory, flatten(hosts[0].type)))
    if on_registers and _trips(hosts[0]) >= _LONG and loop.kind == "tensor":
        _fetch_result(context, schedule, carried[0])
