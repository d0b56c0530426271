"""The options of `optimize`, checked."""

from __future__ import annotations

import math
import numbers
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

from eqsat_tensor.egraph.custom.source import EgglogText, is_egglog, read_source
from eqsat_tensor.errors import ArgumentError, RuleError
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.programs.rule import BIT_EXACT, REALS, REORDERED, Direction, Rule, precision_of
from eqsat_tensor.rules import FAMILIES
from eqsat_tensor.rules.native import Unrolling
from eqsat_tensor.targets import Target

EDGES = ("pad", "peel", "mask")


@dataclass(frozen=True)
class Options:
    """What decides the e-graph. `rules` are those that may run, apart from the directions named in `left_out`."""

    target: Target
    tile: tuple[Size, ...] | None
    edges: str | None
    over: str
    rules: tuple[Rule, ...]
    node_limit: int | None
    round_limit: int | None
    time_limit: float | None
    unrolling: Unrolling | None = None
    prune: bool = True
    left_out: tuple[str, ...] = ()
    egglog: tuple[EgglogText, ...] = ()

    @property
    def directions(self) -> list[Direction]:
        return [each for rule in self.rules for each in rule.directions if each.name not in self.left_out]

    @property
    def egglog_rules(self) -> list[str]:
        return [name for source in self.egglog for name in source.rule_names()]

    @property
    def assumed(self) -> tuple[str, ...]:
        """The names of the rules that run without a proof."""
        return tuple(dict.fromkeys((*(rule.name for rule in self.rules if rule.assumed), *self.egglog_rules)))

    @property
    def exact(self) -> bool:
        return self.over == BIT_EXACT

    @property
    def users_rules(self) -> list[Rule]:
        shipped = set(shipped_rules())
        return [rule for rule in self.rules if rule not in shipped]

    @property
    def lacks_rules(self) -> bool:
        """Whether the user has left out a shipped rule that the precision allows."""
        return not set(_permitted(shipped_rules(), self.over)) <= set(self.rules)

    @property
    def pinned(self) -> bool:
        return self.tile is not None or self.edges is not None


def shipped_rules() -> list[Rule]:
    return [rule for family in FAMILIES.values() for rule in family]


def _permitted(rules: list[Rule], over: str) -> list[Rule]:
    return [rule for rule in rules if over == REALS or not rule.needs_reals]


def _asked_for(name: str, rules: list[Rule], over: str) -> list[Rule]:
    """Naming a rule never changes the precision. So a name that brings in no rule gets a warning."""
    if rules and not _permitted(rules, over):
        warnings.warn(f"{name!r} is left out of the rules: it needs over={REALS!r}, but over is {over!r}", stacklevel=5)
    return _permitted(rules, over)


class _RuleSet(NamedTuple):
    """The fields of `Options` that `rules=` sets."""

    rules: tuple[Rule, ...]
    unrolling: Unrolling | None
    left_out: tuple[str, ...]
    egglog: tuple[EgglogText, ...]


def _rules(given: Any, over: str) -> _RuleSet:
    named = {rule.name: [rule] for rule in shipped_rules()} | FAMILIES | {"default": shipped_rules()}
    backward = {each.name for rule in shipped_rules() for each in rule.directions if each.backward}
    found, dropped, left_out, sources = list[Rule](), set[Rule](), set[str](), list[EgglogText]()
    pending, unrolling = ["default" if given is None else given], None
    while pending:
        item = pending.pop()
        if isinstance(item, Rule):
            found += _asked_for(item.name, [item], over)
        elif isinstance(item, Unrolling):
            if unrolling is not None:
                raise ArgumentError("rules holds two Unrollings", hint="give one, whose shape is a function of the op")
            unrolling = item
            found += FAMILIES["unrolling"]
        elif isinstance(item, str) and item in named:
            found += _asked_for(item, named[item], over)
        elif isinstance(item, str) and item.startswith("-") and (item[1:] in named or item[1:] in backward):
            if not found:
                raise ArgumentError(f"{item!r} leaves out rules, but none comes before it", hint='start with "default"')
            dropped.update(named.get(item[1:], ()))
            left_out.update(backward & {item[1:]})
        elif isinstance(item, list | tuple):
            pending += item[::-1]
        elif is_egglog(item):
            sources.append(read_source(item, sources))
        else:
            hint = (
                'give rules from et.rule, egglog text, a .egg file, a shipped rule\'s name, "default", or a family:'
                f" {', '.join(FAMILIES)}; a minus before a name leaves it out"
            )
            raise ArgumentError(f"unknown rule or family {item!r}", hint=hint)
    rules = tuple(rule for rule in dict.fromkeys(found) if rule not in dropped)
    return _RuleSet(rules, unrolling, tuple(sorted(left_out)), tuple(sources))


def _require_proofs(rules: tuple[Rule, ...]) -> None:
    from eqsat_tensor.prove import scopes
    from eqsat_tensor.prove.rules import is_proved

    shipped = {rule.build for rule in shipped_rules()}
    for rule in (rule for rule in rules if rule.build not in shipped and not rule.assumed):
        if not all(is_proved(instance.statement) for instance in scopes.instances(rule)):
            from eqsat_tensor.prove.rules import prove

            raise RuleError(
                f"rule {rule.name!r} is not proved, so it will not be run\n{prove(rule).explain()}",
                hint="mend it, or build it with assumed=True to take responsibility for it",
            )


def whole_number(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ArgumentError(f"{name} must be a whole number, {least} or more, but got {value!r}")
    return int(value)


def check_options(
    target: Any = "cpu",
    tile: Any = None,
    edges: str | None = None,
    over: str = REORDERED,
    rules: Any = None,
    node_limit: int | None = None,
    round_limit: int | None = None,
    time_limit: float | None = None,
    prune: bool = True,
) -> Options:
    from eqsat_tensor import targets

    device = targets.target(target)
    if tile is not None:
        sizes = tile if isinstance(tile, list | tuple) else [tile]
        tile = tuple(size if isinstance(size, Index) else whole_number("a tile size", size) for size in sizes)
    if edges is not None and edges not in EDGES:
        raise ArgumentError(f"edges must be one of {', '.join(EDGES)}, but got {edges!r}")
    if time_limit is not None and not (isinstance(time_limit, int | float) and 0 <= time_limit <= math.inf):
        raise ArgumentError(f"time_limit must be a number of seconds, 0 or more, but got {time_limit!r}")
    nodes = None if node_limit is None else whole_number("node_limit", node_limit)
    rounds = None if round_limit is None else whole_number("round_limit", round_limit)
    if not isinstance(prune, bool):
        raise ArgumentError(f"prune must be True or False, but got {prune!r}")
    chosen, unrolling, left_out, egglog = _rules(rules, precision_of(over))
    _require_proofs(chosen)
    options = Options(device, tile, edges, over, chosen, nodes, rounds, time_limit, unrolling, prune, left_out, egglog)
    if taken := {each.name for each in options.directions}.intersection(options.egglog_rules):
        hint = f"give the one in egglog another :name, or leave the other out with '-{min(taken)}'"
        raise RuleError(f"two rules of this search are named {min(taken)!r}", hint=hint)
    return options
