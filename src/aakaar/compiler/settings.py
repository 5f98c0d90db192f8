"""What governs compilation: options for each thread, and two switches for the whole process."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import NamedTuple

from aakaar.runtime.cpu.cores import default_threads
from aakaar.runtime.signals import scope


class Options(NamedTuple):
    fuse: bool = True
    check_nan: bool = False
    interpret: bool = False  # run the reference interpreter in place of generated code
    verify: bool = False  # check each IR that a pass or a schedule gives
    op_by_op: bool | None = None  # for every graph or for none, if not as `tiering` decides
    deterministic: bool = False  # set by `options_for` alone
    donates_in_pairs: bool = False  # a donated input goes only to the output at its own position
    tf32_products: bool = False  # read by an importer, whose graph does not say
    tf32_convolutions: bool = False


class _PerThread(threading.local):
    options = Options()  # what a thread starts with


current = _PerThread()
deterministic = False  # for all threads
_threads = 0


def options_for(on_gpu: int) -> Options:
    """The thread's. A CPU's plans are always deterministic, so only a GPU's get that switch."""
    options = current.options
    return options._replace(deterministic=True) if on_gpu and deterministic else options


@scope
def overridden(**changes: bool) -> Iterator[None]:
    before = current.options
    current.options = before._replace(**changes)
    try:
        yield
    finally:
        current.options = before


def get_num_threads() -> int:
    """How many threads a large kernel runs on."""
    global _threads
    if not _threads:
        _threads = default_threads()
    return _threads


def set_num_threads(count: int) -> None:
    """Run large kernels on `count` threads. Results keep the same bits."""
    global _threads
    if isinstance(count, bool) or not isinstance(count, int) or count < 1:
        raise ValueError(f"set_num_threads: expected a positive integer, not {count!r}")
    _threads = count
