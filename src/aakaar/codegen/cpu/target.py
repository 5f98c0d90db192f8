"""What the schedules need to know about a CPU."""

from __future__ import annotations

from aakaar.ir.dtypes import DType, computed_as
from aakaar.ir.target import FusionLimits, Target


class CpuTarget(Target):
    fusion_limits = FusionLimits(
        largest_kernel=320,
        most_column_sums=8,
        enough_rows=8,
        few_points=1 << 15,
        longest_scratch=1 << 17,
        shortest_row=16,
    )
    prepacks = has_stencils = writes_pieces = is_ordered = True

    def __init__(self, triple: str, cpu: str, features: str) -> None:
        """`features` are in LLVM's form: "+avx2,-avx512f"."""
        self.triple, self.cpu, self.features = triple, cpu, features
        has = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
        is_arm = triple.startswith(("aarch64", "arm64"))
        self.vector_bytes = 64 if "avx512f" in has else 32 if "avx2" in has else 16
        self.registers = 32 if is_arm or "avx512f" in has else 16
        self.has_fma, self.converts_float16 = is_arm or "fma" in has, is_arm or "f16c" in has

    @property
    def has_masks(self) -> bool:
        """Whether a masked load or store is as quick as a whole one."""
        return self.vector_bytes == 64

    @property
    def cache_bytes(self) -> int:
        """The least L2 that a core with such vectors is likely to have."""
        return (1024 if self.vector_bytes == 64 else 512) << 10

    def lanes(self, dtype: DType) -> int:
        """How many elements one register holds. Narrow types take the lanes of float32."""
        return self.vector_bytes // max(computed_as(dtype).itemsize, 4)


_X86 = "x86_64-unknown-linux-gnu"
_AVX2 = "+avx2,+fma,+f16c"

# Targets that code can be generated for on any machine.
NAMED = {
    "x86-64": CpuTarget(_X86, "x86-64", ""),
    "avx2": CpuTarget(_X86, "x86-64-v3", _AVX2),
    "avx512": CpuTarget(_X86, "x86-64-v4", _AVX2 + ",+avx512f"),
    "neon": CpuTarget("aarch64-unknown-linux-gnu", "generic", "+neon"),
}
