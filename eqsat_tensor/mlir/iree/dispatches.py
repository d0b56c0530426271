"""A scheduled function as `iree-compile` takes it.

IREE runs a function's own ops on a virtual machine that has no vectors, and compiles only what it has outlined from
linalg. So each loop nest becomes an executable of its own, which the function dispatches. A `forall` gives the
workgroups. Most ops on whole tensors stay where they are, for IREE to compile.
"""

from __future__ import annotations

from dataclasses import replace

from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.mlir.iree.executables import WINDOW, Executable, append, is_a, mixed
from eqsat_tensor.mlir.iree.scratch import at_least_zero, give_buffers, ranges_of
from eqsat_tensor.mlir.tree import BasicBlock, MlirType, Operation, ShapedType, Value, make

# IREE's custom form of these is not MLIR 22's. Each is listed with its properties.
_WRITTEN_GENERIC = {
    "vector.extract_strided_slice": ("offsets", "sizes", "strides"),
    "vector.insert_strided_slice": ("offsets", "strides"),
}
_UPDATES = ("scf.for", "vector.transfer_write", "tensor.insert_slice")
_CONSTANTS = ("arith.constant", "ub.poison")


def _updated_in(branch: Operation) -> Value | None:
    """The one tensor from outside that every arm gives an update of, as the versions of a kernel do."""
    if branch.name != "scf.if" or len(branch.results) != 1 or not is_a("tensor", branch.results[0]):
        return None
    producers = {value: op for op in branch.walk() for value in op.results}
    pending, found = [*branch.results], set()
    while pending:
        if (op := producers.get(value := pending.pop())) is None:
            found.add(value)
        elif op.name == "scf.if":
            pending += [arm.operations[-1].operands[op.results.index(value)] for (arm,) in op.regions]
        elif op.name in _UPDATES:
            pending.append(op.operands[_destination(op, op.results.index(value))])
        else:
            return None
    return found.pop() if len(found) == 1 else None


def _runs_on_device(op: Operation) -> bool:
    if op.name == "scf.forall" or any(is_a("vector", value) for value in (*op.operands, *op.results)):
        return True
    if op.name not in ("scf.for", "scf.if"):
        return False
    names = {inner.name for inner in op.walk()}
    has_vectors, has_linalg = (any(name.startswith(start) for name in names) for start in ("vector.", "linalg."))
    if op.name == "scf.if":
        # On the host, IREE merges branches that end alike, and its bytecode mixes up the many values that they pass.
        return has_vectors and names.isdisjoint(("scf.forall", "cf.assert", "func.call")) and bool(_updated_in(op))
    return "scf.forall" not in names and (has_vectors or not has_linalg)


def _destination(op: Operation, result: int) -> int:
    """The number of the operand that a tensor result is an update of."""
    if op.name == "scf.for" or _reduces(op):
        return len(op.operands) - len(op.results) + result
    if op.name in _UPDATES:
        return 1
    raise UnsupportedError(f"IREE cannot dispatch a {op.name} that has both vectors and tensors")


def _index(block: BasicBlock, name: str, *operands: Value) -> Value:
    return append(block, make(f"arith.{name}", *operands, results=["index"]))


def _write_forall(loop: Operation, executable: Executable) -> None:
    """Each workgroup runs one iteration, and stores the slices that it inserts."""
    host, body, ranges = executable.host, executable.body, ranges_of(loop, executable.host)
    variables, shared = loop.body.arguments[: len(ranges)], loop.body.arguments[len(ranges) :]
    buffers = dict(zip(shared, map(executable.update, loop.groups()[-1])))
    number = executable.workgroup
    for variable, (start, stop, step) in zip(variables[::-1], ranges[::-1]):
        trips = _index(host, "ceildivui", at_least_zero(host, _index(host, "subi", stop, start)), step)
        executable.workgroups = _index(host, "muli", executable.workgroups, trips)
        start, step, trips = map(executable.value, (start, step, trips))
        taken, number = _index(body, "remui", number, trips), _index(body, "divui", number, trips)
        executable.know(variable, _index(body, "addi", start, _index(body, "muli", taken, step)))
    for value, buffer in buffers.items():
        executable.know(value, append(body, buffer.load()))
    give_buffers(loop, executable)
    *ops, closing = loop.body.operations
    for op in ops:
        executable.copy(op, {})
    for insert in closing.body.operations:
        (part,), _, *places = ([*map(executable.value, group)] for group in insert.groups())
        body.operations.append(buffers[insert.operands[1]].store(part, mixed(insert, WINDOW, places)))


