"""Refusing ops that every release of MLIR refuses. Undefined behaviour is not invalid, and passes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

from eqsat_tensor.mlir import limits, named
from eqsat_tensor.mlir.codecs import is_integer_list
from eqsat_tensor.mlir.control_forms import FUNCTIONS, types_of
from eqsat_tensor.mlir.region_parser import differ
from eqsat_tensor.mlir.scanner import Invalid, PastLimit
from eqsat_tensor.mlir.spelling import symbol_text
from eqsat_tensor.mlir.tree import (
    DYNAMIC,
    AffineExpr,
    AffineMap,
    Attribute,
    BasicBlock,
    Dense,
    FunctionType,
    Ints,
    MlirType,
    Number,
    Operation,
    ShapedType,
    Value,
    element_type,
)

Shape = Sequence[int | None]
_INTEGER = re.compile(r"index|[su]?i[0-9]+")
_ON_FLOATS = re.compile(r"arith\.(?!.*itofp)(\w+f|fpto.i)|math\.(?!absi|ct|ipowi)\w+")
_TERMINATORS = {*FUNCTIONS.values(), "scf.yield", "linalg.yield", "tensor.yield", "vector.yield", "affine.yield"}


def verify(function: Operation) -> None:
    for op in function.walk():
        for result in op.results:
            of = result.type
            if (
                isinstance(of, ShapedType)
                and of.kind == "vector"
                and math.prod(filter(None, of.shape)) > limits.VECTOR_LANES
            ):
                raise PastLimit(op.start, f"{of} has more than the limit of {limits.VECTOR_LANES} lanes")
        for block in (block for region in op.regions for block in region):
            for early in block.operations[:-1]:
                if early.name in _TERMINATORS:
                    _refuse(early, "must be the last op of its block")
        if op.segments is None:
            continue
        if op.name.startswith(("arith.", "math.")):
            _arithmetic(op)
        elif op.name in named.STRUCTURED or op.name == "vector.contract":
            _structured(op)
        elif op.name in _CHECKS:
            _CHECKS[op.name](op)


def verify_calls(functions: Sequence[Operation], names: Collection[str]) -> None:
    """`names` are those of all the file's functions, the unreadable ones too."""
    signatures: dict[str, list[Attribute]] = {symbol_text(name): [] for name in names}
    for function in functions:
        signatures[symbol_text(str(function.attributes.get("sym_name", "")))].append(
            function.attributes.get("function_type", "")
        )
    for call in (op for function in functions for op in function.walk() if op.name == "func.call" and op.segments):
        symbol = getattr(call.attributes["callee"], "text", "")
        if symbol not in signatures:
            _refuse(call, f"calls {symbol}, which is not a function of this file")
        if (
            len(names) == len(functions)
            and len(found := signatures[symbol]) == 1
            and isinstance(found[0], FunctionType)
        ):
            wanted, given = (*found[0].inputs, *found[0].results), types_of([*call.operands, *call.results])
            if (len(found[0].inputs), len(wanted)) != (len(call.operands), len(given)) or any(
                map(differ, wanted, given)
            ):
                _refuse(call, f"does not fit the type of {symbol}, which is {found[0]}")


def _refuse(op: Operation, problem: str, hint: str | None = None) -> NoReturn:
    raise Invalid(op.start, f"'{op.name}' {problem}", hint)


def _listed(types: Sequence[MlirType]) -> str:
    return ", ".join(map(str, types)) or "nothing"


def static(op: Operation, key: str) -> tuple[int, ...]:
    """An attribute that lists integers, in either spelling; empty if it is absent."""
    listed: Any = op.attributes.get(key, ())
    if not isinstance(listed, Ints) and not is_integer_list(listed):
        _refuse(op, f"needs '{key}' to be a list of integers")
    return listed.values if isinstance(listed, Ints) else tuple(listed)


def _sizes(op: Operation, key: str) -> list[int | None]:
    return [None if size == DYNAMIC else size for size in static(op, key)]


def _shaped(op: Operation, value: Value) -> ShapedType:
    if not isinstance(value.type, ShapedType):
        _refuse(op, f"needs a ranked type, but got {value.type}")
    return value.type


