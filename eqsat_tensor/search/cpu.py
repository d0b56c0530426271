"""CPU recipes: the plans worth trying for a kernel. Each takes one step, and leaves the rest to smaller kernels."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from functools import partial
from typing import NamedTuple

from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.kernels import Kernel
from eqsat_tensor.ir.leaves import scalar
from eqsat_tensor.ir.rebuild import Rebuilder
from eqsat_tensor.ir.rule import Use
from eqsat_tensor.ir.shapes import UNPACK
from eqsat_tensor.ir.structured import STRUCTURED, extents
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.transfers import READ
from eqsat_tensor.ir.types import BITS, is_static
from eqsat_tensor.rules import fusion, reductions
from eqsat_tensor.rules.panels import into_panels
from eqsat_tensor.search.cpu_tiles import Nest, candidates
from eqsat_tensor.search.lowering import Move
from eqsat_tensor.search.outlining import Kernels, is_initializer, on_tensors, ops_of
from eqsat_tensor.search.steps import Steps, Stuck, each_op, follow_loops
from eqsat_tensor.targets import CpuTarget

EDGES = ("peel", "mask", "pad")


class Role(NamedTuple):
    """`threaded`: no loop is around it yet. `pins`: sizes still to tile the main op's loops by. `done`: steps taken."""

    threaded: bool = False
    pins: tuple[Size, ...] = ()
    done: frozenset[str] = frozenset()


