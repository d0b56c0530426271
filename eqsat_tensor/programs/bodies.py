"""Which scalar bodies a user's rule looks inside.

Fusion makes very many, and they hold nothing that the rule has not seen as separate ops. So the rule looks inside the
bodies of the input, and inside a few that it has itself made of each. Only if the input is partly fused can a match be
split between a body and its neighbour, which fusion then has to bring together.
"""

from __future__ import annotations

from collections.abc import Iterable

from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.body import Body
from eqsat_tensor.ops.structured import STRUCTURED

_MOST_FORMS = 32  # of one body; enough for every subset of five matches


class WrittenBodies:
    """A body is known by its results, so that it stays the same in tiles, on vectors and once it is relaxed."""

    def __init__(self, terms: Iterable[Term] = ()) -> None:
        written = {term.attrs.body for term in terms if term.op is STRUCTURED}
        self._forms = {body.results: {body.results} for body in written}
        self.fused = [body for body in written if len(body.operations) - len(body.summed_products) > 1]

    def __contains__(self, body: Body) -> bool:
        return body.results in self._forms

    def add_form(self, old: Body, new: Body) -> None:
        forms = self._forms[old.results]
        if len(forms) < _MOST_FORMS:
            forms.add(new.results)
            self._forms.setdefault(new.results, forms)
