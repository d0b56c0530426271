"""SVG pictures for a result's page: the e-graph around a chosen term, and its growth."""

from __future__ import annotations

import html
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from eqsat_tensor.extract import EGraph
from eqsat_tensor.formatting import printable

MOST_CLASSES = 60
_NODES_A_CLASS = 4
_LETTERS, _LETTER_WIDTH = 44, 6.7
_LINE, _PADDING, _GAP_ACROSS, _GAP_DOWN = 19, 5, 16, 34


def escape(text: object) -> str:
    return html.escape("\n".join(map(printable, str(text).split("\n"))))


def draw_egraph(
    graph: EGraph, choices: Mapping[int, int], caption: Callable[[int], str], tooltip: Callable[[int], str]
) -> str:
    """A box for each chosen class near the roots, with its chosen node first and then its cheapest other nodes.

    `choices` lists children first.
    """
    near = dict.fromkeys(graph.roots[:MOST_CLASSES])
    queue = list(near)
    for eclass in queue:
        for child in graph.needs[choices[eclass]]:
            if child not in near and len(near) < MOST_CLASSES:
                near[child] = None
                queue.append(child)
    level = dict.fromkeys(near, 0)
    parents: defaultdict[int, list[int]] = defaultdict(list)
    for eclass in (eclass for eclass in reversed(list(choices)) if eclass in near):
        for child in (child for child in graph.needs[choices[eclass]] if child in near):
            level[child] = max(level[child], level[eclass] + 1)
            parents[child].append(eclass)
    shown: dict[int, list[int]] = {}
    lines: dict[int, list[str]] = {}
    for eclass in near:
        others = sorted((n for n in graph.members[eclass] if n != choices[eclass]), key=graph.costs.__getitem__)
        shown[eclass] = [choices[eclass], *others[: _NODES_A_CLASS - 1]]
        lines[eclass] = [
            text if len(text) <= _LETTERS else text[: _LETTERS - 1] + "…" for text in map(caption, shown[eclass])
        ]
        if hidden := len(graph.members[eclass]) - len(shown[eclass]):
            lines[eclass].append(f"and {hidden} more")
    width = {c: max(map(len, texts)) * _LETTER_WIDTH + 4 * _PADDING for c, texts in lines.items()}
    height = {c: len(texts) * _LINE + 2 * _PADDING for c, texts in lines.items()}
    centre: dict[int, float] = {}
    top: dict[int, float] = {}
    bottom = 4.0
    for depth in range(max(level.values(), default=-1) + 1):
        wish = {c: statistics.fmean([centre[p] for p in parents[c]] or [0.0]) for c in near if level[c] == depth}
        edge = float("-inf")
        for eclass in sorted(wish, key=wish.__getitem__):
            centre[eclass], top[eclass] = max(wish[eclass], edge + width[eclass] / 2), bottom
            edge = centre[eclass] + width[eclass] / 2 + _GAP_ACROSS
        shift = statistics.fmean(centre[c] - wish[c] for c in wish)
        centre.update({c: centre[c] - shift for c in wish})
        bottom += max(height[c] for c in wish) + _GAP_DOWN
    left = min((centre[c] - width[c] / 2 for c in near), default=0) - 4
    across = max((centre[c] + width[c] / 2 for c in near), default=0) + 4 - left
    edges, boxes = [], []
    for eclass in near:
        x, y = centre[eclass] - width[eclass] / 2, top[eclass]
        chosen = set(graph.needs[choices[eclass]])
        for child in sorted({child for node in shown[eclass] for child in graph.needs[node] if child in near}):
            if level[child] > level[eclass]:
                x0, y0, x1, y1 = map(round, (centre[eclass], y + height[eclass], centre[child], top[child]))
                curve = f"M{x0} {y0} C{x0} {y1 - 8} {x1} {y1 - 26} {x1} {y1}"
                edges.append(f'<path class="{"taken" if child in chosen else "untaken"}" d="{curve}"/>')
        boxes.append(_rectangle("class", x, y, width[eclass], height[eclass]))
        boxes.append(_rectangle("chosen", x + _PADDING, y + _PADDING, width[eclass] - 2 * _PADDING, _LINE))
        for number, text in enumerate(lines[eclass]):
            tip = f"<title>{escape(tooltip(shown[eclass][number]))}</title>" if number < len(shown[eclass]) else ""
            place = f'x="{x + 2 * _PADDING:.0f}" y="{y + _PADDING + _LINE * number + 13:.0f}"'
            boxes.append(f'<text class="{"other" if number else "first"}" {place}>{tip}{escape(text)}</text>')
    down = max(0.0, bottom - _GAP_DOWN + 4)
    return (
        f'<svg role="img" aria-label="The e-graph" viewBox="{left:.0f} 0 {across:.0f} {down:.0f}" '
        f'style="width:100%;max-width:{across:.0f}px;min-width:{0.7 * across:.0f}px">{"".join(edges + boxes)}</svg>'
    )


def _rectangle(kind: str, x: float, y: float, width: float, height: float) -> str:
    return f'<rect class="{kind}" x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" rx="5"/>'


def draw_growth(steps: Sequence[tuple[str, int]]) -> str:
    """A labelled column for each step."""
    most, parts = max(1, *(count for _, count in steps)), []
    for number, (name, count) in enumerate(steps):
        x, tall = 58 * number, max(1, 100 * count // most)
        parts.append(f'<rect class="column" x="{x + 9}" y="{118 - tall}" width="40" height="{tall}"/>')
        for y, text in ((113 - tall, f"{count:,}"), (133, name)):
            parts.append(f'<text x="{x + 29}" y="{y}" text-anchor="middle">{escape(text)}</text>')
    return f'<svg role="img" aria-label="Terms by round" width="{58 * len(steps)}" height="140">{"".join(parts)}</svg>'
