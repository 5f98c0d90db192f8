"""Results have the strides of PyTorch's on the CPU, and alias what PyTorch's alias."""

import itertools

import numpy as np
import pytest
from frontend.operator_table import OPERATORS

import aakaar
from aakaar.frontend.core import handle
from aakaar.frontend.tensor_class import Extremes
from support import reference
from support.reference import assert_close, assert_equal, make, read, sample


def channels_last(rank):
    return (0, *range(2, rank), 1) if rank > 1 else (0,) * rank


# Each gives the order of the axes in memory, and what is then done to the tensor.
LAYOUTS = {
    "row-major": (range, lambda x: x),
    "reversed": (lambda rank: range(rank)[::-1], lambda x: x),
    "channels last": (channels_last, lambda x: x),
    "with gaps": (channels_last, lambda x: x[..., ::2]),
    "expanded": (lambda rank: range(rank)[::-1], lambda x: x[:1].expand(x.shape)),
}


def laid_out(library, array, layout):
    order, change = LAYOUTS[layout]
    order = tuple(order(array.ndim))
    array = np.repeat(array, 2, -1) if layout == "with gaps" else array
    device = reference.DEVICE if library is aakaar else "cpu"
    memory = library.tensor(array.transpose(order).ravel(), device=device)
    dense = memory.view([array.shape[axis] for axis in order])
    return change(dense.permute(np.argsort(order).tolist()))


def results(library, expression, shape, layouts):
    """The inputs that an expression names, and then its results. `x` has the first layout."""
    arrays = {
        "x": sample(shape, seed=1).astype("float32"),
        "y": sample(shape, seed=2).astype("float32"),
        "p": sample(shape, seed=3, low=0.1, high=0.9).astype("float32"),
        "i": sample(shape, "int64", 4),
        "j": sample(shape, "int64", 5, 1, 5),
        "m": sample(shape, "bool", 2),
    }
    code = compile(expression, expression, "eval")
    inputs = {
        name: laid_out(library, array, layouts[name in "yjm"])
        for name, array in arrays.items()
        if name in code.co_names
    }
    F = library.nn.functional
    names = {"t": library, "F": F, "one_hot": F.one_hot, **inputs}
    names["c"] = lambda values: laid_out(library, np.array(values), "row-major")
    names["r"] = lambda *shape, layout="row-major": laid_out(
        library, sample(shape, seed=6).astype("float32"), layout
    )
    found = eval(code, names)
    return list(inputs.values()), list(found) if isinstance(found, tuple | Extremes) else [found]


def description(inputs, outputs):
    """All that decides what a later write reaches. The stride of an axis of 1 does not."""

    def memory(x):
        if isinstance(x, aakaar.Tensor):
            return id(handle.rooted(x).source)
        return x.untyped_storage().data_ptr()

    return [
        {
            "axes": [(n, s * (n > 1)) for n, s in zip(y.shape, y.stride(), strict=True)],
            "aliases": [memory(y) == memory(x) for x in inputs],
            "is": [y is x for x in inputs],
        }
        for y in outputs
        if y.numel()
    ]


def assert_alike(torch, expression, shape, pairs):
    for layouts in pairs:
        ours, theirs = (results(t, expression, shape, layouts) for t in (aakaar, torch))
        assert description(*ours) == description(*theirs), f"{expression} on {shape}, {layouts}"


PAIRS = [*zip(LAYOUTS, LAYOUTS, strict=True), *itertools.permutations(list(LAYOUTS)[:3], 2)]


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:.*non-contiguous")
@pytest.mark.parametrize("name", OPERATORS)
def test_every_operator_in_the_table(torch, name):
    for expression in OPERATORS[name]:
        if expression != "x.index_add(0, c([0]), r())":  # which is for no dimensions
            assert_alike(torch, expression, (3, 4), PAIRS)


