"""Rules of the kind that graph optimizers such as TASO and Tensat use, written as a user would, and wrong variants.

Each is a function that gives the arguments of `et.rule`, so that one which cannot be stated fails by itself.
"""

import numpy as np

import eqsat_tensor as et
from eqsat_tensor import exp, log, sqrt

m, n, k, p, q, batch = map(et.size, ("m", "n", "k", "p", "q", "batch"))
x, y, z = (et.tensor(name, (m, n)) for name in "xyz")
A, A2, B, B2 = et.tensor("A", (m, k)), et.tensor("A2", (m, k)), et.tensor("B", (k, n)), et.tensor("B2", (k, n))
C, wide, tall = et.tensor("C", (n, p)), et.tensor("wide", (k, q)), et.tensor("tall", (q, k))
A3, B3 = et.tensor("A3", (m, q)), et.tensor("B3", (q, n))
stack, beside, below = et.tensor("stack", (batch, m, k)), et.tensor("beside", (m, p)), et.tensor("below", (q, n))
u, v, g, r = et.tensor("u", (k,)), et.tensor("v", (n,)), et.tensor("g", (n,)), et.tensor("r", (m, 1))
s, t, keep = et.scalar("s"), et.scalar("t"), et.tensor("keep", (m, n), "i1")
height, width, channels, filters = et.size("h", min=4), et.size("w", min=4), et.size("c"), et.size("f")
image, image2 = (et.tensor(name, (batch, height, width, channels)) for name in ("image", "image2"))
W, W2 = (et.tensor(name, (3, 3, channels, filters)) for name in ("W", "W2"))
more_filters, point = et.tensor("more", (3, 3, channels, q)), et.tensor("point", (1, 1, channels, filters))
other_image, other_W = et.tensor("other", (batch, height, width, p)), et.tensor("V", (3, 3, p, filters))
gain, mixer = et.tensor("gain", (filters,)), et.tensor("mixer", (1, 1, filters, q))
conv, softmax = et.conv2d, et.softmax


def relu(value):
    return et.maximum(value, 0.0)


def join(*parts, axis=-1):
    return et.concatenate(parts, axis)


def total(value):
    return et.sum(value, -1, keepdims=True)


def top(value):
    return et.max(value, -1, keepdims=True)


def mean(value):
    return et.mean(value, -1, keepdims=True)


def square(value):
    return value * value


def masked(value):
    return et.where(keep, value, -np.inf)


def log_sum_exp(value):
    return top(value) + log(total(exp(value - top(value))))


def merged_halves(rescale):
    first, second = top(x), top(beside)
    both = et.maximum(first, second)
    return total(exp(x - first)) * exp(first - both) + total(exp(beside - second)) * rescale(second - both)


