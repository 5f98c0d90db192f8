"""Measure how fast all the cores can move as many bytes as a workload touches.

aakaar's own ceiling is a copy too large for any cache. Most workloads here fit in the last level,
and would beat a floor that was set by main memory.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import aakaar

_LEAST_SHARE = 1 << 19  # With fewer bytes for a thread, it is NumPy's call that gets timed.
_TRIAL_BYTES, _TRIALS = 1 << 27, 3


def bytes_per_second(footprint: int) -> float:
    """The best rate of copying or of only reading, over and over, within `footprint` bytes."""
    threads = aakaar.get_num_threads()
    share = max(footprint // threads, _LEAST_SHARE)
    blocks = [np.ones((2, share // 8), np.int32) for _ in range(threads)]
    passes = max(_TRIAL_BYTES // share, 1)

    def seconds(move: Callable[[np.ndarray], object]) -> float:
        start = time.perf_counter()
        list(pool.map(lambda block: [move(block) for _ in range(passes)], blocks))
        return time.perf_counter() - start

    with ThreadPoolExecutor(threads) as pool:  # NumPy lets go of the GIL in both.
        moves = [lambda block: np.copyto(*block), np.ndarray.max]
        best = min(seconds(move) for move in moves * _TRIALS)
    return passes * sum(block.nbytes for block in blocks) / best
