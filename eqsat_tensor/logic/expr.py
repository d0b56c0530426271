"""The formulas that proofs are made of: interned, with integers kept as polynomials in normal form.

Two kinds bind variables. `pack` is a whole tensor, given by its element. `fold` is the value left by running
`accumulator = step` from `init`, at each of the finitely many `keys` where `live` holds, in lexicographic order.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from eqsat_tensor.locks import Lock

Sort: TypeAlias = Any  # INT, BOOL, a dtype's name, ("tuple", *sorts) or ("tensor", sort, rank)
Monomial: TypeAlias = "tuple[Expr, ...]"
Polynomial: TypeAlias = "dict[Monomial, int]"
INT, BOOL = "Int", "Bool"
POISON = "empty"  # the head of an undefined element


class Given(str):
    """The name of a variable that is an input."""


class Doubtful(str):
    """The name of a variable that may hold undefined elements."""


class Expr:
    """`number` orders formulas by age, so a part is always older than the whole.

    `binds`: it holds a pack or a fold. `doubtful`: it holds `POISON` or a `Doubtful` variable.
    """

    __slots__ = ("args", "binds", "doubtful", "free", "head", "kind", "number", "sort")
    kind: str
    head: Any
    args: tuple[Expr, ...]
    sort: Sort
    free: frozenset[Expr]
    binds: bool
    doubtful: bool
    number: int

    def __add__(self, other: Expr | int) -> Expr:
        return self if other is ZERO else _added(self, other, 1)

    def __sub__(self, other: Expr | int) -> Expr:
        return self if other is ZERO else _added(self, other, -1)

    def __neg__(self) -> Expr:
        return _added(ZERO, self, -1)

    def __mul__(self, other: Expr | int) -> Expr:
        return self if other is ONE else from_terms(_product(terms(self), terms(other)))

    def __ge__(self, other: Expr | int) -> Expr:
        return nonnegative(self - other)

    def __le__(self, other: Expr | int) -> Expr:
        return nonnegative(_added(other, self, -1))

    def __gt__(self, other: Expr | int) -> Expr:
        return nonnegative(_added(self, other, -1, -1))

    def __lt__(self, other: Expr | int) -> Expr:
        return nonnegative(_added(other, self, -1, -1))

    def __and__(self, other: Expr) -> Expr:
        return all_of((self, other))

    def __or__(self, other: Expr) -> Expr:
        return any_of((self, other))

    def __invert__(self) -> Expr:
        if self.kind == "not":
            return self.args[0]
        if self.kind == "truth":
            return FALSE if self.head else TRUE
        return self.args[0] < 0 if self.kind == "ge" else _node("not", None, (self,), BOOL)

    def __repr__(self) -> str:
        if self.kind == "sum":
            return "(" + (" + ".join("*".join(map(str, [factor, *part])) for part, factor in self.head) or "0") + ")"
        if self.kind == "var":
            return f"{self.head[0]}.{self.head[1]}"
        return f"{self.kind}{'' if self.head is None else [self.head]}({', '.join(map(str, self.args))})"


class Binder(NamedTuple):
    """The head of a pack or a fold. The steps of an `unordered` fold commute."""

    keys: tuple[Expr, ...]
    accumulator: Expr | None = None
    unordered: bool = False

    @property
    def variables(self) -> tuple[Expr, ...]:
        return self.keys if self.accumulator is None else (*self.keys, self.accumulator)


_NODES: dict[Hashable, Expr] = {}
_NOTHING: frozenset[Expr] = frozenset()
_LOCK = Lock()


def inside_binder(kind: str) -> slice:
    """Which operands see the bound variables: a pack's are (element, *shape) and a fold's (init, live, step)."""
    return slice(0, 1) if kind == "pack" else slice(1, 3)


def _node(kind: str, head: Any, args: tuple[Expr, ...], sort: Sort) -> Expr:
    key = (kind, head, args, sort)
    found = _NODES.get(key)
    if found is None:
        found = Expr()
        found.kind, found.head, found.args, found.sort = key
        found.number = len(_NODES)
        free, binds = _NOTHING, False
        if kind == "var":
            free = frozenset((found,))
        elif kind in ("pack", "fold"):
            free = _NOTHING.union(*(arg.free for arg in args[inside_binder(kind)])).difference(head.variables)
            free, binds = free.union(*(arg.free for arg in (args[1:] if kind == "pack" else args[:1]))), True
        else:
            for arg in args:
                free, binds = free | arg.free if free else arg.free, binds or arg.binds
        found.free, found.binds = free, binds
        found.doubtful = isinstance(head[0], Doubtful) if kind == "var" else head is POISON
        for arg in args:
            found.doubtful |= arg.doubtful
        _NODES[key] = found
    return found


TRUE, FALSE = _node("truth", True, (), BOOL), _node("truth", False, (), BOOL)
ZERO, ONE = _node("sum", (), (), INT), _node("sum", (((), 1),), (), INT)
ENDLESS = _node("var", ("endless", 0), (), INT)  # the size of memory, which has no bounds
_PERMANENT = dict(_NODES)


@contextmanager
def workspace() -> Iterator[None]:
    """Formulas live for one proof, so that what z3 reads does not depend on the proofs before it."""
    with _LOCK.held:
        outer = dict(_NODES)
        try:
            _NODES.clear()
            _NODES.update(_PERMANENT)
            yield
        finally:
            _NODES.clear()
            _NODES.update(outer)


def size_of_workspace() -> int:
    return len(_NODES)


def age(expr: Expr) -> int:
    return expr.number


def fresh(name: str, sort: Sort = INT, doubtful: bool = False) -> Expr:
    return _node("var", (Doubtful(name) if doubtful else name, len(_NODES)), (), sort)


def twin(expr: Expr, sort: Sort = None) -> Expr:
    """A variable to bind in place of `expr`. It is the same one each time, so that equal folds are one formula."""
    return _node("var", ("twin", expr.number, "bound"), (), sort or expr.sort)


def axes(rank: int) -> tuple[Expr, ...]:
    """The variables in which every tensor's element is written."""
    return tuple(_node("var", ("axis", -axis), (), INT) for axis in range(rank))


