"""From the op tree to terms."""
