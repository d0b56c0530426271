"""What depends on no input is computed once, by small programs of its own, before the kernel is first called."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from eqsat_tensor.builders.reshaping import reshape
from eqsat_tensor.codegen.llvm.schedule import destinations, operand_refs
from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import is_static
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops.control import TUPLE
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, INPUT, constant, empty, input_
from eqsat_tensor.ops.lookups import TABLE
from eqsat_tensor.ops.packing import PACK, pack
from eqsat_tensor.ops.shapes import CAST, EXPAND
from eqsat_tensor.ops.slices import EXTRACT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.weights import is_dense, placeholder
from eqsat_tensor.ops.words import WORDS
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.weights import dense_constants
from eqsat_tensor.rules.fusion import is_copy
from eqsat_tensor.runtime.packing import Derivation


def _is_free(term: Term) -> bool:
    """Whether a term is a view of a leaf, which takes no work."""
    while term.op in (EXTRACT_SLICE, EXPAND, CAST, WORDS):
        term = term.args[0]
    return term.op in (CONSTANT, EMPTY)


def _is_start(term: Term, user: Term | None) -> bool:
    """Whether this is a fill or a broadcast that is only updated or returned. Copying it would take as long."""
    if term.op is not STRUCTURED or term.attrs.maps.reductions or not all(map(_is_free, term.args)):
        return False
    inputs = term.args[:-1]
    if any(arg.ndim >= term.ndim for arg in inputs):
        return False
    if user is None:
        return True
    if user.op in (EXTRACT_SLICE, TUPLE) or user.scope is not ROOT:  # its real use is not known here
        return not inputs
    return (term, 0) in [operand_refs(user)[operand] for operand in destinations(user)]


def _packed_at_once(term: Term) -> Term:
    """A pack of a transpose is a pack of its source, which needs no memory between the two. Any other term stays."""
    if term.op is not PACK:
        return term
    copy = term.args[0]
    if copy.op is not STRUCTURED or not is_copy(copy) or not copy.attrs.maps.projections:
        return term
    read, written = copy.attrs.maps.dims
    if sorted(read) != sorted(written):
        return term
    axes, order = ([read.index(written[axis]) for axis in listed] for listed in (term.attrs.axes, term.attrs.order))
    return pack(copy.args[0], axes, term.attrs.tiles, order, *term.args[1:])


def _has_symbols(term: Term) -> bool:
    return any(atom.kind == "symbol" for value in term.symbolic for atom in value.leaves)


def constant_parts(program: Program) -> list[Term]:
    """The largest tensors that depend on no input and no symbol, and are worth computing ahead.
    Each comes after those that it needs."""
    closed: set[Term] = set()
    uses: list[tuple[Term, Term | None]] = [(root, None) for root in program.roots]
    terms = list(walk(program.roots))
    for term in terms:
        if closed.issuperset(term.needs) and term.op is not INPUT and not _has_symbols(term):
            closed.add(term)
        else:
            uses += [(need, term) for need in term.needs if need in closed]
    parts: set[Term] = set()
    seen: set[Term] = set()
    while uses:
        term, user = uses.pop()
        if term not in closed:
            continue
        if term.scope is not ROOT or term.op in (TUPLE, TABLE):
            uses += [(need, term) for need in term.needs if term not in seen]
            seen.add(term)
        elif term.kind == "tensor" and is_static(term.shape) and not _is_free(term) and not _is_start(term, user):
            parts.add(term)
    return [term for term in terms if term in parts]


class FoldedProgram(NamedTuple):
    """`program` has placeholders for its constant parts. `numbers` says which of a blueprint's values each of its dense
    constants is. Equal layers share their `packers`."""

    program: Program
    numbers: dict[Term, int]
    packers: list[Program]
    derivations: list[Derivation]


@inside(ROOT)
def fold_constants(program: Program, given: Sequence[Term], run: Callable[[Program], NDArray]) -> FoldedProgram:
    """`given` are the program's dense constants, whose elements are not looked at. The packer of a part that needs none
    of them is `run` now, since it may turn out to be one number."""
    numbers = {term: number for number, term in enumerate(given)}
    packers: dict[Program, int] = {}
    derivations: list[Derivation] = []
    rebuild = Rebuilder()
    for part in constant_parts(program):
        work = (
            _packed_at_once(rebuild(part)) if part.ndim else reshape(rebuild(part), (1,))
        )  # a constant without axes is a splat
        operands = dense_constants([work])
        inputs = tuple(input_(f"constant{number}", term.type) for number, term in enumerate(operands))
        body = Rebuilder(terms=dict(zip(operands, inputs)))(work)
        packer = Program(program.name, (*inputs, input_("result", work.type)), (body,))
        if 0 in part.shape:
            rebuild.terms[part] = empty(part.type)
        elif not operands and not is_dense(value := constant(run(packer), work.single)):
            rebuild.terms[part] = constant(value.attrs.value.array, part.single)
        else:
            number = len(given) + len(derivations)
            value = placeholder(number, work.shaped)
            numbers[value] = number
            derivations.append(
                Derivation(packers.setdefault(packer, len(packers)), tuple(numbers[each] for each in operands))
            )
            rebuild.terms[part] = value if part.ndim else reshape(value, ())
    main = program.with_root(rebuild(program.root)) if rebuild.terms else program
    return FoldedProgram(main, numbers, list(packers), derivations)
