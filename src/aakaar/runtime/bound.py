"""A plan with its sizes known: what running it takes on any device.

A run lays out a frame of 64-bit words: zero, the status, the arena, the device's own words, then
the plan's inputs, outputs, prepared weights and scalars, and its loops' counters. Each argument
of a kernel is `frame[slot] + addend`.

Whatever depends on the sizes is left as a named blank, so that new sizes only fill the blanks in.
"""

from __future__ import annotations

import operator
import struct
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from aakaar.ir.dtypes import Number
from aakaar.ir.index import Index, Symbol, evaluate, of, substitute
from aakaar.ir.kernel import Kernel
from aakaar.ir.loops import THREADS, Program
from aakaar.ir.plan import (
    Area,
    Copy,
    Launch,
    Location,
    Plan,
    Step,
    locations_in,
    may_fail,
    walk,
)
from aakaar.runtime.buffers import Buffer, capacity_for
from aakaar.runtime.counters import counters
from aakaar.runtime.turns import Checks, Claims, Flight, Unlocked, flights, has_company

ZERO_SLOT, STATUS_SLOT, ARENA_SLOT, CONTEXT_SLOTS = 0, 1, 2, 5
ALIGNMENT = 256  # of each part of the arena

Word = int | str  # a number, or the name of a blank
Argument = tuple[Word, Word]  # slot and addend
P = TypeVar("P", bound="BoundPlan")


class LoadedKernel(NamedTuple):
    """A kernel's loaded code, and what its loop program asks of a launch."""

    code: Any
    symbols: tuple[Word, ...]  # each one's name, or its value if the plan has no such symbol
    tasks: Index
    scratch_bytes: Index
    block_threads: int
    shared_bytes: int  # dynamic, for each block

    @classmethod
    def of(cls, program: Program, code: Any) -> LoadedKernel:
        symbols = tuple(symbol.name for symbol in program.symbols)
        block = program.block_threads, program.shared_bytes
        return cls(code, symbols, program.tasks, program.scratch_bytes, *block)

    def with_sizes(self, sizes: Mapping[str, int | Symbol]) -> LoadedKernel:
        """The same code, with numbers or other symbols for some of its symbols."""
        values = {name: x if isinstance(x, int) else of(x) for name, x in sizes.items()}
        return self._replace(
            symbols=tuple(sizes.get(x, x) if isinstance(x, str) else x for x in self.symbols),
            tasks=substitute(self.tasks, values),
            scratch_bytes=substitute(self.scratch_bytes, values),
        )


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


