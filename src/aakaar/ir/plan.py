"""The plan IR: everything needed to run a graph, holding no buffer and no machine code.

    plan     = guard*, arena slot*, output*, step*
    step     = launch kernel(location*, scalar*) | copy location -> location
    location = input n | output n | arena n | prepared n

A guard is an expression in size symbols that must be non-negative for the plan to apply. An
output either gets fresh memory or takes over an input that nothing else can reach. The first
steps may only prepare weights, and a run that finds their results kept skips them.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from aakaar.ir.dtypes import Number
from aakaar.ir.index import Index
from aakaar.ir.kernel import Kernel


class Area(Enum):
    INPUT = "input"
    OUTPUT = "output"
    ARENA = "arena"
    PREPARED = "prepared"


class Location(NamedTuple):
    area: Area
    number: int

    def __str__(self) -> str:
        return f"{self.area.value}{self.number}"


class Launch(NamedTuple):
    name: str
    kernel: Kernel
    buffers: tuple[Location, ...]  # one for each of the kernel's buffers that is not local
    scalars: tuple[int, ...]
    check: int | None  # the label of the check that this kernel makes


class Copy(NamedTuple):
    source: Location
    destination: Location
    nbytes: Index


class CheckFailed(Exception):
    """The check with this `label` found its condition false at `value`."""

    def __init__(self, label: int, value: Number) -> None:
        super().__init__(f"check {label} failed on the value {value}")
        self.label = label
        self.value = value


class Output(NamedTuple):
    nbytes: Index
    reuses: int | None  # the input whose memory it takes


class Prepared(NamedTuple):
    """A result that is kept with the input that it was made from."""

    source: int
    key: str  # equal for equal ways of making it, in any plan
    nbytes: int


class Lodging(NamedTuple):
    """An arena slot that is last used before an output is first written, and so may lie in it.

    An output takes its lodgers in order, as far as they fit at the sizes of a run.
    """

    slot: int
    output: int


class Plan(NamedTuple):
    guards: tuple[Index, ...]
    arena: tuple[tuple[Index, ...], ...]  # for each slot, the bytes that each of its tenants needs
    outputs: tuple[Output, ...]
    steps: tuple[Launch | Copy, ...]
    prepared: tuple[Prepared, ...] = ()
    preparing_steps: int = 0
    lodgings: tuple[Lodging, ...] = ()

    @property
    def launches(self) -> list[Launch]:
        return [step for step in self.steps if isinstance(step, Launch)]

    def bytes_moved(self, size_of: Callable[[Index], int]) -> int:
        return sum(
            2 * size_of(step.nbytes) if isinstance(step, Copy) else step.kernel.bytes_moved(size_of)
            for step in self.steps
        )

    def __str__(self) -> str:
        lines = [f"guard {guard} >= 0" for guard in self.guards]
        hosts = {slot: f", inside output{output}" for slot, output in self.lodgings}
        for number, tenants in enumerate(self.arena):
            sizes = ", ".join(dict.fromkeys(map(str, tenants)))
            lines.append(f"arena{number}: {sizes} bytes{hosts.get(number, '')}")
        for number, output in enumerate(self.outputs):
            reuse = "" if output.reuses is None else f", in place of input{output.reuses}"
            lines.append(f"output{number}: {output.nbytes} bytes{reuse}")
        for number, kept in enumerate(self.prepared):
            lines.append(f"prepared{number}: {kept.nbytes} bytes, kept with input{kept.source}")
        for step in self.steps:
            if isinstance(step, Copy):
                lines.append(f"copy {step.source} -> {step.destination}, {step.nbytes} bytes")
            else:
                arguments = [*map(str, step.buffers), *(f"scalar{n}" for n in step.scalars)]
                lines.append(f"launch {step.name}({', '.join(arguments)})")
        return "\n".join(lines)
