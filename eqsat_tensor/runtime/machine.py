"""LLVM: from IR text to object code, and from object code to functions in this process."""

from __future__ import annotations

import functools
import itertools
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from llvmlite import binding

from eqsat_tensor.targets.host import host


class InstructionSet(NamedTuple):
    """`cpu` is LLVM's name for a processor that has `features` and no more."""

    architecture: str
    cpu: str
    features: tuple[str, ...]


_AVX2 = ("avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
INSTRUCTION_SETS = {
    "sse": InstructionSet("x86_64", "x86-64", ()),
    "avx2": InstructionSet("x86_64", "x86-64-v3", _AVX2),
    "avx512": InstructionSet(
        "x86_64", "x86-64-v4", (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
    ),
    "neon": InstructionSet("aarch64", "generic", ()),
}
_LIBRARIES = itertools.count()
# A linker takes about 120 KB, and keeps 10 KB of each library that it ever linked until it is freed itself.
_LIBRARIES_A_LINKER = 16

# llvmlite takes this lock around each call. A fork waits for it, so no child starts with LLVM in the middle of one.
_IN_LLVM = binding.ffi.lib._lock
os.register_at_fork(before=_IN_LLVM.__enter__, after_in_parent=_IN_LLVM.__exit__, after_in_child=_IN_LLVM.__exit__)


def _platform(triple: str) -> tuple[str, str]:
    """A triple's architecture and object format."""
    return triple.partition("-")[0].replace("arm64", "aarch64"), binding.get_object_format(triple)


def triple_for(isa: str) -> str:
    own, architecture = str(binding.get_process_triple()), INSTRUCTION_SETS[isa].architecture
    return own if _platform(own)[0] == architecture else f"{architecture}-unknown-linux-gnu"


def baseline_isa() -> str:
    """The instruction set that every processor of this machine's family has."""
    return "neon" if _platform(binding.get_process_triple())[0] == "aarch64" else "sse"


def obstacle(isa: str, triple: str, extensions: Sequence[str] = ()) -> str | None:
    """Why this machine cannot run code for `isa`, with these extensions, and `triple`, if it cannot."""
    own = binding.get_process_triple()
    if _platform(own) != _platform(triple):
        return f"it was compiled for {triple}, but this machine is {own}"
    missing = [name for name in INSTRUCTION_SETS[isa].features if not _host_features().get(name)]
    missing += [name for name in extensions if name not in host().extensions]
    return f"it was compiled for {isa}, but this processor lacks {', '.join(missing)}" if missing else None


@functools.cache
def _host_features() -> dict[str, bool]:
    return dict(binding.get_host_cpu_features())


@functools.cache
def _target_machine(isa: str) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(triple_for(isa))
    return target.create_target_machine(cpu=INSTRUCTION_SETS[isa].cpu, opt=2, reloc="pic", codemodel="small")


def translate(text: str, isa: str, optimize: bool = True, assembly: bool = False) -> bytes:
    """An object file, or its assembly text."""
    machine = _target_machine(isa)
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if optimize:
            options = binding.create_pipeline_tuning_options(speed_level=2)
            options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
            with binding.create_pass_builder(machine, options) as builder:
                _run_passes(module, builder)
        return bytes(machine.emit_assembly(module).encode() if assembly else machine.emit_object(module))


def _run_passes(module: Any, builder: Any) -> None:
    passes = builder.getModulePassManager()
    try:
        passes.run(module, builder)
    finally:
        # llvmlite's `close` frees nothing here, since one base class hides the other's `_dispose`.
        binding.NewPassManager._dispose(passes)
        passes.detach()


@functools.lru_cache(maxsize=1)
def _linker(_generation: int) -> Any:
    return binding.create_lljit_compiler(_target_machine(baseline_isa()), use_jit_link=True)


class Library:
    """Linked code, unloaded when this is collected but not when Python exits. `addresses` has each export's."""

    def __init__(self, tracker: Any, linker: Any, exports: Sequence[str]) -> None:
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        weakref.finalize(self, _unload, tracker, linker).atexit = False


def _unload(tracker: Any, _linker: Any) -> None:
    """Takes the linker so that it outlives the tracker, which points into it."""
    tracker.close()


def link(code: bytes, imports: Mapping[str, int], exports: Sequence[str]) -> Library:
    library = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        library.import_symbol(name, address)
    for name in exports:
        library.export_symbol(name)
    number = next(_LIBRARIES)
    linker = _linker(number // _LIBRARIES_A_LINKER)
    return Library(library.link(linker, f"library{number}"), linker, exports)
