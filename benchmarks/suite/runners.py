"""Run any of the suite's workloads on a library with PyTorch's API."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from aakaar.bench.definition import Arrays, Expression, Library, Size, Tensor, Workload
from aakaar.bench.runners import Backend, ExpressionRunner, Runner
from suite.kinds import (
    BETAS,
    EPSILON,
    LEARNING_RATE,
    MOMENTS,
    STEPS_TAKEN,
    AdamStep,
    Inference,
    NetworkSample,
)
from suite.networks import Module

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def undecorated(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


class InferenceRunner:
    """The weights are loaded once, before the first call, so a compiler may prepare them."""

    def __init__(
        self, library: Library, backend: Backend, model: Module, decorate: Decorator = undecorated
    ) -> None:
        self._library = library
        self._backend = backend
        self._model = model.eval()
        self._forward = decorate(model)
        self._loaded = False

    def bind(self, sample: NetworkSample) -> Callable[[], Tensor]:
        if not self._loaded:
            _load_weights(self._model, self._backend, sample)
            self._loaded = True
        return partial(self._call, [self._backend.load(array) for array in sample.inputs])

    def _call(self, inputs: Sequence[Tensor]) -> Tensor:
        with self._library.inference_mode():
            output = self._forward(*inputs)
            self._backend.finish([output])
        return output

    def read(self, result: Tensor) -> Arrays:
        return [self._backend.read(result)]


class AdamRunner:
    """The ordinary loop. `decorate` gets the whole step. Binding resets weights and moments."""

    def __init__(
        self,
        library: Library,
        backend: Backend,
        model: Module,
        decorate: Decorator = undecorated,
        **options: bool,
    ) -> None:
        optimizer = library.optim.Adam(model.parameters(), LEARNING_RATE, BETAS, EPSILON, **options)

        def step(*inputs: Tensor) -> Tensor:
            optimizer.zero_grad()
            loss = model(*inputs)
            loss.backward()
            optimizer.step()
            return loss.detach()

        self._library = library
        self._backend = backend
        self._model = model
        self._optimizer = optimizer
        self._step = decorate(step)

    def bind(self, sample: NetworkSample) -> Callable[[], Tensor]:
        load = self._backend.load
        _load_weights(self._model, self._backend, sample)
        states = {
            name: {"step": load(np.array(STEPS_TAKEN, np.float32))}
            | {moment: load(sample.moments[moment][name]) for moment in MOMENTS}
            for name, _ in self._model.named_parameters()
        }
        if not self._optimizer.state:
            self._optimizer.load_state_dict(
                self._optimizer.state_dict() | {"state": dict(enumerate(states.values()))}
            )
        else:  # In place, since a compiled step holds on to these tensors.
            for name, parameter in self._model.named_parameters():
                for key, value in states[name].items():
                    self._optimizer.state[parameter][key].copy_(value)
        self._backend.finish([t for each in self._optimizer.state.values() for t in each.values()])
        return partial(self._call, [load(array) for array in sample.inputs])

    def _call(self, inputs: Sequence[Tensor]) -> Tensor:
        loss = self._step(*inputs)
        self._backend.finish([loss])  # The next loss needs the update, so none can be put off.
        return loss

    def read(self, result: Tensor) -> Arrays:
        parameters = list(self._model.parameters())
        moments = [self._optimizer.state[p][moment] for moment in MOMENTS for p in parameters]
        return [self._backend.read(tensor) for tensor in (result, *moments, *parameters)]


def runner(
    library: Library,
    backend: Backend,
    workload: Workload,
    size: Size,
    decorate: Decorator = undecorated,
) -> Runner:
    """Run a workload as it is defined, with `decorate` round the whole of a call."""
    match workload:
        case Expression():
            return ExpressionRunner(backend, decorate(lambda *xs: workload.program(library, *xs)))
        case Inference():
            return InferenceRunner(library, backend, workload.model(library, *size), decorate)
        case AdamStep():
            return AdamRunner(library, backend, workload.model(library, *size), decorate)
    raise TypeError(f"{workload.name}: no runner for a {type(workload).__name__}")


def _load_weights(model: Module, backend: Backend, sample: NetworkSample) -> None:
    weights = {name: backend.load(array) for name, array in sample.weights.items()}
    model.load_state_dict(model.state_dict() | weights)
    backend.finish(list(model.state_dict().values()))
