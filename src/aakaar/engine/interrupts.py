"""Hold Ctrl-C back over a stretch of Python that must not be left half done."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` is slow to import, and to call
from typing import Any


class deferred:
    """A context manager. Only the main thread handles signals, so in others it does nothing."""

    __slots__ = ("_previous", "_was_caught")

    def __enter__(self) -> None:
        self._was_caught = False
        self._previous: Any = _signal.getsignal(_signal.SIGINT)
        if callable(self._previous):
            try:
                _signal.signal(_signal.SIGINT, self._catch)
            except ValueError:
                self._previous = None

    def _catch(self, number: int, frame: object) -> None:
        self._was_caught = True

    def __exit__(self, *exception: object) -> None:
        if callable(self._previous):
            _signal.signal(_signal.SIGINT, self._previous)
            if self._was_caught:
                _signal.raise_signal(_signal.SIGINT)
