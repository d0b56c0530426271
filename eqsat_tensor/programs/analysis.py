"""Bounds on the elements of a value, from all the ways in which it is computed. This is what settles guards on values.

A value is a term, which has one definition, or an e-class, which has one for each e-node.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Op, Term
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, Scalar, Shaped
from eqsat_tensor.ops.body import ELEMENT, Body, body_of, element
from eqsat_tensor.ops.leaves import CONSTANT, INDEX_VALUE, INPUT, TRUTH, Literal
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import CAST, COLLAPSE, CONCAT, EXPAND
from eqsat_tensor.ops.slices import EXTRACT, EXTRACT_SLICE, INSERT, INSERT_SLICE, PAD
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.weights import Weight
from eqsat_tensor.programs import bounds
from eqsat_tensor.programs.bounds import Bounds

# Each element of their result is one of an operand's.
_MOVING = frozenset({CAST, COLLAPSE, CONCAT, EXPAND, EXTRACT, EXTRACT_SLICE, INSERT, INSERT_SLICE, PAD})


class Definition(NamedTuple):
    """An op on some values, which have these `types` unless one is a tuple."""

    op: Op
    attrs: Any
    operands: tuple[Hashable, ...]
    types: tuple[Scalar | Shaped, ...]
    scope: Scope


Definitions: TypeAlias = Callable[[Any], Iterable[Definition]]
Holds: TypeAlias = Callable[[Cond, Scope], bool]


def definition_of(term: Term) -> list[Definition]:
    if term.op.name == "within":
        return definition_of(term.args[0])
    types = tuple(arg.single for arg in term.args if arg.kind != "tuple")
    return [Definition(term.op, term.attrs, term.args, types, term.scope)]


def _is_followed(definition: Definition) -> bool:
    if definition.op is STRUCTURED:
        return bool(definition.attrs.maps.outputs == 1)
    return definition.op in _MOVING or definition.op is ARITH


def _of_weight(weight: Weight, dtype: str) -> Bounds:
    is_finite = dtype in FLOAT_BITS and math.isfinite(weight.range()[1])
    return Bounds(*weight.range()) if is_finite else bounds.anything(dtype)


class Analysis:
    """With `reals`, inputs are finite and nothing is rounded. `holds` settles conditions on sizes, and `literals`
    keeps the bounds of constant data, which take a pass over it."""

    def __init__(
        self, definitions: Definitions, reals: bool, holds: Holds, literals: dict[Literal, Bounds] | None = None
    ) -> None:
        self.definitions, self.reals, self.holds = definitions, reals, holds
        self.literals = {} if literals is None else literals
        self.known: dict[Hashable, Bounds] = {}

    def __call__(self, root: Hashable, dtype: str) -> Bounds:
        """Operands first. A value that a cycle leads back to is taken to be anything."""
        pending: list[tuple[Hashable, str, bool]] = [(root, dtype, False)]
        while pending:
            value, own, is_ready = pending.pop()
            if is_ready:
                for definition in self.definitions(value):
                    self.known[value] = bounds.both(self.known[value], self._of_definition(definition, own))
            elif value not in self.known:
                self.known[value] = bounds.anything(own)
                pending.append((value, own, True))
                for definition in filter(_is_followed, self.definitions(value)):
                    pending += [(arg, type_.dtype, False) for arg, type_ in zip(definition.operands, definition.types)]
        return self.known[root]

    def is_true(self, test: Term, given: Mapping[Term, Bounds] | None = None) -> bool:
        """Whether all elements of a term are true, if some of the terms in it have the `given` bounds."""
        self.known.update((term, known) for term, known in (given or {}).items())
        return self(test, "i1").low == 1

    def _of_definition(self, definition: Definition, dtype: str) -> Bounds:
        op, attrs = definition.op, definition.attrs
        if op is INPUT:
            return bounds.anything(dtype, finite=self.reals)
        if op is CONSTANT:
            return _of_weight(attrs.value, dtype) if isinstance(attrs.value, Weight) else self._of_literal(attrs.value)
        if op is INDEX_VALUE:
            return Bounds(*ix.bounds(attrs.value))
        if op is TRUTH:
            return bounds.TRUE if self.holds(attrs.value, definition.scope) else bounds.EITHER
        if dtype not in BITS or not _is_followed(definition):
            return bounds.anything(dtype)
        operands = tuple(self.known[operand] for operand in definition.operands)
        if op is ARITH:
            return self._of_arithmetic(attrs, definition.types[-1].dtype, dtype, definition.operands, operands)
        return self._of_structured(definition, operands) if op is STRUCTURED else bounds.either(*operands)

    def _of_literal(self, literal: Literal) -> Bounds:
        if literal not in self.literals:
            self.literals[literal] = bounds.of_array(literal.array)
        return self.literals[literal]

    def _of_arithmetic(
        self, attrs: Any, source: str, dtype: str, values: Sequence[Hashable], operands: tuple[Bounds, ...]
    ) -> Bounds:
        if attrs.name in ("mulf", "muli") and values[0] is values[1]:
            return bounds.of_square(dtype, operands[0], self.reals)
        return bounds.of_step(attrs, source, dtype, operands, self.reals)

    def _of_structured(self, definition: Definition, operands: tuple[Bounds, ...]) -> Bounds:
        maps, body = definition.attrs.maps, _merged_reads(definition)
        steps, dtype = self._of_steps(definition, body, operands), body.dtypes[-1]
        if not maps.reductions:
            result = steps[body.results[0]]
            return result._replace(peak=frozenset(map(maps.dims[-1].index, result.peak)))
        if body.combiners is None:
            return bounds.anything(dtype)
        ((combiner, value),), start = body.combiners, operands[-1]
        term = steps[value]
        total = bounds.of_reduction(combiner, dtype, start, term, self.reals)
        if combiner == "addf" and term.low >= 0 and term.peak and term.peak <= set(maps.reductions):
            total = total._replace(low=start.low + term.high)
        lengths = (definition.types[n].shape[axis] for loop in maps.reductions for n, axis in maps.users[loop][:1])
        has_terms = self.holds(ix.all_of(length >= 1 for length in lengths), definition.scope)
        return total if has_terms else bounds.either(total, start)

    def _of_steps(self, definition: Definition, body: Body, operands: tuple[Bounds, ...]) -> dict[Term, Bounds]:
        """Here a `peak` lists loops, not axes."""
        maps, found = definition.attrs.maps, dict[Term, Bounds]()
        for step in body.steps:
            if step.op is ELEMENT:
                read, dims = operands[step.attrs.operand], maps.dims[step.attrs.operand]
                peak = read.peak if maps.is_projection(step.attrs.operand) else ()
                found[step] = read._replace(peak=frozenset(dims[axis] for axis in peak))
            elif step.op is ARITH:
                args = tuple(found[arg] for arg in step.args)
                found[step] = self._of_arithmetic(step.attrs, step.args[-1].dtype, step.dtype, step.args, args)
                for loops in self._below_maximum(definition, step):
                    peak = loops if self.reals else frozenset()
                    found[step] = found[step]._replace(high=0.0, nonzero=False, peak=peak)
            elif step.op is CONSTANT:
                found[step] = self._of_literal(step.attrs.value)
            else:
                found[step] = bounds.anything(step.dtype, finite=self.reals)
        return found

    def _below_maximum(self, definition: Definition, step: Term) -> Iterator[frozenset[int]]:
        """For a step `x - max(x)`, the loops along which that maximum is taken."""
        if step.attrs.name != "subf" or any(arg.op is not ELEMENT for arg in step.args):
            return
        maps, (first, second) = definition.attrs.maps, (arg.attrs.operand for arg in step.args)
        for other in self.definitions(definition.operands[second]) if maps.is_projection(first) else ():
            if other.op is not STRUCTURED or other.operands[:-1] != (definition.operands[first],):
                continue
            own, combiners = other.attrs.maps, other.attrs.body.combiners or ()
            plain = [(name, value.op) for name, value in combiners] in ([("maximumf", ELEMENT)], [("maxnumf", ELEMENT)])
            if plain and own.projections and len(own.dims[0]) == own.rank:
                loops = dict(zip(own.dims[0], maps.dims[first]))
                aligned = tuple(map(loops.__getitem__, own.dims[-1])) == maps.dims[second]
                start = self.known.get(other.operands[-1], Bounds())
                if aligned:
                    yield frozenset(map(loops.__getitem__, own.reductions if start.high == -math.inf else ()))


def _merged_reads(definition: Definition) -> Body:
    """The body, with one element for the inputs that read one value in one way. Their product is then a square."""
    maps, body = definition.attrs.maps, definition.attrs.body
    reads = list(zip(definition.operands, maps.maps))[: maps.inputs]
    if len(set(reads)) == len(reads):
        return body  # type: ignore[no-any-return]
    numbers = [*map(reads.index, reads), maps.inputs]
    return body_of(body.dtypes, body([element(number, body.dtypes[number]) for number in numbers]))
