"""The state of one function being written: the open block, the value of each term, constants and casts."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeAlias

from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir import types
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Notes, Op, Term, region_terms
from eqsat_tensor.mlir import tree, unsigned
from eqsat_tensor.mlir.affine import projection
from eqsat_tensor.mlir.attributes import AttributeParser
from eqsat_tensor.mlir.literals import literal
from eqsat_tensor.mlir.provenance import ON_TERMINATOR, Reading, TermTracer
from eqsat_tensor.mlir.tree import Attribute, BasicBlock, Operation, Raw, ShapedType, Value

# A `Value`; a tuple of these for a tuple; None for what MLIR has no value for: the state, or a vector with no lanes.
Emitted: TypeAlias = Any
Emit: TypeAlias = Callable[["Emitter", Term], Emitted]
OperandGroup: TypeAlias = Value | Sequence[Value] | None
EMITTERS: dict[Op, Emit] = {}


def emits(*ops: Op) -> Callable[[Emit], Emit]:
    def register(emit: Emit) -> Emit:
        EMITTERS.update(dict.fromkeys(ops, emit))
        return emit

    return register


@lru_cache(maxsize=1024)
def element(dtype: str) -> tree.MlirType:
    return types.signless(dtype) if dtype in types.BITS else AttributeParser(dtype).type()


def static(sizes: Iterable[Size]) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) and size >= 0 else None for size in sizes)


def shaped(kind: str, sizes: Iterable[Size], dtype: str) -> ShapedType:
    return ShapedType(kind, static(sizes), element(dtype))


def spelled(type_: types.Scalar | types.Shaped) -> tree.MlirType:
    """The MLIR type that is static wherever this one is."""
    if isinstance(type_, types.Scalar):
        return element(type_.dtype)
    if type_.kind == "vector" and None in static(type_.shape):
        raise UnsupportedError(f"MLIR has no type for {type_}: a vector's sizes must be constants")
    return ShapedType(type_.kind, static(type_.shape), element(type_.dtype), type_.layout)


def is_absent(type_: types.Type) -> bool:
    return type_ == types.STATE or (isinstance(type_, types.Shaped) and type_.kind == "vector" and 0 in type_.shape)


def spelled_leaves(type_: types.Type) -> list[tree.MlirType]:
    return [spelled(leaf) for leaf in types.flatten(type_) if not is_absent(leaf)]


def nested(type_: types.Type, values: Iterable[Value]) -> Emitted:
    """Gives flat results the structure of a type."""
    remaining = iter(values)
    if isinstance(type_, types.Tuple):
        return tuple(nested(item, remaining) for item in type_.items)
    return None if is_absent(type_) else next(remaining)


def flat(emitted: Emitted) -> list[Value]:
    if isinstance(emitted, tuple):
        return [value for item in emitted for value in flat(item)]
    return [] if emitted is None else [emitted]


def shaped_type(value: Value) -> ShapedType:
    assert isinstance(value.type, ShapedType)
    return value.type


def attributes_of(notes: Notes) -> dict[str, Attribute]:
    return {name: Raw(text) for name, text in notes}


def annotate(op: Operation, notes: Notes) -> None:
    """A terminator's note is dropped where the op is now written without that region."""
    for name, attribute in attributes_of(notes).items():
        number, _, own = name.removeprefix(ON_TERMINATOR).partition(" ")
        if not name.startswith(ON_TERMINATOR):
            op.attributes[name] = attribute
        elif int(number) < len(op.regions) and op.regions[int(number)]:
            op.regions[int(number)][0].operations[-1].attributes[own] = attribute


