"""Tiling and untiling, peeling and joining, interchange and hoisting: forward, back, and the near misses."""

import pytest
import real_mlir
import tiled_inputs
from cpus import CPU
from rewriting import assert_equivalent, fires, misses, ops, rewrites, simplified

import eqsat_tensor as et
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.ops import memory
from eqsat_tensor.ops.control import CARRIED, carried_by, get
from eqsat_tensor.ops.leaves import input_
from eqsat_tensor.programs.program import Program
from eqsat_tensor.rules import hoisting, interchange, joining, peeling, stacking, tiling, untiling

start, stop, step = et.index("start"), et.index("stop"), et.size("step", min=1)
line, grid = et.tensor("line", (12,)), et.tensor("grid", (7, 10))
a, b, c = et.tensor("a", (7, 9)), et.tensor("b", (9, 10)), et.tensor("c", (7, 10))
cut, put = et.extract_slice, et.insert_slice
BOUNDS = [dict(start=low, stop=high, step=by) for low, high, by in ((1, 11, 4), (7, 5, 4), (0, 12, 3), (2, 3, 5))]


def matmul(left, right, total):
    return et.contract(lambda i, j, k: [(i, k), (k, j), (i, j)], left, right, total)


def bumped(at, values):
    return et.insert_element(values[at] + 100.0, values, (at,))


def running_sum(low, high, by):
    """Each step spreads the element before it over its tile, so the loop is no tiled op."""

    def body(at, values):
        size = ix.minimum(by, high - at)
        return put(cut(values, (at,), (size,)) + values[ix.maximum(at - 1, 0)], values, (at,))

    return et.for_(low, high, by, line, body)


def ranges(program):
    return [tuple(each) for term in ops(program, "loop") for each in term.attrs.scope.ranges]


def test_peeling_simplifies_the_min_in_both_loops_and_joining_restores_it():
    program = et.function([line], running_sum(1, 11, 4))
    peeled = fires(peeling.peel_remainder, program)
    assert ranges(peeled) == [(1, 9, 4), (9, 11, 4)] and "min" not in repr(peeled)
    assert ranges(fires(joining.join, peeled)) == [(1, 11, 4)]


def test_peeling_and_joining_hold_for_any_bounds_and_step():
    program = et.function([line, start, stop, step], et.for_(start, stop, step, line, bumped))
    assert fires(joining.join, fires(peeling.peel_remainder, program, *BOUNDS), *BOUNDS) == program


def test_a_peeled_loop_and_its_body_spell_a_carried_shape_alike():
    """The inner loop carries `max(n - i, 0)` sums, which peeling simplifies to `n - i`."""
    n = et.size("n")
    x = et.tensor("x", (n, 7))

    def band(i, out):
        rows = et.maximum(n - i, 0)

        def add(k, total):
            return total + cut(x, [i, k], [rows, et.minimum(7 - k, 4)]).sum(1)

        return put(et.for_(0, 7, 4, cut(out, [i], [rows]), add), out, [i])

    program = et.for_(0, n, 1, et.zeros((n,)), band)
    peeled = fires(peeling.peel_remainder, program, {"n": 3})
    assert set(ops(peeled, "carried")) == set(map(carried_by, ops(peeled, "loop")))
    fires(peeling.inline_one_trip, peeled, {"n": 3})
    inner = ops(program, "loop")[0]
    body = Rewriter(CPU).normalize(inner.args[1], [], inner.attrs.scope)
    assert [term for term in walk([body]) if term.op is CARRIED] == [carried_by(inner)]


def test_mlir_s_peeling_tests_are_peeled_and_joined_again(shared):
    programs = et.parse_mlir((shared / "mlir" / "llvm" / "SCF__for-loop-peeling.mlir").read_text())
    for name in ("fully_dynamic_bounds", "fully_static_bounds", "dynamic_upper_bound", "no_loop_results"):
        (peeled,) = rewrites(peeling.peel_remainder, programs[name])
        assert "min(" in repr(programs[name]) and "min(" not in repr(peeled)
        assert len(ops(rewrites(joining.join, peeled)[0], "loop")) == 1
        real_mlir.verify(et.to_mlir(peeled))


def test_nothing_is_peeled_where_the_step_divides():
    misses(peeling.peel_remainder, et.for_(2, 2 + et.size("n", max=8, multiple_of=4), 4, line, bumped))


