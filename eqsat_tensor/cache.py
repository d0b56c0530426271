"""Where results are kept between runs."""

from __future__ import annotations

import os
from pathlib import Path


def folder() -> Path | None:
    """$EQSAT_TENSOR_CACHE, or else the user's cache folder. None if the variable is "off" or there is no home."""
    chosen = os.environ.get("EQSAT_TENSOR_CACHE")
    if chosen:
        return None if chosen.lower() in ("off", "0") else Path(chosen)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eqsat-tensor"
    except RuntimeError:
        return None
