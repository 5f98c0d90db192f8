"""Share a dataset among the ranks of a job."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sized
from typing import Any

from aakaar.distributed import membership
from aakaar.frontend.core import arguments
from aakaar.utils.data.dataset import shuffled
from aakaar.utils.data.sampler import Sampler

__all__ = ["DistributedSampler"]


class _Derived:
    """An attribute that follows from the others, until the program gives it a value."""

    def __init__(self, formula: Callable[[Any], int]) -> None:
        self._formula = formula

    def __get__(self, instance: object, owner: type | None = None) -> int:
        return self if instance is None else self._formula(instance)  # type: ignore[return-value]


class DistributedSampler(Sampler[int]):
    """One rank's indices. Every rank gets as many, so the first few repeat or the last few go."""

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        name = "DistributedSampler"
        num_replicas = membership.current(name).size if num_replicas is None else num_replicas
        rank = membership.current(name).rank if rank is None else rank
        numbers = arguments.integers(name, (num_replicas, rank, seed))
        self.num_replicas, self.rank, self.seed = numbers
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"{name}: there is no rank {rank} among {num_replicas} replicas")
        self.dataset, self.shuffle, self.drop_last, self.epoch = dataset, shuffle, drop_last, 0

    def set_epoch(self, epoch: int) -> None:
        """The order depends on `seed + epoch` alone, so call this before each pass."""
        self.epoch = arguments.integer("set_epoch", epoch)

    @_Derived
    def num_samples(self) -> int:
        """How many indices each rank gets."""
        whole, rest = divmod(len(self.dataset), self.num_replicas)
        return whole + bool(rest and not self.drop_last)

    @_Derived
    def total_size(self) -> int:
        """How many indices all the ranks get together."""
        return self.num_samples * self.num_replicas

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        count, stride = len(self.dataset), self.num_replicas
        order = shuffled(count, self.seed + self.epoch) if self.shuffle else range(count)
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, stride)
