"""The launcher's body: allocations, launches, and the loops and branches that no kernel takes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from eqsat_tensor.codegen.triton import views
from eqsat_tensor.codegen.triton.definition import define
from eqsat_tensor.codegen.triton.descriptors import Descriptor
from eqsat_tensor.codegen.triton.kernel import KernelWriter, NotAKernel, atom_of
from eqsat_tensor.codegen.triton.launch import LaunchWriter, inverted
from eqsat_tensor.codegen.triton.plain import copy_kernel, scalar_kernel, structured_kernel
from eqsat_tensor.codegen.triton.scalars import torch_type
from eqsat_tensor.codegen.triton.text import IndexText, Names, indented, listed
from eqsat_tensor.codegen.triton.views import VIEW_OPS, TorchBuffer, TorchView
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Op, Term, region_terms, walk
from eqsat_tensor.ir.types import DYNAMIC, Tuple
from eqsat_tensor.ops import xegpu
from eqsat_tensor.ops.control import GET, IF, LOOP, TUPLE, Branches, Loop, carried_by, unbundle
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, INPUT
from eqsat_tensor.ops.lookups import TABLE
from eqsat_tensor.ops.memory import LOAD, MEMORY_READ, MEMORY_WRITE, OPAQUE, STORE
from eqsat_tensor.ops.packing import PACK
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import CAST, CONCAT, product
from eqsat_tensor.ops.slices import EXTRACT_SLICE, INSERT, INSERT_SLICE, PAD, window
from eqsat_tensor.ops.structured import STRUCTURED, Structured, extents, projection
from eqsat_tensor.ops.transfers import CREATE_MASK, READ, WRITE, mask_of
from eqsat_tensor.targets import GpuTarget

Held = Any  # a View, or a list of what is held for a tuple
# NVIDIA's library flushes subnormal operands unless told not to, and these would then be far off.
_FLUSH_MATTERS = re.compile(r"\b(floor|ceil|fmod|log\w*|pow|atan2)\(")


@dataclass
class HostFrame:
    scope: Scope
    lines: list[str] = field(default_factory=list)
    values: dict[Term, Held] = field(default_factory=dict)
    atoms: dict[Atom, str] = field(default_factory=dict)


@dataclass
class Launch:
    kernel: KernelWriter
    term: Term
    scope: Scope


def launch_options(kernel: KernelWriter, text: str, target: GpuTarget) -> dict[str, int]:
    """Left to fuse, Triton would put a product into some of its uses only, which would then disagree on its value."""
    options = {"num_warps": kernel.tuning.warps, "num_stages": kernel.tuning.stages, "enable_fp_fusion": False}
    return options | (
        {"enable_reflect_ftz": False} if target.vendor == "nvidia" and _FLUSH_MATTERS.search(text) else {}
    )


class HostWriter:
    """With `quiet`, launches are only recorded, and no kernel's text is put together."""

    def __init__(self, root: Term, names: Names, target: GpuTarget, quiet: bool = False) -> None:
        self.names, self.target, self.quiet = names, target, quiet
        self.frames = [HostFrame(ROOT)]
        self.kernels: dict[str, str] = {}  # text after the name: name
        self.constants: dict[Term, int] = {}  # each one's place among the file's
        self.launches: list[Launch] = []
        self.temporaries: list[str] = []
        self.donated: set[Term] = set()  # the inputs that may be overwritten
        self.declined: list[str] = []  # why loops did not become kernels
        self.text = IndexText(self._leaf, device=False)
        self.users: dict[Term, list[tuple[Term, Scope]]] = defaultdict(list)
        self._term = root
        self.count_uses(root)

    def count_uses(self, root: Term, enter: Callable[[Term], bool] | None = None) -> None:
        self.users[root].append((root, root.scope))
        for term in walk([root], enter):
            places = [term.scope] * (len(term.args) - len(term.regions)) + list(term.regions)
            for arg, place in zip(term.args, places):
                self.users[arg].append((term, place))

    def emit(self, line: str) -> None:
        self.frames[-1].lines.append(line)

    def held(self, term: Term) -> Held:
        for frame in reversed(self.frames):
            if frame.scope is term.scope and term in frame.values:
                return frame.values[term]
        if term.op is GET:
            return self.held(term.args[0])[term.attrs.item]
        found = views.implicit(term)
        assert found is not None, term.op
        return found

    def view(self, term: Term) -> TorchView:
        found: TorchView = self.held(term)
        return found

    def _leaf(self, atom: Atom) -> str:
        for frame in reversed(self.frames):
            if atom in frame.atoms:
                return frame.atoms[atom]
        if self.quiet:
            return "_"
        if atom.kind == "extent":
            return f"{self.held(atom.parts[0])[atom.parts[1]].source.name}.shape[{atom.parts[2]}]"
        name = self.names.fresh("value", numbered=True)
        self.emit(f"{name} = int({self.contiguous(self.view(atom.parts[0]))}.item())")
        self.frames[-1].atoms[atom] = name
        return name

    # Memory

    def allocate(self, shape: Sequence[Size], dtype: str) -> TorchView:
        sizes = listed(map(self.text.size, shape))
        name = self.names.fresh("t", numbered=True)
        self.emit(f"{name} = torch.empty({sizes}, dtype={torch_type(dtype)}, device=device)")
        self.temporaries += [name] * (len(self.frames) == 1)
        return views.whole(TorchBuffer(name, dtype, tuple(shape)))

    def copy(self, source: TorchView, place: TorchView, mask: TorchView | None = None) -> TorchView:
        arbitrary = source.source is None and source.guard is True
        if not arbitrary and not (source.aliases(place) and source.guard is True) and product(place.shape) != 0:
            self.launch(copy_kernel(self.view, source, place, mask))
        return place

    def duplicate(self, source: TorchView) -> TorchView:
        return self.copy(source, self.allocate(source.shape, source.dtype))

    def contiguous(self, view: TorchView, owned: bool = True) -> str:
        """The view as a torch tensor of its shape; a new one, unless the memory is `owned`."""
        view = view if view.is_whole and owned else self.duplicate(view)
        assert isinstance(view.source, TorchBuffer)
        if view.source.shape == view.shape:
            return view.source.name
        return f"{view.source.name}.view({listed(map(self.text.size, view.shape))})"

    def owned(self, term: Term) -> bool:
        """May the one op that uses this value overwrite it?"""
        while True:
            users = self.users[term]
            if len(users) != 1 or users[0][1] is not term.scope or term.op is CONSTANT:
                return False
            if term.op is INPUT:
                return term in self.donated
            if term.op is GET:
                return all(user.op is GET for user, _ in self.users[term.args[0]])
            if term.op is EXTRACT_SLICE and self._lent(term):
                return True
            if term.op not in VIEW_OPS:
                return True
            term = term.args[0]

    def _lent(self, part: Term) -> bool:
        """Is this slice updated and put back, while nothing else looks at the whole?"""
        whole, users = part.args[0], self.users[part.args[0]]
        back = next((user for user, _ in users if user.op is INSERT_SLICE and user.args[1] is whole), None)
        if len(users) != 2 or back is None or back.attrs != part.attrs or back.scope is not part.scope:
            return False
        link = back.args[0]
        while link is not part and len(self.users[link]) == 1 and link.op in (LOOP, STRUCTURED, WRITE, INSERT_SLICE):
            link = link.args[{LOOP: 0, STRUCTURED: -1}.get(link.op, 1)]
        users[:], both = [(back, back.scope)], users[:]
        lent = link is part and self.owned(whole)
        users[:] = both
        return lent

    def writable(self, term: Term, keep: bool = True, owned: bool | None = None) -> TorchView:
        """Memory that may be overwritten, and that holds the term's value if that is to be kept."""
        view = self.view(term)
        if (
            isinstance(view.source, TorchBuffer)
            and view.guard is True
            and (self.owned(term) if owned is None else owned)
        ):
            return view
        return self.duplicate(view) if keep else self.allocate(view.shape, view.dtype)

    def launch(self, kernel: KernelWriter) -> None:
        self.launches.append(Launch(kernel, self._term, self.frames[-1].scope))
        if self.quiet or kernel.blocks == 0:
            return
        text, is_wide, descriptors, launched = define(kernel)
        if text not in self.kernels:
            self.kernels[text] = self.names.fresh(kernel.kind, numbered=True)
        buffers = [buffer.name for buffer in sorted(kernel.buffers, key=kernel.buffers.__getitem__)]
        sizes = [self._leaf(atom) for atom in kernel.sizes]
        arguments = [*buffers, *map(self._descriptor, descriptors), *sizes]
        arguments += [f"INDEX=index_type({', '.join([*(f'{name}.numel()' for name in buffers), *sizes])})"] * is_wide
        arguments += [f"{name}={value}" for name, value in launch_options(kernel, text, self.target).items()]
        blocks = self.text.size(launched)
        line = f"{self.kernels[text]}[({blocks},)]({', '.join(arguments)})"
        self.frames[-1].lines += [line] if ix.bounds(kernel.blocks)[0] > 0 else [f"if {blocks}:", *indented([line])]

    def _descriptor(self, descriptor: Descriptor) -> str:
        buffer, offset, extents, strides, block = descriptor
        shape, steps = ([each if each is None else self.text.size(each) for each in own] for own in (extents, strides))
        return f"describe({buffer.name}, {self.text.size(offset)}, {listed(shape)}, {listed(steps)}, {listed(block)})"

    # Ops

    def region(self, root: Term) -> Held:
        frame = self.frames[-1]
        for term in region_terms([root], frame.scope, frame.values):
            self._term = term
            if term not in frame.values:
                frame.values[term] = self.op(term)
        return self.held(root)

    def op(self, term: Term) -> Held:
        if term.kind != "tuple" and (found := views.implicit(term)) is not None:
            return found
        if term.op not in HANDLERS:
            which = f", `{term.attrs.payload.name}`" if term.op is OPAQUE else ""
            raise UnsupportedError(term.op.refusal("the Triton back end", DECLINED) + which)
        return HANDLERS[term.op](self, term)

    def _cast(self, term: Term) -> TorchView:
        """A cast to a wrong shape would let kernels read outside their tensors. Sizes on the device are not fetched."""
        source = self.view(term.args[0])
        for known, promised in zip(source.shape, term.shape):
            holds = known == promised
            if holds is not True and all(atom.kind == "symbol" for atom in ix.leaves(holds)):
                sizes = f"{{{self.text.size(known)}}} is cast to {{{self.text.size(promised)}}}"
                self.emit(f'require({self.text.condition(holds)}, f"an axis of length {sizes}")')
        return views.derived(term, source)

    def _scalar(self, term: Term) -> TorchView:
        place = self.allocate((), term.dtype)
        self.launch(scalar_kernel(self.view, term, place))
        return place

    def _insert_slice(self, term: Term) -> TorchView:
        part, into = term.args
        lent = any(user.op is EXTRACT_SLICE and self._lent(user) for user, _ in self.users[into][:2])
        whole = self.writable(into, owned=lent or None)
        self.copy(self.view(part), whole.sliced(term.attrs))
        return whole

    def _insert(self, term: Term) -> TorchView:
        whole = self.writable(term.args[1])
        self.copy(self.view(term.args[0]), whole.reindexed((), term.attrs.indices))
        return whole

    def _constant(self, term: Term) -> TorchView:
        if not term.attrs.value.array.size:
            return TorchView(None, term.shape, term.dtype)
        number = self.constants.setdefault(term, len(self.constants))
        return views.whole(TorchBuffer(f"weights[{number}]", term.dtype, term.shape))

    def _structured(self, term: Term[Structured]) -> Held:
        results = [self.writable(arg, keep=False) for arg in term.args[term.attrs.maps.inputs :]]
        if product(results[0].shape) != 0:
            operands = [self.view(arg) for arg in term.args]
            self.launch(structured_kernel(self.view, term.attrs, extents(term), operands, results))
        return results if term.kind == "tuple" else results[0]

    def _plain(self, term: Term) -> TorchView:
        view = self.view(term)
        return view if view.guard is True else self.duplicate(view)

    def _transfer(self, term: Term) -> TorchView:
        attrs, mask, lanes = term.attrs, mask_of(term), None
        if mask is not None and mask.op is not CREATE_MASK:
            lanes = self.view(mask).reindexed(attrs.shape, projection(attrs.spanned))
        if term.op is WRITE:
            whole = self.writable(term.args[1])
            self.copy(self.view(term.args[0]), whole.transferred(attrs, mask), lanes)
            return whole
        source = self._plain(term.args[0]).transferred(attrs, mask, term.args[1])
        if lanes is None:
            return self.duplicate(source)
        return self.copy(source, self.duplicate(TorchView(term.args[1], term.shape, term.dtype)), lanes)

    def _gathered(self, term: Term) -> TorchView:
        args, attrs, zeros = term.args, term.attrs, [0] * term.args[0].ndim
        if term.op is CONCAT:
            whole, offsets = self.allocate(term.shape, term.dtype), list[Size](zeros)
            for part in args:
                self.copy(self.view(part), whole.sliced(window(offsets, part.shape)))
                offsets[attrs.axis] += part.shape[attrs.axis]
            return whole
        source = self._plain(args[0])
        if term.op is PAD and args[1].kind == "scalar":
            return self.duplicate(source.padded(attrs.low, term.shape, args[1]))
        if term.op is PAD:
            whole = self.writable(args[1])
            self.copy(source, whole.sliced(window(attrs.low, source.shape)))
            return whole
        indices = list(projection([attrs.order.index(axis) for axis in range(len(zeros))]))
        for number, (axis, tile) in enumerate(zip(attrs.axes, attrs.tiles), len(zeros)):
            indices[axis] = indices[axis] * tile + ix.dim(number)
        inside = ix.all_of(indices[axis] < source.shape[axis] for axis in attrs.axes if len(args) == 2)
        return self.duplicate(source.reindexed(term.shape, indices).guarded(inside, args[-1]))

    def _mine(self, bundle: Term, item: Term) -> bool:
        """Is this item of a value that a loop starts with, or that a region yields, used by nothing else?"""
        if bundle.op is TUPLE:
            return self.owned(bundle) and self.owned(item)
        return self.owned(bundle)

    def _launched(self, loop: Term) -> Held:
        """The loop as one kernel, if it can be one. A serial loop becomes a single block."""
        initial, lines, launches = loop.args[0], len(self.frames[-1].lines), len(self.launches)
        items, temporaries = unbundle(initial), len(self.temporaries)
        if any(item.kind != "tensor" for item in items) or (loop.attrs.scope.kind == "for" and _holds_grid(loop)):
            return None
        crop = self._crop(loop)
        for kept in dict.fromkeys([crop, None]):
            try:
                if kept is None:
                    results = [self.writable(item, owned=self._mine(initial, item)) for item in items]
                else:
                    results = [inverted(kept, part := self.allocate(kept.shape, kept.dtype))]
                self.launch(LaunchWriter(loop, results, self.view, self.target.tf32))
            except NotAKernel as reason:
                self.declined.append(str(reason))
                del self.frames[-1].lines[lines:], self.launches[launches:], self.temporaries[temporaries:]
                continue
            if kept is not None:
                self.frames[-1].values[kept] = part
            return results if loop.kind == "tuple" else results[0]
        return None

    def _crop(self, loop: Term) -> Term | None:
        """The slice that is all that the program returns of the loop's result. The rest need not be stored."""
        users = self.users[loop]
        if len(users) != 1 or loop.args[0].op is not EMPTY or users[0][0].op is not EXTRACT_SLICE:
            return None
        part = users[0][0]
        returned = any(user.op is TUPLE or user is part for user, _ in self.users[part])
        return part if returned and part.scope is loop.scope and not part.hidden else None

    def _variables(self, type_: Any, names: list[str]) -> Held:
        """A Python variable for each value that a loop carries or a branch yields."""
        if isinstance(type_, Tuple):
            return [self._variables(item, names) for item in type_.items]
        names.append(name := self.names.fresh("c", numbered=True))
        shape = [ix.symbol(f"\x7f{name}_{axis}") if size is DYNAMIC else size for axis, size in enumerate(type_.shape)]
        for axis, size in enumerate(type_.shape):
            if size is DYNAMIC:
                self.frames[-1].atoms[atom_of(shape[axis])] = f"{name}.shape[{axis}]"
        torch_type(type_.dtype)
        return views.whole(TorchBuffer(name, type_.dtype, tuple(shape)))

    def _assign(self, names: list[str], term: Term) -> None:
        def tensors(part: Term, mine: bool) -> list[str]:
            if part.kind != "tuple":
                return [self.contiguous(self.view(part), mine)]
            separate = part.op is TUPLE
            return [
                text for item in unbundle(part) for text in tensors(item, mine and (not separate or self.owned(item)))
            ]

        texts = tensors(term, self.owned(term))
        if texts != names:
            self.emit(f"{', '.join(names)} = {', '.join(texts)}")

    def _loop(self, loop: Term[Loop]) -> Held:
        scope, names = loop.attrs.scope, list[str]()
        held = self._variables(loop.type, names)
        self._assign(names, loop.args[0])
        counters = [self.names.fresh("i", numbered=True) for _ in scope.ranges]
        headers = [f"for {c} in range({', '.join(map(self.text.size, r))}):" for c, r in zip(counters, scope.ranges)]
        self.frames.append(
            HostFrame(scope, [], {carried_by(loop): held}, dict(zip(map(atom_of, scope.variables), counters)))
        )
        self.region(loop.args[1])
        self._assign(names, loop.args[1])
        lines = self.frames.pop().lines
        self.frames[-1].lines += KernelWriter.nested(headers, lines)
        return held

    def _branch(self, term: Term[Branches]) -> Held:
        names: list[str] = []
        held, headers = (
            self._variables(term.type, names),
            [f"if {self.text.condition(term.attrs.then.condition)}:", "else:"],
        )
        for header, scope, result in zip(headers, term.attrs, term.args):
            self.frames.append(HostFrame(scope))
            self.region(result)
            self._assign(names, result)
            lines = self.frames.pop().lines
            self.frames[-1].lines += [header, *indented(lines)]
        return held


