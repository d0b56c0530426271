"""Rewrites the tables of docs/results/models.md and docs/guide/pytorch.md.

Each model is loaded by name from Hugging Face.

`python benchmarks/torch_support.py models` compiles each model in one process with an empty cache, and then in another.
`python benchmarks/torch_support.py generate` decodes greedily, with a dynamic and with a static cache.
`python benchmarks/torch_support.py ops` runs PyTorch's OpInfo samples.

With names of models or of ops after the command, the table is only printed. On a busy machine, set CPU_TIME=1.
"""

import argparse
import importlib
import itertools
import logging
import multiprocessing
import os
import re
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
import transformers
from cpu_suite import processor
from pages import rewrite_part

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests" / "helpers"))
from torch_models import FirstOutput, error_of, image, prompt, text  # noqa: E402

STRICT = {"backend": "eqsat", "options": {"fallback": False}}
NEW_TOKENS = 24
CLOCK = time.process_time if os.environ.get("CPU_TIME") else time.perf_counter


def speech():
    return {"input_features": torch.randn(2, 80, 3000), "decoder_input_ids": torch.randint(100, 9000, (2, 7))}


# The class that loads it, its name, a function that draws a batch of two, and whether the sizes are dynamic.
MODELS = {
    "MiniLM": ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2", lambda: text(2, 53), False),
    "MiniLM, dynamic": ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2", lambda: text(2, 53), True),
    "distilgpt2": ("AutoModelForCausalLM", "distilbert/distilgpt2", lambda: prompt(2, 53), False),
    "SmolLM2": ("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", lambda: prompt(2, 53), False),
    "ResNet-50": ("AutoModelForImageClassification", "microsoft/resnet-50", lambda: image(224), False),
    "ViT": ("AutoModelForImageClassification", "google/vit-base-patch16-224", lambda: image(224), False),
    "whisper-tiny": ("AutoModelForSpeechSeq2Seq", "openai/whisper-tiny", speech, False),
}
HELD_OUT = {
    "DistilBERT": ("AutoModel", "distilbert/distilbert-base-uncased", lambda: text(1, 128), False),
    "T5-encoder": ("T5EncoderModel", "google-t5/t5-small", lambda: text(4, 37), False),
    "DINOv2": ("AutoModel", "facebook/dinov2-small", lambda: image(224), False),
}
DECODERS = ("distilgpt2", "SmolLM2")


def first_output_of(name):
    """The module, and its arguments."""
    loader, repository, draw, _ = (MODELS | HELD_OUT)[name]
    model, inputs = getattr(transformers, loader).from_pretrained(repository, dtype=torch.float32), draw()
    model.config.use_cache = False
    if name in DECODERS:  # padded on the right, since runtimes disagree on a token that may attend to none
        inputs["attention_mask"] = inputs["attention_mask"].flip(1)
    return FirstOutput(model, list(inputs)).eval(), tuple(inputs.values())


def in_a_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def timed(function):
    start = CLOCK()
    return function(), CLOCK() - start


def peak_bytes():
    """Of this process alone: `getrusage` starts from the parent's figure."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1])


def loaded(name, cache):
    """The model, and the memory that the imports take."""
    os.environ["EQSAT_TENSOR_CACHE"] = cache
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    loader, repository = getattr(transformers, MODELS[name][0]), MODELS[name][1]
    getattr(transformers, transformers.AutoConfig.from_pretrained(repository).architectures[0])
    imports = peak_bytes()
    return loader.from_pretrained(repository, dtype=torch.float32).eval(), imports


def first_call(name, cache, is_cold):
    """Its seconds, and those of them in our back end. If it is cold, also what the model's row needs."""
    (model, imports), (*_, draw, dynamic) = loaded(name, cache), MODELS[name]
    inputs, ours = draw(), []

    def backend(*arguments, **options):
        function, seconds = timed(lambda: torch._dynamo.lookup_backend("eqsat")(*arguments, **options))
        ours.append(seconds)
        return function

    fast = torch.compile(model, dynamic=dynamic, **STRICT | {"backend": backend})
    got, seconds = timed(lambda: fast(**inputs))
    if not is_cold:
        return f"{seconds:.1f} ({sum(ours):.1f})"
    memory = (peak_bytes() - imports) / sum(each.nbytes for each in model.parameters())
    (wanted, eager), run = timed(lambda: model(**inputs)), min(timed(lambda: fast(**inputs))[1] for _ in range(3))
    runs = [f"{each * 1e3:.0f}" for each in (run, min(eager, timed(lambda: model(**inputs))[1]))]
    return f"{error_of(got, wanted):.0e}", f"{seconds:.0f} ({sum(ours):.0f})", f"{memory:.1f}×", *runs


