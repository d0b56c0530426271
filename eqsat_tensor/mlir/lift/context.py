"""The state of lifting one function: the term of each SSA value, and the memory state."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from eqsat_tensor.errors import ShapeError, UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir import types as ir_types
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Notes, Term
from eqsat_tensor.mlir.dialects import SYNTAX
from eqsat_tensor.mlir.lift.weights import Weights
from eqsat_tensor.mlir.payload import FunctionReader
from eqsat_tensor.mlir.provenance import ON_TERMINATOR, Tags
from eqsat_tensor.mlir.scanner import Source
from eqsat_tensor.mlir.spelling import Speller
from eqsat_tensor.mlir.tree import DYNAMIC, Attribute, MlirType, Operation, ShapedType, Value
from eqsat_tensor.mlir.unsigned import dtype_of
from eqsat_tensor.mlir.verify import static
from eqsat_tensor.ops.control import unbundle
from eqsat_tensor.ops.leaves import as_size

Handler: TypeAlias = Callable[["Context", Operation], Term | list[Term]]
HANDLERS: dict[str, Handler] = {}
RELAXED = "eqsat.relaxed"


class NotModelled(Exception):
    """This op has no term of its own, and is to be carried along as it is. `op` is the op inside it to blame."""

    def __init__(self, reason: str = "", op: Operation | None = None) -> None:
        self.reason, self.op = reason, op


class NeedsState(Exception):
    """An effect turned up in a region that was being lifted as pure."""


def lifts(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def require(condition: object, reason: str = "", op: Operation | None = None) -> None:
    if not condition:
        raise NotModelled(reason, op)


def require_defined(term: Term) -> None:
    """No rule should reason from a term that is undefined whenever it runs."""
    for condition, broken in term.promises:
        require(condition is not False, broken)


@contextmanager
def blaming(op: Operation) -> Iterator[None]:
    """Names an op inside another as the cause, if that other cannot be modelled."""
    try:
        yield
    except NotModelled as failure:
        raise NotModelled(failure.reason, failure.op or op) from None
    except (ShapeError, UnsupportedError) as error:
        raise NotModelled(error.message, op) from None


def is_plain(of: MlirType) -> bool:
    """Encodings and scalable sizes change what ops mean, so values of such types are only passed around."""
    if not isinstance(of, ShapedType):
        return "<*x" not in str(of)
    return of.kind == "memref" or (of.kind in ("tensor", "vector") and not of.extra and not of.scalable)


def term_type(of: MlirType, sizes: Sequence[Size] | None = None) -> Any:
    """`sizes` has one entry for each axis; without it each `?` is `DYNAMIC`."""
    if not isinstance(of, ShapedType) or not is_plain(of):
        return ir_types.Scalar(str(of) if isinstance(of, ShapedType) else dtype_of(of))
    shape = [
        (sizes[axis] if sizes else ir_types.DYNAMIC) if size is None else size for axis, size in enumerate(of.shape)
    ]
    return ir_types.Shaped(of.kind, tuple(shape), dtype_of(of), of.extra)


def shape_of(value: Value) -> tuple[Any, ...]:
    """The written shape."""
    if not isinstance(value.type, ShapedType):
        raise NotModelled
    return value.type.shape


def notes_of(op: Operation, also: Sequence[str] = ()) -> Notes:
    """The attributes that mean nothing to us, as text; also those of the terminators of its regions."""
    inherent = SYNTAX[op.name].inherent
    keys = [key for key in op.attributes if (key not in inherent or key in also) and key != RELAXED]
    found = {key: op.attributes[key] for key in keys}
    for number, region in enumerate(op.regions):
        if region and region[0].operations:
            closing = region[0].operations[-1].attributes
            found |= {f"{ON_TERMINATOR}{number} {key}": attribute for key, attribute in closing.items()}
    return tuple((key, Speller().whole_attribute(found[key])) for key in sorted(found))


@dataclass
class Context:
    source: Source
    weights: Weights
    read_function: FunctionReader
    spellings: dict[Term, Attribute]
    callee: Callable[[str], Any]
    deadline: float
    terms: dict[Value, Term] = field(default_factory=dict)
    state: Term | None = None
    effectful: set[Operation] = field(default_factory=set)
    bodies: dict[Any, Any] = field(default_factory=dict)  # maps and bodies that were lifted before
    tags: dict[Term, tuple[Tags, ...]] = field(default_factory=dict)

    def tag(self, term: Term, notes: Notes, cast: MlirType | None = None) -> None:
        if notes and Tags(notes, cast) not in (earlier := self.tags.get(term, ())):
            self.tags[term] = (*earlier, Tags(notes, cast))

    def operands(self, op: Operation) -> list[Term]:
        return [self.terms[value] for value in op.operands]

    def sizes(self, values: Sequence[Value]) -> list[Size]:
        return [as_size(self.terms[value]) for value in values]

    def mixed(self, op: Operation, key: str, values: Sequence[Value]) -> list[Size]:
        dynamic = iter(self.sizes(values))
        return [next(dynamic) if entry == DYNAMIC else entry for entry in static(op, key)]

    def filled_shape(self, result: Value, values: Sequence[Value]) -> list[Size]:
        dynamic = iter(self.sizes(values))
        return [next(dynamic) if size is None else size for size in shape_of(result)]

    def current_state(self) -> Term:
        if self.state is None:
            raise NeedsState
        return self.state

    def effect(self, term: Term) -> list[Term]:
        """The results of an op that took the current state."""
        require_defined(term)
        self.state, *results = unbundle(term)
        return results


def is_defined(term: Term) -> bool:
    return all(condition is not False for condition, _ in term.promises)


def is_positive(size: Size) -> bool:
    return ix.bounds(size)[0] >= 1
