"""The structured op. On tensors it is a plain loop nest; on vectors it is unrolled."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.codegen.llvm.arithmetic import BodyRun
from eqsat_tensor.codegen.llvm.builder import Register
from eqsat_tensor.codegen.llvm.context import Lowered, Lowerer, Lowering
from eqsat_tensor.codegen.llvm.lookups import Lookups
from eqsat_tensor.codegen.llvm.transfers import as_view, load_vector
from eqsat_tensor.codegen.llvm.unrolling import Unrolled, can_unroll
from eqsat_tensor.codegen.llvm.vectors import uniform
from eqsat_tensor.codegen.llvm.views import View, dot
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Op, Term
from eqsat_tensor.ops.body import ELEMENT
from eqsat_tensor.ops.structured import STRUCTURED, Maps, Structured, extents


def _scalar(context: Lowerer, term: Term) -> Register:
    """A table stands as its address. It is read through `Lookups`."""
    value: Register | View = context.value(term)
    return value.pointer if isinstance(value, View) else value


def _structured(context: Lowerer, term: Term) -> Sequence[Lowered]:
    if can_unroll(context, term):
        operands = [
            uniform(_scalar(context, arg), arg.dtype, ()) if arg.kind == "scalar" else context.value(arg)
            for arg in term.args
        ]
        return Unrolled(context, term, operands).results()
    maps = term.attrs.maps
    inputs = [
        _scalar(context, arg) if arg.kind == "scalar" else as_view(context, arg) for arg in term.args[: maps.inputs]
    ]
    outputs = [_output(context, term, leaf, inputs) for leaf in range(maps.outputs)]
    _emit_nest(context, term, [*inputs, *outputs])
    return [
        view if context.in_memory(arg.type) else load_vector(context, view)
        for arg, view in zip(term.args[maps.inputs :], outputs)
    ]


def _output(context: Lowerer, term: Term[Structured], leaf: int, inputs: Sequence[Register | View]) -> View:
    maps, operand, sizes = term.attrs.maps, term.attrs.maps.inputs + leaf, extents(term)
    if not context.in_memory(term.args[operand].type):
        return as_view(context, term.args[operand])

    def in_step(view: View) -> list[int]:
        """The inputs whose every element is read just before the output's element in its place is written."""
        return [
            number
            for number, other in enumerate(inputs)
            if isinstance(other, View) and other.is_same(view) and maps.maps[number] == maps.maps[operand]
            if not maps.reductions
        ]

    keep = operand in term.attrs.body.used or any(ix.bounds(sizes[loop])[0] < 1 for loop in maps.reductions)
    return context.region.destination(term, leaf, context.value(term.args[operand]), keep, harmless=in_step)


def _loop_order(maps: Maps, sizes: Sequence[Size], operands: Sequence[Register | View]) -> tuple[list[int], list[int]]:
    """The outer loops, and the inner ones across which the outputs stay in registers.

    Reductions keep their order. They are innermost unless the output's last axis is contiguous in every operand.
    """
    parallel = [loop for loop in maps.dims[-1] if loop is not None]
    last = next((loop for loop in parallel[::-1] if sizes[loop] != 1), None)
    if last is not None and ix.bounds(sizes[last])[1] >= 8:
        step = [int(loop == last) for loop in range(maps.rank)]
        strides = [
            dot([ix.at_point(result, step) - ix.at_point(result, [0] * maps.rank) for result in results], view.strides)
            for view, results in zip(operands, maps.maps)
            if isinstance(view, View)
        ]
        if all(stride in (0, 1) for stride in strides):
            return [*(loop for loop in parallel if loop != last), *maps.reductions, last], []
    return parallel, list(maps.reductions)


def _emit_nest(context: Lowerer, term: Term, operands: Sequence[Register | View]) -> None:
    (maps, body, origin), sizes, memory = term.attrs, extents(term), context.memory
    outer, inner = _loop_order(maps, sizes, operands)
    outputs = [(view, dims) for view, dims in list(zip(operands, maps.dims))[maps.inputs :] if isinstance(view, View)]

    def compute(counters: dict[int, Size], totals: list[Register]) -> list[Register]:
        point = [counters[loop] for loop in range(maps.rank)]

        def leaf(step: Term) -> Register:
            if step.op is not ELEMENT:
                return context.indexes.size(origin[step.attrs.loop] + point[step.attrs.loop])
            number: int = step.attrs.operand
            operand = operands[number]
            if number >= maps.inputs:
                return totals[number - len(operands)]
            if isinstance(operand, Register):
                return operand
            place = [ix.at_point(result, point) for result in maps.maps[number]]
            for result, at, size in zip(maps.maps[number], place, operand.shape):
                if any(atom.kind != "dim" for atom, _ in ix.parts_of(result)):  # its promise tests only the corners
                    context.require((at >= 0) & (at < size), f"the map result `{result}` is out of bounds", term.scope)
            return memory.load(operand, place)

        (values,) = context.arithmetic.evaluate(body, body.steps, [BodyRun(leaf, Lookups(context, term).read)], {})
        return [values[result] for result in body.results]

    def update(point: list[Size], _: list[Register]) -> None:
        counters = dict(zip(outer, point))
        places = [(view, [counters[loop] for loop in dims]) for view, dims in outputs]
        totals = context.indexes.nest(
            [sizes[loop] for loop in inner],
            lambda rest, totals: compute(counters | dict(zip(inner, rest)), totals),
            [memory.load(*place) for place in places],
        )
        for total, place in zip(totals, places):
            memory.store(total, *place)

    def update_row(point: list[Size], _: list[Register]) -> None:
        with context.builder.independent():
            context.indexes.nest([sizes[outer[-1]]], lambda last, _: update([*point, *last], []))

    if outer and not inner:
        context.indexes.nest([sizes[loop] for loop in outer[:-1]], update_row)
    else:
        context.indexes.nest([sizes[loop] for loop in outer], update)


HANDLERS: dict[Op, Lowering] = {STRUCTURED: _structured}
