"""Small models as `torch.onnx` exports them, run at other sizes than those that they were traced at."""

import io

import numpy as np
import pytest
import tools

import eqsat_tensor as et

try:
    import torch
    import transformers
    from torch_models import FirstOutput
except ImportError:
    tools.missing("torch or transformers is not installed", whole_module=True)

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 24}
TEXT = {**SMALL, "vocab_size": 50, "use_cache": False}
TOKENS = {name: {0: "batch", 1: "length"} for name in ("input_ids", "attention_mask")}


def tokens(batch, length):
    return torch.randint(50, (batch, length)), (torch.arange(length) < length - torch.arange(batch)[:, None]).long()


MODELS = {
    "Bert": (TEXT, TOKENS, tokens),
    "GPT2": (TEXT, TOKENS, tokens),
    "Llama": ({**TEXT, "num_key_value_heads": 2}, TOKENS, tokens),
    "ResNet": (
        {"embedding_size": 4, "hidden_sizes": [8, 16], "depths": [1, 1]},
        {"pixel_values": {0: "batch", 2: "height", 3: "width"}},
        lambda batch, length: (torch.randn(batch, 3, 3 * length, 4 * length),),
    ),
    "ViT": (
        {**SMALL, "image_size": 8, "patch_size": 4},
        {"pixel_values": {0: "batch"}},
        lambda batch, _: (torch.randn(batch, 3, 8, 8),),
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_an_exported_model(name):
    torch.manual_seed(0)
    options, axes, draw = MODELS[name]
    config = getattr(transformers, f"{name}Config")(**options)
    model, file = FirstOutput(transformers.AutoModel.from_config(config), list(axes)).eval(), io.BytesIO()
    torch.onnx.export(model, draw(2, 5), file, dynamo=False, input_names=list(axes), dynamic_axes=axes)
    inputs = draw(3, 7)
    got = et.evaluate(et.from_onnx(file.getvalue()), *(each.numpy() for each in inputs))
    np.testing.assert_allclose(got, model(*inputs).detach().numpy(), atol=1e-5, strict=True)
