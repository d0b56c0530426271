"""Gives a program's sums the accuracy that no schedule may trade for speed. The search starts from the result.

The error of a float sum grows with the number of terms that one accumulator takes in turn. So 16-bit accumulators
become f32, and long sums become sums of partial sums. The results are plain ops and slices, to be tiled like any other.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Container
from functools import partial
from typing import Any

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.scope import ROOT, Scope, scope_of
from eqsat_tensor.ir.term import Term, remake, walk
from eqsat_tensor.ops.body import ELEMENT
from eqsat_tensor.ops.control import CARRIED
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import CAST, COLLAPSE, EXPAND, product
from eqsat_tensor.ops.slices import EXTRACT_SLICE, PAD
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import Direction, Suggestion
from eqsat_tensor.rules import fusion, reductions, stacking, tiling, untiling
from eqsat_tensor.rules.patterns import is_contraction, windowed
from eqsat_tensor.search.overlaps import share_overlaps
from eqsat_tensor.search.regions import is_elementwise, is_multiplied
from eqsat_tensor.search.regrouping import with_one_sum

# The most terms that a sum may have and stay whole.
_LONGEST_COLUMN = 1024  # one accumulator takes them all
_LONGEST_ROW = 8192  # adjacent terms go to different lanes
_LONGEST_SHARED_ROW = 65536  # cutting a row that other ops read too, as in a softmax, would cost a pass over memory
_LONGEST_CONTRACTION = 16384  # the layers of common networks stay one matmul
_THIN = 32  # a contraction that uses an operand's elements at most this often is more of a sum than a matmul
# The terms of one partial sum.
_COLUMN_BLOCK, _ROW_BLOCK, _LARGEST_BLOCK = 256, 1024, 4096
_ALIGNMENT = 16  # blocks of a multiple of this keep vector loads aligned
_LEVELS_WITHOUT_BOUND = 2  # of blocks, for a length that has no bound: enough for 2**24 terms, and then some
_MOST_FUSED = 24  # ops, as many as one kernel holds
_VIEWS = (EXTRACT_SLICE, EXPAND, COLLAPSE, CAST, PAD)
_JOINING = (tiling.untile_reduction, untiling.untile_loop, untiling.join_accumulated, stacking.stack_loop)


def widen_sums(root: Term, rewriter: Rewriter) -> Term:
    """`root` with accumulators of 32 bits or more, and each shared product rounded as its other users see it."""
    if any(map(_continues_narrow_total, walk([root]))):  # widening its pieces apart would keep them from being joined
        root = rewriter.normalize(root, _JOINING)
    root = share_overlaps(root, rewriter)
    return _EachReduction(partial(_widened, rewriter, _uses(root)))(root)


def _in_versions(root: Term, condition: Cond, rewriter: Rewriter) -> Term:
    """Work on constants stays outside both branches, where it is done once, when the program is compiled."""
    both = _try(rewriter, fusion.add_branch, root, Suggestion((), {"chosen": ix.select(condition, 1, 0)}))
    constants = list(filter(Frame().is_precomputed, walk([root])))
    copiers = [Rebuilder(target=scope) for term in walk([both]) if term.scope is ROOT for scope in term.regions]
    return Rebuilder(terms={copy(term): term for copy in copiers for term in constants})(both)


def shorten_sums(root: Term, rewriter: Rewriter) -> Term:
    """`root` with no long chain of additions.

    Where only the sizes of a call tell whether a sum is long, short calls get a version with the sums left whole.
    """
    uses = _uses(root)
    tests = [_is_short(op, _longest(op, uses)) for op in uses if _may_be_cut(op, rewriter)]
    short = ix.all_of(test for test in tests if test is not False and scope_of(test) is ROOT)
    if not rewriter.holds(short, ROOT):
        root = _in_versions(root, short, rewriter)
        uses = _uses(root)

    def shortened(old: Term, op: Term) -> Term:
        longest = _longest(old, uses)
        if rewriter.target.kind == "cpu" and _is_to_be_cut(rewriter, op, longest):
            op = _with_producers(rewriter, op, {rebuild(each) for each in _private_operands(old, uses)})
        return _shortened(rewriter, op, longest)

    rebuild = _EachReduction(shortened)
    return rebuild(root)


def _private_operands(op: Term, uses: Counter[Term]) -> list[Term]:
    """The nearest elementwise ops that are computed for this op alone."""
    found = [op]
    for user in found:
        private = (arg for arg in dict.fromkeys(user.args[:-1]) if uses[arg] == 1 and is_elementwise(arg))
        found += [arg for arg in private if len(found) <= _MOST_FUSED and not Frame().is_precomputed(arg)]
    return found[1:]


class _EachReduction(Rebuilder):
    """Replaces each reduction of tensors by `replace(op as it was, op on its new operands)`."""

    def __init__(self, replace: Callable[[Term, Term], Term]) -> None:
        super().__init__()
        self.replace = replace

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        return self.replace(old, term) if _is_reduction(term) else term


def _try(rewriter: Rewriter, direction: Direction, term: Term, use: Suggestion | None) -> Term:
    result = None if use is None else rewriter.apply(direction, term, use)
    return term if result is None else result


def _uses(root: Term) -> Counter[Term]:
    return Counter([root, *(need for term in walk([root]) for need in dict.fromkeys(term.needs))])


def _continues_narrow_total(op: Term) -> bool:
    """Whether this is a piece of a 16-bit reduction that was written in tiles."""
    if not _is_reduction(op) or reductions.widen_suggestion(op) is None:
        return False
    start = op.args[-1].args[0] if op.args[-1].op is EXTRACT_SLICE else op.args[-1]
    return start.op is CARRIED or _is_reduction(start)


def _widened(rewriter: Rewriter, uses: Counter[Term], old: Term, op: Term) -> Term:
    """The op with an accumulator of 32 bits or more, which takes a shared product as its other users see it."""
    form = reductions.reduction_form(op)
    if form is not None and form[1] == "addf" and _sums_shared_product(old, uses):
        op = _try(rewriter, reductions.keep_rounded, op, Suggestion(form))
    return _try(rewriter, reductions.widen, op, reductions.widen_suggestion(op))


def _sums_shared_product(op: Term, uses: Counter[Term]) -> bool:
    """Whether the terms of a sum are products, at most moved or widened since, that something else uses too."""
    shared, value = False, op.attrs.body.combiners[0][1]
    while True:
        while value.op is ARITH and value.attrs.name == "extf":
            value = value.args[0]
        if value.op is not ELEMENT:
            return shared and value.op is ARITH and value.attrs.name == "mulf"
        op = op.args[value.attrs.operand]
        while op.op in _VIEWS:
            shared, op = shared or uses[op] > 1, op.args[0]
        if op.op is not STRUCTURED or op.attrs.maps.reductions:
            return False
        shared, value = shared or uses[op] > 1, op.attrs.body.results[0]


def _is_reduction(term: Term) -> bool:
    return term.op is STRUCTURED and term.args[-1].kind == "tensor" and bool(term.attrs.maps.reductions)


def _reuse(op: Term) -> float:
    """How many results, at most, need each element of the input that is needed least."""
    maps, sizes = op.attrs.maps, extents(op)
    lacking = (set(maps.parallel) - maps.loops_of(number) for number in range(maps.inputs))
    return min((ix.bounds(product(sizes[loop] for loop in loops))[1] for loops in lacking), default=1)


def _may_be_cut(op: Term, rewriter: Rewriter) -> bool:
    """Any sum in f32. But a matmul of wide matrices stays whole on a GPU, whose matrix units work best so, and where
    its length has no bound, since a second version would multiply the time of its search."""
    form = reductions.reduction_form(op) if _is_reduction(op) else None
    if form is None or form[1:3] != ("addf", "f32"):
        return False
    return _reuse(op) <= _THIN or (rewriter.target.kind == "cpu" and math.isfinite(ix.bounds(_terms(op))[1]))


def _terms(op: Term) -> Size:
    return product(extents(op)[loop] for loop in op.attrs.maps.reductions)


def _along_rows(op: Term) -> bool:
    """Whether consecutive terms of the sum are adjacent in every operand that they come from."""
    maps = op.attrs.maps
    return all(dims[-1] == maps.reductions[-1] for dims in maps.dims if maps.reductions[-1] in dims)


def _longest(op: Term, uses: Counter[Term]) -> float:
    if is_contraction(op):
        return _LONGEST_CONTRACTION
    if not _along_rows(op):
        return _LONGEST_COLUMN
    shared = any(uses[arg] > 1 for arg in op.args[: op.attrs.maps.inputs])
    if shared and is_multiplied(op.args[0]) and math.isinf(ix.bounds(_terms(op))[1]):
        return math.inf  # attention's second product takes the same terms whole
    return _LONGEST_SHARED_ROW if shared and op.attrs.maps.parallel else _LONGEST_ROW


def _is_short(op: Term, longest: float) -> Cond:
    return math.isinf(longest) or _terms(op) <= int(longest)


def _is_to_be_cut(rewriter: Rewriter, op: Term, longest: float) -> bool:
    return _may_be_cut(op, rewriter) and not rewriter.holds(_is_short(op, longest), op.scope)


def _shortened(rewriter: Rewriter, op: Term, longest: float, levels: int = _LEVELS_WITHOUT_BOUND) -> Term:
    """A sum of more than `longest` terms as a tree of short ones."""
    if not _is_to_be_cut(rewriter, op, longest):
        return op
    loops = op.attrs.maps.reductions
    if len(loops) > 1:
        is_short = rewriter.target.kind == "cpu" and ix.bounds(extents(op)[loops[-1]])[0] < _COLUMN_BLOCK
        merged = with_one_sum(op, rewriter) if is_short else op
        return _in_stages(rewriter, op) if merged is op else _shortened(rewriter, merged, longest)
    length = extents(op)[loops[0]]
    if windowed(op.attrs.maps, loops) or not (levels or isinstance(length, int)):
        return op
    return _in_blocks(rewriter, op, length, max(0, levels - 1))


def _with_producers(rewriter: Rewriter, op: Term, private: Container[Term]) -> Term:
    """A sum with the elementwise work that only it uses, and the transposes that it reads. Once it is cut into blocks,
    their results would have to be stored, though each element is used once."""
    for number, made in enumerate(op.args[: op.attrs.maps.inputs]):
        is_read_once = len(op.attrs.maps.loops_of(number)) == op.attrs.maps.rank and made.scope is op.scope
        if is_read_once and is_elementwise(made) and made.attrs.maps.projections:
            is_wanted = made in private or fusion.is_copy(made)
            fused = _try(rewriter, fusion.fuse, op, fusion.fusion_of(op, number, True)) if is_wanted else op
            if fused is not op and fused.attrs.maps.projections and reductions.reduction_form(fused):
                return _with_producers(rewriter, fused, private)
    return op


def _in_stages(rewriter: Rewriter, op: Term) -> Term:
    """The innermost loop that fills a block goes first, or else the longest, which leaves the fewest partial sums."""
    filled = {loop: min(ix.bounds(extents(op)[loop])[1], _COLUMN_BLOCK) for loop in op.attrs.maps.reductions}
    first = max(reversed(filled), key=filled.__getitem__)
    total = _try(rewriter, reductions.stage, op, reductions.stage_suggestion(op, first))
    if total is op:
        return op
    parts, start = total.args
    parts = _shortened(rewriter, parts, _longest(parts, Counter()))
    return _shortened(rewriter, remake(total, [parts, start]), _LONGEST_COLUMN)


def _in_blocks(rewriter: Rewriter, op: Term, length: Size, levels: int) -> Term:
    block = _block(op, length)

    def whole_blocks(head: Term) -> Term:
        total = _try(
            rewriter, reductions.split, head, reductions.split_suggestion(head, length // block, block, lanes=False)
        )
        return head if total is head else _shortened(rewriter, total, _LONGEST_COLUMN, levels)

    if rewriter.holds(length % block == 0, op.scope):
        return whole_blocks(op)
    head = _try(rewriter, reductions.cut, op, reductions.cut_suggestion(op, length // block * block))
    return op if head is op else whole_blocks(head)


def _block(op: Term, length: Size) -> int:
    """How many terms each partial sum takes. A divisor of the length, if one is near, leaves no remainder."""
    block = _ROW_BLOCK if _along_rows(op) else _COLUMN_BLOCK
    while block < min(_reuse(op), _LARGEST_BLOCK):  # so that the partial sums take no more room than an operand
        block *= 2
    near = range(block, block // 2, -_ALIGNMENT) if isinstance(length, int) else ()
    return next((size for size in near if length % size == 0), block)
