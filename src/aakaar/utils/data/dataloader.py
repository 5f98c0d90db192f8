"""Batches of a dataset's samples."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np

from aakaar.frontend.core import arguments
from aakaar.frontend.ops import creation, sampling
from aakaar.frontend.ops.randomness import Generator
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.arrays import Array
from aakaar.utils.data.collate import default_collate, default_convert
from aakaar.utils.data.dataset import IterableDataset, Subset, T_co, TensorDataset, samples
from aakaar.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, drawn

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

    from aakaar.utils.data.workers import Workers

__all__ = ["DataLoader", "default_collate"]

T = TypeVar("T")
Collate = Callable[[Any], Any]


def _reads_as(dataset: Any, kind: type[Any]) -> bool:
    """Whether neither a subclass nor the object itself has changed how samples are read."""
    batched = getattr(dataset, "__getitems__", None)
    return getattr(type(dataset), "__getitem__", None) is kind.__getitem__ and (
        getattr(batched, "__func__", batched) is getattr(kind, "__getitems__", None)
    )


def _rows_of(dataset: Any, indices: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """The dataset inside any subsets, and where these samples lie in it."""
    while _reads_as(dataset, Subset):
        dataset, indices = dataset.dataset, [dataset.indices[n] for n in indices]
    return dataset, indices


def _is_gathered(dataset: Any, collate: Collate) -> bool:
    """Whether a batch is one gather from each tensor: nothing has changed what a sample is."""
    inner, _ = _rows_of(dataset, ())
    return collate is default_collate and _reads_as(inner, TensorDataset)


def _gather(dataset: TensorDataset, positions: Array) -> list[Tensor]:
    count = len(dataset.tensors[0])
    if (outside := positions[(positions < -count) | (positions >= count)]).size:
        raise IndexError(f"DataLoader: index {outside[0]} is out of range for {count} samples")
    rows = (positions % count).astype(np.int64)
    on = {x: creation.tensor(rows, device=x) for x in {x.device for x in dataset.tensors}}
    return [tensor.index_select(0, on[tensor.device]) for tensor in dataset.tensors]


def _batch(dataset: Any, collate: Collate, indices: Sequence[Any]) -> Any:
    if _is_gathered(dataset, collate):
        inner, rows = _rows_of(dataset, indices)
        if (positions := np.array(rows)).ndim == 1 and positions.dtype.kind == "i":
            return _gather(inner, positions)
    return collate(samples(dataset, indices))


def _sample(dataset: Any, collate: Collate, index: Any) -> Any:
    return collate(dataset[index])


def _begun(order: Iterable[Any]) -> Iterator[Any]:
    rest = iter(order)
    return itertools.chain(list(itertools.islice(rest, 1)), rest)


def _grouped(stream: Iterator[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    """Not a generator, which one bad sample would end for good."""
    groups = iter(lambda: list(itertools.islice(stream, size)), [])
    return filter(lambda group: len(group) == size or not drop_last, groups)


class DataLoader(Generic[T_co]):
    """Batches of a dataset. Each pass draws its order from the generator.

    With `num_workers`, that many processes make the batches ahead of their use. `pin_memory`
    changes nothing, since a transfer to a GPU happens at once.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Collate | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        *,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: BaseContext | str | None = None,
        generator: Generator | None = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
    ) -> None:
        name, is_stream = "DataLoader", isinstance(dataset, IterableDataset)
        if batch_size is not None and arguments.integer(name, batch_size) < 1:
            raise ValueError(f"{name}: batch_size must be positive, not {batch_size}")
        if batch_size is None and drop_last:
            raise ValueError(f"{name}: drop_last needs a batch_size")
        orders = bool(shuffle) + (sampler is not None) + (batch_sampler is not None)
        if orders > 1:
            raise ValueError(f"{name}: give at most one of shuffle, sampler and batch_sampler")
        if orders and is_stream:
            raise ValueError(f"{name}: an IterableDataset takes no shuffle and no sampler")
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ValueError(f"{name}: batch_sampler excludes batch_size and drop_last")
        if arguments.integer(name, num_workers) < 0:
            raise ValueError(f"{name}: num_workers must not be negative, but is {num_workers}")
        if prefetch_factor is not None and arguments.integer(name, prefetch_factor) < 1:
            raise ValueError(f"{name}: prefetch_factor must be positive, not {prefetch_factor}")
        if num_workers and is_stream:
            raise NotImplementedError(
                f"{name}: num_workers is not supported for an IterableDataset"
            )

        self.dataset, self.shuffle, self.drop_last = dataset, bool(shuffle), drop_last
        self.batch_size = batch_size if batch_sampler is None else None
        self._sampler, self._batch_sampler, self.generator = sampler, batch_sampler, generator
        self.collate_fn = collate_fn or (default_convert if batch_size is None else default_collate)
        self.num_workers, self.pin_memory = num_workers, pin_memory
        self.worker_init_fn, self.multiprocessing_context = worker_init_fn, multiprocessing_context
        self.prefetch_factor, self.persistent_workers = prefetch_factor or 2, persistent_workers
        self._workers: Workers | None = None
        self._made: dict[object, tuple[tuple[Any, ...], Any]] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of an earlier release lacks the workers' settings, and has plain samplers."""
        DataLoader.__init__(self, state["dataset"])
        for name, value in state.items():
            setattr(self, name, value)

    def _kept(self, kind: Callable[..., T], *given: Any) -> T:
        """A sampler of the loader's own. It lasts, with any edits, until its arguments change."""
        before, sampler = self._made.get(kind, ((), None))
        if not before or any(map(operator.is_not, before, given)):
            sampler = kind(*given)
            self._made = self._made | {kind: (given, sampler)}  # a copy may share the old dict
        return cast(T, sampler)

    @property
    def sampler(self) -> Iterable[Any] | None:
        """The one that was given, or else the one that `shuffle` stands for. A stream has none."""
        if self._sampler is not None or isinstance(self.dataset, IterableDataset):
            return self._sampler
        if self.shuffle and len(self.dataset):
            return self._kept(RandomSampler, self.dataset, False, None, self.generator)
        return self._kept(SequentialSampler, self.dataset)

    @sampler.setter
    def sampler(self, sampler: Iterable[Any] | None) -> None:
        self._sampler = sampler

    @property
    def batch_sampler(self) -> Iterable[Sequence[Any]] | None:
        """The one that was given, or else one that groups `sampler`. None without batches."""
        if self._batch_sampler is not None or self.batch_size is None:
            return self._batch_sampler
        return self._kept(BatchSampler, self._singles(), self.batch_size, self.drop_last)

    @batch_sampler.setter
    def batch_sampler(self, batch_sampler: Iterable[Sequence[Any]] | None) -> None:
        self._batch_sampler = batch_sampler

    def _singles(self) -> Any:
        """The indices one by one, or a stream's samples themselves."""
        return self.dataset if (sampler := self.sampler) is None else sampler

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.batch_sampler if self._auto_collation else self._singles()

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __iter__(self) -> Iterator[Any]:
        return self._get_iterator()

    def _get_iterator(self) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            stream = iter(self.dataset)
            if self.batch_size is not None:
                stream = _grouped(stream, self.batch_size, self.drop_last)
            return map(self.collate_fn, stream)
        order = self._index_sampler
        fetch = partial(_batch if self._auto_collation else _sample, self.dataset, self.collate_fn)
        if self.shuffle and self._sampler is None and self._batch_sampler is None:
            order = _begun(order)  # drawn now, whatever else draws before the first batch
        is_quicker_here = _is_gathered(self.dataset, self.collate_fn) and not self.worker_init_fn
        if not self.num_workers or is_quicker_here:
            return map(fetch, order)
        # Workers that persist need no other, but a run that resumes must draw what this one does.
        [seed] = drawn(sampling.randint, 1 << 31, (1,), generator=self.generator)
        return self._from_workers(fetch, iter(order), seed)

    def _from_workers(
        self, fetch: Callable[[Any], Any], order: Iterator[Any], seed: int
    ) -> Iterator[Any]:
        from aakaar.utils.data.workers import Prefetcher, Workers  # few need multiprocessing

        workers = self._workers
        if workers is None:
            how = (self.worker_init_fn, self.multiprocessing_context)
            workers = Workers(self.num_workers, fetch, seed, *how)
        if self.persistent_workers:
            self._workers = workers
        ahead = self.prefetch_factor * self.num_workers
        return Prefetcher(workers, order, ahead, closes=not self.persistent_workers)
