"""A training loop with all that could upset a plan cache."""

import aakaar
from aakaar import nn, optim
from aakaar.nn import functional as F
from support.reference import make, sample


class Descent:
    """An optimizer as a user writes one: it records writes, and realizes nothing."""

    def __init__(self, parameters, lr):
        self.parameters = parameters
        self.param_groups = [{"lr": lr}]

    def zero_grad(self):
        aakaar.zero_grad_all(self.parameters)

    def step(self):
        with aakaar.no_grad():
            for parameter in self.parameters:
                parameter.copy_(parameter - self.param_groups[0]["lr"] * parameter.grad)


OPTIMIZERS = {"adam": optim.Adam, "hand_written": Descent}


class Training:
    def __init__(self, optimizer="adam"):
        aakaar.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(6, 20), nn.LayerNorm(20), nn.ReLU(), nn.Linear(20, 3))
        self.optimizer = OPTIMIZERS[optimizer](self.model.parameters(), lr=0.02)
        self.steps = 0

    def loss(self, rows=16):
        features = sample((rows, 6))
        x = make(features)
        x[:, 5].mul_(0.5)
        return F.cross_entropy(self.model(x), make(features[:, :3].argmax(1), "int64"))

    def step(self, reads=("after",), rows=16):
        """One step. Returns the loss as read at each of `reads`."""
        self.steps += 1
        self.optimizer.param_groups[0]["lr"] = 0.02 * 0.99**self.steps
        self.optimizer.zero_grad()
        loss = self.loss(rows)
        values = [loss.item()] if "before" in reads else []
        loss.backward()
        self.optimizer.step()
        return [*values, loss.item()] if "after" in reads else values
