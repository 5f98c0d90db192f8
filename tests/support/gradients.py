"""Check gradients against central finite differences in float64."""

import numpy as np

from support.reference import make, read, sample

STEP = 1e-6


def finite_differences(function, arrays, weights):
    """The gradient of `sum(function(*arrays) * weights)` with respect to each array."""
    arrays = [np.array(array, np.float64) for array in arrays]

    def objective():
        return (read(function(*(make(array, "float64") for array in arrays))) * weights).sum()

    gradients = [np.zeros_like(array) for array in arrays]
    for array, gradient in zip(arrays, gradients, strict=True):
        for position in np.ndindex(array.shape):
            middle = array[position]
            array[position] = middle + STEP
            above = objective()
            array[position] = middle - STEP
            below = objective()
            array[position] = middle
            gradient[position] = (above - below) / (2 * STEP)
    return gradients


def check_gradients(function, *arrays):
    """Every output gets its own weight, since a plain sum would hide a misplaced gradient."""
    inputs = [make(array, "float64", requires_grad=True) for array in arrays]
    output = function(*inputs)
    weights = sample(tuple(output.shape), "float64", seed=99, low=0.5, high=2)
    (output * make(weights, "float64")).sum().backward()
    actual = [read(tensor.grad) for tensor in inputs]
    expected = finite_differences(function, arrays, weights)
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_allclose(
            got, wanted, rtol=1e-6, atol=1e-6, strict=True, err_msg=f"input {number}"
        )


def points(*shapes, low=None, high=None):
    """One float64 array for each shape, each from a seed of its own."""
    return [sample(shape, "float64", seed, low, high) for seed, shape in enumerate(shapes, 1)]
