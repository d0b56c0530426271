"""The search against the same rules in every fixed order, in measured time.

Rewrites the tables of docs/results/ordering.md.

python benchmarks/ordering.py [--only TEXT] [--output FILE]
"""

import argparse
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from fixed_orders import PASSES, Pipelines
from pages import filled

import eqsat_tensor as et
from eqsat_tensor.files import replace_file
from eqsat_tensor.ir import index as ix
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.search.cost_models import price

PAGE = Path(__file__).resolve().parents[1] / "docs/results/ordering.md"
ROUNDS = 50
TURN_SECONDS = 0.0005
LEAST_CALLS = 2  # in a turn, since the first finds the caches cold
TIE = 1.05  # times that are closer than this count as equal
cut, put = et.extract_slice, et.insert_slice


class Case(NamedTuple):
    """`rules` are a user's. A timed call runs the program once for each of `lengths`, as its run-time size."""

    build: Callable
    rules: tuple = ()
    lengths: tuple[int, ...] = (0,)


def matmul(m, n, k):
    return et.tensor("a", (m, k)) @ et.tensor("b", (k, n))


def accumulate(a, b, c):
    return et.contract(lambda i, j, k: [(i, k), (k, j), (i, j)], a, b, c)


def badly_tiled():
    a, b, c = et.tensor("a", (100, 77)), et.tensor("b", (77, 123)), et.tensor("c", (100, 123))

    def tile(i, j, out):
        rows, columns = ix.minimum(3, 100 - i), ix.minimum(5, 123 - j)
        operands = cut(a, (i, 0), (rows, 77)), cut(b, (0, j), (77, columns)), cut(out, (i, j), (rows, columns))
        return put(accumulate(*operands), out, (i, j))

    return et.for_(0, 100, 3, c, lambda i, outer: et.for_(0, 123, 5, outer, lambda j, inner: tile(i, j, inner)))


def padded_by_hand():
    a, b = et.tensor("a", (70, 66)), et.tensor("b", (66, 67))
    return (et.pad(a, [(0, 58), (0, 62)]) @ et.pad(b, [(0, 62), (0, 61)]))[:70, :67]


def recurrence():
    """A loop that is no tiled op, since each tile reads a row of the one before."""
    x = et.tensor("x", (203, 48))

    def tile(at, out):
        part = cut(out, (at, 0), (ix.minimum(8, 203 - at), 48))
        return put(part * 0.5 + out[at - 1], out, (at, 0))

    return et.for_(1, 203, 8, x, tile)


def peeled_by_hand():
    a, b = et.tensor("a", (101, 64)), et.tensor("b", (64, 90))
    whole = et.for_(0, 100, 2, et.empty((101, 90)), lambda i, out: put(cut(a, (i, 0), (2, 64)) @ b, out, (i, 0)))
    return put(a[100:] @ b, whole, (100, 0))


def split_by_hand():
    """Tiles of 20 columns. A whole one takes a fast path, and the last is padded."""
    a, b = et.tensor("a", (90, 64)), et.tensor("b", (64, 110))

    def tile(j, out):
        width = ix.minimum(20, 110 - j)
        part = cut(b, (0, j), (64, width))
        full = et.if_(width == 20, lambda: et.cast(part, (64, 20)), lambda: et.pad(part, [(0, 0), (0, 20 - width)]))
        return put((a @ full)[:, 0:width], out, (0, j))

    return et.for_(0, 110, 20, et.empty((90, 110)), tile)


def two_products(m, n, k):
    b = et.tensor("b", (k, n))
    return et.tensor("a", (m, k)) @ b + et.tensor("c", (m, k)) @ b


def factor_few_rows():
    """The guard keeps it from matching anything but a tile."""
    m, n, k = map(et.size, "mnk")
    a, b, c = et.tensor("a", (m, k)), et.tensor("b", (k, n)), et.tensor("c", (m, k))
    return et.rule("factor-few-rows", a @ b + c @ b, (a + c) @ b, when=m <= 8, over="reals")


CASES = {
    "matmul 96x96x96": Case(lambda: matmul(96, 96, 96)),
    "matmul 127x129x131": Case(lambda: matmul(127, 129, 131)),
    "matmul 7x250x300": Case(lambda: matmul(7, 250, 300)),
    "batch of 5 matmuls 33x35x37": Case(lambda: et.tensor("a", (5, 33, 37)) @ et.tensor("b", (5, 37, 35))),
    "matmul and bias": Case(lambda: matmul(61, 83, 101) + et.tensor("bias", (83,))),
    "matmul of slices": Case(
        lambda: et.tensor("a", (200, 150))[3:190][5:95, 7:120] @ et.tensor("b", (113, 90))[:, 2:77]
    ),
    "convolution 14x14x20": Case(lambda: et.conv2d(et.tensor("x", (1, 16, 16, 8)), et.tensor("w", (3, 3, 8, 20)))),
    "slice of a pad, negated": Case(lambda: -et.pad(et.tensor("x", (300, 301)), 50, 1.0)[60:250, 55:300]),
    "row recurrence": Case(recurrence),
    "matmul, at most 20 rows": Case(lambda: matmul(et.size("m", max=20), 96, 200), lengths=(1, 7, 20)),
    "matmul, any columns": Case(lambda: matmul(50, et.size("n"), 64), lengths=(9, 64, 150)),
    "matmul, already tiled 3x5": Case(badly_tiled),
    "matmul, already padded to 128": Case(padded_by_hand),
    "matmul, already tiled and peeled": Case(peeled_by_hand),
    "matmul, already tiled, padded and split": Case(split_by_hand),
    "two matmuls and a rule for tiles": Case(lambda: two_products(201, 129, 131), rules=(factor_few_rows(),)),
}


