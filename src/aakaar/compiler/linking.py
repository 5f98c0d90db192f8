"""Get the machine code for plans' kernels. While some compile, Python lowers the next."""

from __future__ import annotations

from collections.abc import Callable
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

Linked = dict[str, LoadedKernel]  # by the names that a plan gives its kernels


@phase("lowering")
def compile_kernel(kernel: Kernel, backend: Backend, options: Options) -> tuple[Program, str]:
    """From one kernel of a plan to its loops and their source text."""
    program = backend.lower(kernel)
    if options.verify:
        from aakaar.ir import verify

        verify.verify_program(program)
    return program, backend.emit(program)


class _Code:
    """A kernel's machine code, which begins to compile at once, on another thread."""

    def __init__(self, kernel: Kernel, backend: Backend, options: Options) -> None:
        self._kernel, self._backend, self._options = kernel, backend, options
        self._loaded: LoadedKernel | None = None
        self._start()

    def _start(self) -> None:
        program, source = compile_kernel(self._kernel, self._backend, self._options)
        if len(_under_way) >= UNDER_WAY * get_num_threads():
            next(iter(_under_way)).finish()
        _under_way[self] = program, self._backend.load_soon(source, title(self._kernel))

    def finish(self) -> LoadedKernel:
        if self._loaded is None:
            if self not in _under_way:  # a wait that was interrupted cannot be taken up again
                self._start()
            program, wait = _under_way.pop(self)
            try:
                code, was_compiled = wait()
            except BaseException:
                _under_way.clear()  # or the errors of its plan's other kernels would reach the next
                raise
            counters.kernels_compiled += was_compiled
            self._loaded = LoadedKernel.of(program, code)
        return self._loaded


_kernels: BoundedCache[_Code] = BoundedCache(CACHED_KERNELS)
_under_way: dict[_Code, tuple[Program, Callable[[], tuple[Any, bool]]]] = {}  # the oldest first


def forget_kernels() -> None:
    _kernels.clear()
    _under_way.clear()


def link_soon(plan: Plan, backend: Backend, options: Options) -> Callable[[], Linked]:
    """Start on the plan's kernels, and return what waits for them. Hold the lock for both."""
    kernels = {launch.name: launch.kernel for launch in plan.launches}
    members = find_families(kernels, backend.target, backend.tuning)
    kernels |= {name: member.general for name, member in members.items()}
    codes: dict[str, _Code] = {}
    with collector_paused():
        # The slowest to compile go first, so that the threads finish together.
        for name, kernel in sorted(kernels.items(), key=lambda pair: pair[1].form in _QUICK_FORMS):
            key = (str(kernel), backend, backend.tuning(kernel))
            codes[name] = _kernels.get(key) or _kernels.put(key, _Code(kernel, backend, options))

    def wait() -> Linked:
        loaded = {name: code.finish() for name, code in codes.items()}
        return loaded | {name: loaded[name].with_sizes(x.sizes) for name, x in members.items()}

    return wait
