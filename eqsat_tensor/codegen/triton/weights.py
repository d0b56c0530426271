"""Where an emitted file's constants lie: in its own text, in a safetensors file beside it, or in this process."""

from __future__ import annotations

import base64
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from eqsat_tensor.codegen.triton.prelude import helpers_for
from eqsat_tensor.codegen.triton.scalars import torch_type
from eqsat_tensor.codegen.triton.text import indented, listed
from eqsat_tensor.files import replace_file
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.values import NDArray

_MOST_EMBEDDED = 1024  # bytes of constants that are not worth a second file


class Embedded:
    """Constants as text, so that the file stands alone."""

    def parts(self, constants: Sequence[Term]) -> list[str]:
        """The top-level statements that define WEIGHTS, if there are any."""
        if not constants:
            return []
        text = self.definition(constants)
        return [*helpers_for(text.partition("(")[0]), f"WEIGHTS = {text}"]

    def definition(self, constants: Sequence[Term]) -> str:
        """An expression for the function from a device to the list of these constants on it."""
        return _call("embedded(", (base64.b64encode(_array(term).data).decode() for term in constants), constants)


class Supplied(Embedded):
    """Constants that whoever loads the file hands over."""

    def __init__(self) -> None:
        self.constants: Sequence[Term] = ()

    def definition(self, constants: Sequence[Term]) -> str:
        self.constants = constants
        return "None"


class Beside(Embedded):
    """A safetensors file, which several emitted files of one folder may share. Each tensor is named for its contents,
    so a file that belongs to other kernels is refused."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.path = Path(source).with_suffix(".safetensors")
        self.tensors: dict[str, NDArray] = {}

    def definition(self, constants: Sequence[Term]) -> str:
        if sum(term.attrs.value.array.nbytes for term in constants) <= _MOST_EMBEDDED:
            return super().definition(constants)
        return _call(f"beside({self.path.name!a}, ", map(self._key, constants), constants)

    def _key(self, term: Term) -> str:
        array = term.attrs.value.array
        key = f"{term.dtype}_{'x'.join(map(str, array.shape))}_{hashlib.sha256(_array(term).data).hexdigest()[:16]}"
        self.tensors[key] = np.ascontiguousarray(array)
        return key

    def write(self) -> None:
        from safetensors.numpy import save

        if self.tensors:
            replace_file(self.path, save(self.tensors))


def _array(term: Term) -> NDArray:
    return np.ascontiguousarray(term.attrs.value.array).view(np.uint8)


def _call(opening: str, texts: Iterable[str], constants: Sequence[Term]) -> str:
    entries = (
        f"({json.dumps(text)}, {torch_type(term.dtype)}, {listed(term.shape)})," for text, term in zip(texts, constants)
    )
    return "\n".join([f"{opening}[", *indented(entries), "])"])