def apply(name: Hashable, args: Iterable[Expr], sort: Sort) -> Expr:
    """A function about which the solver knows only what lemmas and `arithmetic` tell it."""
    return _node("app", name, tuple(args), sort)


def terms(value: Expr | int) -> Polynomial:
    if isinstance(value, int):
        return {(): value}
    return dict(value.head) if value.kind == "sum" else {(value,): 1}


def from_terms(polynomial: Polynomial) -> Expr:
    items = [item for item in polynomial.items() if item[1]]
    if len(items) > 1:
        items.sort(key=lambda item: [atom.number for atom in item[0]])
    elif items and items[0][1] == 1 and len(items[0][0]) == 1:
        return items[0][0][0]
    return _node("sum", tuple(items), tuple({atom: None for part, _ in items for atom in part}), INT)


def number(value: int) -> Expr:
    return from_terms({(): value})


def constant_value(expr: Expr) -> int | None:
    return None if expr.kind != "sum" or expr.args else expr.head[0][1] if expr.head else 0


def _added(left: Expr | int, right: Expr | int, scale: int, constant: int = 0) -> Expr:
    total = terms(left)
    for part, factor in terms(right).items():
        total[part] = total.get(part, 0) + scale * factor
    if constant:
        total[()] = total.get((), 0) + constant
    return from_terms(total)


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for (first, a), (second, b) in itertools.product(left.items(), right.items()):
        part = tuple(sorted(first + second, key=age)) if first and second else first or second
        total[part] = total.get(part, 0) + a * b
    return total


def without(part: Monomial, factor: Expr) -> Monomial:
    place = part.index(factor)
    return part[:place] + part[place + 1 :]


