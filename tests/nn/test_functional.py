"""Activations, linear, layer_norm, dropout and pad: values and gradients."""

import math

import numpy as np
import pytest

import aakaar
from aakaar.nn import functional as F
from support.gradients import check_gradients, points
from support.reference import (
    FLOATS,
    assert_close,
    assert_equal,
    counting,
    layer_norm,
    log_softmax,
    make,
    read,
    sample,
    softmax,
)


def tanh_gelu(a):
    return a / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (a + 0.044715 * a**3)))


ACTIVATIONS = {
    "relu": (F.relu, lambda a: np.maximum(a, 0)),
    "leaky_relu": (F.leaky_relu, lambda a: np.maximum(a, a / 100)),
    "steep_leaky_relu": (
        lambda x: F.leaky_relu(x, negative_slope=2.0),
        lambda a: np.minimum(a, 2 * a),
    ),
    "gelu": (F.gelu, lambda a: a / 2 * np.vectorize(math.erfc)(-a / math.sqrt(2))),
    "tanh_gelu": (lambda x: F.gelu(x, approximate="tanh"), tanh_gelu),
    "silu": (F.silu, lambda a: a / (1 + np.exp(-a))),
    "softplus": (F.softplus, lambda a: np.logaddexp(0, a)),
    "sharp_softplus": (
        lambda x: F.softplus(x, beta=2, threshold=3),
        lambda a: np.where(2 * a > 3, a, np.logaddexp(0, 2 * a) / 2),
    ),
    "sigmoid": (F.sigmoid, lambda a: 1 / (1 + np.exp(-a))),
    "tanh": (F.tanh, np.tanh),
    "softmax": (lambda x: F.softmax(x, dim=0), lambda a: softmax(a, 0)),
    "log_softmax": (lambda x: F.log_softmax(x, dim=-1), log_softmax),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_is_accurate(name, dtype):
    function, reference = ACTIVATIONS[name]
    a = sample((5, 19), dtype)
    assert_close(function(make(a, dtype)), reference(a), dtype)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_gradient(name):
    check_gradients(ACTIVATIONS[name][0], *points((3, 5)))


def test_gelu_refuses_an_unknown_approximation():
    with pytest.raises((ValueError, RuntimeError), match="approximate"):
        F.gelu(make([1]), approximate="cubic")


@pytest.mark.parametrize("batch", [(), (1,), (13,), (2, 3)], ids=str)
def test_linear_acts_on_the_last_axis(batch):
    a, w, b = (sample(shape, "int8") * 1.0 for shape in ((*batch, 7), (19, 7), 19))
    assert_equal(F.linear(make(a), make(w), make(b)), a @ w.T + b)
    assert_equal(F.linear(make(a), make(w)), a @ w.T)


@pytest.mark.parametrize("batch", [(), (2, 3)], ids=str)
def test_linear_gradient(batch):
    check_gradients(F.linear, *points((*batch, 3), (4, 3), (4,)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(19,), (3, 19)], ids=str)
def test_layer_norm_normalizes_the_trailing_axes(shape, dtype):
    a, w, b = sample((4, 3, 19), dtype), sample(shape, dtype, 1), sample(shape, dtype, 2)
    result = F.layer_norm(make(a, dtype), shape, make(w, dtype), make(b, dtype), eps=0.1)
    assert_close(result, layer_norm(a, tuple(range(-len(shape), 0)), 0.1) * w + b, dtype)


def test_layer_norm_of_a_constant_row_is_zero():
    assert_equal(F.layer_norm(make(np.full((2, 8), 3)), [8]), np.zeros((2, 8)))


@pytest.mark.parametrize("parameters", [0, 1, 2])
@pytest.mark.parametrize("shape", [(4,), (3, 4)], ids=str)
def test_layer_norm_gradient(shape, parameters):
    arrays = points((2, 3, 4), *[shape] * parameters)
    check_gradients(lambda x, *rest: F.layer_norm(x, shape, *rest), *arrays)


def test_layer_norm_refuses_a_shape_that_is_not_trailing():
    with pytest.raises(RuntimeError, match="shape"):
        F.layer_norm(make(np.ones((2, 3))), (2,))


def test_dropout_zeroes_a_fraction_and_rescales_the_rest():
    aakaar.manual_seed(0)
    values = read(F.dropout(make(np.full(50_000, 3)), p=0.25))
    np.testing.assert_allclose(np.unique(values), [0, 4], rtol=1e-6)
    assert (values == 0).mean() == pytest.approx(0.25, abs=0.01)


def test_dropout_at_its_limits():
    x = make([1, 2, 3])
    assert_equal(F.dropout(x, 0.9, training=False), [1, 2, 3])
    assert_equal(F.dropout(x, 0.0), [1, 2, 3])
    assert_equal(F.dropout(x, 1.0), [0, 0, 0])
    with pytest.raises(ValueError, match="dropout"):
        F.dropout(x, 1.5)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_pad_lists_the_last_axis_first(dtype):
    a = counting(2, 3, 4)
    expected = np.pad(a, ((0, 0), (3, 0), (1, 17)), constant_values=-2)
    assert_equal(F.pad(make(a, dtype), (1, 17, 3, 0), value=-2), expected, dtype)


def test_negative_padding_crops():
    assert_equal(F.pad(make([1, 2, 3, 4]), (-1, 2)), [2, 3, 4, 0, 0])


@pytest.mark.parametrize("widths", [(1, 2), (0, 1, 2, 0), (-1, 2, 1, -1)], ids=str)
def test_pad_gradient(widths):
    check_gradients(lambda x: F.pad(x, widths, value=1.0), *points((3, 4)))


def test_pad_refuses_an_unknown_mode():
    with pytest.raises((ValueError, RuntimeError), match="mode"):
        F.pad(make([[1, 2]]), (1, 1), mode="mirror")


def test_rms_norm_of_a_permuted_input_is_contiguous(torch):
    values, order = sample((2, 3, 4, 5)), (0, 2, 1, 3)
    shape = tuple(values.shape[axis] for axis in order[2:])
    weight = sample(shape, seed=1)
    actual = F.rms_norm(make(values).permute(order), shape, make(weight))
    expected = torch.nn.functional.rms_norm(
        torch.tensor(values).permute(order), shape, torch.tensor(weight)
    )
    assert actual.stride() == expected.stride()
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-5)


@pytest.mark.parametrize(("rank", "axis"), [(1, 0), (2, 1), (3, 0), (4, 1), (5, 1)])
def test_a_softmax_with_no_dim_takes_the_one_that_pytorch_does(rank, axis):
    a = sample((2, 3, 4, 2, 3)[:rank])
    assert_close(F.log_softmax(make(a)), log_softmax(a, axis))
    assert_close(F.softmax(make(a)), np.exp(log_softmax(a, axis)))


@pytest.mark.cpu_only
def test_each_function_knows_its_name():
    for name in F.__all__:
        function = getattr(F, name)
        assert function.__qualname__ == name and function.__module__.startswith("aakaar.")
