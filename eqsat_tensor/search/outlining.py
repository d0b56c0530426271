"""Turns connected structured ops into calls of shared kernels."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable
from typing import Any

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.kernels import CALL, Call, Kernel, Signature
from eqsat_tensor.ir.leaves import EMPTY, input_
from eqsat_tensor.ir.rebuild import Rebuilder, map_attrs
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.shapes import UNPACK
from eqsat_tensor.ir.structured import STRUCTURED
from eqsat_tensor.ir.term import Term, make, walk
from eqsat_tensor.prove.conditions import implies, upper_bound


def on_tensors(term: Term) -> bool:
    return term.op is STRUCTURED and term.args[-1].kind == "tensor"


def ops_of(body: Term) -> list[Term]:
    """A kernel's structured ops, producers first."""
    return [term for term in walk([body]) if term.op is STRUCTURED]


def is_initializer(term: Term) -> bool:
    """A fill or a broadcast, or a conversion of one: cheaper to redo in each consumer than to store."""
    if not on_tensors(term) or term.attrs.maps.reductions or term.kind != "tensor" or term.args[-1].op is STRUCTURED:
        return False
    maps, body = term.attrs.maps, term.attrs.body
    return all(len(maps.maps[number]) < maps.rank for number in body.used) and len(body.operations) <= 2


class Kernels:
    """The kernels of one search."""

    def __init__(self) -> None:
        self._known: dict[Signature, Kernel] = {}

    def call(self, root: Term, members: Container[Term], frame: Frame, role: Hashable) -> Term:
        """A call that computes `root`, with those of its producers that are `members`, from all their other operands.

        Each size expression becomes a symbol, with the bounds that z3 proves where the call stands.
        """
        symbols: dict[Any, Any] = {}

        def symbol(size: Any) -> Any:
            if size not in symbols:
                facts = root.scope.facts
                low = next((least for least in (int(max(1, size.low)), 0) if implies(facts, size >= least)), None)
                high = upper_bound(size, facts)
                if low is not None and low == high:
                    return low
                symbols[size] = ix.symbol(f"s{len(symbols)}", low, high, ix.divisor(size))
            return symbols[size]

        parameters: dict[Term, Term] = {}
        built: dict[Term, Term] = {}

        def operand(user: Term, at: int) -> Term:
            arg = user.args[at]
            if arg in built:
                return built[arg]
            if arg.op is EMPTY and user is not root:
                return make(EMPTY, (), map_attrs(arg.attrs, symbol), scope=ROOT)
            if arg not in parameters:
                parameters[arg] = input_(f"p{len(parameters)}", map_attrs(arg.type, symbol))
            return parameters[arg]

        for term in walk([root], lambda term: term is root or term in members):
            args = tuple(operand(term, at) for at in range(len(term.args)))
            built[term] = make(term.op, args, map_attrs(term.attrs, symbol), term.notes, ROOT)
        signature = Signature(
            built[root],
            tuple(parameters.values()),
            tuple(map(frame.layout, parameters)),
            tuple(each.atom for each in symbols.values()),
            tuple(int(min(frame.count(size), each.high)) for size, each in symbols.items()),
            role,
        )
        if signature not in self._known:
            self._known[signature] = Kernel(signature, f"kernel{len(self._known)}")
        reference = self._known[signature].reference
        return make(CALL, (reference, *parameters), Call(tuple(symbols), root.type), scope=root.scope)

    def outline(
        self, plan: Term, kernel: Kernel, role: Callable[[Term], Hashable], apart: Container[Term] = ()
    ) -> Term:
        """The plan with a call for each connected group of ops in one scope. Ops in `apart` start their own group."""
        return _Outliner(self, Frame(kernel).enter(plan), role, apart)(plan)


class _Outliner(Rebuilder):
    def __init__(
        self, kernels: Kernels, frame: Frame, role: Callable[[Term], Hashable], apart: Container[Term]
    ) -> None:
        super().__init__()
        self.kernels, self.frame, self.role, self.apart = kernels, frame, role, apart

    def choose(self, term: Term) -> Term:
        if not on_tensors(term):
            return term

        def joins(other: Term) -> bool:
            fusable = other.kind == "tensor" and (on_tensors(other) or other.op is UNPACK)
            return other is term or (fusable and other.scope is term.scope and other not in self.apart)

        return self.kernels.call(term, set(walk([term], joins)), self.frame, self.role(term))
