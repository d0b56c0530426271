"""The family `one-pass`: a statistic and the sums around it, computed together. `ops/sweeps.py` defines the op."""

from eqsat_tensor.rules.one_pass import blocks, making, masks, skipping, turning

RULES = [*making.RULES, *blocks.RULES, *masks.RULES, *skipping.RULES, *turning.RULES]
