"""Shrunk programs that once differed from PyTorch."""

from fractions import Fraction
from itertools import permutations

import numpy as np
import pytest
from codegen.guards import guarded

import aakaar
from aakaar.codegen.cpu.target import NAMED
from random_programs.prelude import data
from random_programs.program import Program, assert_close

FOUND = {
    "centered_rmsprop_survives_a_half_whose_square_underflows": """
        v0 = t.ones(3, dtype=t.float16, requires_grad=True)
        v0.grad = t.tensor([3e-4, -2e-4, 0.5], dtype=t.float16)
        t.optim.RMSprop([v0], 0.125, 0.75, 0.25, centered=True).step()
        read("v0", v0, 2**-10)
    """,
    "results_that_are_contiguous_whatever_their_operand_can_be_viewed": """
        v0 = t.tensor(data(1, [2, 3, 4], -8, 9) / 4).transpose(1, 2)
        v1 = t.ones(4, dtype=v0.dtype)
        read("power", (1.5**v0).view(-1), 1e-14)
        read("logsigmoid", F.logsigmoid(v0).view(-1), 1e-14)
        read("norm", F.batch_norm(v0, v1, v1).view(-1), 1e-14)
    """,
    "copysign_gives_its_second_operand_a_zero_gradient": """
        v0 = t.tensor(data(731, [4, 2], -8, 9) / 4, requires_grad=True)
        v1 = t.tensor(data(462, [2], -8, 9) / 4, dtype=t.float32, requires_grad=True)
        v2 = t.copysign(v0, v1)
        v2.sum().backward()
        read("v2", v2, 0)
        read("v0.grad", v0.grad, 0)
        read("v1.grad", v1.grad, 0)
    """,
    "fill_diagonal_takes_a_cube": """
        v0 = t.tensor(data(5, [3, 3, 3], -8, 9), dtype=t.int16)
        v0.fill_diagonal_(20)
        read("v0", v0, 0)
    """,
    "einsum_and_tensordot_take_bools": """
        v0 = t.tensor(data(1, [3, 4], 0, 2), dtype=t.bool)
        v1 = t.tensor(data(2, [4, 3], 0, 2), dtype=t.bool)
        read("one row", t.einsum("ij,ij->j", v0[:1], v0[1:2]), 0)
        read("no rows", t.einsum("ij,ik->jk", v0[:0], v1[:0]), 0)
        read("some", t.tensordot(v0.T, v1, 2), 0)
        read("none", t.tensordot(v0.T, ~v0.T.contiguous(), 2), 0)
    """,
    "einsum_widens_what_one_operand_sums_alone": """
        v0 = t.tensor(data(1, [5, 4], 0, 100), dtype=t.int8)
        read("int8", t.einsum("ij,kj->ij", v0, v0), 0)
        read("bool", t.einsum("ij,ij->j", v0 > 30, v0[:1] > 9), 0)
        read("no sum", t.einsum("ij,kj->ij", v0, v0[:1]), 0)
    """,
    "tensordot_broadcasts_what_it_sums": """
        v0 = t.tensor(data(1, [3, 4], -8, 9) / 4, requires_grad=True)
        v1 = t.tensordot(v0, v0[:1, :2], 1)
        v1.sum().backward()
        read("v1", v1, 0)
        read("v0.grad", v0.grad, 0)
    """,
    "alpha_takes_the_type_of_index_adds_source": """
        v0, v1 = t.tensor(data(1, [6], 0, 2)), t.tensor([5, 0, 0, 2, 3, 1])
        read("bool", v0.bool().index_add(0, v1, v0.bool(), alpha=2), 0)
        read("zero", v0.bool().index_add_(0, v1, v0.bool(), alpha=0), 0)
        read("int", v0.index_add(0, v1, v0, alpha=2.5), 0)
    """,
    "a_clamp_with_one_bound_gives_a_tie_to_the_input": """
        v0 = t.tensor([1.0, 2, 3], requires_grad=True)
        v1 = t.tensor([2.0, 2, 2], requires_grad=True)
        (v0.clamp_min(v1) + 4 * v0.clamp_max(v1) + 16 * v0.clamp(min=v1)).sum().backward()
        read("v0.grad", v0.grad, 0)
        read("v1.grad", v1.grad, 0)
    """,
    "an_infinity_that_prelu_passes_leaves_its_slope_a_gradient": """
        v0 = t.tensor([0.25], requires_grad=True)
        F.prelu(t.tensor([np.inf, -2, 1]), v0).sum().backward()
        read("v0.grad", v0.grad, 0)
    """,
    "a_nan_reaches_the_gradient_of_huber_losses": """
        v0, v1 = (t.tensor([np.nan, np.inf, 0.5], requires_grad=True) for _ in range(2))
        (F.huber_loss(v0, t.zeros(3)) + F.smooth_l1_loss(v1, t.zeros(3))).backward()
        read("v0.grad", v0.grad, 1e-7)
        read("v1.grad", v1.grad, 1e-7)
    """,
    "an_attention_mask_may_be_one_row": """
        v0 = t.tensor(data(1, [2, 3, 4], -8, 9) / 4, dtype=t.float32)
        v1 = t.tensor([0.5, -np.inf, 1], requires_grad=True)
        v2 = F.scaled_dot_product_attention(v0, v0, v0, v1)
        v2.sum().backward()
        read("v2", v2, 2e-6)
        read("v1.grad", v1.grad, 4e-6)
        read("bool", F.scaled_dot_product_attention(v0, v0, v0, v1 > 0), 2e-6)
    """,
    "a_nan_gradient_of_the_maximum_reaches_nothing_else": """
        v0, v1 = (t.tensor([1.0, 3, 3, 0], requires_grad=True) for _ in range(2))
        (v0.max() * np.nan + v1.min() * np.inf).backward()
        read("v0.grad", v0.grad, 0)
        read("v1.grad", v1.grad, 0)
    """,
    "lerp_scales_a_gradient_that_is_not_finite": """
        v0, v1 = (t.full((5,), x, requires_grad=True) for x in (-0.5, 0.5))
        v2 = t.tensor([-1.5, 0.25, 0.75, 1, 2], requires_grad=True)
        v0.lerp(v1, v2).backward(t.full((5,), np.inf))
        read("grads", t.stack([v0.grad, v1.grad, v2.grad]), 0)
    """,
    "nan_to_num_hides_no_nan_in_a_gradient": """
        v0 = t.tensor([[1, np.nan, np.inf, -np.inf]] * 3, requires_grad=True)
        v0.nan_to_num(0, 1, -1).backward(t.tensor([[2], [np.nan], [np.inf]]).expand(3, 4))
        read("v0.grad", v0.grad, 0)
    """,
    "interpolating_to_the_same_size_spreads_no_nan": """
        read("line", F.interpolate(t.tensor([[[1, np.nan, 2]]]), 3, mode="linear"), 0)
    """,
    "a_triplet_may_hold_integers": """
        v0 = t.tensor(data(1, [3, 4], -8, 9))
        read("loss", F.triplet_margin_loss(v0, v0.flip(0) * 0.5, v0 + 1), 2e-6)
    """,
    "no_dimensions_no_channels_and_empty_windows": """
        v0 = t.tensor(2.5, requires_grad=True)
        (v0.unfold(0, 1, 2) * v0.mT).sum().backward()
        read("v0.grad", v0.grad, 0)
        read("mT", v0.mT, 0)
        read("one", v0.unfold(0, 1, 1), 0)
        read("none", v0.unfold(-1, 0, 1), 0)
        read("empty", t.ones(2, 5, 3).unfold(1, 0, 2), 0)
        read("channels", F.instance_norm(t.ones(2, 0, 3)), 0)
    """,
}


