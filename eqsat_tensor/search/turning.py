"""Lays a sweep of attention's kind out with its rows along the lanes, by proved rules.

Its maxima and sums then add whole registers, and its weights need no packing. Only the rows' own operand and the
result are transposed, once for each block of rows.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable

from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir.scope import inside
from eqsat_tensor.ir.term import Term, remake, users_in, walk
from eqsat_tensor.ops.control import GET, get, tuple_, unbundle
from eqsat_tensor.ops.shapes import permute
from eqsat_tensor.ops.sweeps import SWEEP, Sweep
from eqsat_tensor.programs.rebuild import Replacer
from eqsat_tensor.programs.rule import Direction, Suggestion
from eqsat_tensor.rules import fusion
from eqsat_tensor.rules.one_pass import turning
from eqsat_tensor.rules.patterns import is_contraction, overwritten
from eqsat_tensor.search.regions import is_elementwise, is_multiplied, on_tensors


class _Refused(Exception):
    """A rule does not apply, so the sweep stays as it is."""


class _Turner:
    def __init__(self, sweep: Term[Sweep], rewriter: Rewriter, users: dict[Term, list[Term]]) -> None:
        self.sweep, self.rewriter, self.users = sweep, rewriter, users
        attrs = sweep.attrs
        self.places = [axes.index(attrs.rows[-1]) for axes in attrs.axes[attrs.inputs :]]
        results = tuple_([self._copy(each, at) for each, at in zip(unbundle(sweep), self.places)])
        self.turned = self._pushed(self._applied(turning.push_into_sweep, results, attrs), sweep)

    def _applied(self, direction: Direction, term: Term, *params: Hashable) -> Term:
        found = self.rewriter.apply(direction, term, Suggestion(params))
        if found is None:
            raise _Refused
        return found

    @staticmethod
    def _copy(term: Term, axis: int) -> Term:
        return term if axis == term.ndim - 1 else permute(term, turning.to_last(term.ndim, axis))

    def _pushed(self, term: Term, before: Term) -> Term:
        """An op whose operands are those of `before`, or copies of them. The copies go on into their producers."""
        return remake(term, [new if new in before.args or not new.args else self._push(new) for new in term.args])

    def _is_turned(self, term: Term) -> bool:
        """A fill; or a value of the chain, from the first contraction on, that nothing outside it uses."""
        if term.op is GET:
            return term.args[0] is self.sweep
        if not on_tensors(term) or term.kind != "tensor" or not term.attrs.maps.projections:
            return False
        maps = term.attrs.maps
        if not any(maps.maps[: maps.inputs]) and not maps.reductions:
            return True
        is_inner = is_multiplied(term) or self.sweep in walk([term], lambda each: not is_contraction(each))
        return is_inner and len(self.users[term]) == 1 and term.scope is self.sweep.scope

    def _push(self, copy: Term, last: Term | None = None) -> Term:
        """`last` is the chain's result, which may have any users."""
        source, maps = copy.args[0], copy.attrs.maps
        if source.op is GET and self._is_turned(source):
            return get(self.turned, source.attrs.item)
        if source is not last and not self._is_turned(source):
            return copy
        own = source.attrs.maps
        loop = own.dims[-1][maps.dims[0].index(maps.dims[1][-1])]
        across = (number for number in range(own.inputs) if loop in own.dims[number][:-1])
        # Any other operand of an elementwise op, such as a bias, is transposed in registers as it is read.
        operands = tuple(number for number in across if own.reductions or self._is_turned(source.args[number]))
        found = self._applied(turning.push_into_op, copy, own, loop, operands, bool(overwritten(source)))
        if own.reductions:  # the rows' own operand is copied, and not turned in its turn
            return remake(found, [*found.args[:-1], self._push(found.args[-1])])
        return self._pushed(found, source)

    def _finished(self, result: Term) -> Term:
        """The last of the elementwise ops that go on from a result with nothing else of its shape but fills."""
        while len(self.users[result]) == 1 and is_elementwise(user := self.users[result][0]):
            maps = user.attrs.maps
            others = [arg for arg in user.args[: maps.inputs] if arg is not result and arg.ndim == result.ndim]
            in_place = user.scope is self.sweep.scope and maps.maps[user.args.index(result)] == maps.maps[-1]
            if not in_place or any(not is_elementwise(arg) or arg.attrs.body.used for arg in others):
                break
            result = user
        return result

    def replacements(self) -> dict[Term, Term]:
        found = {}
        for number, (result, axis) in enumerate(zip(unbundle(self.sweep), self.places)):
            if axis == result.ndim - 1:
                found[result] = get(self.turned, number)
                continue
            last = self._finished(result)
            back = self._applied(turning.there_and_back, last, last.ndim, axis)
            found[last] = back = remake(back, [self._push(back.args[0], last), back.args[1]])
            for user in self.users[last]:
                if len(self.users[last]) == 1 and is_elementwise(user) and fusion.is_copy(user):  # as in merging heads
                    both = remake(user, [back, user.args[1]])
                    found[user] = self._applied(
                        fusion.fuse_any_producer, both, user.attrs.maps, 0, back.attrs.maps, False
                    )
        return found


def with_turned_sweeps(root: Term, rewriter: Rewriter, rows: int) -> Term:
    """For each sweep of what a contraction makes, if it may have at least so many `rows`."""
    users, replacements = users_in(root), dict[Term, Term]()
    for term in walk([root]):
        attrs = term.attrs
        if term.op is SWEEP and attrs.rows and is_multiplied(x := term.args[0]):
            row = attrs.rows[-1]
            if row < attrs.axis and row in attrs.batch_and_rows[1] and (x.shape[row] < rows) is not True:
                with contextlib.suppress(_Refused), inside(term.scope):
                    replacements |= _Turner(term, rewriter, users).replacements()
    return Replacer(replacements)(root)