def divide(a: Expr, b: Expr) -> Expr:
    """Rounds down. Where `b` is not positive the result is some function of `a` and `b`."""
    by = constant_value(b)
    if by is None or by <= 0:
        return _node("div", None, (a, b), INT)
    whole = from_terms({part: factor // by for part, factor in terms(a).items() if not part or factor % by == 0})
    rest = a - whole * by
    return whole + _node("div", None, (rest, b), INT) if rest.args or rest.kind != "sum" else whole


def remainder(a: Expr, b: Expr) -> Expr:
    return a - divide(a, b) * b


def nonnegative(value: Expr) -> Expr:
    known = constant_value(value)
    return _node("ge", None, (value,), BOOL) if known is None else TRUE if known >= 0 else FALSE


def same(a: Expr, b: Expr) -> Expr:
    assert a.sort == b.sort, (a.sort, b.sort)
    if a is b:
        return TRUE
    if a.sort == INT and constant_value(a - b) is not None:
        return FALSE
    return _node("eq", None, (a, b) if a.number < b.number else (b, a), BOOL)


def all_same(first: Sequence[Expr], second: Sequence[Expr]) -> Expr:
    return all_of(same(a, b) for a, b in zip(first, second, strict=True))


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    return condition.args if condition.kind == "and" else () if condition is TRUE else (condition,)


def all_of(conditions: Iterable[Expr]) -> Expr:
    found = {part for condition in conditions for part in conjuncts(condition)}
    if FALSE in found:
        return FALSE
    return _node("and", None, tuple(sorted(found, key=age)), BOOL) if len(found) > 1 else next(iter(found), TRUE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return ~all_of(~condition for condition in conditions)


def implies(condition: Expr, consequence: Expr) -> Expr:
    return consequence if condition is TRUE else ~(condition & ~consequence)


def choose(condition: Expr, a: Expr, b: Expr) -> Expr:
    assert a.sort == b.sort, (a.sort, b.sort)
    if condition.kind == "truth":
        return a if condition.head else b
    a = a.args[1] if a.kind == "ite" and a.args[0] is condition else a
    b = b.args[2] if b.kind == "ite" and b.args[0] is condition else b
    if a is b:
        return a
    if a.kind == "truth" or b.kind == "truth":
        return (condition & a) | (~condition & b)
    return _node("ite", None, (condition, a, b), a.sort)


def minimum(a: Expr, b: Expr) -> Expr:
    return choose(a <= b, a, b)


def maximum(a: Expr, b: Expr) -> Expr:
    return choose(a <= b, b, a)


def box(point: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    return all_of((at >= 0) & (at < size) for at, size in zip(point, shape, strict=True) if size is not ENDLESS)


def earlier(first: Sequence[Expr], second: Sequence[Expr]) -> Expr:
    """Lexicographic order, as far as the shorter one goes."""
    result = FALSE
    for a, b in reversed(list(zip(first, second))):
        result = (a < b) | (same(a, b) & result)
    return result


def group(items: Sequence[Expr]) -> Expr:
    first, sort = items[0], ("tuple", *(part.sort for part in items))
    whole = first.args[0] if first.kind == "item" else None
    if whole is not None and whole.sort == sort and all(part is item(whole, n) for n, part in enumerate(items)):
        return whole
    if all(part.kind == "ite" and part.args[0] is first.args[0] for part in items):
        return choose(first.args[0], *(group([part.args[side] for part in items]) for side in (1, 2)))
    return _node("group", None, tuple(items), sort)


def item(whole: Expr, which: int) -> Expr:
    if whole.kind == "ite":
        return choose(whole.args[0], item(whole.args[1], which), item(whole.args[2], which))
    return whole.args[which] if whole.kind == "group" else _node("item", which, (whole,), whole.sort[1 + which])


def at(tensor: Expr, point: Sequence[Expr]) -> Expr:
    if tensor.kind == "pack":
        return substitute(tensor.args[0], dict(zip(tensor.head.keys, point)))
    if tensor.kind == "ite":
        return choose(tensor.args[0], at(tensor.args[1], point), at(tensor.args[2], point))
    return _node("at", None, (tensor, *point), tensor.sort[1])


def pack(keys: tuple[Expr, ...], element: Expr, shape: Sequence[Expr]) -> Expr:
    if element.kind == "at" and element.args[1:] == keys and element.args[0].free.isdisjoint(keys):
        source = element.args[0]
        if shape_of(source) == tuple(shape):
            return source
    return _node("pack", Binder(keys), (element, *shape), ("tensor", element.sort, len(keys)))


def shape_of(tensor: Expr) -> tuple[Expr, ...] | None:
    """A fold keeps the shape of its initial value."""
    if tensor.kind == "item" and tensor.args[0].kind == "fold":
        return shape_of(item(tensor.args[0].args[0], tensor.head))
    return shape_of(tensor.args[0]) if tensor.kind == "fold" else tensor.args[1:] if tensor.kind == "pack" else None


def fold(binder: Binder, init: Expr, live: Expr, step: Expr) -> Expr:
    assert binder.accumulator is not None and init.sort == step.sort == binder.accumulator.sort
    if live is FALSE or step is binder.accumulator:
        return init
    if not binder.keys:
        return choose(live, substitute(step, {binder.accumulator: init}), init)
    return _node("fold", binder, (init, live, step), init.sort)


def _rebuilt_sum(old: Expr, args: Sequence[Expr]) -> Expr:
    new, total = dict(zip(old.args, args)), dict[Monomial, int]()
    for part, factor in old.head:
        product = {part: factor}
        if any(new[atom] is not atom for atom in part):
            product = {(): factor}
            for atom in part:
                product = _product(product, terms(new[atom]))
        for each, amount in product.items():
            total[each] = total.get(each, 0) + amount
    return from_terms(total)


_BUILDERS: dict[str, Callable[[Expr, Sequence[Expr]], Expr]] = {
    "sum": _rebuilt_sum,
    "div": lambda _, args: divide(*args),
    "ge": lambda _, args: nonnegative(*args),
    "eq": lambda _, args: same(*args),
    "and": lambda _, args: all_of(args),
    "not": lambda _, args: ~args[0],
    "ite": lambda _, args: choose(*args),
    "app": lambda old, args: apply(old.head, args, old.sort),
    "group": lambda _, args: group(args),
    "item": lambda old, args: item(args[0], old.head),
    "at": lambda _, args: at(args[0], args[1:]),
    "pack": lambda old, args: pack(old.head.keys, args[0], args[1:]),
    "fold": lambda old, args: fold(old.head, *args),
}


def rebuild(old: Expr, args: Sequence[Expr]) -> Expr:
    return old if tuple(args) == old.args else _BUILDERS[old.kind](old, args)


def renamed(binding: Expr, names: Sequence[Expr] | None = None) -> Expr:
    """The same pack or fold over other bound variables: new ones, or `names`, which must not be free in it."""
    old, inner = binding.head, inside_binder(binding.kind)
    new = tuple(names or (fresh(variable.head[0], variable.sort) for variable in old.variables))
    args = list(binding.args)
    args[inner] = map(substitution(dict(zip(old.variables, new))), args[inner])
    head = Binder(new) if old.accumulator is None else Binder(new[:-1], new[-1], old.unordered)
    return _node(binding.kind, head, tuple(args), binding.sort)


def substitution(replacements: Mapping[Expr, Expr]) -> Callable[[Expr], Expr]:
    """Replaces variables, or whole subformulas, all at once and without capture."""
    changes = {old: new for old, new in replacements.items() if old is not new}
    if not changes:
        return lambda expr: expr
    done, oldest = dict(changes), min(map(age, changes))
    variables = frozenset(changes) if all(old.kind == "var" for old in changes) else None
    involved = _NOTHING.union(*(expr.free for pair in changes.items() for expr in pair))

    def visit(expr: Expr) -> Expr:
        if expr.number < oldest if variables is None else variables.isdisjoint(expr.free):
            return expr
        found = done.get(expr)
        if found is None:
            source = expr
            if expr.kind in ("pack", "fold") and not involved.isdisjoint(expr.head.variables):
                source = renamed(expr, _unused(expr.head.variables, involved | expr.free))
            found = done[expr] = rebuild(source, [visit(arg) for arg in source.args])
        return found

    return visit


def _unused(like: Sequence[Expr], taken: frozenset[Expr]) -> list[Expr]:
    """The first free names, so that equal substitutions give the same formula."""
    counter = itertools.count()
    pools = ((_node("var", ("bound", -n), (), variable.sort) for n in counter) for variable in like)
    return [next(name for name in pool if name not in taken) for pool in pools]


def substitute(expr: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    return substitution(replacements)(expr)


def parts(roots: Iterable[Expr], enter: Callable[[Expr], bool] = lambda _: True) -> list[Expr]:
    """Every subformula, oldest first, without looking into those that `enter` refuses."""
    seen, stack = set[Expr](), list(roots)
    while stack:
        expr = stack.pop()
        if expr not in seen:
            seen.add(expr)
            if enter(expr):
                stack += expr.args
    return sorted(seen, key=age)


def is_binder(expr: Expr) -> bool:
    return expr.kind in ("pack", "fold")
