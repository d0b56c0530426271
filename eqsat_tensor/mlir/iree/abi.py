"""IREE's importers wrap a model in the calling convention of IREE's runtime: buffer views, and fences to wait for."""

from __future__ import annotations

from eqsat_tensor.mlir.tree import BasicBlock, FunctionType, Number, Operation, Value, make

ASYNC = "$async"  # ends the name of the function that does the work; the one without it only calls that and waits
_VIEW, _FENCE = "!hal.buffer_view", "!hal.fence"


def on_tensors(function: Operation) -> Operation | None:
    """The function on the tensors that it imports and exports. None if it has none, or does more with their views."""
    if not any(value.type == _VIEW for value in function.body.arguments):
        return None
    copy = function.clone({})
    imports = [op for op in copy.body.operations if op.name == "hal.tensor.import" and op.operands and op.results]
    tensors = {op.operands[0]: op.results[0] for op in imports}
    arguments = [tensors.get(value, value) for value in copy.body.arguments if value.type != _FENCE]
    for view, tensor in tensors.items():
        tensor.name = view.name
    ops, same = [], dict[Value, Value]()
    for op in copy.body.operations:
        for inner in op.walk():
            inner.operands = [same.get(value, value) for value in inner.operands]
        if op.name in ("hal.tensor.barrier", "hal.tensor.export"):
            same.update(zip(op.results, op.operands))
        elif op.name == "hal.buffer_view.dim" and isinstance(axis := op.attributes.get("index"), Number):
            ops.append(make("arith.constant", results=["index"], attributes={"value": axis}))
            ops.append(make("tensor.dim", tensors.get(op.operands[0], op.operands[0]), ops[-1].results))
            ops[-1].results = op.results
        elif op not in imports or op.results[0] not in arguments:
            ops.append(op)
    results = ops[-1].operands
    signature = FunctionType(*(tuple(value.type for value in values) for values in (arguments, results)))
    name = str(function.attributes["sym_name"]).removesuffix(ASYNC)
    body = BasicBlock(arguments, [*ops[:-1], make("func.return", results)])
    plain = make("func.func", attributes={"sym_name": name, "function_type": signature}, regions=[body])
    return None if plain.captures() or _VIEW in signature.inputs else plain
