"""The judge: LLVM's own MLIR 22 verifies text, lowers it and runs it."""

import ctypes
import ctypes.util
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tools

from eqsat_tensor.ir.types import numpy_dtype
from eqsat_tensor.mlir.attributes import AttributeParser
from eqsat_tensor.mlir.tree import ShapedType

MANUAL = Path(__file__).parents[2] / "docs/reference/mlir-output.md"


def documented(program):
    """The words of the manual's command that starts with `program`."""
    found = re.search(rf"^{program} .*?(?<!\\)$", MANUAL.read_text(), re.MULTILINE | re.DOTALL)
    return shlex.split(found[0].replace("\\\n", ""))


LOWERING = [word for word in documented("mlir-opt") if word.startswith("--")]
LOWER_PACKS = """
module attributes {transform.with_named_sequence} {
  %s
  transform.named_sequence @__transform_main(%%root: !transform.any_op {transform.readonly}) {
    %%packs = transform.structured.match ops{["linalg.pack"]} in %%root
      : (!transform.any_op) -> !transform.op<"linalg.pack">
    transform.structured.lower_pack %%packs : (!transform.op<"linalg.pack">)
      -> (!transform.op<"tensor.pad">, !transform.op<"tensor.expand_shape">, !transform.op<"linalg.transpose">)
    %%unpacks = transform.structured.match ops{["linalg.unpack"]} in %%root
      : (!transform.any_op) -> !transform.op<"linalg.unpack">
    transform.structured.lower_unpack %%unpacks : (!transform.op<"linalg.unpack">)
      -> (!transform.op<"tensor.empty">, !transform.op<"linalg.transpose">, !transform.op<"tensor.collapse_shape">,
          !transform.op<"tensor.extract_slice">)
    transform.yield
  }
}"""


class Rejected(AssertionError):
    """Real MLIR refused the text."""


@functools.cache
def _folder():
    for candidate in ("/usr/lib/llvm-22/bin/mlir-opt", "mlir-opt-22", "mlir-opt"):
        found = shutil.which(candidate)
        if found and "version 22." in subprocess.run([found, "--version"], capture_output=True, text=True).stdout:
            return Path(found).resolve().parent
    return None


def tool(name):
    """The path of one of MLIR 22's programs; without them the test is skipped."""
    if _folder() is None:
        tools.missing("MLIR 22 is not installed (Debian: mlir-22-tools)")
    return str(_folder() / name)


