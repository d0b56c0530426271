"""Ragged f16 and bf16 problems for a GPU.

    python benchmarks/gpu_suite.py export FOLDER [--target h100]   then, on a GPU: python FOLDER/run.py
    python benchmarks/gpu_suite.py compile                         no GPU needed; rewrites the table of docs/gpu.md

The aim on an H100 is a geometric mean of 1.2x the faster peer on the ragged problems, and 0.85x on the control.
"""

import argparse
import re
from pathlib import Path

import eqsat_tensor as et
from eqsat_tensor.codegen.triton.offline import compile_offline
from eqsat_tensor.codegen.triton.pricing import GpuModel
from eqsat_tensor.files import replace_file
from eqsat_tensor.search.gpu_export import export_kernels


def problems(dtype):
    def matmul(m, n, k, *batch):
        return et.tensor("a", (*batch, m, k), dtype) @ et.tensor("b", (*batch, k, n), dtype)

    layer = matmul(197, 3072, 768) + et.tensor("bias", (3072,), dtype)
    return {
        "matmul 4097x4095x4099": matmul(4097, 4095, 4099),
        "matmul 8191x50257x768": matmul(8191, 50257, 768),
        "bias and GELU 197x3072x768": layer * 0.5 * (1 + et.erf(layer * 0.5**0.5)),
        "matmul 33x4096x11008": matmul(33, 4096, 11008),
        "12 heads of 197x197x64": matmul(197, 197, 64, 12),
        "transpose 4095x8193": et.tensor("x", (4095, 8193), dtype).T,
        "softmax 1023x50257": et.softmax(et.tensor("x", (1023, 50257), dtype)),
        "control 4096x4096x4096": matmul(4096, 4096, 4096),
    }


def compiled(term, gpu):
    """Each launch of the best program: what the model says of it, and what the compiler does."""
    program = et.optimize(term, gpu, cache=False).program
    return list(zip(GpuModel(gpu).launches(program.root), compile_offline(program, gpu), strict=True))


def table():
    lines = [
        "| Problem (f16) | Kernel | Tile | Warps, stages | Predicted µs | Shared bytes: model, compiler "
        "| Registers: model, compiler | Spills | Matrix instructions |",
        "|" + " --- |" * 9,
    ]
    for name, term in problems("f16").items():
        for number, (launch, built) in enumerate(compiled(term, et.target("h100"))):
            kernel, price, product = launch.kernel, launch.price, launch.kernel.product
            cells = [
                "" if number else name,
                launch.kind,
                f"{product.m}x{product.n}x{product.k}" if product else "",
                f"{kernel.warps}, {kernel.stages}",
                f"{price.seconds * 1e6:.1f}",
                f"{price.shared_bytes}, {built.shared_bytes}",
                f"{price.registers}, {built.registers}",
                built.spilled_bytes,
                "yes" if built.matrix_instructions else "",
            ]
            lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    actions = parser.add_subparsers(dest="action", required=True)
    export = actions.add_parser("export")
    export.add_argument("folder")
    export.add_argument("--target", default="h100")
    export.add_argument("--top", type=int, default=5)
    actions.add_parser("compile")
    arguments = parser.parse_args()
    if arguments.action == "export":
        suite = {f"{name} {dtype}": term for dtype in ("f16", "bf16") for name, term in problems(dtype).items()}
        export_kernels(suite, arguments.target, arguments.folder, arguments.top, progress=print)
        return
    print(text := table())
    page = Path(__file__).resolve().parents[1] / "docs" / "gpu.md"
    replace_file(page, re.sub(r"(?s)(<!-- suite -->\n).*(<!-- /suite -->)", rf"\1{text}\n\2", page.read_text()))


if __name__ == "__main__":
    main()
