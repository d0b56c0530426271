"""A search's result as an HTML page."""
