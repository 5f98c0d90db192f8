"""What aakaar does where its own manual, Oven-Tensor's and PyTorch disagree."""

import numpy as np
import pytest

import aakaar
from support.reference import (
    assert_close,
    assert_equal,
    counting,
    create,
    dtype_of,
    make,
    read,
    sample,
    softmax,
)


def test_size_is_the_element_count_and_can_be_called():
    x = make(counting(2, 3))
    assert isinstance(x.size, int)
    assert (x.size, x.size(), x.size(0), x.size(-1)) == (6, (2, 3), 2, 3)
    assert_equal(x.sum() / x.size, 2.5, "float32")


@pytest.mark.parametrize(
    ("name", "values", "indices"), [("max", [7, 4], [1, 0]), ("min", [1, 2], [0, 2])]
)
def test_max_along_a_dim_is_a_tensor_and_a_pair(name, values, indices):
    x = make([[1, 7, 3], [4, 3, 2]])
    result = getattr(x, name)(dim=1)
    first, second = result
    for tensor in (result, result * 1, result.values, result[0], first):
        assert_equal(tensor, values)
    for tensor in (result.indices, result[1], result[np.int64(1)], second):
        assert_equal(tensor, indices, "int64")


def test_max_along_a_dim_can_be_subtracted():
    x = make([[1, 7], [4, 3]], requires_grad=True)
    shifted = x - x.max(dim=-1, keepdim=True)
    shifted.sum().backward()
    assert_equal(shifted, [[-6, 0], [0, -1]])
    assert_equal(x.grad, [[1, -1], [-1, 1]])


def test_bare_transpose_swaps_the_last_two_axes_and_t_reverses_all():
    a = counting(2, 3, 4)
    assert_equal(make(a).transpose(), a.swapaxes(1, 2))
    assert_equal(make(a).T, a.T)


def test_a_negative_step_is_a_view():
    x = make([1, 2, 3, 4])
    x[::-1][:3][::-2].mul_(10)
    assert_equal(x, [1, 20, 3, 40])


@pytest.mark.parametrize("name", ["zeros", "ones", "empty", "rand", "randn"])
def test_creation_takes_a_shape_spread_or_packed(name):
    function = getattr(aakaar, name)
    for x in (create(function, 2, 3), create(function, (2, 3)), create(function, [2, 3])):
        assert (x.shape, dtype_of(x)) == ((2, 3), "float32")


def test_methods_take_a_shape_spread_or_packed():
    x = make(counting(1, 6))
    assert x.reshape((2, 3)).shape == x.reshape(2, 3).shape == x.view((2, 3)).shape == (2, 3)
    assert x.permute((1, 0)).shape == x.permute(1, 0).shape == (6, 1)
    assert x.expand((4, 6)).shape == x.expand(4, 6).shape == (4, 6)


def test_shape_is_a_tuple_and_a_full_reduction_has_none():
    x = make(counting(2, 3))
    assert isinstance(x.shape, tuple)
    assert x.sum().shape == x.max().shape == x.mean().shape == ()


@pytest.mark.parametrize("name", ["rand", "randn"])
def test_a_seeded_draw_is_apart_from_the_global_generator(name):
    function = getattr(aakaar, name)
    aakaar.manual_seed(1)
    own, following = read(create(function, 9, seed=3)), read(create(function, 9))
    assert_equal(create(function, 9, seed=3), own)
    assert not np.array_equal(read(create(function, 9, seed=4)), own)
    aakaar.manual_seed(1)
    assert_equal(create(function, 9), following)


def test_a_device_equals_its_string():
    assert aakaar.device("cpu") == "cpu"
    assert aakaar.device("cpu") != "cuda"
    assert aakaar.device("cuda:1") == "cuda:1"
    assert aakaar.device("gpu") == aakaar.device("cuda") != aakaar.device("cuda:1")


def test_every_way_of_moving_to_the_cpu_keeps_the_values():
    x = make([1, 2])
    for moved in (x.cpu(), x.to("cpu"), x.to(aakaar.device("cpu")), x.to_device("cpu")):
        assert moved.device == "cpu"
        assert_equal(moved, [1, 2])


def test_print_lays_values_out_as_numpy_does():
    x = (make([1, 2, 3, 4]) + make([2, 3, 4, 5])).cpu()
    assert str(x) == "Tensor([3. 5. 7. 9.], device=cpu)"
    assert str(x.view(2, 2)).split() == ["Tensor([[3.", "5.]", "[7.", "9.]],", "device=cpu)"]


def test_numpy_works_on_a_tensor_that_requires_grad():
    y = make([1, 2], requires_grad=True) * 2
    assert y.numpy().tolist() == y.to_numpy().tolist() == [2, 4]


def test_from_numpy_can_require_grad():
    x = aakaar.from_numpy(np.ones((2, 2), np.float32), requires_grad=True)
    (x * 2 + 1).sum().backward()
    assert x.grad.to_numpy().tolist() == [[2, 2], [2, 2]]


def test_softmax_defaults_to_the_last_dim():
    a = sample((3, 5))
    assert_close(aakaar.softmax(make(a)), softmax(a))
    assert_close(make(a).softmax(), softmax(a))


def test_leaky_relu_is_a_method_and_a_function():
    x = make([-200, 3])
    assert_close(x.leaky_relu(), [-2, 3])
    assert_close(aakaar.leaky_relu(x, 0.25), [-50, 3])


def test_cross_entropy_from_probs_survives_a_zero_probability():
    probs, onehot = np.array([[0.25, 0.75, 0], [0.5, 0.5, 0]]), np.eye(3)[[1, 2]]
    expected = -(np.log(0.75 + 1e-7) + np.log(1e-7)) / 2
    assert_close(aakaar.cross_entropy_from_probs(make(probs), make(onehot)), expected)


def test_zero_grad_all_sets_gradients_to_none():
    x, y = make(1, requires_grad=True), make(2, requires_grad=True)
    for clear in (aakaar.zero_grad_all, aakaar.optim.zero_grad_all):
        (x * y).backward()
        clear([x, y])
        assert x.grad is None
        assert y.grad is None


def test_copy_into_a_leaf_is_allowed_and_untracked():
    w = make([1, 2], requires_grad=True)
    w.copy_(w * 3)
    assert w.requires_grad
    assert w.grad_fn is None
    (w * w).sum().backward()
    assert_equal(w.grad, [6, 12])
