"""The custom form of every op that can be read without an outside tool. `formats.py` explains the notation."""

from __future__ import annotations

import re
from dataclasses import replace

from eqsat_tensor.mlir import affine_forms, control_forms, linalg_forms
from eqsat_tensor.mlir.affine import projection
from eqsat_tensor.mlir.attributes import AttributeParser
from eqsat_tensor.mlir.formats import Draft, Format, Syntax
from eqsat_tensor.mlir.scanner import Invalid, Scanner
from eqsat_tensor.mlir.tree import Attribute, MlirType, Operation, Raw, ShapedType, Value

SYNTAX: dict[str, Syntax] = {**affine_forms.SYNTAX, **control_forms.SYNTAX, **linalg_forms.SYNTAX}

_FAST = "(? fastmath#fastmath:fastmath?)"
_WRAP = "(? overflow#overflowFlags:overflow?)"
_EXACT = "(? #isExact:exact?)"
_WINDOW = "offsets*:index sizes*:index strides*:index"
_SLICE = "[{offsets/static_offsets}] [{sizes/static_sizes}] [{strides/static_strides}]"
_TILES = (
    "(? outer_dims_perm = #outer_dims_perm:ints?) inner_dims_pos = #inner_dims_pos:ints"
    " inner_tiles = [{inner_tiles/static_inner_tiles}] into $dest ATTRS : !source -> !dest"
)
_HINTS = "l1_hint l2_hint l3_hint layout"
_ADD = Raw("#vector.kind<add>")


def _define(dialect: str, names: str, syntax: Syntax) -> None:
    SYNTAX.update((f"{dialect}.{name}", syntax) for name in names.split())


def _uniform(arity: int, flags: str = "") -> Format:
    names = "abc"[:arity]
    operands = " ".join(f"{name}:=result" for name in names)
    return Format(operands, "result", f" {', '.join(f'${name}' for name in names)}{flags} ATTRS : !result")


def _conversion(flags: str = "", word: str = "to") -> Format:
    return Format("source", "result", f" $source{flags} ATTRS : !source {word} !result")


def _terminator() -> Format:
    return Format("values*", "", " ATTRS(? $values : !values?)")


def _constant_type(draft: Draft) -> None:
    value = draft.attributes["value"]
    of = "i1" if isinstance(value, bool) else "i64" if isinstance(value, int) else getattr(value, "type", None)
    if isinstance(value, Raw) and (sparse := re.fullmatch(r"sparse<.*> : (.*)", value.text)):
        of = AttributeParser(sparse[1]).type()
    if of:
        draft.types["result"] = [of]


class _Constant(Format):
    def fits(self, op: Operation) -> bool:
        draft = Draft(attributes=op.attributes)
        if "value" in op.attributes:
            _constant_type(draft)
        return draft.types.get("result") == [op.results[0].type] and not op.regions


class _Select(Format):
    """The condition's type is written only where it is not `i1`."""

    def named_values(self, op: Operation) -> dict[str, list[Value]]:
        values = super().named_values(op)
        return values | {"types": op.results if op.operands[0].type == "i1" else [op.operands[0], *op.results]}


def _select_types(draft: Draft) -> None:
    *condition, result = draft.types["types"]
    draft.types.update(condition=condition or ["i1"], result=[result])


def _updated_tensor(draft: Draft) -> None:
    base = draft.types["base"][0]
    draft.types["result"] = [base] if isinstance(base, ShapedType) and base.kind == "tensor" else []


def _transfer_defaults(op: Operation) -> dict[str, Attribute]:
    reads = op.name.endswith("read")
    base, vector = (op.operands[0].type, op.results[0].type) if reads else (op.operands[1].type, op.operands[0].type)
    if not isinstance(base, ShapedType) or not isinstance(vector, ShapedType):
        return {}
    rank, moved = (
        len(base.shape),
        len(vector.shape) - (len(base.element.shape) if isinstance(base.element, ShapedType) else 0),
    )
    defaults: dict[str, Attribute] = {"in_bounds": (False,) * moved}
    if 0 <= moved <= rank:
        defaults["permutation_map"] = projection(rank, range(rank - moved, rank))
    return defaults


