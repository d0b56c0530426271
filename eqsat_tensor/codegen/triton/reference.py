"""A program as plain torch code: what kernels are checked against in float64, and what their peers run."""

from __future__ import annotations

import string

from eqsat_tensor.codegen.triton.scalars import torch_type
from eqsat_tensor.codegen.triton.text import indented, listed
from eqsat_tensor.codegen.triton.weights import Embedded
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import FLOAT_BITS, UNSIGNED_BITS
from eqsat_tensor.ops.addressing import known_inside
from eqsat_tensor.ops.body import ELEMENT, POSITION, trace
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, INDEX_VALUE
from eqsat_tensor.ops.lookups import LENIENT, LOOKUP, TABLE, Lookup, is_table
from eqsat_tensor.ops.packing import PACK, UNPACK, decompose
from eqsat_tensor.ops.scalars import ARITH, multiply_add
from eqsat_tensor.ops.shapes import CAST, COLLAPSE, CONCAT, EXPAND
from eqsat_tensor.ops.slices import EXTRACT_SLICE, PAD
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.ops.weights import is_dense
from eqsat_tensor.programs.program import Program

_CALLS = {"addf": "add", "subf": "sub", "mulf": "mul", "divf": "div", "negf": "neg", "absf": "abs", "powf": "pow"}
_CALLS |= {"addi": "add", "subi": "sub", "muli": "mul", "maxsi": "maximum", "minsi": "minimum", "select": "where"}
_CALLS |= {"maximumf": "maximum", "minimumf": "minimum", "maxnumf": "fmax", "minnumf": "fmin", "roundeven": "round"}
_CALLS |= {name: name for name in ("sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf")}
_CALLS |= {name: name for name in ("sin", "cos", "tan", "tanh", "atan", "atan2", "floor", "ceil", "trunc", "copysign")}
_CASTS = ("extf", "truncf", "extsi", "trunci", "sitofp", "fptosi", "index_cast")
_UNSIGNED_CASTS = ("extui", "uitofp")
_UNORDERED = {"ugt": "le", "uge": "lt", "ult": "ge", "ule": "gt"}  # each is the opposite of an ordered comparison
_REDUCERS = {"addf": "sum", "addi": "sum", "maximumf": "amax", "minimumf": "amin", "maxsi": "amax", "minsi": "amin"}
_HEADER = '''"""The problem in plain torch, written by eqsat-tensor. With `wide`, every float is a float64."""

import torch'''
_MAKE = """def make(device, wide=False):
    def real(dtype):
        return torch.float64 if wide else dtype
"""


def write_reference(program: Program, sizes: dict[Atom, int], storage: Embedded) -> str:
    """A file whose `make(device, wide)` gives the program, at these sizes, as a function."""
    writer = _Writer(sizes)
    parameters = [f"x{place}" for place in range(len(program.inputs))]
    writer.names |= {
        argument: name for argument, name in zip(program.inputs, parameters) if argument.op is not INDEX_VALUE
    }
    results = ", ".join(map(writer.value, program.results))
    body = [f"def problem({', '.join(parameters)}):", *indented([*writer.lines, f"return {results}"])]
    make = "\n".join([_MAKE, *indented([*writer.constants, *body, "return problem"]), ""])
    return "\n\n\n".join([_HEADER, *storage.parts(writer.stored), make])


def _dtype(dtype: str) -> str:
    return f"real({torch_type(dtype)})" if dtype in FLOAT_BITS else torch_type(dtype)


def _declined(what: object) -> UnsupportedError:
    return UnsupportedError(f"`{what}` has no plain torch form to check and time kernels against")


