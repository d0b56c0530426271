"""Reading whole files: what they mean, what is kept of them, and how bad ones are refused."""

import dataclasses
import os
import random
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import real_mlir
from mlir_mutations import mutate

from eqsat_tensor import optimize
from eqsat_tensor.errors import Error, ParseError
from eqsat_tensor.ir.term import walk
from eqsat_tensor.mlir import limits, parse_mlir
from eqsat_tensor.mlir.inlining import inline_calls
from eqsat_tensor.ops.memory import OPAQUE
from eqsat_tensor.programs.evaluation import evaluate

SAMPLES = {path.stem: path.read_text(encoding="utf-8") for path in (Path(__file__).parent / "samples").iterdir()}
UNKNOWN_SYNTAX = """#swap = affine_map<(i) -> (7 - i)>
func.func @first(%input: tensor<8xf32>, %z: complex<f32>) -> f32 {
  %c1 = arith.constant 1 : index
  %at = affine.apply #swap(%c1)
  %real = complex.re %z : complex<f32>  // a brace in a comment: }
  %item = tensor.extract %input[%at] : tensor<8xf32>
  %sum = func.call @second(%real, %item) : (f32, f32) -> f32
  return %sum : f32
}
func @second(%a: f32, %b: f32) -> f32 {
  %sum = arith.addf %a, %b : f32
  return %sum : f32
}
"""


def floats(*shape):
    return np.random.default_rng(sum(shape)).integers(-8, 9, shape).astype(np.float32) / 4


def rewritten(file, generic=False):
    """The file with every function that was read written anew from its terms."""
    return file.render({key: dataclasses.replace(program, name="") for key, program in file.items()}, generic)


def opaque_ops(program):
    return [term.attrs.payload.name for term in walk(program.roots) if term.op is OPAQUE]


CALLS = {
    "tensors": {
        "layer": lambda: (floats(4, 6), floats(6, 3)),
        "shapes": lambda: (floats(5, 6), 2),
        "loops": lambda: (floats(10), True),
    },
    "vectors": {
        "transfers": lambda: (floats(5, 6), 3),
        "lanes": lambda: (floats(2, 4), np.float32(1.5)),
        "buffers": lambda: (np.arange(16, dtype=np.int32).reshape(4, 4), 3),
    },
    "other_releases": {
        "std": lambda: (floats(5), 3),
        "named": lambda: (floats(2, 3), floats(4, 3)),
        "lanes": lambda: (floats(2, 4), np.int32(2)),
        "generic": lambda: (floats(8), 3),
    },
}


@pytest.mark.parametrize(("sample", "name"), [(sample, name) for sample in CALLS for name in CALLS[sample]])
def test_the_terms_mean_what_the_text_does(sample, name):
    file = parse_mlir(SAMPLES[sample], mlir_opt=False)
    expected, arguments = evaluate(file[name], *CALLS[sample][name]()), CALLS[sample][name]()
    for text in (file.render(), rewritten(file)):
        (span,) = (function.span for function in parse_mlir(text).functions if function.name == name)
        alone = "".join(re.findall(r"(?m)^[#!]\w.*\n", text)) + text[span.start : span.end]
        np.testing.assert_equal(real_mlir.run(alone, name, *arguments), expected)


def test_resources_and_calls_are_run():
    np.testing.assert_array_equal(evaluate(parse_mlir(SAMPLES["tensors"])["weights"], np.ones(2, np.float32)), [6, 8])


def test_inlining_leaves_only_recursive_calls():
    file = parse_mlir("""
    func.func @main(%x: tensor<?xf32>, %n: index) -> tensor<?xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r = scf.for %i = %c1 to %n step %c1 iter_args(%t = %x) -> (tensor<?xf32>) {
        %head = func.call @head(%t, %i) : (tensor<?xf32>, index) -> tensor<?xf32>
        %size = tensor.dim %head, %c0 : tensor<?xf32>
        %u = tensor.insert_slice %head into %t[1] [%size] [1] : tensor<?xf32> into tensor<?xf32>
        scf.yield %u : tensor<?xf32>
      }
      %kept = bufferization.materialize_in_destination %r in %x : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
      return %kept : tensor<?xf32>
    }
    func.func @head(%t: tensor<?xf32>, %n: index) -> tensor<?xf32> {
      %r = tensor.extract_slice %t[0] [%n] [1] : tensor<?xf32> to tensor<?xf32>
      return %r : tensor<?xf32>
    }
    func.func @forever() {
      call @forever() : () -> ()
      return
    }""")
    inlined = inline_calls(file["main"])
    assert opaque_ops(inlined) == []
    np.testing.assert_array_equal(evaluate(inlined, floats(6), 4), evaluate(file["main"], floats(6), 4))
    assert opaque_ops(inline_calls(file["forever"])) == ["func.call"]
    with pytest.raises(Error, match="nest too deeply"):
        evaluate(file["forever"])


