"""The decorator: try each recording, and decide whether to make another."""

from __future__ import annotations

import functools
import time
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from aakaar.engine import budget, interrupts, origins
from aakaar.engine.cells import all_pending
from aakaar.engine.execution import compute, confirm_all, lock
from aakaar.engine.pending import user_line, warn_user
from aakaar.frontend import listening, nesting
from aakaar.nn.module import Module
from aakaar.runtime import timeline

if TYPE_CHECKING:
    from aakaar.replay.script import Replay

P = ParamSpec("P")
R = TypeVar("R")

MOST_RECORDINGS = 32  # of one function
# A recording costs many plain calls. Each spends a credit and each replay earns one; a function
# that has none left runs plainly, and is recorded ever more rarely.
MOST_CREDIT = 12
LONGEST_PAUSE = 256  # calls

_CHAINED = {"train", "eval", "requires_grad_", "apply", "to", "cpu", "cuda", "gpu"}  # return self
_CHAINED |= {"float", "double", "half", "bfloat16"}


class _Recordings:
    """Those of one function, and its credit for more."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._replays: list[Replay] = []  # the last to be used comes first
        self._credit = MOST_CREDIT
        self._pause = self._misses_to_wait = 0
        self._obstacle: str | None = None
        self._has_warned = False

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if listening.current.listener:  # the caller is jitted, and records this as its own
            return self._function(*args, **kwargs)
        if nesting.current.transforms:  # which must see its ops
            return self._function(*args, **kwargs)
        if origins.current.is_tracking:  # for check_nan or a report; a replay has no lines
            return self._run(args, kwargs)
        call, difference, has_failed = (self._function, args, kwargs), None, False
        with lock:
            for position, replay in enumerate(self._replays):
                outcome = replay(call)
                if type(outcome) is tuple:
                    if position or self._credit < MOST_CREDIT:
                        self._reward(position)
                    budget.watch_memory()
                    return outcome[0]
                if has_failed := outcome is None:
                    break
                difference = difference or str(outcome)
        if has_failed:
            return self._fail(args, kwargs)
        if self._may_record(difference):
            return self._record(args, kwargs, difference)
        return self._run(args, kwargs)

    def _reward(self, position: int) -> None:
        self._replays.insert(0, self._replays.pop(position))
        self._credit = min(self._credit + 1, MOST_CREDIT)
        self._pause, self._obstacle = 0, None

    def _may_record(self, difference: str | None) -> bool:
        if self._credit:
            self._credit -= 1
            return True
        if difference and not difference.startswith("the shape of"):
            self._warn(f"{difference} keeps changing")
        if self._misses_to_wait:
            self._misses_to_wait -= 1
            return False
        self._pause = self._misses_to_wait = min(2 * self._pause + 1, LONGEST_PAUSE)
        return True

    def _record(self, args: tuple[Any, ...], kwargs: dict[str, Any], difference: str | None) -> Any:
        from aakaar.replay.recorder import Recorder  # `import aakaar` need not wait for it

        start = time.perf_counter()
        result, replay, obstacle, work = Recorder(self._name).record(self._function, args, kwargs)
        with lock:
            if replay is not None:
                self._replays = [replay, *self._replays][:MOST_RECORDINGS]
            reason = f"jit recorded {self._name}" + f", as {difference} changed" * bool(difference)
            end = time.perf_counter()
            timeline.announce(timeline.Build(user_line(), reason, bool(difference), start, end))
        while work:
            compute(work.pop(0))
        confirm_all()
        if obstacle is not None and obstacle == self._obstacle:
            self._credit = 0
            self._warn(obstacle)
        self._obstacle = obstacle
        return result

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with listening.heard_by(listening.Listener(self._name)):
            return self._function(*args, **kwargs)

    def _fail(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A check has failed, and nothing has changed. The function raises the error itself."""
        earlier = set(all_pending())
        result = self._run(args, kwargs)
        compute([node for node in all_pending() if node not in earlier])
        confirm_all()
        return result

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"jit: {self._name} runs as if it were undecorated, because {reason}"
            warn_user(message, RuntimeWarning)


class Jitted:
    """Attributes are the function's, to read and to set, so that recordings guard them."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        vars(self)["_recordings"] = _Recordings(function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if interrupts.has_own_handler():  # which must see the tensors before the call, or after
            with interrupts.deferred():
                return self._recordings.call(args, kwargs)
        return self._recordings.call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and isinstance(self.__wrapped__, types.FunctionType)
        return types.MethodType(self, instance) if is_method else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__"):
            object.__setattr__(self, name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__wrapped__, name)

    def __reduce__(self) -> str | tuple[Any, ...]:
        function = self.__wrapped__
        is_named = isinstance(function, types.FunctionType)
        return function.__qualname__ if is_named else (jit, (function,))

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


class JittedModule(Jitted):
    """Passes for its module, so that it can be part of another that is trained, moved or saved."""

    __wrapped__: Any

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # which `isinstance` believes
        return type(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        if name not in _CHAINED:
            return found

        def chained(*args: Any, **kwargs: Any) -> Any:
            result = found(*args, **kwargs)
            return self if result is self.__wrapped__ else result

        return chained

    def __getitem__(self, key: Any) -> Any:
        return self.__wrapped__[key]

    def __iter__(self) -> Any:
        return iter(self.__wrapped__)

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __bool__(self) -> bool:
        return bool(self.__wrapped__)


def jit(function: Callable[P, R]) -> Callable[P, R]:
    """Skip Python on repeat calls of a forward pass, or of a step with `backward()` and `step()`.

    A call is recorded, and later calls replay its plan. Their results equal the undecorated
    function's, because a replay first checks all that the recorded call could read: arguments,
    closure cells, the globals of every function that ran, the attributes and items reached from
    those, and grad mode. If any differs, or a tensor's shape, type, strides or aliases do, the
    function is recorded again. These may change without that:

    - tensors' values, gradients and optimizer state, wherever the tensors are kept;
    - float arguments and `param_groups` entries, unless they take a branch the other way;
    - the random generator, which gives the same stream as without `jit`.

    A replay repeats in-place writes, assignments and changes to containers. Reading a tensor's
    value inside the function is an error. A function that cannot be replayed, such as one that
    uses `random`, runs as if it were undecorated, with a RuntimeWarning that says why.

    What is frozen, and so happens or is read only when the function's own code runs:

    - printing, logging and writing files;
    - tallies of constants in a list or dict that the function does not otherwise use, such as
      `calls.append(1)` or `calls["n"] += 1`, which the first replay warns of;
    - the globals and classes of aakaar, NumPy and the standard library;
    - state inside objects that are written in C, other than collections and arrays, and
      attributes that only C code reads, as `==` does for a SimpleNamespace;
    - forks in the code on `id(x)`, or on the exact type of a float inside a container.
    """
    if not callable(function):
        raise TypeError(f"jit: expected a function or a module, not {type(function).__name__}")
    if isinstance(function, Jitted):
        return function
    kind = JittedModule if isinstance(function, Module) else Jitted
    return cast(Callable[P, R], kind(function))
