"""Finds the band of positions outside which an elementwise op gives -inf, and makes that mask an op of its own."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Condition, Index, Size
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.body import ELEMENT, POSITION, Body, body_of, position, trace
from eqsat_tensor.ops.leaves import CONSTANT, index_value, scalar
from eqsat_tensor.ops.scalars import ARITH, arith, convert
from eqsat_tensor.ops.structured import Maps, Structured
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import REALS, Params, RuleContext, Statement, Suggestion, schema
from eqsat_tensor.rules.one_pass.skipping import Band, banded
from eqsat_tensor.rules.patterns import any_op, pointwise

_ORDERS = {"slt": operator.lt, "sle": operator.le, "sgt": operator.gt, "sge": operator.ge}
_ORDERS |= {"eq": operator.eq, "ne": operator.ne}
_SUMS = {"addi": operator.add, "subi": operator.sub}
_COUNTERS = ("index", "i64", "i32")
_WIDEST_BAND = 1 << 19


def place(loop: int) -> Index:
    return ix.symbol(f"position{loop}", None)


def offset(operand: int) -> Size:
    return ix.symbol(f"offset{operand}", None)


class _Test(NamedTuple):
    """Conditions on positions under which a step is surely true, and surely false."""

    true: Cond = False
    false: Cond = False


class Positions:
    """What the steps of a body are, as far as its positions and the operands that are `offsets` tell."""

    def __init__(self, body: Body, offsets: tuple[int, ...]) -> None:
        self.sizes: dict[Term, Size] = {}
        self.tests: dict[Term, _Test] = {}
        self.masked: dict[Term, Cond] = {}  # where a step is surely -inf
        for step in body.steps:
            if step.dtype in _COUNTERS and (size := self._size(step, offsets)) is not None:
                self.sizes[step] = size
            self.tests[step], self.masked[step] = self._test(step), self._masked(step)

    def _size(self, step: Term, offsets: tuple[int, ...]) -> Size | None:
        if step.op is not ARITH:
            if step.op is ELEMENT:
                return offset(step.attrs.operand) if step.attrs.operand in offsets else None
            return (
                place(step.attrs.loop)
                if step.op is POSITION
                else int(step.attrs.value.array)
                if step.op is CONSTANT
                else None
            )
        name, args = step.attrs.name, [self.sizes[arg] for arg in step.args if arg in self.sizes]
        if len(args) < len(step.args):
            return None
        if name == "floordivsi":
            return args[0] // args[1] if isinstance(args[1], int) and args[1] > 0 else None
        if name == "absi":
            return ix.maximum(args[0], -args[0])
        return _SUMS[name](*args) if name in _SUMS else args[0] if name in ("index_cast", "extsi", "trunci") else None

    def _test(self, step: Term) -> _Test:
        if step.dtype != "i1" or step.op not in (ARITH, CONSTANT):
            return _Test()
        if step.op is CONSTANT:
            return _Test(bool(step.attrs.value.array), not step.attrs.value.array)
        name, option = step.attrs
        if name == "cmpi" and option in _ORDERS and all(arg in self.sizes for arg in step.args):
            holds = _ORDERS[option](*map(self.sizes.__getitem__, step.args))
            return _Test(holds, ix.negate(holds))
        if name not in ("andi", "ori", "xori"):
            return _Test()
        a, b = map(self.tests.__getitem__, step.args)
        if name == "xori":
            return _Test((a.true & b.false) | (a.false & b.true), (a.true & b.true) | (a.false & b.false))
        return (
            _Test(a.true & b.true, a.false | b.false) if name == "andi" else _Test(a.true | b.true, a.false & b.false)
        )

    def _masked(self, step: Term) -> Cond:
        if step.op is not ARITH:
            return step.op is CONSTANT and bool(step.attrs.value.array == -math.inf)
        name, masked = step.attrs.name, [self.masked[arg] for arg in step.args]
        positive = [arg.op is CONSTANT and bool(arg.attrs.value.array > 0) for arg in step.args]
        if name == "select":
            test = self.tests[step.args[0]]
            return (test.true & masked[1]) | (test.false & masked[2]) | (masked[1] & masked[2])
        if name in ("addf", "minimumf") or (name == "mulf" and any(positive)):
            return ix.any_of(masked)
        return masked[0] if name in ("subf", "extf", "truncf") or (name == "divf" and positive[1]) else False


def _inequalities(condition: Cond) -> Iterator[Size]:
    if isinstance(condition, Condition):
        joins = condition.kind in ("and", "or")
        yield from itertools.chain(*map(_inequalities, condition.parts)) if joins else condition.parts


def _limit(live: Cond, size: Size, context: RuleContext) -> int | None:
    """The least constant that a size never exceeds where an element is not masked."""
    found = context.upper_bound(size + _WIDEST_BAND, ROOT.branch(live))
    return found - _WIDEST_BAND if found else None


def find_band(body: Body, offsets: tuple[int, ...], loop: int, context: RuleContext) -> tuple[Band, Size] | None:
    """A band over the op's loops, and a sum of offsets by which the position along `loop` is taken to be lower.

    The comparisons of the mask suggest which differences of positions to bound. z3 finds the bounds.
    """
    live, own = ix.negate(Positions(body, offsets).masked[body.results[0]]), place(loop)
    if isinstance(live, bool):
        return None
    others = [each for each in sorted(body.positions) if each != loop]
    written = (size - ix.constant_of(size) for size in _inequalities(live))
    linear = [size for size in written if all(atom.kind == "symbol" for atom, _ in ix.parts_of(size))]
    signed = (size * sign for size in linear for sign in (1, -1) if dict(ix.parts_of(size)).get(own.atom) == sign)  # type: ignore[arg-type]
    dims: dict[Any, Size] = {place(each).atom: ix.dim(each) for each in others}
    found: dict[Size, list[Size | None]] = {}  # by the offsets, the first and the last position
    for difference in dict.fromkeys([*signed, *(own - place(each) for each in others)]):
        line = ix.substitute(own - difference, lambda atom: dims.get(atom, 0))
        shift = ix.substitute(own - difference, lambda atom: 0 if atom in dims else ix.from_atom(atom))
        for end, sign in enumerate((-1, 1)):
            ends = found.setdefault(shift, [None, None])
            if ends[end] is None and (limit := _limit(live, difference * sign, context)) is not None:
                ends[end] = line + limit * sign
    bands = ((Band(loop, *ends), shift) for shift, ends in found.items() if any(end is not None for end in ends))
    return max(bands, key=lambda pair: _telling(pair[0]), default=None)


def _telling(band: Band) -> int:
    """A bound that follows another position is likely to rule out more than a fixed one."""
    return sum(1 + (not isinstance(end, int)) for end in band[1:] if end is not None)


def _within(band: Band, shift: Size) -> Cond:
    def at(bound: Size) -> Size:
        return ix.substitute(bound, lambda atom: place(atom.parts[0])) + shift  # type: ignore[no-any-return]

    own = place(band.axis)
    return ix.all_of([band.first is None or own >= at(band.first), band.last is None or own <= at(band.last)])


class _Settled(Rebuilder):
    """A body without the choices whose conditions have known values."""

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        if old.op is ARITH and attrs.name == "select" and args[0].op is CONSTANT:
            return args[1 if args[0].attrs.value.array else 2]
        return super().build(old, args, attrs, scope)


def _inside(body: Body, offsets: tuple[int, ...], holds: Callable[[Cond], bool]) -> Body:
    """The body for positions at which `holds` says what is true."""
    tests = Positions(body, offsets).tests.items()
    known = {step: scalar(value, "i1") for step, test in tests for value, when in zip((1, 0), test) if holds(when)}
    return body_of(body.dtypes, [_Settled(terms=known)(body.results[0])])


def _causal_masks() -> Iterator[Params]:
    for rank in (2, 3, 4):

        def masked(item: Term, _: Term, rank: int = rank) -> Term:
            row, column = (convert(position(loop), "i64") for loop in (rank - 2, rank - 1))
            return arith("select", column <= row, item, scalar(-math.inf, "f32"))

        band, copy = Band(rank - 1, None, ix.dim(rank - 2)), trace(["f32"] * 2, lambda item, _: item)
        yield pointwise(rank, 1), trace(["f32"] * 2, masked), (), (), band, 0, copy


@schema("expose-mask", _causal_masks, needs_reals=True)
def expose_mask(
    maps: Maps, body: Body, scalars: tuple[int, ...], offsets: tuple[int, ...], band: Band, shift: Size, inner: Body
) -> Statement:
    """An op that gives -inf outside a band of positions is a mask of that band, on an op that need not test for it."""
    tensors = [number for number in range(maps.inputs) if number not in scalars]
    op = any_op(maps, dtypes=body.dtypes, tensors=tensors)._replace(body=body)
    operands = [convert(index_value(offset(n)), x.dtype) if n in offsets else x for n, x in enumerate(op.operands)]
    origin = list(op.on(operands).attrs.origin)
    origin[band.axis] -= shift
    is_copy = inner.results[0].op is ELEMENT and maps.maps[inner.results[0].attrs.operand] == maps.maps[-1]
    unmasked = operands[inner.results[0].attrs.operand] if is_copy else op._replace(body=inner).on(operands)
    return Statement(op.on(operands), banded(unmasked, band, origin), over=REALS)


def _is_size(operand: Term) -> bool:
    inner = operand.args[0] if operand.op is ARITH and operand.attrs.name == "index_cast" else operand
    return operand.dtype in _COUNTERS and operand.kind == "scalar" and inner.dtype == "index"


def exposure(term: Term[Structured], axis: int, context: RuleContext) -> Suggestion | None:
    """For an elementwise op that masks along one of its axes."""
    maps, body = term.attrs.maps, term.attrs.body
    if maps.reductions or maps.outputs > 1 or maps.dims[-1] != tuple(range(maps.rank)) or axis not in body.positions:
        return None
    scalars = tuple(number for number, arg in enumerate(term.args) if arg.kind == "scalar")
    offsets = tuple(number for number in scalars if _is_size(term.args[number]))
    if (found := find_band(body, offsets, axis, context)) is None:
        return None
    within = ROOT.branch(_within(*found))
    return Suggestion(
        (maps, body, scalars, offsets, *found, _inside(body, offsets, lambda test: context.holds(test, within)))
    )


def band_of(term: Term[Structured], axis: int, context: RuleContext) -> Band | None:
    """If a term is the mask of a band and nothing else."""
    use = exposure(term, axis, context)
    band: Any = None if use is None else use.params[4]
    return band if band is not None and band.body(term.dtype) is term.attrs.body else None


expose = expose_mask.step()

RULES = [expose_mask]
