"""Random products of narrow elements, with NumPy's results, and ways to run them for any processor."""

import contextlib
import re
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import ml_dtypes
import numpy as np
from cpus import CPUS, ISAS
from fuzzing import emulation
from native import guarded

import eqsat_tensor as et
from eqsat_tensor.runtime import machine

PROCESSORS = {
    "sse": replace(CPUS["avx2"], isa="sse"),
    "avx2": CPUS["avx2"],
    "avxvnni": replace(CPUS["avx2"], extensions=("avxvnni",)),
    "avx512": CPUS["avx512"],
    "zen4": replace(CPUS["avx512"], extensions=("avx512vnni", "avx512bf16")),
    "neon": CPUS["neon"],
    "dotprod": replace(CPUS["neon"], extensions=("dotprod",)),
    "graviton3": replace(CPUS["neon"], extensions=("dotprod", "i8mm", "bf16")),
}
NAMES = {
    "int8": "i8",
    "uint8": "u8",
    "int16": "i16",
    "int32": "i32",
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
}


class Case(NamedTuple):
    program: object
    arguments: list
    expected: np.ndarray
    sizes: dict


class Operands:
    """Makes inputs and constants of arrays."""

    def __init__(self):
        self.inputs, self.arguments, self.sizes = [], [], {}

    def __call__(self, array, is_constant=False, symbols=()):
        if is_constant:
            return et.constant(array)
        shape = [name or size for name, size in zip([*symbols, *[None] * array.ndim], array.shape)]
        self.sizes |= {name: size for name, size in zip(symbols, array.shape) if name}
        self.inputs.append(et.tensor(f"x{len(self.inputs)}", shape, NAMES[array.dtype.name]))
        self.arguments.append(array)
        return self.inputs[-1]

    def case(self, term, expected):
        return Case(et.function(self.inputs, [term]), self.arguments, expected, self.sizes)


def integers(draw, shape, dtype):
    """A quarter of them are at the ends of the range, where an instruction that saturates would be wrong."""
    ends = np.iinfo(dtype)
    values = draw.integers(ends.min, ends.max, shape, dtype, endpoint=True)
    return np.where(draw.random(shape) < 0.25, draw.choice([ends.min, ends.max], shape), values).astype(dtype)


def product(
    m, n, k, dtypes=("i1", "i1"), turned=False, constant=False, spelling="dtype", symbolic=(), batch=(), seed=0
):
    """`symbolic` lists the letters of the sizes that are known only at run time."""
    draw, given, is_float = np.random.default_rng(seed), Operands(), dtypes[0] == "bf16"
    shapes = (*batch, m, k), (*batch, n, k) if turned else (*batch, k, n)
    a, b = (
        draw.standard_normal(shape).astype(ml_dtypes.bfloat16) if is_float else integers(draw, shape, dtype)
        for shape, dtype in zip(shapes, dtypes)
    )
    names = [
        [None] * len(batch) + [each if each in symbolic else None for each in axes]
        for axes in ("mk", "nk" if turned else "kn")
    ]
    x, y = given(a, False, names[0]), given(b, constant, names[1])
    y, b = (y.transpose(*range(len(batch)), y.ndim - 1, y.ndim - 2), b.mT) if turned else (y, b)
    if is_float:
        return given.case(et.matmul(x, y, dtype="f32"), a.astype("f8") @ b.astype("f8"))
    if spelling == "zero points":
        zeros = integers(draw, (n,), dtypes[1])
        term = (x.astype("i32") - 3) @ (y.astype("i32") - given(zeros, False, ["n"] * ("n" in symbolic)).astype("i32"))
        return given.case(term, ((a.astype("i8") - 3) @ (b.astype("i8") - zeros)).astype("i4"))
    term = et.matmul(x, y, dtype="i32") if spelling == "dtype" else x.astype("i32") @ y.astype("i32")
    return given.case(term, (a.astype("i8") @ b.astype("i8")).astype("i4"))


