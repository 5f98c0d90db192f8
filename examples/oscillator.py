"""Fit a network to the equation of a damped spring, u'' + 2u' + 37u = 0, with no data at all.

The loss holds the network's own first and second derivatives, so each step takes a third.
"""

import aakaar as torch
from aakaar import nn
from common import make_parser, positive

DAMPING, FREQUENCY = 1.0, 6.0
POINTS = 64


def exact(t):
    """The solution that starts at rest from u = 1."""
    turn = FREQUENCY * t
    return torch.exp(-DAMPING * t) * (turn.cos() + DAMPING / FREQUENCY * turn.sin())


class Spring(nn.Module):
    """A function of time in 0 to 1 that meets the initial conditions whatever its weights are."""

    def __init__(self, width=32):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(1, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)
        )

    def forward(self, t):
        return 1 + (4 * t).tanh().square() * self.layers(4 * t - 2)


def residual(model, t):
    u = model(t)
    [speed] = torch.autograd.grad(u.sum(), t, create_graph=True)
    [acceleration] = torch.autograd.grad(speed.sum(), t, create_graph=True)
    return (acceleration + 2 * DAMPING * speed) / (FREQUENCY**2 + DAMPING**2) + u


def main(argv=None):
    parser = make_parser(__doc__)
    parser.add_argument("--steps", type=positive, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(argv)

    torch.manual_seed(options.seed)
    model = Spring().to(options.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)

    @torch.jit
    def step():
        t = torch.rand(POINTS, 1, device=options.device, requires_grad=True)
        optimizer.zero_grad()
        loss = residual(model, t).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    for number in range(1, options.steps + 1):
        loss = step()
        schedule.step()
        if number % 500 == 0:
            print(f"step {number}: mean square residual {loss.item():.1e}")

    with torch.no_grad():
        t = torch.linspace(0, 1, 201, device=options.device)[:, None]
        error = (model(t) - exact(t)).abs().max()
    print(f"largest error against the exact solution: {error.item():.4f}")


if __name__ == "__main__":
    main()
