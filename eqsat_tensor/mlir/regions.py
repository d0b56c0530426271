"""The regions of ops that we do not model, each as a program of its own.

A region's program takes the block's arguments, and then the values from outside that are not plain constants. It gives
the operands of the terminator. An equal program may take its place, however often and whenever the op runs it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.mlir.export import to_operation
from eqsat_tensor.mlir.payload import Unmodelled
from eqsat_tensor.mlir.tree import AffineExpr, AffineMap, BasicBlock, FunctionType, Operation, Region, Value, make
from eqsat_tensor.ops.leaves import CONSTANT
from eqsat_tensor.ops.memory import OPAQUE
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder

# The regions of these hold a scalar body, or a single op.
_FIXED = ("linalg.", "tensor.", "vector.")


def _is_straight(region: Region) -> bool:
    """One block with a plain terminator, in which no value is used before it is defined."""
    if len(region) != 1 or not region[0].operations:
        return False
    *ops, closing = region[0].operations
    later = set[Value]()
    for op in reversed(ops):
        later.update(op.results)
        if not later.isdisjoint(value for inner in op.walk() for value in inner.operands):
            return False
    return not (closing.regions or closing.results or closing.successors)


def _numbers(op: Operation) -> list[int]:
    """Of the regions that can be read as programs."""
    return [] if op.name.startswith(_FIXED) else [n for n, region in enumerate(op.regions) if _is_straight(region)]


def _captured(term: Term) -> tuple[dict[Value, Term], dict[Value, Term]]:
    """What the regions use from outside: the constants of one number, and the rest."""
    captures = term.attrs.payload.captures
    given = dict(zip(captures, term.args[len(term.args) - len(captures) :]))
    constants = {value: arg for value, arg in given.items() if arg.op is CONSTANT and not arg.attrs.value.array.ndim}
    return constants, {value: arg for value, arg in given.items() if value not in constants}


def _programs(term: Term, others: Sequence[Value]) -> dict[int, Program]:
    """By the numbers of their regions. Each takes `others` after its block's arguments."""
    payload, (constants, _) = term.attrs.payload, _captured(term)
    found = {}
    for number in _numbers(payload.operation):
        (block,) = payload.operation.regions[number]
        *ops, closing = block.operations
        body = BasicBlock([*block.arguments, *others], [*ops, make("func.return", closing.operands)])
        signature = FunctionType(*(tuple(value.type for value in each) for each in (body.arguments, closing.operands)))
        function = make("func.func", attributes={"sym_name": payload.name, "function_type": signature}, regions=[body])
        found[number] = payload.read_function(function, constants)
    return found


def _on_dimensions(expression: AffineExpr) -> AffineExpr | None:
    """The same with a dimension for each symbol, unless only a symbol may stand there."""
    if not isinstance(expression, tuple):
        return expression.replace("s", "d") if isinstance(expression, str) else expression
    operator, left, right = expression[0], _on_dimensions(expression[1]), _on_dimensions(expression[2])
    return (
        None
        if left is None or right is None or not (operator == "+" or isinstance(right, int))
        else (operator, left, right)
    )


def _respell_for_affine_loop(function: Operation) -> None:
    """We write each operand of `affine.apply` as a symbol, which the variable of an affine loop may not be."""
    for op in function.walk():
        if op.name == "affine.apply" and isinstance(applied := op.attributes["map"], AffineMap) and not applied.dims:
            result = _on_dimensions(applied.results[0])
            op.attributes["map"] = applied if result is None else AffineMap(applied.symbols, 0, (result,))


def _block(old: BasicBlock, program: Program, captured: Sequence[Value], owner: str) -> BasicBlock:
    function = to_operation(program)
    if owner.startswith("affine."):
        _respell_for_affine_loop(function)
    outer = dict(zip(function.body.arguments, (*old.arguments, *captured)))
    for op in function.walk():
        op.operands = [outer.get(value, value) for value in op.operands]
    *ops, closing = function.body.operations
    return BasicBlock(old.arguments, [*ops, replace(old.operations[-1], operands=closing.operands)], old.label)


