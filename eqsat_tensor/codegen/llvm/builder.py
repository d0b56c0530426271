"""Writing LLVM IR as text: values, instructions, structured control flow and outlined functions."""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from eqsat_tensor.runtime.support import FIRST_MESSAGE

FLOATS = ("half", "float", "double")
_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "ptr": 64}
LOCAL = re.compile(r"%v\d+|\bb\d+\b")
DEFINED = re.compile(r"^(%v\d+) =", re.MULTILINE)
CUT = "; the function may be cut here"
_METADATA = """!0 = !{!"branch_weights", i32 100000, i32 1}
!1 = distinct !{!1, !2}
!2 = !{!"llvm.loop.unroll.count", i32 4}
!3 = distinct !{}
!4 = distinct !{!4, !5}
!5 = !{!"llvm.loop.parallel_accesses", !3}"""

# Instructions, with nested lists where more may be added later.
Lines: TypeAlias = list[Any]


def type_text(element: str, width: int) -> str:
    return element if width == 1 else f"<{width} x {element}>"


def bits_of(element: str) -> int:
    return _BITS.get(element) or int(element[1:])


class Register(NamedTuple):
    """A scalar if `width` is 1, else a vector. `number` is set for a constant with equal lanes."""

    element: str
    width: int
    text: str
    number: float | None = None

    @property
    def type(self) -> str:
        return type_text(self.element, self.width)

    @property
    def suffix(self) -> str:
        """The type as the names of intrinsics spell it."""
        scalar = f"f{_BITS[self.element]}" if self.element in FLOATS else self.element.replace("bfloat", "bf16")
        return scalar if self.width == 1 else f"v{self.width}{scalar}"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def constant(element: str, number: float, width: int = 1) -> Register:
    if element in FLOATS:
        if element == "float":
            number = struct.unpack("f", struct.pack("f", number))[0]
        text = f"0x{struct.unpack('Q', struct.pack('d', number))[0]:016X}"
    else:
        half = 1 << bits_of(element) - 1
        text = str(bool(number)).lower() if element == "i1" else str((int(number) + half) % (2 * half) - half)
    return Register(element, width, text if width == 1 else f"splat ({element} {text})", number)


def constants(items: Sequence[Register]) -> Register:
    """A vector of scalar constants."""
    return items[0] if len(items) == 1 else Register(items[0].element, len(items), f"<{', '.join(map(str, items))}>")


def i64(number: int) -> Register:
    return constant("i64", number)


def pointer(text: str) -> Register:
    return Register("ptr", 1, text)


def poison(element: str, width: int) -> Register:
    return Register(element, width, "poison")


def flatten_lines(lines: Lines) -> Iterator[str]:
    for line in lines:
        if isinstance(line, str):
            yield line
        else:
            yield from flatten_lines(line)


class LlvmFunction:
    """One function in the making. `failures` maps each status that it can return early to a label.

    `allocations` define its stack memory, by name. So do the `transient` ones, whose use no cut interrupts.
    """

    def __init__(self) -> None:
        self.allocations: dict[str, str] = {}
        self.transient: dict[str, str] = {}
        self.lines: Lines = []
        self.label = "entry"
        self.failures: dict[int, str] = {}

    def body(self) -> str:
        exits = (f"{label}:\nret i32 {status}" for status, label in self.failures.items())
        lines = (line for line in flatten_lines(self.lines) if line != CUT)
        return "\n".join([*self.allocations.values(), *self.transient.values(), *lines, *exits])


