"""The order in which a region's terms run, and who uses each value when."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term, captures
from eqsat_tensor.ir.types import flatten
from eqsat_tensor.ops.control import GET, IF, LOOP, TUPLE
from eqsat_tensor.ops.shapes import CAST, COLLAPSE, EXPAND
from eqsat_tensor.ops.slices import EXTRACT, INSERT, INSERT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.transfers import READ, WRITE

# One value: the term that computes it, and which of the leaves of that term's type it is. Tuples are looked through.
Ref: TypeAlias = tuple[Term, int]
RESHAPES = (EXPAND, COLLAPSE, CAST)
# A use's `operand` when a region or an index expression makes it.
CAPTURED = -1


def refs(term: Term) -> list[Ref]:
    if term.op is TUPLE:
        return [ref for item in term.args for ref in refs(item)]
    if term.op is GET:
        start = sum(len(flatten(item)) for item in term.args[0].item_types[: term.attrs.item])
        return refs(term.args[0])[start : start + len(flatten(term.type))]
    return [(term, leaf) for leaf in range(len(flatten(term.type)))]


def operand_refs(term: Term) -> list[Ref]:
    """The values of the operands that are not regions' results."""
    return [ref for arg in term.args[: len(term.args) - len(term.regions)] for ref in refs(arg)]


def destinations(term: Term) -> range:
    """The operands that the op updates, one for each of its results, as places in `operand_refs`."""
    if term.op is STRUCTURED:
        return range(term.attrs.maps.inputs, len(term.args))
    if term.op is LOOP:
        return range(len(flatten(term.type)))
    return range(1, 2) if term.op in (INSERT_SLICE, INSERT, WRITE) else range(0)


class Use(NamedTuple):
    """`user` is None for a result of the region; `operand` then says which."""

    position: int
    user: Term | None
    operand: int


def _needs(term: Term) -> list[Term]:
    """What a term needs, in the order in which to compute it."""
    if term.op in (LOOP, IF):
        outside = captures(term)
        if term.op is IF:
            return [*term.hidden, *outside]
        # A fresh buffer is filled just before its loop, which keeps it in the cache and its life short.
        late = term.args[0].op not in (LOOP, INSERT_SLICE, WRITE)
        return [*term.hidden, *([*outside, term.args[0]] if late else [term.args[0], *outside])]
    if term.op in (INSERT_SLICE, INSERT, WRITE):  # the destination first, so that a part can be computed into it
        return [*term.hidden, term.args[1], term.args[0], *term.args[2:]]
    return list(term.needs)


class Schedule:
    def __init__(self, root: Term, scope: Scope) -> None:
        self.scope, self.results = scope, refs(root)
        self._needs: dict[Term, list[Term]] = {}
        self.order = [term for term in self._reads_first(list(self._walk(root))) if term.op not in (TUPLE, GET)]
        self.positions = {term: position for position, term in enumerate(self.order)}
        self.uses: defaultdict[Ref, list[Use]] = defaultdict(list)
        for position, term in enumerate(self.order):
            for operand, ref in enumerate(operand_refs(term)):
                self.uses[ref].append(Use(position, term, operand))
            for captured in captures(term) if term.regions else ():
                for ref in refs(captured):
                    self.uses[ref].append(Use(position, term, CAPTURED))
        for operand, ref in enumerate(self.results):
            self.uses[ref].append(Use(len(self.order), None, operand))

    def _walk(self, root: Term) -> Iterator[Term]:
        stack: list[tuple[Term | None, Iterator[Term]]] = [(None, iter([root]))]
        while stack:
            need = next((n for n in stack[-1][1] if n.scope is self.scope and n not in self._needs), None)
            if need is not None:
                self._needs[need] = _needs(need)
                stack.append((need, iter(self._needs[need])))
            elif (done := stack.pop()[0]) is not None:
                yield done

    def _reads_first(self, order: list[Term]) -> list[Term]:
        """Moves reads of a tensor before an update of it, which then needs no copy."""
        readers: defaultdict[Term, list[Term]] = defaultdict(list)
        for term in order:
            if term.op in (READ, EXTRACT):
                readers[term.args[0]].append(term)
        done: dict[Term, None] = {}
        for term in order:
            for reader in readers.get(term.args[1], ()) if term.op in (INSERT_SLICE, INSERT, WRITE) else ():
                waiting = [need for need in self._needs[reader] if need in self._needs and need not in done]
                if not any(self._needs[need] for need in waiting):
                    done.update(dict.fromkeys([*waiting, reader]))
            done[term] = None
        return list(done)

    def is_ready(self, term: Term, position: int) -> bool:
        return all(self.positions.get(producer, -1) < position for producer, _ in refs(term))
