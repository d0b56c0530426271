"""A PyTorch model on each contestant of `model_race.py`. What is slow to make is kept in a folder.

A contestant's `prepare` fills that folder. Its `ways` are functions without arguments, each of which makes one call
and gives the result. All get fixed shapes and f32 arithmetic, and inputs that are already in their own array type.
"""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

OPSETS = (20, 23)  # the second has an op for attention


@dataclass
class Entry:
    """A module from tensors to one tensor, with its arguments."""

    module: torch.nn.Module
    inputs: tuple[torch.Tensor, ...]
    threads: int
    folder: Path

    @functools.cached_property
    def exported(self):
        return torch.export.export(self.module, self.inputs)

    @property
    def arrays(self):
        return [each.numpy() for each in self.inputs]


def _make(path, write):
    """`write` may add other files beside the one that it is given. They all appear at once, or none does."""
    if not path.exists():
        draft = path.parent.with_name(path.parent.name + "-draft")
        draft.mkdir(parents=True, exist_ok=True)
        write(draft / path.name)
        draft.rename(path.parent)


def eqsat_ways(entry):
    fast = torch.compile(entry.module, backend="eqsat", dynamic=False, options={"fallback": False})
    return {"torch.compile": functools.partial(fast, *entry.inputs)}


def prepare_eqsat(entry):
    eqsat_ways(entry)["torch.compile"]()


def _onnx_file(entry, opset):
    return entry.folder / f"opset-{opset}" / "model.onnx"


def prepare_onnx(entry, opsets=OPSETS):
    def write(path, opset):
        torch.onnx.export(entry.exported, entry.inputs, path, opset_version=opset, verbose=False)

    for opset in opsets:
        _make(_onnx_file(entry, opset), functools.partial(write, opset=opset))


def onnx_runtime_ways(entry):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options, ways = onnxruntime.SessionOptions(), {}
    options.intra_op_num_threads, options.inter_op_num_threads = entry.threads, 1
    for opset in OPSETS:
        session = onnxruntime.InferenceSession(_onnx_file(entry, opset), options, ["CPUExecutionProvider"])
        feed = {given.name: array for given, array in zip(session.get_inputs(), entry.arrays, strict=True)}
        ways[f"opset {opset}"] = lambda session=session, feed=feed: session.run(None, feed)[0]
    return ways


def _openvino():
    """Without its telemetry, even where that is installed."""
    sys.modules["openvino_telemetry"] = None
    import openvino

    return openvino


def _openvino_file(entry):
    return entry.folder / "openvino" / "model.xml"


def prepare_openvino(entry):
    def write(path):
        converted = _openvino().convert_model(entry.exported, input=[list(each.shape) for each in entry.inputs])
        _openvino().save_model(converted, path, compress_to_fp16=False)

    prepare_onnx(entry, OPSETS[:1])
    _make(_openvino_file(entry), write)


def openvino_ways(entry):
    """Its own converter keeps attention whole, while in an ONNX file it finds other fusions."""
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    settings |= {"INFERENCE_NUM_THREADS": entry.threads, "ENABLE_HYPER_THREADING": True}
    core, arrays, ways = _openvino().Core(), entry.arrays, {}
    for name, path in {"from PyTorch": _openvino_file(entry), "from ONNX": _onnx_file(entry, OPSETS[0])}.items():
        request = core.compile_model(path, "CPU", settings).create_infer_request()
        ways[name] = lambda request=request: request.infer(arrays, share_inputs=True, share_outputs=True)[0]
    return ways


def _inductor_file(entry):
    return entry.folder / f"inductor-{entry.threads}" / "model.pt2"


def prepare_inductor(entry):
    """Ahead of time, which leaves no Python between its kernels."""

    def write(path):
        with torch._inductor.config.patch(freezing=True):
            torch._inductor.aoti_compile_and_package(entry.exported, package_path=str(path))

    _make(_inductor_file(entry), write)


def inductor_ways(entry):
    loaded = torch._inductor.aoti_load_package(str(_inductor_file(entry)))
    return {"frozen": functools.partial(loaded, *entry.inputs)}


class Contestant(NamedTuple):
    title: str
    package: str
    prepare: Callable[[Entry], None]
    ways: Callable[[Entry], dict[str, Callable]]


CONTESTANTS = {
    "eqsat": Contestant("eqsat-tensor", "eqsat-tensor", prepare_eqsat, eqsat_ways),
    "openvino": Contestant("OpenVINO", "openvino", prepare_openvino, openvino_ways),
    "onnxruntime": Contestant("ONNX Runtime", "onnxruntime", prepare_onnx, onnx_runtime_ways),
    "inductor": Contestant("Inductor", "torch", prepare_inductor, inductor_ways),
}
