"""The gradient of every differentiable op, against finite differences."""

import numpy as np
import pytest

import aakaar
from support.gradients import check_gradients, points
from support.reference import FLOATS, INF, assert_equal, make, sample


def index(values):
    return make(values, "int64")


@pytest.mark.parametrize(
    "name",
    [
        "neg",
        "abs",
        "sign",
        "floor",
        "ceil",
        "round",
        "trunc",
        "square",
        "exp",
        "tanh",
        "erf",
        "sin",
        "cos",
        "sigmoid",
        "relu",
        "clone",
    ],
)
def test_function_of_any_real(name):
    check_gradients(getattr(aakaar, name), *points((11,)))


@pytest.mark.parametrize("name", ["sqrt", "rsqrt", "reciprocal", "log", "log1p"])
def test_function_of_a_positive_real(name):
    check_gradients(getattr(aakaar, name), *points((11,), low=0.3))


@pytest.mark.parametrize("shapes", [((5,), (5,)), ((2, 1, 3), (4, 1)), ((), (3,))], ids=str)
@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "pow", "maximum", "minimum"])
def test_binary_op_sums_over_broadcast_axes(name, shapes):
    check_gradients(getattr(aakaar, name), *points(*shapes, low=0.3))


OF_TWO = {
    "alpha": lambda x, y: x.sub(y, alpha=2.5),
    "remainder": lambda x, y: (x * 5) % y,
    "fmod": lambda x, y: (x * 5).fmod(y),
    "div_floor": lambda x, y: x.div(y, rounding_mode="floor"),
    "where": lambda x, y: aakaar.where(x > y, x * 2, y[0]),
    "clamp_by_tensors": lambda x, y: x.clamp(y, y + 1),
    "cat": lambda x, y: aakaar.cat([x, y[:, 1:], x], 1),
    "stack": lambda x, y: aakaar.stack([y, x], -1),
    "scatter": lambda x, y: x.scatter(1, index([[3, 0], [1, 2], [0, 1]]), y[:, :2]),
    "scatter_add": lambda x, y: x.scatter_add(0, index([[2, 0, 1, 1], [2, 2, 1, 0]]), y[1:]),
    "transposed_matmul": lambda x, y: x.t() @ y[:, ::2],
    "mm": lambda x, y: x.mm(y.t()).tanh(),
    "bmm": lambda x, y: x.view(3, 2, 2).bmm(y.view(3, 2, 2)),
}


@pytest.mark.parametrize("name", OF_TWO)
def test_op_of_two_matrices(name):
    check_gradients(OF_TWO[name], *points((3, 4), (3, 4)))


OF_ONE = {
    "scalar_arithmetic": lambda x: (2 - x) * 3 / 7 + 1,
    "scalar_over": lambda x: 2 / (x + 4),
    "scalar_base": lambda x: 1.5**x,
    "scalar_remainder": lambda x: x % 0.7,
    "square": lambda x: x**2,
    "cube": lambda x: x**3,
    "fifth": lambda x: x**5,
    "root": lambda x: (x + 4) ** 0.5,
    "inverse": lambda x: (x + 4) ** -1,
    "fraction": lambda x: (x + 4) ** 1.7,
    "clamp": lambda x: x.clamp(-1, 1),
    "clamp_min": lambda x: x.clamp_min(0.5),
    "clamp_max": lambda x: x.clamp_max(0.5),
    "masked_fill": lambda x: x.masked_fill(x < 0, 2),
    "var_mean": lambda x: aakaar.stack(aakaar.var_mean(x, dim=1, correction=0)),
    "max": lambda x: x.max(),
    "min": lambda x: x.min(),
    "max_dim": lambda x: x.max(1).values,
    "min_dim": lambda x: x.min(-1, keepdim=True).values,
    "reshape": lambda x: x.reshape(4, 6),
    "reshape_copy": lambda x: x.mT.reshape(3, 8),
    "flatten": lambda x: x.flatten(1),
    "squeeze": lambda x: x[:1].squeeze(0).unsqueeze(-1),
    "permute": lambda x: x.permute(2, 0, 1),
    "contiguous": lambda x: x.transpose(0, 2).contiguous(),
    "expand": lambda x: x[:, 1:2].expand(2, 2, 5, 4),
    "narrow": lambda x: x.narrow(2, 1, 2),
    "select": lambda x: x.select(1, 2),
    "element": lambda x: x[1, 2, 3],
    "steps": lambda x: x[:, ::2, 1::2],
    "negative_steps": lambda x: x[::-1, 1:, ::-3],
    "flip": lambda x: x.flip((0, 2)),
    "overlapping_slices": lambda x: x[..., 1:] * x[..., :-1],
    "repeated_index": lambda x: x[:, index([2, 0, 2, -1])],
    "two_indices": lambda x: x[index([1, 1, 0]), :, index([3, 3, 0])],
    "index_select": lambda x: x.index_select(2, index([1, 1, 3])),
    "gather": lambda x: x.gather(2, index([[[0, 0], [3, 1]]])),
    "scatter_scalar": lambda x: x.scatter(2, index([[[0], [3]]]), 5.0),
    "own_matmul": lambda x: x @ x.mT,
}


