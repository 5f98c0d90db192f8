"""Each reason that the fuser gives for starting a kernel."""

import pytest
from engine.harness import given

import aakaar
from support.reference import assert_close, make, read


def product(n=24):
    return given(n, n) @ given(n, n, seed=1)


def written(where):
    x = product()
    x[where] = 2
    return x


def long_chain():
    x = given(24)
    for _ in range(24):
        x = x.sin()
    return x


def plus_its(function, x):
    return x + function(x)


PROGRAMS = {
    "it needs no other kernel's result": lambda: given(300, 24).sum(0) + given(24, 40).sum(1),
    "a check runs before all that relies on it": lambda: given(5, 24)[aakaar.arange(2)],
    "a write to part of a tensor runs alone": lambda: written(slice(1, 3)),
    "a write through indices runs alone": lambda: written(make([1, 0], "int64")),
    "a scan runs alone": lambda: given(24, 24).cumsum(0) + 1,
    "a matrix product needs its operands whole": lambda: product() @ given(24, 24),
    "the kernel is full": long_chain,
    "a reduction needs whole rows": lambda: product().sum(1),
    "a column reduction needs whole columns": lambda: product().sum(0),
    "it reads results at other positions than its own": lambda: plus_its(aakaar.t, product()),
    "their loops differ": lambda: product().view(24, 3, 8) + given(24, 3, 1),
    "it reads across rows, which threads share out": lambda: plus_its(
        lambda x: x.amax(1), given(256, 256)
    ),
    "a row is too long to stay in cache": lambda: plus_its(
        lambda x: x.amax(1, keepdim=True), given(8, 140_000)
    ),
    "its rows are too short": lambda: given(4096, 1).exp().sin() * given(4096, 4),
    "it also needs a later kernel's result": lambda: plus_its(lambda x: x.amax(0), product()),
}


@pytest.mark.parametrize("reason", PROGRAMS)
def test_a_boundary_has_its_reason_and_keeps_the_values(reason, interpreted):
    result = PROGRAMS[reason]()
    assert reason in [kernel.reason for kernel in aakaar.explain(result).kernels[1:]]
    with interpreted():
        expected = read(PROGRAMS[reason]())
    assert_close(result, expected, rtol=1e-4, atol=1e-3)


def test_without_fusion_every_op_says_so():
    with aakaar.options(fuse=False):
        kernels = aakaar.explain((given(24) + 1).exp() * 2).kernels
    assert [kernel.ops for kernel in kernels] == [["add"], ["exp"], ["mul"]]
    assert {kernel.reason for kernel in kernels[1:]} == {"fusion is off"}
