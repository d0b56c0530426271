"""Where tensors live: which updates happen in place, where new tensors go, and when scratch memory is free again.

An update is in place when its region may write the buffer and no later use reads what it would overwrite. Every write
passes that one test, `may_write`. Placing a new tensor where it will end up (in a window, in a loop's carried buffer
or in a result) is only ever a choice among the places that pass it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from eqsat_tensor.codegen.llvm.builder import Register, pointer
from eqsat_tensor.codegen.llvm.schedule import RESHAPES, Ref, Schedule, Use, destinations, operand_refs
from eqsat_tensor.codegen.llvm.views import (
    Buffer,
    Memory,
    Path,
    Sizes,
    View,
    collapsed,
    dense,
    disjoint,
    expanded,
    sliced_path,
)
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.ops.shapes import CAST, CONCAT, EXPAND
from eqsat_tensor.ops.slices import EXTRACT_SLICE, INSERT_SLICE, PAD, Window, window
from eqsat_tensor.ops.transfers import READ, Transfer
from eqsat_tensor.runtime.support import ALIGNMENT, OUT_OF_MEMORY

_LARGEST_ON_STACK = 16 << 10
_STACK_BYTES = 32 << 10  # in one function

# The leaf and operand number of an op's result that is set up early, so that a part can be computed into it.
_EARLY = -2
# Which of the current op's operands it may overwrite, if its result goes to this view.
Harmless: TypeAlias = Callable[[View], Collection[int]]


def _none(_: View) -> Collection[int]:
    return ()


class Scratch:
    """One function's slots in the scratch table. A slot has an entry for each thread, and an outlined function's
    slots follow those of its caller."""

    def __init__(self, memory: Memory, threads: int, first: int = 0) -> None:
        self.memory, self.threads, self.first = memory, threads, first
        self.count = self.reach = 0
        self.free: list[int] = []
        self._stacked: dict[tuple[int, int], Register] = {}  # by slot and bytes

    def take(self) -> int:
        if self.free:
            return self.free.pop()
        self.count += 1
        self.reach = max(self.reach, self.count)
        return self.count - 1

    def entry(self, slot: int) -> Register:
        return self.memory.builder.offset(pointer("%scratch"), "{ptr, i64}", slot * self.threads)

    def reserve(self, slot: int, dtype: str, shape: Sizes) -> Register:
        """The slot's memory. A small buffer is on the stack, lest a call to allocate it make a hot loop spill."""
        needed = self.memory.indexes.byte_count(shape, element_bytes(dtype))
        self.memory.builder.epoch += 1
        if needed.number is None or needed.number > _LARGEST_ON_STACK:
            return self._grown(slot, needed)
        key = (slot, int(needed.number))
        if key not in self._stacked and sum(size for _, size in (key, *self._stacked)) <= _STACK_BYTES:
            self._stacked[key] = self.memory.builder.stack(f"[{key[1]} x i8], align {ALIGNMENT}")
        return self._stacked.get(key) or self._grown(slot, needed)

    def _grown(self, slot: int, needed: Register) -> Register:
        """It is allocated only when the slot has never been this large."""
        b, entry = self.memory.builder, self.entry(slot)
        fits = b.compare("sge", b.load("i64", b.offset(entry, "i64", 1)), needed)
        grow, ready = b.label(), b.label()
        b.statement(f"br {fits}, label %{ready}, label %{grow}, !prof !0")
        b.start(grow)
        b.require(b.call("i1", "eqsat_grow", entry, needed), OUT_OF_MEMORY)
        b.statement(f"br label %{ready}")
        b.start(ready)
        return b.load("ptr", entry)


def footprint(attrs: Transfer) -> Window:
    sizes = {axis: size for axis, size in zip(attrs.axes, attrs.shape)}
    return window(attrs.indices, [sizes.get(axis, 1) for axis in range(len(attrs.indices))])


def inner_window(term: Term) -> Window:
    """Where an insert or a pad puts its first operand."""
    return window(term.attrs.low, term.args[0].shape) if term.op is PAD else term.attrs


def part_windows(term: Term) -> list[Window]:
    """Where an insert, a pad or a concatenation puts each operand that it copies."""
    if term.op is not CONCAT:
        return [inner_window(term)]
    windows, offsets = [], list[Size]([0] * term.ndim)
    for part in term.args:
        windows.append(window(offsets, part.shape))
        offsets[term.attrs.axis] += part.shape[term.attrs.axis]
    return windows


