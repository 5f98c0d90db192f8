"""A plan whose steps are calls of other plans, which are compiled and bound already."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aakaar.ir.arrays import Array
from aakaar.ir.dtypes import Number
from aakaar.ir.plan import CheckFailed, Output, Plan
from aakaar.runtime.bound import CONTEXT_SLOTS, BoundPlan, Signature
from aakaar.runtime.buffers import capacity_for
from aakaar.runtime.signals import deferred
from aakaar.runtime.turns import lock

Place = tuple[int, int]  # a slot of the frame, and an offset from the address in that


class Linkage(NamedTuple):
    """After the context, the slots are the plan's inputs, outputs, arena, tables and scalars."""

    callees: Sequence[Any]  # of each call
    arguments: Sequence[Sequence[int]]  # of each call: its buffers and then its scalars, by number
    places: Sequence[Place]  # of each number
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
        for callee in linkage.callees:
            self.kernel_count += callee.kernel_count
            self.bytes_moved += callee.bytes_moved

    def addresses_of(self, buffers: Sequence[Any]) -> tuple[list[int], list[Any]]:
        """Those of the slots up to the arena, and of new tables, which must outlive the run."""
        addresses = [buffer.address for buffer in buffers]
        tables = [fill(np.array(addresses)) for fill in self.linkage.tables]
        return addresses + [table.address for table in tables], tables

    def run(self, buffers: Sequence[Any], scalars: Sequence[Number], outcome: list[int]) -> None:
        callees, first = self.linkage.callees, self.linkage.first_overwrite
        arena = self.allocate(self.arena_capacity)
        addresses, _tables = self.addresses_of([*buffers, arena])
        frame = [*[0] * CONTEXT_SLOTS, *addresses, *scalars]
        with lock:  # a second time, or another thread could come between two calls
            for number in range(first):
                self._call(number, frame)
            with deferred():
                for number in range(first, len(callees)):
                    self._call(number, frame)
                outcome.append(0)

    def _call(self, number: int, frame: Sequence[Any]) -> None:
        callee = self.linkage.callees[number]
        count = callee.buffer_count
        places = [self.linkage.places[n] for n in self.linkage.arguments[number]]
        parts = [_Part(frame[slot] + offset) for slot, offset in places[:count]]
        scalars = [frame[slot] for slot, _ in places[count:]]
        try:
            if checks := callee.run(parts, scalars, []):
                checks()
        except CheckFailed as failure:
            raise CheckFailed(self.linkage.labels[number][failure.label], failure.value) from None
