"""Runs rules to the end in an e-graph of their own, where each right side takes the place of its left."""

from __future__ import annotations

import math
from collections.abc import Sequence

from eqsat_tensor.egraph.encoding import WITHIN
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.saturation import Limits, Saturation
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import Direction, fits

_RULESET = "replace"


class _Unwrapper(Rebuilder):
    def build(self, old: Term, args: tuple[Term, ...], attrs: tuple[object, ...], scope: Scope) -> Term:
        return args[0] if old.op is WITHIN else super().build(old, args, attrs, scope)


def replaced(rewriter: Rewriter, root: Term, directions: Sequence[Direction]) -> Term:
    """The term once none of the directions, which must not undo one another, applies. The steps are recorded."""
    patterns = [pattern for direction in directions for pattern in direction.patterns]
    if not any(fits(pattern, term) for term in walk([root]) for pattern in patterns):
        return root
    saturation, shared = Saturation(rewriter, Limits(0, 0, math.inf, 0)), (rewriter.shared, rewriter.users)
    owned = saturation.owned(root)
    with saturation.growing():
        saturation.start([owned])
        saturation.ruleset(_RULESET).replaces = True
        saturation.simplify(directions, _RULESET)
    (rewriter.shared, rewriter.users), snapshot = shared, saturation.snapshot()
    chosen = [snapshot.simplest[eclass] for eclass in snapshot.current]
    rewriter.record(saturation.derivations.steps(chosen))
    return _Unwrapper()(snapshot.representatives[snapshot.class_of(owned)])
