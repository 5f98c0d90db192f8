"""A replay does not depend on which ops are in the graph."""

import pytest
from replay.twin_runs import compare, given, runs

import aakaar
from aakaar import nn
from support import reference

LAYERS = {
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), (2, 3, 8)),
    "convolution": (lambda: nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2)), (2, 1, 6, 6)),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_trains(name):
    layer, shape = LAYERS[name]

    def scenario(jit):
        model = layer().to(reference.DEVICE)
        optimizer = aakaar.optim.SGD(model.parameters(), lr=0.1)

        @jit
        def step(x):
            model(x).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

        for n in range(3):
            yield step(given(*shape, seed=n)), model.state_dict()

    assert compare(scenario) == 1


@runs(1)
def test_pieces_of_a_batch_that_moves_along_its_data(jit):
    f, data = jit(lambda x: sum(x.chunk(2)).addcmul(x[0], x[-1], value=2.0)), given(9, 3)
    yield from (f(data[start : start + 4]) for start in (0, 3, 5))


class Doubled(aakaar.autograd.Function):
    factor = 3

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x * 2).sum()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0] * Doubled.factor


def test_what_a_custom_backward_reads_is_guarded(monkeypatch):
    def scenario(jit):
        w = given(3, requires_grad=True)

        @jit
        def step(x):
            w.grad = None
            loss = Doubled.apply(x * w)
            loss.backward()
            return loss

        for n in range(5):
            monkeypatch.setattr(Doubled, "factor", 3 + n // 3)
            yield step(given(3, seed=n)), w.grad

    assert compare(scenario) == 3
