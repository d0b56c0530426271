"""Affine maps, read and written."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsat_tensor.mlir import limits
from eqsat_tensor.mlir.scanner import WORD, Invalid, PastLimit, Scanner
from eqsat_tensor.mlir.tree import AffineExpr, AffineMap

_DIVISIONS = ("floordiv", "ceildiv", "mod")


class ExpressionParser:
    """Reads one expression; `variable` reads a name and says which dimension or symbol it is."""

    def __init__(self, scanner: Scanner, variable: Callable[[], str]) -> None:
        self.scanner, self.variable = scanner, variable
        self.operators = 0

    def expression(self) -> AffineExpr:
        self.operators = 0
        return self._sum()

    def _combine(self, operator: str, left: AffineExpr, right: AffineExpr) -> AffineExpr:
        self.operators += 1
        if self.operators > limits.AFFINE_OPERATORS:
            message = f"this affine expression has more than the limit of {limits.AFFINE_OPERATORS} operators"
            raise PastLimit(self.scanner.position, message)
        return (operator, left, right)

    def _negate(self, term: AffineExpr) -> AffineExpr:
        return -term if isinstance(term, int) else self._combine("*", term, -1)

    def _sum(self) -> AffineExpr:
        total = self._product()
        while True:
            if self.scanner.accept("+"):
                total = self._combine("+", total, self._product())
            elif self.scanner.accept("-"):
                total = self._combine("+", total, self._negate(self._product()))
            else:
                return total

    def _product(self) -> AffineExpr:
        scanner, product = self.scanner, self._factor()
        while (operator := "*" if scanner.at("*") else scanner.peek_word()) in ("*", *_DIVISIONS):
            start = scanner.position
            scanner.expect(operator)
            right = self._factor()
            if _has_dimension(right) and (operator != "*" or _has_dimension(product)):
                raise Invalid(start, f"this '{operator}' is not affine: it needs a constant or a symbol on its right")
            product = self._combine(operator, product, right)
        return product

    def _factor(self) -> AffineExpr:
        scanner = self.scanner
        if scanner.at(tuple("0123456789")):
            return scanner.integer()
        if not scanner.at(("(", "-")):
            return self.variable()
        scanner.descend()
        if scanner.accept("-"):
            inner = self._negate(self._factor())
        else:
            scanner.expect("(")
            inner = self._sum()
            scanner.expect(")")
        scanner.depth -= 1
        return inner


def _has_dimension(expression: AffineExpr) -> bool:
    if isinstance(expression, tuple):
        return _has_dimension(expression[1]) or _has_dimension(expression[2])
    return isinstance(expression, str) and expression[0] == "d"


def parse_map(scanner: Scanner) -> AffineMap:
    """`(i, j)[n] -> (i + n, j)`."""
    names: dict[str, str] = {}

    def declare(opener: str, letter: str) -> int:
        start, before = scanner.position, len(names)
        declared = scanner.listed(opener, lambda: scanner.take(WORD, "a name"))
        names.update((name, f"{letter}{number}") for number, name in enumerate(declared))
        if len(names) != before + len(declared):
            raise Invalid(start, "this affine map declares a name twice")
        return len(declared)

    def variable() -> str:
        start, name = scanner.position, scanner.take(WORD, "an affine expression")
        if name not in names:
            raise Invalid(start, f"'{name}' is not a dimension or symbol of this affine map")
        return names[name]

    dims = declare("(", "d")
    symbols = declare("[", "s") if scanner.at("[") else 0
    scanner.expect("->")
    return AffineMap(dims, symbols, tuple(scanner.listed("(", ExpressionParser(scanner, variable).expression)))


def expression_text(expression: AffineExpr, name: Callable[[str], str] = str, tight: bool = False) -> str:
    """`tight` asks for parentheses around anything but a name or a number."""
    if not isinstance(expression, tuple):
        return name(expression) if isinstance(expression, str) else str(expression)
    operator, left, right = expression
    if operator == "*" and right == -1:
        text = f"-{expression_text(left, name, True)}"
    elif operator != "+":
        text = f"{expression_text(left, name, True)} {operator} {expression_text(right, name, True)}"
    else:
        if isinstance(right, int) and right < 0:
            operator, right = "-", -right
        elif isinstance(right, tuple) and right[0] == "*" and isinstance(right[2], int) and right[2] < 0:
            operator, right = "-", right[1] if right[2] == -1 else ("*", right[1], -right[2])
        is_sum = isinstance(right, tuple) and right[0] == "+"
        text = f"{expression_text(left, name)} {operator} {expression_text(right, name, is_sum)}"
    return f"({text})" if tight else text


def map_text(affine_map: AffineMap) -> str:
    dims = ", ".join(f"d{number}" for number in range(affine_map.dims))
    symbols = ", ".join(f"s{number}" for number in range(affine_map.symbols))
    results = ", ".join(map(expression_text, affine_map.results))
    return f"affine_map<({dims}){f'[{symbols}]' if symbols else ''} -> ({results})>"


def projection(dims: int, kept: Sequence[int]) -> AffineMap:
    return AffineMap(dims, 0, tuple(f"d{dim}" for dim in kept))
