"""Matching, applying and saturating rules. Only this package imports egglog."""