def _outer_product_type(draft: Draft) -> None:
    left, right = draft.types["a"][0], draft.types["b"][0]
    if isinstance(left, ShapedType):
        if isinstance(right, ShapedType):
            scalable = left.scalable + tuple(axis + 1 for axis in right.scalable)
            left = replace(left, shape=left.shape + right.shape, scalable=scalable)
        draft.types["result"] = [left]


def _extracted_type(draft: Draft) -> None:
    source, position = draft.types["source"][0], getattr(draft.attributes["static_position"], "values", ())
    if "result" not in draft.types and isinstance(source, ShapedType):
        rest = source.shape[len(position) :]
        result: MlirType = replace(source, shape=rest) if rest else source.element
        draft.types["result"] = [result]


def _shuffled_type(draft: Draft) -> None:
    if isinstance(first := draft.types["a"][0], ShapedType):
        count = len(getattr(draft.attributes["mask"], "values", ()))
        draft.types["result"] = [replace(first, shape=(count, *first.shape[1:]))]


def _tensor_of_buffer(draft: Draft) -> None:
    if isinstance(buffer := draft.types["buffer"][0], ShapedType):
        draft.types.setdefault("tensor", [ShapedType("tensor", buffer.shape, buffer.element)])


# fmt: off
_define("arith", "constant", _Constant("", "result", " ATTRS #value:any", infer=_constant_type))
_define("arith", "addf subf mulf divf remf maximumf minimumf maxnumf minnumf", _uniform(2, _FAST))
_define("arith", "negf", _uniform(1, _FAST))
_define("arith", "addi subi muli shli", _uniform(2, _WRAP))
_define("arith", "divsi divui shrsi shrui", _uniform(2, _EXACT))
_define("arith", "remsi remui ceildivsi ceildivui floordivsi andi ori xori maxsi maxui minsi minui", _uniform(2))
_define("arith", "extsi extui sitofp uitofp fptosi fptoui index_cast index_castui bitcast", _conversion())
_define("arith", "extf", _conversion(_FAST))
_define("arith", "trunci", _conversion(_WRAP))
_define("arith", "truncf", _conversion("(? #roundingmode:rounding?)" + _FAST))
_define("arith", "cmpi", Format("a b:=a", "result:bool=a", " #predicate:cmpi, $a, $b ATTRS : !a"))
_define("arith", "cmpf", Format("a b:=a", "result:bool=a", f" #predicate:cmpf, $a, $b{_FAST} ATTRS : !a"))
_define("arith", "select", _Select(
    "condition a:=result b:=result", "result", " $condition, $a, $b ATTRS : !types", infer=_select_types))
_define("math", "absf ceil floor round roundeven trunc exp exp2 expm1 log log2 log10 log1p sqrt rsqrt cbrt erf erfc"
        " sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh", _uniform(1, _FAST))
_define("math", "absi ctlz cttz ctpop", _uniform(1))
_define("math", "powf atan2 copysign", _uniform(2, _FAST))
_define("math", "ipowi", _uniform(2))
_define("math", "fma", _uniform(3, _FAST))
_define("math", "fpowi", Format("a b", "result:=a", f" $a, $b{_FAST} ATTRS : !a, !b"))
_define("math", "isnan isinf isfinite isnormal", Format("a", "result:bool=a", f" $a{_FAST} ATTRS : !a"))
_define("index", "add sub mul divs divu ceildivs ceildivu floordivs rems remu maxs maxu mins minu shl shrs shru"
        " and or xor", Format("a:index b:index", "result:index", " $a, $b ATTRS"))
_define("index", "constant", Format("", "result:index", " ATTRS #value:index"))
_define("index", "casts castu", _conversion())
_define("ub", "poison", Format(
    "", "result", " ATTRS : !result", inherent="value", defaults=lambda op: {"value": Raw("#ub.poison")}))
_define("cf", "assert", Format("condition:i1", "", " $condition, #msg:string ATTRS"))
_define("builtin", "unrealized_conversion_cast", Format(
    "values*", "results*", "(? $values : !values?) to !results ATTRS"))

_define("func", "call", Format(
    "arguments*", "results*", " #callee:symbol($arguments) ATTRS : SIGNATURE",
    inherent="arg_attrs res_attrs no_inline"))
for _dialect, _name in (("func", "return"), ("gpu", "return"), ("util", "return"), ("scf", "yield"),
                        ("affine", "yield"), ("vector", "yield")):
    _define(_dialect, _name, _terminator())
