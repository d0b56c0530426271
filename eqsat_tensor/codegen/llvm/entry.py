"""The function that Python calls. It checks the arguments, makes the results and runs the kernel without the GIL.

It gives a tuple of results, or a status as an int. `runtime.support` holds what it calls.
"""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.codegen.llvm.builder import Builder, LlvmFunction, Register, constant, i64, pointer
from eqsat_tensor.codegen.llvm.function import is_late
from eqsat_tensor.codegen.llvm.indexes import Indexes
from eqsat_tensor.codegen.llvm.splitting import define_in_parts
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.programs.arguments import Updates
from eqsat_tensor.programs.program import Program, size_bindings, symbol_of
from eqsat_tensor.runtime import support
from eqsat_tensor.runtime.kernel import ENTRY

KERNEL = "@kernel"
_NULL = pointer("null")


class _Call:
    """The part of the entry that can fail: `i32 call(context, arguments, count, tuple, scratch)`."""

    def __init__(self, builder: Builder, program: Program, updates: Updates) -> None:
        builder.function, builder.known = LlvmFunction(), {}
        self.builder, self.program, self.indexes = builder, program, Indexes(builder)
        self.updates = dict(updates)

    def _table(self, values: Sequence[Register]) -> Register:
        table = self.builder.stack(f"[{len(values)} x i64]")
        for number, value in enumerate(values):
            self.builder.store(value, self.builder.offset(table, "i64", number))
            self.builder.cut()
        return table

    def _word(self, table: Register, number: int, element: str = "ptr") -> Register:
        return self.builder.load(element, self.builder.offset(table, element, number))

    def _arguments(self) -> tuple[Register, Register]:
        """The tables of inputs and of sizes. This accepts what `ir.arguments.bind` does, if it is in the plain form."""
        b, inputs, indexes = self.builder, self.program.inputs, self.indexes
        b.require(b.compare("eq", Register("i64", 1, "%count"), len(inputs)), support.OTHER_FORM)
        table = b.stack(f"[{len(inputs)} x ptr]")
        shapes: list[list[Size]] = []
        for number, term in enumerate(inputs):
            b.cut()
            given, entry = self._word(pointer("%arguments"), number), b.offset(table, "ptr", number)
            if symbol_of(term) is not None:
                b.require(b.call("i1", "eqsat_integer", given, entry), support.OTHER_FORM)
                shapes.append([])
                continue
            dtype, rank = self._word(pointer("%context"), 1 + number), constant("i32", term.ndim)
            is_written = term.kind == "memref" or number in self.updates
            flags = constant("i32", support.WRITABLE if is_written else support.READABLE)
            shape = b.call("ptr", "eqsat_array", given, dtype, rank, flags, entry)
            b.require(b.compare("ne", shape, _NULL), support.OTHER_FORM)
            shapes.append([indexes.variable(self._word(shape, axis, "i64")) for axis in range(term.ndim)])
        for atom, (which, axis) in size_bindings(inputs).items():
            if axis is None:
                value: Size = indexes.variable(self._word(table, which, "i64"), None)
            else:
                written = inputs[which].shape[axis]
                factor = dict(ix.parts_of(written))[atom]
                value = (shapes[which][axis] - written + ix.from_atom(atom) * factor) * (1 if factor > 0 else -1)
                value = indexes.variable(indexes.size(value // abs(factor)), None)
            declared = atom.parts[0]
            facts = [value % declared.multiple_of == 0]
            facts += [] if declared.min is None else [value >= declared.min]
            facts += [] if declared.max is None else [value <= declared.max]
            b.require(indexes.condition(ix.all_of(facts)), support.OTHER_FORM)
            indexes.bound[atom] = indexes.size(value)
        for term, lengths in zip(inputs, shapes):
            b.cut()
            agree = ix.all_of(found == size for found, size in zip(lengths, term.shape))
            b.require(indexes.condition(agree), support.OTHER_FORM)
        if self.updates:
            self._require_apart(table)
        return table, self._table([indexes.bound[atom] for atom in size_bindings(inputs)])

    def _require_apart(self, table: Register) -> None:
        """The code takes it that an update changes no other argument."""
        b, inputs = self.builder, self.program.inputs
        widths = (0 if symbol_of(term) else element_bytes(term.dtype) for term in inputs)
        counts = (
            self.indexes.byte_count(term.shape, width) if width else i64(0) for term, width in zip(inputs, widths)
        )
        lengths = self._table(list(counts))
        for number in self.updates:
            b.cut()
            b.require(b.call("i1", "eqsat_is_apart", table, lengths, i64(len(inputs)), i64(number)), support.OTHER_FORM)

    def _result(self, number: int, shape: Sequence[Size]) -> tuple[Register, Register]:
        """A new array's data and byte count. A negative size is for the kernel to report."""
        b, term = self.builder, self.program.results[number]
        sizes = [ix.maximum(0, size) for size in shape]
        dtype = self._word(pointer("%context"), 1 + len(self.program.inputs) + number)
        count = self.indexes.byte_count(sizes, element_bytes(term.dtype))
        table, rank = b.stack(f"[{len(sizes)} x i64]", is_transient=True), constant("i32", len(sizes))
        for axis, size in enumerate(sizes):
            b.store(self.indexes.size(size), b.offset(table, "i64", axis))
        data = b.call("ptr", "eqsat_result", pointer("%tuple"), i64(number), dtype, rank, table, count)
        b.require(b.compare("ne", data, _NULL), support.OUT_OF_MEMORY)
        return data, count

    def _place(self, number: int, inputs: Register) -> Register:
        """Where the kernel is to leave a result."""
        b, term = self.builder, self.program.results[number]
        b.cut()
        for argument, result in self.updates.items():
            if result == number:
                given = self._word(pointer("%arguments"), argument)
                b.call("void", "eqsat_return_argument", pointer("%tuple"), i64(number), given)
                return self._word(inputs, argument)
        return b.stack(f"[{term.ndim + 1} x i64]") if is_late(term) else self._result(number, term.shape)[0]

    def define(self) -> None:
        b, results = self.builder, self.program.results
        inputs, sizes = self._arguments()
        places = [self._place(number, inputs) for number in range(len(results))]
        constants = b.offset(pointer("%context"), "ptr", 1 + len(self.program.inputs) + len(results))
        arguments = f"{inputs}, {sizes}, {self._table(places)}, {constants}, ptr %scratch"
        thread = b.call("ptr", "PyEval_SaveThread")
        status = b.emit("i32", 1, f"call i32 {KERNEL}({arguments})")
        b.call("void", "PyEval_RestoreThread", thread)
        b.forward(status)
        for number, (term, place) in enumerate(zip(results, places)):
            if is_late(term):
                shape = [self.indexes.variable(self._word(place, 1 + axis, "i64")) for axis in range(term.ndim)]
                data, count = self._result(number, shape)
                b.copy_bytes(data, self._word(place, 0), count)
        define_in_parts(b, "internal ", "@call", "ptr %context, ptr %arguments, i64 %count, ptr %tuple, ptr %scratch")


def define_entry(builder: Builder, program: Program, updates: Updates, slots: int) -> None:
    _Call(builder, program, updates).define()
    b = builder
    b.function = LlvmFunction()
    context = b.call("ptr", "eqsat_context", pointer("%self"))
    results = b.call("ptr", "PyTuple_New", i64(len(program.results)))
    b.branch(b.compare("eq", results, _NULL), lambda: b.leave(_NULL))
    scratch = b.call("ptr", "eqsat_take_scratch", context, i64(slots))

    def call() -> list[Register]:
        status = b.emit("i32", 1, f"call i32 @call({context}, ptr %arguments, i64 %count, {results}, {scratch})")
        b.call("void", "eqsat_return_scratch", context, scratch)
        return [status]

    (status,) = b.branch(b.compare("ne", scratch, _NULL), call, lambda: [constant("i32", support.OUT_OF_MEMORY)])
    b.branch(b.compare("eq", status, support.DONE), lambda: b.leave(results))
    b.call("void", "Py_DecRef", results)
    b.statement(f"ret {b.call('ptr', 'PyLong_FromLong', b.cast('sext', status, 'i64'))}")
    b.define(f"ptr @{ENTRY}(ptr %self, ptr %arguments, i64 %count)", b.function.body())
