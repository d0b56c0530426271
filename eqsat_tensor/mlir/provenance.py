"""What a function's text said beyond its terms, and which terms of a rewritten function it still applies to.

A flag such as `nnan` or `nsw` is the author's promise about the values that one op sees. A rewrite may feed that op a
filler, or lanes that nobody asked for, so the promise is written back only on an op that sees the values it saw.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Notes, Term, make, walk
from eqsat_tensor.ir.types import INDEX
from eqsat_tensor.mlir.tree import MlirType
from eqsat_tensor.ops.body import body_of
from eqsat_tensor.ops.leaves import CONSTANT, INDEX_VALUE, TRUTH
from eqsat_tensor.ops.shapes import CAST, COLLAPSE, EXPAND
from eqsat_tensor.ops.slices import EXTRACT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.transfers import Transfer
from eqsat_tensor.programs.rebuild import Rebuilder

ASSERTED = ("eqsat.asserted", "unit")  # a note on a lookup whose bounds the file asserts
PROMISES = ("overflowFlags", "isExact", "nonNeg")
# Starts the name of a note that belongs to a region's terminator; the region's number and the real name follow.
ON_TERMINATOR = "terminator of region "
# The `fastmath` flags that loosen the result without making any operand poison.
_LICENCES = ("reassoc", "nsz", "arcp", "contract", "afn")
_VIEWS = (EXTRACT_SLICE, CAST, EXPAND, COLLAPSE)


class Tags(NamedTuple):
    """Discardable attributes that no term holds as notes: on a constant, say, they would hide it from the rules.

    They belong to the op that gives a value or, with `cast`, to the op that only spells the value as that type.
    """

    notes: Notes
    cast: MlirType | None = None


def _tag_key(term: Term) -> Term | Size | Cond:
    """Indices and conditions are written from their expressions, whatever term or scope they came from."""
    if term.op is CONSTANT and term.type == INDEX:
        return int(term.attrs.value.array)
    key: Term | Size | Cond = term.attrs.value if term.op in (INDEX_VALUE, TRUTH) else term
    return key


@dataclass(frozen=True, eq=False)
class Reading:
    """A function as it was read: its terms, their tags, and the names of its ops."""

    roots: tuple[Term, ...]
    tags: Mapping[Term, tuple[Tags, ...]]
    op_names: frozenset[str]


def without_promises(notes: Notes) -> Notes:
    kept = {name: text for name, text in notes if name not in PROMISES}
    flags = set(re.findall(r"\w+", kept.get("fastmath", "")))
    if flags & {"fast", "nnan", "ninf"}:
        licences = [flag for flag in _LICENCES if flags & {flag, "fast"}]
        kept["fastmath"] = f"#arith.fastmath<{','.join(licences)}>" if licences else ""
    return tuple((name, text) for name, text in kept.items() if text)


class _Retractor(Rebuilder):
    def build(self, old: Term, args: tuple[Term, ...], attrs: tuple[object, ...], scope: Scope) -> Term:
        return make(old.op, args, attrs, without_promises(old.notes), scope)


def _retracted(term: Term) -> Term:
    attrs = term.attrs
    if term.op is STRUCTURED and any(step.notes for step in attrs.body.operations):
        body = attrs.body
        attrs = attrs._replace(body=body_of(body.dtypes, list(map(_Retractor(), body.results)), body.relaxed))
    elif not term.notes:
        return term
    return make(term.op, term.args, attrs, without_promises(term.notes), term.scope)


class TermTracer:
    """Traces terms back to those of a `Reading`.

    Two terms have one origin if they are the same ops on the same data, however the slices, casts, reshapes and
    transfers between those ops are spelled. Anything that adds lanes or brings a filler is an op of its own.
    """

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self._tags: dict[Hashable, tuple[Tags, ...]] = {_tag_key(term): tags for term, tags in reading.tags.items()}
        self._origins: dict[Term, int] = {}
        self._numbers: dict[Hashable, int] = {}

    def _origin(self, root: Term) -> tuple[int, Any]:
        origins = self._origins
        for term in walk([root], lambda term: term not in origins):
            if term.op in _VIEWS:
                origins[term] = origins[term.args[0]]
                continue
            read = sorted(term.attrs.body.used) if term.op is STRUCTURED else range(len(term.args))
            operands = tuple((origins[term.args[number]], term.args[number].type) for number in read)
            attrs = None if isinstance(term.attrs, Transfer) else term.attrs
            origins[term] = self._numbers.setdefault((term.op, attrs, term.notes, operands), len(self._numbers))
        return origins[root], root.type

    @cached_property
    def _by_origin(self) -> dict[tuple[int, Any], set[Term]]:
        found = defaultdict(set)
        for term in walk(self.reading.roots):
            found[self._origin(term)].add(term)
        return found

    def _sources(self, term: Term) -> set[Term]:
        """The terms that were read and that this one may stand for."""
        alike = self._by_origin.get(self._origin(term), set())
        return {term} if term in alike else alike

    def as_promised(self, term: Term) -> Term:
        """The term, without its promises unless they were made of its values."""
        retracted = _retracted(term)
        return term if retracted is term or self._sources(term) else retracted

    def tags(self, key: Hashable) -> tuple[Tags, ...]:
        """Those of a term, an index or a condition. A term that may stand for several gets the tags that they share."""
        known = self._tags
        if not known or key in known or not isinstance(key, Term):
            return known.get(key, ())
        first, *others = [known.get(source, ()) for source in self._sources(key)] or [()]
        return tuple(sorted(set(first).intersection(*others), key=repr))
