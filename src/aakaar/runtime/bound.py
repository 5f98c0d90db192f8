"""A plan with its sizes known: what running it takes on any device.

A run lays out a frame of 64-bit words: zero, the status, the arena, the device's own words, then
the plan's inputs, outputs, prepared weights and scalars. Each argument of a kernel is
`frame[slot] + addend`.

Whatever depends on the sizes is left as a named blank, so that new sizes only fill the blanks in.
"""

from __future__ import annotations

import operator
import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from aakaar.ir.dtypes import Number
from aakaar.ir.index import Index, evaluate
from aakaar.ir.loops import THREADS, Program
from aakaar.ir.plan import Area, CheckFailed, Copy, Launch, Location, Plan
from aakaar.runtime.buffers import Buffer, capacity_for
from aakaar.runtime.counters import counters

ZERO_SLOT, STATUS_SLOT, ARENA_SLOT, CONTEXT_SLOTS = 0, 1, 2, 5
ALIGNMENT = 256  # of each part of the arena

Word = int | str  # a number, or the name of a blank
Argument = tuple[Word, Word]  # slot and addend
Checks = Callable[[], None]  # waits for a run's checks, and raises a failure
P = TypeVar("P", bound="BoundPlan")


class LoadedKernel(NamedTuple):
    """A kernel's loaded code, and what its loop program asks of a launch."""

    code: Any
    symbols: tuple[str, ...]
    tasks: Index
    scratch_bytes: Index
    block_threads: int

    @classmethod
    def of(cls, program: Program, code: Any) -> LoadedKernel:
        symbols = tuple(symbol.name for symbol in program.symbols)
        return cls(code, symbols, program.tasks, program.scratch_bytes, program.block_threads)


class Signature(NamedTuple):
    """What one run gives a plan."""

    sizes: Mapping[str, int]  # the symbols' values
    input_count: int
    scalar_is_float: Sequence[bool]


def fill_blanks(words: Sequence[Word], blanks: Mapping[Word, int]) -> list[int]:
    return cast("list[int]", list(map(blanks.get, words, words)))


def _capacity(nbytes: int) -> int:
    if nbytes >= 1 << 62:  # the sizes that go with it would not fit a kernel's arguments
        raise MemoryError(f"cannot allocate {nbytes:,} bytes for a tensor")
    return capacity_for(nbytes)


def _aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def _traffic(plan: Plan) -> Counter[tuple[Index, Index]]:
    """Pairs of sizes of which the lesser moves, with how often it does."""
    kernels = {launch.name: launch.kernel for launch in plan.launches}
    traffic: Counter[tuple[Index, Index]] = Counter()
    for name, count in Counter(launch.name for launch in plan.launches).items():
        for pair in kernels[name].traffic():
            traffic[pair] += count
    for step in plan.steps:
        if isinstance(step, Copy):
            traffic[step.nbytes, step.nbytes] += 2
    return traffic


