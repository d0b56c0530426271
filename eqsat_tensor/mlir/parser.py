"""Reading ops, in custom or in generic form."""

from __future__ import annotations

import math

from eqsat_tensor.mlir import limits
from eqsat_tensor.mlir.dialects import SYNTAX, current_name, has_tail, is_settled
from eqsat_tensor.mlir.modernize import adopt_generic, modernize
from eqsat_tensor.mlir.region_parser import LABEL, RESULT, RegionParser
from eqsat_tensor.mlir.scanner import WORD, Invalid, PastLimit, Unreadable, integer_value, watch
from eqsat_tensor.mlir.tree import BasicBlock, Operation, Region, Value

_DEFAULTS = {"fastmath": "#arith.fastmath<none>", "overflowFlags": "#arith.overflow<none>"}


class Parser(RegionParser):
    def __init__(self, text: str, deadline: float = math.inf) -> None:
        super().__init__(text)
        self.deadline = deadline

    def begin_function(self) -> None:
        super().begin_function()
        self._operations = 0
        self.has_custom = self.has_generic = False  # of the ops that have both forms

    def terminator(self, name: str) -> Operation:
        inner = [[BasicBlock()]] if name == "scf.forall.in_parallel" else []
        return Operation(name, regions=inner, segments=(0,) * len(SYNTAX[name].operands), start=self.previous - 1)

    def operation(self, unordered: bool = False) -> list[Operation]:
        first = self.position
        names = []
        if self.at("%"):
            names = self.separated(lambda: self.match(RESULT) or self.expected("a name such as %0"))
            self.expect("=")
        start = self.position
        self._operations += 1
        watch(self.deadline, start)
        if self._operations > limits.FUNCTION_OPERATIONS:
            raise PastLimit(start, f"this function has more than the limit of {limits.FUNCTION_OPERATIONS} ops")
        counts = [integer_value(name[2] or "1", first) for name in names]
        if sum(counts) > limits.RESULTS:
            raise PastLimit(first, f"this op has more than the limit of {limits.RESULTS} results")
        op = self._generic() if self.at('"') else self._custom()
        op.start, op.location, op.end = start, self.location(), self.previous
        for key, default in _DEFAULTS.items():
            if key in op.attributes and op.segments is not None and getattr(op.attributes[key], "text", "") == default:
                del op.attributes[key]
        ops = modernize(op, self)
        op = ops[-1]
        if names and (sum(counts) != len(op.results) or 0 in counts):
            raise Invalid(first, f"'{op.name}' has {len(op.results)} results here, but {sum(counts)} are named")
        at = 0
        for name, count in zip(names, counts):
            op.results[at : at + count] = self._define(name[1], op.results[at : at + count], name.start(), unordered)
            at += count
        return ops

    def _custom(self) -> Operation:
        start, written = self.position, self.take(WORD, "an op")
        name = written
        if name not in SYNTAX:
            name = current_name(written)
            self.outdated |= name != written and written not in ("return", "call", "call_indirect", "module")
        syntax = SYNTAX.get(name)
        if written == "constant" and self.at("@"):
            name, syntax = "func.constant", None
        if syntax is None:
            if "." not in name and name not in ("yield", "unrealized_conversion_cast"):
                raise Invalid(start, f"expected an op, but found '{name}'", "an op's name starts with its dialect")
            raise Unreadable(start, f"the custom syntax of '{name}' is not known")
        try:
            op = syntax.parse(self, name)
            if has_tail(name, self):
                self.expected("the op to end")
        except Invalid as failure:
            if isinstance(failure, PastLimit) or is_settled(name, failure, self):
                raise
            raise Unreadable(start, f"this spelling of '{name}' is not known ({failure.message})") from None
        syntax.complete(op)
        self.has_custom = True
        return op

    def _generic(self) -> Operation:
        start = self.position
        op = Operation(self.string())
        if not op.name:
            raise Invalid(start, "an op needs a name")
        uses = self.listed("(", self.use)
        if self.at("["):
            op.successors = tuple(label[1:] for label in self.listed("[", lambda: self.take(LABEL, "a block")))
        if self.accept("<"):
            if not self.at("{"):
                raise Unreadable(start, f"the properties of '{op.name}' are not a dictionary")
            op.attributes = self.dictionary()
            op.properties = tuple(op.attributes)
            self.expect(">")
        if self.at("("):
            op.regions = self._generic_regions(op.name)
        op.attributes.update(self.optional_dictionary())
        self.expect(":")
        signature = self.function_type()
        op.operands = self.resolve_all(uses, signature.inputs, start)
        op.results = list(map(Value, signature.results))
        self.adopt(op)
        self.has_generic |= op.segments is not None
        return op

    def adopt(self, op: Operation) -> None:
        adopt_generic(op, self)

    def _generic_regions(self, name: str) -> list[Region]:
        self.expect("(")
        outer = self._values
        if name.endswith((".func", ".module")) or name == "func":
            self._values = {}
        regions = [self.region(unordered=name not in SYNTAX)]
        while self.accept(","):
            regions.append(self.region(unordered=name not in SYNTAX))
        self._values = outer
        self.expect(")")
        return regions
