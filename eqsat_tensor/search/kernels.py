"""Closed terms for the classes of a schedule space, under any choice of e-nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from eqsat_tensor.cost.frame import Frame, contiguous
from eqsat_tensor.egraph.encoding import ENode
from eqsat_tensor.egraph.instantiation import Simplifier
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.schedules.members import (
    Argument,
    LoopNode,
    Member,
    OpNode,
    Param,
    Schedules,
    ValueName,
    is_plain,
)
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.ir.scope import ROOT, Scope, current_scope, inside
from eqsat_tensor.ir.term import Term, count_terms, walk
from eqsat_tensor.ops.control import LOOP
from eqsat_tensor.ops.kernels import CALL, Layout, OutlinedKernel
from eqsat_tensor.ops.leaves import INPUT, input_
from eqsat_tensor.ops.packing import PACK, UNPACK
from eqsat_tensor.ops.slices import INSERT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.sweeps import SWEEP
from eqsat_tensor.ops.transfers import WRITE
from eqsat_tensor.programs.tiles import clamped
from eqsat_tensor.search.building import BodyFunction, Ops, build_loop, in_registers
from eqsat_tensor.search.sums import Sums

_SMALL_TILE = 16


class Terms:
    """An input stands for each parameter, and for any other class that is to be left unbuilt."""

    def __init__(self, schedules: Schedules, rewriter: Rewriter) -> None:
        self.schedules, self.ops = schedules, Ops(rewriter)
        self.sums = Sums(schedules)
        self.classes: dict[Term, int] = {}
        self.typical = _typical_sizes(schedules)
        self._layouts: dict[int, Layout] = {}
        self._plain: dict[int, Term | None] = {}
        self._plainest: dict[int, OpNode] = {}

    def stand_in(self, eclass: int) -> Term:
        term = input_(f"v{eclass}", in_registers(self.schedules.types[eclass]))
        self.classes[term] = eclass
        return term

    def parameter(self, eclass: int) -> Param | None:
        first = self.schedules.members[eclass][:1]
        return first[0] if first and type(first[0]) is Param else None

    def is_sweep(self, eclass: int) -> bool:
        return any(type(each) is OpNode and each.op is SWEEP for each in self.schedules.members[eclass])

    def is_copy(self, eclass: int) -> bool:
        ops = (each for each in self.schedules.members[eclass] if type(each) is OpNode and is_plain(each))
        return any(op.fields[0].body.used and not op.fields[0].body.operations for op in ops)

    def names(self, terms: Iterable[Term]) -> dict[Term, Argument | ValueName]:
        """The name of each parameter among some terms."""
        parameters = {term: self.parameter(self.classes[term]) for term in terms if term.op is INPUT}
        return {term: parameter.name for term, parameter in parameters.items() if parameter is not None}

    def trips(self, loop: LoopNode) -> list[float]:
        """How often each body runs, at typical sizes."""
        extent, step = self.typical.count(loop.extent), max(1, self.typical.count(loop.step))
        if loop.kind in ("Pad", "Skip", "Version"):
            return [1.0] if loop.kind != "Version" else [float(extent <= step), float(extent > step)]
        if loop.kind == "Overlap":
            return [extent // step, -(-(extent % step) // self.typical.count(loop.bodies[1][0]))]
        return [extent // step, float(extent % step > 0)] if loop.kind == "Peel" else [-(-extent // step)]

    def share(self, loop: LoopNode) -> float:
        """How many runs of the first body do as much work as the loop does."""
        if loop.kind not in ("Peel", "Overlap"):
            return self.trips(loop)[0]
        return self.typical.count(loop.extent) / max(1, self.typical.count(loop.step))

    def build(
        self, eclass: int, member: Member, operand: Callable[[int], Term], body: Callable[[int], BodyFunction]
    ) -> Term:
        if type(member) is OpNode:
            return self.ops.build(member, [operand(child) for child in member.children])
        if type(member) is LoopNode:
            return build_loop(member, operand, [body(each) for _, each in member.bodies])
        return self.stand_in(eclass)

    def plain(self, eclass: int) -> Term | None:
        """The class's smallest term of ops on tensors, with no loop. None for one that holds no such term."""
        if eclass not in self._plain:
            self._plain[eclass] = None
            found: dict[Term, OpNode] = {}
            for member in self.schedules.members[eclass]:
                if type(member) is OpNode and member.op is not WRITE:
                    args = [term for child in member.children if (term := self.plain(child)) is not None]
                    found |= {member.node.term(args): member} if len(args) == len(member.children) else {}
            if self.parameter(eclass) is not None:
                self._plain[eclass] = self.stand_in(eclass)
            elif found:
                best = self._plain[eclass] = min(found, key=lambda term: (count_terms([term]), term.op is UNPACK))
                self._plainest[eclass] = found[best]
        return self._plain[eclass]

    def enodes(self, chosen: Mapping[int, Member]) -> list[ENode]:
        """The rows of the chosen ops, and of the ops that the chosen loops were made from and cut into."""
        rows = [ENode(eclass, each.node, each.children) for eclass, each in chosen.items() if type(each) is OpNode]
        loops = [(eclass, each) for eclass, each in chosen.items() if type(each) is LoopNode]
        pending = [each for eclass, loop in loops for each in (eclass, *(body for _, body in loop.bodies))]
        for eclass in pending:
            if self.plain(eclass) is not None and (op := self._plainest.get(eclass)):
                rows.append(ENode(eclass, op.node, op.children))
                pending += [child for child in op.children if child not in pending]
        return rows

    def layout(self, eclass: int) -> Layout:
        """A parameter is a slice, so it has the strides of what it is a part of. A slice that moves is no constant."""
        if eclass not in self._layouts:
            parameter = self.parameter(eclass)
            if getattr(self.schedules.types[eclass], "kind", "") != "tensor":
                found = Layout(())
            elif parameter is None and (plain := self.plain(eclass)) is not None:
                found = Frame(self.kernel(plain)).layout(plain)
            elif parameter is None:
                found = Layout(contiguous(self.typical.shape(self.stand_in(eclass))))
            else:
                name = parameter.name
                found = name.layout if isinstance(name, Argument) else self.layout(name.eclass)
                whole = name.parameter.type if isinstance(name, Argument) else self.schedules.types[name.eclass]
                found = found._replace(constant=found.constant and whole == self.schedules.types[eclass])
            self._layouts[eclass] = found
        return self._layouts[eclass]

    def kernel(self, body: Term) -> OutlinedKernel:
        inputs = [term for term in walk([body]) if term.op is INPUT]
        layouts = {term: self.layout(self.classes[term]) for term in inputs}
        return OutlinedKernel(body, layouts, _home(body), typical=self.typical.sizes)


