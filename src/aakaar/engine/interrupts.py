"""Hold signals back over a stretch of Python that must not be left, or looked at, half done.

Python runs a handler between any two bytecodes of the main thread, even while that holds a lock.
Ctrl-C only raises, which most of the engine can recover from. A program's own handler may also
read tensors, to save a checkpoint, so it has to wait for longer stretches.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` is slow to import, and to call
from _signal import SIGINT, default_int_handler, getsignal
from collections.abc import Callable
from types import FrameType

# Those by which a job is told to stop or to save itself. Each costs time to look up.
_NAMES = ("SIGTERM", "SIGALRM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_OTHERS = tuple(getattr(_signal, name) for name in _NAMES if hasattr(_signal, name))


def has_own_handler() -> bool:
    for number in _OTHERS:  # `any` would take twice as long
        if callable(getsignal(number)):
            return True
    return getsignal(SIGINT) is not default_int_handler and callable(getsignal(SIGINT))


class deferred:
    """A context manager. Only the main thread handles signals, so in others it does nothing."""

    __slots__ = ("_caught", "_handlers")

    def __enter__(self) -> None:
        self._caught: dict[int, FrameType | None] = {}
        self._handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
        try:
            for number in (SIGINT, *_OTHERS):
                if callable(handler := getsignal(number)):
                    self._handlers[number] = handler
                    _signal.signal(number, self._caught.setdefault)
        except ValueError:  # not the main thread, which `threading` may mistake for another
            pass
        except BaseException:  # from a handler that was yet to be replaced
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            for number, handler in self._handlers.items():
                if getsignal(number) == self._caught.setdefault:  # or the program has set another
                    _signal.signal(number, handler)
            while self._caught:
                number = next(iter(self._caught))
                self._handlers[number](number, self._caught.pop(number))
        except BaseException:  # from one handler, which is no reason to lose the others
            self.__exit__()
            raise