class BoundPlan:
    """The executor. A device's subclass lays out its steps, with blanks, and then calls `fit`."""

    allocate: Callable[[int], Any] = Buffer  # makes a buffer of a given capacity

    def __init__(self, plan: Plan, signature: Signature) -> None:
        self.plan = plan
        self.kernel_count = len(plan.launches) - plan.preparing_steps
        self._first_output = CONTEXT_SLOTS + signature.input_count
        self._first_prepared = self._first_output + len(plan.outputs)
        self._first_scalar = self._first_prepared + len(plan.prepared)
        scalars = "".join("d" if is_float else "q" for is_float in signature.scalar_is_float)
        self.pack_frame = struct.Struct(f"{self._first_scalar}q{scalars}").pack
        self._slot_names = [f"arena{number}" for number in range(len(plan.arena))]
        self._hosts = dict(plan.lodgings)
        self._fixed_bytes, self._varying_bytes = 0, []
        for (touched, held), count in _traffic(plan).items():
            if isinstance(touched, int) and isinstance(held, int):
                self._fixed_bytes += count * min(touched, held)
            else:
                self._varying_bytes.append((touched, held, count))

    def output_buffers(self, inputs: Sequence[Any]) -> list[Any]:
        """A new buffer for each output, or else the donated input that it overwrites."""
        allocate = self.allocate
        return [allocate(size) if old is None else inputs[old] for old, size in self.outputs]

    def execute(
        self,
        buffers: Sequence[Any],
        scalars: Sequence[Number],
        commit: Callable[[], object] | None = None,
        on_checks: Callable[[Checks], object] = operator.call,
    ) -> None:
        """Run on the inputs' and then the outputs' buffers, and call `commit`.

        That is called even on an interruption, if inputs have been overwritten, and so maybe twice.
        A failed check raises CheckFailed, and has changed no input. On a GPU it is raised by what
        `on_checks` is given, which may be called later.
        """
        outcome: list[int] = []
        try:
            if checks := self.run(buffers, scalars, outcome):
                on_checks(checks)
            if commit:
                commit()
        except BaseException as error:
            if commit and outcome == [0] and not isinstance(error, CheckFailed):
                commit()
            raise
        counters.kernels_run += self.kernel_count
        counters.bytes_moved += self.bytes_moved

    def run(
        self, buffers: Sequence[Any], scalars: Sequence[Number], outcome: list[int]
    ) -> Checks | None:
        """Start the steps on the inputs and then the outputs. Put 0 in `outcome` once they have
        all begun. Ctrl-C stops a CPU's plan, unless that has overwritten an input."""
        raise NotImplementedError

    def resized(self: P, sizes: Mapping[str, int]) -> P:
        """The same plan, for other values of its symbols."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other.fit(sizes)
        return other

    def fit(self, sizes: Mapping[str, int]) -> None:
        """Work out all that depends on the sizes. A subclass goes on to fill in its blanks."""
        self.sizes = sizes
        self.bytes_moved = self._fixed_bytes + sum(
            count * min(evaluate(touched, sizes), evaluate(held, sizes))
            for touched, held, count in self._varying_bytes
        )
        self.outputs = [
            (reuses, _capacity(evaluate(nbytes, sizes)) if reuses is None else 0)
            for nbytes, reuses in self.plan.outputs
        ]

    def outputs_in(self, step: Launch | Copy) -> set[int]:
        """Those whose memory a step uses, as theirs or for a temporary."""
        places = step.buffers if isinstance(step, Launch) else [step.destination]
        slots = {number for area, number in places if area is Area.ARENA}
        outputs = {number for area, number in places if area is Area.OUTPUT}
        return outputs | {self._hosts[slot] for slot in slots & self._hosts.keys()}

    def early_outputs(self) -> set[int]:
        """Those whose memory may have been written by the time that a check fails."""
        steps = self.plan.steps
        checks = [n for n, x in enumerate(steps) if isinstance(x, Launch) and x.check is not None]
        return set().union(*map(self.outputs_in, steps[: max(checks, default=-1) + 1]))

    def overwriting(self: P, outputs: set[int]) -> P:
        """The same plan, for outputs that hold a tensor's values: once begun on, it finishes."""
        return self

    def size(self, size: Index) -> int:
        return evaluate(size, self.sizes)

    def lay_out_arena(self, scratch_bytes: int, blanks: dict[Word, int]) -> int:
        """Put each slot in its host or after the kernels' scratch; return the arena's capacity."""
        end = _aligned(scratch_bytes)
        lodged = dict.fromkeys(self._hosts.values(), 0)  # the bytes that each output has given
        for number, (name, tenants) in enumerate(
            zip(self._slot_names, self.plan.arena, strict=True)
        ):
            nbytes = _aligned(max(map(self.size, tenants)))
            if (host := self._hosts.get(number)) is not None:
                if lodged[host] + nbytes <= self.outputs[host][1]:
                    blanks[f"{name}.base"], blanks[name] = self._first_output + host, lodged[host]
                    lodged[host] += nbytes
                    continue
                blanks[f"{name}.base"] = ARENA_SLOT
            blanks[name] = end
            end += nbytes
        return _capacity(end) if end else 0

    def address(self, location: Location) -> Argument:
        if location.area is Area.ARENA:
            name = self._slot_names[location.number]
            return f"{name}.base" if location.number in self._hosts else ARENA_SLOT, name
        if location.area is Area.PREPARED:
            return self._first_prepared + location.number, 0
        first = CONTEXT_SLOTS if location.area is Area.INPUT else self._first_output
        return first + location.number, 0

    def scalars(self, launch: Launch) -> list[Argument]:
        return [(self._first_scalar + number, 0) for number in launch.scalars]

    def symbols(self, function: LoadedKernel, threads: Word = 1) -> list[Argument]:
        return [(ZERO_SLOT, threads if name == THREADS else name) for name in function.symbols]