class Entry(NamedTuple):
    """A case's programs, each as a call. `without` has predicted costs with a family left out, over the search's."""

    name: str
    orders: dict[tuple[str, ...], list[Callable]]
    fixed: list[Callable]
    search: Callable
    without: dict[str, tuple[float, float]]


class Comparison(NamedTuple):
    """Measured seconds. `orders` has each order's fastest program, and `best` is the fastest of all."""

    name: str
    distinct: int
    orders: dict[tuple[str, ...], float]
    best: float
    search: float


def search(program, target, passes, rules):
    """With the passes' families, the one that makes vectors, and the user's rules."""
    return et.optimize(program, target, rules=["vectors", *(PASSES[name] for name in passes), *rules], cache=False)


def arguments_for(program, length):
    generator = np.random.default_rng(0)
    shapes = ([size if isinstance(size, int) else length for size in each.shape] for each in program.inputs)
    return [generator.random(shape, np.float32) - 0.5 for shape in shapes]


def checked_call(program, target, examples):
    """Compiles a program, and gives a function that runs it on all the (arguments, expected result) pairs."""
    kernel = et.compile(program, target)
    for arguments, expected in examples:
        np.testing.assert_allclose(kernel(*arguments), expected, atol=1e-3)
    return lambda: [kernel(*arguments) for arguments, _ in examples]


def enter(name, target):
    print(name, file=sys.stderr)
    case = CASES[name]
    program, pipelines = as_program(case.build()), Pipelines(target, case.rules)
    orders, result = pipelines.programs(program, PASSES), search(program, target, PASSES, case.rules)
    given = [arguments_for(program, length) for length in case.lengths]
    examples = [(arguments, et.evaluate(program, *arguments)) for arguments in given]
    fixed = {each: checked_call(each, target, examples) for each in distinct(orders)}
    without = {}
    for left in PASSES:
        rest = [each for each in PASSES if each != left]
        cheapest = min(price(each, target) for each in distinct(pipelines.programs(program, rest)))
        without[left] = cheapest / result.cost, search(program, target, rest, case.rules).cost / result.cost
    calls = {order: [fixed[each] for each in programs] for order, programs in orders.items()}
    return Entry(name, calls, list(fixed.values()), checked_call(result.program, target, examples), without)


def distinct(orders):
    return dict.fromkeys(each for programs in orders.values() for each in programs)


def race(calls):
    """Each call's least time. They take short turns, so that each meets some of a noisy machine's quiet moments."""
    best = dict.fromkeys(calls, math.inf)
    for call in calls * ROUNDS:
        stop, count = time.perf_counter() + TURN_SECONDS, 0
        while (start := time.perf_counter()) < stop or count < LEAST_CALLS:
            call()
            best[call], count = min(best[call], time.perf_counter() - start), count + 1
    return best


def compare(entries):
    """The least of many noisy times is too low, so one race picks the fastest programs and another one times them."""
    calls = [call for entry in entries for call in (*entry.fixed, entry.search)]
    heat, final = race(calls), race(calls)

    def fastest(rivals):
        return final[min(rivals, key=heat.get)]

    for entry in entries:
        orders = {order: fastest(rivals) for order, rivals in entry.orders.items()}
        yield Comparison(entry.name, len(entry.fixed), orders, fastest(entry.fixed), final[entry.search])


def table(heading, rows):
    lines = [heading, ["---", *["---:"] * (len(heading) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def orders_table(found, target):
    single = min(found[0].orders, key=lambda order: geometric_mean(each.orders[order] for each in found))
    ratios = [
        [seconds / each.search for seconds in (each.best, each.orders[single], max(each.orders.values()))]
        for each in found
    ]
    rows = [
        [each.name, str(each.distinct), f"{each.search * 1e6:.1f}", *(f"{ratio:.2f}×" for ratio in row)]
        for each, row in zip(found, ratios)
    ]
    rows.append(["Geometric mean", "", "", *(f"{geometric_mean(column):.2f}×" for column in zip(*ratios))])
    wins = [each.name for each in found if each.best > each.search * TIE]
    losses = [each.name for each in found if each.search > each.best * TIE]
    heading = ["Program", "Programs timed", "Search, µs", "Best order", "One order", "Worst order"]
    notes = [
        f"- The search beats every order by more than {TIE - 1:.0%} on {len(wins)}: {'; '.join(wins) or 'none'}.",
        f"- Some order beats the search by as much on {len(losses)}: {'; '.join(losses) or 'none'}.",
        f"- The other {len(found) - len(wins) - len(losses)} are ties.",
        f"- The one order is {', '.join(single)}.",
    ]
    machine = f"Measured on one thread of a {target.clock_ghz:.1f} GHz CPU with {target.isa}."
    return "\n\n".join([table(heading, rows), machine, "\n".join(notes)])


def without_table(entries):
    rows = []
    for left in PASSES:
        sides = zip(*(each.without[left] for each in entries))
        rows.append([left, *(f"{pick(ratios):.2f}×" for ratios in sides for pick in (geometric_mean, max))])
    return table(["Left out", "Best order, mean", "Best order, worst", "Search, mean", "Search, worst"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="print the tables for the programs whose names hold this text")
    parser.add_argument("--output", type=Path, default=PAGE)
    arguments = parser.parse_args()
    target = et.target("cpu", threads=1)
    entries = [enter(name, target) for name in CASES if arguments.only in name]
    if not entries:
        parser.error(f"no program's name holds {arguments.only!r}")
    page = PAGE.read_text()
    for mark, text in (("orders", orders_table(list(compare(entries)), target)), ("without", without_table(entries))):
        print(text, end="\n\n")
        page = filled(page, mark, text)
    if not arguments.only:
        replace_file(arguments.output, page)


if __name__ == "__main__":
    main()
