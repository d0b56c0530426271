"""An `ExportedProgram` as one program."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from eqsat_tensor.builders.pointwise import constant
from eqsat_tensor.errors import ArgumentError, Error, UnsupportedError
from eqsat_tensor.frontends.layers.tidying import tidied
from eqsat_tensor.frontends.torch.decompositions import decompositions
from eqsat_tensor.frontends.torch.lifting import GraphLifter, describe_refusals, is_check, is_item, traced_value
from eqsat_tensor.frontends.torch.sizes import SizeReader, symbol_with_facts
from eqsat_tensor.frontends.torch.tensors import to_numpy
from eqsat_tensor.frontends.torch.weights import borrowed_weight
from eqsat_tensor.ir.index import Index
from eqsat_tensor.ir.term import Term
from eqsat_tensor.programs.program import Program, function


def exported(
    module: object, args: Sequence[object] | None, kwargs: Mapping[str, object] | None, dynamic_shapes: object
) -> ExportedProgram:
    if isinstance(module, ExportedProgram):
        if any(each is not None for each in (args, kwargs, dynamic_shapes)):
            raise ArgumentError("an ExportedProgram has been traced already, so it takes no arguments or shapes")
        return module
    if not isinstance(module, torch.nn.Module):
        raise ArgumentError(
            f"from_torch takes a torch.nn.Module or an ExportedProgram, but got {type(module).__name__}"
        )
    given = (args,) if isinstance(args, torch.Tensor) else args
    if not isinstance(given, tuple | list | None) or (given is None and kwargs is None):
        raise ArgumentError("from_torch needs a tuple of example arguments", hint="et.from_torch(module, (x,))")
    with torch.no_grad():
        return torch.export.export(module, tuple(given or ()), dict(kwargs or {}), dynamic_shapes=dynamic_shapes)


def _name_of(symbol: sympy.Symbol, shape_env: Any) -> str:
    """That of its `Dim`, which PyTorch keeps for its messages."""
    names = (shape_env.source_name_to_debug_name.get(each.name, each.name) for each in shape_env.var_to_sources[symbol])
    return next(filter(str.isidentifier, names), str(symbol))


def _declared_sizes(program: ExportedProgram) -> dict[sympy.Symbol, Index]:
    """Tracing takes a size to be 2 or more, but a call may make it 1."""
    shapes = (getattr(traced_value(node), "shape", ()) for node in program.graph.find_nodes(op="placeholder"))
    sizes = [size.node for shape in shapes for size in shape if isinstance(size, torch.SymInt)]
    names = {symbol: _name_of(symbol, size.shape_env) for size in sizes for symbol in size.expr.free_symbols}
    return {
        symbol: symbol_with_facts(name, 1 if span.lower <= 2 else float(span.lower), float(span.upper))
        for symbol, name in names.items()
        if (span := program.range_constraints.get(symbol)) is not None
    }


def _stored(tensor: torch.Tensor) -> Term:
    return borrowed_weight(tensor) if tensor.is_floating_point() else constant(to_numpy(tensor))


def _give_inputs(program: ExportedProgram, lifter: GraphLifter) -> list[Term | Index]:
    """The user's, and then the buffers that the module changes."""
    signature, nodes = program.graph_signature, {node.name: node for node in program.graph.nodes}
    changed = {spec.target for spec in signature.output_specs if spec.kind != OutputKind.USER_OUTPUT}
    stored = {**program.state_dict, **program.constants}
    inputs: list[Term | Index] = []
    for spec in sorted(signature.input_specs, key=lambda spec: spec.kind != InputKind.USER_INPUT):
        node = nodes[spec.arg.name]
        traced = traced_value(node)
        if isinstance(traced, torch.SymInt) and isinstance(size := lifter.sizes.size(traced), Index):
            inputs.append(size)
        elif isinstance(traced, torch.Tensor) and (spec.kind == InputKind.USER_INPUT or spec.target in changed):
            inputs.append(lifter.give(node, spec.target or node.name))
        elif isinstance(traced, torch.Tensor) and node.users:
            lifter.sizes.type(traced)  # refuses what NumPy cannot hold
            lifter.values[node] = _stored(stored[spec.target])
    return inputs


def _lift_all(nodes: Sequence[Node], lifter: GraphLifter) -> None:
    refusals: dict[Node, str] = {}
    for node in nodes:
        try:
            lifter.lift(node)
        except Error as error:
            if node.op == "call_function" and not is_item(node):
                refusals[node] = error.message
            lifter.stand_in(node)
    if refusals:
        raise UnsupportedError(
            "\n  ".join(["the module uses ops that cannot be compiled:", *describe_refusals(refusals)]),
            hint='torch.compile(module, backend="eqsat") runs such ops in PyTorch',
        )


def program_of(traced: ExportedProgram) -> Program:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # of PyTorch's, about its own code
        program = traced.run_decompositions(dict(decompositions()))
    graph = program.graph
    for node in [node for node in graph.nodes if is_check(node)]:
        graph.erase_node(node)
    graph.eliminate_dead_code()
    lifter = GraphLifter(SizeReader(_declared_sizes(traced)))
    inputs = _give_inputs(program, lifter)
    _lift_all([node for node in graph.nodes if node.op not in ("placeholder", "output")], lifter)
    outputs = zip(program.graph_signature.output_specs, graph.output_node().args[0])
    ordered = [value for spec, value in sorted(outputs, key=lambda pair: pair[0].kind != OutputKind.USER_OUTPUT)]
    results = [lifter.value(each) if isinstance(each, Node) else each for each in ordered if each is not None]
    terms = [each if isinstance(each, Term | Index) else constant(each) for each in results]
    return tidied(function(inputs, terms))
