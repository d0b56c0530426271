"""Back ends: they lower whatever term they are given, op by op."""
