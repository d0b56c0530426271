"""What the reader refuses at once. Each limit is far above what real programs need."""

FILE_CHARACTERS = 2**31
NESTING = 100
"""Regions, brackets, types and affine expressions inside one another."""
RANK = 32
AFFINE_OPERATORS = 256
"""In one affine expression."""
FUNCTION_OPERATIONS = 1_000_000
RESULTS = 65_536
"""Of one op."""
VECTOR_LANES = 2**24
"""A larger vector cannot be unrolled."""
INTEGER_DIGITS = 400
ALIAS_CHARACTERS = 2**20
"""Of one alias with the aliases inside it written out. A function that needs a longer one is copied."""
TOOL_SECONDS = 30.0
"""For all calls of `mlir-opt` and `iree-opt` on one file."""
GRACE_SECONDS = 0.75
"""Reading may run this far past a time limit, so that a short limit still lets an ordinary file be read."""
