"""What the schedules need to know about a GPU."""

from __future__ import annotations

from typing import NamedTuple

WARP = 32
BLOCK = 256  # threads, in every kernel but a custom one
QUAD = 4  # elements that a thread moves at once: 128 bits of float32
SHARED_BYTES = 40 << 10  # of the 48 KB that a block gets without opting in to more


class CudaTarget(NamedTuple):
    architecture: str  # such as "sm_90"

    @property
    def has_tf32(self) -> bool:
        return int(self.architecture.removeprefix("sm_")) >= 80
