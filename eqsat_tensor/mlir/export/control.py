"""Tuples, loops and branches. MLIR's carry flat lists of values, and no state."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import STATE, flatten
from eqsat_tensor.mlir.control_forms import FORALL_BOUNDS
from eqsat_tensor.mlir.export import indexes
from eqsat_tensor.mlir.export.emitter import Emitted, Emitter, attributes_of, emits, is_absent, nested, spelled_leaves
from eqsat_tensor.mlir.export.tensors import slice_operation
from eqsat_tensor.mlir.tree import DYNAMIC, BasicBlock, Operation, Value
from eqsat_tensor.ops.control import GET, IF, LOOP, TUPLE, Branches, Item, Loop, carried_by, unbundle
from eqsat_tensor.ops.shapes import CAST
from eqsat_tensor.ops.slices import INSERT_SLICE


@emits(TUPLE)
def _tuple(out: Emitter, term: Term) -> Emitted:
    return tuple(map(out.raw, term.args))


@emits(GET)
def _get(out: Emitter, term: Term[Item]) -> Emitted:
    return out.raw(term.args[0])[term.attrs.item]


def _results(out: Emitter, term: Term, op: Operation) -> Emitted:
    if STATE in flatten(term.type):
        out.effect(op)
    return nested(term.type, op.results)


def _leaves(term: Term) -> list[Term]:
    if term.kind == "tuple":
        return [leaf for item in unbundle(term) for leaf in _leaves(item)]
    return [] if is_absent(term.type) else [term]


def _insert_chains(term: Term) -> list[list[Term]] | None:
    """For each carried tensor, the slices that the body inserts into it; None if the body does anything else to it."""
    chains = []
    for result, start in zip(_leaves(term.args[1]), _leaves(carried_by(term))):
        chain = []
        while result.op in (INSERT_SLICE, CAST) and result.scope is term.attrs.scope:
            chain += [result] * (result.op is INSERT_SLICE)
            result = result.args[-1]
        if result is not start or start.kind != "tensor":
            return None
        chains.append(chain[::-1])
    return chains


def _run_body(out: Emitter, term: Term[Loop], variables: Sequence[Value], carried: Sequence[Value]) -> None:
    for variable, value in zip(term.attrs.scope.variables, variables):
        out.remember(variable.atom, value)
    out.tag(carried_by(term), out.remember(carried_by(term), nested(term.attrs.type, carried)))
    out.run([term.args[1]], term.attrs.scope)


def _forall(out: Emitter, term: Term[Loop], initial: list[Value], chains: list[list[Term]]) -> Operation:
    starts, stops, steps = zip(*term.attrs.scope.ranges)
    bounds = [indexes.mixed(out, sizes, least) for sizes, least in ((starts, DYNAMIC + 1), (stops, 0), (steps, 1))]
    variables, carried = [Value("index", "i") for _ in starts], [Value(value.type, "out") for value in initial]
    with out.region(variables + carried) as body:
        _run_body(out, term, variables, carried)
        inserts = BasicBlock()
        for target, chain in zip(carried, chains):
            for step in chain:
                op = slice_operation(out, "tensor.parallel_insert_slice", step.attrs, out.raw(step.args[0]), target)
                op.attributes |= attributes_of(step.notes)
                inserts.operations.append(op)
        out.operation("scf.forall.in_parallel", regions=[inserts])
    groups = [*(dynamic for dynamic, _ in bounds), initial]
    op = out.operation("scf.forall", *groups, results=[value.type for value in initial], regions=[body])
    op.attributes = {key: listed for key, (_, listed) in zip(FORALL_BOUNDS, bounds)}
    return op


def _nest(out: Emitter, term: Term[Loop], initial: list[Value], variables: list[Value]) -> list[Value]:
    """One `scf.for` for each range that `variables` does not cover yet."""
    ranges, types = term.attrs.scope.ranges, [value.type for value in initial]
    if len(variables) == len(ranges):
        _run_body(out, term, variables, initial)
        return out.values(term.args[1], types)
    bounds = indexes.sizes(out, ranges[len(variables)])
    variable, carried = Value("index", "i"), [Value(of, "acc") for of in types]
    with out.region([variable, *carried]) as body:
        out.operation("scf.yield", _nest(out, term, carried, [*variables, variable]))
    op = out.operation("scf.for", *bounds, initial, results=types, regions=[body])
    _results(out, term, op)
    return op.results


@emits(LOOP)
def _loop(out: Emitter, term: Term[Loop]) -> Emitted:
    scope = term.attrs.scope
    initial = out.values(term.args[0], spelled_leaves(term.attrs.type))
    chains = _insert_chains(term) if scope.kind == "forall" and scope.ranges else None
    if chains is not None:
        return _results(out, term, _forall(out, term, initial, chains))
    return nested(term.type, _nest(out, term, initial, []))


@emits(IF)
def _if(out: Emitter, term: Term[Branches]) -> Emitted:
    condition, types = indexes.condition(out, term.attrs.then.condition), spelled_leaves(term.type)
    blocks: list[BasicBlock | None] = []
    for result, scope in zip(term.args, term.regions):
        with out.region() as block:
            out.run([result], scope)
            out.operation("scf.yield", out.values(result, types))
        blocks.append(None if blocks and not types and len(block.operations) == 1 else block)
    return _results(out, term, out.operation("scf.if", condition, results=types, regions=blocks))