_define("scf", "condition", Format("condition:i1 values*", "", "($condition) ATTRS(? $values : !values?)"))
_define("scf", "forall.in_parallel", control_forms.InParallel())

_define("tensor", "yield", Format("value", "", " $value ATTRS : !value"))
_define("tensor", "empty", Format("sizes*:index", "result", "($sizes) ATTRS : !result"))
_define("tensor", "cast bitcast", _conversion())
_define("tensor", "extract", Format(
    "source indices*:index", "result:element=source", " $source[$indices] ATTRS : !source"))
_define("tensor", "insert", Format(
    "value:element=dest dest indices*:index", "result:=dest", " $value into $dest[$indices] ATTRS : !dest"))
_define("tensor", "extract_slice", Format(
    f"source {_WINDOW}", "result", f" $source{_SLICE} ATTRS : !source to !result", segmented=True))
_define("tensor", "insert_slice", Format(
    f"source dest {_WINDOW}", "result:=dest", f" $source into $dest{_SLICE} ATTRS : !source into !dest",
    segmented=True))
_define("tensor", "parallel_insert_slice", Format(
    f"source dest {_WINDOW}", "", f" $source into $dest{_SLICE} ATTRS : !source into !dest", segmented=True))
_define("tensor", "pad", Format(
    "source low*:index high*:index", "result",
    " $source(? #nofold:nofold?) low[{low/static_low}] high[{high/static_high}] REGION ATTRS : !source to !result",
    segmented=True))
_define("tensor", "generate", Format("sizes*:index", "result", "(? $sizes?) REGION ATTRS : !result"))
_define("tensor", "concat", Format("sources*", "result", " dim(#dim:int) $sources ATTRS : SIGNATURE"))
_define("tensor", "splat", Format("value:element=result sizes*:index", "result", " $value(?[$sizes]?) ATTRS : !result"))
for _dialect in ("tensor", "memref"):
    _define(_dialect, "dim", Format("source axis:index", "result:index", " ATTRS $source, $axis : !source"))
    _define(_dialect, "rank", Format("source", "result:index", " $source ATTRS : !source"))
    _define(_dialect, "reshape", Format("source shape", "result", " $source($shape) ATTRS : SIGNATURE"))
    _define(_dialect, "collapse_shape", Format(
        "source", "result", " $source #reassociation:lists ATTRS : !source into !result"))
    _define(_dialect, "expand_shape", Format(
        "source sizes*:index", "result",
        " $source #reassociation:lists output_shape [{sizes/static_output_shape}] ATTRS : !source into !result",
        " $source #reassociation:lists ATTRS : !source into !result"))
for _dialect in ("tensor", "vector"):
    _define(_dialect, "from_elements", Format("values*:element=result", "result", " $values ATTRS : !result"))

_define("linalg", "yield", Format("values*", "", "(? $values?) ATTRS(? : !values?)"))
_define("linalg", "index", Format("", "result:index", " #dim:int ATTRS : index"))
_define("linalg", "pack", Format(
    "source dest padding? inner_tiles*:index", "result:=dest",
    f" $source(? padding_value($padding : !padding)?){_TILES}", segmented=True))
_define("linalg", "unpack", Format("source dest inner_tiles*:index", "result:=dest", f" $source{_TILES}"))
_define("linalg", "softmax", Format(
    "source dest", "result?",
    " ATTRS dimension(#dimension:int) ins($source : !source) outs($dest : !dest)(? -> !result?)"))

_define("affine", "linearize_index", Format(
    "indices*:index basis*:index", "result:index",
    "(? #disjoint:disjoint?) [$indices] by ({basis/static_basis}) ATTRS : index", segmented=True))
_define("affine", "delinearize_index", Format(
    "linear:index basis*:index", "results*", " $linear into ({basis/static_basis}) ATTRS : !results"))

_define("vector", "transfer_read", Format(
    "base indices*:index padding:element=base mask?", "result",
    " $base[$indices], $padding(?, $mask?) ATTRS : !base, !result",
    inherent="permutation_map in_bounds", segmented=True, defaults=_transfer_defaults))
_define("vector", "transfer_write", Format(
    "value base indices*:index mask?", "result?", " $value, $base[$indices](?, $mask?) ATTRS : !value, !base",
    inherent="permutation_map in_bounds", segmented=True, defaults=_transfer_defaults, infer=_updated_tensor))
