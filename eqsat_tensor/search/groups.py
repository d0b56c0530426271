"""Which producers are offered as part of an op's kernel. Every group goes into the e-graph, and extraction picks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from eqsat_tensor.ir.shapes import UNPACK
from eqsat_tensor.ir.structured import STRUCTURED
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.search.outlining import is_initializer, on_tensors

_LARGEST_GROUP = 10


def is_contraction(term: Term) -> bool:
    """A reduction in which some input's elements are used again and again, as in a matmul or a convolution."""
    if term.op is not STRUCTURED or not term.attrs.maps.reductions:
        return False
    maps = term.attrs.maps
    reduced = [maps.loops_of(n) for n in range(maps.inputs) if not maps.loops_of(n).isdisjoint(maps.reductions)]
    return any(len(loops) < maps.rank for loops in reduced)


def users_in(root: Term) -> dict[Term, set[Term]]:
    users: dict[Term, set[Term]] = defaultdict(set)
    for term in walk([root]):
        for need in term.needs:
            users[need].add(term)
    return users


def _with_initializers(ops: list[Term]) -> frozenset[Term]:
    starts = (arg for op in ops if op.op is STRUCTURED for arg in op.args[op.attrs.maps.inputs :])
    return frozenset([*ops, *(start for start in starts if is_initializer(start))])


def groups(root: Term, users: dict[Term, set[Term]], pinned: bool) -> Iterator[frozenset[Term]]:
    """The op with its epilogue's reduction, or with all that works on the same rows; and the op alone."""

    def private(term: Term, to: list[Term]) -> bool:
        return term.kind == "tensor" and term.scope is root.scope and users[term] <= set(to)

    maps = root.attrs.maps
    if not maps.reductions and maps.outputs == 1:
        whole = [arg for n, arg in enumerate(root.args) if maps.is_projection(n) and arg.ndim == maps.rank]
        for producer in [arg for arg in dict.fromkeys(whole) if private(arg, [root])]:
            if (on_tensors(producer) and producer.attrs.maps.reductions) or (producer.op is UNPACK and not pinned):
                yield _with_initializers([root, producer])
                break
    rows = [root]
    while not pinned and not is_contraction(root) and maps.outputs == 1 and len(rows) < _LARGEST_GROUP:
        inputs = (arg for op in rows for arg in op.args[: op.attrs.maps.inputs] if arg not in rows)
        joining = next((a for a in inputs if on_tensors(a) and not is_contraction(a) and private(a, rows)), None)
        if joining is None:
            break
        rows.append(joining)
    if len(rows) > 1:
        yield _with_initializers(rows)
    yield _with_initializers([root])
