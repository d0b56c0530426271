"""Finds the statistics of a program that have sums around them, and makes each such group a sweep, by proved rules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term, users_in, walk
from eqsat_tensor.ir.types import BITS, FLOAT_BITS
from eqsat_tensor.ops.body import ELEMENT
from eqsat_tensor.ops.control import tuple_, unbundle
from eqsat_tensor.ops.structured import Structured
from eqsat_tensor.ops.sweeps import SWEEP
from eqsat_tensor.programs.rebuild import Rebuilder, Replacer
from eqsat_tensor.programs.rule import Suggestion
from eqsat_tensor.rules import fusion
from eqsat_tensor.rules.one_pass import making, masks
from eqsat_tensor.rules.one_pass.centred_sums import CentredOp, read_sum, unconverted
from eqsat_tensor.rules.patterns import is_contraction, overwritten
from eqsat_tensor.search.regions import is_elementwise, is_multiplied, on_tensors

_MOST_FUSED = 8  # elementwise ops between `x` and a sum


class SweepGroup(NamedTuple):
    """A statistic, and the sums around it. Each sum is given as it was written, and with its terms fused into it."""

    statistic: Term
    sums: dict[Term, Term]
    ops: tuple[CentredOp, ...]
    working: str
    is_private: bool  # nothing else uses `x`

    @property
    def x(self) -> Term:
        return self.statistic.args[0]

    @property
    def length(self) -> Size:
        return self.x.shape[int(self.statistic.attrs.maps.reductions[0])]

    @property
    def is_chain(self) -> bool:
        return (self.is_private and is_multiplied(self.x)) or any(map(is_contraction, self.sums.values()))


def _is_statistic(term: Term) -> bool:
    """A plain maximum or sum of floats along one axis."""
    if not on_tensors(term) or term.kind != "tensor" or term.dtype not in FLOAT_BITS or term.notes:
        return False
    maps, body = term.attrs.maps, term.attrs.body
    is_plain = maps.dims == (tuple(range(maps.rank)), maps.parallel) and len(maps.reductions) == 1
    ((combiner, value),) = body.combiners or [("", term)]
    return is_plain and combiner in ("maximumf", "addf") and unconverted(value).op is ELEMENT


class _Finder:
    def __init__(self, root: Term, rewriter: Rewriter) -> None:
        self.rewriter, self.users = rewriter, users_in(root)
        self.order = {term: number for number, term in enumerate(walk([root]))}

    def depends(self, term: Term, on: Term) -> bool:
        return on in walk([term], lambda each: self.order.get(each, len(self.order)) >= self.order[on])

    def candidates(self, statistic: Term) -> Iterator[Term]:
        """The reductions that `x` and its statistic both reach through elementwise ops."""
        reached = {user: 0 for user in self.users[statistic.args[0]] if user is not statistic}
        for term in (pending := [user for user in reached if self.depends(user, statistic)]):
            if term.scope is not statistic.scope or term.kind != "tensor" or not on_tensors(term):
                continue
            if len(term.attrs.maps.reductions) == 1 and term.attrs.maps.projections:
                yield term
            elif is_elementwise(term) and reached[term] < _MOST_FUSED:
                pending += [user for user in self.users[term] if user not in reached]
                reached |= {user: reached[term] + 1 for user in self.users[term] if user not in reached}

    def fused(self, op: Term[Structured], statistic: Term) -> Term | None:
        """A sum with all that varies along it and depends on the statistic in its body."""
        for _ in range(_MOST_FUSED):
            maps = op.attrs.maps
            varying = (number for number in range(maps.inputs) if maps.reductions[0] in maps.loops_of(number))
            number = next((number for number in varying if self.depends(op.args[number], statistic)), None)
            if number is None:
                return op
            if not is_elementwise(producer := op.args[number]) or producer.attrs.body.positions:
                return None
            use = Suggestion((maps, number, producer.attrs.maps, not overwritten(producer)))
            if (found := self.rewriter.apply(fusion.fuse_any_producer, op, use)) is None:
                return None
            op = found
        return None

    def centred(self, op: Term[Structured], statistic: Term, working: str) -> CentredOp | None:
        """An exponential goes with a maximum, which keeps it from overflowing. A square goes with a mean, which keeps
        its terms from cancelling."""
        maps, inputs, axis = op.attrs.maps, op.args[:-1], statistic.attrs.maps.reductions[0]
        of_x = tuple(
            n for n, arg in enumerate(inputs) if arg is statistic.args[0] and maps.dims[n][axis] in maps.reductions
        )
        centres = tuple(number for number, arg in enumerate(inputs) if self.depends(arg, statistic))
        if not of_x or not centres or not maps.projections or len({maps.maps[number] for number in of_x}) > 1:
            return None
        scalars = tuple(number for number, arg in enumerate(inputs) if arg.kind == "scalar")
        found = CentredOp(maps, op.attrs.body, of_x, centres, scalars)
        reading, is_maximum = read_sum(found, working), statistic.attrs.body.combiners[0][0] == "maximumf"
        if reading is None or not set(reading.weights).isdisjoint(centres):
            return None
        if not is_maximum and maps.rank > statistic.attrs.maps.rank:  # a matmul of centred rows is faster apart
            return None
        return found if reading.sum.degree in ((0, 1) if is_maximum else (1, 2)) else None

    def escapes(self, term: Term, ends: set[Term], depth: int = 0) -> bool:
        """Whether anything but these reductions uses a term, or what elementwise ops make of it."""
        others = [user for user in self.users[term] if user not in ends]
        passed_on = depth < _MOST_FUSED and bool(self.users[term]) and all(map(is_elementwise, others))
        return not passed_on or any(self.escapes(user, ends, depth + 1) for user in others)

    def group(self, statistic: Term) -> SweepGroup | None:
        sums, ops, candidates = dict[Term, Term](), list[CentredOp](), list(self.candidates(statistic))
        dtypes = (term.dtype for term in (statistic, statistic.args[0], *candidates) if term.dtype in FLOAT_BITS)
        working = max(["f32", *dtypes], key=BITS.__getitem__)
        for written in sorted(candidates, key=lambda op: (op.attrs.maps.rank, self.order[op])):
            fused = self.fused(written, statistic)
            if fused is not None and (op := self.centred(fused, statistic, working)) is not None:
                sums[written] = fused
                ops.append(op)
        is_private = not self.escapes(statistic.args[0], {statistic, *sums})
        return SweepGroup(statistic, sums, tuple(ops), working, is_private) if ops else None


class _Exposer(Rebuilder):
    """Makes the mask of a sweep's own `x` an op that the schedules can see."""

    def __init__(self, rewriter: Rewriter, users: Mapping[Term, Sequence[Term]]) -> None:
        super().__init__()
        self.rewriter, self.users = rewriter, users

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        if old.op is SWEEP and all(each.exponential for each in attrs.sums) and len(self.users[old.args[0]]) == 1:
            use = masks.exposure(args[0], attrs.axis, self.rewriter) if is_elementwise(args[0]) else None
            masked = None if use is None else self.rewriter.apply(masks.expose, args[0], use)
            args = args if masked is None else (masked, *args[1:])
        return super().build(old, args, attrs, scope)


