"""Bringing ops of other releases, and ops in generic form, to the one shape that the rest of the reader sees."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from eqsat_tensor.mlir import named
from eqsat_tensor.mlir.attributes import AttributeParser
from eqsat_tensor.mlir.dialects import SYNTAX, current_name
from eqsat_tensor.mlir.linalg_forms import plain_iterators
from eqsat_tensor.mlir.literals import integers
from eqsat_tensor.mlir.scanner import Invalid, Unreadable
from eqsat_tensor.mlir.tree import (
    DYNAMIC,
    AffineMap,
    Dense,
    Ints,
    Number,
    Operation,
    Raw,
    ShapedType,
    Value,
    element_type,
    make,
)

_OLD_KEYS = {"operand_segment_sizes": "operandSegmentSizes", "transp": "permutation"}
_ARRAYS = ("permutation", "reduction_dims", "mask_dim_sizes", "mask", "inner_dims_pos", "outer_dims_perm")
_OLD_KINDS = {"#vector.kind<maxf>": "#vector.kind<maxnumf>", "#vector.kind<minf>": "#vector.kind<minnumf>"}


def adopt_generic(op: Operation, parser: AttributeParser) -> None:
    """Give an op in generic form its operand groups, if its custom form can say all of it. Else leave it is."""
    name = op.name if op.name in SYNTAX else current_name(op.name)
    syntax = SYNTAX.get(name)
    if syntax is None or ("." not in op.name and op.name != "func"):
        return
    attributes = {_OLD_KEYS.get(key, key): attribute for key, attribute in op.attributes.items()}
    if name == "func.func" and "function_type" not in attributes and "type" in attributes:
        attributes["function_type"] = attributes.pop("type")
    if name == "gpu.func" and "kernel" in op.properties:
        attributes["gpu.kernel"] = attributes.pop("kernel")
    for key, attribute in attributes.items():
        listed = (
            key in syntax.inherent and (key.startswith("static_") or key in _ARRAYS) and isinstance(attribute, tuple)
        )
        if listed and isinstance(attribute, tuple) and (values := integers(attribute, len(attribute))) is not None:
            old_dynamic = -1 if key in ("static_sizes", "static_low", "static_high") else DYNAMIC
            attributes[key] = Ints(tuple(DYNAMIC if value == old_dynamic else value for value in values))
    outdated = name != op.name or attributes != op.attributes
    attributes.pop("linalg.memoized_indexing_maps", None)
    plain_iterators(attributes)
    given = attributes.pop("operandSegmentSizes", None)
    segments = given.values if isinstance(given, Ints) and syntax.segmented else syntax.split(len(op.operands))
    if isinstance(given, Dense) and syntax.segmented:
        segments = tuple(integers(given, len(syntax.operands)) or ())
    if syntax.admits(segments, op):
        adopted = replace(op, name=name, attributes=attributes, segments=segments)
        if name.endswith("expand_shape") and "static_output_shape" not in attributes and len(op.operands) == 1:
            outdated = True
        elif not syntax.fits(adopted):
            return
        op.name, op.attributes, op.segments = name, attributes, segments
        syntax.complete(op)
        parser.outdated |= outdated


def modernize(op: Operation, parser: AttributeParser) -> list[Operation]:
    """Ops of MLIR 22 that do the same; the last has the results."""
    rewrite = _REWRITES.get(op.name)
    ops = rewrite(op) if rewrite and op.segments is not None else None
    if ops is None:
        return [op]
    parser.outdated = True
    for new in ops:
        new.start, new.end, new.location = op.start, op.end, op.location
    return ops


def _instead(op: Operation, name: str, *groups: list[Value]) -> Operation:
    return make(name, *groups, results=[value.type for value in op.results], attributes=op.attributes)


def _init_tensor(op: Operation) -> list[Operation]:
    del op.attributes["static_sizes"]
    return [_instead(op, "tensor.empty", op.operands)]


def _splat(op: Operation) -> list[Operation]:
    if str(op.results[0].type).startswith("tensor"):
        return [_instead(op, "tensor.splat", op.operands, [])]
    return [_instead(op, "vector.broadcast", op.operands)]


def _element_access(op: Operation) -> list[Operation]:
    *others, position = op.groups()
    casts = [make("arith.index_cast", value, results=["index"]) for value in position if value.type != "index"]
    op.attributes["static_position"] = Ints((DYNAMIC,) * len(position))
    return [*casts, _instead(op, op.name.removesuffix("element"), *others, casts[0].results if casts else position)]


def _pad(op: Operation) -> list[Operation] | None:
    last = op.body.operations[-1] if op.regions[0] and op.body.operations else None
    if last is None or last.name != "linalg.yield" or len(last.operands) != 1:
        return None
    last.name, last.segments = "tensor.yield", (1,)
    return [op]


def _transfer(op: Operation) -> list[Operation] | None:
    """A transfer without axes once took `vector<1xT>`, with no map."""
    reads = op.name.endswith("read")
    vector, base = (op.results[0], op.operands[0]) if reads else op.operands[:2]
    if "permutation_map" in op.attributes or [getattr(v.type, "shape", None) for v in (vector, base)] != [(1,), ()]:
        return None
    if reads:
        op.attributes |= {"permutation_map": AffineMap(0, 0, (0,)), "in_bounds": (True,)}
        return [op]
    if op.groups()[3]:
        return None
    lane = make("vector.shape_cast", vector, results=[ShapedType("vector", (), element_type(vector.type))])
    op.operands[0] = lane.results[0]
    op.attributes |= {"permutation_map": AffineMap(0, 0, ()), "in_bounds": ()}
    return [lane, op]


def _map(op: Operation) -> list[Operation] | None:
    """The body gained an argument for the output."""
    if not op.regions or not op.regions[0] or len(op.body.arguments) != len(op.operands) - 1:
        return None
    op.body.arguments.append(Value(element_type(op.operands[-1].type), "init"))
    return [op]


def _dim(op: Operation) -> list[Operation] | None:
    """One op once served tensors and buffers."""
    return [_instead(op, "tensor.dim", *op.groups())] if str(op.operands[0].type).startswith("tensor") else None


def _combining_kind(op: Operation) -> list[Operation] | None:
    kind = op.attributes.get("kind")
    if not isinstance(kind, Raw) or kind.text not in _OLD_KINDS:
        return None
    op.attributes["kind"] = Raw(_OLD_KINDS[kind.text])
    return [op]


def _expand_shape(op: Operation) -> list[Operation] | None:
    """Without `output_shape`, each group had at most one dynamic size, which the source's size settled."""
    if "static_output_shape" in op.attributes:
        return None
    result, groups = op.results[0].type, op.attributes.get("reassociation")
    if not isinstance(result, ShapedType) or not isinstance(groups, tuple):
        raise Invalid(op.start, f"'{op.name}' needs a ranked result and a reassociation")
    ops: list[Operation] = []

    def add(name: str, *operands: Value, value: int | None = None) -> Value:
        attributes = {} if value is None else {"value": Number(str(value), "index")}
        ops.append(make(name, *operands, results=["index"], attributes=attributes))
        return ops[-1].results[0]

    sizes, start = [], 0
    for axis, group in enumerate(groups):
        shape = result.shape[start : (start := start + (len(group) if isinstance(group, tuple) else 0))]
        if shape.count(None) > 1:
            raise Invalid(op.start, "a group with several dynamic sizes needs 'output_shape'")
        if None in shape:
            whole = add(op.name.replace("expand_shape", "dim"), op.operands[0], add("arith.constant", value=axis))
            known = add("arith.constant", value=math.prod(size for size in shape if size is not None))
            sizes.append(add("arith.divsi", whole, known))
    if len(sizes) != result.shape.count(None):
        raise Invalid(op.start, f"the reassociation does not cover {result}")
    op.attributes["static_output_shape"] = Ints(tuple(DYNAMIC if size is None else size for size in result.shape))
    return [*ops, _instead(op, op.name, op.operands, sizes)]


