"""What the rules about slices and transfers share: patterns for a transfer, and conditions on windows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.control import CARRIED, GET
from eqsat_tensor.ops.slices import INSERT_SLICE, Window
from eqsat_tensor.ops.transfers import CREATE_MASK, WRITE, Transfer, create_mask, live_counts, mask_of, transfer
from eqsat_tensor.programs.rule import Mark, RuleContext, is_known
from eqsat_tensor.rules.patterns import sizes, tensor

_LONGEST_CHAIN = 32


class Form(NamedTuple):
    """A transfer without its sizes. `mask` is empty, `limits` for a `create_mask`, or `any`."""

    rank: int
    axes: tuple[int | None, ...]
    in_bounds: tuple[bool, ...]
    mask: str = ""

    def pattern(self, name: str = "") -> tuple[Transfer, Term | None]:
        lanes = sizes(f"{name}lanes", len(self.axes))
        where = transfer(sizes(f"{name}at", self.rank, None), lanes, self.axes, self.in_bounds)
        if self.mask == "limits":
            return where, create_mask(sizes(f"{name}limit", len(where.spanned), None), where.mask_shape)
        return where, tensor(f"{name}mask", where.mask_shape, "i1", "vector") if self.mask else None

    @property
    def is_whole(self) -> bool:
        """Whether every lane is live."""
        return not self.mask and all(self.in_bounds)


def form_of(term: Term[Transfer]) -> Form:
    mask, where = mask_of(term), term.attrs
    kind = "" if mask is None else "limits" if mask.op is CREATE_MASK else "any"
    return Form(len(where.indices), where.axes, where.in_bounds, kind)


def plain_form(rank: int, lanes: int | None = None, in_bounds: bool = True, mask: str = "") -> Form:
    """A transfer along the last `lanes` axes, or along all."""
    axes = tuple(range(0 if lanes is None else rank - lanes, rank))
    return Form(rank, axes, (in_bounds,) * len(axes), mask)


TRANSPOSED = Form(2, (1, 0), (True, True))
COMMON_FORMS = (
    *map(plain_form, (2, 1, 3, 4)),
    plain_form(2, 1),
    plain_form(3, 2),
    *(plain_form(rank, in_bounds=False) for rank in (1, 2)),
    *(plain_form(rank, mask="limits") for rank in (1, 2)),
    TRANSPOSED,
)


def touched(where: Transfer, whole: tuple[Size, ...], mask: Term | None) -> Window:
    """A window outside of which the transfer has no live lane."""
    counts = live_counts(where, whole, mask)
    return Window(where.indices, tuple(counts.get(axis, 1) for axis in range(len(whole))), (1,) * len(whole))


def disjoint(a: Window, b: Window) -> Cond:
    """On some axis, one window ends before the other starts."""
    return ix.any_of(
        at + (size - 1) * stride < other
        for first, second in ((a, b), (b, a))
        for at, size, stride, other in zip(*first[:3], second.offsets)
    )


def contains(outer: Window, inner: Window) -> Cond:
    """For an outer window whose strides are 1."""
    return ix.all_of(
        (start <= at) & (at + (size - 1) * stride < start + length)
        for start, length, at, size, stride in zip(*outer[:2], *inner[:3])
    )


def equal(a: Iterable[Size], b: Iterable[Size]) -> Cond:
    return ix.all_of(x == y for x, y in zip(a, b))


def same_place(a: Window, b: Window) -> Cond:
    return equal((*a.offsets, *a.sizes, *a.strides), (*b.offsets, *b.sizes, *b.strides))


def is_dense(where: Window) -> bool:
    return all(stride == 1 for stride in where.strides)


def defined(*terms: Term) -> Cond:
    return ix.all_of(promise for term in terms for promise, _ in term.promises)


def shown(condition: Cond, term: Term, context: RuleContext) -> bool:
    """Whether a condition holds wherever the term is defined."""
    if isinstance(condition, bool):
        return condition
    return context.holds(ix.negate(defined(term)) | condition, term.scope)


def may_differ(a: Iterable[Size], b: Iterable[Size]) -> Cond:
    """Sizes that are known only at run time count as different unless they are spelled alike."""
    same = equal(a, b)
    return ix.negate(same) if is_known(same) else True


def is_shared(term: Term, context: RuleContext) -> bool:
    """something else uses the operand too"""
    return context.shared(term)


def is_parallel_insert(term: Term, _: RuleContext | None = None) -> bool:
    """only another insert may take the place of one into what a forall carries"""
    if term.scope.kind != "forall" or term.op is not INSERT_SLICE:
        return False
    while term.op in (INSERT_SLICE, GET):
        term = term.args[-1]
    return term.op is CARRIED and term.scope.kind == "forall"


def ends_long_chain(store: Term, _: RuleContext | None = None) -> bool:
    """passing each of a long chain of inserts or writes would take quadratic time"""
    for _link in range(_LONGEST_CHAIN):
        if store.op not in (INSERT_SLICE, WRITE):
            return False
        store = store.args[1]
    return True


def still_viewed(producer: Term, context: RuleContext) -> tuple[tuple[Mark, Term], ...]:
    """What keeps a slice a view of `producer`. One that is updated in place and inserted again must stay one."""
    return () if producer.kind == "vector" or context.target.kind == "generic" else ((is_shared, producer),)
