"""The public interface as plain data: names with their parameters, and each subcommand's flags."""

import argparse
import contextlib
import importlib
import inspect
from unittest import mock

import eqsat_tensor as et
from eqsat_tensor import cli

# Each documented module, with the names that it offers if it has no `__all__`.
MODULES = {
    "eqsat_tensor": None,
    "eqsat_tensor.extract": None,
    "eqsat_tensor.runtime": None,
    "eqsat_tensor.targets": None,
    "eqsat_tensor.mlir": None,
    "eqsat_tensor.codegen.llvm": None,
    "eqsat_tensor.codegen.triton": None,
    "eqsat_tensor.rules": ["FAMILIES"],
    "eqsat_tensor.cost.gpu": ["price"],
    "eqsat_tensor.cost.gpu_kernel": ["matmul_kernel"],
    "eqsat_tensor.search.gpu_export": ["export_kernels", "read_timings"],
}
# Users get these from a function and never build one, so their constructors may change.
RETURNED_ONLY = {"Term", "Result", "StopReason", "Kernel", "GpuFunction", "MlirFile"}
# Members that no page documents and that only the package itself calls.
INTERNAL = {"grows", "pieces", "span", "with_zeros", "statement", "difference", "cuts", "tiles"}
# Special methods that Python or `dataclasses` add, which differ between versions of Python.
GENERATED = ("init__", "new__", "state__", "replace__", "newargs__", "attr__", "reduce__", "eq__", "hash__", "repr__")


def _default(value):
    return "a function" if inspect.isroutine(value) else repr(value)


def parameters(function):
    """Such as ["x", "axis=None", "*only", "keepdims=False"]. "*" and "**" take any further arguments."""
    words = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not {"*", "*only"} & set(words):
            words.append("*only")
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            words.append("*" if each.kind is each.VAR_POSITIONAL else "**")
        else:
            words.append(each.name + ("" if each.default is each.empty else f"={_default(each.default)}"))
    return words


def accepts_calls_of(released, today):
    """Whether each call that fits the released parameters means the same with today's."""
    if released in (None, ["*"], ["*", "**"]):  # an attribute, or a function that only forwards its arguments
        return True
    if today is None:
        return False
    positional = released[: next((n for n, word in enumerate(released) if word.startswith("*")), len(released))]
    added = set(today) - set(released)
    return (
        today[: len(positional)] == positional
        and set(released) - {"*only"} <= set(today)
        and all("=" in word or word.startswith("*") for word in added)
    )


def _members(label, subject):
    owner = subject if inspect.isclass(subject) else type(subject)
    ours = [each for each in owner.__mro__ if each.__module__.startswith("eqsat_tensor")]
    found = {name for each in (subject, *ours) for name in getattr(each, "__dict__", ())}
    for name in {*found, *getattr(owner, "__dataclass_fields__", ())} - INTERNAL:
        member = inspect.getattr_static(owner, name, None)
        if not name.startswith("_"):
            yield f"{label}.{name}", parameters(member) if inspect.isfunction(member) else None
        elif name.endswith("__") and inspect.isfunction(member) and not name.endswith(GENERATED):
            yield f"{label}.{name}", None


def _returned_values():
    x = et.tensor("x", (8,), "f32")
    rule, result = et.rule("window", x[1:7][1:3], x[2:4]), et.optimize(x[1:7][1:3], target="generic")
    document, refuted = et.parse_mlir(et.to_mlir(x + x)), et.check(x + x, x * x)
    return {
        "a result": result,
        "a membership": result.contains(x[2:4]),
        "a verdict": et.prove(rule),
        "a counterexample": refuted.counterexample,
        "a kernel": et.compile(x + x),
        "an MLIR file": document,
        "an MLIR function": document.functions[0],
        "an error": et.Error("message"),
    }


def names():
    """Each public name, with its parameters if it is a function and None otherwise."""
    found = {}
    for path, listed in MODULES.items():
        module = importlib.import_module(path)
        for name in listed or module.__all__:
            value, label = getattr(module, name), f"{path}.{name}"
            built = inspect.isclass(value) and name not in RETURNED_ONLY
            found[label] = parameters(value) if built or inspect.isfunction(value) else None
            if inspect.isclass(value):
                found.update(_members(label, value))
    for label, value in _returned_values().items():
        found.update(_members(label, value))
    return dict(sorted(found.items()))


def _flags(command, parser):
    positions = iter(range(1, len(parser._actions) + 1))
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from _flags(f"{command} {name}", inner)
        elif not isinstance(action, argparse._HelpAction):
            required = action.required and action.nargs != "*"  # versions of Python disagree on the latter
            facts = {"values": action.nargs, "required": required, "default": repr(action.default)}
            facts["repeats"] = isinstance(action, argparse._AppendAction)
            facts["choices"] = action.choices and list(action.choices)
            for flag in action.option_strings or [f"argument-{next(positions)}"]:
                yield f"{command} {flag}", facts


def flags():
    """Each flag and positional argument of each subcommand, read from the parser that `main` builds for it."""
    found = {}
    for command in cli.COMMANDS:
        stopped = mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit)
        with stopped as parse, contextlib.suppress(SystemExit):
            cli.main([command])
        found.update(_flags("eqsat-tensor", parse.call_args.args[0]))
    return dict(sorted(found.items()))