class BoundPlan:
    """The executor. A device's subclass lays out its steps, with blanks, and then calls `fit`."""

    allocate: Callable[[int], Any] = Buffer  # makes a buffer of a given capacity

    def __init__(self, plan: Plan, signature: Signature) -> None:
        self.plan = plan
        self.kernels: dict[str, Kernel] = {}
        runs_of: dict[str, Index] = {}  # each kernel
        traffic: list[tuple[Index, Index, Index]] = []  # the lesser of two sizes moves, so often
        depths = set()
        for step, runs in walk(plan.steps):
            if isinstance(step, Launch):
                self.kernels[step.name] = step.kernel
                runs_of[step.name] = runs_of.get(step.name, 0) + runs
            elif isinstance(step, Copy):
                traffic.append((step.nbytes, step.nbytes, 2 * runs))
            else:
                depths.add(step.counter)
        self._launch_count = sum(runs_of.values()) - plan.prepacking_launches
        self._first_output = CONTEXT_SLOTS + signature.input_count
        self._first_prepared = self._first_output + len(plan.outputs)
        self._first_scalar = self._first_prepared + len(plan.prepared)
        scalars = "".join("d" if is_float else "q" for is_float in signature.scalar_is_float)
        self._first_counter, self._counter_count = self._first_scalar + len(scalars), len(depths)
        self._frame_format = f"{self._first_scalar}q{scalars}{8 * len(depths)}x"
        self.pack_frame = struct.Struct(self._frame_format).pack
        self.buffer_count = signature.input_count + len(plan.outputs)
        self._slot_names = [f"arena{number}" for number in range(len(plan.arena))]
        self._aliases = dict(plan.aliases)
        self._fixed_bytes: Index = 0
        self._varying_bytes: dict[tuple[Index, Index], Index] = defaultdict(int)
        for name, runs in runs_of.items():
            traffic += [(*pair, runs) for pair in self.kernels[name].traffic()]
        for touched, held, runs in traffic:
            if isinstance(touched, int) and isinstance(held, int):
                self._fixed_bytes += runs * min(touched, held)
            else:
                self._varying_bytes[touched, held] += runs

    def output_buffers(self, inputs: Sequence[Any]) -> list[Any]:
        """A new buffer for each output, or else the donated input that it overwrites."""
        allocate = self.allocate
        return [allocate(size) if old is None else inputs[old] for old, size in self.outputs]

    def execute(
        self,
        buffers: Sequence[Any],
        scalars: Sequence[Number],
        commit: Callable[[], object] | None = None,
        claims: Claims = tuple,
        on_checks: Callable[[Checks], object] = operator.call,
    ) -> None:
        """Run on the inputs' and then the outputs' buffers, and call `commit`. Hold the lock.

        Other threads go on meanwhile, but wait for the commit if they want what it `claims`.
        That is called even on an interruption, if inputs have been overwritten, and so maybe twice.
        A failed check raises CheckFailed, and has changed no input. On a GPU it is raised by what
        `on_checks` is given, which may be left for later.
        """
        is_shared = has_company()
        if is_shared and (commit or claims is not tuple):
            return self._execute_in_flight(buffers, scalars, Flight(claims, commit), on_checks)
        outcome = Unlocked() if is_shared else []
        try:
            if checks := self.run(buffers, scalars, outcome):
                on_checks(checks)
            if commit:
                commit()
        except BaseException:
            if commit and outcome == [0]:
                commit()
            raise
        self.count_run()

    def _execute_in_flight(
        self,
        buffers: Sequence[Any],
        scalars: Sequence[Number],
        flight: Flight,
        on_checks: Callable[[Checks], object],
    ) -> None:
        flight.outcome = Unlocked()
        with flight:
            try:
                flights[flight] = None
                if checks := self.run(buffers, scalars, flight.outcome):
                    on_checks(checks)
                flight.land()
            except BaseException:
                flight.land()
                raise
            finally:
                flights.pop(flight, None)
        self.count_run()

    def count_run(self) -> None:
        counters.kernels_run += self.kernel_count
        counters.bytes_moved += self.bytes_moved

    def run(
        self, buffers: Sequence[Any], scalars: Sequence[Number], outcome: list[int]
    ) -> Checks | None:
        """Start the steps on the inputs and then the outputs. Put 0 in `outcome` once they have
        all begun, or another number if they stop, with no need of the lock in between. Ctrl-C stops
        a CPU's plan, unless that has overwritten an input."""
        raise NotImplementedError

    def resized(self: P, sizes: Mapping[str, int]) -> P:
        """The same plan, for other values of its symbols."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other.fit(sizes)
        return other

    def fit(self, sizes: Mapping[str, int]) -> None:
        """Work out all that depends on the sizes. A subclass goes on to fill in its blanks."""
        self.sizes, self.kernel_count = sizes, evaluate(self._launch_count, sizes)
        self.bytes_moved = evaluate(self._fixed_bytes, sizes) + sum(
            evaluate(runs, sizes) * min(evaluate(touched, sizes), evaluate(held, sizes))
            for (touched, held), runs in self._varying_bytes.items()
        )
        self.outputs = [
            (reuses, _capacity(evaluate(nbytes, sizes)) if reuses is None else 0)
            for nbytes, reuses in self.plan.outputs
        ]

    def outputs_in(self, step: Step) -> set[int]:
        """Those whose memory a step uses, as theirs or for a temporary."""
        places = [step.destination] if isinstance(step, Copy) else locations_in(step)
        slots = {number for area, number in places if area is Area.ARENA}
        outputs = {number for area, number in places if area is Area.OUTPUT}
        return outputs | {self._aliases[slot] for slot in slots & self._aliases.keys()}

    def early_outputs(self) -> set[int]:
        """Those whose memory may have been written by the time that a check fails."""
        steps = self.plan.steps
        checks = [n for n, x in enumerate(steps) if may_fail(x)]
        return set().union(*map(self.outputs_in, steps[: max(checks, default=-1) + 1]))

    def overwriting(self: P, outputs: set[int]) -> P:
        """The same plan, for outputs that hold a tensor's values: once begun on, it finishes."""
        return self

    def pieces(self, step: Launch | Copy) -> int | None:
        """How many a step is cut into for a CPU's threads to share. None on any other device."""
        return None

    def size(self, size: Index) -> int:
        return evaluate(size, self.sizes)

    def lay_out_arena(self, scratch_bytes: int, blanks: dict[Word, int]) -> int:
        """Put each slot in its output or after the kernels' scratch; return the capacity."""
        end = _aligned(scratch_bytes)
        given = dict.fromkeys(self._aliases.values(), 0)  # the bytes that each output has given
        for number, (name, tenants) in enumerate(
            zip(self._slot_names, self.plan.arena, strict=True)
        ):
            nbytes = _aligned(needed := max(map(self.size, tenants)))
            if (output := self._aliases.get(number)) is not None:
                if given[output] + needed <= self.size(self.plan.outputs[output].nbytes):
                    blanks[f"{name}.base"], blanks[name] = (
                        self._first_output + output,
                        given[output],
                    )
                    given[output] += nbytes
                    continue
                blanks[f"{name}.base"] = ARENA_SLOT
            blanks[name] = end
            end += nbytes
        return _capacity(end) if end else 0

    def address(self, location: Location) -> Argument:
        if location.area is Area.ARENA:
            name = self._slot_names[location.number]
            return f"{name}.base" if location.number in self._aliases else ARENA_SLOT, name
        if location.area is Area.PREPARED:
            return self._first_prepared + location.number, 0
        first = CONTEXT_SLOTS if location.area is Area.INPUT else self._first_output
        return first + location.number, 0

    def scalar(self, number: int) -> Argument:
        return self._first_scalar + number, 0

    def symbols(self, function: LoadedKernel, threads: Word = 1) -> list[Argument]:
        return [(ZERO_SLOT, threads if name == THREADS else name) for name in function.symbols]
