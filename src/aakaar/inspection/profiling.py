"""`profile`: where the time went, kernel by kernel, and what was compiled and why."""

from __future__ import annotations

import itertools
import os
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from aakaar.inspection.ceilings import Ceilings, ceilings
from aakaar.inspection.chrome_trace import write_trace
from aakaar.inspection.tables import duration, format_table
from aakaar.ir import plan as plans
from aakaar.ir.plan import Copy, Launch, Plan
from aakaar.ir.summaries import counted, domain, op_names
from aakaar.runtime import timeline
from aakaar.runtime.bound import BoundPlan
from aakaar.runtime.signals import Scope
from aakaar.runtime.turns import lock

UNREAD_RUNS = 64  # reading a GPU's times waits for it, so they are read this far behind
TRACED_LAUNCHES = 500_000  # later ones count in the totals, but are left out of the trace
REMEMBERED_BINDINGS = 1024


class KernelProfile:
    """The launches of one kernel of one plan, added up. Plans are numbered as they first run."""

    def __init__(self, plan: int, name: str, ops: list[str], shape: str, device: str) -> None:
        self.plan, self.name, self.ops, self.device = plan, name, ops, device
        self.shape = shape  # the extents of its loops, when it first ran
        self.pieces: int | None = None  # that a CPU's threads shared, when it first ran
        self.calls = self.bytes_moved = self.flops = 0
        self.seconds = self.serial_seconds = 0.0

    @property
    def bytes_per_second(self) -> float:
        """`bytes_moved / seconds`, or 0 if no time was measured."""
        return self.bytes_moved / self.seconds if self.seconds else 0.0

    @property
    def flops_per_second(self) -> float:
        """`flops / seconds`, or 0 if no time was measured."""
        return self.flops / self.seconds if self.seconds else 0.0

    def __repr__(self) -> str:
        return f"<kernel {self.name}: {self.calls} calls, {duration(self.seconds)}>"


class Step(NamedTuple):
    kernel: KernelProfile
    bytes_moved: int
    flops: int
    serial_share: float


