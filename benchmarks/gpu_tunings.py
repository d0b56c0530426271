"""Exports our own kernels under many tiles and tunings, good and bad, to calibrate a target with.

python benchmarks/gpu_tunings.py FOLDER                 needs no GPU
python FOLDER/run.py --no-peers --milliseconds 10       on the GPU
eqsat-tensor gpu calibrate FOLDER -o mine.toml
"""

import argparse
import random
from pathlib import Path

from gpu_suite import attention, matmul

import eqsat_tensor as et
from eqsat_tensor.codegen.triton.pricing import GpuModel
from eqsat_tensor.codegen.triton.tuning import Tuning, with_tuning
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.programs.rebuild import Replacer
from eqsat_tensor.search.gpu_export import Export
from eqsat_tensor.search.gpu_tuning import ranked

LARGE = [(128, 256, 64), (256, 128, 64), (128, 128, 64), (128, 128, 32), (64, 128, 64)]
MEDIUM = [(128, 256, 64), (128, 128, 64), (128, 64, 64), (64, 128, 128), (64, 64, 64)]
SMALL = [(64, 128, 64), (64, 64, 128), (64, 32, 128), (32, 32, 128), (16, 64, 128)]
MATMULS = dict.fromkeys([(8192, 8192, 8192), (4096, 4096, 4096), (16384, 3072, 768), (4096, 2304, 768)], LARGE)
MATMULS |= dict.fromkeys([(4096, 768, 3072), (4096, 768, 768), (1000, 1032, 2056), (512, 4096, 4096)], MEDIUM)
MATMULS |= dict.fromkeys([(197, 3072, 768), (16, 8192, 4096)], SMALL)
ATTENTIONS = [(1, 32, 4096, 128, True), (2, 16, 2048, 128, False), (8, 12, 512, 64, False), (8, 16, 1024, 64, True)]
ATTENTIONS += [(4, 16, 2000, 128, True), (64, 12, 197, 64, False)]
BEST, OTHERS = 2, 4  # tunings of each tile: the model's favourites, and some at random


def retuned(program, gpu, draw):
    [launch] = GpuModel(gpu).launches(program.root)
    found = ranked(launch.kernel, gpu)
    usable = [each for each, cost in found if cost.seconds < 2 * found[0][1].seconds and each.warps in (4, 8)]
    for kernel in usable[:BEST] + draw.sample(usable[BEST:], min(OTHERS, len(usable[BEST:]))):
        band = draw.choice([1, 4, 8, 8, 8, 16])
        tuning = Tuning(kernel.warps, kernel.stages, band, kernel.descriptors, kernel.persistent)
        yield program.with_root(Replacer({launch.term: with_tuning(launch.term, tuning)})(program.root))


def problems(gpu):
    """Each one's name, its program, and a program of one launch for each tile."""
    for shape, tiles in MATMULS.items():
        term = matmul(*shape, "bf16")
        found = [et.optimize(term, gpu, tile=tile, edges="mask").program for tile in tiles]
        yield f"matmul {'x'.join(map(str, shape))}", as_program(term), found
    for *shape, causal in ATTENTIONS:
        program = attention(*shape, causal, "bf16")
        launches = {each: GpuModel(gpu).launches(each.root) for each in et.optimize(program, gpu, over="reals").top(12)}
        by_tile = {
            own[0].kernel.product: each for each, own in launches.items() if len(own) == 1 and own[0].kernel.chained
        }
        yield f"attention {'causal ' * causal}{'x'.join(map(str, shape))}", program, list(by_tile.values())


def export(words):
    folder, draw = Export(words.target, words.folder), random.Random(words.seed)
    for name, program, tiled in problems(folder.gpu):
        print(f"{name}: {len(tiled)} tiles", flush=True)
        folder.add(name, program, [variant for each in tiled for variant in retuned(each, folder.gpu, draw)])
    folder.write()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="h100")
    parser.add_argument("--seed", type=int, default=0)
    export(parser.parse_args())


if __name__ == "__main__":
    main()
