"""Functions, blocks, loops and branches; and every op that no handler takes, as an `opaque` term."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from eqsat_tensor.builders.pointwise import astype
from eqsat_tensor.errors import ShapeError, UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import ROOT, Range, current_scope, inside
from eqsat_tensor.ir.term import Term, make, with_notes
from eqsat_tensor.mlir import literals, named, unsigned
from eqsat_tensor.mlir.control_forms import FORALL_BOUNDS, FUNCTIONS
from eqsat_tensor.mlir.export.facts import declared_sizes
from eqsat_tensor.mlir.lift import blocks, structured, tensors, vectors
from eqsat_tensor.mlir.lift.context import (
    HANDLERS,
    Context,
    NeedsState,
    NotModelled,
    is_defined,
    is_plain,
    lifts,
    notes_of,
    require,
    term_type,
)
from eqsat_tensor.mlir.lift.meanings import Callees, meaning, result_sizes
from eqsat_tensor.mlir.outline import FunctionSpan, Outline
from eqsat_tensor.mlir.payload import Signature, Unmodelled
from eqsat_tensor.mlir.provenance import Reading
from eqsat_tensor.mlir.scanner import Invalid, Unreadable, watch
from eqsat_tensor.mlir.tree import Attribute, BasicBlock, Operation, Resource, ShapedType, Value
from eqsat_tensor.ops import control, leaves, memory, shapes, slices
from eqsat_tensor.ops.scalars import convert
from eqsat_tensor.programs.program import Program, size_bindings

HANDLER_MODULES = (structured, tensors, vectors)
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
_RESOURCE_ALIGNMENT_DIGITS = 8


def lift_function(
    span: FunctionSpan, text: str, found: Outline, spellings: dict[Term, Attribute], callees: Callees, deadline: float
) -> Program:
    op = span.op
    assert op is not None
    if op.segments is None or op.name not in FUNCTIONS:
        raise Unreadable(op.start, f"this form of '{op.name}' is not known")
    if len(op.regions[0]) > 1 or op.body.operations[-1].name != FUNCTIONS[op.name]:
        last = op.body.operations[-1]
        raise Unreadable(last.start, f"'{last.name}' leaves the function's first block; only scf control flow is read")

    def resource(attribute: Resource) -> Any:
        places = found.resources.get(attribute.key.strip('"'), [])
        start, end = next((place for place in places if place[0] > span.start), (0, 0))
        of = attribute.type
        known = isinstance(of, ShapedType) and of.element in literals.DTYPES and text.startswith("0x", start, end)
        if not known or not isinstance(of, ShapedType):
            return None
        try:
            return literals.from_bytes(literals.from_hex(text, start + 2 + _RESOURCE_ALIGNMENT_DIGITS, end), of, start)
        except Invalid:  # MLIR does not check a blob against its uses either
            return None

    context = Context(resource, spellings, partial(callees.find, span), deadline, state=memory.INITIAL_STATE)
    written: Any = op.attributes["function_type"]
    dtypes = [term_type(value.type).dtype for value in op.body.arguments]
    with inside(ROOT):
        inputs = _inputs(op)
        as_written = [astype(term, dtype) if term.dtype != dtype else term for term, dtype in zip(inputs, dtypes)]
        results = lift_block(context, op.body, as_written)
        marks = unsigned.marked(op, "res_attrs", written.results)
        results = [astype(term, dtype) if dtype else term for term, dtype in zip(results, marks)]
    state = None if context.state is memory.INITIAL_STATE else context.state
    program = Program(span.name, tuple(inputs), tuple(results), state)
    header = replace(op, regions=[[BasicBlock(op.body.arguments, [replace(op.body.operations[-1], operands=[])])]])
    reading = Reading(program.roots, context.tags, frozenset(inner.name for inner in op.walk()))
    program = callees.programs[id(span)] = replace(program, signature=Signature(header, written, reading))
    return program


def _inputs(op: Operation) -> list[Term]:
    declared = declared_sizes(op)
    symbols = {atom.key for sizes in declared for size in sizes or () for atom in ix.leaves(size)}
    names: set[str] = set()

    def fresh(wish: str, taken: set[str]) -> str:
        while wish in taken:
            wish += "_"
        taken.add(wish)
        return wish

    inputs, marks = [], unsigned.marked(op, "arg_attrs", [value.type for value in op.body.arguments])
    for number, (value, sizes) in enumerate(zip(op.body.arguments, declared)):
        name = fresh(value.name or f"arg{number}", names)
        if value.type == "index":
            atom = getattr(sizes[0], "atom", None) if sizes else None
            is_symbol = sizes and atom is not None and atom.kind == "symbol"
            inputs.append(
                leaves.index_value(sizes[0] if sizes and is_symbol else ix.symbol(fresh(name, symbols), None))
            )
        else:
            written = enumerate(getattr(value.type, "shape", ()))
            shape = sizes or [ix.symbol(fresh(f"{name}_{axis}", symbols)) if n is None else n for axis, n in written]
            type_ = term_type(value.type, shape)
            inputs.append(leaves.input_(name, type_._replace(dtype=marks[number] or type_.dtype)))
    bound = size_bindings(inputs)
    if any(atom not in bound for term in inputs for size in term.shape for atom in ix.leaves(size)):
        raise Invalid(op.start, "the arguments do not give the value of every size in 'eqsat.sizes'")
    return inputs


def lift_block(context: Context, block: BasicBlock, arguments: Sequence[Term]) -> list[Term]:
    """The terms of what the block's terminator gives."""
    context.terms.update(zip(block.arguments, arguments))
    for op in block.operations[:-1]:
        watch(context.deadline, op.start)
        state = context.state
        try:
            results = _modelled(context, op)
        except (NotModelled, ShapeError, UnsupportedError):
            # The op is valid MLIR, so a type error means constants that make it undefined, or a type that we lack.
            context.state = state
            results = _opaque(context, op)
        context.terms.update(zip(op.results, results))
    return context.operands(block.operations[-1])


