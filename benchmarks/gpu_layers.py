"""Transformer layers for a GPU, written from plain ops as a user would, with constant weights."""

import math

import numpy as np

import eqsat_tensor as et
from eqsat_tensor.ir.types import numpy_dtype


class Weights:
    """Seeded constants, scaled so that each layer keeps its values near 1. `made` lists them in order."""

    def __init__(self, dtype):
        self.dtype, self.random, self.made = dtype, np.random.default_rng(0), []

    def normal(self, *shape, mean=0.0, deviation=0.1):
        values = mean + deviation * self.random.standard_normal(shape, np.float32)
        self.made.append(et.constant(values.astype(numpy_dtype(self.dtype))))
        return self.made[-1]

    def linear(self, x, width, bias=True):
        product = x @ self.normal(width, x.shape[-1], deviation=x.shape[-1] ** -0.5).T
        return product + self.normal(width) if bias else product

    def layer_norm(self, x):
        wide = x.astype("f32")
        centred = wide - wide.mean(-1, keepdims=True)
        unit = (centred / et.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype)
        return unit * self.normal(x.shape[-1], mean=1.0) + self.normal(x.shape[-1])

    def rms_norm(self, x):
        wide = x.astype("f32")
        unit = (wide / et.sqrt((wide * wide).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype)
        return unit * self.normal(x.shape[-1], mean=1.0)


def attention(q, k, v, causal=False):
    """Of batch x heads x length x width. Heads of keys and values may each serve several of the queries'."""
    (batch, heads, length, width), groups = q.shape, k.shape[1]
    if groups != heads:
        spread = (batch, groups, heads // groups, *k.shape[2:])
        k, v = (et.broadcast_to(each[:, :, None], spread).reshape(batch, heads, *k.shape[2:]) for each in (k, v))
    scores = (q @ k.transpose(0, 1, 3, 2)).astype("f32") * width**-0.5
    if causal:
        at = et.arange(length)
        scores = et.where(at[None, :] <= at[:, None], scores, -math.inf)
    return et.softmax(scores).astype(v.dtype) @ v


def split(x, width):
    return x.reshape(*x.shape[:2], x.shape[2] // width, width).transpose(0, 2, 1, 3)


def merged(x):
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])


def gelu(x):
    return x * 0.5 * (1 + et.erf(x * 0.5**0.5))


def bert_layer(weights, batch, length, width=768, head=64, hidden=3072, layers=1):
    x = given = et.tensor("x", (batch, length, width), weights.dtype)
    for _ in range(layers):
        q, k, v = (split(weights.linear(x, width), head) for _ in range(3))
        x = weights.layer_norm(x + weights.linear(merged(attention(q, k, v)), width))
        x = weights.layer_norm(x + weights.linear(gelu(weights.linear(x, hidden)), width))
    return et.function([given], x, "bert_layer")


def llama_block(weights, batch, length, width=576, head=64, groups=3, hidden=1536):
    x = et.tensor("x", (batch, length, width), weights.dtype)
    cos, sin = (et.tensor(name, (length, head), weights.dtype) for name in ("cos", "sin"))

    def rotated(each):
        return each * cos + et.concatenate([-each[..., head // 2 :], each[..., : head // 2]], -1) * sin

    normal = weights.rms_norm(x)
    q, k, v = (split(weights.linear(normal, size, False), head) for size in (width, groups * head, groups * head))
    y = x + weights.linear(merged(attention(rotated(q), rotated(k), v, causal=True)), width, False)
    normal = weights.rms_norm(y)
    gate, up = (weights.linear(normal, hidden, False) for _ in range(2))
    return et.function([x, cos, sin], y + weights.linear(gate * et.sigmoid(gate) * up, width, False), "llama_block")
