"""Wrong versions of a rule's statement, and a judge that gives each to both the prover and the interpreter."""

import dataclasses
import itertools
import random
from typing import NamedTuple

from eqsat_tensor.errors import Error
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Index
from eqsat_tensor.ir.term import make, walk
from eqsat_tensor.ir.types import FLOAT_BITS, Scalar, Shaped, compatible, is_variable
from eqsat_tensor.ops.body import Body, Element, body_of
from eqsat_tensor.ops.control import CARRIED, LOOP, carried_by
from eqsat_tensor.ops.holes import HOLE
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, INPUT, input_, scalar
from eqsat_tensor.ops.scalars import ARITH, arith
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import Lemma
from eqsat_tensor.prove import leads, scopes
from eqsat_tensor.prove.refinement import Method, attempt
from eqsat_tensor.prove.statements import methods
from eqsat_tensor.prove.trials import Trials

SHIFTED = ("offsets", "sizes", "strides", "indices", "low", "high", "limits", "origin", "shift", "value", "tiles")
MISTAKEN = {"addf": "subf", "subf": "addf", "mulf": "divf", "divf": "mulf", "maximumf": "minimumf", "negf": "absf"}
MISTAKEN |= {"exp": "exp2", "log": "log2", "sqrt": "rsqrt", "rsqrt": "sqrt", "addi": "subi", "muli": "addi"}


class Changed(Rebuilder):
    """Rebuilds a side with `change(args, attrs)` applied at one term, or with one loop's ranges changed."""

    def __init__(self, term=None, change=None, ranges=None):
        super().__init__()
        self.term, self.alter, self.ranges = term, change, ranges or {}

    def build(self, old, args, attrs, scope):
        if old is self.term:
            args, attrs = self.alter(args, attrs)
        return super().build(old, tuple(args), attrs, scope)

    def child(self, parent, kind, ranges, condition):
        return super().child(parent, kind, self.ranges.get(ranges, ranges), condition)


class OneType(Rebuilder):
    """Gives all variable element types one name, so that operands can change places."""

    def typed(self, value):
        if isinstance(value, Scalar | Shaped | Element):
            return value._replace(dtype="?T") if is_variable(value.dtype) else value
        if isinstance(value, Body):
            dtypes = ["?T" if is_variable(dtype) else dtype for dtype in value.dtypes]
            return body_of(dtypes, [self(result) for result in value.results], value.relaxed)
        return tuple.__new__(type(value), map(self.typed, value)) if isinstance(value, tuple) else value

    def build(self, old, args, attrs, scope):
        return make(old.op, args, self.typed(attrs), old.notes, scope)


def put(items, at, new):
    return (*items[:at], new, *items[at + 1 :])


def on_the_right(statement, rebuilder):
    return lambda: dataclasses.replace(statement, rhs=rebuilder(statement.rhs))


def weaker_guards(statement):
    parts = list(ix.conjuncts(statement.when))
    for dropped in parts:
        when = ix.all_of(part for part in parts if part is not dropped)
        yield lambda when=when: dataclasses.replace(statement, when=when)
    for dropped in statement.lemmas:
        lemmas = tuple(lemma for lemma in statement.lemmas if lemma != dropped)
        yield lambda lemmas=lemmas: dataclasses.replace(statement, lemmas=lemmas)
    for dropped in statement.guards:
        guards = tuple(guard for guard in statement.guards if guard is not dropped)
        yield lambda guards=guards: dataclasses.replace(statement, guards=guards)
    if statement.over != "bits":
        yield lambda: dataclasses.replace(statement, over="bits")
    for term in walk([statement.lhs]) if statement.over == "reals" else ():
        if term.op is INPUT and term.dtype in FLOAT_BITS and term not in statement.masked:  # need not be finite
            yield lambda term=term: dataclasses.replace(statement, masked=(*statement.masked, term))


def shifted_offsets(statement):
    for term, by in itertools.product(walk([statement.rhs]), (1, -1)):
        for field in SHIFTED:
            sizes = getattr(term.attrs, field, None)
            news = [sizes + by] if isinstance(sizes, Index) else []
            news += [put(sizes, at, size + by) for at, size in enumerate(sizes)] if type(sizes) is tuple else []
            for new in news:
                change = Changed(term, lambda args, attrs, new={field: new}: (args, attrs._replace(**new)))
                yield on_the_right(statement, change)
        ranges = term.attrs.scope.ranges if term.op is LOOP else ()
        for (axis, span), field in itertools.product(enumerate(ranges), ("start", "stop", "step")):
            moved = put(ranges, axis, span._replace(**{field: getattr(span, field) + by}))
            yield on_the_right(statement, Changed(ranges={ranges: moved}))