def parsed(text):
    return Program(tuple(map(str.strip, text.strip().splitlines())), ((1, 1),))


@pytest.mark.filterwarnings("ignore:Tensor.mT is deprecated")
@pytest.mark.parametrize("name", FOUND)
def test_it_matches_pytorch(name, torch):
    program = parsed(FOUND[name])
    assert_close(program.run(aakaar), program.run(torch))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_interpolating_loses_no_more_at_the_end_of_a_long_line(dtype):
    old, new = 1000, 333
    line = np.random.default_rng(0).integers(-8, 9, old)
    places = [Fraction(old * (2 * n + 1) - new, 2 * new) for n in range(new)]
    exact = [float(line[int(p)] * (1 - p % 1) + line[int(p) + 1] * (p % 1)) for p in places]
    x = aakaar.tensor(line.astype(dtype))[None, None]
    found = aakaar.nn.functional.interpolate(x, new, mode="linear")[0, 0].numpy()
    assert np.abs(found - exact).max() <= 2 * 8 * np.finfo(dtype).eps


@pytest.mark.parametrize(
    ("norm", "axes"),
    [
        (lambda F, x: F.layer_norm(x, (5,), eps=0.5), 2),
        (lambda F, x: F.instance_norm(x, eps=0.5), 2),
        (lambda F, x: F.batch_norm(x, None, None, training=True, eps=0.5), (0, 2)),
    ],
)
def test_the_third_derivative_of_a_norm_is_that_of_its_formula(norm, axes, torch):
    def third(t, function):
        x = t.tensor(data(0, [3, 4, 5], -8, 9) / 4, requires_grad=True)
        y = function(x)
        for seed in (1, 2, 3):
            weights = t.tensor(data(seed, [3, 4, 5], -4, 5) / 4)
            [y] = t.autograd.grad(y, x, weights, create_graph=True)
        return y.detach().numpy()

    found = third(aakaar, lambda x: norm(aakaar.nn.functional, x))
    expected = third(
        torch, lambda x: (x - x.mean(axes, True)) / (x.var(axes, False, True) + 0.5).sqrt()
    )
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("shape", [(3,), (3, 4), (3, 2, 4)])
def test_a_mapped_roll_stays_within_each_example(shape):
    examples = data(0, shape, -99, 99)
    found = aakaar.vmap(lambda x: x.roll(-1))(aakaar.tensor(examples))
    assert found.tolist() == [np.roll(x, -1).tolist() for x in examples]


