"""What the threads of one block have in common: arguments, arrays and the report of a failure."""

from __future__ import annotations

from abc import ABC, abstractmethod

from aakaar.codegen.arithmetic import stored_as
from aakaar.codegen.builder import constant
from aakaar.codegen.custom import phases
from aakaar.codegen.frame import Frame
from aakaar.ir import index as ix
from aakaar.ir import ops
from aakaar.ir.dtypes import DType, int64
from aakaar.ir.index import Index
from aakaar.ir.kernel import Call
from aakaar.ir.loops import Memory, Value
from aakaar.ir.routine import BLOCK_IDS, GRID_SIZES, LARGEST_CULPRIT, SITE_BITS, Access, Routine

NO_SITE = constant(-1, int64)
MOST_LANES = 16


class Block(ABC):
    """A target's subclass says where shared memory lies, and in what loops the phases run."""

    def __init__(self, frame: Frame, call: Call) -> None:
        self.frame, self.b = frame, frame.b
        self.routine: Routine = call.attribute
        self._trays: dict[tuple[str, DType], Memory] = {}
        self.parts = phases.split(self.routine.body)
        self.lasting = phases.lasting(self.parts)
        self.memories = frame.operands()
        self.shared: dict[Memory, int] = {}  # with the size of each
        for number, array in enumerate(self.routine.arrays):
            if array.access is Access.SHARED:
                size = max(array.size, 1)
                self.shared[self.allocate(f"shared{number}", stored_as(array.dtype), size)] = size
        self.memories += self.shared
        self.given = dict(zip(self.routine.scalars, frame.scalar_operands(), strict=True))
        self.grid = call.operand_shapes[-1]
        self.count = self.grid[0] if len(self.grid) == 1 else None  # of threads, if it is exact
        if self.count is not None:
            self.grid = (1, 1, ix.ceil_divide(self.count, self.routine.threads))

    def allocate(self, name: str, dtype: DType, size: int) -> Memory:
        return self.b.shared(name, dtype, size)

    def tray(self, name: str, dtype: DType) -> Memory:
        """Room for one vector, through which a loop can take its lanes in turn."""
        if (name, dtype) not in self._trays:
            self._trays[name, dtype] = self.b.scratch(f"{name}_{dtype.name}", dtype, MOST_LANES)
        return self._trays[name, dtype]

    def start(self, task: Index) -> None:
        """Begin the block with this number."""
        places = (*self.b.unravel(task, self.grid)[::-1], *self.grid[::-1])
        self.given.update(zip((*BLOCK_IDS, *GRID_SIZES), map(self.b.index, places), strict=True))
        self._site = self.b.accumulator(NO_SITE)
        self._culprit = self.b.accumulator(constant(0, int64))

    @abstractmethod
    def _run(self, parts: list[phases.Part]) -> None:
        """Run each part on every thread, before any thread begins the next."""

    @abstractmethod
    def _any_thread(self, flag: Value) -> Value:
        """Whether some thread has `flag`. It is false after a failure, so that loops end."""

    def _go_round(self, rounds: phases.Rounds) -> None:
        more = self.b.accumulator(self._any_thread(rounds.condition))
        with self.b.repeat(more):
            self._run(rounds.parts)
            self.b.assign(more, self._any_thread(rounds.condition))

    def is_sound(self) -> Value:
        return self.b.equal(self.b.read(self._site), NO_SITE)

    def all_are_sound(self) -> Value:
        """Whether no block has reported a failure, nor any check before this launch."""
        return self.b.equal(self.b.load(self.frame.status, self.b.index(0)), 0)

    def fail(self, site: int, culprit: Value) -> None:
        """Only the first failure counts, since later ones may follow from it."""
        with self.b.when(self.is_sound()):
            self.b.assign(self._site, constant(site, int64))
            self.b.assign(self._culprit, culprit)

    def report(self) -> None:
        """The site and the culprit share a word, so that blocks that race cannot mix them."""
        b, status = self.b, self.frame.status
        with b.when(b.not_(self.is_sound())):
            culprit = b.apply(ops.MINIMUM, b.read(self._culprit), LARGEST_CULPRIT)
            culprit = b.apply(ops.MAXIMUM, culprit, -LARGEST_CULPRIT)
            with b.when(self.all_are_sound()):
                word = b.add(b.mul(culprit, 1 << SITE_BITS), b.read(self._site))
                b.store(status, b.index(1), word)
                b.store(status, b.index(0), self.frame.failure_code())
