"""Which rewrites lead from the input to an extracted program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from eqsat_tensor.ir.term import Term
from eqsat_tensor.saturate.saturation import Origin, Saturation
from eqsat_tensor.search.choosing import Priced


class _Hop(NamedTuple):
    """A recorded equality, taken in either direction."""

    start: Term
    end: Term
    origin: Origin


class Derivations:
    """Two terms of an e-class are joined by recorded equalities and by congruence. A derivation takes the fewest
    equalities, and then joins the operands of the congruent terms that it met on the way."""

    def __init__(self, saturation: Saturation, priced: Priced) -> None:
        self._priced = priced
        self._hops: dict[Hashable, list[_Hop]] = defaultdict(list)
        for (known, found), origin in saturation.edges.items():
            self._hops[self._node(known)].append(_Hop(known, found, origin))
            self._hops[self._node(found)].append(_Hop(found, known, origin))

    def _node(self, term: Term) -> Hashable:
        """The same for congruent terms."""
        return term.op, term.attrs, term.notes, term.scope, tuple(map(self._priced.class_of, term.args))

    def _path(self, start: Term, end: Term, shortcuts: bool = False) -> list[_Hop]:
        """An equality between whole programs names rewrites that a part may not need, so it is the last resort."""
        goal, pending = self._node(end), [self._node(start)]
        paths: dict[Hashable, list[_Hop]] = {pending[0]: []}
        for node in pending:
            if node == goal:
                return paths[node]
            for hop in self._hops[node]:
                if (shortcuts or not hop.origin.is_shortcut) and (reached := self._node(hop.end)) not in paths:
                    paths[reached] = [*paths[node], hop]
                    pending.append(reached)
        assert not shortcuts, "the members of an e-class are connected"
        return self._path(start, end, shortcuts=True)

    def _premises(self, origin: Origin) -> Iterator[tuple[Term, Term]]:
        """Each member that a rule matched below its root, with the operand that it stood for."""
        class_of = self._priced.class_of
        for number, member in enumerate(origin.sources):
            operands = (arg for user in origin.sources[:number] for arg in user.args)
            alike = [arg for arg in operands if class_of(arg) == class_of(member)]
            if alike and member not in alike:
                yield alike[0], member

    def rewrites(self, choices: Mapping[int, int]) -> list[Origin]:
        """Those behind an extractor's choices, each once, the outermost first."""
        priced, used = self._priced, list[Origin]()
        # Pairs to join. A term without a partner is to become what was chosen for its class.
        pending: list[tuple[Term, Term | None]] = [(root, None) for root in priced.roots]
        seen = set(pending)
        for term, partner in pending:
            end = priced.terms[choices[priced.class_of(term)]] if partner is None else partner
            pairs: list[tuple[Term, Term | None]] = []
            for hop in self._path(term, end):
                pairs += [*zip(term.args, hop.start.args), *self._premises(hop.origin)]
                used.append(hop.origin)
                term = hop.end
            pairs += [(need, None) for need in term.needs] if partner is None else zip(term.args, end.args)
            pending += [pair for pair in dict.fromkeys(pairs) if pair[0] is not pair[1] and pair not in seen]
            seen.update(pairs)
        return _with_parts(used)


def _with_parts(origins: Iterable[Origin]) -> list[Origin]:
    found: dict[int, Origin] = {}
    pending = list(origins)
    for origin in pending:
        if id(origin) not in found:
            found[id(origin)] = origin
            pending += origin.parts
    return list(found.values())