def test_softmax_and_reductions_that_keep_an_axis():
    x = floats(4, 6)
    largest, soft, total = evaluate(parse_mlir(SAMPLES["tensors"])["rows"], x)
    np.testing.assert_array_equal(largest, x.max(1, keepdims=True))
    np.testing.assert_allclose(soft, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    np.testing.assert_array_equal(total, x.sum(0) + 1)


@pytest.mark.parametrize("sample", ["tensors", "vectors", "forms"])
def test_an_untouched_file_is_copied_and_a_rewritten_one_verifies(sample):
    text = SAMPLES[sample].replace('"arith.addf"(%x, %x) : (tensor<2xf32>, tensor<2xf32>) ->', "arith.addf %x, %x :")
    file = parse_mlir(text, mlir_opt=False)
    assert len(file) == len(file.functions)
    assert file.render(dict(file)) == text
    for generic in (False, True):
        real_mlir.verify(rewritten(file, generic), "--split-input-file")


def test_a_rewritten_function_keeps_its_names_attributes_and_comments():
    text = rewritten(parse_mlir(SAMPLES["tensors"]))
    kept = [
        '%x: !matrix {test.role = "input"}',
        '{test.role = "output"}',
        "llvm.emit_c_interface",
        "tag = 7 : i32",
        "#same",
    ]
    kept += ["// The bias is given bit by bit.", "dense_resource<blob>", "#gpu.block<x>", "fastmath<contract>"]
    kept += ["func.func private @twice", "memref.global", '"test.a key"', "0x040000000000404000008040"]
    assert [piece for piece in kept if piece not in text] == []


def test_unmodelled_ops_stay_in_order_with_what_they_capture():
    file = parse_mlir(SAMPLES["vectors"])
    assert opaque_ops(file["unmodelled"]) == ["affine.for", "scf.while", "other.sink"]
    again = parse_mlir(rewritten(file))["unmodelled"]
    assert again == file["unmodelled"]


def test_functions_of_one_name_get_keys_of_their_own():
    function = "func.func @f() -> i32 {{\n%c = arith.constant {} : i32\nreturn %c : i32\n}}\n"
    file = parse_mlir("// -----\n".join(function.format(number) for number in range(3)))
    assert {key: int(evaluate(program)) for key, program in file.items()} == {"f": 0, "f#2": 1, "f#3": 2}
    assert "g" not in file
    with pytest.raises(KeyError, match="its functions: f, f#2, f#3"):
        file["g"]


def test_an_alias_means_what_its_own_chunk_says():
    chunk = "#m = affine_map<(d) -> (d + {})>\nfunc.func @f(%i: index) -> index {{\n"
    chunk += "%r = affine.apply #m(%i)\nreturn %r : index\n}}\n"
    file = parse_mlir(f"{chunk.format(1)}// -----\n{chunk.format(2)}")
    for programs in (file, parse_mlir(rewritten(file))):
        assert [evaluate(program, 10) for program in programs.values()] == [11, 12]


def test_calls_run_the_callee_of_their_own_file():
    text = """func.func @main() -> i32 {{\n%r = call @inner() : () -> i32\nreturn %r : i32\n}}
    func.func @inner() -> i32 {{\n%c = arith.constant {} : i32\nreturn %c : i32\n}}"""
    programs = [parse_mlir(text.format(number))["main"] for number in (1, 2)]
    assert [int(evaluate(program)) for program in programs] == [1, 2]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: "\ufeff" + text.replace("\n", "\r"),
        lambda text: text.rstrip(),
    ],
)
def test_line_ends_and_encodings_do_not_matter(damage):
    clean, damaged = parse_mlir(SAMPLES["vectors"]), parse_mlir(damage(SAMPLES["vectors"]))
    assert dict(damaged) == dict(clean)
    assert rewritten(damaged) == rewritten(clean)


def test_tabs_and_comments_in_other_scripts_do_not_matter():
    damaged = SAMPLES["vectors"].replace("  ", "\t").replace(" : ", "\t:\t").replace("\n", ' // 注釈 "} {\u2028x\n')
    assert dict(parse_mlir(damaged)) == dict(parse_mlir(SAMPLES["vectors"]))


