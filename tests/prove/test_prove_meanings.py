"""Each op's meaning in proofs against its NumPy meaning."""

import itertools
import random

import every_op
import numpy as np
import pytest

import eqsat_tensor as et
from eqsat_tensor import ops
from eqsat_tensor.errors import UndefinedBehaviorError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, Scalar, Shaped, numpy_dtype
from eqsat_tensor.ir.values import Array
from eqsat_tensor.logic import constants, poison
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.region import DATA_CHECK, LogicRegion
from eqsat_tensor.logic.values import tensors
from eqsat_tensor.ops import control, memory, scalars, transfers, xegpu
from eqsat_tensor.ops.leaves import INPUT, index_value, input_
from eqsat_tensor.ops.scalar_functions import FUNCTIONS, PREDICATES, compute
from eqsat_tensor.ops.scalars import arith, operation
from eqsat_tensor.programs.arguments import bind
from eqsat_tensor.programs.evaluation import evaluate_arrays
from eqsat_tensor.programs.program import Program, symbol_of
from eqsat_tensor.prove import (
    arithmetic,
    refinement,  # noqa: F401  (refinement loads every encoder)
)
from eqsat_tensor.prove.leads import scalar_value
from eqsat_tensor.prove.simple_lemmas import same_bits, special_values
from eqsat_tensor.prove.solver import Budget, Solver
from eqsat_tensor.prove.world import ProofWorld

LONGEST = 14  # no loop below runs more often
POISON = object()


def points(variables, condition, known):
    """The values of bound variables at which `condition` holds, in lexicographic order."""
    if not variables:
        yield from [known] * bool(worked_out(condition, known))
        return
    early = ex.all_of(part for part in ex.conjuncts(condition) if part.free.isdisjoint(variables[1:]))
    for value in range(LONGEST):
        if worked_out(early, known | {variables[0]: value}):
            yield from points(variables[1:], condition, known | {variables[0]: value})


def called(expr, args):
    head = expr.head
    if isinstance(head, constants.ConstantBits):
        return head.value
    if head == "empty" or any(arg is POISON for arg in args):
        return POISON
    if isinstance(head, Arith):
        kinds = {ex.INT: np.int64, ex.BOOL: np.bool_}
        arrays = [Array(np.asarray(value, kinds.get(arg.sort))) for value, arg in zip(args, expr.args)]
        result = compute(head, *arrays).data[()]
        return result.item() if expr.sort in kinds else result
    if head[0] == "place":
        return args[1][1][head[1]] if args[1][0] is args[0] else -1
    assert head in (DATA_CHECK, "stored", "loaded"), head
    return args[0]


def worked_out(expr, known):
    """A formula's value, by the definitions in `expr`. A tensor is a function of a point."""
    done = {}

    def value(expr):
        if expr not in done:
            done[expr] = compute_value(expr)
        return done[expr]

    def compute_value(expr):
        kind = expr.kind
        if kind in ("var", "truth"):
            return known[expr] if kind == "var" else expr.head
        if kind == "ite":
            return value(expr.args[1 if value(expr.args[0]) else 2])
        if kind == "and":
            return all(map(value, expr.args))
        if kind == "pack":
            table = {}
            element = lambda point: worked_out(expr.args[0], known | dict(zip(expr.head.keys, point)))  # noqa: E731
            return lambda point: table[point] if point in table else table.setdefault(point, element(point))
        if kind == "fold":
            result = value(expr.args[0])
            for now in points(expr.head.keys, expr.args[1], known):
                result = worked_out(expr.args[2], now | {expr.head.accumulator: result})
            return result
        if kind == "sum":
            return sum(factor * int(np.prod([value(atom) for atom in part], dtype=int)) for part, factor in expr.head)
        args = [value(arg) for arg in expr.args]
        return {
            "div": lambda: args[0] // args[1] if args[1] > 0 else 0,
            "ge": lambda: args[0] >= 0,
            "eq": lambda: bool(args[0] == args[1]),
            "not": lambda: not args[0],
            "group": lambda: args,
            "item": lambda: args[0][expr.head],
            "at": lambda: args[0](tuple(args[1:])),
            "app": lambda: called(expr, args),
        }[kind]()

    return value(expr)


