"""The optimize pipeline: simplify, saturate, schedule, extract."""
