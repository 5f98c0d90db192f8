"""What the schedules need to know about a GPU."""

from __future__ import annotations

from aakaar.ir.target import FusionLimits, Target

WARP = 32
BLOCK = 256  # threads, in every kernel but a custom one
QUAD = 4  # elements that a thread moves at once: 128 bits of float32
SHARED_BYTES = 40 << 10  # of the 48 KB that a block gets without opting in to more


class CudaTarget(Target):
    fusion_limits = FusionLimits(  # not yet tuned on a card
        largest_kernel=320,
        most_column_sums=8,
        enough_rows=8,
        few_points=1 << 15,
        longest_scratch=1 << 17,
        shortest_row=16,
    )

    def __init__(self, architecture: str) -> None:
        self.architecture = architecture  # such as "sm_90"

    @property
    def has_tf32(self) -> bool:
        return int(self.architecture.removeprefix("sm_")) >= 80
