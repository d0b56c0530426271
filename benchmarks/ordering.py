"""Saturation against the same rules in every fixed order. Rewrites the tables of docs/ordering.md.

python benchmarks/ordering.py [--only TEXT] [--unpruned] [--output FILE]
"""

import argparse
import math
import re
import sys
from pathlib import Path

import numpy as np
from fixed_orders import PASSES, Pipelines
from unpruned import unpruned_cost

import eqsat_tensor as et
from eqsat_tensor.files import replace_file
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.program import as_program
from eqsat_tensor.search.measuring import example_arguments, time_programs

PAGE = Path(__file__).resolve().parents[1] / "docs" / "ordering.md"
cut, put = et.extract_slice, et.insert_slice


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


PROGRAMS = {
    "matmul 96x96x96": lambda: matmul(96, 96, 96),
    "matmul 127x129x131": lambda: matmul(127, 129, 131),
    "matmul 7x250x300": lambda: matmul(7, 250, 300),
    "matmul, at most 20 rows": lambda: matmul(et.size("m", max=20), 96, 200),
    "batch of 5 matmuls 33x35x37": lambda: et.tensor("a", (5, 33, 37)) @ et.tensor("b", (5, 37, 35)),
    "matmul and bias": lambda: matmul(61, 83, 101) + et.tensor("bias", (83,)),
    "matmul of slices": lambda: et.tensor("a", (200, 150))[3:190][5:95, 7:120] @ et.tensor("b", (113, 90))[:, 2:77],
    "matmul tiled 3x5": badly_tiled,
    "matmul padded to 128": padded_by_hand,
    "convolution 14x14x20": lambda: et.conv2d(et.tensor("x", (1, 16, 16, 8)), et.tensor("w", (3, 3, 8, 20))),
    "slice of a pad, negated": lambda: -et.pad(et.tensor("x", (300, 301)), 50, 1.0)[60:250, 55:300],
    "row recurrence": recurrence,
}
TOLERANCE = 1.001


def search(program, target, passes):
    """With the passes' families, and the one that makes vectors."""
    return et.optimize(program, target, rules=["vectors", *(PASSES[name] for name in passes)], cache=False)


def compare(name, target, always_unpruned):
    program = as_program(PROGRAMS[name]())
    pipelines = Pipelines(target)
    orders = pipelines.best(program, PASSES)
    order, (cost, greedy) = min(orders.items(), key=lambda item: item[1][0])
    result = search(program, target, PASSES)
    arguments = example_arguments(program)
    for each in (greedy, result.program):
        np.testing.assert_allclose(et.compile(each, target)(*arguments), et.evaluate(program, *arguments), atol=1e-3)
    without, unpruned = {}, None
    if always_unpruned or result.cost > cost * TOLERANCE:
        unpruned = unpruned_cost(program, target, ["vectors", *PASSES.values()], pipelines.tiles)
    for left in PASSES:
        rest = [each for each in PASSES if each != left]
        fixed = min(found[0] for found in pipelines.best(program, rest).values())
        without[left] = fixed, search(program, target, rest).cost
    return {
        "name": name,
        "orders": {each: found[0] for each, found in orders.items()},
        "order": order,
        "cost": cost,
        "search": result,
        "unpruned": unpruned,
        "seconds": time_programs([greedy, result.program], target),
        "without": without,
    }


def mean(ratios):
    listed = list(ratios)
    return math.prod(listed) ** (1 / len(listed))


def table(heading, rows):
    lines = [heading, ["---", *["---:"] * (len(heading) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def orders_table(found, target):
    heading = ["Program", "Worst order", "Best order", "Search", "Unpruned", "Best order, measured"]
    rows = [
        [
            each["name"],
            *(f"{cost * 1e6:.1f}" for cost in (max(each["orders"].values()), each["cost"], each["search"].cost)),
            *("" if seconds is None else f"{seconds * 1e6:.1f}" for seconds in (each["unpruned"], *each["seconds"])),
        ]
        for each in found
    ]
    regrets = {
        order: mean(each["orders"][order] / each["search"].cost for each in found) for order in found[0]["orders"]
    }
    single = min(regrets, key=regrets.get)
    losses = [
        f"{each['name']} ({each['search'].cost / each['cost'] - 1:.1%})"
        for each in found
        if each["search"].cost > each["cost"] * TOLERANCE
    ]
    tried = [each for each in found if each["unpruned"] is not None]
    behind = sum(each["unpruned"] > each["cost"] * TOLERANCE for each in tried)
    notes = [
        f"Microseconds, predicted unless marked, on one thread of a {target.clock_ghz:.1f} GHz CPU with {target.isa}.",
        f"- Each program's own best order costs {mean(e['cost'] / e['search'].cost for e in found):.2f}× the search's"
        f" pick as predicted, and {mean(e['seconds'][0] / e['seconds'][1] for e in found):.2f}× as measured"
        " (geometric means).",
        f"- The best single order, {', '.join(single)}, is predicted to cost {regrets[single]:.2f}×.",
        f"- Predicted loss to the best order, which pruning causes: {', '.join(losses) or 'none'}.",
        f"- Unpruned, the search costs more than the best order on {behind} of the {len(tried)} programs tried.",
    ]
    return "\n\n".join([table([*heading, "Search, measured"], rows), notes[0], "\n".join(notes[1:])])


def without_table(found):
    rows = []
    for left in PASSES:
        fixed, searched = ([each["without"][left][n] / each["search"].cost for each in found] for n in (0, 1))
        rows.append([left, *(f"{pick(ratios):.2f}" for ratios in (fixed, searched) for pick in (mean, max))])
    return table(["Left out", "Best order, mean", "Best order, worst", "Search, mean", "Search, worst"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="print the tables for the programs whose names hold this text")
    parser.add_argument("--unpruned", action="store_true", help="lift the pruning on every program; takes minutes")
    parser.add_argument("--output", type=Path, default=PAGE)
    arguments = parser.parse_args()
    target, found = et.target("cpu", threads=1), []
    for name in (name for name in PROGRAMS if arguments.only in name):
        print(name, file=sys.stderr)
        found.append(compare(name, target, arguments.unpruned))
    if not found:
        parser.error(f"no program's name holds {arguments.only!r}")
    page = PAGE.read_text()
    for mark, text in (("orders", orders_table(found, target)), ("without", without_table(found))):
        print(text, end="\n\n")
        page = re.sub(f"(?<=<!-- {mark} -->\n).*?(?=<!-- end -->)", text + "\n", page, count=1, flags=re.DOTALL)
    if not arguments.only:
        replace_file(arguments.output, page)


if __name__ == "__main__":
    main()
