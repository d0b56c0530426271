"""The CPU search with its pruning lifted: every tile size that a fixed order uses, on every loop, with every edge."""

import math
from unittest import mock

from fixed_orders import MOST_LANES

from eqsat_tensor.search import cpu, lowering
from eqsat_tensor.search.cpu_tiles import Step, candidates
from eqsat_tensor.search.options import check_options
from eqsat_tensor.search.outcome import Outcome
from eqsat_tensor.search.pipeline import Search


def unpruned_cost(program, target, rules, tiles):
    """`tiles` lists (rows, columns). No plan is skipped for its bound or for its small share of the time."""

    def every_step(nest, exact):
        steps = list(candidates(nest, exact))
        loops = nest.root.attrs.maps.dims[-1]
        for rows, columns in tiles:
            sizes = [*[1] * len(loops), rows, columns][-len(loops) :]
            steps += [Step("tile", loop, size) for loop, size in zip(loops, sizes) if nest.largest[loop] > size]
        if math.prod(nest.largest[loop] for loop in loops) <= MOST_LANES:
            steps.append(Step("vectorize"))
        return dict.fromkeys(steps)

    with (
        mock.patch.object(cpu, "candidates", every_step),
        mock.patch.multiple(lowering, _SLACK=math.inf, _MINOR_SHARE=0),
    ):
        return Outcome(Search(program, check_options(target, rules=rules))).best.estimate.cost