def _size_leaves(terms: Sequence[Term]) -> list[Atom]:
    return [atom for term in terms for size in term.shape for atom in ix.leaves(size)]


def _updates(use: Use) -> bool:
    return use.user is not None and use.operand in destinations(use.user)


def _reads(use: Use, held: View, written: Path) -> bool:
    """Whether a use of `held` may read something at `written`, which is in the same buffer."""
    path, user = held.path, use.user
    if user is not None and (use.operand == _EARLY or (user.op, use.operand) == (INSERT_SLICE, 1)):
        paths = (sliced_path(held, each) for each in part_windows(user))
        if any(written[: len(replaced)] == replaced for replaced in paths):
            return False
    elif user is not None and user.op in (EXTRACT_SLICE, READ) and use.operand == 0:
        path = sliced_path(held, user.attrs if user.op is EXTRACT_SLICE else footprint(user.attrs))
    return not disjoint(path, written)


class EmittedRegion:
    """One emission of a schedule. A branch has a `parent`, whose buffers it may write; a loop's body has none.

    `targets` are the views that results should end up in. `check(term)` emits the test of a term's promises.
    """

    def __init__(
        self,
        schedule: Schedule,
        values: dict[Ref, Any],
        scratch: Scratch,
        check: Callable[[Term], None],
        parent: EmittedRegion | None = None,
    ) -> None:
        self.schedule, self.values, self.scratch, self.check, self.parent = schedule, values, scratch, check, parent
        self.memory = scratch.memory
        self.targets: dict[int, View] = {}
        self.now = 0
        self._slots: dict[Buffer, int] = {}
        self._claimed: list[View] = []
        self._early: dict[Term, View] = {}

    def define(self, ref: Ref, value: Any) -> None:
        self.values[ref] = value
        if isinstance(value, View) and value.buffer.owner is not None:
            value.buffer.holders.append((ref, value))

    def advance(self) -> None:
        """Moves on to the next term, and frees the slots that nothing will read."""
        self.now += 1
        self._claimed.clear()
        for buffer in list(self._slots):
            self._forget_dead(buffer)
            if not buffer.holders:
                self.scratch.free.append(self._slots.pop(buffer))

    def _forget_dead(self, buffer: Buffer) -> None:
        buffer.holders[:] = [held for held in buffer.holders if self._pending(held[0], self.now)]

    def close(self) -> None:
        self.scratch.free += self._slots.values()

    def _pending(self, ref: Ref, since: int) -> list[Use]:
        if ref[1] == _EARLY:
            uses = [Use(self.schedule.positions[ref[0]], ref[0], _EARLY)] if ref[0] in self._early else []
        else:
            uses = self.schedule.uses.get(ref, [])
        return [use for use in uses if use.position >= since]

    def may_write(self, view: View, harmless: Collection[int] = (), since: int | None = None) -> bool:
        """`harmless` are the current op's operands that it is safe to overwrite."""
        if any(view.overlaps(other) for other in self._claimed if since is None):
            return False
        if view.buffer.owner is self and since is None:
            self._forget_dead(view.buffer)
        for ref, held in view.buffer.holders:
            for use in self._pending(ref, self.now if since is None else since):
                if not (use.position == self.now and use.operand in harmless) and _reads(use, held, view.path):
                    return False
        if view.buffer.owner is self:
            return True
        return self.parent is not None and self.parent.may_write(view, since=self.parent.now + 1)

    def new_buffer(self) -> tuple[Buffer, int]:
        slot = self.scratch.take()
        buffer = Buffer(("slot", self.scratch.first + slot), self)
        self._slots[buffer] = slot
        return buffer, slot

    def temporary(self, dtype: str, shape: Sizes) -> View:
        buffer, slot = self.new_buffer()
        return dense(buffer, self.scratch.reserve(slot, dtype, shape), dtype, shape)

    def copied(self, source: View) -> View:
        copy = self.temporary(source.dtype, source.shape)
        self.memory.copy(source, copy)
        return copy

    def claim(self, view: View) -> View:
        """Keeps the current op's other results away from this view."""
        self._claimed.append(view)
        return view

    def allocate(self, ref: Ref, dtype: str, shape: Sizes, harmless: Harmless = _none) -> View:
        """Memory for a result of the current op."""
        return self.claim(self._placement(ref, shape, harmless) or self.temporary(dtype, shape))

    def early(self, term: Term) -> View | None:
        """An op's result, if it has been set up so that an operand could be computed into it."""
        return self._early.get(term)

    def around(self, term: Term, part: View) -> View | None:
        """The result of an insert or a pad, if its first operand is already in its place there."""
        whole = self._early.get(term) or (self.values[operand_refs(term)[1]] if term.op is INSERT_SLICE else None)
        if whole is None or whole.buffer is not part.buffer:
            return None
        return whole if sliced_path(whole, inner_window(term)) == part.path else None

    def destination(
        self,
        term: Term,
        leaf: int,
        old: View,
        keep: bool = True,
        written: Window | None = None,
        harmless: Harmless = _none,
    ) -> View:
        """Where the current op updates `old`: there, or elsewhere, with the old contents if it must `keep` them."""
        part = old if written is None else replace(old, path=sliced_path(old, written))
        own = {destinations(term)[leaf], *harmless(old)} | ({0} if term.op is INSERT_SLICE else set())
        if self.may_write(part, own):
            return self.claim(old)
        view = self.allocate((term, leaf), old.dtype, old.shape, _none if keep and not old.buffer.blank else harmless)
        if keep:
            self.memory.copy(old, view)
        return view

    def _placement(self, ref: Ref, shape: Sizes, harmless: Harmless) -> View | None:
        """Follows a value through the ops that update or reshape it, to the place where it is finally wanted."""
        reshapes: list[Term] = []
        while True:
            uses = self.schedule.uses.get(ref)
            if not uses:
                return None
            last = [use for use in uses if use.position == uses[-1].position]
            _, user, operand = next((use for use in last if _updates(use)), last[0])
            if user is not None and operand in destinations(user):
                ref = (user, destinations(user).index(operand))
            elif user is not None and user.op in RESHAPES and self._sizes_known(user):
                reshapes.append(user)
                ref = (user, 0)
            else:
                break
        if user is None:
            view = self.targets.get(operand)
            view = view if view is not None and view.shape == (reshapes[-1].shape if reshapes else shape) else None
        else:
            is_copied = user.op is CONCAT or (operand == 0 and user.op in (INSERT_SLICE, PAD))
            view = self._window(user, operand) if is_copied else None
        for step in reshapes[::-1]:
            if view is not None:
                self.check(step)
                view = _undo(step, view)
        return replace(view, shape=shape) if view is not None and self.may_write(view, harmless(view)) else None

    def _sizes_known(self, term: Term) -> bool:
        return all(self.schedule.is_ready(need, self.now) for need in term.hidden)

    def _window(self, user: Term, operand: int) -> View | None:
        """The window that a later insert, pad or concatenation will copy an operand into."""
        inserts = user.op is INSERT_SLICE
        if user.kind != "tensor" or not self._sizes_known(user):
            return None
        is_needed = inserts or (user.op is PAD and user.args[1].kind != "scalar")
        if is_needed and not self.schedule.is_ready(user.args[1], self.now):
            return None
        if user.op is CONCAT and any(atom.kind not in ("symbol", "iv") for atom in _size_leaves(user.args)):
            return None  # a later part's size may not be known yet
        self.check(user)
        whole = self._early.get(user) or (self.values[operand_refs(user)[1]] if inserts else None)
        if whole is None or whole.buffer.blank:
            whole = self._placement((user, 0), user.shape, _none) or self.temporary(user.dtype, user.shape)
            self._early[user] = whole
            self.define((user, _EARLY), whole)
        return self.memory.sliced(whole, part_windows(user)[operand])

    def deliver(self, pairs: Sequence[tuple[View, View]]) -> bool:
        """Copies each source to its target, all at once. Says whether anything had to move."""
        moves = [(source, target) for source, target in pairs if not source.is_same(target) and not source.buffer.blank]
        staged = [
            (self.copied(source) if any(source.overlaps(other) for _, other in moves) else source, target)
            for source, target in moves
        ]
        for source, target in staged:
            self.memory.copy(source, target)
        return bool(moves)


def _undo(step: Term, view: View) -> View | None:
    """The view that a reshape would turn into `view`."""
    shape = step.args[0].shape
    if step.op is CAST:
        return replace(view, shape=shape)
    return (collapsed if step.op is EXPAND else expanded)(view, step.attrs.groups, shape)