def swapped_operands(statement):
    one = OneType()
    lemmas = tuple(Lemma(one(lhs), None if rhs is None else one(rhs)) for lhs, rhs in statement.lemmas)
    statement = dataclasses.replace(statement, lhs=one(statement.lhs), rhs=one(statement.rhs), lemmas=lemmas)
    terms = list(walk([statement.rhs]))
    for term in terms:
        for (a, x), (b, y) in itertools.combinations(enumerate(term.args), 2):
            if x is not y and compatible(x.type, y.type):
                swap = Changed(term, lambda args, attrs, a=a, b=b: (put(put(args, a, args[b]), b, args[a]), attrs))
                yield on_the_right(statement, swap)
        if term.op is LOOP:  # each iteration starts again from the initial value
            yield on_the_right(statement, Rebuilder(terms={carried_by(term): term.args[0]}))
    for x, y in itertools.permutations([term for term in walk([statement.lhs]) if term.op is INPUT], 2):
        if x in terms and compatible(x.type, y.type):
            yield on_the_right(statement, Rebuilder(terms={x: y, y: x}))


def other_values(statement):
    for term in walk([statement.rhs]):
        if term.op is CONSTANT and term.kind == "scalar":
            other = scalar(int(term.attrs.value.array != 1), term.dtype)
            yield on_the_right(statement, Rebuilder(terms={term: other}))
        elif term.op in (INPUT, EMPTY) and term.kind in ("scalar", "tensor", "vector") and not term.scope.depth:
            if term.dtype != "state":
                yield on_the_right(statement, Rebuilder(terms={term: input_("other", term.type)}))
        elif term.op is HOLE:
            yield on_the_right(statement, Changed(term, lambda args, attrs: (args, attrs._replace(name="other"))))
        elif term.op is not CARRIED and isinstance(getattr(term.attrs, "body", None), Body):
            body = term.attrs.body
            for step in (step for step in body.steps if step.op is CONSTANT):
                other = Rebuilder(terms={step: scalar(int(step.attrs.value.array != 1), step.dtype)})
                new = body_of(body.dtypes, [other(result) for result in body.results])
                yield on_the_right(statement, Changed(term, lambda args, attrs, b=new: (args, attrs._replace(body=b))))


def other_ops(statement):
    for term in walk([statement.rhs]):
        body = getattr(term.attrs, "body", None)
        for step in body.operations if isinstance(body, Body) else ():
            if step.op is ARITH and step.attrs.name in MISTAKEN:
                other = Rebuilder(terms={step: arith(MISTAKEN[step.attrs.name], *step.args)})
                new = body_of(body.dtypes, [other(result) for result in body.results])
                yield on_the_right(statement, Changed(term, lambda args, attrs, b=new: (args, attrs._replace(body=b))))


KINDS = {
    "drop a guard term": weaker_guards,
    "shift an offset or a size": shifted_offsets,
    "swap operands": swapped_operands,
    "change a filler or an input": other_values,
    "change a scalar op": other_ops,
}


def mutants(rule, each, seed=0):
    """Up to `each` well-typed mutants of each kind, from the rule's first instances and a few drawn at random."""
    draw = random.Random(f"{rule.name} {seed}")
    found = [instance.statement for instance in scopes.instances(rule)]
    chosen = found[:2] + draw.sample(found[2:], min(2, len(found[2:])))
    for kind, generate in KINDS.items():
        makers = [(statement, maker) for statement in chosen for maker in generate(statement)]
        draw.shuffle(makers)
        made = {}
        for statement, maker in makers:
            if len(made) == each:
                break
            try:
                mutant = maker()
            except (Error, AssertionError):
                continue
            if compatible(mutant.lhs.type, mutant.rhs.type) and mutant.fingerprint != statement.fingerprint:
                made[mutant.fingerprint] = mutant
        yield from ((kind, mutant) for mutant in made.values())


class Judgement(NamedTuple):
    proved: bool
    counterexample: object
    agreed: int


def judge(statement, sizes=8):
    """The prover is not told what the interpreter found, and the interpreter runs whatever the prover said."""
    trials, found = Trials(statement), []

    def test(world, _):
        if not found:
            found.append(trials.search(leads.find(world), sizes) or trials.search(trials.random_leads(40), sizes))

    proved = any(not attempt(statement, method, test).obstacle for method in methods(statement, Method()))
    return Judgement(proved, found[0], trials.count)
