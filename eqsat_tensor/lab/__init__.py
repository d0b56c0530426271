"""Experiments on extractors and cost models, and pictures of a result."""
