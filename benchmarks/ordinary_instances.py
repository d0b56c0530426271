"""Rewrites eqsat_tensor/prove/ordinary.json: the rule instances to prove ahead of time, beyond each rule's own list.

They are the lowering steps for every named op's maps, and whatever optimizing this folder's programs asks for.
Run `python -m eqsat_tensor.prove.ship` afterwards.
"""

import itertools
import json

import attention
import encoder
import programs

import eqsat_tensor as et
from eqsat_tensor.files import replace_file
from eqsat_tensor.ir import index as ix
from eqsat_tensor.mlir import named
from eqsat_tensor.ops.structured import maps_of
from eqsat_tensor.prove import ordinary, statements, store
from eqsat_tensor.rules import FAMILIES

RULES = {rule.name: rule for family in FAMILIES.values() for rule in family}
MOST_LOOPS = 7  # of a plain 2-D convolution; proofs for more loops are slow, and seldom needed


def named_maps():
    retired = [text.split() for _, text in named.RETIRED.values() if text]
    for loops, *operands in [*named.SUBSCRIPTS.values(), *retired]:
        windows = {letter.lower(): ix.dim(loops.index(letter)) for letter in loops if letter.isupper()}
        yield maps_of(
            [ix.dim(loops.index(letter)) + (0 if number else windows.get(letter, 0)) for letter in word.strip("-")]
            for number, word in enumerate(operands)
        )


def lowering_steps(maps):
    yield from (("tile", (maps, loop, True)) for loop in range(maps.rank))
    yield from [("slice-of-op", (maps, maps.parallel))] * (bool(maps.parallel) and maps.projections)
    yield from [("relax", (maps,)), ("vectorize", (maps, (), ()))]
    if last := maps.parallel[-1:]:
        outputs = (maps.inputs,)
        yield from [("tile-parallel", (maps, maps.parallel)), ("mask", (maps, last, (), ()))]
        yield "pad-op", (maps, last, outputs, ())


def attention_layers():
    for batch, causal in itertools.product([(8,), (2, 4)], [True, False]):
        yield "cpu", attention.written((*batch, 1000, 64), causal)
        yield "h100", attention.written((*batch, 1000, 64), causal, "f16")


def everyday():
    """Optimizes the programs. Each rule remembers the statements that it has built."""
    small = et.tensor("a", (127, 131)) @ et.tensor("b", (131, 129))
    half = et.tensor("a", (1000, 517), "f16") @ et.tensor("b", (517, 1023), "f16")
    symbolic = et.maximum(et.tensor("a", ("m", 517)) @ et.tensor("b", (517, 1023)), 0.0)
    for target in ("cpu", "h100", "generic"):
        for build in programs.PROGRAMS.values():
            et.optimize(build(), target=target, cache=False)
        for term in (
            small,
            half,
            symbolic,
            symbolic.T,
            small.T,
            et.tensor("a", (131, 127)).T @ et.tensor("b", (131, 129)),
        ):
            et.optimize(term, target=target, cache=False)
    et.optimize(encoder.build(197, 768, 12, 3072, 1)[0], cache=False)
    for target, layer in attention_layers():
        et.optimize(layer, target=target, over="reals", cache=False)
    for rule in RULES.values():
        for params, statement in list(rule._statements.items()):
            for backward, each in enumerate((statement, statement.reversed)):
                if each.fingerprint in store._ANSWERS:
                    yield rule.name, params, bool(backward)


def main():
    wanted = [(*step, False) for maps in named_maps() if maps.rank <= MOST_LOOPS for step in lowering_steps(maps)]
    listed = {}
    for name, params, backward in dict.fromkeys([*everyday(), *wanted]):
        rule = RULES[name]
        statement = rule.statement(params).reversed if backward else rule.statement(params)
        try:
            line = json.dumps([backward, ordinary.encoded(params)])
        except ValueError:
            continue
        if params not in list(rule.instances()) and (
            statement.fingerprint in store.shipped() or statements.holds(statement)
        ):
            listed.setdefault(name, []).append(line)
    blocks = [f" {json.dumps(name)}: [\n  " + ",\n  ".join(sorted(listed[name])) + "]" for name in sorted(listed)]
    replace_file(ordinary.LIST, '{"version": 1, "rules": {\n' + ",\n".join(blocks) + "}}\n")
    print(f"{sum(map(len, listed.values()))} instances listed")


if __name__ == "__main__":
    main()
