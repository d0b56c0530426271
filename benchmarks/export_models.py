"""Export small models with random weights to linalg, as their front ends do, with inputs and the source's results.

`python benchmarks/export_models.py FOLDER [NAME ...]` writes `NAME.mlir` and `NAME.npz`; without names, those that are
in tests/mlir/models. It needs transformers, onnx, onnxscript, JAX and iree-base-compiler.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

TOOLS = Path(sys.executable).parent
VOCABULARY, WIDTH, HEADS, LONGEST = 50, 16, 2, 24
TO_LINALG = ("--torch-onnx-to-torch-backend-pipeline", "--torch-backend-to-linalg-on-tensors-backend-pipeline")
TESTED = ("gpt2", "encoder", "jax_block")


def _tool(name, *arguments):
    return subprocess.run([TOOLS / name, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def _iree_input(kind, path):
    options = f"--iree-input-type={kind}", "--compile-to=input", "--mlir-print-debuginfo=false"
    return _tool("iree-compile", *options, path)


def from_torch(module, cases, dynamic_shapes=None, wrapped=False):
    """Through ONNX and IREE's importer. The first of `cases` is the example that is traced.

    A `wrapped` function has the calling convention of IREE's runtime, which stock MLIR cannot read.
    """
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = module

        def forward(self, *inputs):
            result = self.inner(*inputs)
            return result if isinstance(result, torch.Tensor) else result[0]

    model = FirstOutput().eval()
    with torch.no_grad():
        for weights in model.parameters():  # the usual ones are too small, or too alike, for a mistake to show
            weights.normal_(0, 0.3)
        results = [model(*map(torch.from_numpy, inputs)).numpy() for inputs in cases]
    with tempfile.TemporaryDirectory() as folder:
        onnx, imported = Path(folder, "model.onnx"), Path(folder, "model.mlir")
        example = tuple(map(torch.from_numpy, cases[0]))
        shapes = dynamic_shapes and (dynamic_shapes,)
        torch.onnx.export(model, example, onnx, dynamic_shapes=shapes, external_data=False, verbose=False)
        _tool("iree-import-onnx", onnx, "-o", imported)
        text = _iree_input("onnx", imported) if wrapped else _tool("iree-opt", *TO_LINALG, imported)
    return text, list(zip(cases, results))


def _tokens(draw, *shape):
    return draw.integers(0, VOCABULARY, shape)


def gpt2(draw):
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": VOCABULARY, "n_embd": WIDTH, "n_head": HEADS, "n_positions": LONGEST, "n_layer": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, use_cache=False))
    return from_torch(model, [(_tokens(draw, 1, 7),)])


def _sizes(layers=1):
    widths = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH}
    return widths | {"num_attention_heads": HEADS, "num_hidden_layers": layers}


def encoder(draw):
    import torch
    from transformers import BertConfig, BertModel

    config = BertConfig(**_sizes(), vocab_size=VOCABULARY, max_position_embeddings=LONGEST)
    cases = [(_tokens(draw, 1, length), (np.arange(length) < 9)[None].astype(np.int64)) for length in (11, 3, LONGEST)]
    length = torch.export.Dim("length", max=LONGEST)
    return from_torch(BertModel(config, add_pooling_layer=False), cases, ({1: length}, {1: length}))


def llama(draw):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(**_sizes(), vocab_size=VOCABULARY, num_key_value_heads=1, use_cache=False)
    return from_torch(LlamaForCausalLM(config), [(_tokens(draw, 2, 7),)], wrapped=True)


def vit(draw):
    from transformers import ViTConfig, ViTForImageClassification

    model = ViTForImageClassification(ViTConfig(**_sizes(), image_size=16, patch_size=4))
    return from_torch(model, [(draw.standard_normal((2, 3, 16, 16), np.float32),)])


def resnet(draw):
    from transformers import ResNetConfig, ResNetForImageClassification

    model = ResNetForImageClassification(ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1]))
    return from_torch(model, [(draw.standard_normal((1, 3, 32, 32), np.float32),)])


def from_jax(function, *inputs):
    """Through StableHLO."""
    import jax

    with tempfile.TemporaryDirectory() as folder:
        lowered = Path(folder, "model.mlir")
        lowered.write_text(jax.jit(function).lower(*inputs).as_text())
        text = _iree_input("stablehlo", lowered)
    return text, [(inputs, np.asarray(function(*inputs)))]


def jax_block(draw):
    import jax
    import jax.numpy as jnp

    qkv, out, up, down = (
        0.3 * draw.standard_normal(shape, np.float32)
        for shape in ((WIDTH, 3, HEADS, 8), (HEADS, 8, WIDTH), (WIDTH, 2 * WIDTH), (2 * WIDTH, WIDTH))
    )

    def block(x):
        queries, keys, values = jnp.einsum("btw,wchd->cbthd", jax.nn.standardize(x), qkv)
        mixed = jax.nn.dot_product_attention(queries, keys, values, is_causal=True)
        x = x + jnp.einsum("bthd,hdw->btw", mixed, out)
        return x + jax.nn.gelu(jax.nn.standardize(x) @ up) @ down

    return from_jax(block, draw.standard_normal((2, 9, WIDTH), np.float32))


MODELS = {model.__name__: model for model in (gpt2, encoder, llama, vit, resnet, jax_block)}


def write(folder, name, model):
    import torch

    torch.manual_seed(0)
    text, cases = model(np.random.default_rng(0))
    (folder / f"{name}.mlir").write_text(text)
    arrays = {f"case{n}_result": result for n, (_, result) in enumerate(cases)}
    arrays |= {f"case{n}_input{k}": array for n, (inputs, _) in enumerate(cases) for k, array in enumerate(inputs)}
    np.savez_compressed(folder / f"{name}.npz", **arrays)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MODELS)}")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or TESTED:
        write(arguments.folder, name, MODELS[name])
