"""Offers a CPU's search other forms of each product of narrow elements. They take more steps in a row than saturation
allows, so Python applies the rules; extraction chooses among the results."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from eqsat_tensor.cost.frame import CostModel, Frame
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.saturation import Saturation
from eqsat_tensor.extract import EGraph, Extraction
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import BITS, HALF_FLOATS
from eqsat_tensor.programs.program import Program
from eqsat_tensor.rules.patterns import is_contraction
from eqsat_tensor.search.choosing import Priced
from eqsat_tensor.search.dequantizing import Dequantizer, is_dequantized, made_from, quantized_factors
from eqsat_tensor.search.deriving import Refused
from eqsat_tensor.search.dots import DotProducts, is_plain_product
from eqsat_tensor.search.regions import is_chained
from eqsat_tensor.targets import CpuTarget, Target

# Weights are quantized to save memory. So each byte that widening a constant adds is charged as this many reads of it.
_STORAGE_READS = 4
_NARROW_BITS = 16


def _in_chains(terms: list[Term]) -> set[Term]:
    """The products that stream into one another. Their sweeps are derived from the plain ops."""
    found = set()
    for op in filter(is_contraction, terms):
        for arg in (arg for arg in op.args if is_chained(arg, op)):
            between = list(walk([arg], lambda term: not is_contraction(term)))
            found |= {op, *(each for term in between for each in term.args if is_contraction(each))}
    return found


def _derivations(op: Term, rewriter: Rewriter, dots: DotProducts) -> Iterator[Callable[[], Term]]:
    for factor in quantized_factors(op, _NARROW_BITS):
        yield Dequantizer(rewriter, op, factor, stores=True).in_product
    if not is_plain_product(op) or (op.dtype == "f32" and op.args[0].dtype not in HALF_FLOATS):
        return
    with rewriter.recording():
        plans = list(dots.plans(dots.on_sources(op)))
    yield from (lambda plan=plan: dots.restated(dots.on_sources(op), plan) for plan in plans)
    for number in () if plans else (0, 1):  # without an instruction, what is broadcast is still better widened once
        if BITS[op.args[number].dtype] < BITS[op.dtype] and dots.is_broadcast(op, number):
            yield partial(dots.widened, op, number, op.dtype)


def seed_narrow(saturation: Saturation, program: Program) -> None:
    rewriter, terms = saturation.rewriter, list(walk(program.roots))
    if not isinstance(rewriter.target, CpuTarget) or rewriter.tile:
        return
    products = [op for op in terms if op.kind == "tensor" and is_contraction(op)]
    if all(set(op.attrs.body.dtypes) == {"f32"} and not quantized_factors(op, _NARROW_BITS) for op in products):
        return
    dots, chained = DotProducts(rewriter, rewriter.target), _in_chains(terms)
    for op in (op for op in products if op not in chained or op.dtype != "f32" or quantized_factors(op)):
        for derivation in _derivations(op, rewriter, dots):
            with contextlib.suppress(Refused), rewriter.recording() as steps:
                saturation.equate(op, derivation(), steps, refines=True)


def has_quantized_weights(program: Program) -> bool:
    frame = Frame()
    return any(frame.is_precomputed(op.args[n]) for op in walk(program.roots) for n in quantized_factors(op))


def _added_bytes(term: Term, frame: Frame) -> int:
    """By which an op widens a constant."""
    narrower = [each for each in made_from(term) if BITS.get(each.dtype, 0) < BITS.get(term.dtype, 0)]
    if not narrower or not is_dequantized(term, _NARROW_BITS) or not frame.is_precomputed(term):
        return 0
    return frame.bytes(term) - min(map(frame.bytes, narrower))


def with_storage(
    priced: Priced, model: CostModel, target: Target, extract: Callable[[EGraph], Extraction]
) -> tuple[Priced, Extraction]:
    """Folding a constant takes no time in a call, but it can take memory. Schedules are ranked by time alone, so what
    the cheapest form does not fold is ruled out for the others."""
    frame, nodes = Frame(), priced.graph.nodes
    added = [_added_bytes(term, frame) for term in priced.terms] if model.unit == "s" else []
    if not isinstance(target, CpuTarget) or not any(added):
        return priced, extract(priced.graph)
    seconds = _STORAGE_READS / target.dram_bytes_per_cycle / target.clock_ghz / 1e9
    costs = [node.cost + count * seconds for node, count in zip(nodes, added)]
    best = extract(priced.graph.with_costs(costs))
    costs = [math.inf if added[n] and nodes[n].eclass not in best.choices else cost for n, cost in enumerate(costs)]
    return replace(priced, graph=priced.graph.with_costs(costs)), best
