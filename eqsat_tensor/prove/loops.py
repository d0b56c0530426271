"""The logical meaning of a loop, for every trip count."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from eqsat_tensor.ir.term import Term
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic import recurrence
from eqsat_tensor.logic.expr import BOOL, Expr
from eqsat_tensor.logic.recurrence import CarriedCell, Recurrence
from eqsat_tensor.logic.region import Facts, LogicRegion, Oracle, is_abstract
from eqsat_tensor.logic.values import Demand, Denotation, Tensor, each, packed_sort, rewritten, tensors, unpacked
from eqsat_tensor.ops.control import Loop
from eqsat_tensor.prove import guess, races
from eqsat_tensor.prove.equality import Equality

_MOST_CELLS = 12
_LONGEST_UNROLLING = 4096


class SymbolicLoop:
    """A loop's body, worked out once for the iteration `now` and unknown carried tensors `variables`."""

    def __init__(self, region: LogicRegion, term: Term[Loop], initial: Denotation) -> None:
        self.region, self.term, self.initial = region, term, initial
        self.solver, scope = region.world.solver, term.attrs.scope
        self.ranges = [region.sizes(bounds) for bounds in scope.ranges]
        known = region.world.folded.get(term)
        self.now: tuple[Expr, ...] = known[0] if known else tuple(ex.fresh("j") for _ in self.ranges)
        self._runs: list[Recurrence] = known[1] if known else []
        self.indexes = [start + counter * step for counter, (start, _, step) in zip(self.now, self.ranges)]
        self.live = ex.all_of((j >= 0) & (i < stop) for j, i, (_, stop, _) in zip(self.now, self.indexes, self.ranges))
        self.unordered = scope.kind == "forall"
        self.inits = list(tensors(initial))
        doubtful = [init.element.doubtful for init in self.inits]
        while (found := self._run_body(doubtful)) != doubtful:
            doubtful = found
        _demand_same_shapes(self.inner, self.inits, self.bodies)
        self._local: dict[int, Tensor] = {}

    def _run_body(self, doubtful: list[bool]) -> list[bool]:
        """Takes the carried tensors that are not `doubtful` to be free of poison, and says which turn out to be."""
        scope, sorts = self.term.attrs.scope, (packed_sort(t.element.sort, len(t.shape)) for t in self.inits)
        self.variables = [ex.fresh("carried", *each) for each in zip(sorts, doubtful)]
        self.inner = LogicRegion(self.region.world, scope, self.region, self.live)
        self.inner.atoms = {variable.atom: index for variable, index in zip(scope.variables, self.indexes)}
        self.inner.carried = self.shaped([unpacked(v, t.shape) for v, t in zip(self.variables, self.inits)])
        self.bodies = list(tensors(self.inner.run(self.term.args[1])))
        return [before or body.element.doubtful for before, body in zip(doubtful, self.bodies)]

    def shaped(self, leaves: Sequence[Tensor]) -> Denotation:
        remaining = iter(leaves)
        return each(lambda _: next(remaining), self.initial)

    def holding(self, leaves: Sequence[Tensor]) -> Callable[[Expr], Expr]:
        """Puts these values in for the carried ones."""
        return ex.substitution({variable: leaf.packed for variable, leaf in zip(self.variables, leaves)})

    def runs(self) -> list[Recurrence]:
        found = self._runs
        for number, init in enumerate(() if found else self.inits):
            run = self._by_element(number)
            facts = self.region.facts if run is None else (*self.region.facts, ex.box(init.axes, init.shape))
            found.append(_simplified(run or self._whole(number), self.solver, facts))
        return found

    def state(self, runs: Sequence[Recurrence], value: Callable[[Recurrence], Expr]) -> list[Tensor]:
        found = [(value(run), init) for run, init in zip(runs, self.inits)]
        return [Tensor(t.shape, v) if v.sort == t.element.sort else unpacked(v, t.shape) for v, t in found]

    def _whole(self, number: int) -> Recurrence:
        steps = [Tensor(init.shape, body.element).packed for init, body in zip(self.inits, self.bodies)]
        cells = [CarriedCell(*cell) for cell in zip(self.variables, (init.packed for init in self.inits), steps)]
        return recurrence.of_cells(self.now, self.live, cells, number, self.unordered)

    def _by_element(self, number: int) -> Recurrence | None:
        """One element's fold, if the elements that it depends on are few and the same in every iteration."""
        wanted = unpacked(self.variables[number], self.inits[number].shape).element
        reads, steps = [wanted], {}
        fixed = self.region_variables | set(self.inits[number].axes)
        for read in reads:
            source, *point = read.args or (read,)
            if len(reads) > _MOST_CELLS or not all(at.free <= fixed for at in point):
                return None
            steps[read] = self._localized(self.variables.index(source)).at(point)
            reads += [found for found in self._reads(steps[read]) if found not in reads]
        reads.sort(key=lambda read: self.variables.index((read.args or (read,))[0]))
        names = {read: ex.twin(read) for read in reads}
        put, start = ex.substitution(names), self.holding(self.inits)
        cells = [CarriedCell(names[read], start(read), put(steps[read])) for read in reads]
        if any(not cell.step.free.isdisjoint(self.variables) for cell in cells):
            return None
        return recurrence.of_cells(self.now, self.live, cells, reads.index(wanted), self.unordered)

    @property
    def region_variables(self) -> frozenset[Expr]:
        """The variables that the body takes from outside."""
        used = frozenset[Expr]().union(*(body.packed.free for body in self.bodies))
        return used.difference(self.now, self.variables)

    def _is_read(self, expr: Expr) -> bool:
        return (expr.args[0] if expr.kind == "at" else expr) in self.variables

    def _reads(self, expr: Expr) -> list[Expr]:
        found = ex.parts([expr], lambda part: not self._is_read(part) and not part.free.isdisjoint(self.variables))
        return [part for part in found if self._is_read(part)]

    def _localized(self, number: int) -> Tensor:
        """The body's result, with each read that moves from one iteration to the next replaced, if it can be."""
        if number not in self._local:
            body, shape = self.bodies[number], self.inits[number].shape
            fixed = self.region_variables | set(body.axes)
            element = body.element
            if any(self._is_doubtful(number, read, fixed) for read in self._reads(element)):
                element = self._localize(number, element, ex.box(body.axes, shape), fixed, {})
            self._local[number] = Tensor(shape, element)
        return self._local[number]

    def _is_doubtful(self, number: int, read: Expr, fixed: frozenset[Expr]) -> bool:
        """Whether a read moves, or may be another spelling of the element that is being computed."""
        source, *point = read.args or (read,)
        respelled = source is self.variables[number] and tuple(point) != self.inits[number].axes
        return respelled or not all(at.free <= fixed for at in point)

    def _localize(self, number: int, expr: Expr, path: Expr, fixed: frozenset[Expr], done: dict[object, Expr]) -> Expr:
        if expr.free.isdisjoint(self.variables) or expr.kind == "var":
            return expr
        if (expr, path) not in done:
            self.solver.tick()
            source = ex.renamed(expr) if ex.is_binder(expr) else expr
            if self._is_read(expr):
                doubtful = self._is_doubtful(number, expr, fixed)
                done[expr, path] = self._resolved(number, expr, path, fixed) if doubtful else expr
            else:
                paths = [path & condition for condition in _conditions(source)]
                args = [self._localize(number, *pair, fixed, done) for pair in zip(source.args, paths)]
                done[expr, path] = ex.rebuild(source, args)
        return done[expr, path]

    def _resolved(self, number: int, read: Expr, path: Expr, fixed: frozenset[Expr]) -> Expr:
        """A read of the very element that is being computed, or of one that no earlier iteration has changed."""
        source, *point = read.args
        facts, which = (*self.inner.facts, path), self.variables.index(source)
        own = self.inits[number].axes
        if len(own) == len(point) and self.solver.proves(facts, ex.all_same(point, own), guess=True):
            return ex.at(source, own)
        if all(at.free <= fixed for at in point):
            return read
        body = self.bodies[which]
        changed = recurrence.changes(body.element, ex.at(source, body.axes))
        if changed.free.isdisjoint(self.variables) and all(at.free.isdisjoint(self.variables) for at in point):
            other = [ex.fresh("j") for _ in self.now]
            put = ex.substitution(dict(zip((*self.now, *body.axes), (*other, *point))))
            if self.solver.proves((*facts, put(self.live), ex.earlier(other, self.now)), ~put(changed), guess=True):
                return self.inits[which].at(point)
        return read

    def report(self, before: Callable[[], list[Tensor]], runs: Sequence[Recurrence] = ()) -> None:
        """Hands the body's demands up, for every iteration and the values that it is given."""
        demands = _merged(self.inner.demands)
        hint = ex.apply("iteration", self.indexes, BOOL)
        last = [ex.divide(stop - start - 1, step) for start, stop, step in self.ranges]
        put: Callable[[Expr], Expr] | None = None
        for demand in demands:
            if (demand.condition.free | demand.guard.free).isdisjoint(self.variables):
                self.region.add(demand.over(self.now, self.live, last, hint))
            elif self.unordered and runs:
                for variant in self._in_any_order(demand, runs):
                    self.region.add(variant.over(self.now, self.live, last, hint))
            else:
                put = put or self.holding(before())
                self.region.add(demand.rewritten(put).over(self.now, self.live, last, hint))
        if self.unordered:
            for demand in races.demands(self.inner, self.term, self.now, self.live, hint):
                self.region.add(demand)

    def _in_any_order(self, demand: Demand, runs: Sequence[Recurrence]) -> Iterator[Demand]:
        """An iteration of a forall is defined if it is when it runs first, and then also after any of the others."""
        starts = [start for start, _, _ in self.ranges]
        first = demand.rewritten(self.holding(self.inits))
        yield first._replace(hints=(ex.apply("start", starts, BOOL), *first.hints))
        if not self.region.world.assuming:
            return
        cuts = tuple(ex.fresh("cut") for _ in starts)

        def below_cut(run: Recurrence) -> Expr:
            indexes = map(ex.substitution(dict(zip(self.now, run.counters))), self.indexes)
            return run.after(ex.any_of(index < cut for index, cut in zip(indexes, cuts)))

        later = ex.all_of(cut <= index for cut, index in zip(cuts, self.indexes))
        demand = demand.rewritten(self.holding(self.state(runs, below_cut)))
        yield demand.over(cuts, later, starts, ex.apply("start", cuts, BOOL))


