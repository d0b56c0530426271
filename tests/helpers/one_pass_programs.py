"""Attention and its relatives, each written once for terms and for NumPy's arrays, which give the expected values."""

import math
from typing import NamedTuple

import numpy as np

import eqsat_tensor as et
from eqsat_tensor.ir.types import numpy_dtype


def softmax(xp, x, axis=-1):
    powers = xp.exp(x - xp.max(x, axis, keepdims=True))
    return powers / xp.sum(powers, axis, keepdims=True)


def log_sum_exp(xp, x, axis=-1):
    top = xp.max(x, axis, keepdims=True)
    return top + xp.log(xp.sum(xp.exp(x - top), axis, keepdims=True))


def log_softmax(xp, x):
    shifted = x - xp.max(x, -1, keepdims=True)
    return shifted - xp.log(xp.sum(xp.exp(shifted), -1, keepdims=True))


def variance(xp, x, axis=-1):
    return xp.mean((x - xp.mean(x, axis, keepdims=True)) ** 2, axis)


def layer_norm(xp, x):
    centred = x - xp.mean(x, -1, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, -1, keepdims=True) + 1e-5)


def scores(q, k):
    return q @ k.transpose((*range(k.ndim - 2), k.ndim - 1, k.ndim - 2)) / math.sqrt(q.shape[-1])


def places(xp, s):
    """Of the queries and of the keys. The last query is at the last key."""
    rows, keys = s.shape[-2:]
    return xp.arange(rows)[:, None] + (keys - rows), xp.arange(keys)[None, :]


def causal(xp, s):
    query, key = places(xp, s)
    return xp.where(key <= query, s, -math.inf)


def window(xp, s, width=70):
    query, key = places(xp, s)
    return xp.where((key <= query) & (query - key < width), s, -math.inf)


def added_mask(xp, s):
    query, key = places(xp, s)
    return s + xp.where(key > query, -math.inf, 0.0)


def attention(*changes):
    """Each change takes the module, the scores and any further inputs, and gives new scores."""

    def attend(xp, q, k, v, *others):
        s = scores(q, k)
        for change in changes:
            s = change(xp, s, *others) if change in (biased, kept) else change(xp, s)
        return softmax(xp, s) @ v

    return attend


def biased(xp, s, bias):
    return s + bias


def kept(xp, s, keep):
    return xp.where(keep, s, -math.inf)


def capped(xp, s):
    return xp.tanh(s / 30.0) * 30.0


def grouped(xp, q, k, v):
    weights = softmax(xp, causal(xp, xp.einsum("grqd,gkd->grqk", q, k) * 0.25))
    return xp.einsum("grqk,gkd->grqd", weights, v)


def repeated(xp, q, k, v):
    """Grouped keys as Hugging Face's models write them."""
    (heads, *_), (groups, *rest) = q.shape, k.shape
    k, v = (xp.broadcast_to(x[:, None], (groups, heads // groups, *rest)).reshape((heads, *rest)) for x in (k, v))
    return attention(causal)(xp, q, k, v)


def with_heads(xp, q, k, v):
    """On tokens by features, with four heads split off and merged again."""
    tokens, features = q.shape
    heads = (x.reshape((tokens, 4, features // 4)).transpose((1, 0, 2)) for x in (q, k, v))
    return attention(causal)(xp, *heads).transpose((1, 0, 2)).reshape((tokens, features))


def soft_cross_entropy(xp, x, y):
    return -xp.sum(y * log_softmax(xp, x), -1)


def cross_entropy(xp, x, labels):
    return log_sum_exp(xp, x) - xp.take_along_axis(x, labels, -1)


class Case(NamedTuple):
    """A shape may name its sizes, and start with an element type of its own."""

    function: object
    shapes: list
    dtype: str = "f32"

    def inputs(self):
        own = ((shape[0], shape[1:]) if shape[0] in ("i1", "i64") else (self.dtype, shape) for shape in self.shapes)
        return [et.tensor(f"x{number}", shape, dtype) for number, (dtype, shape) in enumerate(own)]

    def program(self):
        inputs = self.inputs()
        return et.function(inputs, self.function(et, *inputs))

    def arguments(self, seed=0, **sizes):
        random, found = np.random.default_rng(seed), []
        for each in self.inputs():
            normal = random.standard_normal([sizes.get(str(size), size) for size in each.shape])
            data = {"i1": normal > -0.5, "i64": np.abs(normal) * 5}.get(each.dtype, normal)
            found.append(data.astype(numpy_dtype(each.dtype)))
        return found

    def expected(self, *arguments):
        wide = (each if each.dtype.kind in "bi" else each.astype(np.float64) for each in arguments)
        with np.errstate(all="ignore"):
            return self.function(np, *wide)


def heads(count, rows, keys=None, width=16):
    return [(count, rows, width), *[(count, rows if keys is None else keys, width)] * 2]