@pytest.mark.parametrize(
    ("first", "second"), [((0, 6, 4), (6, 12, 4)), ((0, 4, 2), (4, 12, 4)), ((0, 4, 2), (6, 12, 2))]
)
def test_loops_that_are_not_one_sequence_are_not_joined(first, second):
    misses(joining.join, et.for_(*second, et.for_(*first, line, bumped), bumped))


def test_loops_with_other_bodies_are_not_joined():
    misses(joining.join, et.for_(4, 8, 1, et.for_(0, 4, 1, line, bumped), lambda at, values: -bumped(at, values)))


def test_a_loop_that_writes_a_memref_is_peeled_and_joined():
    buffer = input_("buffer", Shaped("memref", (12,), "f32"))

    def body(at, state):
        loaded = memory.load(state, buffer, [at - 1])
        return memory.store(get(loaded, 0), get(loaded, 1) + 1.0, buffer, [at])

    program = Program("main", (buffer,), (), et.for_(1, 11, 3, memory.INITIAL_STATE, body))
    assert fires(joining.join, fires(peeling.peel_remainder, program)) == program


def test_each_dimension_of_a_forall_is_peeled_and_keeps_its_mapping():
    def body(i, j, out):
        return put(-cut(grid, (i, j), (ix.minimum(4, 7 - i), ix.minimum(3, 10 - j))), out, (i, j))

    program = et.forall([(0, 7, 4), (0, 10, 3)], c, body, mapping=["block<y>", "block<x>"])
    fires(peeling.peel_remainder, program)
    peeled = rewrites(peeling.peel_remainder, program)
    assert [[term.notes for term in ops(each, "loop")] for each in peeled] == [[program.notes] * 2] * 2
    misses(untiling.untile_loop, program)
    fires(untiling.untile_loop, program, target="h100")


def test_the_first_iteration_is_peeled_where_that_settles_something():
    assert "max" not in repr(fires(peeling.peel_first_or_last, running_sum(0, 12, 4)))
    misses(peeling.peel_first_or_last, et.for_(0, 12, 4, line, bumped))


def test_the_last_of_counted_tiles_is_peeled():
    program = et.forall(
        [3], line, lambda at, out: put(-cut(out, (5 * at,), (ix.minimum(5, 12 - 5 * at),)), out, (5 * at,))
    )
    assert ranges(fires(peeling.peel_first_or_last, program)) == [(0, 2, 1), (2, 3, 1)]


def test_loops_of_one_trip_or_none_vanish():
    assert "loop" not in ops(fires(peeling.inline_one_trip, et.for_(start, start + 2, 3, line, bumped), {"start": 4}))
    assert not ops(fires(peeling.drop_empty_loop, et.for_(step, 1, 3, line, bumped), {"step": 2}))
    misses(peeling.inline_one_trip, et.for_(start, start + step, 3, line, bumped))
    misses(peeling.drop_empty_loop, et.for_(step, 2, 3, line, bumped))


@pytest.mark.parametrize("loop", range(3))
@pytest.mark.parametrize("size", [4, step])
def test_a_tiled_op_is_untiled(loop, size):
    program = et.function([a, b, c, step], matmul(a, b, c))
    tiled = Rewriter(CPU).apply(tiling.tile_loop, matmul(a, b, c), tiling.tile_suggestion(matmul(a, b, c), loop, size))
    tiled = et.function([a, b, c, step], tiled)
    assert_equivalent(program, tiled, {"step": 3})
    assert simplified(fires(untiling.untile_loop, tiled, {"step": 3})) == program


@pytest.mark.parametrize("case", tiled_inputs.CASES)
def test_what_mlir_tiled_is_untiled(case):
    text, steps = tiled_inputs.CASES[case]
    program = et.parse_mlir(tiled_inputs.tiled(text, *steps))["main"]
    whole = simplified(program)
    assert "loop" in ops(program) and "loop" not in ops(whole)
    assert len(ops(whole, "structured")) == len(ops(et.parse_mlir(text)["main"], "structured"))
    assert_equivalent(program, whole, {"*": 7}, {"*": 0})


def test_a_loop_over_part_of_a_tensor_is_untiled_in_place():
    def body(at, out):
        rows = ix.minimum(2, 6 - at)
        return put(
            matmul(cut(a, (at + 1, 2), (rows, 5)), b[3:8, :4], cut(out, (at - 1, 6), (rows, 4))), out, (at - 1, 6)
        )

    assert "loop" not in ops(fires(untiling.untile_loop, et.for_(1, 6, 2, c, body)))


