"""Writing out what has only a few cases, so that small tables of coefficients are read at known places."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import Expr
from eqsat_tensor.prove.real.folds import Folded, length_of

_LONGEST_SUM, _LARGEST_DIVISOR, _MOST_CASES = 16, 4, 16


def written_out(terms: Folded) -> list[Folded] | None:
    """The same terms, in one part for each value of the first key that takes only a few."""
    for key in terms.keys:
        length = length_of(key, terms)
        if length is not None and 0 < (count := ex.constant_value(length) or 0) <= _LONGEST_SUM:
            others = tuple(each for each in terms.keys if each is not key)
            puts = (ex.substitution({key: ex.number(value)}) for value in range(count))
            return [Folded(others, put(terms.live), put(terms.term)) for put in puts]
    return None


def by_remainders(point: Sequence[Expr], formulas: Sequence[Expr]) -> Iterator[Callable[[Expr], Expr]]:
    """Substitutions that together reach every point. An index `i` that is divided by 2 becomes `2 i`, or `2 i + 1`."""
    divisors: dict[Expr, int] = {}
    for part in ex.parts(formulas):
        by = ex.constant_value(part.args[1]) if part.kind == "div" and part.args[0] in point else None
        if by is not None and 1 < by <= _LARGEST_DIVISOR and by * math.prod(divisors.values()) <= _MOST_CASES:
            divisors.setdefault(part.args[0], by)
    for remainders in itertools.product(*map(range, divisors.values())):
        yield ex.substitution({at: at * by + left for (at, by), left in zip(divisors.items(), remainders)})
