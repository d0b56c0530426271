"""The suite's attention and layers as a PyTorch user writes them. An export copies this file beside each of them."""

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def attention(causal):
    """PyTorch's own choice, and each of its fast kernels."""

    def attend(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])

    def using(backend):
        def forced(q, k, v):
            with sdpa_kernel(backend):
                return attend(q, k, v)

        return forced

    return {"sdpa": attend, "flash": using(SDPBackend.FLASH_ATTENTION), "cudnn": using(SDPBackend.CUDNN_ATTENTION)}


class Layer(torch.nn.Module):
    """Its weights come in the order in which gpu_layers.py makes them."""

    def __init__(self, weights, head=64):
        super().__init__()
        self.head, self.weights = head, torch.nn.ParameterList(self.merged(*weights))

    def heads(self, x):
        return x.unflatten(-1, (-1, self.head)).transpose(1, 2)

    def rivals(self):
        options = {"max_autotune": True, "freezing": True}
        return {"torch": self.eval(), "torch.compile": torch.compile(self, dynamic=False, options=options)}


class Bert(Layer):
    @staticmethod
    def merged(q, q_bias, k, k_bias, v, v_bias, *rest):
        return [torch.cat([q, k, v]), torch.cat([q_bias, k_bias, v_bias]), *rest]

    def forward(self, x):
        qkv, qkv_bias, out, out_bias, gain, shift, up, up_bias, down, down_bias, last_gain, last_shift = self.weights
        q, k, v = map(self.heads, functional.linear(x, qkv, qkv_bias).chunk(3, -1))
        mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = functional.layer_norm(x + functional.linear(mixed, out, out_bias), gain.shape, gain, shift)
        hidden = functional.gelu(functional.linear(x, up, up_bias))
        return functional.layer_norm(x + functional.linear(hidden, down, down_bias), gain.shape, last_gain, last_shift)


class Llama(Layer):
    @staticmethod
    def merged(gain, q, k, v, out, second_gain, gate, up, down):
        return [gain, torch.cat([q, k, v]), out, second_gain, torch.cat([gate, up]), down]

    def forward(self, x, cos, sin):
        gain, qkv, out, second_gain, gate_and_up, down = self.weights
        widths = [len(out), *[(len(qkv) - len(out)) // 2] * 2]
        q, k, v = map(
            self.heads, functional.linear(functional.rms_norm(x, gain.shape, gain, 1e-5), qkv).split(widths, -1)
        )
        half = self.head // 2
        q, k = (each * cos + torch.cat([-each[..., half:], each[..., :half]], -1) * sin for each in (q, k))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + functional.linear(mixed.transpose(1, 2).flatten(2), out)
        gate, up = functional.linear(functional.rms_norm(x, gain.shape, second_gain, 1e-5), gate_and_up).chunk(2, -1)
        return x + functional.linear(functional.silu(gate) * up, down)
