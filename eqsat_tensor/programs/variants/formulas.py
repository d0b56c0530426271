"""A tree of structured ops as one formula in index notation, whatever its ranks and however it is cut into ops.

Each loop has a name. A producer's axes take the names of the loops that read them, so `(A / 8) @ B` reads as
`sum over k of (A[i, k] / 8) * B[k, j]`, and so does the one op that fuses the two.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.ir.index import Atom
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.body import ELEMENT
from eqsat_tensor.ops.leaves import CONSTANT, INDEX_VALUE
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import EXPAND
from eqsat_tensor.ops.slices import EXTRACT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED

Route: TypeAlias = tuple[int, ...]  # the operands that lead from the root to a term
Name: TypeAlias = tuple[Route, int]  # of a loop or an axis: where it first appears, and its number there
Item = TypeVar("Item", bound=Hashable)


class Classes(Generic[Item]):
    """Sets of things that are taken to be the same, each known by one of them. Joining gives a new object."""

    def __init__(self, leaders: dict[Item, Item] | None = None) -> None:
        self._leaders = leaders or {}

    def __call__(self, item: Item) -> Item:
        return self._leaders.get(item, item)

    def joined(self, *pairs: tuple[Item, Item]) -> Classes[Item]:
        leaders = self._leaders
        for pair in pairs:
            kept, dropped = (leaders.get(item, item) for item in pair)
            leaders = {item: kept if own == dropped else own for item, own in leaders.items()} | {dropped: kept}
        return Classes(leaders)


def counted(term: Term) -> Atom | None:
    """The size variable that a scalar is the value of, as the divisor of a mean is."""
    while term.op is ARITH and term.attrs.name in ("sitofp", "index_cast"):
        term = term.args[0]
    atom = term.attrs.value.atom if term.op is INDEX_VALUE else None
    return atom if atom is not None and atom.kind == "symbol" else None


def is_plain(term: Term) -> bool:
    """Whether a term is a formula of its operands: scalar arithmetic, or a map or a reduction of whole axes."""
    if term.op is not STRUCTURED:
        return term.op is ARITH and counted(term) is None
    maps, body = term.attrs.maps, term.attrs.body
    is_simple = maps.outputs == 1 and maps.projections and not body.positions and not body.lookups
    return bool(is_simple and (not maps.reductions or body.combiners))


def unit_view_axes(term: Term) -> list[int | None] | None:
    """If a term only adds or drops axes of size 1: for each axis of its operand, its own, if it has it."""
    if term.op is EXPAND:
        real = [[axis for axis in group if term.shape[axis] != 1] or [group[0]] for group in term.attrs.groups]
        return [axes[0] for axes in real] if all(len(axes) == 1 for axes in real) else None
    if term.op is EXTRACT_SLICE and term.attrs.sizes == term.args[0].shape:
        kept, is_whole = term.attrs.kept, not any(at != 0 for at in term.attrs.offsets)
        return [kept.index(axis) if axis in kept else None for axis in range(term.args[0].ndim)] if is_whole else None
    return None


class Site(NamedTuple):
    """One use of a term, with a name for each of its axes."""

    term: Term
    axes: tuple[Name, ...]
    path: Route = ()

    @property
    def loops(self) -> list[Name]:
        if self.term.op is not STRUCTURED:
            return []
        maps = self.term.attrs.maps
        known = dict(zip(maps.dims[-1], self.axes))
        return [known.get(loop, (self.path, loop)) for loop in range(maps.rank)]

    @property
    def reduced(self) -> list[Name]:
        return [name for name in self.loops if name not in self.axes]

    @property
    def operands(self) -> list[Site]:
        loops, term = self.loops, self.term
        dims = term.attrs.maps.dims if term.op is STRUCTURED else [()] * len(term.args)
        places = enumerate(zip(term.args, dims))
        return [Site(arg, tuple(loops[loop] for loop in own), (*self.path, at)) for at, (arg, own) in places]

    @property
    def core(self) -> Site:
        """Without the ops that only add or drop axes of size 1."""
        axes = unit_view_axes(self.term)
        if axes is None:
            return self
        path = (*self.path, 0)
        names = tuple((path, -1 - own) if axis is None else self.axes[axis] for own, axis in enumerate(axes))
        return Site(self.term.args[0], names, path).core


def root_site(term: Term, path: Route = ()) -> Site:
    return Site(term, tuple(((), -1 - axis) for axis in range(term.ndim)), path)


class BodyStep(NamedTuple):
    """A value that the body of a structured op computes."""

    site: Site
    step: Term

    @property
    def leaves(self) -> list[Site]:
        operands = self.site.operands
        return [operands[each.attrs.operand] for each in walk([self.step]) if each.op is ELEMENT]


Formula: TypeAlias = Site | BodyStep


def _in_body(site: Site, step: Term) -> Formula:
    return site.operands[step.attrs.operand] if step.op is ELEMENT else BodyStep(site, step)


def names_of(formula: Formula) -> set[Name]:
    return set(formula.axes) if isinstance(formula, Site) else {name for leaf in formula.leaves for name in leaf.axes}


def dtype_of(formula: Formula) -> str:
    return (formula.term if isinstance(formula, Site) else formula.step).dtype


class Operator(NamedTuple):
    """The outermost op of a formula: a `constant`; or `attrs` on `operands`; or, if it has `reduced` names, the fold
    with `attrs` of its second operand, from its first. `opened` are the terms that were looked into to find it."""

    attrs: Arith | None
    operands: tuple[Formula, ...]
    opened: tuple[Site, ...]
    reduced: tuple[Name, ...] = ()
    constant: Term | None = None


def operator_of(formula: Formula, views: bool, opened: tuple[Site, ...] = ()) -> Operator | Site:
    """Looks through copies, and through `views` if asked to. Gives the site that it stops at if that is no formula."""
    if isinstance(formula, BodyStep):
        site, step = formula
        if step.op is CONSTANT:
            return Operator(None, (), opened, constant=step)
        return Operator(step.attrs, tuple(_in_body(site, arg) for arg in step.args), opened)
    site = formula.core if views else formula
    term, opened = site.term, (*opened, site)
    if term.op is CONSTANT and term.kind == "scalar":
        return Operator(None, (), opened, constant=term)
    if not is_plain(term):
        return site
    if term.op is ARITH:
        return Operator(term.attrs, tuple(site.operands), opened)
    if not site.reduced:
        return operator_of(_in_body(site, term.attrs.body.results[0]), views, opened)
    ((combiner, value),) = term.attrs.body.combiners
    return Operator(Arith(combiner), (site.operands[-1], _in_body(site, value)), opened, tuple(site.reduced))


def sites_in(site: Site) -> Iterator[Site]:
    """All uses of terms in a rule's side, but for the outputs that are overwritten."""
    site = site.core
    yield site
    if is_plain(site.term):
        term = site.term
        for number, operand in enumerate(site.operands):
            if term.op is ARITH or number in term.attrs.body.used:
                yield from sites_in(operand)
