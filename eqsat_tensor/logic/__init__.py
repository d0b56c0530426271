"""The formulas that an op's logical meaning is written in. Nothing here loads a solver: `prove` decides them."""
