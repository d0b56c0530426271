"""How a search with five algebraic rules of a user's scales with the program.

python benchmarks/native_rules.py [LAYERS ...]    a layer is 11 ops; the default is 10, 100 and 1,000 layers
"""

import math
import sys
import time

import eqsat_tensor as et
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.structured import STRUCTURED, extents

TOKENS, WIDTH, RANK = 24, 96, 4


def algebra():
    rows, inner, columns, last = map(et.size, ("rows", "inner", "columns", "last"))
    a, c = et.tensor("a", (rows, inner)), et.tensor("c", (columns, last))
    b, other = (et.tensor(name, (inner, columns)) for name in ("b", "other"))
    return [
        et.rule("associate", (a @ b) @ c, a @ (b @ c), both_ways=True, over="reals"),
        et.rule("distribute", a @ (b + other), a @ b + a @ other, both_ways=True, over="reals"),
        et.rule("transpose-product", (a @ b).T, b.T @ a.T, both_ways=True),
        et.rule("transpose-twice", a.T.T, a),
        et.rule("commute", b + other, other + b),
    ]


def network(layers, best=False):
    """Each layer has a sum to factor, a low-rank product to regroup and transposes to cancel. `best` has done that."""
    x = et.tensor("x", (TOKENS, WIDTH))
    for layer in range(layers):
        first, second, out = (et.tensor(f"{name}{layer}", (WIDTH, WIDTH)) for name in ("first", "second", "out"))
        down, up = et.tensor(f"down{layer}", (WIDTH, RANK)), et.tensor(f"up{layer}", (RANK, WIDTH))
        if best:
            x = et.tanh((et.tanh(x @ (first + second)) @ down) @ (up @ out))
        else:
            x = et.tanh((out.T @ (et.tanh(x @ first + x @ second) @ (down @ up)).T).T)
    return x


def structured_ops(root):
    return [term for term in walk([root]) if term.op is STRUCTURED]


def flops(root):
    return sum(math.prod(extents(op)) * len(op.attrs.body.operations) for op in structured_ops(root))


def main():
    rules = algebra()
    et.optimize(network(1), "generic", rules=rules)  # proves the rules and loads egglog
    print("| Ops | E-nodes | Stop reason | CPU seconds | Work kept | By hand |")
    print("| ---: | ---: | --- | ---: | ---: | ---: |")
    for layers in map(int, sys.argv[1:] or (10, 100, 1000)):
        root, start = network(layers), time.process_time()
        result = et.optimize(root, "generic", rules=rules, cost_model="arithmetic")
        seconds, nodes = time.process_time() - start, result._outcome.search.saturation.nodes
        kept, best = (flops(each) / flops(root) for each in (result.program.root, network(layers, best=True)))
        ops = len(structured_ops(root))
        print(f"| {ops:,} | {nodes:,} | {result.stop_reason} | {seconds:.2f} | {kept:.1%} | {best:.1%} |")


if __name__ == "__main__":
    main()
