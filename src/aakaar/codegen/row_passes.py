"""Group a row kernel's stages into passes: those with equal loops share a trip along the row."""

from __future__ import annotations

from aakaar.ir.kernel import Action, Kernel, Load, Role, Stage


def into_passes(kernel: Kernel) -> list[list[Stage]]:
    passes: list[list[Stage]] = []
    made: dict[int, tuple[int, Stage]] = {}

    def earliest(stage: Stage, load: Load) -> int:
        number, maker = made[load.buffer]
        same_point = (maker.action, maker.extents, maker.offset) == (
            Action.MAP,
            stage.extents,
            load.offset,
        )
        return number if same_point else number + 1

    for stage in kernel.stages:
        number = max((earliest(stage, x) for x in stage.loads() if x.buffer in made), default=0)
        while number < len(passes) and _loops(passes[number][0]) != _loops(stage):
            number += 1
        if number == len(passes):
            passes.append([])
        passes[number].append(stage)
        made[stage.buffer] = number, stage
    return passes


def _loops(stage: Stage) -> object:
    return stage.extents, stage.limit


def kept_between(passes: list[list[Stage]], kernel: Kernel) -> list[Stage]:
    """The stages that need scratch for a later pass. One value a row stays in a register."""
    kept = []
    for number, stages in enumerate(passes):
        later = {load.buffer for p in passes[number + 1 :] for s in p for load in s.loads()}
        local = (s for s in stages if kernel.buffers[s.buffer].role is Role.LOCAL)
        kept += [stage for stage in local if stage.buffer in later and stage.free_extents]
    return kept
