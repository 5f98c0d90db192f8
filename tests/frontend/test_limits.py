"""A shape past the limits is refused by the op that asks for it."""

import pytest

import aakaar
from support.reference import assert_equal, create, make

TOO_DEEP = {
    "zeros": lambda x: aakaar.zeros([1] * 65),
    "rand": lambda x: aakaar.rand([1] * 65),
    "reshape": lambda x: x.reshape(*x.shape, 1),
    "expand": lambda x: x.expand(1, *x.shape),
    "unsqueeze": lambda x: x.unsqueeze(0),
    "index": lambda x: x[None],
}
TOO_LARGE = {
    "ones": lambda x: aakaar.ones(2**30, 2**30),
    "empty": lambda x: aakaar.empty(0, 2**63),
    "arange": lambda x: aakaar.arange(1e30),
    "expand": lambda x: x.expand(2**40, 2**40),
    "add": lambda x: x.expand(2**40, 1) + x.expand(2**40),
}


def test_a_tensor_may_have_64_dimensions():
    x = make([[1, 2, 3], [4, 5, 6]], requires_grad=True)
    deep = x.reshape(2, *[1] * 62, 3).transpose(0, -1) * 2
    assert deep.numpy().shape == (3, *[1] * 62, 2)
    deep.square().sum().backward()
    assert_equal(x.grad, [[8, 16, 24], [32, 40, 48]])


@pytest.mark.parametrize("name", TOO_DEEP)
def test_a_65th_dimension_is_refused(name):
    with pytest.raises(RuntimeError, match=f"^{name}: .* at most 64 dimensions, not 65"):
        TOO_DEEP[name](create(aakaar.zeros, [1] * 64))


@pytest.mark.parametrize("name", TOO_LARGE)
def test_too_many_elements_are_refused(name):
    with pytest.raises(RuntimeError, match=rf"^{name}: .* fewer than 2\*\*60 elements"):
        TOO_LARGE[name](make([1]))


def test_the_largest_view_can_be_indexed():
    assert make([7]).expand(2**60 - 1)[-1].item() == 7
