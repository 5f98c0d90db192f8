"""Collections of samples."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from aakaar.frontend.core import arguments
from aakaar.frontend.ops import randomness
from aakaar.frontend.ops.randomness import Generator
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import float64

T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """A subclass defines `__getitem__` and `__len__`.

    If it defines `__getitems__(indices)` too, a loader asks that for each batch's samples.
    """

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__()")

    def __add__(self, other: Dataset[T_co]) -> ConcatDataset[T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co]):
    """A stream of samples. A subclass defines `__iter__`."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__()")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Each sample is one row of every tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        shapes = [arguments.tensor_argument("TensorDataset", x).shape for x in tensors]
        if () in shapes or len({shape[0] for shape in shapes}) != 1:
            raise ValueError(f"TensorDataset: expected equal numbers of rows, not {shapes}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


def samples(dataset: Any, indices: Sequence[Any]) -> Any:
    """One batch's samples, not yet collated."""
    if callable(fetch := getattr(dataset, "__getitems__", None)):
        return fetch(indices)
    return [dataset[index] for index in indices]


class Subset(Dataset[T_co]):
    """The samples of `dataset` at `indices`, in that order."""

    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> T_co:
        if isinstance(index, list):
            return self.dataset[[self.indices[n] for n in index]]
        return self.dataset[self.indices[index]]

    def __getitems__(self, indices: Sequence[Any]) -> Any:
        kind = type(self)
        if kind.__getitem__ is not Subset.__getitem__ and kind.__getitems__ is Subset.__getitems__:
            return [self[n] for n in indices]  # a subclass has changed only what one sample is
        return samples(self.dataset, [self.indices[n] for n in indices])

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[T_co]):
    """One dataset after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise ValueError("ConcatDataset: the list of datasets is empty")
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        """The running total of the datasets' lengths."""
        return list(itertools.accumulate(map(len, sequence)))

    def __getitem__(self, index: int) -> T_co:
        if not -len(self) <= index < len(self):
            raise IndexError(f"ConcatDataset: there is no index {index} among {len(self)} samples")
        index %= len(self)
        part = bisect.bisect_right(self.cumulative_sizes, index)
        sample: T_co = self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def shuffled(count: int, seed: int | None = None, generator: Generator | None = None) -> list[int]:
    """A permutation that depends on `seed` alone, or else on the generator's state."""
    draw: Callable[..., Tensor] = randomness.rand
    order: list[int] = draw(count, dtype=float64, seed=seed, generator=generator).argsort().tolist()
    return order


def random_split(
    dataset: Dataset[T_co], lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[T_co]]:
    """Disjoint random subsets. `lengths` are counts, or fractions that add up to 1."""
    total = len(dataset)  # type: ignore[arg-type]
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for n in range(total - sum(counts)):
            counts[n % len(counts)] += 1
    else:
        counts = [int(length) for length in lengths if length == int(length)]
    if len(counts) != len(lengths) or sum(counts) != total or min(counts, default=0) < 0:
        raise ValueError(
            f"random_split: the lengths {list(lengths)} are neither counts that add up to {total} "
            "nor fractions that add up to 1"
        )
    order, ends = shuffled(total, generator=generator), itertools.accumulate(counts, initial=0)
    return [Subset(dataset, order[start:end]) for start, end in itertools.pairwise(ends)]
