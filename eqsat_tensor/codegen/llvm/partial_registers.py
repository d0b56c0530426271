"""Loads and stores of some of a register's lanes."""

from __future__ import annotations

import functools

from eqsat_tensor.codegen.llvm.builder import Builder, Register, bits_of, constant, constants
from eqsat_tensor.cost.footprint import PAGE

_WORD = 32  # bits; AVX2 has no masks for narrower lanes
_FEW_LANES = 4  # for which LLVM's branch on each is as quick as anything


def _alignment(value: Register) -> Register:
    return constant("i32", bits_of(value.element) // 8)


def load_lanes(b: Builder, address: Register, mask: Register, around: Register, alignment: int = 0) -> Register:
    """The lanes that a mask names, and those of `around` elsewhere."""
    aligned = constant("i32", alignment) if alignment else _alignment(around)
    name = f"llvm.masked.load.{around.suffix}.p0"
    return b.call(around.element, name, address, aligned, mask, around, width=around.width)


def store_lanes(b: Builder, address: Register, mask: Register, value: Register) -> None:
    b.call("void", f"llvm.masked.store.{value.suffix}.p0", value, address, _alignment(value), mask)
    b.epoch += 1


def load_halves(b: Builder, address: Register, element: str, count: int, width: int) -> Register:
    """A known number of lanes, by two loads that overlap; the others are copies. On some processors, a masked load
    takes as long as twenty multiply-adds."""
    half = 1 << (count - 1).bit_length() - 1
    first, last = (b.load(element, b.offset(address, element, at), half) for at in (0, count - half))
    lanes = (min(lane, count - 1) for lane in range(width))
    return b.shuffle(first, last, [lane if lane < half else lane + 2 * half - count for lane in lanes])


def first_lanes(b: Builder, count: Register, width: int) -> Register:
    lanes = constants([constant("i32", lane) for lane in range(width)])
    return b.compare("slt", lanes, b.splat(b.cast("trunc", count, "i32"), width))


def load_within_page(b: Builder, address: Register, count: Register, like: Register) -> Register:
    """The first `count` lanes, and anything in the others. A register that starts at valid memory and ends in the same
    page cannot fault, so it is loaded whole."""
    load = functools.partial(_load_unless_crossing, b, constant(like.element, 0, like.width))
    return b.call_shared(f"load_within_page.{like.suffix}", load, address, count)


def _load_unless_crossing(b: Builder, zero: Register, address: Register, count: Register) -> Register:
    """The load is volatile, lest LLVM conclude anything from its leaving an array."""

    def masked() -> list[Register]:
        if lacks_masks(b, zero):
            return [load_first(b, address, count, zero)]
        return [load_lanes(b, address, first_lanes(b, count, zero.width), zero)]

    start = b.binary("and", b.cast("ptrtoint", address, "i64"), PAGE - 1)
    fits = b.compare("ule", start, PAGE - zero.width * bits_of(zero.element) // 8)
    (loaded,) = b.branch(
        b.intrinsic("expect", fits, constant("i1", 1)),
        lambda: [b.emit(zero.element, zero.width, f"load volatile {zero.type}, {address}, align 1")],
        masked,
    )
    return b.emit(zero.element, zero.width, f"freeze {loaded}")


def lacks_masks(b: Builder, like: Register) -> bool:
    """Whether `load_first` serves such a register better than `load_lanes`."""
    return b.isa == "avx2" and bits_of(like.element) < _WORD and like.width > _FEW_LANES


def load_first(b: Builder, address: Register, count: Register, like: Register) -> Register:
    """The first `count` narrow lanes, and anything in the others. Whole words are loaded under a mask. The lanes of
    the next word are loaded singly, each from no further on than the last live one, or from the stack if none is."""
    element = like.element
    each, spare = _WORD // bits_of(element), b.stack(element, is_transient=True)
    words, whole = like.width // each, b.binary("udiv", count, each)
    mask = first_lanes(b, whole, words)
    loaded = load_lanes(b, address, mask, constant("i32", 0, words), bits_of(element) // 8)
    last, rest = b.binary("sub", count, 1), constant("i32", 0)
    for lane in range(each - 1):
        at = b.intrinsic("smin", b.binary("add", b.binary("mul", whole, each), lane), last)
        item = b.load(element, b.select(b.compare("sgt", count, 0), b.offset(address, element, at), spare))
        bits = b.cast("zext", b.reinterpret(b.emit(element, 1, f"freeze {item}"), f"i{bits_of(element)}"), "i32")
        rest = b.binary("or", rest, b.binary("shl", bits, lane * bits_of(element)))
    return b.reinterpret(b.select(mask, loaded, b.splat(rest, words)), element)


def store_first(b: Builder, address: Register, count: Register, value: Register) -> None:
    """Fewer lanes than a register has. On some processors, AVX2's masked store takes several times as long."""
    b.call_shared(f"store_first.{value.suffix}", functools.partial(_store_by_halves, b), address, count, value)
    b.epoch += 1


def _store_by_halves(b: Builder, address: Register, count: Register, value: Register) -> None:
    """A store for each bit of the count. Where that is 0, it goes to the stack."""
    spare = b.stack(value.type)
    while half := value.width // 2:
        low, high = (
            b.shuffle(value, None, range(at, at + half)) if half > 1 else b.lane(value, at) for at in (0, half)
        )
        step = b.binary("and", count, half)
        is_taken = b.compare("ne", step, 0)
        b.store(low, b.select(is_taken, address, spare))
        value, address = b.select(is_taken, high, low), b.offset(address, value.element, step)
