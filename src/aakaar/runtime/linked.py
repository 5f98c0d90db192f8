"""A plan whose steps are calls of other plans, which are compiled and bound already."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aakaar.ir.arrays import Array
from aakaar.ir.dtypes import Number
from aakaar.ir.plan import CheckFailed, Output, Plan
from aakaar.runtime.bound import BoundPlan, Signature
from aakaar.runtime.buffers import capacity_for
from aakaar.runtime.signals import deferred
from aakaar.runtime.turns import lock


class Linkage(NamedTuple):
    """The plan's slots are its inputs, its outputs, an arena, its tables and its scalars."""

    callees: Sequence[Any]  # of each call
    arguments: Array  # of all calls, end to end: for each a slot, and an offset from its address
    labels: Mapping[int, Sequence[int]]  # for each call that has checks, what the plan calls them
    first_overwrite: int  # the first call to overwrite an input. It comes after the last check
    arena_bytes: int
    outputs: Sequence[Output]
    signature: Signature
    tables: Sequence[Callable[[Array], Any]] = ()  # each makes a buffer, from the earlier slots


class _Part:
    """A piece of a buffer, as a callee takes it."""

    __slots__ = ("address", "prepared")

    def __init__(self, address: int) -> None:
        self.address = address


class LinkedPlan(BoundPlan):
    """This form makes each call from Python, on any device."""

    def __init__(self, linkage: Linkage) -> None:
        super().__init__(Plan((), (), tuple(linkage.outputs), ()), linkage.signature)
        self.fit({})
        self.linkage, self.arena_capacity = linkage, capacity_for(linkage.arena_bytes)
        self.allocate = linkage.callees[0].allocate
        self.kernel_count = sum([callee.kernel_count for callee in linkage.callees])
        self.bytes_moved = sum([callee.bytes_moved for callee in linkage.callees])

    def addresses_of(self, buffers: Sequence[Any]) -> tuple[list[int], list[Any]]:
        """Those of the slots up to the arena, and of new tables, which must outlive the run."""
        addresses = [buffer.address for buffer in buffers]
        tables = [fill(np.array(addresses)) for fill in self.linkage.tables]
        return addresses + [table.address for table in tables], tables

    def run(self, buffers: Sequence[Any], scalars: Sequence[Number], outcome: list[int]) -> None:
        callees, first = self.linkage.callees, self.linkage.first_overwrite
        arena = self.allocate(self.arena_capacity)
        addresses, _tables = self.addresses_of([*buffers, arena])
        arguments = (
            _Part(addresses[slot] + offset)
            if slot < len(addresses)
            else scalars[slot - len(addresses)]
            for slot, offset in self.linkage.arguments.tolist()
        )
        with lock:  # a second time, or another thread could come between two calls
            for number in range(first):
                self._call(number, arguments)
            with deferred():
                for number in range(first, len(callees)):
                    self._call(number, arguments)
                outcome.append(0)

    def _call(self, number: int, arguments: Iterator[Any]) -> None:
        callee = self.linkage.callees[number]
        parts, scalars = (list(itertools.islice(arguments, n)) for n in callee.argument_counts)
        try:
            if checks := callee.run(parts, scalars, []):
                checks()
        except CheckFailed as failure:
            raise CheckFailed(self.linkage.labels[number][failure.label], failure.value) from None
