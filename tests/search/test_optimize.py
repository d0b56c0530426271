"""What `optimize` chooses, and its options."""

import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import real_mlir
from cpus import CPU, CPUS, on_each_cpu, runnable, target_file

import eqsat_tensor as et
from eqsat_tensor import cache
from eqsat_tensor.ir.term import walk
from eqsat_tensor.search.cost_models import price
from eqsat_tensor.search.measuring import example_arguments


def matmul(m, n, k, dtype="f32"):
    return et.tensor("a", (m, k), dtype) @ et.tensor("b", (k, n), dtype)


def ops(program):
    return {term.op.name for term in walk(program.roots)}


def edges_of(result):
    outcome = result._outcome
    return edges_among(outcome.priced.members_of(outcome.best.choices).values())


def edges_among(members):
    return {getattr(member, "kind", "").lower() for member in members} & {"pad", "peel", "mask"}


def loop_steps(program):
    loops = (term for term in walk(program.roots) if term.op.name == "loop")
    return {each.step for term in loops for each in term.attrs.scope.ranges}


@pytest.mark.parametrize(
    ("term", "target", "edge"),
    [
        (matmul(4097, 4095, 4099, "f16"), "h100", "pad"),
        (matmul(127, 129, 131), CPU, "peel"),
        (matmul(197, 768, 768, "f16"), "h100", "mask"),
    ],
)
def test_each_way_of_handling_edges_wins_somewhere(term, target, edge):
    result = et.optimize(term, target, cache=False)
    offered = edges_among(member for _, member in result._outcome.priced.members)
    assert offered >= {"pad", "peel", "mask"}
    assert edge == "pad" or edges_of(result) == {edge}  # a GPU pads the axes that it loads along, and masks the rest
    assert ("pad" in ops(result.program)) == (edge == "pad")


def test_cpu_and_h100_choose_differently():
    on_gpu, on_cpu = (et.optimize(matmul(1000, 1023, 517), target, cache=False) for target in ("h100", CPU))
    assert edges_of(on_cpu) != edges_of(on_gpu)
    assert max(loop_steps(on_gpu.program)) >= 32 > min(loop_steps(on_cpu.program) - {1})


@pytest.mark.parametrize(("edges", "cpu"), [*zip(["pad", "peel", "mask"], CPUS.values())], ids=CPUS)
def test_pins_bind_the_best_the_top_and_the_samples(edges, cpu):
    result = et.optimize(matmul(23, 37, 19), cpu, tile=(10, 16, 8), edges=edges)
    arguments = example_arguments(result.program)
    for program in [*result.top(3), *result.sample(4, seed=1)]:
        assert loop_steps(program) >= {10, 16, 8}
        assert ("pad" in ops(program)) == (edges == "pad")
        assert edges == "mask" or "create_mask" not in ops(program)
        np.testing.assert_allclose(et.evaluate(program, *arguments), arguments[0] @ arguments[1], atol=1e-5)


