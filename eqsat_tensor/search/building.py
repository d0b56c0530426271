"""The term that each e-node of a schedule stands for."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.schedules.members import Bind, LoopNode, OpNode, ValueName
from eqsat_tensor.egraph.schedules.printing import REDUCED, generic
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term, make, map_attrs, remake
from eqsat_tensor.ir.types import Scalar, Shaped, Tuple, is_static
from eqsat_tensor.ops.control import TUPLE, bundle, if_, unbundle
from eqsat_tensor.ops.leaves import EMPTY, empty, input_, scalar
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.ops.slices import extract_slice, pad
from eqsat_tensor.ops.structured import STRUCTURED, extents, maps_of, projection, structured
from eqsat_tensor.ops.sweeps import SWEEP
from eqsat_tensor.ops.transfers import READ, WRITE, create_mask
from eqsat_tensor.programs.tiles import Span, clamped, one_tile, over_tiles, overlapping_tiles, part_of, whole_groups
from eqsat_tensor.rules import vectors
from eqsat_tensor.rules.padding import corner


class BodyFunction(NamedTuple):
    """A loop's body: the name of each of its parameters, and how to run it on arguments and values of its symbols."""

    names: Mapping[Term, Any]
    run: Callable[[dict[Term, Term], dict[Any, Size]], Term]


def in_registers(type_: Any) -> Any:
    """A vector whose length is known only at run time is held at its greatest length."""
    if isinstance(type_, Tuple):
        return Tuple(tuple(map(in_registers, type_.items)))
    if getattr(type_, "kind", "") != "vector" or is_static(type_.shape):
        return type_
    lengths = [ix.bounds(size)[1] for size in type_.shape]
    if math.inf in lengths:
        raise ShapeError("a vector's length would have no bound")
    return type_._replace(shape=tuple(map(int, lengths)))


def _lanes(shape: Sequence[Size]) -> tuple[Size, ...]:
    lanes: tuple[Size, ...] = in_registers(Shaped("vector", tuple(shape), "i1")).shape
    return lanes


class Ops:
    """Builds ops. Those on vectors of run-time length get masks, as the `mask` statement has them."""

    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter = rewriter
        self._fillers = cache(self._find_fillers)

    def build(self, member: OpNode, args: list[Term]) -> Term:
        head = member.node.head
        attrs, types = member.fields
        if head.op is SWEEP:
            raise ShapeError("a sweep must be spelled out")
        if head.op in (READ, WRITE) and not is_static(attrs.shape):
            if len(args) > 2:
                raise ShapeError("a vector of run-time length has a mask already")
            args = [*args, create_mask(attrs.mask_shape, _lanes(attrs.mask_shape))]
            attrs = attrs._replace(shape=_lanes(attrs.shape))
        elif head.op is EMPTY:
            attrs = attrs._replace(type=in_registers(attrs.type))
        elif head.op is not TUPLE and any(
            in_registers(type_) != type_ for type_ in types if not isinstance(type_, Tuple)
        ):
            if head.op is not STRUCTURED:
                raise ShapeError(f"{head.op} cannot take a vector of run-time length")
            args = self._filled(attrs, types, args)
        return make(head.op, tuple(args), attrs, head.notes)

    def _filled(self, attrs: Any, types: Sequence[Any], args: list[Term]) -> list[Term]:
        """The operands, with a filler in the lanes past the end wherever those could fault or reach a sum."""
        maps = attrs.maps
        lengths = [types[operand].shape[axis] for (operand, axis), *_ in maps.users]
        masked = tuple(loop for loop, length in enumerate(lengths) if not isinstance(length, int))
        fillers = self._fillers(attrs._replace(origin=(0,) * maps.rank), masked, tuple(arg.kind for arg in args))
        for number, filler in fillers.items():
            operand, shape = args[number], types[number].shape
            if attrs.body.can_fault or not maps.loops_of(number).isdisjoint(set(masked) & set(maps.reductions)):
                if operand.op is READ:
                    args[number] = remake(operand, [operand.args[0], filler, *operand.args[2:]])
                else:
                    same, choices = (
                        projection(range(operand.ndim)),
                        [create_mask(shape, operand.shape), operand, filler],
                    )
                    select = maps_of([same, same, (), same])
                    args[number] = structured(
                        select, lambda *e: arith("select", *e[:3]), [*choices, empty(operand.type)]
                    )
        return args

    def _find_fillers(self, attrs: Any, masked: tuple[int, ...], kinds: tuple[str, ...]) -> dict[int, Term]:
        """Those with which the proved statement masks these loops of such an op."""
        types = (Shaped("tensor", (1,) * len(dims), dtype) for dims, dtype in zip(attrs.maps.dims, attrs.body.dtypes))
        operands = [
            input_("x", Scalar(type_.dtype) if kind == "scalar" else type_) for type_, kind in zip(types, kinds)
        ]
        op = generic(structured(attrs.maps, attrs.body, operands), least=1)
        lanes = {loop: extents(op)[loop] + ix.symbol(f"more{loop}") for loop in masked}
        use = vectors.vectorize_suggestion(op, lanes, self.rewriter.exact)
        written = None if use is None else self.rewriter.apply(vectors.mask_op, op, use)
        if written is None:
            raise ShapeError("no filler is proved neutral and free of undefined behaviour")
        vector = unbundle(written)[0].args[0]
        reads = (vector if vector.op is STRUCTURED else vector.args[0]).args
        return {number: each.args[1] for number, each in enumerate(reads) if each.op is READ and len(each.args) > 2}


