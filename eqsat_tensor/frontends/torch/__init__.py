"""PyTorch models: `from_torch`, and the back end of `torch.compile`. This module itself does not import torch."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence

from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.programs.program import Program


def from_torch(
    module: object,
    args: Sequence[object] | None = None,
    dynamic_shapes: object = None,
    *,
    kwargs: Mapping[str, object] | None = None,
) -> Program:
    """A `torch.nn.Module` as `torch.export` traces it on these arguments, or an `ExportedProgram`.

    The inputs and results are the module's tensors, flattened. Its weights are constants that share their memory.
    """
    if importlib.util.find_spec("torch") is None:
        raise UnsupportedError("from_torch needs PyTorch", hint="pip install 'eqsat-tensor[torch]'")
    from eqsat_tensor.frontends.torch.exporting import exported, program_of

    return program_of(exported(module, args, kwargs, dynamic_shapes))