_define("vector", "contract", linalg_forms.Contract())
_define("vector", "broadcast shape_cast bitcast type_cast", _conversion())
_define("vector", "fma", _uniform(3))
_define("vector", "transpose", Format("source", "result", " $source, #permutation:ints ATTRS : !source to !result"))
_define("vector", "reduction", Format(
    "source acc?:=result", "result", f" #kind:kind, $source(?, $acc?){_FAST} ATTRS : !source into !result"))
_define("vector", "multi_reduction", Format(
    "source acc:=result", "result", " #kind:kind, $source, $acc ATTRS #reduction_dims:ints : !source to !result"))
_define("vector", "outerproduct", Format(
    "a b acc?:=result", "result", " $a, $b(?, $acc?) ATTRS : !a, !b",
    inherent="kind", infer=_outer_product_type, defaults=lambda op: {"kind": _ADD}))
_define("vector", "extract", Format(
    "source position*:index", "result", " $source[{position/static_position}] ATTRS : !result from !source",
    " $source[{position/static_position}] ATTRS : !source", infer=_extracted_type))
_define("vector", "insert", Format(
    "value dest position*:index", "result:=dest",
    " $value, $dest[{position/static_position}] ATTRS : !value into !dest"))
_define("vector", "extract_strided_slice", Format(
    "source", "result", " $source ATTRS : !source to !result",
    inherent="offsets sizes strides"))
_define("vector", "insert_strided_slice", Format(
    "source dest", "result:=dest", " $source, $dest ATTRS : !source into !dest",
    inherent="offsets strides"))
_define("vector", "create_mask", Format("bounds*:index", "result", " $bounds ATTRS : !result"))
_define("vector", "constant_mask", Format("", "result", " #mask_dim_sizes:ints ATTRS : !result"))
_define("vector", "step", Format("", "result", " ATTRS : !result"))
_define("vector", "vscale", Format("", "result:index", " ATTRS"))
_define("vector", "shuffle", Format("a b", "result", " $a, $b #mask:ints ATTRS : !a, !b", infer=_shuffled_type))
_define("vector", "load", Format(
    "base indices*:index", "result", " $base[$indices] ATTRS : !base, !result", inherent="nontemporal alignment"))
_define("vector", "store", Format(
    "value base indices*:index", "", " $value, $base[$indices] ATTRS : !base, !value",
    inherent="nontemporal alignment"))
_define("vector", "maskedload expandload", Format(
    "base indices*:index mask other", "result",
    " $base[$indices], $mask, $other ATTRS : !base, !mask, !other into !result", inherent="alignment"))
_define("vector", "maskedstore compressstore", Format(
    "base indices*:index mask value", "", " $base[$indices], $mask, $value ATTRS : !base, !mask, !value",
    inherent="alignment"))
_define("vector", "gather", Format(
    "base indices*:index lanes mask other", "result",
    " $base[$indices] [$lanes], $mask, $other ATTRS : !base, !lanes, !mask, !other into !result", inherent="alignment"))
_define("vector", "scatter", Format(
    "base indices*:index lanes mask value", "result?",
    " $base[$indices] [$lanes], $mask, $value ATTRS : !base, !lanes, !mask, !value(? -> !result?)",
    inherent="alignment"))
_define("vector", "print", Format(
    "source?", "",
    "(? $source : !source?)(? str #stringLiteral:string?)(? punctuation #punctuation:punctuation?) ATTRS",
    defaults=lambda op: {"punctuation": Raw("#vector.punctuation<newline>")}))

_define("memref", "alloc alloca", Format(
    "sizes*:index symbols*:index", "result", "($sizes)(?[$symbols]?) ATTRS : !result",
    inherent="alignment", segmented=True))
_define("memref", "dealloc", Format("source", "", " $source ATTRS : !source"))
_define("memref", "cast memory_space_cast", _conversion())
_define("memref", "copy", Format("source dest", "", " $source, $dest ATTRS : !source to !dest"))
_define("memref", "load", Format(
    "base indices*:index", "result:element=base", " $base[$indices] ATTRS : !base", inherent="nontemporal alignment"))
_define("memref", "store", Format(
    "value:element=base base indices*:index", "", " $value, $base[$indices] ATTRS : !base",
    inherent="nontemporal alignment"))
