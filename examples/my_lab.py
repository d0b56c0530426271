"""An extractor, a cost model and two programs for `eqsat-tensor compare`. docs/guide/lab-tutorial.md explains them.

eqsat-tensor compare examples/my_lab.py --targets h100 -o results \
    --extractors greedy,exact,examples/my_lab.py:shallowest --cost-models full,nodes,examples/my_lab.py:prefer_vectors
"""

import eqsat_tensor as et


def shallowest(graph, time_limit):
    """Bottom up, a layer at a time: each class takes the cheapest of the nodes that are ready first."""
    choices = {}
    while not all(root in choices for root in graph.roots):
        ready = [
            index
            for eclass, options in enumerate(graph.options)
            if eclass not in choices
            for index in options
            if all(child in choices for child in graph.nodes[index].children)
        ]
        for index in sorted(ready, key=lambda index: graph.nodes[index].cost):
            choices.setdefault(graph.nodes[index].eclass, index)
    return choices


def prefer_vectors(work, target):
    """Arithmetic on vectors is 16 times cheaper than elsewhere, and a byte moved costs as much as an addition."""
    return work.arithmetic / (16 if work.kind == "vector" else 1) + work.bytes


a, b = et.tensor("a", (1000, 517), "f32"), et.tensor("b", (517, 1023), "f32")
PROGRAMS = {"layer": et.maximum(a @ b, 0.0), "softmax": et.softmax(a)}