def _typical_sizes(schedules: Schedules) -> Frame:
    """What a small tile leaves of a run-time length is priced at its mean, where a mask costs as much as for its most.
    What is left of a masked axis is priced as it is for a tile in the middle of the others."""
    frame = Frame()
    loops = [member for held in schedules.members.values() for member in held if type(member) is LoopNode]
    for rest in (loop.bodies[1][0] for loop in loops if loop.kind == "Peel"):
        if isinstance(rest, Index) and rest.atom is not None and rest.high < _SMALL_TILE and not rest.atom.typical:
            frame.sizes[rest.atom] = int(rest.high + 1) // 2
    skips = [loop for loop in loops if loop.kind == "Skip"]
    for origin, middle in schedules.middles.items() if skips else ():
        frame.sizes[origin] = frame.typical(middle)
    for loop in skips:
        start, stop = loop.ends
        frame.sizes[loop.bodies[0][0].atom] = max(1, frame.typical(clamped(start, stop, loop.extent).length))  # type: ignore[union-attr,index]
    return frame


def _home(term: Term) -> Term | None:
    """The input in whose place a result is built."""
    while term.op is not INPUT:
        if term.op is CALL and term.attrs.kernel.home is not None:
            term = term.args[list(term.attrs.kernel.layouts).index(term.attrs.kernel.home)]
        elif term.op in (STRUCTURED, WRITE, INSERT_SLICE, LOOP):
            term = term.args[-1 if term.op is STRUCTURED else 0 if term.op is LOOP else 1]
        else:
            return None
    return term


class _Inliner(Simplifier):
    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        """A constant's panels stay outside every loop and branch, where they are packed once, as they were priced."""
        is_ahead = old.op is PACK and not old.symbolic and not old.promises and all(arg.scope is ROOT for arg in args)
        return super().build(old, args, attrs, ROOT if is_ahead else scope)


def inline(body: Term, arguments: Mapping[Term, Term], sizes: Mapping[Any, Size]) -> Term:
    return _Inliner(target=current_scope(), terms=arguments, atoms=sizes)(body)


class Chosen:
    """The terms that one choice of e-nodes gives. `memo` may be shared among choices."""

    def __init__(self, terms: Terms, choose: Callable[[int], Member], memo: dict[Any, Term]) -> None:
        self.terms, self.choose, self.memo = terms, choose, memo
        self._built: dict[int, Term] = {}
        self._sums: dict[int, dict[int, int]] = {}

    def __call__(self, eclass: int) -> Term:
        if eclass not in self._built:
            member = self.choose(eclass)
            key = (eclass, member, *map(self, member.children))
            self._sums[eclass] = self.terms.sums(eclass, member, self._sums.__getitem__)
            if key not in self.memo:
                with inside(ROOT):
                    self.memo[key] = self.terms.build(eclass, member, self, self._body)
            self._built[eclass] = self.memo[key]
        return self._built[eclass]

    def _body(self, eclass: int) -> BodyFunction:
        body = self(eclass)
        if body.scope is not ROOT:
            raise ShapeError("a body is not closed")
        return BodyFunction(self.terms.names(walk([body])), lambda arguments, sizes: inline(body, arguments, sizes))