def _has_regions(roots: Sequence[Term]) -> list[Term]:
    return [term for term in walk(roots) if term.op is OPAQUE and _numbers(term.attrs.payload.operation)]


class _Replacer(Rebuilder):
    def __init__(self, change: Callable[[Term], tuple[Unmodelled, Sequence[Term]] | None]) -> None:
        super().__init__()
        self._change = change

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        if term.op is not OPAQUE or not _numbers(attrs.payload.operation) or not (changed := self._change(term)):
            return term
        payload, captured = changed
        operands = args[: len(args) - len(attrs.payload.captures)]
        return super().build(old, (*operands, *captured), attrs._replace(payload=payload), scope)


def rewrite_regions(program: Program, rewrite: Callable[[Program], Program]) -> Program:
    """The program with `rewrite` applied to each region that has tensors or vectors."""

    def change(term: Term) -> tuple[Unmodelled, list[Term]] | None:
        payload, (constants, others) = term.attrs.payload, _captured(term)
        regions = list(payload.operation.regions)
        for number, inner in _programs(term, list(others)).items():
            is_shaped = any(each.args and each.kind in ("tensor", "vector") for each in walk(inner.roots))
            if (is_shaped or _has_regions(inner.roots)) and (better := rewrite(inner)) != inner:
                regions[number] = [_block(regions[number][0], better, list(others), payload.name)]
        if regions == payload.operation.regions:
            return None
        changed = payload.with_regions(regions)
        return changed, [(constants | others)[value] for value in changed.captures]

    return program.with_root(_Replacer(change)(program.root)) if _has_regions(program.roots) else program


def _shell(payload: Unmodelled) -> Unmodelled:
    """The op without the code of those regions that are programs."""
    regions = list(payload.operation.regions)
    for number in _numbers(payload.operation):
        (block,) = regions[number]
        regions[number] = [BasicBlock(block.arguments, [replace(block.operations[-1], operands=[], segments=None)])]
    return payload.with_regions(regions)


def _paired(ours: Mapping[Value, Term], theirs: Mapping[Value, Term]) -> dict[Value, Value] | None:
    """Each of our captures by one of theirs: one of the same value, or else the first of its type that is left."""
    pairs: dict[Value, Value] = {}
    for strict in (True, False):
        for own in [value for value in ours if value not in pairs.values()]:
            fitting = [other for other in theirs if other not in pairs and other.type == own.type]
            if fitting := [other for other in fitting if not strict or theirs[other] is ours[own]]:
                pairs[fitting[0]] = own
    return pairs if len(pairs) == len(ours) else None


def _in_terms_of(model: Term, term: Term, refines: Callable[[Program, Program], bool]) -> list[Term] | None:
    """What the model's op must capture to do what this one does, if it can."""
    shell, (constants, theirs), (_, ours) = _shell(term.attrs.payload), _captured(model), _captured(term)
    if shell.captures or shell != _shell(model.attrs.payload) or (pairs := _paired(ours, theirs)) is None:
        return None
    if not all(theirs[other].scope in term.scope.chain for other in theirs if other not in pairs):
        return None
    own = _programs(term, [pairs.get(other) or Value(other.type) for other in theirs])
    if not all(map(refines, _programs(model, list(theirs)).values(), own.values())):
        return None
    captured = constants | theirs | {other: ours[value] for other, value in pairs.items()}
    return [captured[value] for value in model.attrs.payload.captures]


def align_regions(first: Term, second: Term, refines: Callable[[Program, Program], bool]) -> Term:
    """`second`, with each op replaced by one of `first`'s whose regions its own are shown to refine."""
    models = _has_regions([first])

    def change(term: Term) -> tuple[Unmodelled, list[Term]] | None:
        if all(model.attrs.payload != term.attrs.payload for model in models):
            for model in models:
                if (captured := _in_terms_of(model, term, refines)) is not None:
                    return model.attrs.payload, captured
        return None

    return _Replacer(change)(second) if models else second
