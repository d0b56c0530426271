"""The files that commands take: MLIR text, or an ONNX model, which is read as one function."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

from eqsat_tensor.errors import Location
from eqsat_tensor.frontends.onnx import from_onnx
from eqsat_tensor.mlir import MlirFile, parse_mlir, to_mlir
from eqsat_tensor.mlir.document import Function, NoSuchFunction
from eqsat_tensor.mlir.export import to_operation
from eqsat_tensor.mlir.iree.dispatches import as_dispatches
from eqsat_tensor.mlir.printer import print_operation
from eqsat_tensor.programs.program import Program

_FIRST_TAG = b"\x08"  # a serialized model starts with its IR version, and no text starts so


class OnnxFile(Mapping[str, Program]):
    """As an `MlirFile`. It is written as MLIR, since ONNX cannot express a schedule."""

    def __init__(self, program: Program, name: str) -> None:
        self._program, self._at = program, Location(name)
        self.functions = [Function(program.name, program.name, self._at, program)]

    def __getitem__(self, key: str) -> Program:
        if key != self._program.name:
            raise NoSuchFunction(f"there is no function @{key}", self._at, f"a model is read as @{self._program.name}")
        return self._program

    def __iter__(self) -> Iterator[str]:
        return iter([self._program.name])

    def __len__(self) -> int:
        return 1

    def entry_points(self, weights_seed: int | None = None) -> dict[str, Function]:
        return {function.key: function for function in self.functions}

    def grows(self, key: str, program: Program) -> bool:
        """Never, since there is no text of the user's to keep."""
        return False

    def render(self, replacements: Mapping[str, Program], generic: bool = False, iree: bool = False) -> str:
        program = replacements.get(self._program.name, self._program)
        if not iree:
            return to_mlir(program, generic)
        return "".join(f"{print_operation(op, generic)}\n" for op in as_dispatches(to_operation(program)))


def read_document(
    data: bytes, name: str, mlir_opt: str | None = None, time_limit: float | None = None
) -> MlirFile | OnnxFile:
    """`data` is the content of the file `name`. A model from a pipe has no folder for external data."""
    if name.lower().endswith(".onnx") or data.startswith(_FIRST_TAG):
        return OnnxFile(from_onnx(name if os.path.isfile(name) else data), name)
    return parse_mlir(data, name, mlir_opt, time_limit)
