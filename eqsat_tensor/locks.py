"""A lock that a forked child can take."""

from __future__ import annotations

import os
import threading


class Lock:
    """For the life of the process; take it by `with lock.held`. It is re-entrant.

    A child has only the thread that forked, so a lock that another thread held would never be released there. The
    child gets a new one, and so must not rely on what that thread left half done.
    """

    def __init__(self) -> None:
        self._renew()
        os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self.held = threading.RLock()
