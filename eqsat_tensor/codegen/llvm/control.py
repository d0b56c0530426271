"""Loops and branches. Tensors are carried in place; scalars, vectors and memrefs in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from eqsat_tensor.codegen.llvm.builder import Register, i64
from eqsat_tensor.codegen.llvm.context import Lowered, Lowerer, Lowering
from eqsat_tensor.codegen.llvm.memrefs import MEMREFS
from eqsat_tensor.codegen.llvm.prefetching import prefetch
from eqsat_tensor.codegen.llvm.schedule import CAPTURED, Ref, Schedule, destinations, operand_refs
from eqsat_tensor.codegen.llvm.tasks import BEGIN, END, is_outermost, outlined, task_for
from eqsat_tensor.codegen.llvm.transfers import TRANSFERS, fullness
from eqsat_tensor.codegen.llvm.views import Buffer, View, dense
from eqsat_tensor.cost.threads import is_worth_sharing
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Condition, Size
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Op, Term
from eqsat_tensor.ir.types import DYNAMIC, flatten
from eqsat_tensor.ops.control import CARRIED, IF, LOOP, Branches, Loop, carried_by
from eqsat_tensor.ops.memory import is_state
from eqsat_tensor.ops.shapes import product
from eqsat_tensor.ops.structured import STRUCTURED


def _to_registers(context: Lowerer, value: Any, type_: Any) -> list[Register]:
    if is_state(type_) or context.in_memory(type_):
        return []
    if isinstance(value, View):
        return [value.pointer, *map(context.indexes.size, (*value.shape, *value.strides))]
    return [value] if isinstance(value, Register) else context.registers(value, type_)


def _read_shape(context: Lowerer, values: Iterator[Register], type_: Any) -> tuple[Size, ...]:
    found = [next(values) for _ in type_.shape]
    return tuple(
        context.indexes.variable(value) if size is DYNAMIC else size for size, value in zip(type_.shape, found)
    )


def _from_registers(context: Lowerer, values: Iterator[Register], type_: Any) -> Lowered:
    if is_state(type_):
        return None
    if type_.kind == "memref":
        address, shape = next(values), _read_shape(context, values, type_)
        strides = tuple(context.indexes.variable(next(values), None) for _ in shape)
        return View(MEMREFS, address, type_.dtype, shape, strides)
    return context.from_registers(values, type_) if type_.kind != "scalar" else next(values)


def _is_known(condition: Cond, scope: Scope) -> bool:
    """Whether a condition can be computed on entering a scope."""
    return all(
        scope.within(atom.parts[0]) if atom.kind == "iv" else atom.parts[0].scope.depth < scope.depth
        for atom in ix.leaves(condition)
        if atom.kind != "symbol"
    )


def _is_about_remainders(condition: Condition) -> bool:
    """Whether it depends on loops, but only on those of at most one step. Such a tile is seldom full."""
    spans = [atom.parts[0].ranges[atom.parts[1]] for atom in condition.leaves if atom.kind == "iv"]
    return bool(spans) and all(ix.bounds(span.trips)[1] <= 1 for span in spans)


class OpenLoop:
    """`buffers` are the carried tensors, by leaf. `has_moved` is set if an iteration copies into one of them whole."""

    def __init__(self, context: Lowerer, term: Term[Loop]) -> None:
        self.context, self.builder, self.term = context, context.builder, term
        self.scope: Scope = term.attrs.scope
        self.types = flatten(term.attrs.type)
        self.schedule = context.schedule(term.args[1], self.scope)
        self.initial = [context.values[ref] for ref in operand_refs(term)]
        self.buffers = {
            leaf: context.region.destination(term, leaf, value)
            for leaf, value in enumerate(self.initial)
            if context.in_memory(self.types[leaf])
        }
        self.has_moved = False

    def emit(self) -> list[Lowered]:
        context, registers = self.context, self._registers(self.initial)
        early, outer = self._check_early(), context.carries_memrefs
        context.carries_memrefs |= any(type_.kind == "memref" for type_ in self.types)
        buffers = list(self.buffers.values()) if len(self.buffers) == len(self.types) else None
        if self.scope.kind == "forall" and buffers and context.target.threads > 1 and not context.is_parallel:
            task = task_for(context, self.term, buffers, self._emit_chunk)
            trips = context.indexes.size(product(span.trips for span in self.scope.ranges))
            task.call(context, trips, is_worth_sharing(self.term, context.target))
        elif is_outermost(self.term) and not registers:
            task_for(context, self.term, buffers, self._emit_whole).call(context, i64(0))
        else:
            registers = self._nest(0, registers)
        context.checked -= early
        context.carries_memrefs = outer
        return self._values(registers)

    def _registers(self, values: Sequence[Any]) -> list[Register]:
        return [item for pair in zip(values, self.types) for item in _to_registers(self.context, *pair)]

    def _values(self, registers: Sequence[Register]) -> list[Lowered]:
        left = iter(registers)
        return [
            self.buffers.get(leaf) or _from_registers(self.context, left, type_)
            for leaf, type_ in enumerate(self.types)
        ]

    def _check_early(self) -> set[Term]:
        """An innermost loop's promises are tested before it, at its first and last step, if that settles them."""
        if self.scope.kind != "for" or any(term.regions for term in self.schedule.order):
            return set()
        (span,), (variable,) = self.scope.ranges, self.scope.variables
        early = {
            term
            for term in self.schedule.order
            if all(
                _is_known(condition, self.scope) and _is_convex(condition, variable) for condition, _ in term.promises
            )
        }
        for term in self.schedule.order:
            for condition, broken in term.promises if term in early else ():
                ends = [
                    ix.substitute(condition, lambda atom, at=at: at if atom is variable.atom else ix.from_atom(atom))  # type: ignore[misc]
                    for at in (span.start, span.start + (span.trips - 1) * span.step)
                ]
                holds = (span.stop <= span.start) | ix.all_of(ends)
                self.context.require(holds, f"{term.op} giving {term.type}: {broken}", self.term.scope)
        self.context.checked |= early
        return early

    def _nest(self, axis: int, registers: list[Register]) -> list[Register]:
        if axis == len(self.scope.ranges):
            return self._iteration(registers)

        def iterate(counter: Register, carried: list[Register]) -> list[Register]:
            self.context.indexes.bind(self.scope.variables[axis], counter)
            return self._nest(axis + 1, carried)

        start, stop, step = map(self.context.indexes.size, self.scope.ranges[axis])
        return self.builder.loop(start, stop, step, registers, iterate, unroll=self._is_short_and_hot(registers))

    def _is_short_and_hot(self, registers: Sequence[Register]) -> bool:
        """Whether counting takes a share of each step that unrolling would win back."""
        most = min(16, self.context.target.vector_registers - 4)  # with fewer to spare, unrolling would spill
        if self.buffers or any(term.regions for term in self.schedule.order) or not 2 <= len(registers) <= most:
            return False
        operations = sum(len(term.attrs.body.operations) for term in self.schedule.order if term.op is STRUCTURED)
        return 0 < operations <= 2 and ix.bounds(self.scope.ranges[-1].trips)[1] >= 32

    def _iteration(self, registers: list[Register]) -> list[Register]:
        """Where masks are known only at run time, full tiles get a copy of the body that has none."""
        context = self.context
        prefetch(context, self.term, self.schedule, list(self.buffers.values()))
        masks = _masks_in(context, self.schedule) or ()
        conditions = [c for c in dict.fromkeys(masks) if c not in context.decided and _is_known(c, self.scope)]
        conditions = [condition for condition in conditions if not _is_about_remainders(condition)]
        if not conditions:
            return self._body(registers)

        def version(full: bool) -> list[Register]:
            outer, context.decided = context.decided, context.decided | dict.fromkeys(conditions, full)
            results = self._body(registers)
            context.decided = outer
            return results

        all_full = context.indexes.condition(ix.all_of(conditions))
        return self.builder.branch(all_full, lambda: version(True), lambda: version(False))

    def _body(self, registers: list[Register]) -> list[Register]:
        context = self.context
        with context.enter(self.term.args[1], self.scope) as region:
            own = {
                leaf: replace(view, buffer=Buffer(view.buffer.storage, region), shape=self.types[leaf].shape, path=())
                for leaf, view in self.buffers.items()
            }
            for leaf, value in enumerate(self._values(registers)):
                region.define((carried_by(self.term), leaf), own.get(leaf, value))
            region.targets = own if self.scope.kind == "for" else {}
            results = context.run()
            for leaf, result in enumerate(results):
                if isinstance(result, View):
                    context.require_shape(result.shape, self.types[leaf].shape, "a loop's body changes a carried shape")
            following = self._registers(results)
            self.has_moved |= region.deliver([(results[leaf], view) for leaf, view in own.items()])
            return following

    def _emit_whole(self) -> bool:
        self._nest(0, [])
        return False

    def _emit_chunk(self) -> bool:
        """Some of a forall's iterations. Says whether they could be shown to keep to their own windows."""
        context, ranges = self.context, self.scope.ranges

        def iterate(counter: Register, _: list[Register]) -> None:
            rest: Size = context.indexes.variable(counter)
            for axis, span in list(enumerate(ranges))[::-1]:
                trips = ix.maximum(1, span.trips)
                step, rest = (rest % trips, rest // trips) if axis else (rest, 0)
                context.indexes.bind(self.scope.variables[axis], context.indexes.size(span.start + step * span.step))
            self._iteration([])

        context.is_parallel = True
        self.builder.loop(BEGIN, END, i64(1), [], iterate)
        context.is_parallel = False
        return not self.has_moved


def _is_convex(condition: Cond, variable: ix.Index) -> bool:
    """Whether the values of `variable` that meet a condition plainly form one interval."""
    if isinstance(condition, bool) or variable.atom not in condition.leaves:
        return True
    if condition.kind in ("and", "or"):
        varying = [part for part in condition.parts if variable.atom in part.leaves]
        return (condition.kind == "and" or len(varying) == 1) and all(_is_convex(part, variable) for part in varying)
    return condition.kind != "ne" and all(variable.atom not in atom.leaves for atom, _ in condition.parts[0].terms)


def _masks_in(context: Lowerer, schedule: Schedule) -> list[Condition] | None:
    """When the transfers of a tile are full; None if this is no tile, but a loop over tiles."""
    found: list[Condition] = []
    for term in schedule.order:
        if term.op in TRANSFERS:
            found += fullness(term)
        elif term.op is LOOP:
            if any(map(context.in_memory, flatten(term.type))):
                return None
            inner = _masks_in(context, context.schedule(term.args[1], term.attrs.scope))
            if inner is None:
                return None
            found += inner
    return found


def _updated_value(ref: Ref, scope: Scope) -> Ref:
    """The value from outside a branch that its result is an update of, or else a value inside it."""
    while ref[0].scope is scope and destinations(ref[0]):
        ref = operand_refs(ref[0])[destinations(ref[0])[ref[1]]]
    return ref


def _branch_target(context: Lowerer, term: Term, leaf: int, type_: Any) -> View | tuple[Buffer, int]:
    """Where both branches leave a tensor; just a slot if its shape is not known before."""
    region = context.region
    if any(size is DYNAMIC for size in type_.shape):
        return region.new_buffer()
    for body, scope in zip(term.args, term.regions):
        ref = _updated_value(context.schedule(body, scope).results[leaf], scope)
        old = None if ref[0].scope is scope else context.values[ref]
        if old is not None and old.shape == type_.shape and region.may_write(old, [CAPTURED]):
            return region.claim(old)
    return region.allocate((term, leaf), type_.dtype, type_.shape)


def _if(context: Lowerer, term: Term[Branches]) -> list[Lowered]:
    types = flatten(term.type)
    places = {n: _branch_target(context, term, n, type_) for n, type_ in enumerate(types) if context.in_memory(type_)}

    def branch(which: int) -> list[Register]:
        with context.enter(term.args[which], term.regions[which]) as region:
            # A branch may spell a size more simply, from what its condition says.
            own = flatten(term.args[which].type)
            region.targets = {n: replace(at, shape=own[n].shape) for n, at in places.items() if isinstance(at, View)}
            results, registers, moves = context.run(), [], []
            for leaf, (result, type_) in enumerate(zip(results, types)):
                place = places.get(leaf)
                if isinstance(place, tuple):
                    address = context.scratch.reserve(place[1], result.dtype, result.shape)
                    place = dense(place[0], address, result.dtype, result.shape)
                    registers += [address, *map(context.indexes.size, result.shape)]
                if place is None:
                    registers += _to_registers(context, result, type_)
                else:
                    moves.append((result, replace(place, shape=result.shape)))
            region.deliver(moves)
            return registers

    def choose() -> list[Register]:
        condition = context.indexes.condition(term.attrs.then.condition)
        return context.builder.branch(condition, lambda: branch(0), lambda: branch(1))

    if term.scope is ROOT and all(isinstance(places.get(leaf), View) for leaf in range(len(types))):
        outlined(context, lambda: bool(choose())).call(context, i64(0))  # so equal layers share their versions
        merged: Iterator[Register] = iter(())
    else:
        merged = iter(choose())
    results: list[Lowered] = []
    for leaf, type_ in enumerate(types):
        place = places.get(leaf)
        if isinstance(place, tuple):
            results.append(dense(place[0], next(merged), type_.dtype, _read_shape(context, merged, type_)))
        else:
            results.append(place or _from_registers(context, merged, type_))
    return results


HANDLERS: dict[Op, Lowering] = {
    LOOP: lambda context, term: OpenLoop(context, term).emit(),
    IF: _if,
    CARRIED: lambda context, term: (),  # its loop has defined it
}
