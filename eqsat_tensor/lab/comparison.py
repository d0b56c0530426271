"""An experiment's rows: their regrets, and their forms as a table, CSV and JSON."""

from __future__ import annotations

import csv
import html
import io
import json
import math
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from eqsat_tensor.errors import Error, Location, UnsupportedError
from eqsat_tensor.files import replace_file
from eqsat_tensor.formatting import percent, printable
from eqsat_tensor.lab.cells import MEASURED, REFERENCE, Row

FORMAT = 1
FACTORS = ("program", "target", "rules", "cost_model", "extractor")
_FACTS = (
    *("graph_cost", "lower_bound", "optimal", "pick", "nodes", "classes", "stop_reason"),
    *("search_seconds", "extract_seconds", "status", "error"),
)


class Comparison:
    """`rows` has a dict for each cell. Its `prices` and `regrets` map each cost model, and "measured", to a number.

    A regret is the share by which a pick costs more than the best pick for the same program and target. None stands for
    an infinite price. `reused` counts the rows taken from an earlier run.
    """

    def __init__(self, rows: list[Row], settings: dict[str, Any], reused: int = 0) -> None:
        self.rows, self.settings, self.reused = rows, settings, reused
        best: dict[tuple[str, str, str], float] = {}
        for row in rows:
            for judge, price in row["prices"].items():
                key = (row["program"], row["target"], judge)
                best[key] = min(best.get(key, math.inf), math.inf if price is None else price)
        for row in rows:
            row["regrets"] = {
                judge: _regret(price, best[row["program"], row["target"], judge])
                for judge, price in row["prices"].items()
            }

    @property
    def failures(self) -> list[Row]:
        return [row for row in self.rows if "error" in row]

    def varying(self, *factors: str) -> list[str]:
        """Those of the factors that take more than one value."""
        return [factor for factor in factors if len({row[factor] for row in self.rows} - {""}) > 1]

    def regrets(self, *factors: str, judge: str = REFERENCE) -> dict[tuple[str, ...], list[float]]:
        """The regrets under one judge, grouped by factors. A pick that the judge cannot price has an infinite one."""
        groups: dict[tuple[str, ...], list[float]] = {}
        for row in (row for row in self.rows if judge in row["regrets"]):
            regret = row["regrets"][judge]
            groups.setdefault(tuple(row[f] for f in factors), []).append(math.inf if regret is None else regret)
        return groups

    def cells(self) -> list[list[str]]:
        """The table's heading and lines, as text."""
        from eqsat_tensor.search.explaining import amount

        factors = ["program", *(self.varying(*FACTORS[1:]) or ["extractor"])]
        judges = [judge for judge in (REFERENCE, MEASURED) if any(judge in row["prices"] for row in self.rows)]
        heading = [factor.replace("_", " ") for factor in factors]
        heading += [word for judge in judges for word in ("cost" if judge == REFERENCE else judge, "regret")]
        lines = [[*heading, "optimal", "seconds"]]
        for row in self.rows:
            line = [printable(row[factor]) for factor in factors]
            for judge in judges:
                price = row["prices"].get(judge)
                if judge not in row["prices"]:
                    line += ["-", "-"]
                else:
                    shown = amount(math.inf if price is None else price, row["units"].get(judge, ""))
                    line += [shown.strip(), percent(row["regrets"][judge])]
            ran = row["status"] == "ok"
            line += ["yes" if row["optimal"] else "", f"{row['extract_seconds']:.2f}"] if ran else ["failed", "-"]
            lines.append(line)
        return lines

    def __str__(self) -> str:
        lines = self.cells()
        widths = [max(map(len, column)) for column in zip(*lines)]
        names = next(at for at, word in enumerate(lines[0]) if word in ("cost", "optimal"))
        return "\n".join(
            "  ".join(c.ljust(w) if at < names else c.rjust(w) for at, (c, w) in enumerate(zip(line, widths)))
            for line in lines
        )

    __repr__ = __str__

    def _repr_html_(self) -> str:
        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in line)
            for number, line in enumerate(self.cells())
            for tag in ["td" if number else "th"]
        )
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(f"<tr>{row}</tr>" for row in rows)}</table>'

    def to_json(self) -> str:
        return json.dumps({"version": FORMAT, **self.settings, "rows": self.rows}, indent=1, allow_nan=False) + "\n"

    def to_csv(self) -> str:
        """Tidy: a line for each cell and each model that priced its pick."""
        constant = {"seed": self.settings["seed"]}
        constant |= {f"limit_{name}": limit for name, limit in self.settings["limits"].items()}
        constant |= {"versions": " ".join(f"{name}=={v}" for name, v in self.settings["versions"].items())}
        search = {name: self.settings.get(name) for name in ("over", "prune")}
        stream = io.StringIO()
        writer = csv.writer(stream)
        writer.writerow([*FACTORS, "priced_by", "price", "unit", "regret", *_FACTS, *constant, "version", *search])
        for row in self.rows:
            for judge in row["prices"] or [""]:
                priced = [row.get(field, {}).get(judge) for field in ("prices", "units", "regrets")]
                values = [*map(row.get, FACTORS), judge, *priced, *map(row.get, _FACTS), *constant.values(), FORMAT]
                values += search.values()
                writer.writerow(map(_as_text, values))
        return stream.getvalue()

    def plots(self) -> dict[str, Any]:
        """matplotlib figures by name: cost against time, regret by model, and e-graph growth by round."""
        try:
            from eqsat_tensor.lab.plots import figures
        except ImportError as error:
            hint = "pip install 'eqsat-tensor[plot]'"
            raise UnsupportedError(f"plots need matplotlib ({error})", hint=hint) from None
        return figures(self)

    def save(self, folder: str | os.PathLike[str], warn: Callable[[str], None] = warnings.warn) -> None:
        """Write results.csv, results.json and, if matplotlib is installed, a PNG for each plot."""
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make the folder: {error.strerror}", Location(str(folder))) from None
        replace_file(Path(folder, "results.csv"), self.to_csv().encode(errors="backslashreplace"))
        replace_file(Path(folder, "results.json"), self.to_json())
        try:
            plots = self.plots()
        except UnsupportedError as error:
            return warn(f"{error.message}, so none is written: {error.hint}")
        for name, figure in plots.items():
            image = io.BytesIO()
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing")
                figure.savefig(image, format="png", dpi=110)
            replace_file(Path(folder, f"{name}.png"), image.getvalue())


def _regret(price: float | None, best: float) -> float | None:
    if price is None or (price > best and not best):
        return None
    return (price - best) / abs(best) if price > best else 0.0


def _as_text(value: object) -> object:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    risky = isinstance(value, str) and (value.lstrip().startswith(("=", "+", "-", "@")) or value[:1] in ("\t", "\r"))
    return f"'{value}" if risky else value
