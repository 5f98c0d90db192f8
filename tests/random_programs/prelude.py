"""What programs call. A program that is saved as a script starts with this file."""

import copy
import os
import pickle
import tempfile

import numpy as np

import aakaar
from aakaar.compiler import settings


def data(seed, shape, low, high):
    return np.random.default_rng(seed).integers(low, high, shape)


def distinct(seed, count, extent):
    return np.random.default_rng(seed).permutation(extent)[:count]


def special(seed, values):
    """Put in some kinds of special value: a few, which most sums then miss, or many."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice([np.nan, np.inf, -np.inf, -0.0], rng.integers(1, 5), replace=False)
    is_special = rng.random(np.shape(values)) < rng.choice([2 / max(np.size(values), 3), 0.3])
    return np.where(is_special, rng.choice(kinds, np.shape(values)), values)


def shallow(t, tensors):
    return [copy.copy(x) for x in tensors]


def deep(t, tensors):
    return copy.deepcopy(tensors)


def pickled(t, tensors):
    return pickle.loads(pickle.dumps(tensors))


def saved(t, tensors):
    with tempfile.TemporaryDirectory() as folder:
        t.save(tensors, path := os.path.join(folder, "state.pt"))
        return t.load(path)


def gradient(t, x):
    """Libraries differ on whether a higher derivative that is always zero is None."""
    return t.zeros_like(x) if x.grad is None else x.grad


def drawn(t, dtype, draw, *operands):
    """PyTorch has another stream, so it gets our draw, made at once and by the interpreter."""
    operands = [x.detach() for x in operands]
    if t.__name__ == "aakaar":
        return draw(t, *operands).contiguous()
    with settings.overridden(interpret=True):
        ours = [aakaar.tensor(x.double().numpy()).to(getattr(aakaar, dtype)) for x in operands]
        result = draw(aakaar, *ours)
        values = t.tensor(result.numpy().copy())
    return values.to(getattr(t, str(result.dtype).removeprefix("aakaar.")))


def dropped(t, dtype, drop, x):
    """As `drawn`, for dropout, which has a gradient."""
    if t.__name__ == "aakaar":
        return drop(t.nn.functional, x).contiguous()
    factors = drawn(t, dtype, lambda t, ones: drop(t.nn.functional, ones), t.ones_like(x))
    return (x * factors).contiguous()


def trained(t, loss_of, starts, make_optimizer, make_scheduler, clip, steps):
    """The parameters after some steps, end to end."""
    parameters = [x.detach().clone().requires_grad_() for x in starts]
    optimizer = make_optimizer(*parameters)
    scheduler = make_scheduler(optimizer)
    reads_loss = isinstance(scheduler, t.optim.lr_scheduler.ReduceLROnPlateau)

    @getattr(t, "replayed", lambda step: step)
    def step():
        optimizer.zero_grad()
        loss = loss_of(*parameters)
        loss.backward()
        clip(parameters)
        optimizer.step()
        if scheduler and not reads_loss:
            scheduler.step()
        return loss.detach()

    for _ in range(steps):
        loss = step()
        if reads_loss:
            scheduler.step(loss.item())
    return t.cat([x.detach().flatten() for x in parameters])
