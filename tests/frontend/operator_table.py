"""PyTorch's operators, each with expressions that run unchanged on it and on aakaar.

In an expression `t` is the library. `x`, `y`, `p` (in 0.1 to 0.9), `i`, `j` (integers, `j`
positive) and `m` (a mask) have the shape under test. `r(2, 3)` is a tensor of a fixed shape, and
`c([1, 2])` one of fixed values. Every floating input requires grad.
"""

import numpy as np

import aakaar
from aakaar.frontend.ops.patterns import one_hot
from aakaar.frontend.tensor_class import Extremes
from support import reference
from support.reference import dtype_of, read, sample


def each(names, *forms):
    return {name: [form.format(name) for form in forms] for name in names.split()}


ALONG = ("t.{}(x, -1)", "x.{}(0, keepdim=True)")
WHOLE_OR_ALONG = ("t.{}(x)", "x.{}(-1, keepdim=True)")

# The operators that have test files of their own, which run on every device.
BASIC = {
    **each("neg abs sign floor ceil trunc square reciprocal exp tanh erf sin cos", "t.{}(x)"),
    **each("sigmoid relu clone isnan isinf isfinite logical_not flatten squeeze t", "t.{}(x)"),
    **each("sqrt rsqrt log log1p", "t.{}(p)"),
    **each("add sub mul div remainder fmod maximum minimum eq ne lt le gt ge", "t.{}(x, y)"),
    **each("logical_and logical_or logical_xor isclose", "t.{}(x, y)"),
    **each("bitwise_and bitwise_or bitwise_xor floor_divide", "t.{}(i, j)"),
    **each("sum mean var std amax amin argmax argmin max min", "t.{}(x, -1)"),
    **each("cumsum softmax log_softmax var_mean unsqueeze", "t.{}(x, -1)"),
    **each("any all", "t.{}(m, -1)"),
    **each("cat stack", "t.{}([x, y], -1)"),
    "pow": ["t.pow(p, y)"],
    "bitwise_not": ["t.bitwise_not(i)"],
    "clamp": ["x.clamp(-1, 1)"],
    "masked_fill": ["x.masked_fill(m, 2)"],
    "matmul": ["x @ y.t()"],
    "mm": ["t.mm(x.t(), y)"],
    "bmm": ["t.bmm(x[None], y.t()[None])"],
    "flip": ["x.flip(-1)"],
    "reshape": ["x.reshape(-1)"],
    "transpose": ["x.transpose(0, -1)"],
    "expand": ["x.expand(2, *x.shape)"],
    "narrow": ["x.narrow(-1, 1, 2)"],
    "select": ["x.select(-1, -2)"],
    "gather": ["x.gather(-1, j % 2)"],
    "scatter_add": ["x.scatter_add(-1, j % 2, y)"],
    "index_select": ["x.index_select(-1, c([0, 0]))"],
}

