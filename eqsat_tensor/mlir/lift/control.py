"""Loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import Range, current_scope, inside
from eqsat_tensor.ir.term import Term, make, with_notes
from eqsat_tensor.mlir.control_forms import FORALL_BOUNDS
from eqsat_tensor.mlir.lift import blocks, tensors
from eqsat_tensor.mlir.lift.context import Context, NeedsState, lifts, notes_of, require, require_defined
from eqsat_tensor.mlir.lift.ops import lift_block
from eqsat_tensor.mlir.tree import Operation
from eqsat_tensor.ops import control, leaves, slices
from eqsat_tensor.ops.scalars import convert


def _threading(context: Context, op: Operation, build: Callable[[list[Term]], Term]) -> list[Term]:
    """The results of `build([])` if the op's regions are pure, and else of `build([state])`."""
    outer = context.state
    if op not in context.effectful:
        context.state = None
        try:
            return control.unbundle(build([]))
        except NeedsState:
            context.effectful.add(op)
        finally:
            context.state = outer
    context.state, *results = control.unbundle(build([context.current_state()]))
    return results


def _loop(
    context: Context,
    op: Operation,
    ranges: Sequence[Range],
    initial: list[Term],
    body: Callable[[list[Term]], list[Term]],
) -> list[Term]:
    require(ranges and all(ix.bounds(step)[1] >= 1 for _, _, step in ranges))
    scope = current_scope().loop(tuple(ranges), op.name.removeprefix("scf."))

    def build(state: list[Term]) -> Term:
        start = control.bundle([*state, *initial])
        with inside(scope):
            carried = control.unbundle(control.carried(scope, start.type))
            context.state = carried.pop(0) if state else None
            variables = [convert(leaves.index_value(v), str(op.body.arguments[0].type)) for v in scope.variables]
            results = body([*variables, *carried])
            same = [result.type for result in results] == [value.type for value in initial]
            require(same, "it may change the shape of a value that it carries")
            result = control.bundle([*([context.current_state()] if state else []), *results])
        return make(control.LOOP, (start, result), control.Loop(scope, start.type), notes_of(op, ["mapping"]))

    return _threading(context, op, build)


@lifts("scf.for")
@blocks.with_moving_descriptors
def _for(context: Context, op: Operation) -> list[Term]:
    operands = context.operands(op)
    require("unsignedCmp" not in op.attributes and operands[0].dtype in ("index", "i8", "i16", "i32", "i64"))
    bounds = (
        int(x.attrs.value.array) if x.op is leaves.CONSTANT else leaves.as_size(convert(x, "index"))
        for x in operands[:3]
    )
    return _loop(context, op, [Range(*bounds)], operands[3:], lambda values: lift_block(context, op.body, values))


@lifts("scf.forall")
def _forall(context: Context, op: Operation) -> list[Term]:
    *dynamic, initial = op.groups()
    ranges = list(map(Range, *(context.mixed(op, key, values) for key, values in zip(FORALL_BOUNDS, dynamic))))

    def body(arguments: list[Term]) -> list[Term]:
        lift_block(context, op.body, arguments)
        shared = dict(zip(op.body.arguments[len(ranges) :], arguments[len(ranges) :]))
        closing = op.body.operations[-1]
        require(closing.segments is not None)
        for insert in closing.body.operations:
            require(insert.name == "tensor.parallel_insert_slice" and insert.segments and insert.operands[1] in shared)
            part, whole = insert.operands[:2]
            where = tensors.window_of(context, insert, part)
            inserted = slices.insert_slice(context.terms[part], shared[whole], where)
            shared[whole] = with_notes(inserted, dict(notes_of(insert)))
            require_defined(shared[whole])
        return list(shared.values())

    return _loop(context, op, ranges, [context.terms[value] for value in initial], body)


@lifts("scf.if")
def _if(context: Context, op: Operation) -> list[Term]:
    def build(state: list[Term]) -> Term:
        def branch(number: int) -> Term:
            context.state = state[0] if state else None
            results = lift_block(context, op.regions[number][0], []) if op.regions[number] else []
            return control.bundle([*([context.current_state()] if state else []), *results])

        condition = leaves.as_condition(context.terms[op.operands[0]])
        return control.if_(condition, lambda: branch(0), lambda: branch(1), notes_of(op))

    return _threading(context, op, build)
