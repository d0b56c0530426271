"""The statement that a match of an equation calls for: the matched ops as they are, and a right side for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.interpreter import Interpreter
from eqsat_tensor.ir.term import Term, make, walk
from eqsat_tensor.ir.types import Scalar, Shaped
from eqsat_tensor.ops.body import Body, body_of, element, trace
from eqsat_tensor.ops.leaves import CONSTANT, INPUT, empty, index_value, input_, scalar
from eqsat_tensor.ops.scalars import ARITH, convert
from eqsat_tensor.ops.structured import maps_of, projection, structured
from eqsat_tensor.programs.guards import Guard
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import Statement
from eqsat_tensor.programs.variants.equations import Assignment, Equation
from eqsat_tensor.programs.variants.formulas import BodyStep, Formula, Name, Site, counted, is_plain, root_site
from eqsat_tensor.programs.variants.lifting import has_fixed_size, retyped_body
from eqsat_tensor.programs.variants.retyping import NoVariant, retyped_constant, retyped_step


class _Built(NamedTuple):
    """A new term, with a name for each axis."""

    term: Term
    axes: tuple[Name, ...] = ()


class _Builder:
    """Builds both sides for one match at `root`. Operands that the match did not look into become variables."""

    def __init__(self, equation: Equation, match: Assignment, root: Site) -> None:
        self.equation, self.match, self.root = equation, match, root
        self.opened = {site.path for site in match.opened}
        if any(len(self.named(own)) > len(set(self.named(own))) for s in match.opened for own in (s.axes, s.loops)):
            raise NoVariant
        self._counted = Rebuilder(atoms=match.counts)
        self._sizes = dict(self._special_sizes())
        self._variables: dict[object, Term] = {}

    def named(self, names: Sequence[Name]) -> tuple[Name, ...]:
        return tuple(map(self.match.names, names))

    def _special_sizes(self) -> Iterator[tuple[Name, Size]]:
        """A size that the rule says something about must belong to one axis. A result's axes line up at the end."""
        equation, written = self.equation, self.equation.lhs.core.axes
        if has_fixed_size(equation.statement) and len(written) != len(self.root.axes):
            raise NoVariant
        lined_up = {equation.names(mine): (theirs,) for mine, theirs in zip(written[::-1], self.root.axes[::-1])}
        for name, size in equation.sizes.items():
            found = self.match.reduced.get(name) or lined_up.get(name, ())
            if len(found) != 1:
                raise NoVariant
            yield self.match.names(found[0]), self._counted.change(size)

    def size(self, name: Name) -> Size:
        return self._sizes.setdefault(self.match.names(name), ix.symbol(f"size.{len(self._sizes)}"))

    def variable(self, key: object, like: Term, shape: Sequence[Size]) -> Term:
        type_ = Scalar(like.dtype) if like.kind == "scalar" else Shaped("tensor", tuple(shape), like.dtype)
        return self._variables.setdefault(key, input_(f"operand.{len(self._variables)}", type_))

    def matched(self, site: Site) -> Term:
        term = site.term
        if site.path not in self.opened:
            return self.variable(self.match.paths(site.path), term, list(map(self.size, site.axes)))
        operands = list(map(self.matched, site.operands))
        if term.op in (ARITH, CONSTANT):
            return make(term.op, tuple(operands), term.attrs)
        return structured(term.attrs.maps, body_of(term.attrs.body.dtypes, term.attrs.body.results), operands)

    def value(self, formula: Formula) -> _Built:
        if isinstance(formula, Site):
            return _Built(self.matched(formula), self.named(formula.axes))
        operands, body = formula.site.operands, formula.site.term.attrs.body
        places = [operands.index(leaf) for leaf in formula.leaves]

        def compute(*items: Term) -> Term:
            elements = {element(at, body.dtypes[at]): item for at, item in zip(places, items)}
            return Rebuilder(terms=elements)(formula.step)

        return self._map(compute, [self.value(operands[at]) for at in places])

    def written(self, site: Site, axes: tuple[Name, ...] | None = None) -> _Built:
        """A part of the rule. `axes` may ask for an order, and for axes along which it is repeated."""
        site = site.core
        term, dtypes = site.term, self.match.dtypes
        if not is_plain(term):
            found = self.value(self.match.values[term]) if term.op is INPUT else _Built(self.number(term))
            return found if axes is None else self._spread(found, axes)
        if term.op is ARITH:
            return self._map(
                lambda *items: retyped_step(term, items, dtypes), [*map(self.written, site.operands)], axes
            )
        body = retyped_body(term.attrs.body, dtypes)
        operands = {at: self.written(each) for at, each in enumerate(site.operands) if at in body.used}
        if site.reduced:
            return self._reduction(site, body, operands, axes)

        def compute(*items: Term) -> Term:
            elements = {element(at, body.dtypes[at]): item for at, item in zip(operands, items)}
            return Rebuilder(terms=elements)(body.results[0])

        return self._map(compute, list(operands.values()), axes)

    def number(self, term: Term) -> Term:
        """A constant of the rule, or a size that it uses as a number."""
        size, dtype = counted(term), self.match.dtypes.get(term.dtype, term.dtype)
        if size is None:
            return retyped_constant(term, self.match.dtypes)
        count = self.match.counts.get(size)
        return convert(index_value(ix.from_atom(size)), dtype) if count is None else scalar(count, dtype)

    def _spread(self, value: _Built, axes: tuple[Name, ...]) -> _Built:
        is_shaped = value.term.kind != "scalar" or self.root.term.kind == "scalar"
        return value if value.axes == axes and is_shaped else self._map(lambda item: item, [value], axes)

    def _map(
        self, compute: Callable[..., Term], operands: Sequence[_Built], axes: tuple[Name, ...] | None = None
    ) -> _Built:
        if all(each.term.kind == "scalar" for each in operands) and (axes is None or self.root.term.kind == "scalar"):
            return _Built(compute(*(each.term for each in operands)))
        axes = _axes_of(operands) if axes is None else axes
        dtype = trace([each.term.dtype for each in operands], compute).results[0].dtype
        output = _Built(empty(Shaped("tensor", tuple(map(self.size, axes)), dtype)), axes)
        return _op(axes, lambda *items: compute(*items[:-1]), operands, output)

    def _reduction(self, site: Site, body: Body, operands: dict[int, _Built], axes: tuple[Name, ...] | None) -> _Built:
        groups = [self.match.reduced.get(self.equation.names(name), ()) for name in site.reduced]
        reduced = self.named([name for group in groups for name in group])
        *inputs, start = operands.values()
        present = _axes_of(inputs)
        if not all(groups) or not set(reduced) <= set(present) or not set(reduced).isdisjoint(start.axes):
            raise NoVariant
        kept = tuple(name for name in _axes_of([*inputs, start]) if name not in reduced) if axes is None else axes
        loops = present if len(inputs) == 1 and set(kept) <= set(present) else (*kept, *reduced)

        def compute(*items: Term) -> Term:
            elements = {element(at, body.dtypes[at]): item for at, item in zip(operands, items)}
            return Rebuilder(terms=elements)(body.results[0])

        return _op(loops, compute, inputs, self._spread(start, kept))

    def guards(self) -> tuple[Guard, ...]:
        """Those on literals are settled here. Each of the others must be about one operand."""
        found = []
        for guard in self.equation.statement.guards:
            test = self.written(root_site(guard.test)).term
            if not any(term.op is INPUT for term in walk([test])):
                with np.errstate(all="ignore"):
                    if not Interpreter({}, {}).run(test).data:
                        raise NoVariant
            elif guard.is_about_one_value and not Guard(test).is_about_one_value:
                raise NoVariant
            else:
                found.append(Guard(test))
        return tuple(found)

    def statement(self, lhs: Term, rhs: Term) -> Statement:
        when = self._counted.change(self.equation.statement.when)
        if when is False:
            raise NoVariant
        return replace(self.equation.statement, lhs=lhs, rhs=rhs, when=when, guards=self.guards())