class _Writer:
    def __init__(self, sizes: dict[Atom, int]) -> None:
        self.sizes, self.names = sizes, dict[Term, str]()
        self.lines, self.constants = list[str](), list[str]()
        self.stored: list[Term] = []

    def number(self, size: Size) -> int:
        if not ix.leaves(size) <= self.sizes.keys():
            raise _declined("an index that depends on data")
        return int(number(size, self.sizes))

    def shape(self, term: Term) -> str:
        return listed(map(self.number, term.shape))

    def assign(self, text: str) -> str:
        if not text.isidentifier():
            self.lines.append(f"t{len(self.lines)} = {text}")
        return text if text.isidentifier() else f"t{len(self.lines) - 1}"

    def value(self, root: Term) -> str:
        for term in walk([root], lambda term: term not in self.names):
            if term.regions or term.scope.depth or term.kind == "tuple":
                raise _declined(term.scope.kind if term.scope.depth else term.op)
            if term.op is not EMPTY:
                self.names[term] = self.assign(self._op(term))
        return self.names.get(root) or f"torch.zeros({self.shape(root)}, dtype={_dtype(root.dtype)}, device=device)"

    def _constant(self, term: Term) -> str:
        array, name = term.attrs.value.array, f"c{len(self.constants)}"
        if is_dense(term):
            stored = f"WEIGHTS(device)[{len(self.stored)}]"
            self.stored.append(term)
        else:
            bits = f"torch.tensor({list(array.tobytes() or bytes(array.itemsize))}, dtype=torch.uint8)"
            stored = f"{bits}.view({torch_type(term.dtype)})[0]"
        self.constants.append(f"{name} = {stored}.to(device, {_dtype(term.dtype)}).expand({self.shape(term)})")
        return name

    def _op(self, term: Term) -> str:
        op, attrs = term.op, term.attrs
        if op is CONSTANT:
            return self._constant(term)
        if op is STRUCTURED:
            return self._structured(term)
        if op in (PACK, UNPACK):
            return self.value(decompose(term))
        args = [self.value(arg) for arg in term.args]
        if op is ARITH:
            return _arithmetic(term, args)
        if op is TABLE:
            return args[0]
        if op in (CAST, EXPAND, COLLAPSE):
            return f"{args[0]}.reshape({self.shape(term)})"
        if op is EXTRACT_SLICE:
            spans = [map(self.number, (at, at + size * step, step)) for at, size, step in zip(*attrs[:3])]
            return f"{args[0]}[{', '.join(':'.join(map(str, span)) for span in spans)}].reshape({self.shape(term)})"
        if op is PAD and term.args[1].op is CONSTANT and not term.args[1].ndim:
            amounts = [self.number(amount) for pair in [*zip(attrs.low, attrs.high)][::-1] for amount in pair]
            return (
                f'torch.nn.functional.pad({args[0]}, {amounts}, value=float("{float(term.args[1].attrs.value.array)}"))'
            )
        if op is CONCAT:
            return f"torch.cat({listed(args)}, {attrs.axis})"
        raise _declined(op)

    def _over_loops(self, term: Term, operand: int, sizes: list[int]) -> str:
        """An operand with an axis for each loop, of size 1 where it does not vary."""
        maps, arg = term.attrs.maps, term.args[operand]
        name, dims = self.value(arg), maps.dims[operand]
        shape = [size if loop in maps.loops_of(operand) else 1 for loop, size in enumerate(sizes)]
        if maps.is_projection(operand):
            order = sorted(range(len(dims)), key=dims.__getitem__)
            name = name if order == sorted(order) else f"{name}.permute({order})"
            return name if len(dims) in (0, len(sizes)) else f"{name}.reshape({shape})"
        place: Size = 0
        for result, size in zip(maps.maps[operand], arg.shape):
            place = place * self.number(size) + result
        if any(atom.kind != "dim" or factor < 0 for atom, factor in ix.parts_of(place)):
            raise _declined(f"the indexing maps {maps}")
        strides = {atom.parts[0]: factor for atom, factor in ix.parts_of(place)}
        steps = [strides.get(loop, 0) for loop in range(len(sizes))]
        return f"{name}.flatten()[{ix.constant_of(place)}:].as_strided({shape}, {steps})"

    def _lookup(self, op: Term, step: Term[Lookup], table: str, *indices: str) -> str:
        """torch counts a negative index from the end by itself."""
        point, inside = list(indices), []
        for axis, (at, mode) in enumerate(zip(indices, step.attrs.modes)):
            if mode == LENIENT and not known_inside(op, step)[axis]:
                inside.append(f"({at} >= 0) & ({at} < {table}.shape[{axis}])")
                point[axis] = f"{at} % {table}.shape[{axis}]"
        found = self.assign(f"{table}[{', '.join(point)}]")
        return (
            self.assign(f"torch.where({' & '.join(inside)}, {found}, torch.zeros_like({found}))") if inside else found
        )

    def _structured(self, term: Term) -> str:
        maps, body, origin = term.attrs
        sizes, out = [self.number(size) for size in extents(term)], maps.dims[-1]
        if not maps.reductions:
            [root], combiner = body.results, None
        elif body.combiners and body.combiners[0][0] in _REDUCERS:
            [(combiner, root)] = body.combiners
        else:
            raise _declined("a reduction that is not a sum, a maximum or a minimum")
        if len(term.args) == 3 and combiner == "addf" and body.results == trace(body.dtypes, multiply_add).results:
            text = self._product(term, sizes)
        else:
            values: dict[Term, str] = {}
            for step in walk([root]):
                if step.op is LOOKUP:
                    values[step] = self._lookup(term, step, *(values[arg] for arg in step.args))
                elif is_table(step.dtype):
                    values[step] = self.value(term.args[step.attrs.operand])
                elif step.op is ELEMENT:
                    values[step] = self.assign(self._over_loops(term, step.attrs.operand, sizes))
                elif step.op is POSITION:
                    loop = step.attrs.loop
                    shape = [size if axis == loop else 1 for axis, size in enumerate(sizes)]
                    values[step] = (
                        f"(torch.arange({sizes[loop]}, device=device) + {self.number(origin[loop])}).reshape({shape})"
                    )
                else:
                    operands = [values[arg] for arg in step.args]
                    values[step] = self.value(step) if step.op is CONSTANT else self.assign(_arithmetic(step, operands))
            text = f"{values[root]}.expand({sizes})" + (
                f".{_REDUCERS[combiner]}({maps.reductions})" if combiner else ""
            )
            order = [sorted(out).index(loop) for loop in out]
            text += f".permute({order})" * (order != sorted(order)) + f".to({_dtype(term.dtype)})"
        start = term.args[-1]
        first = start.attrs.body.results[0] if start.op is STRUCTURED else start
        neutral = {"addf": 0.0, "maximumf": float("-inf")}.get(combiner or "")
        if combiner is None or (first.op is CONSTANT and (first.attrs.value.array == neutral).all()):
            return text
        return f"torch.{_CALLS[combiner]}({self.value(start)}, {text})"

    def _product(self, term: Term, sizes: list[int]) -> str:
        """`torch.matmul` where the maps allow it, which on a GPU is the vendor's library."""
        maps, letters = term.attrs.maps, string.ascii_letters
        a, b = (f"{self.value(arg)}.to({_dtype(term.dtype)})" for arg in term.args[:2])
        if not maps.projections:
            loops = [sorted(maps.loops_of(side)) for side in (0, 1)]
            a, b = (
                f"{self._over_loops(term, n, sizes)}.reshape({[sizes[x] for x in loops[n]]}).to({_dtype(term.dtype)})"
                for n in (0, 1)
            )
        else:
            loops, out = [list(dims) for dims in maps.dims[:2]], list(maps.dims[-1])
            if len(out) > 1 and len(maps.reductions) == 1:
                wanted = [[*out[:-1], *maps.reductions], [*out[:-2], *maps.reductions, out[-1]]]
                if all(sorted(have) == sorted(want) for have, want in zip(loops, wanted)):
                    orders = [[have.index(loop) for loop in want] for have, want in zip(loops, wanted)]
                    return f"torch.matmul({a}.permute({orders[0]}), {b}.permute({orders[1]}))"
        left, right, result = ("".join(letters[loop] for loop in each) for each in (*loops, maps.dims[-1]))
        return f'torch.einsum("{left},{right}->{result}", {a}, {b})'


def _arithmetic(step: Term, operands: list[str]) -> str:
    name, option = step.attrs
    is_unsigned = step.args[0].dtype == "i1" or step.args[0].dtype in UNSIGNED_BITS
    if name in (_UNSIGNED_CASTS if is_unsigned else _CASTS):
        return f"{operands[0]}.to({_dtype(option)})"
    if name == "fma":
        return f"{operands[0]} * {operands[1]} + {operands[2]}"
    if name in ("cmpf", "cmpi") and option in (
        "eq",
        "ne",
        "une",
        "oeq",
        *(p + r for p in "os" for r in ("lt", "le", "gt", "ge")),
    ):
        return f"torch.{option[-2:]}({', '.join(operands)})"
    if name == "cmpf" and option in _UNORDERED:
        return f"~torch.{_UNORDERED[option]}({', '.join(operands)})"
    if name not in _CALLS:
        raise _declined(f"{name} {option}".strip())
    return f"torch.{_CALLS[name]}({', '.join(operands)})"
