"""What front ends put into the body of a `linalg.generic`, and our structured op has outside it.

torch-mlir checks a gather's indices with `cf.assert`, and writes a broadcast of dynamic size as a `tensor.extract`. JAX
writes a reversal so too. The assertion becomes a reduction that is asserted once, and the read an operand.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from eqsat_tensor.builders import creation
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import INDEX
from eqsat_tensor.mlir import named
from eqsat_tensor.mlir.export.emitter import spelled
from eqsat_tensor.mlir.export.indexes import indexing_map
from eqsat_tensor.mlir.lift import scalars
from eqsat_tensor.mlir.lift.context import HANDLERS, Context, is_plain, lifts, require
from eqsat_tensor.mlir.lift.expansions import as_scalar
from eqsat_tensor.mlir.lift.lookups import Reads
from eqsat_tensor.mlir.lift.meanings import carry
from eqsat_tensor.mlir.lift.structured import lift_linalg
from eqsat_tensor.mlir.tree import AffineMap, BasicBlock, Operation, Value, make
from eqsat_tensor.ops import leaves, slices
from eqsat_tensor.ops.structured import projection

_RESPELLED = ("cf.assert", "tensor.extract", "math.fpowi")


def _needed(ops: Sequence[Operation]) -> list[Operation]:
    """The last op and the assertions, with what they use."""
    kept, used = [], set[Value]()
    for op in reversed(ops):
        if op is ops[-1] or not op.results or op.regions or not used.isdisjoint(op.results):
            kept.append(op)
            used.update(op.operands, op.captures() if op.regions else ())
    return kept[::-1]


def _computes_an_index(step: Operation) -> bool:
    is_known = step.name in (*scalars.ARITHMETIC, "arith.constant", "affine.apply") and step.segments is not None
    return is_known and step.results[0].type in ("index", "i1")


class _Generic:
    """The parts of one, to be put together differently. `operands` has the map and the value of each argument."""

    def __init__(self, context: Context, op: Operation) -> None:
        self.context, self.op = context, op
        maps, self.iterators = named.indexing(op)
        self.operands = dict(zip(op.body.arguments, zip(maps, op.operands)))
        self.outputs = op.body.arguments[len(op.operands) - len(op.results) :]
        self.steps = list(op.body.operations)
        sizes = [
            pair for each, value in zip(maps, op.operands) for pair in zip(each.results, context.terms[value].shape)
        ]
        self.lengths = [[n for result, n in sizes if result == f"d{loop}"] for loop in range(len(self.iterators))]
        require(all(self.lengths))

    def _operand(self, term: Term, results: Sequence[Size]) -> tuple[AffineMap, Value]:
        value = Value(spelled(term.single))
        self.context.terms[value] = term
        return indexing_map(len(self.iterators), results), value

    def _assembled(self, inputs: Sequence[Value], outputs: Sequence[Value], steps: Sequence[Operation]) -> Operation:
        maps, values = zip(*(self.operands[argument] for argument in (*inputs, *outputs)))
        body = BasicBlock([*inputs, *outputs], _needed(steps))
        op = make(self.op.name, values[: len(inputs)], values[len(inputs) :], regions=[body])
        attributes = self.op.attributes | {"indexing_maps": maps}
        return replace(op, results=[Value(self.operands[out][1].type) for out in outputs], attributes=attributes)

    def rebuilt(self) -> Operation:
        inputs = [argument for argument in self.operands if argument not in self.outputs]
        return self._assembled(inputs, self.outputs, self.steps)

    def inline_exponents(self) -> None:
        for number, step in enumerate(self.steps):
            if step.name == "math.fpowi" and step.operands[1] in self.operands.keys() - self.outputs:
                exponent = as_scalar(self.context.terms[self.operands[step.operands[1]][1]])
                if exponent.op is leaves.CONSTANT and exponent.kind == "scalar":
                    self.steps[number] = replace(step, operands=[step.operands[0], self._operand(exponent, ())[1]])

    def _indices(self) -> dict[Value, Term]:
        """The values that depend only on the position, as expressions of the loops."""
        known = {value: self.context.terms[value] for value in self.rebuilt().captures()}
        inner = replace(self.context, terms=known, tags={})
        for step in self.steps:
            if step.name == "linalg.index" and step.attributes["dim"] in range(len(self.iterators)):
                known[step.results[0]] = leaves.index_value(ix.dim(int(str(step.attributes["dim"]))))
            elif _computes_an_index(step) and all(value in known for value in step.operands):
                lifted = HANDLERS[step.name](inner, step)
                known[step.results[0]] = lifted if isinstance(lifted, Term) else lifted[0]
        return known

    def _affine(self, index: Term | None) -> Size | None:
        if index is None or index.type != INDEX:
            return None
        size = leaves.as_size(index)
        atom = getattr(size, "atom", None)
        if atom is not None and atom.kind == "select" and atom.parts[1] == 0:
            # `0 if n == 1 else i` is `i` in a loop of length `n`.
            loop = ix.dim_of(atom.parts[2])
            if loop is not None and any((length == 1) is atom.parts[0] for length in self.lengths[loop]):
                size = atom.parts[2]
        return size if all(atom.kind == "dim" for atom, _ in ix.parts_of(size)) else None

    def _as_operand(self, source: Term, indices: Sequence[Size]) -> tuple[AffineMap, Value] | None:
        """An axis that a loop indexes by itself must have that loop's length, and a constant index drops its axis."""
        offsets: list[Size] = []
        sizes: list[Size] = []
        for index, size in zip(indices, source.shape):
            loop = ix.dim_of(index)
            length = size if loop is None or size in self.lengths[loop] else self.lengths[loop][0]
            start, length = (index, 1) if isinstance(index, int) else (0, length)
            if (start >= 0) & (start + length <= size) is not True:
                return None
            offsets.append(start)
            sizes.append(length)
        where = slices.window(offsets, sizes, dropped=[n for n, index in enumerate(indices) if isinstance(index, int)])
        return self._operand(slices.extract_slice(source, where), [indices[axis] for axis in where.kept])

    def take_affine_reads(self) -> None:
        known = self._indices()
        for step in [step for step in self.steps if step.name == "tensor.extract" and step.segments is not None]:
            source, indices = step.operands[0], [self._affine(known.get(value)) for value in step.operands[1:]]
            affine = [index for index in indices if index is not None]
            is_affine = source in known and is_plain(source.type) and len(affine) == len(indices)
            if is_affine and (operand := self._as_operand(known[source], affine)):
                self.operands[step.results[0]] = operand
                self.steps.remove(step)

    def hoist(self, assertion: Operation) -> None:
        """Asserts that the condition holds at every position, before the op runs."""
        context, so_far, own = self.context, Value("i1"), dict(self.operands)
        holds = make("arith.andi", so_far, assertion.operands[0], results=["i1"])
        steps = _needed([*self.steps[: self.steps.index(assertion)], holds, make("linalg.yield", holds.results)])
        used = {value for step in steps for value in step.operands}
        require(
            used.isdisjoint(self.outputs) or "reduction" not in self.iterators,
            "it depends on an accumulator",
            assertion,
        )
        inputs = [argument for argument in self.operands if argument in used]
        loops = range(len(self.iterators))
        if not all(any(f"d{loop}" in self.operands[argument][0].results for argument in inputs) for loop in loops):
            inputs.append(Value("i1"))
            everywhere = creation.empty([lengths[0] for lengths in self.lengths], "i1")
            self.operands[inputs[-1]] = self._operand(everywhere, projection(loops))
        self.operands[so_far] = self._operand(creation.full((), True, "i1"), ())
        checking = self._assembled(inputs, [so_far], steps)
        checking.attributes = {
            "indexing_maps": checking.attributes["indexing_maps"],
            "iterator_types": ("reduction",) * len(loops),
        }
        verdict = lift_linalg(context, checking)
        assert isinstance(verdict, Term)
        carry(context, replace(assertion, operands=[self._operand(slices.extract(verdict, ()), ())[1]]))
        self.operands = own
        self.steps.remove(assertion)


@lifts("linalg.generic")
def _generic(context: Context, op: Operation) -> Term | list[Term]:
    if not op.results or not any(step.name in _RESPELLED for step in op.body.operations):
        return lift_linalg(context, op)
    generic = _Generic(context, op)
    generic.inline_exponents()
    generic.take_affine_reads()
    plain = generic.rebuilt()
    for step in Reads(context, plain.body.operations, plain.captures()).ops:  # a lookup makes its own checks
        if step.name == "cf.assert" and step.segments is not None:
            generic.hoist(step)
    return lift_linalg(context, generic.rebuilt())