ANY_RANK = """
x.contiguous() | x.to(x.dtype) | x.type_as(y) | x.to("cpu", copy=True) | x.double()
+x | t.Tensor(i) | x.ravel() | x.expand(x.shape) | x.movedim(0, 0) | x.tile((1,))
x.flatten(1) | x.reshape(-1) | x.reshape(x.shape) | x.sum(()) | x.any(()) | x.diff(0) | x.prod(-1)
F.dropout(x, 0.5, False) | F.dropout(x, 0.0) | F.dropout(x)
t.rand_like(x) | t.randn_like(x) | t.randint_like(x, 3) | t.zeros_like(x) | t.bernoulli(p)
x > y | x.add(y, alpha=2) | 7 % j | 7 // j | i >> j | 2**x | x.logit(0.2) | t.logical_or(x, m)
x.sort(1) | x.topk(1, 1) | x.cumprod(1) | x.nonzero() | x.flip(()) | x.repeat(*[1] * x.ndim)
x.roll(1, 1) | x.roll(0, 1) | x.roll((1, 1), (1, -1)) | x.roll(0) | x.masked_fill(m, 0)
t.cat([x, y], 1) | t.cat([x]) | t.stack([x, y], 1) | t.stack([x, y], -1) | t.cat([x, c([])])
x[c([0, 0])] | x[:, c([0, 0, 0])] | x[c([0, 0]), ..., c([1, 0])] | x[j * 0] | x[:, j[0] * 0]
x.index_fill(1, c([0]), 2) | x.index_put((c([0]),), r()) | x.index_add(0, c([0]), y[:1])
F.pad(x, (0, 0)) | F.pad(x, (-1, 0)) | F.pad(x, (1, 1), value=2) | F.embedding(j, r(5, 2), 1)
t.einsum("...", x) | t.einsum("i...->...i", x) | t.einsum("ij...k->k...i", x)
F.batch_norm(x, None, None, training=True) | F.batch_norm(x, r(4), r(4).exp()) | F.instance_norm(x)
F.group_norm(x, 2) | F.layer_norm(x, x.shape[-1:]) | F.rms_norm(x, x.shape[-1:]) | F.normalize(x)
t.normal(x, 0.0) | t.normal(1.0, x * 0)
F.interpolate(x, scale_factor=2) | F.interpolate(x, scale_factor=1) | F.glu(x, 1)
F.huber_loss(x, y, "none") | F.binary_cross_entropy(p, y.sigmoid(), reduction="none")
F.cross_entropy(x, j[:, 0] * 0, reduction="none") | F.logsigmoid(x) | F.hardswish(x)
F.interpolate(x, 3, mode="area") | x[True]
F.scaled_dot_product_attention(x, y, y) | F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
t.nn.utils.rnn.pad_sequence([x, y])
"""
SPATIAL = """
F.conv{n}d(x, r(3, 4, *[2] * {n})) | F.conv{n}d(x, r(3, 4, *[2] * {n}, layout="channels last"))
F.conv_transpose{n}d(x, r(4, 3, *[2] * {n}), stride=2) | F.conv{n}d(x[0], r(3, 4, *[2] * {n}))
F.max_pool{n}d(x, 2, 1, 1) | F.max_pool{n}d(x.requires_grad_(), 1) | F.max_pool{n}d(x[0], 2, 1)
F.avg_pool{n}d(x, 2, 1, 1) | F.adaptive_avg_pool{n}d(x, 3) | F.adaptive_max_pool{n}d(x, 2)
F.pad(x, (1, 1) * {n}, "reflect") | F.pad(x, (1, 0) * {n}, "replicate")
F.pad(x, (1, 1) * {n}, "circular")
F.interpolate(x, 4, mode=["", "bi", "tri"][{n} - 1] + "linear")
"""


def listed(text):
    return [expression for line in text.strip().splitlines() for expression in line.split(" | ")]


@pytest.mark.cpu_only
@pytest.mark.parametrize("expression", listed(ANY_RANK + SPATIAL.lstrip()))
def test_lines_images_and_volumes(torch, expression):
    for shape in (2, 4, 5), (2, 4, 3, 5), (1, 4, 3, 5), (2, 4, 3, 2, 5):
        assert_alike(torch, expression.format(n=len(shape) - 2), shape, PAIRS)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "expression",
    [
        "F.pixel_shuffle(x, 2)",
        "F.pixel_unshuffle(x, 2)",
        "F.unfold(x, 1)",
        "F.dropout2d(x)",
        "F.scaled_dot_product_attention(*[x.contiguous().transpose(1, 2)] * 3)",
        "F.scaled_dot_product_attention(*[x.contiguous().permute(1, 2, 0, 3)] * 3)",
        "t.nn.MultiheadAttention(6, 2, batch_first=True)(x[0], y[0], y[0])",
        "t.nn.MultiheadAttention(6, 2)(x[0], y[0], y[0])",
        "(u := t.nn.utils.rnn).pad_packed_sequence(u.pack_sequence([x[0], y[0]]), True)",
        "(u := t.nn.utils.rnn).pad_packed_sequence(u.pack_sequence([x[0], y[0]], False), True)",
    ],
)
def test_ops_of_one_rank(torch, expression):
    assert_alike(torch, expression, (2, 4, 4, 6), PAIRS)