@pytest.mark.parametrize(
    "body",
    [
        lambda at, out: put(-cut(line, (at,), (3,)), out, (at,)),  # gaps
        lambda at, out: put(cut(out, (at,), (5,)) + 1.0, out, (at,)),  # overlaps
        lambda at, out: put(-cut(line, (4 - at,), (4,)), out, (at,)),  # tiles in reverse
        lambda at, out: put(-cut(out, (at + 4,), (4,)), out, (at,)),  # reads the next tile
        lambda at, out: put(-line[:4], out, (at,)),  # the same tile each time
        lambda at, out: put(
            et.structured(lambda i: [(i,)], lambda _: et.loop_index(0).astype("f32"), [], et.empty((4,))), out, (at,)
        ),
    ],
)
def test_a_loop_that_is_no_tiled_op_stays(body):
    misses(untiling.untile_loop, et.for_(0, 8, 4, et.tensor("out", (12,)), body))


def test_a_reduction_that_restarts_in_each_tile_is_not_untiled():
    misses(untiling.untile_loop, et.for_(0, 9, 3, c, lambda k, _: cut(a, (0, k), (7, 3)) @ cut(b, (k, 0), (3, 10))))


def test_tiles_that_reorder_a_sum_are_untiled_only_if_rounding_may_change():
    def body(at, total):
        return et.reduce(cut(grid, (0, at), (7, 5)), lambda so_far, item: so_far + item, total)

    program = et.for_(0, 10, 5, et.tensor("total", ()), body)
    fires(untiling.untile_loop, program)
    misses(untiling.untile_loop, program, over="bits")


@pytest.mark.parametrize(
    ("count", "body"),
    [
        (7, lambda at, out: put(a[at] @ b, out, (at, 0), drop=[0])),
        (10, lambda at, out: put(et.maximum(a @ b[:, at] + out[:, at], 0.0), out, (0, at), drop=[1])),
        (9, lambda at, out: et.contract(lambda i, j: [(i,), (j,), (i, j)], a[:, at], b[at], out)),
    ],
)
def test_a_loop_over_rows_becomes_a_loop_of_its_ops(count, body):
    assert "loop" not in ops(fires(stacking.stack_loop, et.for_(0, count, 1, c, body), over="bits"))


def test_rows_that_depend_on_one_another_stay_a_loop():
    misses(
        stacking.stack_loop, et.for_(1, 7, 1, c, lambda at, out: put(out[at - 1] + grid[at], out, (at, 0), drop=[0]))
    )
    misses(stacking.stack_loop, et.for_(0, 7, 1, c, lambda at, out: put(-grid[at], out, (0, 0), drop=[0])))


def test_a_badly_tiled_matmul_leaves_as_cheap_as_the_untiled_one():
    text = tiled_inputs.matmul(200, 123, 77)
    programs = (et.parse_mlir(each)["main"] for each in (text, tiled_inputs.tiled(text, tiled_inputs.loops((3, 5, 7)))))
    whole, tiled = (et.optimize(program, CPU, cache=False) for program in programs)
    assert tiled.cost <= 1.05 * whole.cost < tiled.input_cost / 5


def test_adjacent_tiles_join():
    def rows(out, first, last):
        return put(matmul(a[first:last], b, out[first:last]), out, (first, 0))

    def depth(total, first, last):
        return matmul(a[:, first:last], b[first:last], total)

    assert simplified(fires(untiling.join_inserted, rows(rows(c, 0, 4), 4, 7))).results == (matmul(a, b, c),)
    assert simplified(fires(untiling.join_accumulated, depth(depth(c, 0, 4), 4, 9))).results == (matmul(a, b, c),)
    misses(untiling.join_inserted, rows(rows(c, 0, 4), 3, 7))
    misses(untiling.join_accumulated, depth(depth(c, 4, 9), 0, 4))


def nest(offsets, read=(0, 0)):
    def body(i, j, out):
        at = offsets(i, j)
        tile = cut(out, (at[0] + read[0], at[1] + read[1]), (2, 3))
        return put(tile * 2.0 + a[i, j], out, at)

    return et.for_(0, 4, 2, c, lambda i, outer: et.for_(0, 9, 3, outer, lambda j, inner: body(i, j, inner)))


def test_loops_over_separate_tiles_are_interchanged_and_back():
    program = nest(lambda i, j: (i + 1, j))
    swapped = fires(interchange.swap_loops, program)
    assert ranges(swapped) == ranges(program)[::-1]
    assert fires(interchange.swap_loops, swapped).results == (program,)


