"""The processes that make a loader's batches ahead of their use."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import pickle
import random
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing.context import BaseContext
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from aakaar.compiler import settings
from aakaar.frontend.ops import copying, randomness
from aakaar.frontend.tensor_class import Tensor

_fetch: Callable[[Any], Any]  # in a worker: from indices to their batch
_pickled: list[Tensor] | None = None  # in a worker: the tensors of the batch that is being sent


def _sent(tensor: Tensor) -> tuple[Any, ...]:
    """A pickle makes a leaf of any tensor, so what a worker computed would silently not train."""
    if not tensor.is_leaf:
        raise RuntimeError("DataLoader: gradients cannot pass between processes; use detach()")
    if _pickled is not None:
        _pickled.append(tensor)
    # With its offset, a dataset's last row would have a storage as large as the dataset.
    return copying.reduced(tensor, keeps_offset=False)


ForkingPickler.register(Tensor, _sent)


class _Aliases:
    """Pickled after a batch, it makes the tensors that overlapped share memory again."""

    def __reduce__(self) -> tuple[Any, ...]:
        assert _pickled is not None
        groups = copying.overlapping(_pickled)
        _pickled.clear()
        return copying.realias, (groups,)


class Workers:
    """They take the batches in strict turns, so that a seed fixes what each batch draws."""

    def __init__(
        self,
        count: int,
        fetch: Callable[[Any], Any],
        seed: int,
        prepare: Callable[[int], object] | None,
        context: BaseContext | str | None,
    ) -> None:
        if not isinstance(context, BaseContext):
            context = multiprocessing.get_context(context)
        self._pools = [
            ProcessPoolExecutor(1, context, _start, (number, fetch, seed + number, prepare))
            for number in range(count)
        ]

    def submit(self, order: Iterable[Any]) -> Iterator[Future[Any]]:
        """Ask for one more batch each time that this is advanced."""
        for pool, indices in zip(itertools.cycle(self._pools), order):
            yield pool.submit(_work, indices)

    def close(self) -> None:
        for pool in self._pools:
            pool.shutdown(wait=False, cancel_futures=True)


class Prefetcher(Iterator[Any]):
    """One pass, with `ahead` batches asked for at once. It goes on after a batch that fails."""

    def __init__(self, workers: Workers, order: Iterable[Any], ahead: int, closes: bool) -> None:
        self._workers, self._closes, self._requests = workers, closes, workers.submit(order)
        self._waiting = deque(itertools.islice(self._requests, ahead))

    def __next__(self) -> Any:
        self._waiting.extend(itertools.islice(self._requests, 1))
        if not self._waiting:
            self.close()
            raise StopIteration
        batch, _ = self._waiting.popleft().result()
        return batch

    def close(self) -> None:
        if self._closes:
            self._workers.close()

    __del__ = close


def _start(
    number: int, fetch: Callable[[Any], Any], seed: int, prepare: Callable[[int], object] | None
) -> None:
    global _fetch, _pickled
    _fetch, _pickled = fetch, []
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    threading.Thread(target=_end_with_parent, daemon=True).start()
    settings.set_num_threads(1)
    for restart in (randomness.manual_seed, random.seed, np.random.seed):
        restart(seed)  # or each forked worker would draw the same augmentations
    if prepare is not None:
        prepare(number)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(indices: Any) -> tuple[Any, _Aliases]:
    try:
        return _fetch(indices), _Aliases()
    except Exception as error:
        try:
            pickle.loads(pickle.dumps(error))
        except Exception:  # the parent would see only a broken pool
            raise RuntimeError(f"DataLoader: a worker raised {error!r}") from error
        raise
