"""Optimize an MLIR function or an ONNX model, compile it for this processor and run it; or run a saved kernel."""

from __future__ import annotations

import argparse
import io
import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from eqsat_tensor.errors import ArgumentError, Error, Location, ParseError, UnsupportedError
from eqsat_tensor.files import read_bytes, replace_file
from eqsat_tensor.programs.rule import PRECISIONS

if TYPE_CHECKING:
    from eqsat_tensor.programs.program import Program
    from eqsat_tensor.runtime import Kernel

DEFAULT_SIZE = 64
_TIMING_SECONDS = 0.5


def whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number, {least} or more, but got {text!r}")
        return int(text)

    return parse


def named_size(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not name or not value.removeprefix("-").isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, but got {text!r}")
    return name, int(value)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("program", metavar="IN", help="MLIR text, an ONNX model or a saved kernel; - reads standard input")
    add("inputs", nargs="*", metavar="INPUT", help="a .npy file or a number for each argument; random if none is given")
    add("--function", metavar="NAME", help="which function to run, if there are several and none is `main`")
    add("--target", default="cpu", help="cpu (the default), or a TOML file that describes a CPU")
    add("--threads", type=whole_number(1), metavar="N", help="instead of the target's")
    add("--size", type=named_size, action="append", default=[], metavar="NAME=N", help="a random input's dynamic size")
    add("--seed", type=whole_number(0), default=0, help="of the random inputs and weights")
    add("--random-weights", action="store_true", help="draw values for the weights that the file elides")
    add("--no-optimize", action="store_true", help="compile the function as it is written")
    add("--exact", action="store_true", help="keep every result bit for bit")
    add(
        "--over", choices=PRECISIONS, help="the precision: bits is --exact, reordered the default, reals allows algebra"
    )
    add("--check", action="store_true", help="compare with the interpreter, which is slow on large programs")
    add("--repeat", type=whole_number(1), metavar="N", help="timed calls (default: as many as fit half a second)")
    add("-o", "--output", metavar="OUT", help="write the result to a .npy file, or several results to a .npz file")
    add("--save", metavar="KERNEL", help="write the compiled kernel to this file")
    add("--json", action="store_true", help="print the report as JSON")


def _choose(data: bytes, name: str, wanted: str | None, weights_seed: int | None) -> Program:
    from eqsat_tensor.frontends.documents import read_document

    functions = read_document(data, name).entry_points(weights_seed)
    wanted = wanted.removeprefix("@") if wanted else next(iter(functions)) if len(functions) == 1 else "main"
    if not functions:
        raise ArgumentError("there is no function to run", Location(name))
    if wanted not in functions:
        raise ArgumentError(
            f"there is no function @{wanted}", Location(name), f"pass --function with one of {', '.join(functions)}"
        )
    function = functions[wanted]
    if function.program is None:
        raise UnsupportedError(f"@{wanted} cannot be run: {function.reason}", function.at)
    return function.program


def _refuse_before_the_search(program: Program) -> None:
    """No search removes an unmodelled op that stands outside every loop and branch."""
    from eqsat_tensor.codegen.llvm.expansion import expanded
    from eqsat_tensor.codegen.llvm.memrefs import require_lowering
    from eqsat_tensor.ir.scope import ROOT
    from eqsat_tensor.ir.term import walk
    from eqsat_tensor.ops.memory import OPAQUE

    for term in walk(expanded(program).roots):
        if term.op is OPAQUE and term.scope is ROOT:
            require_lowering(term)


def _compile(program: Program, arguments: argparse.Namespace) -> Kernel:
    import eqsat_tensor
    from eqsat_tensor.codegen.llvm import compile_program
    from eqsat_tensor.targets import CpuTarget, target

    device = target(arguments.target)
    if not isinstance(device, CpuTarget):
        raise ArgumentError(f"`run` needs a CPU, but the target is {device.name}", hint="try `optimize --emit triton`")
    device = target(device, threads=arguments.threads or device.threads)
    if not arguments.no_optimize:
        _refuse_before_the_search(program)
        if sys.stderr.isatty():
            print(f"optimizing @{program.name} for {device.name}", file=sys.stderr)
        program = eqsat_tensor.optimize(program, target=device, exact=arguments.exact, over=arguments.over).program
    return compile_program(program, device)


def _read_input(text: str, dtype: str) -> Any:
    import numpy as np

    from eqsat_tensor.ir.types import numpy_dtype

    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            pass
    try:
        array = np.lib.format.read_array(io.BytesIO(read_bytes(text)), allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise ParseError(f"this is not a .npy array: {error}", Location(text)) from None
    # A .npy file cannot name bf16, and holds it as two untyped bytes.
    return array.view(numpy_dtype(dtype)) if dtype == "bf16" and array.dtype == np.dtype("V2") else array


def _random_inputs(signature: Program, given: dict[str, int], seed: int) -> list[Any]:
    import numpy as np

    from eqsat_tensor.cost.frame import Frame
    from eqsat_tensor.ir.numeric import number
    from eqsat_tensor.ir.types import FLOAT_BITS, numpy_dtype
    from eqsat_tensor.ops.addressing import index_limits
    from eqsat_tensor.programs.program import size_bindings, symbol_of

    sizes, bindings = {}, size_bindings(signature.inputs)
    if unknown := sorted(given.keys() - {atom.key for atom in bindings}):
        known = ", ".join(atom.key for atom in bindings) or "none"
        raise ArgumentError(f"@{signature.name} has no size named {unknown[0]!r}", hint=f"its sizes are: {known}")
    for atom, (_, axis) in bindings.items():
        if atom.key not in given:
            usual = int(min(atom.high, max(atom.low, 0 if axis is None and atom.low < 0 else DEFAULT_SIZE)))
            usual -= usual % atom.divisor
            given[atom.key] = usual + atom.divisor * (usual < atom.low)
            print(f"using --size {atom.key}={given[atom.key]}", file=sys.stderr)
        sizes[atom] = given[atom.key]
    frame = Frame()
    frame.sizes.update(sizes)
    draw, made, limits = np.random.default_rng(seed), [], index_limits(signature.roots, frame.typical)
    for term in signature.inputs:
        shape = [max(0, number(size, sizes)) for size in term.shape]
        if (symbol := symbol_of(term)) is not None:
            made.append(sizes[symbol])
            continue
        high = max(1, min(2 if term.dtype == "i1" else 10, limits.get(term, 10)))
        low = int(high > 2)  # 0 is no divisor, but there must be a choice
        values = draw.standard_normal(shape) if term.dtype in FLOAT_BITS else draw.integers(low, high, shape)
        made.append(values.astype(numpy_dtype(term.dtype)))  # type: ignore[arg-type]
    return made


def _outputs(function: Callable[..., Any], signature: Program, inputs: Sequence[Any]) -> dict[str, Any]:
    """The results of one call, and each memref argument as the call leaves it."""
    import numpy as np

    from eqsat_tensor.programs.program import input_name

    copies = [np.array(item) if term.kind == "memref" else item for term, item in zip(signature.inputs, inputs)]
    results = function(*copies)
    found = {f"result{n}": np.asarray(item) for n, item in enumerate(results if type(results) is tuple else [results])}
    return found | {input_name(term): item for term, item in zip(signature.inputs, copies) if term.kind == "memref"}


def _time(kernel: Kernel, inputs: Sequence[Any], repeat: int | None) -> list[float]:
    import numpy as np

    times: list[float] = []
    deadline = time.perf_counter() + _TIMING_SECONDS
    while len(times) < (repeat or 10_000) and (repeat or not times or time.perf_counter() < deadline):
        given = [
            np.array(item) if term.kind == "memref" else item for term, item in zip(kernel.signature.inputs, inputs)
        ]
        start = time.perf_counter()
        kernel(*given)
        times.append(time.perf_counter() - start)
    return times


def _error(got: Any, expected: Any) -> float:
    """The largest difference, as a share of the largest finite value that is expected."""
    import numpy as np

    if got.shape != expected.shape:
        return math.inf
    a, b = got.astype(np.float64), expected.astype(np.float64)
    differs = (got != expected) & ~(np.isnan(a) & np.isnan(b))
    if not differs.any():
        return 0.0
    largest = float(np.nan_to_num(np.abs(a[differs] - b[differs]), nan=math.inf, posinf=math.inf).max())
    return largest / (float(np.abs(b[np.isfinite(b)]).max(initial=0)) or 1.0)


def _describe(name: str, array: Any, expected: Any) -> dict[str, Any]:
    import numpy as np

    from eqsat_tensor.ir.types import dtype_name

    dtype = dtype_name(array.dtype)
    row = {"name": name, "dtype": dtype, "shape": list(array.shape)}
    row["first"] = [f"{item:.6g}" if "f" in dtype else str(item) for item in np.ravel(array)[:6].tolist()]
    if expected is not None:
        error = _error(array, expected)
        tolerance = {"f64": 1e-9, "f32": 1e-3, "f16": 0.1, "bf16": 0.5}.get(dtype, 0.0)
        row |= {"error": error if math.isfinite(error) else None, "agrees": error <= tolerance}  # type: ignore[dict-item]
    return row


def _write(path: str, outputs: dict[str, Any]) -> None:
    import numpy as np

    file = io.BytesIO()
    if path.endswith(".npz"):
        np.savez(file, **outputs)
    elif len(outputs) == 1:
        np.save(file, *outputs.values())
    else:
        raise ArgumentError(f"there are {len(outputs)} outputs, so -o needs a .npz file", Location(path))
    replace_file(path, file.getvalue())


def _print(report: dict[str, Any]) -> None:
    for row in report["outputs"]:
        more = ", ..." * (math.prod(row["shape"]) > len(row["first"]))
        print(f"{row['name']}: {'x'.join(map(str, [*row['shape'], row['dtype']]))} [{', '.join(row['first'])}{more}]")
        if "agrees" in row:
            error = math.inf if row["error"] is None else row["error"]
            print(f"  {'agrees' if row['agrees'] else 'DISAGREES'} with the interpreter: relative error {error:.2g}")
    print(f"@{report['function']}: {report['seconds'] * 1e6:,.1f} us a call (median of {report['calls']})")


def run(arguments: argparse.Namespace) -> int:
    from eqsat_tensor.programs.arguments import bind
    from eqsat_tensor.programs.evaluation import evaluate
    from eqsat_tensor.programs.program import input_name
    from eqsat_tensor.runtime import Kernel, image

    name = "<stdin>" if arguments.program == "-" else arguments.program
    data = sys.stdin.buffer.read() if arguments.program == "-" else read_bytes(name)
    kernel = Kernel(image.decode(data, name)) if data.startswith(image.MAGIC) else None
    if kernel is not None and arguments.check:
        raise ArgumentError("a saved kernel holds no program to --check against", Location(name))
    weights_seed = arguments.seed if arguments.random_weights else None
    program = _choose(data, name, arguments.function, weights_seed) if kernel is None else kernel.signature
    if arguments.inputs and len(arguments.inputs) != len(program.inputs):
        wanted = ", ".join(f"{input_name(term)}: {term.type}" for term in program.inputs) or "nothing"
        raise ArgumentError(f"@{program.name} takes {wanted}, but got {len(arguments.inputs)} inputs", Location(name))
    try:
        inputs = [_read_input(text, term.dtype) for text, term in zip(arguments.inputs, program.inputs)]
        inputs = inputs or _random_inputs(program, dict(arguments.size), arguments.seed)
        bind(program, inputs)  # before the search, which takes a while
        kernel = kernel or _compile(program, arguments)
        outputs = _outputs(kernel, program, inputs)
        times = _time(kernel, inputs, arguments.repeat)
        expected = _outputs(lambda *given: evaluate(program, *given), program, inputs) if arguments.check else {}
    except MemoryError:
        raise Error(f"there is not enough memory to run @{program.name}", Location(name)) from None
    rows = [_describe(key, array, expected.get(key)) for key, array in outputs.items()]
    if arguments.output:
        _write(arguments.output, outputs)
    if arguments.save:
        kernel.save(arguments.save)
    report = {"version": 1, "function": program.name, "seconds": statistics.median(times), "calls": len(times)}
    if arguments.json:
        print(json.dumps(report | {"outputs": rows}, indent=1))
    else:
        _print(report | {"outputs": rows})
    return 0 if all(row.get("agrees", True) for row in rows) else 1
