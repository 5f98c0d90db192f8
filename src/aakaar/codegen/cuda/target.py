"""What the schedules need to know about a GPU."""

from __future__ import annotations

from aakaar.codegen.cuda import blockings, tilings
from aakaar.codegen.cuda.tilings import Tiling
from aakaar.ir.dtypes import DType
from aakaar.ir.target import FusionLimits, ReductionOrder, Target

WARP = 32
BLOCK = 256  # threads, unless a schedule chooses otherwise
LARGEST_BLOCK = 1024
REGISTERS = 1 << 16  # of a multiprocessor
QUAD = 4  # elements that a thread moves at once: 128 bits of float32
VECTOR_BYTES = 16  # of the widest load or store
SHARED_BYTES = 40 << 10  # of the 48 KB that a block gets without opting in to more
_SHARED_KIB = {70: 96, 72: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227}


class CudaTarget(Target):
    fusion_limits = FusionLimits(
        largest_kernel=320,
        most_column_sums=8,
        enough_rows=256,
        few_points=1 << 14,
        longest_scratch=1 << 18,
        shortest_row=16,
        longest_map_row=1 << 13,
        saves_traffic=True,
    )
    reduction_order = ReductionOrder(
        longest_row=1 << 18,
        longest_lone_row=1 << 16,
        most_column_blocks=1 << 13,
        longest_lone_scan=1 << 15,
        scans_in_order=False,
        longest_sorted_line=1 << 11,
        radix_block=1 << 11,
        has_welford=True,
        sees_through_maps=True,
        merges_axes=True,
    )

    def __init__(self, architecture: str, multiprocessors: int = 132) -> None:
        self.architecture = architecture  # such as "sm_90"
        self._capability = int(architecture.removeprefix("sm_"))
        self.multiprocessors = multiprocessors  # with no card to ask, an H100's
        # And with them bfloat16, `cp.async` and every shape of `mma.sync` that we use.
        self.has_tensor_cores = self._capability >= 80

    @property
    def has_wgmma(self) -> bool:
        return self.architecture == "sm_90"  # later generations dropped it

    @property
    def most_shared_bytes(self) -> int:
        """That a block can opt in to."""
        return _SHARED_KIB.get(self._capability, 48 if self._capability < 70 else 99) << 10

    def tilings(self, dtype: DType) -> list[Tiling]:
        if dtype.is_half:
            choices = tilings.HOPPER if self.has_wgmma else tilings.AMPERE
        else:
            choices = tilings.HOPPER_TF32 if self.has_wgmma else tilings.AMPERE_TF32
        return [tiling for tiling in choices if tiling.shared_bytes <= self.most_shared_bytes]

    def depth_parts(
        self, batch: int, rows: int, columns: int, depth: int, dtype: DType, evenly: bool
    ) -> int:
        product = tilings.Product(batch, rows, columns, depth * dtype.itemsize)
        return tilings.best_parts(product, self.tilings(dtype), self.multiprocessors, evenly)

    def attends_in_halves(self, features: int, parts: int) -> bool:
        return self.has_tensor_cores and blockings.any_fits(features, parts, self.most_shared_bytes)