def _simplified(run: Recurrence, solver: Oracle, facts: Facts) -> Recurrence:
    """Without the counters that change something at one value only."""
    changed = recurrence.changes(run.cell.step, run.cell.variable)
    values = {}
    for now, key in zip(run.now, run.counters):
        for value in guess.owners(key, run.keys, changed):
            independent = value.free.isdisjoint((*run.keys, run.cell.variable))
            if independent and solver.proves((*facts, run.live, changed), ex.same(key, value), guess=True):
                values[now] = value
                break
    return run.settled(values)


def _conditions(expr: Expr) -> Iterator[Expr]:
    """For each operand, when it matters."""
    if expr.kind == "ite":
        yield from (ex.TRUE, expr.args[0], ~expr.args[0])
    elif expr.kind == "fold":
        yield from (ex.TRUE, ex.TRUE, expr.args[1])
    elif expr.kind == "pack":
        yield ex.box(expr.head.keys, expr.args[1:])
    yield from itertools.repeat(ex.TRUE, len(expr.args))


def _demand_same_shapes(region: LogicRegion, given: Sequence[Tensor], yielded: Sequence[Tensor]) -> None:
    kept = ex.all_of(ex.all_same(old.shape, new.shape) for old, new in zip(given, yielded))
    region.demand("a carried value changes its shape", kept)


