"""Make a GPU's context current for a while, in any thread.

A context is pushed on the way in and popped on the way out, never left current: other libraries
find the thread as they left it, and PyCUDA aborts the process if a thread ends with one pushed.
"""

from __future__ import annotations

import atexit
import os
import threading
import time

from aakaar.runtime.cuda import startup
from aakaar.runtime.cuda.driver import Driver

_EXIT_WAIT_SECONDS = 10.0


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.context: Context | None = None
        self.outer: list[Context | None] = []


this_thread = _ThisThread()
_pushed: list[Context] = []  # by all threads
_last_thread: int | None = None  # the one that is shutting the interpreter down


class Context:
    """A re-entrant context manager for a GPU's primary context."""

    def __init__(self, driver: Driver, index: int) -> None:
        self._driver = driver
        self._handle = driver.primary_context(index)

    def __enter__(self) -> None:
        outer = this_thread.context
        if outer is not self:
            self._push()
        this_thread.outer.append(outer)
        this_thread.context = self

    def __exit__(self, *exception: object) -> None:
        if startup.forked:
            return
        outer = this_thread.context = this_thread.outer.pop()
        if outer is not self:
            try:
                self._driver.pop()
            finally:
                _pushed.remove(self)

    def _push(self) -> None:
        startup.refuse_if_forked()
        _pushed.append(self)  # before the test, so that an exit either is seen or waits
        try:
            if _last_thread not in (None, threading.get_ident()):
                raise SystemExit  # ends a daemon thread quietly
            self._driver.push(self._handle)
        except BaseException:
            _pushed.remove(self)
            raise


@atexit.register
def _let_threads_leave() -> None:
    """The interpreter is about to stop daemon threads, which must not be inside a context then."""
    global _last_thread
    _last_thread = threading.get_ident()
    deadline = time.monotonic() + _EXIT_WAIT_SECONDS
    while this_thread.context is not None:  # an interrupt can cut a `with` short
        this_thread.context.__exit__()
    while _pushed and time.monotonic() < deadline:
        time.sleep(0.001)


def _forget_contexts() -> None:
    this_thread.context = None
    _pushed.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_contexts)
