"""Which producers are offered as part of an op's kernel. Every group goes into the e-graph, and extraction picks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from eqsat_tensor.ir.shapes import UNPACK
from eqsat_tensor.ir.structured import STRUCTURED
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.rules.patterns import is_contraction
from eqsat_tensor.search.outlining import is_initializer, on_tensors

_LARGEST_GROUP = 10


def users_in(root: Term) -> dict[Term, set[Term]]:
    users: dict[Term, set[Term]] = defaultdict(set)
    for term in walk([root]):
        for need in term.needs:
            users[need].add(term)
    return users


def _only_widens(term: Term) -> bool:
    return on_tensors(term) and [step.attrs.name for step in term.attrs.body.operations] == ["extf"]


def _with_initializers(ops: list[Term]) -> frozenset[Term]:
    starts = (arg for op in ops if op.op is STRUCTURED for arg in op.args[op.attrs.maps.inputs :])
    return frozenset([*ops, *(start for start in starts if is_initializer(start) or _only_widens(start))])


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
