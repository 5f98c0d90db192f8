"""Every operator works under vmap, jvp and a second derivative, as PyTorch's autograd says.

These run on the interpreter, in float64. The other files of this folder run generated code.
"""

import numpy as np
import pytest
from frontend.operator_table import OPERATORS, each

import aakaar
from aakaar.frontend.tensor_class import Extremes
from support.reference import read, sample

pytestmark = pytest.mark.cpu_only

SHAPE, BATCH = (3, 4), 2
RANGES = {"x": ("float64",), "y": ("float64",), "p": ("float64", 0.1, 0.9)}
RANGES |= {"i": ("int64",), "j": ("int64", 1, 5), "m": ("bool",)}

IMAGE, FILTERS = "r(2, 4, 5, 5)", "r(6, 2, 2, 2)"
HEADS = "r(2, 4, 3, 2), r(2, 4, 5, 2), r(2, 4, 5, 3)"
SPLIT = ", ".join(["r(1, 3, 2, 4).transpose(1, 2)"] * 3)
LAYERS = {
    **each("silu gelu softplus leaky_relu elu hardtanh", "F.{}(x)"),
    "linear": ["F.linear(x, y, r(3))", "F.linear(r(4), y)", "x @ r(4)", "r(2, 2, 3) @ x"],
    "conv": [
        f"F.conv2d({IMAGE}, {FILTERS}, r(6), stride=2, padding=1, groups=2)",
        f"F.conv2d({IMAGE}, r(4, 1, 2, 2), dilation=2, groups=4)",
        f"F.conv_transpose2d({IMAGE}, r(4, 3, 2, 2), r(6), stride=2, groups=2)",
        "F.conv1d(x, r(2, 3, 3), padding='same')",
    ],
    "pool": [f"F.max_pool2d({IMAGE}, 3, 2, 1)", f"F.avg_pool2d({IMAGE}, 2)"],
    "attention": [
        f"F.scaled_dot_product_attention({HEADS}, r(3, 5))",
        f"F.scaled_dot_product_attention({SPLIT}, is_causal=True)",
        "F.scaled_dot_product_attention(x, r(4, 4), r(4, 2), m & c([[True], [False], [True]]))",
        "F.scaled_dot_product_attention(r(4, 3, 2), r(2, 5, 2), r(2, 5, 2), enable_gqa=True)",
    ],
    "norms": [
        "F.layer_norm(x, (4,), r(4), r(4))",
        "F.rms_norm(x, (4,), r(4))",
        f"F.group_norm({IMAGE}, 2, r(4), r(4))",
        "F.batch_norm(x, None, None, r(4), r(4), True)",
    ],
    "losses": ["F.cross_entropy(x, j[:, 0] - 1)", "F.binary_cross_entropy_with_logits(x, p)"],
    "probabilities": ["F.binary_cross_entropy(p, y.sigmoid())", "F.kl_div(x, p, reduction='sum')"],
    "embedding": ["F.embedding(j, r(5, 2))", "x[j[0, 0] % 3]", "x[j % 3, j % 2]"],
    "pad": ["F.pad(x, (1, -1), value=2)", "F.pad(x, (2, 1), mode='reflect')"],
    "zero_factors": [
        f"({factors}).{call}"
        for factors in (
            "x[:, :2] * m[:, :2]",
            "x * m",
            "(x * m).t()",
            "t.cat([p + 0.5] * 4 + [x * m], 1)",
        )
        for call in ("prod(1)", "cumprod(1)")
    ],
    "writes": ["x.clone().t()[::2].mul_(y.t()[1::2])", "x.scatter(0, j[:1] % 3, y[:1])"],
}
TABLE = OPERATORS | LAYERS
TABLE["index_add"] = OPERATORS["index_add"][:1]  # the other is for a tensor with no dimensions
TABLE["norm"] = [x.replace("(x * m)", "x") for x in OPERATORS["norm"]]  # at 0, PyTorch gives NaN
TABLE["logcumsumexp"] = [  # PyTorch's own second derivative is NaN
    "x.logcumsumexp(1) if t.__name__ == 'aakaar' else x.exp().cumsum(1).log()"
]
# Their shapes depend on the values of the inputs.
RAGGED = {
    *("t.where(m)", "t.nonzero(m)", "t.argwhere(x)", "x.masked_select(m)", "x[m]", "one_hot(j)"),
    *("x.repeat_interleave(j.flatten() - 1)", "x.index_put((m,), y[m])"),
    *TABLE["masked_scatter"],
    *TABLE["unique"],
    *TABLE["bincount"],
}


