"""A habit takes a kit, sets up, and returns its step. A step reads what it has computed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Step = Callable[[], Any]


class Habit(NamedTuple):
    set_up: Callable[..., Step]
    count: int | None  # what `set_up` is given, if it can be scaled


HABITS: dict[str, Habit] = {}


def habit(count: int | None = None) -> Callable[[Callable[..., Step]], Callable[..., Step]]:
    def register(set_up: Callable[..., Step]) -> Callable[..., Step]:
        HABITS[set_up.__name__] = Habit(set_up, count)
        return set_up

    return register


class Kit:
    """One library, and a stream of numbers that is the same for each."""

    def __init__(self, library: Any) -> None:
        self.t, self.nn, self.F = library, library.nn, library.nn.functional
        self.rng = np.random.default_rng(1)

    def array(self, *shape: int) -> np.ndarray:
        return self.rng.standard_normal(shape, dtype=np.float32)

    def normal(self, *shape: int) -> Any:
        return self.t.tensor(self.array(*shape))

    def integers(self, bound: int, *shape: int) -> Any:
        return self.t.tensor(self.rng.integers(0, bound, shape))

    def between(self, least: int, most: int) -> int:
        return int(self.rng.integers(least, most + 1))

    def model(self, *layers: Any) -> Any:
        """The layers, with weights from the stream."""
        whole = self.nn.ModuleList(layers)
        state = whole.state_dict()
        for name, x in whole.named_parameters():
            if x.ndim > 1 or not name.endswith("weight"):
                state[name] = self.t.tensor(self.array(*x.shape) * (0.5 / x[0].numel()) ** 0.5 / 2)
        whole.load_state_dict(state)
        return whole

    def jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """PyTorch runs the function as it is."""
        return self.t.jit(function) if self.t.__name__ == "aakaar" else function

    def training(self, parameters: Any, loss_of: Callable[[], Any]) -> Step:
        optimizer = self.t.optim.Adam(parameters, lr=1e-4)

        def step() -> float:
            loss = loss_of()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return loss.item()

        return step
