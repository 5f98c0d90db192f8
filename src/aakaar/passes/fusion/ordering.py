"""Put kernels in the order to run them.

Checks and snapshots go first, since nothing may be overwritten before them. A kernel that could
overwrite something waits until the other readers have run, so that it can work in place, and then
goes at once, so that what it alone still needs is freed early. In a training step, each layer's
update thus follows that layer's part of the backward pass. A count of steps frees nothing, so it
waits until it is read: once it has been overwritten, Ctrl-C can no longer stop the plan.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple


class Demands(NamedTuple):
    """Of one kernel. Kernels go by their positions, and each comes after those that it follows."""

    followers: Collection[int]
    is_urgent: bool
    rivals: Collection[int] | None  # if it may overwrite: the others that read what it would
    can_wait: bool = False  # until its first follower, if it has no bearing on any other kernel


def order_kernels(kernels: Sequence[Demands]) -> list[int]:
    waiting, contested = [0] * len(kernels), [len(each.rivals or ()) for each in kernels]
    held_up: dict[int, list[int]] = defaultdict(list)
    for number, kernel in enumerate(kernels):
        for follower in kernel.followers:
            waiting[follower] += 1
        for rival in kernel.rivals or ():
            held_up[rival].append(number)
    urgent_left = sum(kernel.is_urgent for kernel in kernels)
    ready: list[tuple[int, int]] = []  # a kernel is added again whenever its rank improves
    order: dict[int, None] = {}

    def offer(number: int) -> None:
        kernel = kernels[number]
        if not waiting[number]:
            if kernel.is_urgent or kernel.rivals is None:
                rank = 0 if kernel.is_urgent else 2
            else:
                rank = 3 if contested[number] or urgent_left else 1
            heapq.heappush(ready, (rank, number))

    for number in range(len(kernels)):
        offer(number)
    while ready:
        number = heapq.heappop(ready)[1]
        if number in order:
            continue
        order[number] = None
        for follower in kernels[number].followers:
            waiting[follower] -= 1
        for other in held_up[number]:
            contested[other] -= 1
        urgent_left -= kernels[number].is_urgent
        was_last = kernels[number].is_urgent and not urgent_left
        for other in (
            range(len(kernels)) if was_last else (*kernels[number].followers, *held_up[number])
        ):
            offer(other)
    places = {number: place for place, number in enumerate(order)}

    def latest_place(number: int) -> int:
        if not kernels[number].can_wait:
            return places[number]
        return min((places[other] for other in kernels[number].followers), default=len(places))

    return sorted(order, key=latest_place)
