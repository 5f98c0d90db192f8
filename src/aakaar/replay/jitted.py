"""The decorator: try each recording, and decide whether to make another."""

from __future__ import annotations

import functools
import importlib
import itertools
import sys
import threading
import time
import types
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast, overload

from aakaar.compiler.backends import backend_for
from aakaar.engine import budget, interrupts, origins
from aakaar.engine.cells import all_pending
from aakaar.engine.execution import compute
from aakaar.engine.pending import CPU, user_line, warn_user
from aakaar.frontend.core import jit_hooks, nesting
from aakaar.nn.module import Module
from aakaar.runtime import timeline
from aakaar.runtime.background import THREAD_NAME
from aakaar.runtime.turns import confirm_all, lock

if TYPE_CHECKING:
    from aakaar.replay.script import Difference, Replay, Source, Unreplayable
    from aakaar.replay.sizes import Variation

P = ParamSpec("P")
R = TypeVar("R")

MOST_RECORDINGS = 32  # of one function
# A recording costs many plain calls. Each spends a credit and each replay earns one; a function
# that has none left runs plainly, and is recorded ever more rarely.
MOST_CREDIT = 12
LONGEST_PAUSE = 4096  # calls
LONG_PAUSE = 32  # after which the recordings that have never been replayed are not worth trying

_CHAINED = {"train", "eval", "requires_grad_", "apply", "to", "cpu", "cuda", "gpu"}  # return self
_CHAINED |= {"float", "double", "half", "bfloat16"}
_PREFIX = "_orig_mod."


def _has_company() -> bool:
    """Whether the program has another thread than this."""
    return sum(thread.name != THREAD_NAME for thread in threading.enumerate()) > 1


_recording: set[int] = set()  # the thread that is


def _takes_turn() -> bool:
    """One thread records at a time, since it puts stand-ins in state that others may share."""
    with lock:
        others = _recording - {threading.get_ident()}
        if others and not others.isdisjoint(sys._current_frames()):  # which a fork would change
            return False
        _recording.add(threading.get_ident())
        return True