def groups_of(root: Term, rewriter: Rewriter) -> list[SweepGroup]:
    """No sum is in two of them."""
    finder, found = _Finder(root, rewriter), list[SweepGroup]()
    taken: set[Term] = set()
    for statistic in filter(_is_statistic, finder.order if rewriter.allowed(making.make_sweep) else ()):
        group = None if statistic in taken else finder.group(statistic)
        if group is not None and taken.isdisjoint(group.sums):
            found.append(group)
            taken.update(group.sums)
    return found


def with_sweeps(root: Term, rewriter: Rewriter, groups: list[SweepGroup]) -> Term:
    """`root` with a sweep for each group."""
    replacements: dict[Term, Term] = {}
    for group in groups:
        attrs, written = group.statistic.attrs, [group.statistic, *group.sums]
        may_be_empty = not rewriter.holds(group.length >= 1, group.statistic.scope)
        use = Suggestion(
            (attrs.body, attrs.maps.rank, attrs.maps.reductions[0], group.working, group.ops, may_be_empty)
        )
        results = rewriter.apply(making.make_sweep, tuple_([group.statistic, *group.sums.values()]), use)
        if results is not None:
            replacements |= zip(written, unbundle(results))
    root = Replacer(replacements)(root)
    return _Exposer(rewriter, users_in(root))(root) if replacements else root
