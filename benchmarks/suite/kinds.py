"""Workloads that are networks: a forward pass, or a whole Adam step.

Their reference is the same definition on PyTorch in float64. PyTorch is imported only to make
samples, so a process that just runs them never loads it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from aakaar.bench.definition import Array, Arrays, Sample, Size, Tensor, Workload
from suite.networks import Module

LEARNING_RATE, BETAS, EPSILON = 1e-3, (0.9, 0.999), 1e-8
STEPS_TAKEN = 9
"""How many steps a sample's optimizer is said to have taken: few, so bias correction matters."""
MOMENTS = ("exp_avg", "exp_avg_sq")

_KINK_MARGIN = 1e-5
"""Relative to a layer's root mean square. Rounding in float32 moves a value far less."""
_MOST_DRAWS = 200


@dataclass(frozen=True, kw_only=True)
class NetworkSample(Sample):
    weights: Mapping[str, Array]
    """Parameters and running statistics, by name. They are the same in every sample."""
    moments: Mapping[str, Mapping[str, Array]]
    """For a step: each of Adam's `MOMENTS`, by the parameter's name."""

    @property
    def least_bytes(self) -> int:
        groups = [self.weights, *self.moments.values()]
        return super().least_bytes + sum(x.nbytes for group in groups for x in group.values())


@dataclass(frozen=True, kw_only=True)
class Network(Workload):
    model: Callable[..., Module]
    """`model(library, *size)`"""

    def _reference_model(self, size: Size) -> tuple[Module, dict[str, Array]]:
        """The model on PyTorch in float64, and its weights, which float32 holds exactly."""
        import torch

        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.manual_seed(0)
            model = self.model(torch, *size)
            state = {k: v for k, v in model.state_dict().items() if v.is_floating_point()}
            for value in state.values():
                if value.numel() > 1 and value.min() == value.max():
                    value += torch.rand_like(value) - 0.5  # Or a norm's ones and zeros do nothing.
        weights = {name: value.numpy().copy() for name, value in state.items()}
        return model.double(), weights


@dataclass(frozen=True, kw_only=True)
class Inference(Network):
    """A forward pass in evaluation mode, without gradients."""

    def _sample(self, rng: Generator, size: Size) -> Sample:
        model, weights = self._reference_model(size)
        inputs = _single(self.inputs(rng, *size))
        output = model.eval()(*_double(inputs)).detach().numpy()
        return NetworkSample(inputs, {"output": output}, weights=weights, moments={})


@dataclass(frozen=True, kw_only=True)
class AdamStep(Network):
    """Forward, backward and update. Its results are the loss, both moments and the parameters.

    Two things would let rounding alone change those results, so a sample has neither. A first
    update is the gradient's sign: the moments start as if some steps had been taken. And a ReLU or
    a maximum that is nearly a tie sends the gradient either way: such examples are drawn again.
    """

    def _sample(self, rng: Generator, size: Size) -> Sample:
        model, weights = self._reference_model(size)
        inputs = self._inputs_clear_of_kinks(rng, size, model)
        loss = model(*_double(inputs))
        loss.backward()
        gradients = {name: p.grad.numpy() for name, p in model.named_parameters()}
        drawn = {name: _plausible_moments(rng, gradient) for name, gradient in gradients.items()}
        stepped = {name: _adam(weights[name], *drawn[name], gradients[name]) for name in gradients}

        expected = {"loss": loss.detach().numpy()}
        for index, what in enumerate([*MOMENTS, "new value"]):
            expected |= {f"{what} of {name}": arrays[index] for name, arrays in stepped.items()}
        moments = {
            moment: {name: arrays[index] for name, arrays in drawn.items()}
            for index, moment in enumerate(MOMENTS)
        }
        return NetworkSample(inputs, expected, weights=weights, moments=moments)

    def _inputs_clear_of_kinks(self, rng: Generator, size: Size, model: Module) -> Arrays:
        inputs = _single(self.inputs(rng, *size))
        doubtful = np.arange(len(inputs[0]))
        for _ in range(_MOST_DRAWS):
            doubtful = doubtful[near_a_kink(model, [x[doubtful] for x in inputs])]
            if not doubtful.size:
                return inputs
            for x, fresh in zip(inputs, self.inputs(rng, *size), strict=True):
                x[doubtful] = fresh[doubtful]
        raise ValueError(f"{self.name}: at {size}, nearly every example is close to a kink")


def near_a_kink(model: Module, inputs: Arrays) -> Array:
    """For each example, whether a ReLU's input is nearly 0, or a pool's two largest nearly tie."""
    import torch

    near = torch.zeros(len(inputs[0]), dtype=torch.bool)

    def watch(layer: Module, arguments: tuple[Tensor]) -> None:
        (x,) = arguments
        margin = _KINK_MARGIN * x.square().mean().sqrt()
        if isinstance(layer, torch.nn.ReLU):
            close = x.abs() < margin
        else:
            window = layer.kernel_size, layer.stride
            top = x.unfold(2, *window).unfold(3, *window).flatten(4).topk(2).values
            # A tie among zeros is harmless: the ReLU before the pool passes no gradient there.
            close = (top[..., 0] - top[..., 1] < margin) & (top[..., 0] != 0)
        near.logical_or_(close.flatten(1).any(dim=1))

    kinked = [m for m in model.modules() if isinstance(m, torch.nn.ReLU | torch.nn.MaxPool2d)]
    hooks = [layer.register_forward_pre_hook(watch) for layer in kinked]
    if hooks:
        with torch.no_grad():
            model(*_double(inputs))
    for hook in hooks:
        hook.remove()
    return near.numpy()


def _plausible_moments(rng: Generator, gradient: Array) -> Arrays:
    """Of a size that neither hides the gradient nor is hidden by it."""
    scale = np.sqrt(np.mean(np.square(gradient)))
    mean = (1 - BETAS[0]) * scale * rng.uniform(-1, 1, gradient.shape)
    square = (1 - BETAS[1]) * scale**2 * rng.uniform(1, 2, gradient.shape)
    return _single([mean, square])


def _adam(value: Array, mean: Array, square: Array, gradient: Array) -> Arrays:
    (beta1, beta2), step = BETAS, STEPS_TAKEN + 1
    mean = beta1 * mean.astype(np.float64) + (1 - beta1) * gradient
    square = beta2 * square.astype(np.float64) + (1 - beta2) * gradient**2
    direction = mean / (1 - beta1**step) / (np.sqrt(square / (1 - beta2**step)) + EPSILON)
    return [mean, square, value - LEARNING_RATE * direction]


def _single(arrays: Arrays) -> Arrays:
    return [x.astype(np.float32) if x.dtype.kind == "f" else x for x in arrays]


def _double(arrays: Arrays) -> list[Any]:
    import torch

    return [torch.tensor(x.astype(np.float64) if x.dtype.kind == "f" else x) for x in arrays]