def _merged(demands: Sequence[Demand]) -> list[Demand]:
    """With the plain index conditions joined into one."""
    plain = [d for d in demands if not (d.variables or d.condition.binds or d.condition.kind == "app")]
    joined = Demand("an op in a loop is undefined", ex.all_of(ex.implies(d.guard, d.condition) for d in plain))
    return [joined, *(demand for demand in demands if demand not in plain or is_abstract(demand.condition))]


class _Partner(NamedTuple):
    loop: SymbolicLoop
    context: list[Tensor]


def _partner(loop: SymbolicLoop) -> _Partner | None:
    """The other side's loop, and the other side as a function of that loop's carried values."""
    world = loop.region.world
    root, other = world.partners[loop.term]
    found = []

    def stand_in(region: LogicRegion, term: Term, initial: Denotation) -> Denotation:
        found.append(SymbolicLoop(region, term, initial))
        return found[-1].inner.carried

    scratch, assuming, world.assuming = LogicRegion(world), world.assuming, False
    scratch.stand_ins[other] = stand_in
    try:
        context = list(tensors(scratch.run(root)))
    finally:
        world.assuming = assuming
    fits = [(len(t.shape), t.element.sort) for t in context] == [(len(t.shape), t.element.sort) for t in loop.inits]
    return _Partner(found[0], context) if fits and len(found) == 1 and len(found[0].now) == len(loop.now) else None


