"""Float products of quantized weights: how the weights are stored, and where they are made into floats."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.builders.creation import full
from eqsat_tensor.ir.term import Op, Term, walk
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.ops.body import ELEMENT, POSITION, element, position
from eqsat_tensor.ops.holes import call_body
from eqsat_tensor.ops.leaves import empty, scalar
from eqsat_tensor.ops.scalars import ARITH, arith, convert, multiply_add
from eqsat_tensor.ops.structured import Maps, maps_of, projection, structured
from eqsat_tensor.ops.words import items_along, words_of
from eqsat_tensor.programs.rule import REALS, Lemma, Params, Statement, Suggestion, schema
from eqsat_tensor.rules.patterns import CONTRACTIONS, any_op, sizes, spelled, tensor
from eqsat_tensor.rules.words import within

NIBBLE, NIBBLES_A_WORD = 4, 8


def nibble_limits(signed: bool) -> tuple[int, int]:
    return (-(2**NIBBLE) // 2, 2**NIBBLE // 2 - 1) if signed else (0, 2**NIBBLE - 1)


@schema("pack-nibbles", lambda: [(rank, *each) for rank in (3, 4) for each in (("i8", True), ("u8", False))])
def pack_nibbles(rank: int, dtype: str, signed: bool) -> Statement:
    """Integers that need only four bits are the unpacking of words, which each hold eight along the last axis but one.
    For a constant, packing is done when it is compiled."""
    *outer, lanes = sizes("n", rank - 1)
    x, axis = tensor("x", (*outer, NIBBLES_A_WORD, lanes), dtype), rank - 2

    def nibble(word: Term, _: Term) -> Term:
        top = scalar(NIBBLE * (NIBBLES_A_WORD - 1), "i32")
        low = convert(position(axis), "i32") * scalar(NIBBLE, "i32")
        amount = arith("andi", top - low if signed else low, top)  # the mask shows the prover that it is in range
        if signed:
            return convert(arith("shrsi", arith("shli", word, amount), top), dtype)
        return convert(arith("andi", arith("shrui", word, amount), scalar(2**NIBBLE - 1, "i32")), dtype)

    maps = maps_of([projection([loop for loop in range(rank) if loop != axis]), projection(range(rank))])
    unpacked = structured(maps, nibble, [words_of(items_along(x, axis), NIBBLE), empty(x.type)])
    return Statement(x, unpacked, guards=within(x, *nibble_limits(signed)))


into_nibbles = pack_nibbles.step()


def _packed_factors() -> list[Params]:
    return [(CONTRACTIONS[0], (1,), False, ()), (spelled("ac,cb,b->ab"), (1, 2), False, ())]


@schema("pack-factor", _packed_factors)
def pack_factor(maps: Maps, packed: tuple[int, ...], is_first: bool, asked: tuple[int, ...]) -> Statement:
    """A factor of a float product that only some inputs decide, such as a dequantized weight, is computed into a
    tensor first. It may ask for its position in some loops."""
    dtypes = [*(f"?T{number}" for number in range(maps.inputs)), "f32"]
    op, rest = any_op(maps, dtypes=dtypes), [number for number in range(maps.inputs) if number not in packed]
    varying = set(asked).union(*map(maps.loops_of, packed))
    loops = sorted(varying, key=lambda loop: (loop == maps.dims[-1][-1], loop))

    def factor(items: Sequence[Term], positions: Sequence[int]) -> Term:
        return call_body("f", ["f32"], items, list(map(position, positions)))[0]

    def step(own: Term, others: Sequence[Term], total: Term) -> Term:
        other = call_body("g", ["f32"], others, [])[0]
        return total + (own * other if is_first else other * own)

    def whole(*items: Term) -> Term:
        return step(factor([items[n] for n in packed], asked), [items[n] for n in rest], items[-1])

    own = [projection(list(map(loops.index, maps.dims[number]))) for number in packed]  # type: ignore[arg-type]
    panel = structured(
        maps_of([*own, projection(range(len(loops)))]),
        lambda *items: factor(items[:-1], list(map(loops.index, asked))),
        [*(op.operands[n] for n in packed), empty(Shaped("tensor", tuple(op.extents[n] for n in loops), "f32"))],
        [op.origin[loop] for loop in loops],
    )
    plain = structured(
        maps_of([*(maps.maps[number] for number in rest), projection(loops), maps.maps[-1]]),
        lambda *items: step(items[-2], items[:-2], items[-1]),
        [*(op.operands[number] for number in rest), panel, *op.outputs],
    )
    never_faults = Lemma(factor([element(number, dtypes[number]) for number in packed], asked))
    return Statement(structured(maps, whole, op.operands, op.origin), plain, lemmas=(never_faults,))


def factor_suggestion(term: Term, panels: Sequence[int]) -> Suggestion | None:
    """For the factor that is computed from these inputs alone, if there is one."""
    maps, body = term.attrs.maps, term.attrs.body
    products = list(body.summed_products.values()) if maps.outputs == 1 and term.dtype == "f32" else []
    for side, factor in enumerate(products[0].args if products and not body.can_fault else ()):
        read = _read(factor, ELEMENT)
        if factor.op is ARITH and read == tuple(panels) and all(map(maps.is_projection, read)):
            return Suggestion((maps, read, side == 0, _read(factor, POSITION)))
    return None


compute_factor = pack_factor.step()


def _scalings() -> list[Params]:
    plain = [(spelled(text), 2, (1,), (False, False), ()) for text in ("ac,cb,b->ab", "acd,cdb,cb->ab")]
    return [*plain, (spelled("acde,cdb,cb->ab"), 2, (1,), (False, False), (4,))]


@schema("scale-sums", _scalings, vectors=True, needs_reals=True)
def scale_sums(
    maps: Maps, scale: int, scaled: tuple[int, ...], firsts: tuple[bool, bool], asked: tuple[int, ...]
) -> Statement:
    """The scale that the weights of an innermost sum share multiplies that sum, and not each term. `firsts` says
    whether the scaled weight is the first factor of its product, and the scale of its."""
    dtypes = [f"?T{n}" if n != scale else "f32" for n in range(maps.inputs)] + ["f32"]
    op, unscaled = (
        any_op(maps, dtypes=dtypes, units=maps.reductions[:-1]),
        [n for n in range(maps.inputs) if n != scale],
    )

    def times(own: Term, other: Term, is_first: bool) -> Term:
        return own * other if is_first else other * own

    def product(numbers: Sequence[int], start: Term) -> Term:
        def step(*elements: Term) -> Term:
            items = dict(zip(numbers, elements))
            weight = call_body("f", ["f32"], [items[n] for n in scaled], list(map(position, asked)))[0]
            weight = times(items[scale], weight, firsts[1]) if scale in items else weight
            other = call_body("g", ["f32"], [items[n] for n in unscaled if n not in scaled], [])[0]
            return elements[-1] + times(weight, other, firsts[0])

        own = maps_of([*(maps.maps[n] for n in numbers), maps.maps[-1]])
        return structured(own, step, [*(op.operands[n] for n in numbers), start], op.origin)

    (start,), loops = op.outputs, sorted({*maps.parallel, *maps.loops_of(scale)})
    result, spread = (projection(list(map(loops.index, maps.dims[n]))) for n in (-1, scale))  # type: ignore[arg-type]
    sums = product(unscaled, full(start.shape, 0, "f32"))
    added = structured(maps_of([result, spread, result]), multiply_add, [sums, op.operands[scale], start])
    return Statement(product(range(maps.inputs), start), added, over=REALS)


def scale_suggestion(term: Term) -> Suggestion | None:
    """For a product in which one factor is a weight times a scale that does not vary along the innermost sum."""
    maps, products = term.attrs.maps, term.attrs.body.summed_products.values()
    factors = [(side, each) for product in products for side, each in enumerate(product.args) if each.op is ARITH]
    for side, factor in (
        factors if maps.outputs == 1 and term.dtype == "f32" and maps.projections and maps.reductions else ()
    ):
        for at, scale in enumerate(factor.args if factor.attrs.name == "mulf" else ()):
            if scale.op is ELEMENT and maps.reductions[-1] not in maps.dims[scale.attrs.operand]:
                scaled, asked = (_read(factor.args[1 - at], leaf) for leaf in (ELEMENT, POSITION))
                return Suggestion((maps, scale.attrs.operand, scaled, (side == 0, at == 0), asked))
    return None


def _read(value: Term, leaf: Op) -> tuple[int, ...]:
    """The operands whose elements a value of a body uses, or the loops whose positions it does."""
    return tuple(sorted({step.attrs[0] for step in walk([value]) if step.op is leaf}))


scale_after_summing = scale_sums.step()

RULES = [pack_nibbles, pack_factor, scale_sums]
