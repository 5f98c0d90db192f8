"""Put the plan of a loop's turn into the plan around it.

                                                       copy input0 -> output0
    launch contract0(input0, input1, output0)    ->    for scalar0 < n:
                                                         launch contract0(output0, input1, arena0)
                                                         copy arena0 -> output0

A carry lives in the loop's result. Its next value is written straight there, unless the turn still
needs the old one: then it waits in a temporary until the end of the turn.
"""

from __future__ import annotations

from collections.abc import Callable

from aakaar.ir.graph import Node
from aakaar.ir.index import Index
from aakaar.ir.kernel import Kernel
from aakaar.ir.plan import Area, Copy, Location, Loop, Plan, Step, locations_in
from aakaar.passes.copies import storage
from aakaar.passes.fusion.fuse import Group
from aakaar.rules.loops import count_of


def embed_loop(
    group: Group,
    turn: Plan,
    counter: int,
    locate: Callable[[Node], Location],
    name: Callable[[Kernel], str],
    arena: list[tuple[Index, ...]],
) -> list[Step]:
    """The loop's step, if it has anything to do. The turn's slots are added to `arena`."""
    loop = group.call
    assert loop is not None
    results = [group.buffers[number] for number in group.kernel.stages[0].outputs]
    inputs = [*results, *map(storage, loop.operands[loop.attribute.carried :])]
    first_slot = len(arena)
    arena += turn.arena
    uses = [(place, time) for time, step in enumerate(turn.steps) for place in locations_in(step)]
    first_use, last_use = dict(reversed(uses)), dict(uses)
    outputs, copies = [locate(result) for result in results], []
    for number, (nbytes, reuses) in enumerate(turn.outputs):
        written = first_use.get(Location(Area.OUTPUT, number), len(turn.steps))
        if reuses is None and written <= last_use.get(Location(Area.INPUT, number), -1):
            copies.append(Copy(Location(Area.ARENA, len(arena)), outputs[number], nbytes))
            outputs[number] = copies[-1].source
            arena.append((nbytes,))

    def outside(place: Location) -> Location:
        if place.area is Area.ARENA:
            return Location(Area.ARENA, first_slot + place.number)
        return locate(inputs[place.number]) if place.area is Area.INPUT else outputs[place.number]

    def moved(step: Step) -> Step:
        if isinstance(step, Loop):
            steps, stacks = tuple(map(moved, step.steps)), tuple(map(outside, step.stacks))
            return step._replace(steps=steps, stacks=stacks)
        if isinstance(step, Copy):
            return Copy(outside(step.source), outside(step.destination), step.nbytes)
        return step._replace(name=name(step.kernel), buffers=tuple(map(outside, step.buffers)))

    steps, stacks = (*map(moved, turn.steps), *copies), tuple(outputs[loop.attribute.carried :])
    return [Loop(count_of(loop), counter, steps, stacks)] if steps else []
