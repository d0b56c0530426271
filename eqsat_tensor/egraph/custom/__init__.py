"""Rules and analyses that users write in egglog. docs/egglog.md describes the language."""
