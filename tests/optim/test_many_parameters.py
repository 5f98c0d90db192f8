"""A step over many parameters runs from tables, and gives the bits that a fused step gives."""

import numpy as np
import pytest
from engine.harness import assert_same_bits, bits, counted, threads

import aakaar
from aakaar import nn, optim
from aakaar.compiler.cpu_backend import CpuBackend
from aakaar.frontend.ops import foreach
from support.reference import assert_close, assert_equal, dtype_of, make, read, sample

SHAPES = [(3, 19), (), (1,), (5000,), (3, 19)]
SETTINGS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1, "maximize": True}),
    ("AdamW", {"amsgrad": True}),
    ("RMSprop", {"momentum": 0.5, "centered": True}),
    ("Adadelta", {"weight_decay": 0.1}),
]


@pytest.fixture
def both_ways(monkeypatch):
    """Runs a program with nodes and then from tables, and requires the same bits of its results."""

    def run(program):
        expected = list(map(bits, program()))
        monkeypatch.setattr(foreach, "FEW", 1)
        for tensor, values in zip(program(), expected, strict=True):
            assert_same_bits(bits(tensor), values)

    return run


def leaves(shapes=SHAPES, dtype="float32"):
    return [make(sample(x, dtype, n), dtype, requires_grad=True) for n, x in enumerate(shapes)]


def give_gradients(parameters, seed=0):
    for n, x in enumerate(parameters):
        x.grad = make(sample(x.shape, seed=100 * seed + n), dtype_of(x))


def descend(optimizer, parameters):
    """The first parameter starts late, and so has a step count of its own."""
    for step in range(3):
        give_gradients(parameters[step == 0 :], step)
        optimizer.step()
    return [*parameters, *(x for p in parameters for x in optimizer.state[p].values())]