@pytest.mark.parametrize("name", OF_ONE)
def test_op_of_one_tensor(name):
    check_gradients(OF_ONE[name], *points((2, 3, 4)))


@pytest.mark.parametrize("options", [{}, {"dim": 1}, {"dim": (0, -1), "keepdim": True}], ids=str)
@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "amax", "amin"])
def test_reduction(name, options):
    check_gradients(lambda x: getattr(x, name)(**options), *points((2, 3, 4)))


@pytest.mark.parametrize("dim", [0, -1])
@pytest.mark.parametrize("name", ["cumsum", "softmax", "log_softmax"])
def test_op_along_a_dim(name, dim):
    check_gradients(lambda x: getattr(x, name)(dim), *points((3, 5)))


@pytest.mark.parametrize(
    "shapes",
    [
        ((4,), (4,)),
        ((4,), (4, 3)),
        ((3, 4), (4,)),
        ((3, 4), (4, 5)),
        ((2, 3, 4), (4, 2)),
        ((3, 4), (2, 4, 2)),
        ((2, 1, 2, 3), (3, 3, 2)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
    ],
    ids=str,
)
def test_matmul(shapes):
    check_gradients(aakaar.matmul, *points(*shapes))


def test_matmul_gradients_are_exact_across_tiles():
    a, b, g = (
        sample(shape, "int8", low=-5, high=6) * 1.0 for shape in ((531, 37), (37, 43), (531, 43))
    )
    x, y = make(a, requires_grad=True), make(b, requires_grad=True)
    (x @ y).backward(make(g))
    assert_equal(x.grad, g @ b.T)
    assert_equal(y.grad, a.T @ g)


# Finite differences say nothing at a kink, so these are PyTorch's choices.
KINKS = {
    "relu": (lambda x: x.relu(), [-1, 0, 1], [0, 0, 1]),
    "abs": (lambda x: x.abs(), [-1, 0, 1], [-1, 0, 1]),
    "clamp": (lambda x: x.clamp(0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "maximum_splits": (lambda x: aakaar.maximum(x, make(1)), [0, 1, 2], [0, 0.5, 1]),
    "minimum_splits": (lambda x: aakaar.minimum(make(1), x), [0, 1, 2], [1, 0.5, 0]),
    "amax_splits": (lambda x: x.amax(0), [3, 1, 3], [0.5, 0, 0.5]),
    "amin_splits": (lambda x: x.amin(0), [1, 1, 3], [0.5, 0.5, 0]),
    "full_max_splits": (lambda x: x.max(), [3, 1, 3], [0.5, 0, 0.5]),
    "max_dim_takes_the_first": (lambda x: x.max(0).values, [1, 3, 3], [0, 1, 0]),
    "min_dim_takes_the_first": (lambda x: x.min(0).values, [1, 3, 1], [1, 0, 0]),
    "zeroth_power": (lambda x: x**0, [0, 2], [0, 0]),
    "square_at_zero": (lambda x: x**2, [0, -2], [0, -4]),
    "exponent_of_zero": (lambda x: make([0, 0]) ** x, [1, 2], [0, 0]),
    "sqrt_at_zero": (lambda x: x.sqrt(), [0, 4], [INF, 0.25]),
    "std_of_a_constant": (lambda x: x.std(), [2, 2], [0, 0]),
}


@pytest.mark.parametrize("name", KINKS)
def test_gradient_at_a_kink(name):
    function, values, expected = KINKS[name]
    x = make(values, requires_grad=True)
    function(x).sum().backward()
    assert_equal(x.grad, expected)


@pytest.mark.parametrize("other", FLOATS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_gradient_has_the_dtype_of_its_leaf(dtype, other):
    x = make([1, 2], dtype, requires_grad=True)
    (x.to(getattr(aakaar, other)) * make([3, 0.5], other) + x).sum().backward()
    assert_equal(x.grad, np.array([4, 1.5]), dtype)
