"""Loops as functions of their own: `i32 (ptr captured, ptr scratch, i64 begin, i64 end)`.

The thread pool runs these. They also let outermost loops that differ only in their operands be lowered once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from eqsat_tensor.codegen.llvm.builder import Register
from eqsat_tensor.codegen.llvm.context import Lowerer
from eqsat_tensor.codegen.llvm.regions import Scratch
from eqsat_tensor.codegen.llvm.schedule import refs
from eqsat_tensor.codegen.llvm.vectors import UNCHANGING
from eqsat_tensor.codegen.llvm.views import View
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.transfers import CREATE_MASK

BEGIN, END = Register("i64", 1, "%begin"), Register("i64", 1, "%end")


class Task(NamedTuple):
    """`captured` are the names of the caller's values that it uses; `slots` counts its scratch slots."""

    function: Register
    captured: tuple[str, ...]
    slots: int
    is_parallel: bool

    def call(self, context: Lowerer, trips: Register, is_worth_sharing: Cond = False) -> None:
        b, scratch = context.builder, context.scratch
        scratch.reach = max(scratch.reach, scratch.count + self.slots)
        record, table = b.record(self.captured), scratch.entry(scratch.count)
        if self.is_parallel:
            context.uses_threads = True
            threads = context.indexes.size(ix.select(is_worth_sharing, scratch.threads, 1))
            status = b.call("i32", "eqsat_parallel", self.function, record, table, trips, threads)
        else:
            status = b.emit("i32", 1, f"call i32 {self.function.text}({record}, {table}, i64 0, {trips})")
        b.forward(status)


def outlined(context: Lowerer, emit: Callable[[], bool]) -> Task:
    """What `emit` lowers, as a function. LLVM is given only one of those that turn out equal."""
    outer, answers = context.scratch, []
    context.scratch = inner = Scratch(context.memory, outer.threads, outer.first + outer.count)
    function, captured = context.builder.outline(f"ptr %scratch, {BEGIN}, {END}", lambda: answers.append(emit()))
    context.scratch = outer
    return Task(function, captured, inner.reach, answers[0])


def _fingerprint(context: Lowerer, loop: Term, buffers: Sequence[View]) -> tuple[Hashable, list[str]]:
    """All that a loop's code depends on but the names of its tensors; and those names."""
    names: dict[str, int] = {}
    storages: dict[Hashable, int] = {}

    def describe(value: Any) -> Hashable:
        if isinstance(value, Register):  # never renamed: the loop may also reach it through an index or a vector
            return str(value)
        storage, name = value.buffer.storage, value.pointer.text
        address = names.setdefault(name, len(names)) if name.startswith("%") else name
        place = storage if storage in UNCHANGING else storages.setdefault(storage, len(storages))
        return address, value.dtype, value.shape, value.strides, value.buffer.blank, place

    parts: list[Hashable] = [loop.attrs, *map(describe, buffers)]
    numbers: dict[Term, int] = {}

    def number(term: Term) -> int:
        if term not in numbers:  # it is from outside the loop
            values = [context.values[ref] for ref in refs(term)]
            plain = term.op is not CREATE_MASK and all(isinstance(value, Register | View) for value in values)
            # Outside the outermost scope a term may be lowered more than once.
            parts.append((term.type, *map(describe, values)) if plain else term if term.scope is ROOT else object())
            numbers[term] = len(numbers)
        return numbers[term]

    for term in walk([loop.args[1]], lambda term: term.scope.within(loop.attrs.scope)):
        parts.append((term.op, term.attrs, term.scope, *map(number, term.needs)))
        numbers[term] = len(numbers)
    parts += map(number, (*loop.hidden, loop.args[1]))
    return tuple(parts), list(names)


def is_outermost(loop: Term) -> bool:
    return all(scope.kind == "branch" for scope in loop.scope.chain[1:])


def task_for(context: Lowerer, loop: Term, buffers: Sequence[View] | None, emit: Callable[[], bool]) -> Task:
    """`emit` lowers the loop and says whether threads may share it. `buffers` are given if it carries nothing else."""
    if not is_outermost(loop) or buffers is None:
        return outlined(context, emit)
    key, names = _fingerprint(context, loop, buffers)
    if key not in context.tasks:
        context.tasks[key] = outlined(context, emit), names
    task: Task = context.tasks[key][0]
    renamed = dict(zip(context.tasks[key][1], names, strict=True))
    return task._replace(captured=tuple(renamed.get(name, name) for name in task.captured))
