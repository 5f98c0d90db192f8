"""Pickling, `copy.copy`, `copy.deepcopy`, and processes that are started afresh."""

import copy
import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from engine.harness import counted
from semantics.scenes import SCENES, described, trained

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


class Slotted(aakaar.Tensor):
    __slots__ = ("unit", "unset")


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize("how", ["copy", *COPIERS])
def test_a_copy_keeps_what_it_keeps_in_pytorch(torch, how, scene):
    def outcome(t, base):
        originals = SCENES[scene](t, base)
        twins = [*map(copy.copy, originals)] if how == "copy" else COPIERS[how](originals)
        return described(twins, originals)

    values = counting(4, 6)
    assert outcome(aakaar, make(values)) == outcome(torch, torch.tensor(values).float())


def test_a_shallow_copy_shares_memory_and_has_a_gradient_of_its_own():
    x = trained(make([1, 2], requires_grad=True))
    twin = copy.copy(x)
    x.data.add_(10)
    twin.square().sum().backward()
    assert (twin.grad.tolist(), x.grad.tolist()) == ([22, 24], [3, 3])
    assert twin.tag is x.tag and vars(twin) is not vars(x)


def test_deep_copies_of_views_alias_each_other_and_not_the_original():
    x = make(counting(2, 3))
    reversed_row, whole = copy.deepcopy([x[1, ::-1], x])
    reversed_row[0] = -1
    assert (whole.tolist(), x[1, 2].item()) == ([[0, 1, 2], [3, 4, -1]], 5)


def test_a_copied_parameter_has_no_gradient(copied):
    twin = copied(trained(nn.Parameter(make([1, 2]))))
    (twin * 5).sum().backward()
    assert (type(twin), twin.grad.tolist()) == (nn.Parameter, [5, 5])


@pytest.mark.parametrize("copier", [copy.copy, *COPIERS.values()])
def test_a_subclass_keeps_its_class_slots_and_attributes(copier):
    x, buffer = Slotted([1.0, 2.0]), nn.Buffer(make([1]), persistent=False)
    x.unit, x.me = "metres", x
    twin = copier(x)
    assert (type(twin), twin.unit, twin.tolist()) == (Slotted, "metres", [1, 2])
    assert twin.me is (x if copier is copy.copy else twin) and not hasattr(twin, "unset")
    assert (type(copier(buffer)), copier(buffer).persistent) == (nn.Buffer, False)


def test_a_tensor_with_history_has_no_deep_copy_and_its_other_copies_are_leaves():
    y = make([1], requires_grad=True) * 2
    with pytest.raises(RuntimeError, match="deepcopy: only a leaf"):
        copy.deepcopy(y)
    for twin in (copy.copy(y), COPIERS["pickle"](y)):
        assert (twin.item(), twin.is_leaf, twin.requires_grad) == (2, True, True)


def test_a_pickle_holds_only_the_elements_that_are_covered():
    x = make(counting(300, 300))
    assert len(pickle.dumps([x[7, :3], x[0, 0].expand(10**6, 10**6)])) < 1000


def test_a_pickled_row_costs_a_row_and_keeps_its_offset():
    rows = make(counting(1000, 300))[900:902]
    data, before = pickle.dumps(rows), aakaar.stats().bytes_in_use
    twin = pickle.loads(data)
    assert twin.is_cuda or aakaar.stats().bytes_in_use - before < 10_000
    earlier = twin * 2
    twin[1] -= rows[0]
    assert twin.storage_offset() == 270_000
    assert_equal(earlier, read(rows) * 2)
    assert_equal(copy.deepcopy(twin)[:, 7], [270_007, 300])


def test_small_values_survive(copied):
    x = make(counting(2, 3))
    for value in (x.shape, x.size, x.dtype, x.device):
        assert copied(value) == value
    for twin in (copied(x.max(1)), copy.copy(x.max(1))):
        assert [part.tolist() for part in twin] == [[2, 5], [2, 2]]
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


def test_a_copied_model_trains_by_the_plan_of_the_original(copied):
    run, x = run_of_training(), make(sample((8, 3)))
    train(run, x)
    twin = copied(run)
    with counted() as work:
        train(twin, x)
    assert work.plans_built == 0


@pytest.mark.cpu_only
@pytest.mark.slow
def test_a_spawned_process_takes_and_returns_tensors_and_modules():
    model, x = run_of_training()[0].eval().requires_grad_(False), make(sample((8, 3)))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = pool.submit(model, x.T.T + 1).result(120)
    np.testing.assert_array_equal(read(result), read(model(x + 1)))