class _Recordings:
    """Those of one function, and its credit for more."""

    def __init__(self, function: Callable[..., Any], is_strict: bool) -> None:
        self._function, self.is_strict = function, is_strict
        self._name = getattr(function, "__name__", type(function).__name__)
        if self._name == "_call_impl":  # of a module that is compiled in place
            self._name = type(getattr(function, "__self__", function)).__name__
        self._replays: list[Replay] = []  # the last to be used comes first
        self._sources: list[Source] = []  # of those that are yet to be tried
        self._unused: set[Replay] = set()  # those among them that have never been replayed
        self._credit = MOST_CREDIT
        self._pause = self._misses_to_wait = 0
        self._obstacle: tuple[str, str] | None = None  # that stopped the last recording, and where
        self._has_warned = self._is_costly = False  # the second, of the last recording's guards
        self._calls = 0
        self._variation: Variation | None = None
        self._changes: object = None  # that the last recording found

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A jitted caller records this as its own. Transforms and check_nan must see its ops.
        if jit_hooks.current.hooks or nesting.current.transforms or origins.current.is_tracking:
            return self._function(*args, **kwargs)
        self._calls += 1
        with lock:
            outcome, difference, nearest = self._try_replays((self._function, args, kwargs))
        if outcome:
            budget.watch_memory()
            return outcome[0]
        if outcome is None:
            return self._fail(args, kwargs)
        is_float = difference is not None and difference.is_float
        try:
            if (is_float or self._is_due(difference)) and _takes_turn():
                self._spend(nearest if is_float else None)
                return self._record(args, kwargs, difference)
        finally:
            _recording.discard(threading.get_ident())
        return self._function(*args, **kwargs)

    def _try_replays(self, call: Any) -> tuple[tuple[Any, ...] | None, Difference | None, object]:
        """The result in a tuple, None for a failure, or () with the nearest miss and its replay."""
        difference, nearest = None, None
        if self._sources:
            self._compile()
        for replay in (replays := self._replays):
            while (outcome := replay(call)) is True:
                pass
            if type(outcome) is tuple:
                if replay is not replays[0] or self._credit < MOST_CREDIT or replay in self._unused:
                    self._reward(replay)
                return outcome, None, None
            if outcome is None:
                return None, None, None
            if difference is None or cast("Difference", outcome).is_float:
                difference, nearest = cast("Difference", outcome), replay
        return (), difference, nearest

    def _compile(self) -> None:
        sources, self._sources = self._sources, []
        try:
            made = [source.compile() for source in sources]
        except (SyntaxError, MemoryError, RecursionError):
            return self._fall_back("what it returns or stores is nested too deeply", user_line())
        self._replays = [*made, *self._replays][:MOST_RECORDINGS]
        self._unused = self._unused.union(made).intersection(self._replays)

    def _reward(self, replay: Replay) -> None:
        """A new list, since another thread may be going through the old one."""
        self._replays = sorted(self._replays, key=lambda each: each is not replay)
        self._unused.discard(replay)
        self._credit = min(self._credit + 1, MOST_CREDIT)
        self._pause, self._obstacle = 0, None

    def _spend(self, replaced: object) -> None:
        """For a new recording. One with traced floats costs nothing, as it replaces another."""
        dropped = {replaced}
        if replaced is None and self._credit:
            self._credit -= 1
        elif replaced is None:
            self._pause = self._misses_to_wait = min(2 * self._pause + 1, LONGEST_PAUSE)
            dropped.update(self._unused if self._pause > LONG_PAUSE else ())
        with lock:
            self._replays = list(itertools.filterfalse(dropped.__contains__, self._replays))

    def _is_due(self, difference: Difference | None) -> bool:
        if self._credit or self._misses_to_wait <= 0:
            return True
        self._misses_to_wait -= 1
        if self._is_costly:
            return False
        if self._obstacle or difference is None:
            self._fall_back(*self._obstacle or ("no recording could be kept", user_line()))
        elif self.is_strict or not difference.path.startswith("the shape of"):
            self._fall_back(f"{difference.path} keeps changing", difference.line)
        return False

    def _record(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], difference: Difference | None
    ) -> Any:
        from aakaar.replay.recorder import Recorder  # `import aakaar` need not wait for it
        from aakaar.replay.sizes import Variation

        confirm_all()  # or an earlier call's error could be caught inside this one
        start, before, self._obstacle = time.perf_counter(), self._obstacle, None
        self._is_costly = False
        calls, had_company = self._calls, _has_company()
        traces_scalars = bool(difference and difference.is_float)
        on_obstacle = functools.partial(self._meet, before)
        self._variation = variation = self._variation or Variation()
        recorder = Recorder(self._name, on_obstacle, variation, traces_scalars, self.is_strict)
        result, source, obstacle, changes, work = recorder.record(self._function, args, kwargs)
        # Changes are found by comparing, which takes in another thread's. Those seldom repeat.
        if changes and (had_company or _has_company()):
            if changes != self._changes or calls != self._calls:
                source, self._obstacle = None, ("other threads change its state", user_line())
            self._changes = changes
        with lock:
            self._sources += [source] if source else []
            reason = f"jit recorded {self._name}"
            reason += f", as {difference.path} changed" if difference else ""
            reason += f", but {obstacle.reason}" if obstacle and obstacle.is_costly else ""
            end = time.perf_counter()
            timeline.announce(timeline.Build(user_line(), reason, bool(difference), start, end))
        _recording.discard(threading.get_ident())
        while work:
            compute(work.pop(0))
        confirm_all()
        if obstacle and not obstacle.may_pass:
            self._fall_back(obstacle.reason, obstacle.line)
        return result

    def _meet(self, before: tuple[str, str] | None, obstacle: Unreplayable) -> None:
        _recording.discard(threading.get_ident())
        self._obstacle = obstacle.reason, obstacle.line
        if self.is_strict and not obstacle.may_pass:
            self._fall_back(*self._obstacle)
        if self._obstacle == before and not obstacle.may_pass:
            self._credit = 0
        if obstacle.is_costly:
            self._is_costly, self._credit = True, 0
            self._pause = self._misses_to_wait = LONGEST_PAUSE

    def _fail(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A check has failed, and nothing has changed. The function raises the error itself."""
        earlier = set(all_pending())
        result = self._function(*args, **kwargs)
        compute([node for node in all_pending() if node not in earlier])
        confirm_all()
        return result

    def _fall_back(self, reason: str, line: str) -> None:
        why = f"because {reason} (at {line})"
        if self.is_strict:
            raise RuntimeError(f"jit: {self._name} cannot be replayed, {why}")
        if not self._has_warned:
            self._has_warned = True
            warn_user(f"jit: {self._name} runs as if it were undecorated, {why}", RuntimeWarning)


@functools.cache
def _get_ready() -> None:
    """What any first call needs. The plan runner compiles on another thread, during the import."""
    with lock:
        backend_for(CPU).prepare()
    importlib.import_module("aakaar.replay.recorder")


class Jitted:
    """Attributes are the function's, to read and to set, so that recordings guard them."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], strict: bool = False) -> None:
        functools.update_wrapper(self, function, updated=())
        vars(self)["_recordings"] = _Recordings(function, strict)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if interrupts.has_own_handler():  # which must see the tensors before the call, or after
            return interrupts.call_before_own_handlers(self._recordings.call, args, kwargs)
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
        again = functools.partial(jit, strict=self._recordings.is_strict)
        return function.__qualname__ if is_named else (again, (function,))

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


def _without_prefix(state: Any) -> Any:
    if not isinstance(state, Mapping) or not any(str(x).startswith(_PREFIX) for x in state):
        return state
    own: Any = OrderedDict((str(key).removeprefix(_PREFIX), x) for key, x in state.items())
    versions = getattr(state, "_metadata", {}).items()
    own._metadata = {f"{key}.".removeprefix(_PREFIX)[:-1]: value for key, value in versions}
    return own


class JittedModule(Jitted):
    """Passes for its module, so that it can be part of another that is trained, moved or saved."""

    __wrapped__: Any

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # which `isinstance` believes
        return type(self.__wrapped__)

    @property
    def _orig_mod(self) -> Any:
        """PyTorch's name for the module inside a compiled one."""
        return self.__wrapped__

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        """The keys may have the prefix that they get from a module that PyTorch has compiled."""
        return self.__wrapped__.load_state_dict(_without_prefix(state_dict), *args, **kwargs)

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


@overload
def jit(function: Callable[P, R], *, strict: bool = False) -> Callable[P, R]: ...
@overload
def jit(*, strict: bool = False) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def jit(function: Any = ..., *, strict: bool = False) -> Any:
    """Skip Python on repeat calls of a forward pass, or of a step with `backward()` and `step()`.

    A jitted function gives what it gives undecorated, side effects included. A call is recorded,
    and a later one replays its plan if all that the recorded call could read is as it was. If not,
    the function is recorded again. These may change without that:

    - tensors' values, gradients and optimizer state, wherever the tensors are kept;
    - float arguments and `param_groups` entries, unless they take a branch the other way;
    - sizes and ints, once they have varied, unless they take a branch the other way or are given
      to code that needs a real int, such as `range`;
    - the random generator, which gives the same stream as without `jit`.

    A replay repeats in-place writes, assignments and changes to containers. A call that does
    anything else, such as printing, using `random` or reading a tensor's value, runs undecorated,
    with one RuntimeWarning that gives the line and the reason. With `strict`, that is a
    RuntimeError.
    """
    if not isinstance(strict, bool):
        raise TypeError(f"jit: strict must be True or False, not {strict!r}")
    if function is ...:
        return functools.partial(jit, strict=strict)
    if not callable(function):
        raise TypeError(f"jit: expected a function or a module, not {type(function).__name__}")
    if isinstance(function, Jitted):
        if function._recordings.is_strict or not strict:
            return function
        function = function.__wrapped__
    _get_ready()
    return (JittedModule if isinstance(function, Module) else Jitted)(function, strict)
