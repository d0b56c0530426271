"""Proofs over the reals, with the laws of exp, log, division, sums and maxima.

docs/reference/proofs.md gives the method.
"""