def many(count=foreach.FEW + 1):
    parameters = leaves([(2 + n % 7, 1 + n // 7) for n in range(count)])
    give_gradients(parameters)
    return parameters


@pytest.mark.parametrize(("name", "options"), SETTINGS, ids=str)
def test_each_optimizer_gives_the_same_bits(both_ways, name, options):
    both_ways(lambda: descend(getattr(optim, name)(x := leaves(), lr=0.05, **options), x))


def test_groups_types_and_tensor_options_are_kept_apart(both_ways):
    def program():
        x = leaves([(9,)] * 3) + leaves([(9,)], "bfloat16") + leaves([(0, 2)])
        groups = [{"params": x[:2], "lr": make([0.5])}, {"params": x[2:]}]
        return descend(optim.SGD(groups, lr=0.1, momentum=0.9), x)

    both_ways(program)


@pytest.mark.parametrize(("name", "dtype"), [("SGD", "float16"), ("AdamW", "float32")])
def test_groups_with_rates_and_decays_of_their_own_share_a_table(both_ways, name, dtype):
    def optimizer_of(x):
        rates = [{"lr": 0.1 / n, "weight_decay": n % 3 * 0.17} for n in range(1, len(x) + 1)]
        groups = [own | {"params": [p]} for own, p in zip(rates, x, strict=True)]
        return getattr(optim, name)(groups)

    both_ways(lambda: descend(optimizer_of(x := leaves([(70,)] * 6, dtype)), x))
    give_gradients(x := leaves([(70,)] * 40, dtype))
    with counted() as growth:
        optimizer_of(x).step()
    assert growth.kernels_run <= 8


def test_views_and_parameters_that_share_memory_are_updated_in_turn(both_ways):
    def program():
        base, other = make(sample((4, 6))), make(sample((3, 4), seed=1))
        x = [nn.Parameter(view) for view in (base[1], other.T, make([1.0, 2.0]))]
        twins = [nn.Parameter(base), nn.Parameter(base)]
        return descend(optim.SGD(x, 0.1, 0.5), x) + descend(optim.SGD(twins, 0.1), twins)

    both_ways(program)


def test_stretches_of_one_vector_are_updated_where_they_lie(both_ways):
    def program():
        x, vector = leaves([(8,), (2, 8), (3,)]), make(sample(27))
        nn.utils.vector_to_parameters(vector, x)
        before = vector * 2
        return [*descend(optim.SGD(x, 0.1, 0.5), x), vector, before]

    both_ways(program)


def test_an_update_that_cannot_be_made_in_place_is_copied_back(monkeypatch):
    def swap(x, y):
        old = x.clone()
        x.copy_(y)
        y.copy_(old)

    monkeypatch.setattr(foreach, "FEW", 1)
    columns = [[make([1, 2, 3]), make([4])], [make([5, 6, 7]), make([8])]]
    with aakaar.options(fuse=False):
        foreach.update_each([foreach.Batch(swap, columns)])
    assert [[x.tolist() for x in column] for column in columns] == [
        [[5, 6, 7], [8]],
        [[1, 2, 3], [4]],
    ]


def test_the_kernels_do_not_depend_on_the_count_or_the_shapes():
    with counted() as first:
        optim.Adam(many()).step()
    optimizer = optim.Adam(many(200))
    with counted() as later, threads(3):
        optimizer.step()
    assert later.kernels_run == first.kernels_run <= 3
    assert later.plans_built == later.kernels_compiled == 0


def test_what_was_made_before_a_step_sees_the_old_values():
    parameters = many()
    before, doubled, alias = read(parameters[3]), parameters[3] * 2, parameters[3].detach()[0]
    optim.SGD(parameters, lr=1).step()
    assert_equal(doubled, before * 2)
    assert_close(alias, (before - read(parameters[3].grad))[0])


@pytest.mark.cpu_only
def test_an_array_that_shares_a_parameter_sees_the_step():
    parameters = many()
    array = parameters[0].detach().numpy()
    expected = array - read(parameters[0].grad)
    optim.SGD(parameters, lr=1).step()
    np.testing.assert_allclose(array, expected, rtol=1e-6)


def test_a_filter_that_was_prepared_is_prepared_again():
    weight, images = leaves([(16, 16, 3, 3)])[0], make(sample((1, 16, 4, 4)))
    before = read(nn.functional.conv2d(images, weight.detach()))
    weight.grad = -weight.detach()
    optim.SGD([weight, *many()], lr=1).step()
    assert_equal(nn.functional.conv2d(images, weight.detach()), 2 * before)


def test_a_failed_check_leaves_no_step_and_no_state():
    parameters = many()
    optimizer, before = optim.Adam(parameters), list(map(read, parameters))
    parameters[0].grad = None
    parameters[0][make([7], "int64")].sum().backward()
    with pytest.raises(IndexError, match="7"):
        optimizer.step()
    assert not optimizer.state
    for parameter, values in zip(parameters, before, strict=True):
        assert_equal(parameter, values)


@pytest.mark.cpu_only
@pytest.mark.parametrize("tables", [0, 1])
def test_a_step_that_runs_out_of_memory_changes_nothing(monkeypatch, tables):
    parameters = many()
    optimizer = optim.Adam([{"params": parameters[:9]}, {"params": parameters[9:]}])
    before, store, allowed = list(map(read, parameters)), CpuBackend.store, [None] * tables

    def scarce(backend, array):
        if not allowed:
            raise MemoryError
        allowed.pop()
        return store(backend, array)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(CpuBackend, "store", scarce)
        optimizer.step()
    assert not optimizer.state
    for parameter, values in zip(parameters, before, strict=True):
        assert_equal(parameter, values)


@pytest.mark.parametrize("power", [2, "inf"])
def test_clipping_gives_the_same_bits_under_jit(monkeypatch, power):
    def clipped(parameters):
        return nn.utils.clip_grad_norm_(parameters, 0.5, power)

    monkeypatch.setattr(foreach, "FEW", 1)
    plain, jitted = (leaves([(3, 19), (), (300, 300)]) for _ in range(2))
    give_gradients(plain)
    give_gradients(jitted)
    values = np.concatenate([read(x.grad).ravel() for x in plain]).astype(np.float64)
    assert_close(norm := clipped(plain), np.linalg.norm(values, float(power)))
    assert_same_bits(bits(norm), bits(aakaar.jit(clipped)(jitted)))
    for ours, theirs in zip(plain, jitted, strict=True):
        assert_same_bits(bits(ours.grad), bits(theirs.grad))


def test_many_gradients_are_clipped_by_value():
    parameters = many()
    before = [read(x.grad) for x in parameters]
    nn.utils.clip_grad_value_(parameters, make([1]))
    for parameter, values in zip(parameters, before, strict=True):
        assert_equal(parameter.grad, values.clip(-1, 1))


def test_a_gradient_with_no_dimensions_is_clipped_in_its_own_type(both_ways):
    def program():
        parameters = [*leaves([()] * 8), *leaves([(3,)], "float64")]
        give_gradients(parameters)
        nn.utils.clip_grad_norm_(parameters, 0.1)
        return [x.grad for x in parameters]

    both_ways(program)
