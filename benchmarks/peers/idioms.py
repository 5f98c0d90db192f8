"""What the peers share: alternative ways to write a workload, and a functional SGD step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from aakaar.bench.definition import Array, Arrays, Sample, Tensor
from aakaar.bench.runners import Backend


@dataclass(frozen=True)
class Idiom:
    """One way to write an expression, and the layout in which it wants its inputs."""

    name: str
    function: Callable[..., Sequence[Tensor]]
    layout: Callable[..., Arrays] | None = None


def coordinates_first(points: Array) -> Arrays:
    """(points, 3) as (3, points), so that each coordinate is contiguous."""
    return [points.T.copy()]


def weight_in_out(x: Array, weight: Array, bias: Array) -> Arrays:
    """A linear layer's weight as (in, out)."""
    return [x, weight.T.copy(), bias]


class FunctionalTrainingRunner:
    """SGD as a pure function from parameters to parameters, which a compiler can take whole.

    `differentiate(parameters, *inputs)` gives the loss and the gradients. The timed step does not
    return its gradients, as a real one would not. Its updated parameters are checked, and the
    gradients are computed again for their own check.
    """

    def __init__(
        self,
        backend: Backend,
        differentiate: Callable[..., tuple[Tensor, Sequence[Tensor]]],
        learning_rate: float,
        jit: Callable[..., Callable[..., Sequence[Tensor]]] | None = None,
    ) -> None:
        def step(parameters: Sequence[Tensor], inputs: Sequence[Tensor]) -> Sequence[Tensor]:
            loss, gradients = differentiate(parameters, *inputs)
            pairs = zip(parameters, gradients, strict=True)
            return [loss, *(parameter - learning_rate * gradient for parameter, gradient in pairs)]

        self._backend = backend
        self._differentiate = differentiate
        self._step = jit(step) if jit else step
        self._parameters: Sequence[Tensor] = []

    def bind(self, sample: Sample) -> Callable[[], Sequence[Tensor]]:
        self._parameters = [self._backend.load(array) for array in sample.parameters]
        return partial(self._call, [self._backend.load(array) for array in sample.inputs])

    def _call(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        before = self._parameters
        outputs = self._step(before, inputs)
        self._backend.finish(outputs)
        loss, *self._parameters = outputs
        return loss, before, inputs

    def read(self, result: Sequence[Tensor]) -> Arrays:
        loss, before, inputs = result
        _, gradients = self._differentiate(before, *inputs)
        return [self._backend.read(tensor) for tensor in (loss, *gradients, *self._parameters)]
