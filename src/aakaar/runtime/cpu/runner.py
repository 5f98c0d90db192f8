"""The native loop that runs a whole plan in one call, and the threads that help it.

Its code is in runner.ll. pool.ll shares a step among threads, relay.ll hands the GIL on, watch.ll
looks for Ctrl-C, and openmp.ll borrows another library's threads. It is given two tables of words:

    frame  = 0, status, arena, seat, the room's slot, buffers, scalars, counters, room
    steps  = (launch | call | jump)*, 0, 0
    launch = function, overwrites, tasks, chunks, scratch bytes, n, (slot, addend) * n
    call   = 1, overwrites, the callee's steps, its number of counters, n, (slot, addend) * n
    jump   = 0, the words from here to its loop's first step, the counter's slot, turns

Argument i of a step is `frame[slot] + addend`. A launch's arguments are gathered in the room, so
steps are only read, and several threads may run them at once. Ctrl-C stops a run only until a step
that `overwrites` has begun.

A call runs another table as a subroutine. Its arguments are the callee's buffers and scalars. The
callee's frame is made in the room, and its arena is the start of the caller's. Its own steps'
`overwrites` do not count.

The status is a flag, the value that failed a check, and where in the callee, if any, that was.
Workers are native threads that never touch Python.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # whose functions run no Python code
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from aakaar.ir.dtypes import Number
from aakaar.runtime.buffers import ALIGNMENT, arena_for
from aakaar.runtime.cpu import clock, code, cores, toolchain
from aakaar.runtime.cpu.team import OpenMP, Team
from aakaar.runtime.turns import Unlocked, unlocked

SMALL_ARENA = 1 << 16  # bytes. Plans that need no more use their seat's, and so allocate none
CALL = 1  # the first word of a call
_STOPPED = -1  # what a run gives if Ctrl-C has stopped it
_POINTER = ctypes.c_void_p
_SOURCES = ("runner.ll", "pool.ll", "relay.ll", "watch.ll", "openmp.ll")
_NEXT_WORD, _WORKERS_WORD, _OPENMP_WORD, _WATCH_WORD, _STATUS_WORD = 1, 40, 41, 48, 64  # of a seat
_SEAT_WORDS = 67
_AWAKE, _ASLEEP, _DISMISSED = range(3)  # a worker's modes
_PYTHON_FUNCTIONS = (
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyObject_CallNoArgs",
    "Py_DecRef",
    "PyOS_InterruptOccurred",
    "PyThread_get_thread_ident",
)

_is_forked = False
_get_handler = functools.partial(_signal.getsignal, _signal.SIGINT)


def _python_function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _address(function: Any) -> int:
    return ctypes.cast(function, _POINTER).value or 0


def _immortal(*words: int) -> int:
    """Memory that is never freed, because a worker may read it while the interpreter exits."""
    allocate = _python_function("PyMem_RawCalloc", _POINTER, ctypes.c_size_t, ctypes.c_size_t)
    address = int(allocate(len(words) + 16, 8))
    (ctypes.c_int64 * len(words)).from_address(address)[:] = list(words)
    return address


def _read(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), name)) as file:
        return file.read()


@functools.cache
def prepare() -> Callable[[], bytes]:
    """Start on the runner's object code, which can compile while the first plan is being made."""
    triple = toolchain.host().triple
    pause = "call void @llvm.x86.sse2.pause()" if triple.startswith("x86") else ""
    if triple.startswith(("aarch64", "arm64")):
        pause = "call void @llvm.aarch64.isb(i32 15)"
    source = f'target triple = "{triple}"\n' + "".join(map(_read, _SOURCES))
    for blank, text in {
        "PAUSE": pause,
        "AWAKE": str(_AWAKE),
        "ASLEEP": str(_ASLEEP),
        "DISMISSED": str(_DISMISSED),
        "ULONG": f"i{8 * ctypes.sizeof(ctypes.c_ulong)}",
        "DECLARE_CLOCK": clock.DECLARATION,
        "READ_CLOCK": clock.READ,
    }.items():
        source = source.replace(blank, text)
    return code.fetch_soon(source, "the plan runner")[0]


@functools.cache
def library() -> toolchain.Library:
    if sys.platform == "win32":
        yield_core = ctypes.windll.kernel32.SwitchToThread
    else:
        yield_core = ctypes.CDLL(None).sched_yield
    imports = {
        "acquire_lock": _address(ctypes.pythonapi.PyThread_acquire_lock),
        "release_lock": _address(ctypes.pythonapi.PyThread_release_lock),
        "yield_core": _address(yield_core),
        "clock": _address(clock.FUNCTION),
        **{name: _address(getattr(ctypes.pythonapi, name)) for name in _PYTHON_FUNCTIONS},
    }
    try:
        object_code = prepare()()
    except BaseException:
        prepare.cache_clear()  # a wait that was interrupted cannot be taken up again
        raise
    exports = ["run", "run_as_region", "serve", "copy", "poll", "reset"]
    linked = toolchain.Library(object_code, exports, imports)
    _python_function("Py_IncRef", None, ctypes.py_object)(linked)  # workers outlive the modules
    _reset(linked)
    return linked


def _reset(linked: toolchain.Library) -> None:
    ctypes.CFUNCTYPE(None, ctypes.c_int64)(linked.address("reset"))(cores.available())


