"""Ways of calling that PyTorch accepts beside the usual ones, and that model code still uses."""

import pytest

import aakaar
from aakaar.frontend import products
from support.reference import assert_close, dtype_of, sample

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize(
    "expression",
    [
        "torch.Tensor(2, 3).fill_(1)",
        "torch.Tensor(4).zero_()",
        "torch.Tensor(x.shape).zero_()",
        "torch.Tensor((2, 3))",
        "torch.Tensor()",
        "torch.LongTensor([[1.5, 2]])",
        "torch.DoubleTensor(2).zero_()",
        "x.type(torch.IntTensor)",
        "x.long().new(2, 1).zero_()",
        "x.new([1, 2])",
        "torch.zeros(size=(2, 1))",
        "torch.randn(size=(2, 1)) * 0",
        "x.new_ones(size=[3])",
        "x.mean(axis=-1, keepdims=True)",
        "x.max(axis=0).indices",
        "torch.cumprod(x, axis=1)",
        "torch.cat([x, x], axis=1)",
    ],
)
def test_a_call_gives_what_pytorchs_does(torch, expression):
    found, expected = (
        eval(expression, {"torch": library, "x": library.tensor(sample((2, 3))).float()})
        for library in (aakaar, torch)
    )
    assert_close(found, expected.numpy(), dtype_of(expected), rtol=1e-6)


def test_a_tensor_is_an_instance_of_its_type_only():
    assert isinstance(aakaar.arange(2), aakaar.LongTensor)
    assert not isinstance(aakaar.arange(2), aakaar.FloatTensor | aakaar.IntTensor)


def test_matmul_precision_is_the_tf32_switch():
    try:
        aakaar.set_float32_matmul_precision("high")
        assert products.allows_tf32(aakaar.float32)
    finally:
        aakaar.set_float32_matmul_precision("highest")
    assert not products.allows_tf32(aakaar.float32)


def test_the_gpus_seed_is_the_one_seed():
    aakaar.cuda.manual_seed_all(3)
    assert aakaar.rand(4).equal(aakaar.rand(4, seed=3))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: aakaar.ones(2, 2).sum(dim=0, axis=1), TypeError, "dim or axis"),
        (lambda: aakaar.Tensor(1.5), TypeError, "use aakaar.tensor"),
        (lambda: aakaar.set_float32_matmul_precision("low"), ValueError, "'low'"),
    ],
)
def test_misuse_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()
