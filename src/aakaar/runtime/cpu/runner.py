"""The native loop that runs a whole plan in one call, and the threads that help it.

Its code is in runner.ll. watch.ll looks for Ctrl-C, and openmp.ll borrows another library's
threads. It reads two tables of words:

    frame = 0, status, scratch, shared state, workers, the plan's buffers and scalars, counters
    steps = (call | jump)*, 0, 0
    call  = function, tasks, chunks, scratch bytes, overwrites, n, (slot, addend) * n, n more
    jump  = 0, the words from here to its loop's first step, the counter's slot, turns

Argument i of a call is `frame[slot] + addend`. Workers are native threads that never touch Python.
Callers hold the engine's lock.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # whose functions run no Python code
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from aakaar.runtime.buffers import ALIGNMENT
from aakaar.runtime.cpu import clock, code, toolchain
from aakaar.runtime.cpu.team import Team

SMALL_ARENA = 1 << 16  # bytes. Plans that need no more share one, and so allocate none
STOPPED = -1  # what a run gives if Ctrl-C has stopped it
_POINTER = ctypes.c_void_p
_SOURCES = ("runner.ll", "watch.ll", "openmp.ll")
_OPENMP_WORD, _WATCH_WORD = 40, 48  # of the shared state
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
def _library() -> toolchain.Library:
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
    exports = ["run", "run_as_region", "serve", "copy", "poll"]
    library = toolchain.Library(object_code, exports, imports)
    _python_function("Py_IncRef", None, ctypes.py_object)(library)  # workers outlive the modules
    return library


class Runner:
    """Runs plans on a team. Workers of our own start when first needed."""

    def __init__(self, team: Team) -> None:
        self.threads = team.threads
        # GNU's runtime would wait for ever for the threads that a fork has left behind.
        self._openmp = None if _is_forked or team.threads == 1 else team.openmp
        self.copy_function = _library().address("copy")
        entry = ctypes.CFUNCTYPE(ctypes.c_int64, _POINTER, _POINTER)
        self.call = entry(_library().address("run"))
        # For a plan that has work for the others.
        self.call_shared = entry(_library().address("run_as_region")) if self._openmp else self.call
        self.status = (ctypes.c_int64 * 2)()
        self.status_address = ctypes.addressof(self.status)
        self._handler = functools.partial(_signal.getsignal, _signal.SIGINT)
        self.state = _immortal(
            *[0] * _OPENMP_WORD,
            *(self._openmp or (0, 0)),
            self.threads,
            *[0] * (_WATCH_WORD - _OPENMP_WORD - 3),
            _library().address("poll"),
            *[0] * 4,
            threading.main_thread().ident or 0,
            id(self._handler),
            id(_signal.default_int_handler),
        )
        self._memory = np.empty(SMALL_ARENA + ALIGNMENT, np.uint8)
        self.small_arena = self._memory.ctypes.data + -self._memory.ctypes.data % ALIGNMENT
        self.workers = 0  # the address of their records' addresses, which end in null

    def start_workers(self) -> None:
        new_lock = _python_function("PyThread_allocate_lock", _POINTER)
        acquire = _python_function("PyThread_acquire_lock", ctypes.c_int, _POINTER, ctypes.c_int)
        start = _python_function("PyThread_start_new_thread", ctypes.c_ulong, _POINTER, _POINTER)
        records = []
        for number in range(1, self.threads):
            lock = new_lock()
            acquire(lock, 1)
            records.append(_immortal(self.state, number, lock, _AWAKE))
            if not self._openmp:  # if the thread fails to start, others take its share
                start(_library().address("serve"), records[-1])
        self.workers = _immortal(*records, 0)


@functools.cache
def runner(team: Team) -> Runner:
    return Runner(team)


def _forget_workers() -> None:
    """They stay in the parent."""
    global _is_forked
    _is_forked = True
    runner.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
