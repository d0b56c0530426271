"""Terms as egglog constructors, and proved statements as egglog rules. Only this package imports egglog."""
