"""Run a workload on a library with PyTorch's API."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import aakaar
from aakaar.bench import definition
from aakaar.bench.definition import Array, Arrays, Library, Sample, Size, Tensor, Workload


class Runner(Protocol):
    def bind(self, sample: Sample) -> Callable[[], Any]:
        """Load a sample and return the call to time, which finishes or queues all of its work."""

    def read(self, result: Any) -> Arrays:
        """What the latest call computed, in the order of `Sample.expected`."""


@dataclass(frozen=True)
class Backend:
    """How data gets into and out of a library, and how to make it finish."""

    load: Callable[[Array], Tensor]
    finish: Callable[[Sequence[Tensor]], object]
    read: Callable[[Tensor], Array]
    device: str = "cpu"
    synchronize: Callable[[], object] | None = None
    """Waits for the device, where `finish` only queues the work."""


AAKAAR = Backend(
    load=lambda array: aakaar.tensor(array),
    finish=lambda tensors: aakaar.realize(*tensors),
    read=lambda tensor: tensor.to_numpy(),
)
AAKAAR_CUDA = Backend(
    load=lambda array: AAKAAR.load(array).to("cuda"),
    finish=AAKAAR.finish,
    read=lambda tensor: AAKAAR.read(tensor.cpu()),
    device="cuda",
    synchronize=aakaar.synchronize,
)


@dataclass(frozen=True)
class ExpressionRunner:
    backend: Backend
    function: Callable[..., Sequence[Tensor]]
    layout: Callable[..., Arrays] | None = None
    """Rearranges the inputs before they are loaded, outside the timed call."""

    def bind(self, sample: Sample) -> Callable[[], Sequence[Tensor]]:
        arrays = self.layout(*sample.inputs) if self.layout else sample.inputs
        return partial(self._call, [self.backend.load(array) for array in arrays])

    def _call(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        outputs = self.function(*inputs)
        self.backend.finish(outputs)
        return outputs

    def read(self, result: Sequence[Tensor]) -> Arrays:
        return [self.backend.read(tensor) for tensor in result]


class TrainingRunner:
    """The ordinary loop: zero_grad, forward, backward, step. Binding resets the parameters."""

    def __init__(self, library: Library, backend: Backend, model: Any, learning_rate: float):
        self._library = library
        self._backend = backend
        self._model = model
        self._parameters = list(model.parameters())
        self._optimizer = library.optim.SGD(self._parameters, lr=learning_rate)

    def bind(self, sample: Sample) -> Callable[[], Tensor]:
        with self._library.no_grad():
            for parameter, value in zip(self._parameters, sample.parameters, strict=True):
                parameter.copy_(self._backend.load(value))
        self._backend.finish(self._parameters)
        return partial(self._step, [self._backend.load(array) for array in sample.inputs])

    def _step(self, inputs: Sequence[Tensor]) -> Tensor:
        self._optimizer.zero_grad()
        loss = self._model(*inputs)
        loss.backward()
        self._optimizer.step()
        self._backend.finish([loss, *self._parameters])
        return loss

    def read(self, result: Tensor) -> Arrays:
        gradients = [parameter.grad for parameter in self._parameters]
        return [self._backend.read(tensor) for tensor in (result, *gradients, *self._parameters)]


def plain_runner(library: Library, backend: Backend, workload: Workload, size: Size) -> Runner:
    """Run a workload exactly as it is defined."""
    match workload:
        case definition.Expression():
            return ExpressionRunner(backend, partial(workload.program, library))
        case definition.Training():
            model = workload.model(library, *size).to(backend.device)
            return TrainingRunner(library, backend, model, workload.learning_rate)
    raise TypeError(f"{workload.name}: no runner for a {type(workload).__name__}")