def unbound(name: Any, parameter: Term, sizes: Mapping[Any, Size], parts: Sequence[Term] = ()) -> Term:
    """Ops that differ only in the empty tensor that they overwrite can be one class, so a body may name another's."""
    if not (isinstance(name, ValueName) and name.blank):
        raise ShapeError("a body has a parameter that is given no value")
    type_ = map_attrs(
        parameter.type, lambda size: ix.substitute(size, lambda atom: sizes.get(atom, ix.from_atom(atom)))
    )
    fitting = [part for part in parts if part.type == type_]
    return fitting[0] if fitting else empty(type_)


def build_loop(loop: LoopNode, operand: Callable[[int], Term], bodies: Sequence[BodyFunction]) -> Term:
    """`operand` builds the class of a bind, and `bodies` are the loop's, in order."""
    values = {bind.name: operand(bind.operand) for bind in loop.binds}
    carried = sorted((bind for bind in loop.binds if bind.result), key=lambda bind: bind.result)
    if len(values) != len(loop.binds) or not carried:
        raise ShapeError("the loop does not give each parameter one value")
    binds, extent, step = {bind.name: bind for bind in loop.binds}, loop.extent, loop.step
    results = bundle([values[bind.name] for bind in carried])
    axes = [[bind.axis] * (loop.axis < REDUCED) for bind in carried]

    def work(number: int, argument: Callable[[Bind, Size, Size], Term]) -> Any:
        def run(spans: Sequence[Span], parts: list[Term]) -> Term:
            ((at, length),), cut = spans, loop.bodies[number][0]
            sizes = {moved.atom: start + at for moved, start in loop.moves}  # type: ignore[union-attr]
            if not isinstance(cut, int) and cut.atom is not None and cut is not step and loop.kind != "Pad":
                sizes[cut.atom] = length
            arguments = {}
            for parameter, name in bodies[number].names.items():
                if (bind := binds.get(name)) is None:
                    arguments[parameter] = unbound(name, parameter, sizes, parts)
                elif bind.result or bind.axis < 0:
                    arguments[parameter] = parts[bind.result - 1] if bind.result else values[name]
                else:
                    size = ix.substitute(parameter.shape[bind.axis], lambda atom: sizes.get(atom, ix.from_atom(atom)))
                    arguments[parameter] = argument(bind, at, size)
            return bodies[number].run(arguments, sizes)

        return run

    def sliced(bind: Bind, at: Size, size: Size) -> Term:
        whole = values[bind.name]
        return extract_slice(whole, part_of(whole, [bind.axis], [Span(bind.start(at), size)]))

    def steps(start: Size, stop: Size, state: Term, number: int = 0, step: Size = step) -> Term:
        """Whole steps; or the one short step of a remainder, if there is one."""
        if isinstance(stop - start, int) and (loop.kind == "Unroll" or ((stop - start <= step) is True)):
            for at in range(0, stop - start, step if isinstance(step, int) else stop - start):  # type: ignore[arg-type]
                length = stop - start if loop.kind == "Mask" else loop.bodies[number][0]
                state = one_tile(state, axes, [Span(start + at, length)], work(number, sliced))
            return state
        whole = loop.kind != "Mask" and not number
        return over_tiles([Range(start, stop, step)], loop.order, state, axes, work(number, sliced), whole)

    if loop.kind == "Peel":
        group = (
            ix.divisor(step) if not isinstance(step, int) and step is whole_groups(extent, ix.divisor(step)) else step
        )
        split = extent - extent % group
        if (split == step) is True and not isinstance(step, int):
            head = one_tile(results, axes, [Span(0, step)], work(0, sliced))
        else:
            head = steps(0, split, results)
        return steps(split, extent, head, 1, group)
    if loop.kind == "Overlap":
        works = [work(number, sliced) for number in range(2)]
        return overlapping_tiles(extent, (step, loop.bodies[1][0]), loop.order, results, loop.axis, works)
    if loop.kind == "Pad":
        length, wholes = loop.bodies[0][0], unbundle(results)
        padded = work(0, lambda bind, _, size: grown(values[bind.name], bind.axis, size))
        blank = (getattr(bind.name, "blank", False) for bind in carried)
        wholes = [empty(whole.type) if is_blank else whole for whole, is_blank in zip(wholes, blank)]
        larger = padded([Span(0, length)], [grown(whole, bind.axis, length) for whole, bind in zip(wholes, carried)])
        return bundle([corner(result, whole.shape) for result, whole in zip(unbundle(larger), wholes)])
    if loop.kind == "Skip":
        return one_tile(results, axes, [clamped(loop.ends[0], loop.ends[1], extent)], work(0, sliced))
    if loop.kind == "Version":
        few, other = (work(number, lambda bind, *_: values[bind.name]) for number in range(2))
        given = [Span(0, extent)], unbundle(results)
        return if_(
            extent == 1 if loop.bodies[0][0] == 1 else extent <= step, lambda: few(*given), lambda: other(*given)
        )
    return steps(0, extent, results)


def grown(value: Term, axis: int, length: Size) -> Term:
    """Any filler will do for the lanes of a parallel loop, since the op cannot fault."""
    shape = (*value.shape[:axis], length, *value.shape[axis + 1 :])
    if value.op is EMPTY:
        return empty(value.shaped._replace(shape=shape))
    high = [new - old for new, old in zip(shape, value.shape)]
    return pad(value, [0] * value.ndim, high, scalar(0, value.dtype))
