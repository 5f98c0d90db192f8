"""Pickling, `copy.deepcopy`, and processes that are started afresh."""

import copy
import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import aakaar
from aakaar import nn
from support.reference import DTYPES, assert_equal, counting, create, make, read, sample

COPIERS = {"pickle": lambda x: pickle.loads(pickle.dumps(x)), "deepcopy": copy.deepcopy}


@pytest.fixture(params=COPIERS)
def copied(request):
    return COPIERS[request.param]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_copy_has_the_values_type_and_device_and_no_link(copied, dtype):
    values = sample((2, 3), dtype)
    x = make(values, dtype)
    twin = copied(x)
    x.zero_()
    assert_equal(twin, values, dtype)
    assert twin.device == x.device


def test_a_pending_view_is_copied_as_it_is_now(copied):
    x = make(counting(3, 4)) + 1
    x[0] = 0
    assert_equal(copied(x.T[::2]), [[0, 5, 9], [0, 7, 11]])


def test_a_leaf_keeps_its_class_gradient_and_attributes(copied):
    x = nn.Parameter(make([1, 2]))
    x.tag = "kept"
    (x * 3).sum().backward()
    twin = copied(x)
    (twin * 2).sum().backward()
    assert (type(twin), twin.tag) == (nn.Parameter, "kept")
    assert (x.grad.tolist(), twin.grad.tolist()) == ([3, 3], [5, 5])


def test_a_tensor_with_history_is_refused_and_its_values_are_not(copied):
    y = make([1], requires_grad=True) * 2
    with pytest.raises(RuntimeError, match="only a leaf"):
        copied(y)
    assert copied(y.detach()).item() == 2


def test_small_values_survive(copied):
    x = make(counting(2, 3))
    for value in (x.shape, x.size, x.dtype, x.device):
        assert copied(value) == value
    assert [part.tolist() for part in copied(x.max(1))] == [[2, 5], [2, 2]]
    assert copied(x.topk(1)).indices.tolist() == [[2], [2]]


def run_of_training():
    aakaar.manual_seed(0)
    first, last = create(nn.Linear, 3, 3), create(nn.Linear, 3, 3)
    last.weight = first.weight
    model = nn.Sequential(first, create(nn.BatchNorm1d, 3), last)
    optimizer = aakaar.optim.Adam(model.parameters(), lr=0.1)
    run = model, optimizer, aakaar.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    return train(run, make(sample((8, 3))))[0]


def train(run, x):
    model, optimizer, scheduler = run
    for _ in range(2):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        scheduler.step()
    return run, [read(tensor).tolist() for tensor in model.state_dict().values()]


def test_a_copied_model_optimizer_and_scheduler_train_on_alike(copied):
    run, x = run_of_training(), make(sample((8, 3)))
    twin = copied(run)
    assert twin[0][0].weight is twin[0][2].weight is not run[0][0].weight
    assert train(twin, x)[1] == train(run, x)[1]


@pytest.mark.cpu_only
@pytest.mark.slow
def test_a_spawned_process_takes_and_returns_tensors_and_modules():
    model, x = run_of_training()[0].eval().requires_grad_(False), make(sample((8, 3)))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = pool.submit(model, x.T.T + 1).result(120)
    np.testing.assert_array_equal(read(result), read(model(x + 1)))
