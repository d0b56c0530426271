"""The laws of associative ops: integer ones, maxima and minima, and float sums and products if rounding may change."""

from __future__ import annotations

from collections.abc import Iterator

from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import Expr
from eqsat_tensor.prove import arithmetic

_MOST_OPERANDS = 32


def is_associative(name: str | None, rounding: bool) -> bool:
    return name is not None and (rounding or name not in ("addf", "mulf"))


def operands(expr: Expr, op: Arith) -> list[Expr]:
    """The leaves of a tree of one op; of a very large one, subtrees."""
    found = [expr]
    while len(found) < _MOST_OPERANDS and any(part.head == op for part in found):
        found = [leaf for part in found for leaf in (part.args if part.head == op else (part,))]
    return found


def respelled(root: Expr, rounding: bool) -> Expr:
    """With the operands of associative ops in one order, and bound variables numbered from the innermost."""
    done: dict[Expr, Expr] = {}
    bound: dict[Expr, int] = {}  # how many names the binders in a part have taken
    for part in ex.parts([root]):
        found = done[part] = ex.rebuild(part, [done[arg] for arg in part.args])
        bound[part] = max(map(bound.__getitem__, part.args), default=0)
        if ex.is_binder(part) and found.head == part.head:
            numbered = enumerate(part.head.variables, bound[part])
            done[part] = ex.renamed(found, [ex.twin(ex.number(at), variable.sort) for at, variable in numbered])
            bound[part] += len(part.head.variables)
        elif is_associative(arithmetic.combiner(found), rounding):
            done[part], *others = sorted(operands(found, found.head), key=ex.age)
            for other in others:
                done[part] = ex.apply(found.head, (done[part], other), found.sort)
    return done[root]


def without_zeros(name: str, found: list[Expr], rounding: bool) -> list[Expr]:
    """The operands that count, if two or more do: only a sum may lose the sign of its zero."""
    kept = [operand for operand in found if not arithmetic.is_neutral(name, operand, rounding)]
    return kept if len(kept) > 1 else found


def combiners(step: Expr, variable: Expr, accumulator: Expr) -> Iterator[str | None]:
    """The ops with which `step` combines `variable` and values free of the accumulator; None for anything else."""
    if step is variable:
        return
    if step.kind == "ite" and accumulator not in step.args[0].free:
        for side in step.args[1:]:
            yield from combiners(side, variable, accumulator)
    elif step.kind == "fold" and accumulator not in step.args[1].free | step.args[2].free:
        yield from combiners(step.args[0], variable, accumulator)
        yield from combiners(step.args[2], step.head.accumulator, step.head.accumulator)
    elif arithmetic.combiner(step) and len(using := [arg for arg in step.args if accumulator in arg.free]) == 1:
        yield step.head.name
        yield from combiners(using[0], variable, accumulator)
    else:
        yield None


def _is_partial(expr: Expr, name: str) -> bool:
    """Whether `expr` is, in some case, a fold that only combines with the op `name`."""
    if expr.kind == "ite":
        return expr.binds and any(_is_partial(side, name) for side in expr.args[1:])
    return expr.kind == "fold" and set(combiners(expr.args[2], *[expr.head.accumulator] * 2)) == {name}


def _single_step(fold: Expr) -> tuple[Arith, Expr] | None:
    """The op and the value of a fold whose step is `op(accumulator, value)`."""
    step, accumulator = fold.args[2], fold.head.accumulator
    others = [arg for arg in step.args if arg is not accumulator]
    fits = arithmetic.combiner(step) and len(others) == 1 and accumulator not in others[0].free
    return (step.head, others[0]) if fits else None


def _distributes(name: str, factor: Expr) -> bool:
    """Poison times zero does not give zero."""
    return name == "muli" and not factor.doubtful


class Regrouper:
    """Makes `combine(x, fold of combine)` one fold that starts from `x`, which undoes partial results.

    If it `expands`, products of integers are multiplied out, and a fold of `a + b` becomes two folds.
    """

    def __init__(self, rounding: bool, expands: bool) -> None:
        self.rounding, self.expands = rounding, expands

    def __call__(self, root: Expr) -> Expr:
        done: dict[Expr, Expr] = {}
        for part in ex.parts([root], lambda part: part.binds or self.expands):
            entered = part.binds or self.expands
            done[part] = self._rewritten(ex.rebuild(part, [done[arg] for arg in part.args])) if entered else part
        return done[root]

    def _rewritten(self, expr: Expr) -> Expr:
        name = arithmetic.combiner(expr)
        if expr.kind == "fold" and self.expands:
            return self._split(expr)
        if name is None or not is_associative(name, self.rounding):
            return expr
        for kept, other in (expr.args, expr.args[::-1]):
            if _is_partial(other, name) or (self.expands and other.binds and other.head == expr.head):
                return self._combined(expr.head, kept, other)
            if (
                self.expands
                and _distributes(name, kept)
                and (spread := self._scaled(expr.head, kept, other)) is not None
            ):
                return spread
        return expr

    def _combined(self, op: Arith, total: Expr, part: Expr) -> Expr:
        if arithmetic.is_neutral(op.name, part, self.rounding):
            return total
        if part.kind == "ite":
            return ex.choose(part.args[0], *(self._combined(op, total, side) for side in part.args[1:]))
        if part.kind == "fold" and _is_partial(part, op.name):
            part = ex.renamed(part)
            return ex.rebuild(part, [self._combined(op, total, part.args[0]), *part.args[1:]])
        if part.head == op and part.binds:
            return self._combined(op, self._combined(op, total, part.args[0]), part.args[1])
        return ex.apply(op, (total, part), total.sort)

    def _scaled(self, times: Arith, factor: Expr, total: Expr) -> Expr | None:
        """`factor * total` as a sum, if `total` is one."""
        plus = Arith("addi")

        def product(value: Expr) -> Expr:
            zero = arithmetic.is_neutral(plus.name, value, True)
            return value if zero else self._rewritten(ex.apply(times, (factor, value), value.sort))

        if total.head == plus:
            return self._rewritten(ex.apply(plus, map(product, total.args), total.sort))
        if total.kind != "fold" or _single_step(total) is None or not _is_partial(total, plus.name):
            return None
        total = ex.renamed(total)
        init, live, step = total.args
        scaled = [arg if arg is total.head.accumulator else product(arg) for arg in step.args]
        return self._split(ex.rebuild(total, [product(init), live, self._rewritten(ex.apply(plus, scaled, step.sort))]))

    def _split(self, fold: Expr) -> Expr:
        single = _single_step(fold) if fold.kind == "fold" else None
        if single is None or not is_associative(single[0].name, self.rounding):
            return fold
        result = fold.args[0]
        for value in operands(single[1], single[0]):
            result = ex.fold(
                fold.head, result, fold.args[1], ex.apply(single[0], (fold.head.accumulator, value), fold.sort)
            )
        return result
