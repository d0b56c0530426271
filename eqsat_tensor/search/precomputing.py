"""Work on constants, done by the interpreter before a GPU's kernels are scheduled.

Algebra counts on that work being free. A CPU's back end does it when compiling, but a GPU's would do it in every call.
"""

from __future__ import annotations

import math

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.egraph.provenance import Step
from eqsat_tensor.egraph.saturation import Saturation
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.leaves import CONSTANT, constant
from eqsat_tensor.ops.weights import derived, is_weight
from eqsat_tensor.programs.evaluation import evaluate_arrays
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder

PRECOMPUTE = "precompute"  # the step that puts a constant in the place of the ops that compute it


def _is_worth_storing(part: Term, frame: Frame) -> bool:
    """A view takes no work, and a broadcast is better not stored."""
    terms = list(walk([part]))
    given = sum(math.prod(frame.shape(term)) for term in terms if term.op is CONSTANT)
    return any(term.op.bytes_moved for term in terms) and math.prod(frame.shape(part)) <= given


def precomputed(form: Program, subject: Program, saturation: Saturation) -> Program:
    """A form of the subject with its largest parts that depend only on constants replaced, in the e-graph too."""
    frame = Frame()
    used = (need for term in walk(form.roots) if not frame.is_precomputed(term) for need in term.needs)
    largest = (term for term in dict.fromkeys(used) if term.kind == "tensor" and frame.is_precomputed(term))
    parts = tuple(term for term in largest if _is_worth_storing(term, frame))
    if not parts:
        return form
    for old, new in zip(subject.roots, form.roots):
        saturation.equate(old, new, refines=True)
    rebuild = Rebuilder()
    rebuild.keeps_owners = True
    for part, value in zip(parts, evaluate_arrays(Program(form.name, (), parts), [])):
        if not value.undefined.any() and part in saturation.loader:
            has_weights = any(map(is_weight, walk([part])))
            rebuild.terms[part] = derived(value.data, part) if has_weights else constant(value.data, part.single)
            saturation.equate(part, rebuild.terms[part], [Step(PRECOMPUTE)])
    return form.with_root(rebuild(form.root))