def iree_tool(name="iree-opt"):
    """The path of one of IREE's programs; without it the test is skipped."""
    found = shutil.which(name, path=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
    return found or tools.missing(f"{name} is not installed (PyPI: iree-base-compiler, iree-base-runtime)")


def _call(name, text, *options):
    path = iree_tool() if name == "iree-opt" else tool(name)
    done = subprocess.run([path, *options], input=text, capture_output=True, encoding="utf-8", timeout=300)
    if done.returncode:
        raise Rejected(f"{name} failed:\n{done.stderr[:3000]}\non:\n{text[:6000]}")
    return done.stdout


def opt(text, *options):
    """What `mlir-opt` prints."""
    return _call("mlir-opt", text, "--allow-unregistered-dialect", "--mlir-disable-threading", *options)


def iree(text, *options):
    """What `iree-opt` prints."""
    return _call("iree-opt", text, "--allow-unregistered-dialect", *options)


def run_optimized(text):
    """The f32 that `@main` returns under `mlir-runner -O3`, where LLVM makes use of flags such as `nnan`."""
    lowered = opt(text, *LOWERING)
    return float(_call("mlir-runner", lowered, "-O3", f"--shared-libs={_support_library()}"))


def _support_library():
    return next((_folder().parent / "lib").glob("libmlir_c_runner_utils.*"))


def verify(text, *options):
    """Raises `Rejected` unless the text verifies. Gives it as MLIR prints it."""
    return opt(text, *options)


@functools.cache
def _llvm():
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for library in ("m", "gcc_s"):
        llvm.load_library_permanently(ctypes.util.find_library(library))
    # Loaded globally, its libLLVM would crash a later import of Triton, which has its own.
    support = ctypes.CDLL(str(_support_library()))
    for name in ("memrefCopy", "__truncsfbf2", "__truncdfbf2"):
        llvm.add_symbol(name, ctypes.cast(support[name], ctypes.c_void_p).value)
    return llvm


def _signatures(generic):
    found = re.findall(r'"func\.func"\(\) <\{.*?function_type = (.*?), (?:no_inline|res_attrs|sym_name).*', generic)
    names = re.findall(r'"func\.func"\(\) <\{.*?sym_name = "([^"]*)"', generic)
    return {name: AttributeParser(text).function_type() for name, text in zip(names, found)}


def _boxed(of):
    """Every value crosses the boundary as a buffer, since C has no way to pass most scalars or any vector."""
    if isinstance(of, ShapedType) and of.kind != "vector":
        return of
    return ShapedType("tensor", of.shape, of.element) if isinstance(of, ShapedType) else ShapedType("tensor", (), of)


def _wrapper(name, signature):
    lines, arguments, results = ["%zero = arith.constant 0 : index"], [], []

    def corner(of):
        return ", ".join(["%zero"] * len(of.shape))

    for number, of in enumerate(signature.inputs):
        box = _boxed(of)
        arguments.append(f"%a{number}" if box == of else f"%u{number}")
        if not isinstance(of, ShapedType):
            lines.append(f"%u{number} = tensor.extract %a{number}[] : {box}")
        elif box != of and of.element == "i1":  # a transfer would take the buffer's bytes for packed bits
            wide = f"tensor<{''.join(f'{size}x' for size in of.shape)}i8>", str(of).replace("i1>", "i8>")
            lines.append(f"%w{number} = tensor.empty() : {wide[0]}")
            lines.append(f"%c{number} = linalg.copy ins(%a{number} : {box}) outs(%w{number} : {wide[0]}) -> {wide[0]}")
            lines.append(f"%p{number} = ub.poison : i8")
            lines.append(f"%v{number} = vector.transfer_read %c{number}[{corner(of)}], %p{number} : {', '.join(wide)}")
            lines.append(f"%u{number} = arith.trunci %v{number} : {wide[1]} to {of}")
        elif box != of:
            lines.append(f"%p{number} = ub.poison : {of.element}")
            lines.append(f"%u{number} = vector.transfer_read %a{number}[{corner(of)}], %p{number} : {box}, {of}")
    names = ", ".join(f"%r{number}" for number in range(len(signature.results)))
    lines.append(f'{names}{" = " * bool(names)}func.call @"{name}"({", ".join(arguments)}) : {signature}')
    for number, of in enumerate(signature.results):
        box = _boxed(of)
        results.append(f"%r{number}" if box == of else f"%b{number}")
        if not isinstance(of, ShapedType):
            lines.append(f"%b{number} = tensor.from_elements %r{number} : {box}")
        elif box != of:
            lines.append(f"%e{number} = tensor.empty() : {box}")
            lines.append(f"%b{number} = vector.transfer_write %r{number}, %e{number}[{corner(of)}] : {of}, {box}")
    # A second result makes the C wrapper return through a pointer in every case.
    types = ", ".join([*(str(_boxed(of)) for of in signature.results), "index", "index"])
    lines.append(f"return {', '.join([*results, '%zero', '%zero'])} : {types}")
    header = ", ".join(f"%a{number}: {_boxed(of)}" for number, of in enumerate(signature.inputs))
    return f"func.func @judged_{name.encode().hex()}({header}) -> ({types}) {{\n" + "\n".join(lines) + "\n}\n"


def _lower(text, names):
    generic = opt(text, "--mlir-print-op-generic", "--mlir-print-local-scope").strip()
    signatures = _signatures(generic)
    start, end = generic.index("({\n") + 3, generic.rindex("\n})")
    body = generic[start:end] + "\n" + "".join(_wrapper(name, signatures[name]) for name in names or signatures)
    resources = generic[generic.index("{-#") :] if "{-#" in generic else ""
    if re.search(r'"linalg\.(un)?pack"', body):
        options = "--transform-interpreter", "--test-transform-dialect-erase-schedule"
        body, resources = opt(LOWER_PACKS % body + resources, *options), ""
    lowered = opt(body + resources, *LOWERING)
    return signatures, _call("mlir-translate", lowered, "--mlir-to-llvmir")


def _words(array):
    steps = [stride // array.itemsize for stride in array.strides]
    return np.array([array.ctypes.data, array.ctypes.data, 0, *array.shape, *steps], np.int64)


def _result(words, of):
    rank, dtype = len(of.shape), numpy_dtype(of.element)
    _, data, offset, *rest = (next(words) for _ in range(3 + 2 * rank))
    shape, steps = rest[:rank], rest[rank:]
    if 0 in shape:
        return np.zeros(shape, dtype)
    span = 1 + sum((size - 1) * step for size, step in zip(shape, steps))
    raw = np.frombuffer(ctypes.string_at(data + offset * dtype.itemsize, span * dtype.itemsize), f"u{dtype.itemsize}")
    array = np.lib.stride_tricks.as_strided(raw, shape, [step * dtype.itemsize for step in steps]).copy()
    return np.asarray(array & 1 if of.element == "i1" else array).view(dtype)


class Module:
    """Text compiled once. `module.run(name, *arguments)` calls any of `names`; by default, any function in it."""

    def __init__(self, text, names=()):
        self.signatures, code = _lower(text, names)
        llvm = _llvm()
        features = llvm.get_host_cpu_features().flatten()
        machine = llvm.Target.from_default_triple().create_target_machine(features=features, opt=0, jit=True)
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(code), machine)
        self.engine.finalize_object()

    def run(self, name, *arguments):
        """Gives what `et.evaluate` does: an array, or a tuple. Memref arguments change in place."""
        signature = self.signatures[name]
        assert len(arguments) == len(signature.inputs), f"{name} takes {len(signature.inputs)} arguments"
        boxes = [_boxed(of) for of in signature.inputs]
        copies = [np.array(given, numpy_dtype(of.element), order="C") for given, of in zip(arguments, boxes)]
        for copy, of in zip(copies, boxes):
            assert all(size in (None, have) for have, size in zip(copy.shape, of.shape, strict=True)), (copy.shape, of)
        outputs = [_boxed(of) for of in signature.results]
        buffers = [np.zeros(2 + sum(3 + 2 * len(of.shape) for of in outputs), np.int64), *map(_words, copies)]
        address = self.engine.get_function_address(f"_mlir_ciface_judged_{name.encode().hex()}")
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(buffers))(address)(*(each.ctypes.data for each in buffers))
        words = iter(buffers[0].tolist())
        results = [_result(words, of) for of in outputs]
        results = [int(value) if of == "index" else value for value, of in zip(results, signature.results)]
        for given, copy, of in zip(arguments, copies, boxes):
            if of.kind == "memref":
                given[...] = copy
        return results[0] if len(results) == 1 else tuple(results)


@functools.lru_cache(maxsize=16)
def _module(text, name):
    return Module(text, [name])


def run(text, name, *arguments):
    """The results of one function of the text, on copies of the arguments. Index arguments are ints."""
    return _module(text, name).run(name, *arguments)


def run_in_iree(text, name, cases):
    """Compiles with the manual's command. Gives the one result for each list of arguments."""
    command, runner = documented("iree-compile"), iree_tool("iree-run-module")
    with tempfile.TemporaryDirectory() as folder:

        def call(*words):
            done = subprocess.run(words, cwd=folder, capture_output=True, encoding="utf-8", timeout=600)
            if done.returncode:
                raise Rejected(f"{words[0]} failed:\n{done.stderr[:3000]}")

        def result(arguments):
            for number, argument in enumerate(arguments):
                np.save(Path(folder, f"{number}.npy"), argument)
            inputs = (f"--input=@{number}.npy" for number in range(len(arguments)))
            call(runner, f"--module={command[-1]}", f"--function={name}", *inputs, "--output=@result.npy")
            return np.load(Path(folder, "result.npy"))

        Path(folder, command[1]).write_text(text)
        call(iree_tool(command[0]), *command[1:])
        return [result(arguments) for arguments in cases]
