"""Ways of calling that PyTorch accepts beside the usual ones, and that model code still uses."""

import pytest

import aakaar
from aakaar.frontend.ops import products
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
        "torch.reshape(x, shape=(1, -1)).view(size=[-1, 1])",
        "torch.permute(x, dims=(1, 0)).repeat(repeats=(2, 1))",
        "x.expand(size=(2, -1, -1))",
        "torch.tensor(range(7, -3, -2))",
        "torch.tensor(range(3), dtype=torch.float16)",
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


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "program",
    [
        "x.to(t.float32, False, True).add_(1); y = x",
        "x.to(x, True, True).add_(1); y = x",
        "y = x.to(int)",
        "y = t.nn.LayerNorm(2).to(t.float64, True).weight",
        "y = t.zeros(2, dtype=float) + t.ones(2, dtype=bool).sum(dtype=int)",
        "y = x.type(x.long().type())",
        "y = t.arange(0.5, 3.5, 1.5, dtype=t.int64)",
        "y = t.tensor([x.nbytes, x.is_cpu, x.type() == 'torch.FloatTensor'])",
        "row = x[1]; x.t_().unsqueeze_(0); row.add_(1); y = x",
        "row = x[1:]; row.squeeze_().mul_(2); y = t.cat([row, x.transpose_(0, 1)[0]])",
        "w = t.ones(3).requires_grad_(); v = x[0].unsqueeze_(0); v += w; "
        "[y] = t.autograd.grad((x * x).sum(), w)",
        "w = t.ones(3).requires_grad_(); v = x[0].unsqueeze_(0); x += w; "
        "[y] = t.autograd.grad((v * v).sum(), w)",
        "w = t.ones(2).requires_grad_(); v = x[0]; x.t_().mul_(w); "
        "[y] = t.autograd.grad((v * v).sum(), w)",
        "p = t.nn.Parameter(x, False).t_().requires_grad_(); (p * p).sum().backward(); y = p.grad",
        "t.manual_seed(-5); y = t.tensor([t.initial_seed() % 1000, t.seed() == t.initial_seed()])",
    ],
)
def test_a_spelling_means_what_it_does_in_pytorch(torch, program):
    def run(t):
        exec(program, names := {"t": t, "x": t.tensor([[1.5, 2.0, 3.0], [4.0, 5.0, 6.0]])})
        return str(names["y"].dtype).rpartition(".")[2], names["y"].tolist()

    assert run(aakaar) == run(torch)


def test_sizes_are_not_taken_both_by_position_and_by_keyword():
    with pytest.raises(TypeError, match=r"reshape: got \(2,\) by position"):
        aakaar.ones(6).reshape(2, shape=(3,))


def test_a_range_that_is_too_long_is_refused_without_walking_it():
    for data in (range(1 << 59), [range(1 << 59)]):
        with pytest.raises(MemoryError):
            aakaar.tensor(data)


def test_to_takes_a_type_twice_only_if_it_is_the_same():
    x, like = aakaar.ones(1), aakaar.ones(1).double()
    assert x.to(like, dtype=like.dtype).dtype is aakaar.float64
    with pytest.raises(TypeError, match="gives the type"):
        x.to(like, dtype=aakaar.float16)


def test_a_tensor_that_is_differentiated_or_mapped_keeps_its_shape():
    with pytest.raises(NotImplementedError, match="use unsqueeze"):
        aakaar.ones(1, requires_grad=True).unsqueeze_(0)
    with pytest.raises(NotImplementedError, match="use unsqueeze"):
        aakaar.vmap(lambda x: x.unsqueeze_(0))(aakaar.ones(2, 3))


def test_the_switch_in_backends_is_set_tf32():
    aakaar.backends.cuda.matmul.allow_tf32 = True
    try:
        assert products.allows_tf32(aakaar.float32)
    finally:
        aakaar.set_tf32(False)
    assert not aakaar.backends.cuda.matmul.allow_tf32
