"""Converting the nodes of a graph, of its subgraphs and of the functions that it calls.

A node that fails leaves FAILED on its outputs. The nodes after it are still checked as far as they can be without
their operands, so that one error can name all that a model lacks.
"""

from __future__ import annotations

import enum
import graphlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, helper
from onnx.defs import OpSchema

from eqsat_tensor.errors import ParseError, UnsupportedError
from eqsat_tensor.frontends.layers.shaping import as_tensor
from eqsat_tensor.frontends.onnx import operators, registry, schemas
from eqsat_tensor.frontends.onnx.folding import Folder
from eqsat_tensor.frontends.onnx.problems import Blocked, Problems
from eqsat_tensor.frontends.onnx.tensors import TensorReader
from eqsat_tensor.frontends.onnx.values import Edge, Narrow, type_name
from eqsat_tensor.ir.term import Term

_DEEPEST = 40  # calls and subgraphs within one another


class Failed(enum.Enum):
    FAILED = enum.auto()


FAILED = Failed.FAILED


@dataclass(frozen=True)
class _Frame:
    """What a node can see. `attributes` are those of the call that it runs in, and `callers` say where that is."""

    values: ChainMap[str, Edge | Failed]
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto]
    callers: tuple[str, ...] = ()

    def place(self, what: str) -> str:
        return " in ".join([what, *reversed(self.callers)])


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {schemas.domain_of(each.domain): each.version for each in imports}


def _label(node: NodeProto) -> str:
    name = f"node {node.name!r}" if node.name else f"the node that gives {next(iter(node.output), '')!r}"
    return f"{name} ({schemas.full_name(node)})"


