"""Seeded random programs, judged against NumPy.

docs/reference/fuzzing.md describes them, and benchmarks/fuzz.py runs many.
"""