# The first expression of each of these runs on every device.
DERIVED = {
    **each("exp2 expm1 erfc tan atan sinh cosh asinh deg2rad rad2deg frac signbit", "t.{}(x)"),
    **each("log2 log10 asin acos atanh erfinv", "t.{}(p)"),
    **each("atan2 hypot logaddexp copysign fmax fmin dist", "t.{}(x, y)"),
    **each("isposinf isneginf", "t.{}(i / 0)"),
    **each("addcmul addcdiv", "t.{}(x, y, p, value=-0.5)"),
    **each("bitwise_left_shift bitwise_right_shift", "t.{}(i, j * 9 - 10)"),
    "acosh": ["t.acosh(p + 1)"],
    "xlogy": ["t.xlogy(x * m, p)"],
    "logit": ["t.logit(p, 0.3)"],
    "lerp": ["t.lerp(x, y, p)", "x.lerp(y, 0.7)"],
    "round": ["x.round(decimals=1)"],
    "nan_to_num": ["t.nan_to_num(x + i / (j - 1), 1, 2)"],
    "heaviside": ["t.heaviside(i % 3 - 1, j)"],
    "isin": ["t.isin(j, c([1, 3]))"],
    "where": ["t.where(m)", "t.where(m, x, y)"],
    **each("prod nansum nanmean median", *WHOLE_OR_ALONG),
    **each("cumprod cummax cummin logcumsumexp", "t.{}(x, -1)", "t.{}(x * m, 0)"),
    "logsumexp": [form.format("logsumexp") for form in ALONG],
    "count_nonzero": ["t.count_nonzero(m, -1)"],
    "aminmax": ["t.aminmax(i, dim=-1)"],
    "std_mean": ["t.std_mean(x, -1)"],
    "diff": ["t.diff(x, 2)", "t.diff(m, dim=0, prepend=m)"],
    "norm": ["(x * m).norm(dim=-1)", "x.norm(1)", "(x * m).norm(3, 0, True)", "x.norm(t.inf, -1)"],
    "linalg.vector_norm": ["t.linalg.vector_norm(x, -1.5, -1)", "t.linalg.vector_norm(x * m, 0)"],
    "linalg.norm": ["t.linalg.norm(x)"],
    "sort": ["t.sort(x)", "t.sort(j, dim=0, descending=True, stable=True)"],
    "argsort": ["t.argsort(j, dim=-1, stable=True)"],
    "topk": ["t.topk(x, 2)", "x.topk(1, 0, largest=False)"],
    "kthvalue": ["t.kthvalue(x, 1)"],
    "searchsorted": ["t.searchsorted(j.cumsum(-1).contiguous(), j.contiguous() * 2, right=True)"],
    "bucketize": ["t.bucketize(j.contiguous(), c([1, 2, 2, 4]).contiguous())"],
    **each("dot outer", "t.{}(x.flatten(), y.flatten())"),
    "inner": ["t.inner(x, y)"],
    "mv": ["t.mv(x.t(), y[:, 0])"],
    "addmm": ["t.addmm(r(4), x.t(), y, beta=0.5, alpha=2)"],
    "addmv": ["t.addmv(r(4), x.t(), y[:, 0], beta=0)"],
    "baddbmm": ["t.baddbmm(r(4), x.t()[None], y[None], alpha=2)"],
    "tensordot": ["t.tensordot(x, y, ([-2], [0]))"],
    "einsum": ["t.einsum('ij,ik->kj', x, y)", "t.einsum('...,...', x, y)"],
    "split": ["t.split(x, 3, -1)", "x.split([1, 0, 3], -1)", "x.split(split_size=2)"],
    "chunk": ["x.chunk(3, -1)", "x.chunk(2)"],
    "tensor_split": ["x.tensor_split(3, -1)", "x.tensor_split([1, -1, 9], -1)"],
    "unbind": ["x.unbind(-1)"],
    "unflatten": ["x.unflatten(-1, (2, -1))"],
    **each("ravel atleast_1d atleast_2d trace", "t.{}(x)"),
    **each("movedim swapaxes", "t.{}(x[None], 0, -1)"),
    **each("diagonal diag diag_embed tril triu", "t.{}(x, 1)", "t.{}(x, -2)"),
    "broadcast_tensors": ["t.broadcast_tensors(x, r(2, 1, 1))"],
    "meshgrid": ["t.meshgrid(x.flatten(), r(2), r(), indexing='xy')"],
    **each("hstack vstack", "t.{}([x, y])"),
    "repeat": ["x.repeat(2, 1, 3)"],
    "tile": ["x.tile((2,))"],
    "repeat_interleave": ["x.repeat_interleave(j.flatten() - 1)", "x.repeat_interleave(2, -1)"],
    "roll": ["x.roll((1, -6), (0, -1))", "x.roll(5)"],
    "one_hot": ["one_hot(j, 6)", "one_hot(j)"],
    "nonzero": ["t.nonzero(m)"],
    "argwhere": ["t.argwhere(x)"],
    "masked_select": ["x.masked_select(m)"],
    "masked_scatter": ["x.masked_scatter(m, y)"],
    "unique": ["t.unique(j, return_inverse=True, return_counts=True)", "t.unique(x.detach())"],
    "bincount": ["t.bincount(j.flatten(), minlength=2)"],
    "index": ["x[m]", "x[..., c([True, False, True, True])]", "x[True]"],
    "index_put": ["x.index_put((m,), y[m])", "x.index_put((j % 3, j % 2), y, accumulate=True)"],
    "index_add": ["x.index_add(-1, c([1, 3, 1, 0]), y, alpha=2)", "x.index_add(0, c([0]), r())"],
    "index_copy": ["x.index_copy(-1, c([3, 0]), y[..., :2])"],
    "index_fill": ["x.index_fill(-1, c([0, 3, 0]), r())", "x.index_fill(0, c([-1]), 2)"],
    "take": ["t.take(x, -(j % 2))"],
    "take_along_dim": ["t.take_along_dim(x, j[:1] - 3, -1)"],
    **each("new_zeros new_ones", "x.{}(2, 3)"),
    "new_full": ["i.new_full((2,), 7)"],
    "new_tensor": ["x.new_tensor([1, 2])"],
}

