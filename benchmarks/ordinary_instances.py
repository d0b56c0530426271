"""Rewrites a list in eqsat_tensor/prove of the rule instances to prove ahead of time, beyond each rule's own.

Without an argument, they are the lowering steps for every named op's maps, and whatever optimizing this folder's
programs asks for. With `models`, they are what the models of `torch_support.py` ask for besides.
Run `python -m eqsat_tensor.prove.ship --new` afterwards.
"""

import contextlib
import itertools
import json
import sys

import attention
import encoder
import programs

import eqsat_tensor as et
from eqsat_tensor.files import replace_file
from eqsat_tensor.ir import index as ix
from eqsat_tensor.mlir import named
from eqsat_tensor.ops.structured import maps_of
from eqsat_tensor.prove import ordinary, scopes, store
from eqsat_tensor.prove.rules import is_proved
from eqsat_tensor.rules import FAMILIES

RULES = {rule.name: rule for family in FAMILIES.values() for rule in family}
LAYER_COUNTS = ("num_hidden_layers", "encoder_layers", "decoder_layers")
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


def run_time_programs():
    x, y, rows = et.tensor("x", ("m", "k")), et.tensor("y", ("k", "n")), et.tensor("rows", ("b", "m", 64))
    yield from (x @ y, x @ et.tensor("y", ("n", "k")).T, x @ et.tensor("v", ("k",)), x.T, et.softmax(x, -1))
    yield et.maximum(rows @ et.tensor("w", (64, 96)) + et.tensor("bias", (96,)), 0.0)
    yield from (reduce(x, axis) for reduce in (et.sum, et.max) for axis in (0, 1, None))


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
    for term in run_time_programs():
        et.optimize(term, et.target("cpu", threads=2), cache=False)
    et.optimize(encoder.build(197, 768, 12, 3072, 1)[0], cache=False)
    for target, layer in attention_layers():
        et.optimize(layer, target=target, over="reals", cache=False)
    yield from asked()
    yield from ((*step, False) for maps in named_maps() if maps.rank <= MOST_LOOPS for step in lowering_steps(maps))


def asked():
    for rule in RULES.values():
        for params, statement in list(rule._statements.items()):
            for backward, each in enumerate((statement, statement.reversed)):
                if each.fingerprint in store._ANSWERS:
                    yield rule.name, params, bool(backward)


def models():
    """Searches two layers of each model, and a decoder's steps too. A batch of one gives ops of other ranks."""
    import torch
    import torch_support
    import transformers

    from eqsat_tensor.frontends.torch import backend, running

    target = et.target("cpu", isa="avx512", threads=2)

    def search_only(program, *_, **__):
        et.optimize(program, target, over="reals", cache=False)

    def searching(graph, examples):
        backend.compile_graph(graph, examples)
        return graph.forward

    running.build = search_only
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name, batch in itertools.product(torch_support.MODELS, (2, 1)):
        loader, repository, draw, dynamic = torch_support.MODELS[name]
        inputs = {key: value[-batch:] for key, value in draw().items()}
        config = transformers.AutoConfig.from_pretrained(repository, dtype=torch.float32)
        config.update({key: 2 for key in LAYER_COUNTS if hasattr(config, key)})
        model = getattr(transformers, loader).from_config(config).eval()
        torch.compiler.reset()
        model.forward = torch.compile(model.forward, backend=searching, dynamic=dynamic or None)
        if name in torch_support.DECODERS:
            model.generate(**inputs, min_new_tokens=4, max_new_tokens=4, pad_token_id=0)
        else:
            model(**inputs)
        yield from asked()


def is_worth_listing(name, params, backward, known):
    rule = RULES[name]
    statement = rule.statement(params).reversed if backward else rule.statement(params)
    return params not in list(rule.instances()) and statement.fingerprint not in known and is_proved(statement)


def listed_by_programs():
    """The fingerprints of the statements that are shipped without the models' list."""
    del ordinary.LISTS["models"]
    return {each.statement.fingerprint for rule in RULES.values() for each in scopes.instances(rule)}


def main(kind="programs"):
    path, listed, bodies = ordinary.LISTS[kind], {}, {}
    known = listed_by_programs() if kind == "models" else set()
    for name, params, backward in dict.fromkeys({"programs": everyday, "models": models}[kind]()):
        if is_worth_listing(name, params, backward, known):
            with contextlib.suppress(ValueError):
                line = json.dumps([backward, ordinary.encoded(params, bodies)])
                listed.setdefault(name, []).append(line)
    rules = ",\n".join(
        f" {json.dumps(name)}: [\n  " + ",\n  ".join(sorted(listed[name])) + "]" for name in sorted(listed)
    )
    table = ",".join("\n " + json.dumps(ordinary.encoded_body(body)) for body in bodies)
    replace_file(path, f'{{"version": 1, "bodies": [{table}], "rules": {{\n{rules}}}}}\n')
    print(f"{sum(map(len, listed.values()))} instances listed")


if __name__ == "__main__":
    main(*sys.argv[1:])