class Emitter:
    """`known` maps terms, index expressions and atoms to values, and forgets a region's when it closes.

    A term's value may be spelled more or less statically than its type; `value` and `cast` settle that on demand.
    """

    def __init__(self, spellings: Mapping[Term, Attribute], reading: Reading | None, keeps_packs: bool) -> None:
        self.spellings, self.keeps_packs = spellings, keeps_packs
        self.provenance = TermTracer(reading or Reading((), {}, frozenset()))
        # No rule makes the few ops that MLIR verifies but cannot lower, so a file that had one gets it back.
        self.from_mlir = reading is not None
        self.known: dict[Any, Emitted] = {}
        self.symbols: dict[Hashable, Callable[[], Value]] = {}
        self.producers: dict[Value, Operation] = {}
        self.effects: set[Operation] = set()
        self.foreign: set[Operation] = set()  # ops whose regions are the user's, and stay as they are
        self._block = BasicBlock()
        self._added: list[Hashable] = []
        self._homes: dict[Value, BasicBlock] = {}
        self._derived: dict[Hashable, Value] = {}
        self._with_sign: dict[Value, Value] = {}  # the unsigned value that a signless one was cast from
        self._constants = BasicBlock()
        self._principal: Operation | None = None

    def remember(self, key: Hashable, emitted: Emitted) -> Emitted:
        self.known[key] = emitted
        self._added.append(key)
        return emitted

    def tag(self, key: Hashable, emitted: Emitted) -> None:
        """Gives the ops that make or cast a value the attributes that they were read with."""
        for notes, cast in self.provenance.tags(key) if isinstance(emitted, Value) else ():
            value = emitted if cast is None else self.cast(emitted, cast)
            if value in self.producers:
                annotate(self.producers[value], notes)

    @contextmanager
    def region(self, arguments: Sequence[Value] = ()) -> Iterator[BasicBlock]:
        saved = self._block, self._added
        self._block, self._added = BasicBlock(list(arguments)), []
        self._homes.update(dict.fromkeys(arguments, self._block))
        yield self._block
        for key in self._added:
            self.known.pop(key, None)
        self._block, self._added = saved

    def append(self, op: Operation, block: BasicBlock | None = None) -> Operation:
        block = block or self._block
        block.operations.append(op)
        for result in op.results:
            self._homes[result], self.producers[result] = block, op
        return op

    def operation(
        self,
        name: str,
        *groups: OperandGroup,
        results: Sequence[tree.MlirType] = (),
        regions: Sequence[BasicBlock | None] = (),
        **attributes: Attribute,
    ) -> Operation:
        """Adds an op. The last one that a term adds takes its notes."""
        self._principal = self.append(tree.make(name, *groups, results=results, attributes=attributes, regions=regions))
        return self._principal

    def add(self, name: str, result: tree.MlirType, *groups: OperandGroup, **attributes: Any) -> Value:
        return self.operation(name, *groups, results=[result], **attributes).results[0]

    def glue(self, name: str, result: tree.MlirType, *groups: OperandGroup, **attributes: Attribute) -> Value:
        """Adds an op that takes no notes."""
        return self.append(tree.make(name, *groups, results=[result], attributes=attributes)).results[0]

    def beside(self, name: str, result: tree.MlirType, source: Value, *more: Value | tuple[()]) -> Value:
        """An op that cannot fault, made once, in the block that defines `source`."""
        key = (name, result, source, more)
        if key not in self._derived:
            op = tree.make(name, source, *more, results=[result])
            self._derived[key] = self.append(op, self._homes[source]).results[0]
        return self._derived[key]

    def constant(self, value: Any, of: tree.MlirType, key: Hashable = None, text: Attribute | None = None) -> Value:
        """At the top of the function. `key` identifies a value that is an array."""
        key = (value if key is None else key, of)
        if key not in self._derived:
            op = tree.make(
                "arith.constant", results=[of], attributes={"value": literal(value, of) if text is None else text}
            )
            op.results[0].name = f"c{value}" if of == "index" else "cst"
            self._derived[key] = self.append(op, self._constants).results[0]
        return self._derived[key]

    def cast(self, value: Value, to: tree.MlirType) -> Value:
        if (inside := unsigned.signless_type(to)) != to:
            value = self.cast(value, inside)
            return self._with_sign.get(value) or self._change_sign(value, to)
        have = value.type
        if have == to or not isinstance(have, ShapedType) or not isinstance(to, ShapedType):
            return value
        if any(a is not None and b is not None and a != b for a, b in zip(have.shape, to.shape)):
            value = self.cast(value, replace(have, shape=(None,) * len(have.shape)))
        if all(b is None or a == b for a, b in zip(shaped_type(value).shape, to.shape)):
            return self.beside(f"{to.kind}.cast", to, value)
        # A new static size is a promise, which may hold only in this branch or loop.
        if (key := ("cast", value, to)) not in self.known:
            self.remember(key, self.glue(f"{to.kind}.cast", to, value))
        return flat(self.known[key])[0]

    def signless(self, value: Value) -> Value:
        """An argument, or the result of an op that we do not model, in the type that we compute with."""
        if (inside := unsigned.signless_type(value.type)) == value.type:
            return value
        changed = self._change_sign(value, inside)
        self._with_sign[changed] = value
        return changed

    def _change_sign(self, value: Value, to: tree.MlirType) -> Value:
        """IREE takes only `tensor.bitcast`, and stock MLIR lowers only a cast of each element: follow the input."""
        if not isinstance(to, ShapedType) or to.kind != "tensor":
            return self.glue(unsigned.CAST, to, value)
        if unsigned.CAST not in self.provenance.reading.op_names:
            return self.glue("tensor.bitcast", to, value)
        axes = [self.constant(axis, "index") for axis, size in enumerate(to.shape) if size is None]
        result = self.glue("tensor.empty", to, [self.glue("tensor.dim", "index", value, axis) for axis in axes])
        with self.region([Value(shaped_type(value).element, "in"), Value(to.element, "out")]) as body:
            self.append(tree.make("linalg.yield", [self._change_sign(body.arguments[0], to.element)]))
        rank = len(to.shape)
        traits: dict[str, Attribute] = {
            "indexing_maps": (projection(rank, range(rank)),) * 2,
            "iterator_types": ("parallel",) * rank,
        }
        copy = tree.make("linalg.generic", [value], [result], results=[to], attributes=traits, regions=[body])
        return self.append(copy).results[0]

    def hide(self, value: Value, axes: Iterable[int]) -> Value:
        """Makes some sizes dynamic, so that the verifier passes code that is undefined if it ever runs."""
        type_, hidden = shaped_type(value), set(axes)
        return self.cast(
            value, replace(type_, shape=tuple(None if n in hidden else s for n, s in enumerate(type_.shape)))
        )

    def raw(self, term: Term) -> Emitted:
        """The term's value, however it is spelled."""
        return self.known[term]

    def value(self, term: Term) -> Value:
        """The term's value, static exactly where its type is."""
        found: Value = self.known[term]
        return found if term.kind == "scalar" else self.cast(found, spelled(term.single))

    def values(self, term: Term, wanted: Sequence[tree.MlirType]) -> list[Value]:
        return [self.cast(value, to) for value, to in zip(flat(self.known[term]), wanted, strict=True)]

    def run(self, roots: Sequence[Term], scope: Scope) -> None:
        """Writes, into the open block, what one run of `scope` computes for `roots`."""
        for term in region_terms(roots, scope, self.known):
            if term.op not in EMITTERS:
                raise UnsupportedError(term.op.refusal("the MLIR writer"))
            self._principal = None
            written = self.provenance.as_promised(term)
            emitted = self.remember(term, None if _has_no_lanes(term) else EMITTERS[term.op](self, written))
            if self._principal is not None:
                annotate(self._principal, written.notes)
            self.tag(term, emitted)

    def finish(self, body: BasicBlock) -> None:
        """Puts the constants first, and drops the ops that a more direct spelling left unused."""
        body.operations[:0] = self._constants.operations
        self._sweep(body, set())

    def _sweep(self, block: BasicBlock, used: set[Value]) -> None:
        kept = []
        for op in reversed(block.operations):
            if op in self.effects or not op.results or not used.isdisjoint(op.results):
                kept.append(op)
                used.update(op.operands)
                if op not in self.foreign:
                    for region in op.regions:
                        for inner in region:
                            self._sweep(inner, used)
                elif op.regions:
                    used.update(value for inner in op.walk() for value in inner.operands)
        block.operations = kept[::-1]

    def effect(self, op: Operation) -> Operation:
        """Marks an op that stays even if nothing uses its results."""
        self.effects.add(op)
        self._principal = op
        return op


def _has_no_lanes(term: Term) -> bool:
    return is_absent(term.type) and term.kind == "vector"
