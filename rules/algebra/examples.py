"""Small programs that stand for everyday ones. The proofs of the statements that they call for are shipped."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from functools import cache
from types import SimpleNamespace
from typing import cast

from eqsat_tensor.builders.einsum import einsum
from eqsat_tensor.builders.images import conv2d
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Term, remake, walk
from eqsat_tensor.ops.control import tuple_
from eqsat_tensor.ops.leaves import empty
from eqsat_tensor.ops.structured import maps_of, projection, structured
from eqsat_tensor.programs.rule import Params, Rule, RuleContext, Statement, fits, schema
from eqsat_tensor.rules.patterns import tensor
from eqsat_tensor.targets import target


def _given(names: str, rank: int, dtype: str = "f32") -> list[Term]:
    return [tensor(f"{name}{rank}", [4] * rank, dtype) for name in names]


def _chains() -> Iterator[Term]:
    (a, b, c), (u, v), (x,) = _given("abc", 2), _given("uv", 1), _given("x", 3)
    yield from ((a @ b) @ c, a @ (b @ c), (a @ b) @ v, a @ (b @ v), (u @ a) @ b, u @ (a @ b), (u @ a) @ v, u @ (a @ v))
    yield from ((x @ a) @ b, x @ (a @ b), (a @ b).sum(0), (a @ b).sum(1), a.T @ b, a @ b.T)
    yield einsum("ik,jk->ij", einsum("ik,jk->ij", a, b), c)
    yield from (a @ b + a @ c, a @ c + b @ c, (a + b) @ v, u @ (a + b), c @ (a + b), (a @ b + v) + a @ c)
    (i, j), (w,) = _given("ij", 2, "i32"), _given("w", 1, "i32")
    yield from ((i @ j) @ w, i @ (j @ w))
    yield remake(a @ b, [a, b, c])


def _attention() -> Iterator[Term]:
    for rank in (2, 3, 4):
        (p, v), (total,) = _given("pv", rank), _given("l", rank - 1)
        yield from ((p / total[..., None]) @ v, (p * total[..., None]) @ v)


def _layers() -> Iterator[Term]:
    (w,), (s, t), (image, kernel) = _given("w", 2), _given("st", 1), _given("ik", 4)
    for x in (*_given("x", 2), *_given("x", 3)):
        yield from ((x * s) @ w, (x + s) @ w, x @ (w * s), x @ _given("q", 2, "i8")[0].astype("f32"))
    for y in (_given("x", 2)[0] @ w, conv2d(image, kernel)):
        yield from (y * s, y / s, (y - t) * s, (y - t) / s, (y + t) * s, (y - t) + s, (y + t) - s, (y + t) + s)
    yield (_given("x", 2)[0] * s[:, None]) @ w
    for rank in (2, 3):
        (x,), axes = _given("x", rank), projection(range(rank))
        operands = [x, tensor("kept", [*x.shape[:-1], 1], "f32"), empty(x.type)]
        yield structured(maps_of([axes, (*axes[:-1], 0), axes]), lambda item, by, _: item * by, operands)


def _projections() -> Iterator[Term]:
    for x, count in itertools.product((*_given("x", 2), *_given("x", 3)), (2, 3)):
        products = [x @ w for w in _given("qkv"[:count], 2)]
        yield from (tuple_(products), tuple_([each + bias for each, bias in zip(products, _given("abc", 1))]))


@cache
def _terms() -> list[Term]:
    with inside(ROOT):
        return list(walk([*_chains(), *_attention(), *_layers(), *_projections()]))


def _instances(rule: Rule) -> Iterator[Params]:
    context, found = cast(RuleContext, SimpleNamespace(target=target("generic"))), dict[Params, None]()
    for term, direction in itertools.product(_terms(), rule.directions):
        if any(fits(pattern, term) for pattern in direction.patterns):
            found |= dict.fromkeys(suggestion.params for suggestion in direction.suggest(term, context))
    for params in found:
        with contextlib.suppress(ShapeError):
            rule.statement(params)
            yield params


def algebraic(name: str, needs_reals: bool = True) -> Callable[[Callable[..., Statement]], Rule]:
    """As `schema`, for a rule that has the instances that the examples call for."""

    def make_rule(build: Callable[..., Statement]) -> Rule:
        rule = schema(name, lambda: _instances(rule), needs_reals=needs_reals)(build)
        return rule

    return make_rule
