"""Rules and analyses that users write in egglog. docs/reference/egglog.md describes the language."""
