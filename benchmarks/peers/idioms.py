"""What the peers share: alternative ways to write a workload, and a functional Adam step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from aakaar.bench.definition import Array, Arrays, Tensor
from aakaar.bench.runners import Backend
from suite.kinds import BETAS, EPSILON, LEARNING_RATE, MOMENTS, STEPS_TAKEN, NetworkSample

Weights = dict[str, Tensor]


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


class AdamState(NamedTuple):
    means: Weights
    squares: Weights
    weights: Weights
    beta_powers: Sequence[Tensor]
    """Each beta to the power of the number of the coming step."""


def adam_update(state: AdamState, gradients: Weights, sqrt: Callable[..., Tensor]) -> AdamState:
    """Adam as a pure function, which a compiler can take in one graph with the gradients."""
    beta1, beta2 = BETAS
    rate, gain = LEARNING_RATE / (1 - state.beta_powers[0]), 1 / (1 - state.beta_powers[1])
    means = {k: beta1 * state.means[k] + (1 - beta1) * g for k, g in gradients.items()}
    squares = {k: beta2 * state.squares[k] + (1 - beta2) * g * g for k, g in gradients.items()}
    weights = {
        k: weight - rate * means[k] / (sqrt(gain * squares[k]) + EPSILON)
        for k, weight in state.weights.items()
    }
    powers = [power * beta for power, beta in zip(state.beta_powers, BETAS, strict=True)]
    return AdamState(means, squares, weights, powers)


class FunctionalAdamRunner:
    """`step(state, *inputs)` gives the loss and the next state, and may use up the one given.

    `axes(name, rank)` is the order in which the library keeps a weight's axes.
    """

    def __init__(
        self,
        backend: Backend,
        step: Callable[..., tuple[Tensor, AdamState]],
        axes: Callable[[str, int], Sequence[int]] = lambda name, rank: range(rank),
        layout: Callable[..., Arrays] = lambda *inputs: inputs,
    ) -> None:
        self._backend = backend
        self._step = step
        self._axes = axes
        self._layout = layout

    def bind(self, sample: NetworkSample) -> Callable[[], Tensor]:
        load = self._backend.load
        groups = [
            {name: load(x.transpose(self._axes(name, x.ndim)).copy()) for name, x in group.items()}
            for group in (*(sample.moments[moment] for moment in MOMENTS), sample.weights)
        ]
        powers = [load(np.array(beta ** (STEPS_TAKEN + 1), np.float32)) for beta in BETAS]
        self._state, self._names = AdamState(*groups, powers), list(sample.weights)
        return partial(self._call, [load(array) for array in self._layout(*sample.inputs)])

    def _call(self, inputs: Sequence[Tensor]) -> Tensor:
        loss, self._state = self._step(self._state, *inputs)
        self._backend.finish([loss])
        return loss

    def read(self, result: Tensor) -> Arrays:
        arrays = [self._backend.read(result)]
        for group in (self._state.means, self._state.squares, self._state.weights):
            for name in self._names:
                x = self._backend.read(group[name])
                arrays.append(x.transpose(np.argsort(self._axes(name, x.ndim))))
        return arrays
