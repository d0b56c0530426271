"""Dot-product instructions, and quantized weights that stay small."""

import re

import narrow
import numpy as np
import pytest
import tools
from cpus import runnable
from fuzzing import emulation
from narrow import PROCESSORS, product, quantized

import eqsat_tensor as et
from eqsat_tensor.codegen.llvm import emit_assembly
from eqsat_tensor.ops.words import words
from eqsat_tensor.runtime import machine

CPU = PROCESSORS["avx2"]
BF16 = ("bf16", "bf16")


def optimized(case, cpu, over=None):
    """Checks the values too."""
    if cpu.isa == "neon" and machine.baseline_isa() != "neon" and not emulation.AVAILABLE:
        tools.missing("QEMU for aarch64 is not installed")
    program = et.optimize(case.program, cpu, over=over).program
    assert narrow.is_right(narrow.result_of(program, case, cpu), case.expected)
    return program


def stored_bytes(program):
    return sum(array.nbytes for array in et.compile(program, CPU)._image.constants)


def instructions(program, cpu):
    return set(re.findall(r"\b(?:vpdp\w+|vdpbf16ps|v?pmaddwd|[su]+dot|bfdot)\b", emit_assembly(program, cpu)))


@pytest.mark.parametrize(
    ("processor", "instruction", "over", "case"),
    [
        ("avx2", "vpmaddwd", "bits", product(13, 35, 67, spelling="zero points")),
        ("avx2", "vpmaddwd", None, product(1, 64, 256, ("u1", "i1"))),
        ("avxvnni", "vpdpbusd", None, product(12, 32, 64, ("u1", "i1"), turned=True, spelling="astype")),
        ("zen4", "vpdpbusd", None, product(14, 32, 66, turned=True, constant=True)),
        ("zen4", "vpdpwssd", None, product(14, 32, 64, ("i2", "i2"))),
        ("zen4", "vdpbf16ps", "reals", product(14, 32, 64, BF16, constant=True)),
        ("dotprod", "sdot", None, product(12, 16, 64, constant=True)),
        ("graviton3", "usdot", None, product(12, 16, 64, ("i1", "u1"), constant=True)),
        ("graviton3", "bfdot", "reals", product(12, 16, 64, BF16, constant=True)),
    ],
)
def test_a_product_takes_the_processors_instruction(processor, instruction, over, case):
    cpu = PROCESSORS[processor]
    assert instruction in instructions(optimized(case, cpu, over), cpu)


def test_subnormal_bf16_is_kept_unless_over_the_reals():
    case, cpu = product(14, 32, 64, BF16, constant=True), PROCESSORS["zen4"]
    assert not instructions(et.optimize(case.program, cpu).program, cpu)


@pytest.mark.parametrize(
    ("case", "over", "bits"),
    [
        (quantized(40, 96, 512, 8, 0, "repeat", zeros=True), "bits", 8),
        (quantized(1, 96, 512, 4, 128), "reals", 4),
        (quantized(2, 96, 512, -4, 128, "flat", zeros=True, symbolic="m"), None, 4),
    ],
)
def test_quantized_weights_stay_small(case, over, bits):
    assert stored_bytes(optimized(case, CPU, over)) <= 96 * 512 * (bits + 0.5) / 8


@pytest.mark.parametrize(("steps", "is_folded"), [(2, False), (1000, True)])
def test_a_weight_is_folded_only_if_it_is_read_again_and_again(steps, is_folded):
    numbers = np.random.default_rng(0).integers(-99, 99, (64, 64), "i1")
    weight = (et.constant(numbers).astype("f32") * 0.001).T
    program = et.optimize(et.for_(0, steps, 1, et.tensor("x", (1, 64)), lambda _, x: x @ weight), CPU).program
    assert (stored_bytes(program) >= 4 * numbers.size) == is_folded


def test_a_kernel_names_the_extension_that_this_machine_lacks(monkeypatch, tmp_path):
    cpu = PROCESSORS["avxvnni"]
    monkeypatch.setattr(machine, "host", lambda: CPU)
    et.compile(et.optimize(product(12, 32, 64, ("u1", "i1")).program, cpu).program, cpu).save(tmp_path / "dots")
    with pytest.raises(et.Error, match=r"lacks .*avxvnni|compiled for x86_64"):
        et.runtime.load(tmp_path / "dots")
    assert not et.compile(et.tensor("x", (8,)) + 1.0, cpu)._image.header.extensions


@pytest.mark.parametrize("part", [np.s_[:, :, :4], np.s_[:, ::2, 1:5], np.s_[:, :, ::2]])
def test_words_are_the_bytes_in_memory(part):
    """A view, one that is not aligned, and a copy."""
    data = np.arange(-60, 60, dtype="i1").reshape(3, 5, 8)
    term = words(et.tensor("x", data.shape, "i8")[part]) + 0
    for result in (et.evaluate(term, data), et.compile(term, runnable(CPU))(data)):
        np.testing.assert_array_equal(result, data[part].copy().view("<i4")[..., 0])


def test_a_target_lists_its_native_shapes():
    shapes = [[PROCESSORS[name].native_shape(dtype) for dtype in ("i8", "bf16")] for name in ("avx2", "zen4", "neon")]
    assert shapes == [[(1, 8, 2), None], [(1, 16, 4), (1, 16, 2)], [None, None]]
    with pytest.raises(et.TargetError, match=r"`extensions` may list only .* but has 'vnni'"):
        et.target("cpu", extensions=["vnni"])
