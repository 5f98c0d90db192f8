"""The plan IR: everything needed to run a graph, holding no buffer and no machine code.

    plan     = guard*, arena slot*, output*, step*
    step     = launch kernel(location*, scalar*) | copy location -> location
             | for scalar < count: step+
    location = input n | output n | arena n | prepared n

A guard is an expression in size symbols that must be non-negative for the plan to apply. An
output either gets fresh memory or takes over an input that nothing else can reach. The first
steps may only prepack weights, and a run that finds their results kept skips them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from aakaar.ir.dtypes import Number
from aakaar.ir.index import Index
from aakaar.ir.kernel import Kernel
from aakaar.ir.tags import Tag


class Area(Tag):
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


class Loop(NamedTuple):
    turns: Index  # at least one
    counter: int  # the scalar that counts them from 0. It comes after those that a run is given
    steps: tuple[Step, ...]
    stacks: tuple[Location, ...] = ()  # which its steps fill, a row a turn


Step = Launch | Copy | Loop


def walk(steps: Iterable[Step], runs: Index = 1) -> Iterator[tuple[Step, Index]]:
    """Each step, those inside loops included, with how often it runs."""
    for step in steps:
        yield step, runs
        if isinstance(step, Loop):
            yield from walk(step.steps, runs * step.turns)


def launches_in(steps: Iterable[Step]) -> list[tuple[Launch, Index]]:
    return [(step, runs) for step, runs in walk(steps) if isinstance(step, Launch)]


def locations_in(step: Step) -> Iterable[Location]:
    """All that it reads or writes."""
    if isinstance(step, Loop):
        return [location for inner in step.steps for location in locations_in(inner)]
    return step.buffers if isinstance(step, Launch) else (step.source, step.destination)


def may_fail(step: Step) -> bool:
    if isinstance(step, Loop):
        return any(map(may_fail, step.steps))
    return isinstance(step, Launch) and step.check is not None


def bytes_moved(steps: Sequence[Step], size_of: Callable[[Index], int]) -> int:
    copied = sum(size_of(x.nbytes * runs) for x, runs in walk(steps) if isinstance(x, Copy))
    return 2 * copied + sum(
        size_of(n) * x.kernel.bytes_moved(size_of) for x, n in launches_in(steps)
    )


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
    """A result that is kept with the first of the frozen inputs that it was made from."""

    source: int
    others: tuple[int, ...]
    key: str  # equal for equal ways of making it, in any plan
    nbytes: int


class OutputAlias(NamedTuple):
    """An arena slot that is last used before an output is first written, and so may lie in it.

    An output takes its aliases in order, as far as they fit at the sizes of a run.
    """

    slot: int
    output: int


class Plan(NamedTuple):
    guards: tuple[Index, ...]
    arena: tuple[tuple[Index, ...], ...]  # for each slot, the bytes that each of its tenants needs
    outputs: tuple[Output, ...]
    steps: tuple[Step, ...]
    prepared: tuple[Prepared, ...] = ()
    prepacking_steps: int = 0
    aliases: tuple[OutputAlias, ...] = ()

    @property
    def launches(self) -> list[Launch]:
        return [launch for launch, _ in launches_in(self.steps)]

    @property
    def prepacking_launches(self) -> int:
        return len(launches_in(self.steps[: self.prepacking_steps]))

    def bytes_moved(self, size_of: Callable[[Index], int]) -> int:
        return bytes_moved(self.steps, size_of)

    def __str__(self) -> str:
        lines = [f"guard {guard} >= 0" for guard in self.guards]
        inside = {slot: f", inside output{output}" for slot, output in self.aliases}
        for number, tenants in enumerate(self.arena):
            sizes = ", ".join(dict.fromkeys(map(str, tenants)))
            lines.append(f"arena{number}: {sizes} bytes{inside.get(number, '')}")
        for number, output in enumerate(self.outputs):
            reuse = "" if output.reuses is None else f", in place of input{output.reuses}"
            lines.append(f"output{number}: {output.nbytes} bytes{reuse}")
        for number, kept in enumerate(self.prepared):
            lines.append(f"prepared{number}: {kept.nbytes} bytes, kept with input{kept.source}")
        return "\n".join([*lines, *_format(self.steps)])


def _format(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Loop):
            yield f"for scalar{step.counter} < {step.turns}:"
            yield from ("  " + line for line in _format(step.steps))
        elif isinstance(step, Copy):
            yield f"copy {step.source} -> {step.destination}, {step.nbytes} bytes"
        else:
            arguments = [*map(str, step.buffers), *(f"scalar{n}" for n in step.scalars)]
            yield f"launch {step.name}({', '.join(arguments)})"
