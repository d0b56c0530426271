"""The rule library. Rules are data: they call no solver. Each family is a module with a list `RULES`."""

from eqsat_tensor.ir.rule import Rule
from eqsat_tensor.rules import fusion, padding, peeling, reductions, reshapes, slices, tiling, transfers, vectors

FAMILIES: dict[str, list[Rule]] = {
    "slices": [*slices.RULES, *transfers.RULES, *reshapes.RULES],
    "padding": padding.RULES,
    "tiling": [*tiling.RULES, *reductions.RULES],
    "peeling": peeling.RULES,
    "vectors": vectors.RULES,
    "fusion": fusion.RULES,
}
