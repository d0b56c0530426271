"""A statement of elementwise ops, products and reductions as an equation in index notation, and its matches."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from eqsat_tensor.digests import digest_of
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.body import COMBINERS
from eqsat_tensor.ops.leaves import CONSTANT, INPUT
from eqsat_tensor.programs.rule import Statement
from eqsat_tensor.programs.variants.formulas import (
    BodyStep,
    Classes,
    Formula,
    Name,
    Operator,
    Route,
    Site,
    counted,
    dtype_of,
    is_plain,
    names_of,
    operator_of,
    root_site,
    sites_in,
)
from eqsat_tensor.programs.variants.retyping import NoVariant, can_stand_for, family, retyped_constant

_MOST_SITES = 64  # a term that is used twice counts twice


def _commutes(attrs: Arith) -> bool:
    return attrs.name in COMBINERS or family(attrs) in (Arith("cmpf", "oeq"), Arith("cmpf", "une"))


def _is_readable(term: Term) -> bool:
    return is_plain(term) or term.op is INPUT or (term.op is CONSTANT and not term.ndim) or counted(term) is not None


class Equation:
    """Axes of one variable have one name in all its uses. `sizes` are those that the statement says something about."""

    def __init__(self, statement: Statement) -> None:
        if statement.lhs.kind not in ("scalar", "tensor") or any(term.hidden for term in walk([statement.lhs])):
            raise NoVariant
        self.statement = statement
        self.lhs, self.rhs = root_site(statement.lhs, (0,)), root_site(statement.rhs, (1,))
        sites = list(itertools.islice(itertools.chain(sites_in(self.lhs), sites_in(self.rhs)), _MOST_SITES + 1))
        if len(sites) > _MOST_SITES or not all(_is_readable(site.term) for site in sites):
            raise NoVariant
        self.counts = {atom for site in sites if (atom := counted(site.term)) is not None}
        self.variables = {site.term: site for site in sites if site.term.op is INPUT}
        uses = (zip(self.variables[site.term].axes, site.axes) for site in sites if site.term.op is INPUT)
        self.names = Classes[Name]().joined(*itertools.chain(*uses))
        if any(len(set(map(self.names, own))) < len(own) for site in sites for own in (site.axes, site.loops)):
            raise NoVariant  # as in `x + x.T`
        self.reduced = {self.names(name) for site in sites for name in site.reduced}
        self.has_tensors = any(term.kind != "scalar" for term in self.variables)
        self.sizes = self._special_sizes()
        if not isinstance(operator_of(self.lhs, True), Operator) or self.spelled(self.lhs) == self.spelled(self.rhs):
            raise NoVariant  # it is about transposes, which this notation does not show

    def _special_sizes(self) -> dict[Name, Size]:
        pairs = (zip(site.axes, site.term.shape) for site in self.variables.values())
        sizes = {(self.names(name), size) for name, size in itertools.chain(*pairs)}
        uses, guarded = Counter(size for _, size in sizes), self.counts.union(ix.leaves(self.statement.when))

        def is_free(name: Name, size: Size) -> bool:
            if isinstance(size, int):
                return size == 1 and name not in self.reduced
            return size.atom is not None and size is ix.symbol(size.atom.key) and size.atom not in guarded

        special = {(name, size) for name, size in sizes if not is_free(name, size) or (size != 1 and uses[size] > 1)}
        if len(dict(special)) < len(special):
            raise NoVariant
        return dict(special)

    def spelled(self, formula: Formula, values: Mapping[Term, str] | None = None) -> str:
        """The same for formulas that differ only in the order of operands that commute."""
        node = operator_of(formula, True)
        if isinstance(node, Site):
            return (values or {}).get(node.term, node.term.digest)
        if node.attrs is None:
            return digest_of(node.constant)
        operands = [self.spelled(operand, values) for operand in node.operands]
        reduced = [self.names(name) for name in node.reduced]
        return f"{node.attrs}{reduced}{sorted(operands) if _commutes(node.attrs) else operands}"

    def matches(self, formula: Formula) -> Iterator[Assignment]:
        for match in self._match(self.lhs, formula, Assignment({}, {}, {}, {}, Classes(), Classes(), ())):
            if all(self._fits(variable, value, match) for variable, value in match.values.items()):
                yield match

    def _fits(self, variable: Term, value: Formula, match: Assignment) -> bool:
        """A variable may lack axes, but it may not run along a reduction that it was written not to."""
        if variable.kind == "scalar" and self.has_tensors:
            return not names_of(value)
        own = set(map(self.names, self.variables[variable].axes))
        foreign = {match.names(each) for name, group in match.reduced.items() if name not in own for each in group}
        return foreign.isdisjoint(map(match.names, names_of(value)))

    def _match(self, pattern: Formula, found: Formula, match: Assignment) -> Iterator[Assignment]:
        written, dtype = dtype_of(pattern), dtype_of(found)
        if match.dtypes.get(written, dtype) != dtype or not can_stand_for(written, dtype):
            return
        match = match._replace(dtypes={**match.dtypes, written: dtype})
        wanted = operator_of(pattern, True)
        if isinstance(wanted, Site):
            if (size := counted(wanted.term)) is not None:
                yield from _with_count(size, found, match)
            elif wanted.term in match.values:
                yield from _unified(match.values[wanted.term], found, match)
            else:
                yield match._replace(values={**match.values, wanted.term: found})
        elif isinstance(node := operator_of(found, False), Operator):
            yield from self._match_node(wanted, node, match._replace(opened=match.opened + node.opened))

    def _match_node(self, wanted: Operator, node: Operator, match: Assignment) -> Iterator[Assignment]:
        if wanted.attrs is None or node.attrs is None:
            if wanted.constant is not None and _is_constant(wanted.constant, node.constant, match):
                yield match
            return
        if family(wanted.attrs) != family(node.attrs) or not len(wanted.reduced) <= len(node.reduced):
            return
        if node.reduced:
            grouped = self._grouped(wanted.reduced, node.reduced, match) if wanted.reduced else None
            yield from () if grouped is None else self._match_all(wanted.operands, node.operands, grouped)
            return
        yield from self._match_all(wanted.operands, node.operands, match)
        if _commutes(node.attrs):
            yield from self._match_all(wanted.operands, node.operands[::-1], match._replace(commuted=True))

    def _grouped(self, written: Sequence[Name], found: Sequence[Name], match: Assignment) -> Assignment | None:
        """The first of the names that a rule reduces over stands for as many loops as are left over."""
        first = len(found) - len(written) + 1
        for name, group in zip(map(self.names, written), [tuple(found[:first]), *zip(found[first:])]):
            known = match.reduced.get(name, group)
            if len(known) != len(group):
                return None
            names = match.names.joined(*zip(known, group))
            match = match._replace(reduced={**match.reduced, name: known}, names=names)
        return match

    def _match_all(
        self, patterns: Sequence[Formula], found: Sequence[Formula], match: Assignment
    ) -> Iterator[Assignment]:
        if not patterns:
            yield match
            return
        for first in self._match(patterns[0], found[0], match):
            yield from self._match_all(patterns[1:], found[1:], first)


class Assignment(NamedTuple):
    """What a match gives to an equation's variables, element types, reduced names, and sizes that are used as numbers.

    For it to hold, some of the matched loops must be the same (`names`), and so must some operands (`paths`).
    """

    values: Mapping[Term, Formula]
    dtypes: Mapping[str, str]
    reduced: Mapping[Name, tuple[Name, ...]]
    counts: Mapping[Atom, int]
    names: Classes[Name]
    paths: Classes[Route]
    opened: tuple[Site, ...]
    commuted: bool = False


def _with_count(size: Atom, found: Formula, match: Assignment) -> Iterator[Assignment]:
    """A size that is used as a number matches a literal, which then fixes the length of its axis."""
    node = operator_of(found, False)
    if isinstance(node, Operator) and node.constant is not None:
        value = float(node.constant.attrs.value.array)
        if value.is_integer() and value >= 0 and match.counts.get(size, value) == value:
            yield match._replace(counts={**match.counts, size: int(value)}, opened=match.opened + node.opened)


def _is_constant(written: Term, found: Term | None, match: Assignment) -> bool:
    try:
        return retyped_constant(written, match.dtypes) is found
    except NoVariant:
        return False


def _unified(a: Formula, b: Formula, match: Assignment) -> Iterator[Assignment]:
    """The match under which two formulas are the same, if there is one. A generic term shows which operands of one
    op are equal; those of different ops are left for egglog to compare."""
    if isinstance(a, Site) and isinstance(b, Site):
        if a.path[:-1] == b.path[:-1] and a.term is not b.term:
            return
        if len(a.axes) == len(b.axes) and a.term.dtype == b.term.dtype and a.term.kind == b.term.kind:
            names, paths = match.names.joined(*zip(a.axes, b.axes)), match.paths.joined((a.path, b.path))
            yield match._replace(names=names, paths=paths)
    elif isinstance(a, BodyStep) and isinstance(b, BodyStep) and a.step.attrs == b.step.attrs:
        first, second = operator_of(a, False), operator_of(b, False)
        assert isinstance(first, Operator) and isinstance(second, Operator)
        matches = [match]
        for pair in zip(first.operands, second.operands):
            matches = [found for each in matches for found in _unified(*pair, each)]
        yield from matches
