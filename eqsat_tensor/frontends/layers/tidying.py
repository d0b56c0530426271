"""The last step of a front end."""

from __future__ import annotations

from eqsat_tensor.frontends.layers.layout import keep_channels_last
from eqsat_tensor.frontends.layers.rows import merge_rows
from eqsat_tensor.frontends.layers.units import drop_unit_axes
from eqsat_tensor.programs.program import Program


def tidied(program: Program) -> Program:
    """The same results, bit for bit, without the transposes and axes that are only a framework's convention."""
    return drop_unit_axes(merge_rows(keep_channels_last(program)))