BITS = {
    "transpose-twice": lambda: (x.T.T, x),
    "transpose-of-sum": lambda: ((x + y).T, x.T + y.T),
    "transpose-of-product": lambda: ((A @ B).T, B.T @ A.T),
    "transpose-of-concat": lambda: (join(x, beside).T, join(x.T, beside.T, axis=0)),
    "relu-of-concat": lambda: (join(relu(x), relu(beside)), relu(join(x, beside))),
    "sum-of-concats": lambda: (join(x, beside) + join(y, beside), join(x + y, beside + beside)),
    "split-of-concat": lambda: (join(x, beside)[:, n:], beside),
    "shared-left-operand": lambda: (join(A @ B, A @ wide), A @ join(B, wide)),
    "shared-right-operand": lambda: (join(A @ B, tall @ B, axis=0), join(A, tall, axis=0) @ B),
    "two-products-as-one": lambda: ((A @ B, A @ wide), ((A @ join(B, wide))[:, :n], (A @ join(B, wide))[:, n:])),
    "batch-as-rows": lambda: (stack @ B, (stack.reshape(batch * m, k) @ B).reshape(batch, m, n)),
    "shared-image": lambda: (join(conv(image, W), conv(image, more_filters)), conv(image, join(W, more_filters))),
    "shared-filter": lambda: (join(conv(image, W), conv(image2, W), axis=0), conv(join(image, image2, axis=0), W)),
    "pool-of-concat": lambda: (
        join(et.max_pool2d(image, 2), et.max_pool2d(other_image, 2)),
        et.max_pool2d(join(image, other_image), 2),
    ),
    "maximum-of-concat": lambda: (top(join(x, beside)), et.maximum(top(x), top(beside))),
}
REALS = {
    "associate": lambda: ((A @ B) @ C, A @ (B @ C)),
    "associate-vector": lambda: ((A @ B) @ v, A @ (B @ v)),
    "associate-batch": lambda: ((stack @ B) @ C, stack @ (B @ C)),
    "factor-left": lambda: (A @ B + A @ B2, A @ (B + B2)),
    "factor-right": lambda: (A @ B - A2 @ B, (A - A2) @ B),
    "sum-of-products-as-one": lambda: (A @ B + A3 @ B3, join(A, A3) @ join(B, B3, axis=0)),
    "scale-across-product": lambda: ((A * s) @ B, (A @ B) * s),
    "divide-across-product": lambda: ((A / 8.0) @ B, (A @ B) / 8.0),
    "divisor-across-product": lambda: ((A / s) @ B, (A @ B) / s, et.not_equal(s, 0.0)),
    "scale-between-products": lambda: ((A * u) @ B, A @ (B * u[:, None])),
    "sum-of-product": lambda: (et.sum(A @ B, 1), A @ et.sum(B, 1)),
    "total-of-product": lambda: (et.sum(A @ B), et.sum(A, 0) @ et.sum(B, 1)),
    "bias-through-product": lambda: ((A @ B + v) @ C, A @ (B @ C) + v @ C),
    "low-rank-update": lambda: (x @ (C + B.T @ (B @ C) * s), x @ C + ((x @ B.T) @ B) @ C * s),
    "dequantize-after": lambda: (A @ ((B - g) * v), (A @ B - total(A) * g) * v),
    "convolution-of-sum": lambda: (conv(image, W) + conv(image2, W), conv(image + image2, W)),
    "sum-of-filters": lambda: (conv(image, W) + conv(image, W2), conv(image, W + W2)),
    "sum-of-convolutions-as-one": lambda: (
        conv(image, W) + conv(other_image, other_W),
        conv(join(image, other_image), join(W, other_W, axis=2)),
    ),
    "fold-batch-norm": lambda: (conv(image, W, padding=1) * gain, conv(image, W * gain, padding=1)),
    "enlarge-filter": lambda: (
        conv(image, point),
        conv(image, et.pad(point, [(1, 1), (1, 1), (0, 0), (0, 0)], 0.0), padding=1),
    ),
    "two-convolutions-as-one": lambda: (conv(conv(image, W), mixer), conv(image, W @ mixer[0, 0])),
    "pool-before-pointwise": lambda: (et.avg_pool2d(conv(image, point), 2), conv(et.avg_pool2d(image, 2), point)),
    "relu-after-pool": lambda: (et.max_pool2d(relu(image), 2), relu(et.max_pool2d(image, 2))),
    "scale-through-relu": lambda: (relu(x * s), relu(x) * s, s >= 0.0),
    "relu-halves": lambda: (relu(x) @ C - relu(-x) @ C, x @ C),
    "merge-exp": lambda: (exp(x) * exp(y), exp(x + y)),
    "log-of-exp": lambda: (log(exp(x)), x),
    "exp-of-log": lambda: (exp(log(x)), x, x >= 0.0),
    "log-of-product": lambda: (log(x) + log(y), log(x * y), (x > 0.0) & (y > 0.0)),
    "product-of-roots": lambda: (sqrt(x) * sqrt(y), sqrt(x * y), (x >= 0.0) & (y >= 0.0)),
    "two-divisions": lambda: (x / y / z, x / (y * z), et.not_equal(y, 0.0) & et.not_equal(z, 0.0)),
    "sigmoid-of-negative": lambda: (1.0 - 1.0 / (1.0 + exp(-x)), 1.0 / (1.0 + exp(x))),
    "sigmoid-as-tanh": lambda: (1.0 / (1.0 + exp(-x)), et.tanh(x * 0.5) * 0.5 + 0.5),
    "softplus": lambda: (log(1.0 + exp(x)), relu(x) + log(1.0 + exp(-et.abs(x)))),
    "shift-of-maximum": lambda: (top(x + r), top(x) + r),
    "scale-of-maximum": lambda: (top(x * s), top(x) * s, s > 0.0),
    "minimum-as-maximum": lambda: (et.min(-x, 1), -et.max(x, 1)),
    "maximum-of-exp": lambda: (top(exp(x)), exp(top(x)), n >= 1),
    "softmax-ignores-shift": lambda: (softmax(x + r), softmax(x)),
    "masked-softmax-ignores-shift": lambda: (softmax(masked(x + s)), softmax(masked(x))),
    "softmax-of-log-softmax": lambda: (softmax(x - log_sum_exp(x)), softmax(x)),
    "log-softmax": lambda: (log(softmax(x)), x - log_sum_exp(x)),
    "normalize-after-product": lambda: (softmax(x) @ C, (exp(x - top(x)) @ C) / total(exp(x - top(x))), n >= 1),
    "bias-after-softmax": lambda: (softmax(x) @ (C + s), softmax(x) @ C + s, n >= 1),
    "bias-of-keys": lambda: (softmax(A @ (B + u[:, None])), softmax(A @ B)),
    "cross-entropy": lambda: (total(y * log(softmax(x))), total(y * x) - total(y) * log_sum_exp(x), n >= 1),
    "merge-softmax-sums": lambda: (total(exp(join(x, beside) - top(join(x, beside)))), merged_halves(exp), n >= 1),
    "norm-after-product": lambda: (
        (x * et.rsqrt(mean(x * x) + 1e-5) * g) @ C,
        (x @ (C * g[:, None])) * et.rsqrt(mean(x * x) + 1e-5),
        n >= 1,
    ),
    "variance": lambda: (mean(square(x - mean(x))), mean(x * x) - square(mean(x))),
    "centring-ignores-shift": lambda: (x + r - mean(x + r), x - mean(x)),
    "squared-distance": lambda: (total(square(x - y)), total(x * x) - total(x * y) * 2.0 + total(y * y)),
    "masked-sums": lambda: (total(et.where(keep, x, 0.0)) + total(et.where(keep, 0.0, x)), total(x)),
}
# Each lacks a guard that it needs, or is a slip away from a true rule.
WRONG = {
    "divisor-across-product": lambda: ((A / s) @ B, (A @ B) / s),
    "scale-through-relu": lambda: (relu(x * s), relu(x) * s),
    "scale-of-maximum": lambda: (top(x * s), top(x) * s, et.not_equal(s, 0.0)),
    "exp-of-log": lambda: (exp(log(x)), x),
    "log-of-product": lambda: (log(x) + log(y), log(x * y)),
    "product-of-roots": lambda: (sqrt(x) * sqrt(y), sqrt(x * y), x >= 0.0),
    "root-of-square": lambda: (sqrt(x * x), x),
    "maximum-of-exp": lambda: (top(exp(x)), exp(top(x))),
    "maximum-of-sum": lambda: (top(x + y), top(x) + top(y)),
    "softmax-ignores-column-shift": lambda: (softmax(x + v), softmax(x)),
    "softmax-ignores-scale": lambda: (softmax(x * s), softmax(x), s > 0.0),
    "softmax-sums-to-one": lambda: (total(softmax(x)), total(x * 0.0) + 1.0),
    "masked-softmax-sums-to-one": lambda: (total(softmax(masked(x))), total(masked(x) * 0.0) + 1.0, n >= 1),
    "normalize-after-product": lambda: (softmax(x) @ C, (exp(x - top(x)) @ C) / total(exp(x - top(x)))),
    "shift-of-sum": lambda: (total(x + s), total(x) + s),
    "merge-softmax-sums": lambda: (
        total(exp(join(x, beside) - top(join(x, beside)))),
        merged_halves(lambda shift: exp(-shift)),
        n >= 1,
    ),
    "bias-through-padding": lambda: (
        conv(image + s, W, padding=1),
        conv(image, W, padding=1) + et.sum(W, (0, 1, 2)) * s,
    ),
    "relu-across-product": lambda: (relu(A) @ B, relu(A @ B)),
}


def stated(table, name):
    return et.rule(name, *table[name](), over="bits" if table is BITS else "reals")
