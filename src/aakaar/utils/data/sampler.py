"""Orders in which to take a dataset's samples. Each pass draws a new one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, Generic

from aakaar.frontend.core import arguments
from aakaar.frontend.ops import creation, sampling
from aakaar.frontend.ops.randomness import Generator
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import float64
from aakaar.utils.data.dataset import T_co, shuffled


def _positive(owner: object, name: str, value: int) -> int:
    if arguments.integer(type(owner).__name__, value) < 1:
        raise ValueError(f"{type(owner).__name__}: {name} must be positive, not {value}")
    return value


def drawn(draw: Callable[..., Tensor], *args: Any, generator: Generator | None) -> Iterator[int]:
    positions: list[int] = draw(*args, generator=generator).tolist()
    return iter(positions)


class Sampler(Generic[T_co]):
    """A subclass defines `__iter__`, and `__len__` if the loader is to have one."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__()")


class SequentialSampler(Sampler[int]):
    """The indices from 0 up, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in a random order. Without replacement, none comes again until all have come."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        _positive(self, "the dataset's length", len(data_source))
        _positive(self, "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        """How many indices a pass gives: by default, the dataset's length."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        count, wanted = len(self.data_source), self.num_samples
        if self.replacement:
            return drawn(sampling.randint, count, (wanted,), generator=self.generator)
        passes = (shuffled(count, generator=self.generator) for _ in range(0, wanted, count))
        return itertools.islice(itertools.chain.from_iterable(passes), wanted)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a new random order on each pass."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return (self.indices[n] for n in shuffled(len(self.indices), generator=self.generator))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, drawn in proportion to their weights."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = creation.as_tensor(weights, dtype=float64)
        if self.weights.ndim != 1:
            shape = self.weights.shape
            raise ValueError(f"WeightedRandomSampler: expected a row of weights, not {shape}")
        self.num_samples = _positive(self, "num_samples", num_samples)
        self.replacement, self.generator = replacement, generator

    def __iter__(self) -> Iterator[int]:
        given = self.weights, self.num_samples, self.replacement
        return drawn(sampling.multinomial, *given, generator=self.generator)

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[Any]]):
    """Lists of `batch_size` of a sampler's indices. `drop_last` drops a shorter last one."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = _positive(self, "batch_size", batch_size)

    def __iter__(self) -> Iterator[list[Any]]:
        items = iter(self.sampler)
        while batch := list(itertools.islice(items, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)  # type: ignore[arg-type]
        return whole + bool(rest and not self.drop_last)