def _agree(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and all(a == b or a is None or b is None for a, b in zip(first, second))


def _expect_shape(op: Operation, value: Value, shape: Shape, like: ShapedType) -> None:
    found = _shaped(op, value)
    if not _agree(found.shape, shape) or differ(found.element, like.element):
        _refuse(op, f"should have the type {ShapedType(found.kind, tuple(shape), like.element)} where it has {found}")


def _yields(owner: Operation, block: BasicBlock, terminator: str, types: Sequence[MlirType]) -> None:
    last = block.operations[-1] if block.operations else None
    if last is None or last.name != terminator:
        _refuse(owner, f"needs its body to end with '{terminator}'")
    if len(last.operands) != len(types) or any(map(differ, types_of(last.operands), types)):
        given = f"gives {_listed(types_of(last.operands))}, but '{owner.name}' needs {_listed(types)}"
        raise Invalid(last.start if last.start >= 0 else owner.start, f"'{last.name}' {given}")


def _one_block(op: Operation, arguments: Sequence[MlirType]) -> BasicBlock:
    if len(op.regions) != 1 or len(op.regions[0]) != 1:
        _refuse(op, "needs a body of one block")
    given = types_of(op.body.arguments)
    if len(given) != len(arguments) or any(map(differ, given, arguments)):
        _refuse(op, f"needs a body that takes {_listed(arguments)}, but this one takes {_listed(given)}")
    return op.body


def _function(op: Operation) -> None:
    signature = op.attributes["function_type"]
    assert isinstance(signature, FunctionType)
    for block in op.regions[0]:
        last = block.operations[-1] if block.operations else None
        if last is None or last.segments is not None or last.name in _TERMINATORS:
            _yields(op, block, FUNCTIONS[op.name], signature.results)


def _control(op: Operation) -> None:
    if op.name == "scf.if" and op.results and not op.regions[1]:
        _refuse(op, "has results, so it needs an else branch")
    for region in filter(None, op.regions):
        if len(region) != 1:
            _refuse(op, "needs a body of one block")
        if op.name != "scf.forall":
            _yields(op, region[0], op.name.partition(".")[0] + ".yield", types_of(op.results))


def _arithmetic(op: Operation) -> None:
    value = op.attributes.get("value") if op.name == "arith.constant" else None
    if isinstance(value, Number | Dense) and isinstance(value, Dense) != isinstance(value.type, ShapedType):
        _refuse(op, f"cannot give this literal the type {value.type}", "a tensor or vector is written dense<...>")
    if not op.operands or op.name in ("arith.select", "arith.bitcast"):
        return
    source, result = op.operands[0].type, op.results[0].type
    element, on_floats = element_type(source), bool(_ON_FLOATS.fullmatch(op.name))
    if _INTEGER.fullmatch(str(element)) if on_floats else named.is_float(element):
        _refuse(op, f"works on {'floats' if on_floats else 'integers'}, but got {source}")
    shapes = [getattr(of, "shape", None) for of in (source, result)]
    if shapes[0] != shapes[1] and (shapes[0] is None or shapes[1] is None or not _agree(shapes[0], shapes[1])):
        _refuse(op, f"cannot turn {source} into {result}")


def _last_index(expression: AffineExpr, sizes: dict[AffineExpr, tuple[int, MlirType]]) -> int | None:
    """At the last point of the loops, for a sum of loops with positive factors."""
    if isinstance(expression, int):
        return expression if expression >= 0 else None
    if isinstance(expression, str):
        return sizes[expression][0] - 1 if expression in sizes and sizes[expression][0] else None
    left, right = _last_index(expression[1], sizes), _last_index(expression[2], sizes)
    if left is None or right is None or expression[0] not in "+*":
        return None
    return left + right if expression[0] == "+" else left * right


def _structured(op: Operation) -> None:
    try:
        maps, iterators = named.indexing(op)
        if op.name != "vector.contract" and not op.regions:
            named.body(op)
    except named.Malformed as error:
        _refuse(op, f"is malformed: {error.message}")
    except named.NoBody:
        return
    linalg = op.name != "vector.contract"
    shapes = [getattr(v.type, "shape", ()) if not linalg or named.rank_of(v) else () for v in op.operands]
    sizes: dict[AffineExpr, tuple[int, MlirType]] = {}
    for value, shape, affine_map in zip(op.operands, shapes, maps):
        if len(shape) != len(affine_map.results):
            _refuse(op, f"needs an operand of rank {len(affine_map.results)}, but got {value.type}")
        if affine_map.dims != len(iterators):
            _refuse(op, f"has {len(iterators)} loops, but a map with {affine_map.dims}")
        for size, result in zip(shape, affine_map.results):
            if isinstance(result, str) and size is not None:
                first, other = sizes.setdefault(result, (size, value.type))
                if first != size:
                    hint = (
                        "transpose the right operand if it is stored as N x K" if op.name.endswith("matmul") else None
                    )
                    _refuse(
                        op,
                        f"needs equal sizes along {result}, but {other} has {first} and {value.type} has {size}",
                        hint,
                    )
    for value, shape, affine_map in zip(op.operands, shapes, maps):
        for size, result in zip(shape, affine_map.results):
            if size and isinstance(result, tuple) and (last := _last_index(result, sizes) or 0) >= size:
                _refuse(op, f"reaches index {last} of an axis of size {size} in {value.type}")
    if linalg:
        outputs = op.groups()[1]
        tensors = [of for of in types_of(outputs) if str(of).startswith("tensor")]
        if len(tensors) != len(op.results) or any(map(differ, tensors, types_of(op.results))):
            _refuse(
                op, f"gives {_listed(tensors)}, as its outs say, but is written to give {_listed(types_of(op.results))}"
            )
        if op.regions:
            elements = [
                v.type if getattr(v.type, "kind", "") == "vector" else element_type(v.type) for v in op.operands
            ]
            _yields(op, _one_block(op, elements), "linalg.yield", elements[len(elements) - len(outputs) :])


def dropped_axes(sizes: Shape, shape: Shape) -> list[int] | None:
    """The axes of size 1 to leave out of `sizes` to get `shape`: the leading ones, where there is a choice."""
    rest, dropped = list(shape), []
    for axis in reversed(range(len(sizes))):
        if rest and rest[-1] == sizes[axis]:
            rest.pop()
        elif sizes[axis] == 1:
            dropped.append(axis)
        else:
            return None
    return None if rest else dropped[::-1]


def _slice(op: Operation) -> None:
    extracts = op.name == "tensor.extract_slice"
    part, whole = (_shaped(op, value) for value in ([*op.results, op.operands[0]] if extracts else op.operands[:2]))
    for key in ("offsets", "sizes", "strides"):
        if len(static(op, f"static_{key}")) != len(whole.shape):
            _refuse(op, f"needs {len(whole.shape)} {key} for {whole}")
    sizes = _sizes(op, "static_sizes")
    if dropped_axes(sizes, part.shape) is None or differ(part.element, whole.element):
        _refuse(op, f"has sizes that give {ShapedType('tensor', tuple(sizes), whole.element)}, which is not {part}")


def _dynamic_sizes(op: Operation) -> None:
    result, given = _shaped(op, op.results[0]), op.groups()[-1 if op.name == "tensor.splat" else 0]
    if result.shape.count(None) != len(given):
        _refuse(op, f"needs {result.shape.count(None)} sizes for {result}, but has {len(given)}")
    if op.regions:
        _yields(op, _one_block(op, ["index"] * len(result.shape)), "tensor.yield", [result.element])


def _indexed(op: Operation) -> None:
    at = int(op.name.endswith(("insert", "store", "write")))
    base, indices = _shaped(op, op.operands[at]), op.groups()[at + 1]
    if len(indices) != len(base.shape):
        _refuse(op, f"needs {len(base.shape)} indices for {base}, but has {len(indices)}")


def _transfer(op: Operation) -> None:
    _indexed(op)
    vector = _shaped(op, op.results[0] if op.name.endswith("read") else op.operands[0])
    order, flags = op.attributes.get("permutation_map"), op.attributes.get("in_bounds")
    if not isinstance(order, AffineMap) or order.dims != len(op.groups()[1 + op.name.endswith("write")]):
        _refuse(op, f"needs a permutation_map from its indices to the axes of {vector}")
    if not isinstance(flags, tuple) or len(flags) != len(order.results):
        _refuse(op, f"needs {len(order.results)} entries in its permutation_map and in in_bounds alike")


def _cast(op: Operation) -> None:
    source, result = op.operands[0].type, op.results[0].type
    if isinstance(source, ShapedType) and isinstance(result, ShapedType):
        _expect_shape(op, op.results[0], source.shape, source)


def _pad(op: Operation) -> None:
    source, low, high = _shaped(op, op.operands[0]), _sizes(op, "static_low"), _sizes(op, "static_high")
    if not len(low) == len(high) == len(source.shape):
        _refuse(op, f"needs {len(source.shape)} low and high amounts for {source}")
    shape = [None if None in sizes else sum(filter(None, sizes)) for sizes in zip(low, source.shape, high)]
    _expect_shape(op, op.results[0], shape, source)
    _yields(op, _one_block(op, ["index"] * len(shape)), "tensor.yield", [source.element])


def _regroup(op: Operation) -> None:
    low, high = (op.operands[0], op.results[0]) if "expand" in op.name else (op.results[0], op.operands[0])
    groups: Any = op.attributes["reassociation"]
    wide = _shaped(op, high)
    if groups and [axis for group in groups for axis in group] != list(range(len(wide.shape))):
        _refuse(op, f"needs groups that list the axes of {wide} in order")
    parts = [[wide.shape[axis] for axis in group] for group in groups]
    _expect_shape(op, low, [None if None in part else math.prod(size or 0 for size in part) for part in parts], wide)
    if "expand" in op.name and len(static(op, "static_output_shape")) != len(wide.shape):
        _refuse(op, f"needs {len(wide.shape)} sizes in its output_shape")


def _concat(op: Operation) -> None:
    axis, parts = op.attributes["dim"], [_shaped(op, value) for value in op.operands]
    if not isinstance(axis, int) or not parts or not all(0 <= axis < len(part.shape) for part in parts):
        _refuse(op, f"cannot join {_listed(parts)} along axis {axis}")
    sizes = [part.shape[axis] for part in parts]
    total = None if None in sizes else sum(filter(None, sizes))
    for part in parts:
        _expect_shape(op, op.results[0], [*part.shape[:axis], total, *part.shape[axis + 1 :]], part)


def _packing(op: Operation) -> None:
    plain, packed = (_shaped(op, value) for value in op.operands[:2][:: -1 if "unpack" in op.name else 1])
    axes, tiles = static(op, "inner_dims_pos"), _sizes(op, "static_inner_tiles")
    order = static(op, "outer_dims_perm") or tuple(range(len(plain.shape)))
    if sorted(order) != list(range(len(plain.shape))) or not len(set(axes) & set(order)) == len(axes) == len(tiles):
        _refuse(op, f"has tiles or a permutation that do not fit {plain}")
    if len(packed.shape) != len(order) + len(axes) or not _agree(packed.shape[len(order) :], tiles) or 0 in tiles:
        _refuse(op, f"has tiles that do not lead from {plain} to {packed}")
    for axis, outer in zip(order, packed.shape):
        size, tile = plain.shape[axis], dict(zip(axes, tiles)).get(axis, 1)
        if size is not None and tile is not None and outer is not None and outer * tile < size:
            _refuse(op, f"needs {plain} to fit in {packed}")


def _transpose(op: Operation) -> None:
    source, order = _shaped(op, op.operands[0]), static(op, "permutation")
    if sorted(order) != list(range(len(source.shape))):
        _refuse(op, f"needs a permutation of the axes of {source}")
    _expect_shape(op, op.results[0], [source.shape[axis] for axis in order], source)


def _shape_cast(op: Operation) -> None:
    source, result = _shaped(op, op.operands[0]), _shaped(op, op.results[0])
    if math.prod(filter(None, source.shape)) != math.prod(filter(None, result.shape)):
        _refuse(op, f"cannot turn {source} into {result}")


def _affine(op: Operation) -> None:
    count = len(getattr(op.attributes["map"], "results", ()))
    if not count or (count > 1 and op.name == "affine.apply"):
        _refuse(op, f"cannot take a map with {count} results")


_CHECKS: dict[str, Callable[[Operation], None]] = {
    name: check
    for names, check in (
        (" ".join(FUNCTIONS), _function),
        ("scf.for scf.if scf.forall affine.for", _control),
        ("tensor.extract_slice tensor.insert_slice tensor.parallel_insert_slice", _slice),
        ("tensor.empty tensor.generate tensor.splat memref.alloc memref.alloca", _dynamic_sizes),
        ("tensor.extract tensor.insert memref.load memref.store vector.load vector.store", _indexed),
        ("vector.transfer_read vector.transfer_write", _transfer),
        ("tensor.cast", _cast),
        ("tensor.pad", _pad),
        ("tensor.expand_shape tensor.collapse_shape memref.expand_shape memref.collapse_shape", _regroup),
        ("tensor.concat", _concat),
        ("linalg.pack linalg.unpack", _packing),
        ("vector.transpose", _transpose),
        ("vector.shape_cast", _shape_cast),
        ("affine.apply affine.min affine.max", _affine),
    )
    for name in names.split()
}