HANDLERS: dict[Op, Callable[[HostWriter, Term], Held]] = {
    TUPLE: lambda host, term: [host.held(arg) for arg in term.args],
    GET: lambda host, term: host.held(term.args[0])[term.attrs.item],
    **dict.fromkeys(VIEW_OPS, lambda host, term: views.derived(term, host.view(term.args[0]))),
    CAST: HostWriter._cast,
    TABLE: lambda host, term: host._plain(term.args[0]),
    CONSTANT: HostWriter._constant,
    ARITH: HostWriter._scalar,
    STRUCTURED: HostWriter._structured,
    INSERT_SLICE: HostWriter._insert_slice,
    INSERT: HostWriter._insert,
    **dict.fromkeys((READ, WRITE), HostWriter._transfer),
    **dict.fromkeys((PAD, PACK, CONCAT), HostWriter._gathered),
    LOOP: lambda host, term: host._launched(term) or host._loop(term),
    IF: HostWriter._branch,
}
DECLINED: dict[Op, str] = {
    **dict.fromkeys((LOAD, STORE, MEMORY_READ, MEMORY_WRITE), "it takes tensors and vectors, and no memrefs"),
    **dict.fromkeys(xegpu.BLOCK_OPS, "XeGPU's blocks lie in memrefs"),
    OPAQUE: "the program holds an MLIR op that is not modelled",
}


def _holds_grid(loop: Term[Loop]) -> bool:
    scope = loop.attrs.scope
    inner = walk([loop.args[1]], lambda term: term.scope.within(scope))
    return any(term.op is LOOP and term.attrs.scope.kind == "forall" for term in inner)
