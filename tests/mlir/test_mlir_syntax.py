"""The parser and the printer, judged by real MLIR."""

import re
from pathlib import Path

import numpy as np
import pytest
import real_mlir

from eqsat_tensor.mlir import literals, named, parse_mlir
from eqsat_tensor.mlir.attributes import AttributeParser
from eqsat_tensor.mlir.dialects import SYNTAX
from eqsat_tensor.mlir.modernize import RETIRED
from eqsat_tensor.mlir.outline import outline
from eqsat_tensor.mlir.printer import print_operation
from eqsat_tensor.mlir.spelling import Speller
from eqsat_tensor.mlir.tree import ShapedType

SAMPLES = Path(__file__).parent / "samples"
CURRENT = ["tensors", "vectors", "forms"]


def sample(name):
    return (SAMPLES / f"{name}.mlir").read_text(encoding="utf-8")


def canonical(text):
    printed = real_mlir.opt(text, "--split-input-file", "--mlir-print-op-generic", "--mlir-print-local-scope")
    return re.sub(r" \{linalg.memoized_indexing_maps = .*\]\}", "", printed)


@pytest.mark.parametrize("name", CURRENT)
def test_generic_output_is_the_same_program_to_mlir(name):
    written = parse_mlir(sample(name), mlir_opt=False).render(generic=True)
    assert not re.search(r"(?m)(= |^ *)(arith|linalg|scf|func|vector|tensor|memref|gpu)\.\w+ [^=]|^module", written)
    assert canonical(written) == canonical(sample(name))


@pytest.mark.parametrize("name", CURRENT)
def test_mlirs_generic_form_is_printed_back_in_custom_form(name):
    generic = canonical(sample(name))
    written = parse_mlir(generic, mlir_opt=False).render()
    assert not [op for op in re.findall(r'"([\w.]+)"\(', written) if op in SYNTAX]
    assert canonical(written) == generic


def test_the_samples_use_every_format():
    text = "".join(path.read_text(encoding="utf-8") for path in SAMPLES.glob("*.mlir"))
    used = {op.name for span in outline(text.replace("{-#", "// -----\n{-#")).functions for op in span.op.walk()}
    formats = {getattr(SYNTAX[name], "formats", type(SYNTAX[name])) for name in used if name in SYNTAX}
    unused = [name for name, form in SYNTAX.items() if getattr(form, "formats", type(form)) not in formats]
    assert set(unused) <= RETIRED


def test_other_releases_spellings_are_written_as_mlir_22_wants():
    text = sample("other_releases")
    for span in outline(text).functions:
        with pytest.raises(real_mlir.Rejected):
            real_mlir.verify(text[span.start : span.end])
    file = parse_mlir(text, mlir_opt=False)
    assert len(file) == len(file.functions) == 6
    assert canonical(file.render()) == canonical(file.render(generic=True))


def named_op(name, element, output):
    attributes, inputs = "", [f"tensor<2x2x{element}>"] * 2
    if name in named.SUBSCRIPTS:
        *inputs, result = [
            "i32" if letters == "-" else f"tensor<{'?x' * len(letters)}{element}>"
            for letters in named.SUBSCRIPTS[name][1:]
        ]
        result = f"tensor<{output}>" if name == "dot" else result.replace(element, output)
        if "strides" in named.inherent_attributes(name):
            count = sum(letter.isupper() for letter in named.SUBSCRIPTS[name][0])
            steps = [f"dense<{list(range(first, first + count))}> : tensor<{count}xi64>" for first in (2, 5)]
            attributes = "{{strides = {}, dilations = {}}}".format(*steps)
    else:
        result, unary = inputs[0], name in named.UNARY or name == "copy"
        inputs = {"fill": [element], "select": ["tensor<2x2xi1>", *inputs]}.get(name, inputs[: 1 if unary else 2])
        if name == "elementwise":
            attributes = "kind = #linalg.elementwise_kind<max_signed>"
        if name == "contract":
            attributes = (
                f"indexing_maps = [{', '.join(f'affine_map<(m, n, k) -> ({r})>' for r in ('m, k', 'n, k', 'm, n'))}]"
            )
    arguments = ", ".join(f"%a{number}: {of}" for number, of in enumerate([*inputs, result]))
    operands = ", ".join(f"%a{number}" for number in range(len(inputs)))
    op = f"linalg.{name} {attributes} ins({operands} : {', '.join(inputs)}) outs(%a{len(inputs)} : {result})"
    return f"func.func @{name}({arguments}) -> {result} {{\n%r = {op} -> {result}\nreturn %r : {result}\n}}\n"


@pytest.mark.parametrize(("element", "output"), [("f16", "f32"), ("i8", "i32")])
def test_named_ops_mean_what_mlir_generalizes_them_to(element, output):
    only_floats = (*named.UNARY, "powf")
    only_integers = [name for name in named.NAMES if "unsigned" in name]
    names = [name for name in named.NAMES if name not in (only_integers if element == "f16" else only_floats)]
    text = "".join(named_op(name, element, output) for name in names)
    ours = parse_mlir(text)
    theirs = parse_mlir(real_mlir.opt(text, "--linalg-generalize-named-ops"))
    for name in names:
        mine, judged = ours[name].results[0], theirs[name].results[0]
        assert mine.op.name == "structured"
        assert (name, mine.attrs) == (name, judged.attrs)
    assert canonical(ours.render(generic=True)) == canonical(text)


@pytest.mark.parametrize("element", literals.DTYPES)
def test_constants_keep_their_bits_through_mlir(element):
    dtype, random = literals.dtype_of(element), np.random.default_rng(5)
    arrays = []
    for shape in [(), (0,), (3, 2), (5, 61)]:
        count = int(np.prod(shape))
        data = random.integers(0, 2 if element == "i1" else 256, count * dtype.itemsize, np.uint8)
        arrays.append(data.view(dtype).reshape(shape))
    attributes = [literals.literal(array, ShapedType("tensor", array.shape, element)) for array in arrays]
    text = f"module attributes {{test.values = {Speller().whole_attribute(tuple(attributes))}}} {{}}"
    printed = real_mlir.opt(text, "--mlir-print-local-scope")
    for array, attribute in zip(arrays, AttributeParser(printed.partition("=")[2]).attribute(), strict=True):
        assert np.broadcast_to(literals.value_of(attribute, 0), array.shape).tobytes() == array.tobytes()


def test_names_that_mlir_rejects_are_respelled():
    text = "func.func @函数(%вход: f32, %выход: f32) -> f32 {\n"
    text += '  %сумма = arith.addf %вход, %выход {"ключ" = "é"} : f32\n  return %сумма : f32\n}'
    file = parse_mlir(text)
    assert list(file) == ["函数"]
    assert list(parse_mlir(real_mlir.verify(file.render()))) == ["函数"]


def test_blocks_may_use_values_that_later_blocks_define():
    text = """"func.func"() <{function_type = () -> i32, sym_name = "f"}> ({
      "cf.br"()[^second] : () -> ()
    ^last:
      "func.return"(%late) : (i32) -> ()
    ^second:
      %late = arith.constant 1 : i32
      "cf.br"()[^last] : () -> ()
    }) : () -> ()"""
    assert canonical(print_operation(outline(text).functions[0].op)) == canonical(text)
