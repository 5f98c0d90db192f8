"""What the passes need to know about the device that they compile for."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from aakaar.ir.dtypes import DType
from aakaar.ir.kernel import Kernel


class FusionLimits(NamedTuple):
    largest_kernel: int  # in cost of one point of each stage; bounds compile time and spills
    most_column_sums: int  # each takes registers, and on a GPU shared memory
    enough_rows: int  # to share among threads
    few_points: int  # that one thread gets through about as soon as several
    longest_scratch: int  # elements that a stage may keep for one row
    shortest_row: int  # under this, work done once a row is better vectorized across rows
    longest_map_row: int | None = None  # of maps that share rows with no reduction
    saves_traffic: bool = False  # store halves as halves, and products after their epilogues


class Footprint(NamedTuple):
    """What a GPU's kernel takes of a launch that it shares with others."""

    threads: int  # of a block, which must be the same for all
    words: int  # of parameters
    shared_bytes: int


class ReductionOrder(NamedTuple):
    """When a long axis is reduced block by block. The defaults are the CPU's, and fix its bits."""

    longest_row: int = 1 << 17
    longest_lone_row: int = 1 << 17  # where rows are too few to share among threads
    row_block: int = 1 << 13
    most_column_blocks: int = 256  # whose results are reduced at once
    longest_lone_scan: int = 1 << 17
    scans_in_order: bool = True  # a line that is not cut into blocks, from first to last
    longest_sorted_line: int = 1 << 17  # that one task sorts. No bit depends on this or the next
    radix_block: int = 1 << 13  # elements of a longer line that a task takes
    has_welford: bool = False  # a variance down columns takes one pass, and not two
    sees_through_maps: bool = False  # to the order in memory of what they read
    merges_axes: bool = False  # neighbouring axes are reduced as one, and not only long columns


class Target:
    """Each back end's subclass adds what its schedules need. This one suits the interpreter."""

    fusion_limits: FusionLimits
    reduction_order = ReductionOrder()
    prepacks = False  # weights lie in panels that its products read, and are kept so
    writes_pieces = False  # of a concatenation, each to its place, and as an epilogue
    has_stencils = False  # schedules for direct, depthwise and Winograd's convolution
    is_ordered = False  # its scatters and sums keep one order without being told to
    footprint: Callable[[Kernel], Footprint | None] | None = None  # if kernels can share launches
    has_tensor_cores = False  # its products take halves as they are
    multiprocessors = 1  # that a kernel needs tasks for

    def depth_parts(
        self, batch: int, rows: int, columns: int, depth: int, dtype: DType, evenly: bool
    ) -> int:
        """Into how many parts to split a product's depth. With `evenly`, equal ones are quicker."""
        return 1

    def attends_in_halves(self, features: int, parts: int) -> bool:
        """Whether its tensor cores take heads of this size, each number as `parts` halves."""
        return False
