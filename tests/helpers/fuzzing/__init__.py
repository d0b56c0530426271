"""Seeded random programs, judged against NumPy. docs/fuzzing.md describes them, and benchmarks/fuzz.py runs many."""
