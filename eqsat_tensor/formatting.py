"""Text and numbers as tables, plots and pages show them."""

from __future__ import annotations

import math


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def percent(regret: float | None) -> str:
    if regret is None or regret == math.inf:
        return "-"
    return f"{100 * regret:,.0f}%" if regret >= 1 else f"{100 * regret:.1f}%"
