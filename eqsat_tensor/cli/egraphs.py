"""`eqsat-tensor egraphs`."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

from eqsat_tensor import terminal
from eqsat_tensor.cli.compare import count, names
from eqsat_tensor.errors import ArgumentError, Location
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.programs.rule import PRECISIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", metavar="FILE", help="MLIR, ONNX, or Python that exports PROGRAMS; default: our own set")
    add("-o", "--output", metavar="DIR", required=True, help="for the e-graphs and their index")
    add("--only", type=names, metavar="A,B", help="just the programs with one of these in their names")
    add("--targets", "--target", type=names, action="extend", metavar="A,B", help="default: an AVX2 core and h100")
    add("--over", choices=PRECISIONS, help="the precision of every search")
    add("--no-prune", action="store_true", help="set no candidate aside for its predicted cost, in any search")
    add("--node-limit", type=count, metavar="N")


def run(arguments: argparse.Namespace) -> int:
    from eqsat_tensor.lab import design
    from eqsat_tensor.lab.cells import GraphFile
    from eqsat_tensor.lab.egraph_set import SUBJECTS, Subject, default_targets, write_set
    from eqsat_tensor.targets import target

    subjects = {} if arguments.inputs else dict(SUBJECTS)
    for name, program in design.subjects(arguments.inputs, terminal.warn).items() if arguments.inputs else ():
        if isinstance(program, GraphFile):
            raise ArgumentError("expected a program, but this is an e-graph already", Location(program.path))
        subjects[name.replace("/", "-")] = Subject(partial(as_program, program))
    wanted = {
        name: Subject(build, arguments.over or over, prune and not arguments.no_prune)
        for name, (build, over, prune) in subjects.items()
        if any(part in name for part in arguments.only or [""])
    }
    if not wanted:
        raise ArgumentError(f"no name holds {' or '.join(arguments.only)}", hint=f"there are: {', '.join(subjects)}")
    known = default_targets()
    targets = {name: known.get(name) or target(name) for name in arguments.targets or known}
    for row in write_set(Path(arguments.output), wanted, targets, arguments.node_limit):
        print(f"{row['file']}: {row['nodes']:,} nodes in {row['classes']:,} classes", flush=True)
    return 0