OPERATORS = BASIC | DERIVED
SHAPES = {"matrix": (3, 4), "strided": (3, 4), "scalar": (), "empty": (0, 4)}


class Run:
    """An expression's results on one library, and then the gradients of its inputs."""

    def __init__(self, library, expression, layout="matrix", dtype="float32"):
        self.library, self.layout, self.dtype, self.leaves = library, layout, dtype, []
        self.device = reference.DEVICE if library is aakaar else "cpu"
        code, shape = compile(expression, expression, "eval"), SHAPES[layout]
        arrays = {
            "x": sample(shape, dtype, 1),
            "y": sample(shape, dtype, 2),
            "p": sample(shape, dtype, 3, 0.1, 0.9),
            "i": sample(shape, "int64", 4),
            "j": sample(shape, "int64", 5, 1, 5),
            "m": sample(shape, "bool", 2),
        }
        names = {name: self.given(arrays[name]) for name in code.co_names if name in arrays}
        names["r"] = lambda *shape: self.given(sample(shape, dtype, 10 + len(self.leaves)))
        names["c"] = lambda values: self.given(np.array(values))
        names["one_hot"] = one_hot if library is aakaar else library.nn.functional.one_hot
        result = eval(code, {"t": library, "inf": np.inf, "nan": np.nan, **names})
        is_several = isinstance(result, tuple | list | Extremes)
        self.results = list(result) if is_several else [result]

    def tensor(self, array):
        dtype = getattr(self.library, self.dtype) if array.dtype == np.float64 else None
        return self.library.tensor(array.copy(), dtype=dtype, device=self.device)

    def given(self, array):
        is_strided = self.layout == "strided" and array.ndim
        leaf = self.tensor(np.repeat(array, 2, -1).T if is_strided else array)
        if leaf.is_floating_point():
            self.leaves.append(leaf.requires_grad_())
        return leaf.permute(*range(array.ndim)[::-1])[..., 1::2] if is_strided else leaf

    def with_gradients(self):
        terms = [
            (result * self.tensor(sample(tuple(result.shape), "bfloat16", 20 + n, 0.5, 2))).sum()
            for n, result in enumerate(self.results)
            if result.requires_grad
        ]
        if terms:
            sum(terms[1:], terms[0]).backward()
        grads = [self.library.zeros_like(x) if x.grad is None else x.grad for x in self.leaves]
        return self.results + grads


def assert_agrees(torch, expression, layout="matrix", dtype="float32", rtol=2e-5, gradients=True):
    theirs, ours = (Run(library, expression, layout, dtype) for library in (torch, aakaar))
    expected, actual = (
        run.with_gradients() if gradients else run.results for run in (theirs, ours)
    )
    aakaar.realize(*actual)
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        where = f"{expression}, {layout}, output {number}"
        assert dtype_of(got) == dtype_of(wanted), where
        assert got.device == reference.DEVICE, where
        compare = {"rtol": rtol, "atol": rtol / 10} if got.is_floating_point() else {"rtol": 0}
        np.testing.assert_allclose(read(got), read(wanted), **compare, strict=True, err_msg=where)
