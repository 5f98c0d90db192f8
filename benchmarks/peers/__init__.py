"""The contestants. Each has a module here that only its own worker process imports."""

import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass

from aakaar.bench.definition import Size, Workload
from aakaar.bench.runners import Runner

Idioms = dict[str, Runner]
"""The ways in which a library can run one workload, by name, the most usual first."""


@dataclass(frozen=True)
class Contestant:
    name: str
    title: str
    package: str
    function: str
    """The function in `peers/<package>_peer.py` that gives a workload's idioms."""

    @property
    def installed(self) -> bool:
        return importlib.util.find_spec(self.package) is not None

    def load(self) -> Callable[[Workload, Size], Idioms]:
        module = importlib.import_module(f"peers.{self.package}_peer")
        idioms: Callable[[Workload, Size], Idioms] = getattr(module, self.function)
        return idioms


FUSED = Contestant("aakaar", "aakaar", "aakaar", "plain")
JIT = Contestant("jit", "aakaar jit", "aakaar", "jitted")
UNFUSED = Contestant("unfused", "unfused", "aakaar", "unfused")
NUMPY = Contestant("numpy", "NumPy", "numpy", "eager")
TORCH = Contestant("torch", "PyTorch", "torch", "eager")
COMPILE = Contestant("compile", "torch.compile", "torch", "compiled")
JAX = Contestant("jax", "JAX jit", "jax", "jitted")

PEERS = (NUMPY, TORCH, COMPILE, JAX)
CONTESTANTS = {contestant.name: contestant for contestant in (FUSED, JIT, UNFUSED, *PEERS)}
