"""A recurrent layer is a loop: one plan for every length, which all the transforms go through."""

import numpy as np
import pytest
from engine.harness import counted, given, start_cold

import aakaar
from aakaar import nn
from aakaar.compiler import settings
from support.reference import read, sample
from support.twins import layer, tensors_in, twins

pytestmark = pytest.mark.cpu_only


def assert_all_close(found, expected):
    for x, y in zip(tensors_in(found), tensors_in(expected), strict=True):
        np.testing.assert_allclose(read(x), y.detach().numpy(), rtol=1e-9, atol=1e-9)


def loss_of(outputs):
    return sum(x.sin().sum() for x in tensors_in(outputs))


def second_derivatives(t, model, x):
    weights = [x.requires_grad_(), *model.parameters()]
    first = t.autograd.grad(loss_of(model(x)), weights, create_graph=True)
    return first, t.autograd.grad(loss_of(first), weights)


def tangents(t, model, x):
    if t is aakaar:
        return t.jvp(model, (x,), (x.cos(),))
    return t.autograd.functional.jvp(lambda x: (*tensors_in(model(x)),), x, x.cos())


def gradients_of_each_example(t, model, x):
    def loss(weights, example):
        return loss_of(t.func.functional_call(model, weights, (example,)))

    weights = dict(model.named_parameters())
    if t is aakaar:
        return [*t.vmap(t.grad(loss), (None, 0))(weights, x).values()]
    each = [t.autograd.grad(loss(weights, example), [*weights.values()]) for example in x]
    return [*map(t.stack, zip(*each, strict=True))]


def gradients_through_a_map(t, model, x):
    def outputs(example):
        return model(example)[0]

    y = t.vmap(outputs)(x) if t is aakaar else t.stack([*map(outputs, x)])
    return y, t.autograd.grad(loss_of(y), [*model.parameters()])


def gradient_at_one_result(t, model, x):
    outputs = model(x)
    return t.autograd.grad(loss_of(outputs), [outputs[0], *model.parameters()])


@pytest.mark.parametrize(
    "transform",
    [
        second_derivatives,
        tangents,
        gradients_of_each_example,
        gradients_through_a_map,
        gradient_at_one_result,
    ],
)
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "LSTMCell"])
def test_transforms_give_what_pytorch_gives(torch, kind, transform):
    ours, theirs = twins(torch, layer(kind, 2, 3), "float64", 0.5)
    x = sample((2, 4, 2)[-2 if "Cell" in kind else 0 :], "float64")
    with settings.overridden(interpret=True):
        found = transform(aakaar, ours, aakaar.tensor(x))
        assert_all_close(found, transform(torch, theirs, torch.tensor(x)))


def test_new_lengths_and_batches_build_no_plan():
    start_cold()
    model = nn.GRU(4, 8)
    aakaar.realize(*model.parameters())

    def step(length, batch):
        model.zero_grad()
        model(given(length, batch, 4))[0].backward(given(length, batch, 8))
        aakaar.realize(*(x.grad for x in model.parameters()))

    step(5, 3), step(7, 2)
    with counted() as growth:
        step(100, 6), step(2, 9)
    assert (growth.plans_built, growth.kernels_compiled) == (0, 0)


@pytest.mark.parametrize("is_read_first", [False, True])
@pytest.mark.parametrize("decorator", [lambda function: function, aakaar.jit])
def test_training_takes_one_loop_each_way_with_one_product_in_each(decorator, is_read_first):
    model, x = nn.LSTM(4, 8), given(5, 3, 4)
    forward = decorator(lambda x: model(x)[0].sum())
    for _ in range(3):
        loss = forward(x)
        if is_read_first:
            loss.item()
    loss.backward()
    report = aakaar.explain(loss, *(x.grad for x in model.parameters()))
    turns = [x.turns for x in report.kernels if "contract" in x.name]
    assert turns.count(5) == 2 - is_read_first


def test_jit_gives_the_plain_gradients():
    model = nn.GRU(4, 8)

    def gradient(forward):
        model.zero_grad()
        (loss := forward(x)).item()
        loss.backward()
        return read(model.weight_hh_l0.grad)

    def plain(x):
        return model(x)[0].square().sum()

    jitted, x = aakaar.jit(plain), given(5, 3, 4)
    for _ in range(3):
        np.testing.assert_array_equal(gradient(jitted), gradient(plain))


def test_jit_replays_a_decoder_whose_tokens_are_checked():
    embedding, model = nn.Embedding(4, 3), nn.GRU(3, 4)

    @aakaar.no_grad()
    def decode(token, state=None):
        for _ in range(3):
            scores, state = model(embedding(token), state)
            token = scores.argmax(-1)
        return state

    jitted = aakaar.jit(decode)
    for token in (aakaar.tensor([n]) for n in range(3)):
        np.testing.assert_array_equal(read(jitted(token)), read(decode(token)))


def test_new_sets_of_lengths_are_packed_and_padded_by_the_same_plan():
    def round_trip(*lengths):
        x = given(max(lengths), len(lengths), 2)
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        is_running = np.arange(len(x))[:, None, None] < np.array(lengths)[:, None]
        padded = nn.utils.rnn.pad_packed_sequence(packed)[0]
        np.testing.assert_array_equal(read(padded), np.where(is_running, read(x), 0))

    start_cold()
    round_trip(3, 5, 1), round_trip(2, 6, 6, 3)
    with counted() as growth:
        round_trip(9, 1), round_trip(1, 2, 3, 4, 5, 6, 7)
    assert growth.plans_built == 0
