"""Tuples, loops and branches. A loop carries one value, which is a tuple when there are several."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from eqsat_tensor.errors import ShapeError, UndefinedBehaviorError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.interpreter import Interpreter
from eqsat_tensor.ir.scope import Range, Scope, current_scope, inside, scope_of
from eqsat_tensor.ir.term import NoAttrs, Notes, Op, Promise, Term, make, same_shape
from eqsat_tensor.ir.types import DYNAMIC, Shaped, Tuple, Type, all_sizes, compatible
from eqsat_tensor.ir.values import Array
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.region import LogicRegion
from eqsat_tensor.logic.values import Denotation, Tensor, each
from eqsat_tensor.ops.leaves import Typed


class Item(NamedTuple):
    item: int


def _infer_get(attrs: Item, whole: Term) -> Type:
    items = whole.item_types
    if not 0 <= attrs.item < len(items):
        raise ShapeError(f"{whole.type} has no result {attrs.item}")
    type_ = items[attrs.item]
    if not isinstance(type_, Shaped) or not any(size is DYNAMIC for size in type_.shape):
        return type_
    sizes = enumerate(type_.shape)
    return type_._replace(shape=tuple(ix.extent_atom(whole, attrs.item, n) if s is DYNAMIC else s for n, s in sizes))


def _fold_tuple(_: NoAttrs, *items: Term) -> Term | None:
    whole = items[0].args[0] if items and items[0].op is GET else None
    if whole is None or whole.type != Tuple(tuple(item.type for item in items)):
        return None
    same = all(item.op is GET and item.args[0] is whole and item.attrs.item == n for n, item in enumerate(items))
    return whole if same else None


TUPLE: Op[NoAttrs] = Op(
    "tuple",
    infer=lambda _, *items: Tuple(tuple(i.type for i in items)),
    evaluate=lambda _, *items: items,
    encode=lambda _, term, *items: list(items),
    fold=_fold_tuple,
    floats=True,
)
GET: Op[Item] = Op(
    "get",
    infer=_infer_get,
    evaluate=lambda attrs, whole: whole[attrs.item],
    encode=lambda _, term, whole: whole[term.attrs.item],
    fold=lambda attrs, whole: whole.args[attrs.item] if whole.op is TUPLE else None,
    floats=True,
)


def tuple_(items: Sequence[Term]) -> Term:
    return make(TUPLE, tuple(items))


def get(whole: Term, item: int) -> Term:
    return make(GET, (whole,), Item(item))


def bundle(items: Sequence[Term]) -> Term:
    """The one value itself, or else a tuple."""
    return items[0] if len(items) == 1 else tuple_(items)


def unbundle(term: Term) -> list[Term]:
    return [get(term, item) for item in range(len(term.item_types))] if term.kind == "tuple" else [term]


class Loop(NamedTuple):
    """`type` is the type of the body's `carried` variable. The operands are the initial value and the body."""

    scope: Scope
    type: Type


def _infer_loop(attrs: Loop, initial: Term, body: Term) -> Type:
    if not compatible(initial.type, body.type) or not compatible(initial.type, attrs.type):
        raise ShapeError(f"the loop carries {initial.type}, but its body yields {body.type}")
    return initial.type


def _loop_promises(term: Term[Loop]) -> Iterator[Promise]:
    yield from ((step >= 1, "a loop's step is not positive") for _, _, step in term.attrs.scope.ranges)
    yield from same_shape(all_sizes(term.type), all_sizes(term.attrs.type), "a carried value changes its shape")


def _shapes(value: Any) -> Any:
    if isinstance(value, Array):
        return value.data.shape
    return [_shapes(item) for item in value] if type(value) is tuple else None


def _run_loop(interpreter: Interpreter, term: Term) -> Any:
    scope, value = term.attrs.scope, interpreter.values[term.args[0]]
    shapes = _shapes(value)
    atoms = [variable.atom for variable in scope.variables]
    ranges = [range(*map(interpreter.number, bounds)) for bounds in scope.ranges]
    for point in zip(ranges[0]) if len(ranges) == 1 else itertools.product(*ranges):
        interpreter.sizes.update(zip(atoms, point))
        value = interpreter.run(term.args[1], scope, value)
        if _shapes(value) != shapes:
            raise UndefinedBehaviorError(f"a loop carries shapes {shapes}, but its body yields {_shapes(value)}")
    return value


