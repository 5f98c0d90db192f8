"""What the table's regular inputs do not reach: special values, types, aliasing and errors."""

import numpy as np
import pytest
from frontend.operator_table import Run, assert_agrees

import aakaar
from support.reference import FLOATS, INTEGERS, assert_equal, counting, make

pytestmark = pytest.mark.cpu_only

EINSUMS = [
    "'ii', r(3, 3)",
    "'iji->ji', r(11, 2, 11)",
    "'ba', r(2, 3)",
    "'bhqd, bhkd -> bhqk', r(2, 3, 4, 5), r(2, 3, 6, 5)",
    "'...ij,...jk', r(2, 1, 3, 4), r(5, 4, 2)",
    "'i...,i...->i', r(2, 3), r(2, 3)",
    "'ij,jk->ik', r(2, 1), r(3, 4)",
    "'bi,oij,bj->bo', [r(2, 3), r(4, 3, 5), r(2, 5)]",
    "'i,,j->j', r(3), r(), r(2)",
]
CASES = [
    *(f"t.einsum({arguments})" for arguments in EINSUMS),
    "c([[2., 0, 3], [0, 5, 0], [1, 2, 3]]).prod(1)",
    "r(37).prod()",
    "t.cat([c([0.]), c([1e30] * 40)]).detach().cumprod(0)",
    "c([[-inf, -inf], [inf, 1], [-inf, 2], [1e30, 1e30]]).detach().logsumexp(1)",
    "c([[-inf, 2, 1000]]).logsumexp((0, 1))",
    "c([[1, nan, 3], [2, 5, 4]]).nanmean(1)",
    "c([[1, nan, 3, nan], [2, 5, 4, 7]]).median(1)",
    "c([1, 3, 3, 5.]).median()",
    "c([1, nan, 3, nan, 0]).cummax(0)",
    "c([[0., 0], [0, 2]]).norm(dim=1)",
    "t.fmax(c([nan, 1, nan, 2]), c([1, nan, nan, 2]))",
    "t.xlogy(c([0., 0, 0]), c([2, -1, 1.]))",
    "t.atan2(c([0., 0]), c([0., -1]))",
    "t.logit(c([-1, 0, 0.25, 1, 2]))",
    "t.logit(p, 0.6)",
    "c([nan, inf, -inf, 1]).nan_to_num()",
    "t.addmm(c([nan]), x, y.t(), beta=0)",
    "(i.char() >> 2, i.byte() << 3, 1 << j, i.int() >> 40)",
    "(i.atan(), i.prod(0), m.cumprod(1), m.tril(), i.logsumexp(0), i.isposinf(), i.copysign(-1))",
    "r(2, 3, 4)[c([True, False]), :, c([1, 3])]",
    "r(2, 3, 4)[1:, m]",
    "r(2, 3, 4).diagonal(-1, -1, 0)",
    "t.diag(r(3), -1)",
    "t.repeat_interleave(c([2, 0, 1]))",
    "x.repeat_interleave(c([2, 0, 1]), 0, output_size=3)",
    "x.clone().index_add_(0, c([2, 2, 0]), y).index_copy_(1, c([1]), p[:, :1]).tril_(1)",
    "x.clone().index_put_((c([0, 0]), c([1, 1])), r(2), True).lerp_(y, 0.25).addcmul_(y, p)",
    "x.clone().fill_diagonal_(7)",
]


@pytest.mark.parametrize("expression", CASES)
def test_agrees_with_pytorch(torch, expression):
    assert_agrees(torch, expression)


@pytest.mark.parametrize(
    "expression", ["x.lerp(y, p)", "x.addcmul(y, p, value=3)", "x.addcdiv(y, p)", "x.norm(dim=0)"]
)
def test_a_half_rounds_once(torch, expression):
    assert_agrees(torch, expression, dtype="bfloat16", rtol=0, gradients=False)


@pytest.mark.parametrize(
    "statement",
    [
        "x[x > 5] = x[x > 5] * -2",
        "x[:, x[0] > 1] += x[:, :2]",
        "x[x[:, 0] > 3] = x[0] * 2",
        "x.diagonal(1).mul_(-1)",
        "x.t().diagonal()[1:].zero_()",
        "x.view(2, 6).diagonal().unsqueeze(0).add_(50)",
        "x.chunk(2, 1)[1].zero_()",
        "x.unbind()[1].neg_()",
        "x.unflatten(1, (2, 2)).movedim(0, -1)[0].fill_(1)",
        "x.repeat(1, 1).zero_(); x.diag().zero_(); x.roll(0).zero_(); x.cumprod(0).zero_()",
    ],
)
def test_a_write_reaches_what_it_reaches_in_pytorch(torch, statement):
    ours, theirs = make(counting(3, 4)), torch.tensor(counting(3, 4))
    for x in (ours, theirs):
        exec(statement, {"x": x})
    assert_equal(ours, theirs.numpy())


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x[m[:2]]", "a mask of"),
        ("x.index_select(0, m[:, 0])", "not bool"),
        ("x.topk(5)", "k=5 is out of range"),
        ("x.split([1, 1])", "do not add up"),
        ("x.norm('nuc')", "p='nuc'"),
        ("t.linalg.norm(x, 2)", "ord=2"),
        ("t.einsum('ij,ij', x, y.t())", "has the sizes"),
        ("t.einsum('ij->k', x)", "the output"),
        ("one_hot(j, 2)", "one_hot: label"),
        ("x.index_add(0, c([0, 1, 3]), y)", "index 3 is out of range"),
        ("x.index_copy(0, c([0]), y)", "expected a source"),
        ("x.repeat_interleave(c([2, -1, 1]), 0)", "must not be negative"),
        ("x.repeat_interleave(c([2, 1, 1]), 0, output_size=3)", "add up"),
        ("x.bernoulli()", "between 0 and 1"),
        ("p.multinomial(5)", "cannot draw 5"),
        ("t.randint(3, 3, (2,))", "cannot draw"),
        ("t.randint(300, (2,), dtype=t.uint8)", "cannot hold"),
        ("x << 1", "expected integers"),
    ],
)
def test_a_mistake_is_named(expression, message):
    with pytest.raises((RuntimeError, IndexError), match=message):
        aakaar.realize(*Run(aakaar, expression).results)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS])
def test_the_limits_of_a_type(torch, dtype):
    kind, fields = "iinfo", ["bits", "min", "max", "dtype"]
    if dtype in FLOATS:
        kind, fields = "finfo", [*fields, "eps", "tiny", "smallest_normal", "resolution"]
    ours, theirs = (getattr(t, kind)(getattr(t, dtype)) for t in (aakaar, torch))
    assert [getattr(ours, name) for name in fields] == [getattr(theirs, name) for name in fields]


def test_a_shape_and_its_slices_count_their_elements():
    x = make(np.zeros((2, 3, 4)))
    assert (x.shape.numel(), x.shape[1:].numel(), x.size()[:0].numel()) == (24, 12, 1)
    assert x.shape == aakaar.Size([2, 3, 4]) == (2, 3, 4)
    assert aakaar.is_tensor(x) and not aakaar.is_tensor(x.shape)


def test_inference_mode_records_no_history():
    x = make([1], requires_grad=True)
    with aakaar.inference_mode():
        assert not x.exp().requires_grad
    assert not aakaar.inference_mode(aakaar.exp)(x).requires_grad
    assert aakaar.inference_mode(False)(aakaar.exp)(x).requires_grad
