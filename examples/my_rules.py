"""Rules of your own. Prove them with `eqsat-tensor prove examples/my_rules.py`."""

import eqsat_tensor as et

m, n, low, high = et.size("m"), et.size("n"), et.size("low"), et.size("high")
x = et.tensor("x", (n,), "f32")
a = et.tensor("a", (m, n), "f32")

RULES = [
    et.rule("unpad", et.pad(x, [(low, high)], 0.0)[0:n], x, when=(low == 0)),
    et.rule("relu-twice", et.maximum(et.maximum(a, 0.0), 0.0), et.maximum(a, 0.0)),
    et.rule("sum-in-any-order", et.sum(a.T), et.sum(a), over="reordered"),
]