def function_of(*lines, arguments="%t: tensor<4x6xf32>, %s: f32, %i: index"):
    return f"func.func @f({arguments}) {{\n" + "".join(f"  {line}\n" for line in lines) + "  return\n}\n"


MATMUL = "linalg.matmul ins(%t, %t : tensor<4x6xf32>, tensor<4x6xf32>) outs(%t : tensor<4x6xf32>) -> tensor<4x6xf32>"
INVALID = [
    (function_of("%0 = arith.addf %s %s : f32"), "2:22", "expected ','"),
    (function_of("%0 = arith.addf %s, %s"), "2:25", "expected ':'"),
    (function_of("%0 = arith.addf %s, %nope : f32"), "2:23", "%nope is not defined"),
    (function_of("%0 = arith.addf %s, %i : f32"), "2:23", "%i is used as f32, but it is index"),
    (function_of("%0 = arith.addf %0, %s : f32"), "2:19", "used before it is defined"),
    (function_of("%s = arith.constant 1.0 : f32"), "2:3", "%s is defined twice"),
    (function_of("%0 = arith.addi %s, %s : f32"), "2:8", "works on integers"),
    (function_of("%0 = arith.constant 300 : i8"), "2:8", "does not fit in i8"),
    (function_of("%0 = arith.constant 1 : f32"), "2:8", "write 1.0"),
    (function_of("%0 = arith.constant dense<[1, 2]> : tensor<3xi8>"), "2:8", "do not have the shape"),
    (function_of('%0 = arith.constant dense<"0x0102"> : tensor<3xi8>'), "2:8", "needs 3 bytes"),
    (function_of("%0 = tensor.empty() : tensor<4xf33>"), "2:34", "expected a type"),
    (function_of("%0 = tensor.empty() : tensor<?xf32>"), "2:8", "needs 1 sizes"),
    (function_of("%0 = tensor.extract %t[%i] : tensor<4x6xf32>"), "2:8", "needs 2 indices"),
    (function_of("%0 = affine.apply #missing(%i)"), "2:21", "'#missing' is not defined"),
    (function_of("%0 = affine.apply affine_map<(d) -> (d * d)>(%i)"), "2:42", "is not affine"),
    (function_of("%a, %b = arith.negf %s : f32"), "2:3", "has 1 results here, but 2 are named"),
    (function_of(f"%0 = {MATMUL}"), "2:8", "needs equal sizes along d2"),
    (
        function_of("%0 = tensor.extract_slice %t[0, 0] [2, 2] [1, 1] : tensor<4x6xf32> to tensor<3xf32>"),
        "2:8",
        "give tensor<2x2xf32>, which is not tensor<3xf32>",
    ),
    (function_of("return %s : f32").replace("  return\n", ""), "2:3", "gives f32, but 'func.func' needs nothing"),
    (function_of('"a.b"() {x = "open} : () -> ()'), "2:16", "a string that ends on its line"),
    (function_of("%0 = arith.constant 1.0 : tensor<2xf32>"), "2:8", "cannot give this literal"),
    (function_of("call @g() : () -> ()"), "2:3", "calls @g, which is not a function"),
    (function_of("call @f(%s) : (f32) -> ()"), "2:3", "does not fit the type of @f"),
    (function_of()[:-2], "1:55", "never closed"),
    (function_of() + "}", "4:1", "expected a function, a module or an alias"),
    ("import torch\n", "1:1", "expected a function"),
    (b"// \xff\n", "1:4", "is not text"),
]


@pytest.mark.parametrize(("text", "place", "cause"), INVALID, ids=[case[2] for case in INVALID])
def test_invalid_input_is_refused_with_its_place_and_cause(text, place, cause):
    with pytest.raises(ParseError) as caught:
        parse_mlir(text, "in.mlir", mlir_opt=False)
    assert str(caught.value).startswith(f"in.mlir:{place}: ")
    assert cause in str(caught.value)
    if isinstance(text, str):
        line, column = map(int, place.split(":"))
        assert str(caught.value).split("\n")[1:3] == [text.split("\n")[line - 1], " " * (column - 1) + "^"]


def test_the_tool_clears_none_of_these():
    for text, _, _ in INVALID:
        with pytest.raises(ParseError):
            parse_mlir(text, mlir_opt=real_mlir.tool("mlir-opt"))


def test_a_spelling_that_only_the_tool_knows_is_not_refused():
    text = function_of("%0 = ub.poison <#ub.poison> : f32")
    with pytest.raises(ParseError):
        parse_mlir(text, mlir_opt=False)
    assert list(parse_mlir(text, mlir_opt=real_mlir.tool("mlir-opt"))) == ["f"]