class Failure(NamedTuple):
    """A failed check. Each step goes by the word of its table at which it ends."""

    step: int
    inner_step: int  # the callee's, if `step` is a call
    value: int


class _Seat:
    """All that a run writes to, other than its frame and its buffers. One run has it at a time."""

    def __init__(self, openmp: OpenMP | None, threads: int) -> None:
        self.address = _immortal(*[0] * _SEAT_WORDS)
        self.words = (ctypes.c_int64 * _SEAT_WORDS).from_address(self.address)
        self.words[_OPENMP_WORD : _OPENMP_WORD + 3] = [*(openmp or (0, 0)), threads]
        self.words[_WATCH_WORD : _WATCH_WORD + 8] = [
            library().address("poll"),
            *[0] * 4,
            threading.main_thread().ident or 0,
            id(_get_handler),
            id(_signal.default_int_handler),
        ]
        self.status = self.address + 8 * _STATUS_WORD
        self._memory = np.empty(SMALL_ARENA + ALIGNMENT, np.uint8)
        self.small_arena = self._memory.ctypes.data + -self._memory.ctypes.data % ALIGNMENT

    def add_workers(self, crowds: Iterable[int]) -> list[int]:
        """A record for each, given the largest crowd of callers that leaves it a core."""
        new_lock = _python_function("PyThread_allocate_lock", _POINTER)
        acquire = _python_function("PyThread_acquire_lock", ctypes.c_int, _POINTER, ctypes.c_int)
        records = []
        for number, crowd in enumerate(crowds, 1):
            lock = new_lock()
            acquire(lock, 1)
            records.append(_immortal(self.address, number, lock, _AWAKE, crowd))
        self.words[_WORKERS_WORD] = _immortal(*records, 0)
        return records


class Runner:
    """Runs plans on a team, any number at once. Workers of our own start when first needed."""

    def __init__(self, team: Team) -> None:
        self._threads = team.threads
        # GNU's runtime would wait for ever for the threads that a fork has left behind.
        self._openmp = None if _is_forked or team.threads == 1 else team.openmp
        self.copy_function = library().address("copy")
        entry = ctypes.CFUNCTYPE(ctypes.c_int64, _POINTER, _POINTER)
        self.call = entry(library().address("run"))
        # For a plan that has work for the others.
        self.call_shared = entry(library().address("run_as_region")) if self._openmp else self.call
        self._free_seats: list[_Seat] = []
        self._last_seat: _Seat | None = None  # that our own workers serve
        self._unstarted: list[int] = []  # their records

    def run(
        self,
        steps: int,
        pack_frame: Callable[..., bytes],
        words: Sequence[Number],
        arena_bytes: int,
        is_shared: bool,
        outcome: list[int],
    ) -> Failure | None:
        """Run the table at `steps`, and put 0 in `outcome` if it gets to the end.

        Hold the lock, which is let go of meanwhile if `outcome` is `Unlocked`.
        `words` are the frame's from the room's slot on, and `arena_bytes` is from `capacity_for`.
        `is_shared` says that a launch has more than one chunk.
        """
        arena = arena_for(arena_bytes) if arena_bytes > SMALL_ARENA else None
        seat = self._free_seats.pop() if self._free_seats else self._new_seat()
        try:
            if is_shared and self._unstarted:
                self._start_workers()
            scratch = arena.address if arena else seat.small_arena
            frame = pack_frame(0, seat.status, scratch, seat.address, *words)
            call = self.call_shared if is_shared else self.call
            # No Python code, and so no signal handler, runs between the call and the append.
            result = map(call, (steps,), (frame,))
            if type(outcome) is Unlocked:
                unlocked(outcome.extend, result)
            else:
                outcome.extend(result)
            if not outcome[0]:
                return None
            if outcome[0] == _STOPPED:
                del arena  # which the traceback would keep
                raise KeyboardInterrupt  # for the signal that the runner took
            return Failure(outcome[0], seat.words[_STATUS_WORD + 2], seat.words[_STATUS_WORD + 1])
        finally:
            self._free_seats.append(seat)

    def _new_seat(self) -> _Seat:
        """Our own workers serve every seat, and each caller takes the place of one of them. Under
        OpenMP each caller has a team, and they divide the cores."""
        seat, threads, last = _Seat(self._openmp, self._threads), self._threads, self._last_seat
        if self._openmp:
            seat.add_workers(threads // size for size in range(2, threads + 1))
            return seat
        if last is None:
            self._unstarted = seat.add_workers(range(threads - 1, 0, -1))
        else:
            seat.words[_WORKERS_WORD] = last.words[_WORKERS_WORD]
            last.words[_NEXT_WORD] = seat.address
        self._last_seat = seat
        return seat

    def _start_workers(self) -> None:
        """If a thread fails to start, others take its share."""
        start = _python_function("PyThread_start_new_thread", ctypes.c_ulong, _POINTER, _POINTER)
        while self._unstarted:
            start(library().address("serve"), self._unstarted.pop())


@functools.cache
def runner(team: Team) -> Runner:
    return Runner(team)


def _forget_workers() -> None:
    """They stay in the parent, as do the other callers."""
    global _is_forked
    _is_forked = True
    runner.cache_clear()
    if library.cache_info().currsize:
        _reset(library())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
