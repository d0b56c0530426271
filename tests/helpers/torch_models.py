"""Small models with random weights, of the architectures that people run. Each comes with inputs for one call."""

import torch
import transformers
from torch.utils._pytree import tree_leaves

_ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
_TEXT = {**_ENCODER, "vocab_size": 100, "max_position_embeddings": 64}
_DECODER = {**_TEXT, "num_attention_heads": 4, "num_key_value_heads": 2}
_PATCHES = {**_ENCODER, "image_size": 16, "patch_size": 8}
_TOKENS = {"vocab_size": 100, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
_BOTH_SIDES = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 48}.items()
}


class FirstOutput(torch.nn.Module):
    """A model as a function from tensors to its first output, which any runtime can take."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs)))[0]


def text(batch=2, length=9, left=False):
    """The last row is padded."""
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[-1, slice(3) if left else slice(-3, None)] = 0
    return {"input_ids": torch.randint(3, 100, (batch, length)), "attention_mask": mask}


def prompt(batch=2, length=9):
    return text(batch, length, left=True)


def image(side=16):
    return {"pixel_values": torch.randn(2, 3, side, side)}


def _translation():
    return text() | {"decoder_input_ids": torch.randint(3, 100, (2, 5))}


def _speech():
    return {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": torch.randint(3, 100, (2, 5))}


# The class, its configuration, and a function that draws inputs.
MODELS = {
    "bert": ("BertModel", _TEXT, text),
    "roberta": ("RobertaModel", _TEXT, text),
    "mpnet": ("MPNetModel", _TEXT, text),
    "distilbert": ("DistilBertModel", _TEXT | {"hidden_dim": 48}, text),
    "gpt2": ("GPT2LMHeadModel", _TEXT | _TOKENS, prompt),
    "llama": ("LlamaForCausalLM", _DECODER, prompt),
    "qwen": ("Qwen3ForCausalLM", _DECODER | {"head_dim": 8}, prompt),
    "t5": ("T5Model", _TOKENS | {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 2}, _translation),
    "whisper": (
        "WhisperForConditionalGeneration",
        _TOKENS | _BOTH_SIDES | {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 10},
        _speech,
    ),
    "wav2vec2": (
        "Wav2Vec2Model",
        _ENCODER | {"conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3], "num_conv_pos_embeddings": 8},
        lambda: {"input_values": torch.randn(2, 200)},
    ),
    "vit": ("ViTModel", _PATCHES, image),
    "dinov2": ("Dinov2Model", _PATCHES, lambda: image(24)),
    "resnet": ("ResNetModel", {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}, image),
    "convnext": ("ConvNextModel", {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}, image),
    "mobilenet": ("MobileNetV2Model", {"depth_multiplier": 0.25, "image_size": 32}, lambda: image(32)),
}


def small_model(name):
    """The model, and its function that draws inputs."""
    torch.manual_seed(0)
    class_name, settings, draw = MODELS[name]
    kind = getattr(transformers, class_name)
    return kind(kind.config_class(**settings)).eval(), draw


def tensors_of(outputs):
    """A key-value cache is not a tree, and counts as its keys and values."""
    found = []
    for leaf in tree_leaves(outputs):
        layers = getattr(getattr(leaf, "self_attention_cache", leaf), "layers", ())
        found += [leaf] if torch.is_tensor(leaf) else [each for layer in layers for each in (layer.keys, layer.values)]
    return found


def error_of(got, wanted):
    """The largest difference in any result, as a share of that result's largest value."""
    pairs = list(zip(tensors_of(got), tensors_of(wanted), strict=True))
    assert pairs and all(a.shape == b.shape and a.dtype == b.dtype for a, b in pairs)
    return float(torch.stack([(a - b).abs().max() / b.abs().max().clamp(min=1e-30) for a, b in pairs]).max())