def nested_branches(depth):
    return function_of("scf.if %c {\n" * depth + '"a.b"() : () -> ()' + "}\n" * depth, arguments="%c: i1")


@pytest.mark.parametrize(
    "text",
    [
        nested_branches(10_000),
        "module {" * 10_000,
        "#a = " + "[" * 10_000,
        "!t = " + "tuple<" * 10_000,
        "#m = affine_map<(d) -> (" + "(" * 10_000,
        "#m = affine_map<(d) -> (d" + " + d" * 10_000 + ")>",
        f"!t = tensor<{'1x' * (limits.RANK + 1)}f32>",
        "#n = " + "9" * 10_000,
        function_of('%0:999999999 = "a.b"() : () -> ()'),
        function_of("%0 = vector.broadcast %s : f32 to vector<100000x100000xf32>"),
    ],
    ids=range(10),
)
def test_past_a_limit_the_file_is_refused(text):
    with pytest.raises(ParseError, match="limit of"):
        parse_mlir(text)


def test_the_deepest_nesting_allowed_is_read_and_written():
    file = parse_mlir(nested_branches(limits.NESTING - 3))
    assert parse_mlir(rewritten(file))["f"] == file["f"]


def test_aliases_that_double_at_each_step_are_not_expanded():
    text = "#a0 = [1]\n" + "".join(f"#a{n + 1} = [#a{n}, #x.y<#a{n}>]\n" for n in range(60))
    text += function_of('"a.b"() {big = #a60} : () -> ()')
    file = parse_mlir(text, mlir_opt=False)
    assert "expands past the limit" in file.functions[0].reason
    assert file.render() == text


def test_long_chains_of_index_arithmetic_stay_small():
    steps = ["arith.muli {0}, {0} : index", "affine.min affine_map<(d) -> (d floordiv 3 + d, 5 - d mod 7)>({0})"]
    lines = [f"%v{n + 1} = {steps[n % 2].format(f'%v{n}')}" for n in range(300)]
    text = function_of(*lines, '"a.b"(%v300) : (index) -> ()', arguments="%v0: index")
    assert len(rewritten(parse_mlir(text))) < 50 * len(text)


def test_undefined_behaviour_is_passed_on():
    text = function_of(
        "%c9 = arith.constant 9 : index",
        "%0 = tensor.extract_slice %t[%c9, 0] [%c9, 6] [1, 1] : tensor<4x6xf32> to tensor<?x6xf32>",
        "%1 = tensor.cast %0 : tensor<?x6xf32> to tensor<2x6xf32>",
        '"a.b"(%1) : (tensor<2x6xf32>) -> ()',
    )
    file = parse_mlir(text)
    assert opaque_ops(file["f"])[0] == "tensor.extract_slice"
    real_mlir.verify(rewritten(file))


def test_a_loop_whose_tensor_grows_is_not_modelled_as_one_that_keeps_its_shape():
    text = function_of(
        "%r = scf.for %k = %i to %n step %i iter_args(%a = %t) -> (tensor<?xf32>) {",
        "  %b = tensor.concat dim(0) %a, %a : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>",
        "  scf.yield %b : tensor<?xf32>",
        "}",
        arguments="%t: tensor<?xf32>, %i: index, %n: index",
    )
    assert opaque_ops(parse_mlir(text)["f"]) == ["scf.for"]


def test_without_a_tool_unknown_syntax_is_copied_and_named():
    file = parse_mlir(UNKNOWN_SYNTAX, "in.mlir", mlir_opt=False)
    skipped = file.functions[0]
    assert (list(file), skipped.program, str(skipped.at)) == (["second"], None, "in.mlir:5:11")
    assert "complex.re" in skipped.reason
    assert rewritten(file).startswith(UNKNOWN_SYNTAX.partition("func @second")[0])
    with pytest.raises(KeyError, match=r"complex\.re"):
        file["first"]


def test_unknown_syntax_is_read_through_the_tool_on_path(monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(real_mlir.tool("mlir-opt")))
    file = parse_mlir(UNKNOWN_SYNTAX)
    assert opaque_ops(file["first"]) == ["complex.re", "func.call"]
    assert "%input: tensor<8xf32>" in rewritten(file)
    real_mlir.verify(rewritten(file))


