"""Cuts a program's structured ops into regions, and writes each as a closed kernel, so that equal layers are one.

A region is as large as it can be. Which of its ops share a loop is for the e-graph to offer and extraction to pick.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from eqsat_tensor.cost.frame import CostModel, Frame
from eqsat_tensor.egraph.schedules import roles
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Term, make, map_attrs, users_in, walk
from eqsat_tensor.ir.types import all_sizes
from eqsat_tensor.ops.body import body_weight
from eqsat_tensor.ops.control import GET
from eqsat_tensor.ops.kernels import Layout
from eqsat_tensor.ops.leaves import EMPTY, input_
from eqsat_tensor.ops.packing import UNPACK
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.ops.sweeps import SWEEP
from eqsat_tensor.prove.conditions import implies, upper_bound
from eqsat_tensor.rules.fusion import is_waist
from eqsat_tensor.rules.patterns import is_contraction, windowed
from eqsat_tensor.rules.repeats import repeated_axis

_LARGEST_REGION = 24  # ops
# Additions for each element. Beside so many a trip through memory is nothing, and a compiler's time for one loop body
# grows with the square of its length.
_HEAVIEST_REGION = 1000
_LOOSE_BOUND = 1024
_LONG = 4096  # stands for a size that has no bound
_FEW_RESULTS = 1 << 20  # of a product that may be split; the reductions after it can then add up its parts
_DWARFS = 4  # times; the hidden layer of a perceptron does not


class Subgraph(NamedTuple):
    """`body` computes `root` from its parameters, to which `arguments` give values. `sizes` does so for its symbols."""

    root: Term
    members: tuple[Term, ...]
    body: Term
    arguments: dict[Term, Term]
    layouts: tuple[Layout, ...]
    sizes: dict[Any, Size]
    needs_elements: bool  # the body serves only where the root is not empty
    versions: tuple[tuple[Cond, Subgraph], ...] = ()  # it serves only where none of these conditions holds
    stage: int = 0  # the first whose offers it takes

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for regions that one schedule serves."""
        return self.body, self.layouts, self.is_outermost, self.stage

    @property
    def streams(self) -> bool:
        """Whether it holds a sweep or a chain."""
        return _streams(self.members)

    @property
    def is_chain(self) -> bool:
        """Whether it streams from one contraction into another."""
        return self.streams and all(op.attrs.is_heavy for op in self.members if op.op is SWEEP)

    @property
    def is_outermost(self) -> bool:
        return all(scope.kind == "branch" for scope in self.root.scope.chain[1:])


def on_tensors(term: Term) -> bool:
    return term.op is STRUCTURED and term.args[-1].kind == "tensor"


def is_elementwise(term: Term) -> bool:
    return on_tensors(term) and term.kind == "tensor" and not term.attrs.maps.reductions


def can_schedule(term: Term) -> bool:
    return on_tensors(term) and term.attrs.body.is_numeric and 0 not in extents(term)


def _kind(term: Term) -> int:
    return roles.kind_of(term.attrs) if term.op is STRUCTURED else roles.OPAQUE


def _origins(term: Term) -> list[Term]:
    """A term, and what elementwise ops compute it from, element by element."""
    found = [term]
    for each in found:
        if is_elementwise(each) and len(found) < _LARGEST_REGION:
            found += [
                arg for arg in each.args[:-1] if arg.kind == "tensor" and arg.ndim == term.ndim and arg not in found
            ]
    return found


def is_multiplied(term: Term) -> bool:
    """Whether a contraction makes a term, but for elementwise ops."""
    return any(map(is_contraction, _origins(term)))


def _elements(term: Term) -> float:
    return math.prod(size if isinstance(size, int) else min(size.high, _LONG) for size in term.shape)


def is_chained(term: Term, user: Term) -> bool:
    """Whether a contraction sums what another has made, and the two gain by sharing loops. They do if the value
    between them dwarfs the second one's other tensors and is larger than the first one's, or if it is normalised for
    each item of a batch and is not tiny."""
    if _kind(user) != roles.CONTRACTION or user.kind != "tensor" or not user.attrs.maps.projections:
        return False
    maps, summed = user.attrs.maps, roles.summed_operands(user.attrs.maps)
    if term not in [user.args[number] for number in summed] or not is_multiplied(term):
        return False
    others = sum(_elements(arg) for arg in user.args if arg is not term)
    has_batch = any(all(loop in maps.loops_of(number) for number in summed) for loop in maps.parallel)
    spread = (arg for op in _origins(term) if not is_contraction(op) and on_tensors(op) for arg in op.args)
    is_normalised = has_batch and any(_kind(arg) == roles.REDUCTION for arg in spread)
    factors = (arg for op in _origins(term) if is_contraction(op) for arg in op.args[:-1])
    is_largest = _elements(term) > max(_DWARFS * others, *map(_elements, factors))
    return is_largest or (is_normalised and _elements(term) * _DWARFS**2 > others)


def _streams(members: Sequence[Term]) -> bool:
    return any(op.op is SWEEP or any(is_chained(arg, op) for arg in op.args if arg in members) for op in members)


