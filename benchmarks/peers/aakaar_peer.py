"""aakaar runs each workload as it is defined: no jit, and no choice of idiom or layout."""

from contextlib import ExitStack

import aakaar
from aakaar.bench.definition import Size, Workload
from aakaar.bench.runners import AAKAAR
from peers import Idioms
from suite.runners import runner

# Options stay in force from one case to the next, so that entering them is never timed.
_options = ExitStack()


def fused(workload: Workload, size: Size) -> Idioms:
    return _plain(workload, size, fuse=True)


def unfused(workload: Workload, size: Size) -> Idioms:
    return _plain(workload, size, fuse=False)


def _plain(workload: Workload, size: Size, *, fuse: bool) -> Idioms:
    _options.close()
    _options.enter_context(aakaar.options(fuse=fuse))
    return {"plain": runner(aakaar, AAKAAR, workload, size)}