@pytest.mark.parametrize("script", ["print('garbage {')", "raise SystemExit(3)", "import time; time.sleep(60)"])
def test_a_tool_that_fails_costs_only_that_function(tmp_path, monkeypatch, script):
    monkeypatch.setattr(limits, "TOOL_SECONDS", 0.5)
    tool = tmp_path / "broken-opt"
    tool.write_text(f"#!{sys.executable}\n{script}\n")
    tool.chmod(0o755)
    assert list(parse_mlir(UNKNOWN_SYNTAX, mlir_opt=tool)) == ["second"]


def test_what_is_not_read_in_time_is_copied(monkeypatch):
    monkeypatch.setattr(limits, "GRACE_SECONDS", -1.0)
    file = parse_mlir(SAMPLES["vectors"], time_limit=0)
    assert {function.reason for function in file.functions} == {"the time limit was reached while reading it"}
    assert file.render() == SAMPLES["vectors"]


def test_a_tool_that_is_not_there_is_an_error(tmp_path):
    with pytest.raises(Error, match="not a program that can be run"):
        parse_mlir(UNKNOWN_SYNTAX, mlir_opt=tmp_path / "absent")


def test_iree_dispatches_come_out_with_static_padded_tiles(shared):
    tool = real_mlir.iree_tool()
    file = parse_mlir((shared / "mlir/iree/LLVMGPU__tensor_pad.mlir").read_bytes(), mlir_opt=tool)
    best = {key: optimize(program, target="h100").program for key, program in file.items()}
    terms = [term for program in best.values() for term in walk(program.roots)]
    assert [term.shape for term in terms if term.op.name in ("structured", "unpack")] == [(32, 32), (16, 16)]
    checked = subprocess.run([tool, "--split-input-file"], input=file.render(best), capture_output=True, text=True)
    assert (checked.stderr, checked.stdout.count("tensor.pad")) == ("", 2)


def test_a_cast_to_a_static_size_stays_in_its_branch():
    text = function_of(
        "scf.if %c {",
        "  %four = tensor.cast %t : tensor<?xf32> to tensor<4xf32>",
        '  "a.b"(%four) : (tensor<4xf32>) -> ()',
        "}",
        arguments="%t: tensor<?xf32>, %c: i1",
    )
    written = rewritten(parse_mlir(text))
    assert written.index("scf.if") < written.index("tensor.cast")


def test_weights_are_decoded_once_and_never_encoded_again():
    count = 2_000_000
    digits, of = np.arange(count, dtype=np.float32).data.hex().upper(), f"tensor<{count}xf32>"
    text = f'func.func @f() -> {of} {{\n%w = arith.constant dense<"0x{digits}"> : {of}\nreturn %w : {of}\n}}\n'
    tracemalloc.start()
    file = parse_mlir(text)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 1.1 * count * 4
    assert digits in rewritten(file)


@pytest.mark.parametrize("seed", range(2))
def test_mutations_give_an_error_or_a_program(seed):
    texts = []
    for text in SAMPLES.values():
        for form in (text, parse_mlir(text, mlir_opt=False).render(generic=True)):
            aliases = "".join(re.findall(r"(?m)^[#!]\w.*\n", form))
            texts += [form, *(aliases + form[f.span.start : f.span.end] for f in parse_mlir(form).functions)]
    texts.sort()
    generator, accepted = random.Random(seed), 0
    for _ in range(500):
        try:
            file = parse_mlir(mutate(generator.choice(texts), generator), mlir_opt=False)
        except ParseError as error:
            assert error.at.line >= 1
            continue
        accepted += 1
        file.render(generic=True)
        rewritten(file)
    assert accepted > 25


def test_the_corpus_is_taken_and_verifies_wherever_it_did(shared):
    tool, taken, functions = real_mlir.tool("mlir-opt"), 0, 0
    before, after = [], []
    for path in sorted((shared / "mlir").glob("*/*.mlir")):
        file = parse_mlir(path.read_bytes(), path.name, mlir_opt=tool)
        taken, functions = taken + len(file), functions + len(file.functions)
        before.append(path.read_text(encoding="utf-8"))
        after.append(rewritten(file))
    assert taken >= 0.95 * functions
    verdicts = [verified_chunks(tool, "\n// -----\n".join(texts)) for texts in (before, after)]
    assert [number for number, (was, is_) in enumerate(zip(*verdicts, strict=True)) if was and not is_] == []


def verified_chunks(tool, text):
    done = subprocess.run(
        [tool, "--split-input-file", "--allow-unregistered-dialect"], input=text.encode(), capture_output=True
    )
    return [bool(chunk.strip()) for chunk in done.stdout.split(b"// -----")]
