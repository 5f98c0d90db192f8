"""Get the machine code for a plan's kernels. While some compile, Python lowers the next."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from aakaar.compiler.backend import Backend
from aakaar.compiler.bounded import BoundedCache
from aakaar.compiler.collector import collector_paused
from aakaar.compiler.settings import Options, get_num_threads
from aakaar.ir.kernel import Form, Kernel
from aakaar.ir.loops import Program
from aakaar.ir.plan import Plan
from aakaar.ir.summaries import title
from aakaar.passes.families import find_families
from aakaar.runtime.bound import LoadedKernel
from aakaar.runtime.counters import counters
from aakaar.runtime.timeline import phase

CACHED_KERNELS = 2048
UNDER_WAY = 2  # kernels for each thread, so that a long one leaves no core idle
_QUICK_FORMS = (Form.MAP, Form.ROWS, Form.COLUMNS, Form.SCAN)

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
    kernels = {launch.name: launch.kernel for launch in plan.launches}
    members = find_families(kernels, backend.target, backend.tuning)
    kernels |= {name: member.general for name, member in members.items()}
    keys = {name: (str(x), backend, backend.tuning(x)) for name, x in kernels.items()}
    loaded = _load({keys[name]: kernel for name, kernel in kernels.items()}, backend, options)
    return {
        name: loaded[key].with_sizes(members[name].sizes) if name in members else loaded[key]
        for name, key in keys.items()
    }


def _load(
    kernels: Mapping[Hashable, Kernel], backend: Backend, options: Options
) -> dict[Hashable, LoadedKernel]:
    loaded: dict[Hashable, LoadedKernel] = {}
    started: deque[tuple[Hashable, Program, Callable[[], tuple[Any, bool]]]] = deque()

    def finish_oldest() -> None:
        key, program, wait = started.popleft()
        code, was_compiled = wait()
        counters.kernels_compiled += was_compiled
        loaded[key] = _kernels.put(key, LoadedKernel.of(program, code))

    # The slowest to compile go first, so that the threads finish together.
    for key, kernel in sorted(kernels.items(), key=lambda pair: pair[1].form in _QUICK_FORMS):
        if (found := _kernels.get(key)) is not None:
            loaded[key] = found
            continue
        program, source = compile_kernel(kernel, backend, options)
        if len(started) >= UNDER_WAY * get_num_threads():
            finish_oldest()
        started.append((key, program, backend.load_soon(source, title(kernel))))
    while started:
        finish_oldest()
    return loaded
