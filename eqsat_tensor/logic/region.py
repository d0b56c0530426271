"""The logical meaning of terms: one walk, in the interpreter's order, that gives values and collects demands."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from eqsat_tensor.ir.index import Atom, Cond, Condition, Size
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Term, region_terms
from eqsat_tensor.ir.types import DYNAMIC, STATE, Shaped, Tuple, Type
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.constants import sort_of
from eqsat_tensor.logic.expr import BOOL, INT, Expr, Sort
from eqsat_tensor.logic.poison import is_poison
from eqsat_tensor.logic.values import Demand, Denotation, NoMeaning, packed_sort, tensors, unpacked

CELL = "memory cell"
# Marks a demand on elements, such as a divisor or an index. It means its first argument; any others only help the
# prover guess which iteration of the other side makes the same demand.
DATA_CHECK = "data check"


Facts: TypeAlias = tuple[Expr, ...]


class Axiom(NamedTuple):
    """`fact` holds for all `variables`. It is instantiated wherever a query has a formula like `trigger`."""

    variables: tuple[Expr, ...]
    trigger: Expr
    fact: Expr


class Oracle(Protocol):
    """What a meaning may ask of the solver. `tick` raises when the budget is spent."""

    thorough: bool
    reals: bool
    axioms: list[Axiom]

    def tick(self) -> None: ...

    def proves(self, facts: Facts, goal: Expr, guess: bool = False) -> bool: ...


class World(ABC):
    """What both sides of a claim share. `facts` hold throughout. While `assuming`, demands are granted, not owed."""

    def __init__(self, solver: Oracle) -> None:
        self.solver, self.reals = solver, solver.reals
        self.facts: list[Expr] = []
        self.assuming = True
        self.symbols: dict[Atom, Expr] = {}
        self.inputs: dict[Term, Any] = {}
        self.partners: dict[Term, tuple[Term, Term]] = {}
        self.folded: dict[Term, Any] = {}
        self.unrolling = False
        self.masked: tuple[Term, ...] = ()  # the inputs that may hold -inf, though they are real numbers

    def symbol(self, atom: Atom) -> Expr:
        if atom not in self.symbols:
            name, least, most, multiple = atom.parts[0]
            value = self.symbols[atom] = ex.fresh(name) * multiple
            self.facts += [ex.TRUE if least is None else value >= least, ex.TRUE if most is None else value <= most]
        return self.symbols[atom]

    def sort(self, dtype: str) -> Sort:
        return sort_of(dtype, self.reals)

    @abstractmethod
    def loop(self, region: LogicRegion, term: Term, initial: Denotation) -> Denotation:
        """A loop's result for every trip count. Finding it takes induction, and so the prover."""


