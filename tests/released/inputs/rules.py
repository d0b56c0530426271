"""One rule that holds and one that does not."""

import eqsat_tensor as et

x = et.tensor("x", (4,), "f32")

RULES = [et.rule("window", x[1:4][1:3], x[2:4]), et.rule("shifted", x[0:2], x[1:3])]
