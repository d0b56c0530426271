"""Runs the rules that only simplify to a fixed point, leaves first, and tells the e-graph each step.

Saturating a chain of n foldable ops would build its n^2 subchains. This builds its n prefixes instead.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from eqsat_tensor.ir.rule import Direction
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.saturate.rewriter import Normalizer
from eqsat_tensor.saturate.saturation import Origin, Saturation
from eqsat_tensor.saturate.stopping import StopReason


class Seeder(Normalizer):
    keeps_owners = True

    def __init__(self, saturation: Saturation, directions: Sequence[Direction], root: Term) -> None:
        super().__init__(saturation.rewriter, directions)
        self.saturation = saturation
        self.users = Counter(need for term in walk([root]) for need in set(term.needs))
        self.origins: dict[Term, Origin] = {}
        self._original = set(self.users) | {root}
        self.rewriter.shared = lambda term: self.users[term] > 1

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        if self._depth or old not in self._original:
            return super().build(old, args, attrs, scope)
        with self.rewriter.recording() as steps:
            new = self.saturation.owned(super().build(old, args, attrs, scope))
        if new is not old:
            self.users[new] += self.users[old] - (new in self._original)
            parts = tuple(self.origins[need] for need in old.needs if need in self.origins)
            self.origins[old] = Origin(tuple(steps), (old,), parts=parts)
            if old.scope.within(new.scope):
                self.saturation.equate(old, new, self.origins[old], free=True)
        return new

    def rewrite(self, direction: Direction, old: Term, term: Term) -> Term | None:
        if time.monotonic() > self.saturation.limits.deadline:
            self.saturation.stop_reason = StopReason.TIME_LIMIT
            return None
        return super().rewrite(direction, old, term)