_define("memref", "subview", Format(
    f"source {_WINDOW}", "result", f" $source{_SLICE} ATTRS : !source to !result", segmented=True))
_define("memref", "reinterpret_cast", Format(
    f"source {_WINDOW}", "result",
    " $source to offset: [{offsets/static_offsets}], sizes: [{sizes/static_sizes}],"
    " strides: [{strides/static_strides}] ATTRS : !source to !result", segmented=True))
_define("memref", "view", Format(
    "source shift:index sizes*:index", "result", " $source[$shift][$sizes] ATTRS : !source to !result"))
_define("memref", "get_global", Format("", "result", " #name:symbol : !result ATTRS"))
_define("memref", "extract_aligned_pointer_as_index", Format("source", "result", " $source : !source -> !result ATTRS"))
_define("memref", "extract_strided_metadata", Format("source", "results*", " $source : !source -> !results ATTRS"))
_define("bufferization", "alloc_tensor", Format(
    "sizes*:index copy?:=result hint?:index", "result",
    "($sizes)(? copy($copy)?)(? size_hint = $hint?) ATTRS : !result", inherent="memory_space", segmented=True))
_define("bufferization", "dealloc_tensor", Format("source", "", " $source ATTRS : !source"))
_define("bufferization", "to_tensor", Format(
    "buffer", "tensor", " $buffer(? #restrict:restrict?)(? #writable:writable?) ATTRS : !buffer to !tensor",
    " $buffer(? #restrict:restrict?)(? #writable:writable?) ATTRS : !buffer", infer=_tensor_of_buffer))
_define("bufferization", "to_buffer", Format(
    "tensor", "buffer", " $tensor(? #read_only:read_only?) ATTRS : !tensor to !buffer",
    " $tensor(? #read_only:read_only?) ATTRS : !buffer", infer=_tensor_of_buffer))
_define("bufferization", "materialize_in_destination", Format(
    "source dest", "result?", " $source in(? #restrict:restrict?)(? #writable:writable?) $dest ATTRS : SIGNATURE"))

_define("gpu", "block_id thread_id block_dim grid_dim global_id", Format(
    "", "result:index", " #dimension:axis(? upper_bound #upper_bound:index?) ATTRS"))
_define("gpu", "lane_id", Format("", "result:index", "(? upper_bound #upper_bound:index?) ATTRS"))
_define("gpu", "subgroup_id num_subgroups subgroup_size", Format(
    "", "result:index", "(? upper_bound #upper_bound:index?) ATTRS : index"))
_define("gpu", "barrier", Format("", "", " ATTRS"))

_define("xegpu", "create_nd_tdesc", Format(
    "source offsets*:index shape*:index strides*:index", "result",
    " $source(?[{offsets/const_offsets}]?)(?, shape : [{shape/const_shape}], strides : [{strides/const_strides}]?)"
    " ATTRS : !source -> !result",
    " $source(?[{offsets/const_offsets}]?), [{shape/const_shape}], [{strides/const_strides}]"
    " ATTRS : !source -> !result",
    segmented=True))
_define("xegpu", "update_nd_offset", Format(
    "block offsets*:index", "result:=block", " $block, [{offsets/const_offsets}] ATTRS : !block"))
_define("xegpu", "prefetch_nd", Format(
    "block offsets*:index", "", " $block(?[{offsets/const_offsets}]?) PROPS : !block", inherent=_HINTS))
_define("xegpu", "load_nd", Format(
    "block offsets*:index", "result", " $block(?[{offsets/const_offsets}]?) PROPS : !block -> !result",
    inherent=f"{_HINTS} packed transpose"))
_define("xegpu", "store_nd", Format(
    "value block offsets*:index", "", " $value, $block(?[{offsets/const_offsets}]?) PROPS : !value, !block",
    inherent=_HINTS))
_define("xegpu", "dpas", Format(
    "a b acc?", "result", " $a, $b(?, $acc?) ATTRS : !a, !b(?, !acc?) -> !result",
    inherent="layout_a layout_b layout_cd"))
