"""Get the machine code for a plan's kernels. While some compile, Python lowers the next."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from aakaar.compiler.backends import Backend
from aakaar.compiler.bounded import BoundedCache
from aakaar.compiler.pipeline import compile_kernel
from aakaar.compiler.settings import Options, get_num_threads
from aakaar.ir.loops import Program
from aakaar.ir.plan import Plan
from aakaar.ir.summaries import title
from aakaar.runtime.bound import Function
from aakaar.runtime.counters import counters

CACHED_KERNELS = 2048
UNDER_WAY = 2  # kernels for each thread, so that a long one leaves no core idle

_functions: BoundedCache[Function] = BoundedCache(CACHED_KERNELS)


def forget_functions() -> None:
    _functions.clear()


def link(plan: Plan, backend: Backend, options: Options) -> dict[str, Function]:
    """The function for each of the kernels' names."""
    functions: dict[str, Function] = {}
    started: deque[tuple[str, object, Program, Callable[[], tuple[Any, bool]]]] = deque()

    def finish_oldest() -> None:
        name, key, program, wait = started.popleft()
        code, was_compiled = wait()
        counters.kernels_compiled += was_compiled
        functions[name] = _functions.put(key, Function.of(program, code))

    for name, kernel in {launch.name: launch.kernel for launch in plan.launches}.items():
        key = (str(kernel), backend)
        if (function := _functions.get(key)) is not None:
            functions[name] = function
            continue
        program, source = compile_kernel(kernel, backend.generator, options)
        if len(started) >= UNDER_WAY * get_num_threads():
            finish_oldest()
        started.append((name, key, program, backend.load_soon(source, title(kernel))))
    while started:
        finish_oldest()
    return functions
