"""Whole training loops."""

import gc

import numpy as np
import pytest

import aakaar
from aakaar import nn, optim
from aakaar.engine import plans
from aakaar.nn import functional as F
from support.reference import assert_close, create, make, read, sample


def test_a_small_network_fits_a_sine():
    aakaar.manual_seed(0)
    grid = np.linspace(-3, 3, 64)[:, None]
    inputs, targets = make(grid), make(np.sin(grid))
    hidden, output = create(nn.Linear, 1, 16), create(nn.Linear, 16, 1)
    optimizer = optim.SGD([*hidden.parameters(), *output.parameters()], lr=0.05)
    for _ in range(300):
        optimizer.zero_grad()
        error = output(hidden(inputs).tanh()) - targets
        loss = (error * error).sum() / error.numel()
        loss.backward()
        optimizer.step()
    # The best straight line leaves 0.17.
    assert loss.item() < 0.05


def classifier(library, **options):
    layers = library.nn
    model = layers.Sequential(
        layers.Linear(5, 19, **options),
        layers.LayerNorm(19, **options),
        layers.GELU(),
        layers.Linear(19, 3, **options),
    )
    with library.no_grad():
        for seed, parameter in enumerate(model.parameters()):
            parameter.copy_(
                library.tensor(sample(tuple(parameter.shape), seed=seed) / 4, **options)
            )
    return model


def batch(step, rows):
    features = sample((rows, 5), seed=step)
    return features, features[:, :3].argmax(1)


def train_step(model, optimizer, features, labels, read_loss):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(make(features)), make(labels, "int64"))
    if read_loss == "before_backward":
        loss.item()
    loss.backward()
    if read_loss == "before_step":
        loss.item()
    optimizer.step()
    return loss


READS = ["before_backward", "before_step", "later"]


@pytest.mark.parametrize("read_loss", READS)
def test_training_on_changing_batch_sizes_follows_pytorch(torch, read_loss):
    ours, theirs = create(classifier, aakaar), classifier(torch)
    our_optimizer = optim.Adam(ours.parameters(), lr=0.01)
    their_optimizer = torch.optim.Adam(theirs.parameters(), lr=0.01)
    losses = []
    for step, rows in enumerate([8, 8, 13, 21, 8, 34]):
        features, labels = batch(step, rows)
        their_optimizer.zero_grad()
        logits = theirs(torch.tensor(features).float())
        expected = torch.nn.functional.cross_entropy(logits, torch.tensor(labels))
        expected.backward()
        their_optimizer.step()
        losses.append(
            (train_step(ours, our_optimizer, features, labels, read_loss), expected.item())
        )
    for loss, expected in losses:
        assert_close(loss, expected, rtol=1e-5)
    for actual, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_close(actual, expected.detach().numpy(), rtol=1e-4)


@pytest.mark.parametrize("read_loss", READS)
@pytest.mark.parametrize(("name", "options"), [("SGD", {"momentum": 0.9}), ("Adam", {})])
def test_from_the_third_step_nothing_is_built_and_memory_is_flat(name, options, read_loss):
    model = create(classifier, aakaar)
    optimizer = getattr(optim, name)(model.parameters(), lr=0.01, **options)
    gc.collect()
    history = []
    for step in range(20):
        optimizer.param_groups[0]["lr"] = 0.01 / (step + 1)
        train_step(model, optimizer, *batch(step, 16), read_loss)
        history.append(aakaar.stats())
    assert history[-1].plans_built == history[1].plans_built
    assert history[-1].kernels_compiled == history[1].kernels_compiled
    assert history[-1].bytes_in_use <= history[2].bytes_in_use


def test_a_step_also_computes_the_loss_that_is_held():
    model = create(classifier, aakaar)
    loss = train_step(model, optim.SGD(model.parameters(), lr=0.1), *batch(0, 16), "later")
    before = aakaar.stats().kernels_run
    assert loss.item() > 0
    assert aakaar.stats().kernels_run == before


def test_gradients_accumulated_over_halves_equal_those_of_the_whole():
    features, labels = batch(0, 16)
    whole, halved = create(classifier, aakaar), create(classifier, aakaar)
    x, y = make(features), make(labels, "int64")
    F.cross_entropy(whole(x), y).backward()
    for half in (slice(8), slice(8, None)):
        (F.cross_entropy(halved(x[half]), y[half]) / 2).backward()
    for actual, expected in zip(halved.parameters(), whole.parameters(), strict=True):
        assert_close(actual.grad, read(expected.grad), rtol=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, aakaar.jit], ids=["", "jit"])
@pytest.mark.parametrize(
    "create_optimizer",
    [optim.Adam, lambda parameters: optim.SGD(parameters, momentum=0.9), optim.RMSprop],
    ids=["adam", "sgd", "rmsprop"],
)
def test_the_first_step_builds_the_plan_of_all_the_others(create_optimizer, wrap):
    layer, x = create(nn.Linear, 3, 2), make(sample((4, 3)))
    optimizer = create_optimizer(layer.parameters())

    @wrap
    def step():
        optimizer.zero_grad()
        layer(x).square().mean().backward()
        optimizer.step()

    aakaar.realize(*layer.parameters())
    plans.forget_plans()
    step()
    built = aakaar.stats().plans_built
    step(), step()
    assert aakaar.stats().plans_built == built