@pytest.mark.parametrize("inputs", ["bij,bjk", "ibj,kjb", "ij,jkb", "bij,jk"])
def test_einsum_lays_out_its_result_as_pytorch_does(inputs, torch):
    sizes = {"b": 2, "i": 3, "j": 4, "k": 5}
    arrays = [data(1, [sizes[c] for c in term], -8, 9) / 4 for term in inputs.split(",")]
    for output in map("".join, permutations("bik")):
        ours, theirs = (
            t.einsum(f"{inputs}->{output}", *map(t.tensor, arrays)) for t in (aakaar, torch)
        )
        assert (ours.stride(), ours.tolist()) == (theirs.stride(), theirs.tolist()), output


def test_a_long_variance_is_right_to_the_last_places():
    line = data(351, [29364], -8, 9)
    total, squares, n = int(line.sum()), int((line * line).sum()), len(line)
    exact = float(Fraction(n * squares - total * total, n * (n - 1)))
    assert abs(aakaar.tensor(line.astype("float64")).var().item() - exact) <= 4 * np.spacing(exact)


@pytest.mark.parametrize("norm", ["layer", "batch"])
def test_the_gradient_of_a_norms_tangent_agrees_with_differences(norm):
    x, tangent, weights, way = map(aakaar.tensor, np.random.default_rng(0).normal(size=(4, 5, 3)))
    layer = (
        aakaar.nn.LayerNorm(3)
        if norm == "layer"
        else aakaar.nn.BatchNorm1d(3, track_running_stats=False)
    )
    layer.double()

    def slope(at):
        return (aakaar.jvp(layer, (at,), (tangent,))[1] * weights).sum()

    difference = (slope(x + 1e-6 * way) - slope(x - 1e-6 * way)).item() / 2e-6
    assert (aakaar.grad(slope)(x) * way).sum().item() == pytest.approx(difference, rel=1e-6)


# The last kernel loads 21 masked lanes, which on AVX2 leaves a fourth register with none.
TILED = """
    v0 = t.tensor(data(238, [43, 21], -8, 9) / 4, dtype=t.bfloat16, requires_grad=True)
    v1 = v0.tile((3,))
    v2 = v1.split(3, -1)[0]
    v6 = v2.contiguous()
    v7 = v2.contiguous()
    v9 = t.tensor(data(1, v6.shape, -4, 5) / 4, dtype=v6.dtype)
    v10 = t.tensor(data(1, v7.shape, -4, 5) / 4, dtype=v7.dtype)
    v11 = t.tensor(data(1, v2.shape, -4, 5) / 4, dtype=v2.dtype)
    v12 = (v6.square() * v9).sum() + (v7.square() * v10).sum() + (v2.square() * v11).sum()
    v13 = t.tensor(data(1, v12.shape, -4, 5) / 4, dtype=v12.dtype)
    v14 = t.autograd.grad(v12, [v7, v1], v13, create_graph=True, materialize_grads=True)[0]
    v15 = v14.clone(); v15.fill_diagonal_(-1)
    v16 = F.binary_cross_entropy_with_logits(v15, v14.sigmoid())
    v20 = t.tensor(data(197, v0.shape, -8, 9) / 4, dtype=t.bfloat16, requires_grad=True)
    v21 = v0.reshape_as(v20.transpose(-2, 1))
    v22 = v0.narrow(1, 3, v0.shape[1] - 3)
    v24 = t.tensor(data(1, v21.shape, -4, 5) / 4, dtype=v21.dtype)
    v25 = t.tensor(data(1, v22.shape, -4, 5) / 4, dtype=v22.dtype)
    v26 = t.tensor(data(1, v0.shape, -4, 5) / 4, dtype=v0.dtype)
    v27 = (v21.square() * v24).sum() + (v22.square() * v25).sum() + (v0.square() * v26).sum()
    v28 = t.tensor(data(1, v27.shape, -4, 5) / 4, dtype=v27.dtype)
    v29 = t.autograd.grad(v27, [v0, v0], v28, retain_graph=True, materialize_grads=True)[0]
    v30 = t.tensor(data(1, v16.shape, -4, 5) / 4, dtype=v16.dtype)
    ((v16 * v30).sum() + t.zeros((), requires_grad=True)).backward()
    read("gradient(t, v0)", gradient(t, v0), 2**-14)
"""


@pytest.mark.parametrize("target", NAMED)
def test_the_gradient_of_part_of_a_tiled_tensor_reads_only_its_buffers(target, torch):
    program = parsed(TILED)
    with guarded(target):
        assert_close(program.run(aakaar), program.run(torch))