def _in_lockstep(loop: SymbolicLoop, equality: Equality) -> Denotation | None:
    """By induction: after every iteration, this loop holds what the other side would give if its loop stopped there."""
    partner = _partner(loop)
    if partner is None or loop.unordered or partner.loop.unordered:
        return None
    other, world = partner.loop, loop.region.world
    align = ex.substitution(dict(zip(other.now, loop.now)))

    def around(leaves: Sequence[Tensor]) -> list[Tensor]:
        return list(tensors(rewritten(list(partner.context), other.holding(leaves))))

    def agree(facts: Sequence[Expr], first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
        pairs = zip(loop.inits, first, second)
        return all(equality.equal(tuple(facts), *(Tensor(t.shape, x.element).packed for x in xs)) for t, *xs in pairs)

    granted = [ex.implies(d.guard, d.condition) for d in _merged(loop.inner.demands)[:1] if world.assuming]
    granted = [fact for fact in granted if fact.free.isdisjoint(loop.variables)]
    first = ex.substitution(dict.fromkeys(loop.now, ex.ZERO))
    facts = [*loop.region.facts, *(first(ex.implies(loop.live, fact)) for fact in granted)]
    stepped = list(tensors(rewritten(list(loop.bodies), loop.holding(partner.context))))
    yielded = [Tensor(init.shape, align(body.element)) for init, body in zip(other.inits, other.bodies)]
    if not (
        world.solver.proves(tuple(facts), ex.same(loop.live, align(other.live)))
        and world.solver.proves((*facts, loop.live), other.region.guard)
        and agree(facts, loop.inits, around(other.inits))
        and agree([*facts, *granted, loop.live], stepped, around(yielded))
    ):
        return None
    runs = other.runs()
    world.folded[other.term] = (other.now, runs)

    def state(value: Callable[[Recurrence], Expr]) -> list[Tensor]:
        return [Tensor(init.shape, t.element) for init, t in zip(loop.inits, around(other.state(runs, value)))]

    loop.report(lambda: state(lambda run: align(run.before)))
    return loop.shaped(state(lambda run: run.final))


def _unrolled(region: LogicRegion, term: Term[Loop], value: Denotation) -> Denotation | None:
    scope = term.attrs.scope
    bounds = [[ex.constant_value(size) for size in region.sizes(sizes)] for sizes in scope.ranges]
    if scope.kind != "for" or any(None in found or (found[2] or 0) < 1 for found in bounds):
        return None
    ranges = [range(*(size or 0 for size in found)) for found in bounds]
    if math.prod(map(len, ranges)) > _LONGEST_UNROLLING:
        return None
    for point in itertools.product(*ranges):
        inner = LogicRegion(region.world, scope, region)
        inner.atoms = {variable.atom: ex.number(at) for variable, at in zip(scope.variables, point)}
        inner.carried = value
        value = inner.run(term.args[1])
        _demand_same_shapes(inner, list(tensors(inner.carried)), list(tensors(value)))
        for demand in inner.demands:
            region.add(demand)
    return value


def final_value(region: LogicRegion, term: Term, initial: Denotation, equality: Equality) -> Denotation:
    world = region.world
    if term in region.stand_ins:
        return region.stand_ins[term](region, term, initial)
    if world.unrolling and (value := _unrolled(region, term, initial)) is not None:
        return value
    loop = SymbolicLoop(region, term, initial)
    if term in world.partners and not region.stand_ins and (value := _in_lockstep(loop, equality)) is not None:
        return value
    runs = loop.runs()
    loop.report(lambda: loop.state(runs, lambda run: run.before), runs)
    return loop.shaped(loop.state(runs, lambda run: run.final))
