"""Deciding one statement."""

from __future__ import annotations

from eqsat_tensor.ir.rule import Statement
from eqsat_tensor.prove.refinement import attempt
from eqsat_tensor.prove.solver import Budget


def holds(statement: Statement) -> bool:
    return any(not attempt(statement, Budget(), thorough).obstacle for thorough in (False, True))