_define("xegpu", "create_tdesc", Format("source lanes", "result", " $source, $lanes ATTRS : TYPES -> !result"))
_define("xegpu", "update_offset", Format("source lanes", "result:=source", " $source, $lanes ATTRS : TYPES"))
_define("xegpu", "prefetch", Format(
    "source lanes?", "", " $source(?[$lanes]?) PROPS : TYPES", inherent=f"{_HINTS} offset_align_byte"))
_define("xegpu", "load", Format(
    "source lanes? mask", "result", " $source(?[$lanes]?), $mask PROPS : TYPES -> !result",
    inherent=f"{_HINTS} chunk_size"))
_define("xegpu", "store", Format(
    "value dest lanes? mask", "", " $value, $dest(?[$lanes]?), $mask PROPS : TYPES", inherent=f"{_HINTS} chunk_size"))

# Ops that MLIR 22 no longer has; `modernize.py` turns them into its own.
_define("linalg", "init_tensor", Format("sizes*:index", "result", " [{sizes/static_sizes}] ATTRS : !result"))
_define("vector", "splat", Format("value:element=result", "result", " $value ATTRS : !result"))
_define("vector", "extractelement", Format(
    "source position?", "result:element=source", " $source[(?$position : !position?)] ATTRS : !source"))
_define("vector", "insertelement", Format(
    "value:element=dest dest position?", "result:=dest", " $value, $dest[(?$position : !position?)] ATTRS : !dest"))
# fmt: on

_RENAMED = {
    "func": "func.func",
    "builtin.func": "func.func",
    "module": "builtin.module",
    "br": "cf.br",
    "cond_br": "cf.cond_br",
    "linalg.pad_tensor": "tensor.pad",
    "linalg.tensor_expand_shape": "tensor.expand_shape",
    "linalg.tensor_collapse_shape": "tensor.collapse_shape",
    "tensor.pack": "linalg.pack",
    "tensor.unpack": "linalg.unpack",
    "subtensor": "tensor.extract_slice",
    "subtensor_insert": "tensor.insert_slice",
    "arith.maxf": "arith.maximumf",
    "arith.minf": "arith.minimumf",
    "maxf": "arith.maximumf",
    "minf": "arith.minimumf",
    "math.abs": "math.absf",
    "splat": "vector.splat",
    "bufferization.to_memref": "bufferization.to_buffer",
    "scf.foreach_thread": "scf.forall",
    "scf.foreach_thread.perform_concurrently": "scf.forall.in_parallel",
    "scf.foreach_thread.parallel_insert_slice": "tensor.parallel_insert_slice",
    "call_indirect": "func.call_indirect",
}
_HEIRS_OF_STD = ("func", "arith", "math", "memref", "cf", "builtin")
_OPEN_ENDED = ("vector", "memref", "bufferization", "affine")
_KEYWORD = re.compile(r"(?!(?:loc|return|call)\b)[a-z_]+\b[^.<]")
_LATER_FLAG = re.compile(r"(?:nneg|exact|to_nearest_even|to_nearest_away|downward|upward|toward_zero)\b")


def current_name(written: str) -> str:
    """MLIR 22's name for an op that was renamed, or that stood in the old `std` dialect."""
    bare = written.removeprefix("std.")
    if bare in _RENAMED or "." in bare:
        return _RENAMED.get(bare, written)
    return next((f"{dialect}.{bare}" for dialect in _HEIRS_OF_STD if f"{dialect}.{bare}" in SYNTAX), written)


def is_settled(name: str, failure: Invalid, scanner: Scanner) -> bool:
    """Whether a failure to read `name` is the file's fault, rather than a spelling from some other release."""
    if not failure.message.startswith("expected") or "file ends" in failure.message:
        return True
    dialect = name.partition(".")[0]
    if dialect in ("xegpu", "gpu", "util"):
        return False
    if dialect == "arith":
        return not _LATER_FLAG.match(scanner.text, failure.position)
    at_keyword = _KEYWORD.match(scanner.text, failure.position)
    return not (at_keyword and dialect in _OPEN_ENDED and not failure.message.startswith("expected a"))


def has_tail(name: str, scanner: Scanner) -> bool:
    """Whether a keyword follows on the op's own line, as a clause from some other release would."""
    on_its_line = scanner.text.find("\n", scanner.previous, scanner.position) < 0
    return (
        on_its_line
        and name.startswith(("gpu", "xegpu", *_OPEN_ENDED))
        and bool(_KEYWORD.match(scanner.text, scanner.position))
    )