def _modelled(context: Context, op: Operation) -> list[Term]:
    handler = HANDLERS.get(op.name)
    if handler is None or op.segments is None:
        raise NotModelled
    if not op.name.startswith(("scf.", "xegpu.")):
        require(all(is_plain(value.type) for value in (*op.operands, *op.results)))
    lifted = handler(context, op)
    if isinstance(lifted, Term):
        require(is_defined(lifted))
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
    require(is_defined(cast))
    return cast


def _opaque(context: Context, op: Operation) -> list[Term]:
    state = context.current_state()
    payload = Unmodelled(op, meaning(op, context.callee))
    operands = [context.terms[value] for value in (*op.operands, *payload.captures)]
    results = list(map(term_type, (value.type for value in op.results), result_sizes(context, op)))
    context.state, *values = control.unbundle(memory.opaque(state, payload, operands, results))
    return values


def _threading(context: Context, op: Operation, build: Callable[[list[Term]], Term]) -> list[Term]:
    """The results of `build([])` if the op's regions are pure, and else of `build([state])`."""
    outer = context.state
    if op not in context.effectful:
        context.state = None
        try:
            return control.unbundle(build([]))
        except NeedsState:
            context.effectful.add(op)
        finally:
            context.state = outer
    context.state, *results = control.unbundle(build([context.current_state()]))
    return results


def _loop(
    context: Context,
    op: Operation,
    ranges: Sequence[Range],
    initial: list[Term],
    body: Callable[[list[Term]], list[Term]],
) -> list[Term]:
    require(ranges and all(ix.bounds(step)[1] >= 1 for _, _, step in ranges))
    scope = current_scope().loop(tuple(ranges), op.name.removeprefix("scf."))

    def build(state: list[Term]) -> Term:
        start = control.bundle([*state, *initial])
        with inside(scope):
            carried = control.unbundle(control.carried(scope, start.type))
            context.state = carried.pop(0) if state else None
            variables = [convert(leaves.index_value(v), str(op.body.arguments[0].type)) for v in scope.variables]
            results = body([*variables, *carried])
            require([result.type for result in results] == [value.type for value in initial])  # no shape may change
            result = control.bundle([*([context.current_state()] if state else []), *results])
        return make(control.LOOP, (start, result), control.Loop(scope, start.type), notes_of(op, ["mapping"]))

    return _threading(context, op, build)


@lifts("scf.for")
@blocks.with_moving_descriptors
def _for(context: Context, op: Operation) -> list[Term]:
    operands = context.operands(op)
    require("unsignedCmp" not in op.attributes and operands[0].dtype in ("index", "i8", "i16", "i32", "i64"))
    bounds = (
        int(x.attrs.value.array) if x.op is leaves.CONSTANT else leaves.as_size(convert(x, "index"))
        for x in operands[:3]
    )
    return _loop(context, op, [Range(*bounds)], operands[3:], lambda values: lift_block(context, op.body, values))


@lifts("scf.forall")
def _forall(context: Context, op: Operation) -> list[Term]:
    *dynamic, initial = op.groups()
    ranges = list(map(Range, *(context.mixed(op, key, values) for key, values in zip(FORALL_BOUNDS, dynamic))))

    def body(arguments: list[Term]) -> list[Term]:
        lift_block(context, op.body, arguments)
        shared = dict(zip(op.body.arguments[len(ranges) :], arguments[len(ranges) :]))
        closing = op.body.operations[-1]
        require(closing.segments is not None)
        for insert in closing.body.operations:
            require(insert.name == "tensor.parallel_insert_slice" and insert.segments and insert.operands[1] in shared)
            part, whole = insert.operands[:2]
            where = tensors.window_of(context, insert, part)
            inserted = slices.insert_slice(context.terms[part], shared[whole], where)
            shared[whole] = with_notes(inserted, dict(notes_of(insert)))
            require(is_defined(shared[whole]))
        return list(shared.values())

    return _loop(context, op, ranges, [context.terms[value] for value in initial], body)


@lifts("scf.if")
def _if(context: Context, op: Operation) -> list[Term]:
    def build(state: list[Term]) -> Term:
        def branch(number: int) -> Term:
            context.state = state[0] if state else None
            results = lift_block(context, op.regions[number][0], []) if op.regions[number] else []
            return control.bundle([*([context.current_state()] if state else []), *results])

        condition = leaves.as_condition(context.terms[op.operands[0]])
        return control.if_(condition, lambda: branch(0), lambda: branch(1), notes_of(op))

    return _threading(context, op, build)
