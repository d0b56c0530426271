"""Extractors over a plain e-graph with costs. Nothing here knows of tensors, egglog or z3."""

from eqsat_tensor.extract.alternatives import sample, top_k
from eqsat_tensor.extract.graph import EGraph, Extraction, ExtractionError, Extractor, Node, check
from eqsat_tensor.extract.interface import extract
from eqsat_tensor.extract.serialize import from_json, read_egraph, to_json

__all__ = [
    "EGraph",
    "Extraction",
    "ExtractionError",
    "Extractor",
    "Node",
    "check",
    "extract",
    "from_json",
    "read_egraph",
    "sample",
    "to_json",
    "top_k",
]
