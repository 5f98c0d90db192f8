"""Whole layers through the back end, forward and backward."""

import pytest

from support.torch_backend import assert_as_eager, torch

nn = torch.nn


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_convolutional_network_trains_as_in_eager(dynamic):
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 8, 3, 2, 1, groups=8),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, 4),
    )
    assert_as_eager(network, torch.randn(2, 3, 18, 18), dynamic=dynamic, rtol=1e-4, atol=1e-4)
