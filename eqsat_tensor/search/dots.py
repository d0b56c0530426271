"""Restates a product of narrow elements in the shape of a CPU's dot-product instruction, by proved rules.

The sum is unrolled by the instruction's number of terms, and each factor's terms are packed into words. That gives a
product of 32-bit elements, which is scheduled as any other.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.cost.work import reuse
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import limits
from eqsat_tensor.ops.body import trace
from eqsat_tensor.ops.scalars import multiply_add
from eqsat_tensor.ops.structured import extents
from eqsat_tensor.programs.analysis import definition_of
from eqsat_tensor.programs.rule import REALS, Suggestion
from eqsat_tensor.rules import fusion, padding, words
from eqsat_tensor.rules.patterns import is_contraction, windowed
from eqsat_tensor.search.deriving import Refused, along_lanes, derive, with_operand
from eqsat_tensor.targets import CpuTarget
from eqsat_tensor.targets.dots import DotProduct

_REUSED = 8  # times, from which a broadcast factor is widened beforehand
_OFTEN_REUSED = 64  # times, from which packing an input always pays
_SIGN = 128


class Feeding(NamedTuple):
    """`dtypes` are those in which the instruction takes the two inputs; `offset` is taken off the second beforehand.
    Unless it is `packed`, the input along the lanes is made into words only in registers."""

    instruction: DotProduct
    dtypes: tuple[str, str]
    offset: int = 0
    packed: bool = True


def is_plain_product(op: Term) -> bool:
    if op.kind != "tensor" or not is_contraction(op) or op.attrs.maps.inputs != 2 or op.dtype not in ("i32", "f32"):
        return False
    maps, body = op.attrs.maps, op.attrs.body
    last = maps.reductions[-1]
    is_summed = all(dims.count(last) == 1 for dims in maps.dims[:2]) and not windowed(maps, [last])
    return is_summed and body.is_numeric and body.results == trace(body.dtypes, multiply_add).results


class DotProducts:
    def __init__(self, rewriter: Rewriter, cpu: CpuTarget) -> None:
        self.rewriter, self.cpu, self.frame = rewriter, cpu, Frame()
        self._apply = partial(derive, rewriter)
        self.bounds = rewriter.analysis(definition_of, False)

    def on_sources(self, op: Term) -> Term:
        """The product, reading what its inputs were only converted or transposed from."""
        for number in (0, 1):
            with contextlib.suppress(Refused):
                if is_plain_product(fused := self._apply(fusion.fuse, op, fusion.fusion_of(op, number))):
                    return self.on_sources(fused)
        return op

    def _fits(self, x: Term, dtype: str, offset: int = 0) -> bool:
        if dtype == "bf16" or x.dtype == "bf16":
            return x.dtype == dtype
        (low, high), known = limits(dtype), self.bounds(x, x.dtype)
        return low + offset <= known.low and known.high <= high + offset

    def plans(self, op: Term) -> Iterator[Feeding]:
        """One for each number of terms that some instruction takes, with no offset if that can be."""
        if op.dtype != "i32" and self.rewriter.over != REALS:  # the instructions for floats flush subnormals
            return
        maps, found = op.attrs.maps, dict[int, Feeding]()
        has_sums = maps.projections and maps.loops_of(0).issuperset(maps.reductions)
        for offset, each in itertools.product((0, -_SIGN, _SIGN), self.cpu.dot_products):
            is_usable = each.total == op.dtype and (not offset or (has_sums and each.terms == 4))
            for first, second in (each.factors, each.factors[::-1]) if is_usable else ():
                if self._fits(op.args[0], first) and self._fits(op.args[1], second, offset):
                    found.setdefault(each.terms, Feeding(each, (first, second), offset))
        for plan in found.values():
            yield plan
            if self._lane_input(op) is not None and not plan.offset:
                yield plan._replace(packed=False)

    def _lane_input(self, op: Term) -> int | None:
        """The input that has the result's last axis as its own, unless packing it is free."""
        maps = op.attrs.maps
        along = [
            n for n in (0, 1) if maps.dims[n][-1:] == maps.dims[-1][-1:] and not self.frame.is_constant(op.args[n])
        ]
        return along[0] if len(along) == 1 and reuse(op, along[0]) < _OFTEN_REUSED else None

    def restated(self, op: Term, plan: Feeding) -> Term:
        if plan.offset:
            corrected = self._without_offset(op, plan.dtypes[1], plan.offset)
            return with_operand(corrected, 0, self.restated(corrected.args[0], plan._replace(offset=0)))
        for number, dtype in enumerate(plan.dtypes):
            op = self._in_type(op, number, dtype)
        maps, count = op.attrs.maps, plan.instruction.terms
        length = extents(op)[maps.reductions[-1]]
        if not self.rewriter.holds(length % count == 0, op.scope):
            use = padding.pad_suggestion(op, {maps.reductions[-1]: ix.round_up(length, count)}, self.rewriter.exact)
            op = self._apply(padding.pad_operands, op, use)
        steps = extents(op)[maps.reductions[-1]] // count
        apart = None if plan.packed else self._lane_input(op)
        op = self._apply(words.unroll_sum, op, Suggestion((maps, op.dtype, count), {"steps": steps}))
        for number in (1, 0):
            op = op if number == apart else self._packed(op, number * count, count)
        return op

    def widened(self, op: Term, number: int, dtype: str) -> Term:
        return self._apply(words.widen_one_factor, op, Suggestion((op.attrs.maps, op.attrs.body.dtypes, number, dtype)))

    def _through(self, op: Term, number: int, dtype: str, offset: int) -> Term:
        """The product of an input that is narrowed and widened again."""
        op = op if op.args[number].dtype == op.dtype else self.widened(op, number, op.dtype)
        x = op.args[number]
        again = self._apply(words.through_narrow, x, Suggestion((x.ndim, x.dtype, dtype, offset)))
        return with_operand(op, number, again)

    def _without_offset(self, op: Term, dtype: str, offset: int) -> Term:
        params = (op.attrs.maps, (op.args[0].dtype, dtype, op.dtype), 1, offset)
        return self._apply(words.move_offset, self._through(op, 1, dtype, offset), Suggestion(params))

    def _in_type(self, op: Term, number: int, dtype: str) -> Term:
        """Bytes stay bytes, to be widened in registers, unless they are broadcast to many."""
        own = op.args[number].dtype
        if own == dtype:
            return op
        if dtype == "i16" and own in ("i8", "u8"):
            return self.widened(op, number, dtype) if self.is_broadcast(op, number) else op
        bytes_ = [] if self.is_broadcast(op, number) or dtype != "i16" else ["i8", "u8"]
        op = self._through(op, number, next(each for each in (*bytes_, dtype) if self._fits(op.args[number], each)), 0)
        return self._apply(fusion.fuse, op, fusion.fusion_of(op, number))

    def is_broadcast(self, op: Term, number: int) -> bool:
        """Whether each of an input's elements is spread over the lanes, and often."""
        maps = op.attrs.maps
        return maps.loops_of(number).isdisjoint(maps.dims[-1][-1:]) and reuse(op, number) >= _REUSED

    def _packed(self, op: Term, first: int, count: int) -> Term:
        """A constant's words lie along the lanes; any other's are a view, if their elements are adjacent."""
        dtype = op.args[first].dtype
        op = self._apply(words.pack_into_words, op, Suggestion((op.attrs.maps, first, count, dtype)))
        x = op.args[first]
        with contextlib.suppress(Refused):
            op = with_operand(op, first, self._apply(words.view_as_words, x, Suggestion((x.ndim, dtype, count))))
        return along_lanes(self.rewriter, op, first) if self.frame.is_constant(x) else op
