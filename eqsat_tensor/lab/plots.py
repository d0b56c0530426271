"""An experiment's three plots."""

from __future__ import annotations

import itertools
import math
import statistics
from typing import TYPE_CHECKING, Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from eqsat_tensor.formatting import percent, printable
from eqsat_tensor.lab.cells import MEASURED, REFERENCE

if TYPE_CHECKING:
    from eqsat_tensor.lab.comparison import Comparison

_COLORS = [f"C{number}" for number in range(10)]
_MARKERS = "os^Dv<>PX*"
_MOST_LABELS = 26


def figures(comparison: Comparison) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if comparison.regrets():
        found |= {"cost-time": cost_against_time(comparison), "regret": regret_by_model(comparison)}
    if any("growth" in row for row in comparison.rows):
        found["growth"] = growth_by_round(comparison)
    return found


def _label(*names: str) -> str:
    text = printable(" / ".join(name for name in names if name))
    return (text if len(text) < 50 else text[:47] + "...").replace("$", r"\$")


def _axes(title: str, x: str, y: str, height: float = 4.5) -> tuple[Any, Any]:
    figure = Figure(figsize=(8.5, height), layout="constrained")
    axes = figure.subplots()
    axes.set(title=title, xlabel=x, ylabel=y, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def _legend(figure: Any, handles: list[tuple[Any, str]]) -> None:
    if len(handles) <= _MOST_LABELS:
        figure.legend(*zip(*handles), loc="outside right upper", frameon=False, fontsize=8)


def _regret_scale(axis: Any, set_scale: Any, set_limits: Any, regrets: list[float]) -> None:
    """Linear up to 1%, logarithmic above, so that a regret of zero shows."""
    set_scale("symlog", linthresh=0.01, linscale=0.5)
    set_limits(-0.001, 2 * max([0.05, *regrets]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:,.0f}%"))


def _mean_regret(regrets: list[float]) -> float:
    """The geometric mean of the ratios to the best, less 1."""
    return math.expm1(statistics.fmean(map(math.log1p, regrets)))


def cost_against_time(comparison: Comparison) -> Any:
    figure, axes = _axes("Cost against time", "seconds to extract", "cost above the best pick, by the full model")
    rows = [row for row in comparison.rows if row["regrets"].get(REFERENCE) is not None]
    colors = dict(zip(dict.fromkeys(row["extractor"] for row in rows), itertools.cycle(_COLORS)))
    markers = dict(zip(dict.fromkeys(row["cost_model"] for row in rows), itertools.cycle(_MARKERS)))
    for row in rows:
        point = max(row["extract_seconds"], 1e-5), row["regrets"][REFERENCE]
        axes.plot(*point, markers[row["cost_model"]], color=colors[row["extractor"]], alpha=0.65)
    handles = [(axes.plot([], [], linewidth=6, color=color)[0], _label(name)) for name, color in colors.items()]
    handles += [(axes.plot([], [], marker, color="gray")[0], _label(name)) for name, marker in markers.items()]
    if rows:
        axes.set_xscale("log")
        _legend(figure, handles)
    _regret_scale(axes.yaxis, axes.set_yscale, axes.set_ylim, [row["regrets"][REFERENCE] for row in rows])
    return figure


def regret_by_model(comparison: Comparison) -> Any:
    factors = comparison.varying("cost_model", "rules", "extractor") or ["cost_model"]
    series = {_label(target): (target, REFERENCE) for (target,) in comparison.regrets("target")}
    series |= {_label(t, MEASURED): (t, MEASURED) for (t,) in comparison.regrets("target", judge=MEASURED)}
    groups = list(comparison.regrets(*factors))
    height = min(30.0, 1.6 + len(groups) * (0.15 + 0.16 * len(series)))
    title = f"Regret by {' and '.join(factors).replace('_', ' ')}"
    figure, axes = _axes(title, "cost above the best pick (bar: geometric mean; dot: one program)", "", height)
    handles, shown, thickness = [], [], 0.8 / len(series)
    for number, (label, (target, judge)) in enumerate(series.items()):
        regrets, color = comparison.regrets("target", *factors, judge=judge), _COLORS[number % len(_COLORS)]
        for line, group in enumerate(groups):
            every = regrets.get((target, *group), [])
            if finite := [regret for regret in every if regret < math.inf]:
                y, mean = line - 0.4 + thickness * (number + 0.5), _mean_regret(finite)
                axes.barh(y, mean, 0.9 * thickness, color=color, alpha=0.4)
                axes.plot(finite, [y] * len(finite), ".", color=color, markersize=4)
                text = percent(mean) + f" (and {len(every) - len(finite)} unpriced)" * (len(every) > len(finite))
                axes.annotate(text, (1, y), xycoords=("axes fraction", "data"), va="center", fontsize=7, color=color)
                shown += finite
        handles.append((axes.plot([], [], linewidth=6, color=color)[0], label or "e-graph files"))
    axes.set_yticks(range(len(groups)), [_label(*group) for group in groups])
    axes.set_ylim(len(groups) - 0.5, -0.5)
    _regret_scale(axes.xaxis, axes.set_xscale, axes.set_xlim, shown)
    _legend(figure, handles)
    return figure


def growth_by_round(comparison: Comparison) -> Any:
    figure, axes = _axes("E-graph growth", "round (dotted: lowering for the target)", "terms")
    factors = ["program", *comparison.varying("target", "rules")]
    searches = {tuple(row[f] for f in factors): row for row in comparison.rows if "growth" in row}
    handles = []
    styles = ((color, marker) for marker in itertools.cycle(_MARKERS) for color in _COLORS)
    for (names, row), (color, marker) in zip(searches.items(), styles):
        growth = row["growth"]
        handles.append((axes.plot(growth, marker=marker, markersize=4, color=color)[0], _label(*names)))
        if row["terms"] > growth[-1]:
            ends = [growth[-1], row["terms"]]
            axes.plot([len(growth) - 1, len(growth)], ends, ":", marker=marker, markersize=4, color=color)
    axes.set_yscale("log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(figure, handles)
    return figure
