"""The ops of a block, each through its handler or else as an `opaque` term."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.errors import ShapeError, UnsupportedError
from eqsat_tensor.ir.term import Term, with_notes
from eqsat_tensor.mlir import named
from eqsat_tensor.mlir.lift.context import (
    HANDLERS,
    Context,
    NotModelled,
    is_plain,
    notes_of,
    require,
    require_defined,
    term_type,
)
from eqsat_tensor.mlir.lift.meanings import carry
from eqsat_tensor.mlir.scanner import watch
from eqsat_tensor.mlir.tree import BasicBlock, Operation, Value
from eqsat_tensor.ops import control, leaves, shapes

_TAKES_NOTES = (
    "structured",
    "extract_slice",
    "insert_slice",
    "pad",
    "pack",
    "unpack",
    "expand",
    "collapse",
    "concat",
    "read",
    "write",
    "empty",
    "extract",
    "insert",
)


def lift_block(context: Context, block: BasicBlock, arguments: Sequence[Term]) -> list[Term]:
    """The terms of what the block's terminator gives."""
    context.terms.update(zip(block.arguments, arguments))
    for op in block.operations[:-1]:
        watch(context.deadline, op.start)
        state = context.state
        try:
            results = _modelled(context, op)
        except (NotModelled, ShapeError, UnsupportedError) as failure:
            # The op is valid MLIR, so a type error means constants that make it undefined, or a type that we lack.
            context.state = state
            results = carry(context, op, failure if isinstance(failure, NotModelled) else NotModelled(failure.message))
        context.terms.update(zip(op.results, results))
    return context.operands(block.operations[-1])


def _modelled(context: Context, op: Operation) -> list[Term]:
    if op.name == "cf.assert" and op.segments and leaves.as_condition(context.terms[op.operands[0]]) is True:
        return []
    handler = HANDLERS.get(op.name)
    if handler is None or op.segments is None:
        raise NotModelled
    if not op.name.startswith(("scf.", "xegpu.")):
        for value in (*op.operands, *op.results):
            if not is_plain(value.type):
                raise NotModelled(f"{value.type} has an encoding, a scalable size or no rank")
    lifted = handler(context, op)
    if isinstance(lifted, Term):
        require_defined(lifted)
        notes = notes_of(op) if lifted.op.name in _TAKES_NOTES else ()
        if notes and not any(lifted is operand for operand in context.operands(op)):
            lifted = with_notes(lifted, dict(notes))
        lifted = control.unbundle(lifted)
    require(len(lifted) == len(op.results))
    results = [_as_written(term, value) for term, value in zip(lifted, op.results)]
    if op.attributes and not op.name.startswith(("scf.", "xegpu.")) and op.name not in named.STRUCTURED:
        for term in results:
            _tag(context, op, term)
    return results


def _tag(context: Context, op: Operation, result: Term) -> None:
    """Keeps the attributes that the result's term does not hold, unless the op was folded away."""
    notes = tuple(note for note in notes_of(op) if note not in result.notes)
    if not any(result is operand for operand in context.operands(op)):
        context.tag(result, () if result.op is leaves.CONSTANT else notes)
    elif op.name == "tensor.cast":
        context.tag(result, notes, op.results[0].type)


def _as_written(term: Term, value: Value) -> Term:
    """A static size in the text is a promise. A `?` in the text only hides what the term knows."""
    written = term_type(value.type, term.shape if len(term.shape) == len(getattr(value.type, "shape", ())) else None)
    if written == term.type:
        return term
    require(term.kind == "tensor" and (getattr(written, "kind", ""), written.dtype) == ("tensor", term.dtype))
    cast = shapes.cast(term, written.shape)
    require_defined(cast)
    return cast
