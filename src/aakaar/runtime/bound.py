"""A plan with its sizes known: what running it takes on any device.

A run lays out a frame of 64-bit words: zero, the status, the arena, the device's own words, then
the plan's inputs, outputs and scalars. Each argument of a kernel is `frame[slot] + addend`.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from aakaar.ir.index import Index, evaluate
from aakaar.ir.loops import THREADS, Program
from aakaar.ir.plan import Area, Launch, Location, Plan
from aakaar.runtime.buffers import capacity_for

ZERO_SLOT, STATUS_SLOT, ARENA_SLOT, CONTEXT_SLOTS = 0, 1, 2, 5
ALIGNMENT = 256  # of each part of the arena

Argument = tuple[int, int]  # slot and addend
B = TypeVar("B")


class Function(NamedTuple):
    """A kernel's loaded code, and what its loop program asks of a launch."""

    code: Any
    symbols: tuple[str, ...]
    tasks: Index
    scratch_bytes: Index
    block_threads: int

    @classmethod
    def of(cls, program: Program, code: Any) -> Function:
        symbols = tuple(symbol.name for symbol in program.symbols)
        return cls(code, symbols, program.tasks, program.scratch_bytes, program.block_threads)


class Signature(NamedTuple):
    """What one run gives a plan."""

    sizes: Mapping[str, int]  # the symbols' values
    input_count: int
    scalar_is_float: Sequence[bool]


def _aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class BoundPlan:
    def __init__(self, plan: Plan, signature: Signature) -> None:
        self.plan, self.sizes = plan, signature.sizes
        self.kernel_count = len(plan.launches)
        self.bytes_moved = plan.bytes_moved(self.size)
        self._first_output = CONTEXT_SLOTS + signature.input_count
        self._first_scalar = self._first_output + len(plan.outputs)
        scalars = "".join("d" if is_float else "q" for is_float in signature.scalar_is_float)
        self.pack_frame = struct.Struct(f"{self._first_scalar}q{scalars}").pack
        self._outputs = [(x.reuses, capacity_for(self.size(x.nbytes))) for x in plan.outputs]

    def size(self, size: Index) -> int:
        return evaluate(size, self.sizes)

    def lay_out_arena(self, scratch_bytes: int) -> int:
        """Put the slots after the kernels' scratch, and return the arena's capacity."""
        end, self._slots = _aligned(scratch_bytes), []
        for tenants in self.plan.arena:
            self._slots.append(end)
            end += _aligned(max(map(self.size, tenants)))
        return capacity_for(end) if end else 0

    def address(self, location: Location) -> Argument:
        if location.area is Area.ARENA:
            return ARENA_SLOT, self._slots[location.number]
        first = CONTEXT_SLOTS if location.area is Area.INPUT else self._first_output
        return first + location.number, 0

    def scalars(self, launch: Launch) -> list[Argument]:
        return [(self._first_scalar + number, 0) for number in launch.scalars]

    def symbols(self, function: Function, threads: int = 1) -> list[Argument]:
        return [(ZERO_SLOT, threads if s == THREADS else self.sizes[s]) for s in function.symbols]

    def outputs(self, inputs: Sequence[B], allocate: Callable[[int], B]) -> list[B]:
        return [allocate(size) if old is None else inputs[old] for old, size in self._outputs]