def quantized(m, n, k, bits=8, group=0, spelling="reshape", constant=True, zeros=False, symbolic=(), seed=0):
    """`x @ w.T`, with a scale for each channel or group. Nibbles are packed in pairs, or by halves if `bits` is -4."""
    draw, given, size = np.random.default_rng(seed), Operands(), group or k
    x = draw.standard_normal((m, k), "f4")
    activations = given(x, False, ["m"] * ("m" in symbolic))
    if bits == 8:
        numbers = integers(draw, (n, k), "u1" if zeros else "i1")
        q = given(numbers, constant)
    else:
        pairs = integers(draw, (n, k // 2), "u1")
        packed, at = given(pairs, constant), (..., None) if bits > 0 else ...
        numbers = np.concatenate([(pairs & 15)[at], (pairs >> 4)[at]], -1).reshape(n, k).astype("i1") - 8 * (not zeros)
        q = et.concatenate([(packed & 15)[at], (packed >> 4)[at]], -1).reshape(n, k)
        q = q if zeros else q.astype("i8") - 8
    scale, zero = draw.random((n, k // size), "f4"), draw.integers(0, 16, (n, k // size)).astype("f4") * zeros

    def spread(array):
        term = given(array, constant)[..., None]
        if spelling == "repeat":
            return et.broadcast_to(term, (n, k // size, size)).reshape(n, k)
        return term.reshape(-1, 1) if spelling == "flat" else term

    floats = q.reshape({"reshape": (n, -1, size), "flat": (-1, size), "repeat": (n, k)}[spelling]).astype("f32")
    weight = ((floats - spread(zero) if zeros else floats) * spread(scale)).reshape(n, k)
    return given.case(
        activations @ weight.T, x.astype("f8") @ ((numbers - zero.repeat(size, 1)) * scale.repeat(size, 1)).T
    )


def random_case(seed):
    draw = np.random.default_rng(seed)

    def pick(*choices):
        return choices[draw.integers(len(choices))]

    m, n = pick(1, 2, 7, 33, 70), pick(1, 5, 16, 50, 131)
    if draw.random() < 0.4:
        group, options = (
            pick(0, 2, 16, 24, 32),
            (pick("reshape", "flat", "repeat"), pick(True, True, False), pick(True, False)),
        )
        return quantized(m, n, (group or 10) * pick(1, 4, 12), pick(8, 4, -4), group, *options, pick("", "", "m"), seed)
    dtypes, constant = (
        pick(("i1", "i1"), ("u1", "i1"), ("i1", "u1"), ("u1", "u1"), ("i2", "i1"), ("i2", "i2"), ("bf16",) * 2),
        pick(True, False),
    )
    options = pick("dtype", "astype", "zero points"), pick("", "", "m", "m" if constant else "nk"), pick((), (), (3,))
    return product(m, n, pick(3, 32, 66, 129, 512), dtypes, pick(True, False), constant, *options, seed)


def _by_the_manual(declared):
    """A declaration of an x86 instruction, as a definition in plain LLVM."""
    total, name, types = declared[1], declared[2], re.findall(r"<[^>]*>", declared[3])
    lanes, is_float = int(total[1:].split()[0]), "float" in total
    terms = 4 if "busd" in name else 2
    narrow, wide = (f"<{lanes * terms} x i{bits}>" for bits in (32 // terms, 32))
    lines, sums = [], wide.replace("i32", "float") if is_float else wide
    for side, widening in (("a", "zext" if "busd" in name else "sext"), ("b", "sext")):
        lines.append(
            f"%{side}1 = bitcast {types[-1]} %{side} to {narrow}\n%{side}2 = {widening} {narrow} %{side}1 to {wide}"
        )
        lines.append(
            f"%{side}3 = shl {wide} %{side}2, splat (i32 {16 * is_float})\n%{side}4 = bitcast {wide} %{side}3 to {sums}"
        )
    lines.append(f"%products = {'f' * is_float}mul {sums} %a4, %b4")
    lines.append(f"%sum0 = bitcast {total} {'%c' if types[2:] else 'zeroinitializer'} to {total}")
    for term in range(terms):
        mask = ", ".join(f"i32 {lane * terms + term}" for lane in range(lanes))
        lines.append(f"%term{term} = shufflevector {sums} %products, {sums} poison, <{lanes} x i32> <{mask}>")
        lines.append(f"%sum{term + 1} = {'f' * is_float}add {total} %sum{term}, %term{term}")
    parameters = ", ".join(f"{type_} %{each}" for type_, each in zip(types, "cab"[-len(types) :]))
    return "\n".join([f"define internal {total} @{name}({parameters}) #0 {{", *lines, f"ret {total} %sum{terms}\n}}"])


@contextlib.contextmanager
def _x86_emulated():
    """Kernels are compiled for this processor, with a function in place of each dot-product instruction."""
    translate, own = machine.translate, ISAS[0]

    def translated(text, isa, **options):
        text = re.sub(r"declare (<.*>) @(emulated\S*)\((.*)\)", _by_the_manual, text.replace("llvm.x86", "emulated"))
        text = re.sub(r'"target-cpu".*"', f'"target-cpu"="{machine.INSTRUCTION_SETS[own].cpu}"', text)
        return translate(text, own, **options)

    with (
        mock.patch.object(machine, "translate", translated),
        mock.patch("eqsat_tensor.runtime.image.obstacle", lambda *_: None),
    ):
        yield


def result_of(program, case, cpu):
    """Natively if this machine can, or else under QEMU or with x86's instructions spelled out."""
    from eqsat_tensor.codegen.llvm import compile_program

    is_foreign = machine.obstacle(cpu.isa, machine.triple_for(cpu.isa), cpu.extensions)
    if is_foreign and cpu.isa == "neon":
        like = np.empty(case.expected.shape, "f4" if case.expected.dtype.kind == "f" else "i4")
        return emulation.linked(program, cpu)(case.arguments, [like], case.sizes.get)[0]
    with _x86_emulated() if is_foreign else contextlib.nullcontext():
        return compile_program(program, cpu)(*(guarded(array, "end") for array in case.arguments))


def is_right(result, expected):
    tolerance = 1e-5 * np.abs(expected).max() * (expected.dtype.kind == "f")
    return result.shape == expected.shape and np.abs(result - expected.astype("f8")).max() <= tolerance