def test_a_pin_that_cannot_be_proved_legal_is_explained():
    x, y = et.tensor("x", (7, 5), "i32"), et.tensor("y", (5,), "i32")
    result = et.optimize(x // y, CPU, tile=(4,), edges="pad")
    assert "pad" not in ops(result.program)
    assert "left as it is" in result.explain()


@pytest.mark.parametrize(("dtype", "cpu"), [("f16", CPU), *(("f32", cpu) for cpu in CPUS.values())])
def test_exact_results_are_bit_identical(dtype, cpu):
    term = (matmul(13, 21, 70, dtype) * 3.0 + 1.0).sum(1)
    program = et.optimize(term, cpu, exact=True).program
    arguments = example_arguments(program)
    assert "read" in ops(program)
    assert et.compile(program, runnable(cpu))(*arguments).tobytes() == et.evaluate(term, *arguments).tobytes()


@on_each_cpu
def test_sixteen_bit_sums_are_accumulated_in_f32(cpu):
    ones = np.ones((1, 4096), np.float16)
    program = et.optimize(matmul(1, 1, 4096, "f16"), cpu).program
    assert et.compile(program, runnable(cpu))(ones, ones.T).item() == 4096
    assert et.evaluate(matmul(1, 1, 4096, "f16"), ones, ones.T).item() == 2048


def test_top_is_sorted_and_samples_are_distinct_and_repeatable():
    result = et.optimize(matmul(19, 37, 11), CPU)
    top = result.top(6)
    costs = [price(program, CPU) for program in top]
    assert top[0] == result.program and len(set(top)) == 6
    assert costs == sorted(costs) and costs[0] == result.cost < result.input_cost
    drawn = result.sample(8, seed=1)
    assert len(set(drawn)) == len(drawn) == len(result.top(8))  # all that there are, if the e-graph holds fewer
    assert drawn == result.sample(8, seed=1) != result.sample(8, seed=2)


@pytest.mark.parametrize("limit", [{"node_limit": 10}, {"round_limit": 0}, {"time_limit": 0}])
def test_a_limit_gives_a_right_program_and_its_reason(limit):
    term = et.maximum(matmul(19, 37, 11)[1:][1:] + 1.0, 0.0)
    result = et.optimize(term, CPU, **limit)
    arguments = example_arguments(result.program)
    assert result.stop_reason == next(iter(limit))
    np.testing.assert_allclose(et.evaluate(result.program, *arguments), et.evaluate(term, *arguments), atol=1e-5)


def test_generic_only_simplifies_and_counts_ops():
    x = et.tensor("x", (16,))
    result = et.optimize(x[2:10][1:5], "generic")
    assert result.program.results == (x[3:7],)
    assert (result.input_cost, result.cost, result.stop_reason) == (2, 1, et.StopReason.SATURATED)
    assert "loop" not in ops(et.optimize(matmul(9, 9, 9), "generic", tile=(4, 4, 4)).program)


def test_a_family_runs_alone():
    program = et.optimize(matmul(9, 9, 9), CPU, rules=["tiling"], tile=(4, 4, 4)).program
    assert 4 in loop_steps(program) and "read" not in ops(program)


def test_every_e_class_holds_one_scope_and_a_loop_fact_stays_inside():
    n = et.size("n")
    x = et.tensor("x", (n,))

    def body(_, y):  # only here is n % 32 at least 1
        return et.insert_slice(x[0 : et.maximum(n % 32, 1)] + 1.0, y, [0])

    tail = et.for_(n - n % 32, n, 32, x, body)
    result = et.optimize(et.function([x], [tail, x[0 : et.maximum(n % 32, 1)] + 1.0]), "generic")
    scopes = {}
    for term in result._outcome.priced.terms:
        assert scopes.setdefault(result._outcome.priced.class_of(term), term.scope) is term.scope
    for program in [result.program, *result.sample(10)]:
        assert et.evaluate(program, np.zeros(32, "f4"))[1].tolist() == [1]


def test_equal_layers_are_searched_once():
    def kernels(layers):
        x = et.tensor("x", (20, 40))
        for number in range(layers):
            x = et.maximum(x @ et.tensor(f"w{number}", (40, 40)), 0.0)
        return len(et.optimize(x, CPU, cache=False)._outcome.priced.members)

    assert kernels(5) == kernels(2)


@on_each_cpu
def test_constant_weights_are_packed_when_compiled(cpu):
    weights = np.random.default_rng(0).standard_normal((300, 200), np.float32)
    term = et.tensor("x", (50, 200)) @ et.constant(weights).T
    result = et.optimize(term, cpu)
    assert "packed in advance" in result.explain()
    (x,) = example_arguments(result.program)
    np.testing.assert_allclose(et.compile(result.program, runnable(cpu))(x), x @ weights.T, atol=1e-4)


def test_the_pytorch_network_runs_natively_and_is_valid_mlir(shared):
    cpu = et.target(CPU, threads=2)
    text = (shared / "mlir/tpp-mlir/pytorch__torch-dynamo-mlp-fp32-3x1024.mlir").read_text()
    program = et.optimize(et.parse_mlir(text)["forward"], cpu).program
    real_mlir.verify(et.to_mlir(program))
    (x,) = example_arguments(program)
    wanted = x.astype(np.float64)
    for weight, bias in ((1.6, 1.3), (1.5, 1.2), (1.4, 1.1)):
        wanted = np.maximum(wanted @ np.full((1024, 1024), weight) + bias, 0)
    np.testing.assert_allclose(et.compile(program, runnable(cpu))(x), wanted, rtol=1e-3, atol=1e-4 * wanted.max())


def test_a_window_that_is_its_whole_tensor_is_not_folded_into_itself():
    """In a loop of one trip, the offsets i, 2i, 3i and so on are all equal, and each would be a new term."""
    x = et.tensor("x", (5,))

    def body(i, out):
        part = et.transfer_write(et.transfer_read(x, [i], [8]) * 2.0, et.extract_slice(out, [i], [5 - i]), [0])
        return et.insert_slice(part, out, [i])

    result = et.optimize(et.for_(0, 5, 8, et.empty((5,)), body), "generic", round_limit=6)
    assert result.stop_reason is et.StopReason.SATURATED
    assert et.evaluate(result.program, np.arange(5, dtype="f4")).tolist() == [0, 2, 4, 6, 8]


def test_measuring_keeps_the_fastest_of_the_top():
    result = et.optimize(matmul(30, 40, 20), runnable(CPU), measure=3, cache=False)
    assert len(result.measured) == 3
    assert result.cost == min(result.measured, key=lambda pair: pair[1])[0]


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ({"target": "h1000"}, "h100"),
        ({"edges": "wrap"}, "pad, peel, mask"),
        ({"tile": (4, -1)}, "tile size"),
        ({"rules": ["tilling"]}, "tiling"),
        ({"cost_model": "fast"}, "roofline"),
        ({"extractor": "best"}, "greedy"),
        ({"time_limit": -1}, "seconds"),
    ],
)
def test_a_bad_option_names_the_good_ones(option, words):
    with pytest.raises(et.Error, match=words):
        et.optimize(matmul(2, 2, 2), **option)


