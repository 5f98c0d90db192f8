"""Keep a signal from leaving a lock held, a `with` half done, or some Python half run.

Python runs a handler, which may raise, at the start of a function, at the end of a loop's body,
and after a call of C code. So `__enter__` may have done its work without the block being entered,
and an `__exit__` that is written in Python may not get to run.

From 3.13, the jump back from a loop's test belongs to no `with` or `try` of its function, so an
error that is raised there skips them all. That is the jump of a `while`, of a comprehension's `if`,
and of an `if` that ends a `for`. Under a lock, such a loop goes in a function of its own.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` is slow to import, and to call
import _thread
import contextlib
import functools
import sys
import weakref
from _signal import SIGINT, getsignal
from collections.abc import Callable, Generator, Iterator
from types import FrameType
from typing import Any, Generic, ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")

# Those by which a job is told to stop or to save itself. Each costs time to look up.
_NAMES = ("SIGTERM", "SIGALRM", "SIGHUP", "SIGUSR1", "SIGUSR2")
OTHER_SIGNALS = tuple(getattr(_signal, name) for name in _NAMES if hasattr(_signal, name))


class Lock(_thread.RLock):  # type: ignore[misc]
    """A re-entrant lock that `with` always releases."""

    __slots__ = ()

    # Reading an attribute, unlike a call, lets no handler run afterwards.
    is_mine = property(_thread.RLock._is_owned)  # type: ignore[attr-defined]
    acquired = property(_thread.RLock.acquire)
    released = property(_thread.RLock.release)

    if sys.version_info >= (3, 14):  # which looks for signals after an `__enter__` written in C

        def __enter__(self) -> bool:
            return self.acquired


class deferred:
    """Signals wait for the end of the block. Only the main thread handles them."""

    __slots__ = ("_caught", "_handlers", "_signals")

    def __init__(self, signals: tuple[int, ...] = (SIGINT, *OTHER_SIGNALS)) -> None:
        self._signals = signals
        self._caught: dict[int, FrameType | None] = {}
        self._handlers: dict[int, Callable[[int, FrameType | None], object]] = {}

    def __enter__(self) -> None:
        try:
            self._replace_handlers()
        except ValueError:  # not the main thread, which `threading` may mistake for another
            pass
        except BaseException:  # from a handler that was yet to be replaced
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            self._restore_and_call_handlers()
        except BaseException:  # from one handler, which is no reason to lose the others
            self.__exit__()
            raise

    def _replace_handlers(self) -> None:
        for number in self._signals:
            if callable(handler := getsignal(number)):
                self._handlers[number] = handler
                _signal.signal(number, self._caught.setdefault)

    def _restore_and_call_handlers(self) -> None:
        for number, handler in self._handlers.items():
            if getsignal(number) == self._caught.setdefault:  # or the program has set another
                _signal.signal(number, handler)
        while self._caught:
            number = next(iter(self._caught))
            self._handlers[number](number, self._caught.pop(number))


class _Exit:
    """A `with` statement looks `__exit__` up first, and lets go of it however it is cut short.

    A weak reference sees that happen. A traceback would keep a bound method's object, but nothing
    keeps a `partial`.
    """

    def __get__(self, scope: Scope | None, owner: type[Scope]) -> Callable[..., Any]:
        if scope is None or scope.is_open():  # not for a `with` statement, or not the outermost
            return owner._exit.__get__(scope, owner)  # type: ignore[no-any-return]
        exit = functools.partial(owner._exit, scope)
        scope._guard = weakref.ref(exit, scope._abandon)
        return exit


class Scope:
    """A context manager that is left, before the error is caught, wherever Ctrl-C lands."""

    __exit__ = _Exit()
    _guard: object = None

    def is_open(self) -> bool:
        """Whether `__enter__` has changed something that `leave` is yet to put back."""
        raise NotImplementedError

    def leave(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def _exit(self, kind: object = None, error: Any = None, traceback: object = None) -> None:
        self.leave(error)
        self._guard = None

    def _abandon(self, guard: object) -> None:
        self._guard = None
        if self.is_open():
            self.leave(KeyboardInterrupt())


class _GeneratorScope(Scope, contextlib.ContextDecorator, Generic[T]):
    def __init__(self, start: Callable[[], Iterator[T]]) -> None:
        self._start = start
        self._generator = cast("Generator[T, None, None]", start())

    def _recreate_cm(self) -> _GeneratorScope[T]:
        return _GeneratorScope(self._start)

    def __enter__(self) -> T:
        return next(self._generator)

    def is_open(self) -> bool:
        return bool(self._generator.gi_suspended)  # type: ignore[attr-defined]

    def leave(self, error: BaseException | None) -> None:
        if error is None:
            next(self._generator, None)
        else:
            self._generator.close()


def scope(function: Callable[P, Iterator[T]]) -> Callable[P, _GeneratorScope[T]]:
    """`contextmanager` as a `Scope`, for a generator that cleans up in `finally`."""

    @functools.wraps(function)
    def make(*args: P.args, **kwargs: P.kwargs) -> _GeneratorScope[T]:
        return _GeneratorScope(functools.partial(function, *args, **kwargs))

    return make