def _boxed(scalar: MlirType) -> MlirType:
    """IREE widens a `tensor<i1>` that a dispatch stores, but not the element that it is made from."""
    return "i8" if scalar == "i1" else scalar


def _write_op(op: Operation, executable: Executable) -> None:
    """Stores those of its results that are not vectors: a scalar in a tensor without axes."""
    buffers, given = {}, {}
    for number, result in enumerate(op.results):
        if updated := _updated_in(op):
            buffers[number] = executable.update(updated)
            executable.know(updated, append(executable.body, buffers[number].load()))
        elif is_a("tensor", result):
            operand = _destination(op, number)
            buffers[number] = executable.update(op.operands[operand])
            given[operand] = append(executable.body, buffers[number].load())
        elif not is_a("vector", result):
            box = make("tensor.empty", [], results=[ShapedType("tensor", (), _boxed(result.type))])
            buffers[number] = executable.update(append(executable.host, box))
    if op.name in ("scf.for", "scf.if"):
        give_buffers(op, executable)
    computed = executable.copy(op, given).results
    for number, buffer in buffers.items():
        value = computed[number]
        if not is_a("tensor", value):
            if (stored := _boxed(value.type)) != value.type:
                value = append(executable.body, make("arith.extui", value, results=[stored]))
            value = append(executable.body, make("tensor.from_elements", [value], results=[buffer.type]))
        executable.body.operations.append(buffer.store(value))


def _reduces(op: Operation) -> bool:
    loops = op.attributes.get("iterator_types")
    return op.name == "linalg.reduce" or (isinstance(loops, tuple) and "reduction" in loops)


class _Outliner:
    def __init__(self, name: str) -> None:
        self.name = name
        self.executables: list[Operation] = []
        # A vector cannot pass from one dispatch to another, so each computes those that it needs. Each also has its
        # own scalar constants, and its own slices of what it reads, which on the host would be copies.
        self.recomputed: dict[Value, Operation] = {}
        self.computed: set[Value] = set()  # by linalg ops on whole tensors

    def outline(self, block: BasicBlock) -> None:
        (*ops, closing), block.operations = block.operations, []
        for op in ops:
            is_scalar = op.name in _CONSTANTS and not isinstance(op.results[0].type, ShapedType)
            if is_scalar or op.name == "tensor.extract_slice":
                self.recomputed[op.results[0]] = op
            if _runs_on_device(op) or self._continues_an_op(op):
                if not all(is_a("vector", value) for value in op.results):
                    self._dispatch(op, block)
                self.recomputed |= {value: op for value in op.results if is_a("vector", value)}
                continue
            block.operations.append(op)
            if op.name.startswith("scf."):
                for inner in (inner for region in op.regions for inner in region):
                    self.outline(inner)
        if any(is_a("vector", value) for value in closing.operands):
            raise UnsupportedError(f"IREE has no vectors outside a dispatch, but {closing.name} gives one")
        block.operations.append(closing)

    def _continues_an_op(self, op: Operation) -> bool:
        """IREE would fuse a reduction with the op that computes its start, and then fail to distribute the pair."""
        if op.name.startswith("linalg.") and op.name != "linalg.fill":
            self.computed.update(op.results)
        return _reduces(op) and not self.computed.isdisjoint(op.operands[len(op.operands) - len(op.results) :])

    def _dispatch(self, op: Operation, host: BasicBlock) -> None:
        executable = Executable(f"{self.name}_kernel_{len(self.executables)}", host, self.recomputed)
        (_write_forall if op.name == "scf.forall" else _write_op)(op.clone({}), executable)
        self.executables.append(executable.definition())
        dispatch = executable.dispatch()
        host.operations.append(dispatch)
        for place, result in enumerate(value for value in op.results if not is_a("vector", value)):
            if is_a("tensor", result):
                dispatch.results[place] = result
                continue
            taken = make("tensor.extract", dispatch.results[place], [], results=[_boxed(result.type)])
            if _boxed(result.type) != result.type:
                taken = make("arith.trunci", append(host, taken))
            host.operations.append(replace(taken, results=[result]))


def as_dispatches(function: Operation) -> list[Operation]:
    """The executables, and then the function that dispatches them."""
    function = function.clone({})
    for op in function.walk():
        if op.name in _WRITTEN_GENERIC:
            op.segments, op.properties = None, _WRITTEN_GENERIC[op.name]
    outliner = _Outliner(str(function.attributes["sym_name"]))
    outliner.outline(function.body)
    return [*outliner.executables, function]