def test_the_cache_answers_without_egglog_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("EQSAT_TENSOR_CACHE", str(tmp_path))
    script = (
        "import sys, eqsat_tensor as et;"
        "r = et.optimize(et.exp(et.tensor('a', ('m', 21))), sys.argv[1]);"
        "print(r.program.digest, r.cost, 'egglog' in sys.modules)"
    )

    command = [sys.executable, "-c", script, target_file(tmp_path)]

    def run(_=None):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    with ThreadPoolExecutor(2) as pool:
        first, second = (output.rsplit(" ", 1)[0] for output in pool.map(run, range(2)))
    assert first == second and run() == f"{first} False\n"
    (entry,) = (tmp_path / "results").iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"21", b"22"))
    assert cache.read(entry) is None
    assert et.optimize(et.exp(et.tensor("a", ("m", 21))), CPU).program.digest in first
    assert cache.read(entry) is not None


@pytest.mark.parametrize(("variable", "options"), [("off", {}), (None, {"cache": False})])
def test_the_cache_can_be_turned_off(tmp_path, monkeypatch, variable, options):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EQSAT_TENSOR_CACHE", variable or str(tmp_path))
    et.optimize(et.tensor("x", (9,))[1:][1:], "generic", **options)
    assert not list(tmp_path.glob("**/results/*"))


def test_a_loop_body_that_gives_a_vector_may_compute_a_tensor_on_its_way():
    """Among the schedules is a loop that carries its accumulator, and unpacks a row of the weights in each step."""
    weights, x = np.arange(256, dtype="f4").reshape(16, 16), np.arange(112, dtype="f4").reshape(7, 16)
    best = et.optimize(et.tensor("x", (7, 16)) @ et.constant(weights) + et.constant(weights[1]), CPU).program
    np.testing.assert_array_equal(et.evaluate(best, x), x @ weights + weights[1])


@pytest.mark.parametrize("length", [5001, "n"])
def test_a_padded_op_is_not_padded_again_to_a_rival_step(length):
    """Rows by 13 and by 14 took turns, for ever if the length is symbolic."""
    term = et.cumsum(et.tensor("x", (length,), "i64"))
    result = et.optimize(term, CPUS["avx512"], edges="pad", node_limit=10_000, cache=False)
    assert result.stop_reason != "node_limit"


def test_a_vector_is_not_priced_as_the_read_of_its_own_write():
    slow_memory = replace(CPU, l1_bytes=1024, l2_bytes=4096, l3_bytes=16384)
    slow_memory = replace(slow_memory, l2_bytes_per_cycle=0.2, l3_bytes_per_cycle=0.1, dram_bytes_per_cycle=0.05)
    inputs = [et.tensor(f"x{number}", (4, 5), "f64") for number in range(5)]
    top = functools.reduce(et.maximum, inputs)
    program = et.function(inputs, [et.insert_slice(top[1:], top, (0, 0))])
    arrays = np.random.default_rng(0).standard_normal((5, 4, 5))
    for drawn in et.optimize(program, slow_memory, exact=True, cache=False).sample(3):
        np.testing.assert_array_equal(et.evaluate(drawn, *arrays), arrays.max(0)[[1, 2, 3, 3]])


def test_every_panel_of_a_packed_constant_is_priced_as_fetched():
    weights = np.random.default_rng(0).standard_normal((2048, 2048), np.float32)
    result = et.optimize(et.tensor("x", (1, 2048)) @ weights, CPU, cache=False)
    assert result.cost > weights.nbytes / (CPU.l2_bytes_per_cycle * CPU.clock_ghz * 1e9)
