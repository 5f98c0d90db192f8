"""What a contestant is given, and how its answer is checked against eager PyTorch's."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pickle import PicklingError

import numpy as np
import torch
from torch import Tensor, nn

from aakaar.bench.definition import Array, Sample
from aakaar.bench.measure import MismatchError, compare
from on_torch.architectures import ARCHITECTURES, Architecture, import_library

TOLERANCE = 1e-3
"""For logits and losses, as `compare` takes it."""
GRADIENT_TOLERANCE = 2e-2
"""Of a gradient's norm. Rounding moves some values across a ReLU's kink, which reroutes theirs."""

_BUCKETS = 1021  # a prime, so that no axis lines up with them
_DROPOUT_FACTOR = 2.0
"""How far another draw of the masks may move the loss, or the norm of all the gradients."""

Results = Mapping[str, Array]
Forward = Callable[..., Tensor]


@dataclass(frozen=True)
class SharedModel:
    """A model for other processes. Loading one is much quicker than drawing its weights again."""

    name: str
    library: str
    file: Path | None
    """None if it cannot be pickled, as with weight norm or a local function for a hook."""

    @classmethod
    def build(cls, architecture: Architecture, folder: Path) -> "SharedModel":
        model, file = architecture.build(), folder / "model.pt"
        try:
            torch.save(model, file)
        except (AttributeError, PicklingError, RuntimeError):
            file = None
        return cls(architecture.name, architecture.library, file)

    def load(self) -> nn.Module:
        if self.file is None:
            return ARCHITECTURES[self.name].build()
        import_library(self.library)
        return torch.load(self.file, weights_only=False)


@dataclass(frozen=True, kw_only=True)
class Trial(Sample):
    model: SharedModel
    cache: Path
    """A folder for what a contestant keeps between runs."""
    is_training: bool
    with_dropout: Results | None = None
    """What one draw of the masks gave, if the model has dropout. `expected` is without."""

    def load_model(self) -> nn.Module:
        return self.model.load().train(self.is_training)

    def tensors(self) -> list[Tensor]:
        return [torch.tensor(array) for array in self.inputs]


def make_trials(shared: SharedModel, is_training: bool, cache: Path) -> list[Trial]:
    """Two, with eager's results. Timed calls alternate, so none sees the last one's inputs."""
    architecture, model = ARCHITECTURES[shared.name], shared.load().train(is_training)
    trials = []
    for seed in range(2):
        inputs, with_dropout = architecture.example(is_training, seed), None
        if not is_training:
            expected = {"logits": infer(model, inputs).numpy()}
        else:
            with without_dropout(model) as has_dropout:
                expected = step_results(model, model, inputs)
            if has_dropout and seed == 0:
                with_dropout = step_results(model, model, inputs)
        trials.append(
            Trial(
                [tensor.numpy() for tensor in inputs],
                expected,
                model=shared,
                cache=cache,
                is_training=is_training,
                with_dropout=with_dropout,
            )
        )
    return trials


def infer(forward: Forward, inputs: Sequence[Tensor]) -> Tensor:
    with torch.inference_mode():
        return forward(*inputs)


def step(model: nn.Module, forward: Forward, inputs: Sequence[Tensor]) -> Tensor:
    model.zero_grad()
    loss = forward(*inputs)
    loss.backward()
    return loss.detach()


def step_results(model: nn.Module, forward: Forward, inputs: Sequence[Tensor]) -> Results:
    loss = step(model, forward, inputs)
    gradients = {name: each.grad for name, each in model.named_parameters()}
    folded = {name: _fold(each) for name, each in gradients.items() if each is not None}
    return {"loss": loss.numpy(), **folded}


def _fold(gradient: Tensor) -> Array:
    """Sums of every 1021st element: small enough to send, and changed by any wrong element."""
    flat = gradient.flatten()
    whole = len(flat) - len(flat) % _BUCKETS
    sums = flat[:whole].view(-1, _BUCKETS).sum(0)
    sums[: len(flat) - whole] += flat[whole:]
    return sums.numpy()


@contextmanager
def without_dropout(model: nn.Module) -> Iterator[bool]:
    """Set every rate of dropout to 0 for a while, and say whether any was not."""
    rates = {
        (module, name): rate
        for module in model.modules()
        for name, rate in vars(module).items()
        if isinstance(rate, float) and rate > 0
        if "drop" in name or isinstance(module, nn.Dropout)
    }
    for module, name in rates:
        setattr(module, name, 0.0)
    try:
        yield bool(rates)
    finally:
        for (module, name), rate in rates.items():
            setattr(module, name, rate)


def check_logits(found: Array, trial: Trial) -> None:
    compare("logits", found, trial.expected["logits"], TOLERANCE)


def check_step(found: Results, expected: Results) -> None:
    _check_names(found, expected)
    compare("loss", found["loss"], expected["loss"], TOLERANCE)
    norms = _gradient_norms(expected)
    # Some gradients are only rounding error, such as that of a bias before a batch norm.
    floor = TOLERANCE * np.median(list(norms.values()))
    for name, norm in norms.items():
        error = np.linalg.norm(found[name] - expected[name])
        if not error <= GRADIENT_TOLERANCE * norm + floor:
            raise MismatchError(f"the gradient of {name} is off by {error:.3g} in {norm:.3g}")


def check_step_with_dropout(found: Results, expected: Results) -> None:
    """Each compiler draws its own masks, so only magnitudes can agree."""

    def magnitudes(results: Results) -> Array:
        return np.array([results["loss"], np.linalg.norm(list(_gradient_norms(results).values()))])

    _check_names(found, expected)
    ratios = magnitudes(found) / magnitudes(expected)
    if not all(1 / _DROPOUT_FACTOR < ratio < _DROPOUT_FACTOR for ratio in ratios):
        raise MismatchError(f"with dropout, the loss and the gradients are {ratios} times eager's")


def _check_names(found: Results, expected: Results) -> None:
    if odd := found.keys() ^ expected.keys():
        raise MismatchError(f"only one side has a gradient for {min(odd)}")


def _gradient_norms(results: Results) -> dict[str, float]:
    return {name: float(np.linalg.norm(x)) for name, x in results.items() if name != "loss"}
