"""Models from other frameworks, read into programs."""
