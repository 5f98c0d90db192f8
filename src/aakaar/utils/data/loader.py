"""Batches of a dataset's samples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic

import numpy as np

from aakaar.frontend import arguments, creation, joining
from aakaar.frontend.handle import Tensor
from aakaar.frontend.randomness import Generator
from aakaar.utils.data.datasets import IterableDataset, Subset, T_co, TensorDataset, shuffled
from aakaar.utils.data.samplers import BatchSampler


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples into tensors, field by field. Python floats give float64, as in PyTorch."""
    first = batch[0]
    if isinstance(first, Tensor):
        return joining.stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.ndarray | np.generic | int | float):
        if len(shapes := {np.shape(sample) for sample in batch}) > 1:
            raise RuntimeError(f"default_collate: the samples' shapes differ: {sorted(shapes)}")
        return creation.from_numpy(np.array(batch))
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if len(lengths := {len(sample) for sample in batch}) > 1:
            raise RuntimeError(f"default_collate: the samples' lengths differ: {sorted(lengths)}")
        fields = [default_collate(field) for field in zip(*batch, strict=True)]
        return type(first)(*fields) if hasattr(first, "_fields") else fields
    raise TypeError(f"default_collate: cannot batch a {type(first).__name__}; pass a collate_fn")


def _converted(sample: Any) -> Any:
    """A sample that is not batched, with tensors for its arrays."""
    if isinstance(sample, np.ndarray | np.generic) and sample.dtype.kind not in "OSU":
        return creation.tensor(sample)
    if isinstance(sample, Mapping):
        return {key: _converted(value) for key, value in sample.items()}
    if isinstance(sample, list | tuple):
        fields = [_converted(field) for field in sample]
        return type(sample)(*fields) if hasattr(sample, "_fields") else fields
    return sample


def _gathered(dataset: Any, indices: Sequence[Any]) -> list[Tensor] | None:
    """A batch as one gather from each tensor, if no subclass has changed what a sample is."""
    while type(dataset).__getitem__ is Subset.__getitem__:
        dataset, indices = dataset.dataset, [dataset.indices[n] for n in indices]
    if type(dataset).__getitem__ is not TensorDataset.__getitem__:
        return None
    positions = np.array(indices)
    if positions.ndim != 1 or positions.dtype.kind != "i":
        return None
    count = len(dataset.tensors[0])
    if (outside := positions[(positions < -count) | (positions >= count)]).size:
        raise IndexError(f"DataLoader: index {outside[0]} is out of range for {count} samples")
    rows = (positions % count).astype(np.int64)
    on = {x: creation.tensor(rows, device=x) for x in {x.device for x in dataset.tensors}}
    return [tensor.index_select(0, on[tensor.device]) for tensor in dataset.tensors]


class DataLoader(Generic[T_co]):
    """Batches, made in the calling thread. Each pass draws its order from the generator."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        *,
        generator: Generator | None = None,
    ) -> None:
        name = "DataLoader"
        arguments.refuse(name, num_workers=num_workers != 0, pin_memory=pin_memory)
        if batch_size is not None and arguments.integer(name, batch_size) < 1:
            raise ValueError(f"{name}: batch_size must be positive, not {batch_size}")
        if batch_size is None and drop_last:
            raise ValueError(f"{name}: drop_last needs a batch_size")
        orders = bool(shuffle) + (sampler is not None) + (batch_sampler is not None)
        if orders > 1:
            raise ValueError(f"{name}: give at most one of shuffle, sampler and batch_sampler")
        if orders and isinstance(dataset, IterableDataset):
            raise ValueError(f"{name}: an IterableDataset takes no shuffle and no sampler")
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ValueError(f"{name}: batch_sampler excludes batch_size and drop_last")
        self.dataset, self.shuffle, self.drop_last = dataset, bool(shuffle), drop_last
        self.sampler, self.batch_sampler, self.num_workers = sampler, batch_sampler, num_workers
        self.generator = generator
        self.batch_size = batch_size if batch_sampler is None else None
        self.collate_fn = collate_fn or (_converted if batch_size is None else default_collate)

    def __len__(self) -> int:
        counted: Any = next(
            x for x in (self.batch_sampler, self.sampler, self.dataset) if x is not None
        )
        return len(self._batches(counted))

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            samples = iter(self.dataset)
            return map(self.collate_fn, self._batches(samples) if self.batch_size else samples)
        if self.batch_sampler is not None:
            return map(self._fetch, self.batch_sampler)
        order = self.sampler
        if order is None:
            count = len(self.dataset)
            order = shuffled(count, generator=self.generator) if self.shuffle else range(count)
        if self.batch_size is None:
            return (self.collate_fn(self.dataset[index]) for index in order)
        return map(self._fetch, self._batches(order))

    def _batches(self, items: Iterable[Any]) -> BatchSampler:
        return BatchSampler(items, self.batch_size or 1, self.drop_last)

    def _fetch(self, indices: Sequence[Any]) -> Any:
        if self.collate_fn is default_collate and (batch := _gathered(self.dataset, indices)):
            return batch
        return self.collate_fn([self.dataset[index] for index in indices])