@pytest.mark.cpu_only
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("batched", ["x.permute(2, 0, 1)[None]", "x[None].permute(0, 3, 1, 2)"])
@pytest.mark.parametrize(
    "step", ["{}", "{} / 255", "{}.double().float()", "{}.exp()", "t.zeros_like({})", "{}.relu()"]
)
def test_axes_of_one_decide_whether_a_photo_has_its_channels_last(torch, channels, batched, step):
    expression = f"F.conv2d({step.format(batched)}, r(2, {channels}, 2, 2))"
    assert_alike(torch, expression, (4, 5, channels), [("row-major",) * 2])


def network(library, x, weight):
    F = library.nn.functional
    h = F.batch_norm(F.conv2d(x, weight, padding=1), None, None, training=True).relu_()
    h = F.interpolate(F.max_pool2d(h, 3, 2, 1), scale_factor=2).roll(1, 2)
    h = F.group_norm(F.pad(library.cat([h, x], 1), (1, 0, 0, 1), "reflect"), 7)
    h.reshape(-1).zero_()  # a copy, since the channels are last
    h.permute(0, 2, 3, 1).view(-1)[::3].mul_(2)
    return h.sort(1).values[:, [0, 2, 6]].sin()


def test_a_network_with_the_channels_last_has_pytorchs_values_and_gradients(torch):
    found = []
    for library in aakaar, torch:
        arrays = sample((2, 3, 4, 6)).astype("float32"), sample((4, 3, 3, 3)).astype("float32")
        leaves = [laid_out(library, a, "channels last").requires_grad_() for a in arrays]
        (y := network(library, *leaves)).sum().backward()
        found.append([y, *(leaf.grad for leaf in leaves)])
    for ours, theirs in zip(*found, strict=True):
        assert ours.stride() == theirs.stride()
        assert_close(ours, read(theirs), rtol=1e-4, atol=1e-4)


@pytest.mark.cpu_only
def test_channels_that_are_last_cost_a_network_no_kernel():
    def kernels(layout):
        x, weight = laid_out(aakaar, np.ones((2, 4, 8, 8), "float32"), layout), make(sample((4, 4)))
        for _ in range(2):
            x = aakaar.nn.functional.conv2d(x, weight[..., None, None], padding=1)
            x = aakaar.nn.functional.batch_norm(x, None, None, training=True).relu()
            x = aakaar.nn.functional.max_pool2d(x, 2)
        return len(aakaar.explain(x).kernels)

    assert kernels("channels last") <= kernels("row-major")


@pytest.mark.filterwarnings("ignore:.*create_graph")
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_gradient_is_laid_out_like_its_leaf(torch, layout, create_graph):
    found = []
    for library in aakaar, torch:
        leaf = laid_out(library, sample((2, 3, 4)), layout).requires_grad_()
        (inner := leaf * 2).retain_grad()
        for _ in range(2):
            (inner * inner).sum().backward(retain_graph=True, create_graph=create_graph)
        found.append((leaf.grad, inner.grad))
    for ours, theirs in zip(*found, strict=True):
        assert (ours.stride(), ours.requires_grad) == (theirs.stride(), theirs.requires_grad)
        assert_close(ours, read(theirs))


def test_a_gradient_follows_its_leaf_to_other_memory():
    leaf = make(sample((2, 3)), requires_grad=True)
    leaf.data = make(sample((3, 2))).t()
    leaf.sum().backward()
    assert leaf.grad.stride() == (1, 2)


def test_a_backward_pass_that_fails_gives_a_transposed_leaf_no_gradient():
    leaf = make(sample((3, 2))).t().requires_grad_()
    leaf[make([5], "int64")].sum().backward()
    with pytest.raises(IndexError, match="out of range"):
        read(leaf.grad)
    assert leaf.grad is None


def test_a_jitted_step_trains_a_transposed_parameter():
    weight = aakaar.nn.Parameter(make(np.ones((3, 2))).t())
    optimizer, x = aakaar.optim.SGD([weight], 0.5, momentum=0.5), make([[1, 2, 3], [4, 5, 6]])

    @aakaar.jit
    def step():
        optimizer.zero_grad()
        (weight * x).sum().backward()
        optimizer.step()

    for _ in range(4):
        step()
    assert weight.grad.stride() == (1, 2)
    assert_equal(weight, 1 - read(x) * 0.5 * (1 + 1.5 + 1.75 + 1.875))