class CpuRecipes:
    def __init__(self, rewriter: Rewriter, kernels: Kernels, target: CpuTarget) -> None:
        self.rewriter, self.kernels, self.target, self.steps = rewriter, kernels, target, Steps(rewriter)

    def role(self, root: Term) -> Role | None:
        if not all(dtype in BITS for dtype in root.attrs.body.dtypes):
            return None
        return Role(
            self.target.threads > 1 and not any(scope.ranges for scope in root.scope.chain), self.rewriter.tile or ()
        )

    def is_pinned(self, kernel: Kernel) -> bool:
        return bool(self._pending(kernel))

    def _pending(self, kernel: Kernel) -> dict[int, Size]:
        assert isinstance(kernel.role, Role)
        main = Nest.main_op(kernel.body)
        pins = zip(range(main.attrs.maps.rank), kernel.role.pins, extents(main))
        grows = self.rewriter.edges == "pad"
        return {
            loop: size
            for loop, size, extent in pins
            if size != 0 and (extent != size if grows and extent != 0 else (extent <= size) is not True)
        }

    def moves(self, kernel: Kernel) -> Iterator[Move]:
        root, role = kernel.body, kernel.role
        assert isinstance(role, Role)
        ops = ops_of(root)
        if any(size == 0 for op in ops for size in extents(op)):
            return
        if self._pending(kernel):
            yield from self._pinned(kernel)
        else:
            nest = Nest(kernel, self.target, role.done, role.threaded)
            for step in candidates(nest, self.rewriter.exact):
                yield from self._moves_for(kernel, nest, *step)

    def _moves_for(self, kernel: Kernel, nest: Nest, action: str, which: int, size: int) -> Iterator[Move]:
        if action == "tile":
            yield from self._cuts(kernel, which, size)
        elif action == "panels":
            for move in self._cuts(kernel, which, size, panels=nest.constant_panel()):
                yield move._replace(label=f"{move.label}, on a constant packed in advance")
        elif action == "block":
            yield from self._cuts(kernel, which, size, f"block{which}")
        elif action == "apart":
            yield Move("one op after another", partial(self._apart, kernel))
        elif action == "pack":
            yield Move(f"pack operand {which}", partial(self._pack, kernel, nest, which))
        elif action == "lanes":
            yield Move(f"{size} partial sums side by side", partial(self._split, kernel, nest, size))
        elif action == "version":
            yield Move(f"a version for d{which} up to {size}", partial(self._version, kernel, which, size))
        elif is_static(nest.parallel_sizes) or self.rewriter.edges in (None, "mask"):
            label = "vectorize" + (f", {size} of the reduction at a time" if size > 1 else "")
            yield Move(
                label, partial(self._vectorize, kernel.body, size), None if is_static(nest.parallel_sizes) else "mask"
            )
        else:
            loop = next(loop for loop in kernel.body.attrs.maps.parallel if not isinstance(nest.sizes[loop], int))
            yield from self._cuts(kernel, loop, 1)

    def _pinned(self, kernel: Kernel) -> Iterator[Move]:
        root, main, pending = kernel.body, Nest.main_op(kernel.body), self._pending(kernel)
        as_root = follow_loops(root, {loop: loop for loop in range(root.attrs.maps.rank)})[main]
        loop = min(pending, key=lambda loop: (loop not in main.attrs.maps.parallel, loop))
        if loop not in as_root:
            yield Move("one op after another", partial(self._apart, kernel))
            return
        rest = tuple(0 if number == loop else size for number, size in enumerate(kernel.role.pins))  # type: ignore[attr-defined]
        yield from self._cuts(kernel, as_root[loop], pending[loop], pins=rest)

    def _cuts(
        self,
        kernel: Kernel,
        loop: int,
        size: Size,
        done: str = "",
        pins: tuple[Size, ...] = (),
        panels: tuple[Term, int] | None = None,
    ) -> Iterator[Move]:
        label = f"tile d{loop} by {size}"

        def cut(edge: str | None) -> Term:
            root = kernel.body
            if panels is not None:
                operand, axis = panels
                use = Use((operand.ndim, axis), {"width": size, "filler": scalar(0, operand.dtype)})
                root = Rebuilder(terms={operand: self.steps.apply(into_panels, operand, use)})(root)
            return self._cut(kernel, root, loop, size, done, pins, edge)

        if (extents(kernel.body)[loop] % size == 0) is True:
            yield Move(label, partial(cut, None))
            return
        pinned = self.rewriter.edges
        for edge in [pinned] if pinned else EDGES[: 1 if done or panels else None]:
            yield Move(f"{label}, {edge} the edge", partial(cut, edge), edge)

    def _cut(
        self, kernel: Kernel, root: Term, loop: int, size: Size, done: str, pins: tuple[Size, ...], edge: str | None
    ) -> Term:
        role = kernel.role
        assert isinstance(role, Role)
        parallel = loop in root.attrs.maps.parallel
        if parallel and (wrapped := self.steps.with_epilogue(root)) is not root:
            root, loop = wrapped, root.attrs.maps.dims[-1].index(loop)
        outside: set[Term] = set()

        def tile(op: Term) -> Term:
            outside.update(ops_of(op))
            forall = parallel and (role.threaded or (bool(role.pins) and self.target.threads > 1))
            tiled = self.steps.tile(op, {loop: size}, forall, fuse=parallel)
            return self.steps.peel(tiled) if edge == "peel" else self.steps.tidy(tiled)

        if edge == "pad":
            padded = self.steps.pad(root, {loop: size})
            last = [op for op in walk([padded]) if op.op is STRUCTURED][-1]
            plan = each_op(padded, lambda old, op: tile(op) if old is last else op)
        else:
            plan = tile(root)
        apart = {op for op in outside if not is_initializer(op)}

        def role_of(op: Term) -> Role:
            threaded = role.threaded and not op.scope.depth and (op in outside or not parallel)
            return Role(threaded, () if op in outside else pins, role.done | {done} - {""})

        return self.kernels.outline(plan, kernel, role_of, apart)

    def _outline(self, kernel: Kernel, plan: Term, done: str, apart: Container[Term] = ()) -> Term:
        """The kernel that keeps the main op keeps its role, with one more step done; the others start afresh."""
        role = kernel.role
        assert isinstance(role, Role)

        def role_of(op: Term) -> Role:
            threaded = role.threaded and all(scope.kind == "branch" for scope in op.scope.chain[1:])
            heir = op is Nest.main_op(plan) if done == "apart" else op not in apart
            return Role(threaded, role.pins, role.done | {done}) if heir else Role(threaded)

        return self.kernels.outline(plan, kernel, role_of, apart)

    def _apart(self, kernel: Kernel) -> Term:
        root = kernel.body
        alone = [term for term in walk([root]) if term.op is UNPACK or (on_tensors(term) and not is_initializer(term))]
        return self._outline(kernel, root, "apart", set(alone))

    def _on_main(self, kernel: Kernel, main: Term, change: Callable[[Term], Term]) -> Term:
        return each_op(kernel.body, lambda old, op: change(op) if old is main else op)

    def _pack(self, kernel: Kernel, nest: Nest, operand: int) -> Term:
        use, copies = Use((nest.main.attrs.maps, operand, nest.packed_order(operand))), []

        def pack(op: Term) -> Term:
            packed = self.steps.apply(fusion.pack, op, use)
            copies.append(packed.args[operand])
            return packed

        return self._outline(kernel, self._on_main(kernel, nest.main, pack), f"pack{operand}", copies)

    def _split(self, kernel: Kernel, nest: Nest, lanes: int) -> Term:
        """Whole groups of `lanes` elements go to separate sums; what is left over is added afterwards."""
        loop = nest.main.attrs.maps.reductions[-1]
        length = extents(nest.main)[loop]

        def split(_: Term, part: Term) -> Term:
            if part.attrs.maps is not nest.main.attrs.maps or extents(part)[loop] != length - length % lanes:
                return part
            return self.steps.apply(reductions.split, part, reductions.split_use(part, lanes, length // lanes, True))

        def cut(op: Term) -> Term:
            return self.steps.peel(self.steps.tile(op, {loop: length - length % lanes}, fuse=False))

        root = self._on_main(kernel, nest.main, cut) if length % lanes else kernel.body
        return self._vectorize(each_op(root, split), 1)

    def _version(self, kernel: Kernel, loop: int, size: int) -> Term:
        rows = extents(kernel.body)[loop]
        use = Use((), {"chosen": ix.select(rows == 1 if size == 1 else rows <= size, 1, 0)})
        return self._outline(kernel, self.steps.apply(fusion.add_branch, kernel.body, use), f"version{size}")

    def _vectorize(self, root: Term, chunk: int) -> Term:
        """All of a kernel in registers. Its innermost reduction takes `chunk` elements a step, and any other one."""

        def lanes(op: Term) -> dict[int, Size]:
            sizes = extents(op)
            return {n: int(ix.bounds(sizes[n])[1]) for n in op.attrs.maps.parallel if not isinstance(sizes[n], int)}

        def roll(size: int, _: Term, op: Term) -> Term:
            loops, in_registers = op.attrs.maps.reductions, not any(arg.op is READ for arg in op.args[:-1])
            if not loops or ((in_registers or size == 0) and is_static(extents(op))):
                return op
            return self.steps.roll(op, {loop: max(1, size) if loop == loops[-1] else 1 for loop in loops}, peel=True)

        rolled = each_op(self.steps.vectorize(root, lanes), partial(roll, chunk))
        plan = self.steps.narrow(each_op(rolled, partial(roll, 0)) if chunk > 1 else rolled)  # a run-time remainder
        for term in walk([plan]):
            if term.kind == "vector" and not is_static(term.shape):
                raise Stuck("a vector's length would be known only at run time")
            if term.op is STRUCTURED and not term.attrs.maps.projections:
                raise Stuck("a window does not become a slice")
        return plan
