"""A mapping with a bound on its total weight."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class BoundedCache(Generic[T]):
    """Entries live in two generations, and the older is dropped when the newer fills.

    That approximates least-recently-used, and a hit hashes its key, which may be long, only once.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.clear()

    def clear(self) -> None:
        self._new: dict[Hashable, tuple[T, int]] = {}
        self._old: dict[Hashable, tuple[T, int]] = {}
        self._weight = 0

    def get(self, key: Hashable) -> T | None:
        entry = self._new.get(key)
        if entry is None and (entry := self._old.pop(key, None)) is not None:
            self.put(key, *entry)
        return None if entry is None else entry[0]

    def put(self, key: Hashable, value: T, weight: int = 1) -> T:
        if self._weight >= self._capacity // 2:
            self._new, self._old, self._weight = {}, self._new, 0
        self._new[key] = value, weight
        self._weight += weight
        return value