def _ways(op: Term, operand: Term) -> list[Any]:
    """The different maps by which an op reads one operand. A loop can give a parameter only one slice."""
    if op.op is not STRUCTURED:
        return [None]
    maps = op.attrs.maps
    return list(
        dict.fromkeys((maps.maps[n], n if n >= maps.inputs else None) for n, x in enumerate(op.args) if x is operand)
    )


def _with_elements(root: Term) -> tuple[Cond, ...]:
    """What holds where a term is computed and is not empty."""
    shape = root.shape if root.kind == "tensor" else ()
    return (*root.scope.facts, *ix.conjuncts(ix.all_of(size >= 1 for size in shape)))


def _windows_can_be_cut(op: Term, facts: tuple[Cond, ...]) -> bool:
    """Only the windows of an op that is not empty can be sliced. A batch may be empty, since its loop comes first."""
    if op.op is not STRUCTURED or op.attrs.maps.projections or repeated_axis(op.attrs.maps):
        return True
    loops = itertools.dropwhile(lambda loop: not windowed(op.attrs.maps, [loop]), op.attrs.maps.parallel)
    return implies(facts, ix.all_of(extents(op)[loop] >= 1 for loop in loops))


def _is_factor(term: Term, user: Term) -> bool:
    """Whether a contraction sums a term; or one of a sweep's does, as a weight."""
    if user.op is SWEEP:
        return user.attrs.is_heavy and term in user.args[1 : user.attrs.inputs]
    return _kind(user) == roles.CONTRACTION and any(
        user.args[n] is term for n in roles.summed_operands(user.attrs.maps)
    )


def _ends_a_layer(term: Term, consumers: Sequence[Term], streams: bool) -> bool:
    """Whether a term is a product with a matrix that all its rows share, and rows of it are reduced, as by a norm.
    In one kernel, the product would also be scheduled for a few rows at a time, which cannot pay."""
    if not any(_kind(op) == roles.REDUCTION for op in consumers) or (streams and _streams(consumers)):
        return False
    inside = {arg for op in consumers if _kind(op) == roles.REDUCTION for arg in op.args}
    return term in inside and is_multiplied(term)


def _parts_grids(term: Term, user: Term, around: list[list[Term]]) -> bool:
    """Whether a product's epilogue should end with a term that reductions go on from, or its user is an epilogue that
    reads a statistic of something else."""
    if not is_elementwise(user):
        return False
    if is_elementwise(term) and is_waist(term, user) and is_multiplied(term) and _elements(term) > _FEW_RESULTS:
        return any(_kind(op) == roles.REDUCTION for held in around for op in held)
    products = {each for each in _origins(user) if is_contraction(each)}
    summed = [arg for each in _origins(term) if _kind(each) == roles.REDUCTION for arg in each.args]
    return bool(products and summed) and all(products.isdisjoint(_origins(arg)) for arg in summed)


def _has_room(members: list[Term], term: Term) -> bool:
    weight = sum(body_weight(op.attrs.body, False) for op in (*members, term) if op.op is STRUCTURED)
    return len(members) < _LARGEST_REGION and weight <= _HEAVIEST_REGION


def regions_of(root: Term, layered: bool, streams: bool = True, launches: bool = False) -> Iterator[Subgraph]:
    """Consumers first. A producer joins the region that holds all its users; a fill, each region that uses it.

    A `layered` program is cut before each contraction as well, which is where its equal layers begin; but a
    chain stays together if it `streams`. A sweep's results go with it. `launches` are also cut where a grid
    of a product's tiles would meet one of whole rows.
    """
    terms, frame, users = list(walk([root])), Frame().enter(root), users_in(root)
    members: dict[Term, list[Term]] = {}  # of each region, by its root
    homes: dict[Term, list[Term]] = defaultdict(list)  # the roots of the regions that hold an op

    def joins(term: Term, user: Term) -> bool:
        if user.op not in (STRUCTURED, SWEEP) or term.kind != "tensor" or term.scope is not user.scope:
            return False
        is_linked = is_chained(term, user) or (
            on_tensors(term) and roles.is_slight(term.attrs) and any(_streams(members[home]) for home in homes[user])
        )
        stays_out = frame.is_precomputed(term) or (layered and _is_factor(term, user) and not (streams and is_linked))
        if launches and not stays_out:
            around = [members[home] for home in homes[user]]
            stays_out = _parts_grids(term, user, around) and not any(map(_streams, around))
        return bool(homes[user]) and len(_ways(user, term)) == 1 and not stays_out

    for term in reversed(terms):
        if not can_schedule(term) and term.op not in (UNPACK, SWEEP):
            continue
        results = [each for each in users[term] if each.op is GET] if term.op is SWEEP else []
        uses = [(result, user) for result in results or [term] for user in users[result]]
        joined = [user for result, user in uses if joins(result, user)]
        if results and any(_kind(user) == roles.REDUCTION for user in joined):  # the runs of a split sweep, say
            joined = []
        around = list(dict.fromkeys(home for user in joined for home in homes[user]))
        private = len(joined) == len(uses) and len(around) == 1 and _has_room(members[around[0]], term)
        private = private and _windows_can_be_cut(term, _with_elements(around[0]))
        private = private and not (layered and not launches and _ends_a_layer(term, members[around[0]], streams))
        if private or (_kind(term) == roles.INITIALIZER and term.args[-1].op is EMPTY):
            homes[term] = around
        if term.op is not UNPACK and not (homes[term] and len(joined) == len(uses)):
            homes[term] = [*homes[term], term]
        for home in homes[term]:
            members.setdefault(home, []).extend([*results * (home is not term), term])
    for held in members.values():
        yield outlined(held[::-1], frame)


