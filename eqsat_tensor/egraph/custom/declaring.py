"""Hands users' commands to egglog, and turns its complaints into errors with a place in their text.

Their own names get a prefix, so that they cannot collide with ours. A union of two terms becomes a row of `proposed`,
since nothing in egglog would keep it from joining terms of different types or scopes.
"""

from __future__ import annotations

import bisect
import difflib
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from eqsat_tensor.egraph.custom.source import CustomRule, EgglogText, SExpr
from eqsat_tensor.egraph.custom.views import CONSTRUCTORS
from eqsat_tensor.egraph.database import Database, form, quoted
from eqsat_tensor.egraph.schedules.members import LOOPS
from eqsat_tensor.errors import RuleError

ANALYSES, REWRITES, PROPOSED = "custom-analyses", "custom-rewrites", "proposed"
FACTS = {
    "rank": "(function rank (Term) i64 :merge old)",
    "dim": "(function dim (Term i64) i64 :merge old)",
    "dtype": "(function dtype (Term) String :merge old)",
    "is-constant": "(relation is-constant (Term))",
    "filled": "(relation filled (Term f64))",
}
PREFIX = "user/"
_PROBES = "custom-probes"  # never run
_GENERATED = re.compile(r"[a-z]\w*<.*>")  # the name of a constructor that is made for an op
_SPAN = re.compile(r"^ *In \d+:(\d+)-\d+: .*\n?", re.MULTILINE)


class Command(NamedTuple):
    source: EgglogText
    content: SExpr | CustomRule

    @property
    def whole(self) -> SExpr:
        return self.content.whole if isinstance(self.content, CustomRule) else self.content

    @property
    def generated(self) -> set[str]:
        """The e-graph's own constructors that it names."""
        return {part.head for part in self.whole.walk() if _GENERATED.fullmatch(part.head)}

    def error(self, message: str, at: SExpr | None = None, hint: str | None = None) -> RuleError:
        named = f"in rule {self.content.name!r}: " if isinstance(self.content, CustomRule) else ""
        return RuleError(named + message, self.source.place(self.whole if at is None else at), hint)


def _own_names(source: EgglogText) -> set[str]:
    """One that hid a constructor of ours would leave the rules that use it with nothing to match."""
    for name, place in source.declared().items():
        if name == "Term" or name in CONSTRUCTORS:
            hint = "rules may use it as it is; give anything else another name"
            raise RuleError(f"{name} is declared already", source.place(place), hint)
    return set(source.declared())


class Declarer:
    """`waiting` has the commands that name a constructor which the e-graph does not have so far."""

    def __init__(self, database: Database, sources: Sequence[EgglogText]) -> None:
        self.database, self.own = database, {name for source in sources for name in _own_names(source)}
        self.commands = [Command(source, each) for source in sources for each in source.commands()]
        self.waiting = list(range(len(self.commands)))
        self._probes = 0
        database.comment("Constructors and facts for rules written in egglog")
        for name, constructor in CONSTRUCTORS.items():
            database.run(form("constructor", name, form(*constructor.sorts), "Term"))
        rulesets = (form("ruleset", name) for name in (ANALYSES, REWRITES))
        for command in (*FACTS.values(), f"(relation {PROPOSED} (i64 Term Term))", *rulesets):
            database.run(command)
        database.run_unlisted(form("ruleset", _PROBES))

    def declare(self, constructors: Collection[str]) -> None:
        """Each waiting command whose constructors are now among these."""
        for number in [each for each in self.waiting if self.commands[each].generated.issubset(constructors)]:
            self.waiting.remove(number)
            command = self.commands[number]
            expr = self._rule(number, command.content) if isinstance(command.content, CustomRule) else command.content
            text, places = self._spelled(expr)
            try:
                self.database.run(text)
            except Exception as error:  # each copy of egglog has an error class of its own
                raise self._complaint(command, str(error), places) from None

    def _rule(self, number: int, rule: CustomRule) -> SExpr:
        actions = list(rule.actions)
        for at, action in enumerate(rule.actions):
            proposal = action.with_items(PROPOSED, str(number), *action.args)
            if action.head == "union" and self._is_well_sorted(rule, [*actions[:at], proposal]):
                actions[at] = proposal
        ruleset = ANALYSES if actions == list(rule.actions) else REWRITES
        return self._command(rule, actions, ruleset, f"{rule.name} (assumed) #{number}")

    def _command(self, rule: CustomRule, actions: Sequence[SExpr], ruleset: str, name: str) -> SExpr:
        here = rule.whole.with_items
        return here("rule", here(*rule.query), here(*actions), ":ruleset", ruleset, ":name", quoted(name))

    def _is_well_sorted(self, rule: CustomRule, actions: Sequence[SExpr]) -> bool:
        """A union may also be of the user's own sorts, and only egglog knows."""
        self._probes += 1
        try:
            self.database.run_unlisted(self._spelled(self._command(rule, actions, _PROBES, str(self._probes)))[0])
        except Exception:
            return False
        return True

    def _spelled(self, root: SExpr) -> tuple[str, list[tuple[int, SExpr]]]:
        """One line of ASCII, and the column at which each part of it starts."""
        pieces: list[str] = []
        places: list[tuple[int, SExpr]] = []
        column = 1

        def put(text: str) -> None:
            nonlocal column
            pieces.append(text)
            column += len(text)

        def spell(expr: SExpr) -> None:
            places.append((column, expr))
            if expr.items is None:
                is_own = expr.atom in self.own and not expr.atom.startswith("$")
                atom = expr.atom if expr.atom.isascii() else quoted(expr.atom.strip('"'))
                return put(PREFIX * is_own + (atom if expr.atom.startswith('"') else atom.strip('"')))
            put("(")
            for number, item in enumerate(expr.items):
                put(" " * bool(number))
                spell(item)
            put(")")

        spell(root)
        return "".join(pieces), places

    def _complaint(self, command: Command, text: str, places: list[tuple[int, SExpr]]) -> RuleError:
        columns = _SPAN.findall(text)
        at = places[bisect.bisect(places, int(columns[-1]), key=lambda place: place[0]) - 1][1] if columns else None
        lines = [line.strip() for line in _SPAN.sub("", text).replace(PREFIX, "").splitlines() if line.strip()]
        message, hint = ": ".join(lines[:2]).replace("?left", "the left side") or text, None
        if unbound := re.match(r"Unbound function (\S+)", message):
            close = difflib.get_close_matches(unbound[1], [*CONSTRUCTORS, *FACTS, *self.own], 3, 0.5)
            hint = (
                f"did you mean {' or '.join(close)}? " * bool(close) + f"the constructors are {', '.join(CONSTRUCTORS)}"
            )
            if unbound[1] in LOOPS:
                hint = "these rules run before the search makes its loops; a rule from et.rule also runs inside tiles"
        return command.error(f"egglog says: {message}", at, hint)
