"""A search's result in the disk cache. An entry holds no dense constant, and serves for other weights too."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from eqsat_tensor import cache
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.weights import Weight, derived, is_weight
from eqsat_tensor.programs import serial
from eqsat_tensor.programs.evaluation import evaluate_arrays
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.weights import dense_constants, have_ranges, known_ranges
from eqsat_tensor.search.result import Summary


def _names(constants: list[Term]) -> dict[Weight, str]:
    return {term.attrs.value: f"weight {number}" for number, term in enumerate(constants) if is_weight(term)}


def store(path: Path, subject: Program, best: Program, summary: Summary) -> None:
    """A weight that the search computed is stored as the term that it came from."""
    constants, weights = dense_constants(subject.roots), filter(is_weight, dense_constants(best.roots))
    names = _names(constants)
    computed = (term for term in weights if term.attrs.value.source is not None and term.attrs.value not in names)
    sources = {term: term.attrs.value.source for term in computed}
    rows, objects = serial.encode([Rebuilder(terms=sources)(best.root) if sources else best.root, *sources.values()])
    aside = [names.get(item) or item.digest for item in objects]
    cache.write(path, {"rows": rows, "aside": aside, "ranges": known_ranges(constants), "summary": summary})


def recall(path: Path, subject: Program) -> tuple[Program, Summary] | None:
    """What `store` was given, with the subject's weights, if the entry exists and holds for them."""
    stored, constants = cache.read(path), dense_constants(subject.roots)
    if stored is None or not have_ranges(constants, stored["ranges"]):
        return None
    names = _names(constants)
    objects = serial.encode(subject.roots)[1] if stored["aside"] else []
    aside: dict[str, Any] = {names.get(item) or item.digest: item for item in objects}
    if not aside.keys() >= set(stored["aside"]):
        return None
    root, *sources = serial.decode(stored["rows"], [aside[name] for name in stored["aside"]])
    if sources:
        values = evaluate_arrays(Program(subject.name, (), tuple(sources)), [])
        root = Rebuilder(terms={term: derived(value.data, term) for term, value in zip(sources, values)})(root)
    return subject.with_root(root), Summary(*stored["summary"])