def test_a_reduction_is_interchanged_with_a_loop_over_tiles():
    def body(i, k, out):
        rows, depth = ix.minimum(4, 7 - i), ix.minimum(2, 9 - k)
        left, right = cut(a, (i, k), (rows, depth)), cut(b, (k, 0), (depth, 10))
        return put(matmul(left * left, right, cut(out, (i, 0), (rows, 10))), out, (i, 0))

    program = et.for_(0, 7, 4, c, lambda i, outer: et.for_(0, 9, 2, outer, lambda k, inner: body(i, k, inner)))
    swapped = fires(interchange.swap_with_reduction, program, over="bits")
    assert fires(interchange.swap_with_reduction, swapped).results == (program,)


def test_loops_whose_order_matters_are_not_interchanged():
    misses(interchange.swap_loops, nest(lambda i, j: (0, 0)))
    misses(interchange.swap_loops, nest(lambda i, j: (i, j), read=(2, 1)))


def accumulating(places, other=None, bounds=(0, 9, 1), **how):
    def body(k, out):
        for at in places:
            old = et.transfer_read(out, at, (4,), 3.0, **how)
            new = old * 2.0 + et.transfer_read(b, (k, 0), (4,), in_bounds=True)
            out = et.transfer_write(new if other is None else new + out[other], out, at, **how)
        return out

    return et.for_(*bounds, c, body)


@pytest.mark.parametrize(
    ("at", "how"),
    [((2, 3), {"in_bounds": True}), ((2, 8), {}), ((2, 3), {"in_bounds": True, "mask": et.create_mask((3,), (4,))})],
)
def test_an_accumulator_is_kept_in_registers(at, how):
    (loop,) = ops(fires(hoisting.carry_accumulator, accumulating([at], **how)), "loop")
    assert loop.kind == "vector"
    misses(hoisting.carry_accumulator, accumulating([at], other=(2, 4), **how))


def test_several_accumulators_are_kept_only_if_they_are_apart():
    apart, overlapping = (accumulating([(2, 0), (2, at)], in_bounds=True) for at in (4, 3))
    assert [loop.kind for loop in ops(simplified(apart), "loop")] == ["tuple"]
    assert [loop.kind for loop in ops(simplified(overlapping), "loop")] == ["tensor"]
    assert_equivalent(apart, simplified(apart))


def test_an_access_that_could_fault_does_not_leave_a_loop_that_may_be_empty():
    program = accumulating([(start, 0)], bounds=(0, stop, 1), in_bounds=True)
    assert "if" in ops(fires(hoisting.carry_accumulator, program, {"start": 99, "stop": 0}, {"start": 1, "stop": 5}))


def test_a_slice_is_carried_beside_other_values():
    def body(_, count, values):
        return count + values[2:5][0], put(values[2:5] * 2.0, values, (2,))

    program = list(et.for_(0, 3, 1, [et.scalar("count"), line], body))
    assert ops(fires(hoisting.carry_accumulator, program), "loop")[0].type.items[1].shape == (3,)


def test_invariant_work_is_hoisted_and_a_division_only_if_the_loop_runs():
    x, y = (et.tensor(name, (3,), "i32") for name in "xy")

    def program(high):
        return et.for_(0, high, 1, x, lambda _, total: total + x // (y * y))

    for high, branches in ((4, 0), (stop, 1)):
        hoisted = fires(hoisting.hoist_values, program(high), {"stop": 0}, {"stop": 3})
        assert len(ops(hoisted, "if")) == branches
        assert [term.scope.kind for term in ops(hoisted, "structured")].count("for") == 1
    misses(hoisting.hoist_values, et.for_(0, 4, 1, x, lambda _, total: total + total // y))


def test_invariant_work_leaves_a_forall():
    program = et.forall([3], line, lambda at, out: put(et.exp(b[0])[at : at + 4], out, (4 * at,)))
    assert not ops(fires(hoisting.hoist_values, program), "structured")[0].scope.depth


def test_an_invariant_condition_is_hoisted():
    def program(condition):
        return et.for_(0, 4, 1, line, lambda at, out: et.if_(condition(at), lambda: bumped(at, out), lambda: -out))

    assert ops(fires(hoisting.hoist_condition, program(lambda _: stop > 2), {"stop": 0}, {"stop": 3}))[-1] == "if"
    misses(hoisting.hoist_condition, program(lambda at: at > 2))


def test_a_loop_that_changes_nothing_is_dropped():
    assert not ops(fires(hoisting.drop_idle_loop, et.for_(0, 4, 1, line, lambda _, out: out)))
