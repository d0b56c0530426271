"""The memref ops that terms hold as opaque ones."""

from __future__ import annotations

from eqsat_tensor.codegen.llvm.context import Context, Handler, Lowered
from eqsat_tensor.codegen.llvm.views import Buffer
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir.memory import OPAQUE
from eqsat_tensor.ir.term import Op, Term

# Any two memrefs may alias, so all are views of one buffer.
MEMREFS = Buffer("memref")


def _opaque(context: Context, term: Term) -> list[Lowered]:
    raise UnsupportedError(f"{term.attrs.payload.name} is not modelled, so a program that holds it cannot be compiled")


HANDLERS: dict[Op, Handler] = {OPAQUE: _opaque}
