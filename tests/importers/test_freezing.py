"""What is kept from weights under `freeze`, and which changes to them the next call sees."""

import copy
import gc

import pytest

from aakaar.runtime.counters import stats
from support.torch_backend import assert_same, compiled, torch

nn = torch.nn


def network():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16)).eval().requires_grad_(False)


def step_of_a_fused_optimizer(model):
    model[0].weight.grad = torch.ones(16, 8)
    torch.optim.SGD([model[0].weight], lr=1, fused=True).step()


def new_parameter(model):
    model[0].weight = nn.Parameter(torch.randn(16, 8), requires_grad=False)


COUNTED_CHANGES = [
    lambda model: model[0].weight.mul_(2),
    lambda model: model[0].weight[3].zero_(),
    lambda model: model.load_state_dict(network().state_dict()),
    lambda model: model.load_state_dict(network().state_dict(), assign=True),
    lambda model: model.bfloat16().float(),
    lambda model: (model.train()(torch.randn(5, 8)), model.eval()),
    new_parameter,
    step_of_a_fused_optimizer,
]
HIDDEN_CHANGES = [
    lambda model: model[0].weight.data.mul_(2),
    lambda model: model[0].weight.numpy().fill(0.5),
    lambda model: model[1].running_var.data.add_(1),
]


@pytest.mark.parametrize("freeze", [False, True])
def test_the_next_call_sees_a_change_to_the_weights(freeze):
    model, x = network(), torch.randn(5, 8)
    fast = compiled(model, freeze=freeze)
    fast(x)
    for change in COUNTED_CHANGES + HIDDEN_CHANGES * (not freeze):
        before = model(x)
        change(model)
        assert not torch.equal(model(x), before)
        assert_same(fast(x), model(x))


@pytest.mark.skipif("config.getoption('guard')", reason="the sandbox keeps nothing")
def test_each_model_of_a_class_keeps_its_own_weights_until_it_is_freed():
    run, x = compiled(lambda model, x: model(x), freeze=True), torch.randn(5, 8)
    gc.collect()
    before, models = stats().bytes_in_use, [network(), network()]
    originals = copy.deepcopy(models)
    for number in (0, 1, 0, 1):
        assert_same(run(models[number], x), originals[number](x))
        models[number][0].weight.data.zero_()  # which is not read again
    assert stats().bytes_in_use == before + 2 * models[0][0].weight.nbytes
    del models
    gc.collect()
    assert stats().bytes_in_use == before


def test_weights_with_no_version_counter_are_not_frozen():
    with torch.inference_mode():
        model, x = network(), torch.randn(5, 8)
        fast = compiled(model, freeze=True)
        for _ in range(2):
            assert_same(fast(x), model(x))
            model[0].weight.mul_(2)


def test_a_buffer_that_the_graph_writes_to_is_not_frozen():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(8))

        def forward(self, x):
            return x * self.count.add_(1).sqrt()

    model, x = Counting(), torch.randn(5, 8)
    fast = compiled(copy.deepcopy(model), freeze=True)
    for _ in range(3):
        assert_same(fast(x), model(x))
