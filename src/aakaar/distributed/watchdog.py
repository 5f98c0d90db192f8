"""Kill a rank that waits in vain for the others to start MPI. Its launcher then ends the job.

MPI waits for them with no timeout, and mpi4py holds the GIL meanwhile. So this file is run as a
process of its own, and imports nothing of the package. A launcher overlooks a rank that exits
without starting MPI, so its children are counted here.
"""

from __future__ import annotations

import contextlib
import glob
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

# What starts the ranks on each machine, for MPICH and Open MPI, and where it says how many.
_LAUNCHERS = {"hydra_pmi_proxy": "MPI_LOCALNRANKS"} | dict.fromkeys(
    ("mpiexec", "mpirun", "orterun", "orted", "prterun", "prted"), "OMPI_COMM_WORLD_LOCAL_SIZE"
)
_NAP_SECONDS = 1.0


@contextlib.contextmanager
def watched(timeout_seconds: float) -> Iterator[None]:
    command = [sys.executable, "-I", "-S", __file__, str(os.getpid()), str(timeout_seconds)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


class _Process(NamedTuple):
    name: str
    parent: int


def _living_processes() -> dict[int, _Process]:
    """By id. Only Linux lists them."""
    found = {}
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError), open(path, errors="replace") as file:
            number, _, rest = file.read().partition(" (")
            name, _, rest = rest.rpartition(") ")
            state, parent = rest.split()[:2]
            if state != "Z":
                found[int(number)] = _Process(name, int(parent))
    return found


def _missing_ranks(rank: int) -> int:
    """Of those that the launcher is to have on this machine."""
    processes, ancestor = _living_processes(), rank
    while ancestor in processes and processes[ancestor].name not in _LAUNCHERS:
        ancestor = processes[ancestor].parent
    if ancestor not in processes:
        return 0
    children = sum(process.parent == ancestor for process in processes.values())
    expected = int(os.environ.get(_LAUNCHERS[processes[ancestor].name], 0))
    return max(expected - children, 0)


def _wait_for_a_fault(rank: int, timeout_seconds: float) -> str:
    start, missing = time.monotonic(), 0
    while time.monotonic() - start < timeout_seconds:
        time.sleep(_NAP_SECONDS)
        before, missing = missing, _missing_ranks(rank)
        if 0 < before <= missing:  # or the launcher may still be starting them
            return "another rank has exited without calling it"
    return f"this rank has waited {timeout_seconds:g} s for the others to call it"


def _main(rank: int, timeout_seconds: float) -> None:
    def end_with_the_rank() -> None:
        os.read(0, 1)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=end_with_the_rank, daemon=True).start()
    fault = _wait_for_a_fault(rank, timeout_seconds)
    print(f"init_process_group: {fault}, which ends the job", file=sys.stderr, flush=True)
    time.sleep(0.2)  # the launcher drops what it has not yet passed on
    os.kill(rank, getattr(signal, "SIGKILL", signal.SIGTERM))  # no handler of the rank could run


if __name__ == "__main__":
    _main(int(sys.argv[1]), float(sys.argv[2]))