def _reads(node: NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from around them."""
    yield from node.input
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {each.name for part in (graph.input, graph.initializer) for each in part}
        own.update(name for inner in graph.node for name in inner.output)
        names = [*(name for inner in graph.node for name in _reads(inner)), *(each.name for each in graph.output)]
        yield from (name for name in names if name not in own)


def _in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Some tools leave the nodes unsorted. In a cycle, some input will be reported as missing."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    needs = {number: [makers[name] for name in _reads(node) if name in makers] for number, node in enumerate(nodes)}
    if all(need < number for number, own in needs.items() for need in own):
        return list(nodes)
    try:
        return [nodes[number] for number in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        return list(nodes)


def _attributes(node: NodeProto, frame: _Frame) -> dict[str, AttributeProto]:
    """In a function, an attribute may stand for one of the call's."""
    found = {
        each.name: frame.attributes.get(each.ref_attr_name) if each.ref_attr_name else each for each in node.attribute
    }
    return {name: each for name, each in found.items() if each is not None}


def _resolved(node: NodeProto, attributes: Mapping[str, AttributeProto], inputs: Sequence[Edge]) -> NodeProto:
    """The node with its attributes filled in, and with no name for an input that its caller left out."""
    names = ["" if value is None else name for name, value in zip(node.input, inputs)]
    made = NodeProto(op_type=node.op_type, domain=node.domain, input=names, output=node.output)
    for name, attribute in attributes.items():
        made.attribute.append(attribute)
        made.attribute[-1].name = name
    return made


def _succeeded(values: Iterable[Edge | Failed]) -> list[Edge]:
    listed = list(values)
    if any(value is FAILED for value in listed):
        raise Blocked
    return [value for value in listed if not isinstance(value, Failed)]


def _require_tensors(node: NodeProto, inputs: Iterable[Edge]) -> None:
    for value in inputs:
        if isinstance(value, Narrow):
            raise UnsupportedError(f"{node.op_type} is not supported on the element type {type_name(value.code)}")
        if isinstance(value, list):
            raise ParseError(f"{node.op_type} takes tensors, but got a sequence")


class Converter:
    def __init__(self, model: ModelProto, tensors: TensorReader, problems: Problems) -> None:
        self._model, self._tensors, self._problems, self._fold = model, tensors, problems, Folder()
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}

    def main(self, inputs: Mapping[str, Edge | Failed]) -> list[Edge | Failed]:
        frame = _Frame(ChainMap(dict(inputs)), _opsets(self._model.opset_import), {})
        return self._graph(self._model.graph, frame)

    def _graph(self, graph: GraphProto, frame: _Frame) -> list[Edge | Failed]:
        stored: list[tuple[str, Any]] = [(each.name, each) for each in graph.initializer]
        for name, tensor in [*stored, *((each.values.name, each) for each in graph.sparse_initializer)]:
            frame.values[name] = FAILED
            with self._problems.noted(frame.place(f"initializer {name!r}")):
                frame.values[name] = self._tensors.read(tensor)
        return self._nodes(graph.node, [each.name for each in graph.output], frame)

    def _nodes(self, nodes: Sequence[NodeProto], outputs: Sequence[str], frame: _Frame) -> list[Edge | Failed]:
        if len(frame.callers) > _DEEPEST:
            raise ParseError(f"functions and subgraphs are nested over {_DEEPEST} deep")
        for node in _in_order(nodes):
            results: Sequence[Edge | Failed] = [FAILED] * len(node.output)
            with self._problems.noted(frame.place(_label(node))):
                results = self._node(node, frame)
            frame.values.update((name, value) for name, value in zip(node.output, results) if name)
        for name in outputs:
            with self._problems.noted(frame.place(f"output {name!r}")):
                if name not in frame.values:
                    raise ParseError("no node computes it")
        return [frame.values.get(name, FAILED) for name in outputs]

    def _node(self, node: NodeProto, frame: _Frame) -> Sequence[Edge | Failed]:
        if missing := [name for name in node.input if name and name not in frame.values]:
            raise ParseError(f"its input {missing[0]!r} is not computed before it")
        if again := [name for name in node.output if name in frame.values.maps[0]]:
            raise ParseError(f"its output {again[0]!r} is computed twice")
        inputs = [frame.values[name] if name else None for name in node.input]
        attributes, inner = _attributes(node, frame), replace(frame, callers=(*frame.callers, _label(node)))
        local = self._functions.get((node.domain, node.op_type, node.overload))
        if local is not None and _label(node) in frame.callers:
            raise ParseError(f"the function {node.op_type} calls itself")
        if local is None:
            results = self._operator(node, inputs, attributes, inner)
        else:
            results = self._call(local, inputs, attributes, inner)
        if any(node.output[len(results) :]):
            raise UnsupportedError(f"only the first {len(results)} of its outputs can be computed")
        return [*results, *[None] * len(node.output)]

    def _call(
        self,
        function: FunctionProto,
        inputs: Sequence[Edge | Failed],
        attributes: Mapping[str, AttributeProto],
        frame: _Frame,
    ) -> Sequence[Edge | Failed]:
        if len(inputs) > len(function.input):
            raise ParseError(f"{function.name} takes {len(function.input)} inputs, but got {len(inputs)}")
        values: dict[str, Edge | Failed] = dict.fromkeys(function.input)
        values.update(zip(function.input, inputs))
        given = {each.name: each for each in function.attribute_proto} | dict(attributes)
        inner = _Frame(ChainMap(values), {**frame.opsets, **_opsets(function.opset_import)}, given, frame.callers)
        return self._nodes(function.node, function.output, inner)

    def _operator(
        self, node: NodeProto, given: Sequence[Edge | Failed], attributes: dict[str, AttributeProto], frame: _Frame
    ) -> Sequence[Edge | Failed]:
        domain = schemas.domain_of(node.domain)
        opset = frame.opsets.get(domain, 1)
        schema = schemas.schema_of(node.op_type, domain, opset)
        operator = None if schema is None else operators.find(schemas.full_name(node), schema.since_version)
        if schema is None or not (operator or schemas.has_definition(schema)):
            self._survey(attributes, frame)
            raise UnsupportedError("this operator is not supported")
        schemas.check(node, attributes, schema)
        if any(value is FAILED for value in given):
            self._survey(attributes, frame)
        inputs, attributes = _succeeded(given), schemas.defaults(schema) | attributes
        if operator is None or not operator.any_values:
            _require_tensors(node, inputs)
            schemas.check_inputs(inputs, schema)
        results = NotImplemented if operator is None else self._apply(operator, node, inputs, attributes, frame)
        if results is NotImplemented:
            return self._by_definition(schema, opset, _resolved(node, attributes, inputs), inputs, frame)
        listed = results if type(results) is tuple else (results,)
        return [self._fold(as_tensor(each)) if isinstance(each, Term) else each for each in listed[: len(node.output)]]

    def _by_definition(
        self, schema: OpSchema, opset: int, node: NodeProto, inputs: list[Edge], frame: _Frame
    ) -> Sequence[Edge | Failed]:
        function = schemas.definition(schema, opset, node, inputs)
        computed = {name for inner in function.node for name in inner.output}
        wanted = [name if name in computed else "" for name in function.output[: len(node.output)]]
        del function.output[:]
        function.output.extend(filter(None, wanted))
        results = iter(self._call(function, inputs, {each.name: each for each in node.attribute}, frame))
        return [next(results) if name else None for name in wanted]

    def _apply(
        self,
        operator: registry.Conversion,
        node: NodeProto,
        inputs: list[Edge],
        attributes: Mapping[str, AttributeProto],
        frame: _Frame,
    ) -> Any:
        options = {name: self._option(attribute, frame) for name, attribute in attributes.items()}
        if unknown := [name for name in options if not operator.takes(name)]:
            raise UnsupportedError(f"its attribute {unknown[0]!r} is not supported")
        if "outputs" in (operator.parameters or ()):
            options["outputs"] = len(node.output)
        return operator.convert(*inputs, **options)

    def _option(self, attribute: AttributeProto, frame: _Frame) -> object:
        """An attribute as Python's value. A subgraph becomes a function from a list of values to another."""
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.GRAPH:
            return lambda inputs: _succeeded(self._subgraph(value, inputs, frame))
        if attribute.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
            return self._tensors.read(value)
        if attribute.type == AttributeProto.STRINGS:
            return [each.decode() for each in value]
        return value.decode() if isinstance(value, bytes) else value

    def _subgraph(self, graph: GraphProto, inputs: Sequence[Edge | Failed], frame: _Frame) -> list[Edge | Failed]:
        if len(inputs) != len(graph.input):
            raise ParseError(f"its subgraph takes {len(graph.input)} inputs, but gets {len(inputs)}")
        values = frame.values.new_child({each.name: value for each, value in zip(graph.input, inputs)})
        return self._graph(graph, replace(frame, values=values))

    def _survey(self, attributes: Mapping[str, AttributeProto], frame: _Frame) -> None:
        """Notes the problems in the subgraphs of a node that cannot be converted."""
        for graph in (each.g for each in attributes.values() if each.HasField("g")):
            self._subgraph(graph, [FAILED] * len(graph.input), frame)
