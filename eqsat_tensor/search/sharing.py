"""A batch whose items share an operand, as attention's heads share their keys, becomes groups, by proved rules. Then
one pass over the operand serves a whole group."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from eqsat_tensor.cost.work import reuse
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.schedules import roles
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term, remake, users_in, walk
from eqsat_tensor.ops.shapes import COLLAPSE
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import Suggestion
from eqsat_tensor.rules import regrouping
from eqsat_tensor.rules.fusion import is_copy
from eqsat_tensor.rules.patterns import is_contraction
from eqsat_tensor.search.regrouping import is_regroupable, regrouped

_FEW_ROWS = 16  # of a product, which then waits for its other operand


def _merged_axis(x: Term) -> int | None:
    """The one axis that a reshape makes of two."""
    merged = [axis for axis, group in enumerate(x.attrs.groups) if len(group) > 1] if x.op is COLLAPSE else []
    return merged[0] if len(merged) == 1 and x.args[0].ndim == x.ndim + 1 else None


def _is_repeated(x: Term) -> bool:
    """Whether a reshape merges an axis of a batch with one along which a broadcast repeats its source."""
    axis = _merged_axis(x)
    if axis is None or axis >= x.ndim - 2 or not is_regroupable(copy := x.args[0]) or not is_copy(copy):
        return False
    source, result = copy.attrs.maps.dims
    repeats = [copy.shape[each] for each in (axis, axis + 1) if result[each] not in source]
    return len(repeats) == 1 and ix.bounds(repeats[0])[1] > 1


def _feeds_thin_product(x: Term, users: Mapping[Term, Sequence[Term]]) -> bool:
    """Whether a product with few rows reads a term, or what elementwise ops make of that alone."""
    for user in filter(is_regroupable, users[x]):
        if is_contraction(user) and reuse(user, user.args.index(x)) <= _FEW_ROWS:
            return True
        if not user.attrs.maps.reductions and _has_one_tensor(user) and _feeds_thin_product(user, users):
            return True
    return False


def _has_one_tensor(op: Term) -> bool:
    return sum(each.ndim > 0 for each in op.args[:-1]) == 1


class _Grouper(Rebuilder):
    """The groups pass on to the ops that follow, up to the next product that repeats nothing."""

    def __init__(self, repeated: set[Term], rewriter: Rewriter) -> None:
        super().__init__()
        self.rewriter = rewriter
        self.repeated = repeated  # as they were written; it gains what is computed from one of them alone
        self.grouped: set[Term] = set()

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        for number, arg in enumerate(args if is_regroupable(term) else ()):
            repeats, axis = old.args[number] in self.repeated, _merged_axis(arg)
            if axis is not None and (repeats or (arg in self.grouped and not is_contraction(term))):
                found = self._split(term, term.attrs.maps.dims[number][axis], arg.args[0].shape[axis : axis + 2])
                if found is not term:
                    self.grouped.add(found)
                    self.repeated.update([old] * (repeats and _has_one_tensor(term)))
                    return found
        return term

    def _split(self, op: Term, loop: int, parts: Sequence[ix.Size]) -> Term:
        """A broadcast among the operands is split too, so that it still fuses with the op."""
        maps = op.attrs.maps
        if loop not in maps.parallel:
            return op
        operands = [
            self._split(arg, arg.attrs.maps.dims[-1][dims.index(loop)], parts)
            if loop in dims and is_regroupable(arg) and roles.kind_of(arg.attrs) == roles.INITIALIZER
            else arg
            for arg, dims in zip(op.args, maps.dims)
        ]
        use, whole = Suggestion((maps, loop), dict(zip(("outer", "inner"), parts))), remake(op, operands)
        found = regrouped(self.rewriter, whole, regrouping.split, use)
        return op if found is whole else found


def with_groups(root: Term, rewriter: Rewriter) -> Term:
    """Where a product has many rows, each item's own are enough to pay for reading the operand."""
    candidates = list(filter(_is_repeated, walk([root])))
    users = users_in(root) if candidates else {}
    repeated = {term for term in candidates if _feeds_thin_product(term, users)}
    return _Grouper(repeated, rewriter)(root) if repeated else root
