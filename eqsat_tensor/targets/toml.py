"""Target files: reading them with every key checked, and writing them."""

from __future__ import annotations

import difflib
import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import MISSING, fields, replace
from typing import Any, NoReturn, TypeVar

from eqsat_tensor.errors import Location, TargetError
from eqsat_tensor.targets.dots import EXTENSIONS
from eqsat_tensor.targets.kinds import ISAS, VENDORS, Calibration, CpuTarget, GpuTarget, MatrixUnit, Target

VERSION = 1
_MATRIX_DTYPES = ("f16", "bf16", "tf32", "f32", "f64", "i8")
_CHOICES = {"isa": ISAS, "vendor": VENDORS}
_FRACTIONS = ("matrix_efficiency", "vector_efficiency", "dram_efficiency", "l2_kept")
_POWERS_OF_TWO = ("warp_size", "warp_group")
_RANGES = {"overlap": (1.0, 32.0), "threads": (1, 4096)}
_AT_MOST = {"shared_bytes_per_block": "shared_bytes_per_unit", "warp_size": "threads_per_block"}
_T = TypeVar("_T", bound=Target)


def parse_target(text: str, file: str, name: str) -> Target:
    """The target that a file describes; `name` serves if the file gives none."""
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r" \(at line (\d+), column (\d+)\)", str(error))
        at = Location(file)
        if place:
            at = Location(file, int(place[1]), int(place[2]), text.split("\n")[int(place[1]) - 1])
        raise TargetError(f"this is not TOML: {str(error).replace(place[0], '') if place else error}", at) from None
    checker = _Checker(file, text)
    version, kind = table.pop("version", None), table.pop("kind", None)
    if version is None:
        checker.fail("version", "is missing", f"start the file with `version = {VERSION}`")
    if type(version) is not int or version != VERSION:
        checker.fail("version", f"is {version!r}, but this release reads version {VERSION}")
    if kind not in ("cpu", "gpu"):
        checker.fail("kind", "is missing" if kind is None else f"is {kind!r}", 'write `kind = "gpu"` or `kind = "cpu"`')
    cls: type[Target] = CpuTarget if kind == "cpu" else GpuTarget
    values = checker.table(cls, {"name": name, **table})
    for field in fields(cls):
        if field.default is MISSING and field.name not in values:
            checker.fail(field.name, "is missing", "`eqsat-tensor targets h100` prints a whole file to start from")
    return checker.consistent(cls(**values))


def override(base: _T, changes: Mapping[str, object]) -> _T:
    checker = _Checker(None, "", base.calibration if isinstance(base, GpuTarget) else None)
    return checker.consistent(replace(base, **checker.table(type(base), changes)))


def to_toml(target: Target) -> str:
    """A file that reads back as this target."""
    lines, tables = [f"version = {VERSION}", f'kind = "{target.kind}"'], []
    for field in fields(target):
        value = getattr(target, field.name)
        if isinstance(value, Calibration):
            tables += ["", "[calibration]", *(f"{f.name} = {getattr(value, f.name)!r}" for f in fields(value))]
        elif field.name == "matrix":
            for unit in value:
                tables += ["", f"[matrix.{unit.dtype}]", f"tflops = {unit.tflops}", f"shapes = {_value(unit.shapes)}"]
        elif field.name == "sources":
            lines += ["sources = [", *(f"    {_value(source)}," for source in value), "]"]
        else:
            lines.append(f"{field.name} = {_value(value)}")
    return "\n".join([*lines, *tables, ""])


def _value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


