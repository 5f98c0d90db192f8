"""One contestant in a process of its own: `Worker` is the parent's end and `serve` the child's.

Thread pools spin for a while after their last task, and would take cores from whoever is timed
next. So a worker is suspended whenever it is not answering a request.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import cycle
from typing import Any, NamedTuple

import machine
from aakaar.bench.definition import Sample, Size
from aakaar.bench.measure import TOLERANCE, MismatchError, check, check_results, time_turn
from aakaar.bench.runners import Runner
from peers import CONTESTANTS, Contestant, Idioms
from suite.workloads import SUITE

_SETTINGS = {
    # By default glibc returns large blocks to the system, and a library that allocates its
    # results would mostly be timed taking page faults. The padding keeps threads' heaps too.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "MALLOC_TOP_PAD_": str(1 << 28),
    # No pool of compiler processes starting up behind a timed turn. C++ is built from threads.
    "TORCH_WARM_POOL": "0",
}
# These would stop OpenBLAS from choosing the kernels that suit the CPU.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")

_AUDITION_ROUNDS = 2
_AUDITION_SECONDS = 0.03
_SPIN_DOWN_SECONDS = 0.5
_WATCHED_CALLS = 4


class WorkerError(Exception):
    """A contestant gave a wrong result, raised an exception or died."""


class Turn(NamedTuple):
    call_seconds: float
    """The median time of a call."""
    cpu_seconds: float
    """What the worker used over the whole turn, on all its threads."""


class Worker:
    def __init__(
        self,
        contestant: Contestant,
        script: str = __file__,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """`script` is run with the contestant's name, and calls `serve`."""
        self.contestant, self._script = contestant, script
        self._environment = dict(environment or {})
        self._process: subprocess.Popen[bytes] | None = None

    def prepare(
        self, workload: str, size: Size, samples: Sequence[Sample], only: str | None = None
    ) -> str | None:
        """Check every idiom and keep the fastest. Returns its name, or None if there is none."""
        return self.request("prepare", workload, size, samples, only)

    def take_turn(self, seconds: float) -> Turn:
        """Time the prepared idiom for about `seconds`."""
        return Turn(*self.request("take_turn", seconds))

    def mean_call(self, seconds: float) -> float:
        """The prepared idiom's mean time over about `seconds`."""
        return self.request("mean_call", seconds)

    def first_call(self, workload: str, size: Size, sample: Sample) -> float:
        """The time of one call of the most usual idiom, once its data is loaded."""
        return self.request("first_call", workload, size, sample)

    def peak_memory(
        self, workload: str, size: Size, sample: Sample, idiom: str, warm_up: Sample
    ) -> int:
        """How far resident memory rises over a few calls, from before the model is made.

        `warm_up`, a sample of the quick size, first brings in the library's code and threads.
        """
        return self.request("peak_memory", workload, size, sample, idiom, warm_up)

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def request(self, method: str, *arguments: object) -> Any:
        """Call a method of the child's `Server`."""
        process = self._process = self._process or self._start()
        assert process.stdin is not None and process.stdout is not None
        try:
            _resume(process)
            pickle.dump((method, arguments), process.stdin)
            process.stdin.flush()
            error, answer = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.close()  # The next request starts another.
            raise WorkerError(f"its process ended with status {process.returncode}") from None
        _suspend(process)
        if error is not None:
            raise WorkerError(error)
        return answer

    def _start(self) -> subprocess.Popen[bytes]:
        inherited = {name: value for name, value in os.environ.items() if name not in _UNSET}
        return subprocess.Popen(
            [sys.executable, self._script, self.contestant.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=inherited | _SETTINGS | self._environment,
            # If the parent is killed, the system hangs up on a stopped group that it orphans.
            process_group=None if sys.platform == "win32" else 0,
        )


def _suspend(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        time.sleep(_SPIN_DOWN_SECONDS)
    else:
        process.send_signal(signal.SIGSTOP)


def _resume(process: subprocess.Popen[bytes]) -> None:
    if sys.platform != "win32":
        process.send_signal(signal.SIGCONT)


class Server:
    """The child's side of `Worker`'s methods."""

    _runner: Runner
    _samples: Sequence[Sample]

    def __init__(self, contestant: Contestant) -> None:
        self._contestant = contestant

    def idioms(self, workload: str, size: Size) -> Idioms:
        return self._contestant.load()(SUITE[workload], size)

    def tolerance(self, workload: str) -> float:
        return TOLERANCE

    def prepare(
        self, workload: str, size: Size, samples: Sequence[Sample], only: str | None = None
    ) -> str | None:
        idioms = self.idioms(workload, size)
        if only is not None:
            idioms = {only: idioms[only]}
        if not idioms:
            return None
        for name, runner in idioms.items():
            try:
                check(runner, samples, self.tolerance(workload))
            except MismatchError as error:
                raise MismatchError(f"{name}: {error}") from None
        times: dict[str, list[float]] = {name: [] for name in idioms}
        for _ in range(_AUDITION_ROUNDS if len(idioms) > 1 else 0):
            for name, runner in idioms.items():
                times[name].append(time_turn(runner, samples, _AUDITION_SECONDS))
        fastest = min(idioms, key=lambda name: min(times[name], default=0.0))
        self._runner, self._samples = idioms[fastest], samples
        return fastest

    def take_turn(self, seconds: float) -> tuple[float, float]:
        start = time.process_time()
        return time_turn(self._runner, self._samples, seconds), time.process_time() - start

    def mean_call(self, seconds: float) -> float:
        calls = cycle([self._runner.bind(sample) for sample in self._samples])
        next(calls)()
        count, start = 0, time.perf_counter()
        while not count or time.perf_counter() - start < seconds:
            next(calls)()
            count += 1
        return (time.perf_counter() - start) / count

    def first_call(self, workload: str, size: Size, sample: Sample) -> float:
        runner = next(iter(self.idioms(workload, size).values()))
        call = runner.bind(sample)
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        check_results(runner.read(result), sample, self.tolerance(workload))
        return seconds

    def peak_memory(
        self, workload: str, size: Size, sample: Sample, idiom: str, warm_up: Sample
    ) -> int:
        check(self.idioms(workload, SUITE[workload].sizes["quick"])[idiom], [warm_up])
        gc.collect()
        before = machine.reset_peak_memory()
        call = self.idioms(workload, size)[idiom].bind(sample)
        gc.collect()
        machine.reset_peak_memory()  # Loading held a second copy of everything.
        for _ in range(_WATCHED_CALLS):
            call()
        return max(machine.peak_memory() - before, 1)  # The quick size may fit in what was there.


def serve(server: Server) -> None:
    # Replies get the real stdout to themselves; whatever a library prints goes to stderr.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with replies, suppress(EOFError):
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            reply: tuple[str | None, object]
            try:
                reply = None, getattr(server, method)(*arguments)
            except Exception as error:
                traceback.print_exc()
                reply = f"{type(error).__name__}: {error}".splitlines()[0], None
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    serve(Server(CONTESTANTS[sys.argv[1]]))
