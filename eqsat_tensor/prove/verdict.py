"""The answer to `prove` and `check`."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eqsat_tensor.ir.values import Array
    from eqsat_tensor.prove.trials import Counterexample

PROVED, REFUTED, UNKNOWN = "proved", "refuted", "unknown"
_LARGEST_LISTED = 4096


@dataclass(frozen=True)
class Verdict:
    """`verdict` is proved, refuted or unknown. `bounded` means that the claim is about fixed tensor sizes only.

    `scope` says what a proof covers, `reason` what stood in its way, and `tested` what the interpreter tried instead.
    """

    name: str
    verdict: str
    bounded: bool = False
    scope: str = ""
    reason: str = ""
    tested: str = ""
    counterexample: Counterexample | None = None
    sides: tuple[str, str] = ("the left side", "the right side")
    variants: str = ""  # for a rule that also runs at other ranks and types: what the proof leaves open

    @property
    def proved(self) -> bool:
        return self.verdict == PROVED

    def __bool__(self) -> bool:
        return self.proved

    def __str__(self) -> str:
        return self.explain()

    def __repr__(self) -> str:
        return f"<{self.name}: {self.verdict}>"

    def explain(self) -> str:
        if self.proved:
            return f"{self.name}: proved {self.scope}" + f" ({self.variants})" * bool(self.variants)
        details = [self.reason, self.tested, self.counterexample and self.counterexample.describe(self.sides)]
        return f"{self.name}: {self.verdict}\n" + textwrap.indent("\n".join(filter(None, details)), "  ")  # type: ignore[arg-type]

    def to_json(self) -> dict[str, Any]:
        from eqsat_tensor.ir.values import Array

        found: dict[str, Any] = {"name": self.name, "verdict": self.verdict, "bounded": self.bounded}
        found |= {key: value for key in ("scope", "reason", "tested") if (value := getattr(self, key))}
        if (example := self.counterexample) is not None:
            found["counterexample"] = {
                "sizes": example.sizes,
                "inputs": {name: _listed(Array(array)) for name, array in example.inputs.items()},
                "left": list(map(_listed, example.left)),
                "right": list(map(_listed, example.right)),
                "difference": example.summary(self.sides),
            }
        return found


def _listed(value: Array) -> dict[str, Any]:
    """Row-major. JSON has no infinities or NaN, so those are text; an undefined element is null."""
    found: dict[str, Any] = {"dtype": str(value.data.dtype), "shape": list(value.data.shape)}
    if value.data.size <= _LARGEST_LISTED:
        items = value.data.ravel().tolist() if value.data.dtype.kind in "biu" else list(map(float, value.data.ravel()))
        plain = [item if item - item == 0 else str(item) for item in items]
        found["data"] = [None if hidden else item for item, hidden in zip(plain, value.undefined.ravel())]
    return found