class _Checker:
    def __init__(self, file: str | None, text: str, calibration: Calibration | None = None) -> None:
        self.file, self.lines, self.calibration = file, text.split("\n"), calibration or Calibration()

    def fail(self, key: str, problem: str, hint: str | None = None) -> NoReturn:
        raise TargetError(f"the target's key `{key}` {problem}", self._place(key), hint)

    def _place(self, key: str) -> Location | None:
        if self.file is None:
            return None
        section = ""
        for number, line in enumerate(self.lines, 1):
            header, entry = re.match(r"\s*\[([\w.]+)\]", line), re.match(r"\s*([\w.-]+)\s*=", line)
            section = f"{header[1]}." if header else section
            if (header and header[1] == key) or (entry and section + entry[1] == key):
                return Location(self.file, number, len(line) - len(line.lstrip()) + 1, line)
        return Location(self.file)

    def consistent(self, target: _T) -> _T:
        if isinstance(target, GpuTarget):
            for small, large in _AT_MOST.items():
                if getattr(target, small) > getattr(target, large):
                    self.fail(small, f"is {getattr(target, small)}, more than `{large}`, {getattr(target, large)}")
        return target

    def table(self, cls: Any, given: object, prefix: str = "") -> dict[str, Any]:
        if not isinstance(given, Mapping):
            self.fail(prefix.rstrip("."), f"must be a table, but is {given!r}")
        types = {field.name: str(field.type) for field in fields(cls)}
        for key in given:
            if key not in types:
                close = difflib.get_close_matches(str(key), types, 1)
                hint = f"did you mean `{close[0]}`?" if close else f"the keys are {', '.join(types)}"
                self.fail(f"{prefix}{key}", "is unknown", hint)
        return {key: self._entry(prefix + key, types[key], value) for key, value in given.items()}

    def _entry(self, key: str, declared: str, value: Any) -> object:
        leaf = key.rpartition(".")[2]
        if declared in ("int", "float"):
            return self._number(key, leaf, declared == "int", value)
        if declared == "bool" and not isinstance(value, bool):
            self.fail(key, f"must be true or false, but is {value!r}")
        if declared == "str" and not isinstance(value, str):
            self.fail(key, f"must be a string, but is {value!r}")
        if leaf in _CHOICES and value not in _CHOICES[leaf]:
            self.fail(key, f"must be one of {', '.join(_CHOICES[leaf])}, but is {value!r}")
        if leaf in ("sources", "extensions"):
            if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
                self.fail(key, f"must be a list of strings, but is {value!r}")
            for unknown in (item for item in value if leaf == "extensions" and item not in EXTENSIONS):
                self.fail(key, f"may list only {', '.join(EXTENSIONS)}, but has {unknown!r}")
            return tuple(value)
        if leaf == "shapes":
            listed = isinstance(value, list | tuple) and value
            if not listed or not all(isinstance(shape, list | tuple) and len(shape) == 3 for shape in value):
                self.fail(key, f"must be a list of [M, N, K] triples, but is {value!r}")
            return tuple(tuple(self._number(key, leaf, True, size) for size in shape) for shape in value)
        if leaf == "calibration" and not isinstance(value, Calibration):
            return replace(self.calibration, **self.table(Calibration, value, "calibration."))
        if leaf == "matrix" and not (isinstance(value, tuple) and all(isinstance(u, MatrixUnit) for u in value)):
            if not isinstance(value, Mapping):
                self.fail(key, "must be a table with an entry for each operand type", "as in [matrix.f16]")
            return tuple(self._matrix_unit(dtype, entry) for dtype, entry in value.items())
        return value

    def _number(self, key: str, leaf: str, whole: bool, value: Any) -> int | float:
        if isinstance(value, bool) or not isinstance(value, int if whole else int | float) or not value > 0:
            self.fail(key, f"must be a positive {'integer' if whole else 'number'}, but is {value!r}")
        low, high = _RANGES.get(leaf, (1e-6, 1.0 if leaf in _FRACTIONS else 1e12))
        if not low <= value <= high:
            self.fail(key, f"must lie between {low:g} and {high:g}, but is {value!r}")
        if leaf in _POWERS_OF_TWO and int(value).bit_count() != 1:
            self.fail(key, f"must be a power of two, but is {value!r}")
        return int(value) if whole else float(value)

    def _matrix_unit(self, dtype: str, entry: object) -> MatrixUnit:
        if dtype not in _MATRIX_DTYPES:
            self.fail(f"matrix.{dtype}", "is unknown", f"the operand types are {', '.join(_MATRIX_DTYPES)}")
        values = self.table(MatrixUnit, entry, f"matrix.{dtype}.")
        for key in ("tflops", "shapes"):
            if key not in values:
                self.fail(f"matrix.{dtype}.{key}", "is missing")
        return MatrixUnit(dtype, values["tflops"], values["shapes"])
