"""A linked plan that makes all its calls in one native call."""

from __future__ import annotations

import array
import struct
from collections.abc import Sequence

from aakaar.ir.dtypes import Number
from aakaar.ir.plan import CheckFailed
from aakaar.runtime.bound import CONTEXT_SLOTS
from aakaar.runtime.buffers import Buffer
from aakaar.runtime.cpu.runner import runner
from aakaar.runtime.cpu.team import Team
from aakaar.runtime.linked import Linkage, LinkedPlan
from aakaar.runtime.timeline import listeners


class LinkedExecutable(LinkedPlan):
    def __init__(self, linkage: Linkage, team: Team) -> None:
        super().__init__(linkage)
        self._team, signature = team, linkage.signature
        heads, room, self._scratch_bytes, self._is_shared = {}, 0, 0, False
        for callee in dict.fromkeys(linkage.callees):
            heads[callee], room_words, arena_bytes, is_shared = callee.subroutine()
            room, self._scratch_bytes = max(room, room_words), max(self._scratch_bytes, arena_bytes)
            self._is_shared |= is_shared
        words = CONTEXT_SLOTS + self.buffer_count + 1 + len(linkage.tables)
        scalars = "".join(["d" if is_float else "q" for is_float in signature.scalar_is_float])
        self._room_slot = words + len(scalars)
        self.pack_frame = struct.Struct(f"{words}q{scalars}{8 * room}x").pack
        table: list[int] = []
        self._checked: dict[int, int] = {}  # each call that may fail, by the word at which it ends
        places, labels, first_overwrite = linkage.places, linkage.labels, linkage.first_overwrite
        for call, callee in enumerate(linkage.callees):
            table += callee.subroutine(True).head if call == first_overwrite else heads[callee]
            for number in linkage.arguments[call]:
                table += places[number]
            if call in labels:
                self._checked[len(table)] = call
        self._table = array.array("q", [*table, 0, 0])
        self._steps = self._table.buffer_info()[0]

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
            call = self._checked[failure.step]
            inner = self.linkage.callees[call].error(failure.inner_step, failure.value)
            raise CheckFailed(self.linkage.labels[call][inner.label], inner.value)
