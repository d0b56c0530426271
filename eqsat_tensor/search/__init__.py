"""The optimize pipeline: simplify, saturate, lower by recipes, extract."""
