"""The ranks of a job, and what keeps one rank's fault from hanging the others.

MPI waits for ever, or mixes up data, if the ranks make different calls. So each call starts with a
`meet`, in which every rank says what it is about to do. Exiting is such a call too.
"""

from __future__ import annotations

import atexit
import functools
import os
import signal
import sys
import time
import zlib
from contextlib import nullcontext
from typing import Any

import numpy as np

from aakaar.compiler import settings
from aakaar.runtime.cpu.cores import default_threads

_LAUNCHERS_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_NOTE = np.dtype([("checksum", "<u4"), ("text", "S124")])
_EXIT = "has exited"
_SPIN_SECONDS, _LONGEST_NAP_SECONDS = 1e-3, 1e-2
_LEAST_START_SECONDS = 60.0  # ranks start further apart than they come to a collective

_joined: World | None = None


class World:
    def __init__(self, mpi: Any) -> None:
        self.mpi = mpi
        self.communicator = mpi.COMM_WORLD.Dup()  # apart from the program's own messages
        self.rank: int = self.communicator.rank
        self.size: int = self.communicator.size
        self.timeout_seconds = float("inf")
        self._process = os.getpid()
        self._unfinished: object = None  # a meeting that was given up, and MPI may still write to
        self.local_rank = self._share_cores()
        if self.size > 1:
            _end_the_job_on_any_exception()
            atexit.register(self._leave)

    def _share_cores(self) -> int:
        """Divide the cores among the ranks that may run on them, and return the local rank."""
        machine = self.communicator.Split_type(self.mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        sharers = sum(bool(cores & theirs) for theirs in machine.allgather(cores))
        is_chosen = settings.get_num_threads() != default_threads()
        if not is_chosen and not os.environ.get("AAKAAR_NUM_THREADS"):
            settings.set_num_threads(max(default_threads() // sharers, 1))
        local_rank: int = machine.rank
        machine.Free()
        return local_rank

    def meet(self, name: str, details: str = "") -> None:
        """Wait until every rank is here, and raise on each of them unless all said the same."""
        if os.getpid() != self._process:
            raise RuntimeError(f"{name}: a forked child is not a rank of its parent's job")
        if self._unfinished:
            raise RuntimeError(f"{name}: an earlier call was cut short, so the ranks are adrift")
        notes = self._exchange(f"calls {name}{details}", self.timeout_seconds)
        if (others := np.flatnonzero(notes != notes[self.rank])).size:
            ours, theirs = (_text(notes[rank]) for rank in (self.rank, others[0]))
            difference = " (they differ further on)" * (ours == theirs)
            raise RuntimeError(
                f"{name}: rank {self.rank} {ours}, but rank {others[0]} {theirs}{difference}"
            )

    def _exchange(self, text: str, timeout: float) -> Any:
        encoded, notes = text.encode(), np.empty(self.size, _NOTE)
        note = np.array([(zlib.crc32(encoded), encoded)], _NOTE)
        request = self.communicator.Iallgather(note.view(np.uint8), notes.view(np.uint8))
        self._unfinished, start = (request, note, notes), time.monotonic()
        while not request.Test():  # MPI's own wait would hold a core, and not see Ctrl-C
            if (waited := time.monotonic() - start) > timeout:
                raise TimeoutError(
                    f"rank {self.rank} {text}, and has waited {timeout:g} s for the others"
                )
            if waited > _SPIN_SECONDS:
                time.sleep(min(waited / 16, _LONGEST_NAP_SECONDS))
        self._unfinished = None
        return notes

    def _leave(self) -> None:
        """Until every rank has exited, tell each that makes a call that this one has."""
        if os.getpid() != self._process or self.mpi.Is_finalized():
            return
        try:
            while not self._unfinished:
                if all(_text(note) == _EXIT for note in self._exchange(_EXIT, float("inf"))):
                    return
        except KeyboardInterrupt:
            pass
        _end_the_job()


def _text(note: Any) -> str:
    return bytes(note["text"]).decode(errors="ignore")


def joined(timeout_seconds: float) -> World:
    """Start MPI, which can be done only once in a process."""
    global _joined
    if _joined is None:
        from aakaar.distributed.watchdog import watched  # which most importers never need

        sys.stdout.flush()  # in case the watchdog kills this rank
        limit = max(timeout_seconds, _LEAST_START_SECONDS)
        with watched(limit) if _is_launched() else nullcontext():
            _joined = _join()
    return _joined


def _join() -> World:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second, if it finds no MPI library
        raise ImportError(
            "init_process_group: needs mpi4py and an MPI library; "
            f'in a clone, pip install ".[mpi]" ({error})'
        ) from None
    if _is_launched() and MPI.COMM_WORLD.size == 1:
        raise RuntimeError(
            "init_process_group: several processes were launched, but this one is alone; "
            "use the mpiexec of the MPI library that mpi4py loads"
        )
    return World(MPI)


def _is_launched() -> bool:
    return any(os.environ.get(variable, "1") != "1" for variable in _LAUNCHERS_SIZES)


def _end_the_job() -> None:
    try:
        print("aakaar: a rank has failed, which ends the job", file=sys.stderr)
        sys.stderr.flush()
        sys.stdout.flush()
        time.sleep(0.2)  # the launcher drops what it has not yet passed on
    finally:
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi is None or not mpi.Is_initialized():
            # The others wait for it to start MPI, and the launcher heeds only death by a signal.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        elif not mpi.Is_finalized():
            mpi.COMM_WORLD.Abort(1)


@functools.cache
def _end_the_job_on_any_exception() -> None:
    process, print_exception = os.getpid(), sys.excepthook

    def hook(*exception: Any) -> None:
        print_exception(*exception)
        if os.getpid() == process:
            _end_the_job()

    sys.excepthook = hook


if _is_launched():  # a rank can fail before it joins
    _end_the_job_on_any_exception()
