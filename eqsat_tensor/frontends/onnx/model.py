"""From a model file to a program: its inputs, its outputs, and one error for all that is wrong with it."""

from __future__ import annotations

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from eqsat_tensor import files
from eqsat_tensor.builders.creation import tensor
from eqsat_tensor.builders.sizes import size
from eqsat_tensor.errors import ArgumentError, Location, ParseError, UnsupportedError
from eqsat_tensor.frontends.layers.tidying import tidied
from eqsat_tensor.frontends.onnx.facts import with_needed_facts
from eqsat_tensor.frontends.onnx.graph import FAILED, Converter, Failed
from eqsat_tensor.frontends.onnx.problems import Problems
from eqsat_tensor.frontends.onnx.tensors import TensorReader
from eqsat_tensor.frontends.onnx.values import Edge, Narrow, dtype_of, type_name
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.programs.program import Program, function

_LFS_POINTER = b"version https://git-lfs"
_NO_NAMES = ("", "?", "None")  # what exporters call every dimension that they know nothing of


def _parse(data: bytes, at: Location | None) -> onnx.ModelProto:
    if data.startswith(_LFS_POINTER):
        raise ParseError("this is a Git LFS pointer, and not the model itself", at, "fetch it with `git lfs pull`")
    try:
        return onnx.load_model_from_string(data)
    except DecodeError:
        raise ParseError("this is not an ONNX model, or it is damaged or cut short", at) from None


def _dimension(declared: onnx.TensorShapeProto.Dimension, unnamed: str, taken: set[str]) -> Size:
    if declared.HasField("dim_value") and declared.dim_value >= 0:
        return int(declared.dim_value)
    if declared.dim_param not in _NO_NAMES:
        return size(declared.dim_param)
    while unnamed in taken:
        unnamed += "_"
    taken.add(unnamed)
    return size(unnamed)


def _input(declared: onnx.ValueInfoProto, taken: set[str]) -> Term:
    kind, type_ = declared.type.WhichOneof("value"), declared.type.tensor_type
    if kind is None:
        raise ParseError("it has no type")
    if kind != "tensor_type":
        raise UnsupportedError(f"it is of a {kind.replace('_', ' ')}, and a program takes only tensors")
    if not type_.HasField("shape"):
        raise UnsupportedError("its rank is not declared")
    shape = [_dimension(each, f"{declared.name}_{axis}", taken) for axis, each in enumerate(type_.shape.dim)]
    return tensor(declared.name, shape, dtype_of(type_.elem_type))


def _inputs(graph: onnx.GraphProto, problems: Problems) -> dict[str, Edge | Failed]:
    """An input that has an initializer is a constant."""
    constants = {each.name for each in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
    taken = {each.dim_param for declared in graph.input for each in declared.type.tensor_type.shape.dim}
    inputs: dict[str, Edge | Failed] = {}
    for declared in (each for each in graph.input if each.name not in constants):
        with problems.noted(f"input {declared.name!r}"):
            if declared.name in inputs:
                raise ParseError("it is declared twice")
            inputs[declared.name] = FAILED
            inputs[declared.name] = _input(declared, taken)
    return inputs


def _check_output(declared: onnx.ValueInfoProto, value: Edge) -> None:
    if isinstance(value, Narrow):
        raise UnsupportedError(f"a program cannot give the element type {type_name(value.code)}")
    if not isinstance(value, Term):
        raise UnsupportedError("it is a sequence or an empty optional, and a program gives only tensors")
    code = declared.type.tensor_type.elem_type
    if code and dtype_of(code) != value.dtype:
        raise ParseError(f"it is declared as {type_name(code)}, but the graph computes {value.type}")


def _convert(model: onnx.ModelProto, path: Path | None, at: Location | None) -> Program:
    if not model.graph.output or not model.opset_import:
        missing = "opset" if model.graph.output else "outputs"
        raise ParseError(f"this is not a whole ONNX model: it declares no {missing}", at)
    problems = Problems()
    inputs = _inputs(model.graph, problems)
    outputs = Converter(model, TensorReader(path), problems).main(inputs)
    for declared, value in zip(model.graph.output, outputs):
        if not isinstance(value, Failed):
            with problems.noted(f"output {declared.name!r}"):
                _check_output(declared, value)
    problems.raise_any(at)
    arguments, results = ([each for each in part if isinstance(each, Term)] for part in (inputs.values(), outputs))
    return tidied(with_needed_facts(function(arguments, results)))


def read(source: object) -> Program:
    if isinstance(source, onnx.ModelProto):
        return _convert(source, None, None)
    if isinstance(source, bytes):
        return _convert(_parse(source, None), None, None)
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"from_onnx takes a path or an onnx.ModelProto, but got {type(source).__name__}")
    at = Location(os.fspath(source))
    return _convert(_parse(files.read_bytes(source), at), Path(source), at)
