"""The step of a search that comes before fusion: algebra, on the ops as they were written.

Fusion would hide what kind of op each is. And a chain of products needs its rules run to the end, where the later
rounds ration those that grow.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsat_tensor.egraph.saturation import ALGEBRA, Saturation
from eqsat_tensor.ir.term import count_terms, walk
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.rule import Direction, fits
from eqsat_tensor.rules.reshapes import reshape_back
from eqsat_tensor.rules.slices import slice_of_fill, slice_of_slice, whole_slice
from eqsat_tensor.search.options import Options

_ROUNDS = 24
_NODES, _NODES_A_TERM = 3000, 10  # a chain of n products takes n^3 / 6 nodes
# These run too, since a slice or a pair of reshapes can stand between two products.
_HELPERS = (slice_of_slice, whole_slice, slice_of_fill, reshape_back)


def count_pairs(saturation: Saturation) -> int:
    """Of a kind of structured op and the kind of one of its inputs. Fusion needs rules for each."""
    ops = {
        eclass: [each for each in nodes if each.node.head.op is STRUCTURED]
        for eclass, nodes in saturation.snapshot().live.items()
    }
    inputs = ((op.node.head, *each) for nodes in ops.values() for op in nodes for each in enumerate(op.operands[:-1]))
    return len({(head, number, below.node.head) for head, number, eclass in inputs for below in ops.get(eclass, ())})


def do_algebra(
    saturation: Saturation, directions: Sequence[Direction], options: Options, progress: Callable[[str], None]
) -> int:
    """Gives the number of e-nodes that it added."""
    before = saturation.count()
    saturation.merge([each for each in directions if each.has_several_results])
    others = [each for each in directions if not each.has_several_results]
    if any(fits(pattern, term) for term in walk(saturation.roots) for each in others for pattern in each.patterns):
        others += [each for rule in _HELPERS if rule in options.rules for each in rule.directions]
        rounds = _ROUNDS if options.round_limit is None else options.round_limit
        nodes = _NODES + _NODES_A_TERM * count_terms(saturation.roots)
        for count in saturation.expand(
            others, ALGEBRA, rounds, saturation.limits.nodes if options.node_limit else nodes
        ):
            progress(f"algebra: {count} terms")
    if options.node_limit is None:
        saturation.renew_node_limit()
    return max(0, saturation.count() - before)