class Expression:
    """An expression as a function of its inputs, with arrays for each of a batch of examples."""

    def __init__(self, torch, text):
        self.code = compile(text, text, "eval")
        self.names = [name for name in self.code.co_names if name in RANGES]
        self.arrays = [
            sample((BATCH, *SHAPE), RANGES[name][0], ord(name), *RANGES[name][1:])
            for name in self.names
        ]

        def fixed(*shape):
            self.arrays.append(sample((BATCH, *shape), "float64", len(self.arrays)))
            return torch.tensor(self.arrays[-1][0])

        self._run(torch, [torch.tensor(x[0]) for x in self.arrays], fixed)
        self.floating = [n for n, x in enumerate(self.arrays) if x.dtype == np.float64]

    def _run(self, t, inputs, fixed):
        names = {"t": t, "F": t.nn.functional, "one_hot": t.nn.functional.one_hot, "r": fixed}
        names |= {"c": t.tensor, **dict(zip(self.names, inputs, strict=False))}
        result = eval(self.code, names)
        return tuple(result) if isinstance(result, tuple | list | Extremes) else (result,)

    def __call__(self, t, *inputs):
        fixed = iter(inputs[len(self.names) :])
        return self._run(t, inputs, lambda *shape: next(fixed))

    def inputs(self, t, batched=()):
        arrays = [x if n in batched else x[0] for n, x in enumerate(self.arrays)]
        return [t.tensor(x, requires_grad=n in self.floating) for n, x in enumerate(arrays)]


def weights(t, like, seed):
    return t.tensor(sample(tuple(like.shape), "float64", seed, 0.5, 2))


def gradients(t, results, inputs):
    """Those of a function of the results that is not linear, and so has a second derivative."""
    inputs = [x for x in inputs if x.requires_grad]
    tracked = [(n, x.clamp(-1e3, 1e3)) for n, x in enumerate(results) if x.requires_grad]
    terms = [(x * weights(t, x, n)).sin().sum() for n, x in tracked]
    if not terms:
        return [t.zeros_like(x) for x in inputs]
    return list(t.autograd.grad(terms, inputs, create_graph=True, materialize_grads=True))


def assert_all_close(actual, expected, where):
    aakaar.realize(*actual)
    for n, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_allclose(
            read(got), read(wanted), rtol=1e-8, atol=1e-9, strict=True, err_msg=f"{where}: {n}"
        )


@pytest.fixture(autouse=True)
def _on_the_interpreter(interpreted):
    with interpreted():
        yield


@pytest.mark.parametrize("name", TABLE)
def test_vmap_and_its_gradient_equal_a_loop(torch, name):
    for text in TABLE[name]:
        f = Expression(torch, text)
        everything = tuple(range(len(f.arrays)))
        for batched in {everything, everything[:1], everything[1:], everything[2:]} - {()}:
            ours, theirs = f.inputs(aakaar, batched), f.inputs(torch, batched)
            dims = tuple(0 if n in batched else None for n in everything)
            mapped = aakaar.vmap(lambda *inputs, f=f: f(aakaar, *inputs), dims)
            if text in RAGGED:
                if batched == everything:
                    with pytest.raises(RuntimeError, match="vmap: cannot read"):
                        mapped(*ours)
                continue
            rows = [
                f(torch, *(x[row] if n in batched else x for n, x in enumerate(theirs)))
                for row in range(BATCH)
            ]
            actual, expected = list(mapped(*ours)), list(map(torch.stack, zip(*rows, strict=True)))
            actual += gradients(aakaar, actual, ours)
            expected += gradients(torch, expected, theirs)
            assert_all_close(actual, expected, f"{text} over {batched}")


def first_and_second(t, f):
    inputs = f.inputs(t)
    first = gradients(t, f(t, *inputs), inputs)
    return first + gradients(t, first, inputs)


@pytest.mark.parametrize("name", TABLE)
def test_second_derivatives_and_tangents(torch, name):
    for text in TABLE[name]:
        f = Expression(torch, text)
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            expected = first_and_second(torch, f) + tangents(torch, f)
        assert_all_close(first_and_second(aakaar, f) + tangents(aakaar, f), expected, text)


def tangents(t, f):
    inputs = [x.detach() for x in f.inputs(t)]

    def floating(*primals):
        given = dict(zip(f.floating, primals, strict=True))
        results = f(t, *(given.get(n, x) for n, x in enumerate(inputs)))
        return (*(x for x in results if x.is_floating_point()), primals[0].sum())

    primals = tuple(inputs[n] for n in f.floating)
    if not primals:
        return []
    jvp = aakaar.jvp if t is aakaar else t.autograd.functional.jvp
    return list(jvp(floating, primals, tuple(weights(t, x, n) for n, x in enumerate(primals)))[1])
