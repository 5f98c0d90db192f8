"""What a workload is.

A workload is written once against PyTorch's API and takes the library as its first argument, so
the same lines run on aakaar and on PyTorch. Its reference is independent NumPy code.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = Sequence[Array]
Size: TypeAlias = tuple[int, ...]
Library: TypeAlias = Any  # The module aakaar or torch.
Tensor: TypeAlias = Any  # A tensor of whichever library runs the workload.

MOST_DISTINCT_ELEMENTS = 1 << 23
"""Beyond this, a row-wise workload repeats a few rows, which keeps its reference cheap."""
DISTINCT_ROWS = 61  # A prime, so that a row that is off by some tiles or blocks is still wrong.


@dataclass(frozen=True)
class Sample:
    """One set of float32 inputs, and the float64 results that they should give, by name."""

    inputs: Arrays
    expected: Mapping[str, Array]
    parameters: Arrays = ()
    repeated_to: int | None = None
    """If set, each result has this many rows, which cycle through the expected ones."""

    @property
    def least_bytes(self) -> int:
        """The traffic of reading each input once, and writing each result once in float32."""
        elements = sum(
            self.repeated_to * out[0].size if self.repeated_to else out.size
            for out in self.expected.values()
        )
        return sum(x.nbytes for x in self.inputs) + elements * np.dtype(np.float32).itemsize


@dataclass(frozen=True, kw_only=True)
class Workload(ABC):
    name: str
    sizes: Mapping[str, Size]
    """By kind: "round", "ragged" (a multiple of no tile or vector), their larger counterparts
    "gpu_round" and "gpu_ragged", and "quick" (for tests)."""
    inputs: Callable[..., Arrays]
    """`inputs(rng, *size)`"""
    flops: Callable[..., int] = lambda *size: 0
    """`flops(*size)`: the arithmetic that it cannot avoid, where that outweighs its traffic."""

    def samples(self, size: Size) -> list[Sample]:
        """Two samples. Timed calls alternate, so none sees the inputs of the call before it."""
        return [self._sample(np.random.default_rng(seed), size) for seed in range(2)]

    @abstractmethod
    def _sample(self, rng: np.random.Generator, size: Size) -> Sample: ...


@dataclass(frozen=True, kw_only=True)
class Expression(Workload):
    """A pure function of its inputs."""

    program: Callable[..., Sequence[Tensor]]
    """`program(library, *inputs)`"""
    reference: Callable[..., Arrays]
    """`reference(*inputs)`"""
    row_wise: bool = False
    """Whether a row of the result depends on no other row of the inputs that are matrices."""

    def _sample(self, rng: np.random.Generator, size: Size) -> Sample:
        if not self.row_wise or math.prod(size) <= MOST_DISTINCT_ELEMENTS:
            return self._distinct_sample(rng, size)
        few = self._distinct_sample(rng, (DISTINCT_ROWS, *size[1:]))
        inputs = [np.resize(x, size) if x.ndim == 2 else x for x in few.inputs]
        return Sample(inputs, few.expected, repeated_to=size[0])

    def _distinct_sample(self, rng: np.random.Generator, size: Size) -> Sample:
        inputs = _cast(self.inputs(rng, *size), np.float32)
        outputs = self.reference(*_cast(inputs, np.float64))
        return Sample(inputs, {f"output {index}": out for index, out in enumerate(outputs)})


@dataclass(frozen=True, kw_only=True)
class Training(Workload):
    """One SGD step. Its results are the loss, every gradient and every updated parameter."""

    model: Callable[..., Any]
    """`model(library, *size)`: a module that maps the inputs to the loss."""
    parameters: Callable[..., Mapping[str, Array]]
    """`parameters(rng, *size)`: initial values, in the order of the module's `parameters()`."""
    reference: Callable[..., tuple[Array, Arrays]]
    """`reference(parameters, *inputs)`: the loss and the gradients."""
    learning_rate: float

    def _sample(self, rng: np.random.Generator, size: Size) -> Sample:
        named = self.parameters(rng, *size)
        parameters = _cast(list(named.values()), np.float32)
        inputs = _cast(self.inputs(rng, *size), np.float32)
        loss, gradients = self.reference(_cast(parameters, np.float64), *_cast(inputs, np.float64))
        expected = {"loss": loss}
        for name, gradient in zip(named, gradients, strict=True):
            expected[f"gradient of {name}"] = gradient
        for name, parameter, gradient in zip(named, parameters, gradients, strict=True):
            expected[f"updated {name}"] = parameter - self.learning_rate * gradient
        return Sample(inputs, expected, parameters)


def _cast(arrays: Arrays, dtype: type[np.floating[Any]]) -> Arrays:
    return [array.astype(dtype) for array in arrays]
