"""aakaar runs each workload as it is defined: it gets no choice of idiom or layout."""

from contextlib import ExitStack

import aakaar
from aakaar.bench.definition import Size, Workload
from aakaar.bench.runners import AAKAAR
from peers import Idioms
from suite.runners import Decorator, runner, undecorated

# Options stay in force from one case to the next, so that entering them is never timed.
_options = ExitStack()


def plain(workload: Workload, size: Size) -> Idioms:
    return _as_defined(workload, size)


def jitted(workload: Workload, size: Size) -> Idioms:
    return _as_defined(workload, size, aakaar.jit)


def unfused(workload: Workload, size: Size) -> Idioms:
    return _as_defined(workload, size, fuse=False)


def _as_defined(
    workload: Workload, size: Size, decorate: Decorator = undecorated, *, fuse: bool = True
) -> Idioms:
    _options.close()
    _options.enter_context(aakaar.options(fuse=fuse))
    return {"plain": runner(aakaar, AAKAAR, workload, size, decorate)}
