"""Constants, scalar arithmetic, and a structured op's body on scalars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, signless
from eqsat_tensor.mlir import tree
from eqsat_tensor.mlir.affine import projection
from eqsat_tensor.mlir.codecs import FLOAT_PREDICATES, INTEGER_PREDICATES
from eqsat_tensor.mlir.export import indexes
from eqsat_tensor.mlir.export.emitter import Emitter, attributes_of, emits, shaped_type, spelled
from eqsat_tensor.mlir.export.lookups import read_element
from eqsat_tensor.mlir.literals import NARROW
from eqsat_tensor.mlir.tree import UNIT, AffineMap, Attribute, Raw, ShapedType, Value
from eqsat_tensor.ops.body import ELEMENT, POSITION, Body
from eqsat_tensor.ops.leaves import CONSTANT, INDEX_VALUE, INPUT, TRUTH
from eqsat_tensor.ops.lookups import LOOKUP
from eqsat_tensor.ops.scalar_functions import FUNCTIONS
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.structured import Structured

RELAXED = "eqsat.relaxed"
_SUM = AffineMap(1, 1, (("+", "d0", "s0"),))
_PREDICATES = {"cmpi": INTEGER_PREDICATES, "cmpf": FLOAT_PREDICATES}


@emits(INPUT)
def _input(out: Emitter, term: Term) -> Value:
    raise UnsupportedError(f"{term.attrs.name!r} is used, but is not among the program's inputs")


def _extension(out: Emitter, narrow: Value, signed: bool) -> Value:
    """Weights that were read from fewer bits than 8 stay that small in the file."""
    of = replace(shaped_type(narrow), element="i8")
    name, same = "arith.extsi" if signed else "arith.extui", projection(len(of.shape), range(len(of.shape)))
    if of.kind == "vector":
        return out.glue(name, of, narrow)
    target = out.glue("tensor.empty", of, [])
    with out.region([Value(shaped_type(narrow).element, "in"), Value("i8", "out")]) as body:
        out.operation("linalg.yield", [out.glue(name, "i8", body.arguments[0])])
    traits = {"indexing_maps": (same, same), "iterator_types": ("parallel",) * len(of.shape)}
    return out.add("linalg.generic", of, [narrow], [target], regions=[body], **traits)


def constant(out: Emitter, term: Term, of: tree.MlirType) -> Value:
    array, of = term.attrs.value.array, signless(of) if isinstance(of, str) else of
    if of == "index":
        return indexes.size(out, int(array))
    text = out.spellings.get(term)
    if isinstance(written := getattr(text, "type", None), ShapedType) and written.element in NARROW:
        return _extension(out, out.constant(array, written, term.attrs.value, text), signed=bool(array.min() < 0))
    value = out.constant(array, of, term.attrs.value, text)
    if of == spelled(term.single):
        out.tag(term, value)
    return value


@emits(CONSTANT)
def _constant(out: Emitter, term: Term) -> Value:
    of = spelled(term.single)
    if isinstance(of, ShapedType) and None in of.shape:
        return out.add("tensor.splat", of, constant(out, term, of.element), indexes.mixed(out, term.shape)[0])
    return constant(out, term, of)


@emits(INDEX_VALUE)
def _index(out: Emitter, term: Term) -> Value:
    return indexes.size(out, term.attrs.value)


@emits(TRUTH)
def _truth(out: Emitter, term: Term) -> Value:
    return indexes.condition(out, term.attrs.value)


def relaxed(body: Body) -> dict[str, Attribute]:
    return {RELAXED: UNIT} if body.relaxed else {}


def fast_math(attrs: Structured, step: Term) -> dict[str, Attribute]:
    """Only what a relaxed body allows: reordering its reduction, and fusing a product into its own accumulator."""
    if not attrs.body.relaxed or step.dtype not in FLOAT_BITS:
        return {}
    fused = attrs.body.multiply_adds
    reordered = bool(attrs.maps.reductions and attrs.body.combiners) and step in attrs.body.results
    flags = ["reassoc"] * reordered + ["contract"] * (step in fused or step in fused.values())
    return {"fastmath": Raw(f"#arith.fastmath<{','.join(flags)}>")} if flags else {}


def arithmetic(out: Emitter, step: Term, operands: Sequence[Value], flags: dict[str, Attribute]) -> Value:
    """One `arith` or `math` op, on scalars or lane by lane."""
    name, like = step.attrs.name, operands[-1].type
    attributes = flags | attributes_of(step.notes)
    if name in _PREDICATES:
        attributes["predicate"] = _PREDICATES[name].index(step.attrs.option)

    def typed(dtype: str) -> tree.MlirType:
        return replace(like, element=dtype) if isinstance(like, ShapedType) else dtype

    source, result = signless(step.args[-1].dtype), signless(step.dtype)
    if FUNCTIONS[name].result not in ("same", "bool"):
        if name.startswith("index_cast") and "index" not in (source, result):
            operands = [out.glue(f"arith.{name}", typed("index"), *operands)]
        elif source == result and (name != "bitcast" or step.dtype != step.args[0].dtype):
            return operands[0]
        elif not name.startswith("index_cast") and "index" in (source, result):
            # Only the index casts take an index, so it passes through i64.
            value = out.glue("arith.index_cast", typed("i64"), *operands) if source == "index" else operands[0]
            value = out.add(f"arith.{name}", typed("i64" if result == "index" else result), value, **attributes)
            return out.glue("arith.index_cast", typed("index"), value) if result == "index" else value
    of = typed(result) if name != "select" else like
    return out.add(f"{FUNCTIONS[name].dialect}.{name}", of, *operands, **attributes)


@emits(ARITH)
def _arith(out: Emitter, term: Term) -> Value:
    return arithmetic(out, term, [out.value(arg) for arg in term.args], {})


def unknown_step(step: Term) -> UnsupportedError:
    return UnsupportedError(f"{step.op} has no MLIR form: it belongs in a rule")


def scalar_body(
    out: Emitter,
    attrs: Structured,
    elements: Callable[[int], Value],
    counters: Callable[[int], Value],
    inside: Callable[[Term], Sequence[bool]],
) -> list[Value]:
    """`inside` says of each index of a lookup whether it is known to be in range."""
    values: dict[Term, Value] = {}
    for step in attrs.body.steps:
        if step.op is ELEMENT:
            values[step] = elements(step.attrs.operand)
        elif step.op is POSITION:
            counter, origin = counters(step.attrs.loop), attrs.origin[step.attrs.loop]
            if origin != 0:
                counter = out.glue("affine.apply", "index", [counter, indexes.size(out, origin)], map=_SUM)
            values[step] = counter
        elif step.op is CONSTANT:
            values[step] = constant(out, step, step.dtype)
        elif step.op is ARITH:
            values[step] = arithmetic(out, step, [values[arg] for arg in step.args], fast_math(attrs, step))
        elif step.op is LOOKUP:
            table, *indices = (values[arg] for arg in step.args)
            values[step] = read_element(out, step, table, indices, inside(step))
        else:
            raise unknown_step(step)
    return [values[result] for result in attrs.body.results]