def _sharing(step: plans.Step, bound: BoundPlan) -> tuple[int | None, float]:
    """The pieces of its largest kernel, and the share of its work that one thread does alone."""
    parts = [
        (bound.size(runs * (x.kernel.work if isinstance(x, Launch) else x.nbytes // 4)) or 1, x)
        for x, runs in plans.walk([step])
        if isinstance(x, Launch | Copy)
    ]
    serial = sum(work for work, x in parts if bound.pieces(x) == 1)
    _, largest = max(parts, key=lambda part: part[0])
    return bound.pieces(largest), serial / sum(work for work, _ in parts)


class Profile(Scope):
    """What `profile` gives. Print it for a table, or `save_trace`."""

    def __init__(self) -> None:
        self.builds: list[timeline.Build] = []
        self._phases: list[timeline.Phase] = []
        self._runs: list[tuple[list[Step], Sequence[float]]] = []
        self._launches = 0
        self._unread: deque[timeline.Run] = deque()
        self._plans: dict[int, tuple[int, Plan]] = {}  # by id, which holding the plan keeps unique
        self._kernels: dict[tuple[int, str], KernelProfile] = {}
        self._steps: dict[BoundPlan, list[Step]] = {}
        self._start: float | None = None
        self._end: float | None = None

    def __enter__(self) -> Self:
        if self._start is not None:
            raise RuntimeError("profile: a profile records once; call aakaar.profile() for another")
        with lock:
            timeline.listeners.append(self._hear)
        self._start = time.perf_counter()
        return self

    def is_open(self) -> bool:
        return self._hear in timeline.listeners

    def leave(self, error: BaseException | None) -> None:
        with lock:
            timeline.listeners.remove(self._hear)
            self._read()
            self._steps.clear()
        self._end = time.perf_counter()

    def _hear(self, event: timeline.Event) -> None:
        match event:
            case timeline.Run():
                self._unread.append(event)
                self._read(leaving=UNREAD_RUNS)
            case timeline.Phase():
                self._phases.append(event)
            case timeline.Build():
                self.builds.append(event)

    def _read(self, leaving: int = 0) -> None:
        while len(self._unread) > leaving:
            run = self._unread.popleft()
            steps, times = self._steps_of(run)[run.skipped :], run.times()
            for step, start, end in zip(steps, times, times[1:], strict=False):
                kernel, nbytes, flops, serial_share = step
                kernel.calls += 1
                kernel.seconds += end - start
                kernel.serial_seconds += serial_share * (end - start)
                kernel.bytes_moved += nbytes
                kernel.flops += flops
            if self._launches < TRACED_LAUNCHES:
                self._runs.append((steps, times))
            self._launches += len(times) - 1

    def _steps_of(self, run: timeline.Run) -> list[Step]:
        if run.bound not in self._steps:
            if len(self._steps) >= REMEMBERED_BINDINGS:
                self._steps.clear()
            self._steps[run.bound] = [self._step(run, *x) for x in enumerate(run.bound.plan.steps)]
        return self._steps[run.bound]

    def _step(self, run: timeline.Run, position: int, step: plans.Step) -> Step:
        plan, size = run.bound.plan, run.bound.size
        number, _ = self._plans.setdefault(id(plan), (len(self._plans), plan))
        launches = plans.launches_in([step])
        ops = [op for launch, _ in launches for op in op_names(launch.kernel)] or ["copy"]
        if isinstance(step, Launch):
            name, shape = step.name, domain(step.kernel, size)
        elif isinstance(step, Copy):
            name, shape = "copy", ""
        else:
            name, shape = f"loop{position}", f"{size(step.turns)} turns"
        work = plans.bytes_moved([step], size), sum(size(x.kernel.flops * n) for x, n in launches)
        fresh = KernelProfile(number, name, ops, shape, run.device)
        fresh.pieces, serial_share = _sharing(step, run.bound)
        return Step(self._kernels.setdefault((number, name), fresh), *work, serial_share)

    @property
    def kernels(self) -> list[KernelProfile]:
        """The kernels that ran, with the most time first."""
        with lock:
            self._read()
        return sorted((k for k in self._kernels.values() if k.calls), key=lambda k: -k.seconds)

    @property
    def seconds(self) -> float:
        """The length of the `with` block, so far."""
        return 0.0 if self._start is None else (self._end or time.perf_counter()) - self._start

    @property
    def kernel_seconds(self) -> float:
        """The time spent in kernels, added up over all devices."""
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def serial_seconds(self) -> float:
        """The part of `kernel_seconds` in a CPU's kernels that were not shared among threads."""
        return sum(kernel.serial_seconds for kernel in self.kernels)

    @property
    def compile_seconds(self) -> float:
        """The time spent building plans, which includes loading their kernels from disk."""
        return sum(build.end - build.start for build in self.builds)

    def ceilings(self, device: str = "cpu") -> Ceilings:
        """The device's measured `bytes_per_second` and `flops_per_second`."""
        return ceilings(device)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace, which Perfetto and chrome://tracing open."""
        with lock:
            self._read()
            write_trace(path, self._start or 0.0, self._runs, self.builds, self._phases)

    def table(self, limit: int | None = 30) -> str:
        """The `limit` kernels that took longest, the totals, and the plans that were built."""
        if limit is not None and (not isinstance(limit, int) or limit < 1):
            raise ValueError(f"table: limit must be a positive integer or None, not {limit!r}")
        parts = self._kernel_table(limit), "\n".join(self._totals()), self._build_table(limit)
        return "\n\n".join(filter(None, parts))

    def __repr__(self) -> str:
        return self.table()

    def _kernel_table(self, limit: int | None) -> str:
        kernels, total = self.kernels, self.kernel_seconds or 1.0
        if not kernels:
            return "no kernel ran: work is lazy, so realize or read its results inside the block"
        heads = "plan kernel ops shape pieces calls total share each GB/s mem% GFLOP/s peak%"
        rows = [heads.split()]
        for k in kernels[:limit]:
            best = self.ceilings(k.device)
            row = [str(k.plan), k.name, counted(k.ops), k.shape, str(k.pieces or "-"), str(k.calls)]
            row += [duration(k.seconds), f"{k.seconds / total:.1%}", duration(k.seconds / k.calls)]
            for rate, ceiling in zip((k.bytes_per_second, k.flops_per_second), best, strict=True):
                row += [f"{rate / 1e9:.1f}", f"{rate / ceiling:.0%}"] if rate else ["-", "-"]
            rows.append(row)
        if rest := kernels[len(rows) - 1 :]:
            seconds = sum(k.seconds for k in rest)
            row = ["", f"{len(rest)} more", "", "", "", str(sum(k.calls for k in rest))]
            rows.append([*row, duration(seconds), f"{seconds / total:.1%}", *[""] * 5])
        return format_table(rows, right_aligned=(0, *range(4, 13)), widest=32)

    def _totals(self) -> Iterator[str]:
        yield (
            f"{duration(self.seconds)} in all: {duration(self.kernel_seconds)} in kernels, "
            f"{duration(self.compile_seconds)} compiling"
        )
        if on_cpu := sum(k.seconds for k in self.kernels if k.pieces):
            outside = max(self.seconds - self.kernel_seconds, 0)
            yield (
                f"serial: {self.serial_seconds / on_cpu:.1%} of the time in the CPU's kernels, "
                f"{(self.serial_seconds + outside) / self.seconds:.1%} with the time outside them"
            )
        if self.builds:
            phases: dict[str, float] = {}
            for name, start, end in self._phases:
                phases[name] = phases.get(name, 0.0) + end - start
            yield "compiler: " + ", ".join(f"{name} {duration(s)}" for name, s in phases.items())
        for device in sorted({kernel.device for kernel in self.kernels}):
            memory, peak = (rate / 1e9 for rate in self.ceilings(device))
            yield f"ceilings of {device}: memory {memory:.1f} GB/s, float32 peak {peak:.1f} GFLOP/s"
        if untraced := self._launches - sum(len(times) - 1 for _, times in self._runs):
            yield f"the trace leaves out the last {untraced:,} launches"

    def _build_table(self, limit: int | None) -> str:
        if not self.builds:
            return ""
        counts, seconds = Counter[tuple[str, str]](), dict[tuple[str, str], float]()
        for build in self.builds:
            key = os.path.basename(build.place), "again: " * build.is_repeat + build.reason
            counts[key] += 1
            seconds[key] = seconds.get(key, 0.0) + build.end - build.start
        rows = [("compiled at", "times", "total", "why")]
        for key in itertools.islice(counts, limit):
            rows.append((key[0], str(counts[key]), duration(seconds[key]), key[1]))
        if more := len(counts) + 1 - len(rows):
            rows.append((f"{more} more", "", "", ""))
        return format_table(rows, right_aligned=(1, 2), widest=72)
