"""What the schedules need to know about a CPU."""

from __future__ import annotations

from dataclasses import dataclass

from aakaar.ir.dtypes import DType, computed_as
from aakaar.ir.target import FusionLimits, Target


@dataclass(frozen=True)
class CpuTarget(Target):
    fusion_limits = FusionLimits(
        largest_kernel=320,
        most_column_sums=8,
        enough_rows=8,
        few_points=1 << 15,
        longest_scratch=1 << 17,
        shortest_row=16,
    )
    prepacks = has_winograd = is_ordered = True

    triple: str
    cpu: str
    features: str  # in LLVM's form: "+avx2,-avx512f"
    vector_bytes: int
    registers: int
    has_fma: bool
    converts_float16: bool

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


def describe(triple: str, cpu: str, features: str) -> CpuTarget:
    has = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    if triple.startswith(("aarch64", "arm64")):
        return CpuTarget(triple, cpu, features, 16, 32, has_fma=True, converts_float16=True)
    vector_bytes, registers = (64, 32) if "avx512f" in has else (32 if "avx2" in has else 16, 16)
    return CpuTarget(triple, cpu, features, vector_bytes, registers, "fma" in has, "f16c" in has)


_X86 = "x86_64-unknown-linux-gnu"
_AVX2 = "+avx2,+fma,+f16c"

# Targets that code can be generated for on any machine.
NAMED = {
    "x86-64": describe(_X86, "x86-64", ""),
    "avx2": describe(_X86, "x86-64-v3", _AVX2),
    "avx512": describe(_X86, "x86-64-v4", _AVX2 + ",+avx512f"),
    "neon": describe("aarch64-unknown-linux-gnu", "generic", "+neon"),
}
