"""Everything that asks z3."""
