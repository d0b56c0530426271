"""Cost models: what a program is predicted to take on a target."""
