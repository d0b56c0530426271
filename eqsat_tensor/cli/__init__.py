"""The `eqsat-tensor` command. Exit status: 0 done, 1 bad input or a refuted claim, 2 bad usage."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from eqsat_tensor import terminal
from eqsat_tensor.errors import Error, describe
from eqsat_tensor.version import __version__

COMMANDS = {
    "optimize": "optimize the functions of an MLIR file, or an ONNX model",
    "run": "run a function as native code",
    "prove": "prove the shipped rules, or those of a Python file",
    "check": "check that two MLIR or ONNX files compute the same",
    "extract": "extract from an e-graph in egraph-serialize JSON",
    "compare": "compare cost models, extractors and rule sets",
    "egraphs": "write a benchmark set of e-graphs in extraction-gym's format",
    "targets": "list the targets, or check a target file",
    "gpu": "export kernels to time on a GPU, and read the timings back",
}


def _parser(wanted: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="eqsat-tensor", description="Optimize tensor programs with proved rules.")
    parser.add_argument("--version", action="version", version=f"eqsat-tensor {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        if name == wanted:  # only its module is imported
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run_command=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # a name need not fit the terminal's encoding
    try:
        arguments = _parser(words[0] if words else None).parse_args(words)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
            status: int = arguments.run_command(arguments)
        sys.stdout.flush()
        return status
    except Error as error:
        print(f"error: {describe(error)}", file=sys.stderr)
        return 1
    except MemoryError:
        print("error: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
