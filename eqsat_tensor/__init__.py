"""A tensor-program optimizer."""
