"""The schedules that egglog makes: they are the proved loops, other rules fire in them, and they can be replayed."""

import numpy as np
import pytest
from cpus import CPU
from egglog import bindings

import eqsat_tensor as et
from eqsat_tensor.egraph.instantiation import Simplifier
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.schedules.members import LoopNode
from eqsat_tensor.egraph.schedules.printing import REDUCED
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.kernels import CALL
from eqsat_tensor.programs.rule import Suggestion
from eqsat_tensor.rules import peeling, tiling
from eqsat_tensor.search.building import BodyFunction
from eqsat_tensor.search.exporting import to_egglog
from eqsat_tensor.search.kernels import inline
from eqsat_tensor.search.measuring import example_arguments


def matmul(m, n, k):
    return et.tensor("a", (m, k)) @ et.tensor("b", (k, n))


def accumulate(m, n, k):
    a, b, c = et.tensor("a", (m, k)), et.tensor("b", (k, n)), et.tensor("c", (m, n))
    return et.contract(lambda i, j, k: [(i, k), (k, j), (i, j)], a, b, c)


def loops_of(term, target, **options):
    """Each loop that egglog made of an op, as the e-node and as a term with plain ops for its bodies."""
    outcome = et.optimize(term, target, cache=False, **options)._outcome
    scheduling, (call,) = outcome.search.scheduling, [each for each in outcome.priced.terms if each.op is CALL]
    terms, eclass = scheduling.terms, scheduling.eclass(call.attrs.kernel)

    def body(eclass):
        plain = terms.plain(eclass)
        return BodyFunction(terms.names(walk([plain])), lambda arguments, sizes: inline(plain, arguments, sizes))

    for member in terms.schedules.members[eclass]:
        if type(member) is LoopNode:
            built = terms.build(eclass, member, terms.plain, body)
            yield member, scheduling.inline(call.attrs, built, call.args, call.scope)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("tile", [(5, 0, 0), (0, 7, 0), (0, 0, 3)])
@pytest.mark.parametrize("size", [105, 107, et.size("n", min=20)])
def test_a_loop_constructor_stands_for_the_loop_of_its_statements(size, tile, threads):
    op, target = accumulate(size, size, size), et.target(CPU, threads=threads)
    rewriter, kinds = Rewriter(target), set()
    for member, built in loops_of(op, target, tile=tile, rules=["tiling", "peeling"]):
        kinds.add(member.kind)
        number = member.axis % REDUCED
        if member.order == "forall":
            proved = rewriter.apply(tiling.tile_forall, op, tiling.tile_parallel_suggestion(op, {number: member.step}))
        else:
            proved = rewriter.apply(tiling.tile_loop, op, tiling.tile_suggestion(op, number, member.step))
        if member.kind == "Peel":
            proved = rewriter.apply(peeling.peel_remainder, proved, Suggestion((member.order, 1, 0)))
        once = [peeling.inline_one_trip] * isinstance(size, int)
        assert rewriter.normalize(built, once) is rewriter.normalize(Simplifier()(proved), once), member.kind
    assert kinds == ({"Tile"} if str(size) == "105" else {"Mask", "Peel"})


def replay(script):
    egraph = bindings.EGraph()
    for line in script:
        egraph.run_program(*egraph.parse_program(line))


def test_the_replay_finds_a_peeled_schedule_only_with_the_peeling_rules():
    result = et.optimize(matmul(50, 43, 37), CPU, edges="peel", cache=False)
    script = to_egglog(result._outcome).splitlines()
    unions = [number for number, line in enumerate(script) if line.startswith("(union")]
    assert [script[number - 1] for number in unions] == ["; Built by Python: outline"]
    replay(script)
    with pytest.raises(Exception, match="Check failed"):
        replay([line for line in script if ':name "peel' not in line])


rows, columns, terms = map(et.size, ("rows", "columns", "terms"))


def assert_used(rule, term):
    result = et.optimize(term, CPU, rules=["default", rule], cache=False)
    assert f"  {rule.name} x" in result.explain()
    assert result.cost < et.optimize(term, CPU, cache=False).cost
    arguments = example_arguments(result.program)
    np.testing.assert_allclose(et.evaluate(result.program, *arguments), et.evaluate(term, *arguments), atol=1e-4)


def test_a_users_rule_that_holds_only_for_thin_tiles_improves_a_tall_product():
    x, y, z = et.tensor("x", (rows, terms)), et.tensor("y", (rows, terms)), et.tensor("z", (terms, columns))
    thin = et.rule("factor-thin", x @ z + y @ z, (x + y) @ z, when=rows <= 8, over="reals")
    a, b, c = et.tensor("a", (60, 64)), et.tensor("b", (64, 48)), et.tensor("c", (60, 64))
    assert_used(thin, a @ b + c @ b)


def test_a_users_rule_fires_on_vector_code():
    x = et.vector("x", (1, 32))
    assert_used(et.rule("quarter", x / 4.0, x * 0.25), et.tensor("data", (20, 320)) / 4.0)


def test_a_slice_in_a_tile_is_folded_into_the_read_of_it():
    weights = et.constant(np.ones((64, 48), np.float32))
    result = et.optimize(et.tensor("a", (60, 64)) @ weights, CPU, cache=False)
    assert result._outcome.search.rewriter.tallies["read-of-slice"].fired
