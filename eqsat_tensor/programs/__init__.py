"""Whole programs and statements, and the passes over them: running, printing, storing and rebuilding."""
