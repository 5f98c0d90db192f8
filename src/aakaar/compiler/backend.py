"""What joins a target's code generator to its runtime."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from aakaar.compiler.layouts import Strided
from aakaar.ir.arrays import Array
from aakaar.ir.kernel import Kernel
from aakaar.ir.loops import Program
from aakaar.ir.plan import Plan
from aakaar.ir.target import Target
from aakaar.runtime.bound import BoundPlan, LoadedKernel, Signature
from aakaar.runtime.cpu.team import Team
from aakaar.runtime.linked import Linkage, LinkedPlan


class Backend(ABC):
    """Until code is loaded or memory is asked for, the target need not be present."""

    target: Target
    device = 0  # that it runs on: the CPU, or n + 1 for GPU n
    comment: str  # what starts a comment in its source

    @abstractmethod
    def lower(self, kernel: Kernel) -> Program: ...

    @abstractmethod
    def emit(self, program: Program) -> str: ...

    @abstractmethod
    def assemble(self, source: str) -> tuple[str, Mapping[str, int]]:
        """The assembly, and whatever the compiler says about the resources that it takes."""

    def tuning(self, kernel: Kernel) -> object:
        """What `lower` is tuned for, beyond the kernel's text."""
        return None

    def reports_resources(self) -> bool:
        return False

    @abstractmethod
    def prepare(self) -> None:
        """A plan is about to be built and loaded."""

    @abstractmethod
    def load_soon(self, source: str, name: str) -> Callable[[], tuple[Any, bool]]:
        """What waits for runnable code, and says whether it was compiled. `name` labels it."""

    @abstractmethod
    def bind(
        self, plan: Plan, kernels: Mapping[str, LoadedKernel], signature: Signature, team: Team
    ) -> BoundPlan: ...

    def link(self, linkage: Linkage) -> BoundPlan:
        """One plan that calls others of this back end."""
        return LinkedPlan(linkage)

    def run_on(self, stream: int, run: Callable[[], list[Strided]]) -> list[Strided]:
        """Make a call whose work is ordered as if it were on another library's stream."""
        raise ValueError("run_on: only a function that is compiled for a GPU can run on a stream")

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """A new buffer, which holds nothing yet."""

    @abstractmethod
    def store(self, array: Array) -> Any:
        """A new buffer with a copy of the array, in row-major order."""

    @abstractmethod
    def zeros(self, nbytes: int) -> Any:
        """A new buffer of zeros, which takes no kernel."""

    @abstractmethod
    def fetch(self, buffer: Any, start: int, end: int) -> Array:
        """A range of a buffer's bytes. It may be a view, which lasts as long as the buffer."""
