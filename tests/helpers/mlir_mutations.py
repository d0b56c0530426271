"""Seeded damage to MLIR text."""

import re

_TOKEN = re.compile(r'"[^"\n]*"|[%@#!^]?[A-Za-z_][\w.]*|%\d+|\d+|->|\S')
_NUMBERS = [
    "0",
    "1",
    "-1",
    "2",
    "3",
    "7",
    "?",
    "4096",
    "9223372036854775807",
    "-9223372036854775808",
    "1" * 30,
    "0x",
    "1.",
]
_STRAYS = [
    *'{}[]()<>,:=%^#!@"\\*-\0',
    "é",
    "²",
    "loc(",
    "{-#",
    "// -----\n",
    "dense<",
    "unit",
    "{x = []}",
    "tensor<*xf32>",
]


def _kind(token):
    return "number" if token.isdigit() else token[0] if not token[0].isalpha() else "op" if "." in token else "word"


def mutate(text, rng):
    """Most edits swap a token for one of its own kind, so that the text gets past the parser."""
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        tokens = list(_TOKEN.finditer(text))
        if not tokens:
            break
        token, choice = rng.choice(tokens), rng.random()
        start, end = token.span()
        if choice < 0.5:
            token = rng.choice([other for other in tokens if other[0][-1].isalnum()] or tokens)
            start, end = token.span()
            alike = [other[0] for other in tokens if _kind(other[0]) == _kind(token[0])]
            text = text[:start] + rng.choice(_NUMBERS if token[0].isdigit() else alike) + text[end:]
        elif choice < 0.62:
            text = text.replace(token[0], rng.choice(tokens)[0])
        elif choice < 0.74:
            text = text[:start] + text[rng.choice([t for t in tokens if t.start() >= start][:4]).end() :]
        elif choice < 0.84:
            text = text[:start] + rng.choice(_STRAYS) + text[rng.choice([start, end]) :]
        elif choice < 0.97:
            lines = text.split("\n")
            at = rng.randrange(len(lines))
            lines[at : at + rng.randrange(2)] = [rng.choice(lines)] * rng.randrange(2)
            text = "\n".join(lines)
        else:
            text = text[:start]
    return text