def model_row(name):
    with tempfile.TemporaryDirectory() as cache:
        error, cold, *others = in_a_new_process(first_call, name, cache, True)
        return [name, error, cold, in_a_new_process(first_call, name, cache, False), *others]


def generation(name, kind, cache):
    model, _ = loaded(name, cache)
    lengths = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS}
    settings = prompt(2, 16) | lengths | {"do_sample": False, "cache_implementation": kind, "pad_token_id": 0}
    wanted, eager = timed(lambda: model.generate(**settings))
    model.forward = torch.compile(model.forward, **STRICT)
    (got, first), (_, later) = (timed(lambda: model.generate(**settings)) for _ in range(2))
    steps = (f"{each * 1e3 / NEW_TOKENS:.0f}" for each in (later, eager))
    return [name, kind, "yes" if torch.equal(got, wanted) else "no", f"{first:.0f}", *steps]


def generation_rows(names):
    for name in names:
        for kind in ("dynamic", "static"):
            with tempfile.TemporaryDirectory() as cache:
                yield in_a_new_process(generation, name, kind, cache)


# Element types, the samples of each op and type, the step between ops, the engine, and whether sizes are symbolic.
OP_RUNS = {
    "f32, interpreted": ([torch.float32], 3, 1, "interpreter", False),
    "i64, bool and bf16, interpreted": ([torch.int64, torch.bool, torch.bfloat16], 1, 1, "interpreter", False),
    "f32 with symbolic sizes, compiled; every fifth op": ([torch.float32], 1, 5, "compiler", True),
    "f32, optimized and compiled; every seventh op": ([torch.float32], 1, 7, "optimizer", False),
}
VERDICTS = ("right", "wrong", "refused", "untraced")


def op_row(label, names):
    opinfo = importlib.import_module("opinfo")  # which takes seconds
    dtypes, limit, step, engine, dynamic = OP_RUNS[label]
    logging.disable()  # PyTorch logs each sample that it cannot trace
    counts, taken = Counter(), set()
    for name in names or list(opinfo.OPS)[::step]:
        for sample in (each for dtype in dtypes for each in opinfo.samples(opinfo.OPS[name], dtype, limit)):
            try:
                verdict = opinfo.judge(opinfo.OPS[name], sample, engine, dynamic)
            except Exception as error:
                verdict = "wrong"
                print(f"{name}, {sample.summary()}: {error!r}"[:600], file=sys.stderr, flush=True)
            counts[verdict] += 1
            taken |= {name} if verdict == "right" else set()
    return [label, len(taken), *(f"{counts[verdict]:,}" for verdict in VERDICTS)]


def publish(name, header, rows, texts, is_whole, note):
    lines = []
    for row in itertools.chain([header, ["---"] * texts + ["---:"] * (len(header) - texts)], rows):
        lines.append("| " + " | ".join(map(str, row)) + " |")
        print(lines[-1], flush=True)
    if is_whole:
        rewrite_part(
            ROOT / ("docs/guide/pytorch.md" if name == "ops" else "docs/results/models.md"),
            name,
            "\n".join([*lines, "", note]),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["models", "generate", "ops"])
    parser.add_argument("names", nargs="*")
    command, names = vars(parser.parse_args()).values()
    versions = f"PyTorch {torch.__version__.partition('+')[0]}"
    machine = f"One thread of an {processor()}, {versions}, Transformers {transformers.__version__}."
    machine += " The times are CPU times, on a busy machine." * (CLOCK is time.process_time)
    if command == "models":
        header = ["Model", "Error", "First call, s", "Second process, s", "Peak memory", "ms"]
        publish(command, [*header, "PyTorch, ms"], map(model_row, names or MODELS), 1, not names, machine)
    elif command == "generate":
        header = ["Model", "Cache", "Same tokens", "First call, s", "ms a step", "PyTorch, ms a step"]
        publish(command, header, generation_rows(names or DECODERS), 3, not names, machine)
    else:
        header = ["Samples", "Ops taken", "Right", "Wrong", "Left to PyTorch", "Not traced"]
        publish(command, header, (op_row(label, names) for label in OP_RUNS), 1, not names, f"{versions}.")


if __name__ == "__main__":
    main()