class LogicRegion:
    """One run of a scope, under the condition `guard`."""

    def __init__(
        self, world: World, scope: Scope = ROOT, parent: LogicRegion | None = None, guard: Expr = ex.TRUE
    ) -> None:
        self.world, self.scope, self.parent = world, scope, parent
        self.guard: Expr = guard if parent is None else parent.guard & guard
        self.values: dict[Term, Denotation] = {}
        self.atoms: dict[Atom | None, Expr] = {}
        self.carried: Denotation = []
        self.demands: list[Demand] = []
        self.stand_ins: dict[Term, Callable[[LogicRegion, Term, Denotation], Denotation]] = (
            {} if parent is None else parent.stand_ins
        )
        self._sizes: dict[Any, Expr] = {}

    @property
    def facts(self) -> Facts:
        return (*self.world.facts, self.guard)

    def run(self, root: Term) -> Denotation:
        for term in region_terms([root], self.scope, given=self.values):
            self.step(term)
        value: Denotation = self[root]
        return value

    def __getitem__(self, term: Term) -> Any:
        region: LogicRegion | None = self
        while region is not None and term not in region.values:
            region = region.parent
        assert region is not None
        return region.values[term]

    def step(self, term: Term) -> None:
        self.world.solver.tick()
        encode = term.op.encode or (term.op.expansion and _encode_expansion)
        if encode is None:
            raise NoMeaning(term.op.refusal("the prover"))
        for value in term.symbolic:
            self.demand(f"`{value}` has a divisor that is not positive, or an undefined value", self.computable(value))
        for condition, broken in term.promises:
            self.demand(f"{term.op}: {broken}", self.condition(condition))
        operands = term.args[: len(term.args) - len(term.regions)]
        self.values[term] = encode(self, term, *(self[arg] for arg in operands))

    def demand(self, what: str, condition: Expr) -> None:
        self.add(Demand(what, condition))

    def add(self, demand: Demand) -> None:
        if demand.condition is ex.TRUE or demand.guard is ex.FALSE:
            return
        self.demands.append(demand)
        if self.parent is None and self.world.assuming and not is_abstract(demand.condition):
            self.world.facts += [ex.implies(*demand.instance(corner)) for corner in demand.corners]
            lanes = [hint.args[0] for hint in demand.hints if hint.head == "lane"]
            fact = ex.implies(demand.guard, demand.condition)
            self.world.solver.axioms += [Axiom(demand.variables, lane, fact) for lane in lanes]

    def size(self, size: Size, loops: Sequence[Expr] = ()) -> Expr:
        """`loops` gives the values of a map's loops."""
        if isinstance(size, int):
            return ex.number(size)
        if size in self._sizes:
            return self._sizes[size]
        total = ex.number(size.constant)
        for atom, factor in size.terms:
            total += self._atom(atom, loops) * factor
        if not loops:
            self._sizes[size] = total
        return total

    def sizes(self, sizes: Sequence[Size], loops: Sequence[Expr] = ()) -> tuple[Expr, ...]:
        return tuple(self.size(size, loops) for size in sizes)

    def _atom(self, atom: Atom, loops: Sequence[Expr]) -> Expr:
        kind, parts = atom.kind, atom.parts
        if kind == "symbol":
            return self.world.symbol(atom)
        if kind == "dim":
            return loops[int(parts[0])]
        if kind == "iv":
            region: LogicRegion | None = self
            while region is not None and atom not in region.atoms:
                region = region.parent
            assert region is not None
            return region.atoms[atom]
        if kind == "value":
            value: Expr = self[parts[0]].element
            return ex.choose(value, ex.ONE, ex.ZERO) if value.sort == BOOL else value
        if kind == "extent":
            extent: Expr = self[parts[0]][parts[1]].shape[parts[2]]
            return extent
        a, b = self.sizes(parts[-2:], loops)
        if kind == "select":
            return ex.choose(self.condition(parts[0], loops), a, b)
        return _OPERATIONS[kind](a, b)

    def condition(self, condition: Cond, loops: Sequence[Expr] = ()) -> Expr:
        if not isinstance(condition, Condition):
            return ex.TRUE if condition else ex.FALSE
        if condition.kind in ("and", "or"):
            join = ex.all_of if condition.kind == "and" else ex.any_of
            return join(self.condition(part, loops) for part in condition.parts)
        size = self.size(condition.parts[0], loops)
        if condition.kind == "ge":
            return size >= 0
        return ex.same(size, ex.ZERO) if condition.kind == "eq" else ~ex.same(size, ex.ZERO)

    def computable(self, value: Size | Cond) -> Expr:
        """Its divisors are positive and its values are not poison.

        As in the interpreter, a choice and a chain of conditions work out only the parts that they need.
        """
        if isinstance(value, int):
            return ex.TRUE
        if isinstance(value, Condition):
            result = ex.TRUE
            for part in reversed(value.parts):
                if result is not ex.TRUE:
                    holds = self.condition(part)
                    result = ex.implies(holds if value.kind == "and" else ~holds, result)
                result &= self.computable(part)
            return result
        found = []
        for atom, _ in value.terms:
            inner = [self.computable(part) for part in atom.parts] if atom.leaves or atom.kind in _OPERATIONS else []
            if atom.kind == "select":
                inner[1:] = [ex.choose(self.condition(atom.parts[0]), inner[1], inner[2])]
            elif atom.kind in ("floordiv", "mod"):
                inner.append(self.size(atom.parts[1]) > 0)
            elif atom.kind == "value":
                inner.append(~is_poison(self[atom.parts[0]].element))
            found += inner
        return ex.all_of(found)

    def unknown(
        self, type_: Type, make: Callable[[tuple[int, ...], Sort], Expr], path: tuple[int, ...] = ()
    ) -> Denotation:
        """A value of which only the type is known. `make(place in the tuple, sort)` names each tensor in it."""
        if isinstance(type_, Tuple):
            return [self.unknown(part, make, (*path, n)) for n, part in enumerate(type_.items)]
        if type_ == STATE:
            return unpacked(make(path, packed_sort(CELL, 1)), [ex.ENDLESS])
        memref = isinstance(type_, Shaped) and type_.kind == "memref"
        whole = make(path, packed_sort(INT if memref else self.world.sort(type_.dtype), len(type_.shape)))
        shape = [
            ex.maximum(ex.apply(("size", axis), [whole], INT), ex.ZERO) if size is DYNAMIC else self.size(size)
            for axis, size in enumerate(type_.shape)
        ]
        return unpacked(whole, shape)

    def call(
        self, name: Hashable, what: str, type_: Type, indices: Sequence[Expr], operands: Sequence[Denotation]
    ) -> Denotation:
        """An unknown function, which may be undefined, and whose result has the declared sizes if it is not."""
        args = [*indices, *(tensor.packed for value in operands for tensor in tensors(value))]
        result = self.unknown(type_, lambda path, sort: ex.apply((name, path), args, sort))
        sizes = [size for tensor in tensors(result) for size in tensor.shape if size is not ex.ENDLESS]
        self.demand(what, ex.apply(("defined", name, "call"), [*args, *sizes], BOOL))
        return result


def _encode_expansion(region: LogicRegion, term: Term, *_: Denotation) -> Denotation:
    assert term.op.expansion is not None
    meaning = term.op.expansion(term)
    for part in region_terms([meaning], term.scope, given=term.needs):
        region.step(part)
    found: Denotation = region[meaning]
    return found


_OPERATIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "floordiv": ex.divide,
    "mod": ex.remainder,
    "mul": Expr.__mul__,
    "min": ex.minimum,
    "max": ex.maximum,
}


def is_abstract(condition: Expr) -> bool:
    """Whether a demand is about an unknown function, so that only a like demand can meet it."""
    return condition.kind == "app" and condition.head != DATA_CHECK