def reader(array):
    inside = lambda point: all(0 <= at < size for at, size in zip(point, array.shape))  # noqa: E731
    plain = array.dtype == np.bool_
    return lambda point: (bool(array[point]) if plain else array[point]) if inside(point) else POISON


def denoted(program, arguments):
    """The results and then the memrefs' contents, as arrays of values; None if some demand is not met."""
    arrays, sizes = bind(program, arguments)
    with ex.workspace(), np.errstate(all="ignore"):
        world = ProofWorld(Solver(Budget()))
        world.assuming = False
        region = LogicRegion(world)
        for argument in program.inputs:
            region.run(argument)
        results = list(tensors(region.run(program.root)))
        known = {next(iter(value.free)): sizes[atom] // atom.divisor for atom, value in world.symbols.items()}
        memrefs = {}
        for term, array in zip(program.inputs, arrays):
            if term.op is INPUT:
                element = world.inputs[term].element
                source = element.args[0] if term.ndim else element
                known[source] = reader(array) if term.ndim else reader(array)(())
                if term.kind == "memref":
                    known[source] = address = (lambda cell: cell.append(lambda p: (cell[0], p)) or cell[0])([])
                    memrefs[address] = array
        if program.state is not None:
            heap = world.inputs[memory.INITIAL_STATE].element.args[0]
            known[heap] = lambda point: reader(memrefs[point[0][0]])(point[0][1])
        for demand in region.demands:
            if not all(worked_out(demand.condition, now) for now in points(demand.variables, demand.guard, known)):
                return None

        def listed(shape, element):
            return shape, [element(point) for point in np.ndindex(shape)]

        found = []
        for result in results[program.state is not None :]:
            shape = tuple(worked_out(size, known) for size in result.shape)
            found.append(listed(shape, lambda p, r=result: worked_out(r.element, known | dict(zip(r.axes, p)))))
        for address, array in memrefs.items():
            state = results[0]
            at = lambda p, a=address, s=state: worked_out(s.element, known | {s.axes[0]: a(p)})  # noqa: E731
            found.append(listed(array.shape, at))
        return found


def assert_agree(program, arguments):
    found = denoted(program, arguments)
    copies = [np.array(each) if isinstance(each, np.ndarray) else each for each in arguments]
    try:
        expected = evaluate_arrays(program, copies)
    except UndefinedBehaviorError:
        assert found is None, program
        return False
    expected += [Array(copy) for term, copy in zip(program.inputs, copies) if term.kind == "memref"]
    assert found is not None and len(found) == len(expected), program
    for (shape, values), wanted in zip(found, expected):
        assert shape == wanted.data.shape, program
        assert [value is POISON for value in values] == wanted.undefined.ravel().tolist(), program
        kept = np.array([value for value in values if value is not POISON], wanted.data.dtype)
        assert same_bits(kept, wanted.data[~wanted.undefined]).all(), program
    return True


@pytest.mark.parametrize("family", every_op.FAMILIES)
def test_tensor_ops_mean_what_the_interpreter_computes(family):
    for seed in range(6):
        program, arguments = every_op.case(family, seed)
        assert assert_agree(program, arguments)
        sized = {
            atom for argument in program.inputs if argument.op is INPUT for v in argument.symbolic for atom in v.leaves
        }
        free = [n for n, argument in enumerate(program.inputs) if symbol_of(argument) not in (None, *sized)]
        for number, by in itertools.product(free[:2], (1, 3)):  # often out of bounds, which both must see
            assert_agree(program, [*arguments[:number], arguments[number] + by, *arguments[number + 1 :]])


def tangled_loop(seed):
    """Loops whose iterations read and write one another's elements, in two tensors and a scalar."""
    draw = random.Random(seed)
    x, y, n = et.tensor("x", (8,), "i32"), et.tensor("y", (8,), "i32"), et.size("n")

    def place(variables):
        i, j = variables[-1], variables[0]
        return draw.choice([i, i, i, i + 1, 2 * i, 6 - i, i // 2, i + j, 2 * j + i % 2, 0, 3])

    def body(outer):
        def build(i, *state):
            state, variables = list(state), [*outer, i]
            for _ in range(draw.randint(1, 2)):
                source, target, at = draw.randint(0, 1), draw.randint(0, 1), place(variables)
                read = at if draw.random() < 0.5 else place(variables)
                kind = draw.random()
                if kind < 0.15 and not outer:
                    state = list(et.for_(draw.choice([0, i]), draw.choice([1, 2, n]), 1, state, body(variables)))
                elif kind < 0.3:
                    state[2] = state[2] * 3 + state[source][read]
                elif kind < 0.5:
                    part = et.extract_slice(state[source], [read], [2]) * 2
                    state[target] = et.insert_slice(part, state[target], [at])
                else:
                    value = state[source][read] * 2 + (state[2] if draw.random() < 0.2 else 1)
                    state[target] = et.insert_element(value, state[target], [at])
            return state

        return build

    results = et.for_(draw.randint(0, 1), n, draw.randint(1, 2), [x, y, et.constant(1, "i32")], body([]))
    arrays = np.random.default_rng(seed).integers(-9, 9, (2, 8)).astype(np.int32)
    return et.function([x, y, n], list(results)), [*arrays, draw.randint(1, 4)]


def test_loops_with_dependences_mean_what_the_interpreter_computes():
    assert sum(assert_agree(*tangled_loop(seed)) for seed in range(25)) > 15


def memory_case(seed):
    draw = random.Random(seed)
    a, b = (input_(name, Shaped("memref", (4, 5), "f32")) for name in "ab")
    i, j, zero = ix.symbol("i", None), ix.symbol("j", None), et.constant(0.0)
    flags = [draw.random() < 0.3 for _ in range(2)]
    where = transfers.transfer((i, j), (2, 3), draw.choice([(0, 1), (1, 0)]), flags)
    mask = et.vector("mask", where.mask_shape, "i1")
    masks = [None, mask, transfers.create_mask((j, 2), where.mask_shape)]
    if seed % 2:
        block = xegpu.Block((i, j), (2, 2), *draw.choice([(False, 1), (True, 1), (False, 2)]))
        state, lanes = control.unbundle(
            xegpu.load_block(xegpu.prefetch_block(memory.INITIAL_STATE, a, block), a, block, zero)
        )
        state, plain = control.unbundle(xegpu.load_block(state, b, xegpu.Block((j, i), (2, 2)), zero))
        state = xegpu.store_block(state, xegpu.dpas(plain, lanes, plain), a, xegpu.Block((j, i - 1), (2, 2)))
    else:
        state, lanes = control.unbundle(
            memory.memory_read(memory.INITIAL_STATE, a, where, zero + 9, draw.choice(masks))
        )
        state = memory.memory_write(state, lanes, b, where, draw.choice(masks))

        def shift(k, state):
            state, item = control.unbundle(memory.load(state, b, (1, k - 1)))
            return memory.store(state, item + item, b, (1, k))

        state = et.for_(1, j + 3, 1, state, shift)
    program = Program("main", (a, b, mask, index_value(i), index_value(j)), (lanes,), state)
    data = np.random.default_rng(seed)
    arrays = [data.integers(1, 9, (4, 5)).astype(np.float32) for _ in "ab"]
    return program, [*arrays, data.random(where.mask_shape) < 0.6, draw.randint(-1, 3), draw.randint(-1, 3)]


def test_memory_and_block_ops_mean_what_the_interpreter_computes():
    defined = [assert_agree(*memory_case(seed)) for seed in range(60)]
    assert any(defined[::2]) and not all(defined[::2])


def test_descriptors_are_equal_just_where_the_interpreter_says():
    memref, at = input_("m", Shaped("memref", (8, 8), "f32")), et.size("at", max=3)
    whole, first, second, apart = (
        xegpu.block(memref, xegpu.Described((at + down, 0), (rows, 2), (0, 1)))
        for down, rows in ((0, 4), (0, 2), (2, 2), (3, 2))
    )
    for part, verdict in ((second, "proved"), (apart, "refuted")):
        sides = (xegpu.descriptor(block, "!descriptor") for block in (whole, xegpu.join_blocks(first, part, 0)))
        assert et.prove(et.rule("halves", *sides)).verdict == verdict


def test_every_op_has_a_meaning_that_is_tested():
    programs = [every_op.case(family, seed)[0] for family in every_op.FAMILIES for seed in range(6)]
    seen = {term.op.name for p in programs + [memory_case(seed)[0] for seed in range(2)] for term in walk([p.root])}
    bodies = (term.attrs.body for p in programs for term in walk([p.root]) if term.op.name == "structured")
    seen |= {step.op.name for body in bodies for step in body.lookups}
    in_bodies, in_searches, unknown = (
        {"element", "position"},
        {"kernel", "plan", "call", "within", "sweep"},
        {"hole", "splat", "opaque"},
    )
    encoded = {name for name, op in ops.every_op().items() if op.encode or op.expansion}
    assert set(ops.every_op()) - in_bodies - in_searches <= encoded
    assert encoded - seen - unknown - in_searches <= {
        "words",  # its only meaning is its expansion
        "block",
        "join_blocks",
        "descriptor",
        "truth",
        "index",
        "cast",
    }


def scalar_ops():
    for name, function in FUNCTIONS.items():
        sources = [d for d in BITS if function.domain in ("any", "float" if d in FLOAT_BITS else "integer")]
        options = PREDICATES.get(name, ("",) if function.result == "same" else tuple(BITS))
        for source, option in itertools.product(sources, options):
            dtypes = ["i1"] * (name == "select") + [source] * (function.arity - (name == "select"))
            try:
                result = arith(name, *(input_("x", Scalar(dtype)) for dtype in dtypes), option=option)
            except et.ShapeError:
                continue
            yield Arith(name, option), dtypes, result.dtype


def operands(dtype, draw):
    values = special_values(dtype)
    if dtype == "index":  # proofs take index arithmetic not to overflow
        return np.asarray(draw.choice(values[:6]))
    wide = np.asarray(draw.standard_normal() * 10.0 ** draw.integers(-3, 3)).astype(numpy_dtype(dtype))
    return np.asarray(draw.choice(values)) if draw.random() < 0.7 else wide


@pytest.mark.parametrize("name", FUNCTIONS)
def test_scalar_op_means_what_numpy_computes(name):
    """With its operands given, z3 must allow the interpreter's result, and no other unless the op is left unknown."""
    draw = np.random.default_rng(1)
    with ex.workspace(), np.errstate(all="ignore"):
        solver = Solver(Budget().times(10))
        for attrs, dtypes, dtype in (each for each in scalar_ops() if each[0].name == name):
            sort, cases = constants.sort_of(dtype, False), []
            for _ in range(4 if attrs.option else 24):
                arrays = [operands(each, draw) for each in dtypes]
                args = [constants.constant(array, each) for array, each in zip(arrays, dtypes)]
                try:
                    expected = compute(attrs, *map(Array, arrays))
                except UndefinedBehaviorError:
                    expected = None
                cases.append((arrays, expected, scalars.defined(attrs, args, dtype), operation(attrs, args, sort)))
            wanted = [part for case in cases for part in case[2:]]
            answer, values = solver.solve(ex.TRUE, [*wanted, poison.undefined(sort)], True, True)
            assert answer == "sat"
            for (arrays, expected, _, formula), defined, value in zip(cases, values[::2], values[1::2]):
                assert scalar_value(defined, "i1") == (expected is not None), (attrs, arrays)
                unknown = isinstance(formula.head, Arith) and not arithmetic.is_precise(formula)
                if expected is None or unknown or (name == "copysign" and arrays[1] != arrays[1]):
                    continue
                right = expected.data if expected.poison is None else scalar_value(values[-1], dtype)
                assert same_bits(np.asarray(scalar_value(value, dtype)), np.asarray(right)), (attrs, arrays)