def _encode_loop(region: LogicRegion, term: Term, initial: Denotation) -> Denotation:
    return region.world.loop(region, term, initial)


CARRIED: Op[Typed] = Op("carried", infer=lambda attrs: attrs.type, encode=lambda region, _: region.carried, given=True)
# Every iteration must yield the shapes that it was given. A forall's body is, for each carried tensor, a chain of
# insert_slice into it; its iterations write disjoint windows and read of the carried tensors only their own.
LOOP: Op[Loop] = Op("loop", infer=_infer_loop, promises=_loop_promises, run=_run_loop, encode=_encode_loop)


def carried(scope: Scope, type_: Type) -> Term:
    return make(CARRIED, (), Typed(type_), scope=scope)


def carried_by(term: Term[Loop]) -> Term:
    return carried(term.attrs.scope, term.attrs.type)


def loop(
    ranges: Sequence[Range], initial: Term, body: Callable[..., Term], kind: str = "for", notes: Notes = ()
) -> Term:
    """`body(*variables, carried)` gives the next carried value."""
    scope = current_scope().loop(tuple(ranges), kind)
    with inside(scope):
        result = body(*scope.variables, carried(scope, initial.type))
    return make(LOOP, (initial, result), Loop(scope, initial.type), notes)


class Branches(NamedTuple):
    """The operands are the two results. The condition is `then.condition`."""

    then: Scope
    otherwise: Scope


def _merge(attrs: Branches, a: Type, b: Type) -> Type:
    if isinstance(a, Tuple) and isinstance(b, Tuple):
        return Tuple(tuple(_merge(attrs, x, y) for x, y in zip(a.items, b.items)))
    if not isinstance(a, Shaped) or not isinstance(b, Shaped):
        return a
    sizes: list[Size] = []
    for x, y in zip(a.shape, b.shape):
        outside = all(scope_of(size).depth < attrs.then.depth and size is not DYNAMIC for size in (x, y))
        sizes.append(ix.select(attrs.then.condition, x, y) if outside else DYNAMIC)
    return a._replace(shape=tuple(sizes))


def _erased(type_: Type) -> Type:
    if isinstance(type_, Tuple):
        return Tuple(tuple(map(_erased, type_.items)))
    if isinstance(type_, Shaped) and type_.kind == "tensor":
        return type_._replace(shape=(DYNAMIC,) * len(type_.shape))
    return type_


def _infer_if(attrs: Branches, then: Term, otherwise: Term) -> Type:
    if not compatible(_erased(then.type), otherwise.type):
        raise ShapeError(f"one branch yields {then.type} and the other {otherwise.type}")
    return _merge(attrs, then.type, otherwise.type)


def _run_if(interpreter: Interpreter, term: Term[Branches]) -> Any:
    taken = 0 if interpreter.number(term.attrs.then.condition) else 1
    return interpreter.run(term.args[taken], term.regions[taken])


def _encode_if(region: LogicRegion, term: Term[Branches]) -> Denotation:
    condition = region.condition(term.attrs.then.condition)
    results = []
    for result, scope, guard in zip(term.args, term.regions, (condition, ~condition)):
        if guard is not ex.FALSE:
            branch = LogicRegion(region.world, scope, region, guard)
            results.append(branch.run(result))
            for demand in branch.demands:
                region.add(demand._replace(guard=guard & demand.guard))

    def merge(a: Tensor, b: Tensor) -> Tensor:
        shape = tuple(ex.choose(condition, x, y) for x, y in zip(a.shape, b.shape))
        return Tensor(shape, ex.choose(condition, a.element, b.element))

    return each(merge, results[0], results[-1])


IF: Op[Branches] = Op("if", infer=_infer_if, run=_run_if, encode=_encode_if)


def if_(condition: Cond, then: Callable[[], Term], otherwise: Callable[[], Term], notes: Notes = ()) -> Term:
    attrs = Branches(current_scope().branch(condition), current_scope().branch(ix.negate(condition)))
    with inside(attrs.then):
        first = then()
    with inside(attrs.otherwise):
        second = otherwise()
    result = make(IF, (first, second), attrs, notes)
    if result.kind != "tuple" and any(size is DYNAMIC for size in result.shape):
        return get(make(IF, (tuple_([first]), tuple_([second])), attrs, notes), 0)
    return result
