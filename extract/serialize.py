"""The egraph-serialize JSON format, which extraction-gym and egglog's viewer share."""

from __future__ import annotations

import gzip
import io
import json
import math
import os
import sys
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

from eqsat_tensor.errors import Location, ParseError
from eqsat_tensor.extract.graph import EGraph, Node
from eqsat_tensor.files import decode, plain_newlines, read_bytes

MOST_BYTES = 1 << 30
_SHAPE = 'an e-graph is {"nodes": {id: {"op", "eclass", "children", "cost"}}, "root_eclasses": [class id]}'


def read_egraph(path: str | os.PathLike[str]) -> EGraph:
    """Read a file, plain or gzipped; `-` is standard input."""
    return from_bytes(sys.stdin.buffer.read(), "<stdin>") if path == "-" else from_bytes(read_bytes(path), str(path))


def from_bytes(data: bytes, name: str) -> EGraph:
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MOST_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise ParseError(f"the gzip data is damaged: {error}", Location(name)) from None
    if len(data) > MOST_BYTES:
        raise ParseError(f"the e-graph is larger than the limit of {MOST_BYTES >> 20} MB", Location(name))
    return from_json(decode(data, name), name)


def from_json(text: str, name: str = "<e-graph>") -> EGraph:
    """Read JSON text. A subsumed node gets an infinite cost."""
    at = Location(name)
    document = _load(plain_newlines(text), name)
    if not isinstance(document, dict) or not isinstance(document.get("nodes"), dict):
        raise ParseError('expected an object with an object "nodes"', at, _SHAPE)
    if document.get("version", 1) != 1 and isinstance(document["version"], int):
        raise ParseError(f"the file has format version {document['version']}, but only 1 is known", at)
    entries: dict[str, Any] = document["nodes"]
    classes: dict[str, int] = {}
    class_of: dict[str, int] = {}
    for key, entry in entries.items():
        if not isinstance(entry, dict) or type(entry.get("eclass")) not in (str, int):
            raise ParseError(f'node {key!r} needs to be an object with a class id "eclass"', at, _SHAPE)
        class_of[key] = classes.setdefault(str(entry["eclass"]), len(classes))
    nodes = []
    for key, entry in entries.items():
        children = entry.get("children", [])
        if not isinstance(children, list):
            raise ParseError(f'"children" of node {key!r} must be a list of node ids, but is {_show(children)}', at)
        try:
            below = tuple([class_of[str(child)] for child in children])
        except KeyError as error:
            child = error.args[0]
            hint = '"children" holds node ids, not class ids' if child in classes else None
            raise ParseError(f"node {key!r} has a dangling child: there is no node {child!r}", at, hint) from None
        nodes.append(Node(str(entry.get("op", key)), class_of[key], below, _cost(key, entry, at)))
    roots = document.get("root_eclasses")
    if not isinstance(roots, list) or not roots:
        raise ParseError('"root_eclasses" must list at least one class to extract', at, _SHAPE)
    for root in roots:
        if str(root) not in classes:
            hint = '"root_eclasses" holds class ids, not node ids' if str(root) in class_of else None
            raise ParseError(f"root class {root!r} has no nodes", at, hint)
    return EGraph(nodes, [classes[str(root)] for root in roots], list(entries), list(classes))


def _load(text: str, name: str) -> object:
    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        found = dict(pairs)
        if len(found) < len(pairs):
            counts = Counter(key for key, _ in pairs)
            for key, value in pairs:
                if counts[key] > 1 and value != found[key]:
                    raise ParseError(f"the key {key!r} appears twice with different values", Location(name))
        return found

    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        line = text[error.pos - error.colno + 1 :].partition("\n")[0]
        at = Location(name, error.lineno, error.colno, line)
        raise ParseError(f"not JSON: {error.msg[0].lower()}{error.msg[1:]}", at) from None
    except ParseError:
        raise
    except (RecursionError, ValueError):
        raise ParseError("the JSON is nested too deeply or holds too long a number", Location(name), _SHAPE) from None


def _cost(key: str, entry: dict[str, Any], at: Location) -> float:
    cost, subsumed = entry.get("cost", 1.0), entry.get("subsumed", False)
    if subsumed not in (True, False, None):
        raise ParseError(f'"subsumed" of node {key!r} must be true or false, but is {_show(subsumed)}', at)
    if subsumed or cost == math.inf:
        return math.inf
    if type(cost) not in (int, float) or not abs(cost) <= sys.float_info.max:
        hint = 'leave it out for a cost of 1, or forbid the node with "subsumed": true'
        raise ParseError(f'"cost" of node {key!r} must be a finite number, but is {_show(cost)}', at, hint)
    return float(cost)


def _show(value: object) -> str:
    return json.dumps(value)[:60]


def to_json(graph: EGraph, class_types: Mapping[int, str] | None = None, comment: str | None = None) -> str:
    """JSON text, a node a line. Forbidden nodes are left out, since some readers ignore `subsumed`."""
    graph.options  # noqa: B018  (names a root with no finite term)
    kept = [node.cost < math.inf for node in graph.nodes]
    left = [sum(kept[index] for index in members) for members in graph.members]
    parents: list[list[int]] = [[] for _ in left]
    for index, children in enumerate(graph.needs):
        for child in children:
            parents[child].append(index)
    emptied = [eclass for eclass, count in enumerate(left) if not count]
    for eclass in emptied:
        for index in parents[eclass]:
            if kept[index]:
                kept[index] = False
                left[owner := graph.nodes[index].eclass] -= 1
                if not left[owner]:
                    emptied.append(owner)
    first = [next((index for index in members if kept[index]), -1) for members in graph.members]
    lines = [
        f"  {json.dumps(graph.node_name(index))}: "
        + json.dumps(
            {
                "op": node.op,
                "children": [graph.node_name(first[child]) for child in node.children],
                "eclass": graph.class_name(node.eclass),
                "cost": float(node.cost),
            }
        )
        for index, node in enumerate(graph.nodes)
        if kept[index]
    ]
    rest = {
        "root_eclasses": [graph.class_name(root) for root in graph.roots],
        "class_data": {graph.class_name(c): {"type": kind} for c, kind in (class_types or {}).items() if left[c]},
        **({"comment": comment} if comment else {}),
        "version": 1,
    }
    return '{"nodes": {\n' + ",\n".join(lines) + "\n},\n" + json.dumps(rest)[1:] + "\n"
