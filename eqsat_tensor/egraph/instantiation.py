"""Builds a statement's right side from a match."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Term, make, map_attrs, walk
from eqsat_tensor.ir.types import Scalar, Tuple, Type
from eqsat_tensor.ops.body import ELEMENT, Body, body_of, element
from eqsat_tensor.ops.control import CARRIED, LOOP
from eqsat_tensor.ops.holes import HOLE, SPLAT
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, INPUT, Typed, constant
from eqsat_tensor.ops.slices import PAD
from eqsat_tensor.ops.structured import STRUCTURED, canonical
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import is_known
from eqsat_tensor.prove.conditions import simplify

if TYPE_CHECKING:
    from eqsat_tensor.egraph.matching import Match


class HoleBinding(NamedTuple):
    """What a hole stands for: `value`, as a function of `parameters` and `variables`, within the scopes `chain`."""

    value: Term
    parameters: tuple[Term, ...]
    variables: tuple[Atom | None, ...] = ()
    chain: tuple[Scope, ...] = ()


class Simplifier(Rebuilder):
    """Rebuilds with every index expression simplified under the facts of its scope."""

    def simplify(self, value: Any, scope: Scope) -> Any:
        return simplify(value, scope)

    def child(self, parent: Scope, kind: str, ranges: Any, condition: Any) -> Scope:
        return parent.child(kind, map_attrs(ranges, lambda size: self.simplify(size, parent)), condition)

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        if old.op is CARRIED and old.scope is self.source:  # its loop is not being rebuilt
            return super().build(old, args, attrs, scope)
        if old.op in (CARRIED, LOOP) or (old.symbolic and old.op is not INPUT):
            # A carried value is known by its type, so it must be spelled as its loop spells it. That type can have
            # sizes here even though the pattern's has none.
            place = scope.parent if old.op is CARRIED and scope.parent else scope
            given = attrs
            attrs = map_attrs(attrs, lambda value: value if type(value) is Scope else self.simplify(value, place))
            if old.op is PAD:  # a static size stays static, though the source's may have been spelled further out
                spans = zip(given.low, args[0].shape, given.high, attrs.low, attrs.high)
                high = (a + n + b - low - n if type(a + n + b) is int else new for a, n, b, low, new in spans)
                attrs = attrs._replace(high=tuple(high))
        return super().build(old, args, attrs, scope)


def _call(function: HoleBinding, args: tuple[Term, ...]) -> Term:
    values = dict(zip(function.parameters, args))
    for step in walk([function.value], lambda step: step not in function.parameters):
        values[step] = make(step.op, tuple(values[arg] for arg in step.args), step.attrs, step.notes, ROOT)
    return values[function.value]


def expand(function: HoleBinding, args: tuple[Term, ...], indices: tuple[Size, ...], scope: Scope) -> Term:
    """The function's value for these arguments, computed in `scope`."""
    if not function.chain:
        return _call(function, args)
    terms, atoms = dict(zip(function.parameters, args)), dict(zip(function.variables, indices))
    mover = Simplifier(function.chain[0], scope, terms, atoms)
    for source in function.chain[1:]:
        mover = Simplifier(source, scope, terms, atoms, mover)
    return mover(function.value)


@lru_cache(maxsize=1 << 12)
def _fill_body(pattern: Body, dtypes: tuple[str, ...], holes: tuple[HoleBinding, ...], relaxed: bool) -> Body:
    values: dict[Term, Term] = {}
    functions = iter(holes)
    for step in pattern.steps:
        args = tuple(values[arg] for arg in step.args)
        if step.op is ELEMENT:
            values[step] = element(step.attrs.operand, dtypes[step.attrs.operand])
        else:
            values[step] = (
                _call(next(functions), args) if step.op is HOLE else make(step.op, args, step.attrs, (), ROOT)
            )
    return body_of(dtypes, [values[result] for result in pattern.results], relaxed)


class Instantiator(Simplifier):
    """Ops of the same kind as the matched root inherit its notes, such as a GPU mapping."""

    def __init__(self, match: Match, scope: Scope | None = None, known: Mapping[Term, Term] | None = None) -> None:
        variables = {pattern: term for pattern, term in match.terms.items() if pattern.op is INPUT}
        super().__init__(ROOT, scope or match.root.scope, variables if known is None else known)
        self.match = match
        if known is not None:
            self._scopes.update(match.scopes)

    def leaf(self, atom: Atom) -> Size:
        return self.match.leaf(atom) if atom.kind == "symbol" else super().leaf(atom)

    def simplify(self, value: Any, scope: Scope) -> Any:
        return value if self.match.generic else simplify(value, scope)

    def _type(self, type_: Type) -> Any:
        if isinstance(type_, Tuple):
            return Tuple(tuple(map(self._type, type_.items)))
        bound = self.match.types.get(type_.dtype, Scalar(type_.dtype))
        if isinstance(type_, Scalar):
            return bound
        root = self.match.root.type
        vector = self.match.vectors and (root.items[0] if isinstance(root, Tuple) else root).kind == "vector"
        return type_._replace(dtype=bound.dtype, kind="vector" if vector else type_.kind)

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        match = self.match
        if old.op is INPUT and old.attrs.name not in match.given:  # the statement holds for any value of it
            return make(EMPTY, (), Typed(self._type(attrs.type)), scope=match.root.scope)
        if old.op is INPUT:
            given: Term = match.given[old.attrs.name]
            if not match.root.scope.within(given.scope) or given.type != self._type(attrs.type):
                raise ShapeError(f"{old.attrs.name} cannot be {given.type}")
            return given
        if old.op is HOLE:
            return expand(match.holes[attrs.name, attrs.result], args, attrs.indices, scope)
        if old.op is ELEMENT:
            return element(attrs.operand, self._type(old.type).dtype)
        if old.op is SPLAT:
            if args[0].op is not CONSTANT or not is_known(*attrs.type.shape):
                raise ShapeError("a splat needs a constant value and a static shape")
            return constant(args[0].attrs.value.array, self._type(attrs.type))
        if old.op in (EMPTY, CARRIED, LOOP, CONSTANT):
            attrs = attrs._replace(type=self._type(attrs.type))
        elif old.op is STRUCTURED:
            holes = tuple(match.holes[s.attrs.name, s.attrs.result] for s in attrs.body.steps if s.op is HOLE)
            body = _fill_body(attrs.body, tuple(arg.dtype for arg in args), holes, attrs.body.relaxed or match.relaxed)
            attrs = canonical(attrs._replace(body=body))
        built = super().build(old, args, attrs, scope)
        root = match.given.get("notes of", match.root)
        if root.notes and built.op is root.op and [r.kind for r in built.regions] == [r.kind for r in root.regions]:
            return make(built.op, built.args, built.attrs, root.notes, built.scope)
        return built