def costliest_first(regions: list[Subgraph], model: CostModel) -> Iterator[list[Subgraph]]:
    """The regions of ever more kernels at a time."""
    frame, alike = Frame(), dict[object, list[Subgraph]]()
    for region in regions:
        alike.setdefault(region.key, []).append(region)

    def cost(group: list[Subgraph]) -> float:
        return sum(model.ideal_node(op, frame) for region in group for op in region.members)

    groups, count = sorted(alike.values(), key=cost, reverse=True), 1
    while groups:
        yield [region for group in groups[:count] for region in group]
        groups, count = groups[count:], 2 * count


def _agreed_sizes(members: Sequence[Term]) -> dict[Size, Size]:
    """One spelling for each set of sizes that the ops promise to be equal; a number, if one is among them."""
    sets: dict[Size, list[Size]] = {}
    for op in (member for member in members if member.op in (STRUCTURED, SWEEP)):
        for users in op.attrs.users if op.op is SWEEP else op.attrs.maps.users:
            sizes = [op.args[operand].shape[axis] for operand, axis in users]
            merged = list(dict.fromkeys(each for size in sizes for each in sets.get(size, [size])))
            sets.update((size, merged) for size in merged if not isinstance(size, int))
    return {size: next((each for each in equal if isinstance(each, int)), equal[0]) for size, equal in sets.items()}


def outlined(members: Sequence[Term], frame: Frame, known: Sequence[Cond] = (), least: Sequence[int] = ()) -> Subgraph:
    """Each size expression becomes a symbol, with the bounds that z3 proves where the region stands and from what
    else is `known`. `least` are lower bounds to try, in falling order."""
    root, agreed, symbols = members[-1], _agreed_sizes(members), dict[Size, Size]()
    needs_elements = root.kind == "tensor" and not all(_windows_can_be_cut(op, root.scope.facts) for op in members)
    filled = ix.all_of(agreed.get(size, size) >= 1 for size in root.shape) if needs_elements else True
    facts = (*root.scope.facts, *known, *ix.conjuncts(filled))

    def symbol(size: Any) -> Size:
        size = agreed.get(size, size)
        if not isinstance(size, int) and size not in symbols:
            tried = (*(each for each in least if each > size.low), int(max(1, size.low)), 0)
            low = next((each for each in tried if implies(facts, size >= each)), None)
            high = upper_bound(size, facts)
            if high is not None and high > max(_LOOSE_BOUND, frame.count(size)):
                high = None  # else the kernel would be priced at that size
            if any(size is each for member in members for arg in member.args for each in all_sizes(arg.type)):
                low = low or 0
            is_tuned = any(atom.typical or atom in frame.sizes for atom in size.leaves)
            named = ix.symbol(f"size#{len(symbols)}", low, high, ix.divisor(size), [frame.count(size)] * is_tuned)
            symbols[size] = low if low is not None and low == high else named
        return symbols.get(size, size)

    parameters: dict[Any, Term] = {}
    built: dict[Term, Term] = {}
    for op in members:
        args = []
        for number, arg in enumerate(op.args):
            if arg.op is EMPTY:
                args.append(make(EMPTY, (), map_attrs(arg.attrs, symbol), scope=ROOT))
            elif arg in built and len(_ways(op, arg)) == 1:
                args.append(built[arg])
            else:
                written = op.op is STRUCTURED and number >= op.attrs.maps.inputs
                way = (
                    _ways(op, arg).index((op.attrs.maps.maps[number], None))
                    if op.op is STRUCTURED and not written
                    else 0
                )
                # A chain's rows and its terms are cut apart, even if one tensor gives both.
                is_apart = op.op is SWEEP and op.attrs.is_heavy and number > 0
                is_apart |= any(is_chained(other, op) for other in op.args if other in built)
                key = (arg, (op, number) if written or is_apart else way)
                args.append(parameters.setdefault(key, input_(f"p{len(parameters)}", map_attrs(arg.type, symbol))))
        built[op] = make(op.op, tuple(args), map_attrs(op.attrs, symbol), op.notes, ROOT)
    arguments = {parameter: arg for (arg, _), parameter in parameters.items()}
    sizes = {each.atom: size for size, each in symbols.items() if not isinstance(each, int)}
    layouts = tuple(map(frame.layout, arguments.values()))
    return Subgraph(root, tuple(members), built[root], arguments, layouts, sizes, needs_elements)
