"""The statements about sweeps: their false neighbours are not proved, and a mask's band is what its positions say."""

import math
from dataclasses import replace

import pytest
from cpus import CPU

import eqsat_tensor as et
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ops.control import bundle
from eqsat_tensor.ops.sweeps import swept_length
from eqsat_tensor.programs.tiles import Span, over_tiles
from eqsat_tensor.prove.statements import decide
from eqsat_tensor.rules.fusion import fuse_positions
from eqsat_tensor.rules.one_pass import blocks, masks, skipping
from eqsat_tensor.rules.one_pass.examples import example_sweeps
from eqsat_tensor.rules.one_pass.patterns import any_sweep, continued

ROW, PAST = ix.dim(0), et.size("past")
LOG_SUM_EXP = example_sweeps()[1]
MASKS = {
    "causal": (lambda i, j, s: et.where(j <= i, s, -math.inf), (None, ROW)),
    "strictly causal, inverted": (lambda i, j, s: et.where(~(j < i), -math.inf, s), (None, ROW - 1)),
    "after a cache": (lambda i, j, s: et.where(j <= i + PAST, s, -math.inf), (None, ROW)),
    "added": (lambda i, j, s: s + et.where(j > i, -math.inf, 0.0), (None, ROW)),
    "window": (lambda i, j, s: et.where((j <= i) & (i - j < 8), s, -math.inf), (ROW - 7, ROW)),
    "two-sided": (lambda i, j, s: et.where(et.abs(i - j) <= 5, s, -math.inf), (ROW - 5, ROW + 5)),
    "window with sinks": (lambda i, j, s: et.where((j <= i) & ((i - j < 8) | (j < 2)), s, -math.inf), (None, ROW)),
    "causal by blocks": (lambda i, j, s: et.where(j // 4 <= i // 4, s, -math.inf), (None, ROW + 3)),
    "causal and data": (lambda i, j, s: et.where((j <= i) & (s > 0.0), s, -math.inf), (None, ROW)),
    "causal or data": (lambda i, j, s: et.where((j <= i) | (s > 0.0), s, -math.inf), None),
    "with a finite value": (lambda i, j, s: et.where(j <= i, s, -1e9), None),
}


@pytest.mark.parametrize(("mask", "ends"), MASKS.values(), ids=MASKS)
def test_the_band_of_a_mask_is_found_and_proved(mask, ends):
    rewriter, at = Rewriter(CPU, "reals"), et.arange(40)
    masked = mask(at[:, None], at[None, :], et.tensor("s", (40, 40)))
    fused = rewriter.normalize(masked, [fuse_positions, *et.rules.fusion.fuse_producer.directions[:1]])
    use = masks.exposure(fused, 1, rewriter)
    assert (use and use.params[4]) == (ends and skipping.Band(1, *ends))
    assert use is None or masks.band_of(rewriter.apply(masks.expose, fused, use), 1, rewriter) == use.params[4]


def test_skipping_beyond_the_band_is_refuted():
    causal, narrower = (
        skipping.skip_masked.statement((LOG_SUM_EXP, skipping.Band(1, None, end))) for end in (ROW, ROW - 1)
    )
    assert decide(replace(causal, rhs=narrower.rhs)).counterexample


@pytest.mark.parametrize("fault", ["a gap", "a fresh state", "a late start"])
def test_induction_proves_no_wrong_loop(fault):
    term, step = any_sweep(LOG_SUM_EXP), ix.symbol("tile", 1)
    state = term.args[LOG_SUM_EXP.inputs :]

    def block(spans, so_far):
        ((start, length),) = spans
        return continued(term, Span(start, length - (fault == "a gap")), state if fault == "a fresh state" else so_far)

    wrong = over_tiles([Range(int(fault == "a late start"), swept_length(term), step)], "for", bundle(state), [], block)
    assert decide(replace(blocks.tile_sweep.statement((LOG_SUM_EXP,)), rhs=wrong)).counterexample
