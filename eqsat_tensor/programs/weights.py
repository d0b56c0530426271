"""A program apart from the elements of its constants, which is how the cache knows it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.weights import is_dense, is_weight, placeholder
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder

# The ranges of some weights, each after its number among the program's dense constants.
WeightRanges: TypeAlias = list[tuple[int, float, float]]


def dense_constants(roots: Iterable[Term]) -> list[Term]:
    """In an order that depends only on the program's structure."""
    return [term for term in walk(roots) if is_dense(term)]


def digest_without(program: Program, is_left_out: Callable[[Term], bool]) -> str:
    """The same for programs that differ only in the elements of the dense constants that are left out."""
    constants = enumerate(dense_constants(program.roots))
    blanks = {term: placeholder(number, term.shaped) for number, term in constants if is_left_out(term)}
    return (program.with_root(Rebuilder(terms=blanks)(program.root)) if blanks else program).digest


def known_ranges(constants: Sequence[Term]) -> WeightRanges:
    """All that a search so far can have learned of these weights."""
    weights = ((number, term.attrs.value) for number, term in enumerate(constants) if is_weight(term))
    return [(number, weight.span[0], weight.span[1]) for number, weight in weights if weight.span is not None]


def have_ranges(constants: Sequence[Term], ranges: WeightRanges) -> bool:
    return all(constants[number].attrs.value.range() == (low, high) for number, low, high in ranges)
