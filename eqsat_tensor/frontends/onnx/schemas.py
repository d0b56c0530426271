"""What ONNX itself says of an operator: its operands, its attributes, and the function that may define it."""

from __future__ import annotations

import functools

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, helper
from onnx.defs import OpSchema

from eqsat_tensor.errors import ParseError, UnsupportedError
from eqsat_tensor.frontends.onnx.registry import OLDEST_OPSET
from eqsat_tensor.frontends.onnx.values import Edge, code_of, term_of


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def full_name(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node.domain) else str(node.op_type)


@functools.cache
def schema_of(op_type: str, domain: str, opset: int) -> OpSchema | None:
    newest = onnx.defs.onnx_opset_version()
    if not domain and opset < OLDEST_OPSET:
        raise UnsupportedError(f"opset {opset} is too old; onnx.version_converter can bring it up to {OLDEST_OPSET}")
    if not domain and opset > newest:
        raise UnsupportedError(f"opset {opset} is newer than the installed onnx, which ends at {newest}")
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None


def has_definition(schema: OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def check(node: NodeProto, attributes: dict[str, AttributeProto], schema: OpSchema) -> None:
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise ParseError(f"{node.op_type} cannot have {len(node.input)} inputs")
    if not schema.min_output <= len(node.output) <= schema.max_output:
        raise ParseError(f"{node.op_type} cannot have {len(node.output)} outputs")
    declared = schema.attributes
    for name, attribute in attributes.items():
        if name not in declared:
            raise ParseError(f"{node.op_type} has no attribute {name!r} in this opset")
        if attribute.type != (wanted := int(declared[name].type)):  # type: ignore[call-overload]
            raise ParseError(f"its attribute {name!r} must be of the type {AttributeProto.AttributeType.Name(wanted)}")
    if missing := [name for name, each in declared.items() if each.required and name not in attributes]:
        raise ParseError(f"it lacks the attribute {missing[0]!r}")


def check_inputs(inputs: list[Edge], schema: OpSchema) -> None:
    formal = schema.inputs
    for number, value in enumerate(inputs):
        declared = formal[min(number, len(formal) - 1)]
        if value is None and declared.option != OpSchema.FormalParameterOption.Optional:
            raise ParseError(f"it lacks its input {declared.name!r}")


def defaults(schema: OpSchema) -> dict[str, AttributeProto]:
    return {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}


def _type(value: Edge) -> TypeProto:
    if value is None or isinstance(value, list):
        return TypeProto()
    shape = term_of(value).shape
    return helper.make_tensor_type_proto(code_of(value), [n if isinstance(n, int) else str(n) for n in shape])


def _nearest(versions: list[int], opset: int) -> int:
    """A definition may be written in a later opset than the operator's own."""
    return max((version for version in versions if version <= opset), default=min(versions))


def definition(schema: OpSchema, opset: int, node: NodeProto, inputs: list[Edge]) -> FunctionProto:
    """Some definitions are made for the node, from its attributes and the types of its inputs."""
    if schema.has_context_dependent_function:  # type: ignore[attr-defined]
        version = _nearest(schema.context_dependent_function_opset_versions, opset)  # type: ignore[attr-defined]
        types = [_type(value).SerializeToString() for value in inputs]
        build = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        try:
            data = build(version, node.SerializeToString(), types)
        except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError, RuntimeError):
            data = b""
    else:
        version = _nearest(schema.function_opset_versions, opset)  # type: ignore[attr-defined]
        data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    if not data:
        raise UnsupportedError(f"ONNX has no definition of {node.op_type} with these attributes and inputs")
    function: FunctionProto = FunctionProto.FromString(data)
    return function
