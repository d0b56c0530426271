"""Tiles of tensors as blocks: what lets a `forall` that a user wrote over slices be one kernel.

Vectors are always blocks. A tensor is one only in a loop that the search has tuned, and so knows to fit the device.
"""

from __future__ import annotations

from collections.abc import Callable

from eqsat_tensor.codegen.triton import views
from eqsat_tensor.codegen.triton.blocks import TritonBlock
from eqsat_tensor.codegen.triton.kernel import KernelRegion
from eqsat_tensor.codegen.triton.tuning import is_tuned
from eqsat_tensor.codegen.triton.vectors import VectorWriter
from eqsat_tensor.codegen.triton.views import VIEW_OPS, TorchView
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.control import CARRIED, GET, IF, LOOP
from eqsat_tensor.ops.slices import INSERT, INSERT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.transfers import WRITE


class TileWriter(VectorWriter):
    def __init__(self, loop: Term, outside: Callable[[Term], TorchView], tf32: bool) -> None:
        super().__init__(loop, outside, tf32)
        if is_tuned(loop):
            self.block_kinds = (*self.block_kinds, "tensor")
        self._loaded: dict[tuple[KernelRegion, Term], TritonBlock] = {}

    def computes(self, term: Term) -> bool:
        """Whether a tensor is made in registers. Any other lies in memory, or is put together there."""
        while term.op in VIEW_OPS or term.op is GET:
            term = term.args[0]
        home = self._home(term)
        if home is None or "tensor" not in self.block_kinds:
            return False
        if term.op is CARRIED:
            held = home.values[term]
            return isinstance(held[0] if isinstance(held, list) else held, TritonBlock)
        if term.op in (LOOP, IF):
            inner = walk(term.args[-len(term.regions) :], lambda each: each.scope.depth > term.scope.depth)
            return not any(each.op in (INSERT_SLICE, INSERT, WRITE) for each in inner)
        return term.op is STRUCTURED and (term.kind == "tuple" or views.implicit(term) is None)

    def block(self, term: Term, zero_sign: bool = True) -> TritonBlock:
        if term.kind != "tensor" or "tensor" not in self.block_kinds or self.computes(term):
            return super().block(term, zero_sign)
        home = self._home(term) or self.top
        if (home, term) not in self._loaded:
            with self.within(home):
                self._loaded[home, term] = self._load(self.view(term).bounded)
        return self._loaded[home, term]
