"""Terms and ops. Every walk is iterative and visits a shared term once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Protocol, TypeAlias

from typing_extensions import TypeVar

from eqsat_tensor.digests import digest_of
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.index import Atom, Cond, Condition, Index, Size
from eqsat_tensor.ir.interning import Interned, Table
from eqsat_tensor.ir.operators import Operators
from eqsat_tensor.ir.scope import ROOT, Scope, current_scope, scope_of
from eqsat_tensor.ir.types import Scalar, Shaped, Tuple, Type

# Attributes that carry no meaning, such as a GPU mapping: sorted (name, MLIR attribute text) pairs.
Notes: TypeAlias = tuple[tuple[str, str], ...]
Promise: TypeAlias = tuple[Cond, str]
OPS: dict[str, Op] = {}
# The record of an op's attributes. `Term[Window]` is a slice; a plain `Term` may be of any op, and so goes unchecked.
Attrs = TypeVar("Attrs", bound=tuple[Any, ...], default=Any)
NoAttrs: TypeAlias = tuple[()]


class Sizing(Protocol):
    """The sizes at which an op's work is counted. A cost model supplies typical values for those known at run time."""

    def count(self, size: Size) -> int: ...

    def bytes(self, term: Term) -> int: ...


@dataclass(frozen=True, eq=False)
class Op(Generic[Attrs]):
    """One kind of term, with all that is known about it whatever the target. `ops/` holds the definitions.

    `Op[Window]` is an op whose attributes are a `Window`.

    - `infer(attrs, *operands)` gives the type or raises `ShapeError`.
    - `promises(term)` lists the index conditions without which the behaviour is undefined.
    - `evaluate(attrs, *values)` is the NumPy meaning; its attrs hold ints. An op with regions has
      `run(interpreter, term)` instead.
    - `encode(region, term, *values)` is the logical meaning, in the formulas of `logic/`. It is not given the operands
      that run in a region of their own.
    - `expansion(term)` spells the term in other ops, which stand in for a meaning that is left out, and for an
      entry that a back end lacks.
    - `operations(term, sizing)` and `bytes_moved(term, sizing)` are the work of one run: arithmetic, counted in
      additions, and memory traffic with each operand touched once. Left out, they are zero.
    - `fold(attrs, *operands)` may name the term that this one is another spelling of.

    `floats` ops sit in the innermost scope of their operands; all others in the scope that was current when they were
    built. A `given` op is not computed: its value is an argument, or what a loop carries.
    An op that is never a step of a program says what it is `only_in`, and every back end then declines it.
    """

    name: str
    _: KW_ONLY
    infer: Callable[..., Type]
    promises: Callable[[Term[Attrs]], Iterable[Promise]] | None = None
    evaluate: Callable[..., Any] | None = None
    run: Callable[..., Any] | None = None
    encode: Callable[..., Any] | None = None
    expansion: Callable[[Term[Attrs]], Term] | None = None
    operations: Callable[[Term[Attrs], Sizing], float] | None = None
    bytes_moved: Callable[[Term[Attrs], Sizing], float] | None = None
    fold: Callable[..., Term | None] | None = None
    floats: bool = False
    given: bool = False
    only_in: str = ""

    def __post_init__(self) -> None:
        OPS[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def refusal(self, back_end: str, declined: Mapping[Op, str] | None = None) -> str:
        """Why a back end has no entry for this op. `declined` has its reasons for those that it leaves out."""
        reason = f"it belongs in {self.only_in}" if self.only_in else (declined or {}).get(self, "it has no entry")
        return f"{back_end} cannot take the op `{self.name}`: {reason}"


class Term(Operators, Interned, Generic[Attrs]):
    """An op applied to operands, in a scope. Equal terms are the same object.

    `attrs` is the op's NamedTuple. `regions` are the scopes that the last operands run in: a loop's body, an if's
    branches. `hidden` are the terms whose values the index expressions in `attrs` mention. `needs` are those,
    and then the operands.
    """

    __slots__ = (
        *("_promises", "args", "attrs", "hidden", "needs", "notes", "op", "regions", "scope"),
        *("symbolic", "type"),
    )
    op: Op[Attrs]
    args: tuple[Term, ...]
    attrs: Attrs
    scope: Scope
    notes: Notes
    type: Type
    regions: tuple[Scope, ...]
    hidden: tuple[Term, ...]
    needs: tuple[Term, ...]
    symbolic: tuple[Index | Condition, ...]
    _promises: tuple[Promise, ...] | None

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.single.shape

    @property
    def dtype(self) -> str:
        return self.single.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def kind(self) -> str:
        """tensor, vector, memref, scalar or tuple."""
        return self.type.kind

    @property
    def single(self) -> Scalar | Shaped:
        """The type of a term that is known to be one value."""
        if isinstance(self.type, Tuple):
            raise ShapeError(f"expected one value, but got several: {self.type}")
        return self.type

    @property
    def shaped(self) -> Shaped:
        """The type of a term that is known to be a tensor, a vector or a memref."""
        if not isinstance(self.type, Shaped):
            raise ShapeError(f"expected a tensor, a vector or a memref, but got {self.type}")
        return self.type

    @property
    def item_types(self) -> tuple[Type, ...]:
        """The types of a tuple's items."""
        if not isinstance(self.type, Tuple):
            raise ShapeError(f"expected several values, but got {self.type}")
        return self.type.items

    @property
    def promises(self) -> tuple[Promise, ...]:
        """The promises that are not plainly true."""
        if self._promises is None:
            made = self.op.promises(self) if self.op.promises else ()
            self._promises = tuple(promise for promise in made if promise[0] is not True)
        return self._promises

    @property
    def structure(self) -> tuple[object, ...]:
        return self.op.name, self.args, self.attrs, self.scope, self.notes

    @property
    def digest(self) -> str:
        """Worked out from the leaves up, since a program can be deeper than Python's stack."""
        if self._digest is None:
            for term in walk([self], lambda term: term._digest is None):
                term._digest = digest_of("Term", *term.structure)
        return str(self._digest)


_TERMS: Table[Term] = Table()


def _collect(value: tuple[Any, ...], symbolic: list[Index | Condition], regions: list[Scope]) -> None:
    for item in value:
        kind = type(item)
        if kind is int or kind is str:
            continue
        if kind is Index or kind is Condition:
            symbolic.append(item)
        elif kind is Scope:
            regions.append(item)
            _collect((item.ranges, item.condition), symbolic, regions)
        elif isinstance(item, tuple):
            _collect(item, symbolic, regions)


def map_attrs(value: Any, change: Any) -> Any:
    """Attributes or a type, with `change` applied to every index expression, condition and scope in them."""
    kind = type(value)
    if kind is int or kind is str:
        return value
    if kind is Index or kind is Condition or kind is Scope:
        return change(value)
    if isinstance(value, tuple):
        return tuple.__new__(kind, [item if type(item) is int else map_attrs(item, change) for item in value])
    return value


def make(
    op: Op[Attrs],
    args: tuple[Term, ...],
    attrs: Attrs = (),  # type: ignore[assignment]
    notes: Notes = (),
    scope: Scope | None = None,
) -> Term:
    """The term, type-checked, in `scope` or else the current one."""
    if op.fold is not None:
        folded = op.fold(attrs, *args)
        if folded is not None:
            return folded
    if op.floats:
        scope = max((arg.scope for arg in args), key=lambda inner: inner.depth, default=ROOT)
    elif scope is None:
        scope = current_scope()
    key = (op, args, attrs, scope, notes)
    term = _TERMS.get(key)
    if term is not None:
        return term
    for arg in args:
        if not isinstance(arg, Term):
            raise ShapeError(f"{op} takes terms, but got {type(arg).__name__}")
    term = Term()
    term.op, term.args, term.attrs, term.scope, term.notes = key
    term._digest = term._promises = None
    symbolic: list[Index | Condition] = []
    regions: list[Scope] = []
    _collect(attrs, symbolic, regions)
    term.symbolic, term.regions = tuple(symbolic), tuple(regions)
    term.hidden = _hidden(symbolic, scope, op) if symbolic else ()
    term.needs = term.hidden + args
    places = [scope] * (len(args) - len(regions)) + regions
    for arg, place in zip(args, places):
        if arg.scope is not place and not place.within(arg.scope):
            raise ShapeError(f"{op} uses a value outside the loop or branch that computes it")
    assert all(region.parent is scope for region in regions)
    term.type = op.infer(attrs, *args)
    return _TERMS.add(key, term)


def _hidden(symbolic: list[Index | Condition], scope: Scope, op: Op) -> tuple[Term, ...]:
    found: set[Atom] = set()
    for value in symbolic:
        if not scope.within(scope_of(value)):
            raise ShapeError(f"{op} uses `{value}` outside the loop or branch that defines it")
        found.update(atom for atom in value.leaves if atom.kind in ("value", "extent"))
    return tuple(dict.fromkeys(atom.parts[0] for atom in sorted(found, key=repr))) if found else ()


def remake(term: Term, args: Iterable[Term]) -> Term:
    return make(term.op, tuple(args), term.attrs, term.notes, term.scope)


def with_notes(term: Term, notes: dict[str, str]) -> Term:
    return make(term.op, term.args, term.attrs, tuple(sorted((dict(term.notes) | notes).items())), term.scope)


def walk(roots: Iterable[Term], enter: Callable[[Term], bool] | None = None) -> Iterator[Term]:
    """Each term after all that it needs, regions included; `enter` stops the walk at the terms it refuses."""
    seen: set[Term] = set()
    stack: list[tuple[Term | None, Iterator[Term]]] = [(None, iter(roots))]
    while stack:
        for need in stack[-1][1]:
            if need not in seen:
                seen.add(need)
                if enter is None or enter(need):
                    stack.append((need, iter(need.needs)))
                    break
        else:
            done = stack.pop()[0]
            if done is not None:
                yield done


def users_in(*roots: Term) -> dict[Term, list[Term]]:
    """The terms that need each term; of any other, an empty list."""
    users: dict[Term, list[Term]] = defaultdict(list)
    for term in walk(roots):
        for need in dict.fromkeys(term.needs):
            users[need].append(term)
    return users


def count_terms(roots: Iterable[Term]) -> int:
    return sum(1 for _ in walk(roots))


def bodies(owner: Term) -> list[tuple[Term, Scope]]:
    """What each region of a loop or an if yields, with the region's scope."""
    return list(zip(owner.args[len(owner.args) - len(owner.regions) :], owner.regions))


def region_terms(roots: Iterable[Term], scope: Scope, given: Container[Term] = ()) -> list[Term]:
    """What one run of `scope` computes for `roots`, in order. What a nested region captures comes before its op."""
    found = walk(roots, lambda term: term.scope.within(scope) and term not in given)
    return [term for term in found if term.scope is scope]


def captures(owner: Term) -> list[Term]:
    """The values from outside that the regions of a loop or an if use."""
    found: dict[Term, None] = {}
    for body, region in bodies(owner):
        inner = list(walk([body], lambda term, region=region: term.scope.within(region)))  # type: ignore[misc]
        needs = [body, *(need for term in inner for need in term.needs)]
        found.update(dict.fromkeys(need for need in needs if not need.scope.within(region)))
    return list(found)


def expect(term: Term, kinds: str, what: str) -> Scalar | Shaped:
    """The operand's type, which must be of one of the space-separated kinds."""
    if term.kind not in kinds:
        raise ShapeError(f"{what} must be a {kinds.replace(' ', ' or ')}, but got {term.type}")
    return term.single


def same_shape(a: tuple[Size, ...], b: tuple[Size, ...], what: str) -> Iterator[Promise]:
    return ((x == y, what) for x, y in zip(a, b))
