"""A linked plan that makes all its calls in one native call."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np

from aakaar.ir.arrays import Array
from aakaar.ir.dtypes import Number
from aakaar.ir.plan import CheckFailed
from aakaar.runtime.bound import CONTEXT_SLOTS
from aakaar.runtime.buffers import Buffer
from aakaar.runtime.cpu.runner import runner
from aakaar.runtime.cpu.team import Team
from aakaar.runtime.linked import Linkage, LinkedPlan
from aakaar.runtime.timeline import listeners

_OVERWRITES, _ARGUMENT_COUNT = 1, 4  # words of a call, as `runner` describes it


class LinkedExecutable(LinkedPlan):
    def __init__(self, linkage: Linkage, team: Team) -> None:
        super().__init__(linkage)
        self._team, signature = team, linkage.signature
        callees = {callee: callee.subroutine() for callee in dict.fromkeys(linkage.callees)}
        self._scratch_bytes = max(x.arena_bytes for x in callees.values())
        self._is_shared = any(x.is_shared for x in callees.values())
        words = CONTEXT_SLOTS + signature.input_count + len(linkage.outputs) + 1
        words += len(linkage.tables)
        scalars = "".join(["d" if is_float else "q" for is_float in signature.scalar_is_float])
        room = max(x.room_words for x in callees.values())
        self._room_slot = words + len(scalars)
        self.pack_frame = struct.Struct(f"{words}q{scalars}{8 * room}x").pack
        kinds = dict(zip(callees, range(len(callees)), strict=True))
        heads = np.array([x.head for x in callees.values()])[[kinds[x] for x in linkage.callees]]
        heads[linkage.first_overwrite :, _OVERWRITES] = True
        self._ends = np.cumsum(heads.shape[1] + 2 * heads[:, _ARGUMENT_COUNT])
        self._table = _interleaved(heads, np.add(linkage.arguments, (CONTEXT_SLOTS, 0)), self._ends)
        self._steps = self._table.ctypes.data

    def run(self, buffers: Sequence[Buffer], scalars: Sequence[Number], outcome: list[int]) -> None:
        for output in buffers[self.linkage.signature.input_count :]:
            output.prepared = None
        if listeners:  # to whom each callee reports
            return super().run(buffers, scalars, outcome)
        arena = Buffer(self.arena_capacity)
        addresses, _tables = self.addresses_of([*buffers, arena])
        words = (self._room_slot, *addresses, *scalars)
        try:
            failure = runner(self._team).run(
                self._steps, self.pack_frame, words, self._scratch_bytes, self._is_shared, outcome
            )
        finally:
            del arena  # which a traceback would keep
        if failure:
            call = int(np.searchsorted(self._ends, failure.step))
            inner = self.linkage.callees[call].error(failure.inner_step, failure.value)
            raise CheckFailed(self.linkage.labels[call][inner.label], inner.value)


def _interleaved(heads: Array, arguments: Array, ends: Array) -> Array:
    """Each call's head and then its arguments, and the two zeros that end a table."""
    table, is_head = np.zeros(ends[-1] + 2, np.int64), np.zeros(ends[-1], bool)
    is_head[np.append(0, ends[:-1])[:, None] + np.arange(heads.shape[1])] = True
    table[:-2][is_head], table[:-2][~is_head] = heads.ravel(), arguments.ravel()
    return table