class Builder:
    """Names are unique in the module, so an outlined function finds what it captures by the names that it uses.

    `epoch` changes at every store: while it stands, a load gives the same value whenever it is made. `known` caches
    values that dominate the current point; each loop body and branch has its own.
    """

    def __init__(self, isa: str) -> None:
        self.isa = isa
        self.extensions: set[str] = set()  # of the instruction set, that have been used
        self.function = LlvmFunction()
        self.epoch = 0
        self.known: dict[Any, Register] = {}
        self.messages: dict[str, int] = {}
        self._numbers = itertools.count()
        self.types: dict[str, str] = {}
        self._declarations: dict[str, str] = {}
        self._globals: dict[str, str] = {}
        self._outlined: dict[str, str] = {}
        self._is_independent = False
        self._shared: dict[str, Register] = {}  # a value of each one's type
        self._definitions: list[str] = []

    def name(self, element: str, width: int = 1) -> Register:
        value = Register(element, width, f"%v{next(self._numbers)}")
        self.types[value.text] = value.type
        return value

    def statement(self, text: str) -> None:
        self.function.lines.append(text)

    def emit(self, element: str, width: int, text: str) -> Register:
        value = self.name(element, width)
        self.function.lines.append(f"{value.text} = {text}")
        return value

    def binary(self, op: str, a: Register, b: Register | float) -> Register:
        right = b if isinstance(b, Register) else constant(a.element, b, a.width)
        return self.emit(a.element, a.width, f"{op} {a}, {right.text}")

    def compare(self, predicate: str, a: Register, b: Register | float) -> Register:
        right = b if isinstance(b, Register) else constant(a.element, b, a.width)
        return self.emit("i1", a.width, f"{'fcmp' if a.element in FLOATS else 'icmp'} {predicate} {a}, {right.text}")

    def select(self, condition: Register, a: Register, b: Register) -> Register:
        if condition.number is not None:
            return a if condition.number else b
        return self.emit(a.element, a.width, f"select {condition}, {a}, {b}")

    def cast(self, op: str, value: Register, element: str) -> Register:
        if value.element == element:
            return value
        return self.emit(element, value.width, f"{op} {value} to {type_text(element, value.width)}")

    def reinterpret(self, value: Register, element: str) -> Register:
        """The same bits, in lanes of another size."""
        width = value.width * bits_of(value.element) // bits_of(element)
        return (
            value
            if value.element == element
            else self.emit(element, width, f"bitcast {value} to {type_text(element, width)}")
        )

    def call(self, element: str, name: str, *arguments: Register | str, width: int = 1) -> Register:
        """Calls an external function, declaring it. An argument given as text is `type attributes value`."""
        types = ", ".join(item.type if isinstance(item, Register) else item.split()[0] for item in arguments)
        self._declarations.setdefault(name, f"declare {type_text(element, width)} @{name}({types})")
        return self._call(element, width, name, arguments)

    def _call(self, element: str, width: int, name: str, arguments: Sequence[Register | str]) -> Register:
        text = f"call {type_text(element, width)} @{name}({', '.join(map(str, arguments))})"
        if element != "void":
            return self.emit(element, width, text)
        self.statement(text)
        return poison(element, 1)

    def intrinsic(self, name: str, first: Register, *others: Register) -> Register:
        return self.call(first.element, f"llvm.{name}.{first.suffix}", first, *others, width=first.width)

    def is_whole_avx512(self, x: Register) -> bool:
        return self.isa == "avx512" and (x.element, x.width) == ("float", 16)

    def avx512(self, name: str, x: Register, y: Register, *immediates: str) -> Register:
        """An instruction on two whole registers of floats, with no mask and the usual rounding."""
        operands: tuple[Register | str, ...] = x, y, *immediates, poison(x.element, x.width), "i16 -1", "i32 4"
        return self.call(x.element, f"llvm.x86.avx512.mask.{name}.ps.512", *operands, width=x.width)

    def multiply_add(self, x: Register, factor: Register, addend: Register) -> Register:
        """Rounded once if the processor can. `llvm.fmuladd` would let LLVM choose, and not alike in every place."""
        if self.isa != "sse":
            return self.intrinsic("fma", x, factor, addend)
        return self.binary("fadd", self.binary("fmul", x, factor), addend)

    def lane(self, vector: Register, lane: int) -> Register:
        if vector.number is not None:
            return constant(vector.element, vector.number)
        return vector if vector.width == 1 else self.emit(vector.element, 1, f"extractelement {vector}, i32 {lane}")

    def assemble(self, scalars: Sequence[Register], width: int) -> Register:
        if width == 1:
            return scalars[0]
        vector = poison(scalars[0].element, width)
        for lane, scalar in enumerate(scalars):
            vector = self.emit(vector.element, width, f"insertelement {vector}, {scalar}, i32 {lane}")
        return vector

    def shuffle(self, a: Register, b: Register | None, lanes: Sequence[int]) -> Register:
        """A negative lane is left undefined."""
        mask = ", ".join(f"i32 {lane}" if lane >= 0 else "i32 poison" for lane in lanes)
        second = b or poison(a.element, a.width)
        return self.emit(a.element, len(lanes), f"shufflevector {a}, {second}, <{len(lanes)} x i32> <{mask}>")

    def splat(self, scalar: Register, width: int) -> Register:
        if scalar.number is not None:
            return constant(scalar.element, scalar.number, width)
        return scalar if width == 1 else self.shuffle(self.assemble([scalar], width), None, [0] * width)

    def offset(self, base: Register, element: str, count: Register | int) -> Register:
        amount = i64(count) if isinstance(count, int) else count
        return base if amount.number == 0 else self.emit("ptr", 1, f"getelementptr {element}, {base}, {amount}")

    def load(self, element: str, address: Register, width: int = 1) -> Register:
        return self.emit(element, width, f"load {type_text(element, width)}, {self._access(address, element)}")

    def store(self, value: Register, address: Register) -> None:
        self.statement(f"store {value}, {self._access(address, value.element)}")
        self.epoch += 1

    def _access(self, address: Register, element: str) -> str:
        return f"{address}, align {bits_of(element) // 8}" + ", !llvm.access.group !3" * self._is_independent

    @contextmanager
    def independent(self) -> Iterator[None]:
        """For a loop none of whose steps touches what another writes. LLVM would test that at run time, and its test
        fails for rows that are read in falling order."""
        self._is_independent = True
        yield
        self._is_independent = False

    def copy_bytes(self, target: Register, source: Register, count: Register) -> None:
        self.call("void", "llvm.memcpy.p0.p0.i64", target, source, count, constant("i1", 0))
        self.epoch += 1

    def stack(self, type_: str, is_transient: bool = False) -> Register:
        value = self.name("ptr")
        allocations = self.function.transient if is_transient else self.function.allocations
        allocations[value.text] = f"{value.text} = alloca {type_}"
        return value

    def data(self, initializer: str) -> Register:
        """The address of constant data, given as `type value`."""
        return pointer(self._globals.setdefault(initializer, f"@data{len(self._globals)}"))

    def cut(self) -> None:
        """Marks a point outside every loop and branch, at which a long function may be split."""
        self.statement(CUT)

    def mark(self) -> Lines:
        """The current point, to come back to with `at`."""
        lines: Lines = []
        self.function.lines.append(lines)
        return lines

    @contextmanager
    def at(self, mark: Lines) -> Iterator[None]:
        """Adds straight-line code at an earlier point."""
        saved = self.function.lines, self.known
        self.function.lines, self.known = mark, {}
        yield
        self.function.lines, self.known = saved

    def interleave(self, chains: Sequence[Lines]) -> None:
        """Adds independent pieces of straight-line code, one instruction of each in turn."""
        self.function.lines += [line for lines in itertools.zip_longest(*chains) for line in lines if line]

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        self.statement(f"{label}:")
        self.function.label = label

    def require(self, condition: Register, status: int | str) -> None:
        """Returns from the function unless the condition holds. Text is a message about undefined behaviour."""
        if condition.number:
            return
        if isinstance(status, str):
            status = self.messages.setdefault(status, FIRST_MESSAGE + len(self.messages))
        if status not in self.function.failures:
            self.function.failures[status] = self.label()
        fine = self.label()
        self.statement(f"br {condition}, label %{fine}, label %{self.function.failures[status]}, !prof !0")
        self.start(fine)

    def leave(self, value: Register) -> None:
        self.statement(f"ret {value}")
        self.start(self.label())

    def forward(self, status: Register) -> None:
        """Returns a callee's status unless it is zero."""
        self.branch(self.compare("ne", status, 0), lambda: self.leave(status))

    def _nested(self, label: str, body: Callable[[], Sequence[Register] | None]) -> list[Register]:
        outer, self.known = self.known, dict(self.known)
        self.start(label)
        results = list(body() or ())
        self.known = outer
        return results

    def _merge(
        self, first: Sequence[Register], first_label: str, second: Sequence[Register], second_label: str
    ) -> list[Register]:
        return [
            self.emit(a.element, a.width, f"phi {a.type} [{a.text}, %{first_label}], [{b.text}, %{second_label}]")
            for a, b in zip(first, second, strict=True)
        ]

    def branch(
        self,
        condition: Register,
        then: Callable[[], Sequence[Register] | None],
        otherwise: Callable[[], Sequence[Register] | None] = lambda: None,
    ) -> list[Register]:
        yes, no, after = self.label(), self.label(), self.label()
        self.statement(f"br {condition}, label %{yes}, label %{no}")
        first, first_label = self._nested(yes, then), self.function.label
        self.statement(f"br label %{after}")
        second, second_label = self._nested(no, otherwise), self.function.label
        self.statement(f"br label %{after}")
        self.start(after)
        return self._merge(first, first_label, second, second_label)

    def loop(
        self,
        start: Register,
        stop: Register,
        step: Register,
        initial: Sequence[Register],
        body: Callable[[Register, list[Register]], Sequence[Register] | None],
        unroll: bool = False,
    ) -> list[Register]:
        """`body(counter, carried)` gives the next carried values."""
        head, after, before = self.label(), self.label(), self.function.label
        self.statement(f"br {self.compare('slt', start, stop)}, label %{head}, label %{after}")
        names = [self.name(value.element, value.width) for value in (start, *initial)]
        phis: Lines = []

        def iterate() -> Sequence[Register] | None:
            self.function.lines.append(phis)
            return body(names[0], names[1:])

        results, last = self._nested(head, iterate), self.function.label
        following = self.binary("add nsw", names[0], step)
        again = self.compare("slt", following, stop)
        hints = ", !llvm.loop !4" if self._is_independent else ", !llvm.loop !1" * unroll
        self.statement(f"br {again}, label %{head}, label %{after}{hints}")
        for name, first, later in zip(names, (start, *initial), (following, *results), strict=True):
            phis.append(f"{name.text} = phi {name.type} [{first.text}, %{before}], [{later.text}, %{last}]")
        self.start(after)
        return self._merge(initial, before, results, last)

    def outline(self, parameters: str, body: Callable[[], None]) -> tuple[Register, tuple[str, ...]]:
        """`body` as a function `i32 (ptr captured, parameters...)`, and the names to pass it in a `record`."""
        outer = self.function, self.known
        self.function, self.known = LlvmFunction(), {}
        body()
        self.statement("ret i32 0")
        text = self.function.body()
        self.function, self.known = outer
        defined = set(DEFINED.findall(text))
        captured = [name for name in dict.fromkeys(LOCAL.findall(text)) if name[0] == "%" and name not in defined]
        record, loads = self._record_type(captured), []
        for number, name in enumerate(captured):
            loads.append(f"%field{number} = getelementptr {record}, ptr %captured, i32 0, i32 {number}")
            loads.append(f"{name} = load {self.types[name]}, ptr %field{number}")
        renamed: dict[str, str] = {}
        text = LOCAL.sub(
            lambda found: renamed.setdefault(found[0], f"{found[0].rstrip('0123456789')}{len(renamed)}"),
            "\n".join([*loads, text]),
        )
        if text not in self._outlined:
            self._outlined[text] = f"@loop{len(self._outlined)}"
            self.define(f"internal i32 {self._outlined[text]}(ptr %captured, {parameters})", text)
        return pointer(self._outlined[text]), tuple(captured)

    def call_shared(self, name: str, body: Callable[..., Register | None], *arguments: Register) -> Register:
        """Calls a small function that `body` writes on first use, which compiles much faster than copies of it. One
        that gives a value is inlined by LLVM, so its branches may stand where only straight-line code can be added."""
        if name not in self._shared:
            outer, self.function, self.known = (self.function, self.known), LlvmFunction(), {}
            parameters = [self.name(each.element, each.width) for each in arguments]
            result = body(*parameters)
            self.statement(f"ret {result or 'void'}")
            like = self._shared[name] = result or poison("void", 1)
            heading = f"internal {like.type} @{name}({', '.join(map(str, parameters))})"
            self.define(heading, self.function.body(), is_inlined=result is not None)
            self.function, self.known = outer
        return self._call(self._shared[name].element, self._shared[name].width, name, arguments)

    def _record_type(self, names: Sequence[str]) -> str:
        return "{" + ", ".join(self.types[name] for name in names) + "}"

    def record(self, names: Sequence[str]) -> Register:
        record = self._record_type(names)
        block = self.stack(record, is_transient=True)
        for number, name in enumerate(names):
            field = self.emit("ptr", 1, f"getelementptr {record}, {block}, i32 0, i32 {number}")
            self.statement(f"store {self.types[name]} {name}, {field}")
        return block

    def define(self, heading: str, body: str, is_inlined: bool = False) -> None:
        indented = "\n".join(line if line.endswith(":") else f"  {line}" for line in body.split("\n"))
        self._definitions.append(
            f"define {heading} {'alwaysinline' if is_inlined else 'noinline'} #0 {{\nentry:\n{indented}\n}}"
        )

    def module(self, attributes: str) -> str:
        data = (f"{name} = private unnamed_addr constant {value}, align 64" for value, name in self._globals.items())
        footer = f"attributes #0 = {{ nounwind {attributes} }}\n{_METADATA}"
        parts = ["\n".join(data), *self._definitions, "\n".join(self._declarations.values()), footer]
        return "\n\n".join(filter(None, parts)) + "\n"
