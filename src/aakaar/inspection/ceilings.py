"""Measure what a device can do at best: move memory, and multiply and add in float32.

Both use as many threads as any kernel would have. Neither shows in `stats` or a profile.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from aakaar.codegen.builder import Builder, constant
from aakaar.compiler import settings
from aakaar.compiler.backends import backend_for
from aakaar.compiler.cpu_backend import CpuBackend
from aakaar.engine.execution import wait_for_gpus
from aakaar.engine.pending import CPU
from aakaar.frontend.core import devices
from aakaar.ir.dtypes import float32, int64
from aakaar.ir.kernel import Action, Form, Kernel, Operand, Role, Stage
from aakaar.ir.loops import Program, Space
from aakaar.ir.plan import Area, Copy, Launch, Location, Plan
from aakaar.runtime import timeline
from aakaar.runtime.bound import LoadedKernel, Signature
from aakaar.runtime.cpu.team import Team
from aakaar.runtime.turns import lock

MAIN_MEMORY_BYTES = 256 << 20  # more than a processor's caches hold
LEAST_SHARE = 1 << 19  # with fewer bytes for a thread, it is NumPy's call that gets timed
TRIAL_SECONDS, TRIALS = 0.01, 8
TASKS_PER_CORE = 8
GPU_BLOCK, GPU_CHAINS, GPU_UNROLL = 256, 8, 16


class Ceilings(NamedTuple):
    bytes_per_second: float  # to and from main memory, counting what is read and what is written
    flops_per_second: float  # in float32, counting a multiply-add as two; without tensor cores


class _Memory(NamedTuple):
    address: int


def ceilings(device: devices.Device = "cpu") -> Ceilings:
    """Measured once for each device and number of threads, in about a second."""
    with lock, timeline.unheard():
        return _measure(devices.resolve(device), settings.get_num_threads())


@functools.cache
def _measure(device: int, threads: int) -> Ceilings:
    moved = cpu_bandwidth(MAIN_MEMORY_BYTES) if device == CPU else _gpu_bandwidth(device)
    return Ceilings(moved, _peak(device, threads))


@contextmanager
def _memory(device: int, nbytes: int) -> Iterator[int]:
    if device == CPU:
        array = np.empty(nbytes, np.uint8)
        yield array.ctypes.data
    else:
        from aakaar.runtime.cuda.gpu import gpu

        with gpu(device - 1).borrow(nbytes) as address:
            yield address


def _best_rate(run: Callable[[int], object]) -> float:
    """The most units of work a second, given a function that does any number of them."""

    def seconds(units: int) -> float:
        wait_for_gpus()
        start = time.perf_counter()
        run(units)
        wait_for_gpus()
        return time.perf_counter() - start

    units = 1
    while min(seconds(units), seconds(units)) < TRIAL_SECONDS:  # one may have been held up
        units *= 2
    return units / min(seconds(units) for _ in range(TRIALS))


def cpu_bandwidth(footprint: int) -> float:
    """Bytes a second, as all threads copy or only read within `footprint`, whichever is quicker.

    A copy alone would understate it, since a cache reads each line before it writes to it.
    """
    threads = settings.get_num_threads()
    share = max(footprint // threads, LEAST_SHARE)
    # Ones, as untouched pages would all be one page of zeros.
    blocks = [np.ones((2, share // 8), np.int32) for _ in range(threads)]

    def passes_per_second(move: Callable[[np.ndarray], object]) -> float:
        def run(passes: int) -> object:
            return list(pool.map(lambda block: [move(block) for _ in range(passes)], blocks))

        return _best_rate(run)

    with ThreadPoolExecutor(threads) as pool:  # NumPy lets go of the GIL in both
        copying = passes_per_second(lambda block: np.copyto(*block))
        reading = passes_per_second(np.ndarray.max)
    return max(copying, reading) * sum(block.nbytes for block in blocks)


def cpu_peak() -> float:
    """FLOPs a second, measured afresh. Cores that others share give more at some times."""
    with lock, timeline.unheard():
        return _peak(CPU, settings.get_num_threads())


def _gpu_bandwidth(device: int) -> float:
    half = MAIN_MEMORY_BYTES // 2
    copy = Copy(Location(Area.INPUT, 0), Location(Area.INPUT, 1), half)
    plan = Plan((), (), (), (copy,))
    runnable = backend_for(device).bind(plan, {}, Signature({}, 2, ()), Team(1))
    with _memory(device, 2 * half) as address:
        halves = [_Memory(address), _Memory(address + half)]
        return 2 * half * _best_rate(lambda n: [runnable.run(halves, (), []) for _ in range(n)])


def _peak(device: int, threads: int) -> float:
    backend = backend_for(device)
    if isinstance(backend, CpuBackend):
        target, tasks = backend.target, TASKS_PER_CORE * threads
        program, flops = _chains(tasks, target.registers * 3 // 4, lanes=target.lanes(float32))
    else:
        from aakaar.runtime.cuda.gpu import gpu

        tasks = TASKS_PER_CORE * gpu(device - 1).multiprocessors
        program, flops = _chains(tasks, GPU_CHAINS, block=GPU_BLOCK, unroll=GPU_UNROLL)
    code, _ = backend.load_soon(backend.emit(program), "the profiler's peak loop")()
    function = LoadedKernel.of(program, code)
    # All that is asked of this kernel is whether it has work enough for every thread.
    stage = Stage(Action.MAP, 1 << 30, (), (), (), float32, 0, 0)
    kernel = Kernel(Form.MAP, (Operand(Role.OUTPUT, float32, 0),), (int64,), (stage,))
    plan = Plan((), (), (), (Launch("peak", kernel, (Location(Area.INPUT, 0),), (0,), None),))
    runnable = backend.bind(plan, {"peak": function}, Signature({}, 1, (False,)), Team(threads))
    with _memory(device, tasks * GPU_BLOCK * float32.itemsize) as address:  # no vector is as wide
        return flops * _best_rate(lambda trips: runnable.run([_Memory(address)], (trips,), []))


def _chains(
    tasks: int, chains: int, lanes: int = 1, block: int = 1, unroll: int = 1
) -> tuple[Program, int]:
    """A loop of independent multiply-adds in registers, and the FLOPs of one trip round it."""
    b = Builder()
    out = b.memory("out", Space.OUTPUT, float32)
    if block > 1:
        b.memory("status", Space.STATUS, int64)  # every GPU kernel is given it
    trips = b.scalar(int64)
    with b.loop(tasks, parallel=True) as task:
        thread = task * block + (b.as_index(b.thread(), 0, block - 1) if block > 1 else 0)
        seed = b.splat(b.cast(b.index(thread), float32), lanes)
        totals = [b.accumulator(b.add(seed, float(n))) for n in range(chains)]
        half = constant(0.5, float32)
        with b.loop(b.as_index(trips, 1, 1 << 60)):
            for total in totals * unroll:
                b.assign(total, b.fma(b.read(total), half, half))
        b.store(out, b.index(thread * lanes), functools.reduce(b.add, map(b.read, totals)))
    return b.finish(block), 2 * tasks * block * lanes * chains * unroll
