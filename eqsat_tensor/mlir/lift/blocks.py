"""XeGPU's block ops. One whose descriptor cannot be traced to a memref is carried along as it is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Notes, Term
from eqsat_tensor.ir.types import BITS, element_bytes, numpy_dtype
from eqsat_tensor.mlir.lift.context import Context, Handler, lifts, notes_of, require, shape_of, term_type
from eqsat_tensor.mlir.tree import DYNAMIC, AffineMap, BasicBlock, Ints, Operation, ShapedType, Value, make
from eqsat_tensor.ops import leaves, xegpu

_HINTS = ("l1_hint", "l2_hint", "l3_hint", "layout", "layout_a", "layout_b", "layout_cd")
_MOVE = "xegpu.update_nd_offset"


def _offsets(context: Context, op: Operation, rank: int) -> list[Size]:
    if "const_offsets" not in op.attributes:
        return []
    offsets = context.mixed(op, "const_offsets", op.groups()[2 if op.name == "xegpu.store_nd" else 1])
    require(len(offsets) in (0, rank))
    return offsets


def _is_traced(descriptor: Term) -> bool:
    return descriptor.op is xegpu.DESCRIPTOR and descriptor.args[0].op is xegpu.BLOCK


def _traced(context: Context, value: Value) -> Term:
    require(_is_traced(context.terms[value]))
    return context.terms[value].args[0]


def _hints(op: Operation) -> Notes:
    return tuple(note for note in notes_of(op, _HINTS) if note[0] != "const_offsets")


@lifts("xegpu.create_nd_tdesc")
def _create(context: Context, op: Operation) -> list[Term]:
    memref, of = context.terms[op.operands[0]], op.results[0].type
    require(isinstance(of, ShapedType) and memref.kind == "memref" and op.attributes.keys() <= {"const_offsets"})
    assert isinstance(of, ShapedType)
    require(of.element == memref.dtype in BITS and None not in of.shape and "scatter" not in of.extra)
    require("array_length" not in of.extra)
    offsets, zeros = _offsets(context, op, len(of.shape)), (0,) * len(of.shape)
    notes = ((xegpu.ANCHORED, "unit"),) * bool(offsets) + ((xegpu.ENCODING, f"[{of.extra}]"),) * bool(of.extra)
    where = xegpu.Described(tuple(offsets) or zeros, shape_of(op.results[0]), zeros)
    return [xegpu.descriptor(xegpu.block(memref, where, notes), str(of))]


def _moved(block: Term, by: Sequence[Size], written: Value) -> Term:
    where = block.attrs._replace(shift=tuple(a + b for a, b in zip(block.attrs.shift, by)))
    return xegpu.descriptor(xegpu.block(block.args[0], where, block.notes), str(written.type))


@lifts(_MOVE)
def _update(context: Context, op: Operation) -> list[Term]:
    block = _traced(context, op.operands[0])
    by = _offsets(context, op, block.ndim)
    require(by and len(op.attributes) == 1)
    return [_moved(block, by, op.results[0])]


def _access(context: Context, op: Operation, descriptor: Value) -> tuple[Term, xegpu.Block, Notes]:
    block = _traced(context, descriptor)
    where, more = block.attrs.block, _offsets(context, op, block.ndim)
    if more:
        where = where._replace(offsets=tuple(a + b for a, b in zip(where.offsets, more)))
    return block.args[0], where, tuple(sorted(block.notes + _hints(op)))


@lifts("xegpu.load_nd")
def _load(context: Context, op: Operation) -> list[Term]:
    memref, where, notes = _access(context, op, op.operands[0])
    require(op.attributes.get("transpose", Ints((1, 0))) == Ints((1, 0)))
    packing = 4 // element_bytes(memref.dtype) if "packed" in op.attributes else 1
    require(packing > 1 or "packed" not in op.attributes)
    where = where._replace(transposed="transpose" in op.attributes, packing=packing)
    term = xegpu.load_block(context.current_state(), memref, where, leaves.scalar(0, memref.dtype), notes)
    require(term.type.items[1] == term_type(op.results[0].type))  # code for one lane sees only its share
    return context.effect(term)


@lifts("xegpu.store_nd")
def _store(context: Context, op: Operation) -> list[Term]:
    value = context.terms[op.operands[0]]
    return context.effect(xegpu.store_block(context.current_state(), value, *_access(context, op, op.operands[1])))


@lifts("xegpu.prefetch_nd")
def _prefetch(context: Context, op: Operation) -> list[Term]:
    return context.effect(xegpu.prefetch_block(context.current_state(), *_access(context, op, op.operands[0])))


@lifts("xegpu.dpas")
def _dpas(context: Context, op: Operation) -> list[Term]:
    left, right, *total = context.operands(op)
    of = term_type(op.results[0].type)
    require(not total or total[0].type == of)
    start = total[0] if total else leaves.constant(np.zeros((), numpy_dtype(of.dtype)), of)
    return [xegpu.dpas(left, right, start, _hints(op))]


def _stride(context: Context, op: Operation, number: int) -> list[Size] | None:
    """How far each iteration moves a carried descriptor, if it is the same in all."""
    if not _is_traced(start := context.terms[op.operands[3 + number]]):
        return None
    inner = {value: step for step in op.body.operations for value in step.results}
    value, total = op.body.operations[-1].operands[number], list[Size]([0] * start.args[0].ndim)
    while (step := inner.get(value)) is not None and step.name == _MOVE and step.segments is not None:
        listed = getattr(step.attributes.get("const_offsets"), "values", ())
        if len(listed) != len(total) or any(by in inner or by in op.body.arguments for by in step.operands[1:]):
            return None
        total = [a + b for a, b in zip(total, context.mixed(step, "const_offsets", step.operands[1:]))]
        value = step.operands[0]
    return total if value is op.body.arguments[1 + number] else None


def with_moving_descriptors(lift_loop: Handler) -> Handler:
    """Lifts an `scf.for` without the descriptors that it carries and moves evenly: each iteration works out its own."""

    def lift(context: Context, op: Operation) -> Term | list[Term]:
        carried = [n for n, value in enumerate(op.results) if getattr(value.type, "kind", "") == "!xegpu.tensor_desc"]
        strides = {n: stride for n in carried if (stride := _stride(context, op, n)) is not None}
        if not strides or op.operands[0].type != "index":
            return lift_loop(context, op)
        variable, *arguments = op.body.arguments
        count = AffineMap(1, 3, (("*", ("floordiv", ("+", "d0", ("*", "s0", -1)), "s1"), "s2"),))
        prologue = []
        for number, stride in strides.items():
            steps = {Value("index"): leaves.index_value(by) for by in stride}
            context.terms.update(steps)
            sums = [
                make("affine.apply", [variable, op.operands[0], op.operands[2], by], results=["index"]) for by in steps
            ]
            for each in sums:
                each.attributes["map"] = count
            move = make(_MOVE, op.operands[3 + number], [each.results[0] for each in sums])
            move.results, move.attributes = [arguments[number]], {"const_offsets": Ints((DYNAMIC,) * len(stride))}
            prologue += [*sums, move]

        def kept(values: Sequence[Value]) -> list[Value]:
            return [value for number, value in enumerate(values) if number not in strides]

        *steps_inside, closing = op.body.operations
        body = BasicBlock(
            [variable, *kept(arguments)], [*prologue, *steps_inside, make("scf.yield", kept(closing.operands))]
        )
        plain = make(op.name, *op.operands[:3], kept(op.operands[3:]), attributes=op.attributes, regions=[body])
        lifted = lift_loop(context, replace(plain, results=kept(op.results)))
        assert isinstance(lifted, list)
        trips = Range(*context.sizes(op.operands[:3])).trips
        for number, stride in strides.items():
            start = _traced(context, op.operands[3 + number])
            lifted.insert(number, _moved(start, [by * trips for by in stride], op.results[number]))
        return lifted

    return lift
