"""The rule library. Rules are data: they call no solver. Each family is a module with a list `RULES`."""

from eqsat_tensor.ir.rule import Rule
from eqsat_tensor.rules import (
    branches,
    fusion,
    halves,
    hoisting,
    interchange,
    joining,
    loop_unrolling,
    packing,
    padding,
    pads,
    panels,
    peeling,
    reduction_forms,
    reductions,
    reshapes,
    slices,
    stacking,
    tiling,
    transfers,
    unrolling,
    untiling,
    vectors,
    xegpu,
)

FAMILIES: dict[str, list[Rule]] = {
    "slices": [*slices.RULES, *transfers.RULES, *reshapes.RULES],
    "padding": [*padding.RULES, *pads.RULES, *packing.RULES],
    "branches": branches.RULES,
    "tiling": [
        *tiling.RULES,
        *panels.RULES,
        *untiling.RULES,
        *stacking.RULES,
        *interchange.RULES,
        *reductions.RULES,
        *reduction_forms.RULES,
    ],
    "peeling": [*peeling.RULES, *joining.RULES],
    "hoisting": hoisting.RULES,
    "vectors": vectors.RULES,
    "unrolling": [*unrolling.RULES, *halves.RULES, *loop_unrolling.RULES, *xegpu.RULES],
    "fusion": fusion.RULES,
}