def _retired_linalg(op: Operation) -> list[Operation]:
    heir, notation = named.RETIRED[op.name.removeprefix("linalg.")]
    if op.name.endswith("_unsigned"):
        op.attributes["cast"] = Raw("#linalg.type_fn<cast_unsigned>")
    elif notation:
        op.attributes["indexing_maps"] = named.subscript_maps(notation.split())
    else:
        _spell_out(op)
    op.name = f"linalg.{heir}"
    return [op]


def _elementwise(op: Operation) -> list[Operation] | None:
    if named.enum_word(op, "kind") not in named.LATER_UNARY:
        return None
    _spell_out(op)
    op.name = "linalg.generic"
    return [op]


def _spell_out(op: Operation) -> None:
    try:
        maps, iterators, body = named.generalize(op)
    except named.Malformed as error:
        raise Invalid(op.start, f"'{op.name}': {error.message}") from None
    except named.NoBody as error:
        raise Unreadable(op.start, f"'{op.name}': {error.message}") from None
    kept = {key: attribute for key, attribute in op.attributes.items() if key not in ("fun", "cast", "kind")}
    op.attributes, op.regions = kept | {"indexing_maps": maps, "iterator_types": iterators}, [[body]]


def _fill(op: Operation) -> list[Operation] | None:
    """The value was once cast to the output's element type."""
    if len(op.operands) != 2 or op.operands[0].type == element_type(op.operands[1].type):
        return None
    builder = named.BodyBuilder([], 0)
    try:
        op.operands[0] = builder.cast(op.operands[0], element_type(op.operands[1].type))
    except named.NoBody:
        return None
    op.regions = []
    return [*builder.block.operations, op]


_REWRITES: dict[str, Callable[[Operation], list[Operation] | None]] = {
    "linalg.init_tensor": _init_tensor,
    "linalg.map": _map,
    "linalg.elementwise": _elementwise,
    "linalg.fill": _fill,
    "vector.splat": _splat,
    "vector.extractelement": _element_access,
    "vector.insertelement": _element_access,
    "vector.transfer_read": _transfer,
    "vector.transfer_write": _transfer,
    "tensor.pad": _pad,
    "memref.dim": _dim,
    "tensor.expand_shape": _expand_shape,
    "memref.expand_shape": _expand_shape,
    **dict.fromkeys(
        ("vector.reduction", "vector.multi_reduction", "vector.contract", "vector.outerproduct"), _combining_kind
    ),
    **{f"linalg.{name}": _retired_linalg for name in named.RETIRED},
}
RETIRED = frozenset(("linalg.init_tensor", "vector.splat", "vector.extractelement", "vector.insertelement")).union(
    f"linalg.{name}" for name in named.RETIRED
)
"""The ops that are read only to be replaced."""