def _axes_of(operands: Sequence[_Built]) -> tuple[Name, ...]:
    """In the order in which the operand of the highest rank has them."""
    ranked = sorted(operands, key=lambda each: -len(each.axes))
    return tuple(dict.fromkeys(name for each in ranked for name in each.axes))


def _op(loops: Sequence[Name], compute: Callable[..., Term], operands: Sequence[_Built], output: _Built) -> _Built:
    """As the builders spell it: a constant is part of the body, and a value that is used twice is one operand."""
    sources = [*dict.fromkeys(each for each in operands if each.term.op is not CONSTANT), output]
    if not all(set(each.axes) <= set(loops) for each in sources):
        raise NoVariant

    def body(*items: Term) -> Term:
        inputs = (each.term if each.term.op is CONSTANT else items[sources.index(each)] for each in operands)
        return compute(*inputs, items[-1])

    maps = maps_of([projection([loops.index(name) for name in each.axes]) for each in sources])
    return _Built(structured(maps, body, [each.term for each in sources]), output.axes)


def at_root(equation: Equation, match: Assignment, root: Site) -> Statement:
    """The match is the op's whole result, so the right side has the ops that the rule was written with."""
    builder = _Builder(equation, match, root)
    lhs = builder.matched(root)
    return builder.statement(lhs, builder.written(equation.rhs, builder.named(root.axes)).term)


def in_body(equation: Equation, match: Assignment, place: BodyStep) -> Statement:
    """The match is one step of a body, so the right side is the same op with another body."""
    root, (maps, body, _) = place.site, place.site.term.attrs
    if any(site.path for site in match.opened):
        raise NoVariant
    builder = _Builder(equation, match._replace(opened=(root,)), root)
    operands = [builder.matched(site) for site in root.operands]
    origin = [ix.symbol(f"origin.{loop}", None) for loop in range(maps.rank)]

    def step_for(site: Site) -> Term:
        term = site.core.term
        if term.op is CONSTANT or counted(term) is not None:
            return builder.number(term)
        if term.op is INPUT:
            value = match.values[term]
            return value.step if isinstance(value, BodyStep) else element(value.path[-1], value.term.dtype)
        if term.op is ARITH:
            return retyped_step(term, list(map(step_for, site.core.operands)), match.dtypes)
        own = retyped_body(term.attrs.body, match.dtypes)
        return own([step_for(each) if at in own.used else term for at, each in enumerate(site.core.operands)])[0]

    changed = Rebuilder(terms={place.step: step_for(equation.rhs)})
    bodies = (body_of(body.dtypes, results) for results in (body.results, list(map(changed, body.results))))
    return builder.statement(*(structured(maps, each, operands, origin) for each in bodies))
