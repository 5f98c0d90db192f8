"""Starting values have the distributions that PyTorch's have."""

import numpy as np
import pytest

import aakaar
from aakaar import nn
from support.reference import assert_equal, create, make, read

SHAPE = (200, 50, 4)


def check(torch, name, **options):
    aakaar.manual_seed(0), torch.manual_seed(0)
    weight = create(aakaar.empty, SHAPE, requires_grad=True)
    assert getattr(nn.init, name)(weight, **options) is weight
    assert weight.is_leaf
    expected = getattr(torch.nn.init, name)(torch.empty(SHAPE), **options).numpy()
    levels = [0.02, 0.25, 0.5, 0.75, 0.98]
    np.testing.assert_allclose(
        np.quantile(read(weight), levels), np.quantile(expected, levels), atol=expected.std() / 12
    )
    return read(weight)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -2, "b": 5}),
        ("normal_", {"mean": 3, "std": 0.5}),
        ("constant_", {"val": 3}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 5**0.5}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
        ("trunc_normal_", {"std": 0.02}),
        ("trunc_normal_", {"a": 2, "b": 3}),
    ],
    ids=str,
)
def test_the_distribution_is_pytorchs(torch, name, options):
    check(torch, name, **options)


def test_a_truncated_normal_stays_within_its_limits(torch):
    values = check(torch, "trunc_normal_", mean=1, std=2, a=-2, b=2)
    assert -2 <= values.min() < values.max() <= 2


@pytest.mark.cpu_only
def test_eye_and_bad_arguments():
    assert_equal(nn.init.eye_(make(np.ones((2, 3)))), np.eye(2, 3))
    with pytest.raises(ValueError, match="two dimensions"):
        nn.init.xavier_normal_(make([1]))
    with pytest.raises(ValueError, match="mode"):
        nn.init.kaiming_normal_(make([[1]]), mode="fan")
