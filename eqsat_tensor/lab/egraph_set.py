"""A benchmark set of our e-graphs in extraction-gym's format, from single kernels to whole models."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from eqsat_tensor.errors import Error, Location
from eqsat_tensor.extract import extract, from_json
from eqsat_tensor.files import replace_file
from eqsat_tensor.lab import models
from eqsat_tensor.programs.rule import REALS, REORDERED
from eqsat_tensor.search.api import optimize
from eqsat_tensor.targets import CpuTarget, Target, target

INDEX = "index.csv"
_COLUMNS = ("file", "nodes", "classes", "stop_reason", "tree", "greedy")


class Subject(NamedTuple):
    build: Callable[[], Any]
    over: str = REORDERED
    prune: bool = True


SUBJECTS = {
    "kernels/matmul": Subject(lambda: models.matmul(197, 768, 768)),
    "kernels/ragged-matmul": Subject(lambda: models.matmul(127, 129, 131)),
    "kernels/matmul-any-rows": Subject(lambda: models.matmul("rows", 768, 768)),
    "kernels/convolution": Subject(models.convolution),
    "kernels/softmax": Subject(models.softmax),
    "kernels/transpose": Subject(models.transpose),
    "unpruned/matmul": Subject(lambda: models.matmul(197, 768, 768), prune=False),
    "unpruned/softmax": Subject(models.softmax, prune=False),
    "layers/shared-product": Subject(models.shared_product, REALS),
    "layers/matrix-chain": Subject(models.matrix_chain, REALS),
    "layers/attention": Subject(models.attention, REALS),
    "layers/encoder-layer": Subject(lambda: models.encoder(1), REALS),
    "models/encoder": Subject(lambda: models.encoder(12)),
    "models/resnet": Subject(models.resnet),
}


def default_targets() -> dict[str, Target]:
    """A described CPU and not this one, so that the set is the same on every machine."""
    return {"avx2": CpuTarget(name="avx2", isa="avx2", threads=1), "h100": target("h100")}


def write_set(
    folder: Path, subjects: Mapping[str, Subject], targets: Mapping[str, Target], node_limit: int | None = None
) -> Iterator[dict[str, Any]]:
    """Writes a file for each subject and target, and yields its row of the index, which is kept up to date."""
    rows: list[dict[str, Any]] = []
    for name, (build, over, prune) in subjects.items():
        for device_name, device in targets.items():
            file = re.sub(r"[^\w/-]+", "-", f"{name}-{Path(device_name).stem}") + ".json"
            try:
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise Error(f"cannot make the folder: {error.strerror}", Location(str(folder))) from None
            # With `tree`, the form that shares nothing gets schedules beside the one that shares most.
            options: dict[str, Any] = {"over": over, "prune": prune, "node_limit": node_limit, "extractor": "tree"}
            result = optimize(build(), device, cache=False, **options)
            replace_file(folder / file, text := result.to_egraph_json())
            graph = from_json(text)
            costs = [f"{extract(graph, extractor).cost:.15g}" for extractor in ("tree", "greedy")]
            rows.append(
                dict(zip(_COLUMNS, (file, len(graph.nodes), len(graph.members), result.stop_reason.value, *costs)))
            )
            index = csv.DictWriter(stream := io.StringIO(), _COLUMNS, lineterminator="\n")
            index.writeheader()
            index.writerows(rows)
            replace_file(folder / INDEX, stream.getvalue())
            yield rows[-1]
