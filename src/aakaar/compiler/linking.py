"""Get the machine code for a plan's kernels. While some compile, Python lowers the next."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from aakaar.compiler.backend import Backend
from aakaar.compiler.bounded import BoundedCache
from aakaar.compiler.collector import collector_paused
from aakaar.compiler.settings import Options, get_num_threads
from aakaar.ir.kernel import Kernel
from aakaar.ir.loops import Program
from aakaar.ir.plan import Plan
from aakaar.ir.summaries import title
from aakaar.runtime.bound import LoadedKernel
from aakaar.runtime.counters import counters
from aakaar.runtime.timeline import phase

CACHED_KERNELS = 2048
UNDER_WAY = 2  # kernels for each thread, so that a long one leaves no core idle

_kernels: BoundedCache[LoadedKernel] = BoundedCache(CACHED_KERNELS)


def forget_kernels() -> None:
    _kernels.clear()


@phase("lowering")
def compile_kernel(kernel: Kernel, backend: Backend, options: Options) -> tuple[Program, str]:
    """From one kernel of a plan to its loops and their source text."""
    program = backend.lower(kernel)
    if options.verify:
        from aakaar.ir import verify

        verify.verify_program(program)
    return program, backend.emit(program)


@collector_paused()
def link(plan: Plan, backend: Backend, options: Options) -> dict[str, LoadedKernel]:
    """The machine code for each of the kernels' names."""
    kernels: dict[str, LoadedKernel] = {}
    started: deque[tuple[str, object, Program, Callable[[], tuple[Any, bool]]]] = deque()

    def finish_oldest() -> None:
        name, key, program, wait = started.popleft()
        code, was_compiled = wait()
        counters.kernels_compiled += was_compiled
        kernels[name] = _kernels.put(key, LoadedKernel.of(program, code))

    for name, kernel in {launch.name: launch.kernel for launch in plan.launches}.items():
        key = (str(kernel), backend, backend.tuning(kernel))
        if (loaded := _kernels.get(key)) is not None:
            kernels[name] = loaded
            continue
        program, source = compile_kernel(kernel, backend, options)
        if len(started) >= UNDER_WAY * get_num_threads():
            finish_oldest()
        started.append((name, key, program, backend.load_soon(source, title(kernel))))
    while started:
        finish_oldest()
    return kernels
