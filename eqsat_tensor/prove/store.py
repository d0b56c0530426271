"""What is known to be proved: the shipped list, then the user's cache, and else a proof made now.

Looking a statement up loads no solver. Only proofs are written to disk, each as an empty file named by its
fingerprint, so there is no content to corrupt and nothing for two processes to fight over.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

from eqsat_tensor import cache
from eqsat_tensor.digests import digest_of
from eqsat_tensor.programs.rule import Lemma
from eqsat_tensor.prove import simple_lemmas

# Raise this when an op's meaning changes or a flaw in the prover is fixed: older proofs then no longer count.
VERSION = 3
HEADER = f"eqsat-tensor proofs, version {VERSION}"
SHIPPED = Path(__file__).with_name("shipped.txt")
_ANSWERS: dict[str, bool] = {}
_MOST_ANSWERS = 1 << 14  # each new constant in a program can bring new lemmas


@functools.cache
def shipped() -> frozenset[str]:
    try:
        header, *lines = SHIPPED.read_text(errors="replace").splitlines()
    except (OSError, ValueError):
        return frozenset()
    return frozenset(line.partition(" ")[0] for line in lines) if header == HEADER else frozenset()


def known(key: str, prove: Callable[[], bool]) -> bool:
    answer = _ANSWERS.get(key)
    if answer is None:
        answer = _ANSWERS[key] = key in shipped() or _cached(key, prove)
    if len(_ANSWERS) > _MOST_ANSWERS:
        _ANSWERS.clear()
    return answer


def _cached(key: str, prove: Callable[[], bool]) -> bool:
    folder = cache.folder()
    mark = None if folder is None else folder / f"proofs-{VERSION}" / key
    with contextlib.suppress(OSError):
        if mark is not None and mark.is_file():
            cache.used(mark)
            return True
    proved = prove()
    with contextlib.suppress(OSError):
        if mark is not None and proved:
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
            cache.added(mark)
    return proved


def lemma_holds(lemma: Lemma, signed_zeros: bool) -> bool:
    """For a lemma without holes. Without `signed_zeros`, 0.0 and -0.0 count as equal."""

    def prove() -> bool:
        from eqsat_tensor.prove.lemmas import prove_lemma

        return prove_lemma(lemma, signed_zeros)

    key = f"lemma-{digest_of(lemma, signed_zeros)}"
    if key not in _ANSWERS and (plain := simple_lemmas.decide(lemma, signed_zeros)) is not None:
        _ANSWERS[key] = plain
    return known(key, prove)
