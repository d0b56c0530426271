"""Variants of a user's statement: at other ranks and element types, broadcast, commuted, or inside a fused body.

Nothing here is trusted. A variant is a statement like any other, which runs only once z3 has proved it.
"""
