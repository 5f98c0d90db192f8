"""A bad call raises at once, with PyTorch's exception type, and says what was wrong."""

import os
import subprocess
import sys

import numpy as np
import pytest

import aakaar
from support.reference import assert_equal, create, make


def ones(*shape, dtype="float32"):
    return make(np.ones(shape), dtype)


def index(*shape):
    return make(np.zeros(shape), "int64")


# A call, its exception, and what the message must contain. No result is ever read.
BAD_SHAPES = {
    "add": (lambda: ones(2, 3) + ones(4), RuntimeError, ["add", "(2, 3)", "(4,)"]),
    "where": (lambda: aakaar.where(ones(2) > 0, ones(3), ones(3)), RuntimeError, ["where", "(3,)"]),
    "matmul": (lambda: ones(2, 3) @ ones(4, 5), RuntimeError, ["matmul", "(2, 3)", "(4, 5)"]),
    "matmul_batch": (lambda: ones(2, 3, 4) @ ones(5, 4, 3), RuntimeError, ["matmul"]),
    "matmul_scalar": (lambda: ones() @ ones(3), RuntimeError, ["matmul"]),
    "mm": (lambda: ones(2, 2, 2).mm(ones(2, 2)), RuntimeError, ["mm"]),
    "bmm": (lambda: ones(2, 2).bmm(ones(2, 2)), RuntimeError, ["bmm"]),
    "reshape": (lambda: ones(2, 3).reshape(4, 2), RuntimeError, ["reshape", "(4, 2)"]),
    "reshape_two_unknowns": (lambda: ones(6).reshape(-1, -1), RuntimeError, ["reshape"]),
    "view": (lambda: ones(2, 3).t().view(6), RuntimeError, ["view", "reshape"]),
    "expand": (lambda: ones(2, 3).expand(4, 3), RuntimeError, ["expand", "(2, 3)"]),
    "permute": (lambda: ones(2, 3).permute(0, 0), RuntimeError, ["permute"]),
    "narrow": (lambda: ones(4).narrow(0, 3, 2), RuntimeError, ["narrow"]),
    "t": (lambda: ones(2, 2, 2).t(), RuntimeError, []),
    "cat": (lambda: aakaar.cat([ones(2, 3), ones(2, 4)]), RuntimeError, ["cat", "(2, 4)"]),
    "cat_nothing": (lambda: aakaar.cat([]), (RuntimeError, ValueError), ["cat"]),
    "stack": (lambda: aakaar.stack([ones(2), ones(3)]), RuntimeError, ["stack", "(3,)"]),
    "add_grows": (lambda: ones(3).add_(ones(2, 3)), RuntimeError, ["(2, 3)"]),
    "copy_": (lambda: ones(3).copy_(ones(4)), RuntimeError, ["copy_", "(4,)"]),
    "write_to_expanded": (lambda: ones(1).expand(3).add_(ones(3)), RuntimeError, []),
    "gather_rank": (lambda: ones(2, 3).gather(0, index(2)), RuntimeError, ["gather"]),
    "gather_wide": (lambda: ones(2, 3).gather(0, index(2, 4)), RuntimeError, ["gather"]),
    "scatter_source": (
        lambda: ones(4).scatter_add(0, index(3), ones(2)),
        RuntimeError,
        ["scatter_add"],
    ),
    "item": (lambda: ones(2).item(), RuntimeError, ["item"]),
    "bool": (lambda: bool(ones(2)), RuntimeError, []),
    "len": (lambda: len(ones()), TypeError, []),
    "negative_size": (lambda: create(aakaar.zeros, -2), RuntimeError, ["-2"]),
    "ragged_list": (lambda: create(aakaar.tensor, [[1, 2], [3]]), ValueError, []),
}
BAD_DIMS = {
    "sum": (lambda: ones(2, 3).sum(2), IndexError, ["sum", "2"]),
    "sum_twice": (lambda: ones(2, 3).sum((1, -1)), RuntimeError, ["sum"]),
    "softmax": (lambda: ones(2, 3).softmax(-3), IndexError, ["softmax", "-3"]),
    "transpose": (lambda: ones(2, 3).transpose(0, 5), IndexError, ["transpose", "5"]),
    "unsqueeze": (lambda: ones(2).unsqueeze(2), IndexError, ["unsqueeze"]),
    "amax_of_nothing": (lambda: ones(0, 2).amax(0), (IndexError, RuntimeError), ["amax"]),
    "argmin_of_nothing": (lambda: ones(0).argmin(), (IndexError, RuntimeError), ["argmin"]),
    "position": (lambda: ones(2, 3)[0, 7], IndexError, ["7", "3"]),
    "negative_position": (lambda: ones(2, 3)[-3], IndexError, ["-3"]),
    "too_many_indices": (lambda: ones(2)[0, 0], IndexError, []),
    "mask_shape": (lambda: ones(2).__setitem__(ones(3) > 0, 0), IndexError, []),
    "zero_step": (lambda: ones(2)[::0], ValueError, ["step"]),
    "arange_step": (lambda: create(aakaar.arange, 0, 5, 0), RuntimeError, ["step"]),
}
BAD_DTYPES = {
    "matmul": (
        lambda: ones(2, 2) @ ones(2, 2, dtype="float64"),
        RuntimeError,
        ["matmul", "float64"],
    ),
    "mean": (lambda: index(2).mean(), RuntimeError, ["mean", "int64"]),
    "softmax": (lambda: index(2).softmax(0), RuntimeError, ["softmax", "int64"]),
    "softmax_as_a_number": (lambda: ones(2).softmax(0, 3), TypeError, ["softmax", "dtype"]),
    "mean_as_a_device": (lambda: ones(2).mean(dtype="cpu"), TypeError, ["mean", "dtype"]),
    "norm_as_a_device": (lambda: ones(2).norm(dtype="cpu"), TypeError, ["dtype"]),
    "nanmean_as_a_device": (lambda: ones(2).nanmean(dtype="cpu"), TypeError, ["dtype"]),
    "bitwise": (lambda: ones(2) & ones(2), (RuntimeError, TypeError), ["float32"]),
    "bool_sub": (lambda: (ones(2) > 0) - (ones(2) > 0), RuntimeError, ["bool"]),
    "bool_neg": (lambda: -(ones(2) > 0), RuntimeError, ["bool"]),
    "float_into_integer": (lambda: index(2).add_(0.5), RuntimeError, ["int64"]),
    "div_into_integer": (lambda: index(2).div_(2), RuntimeError, ["int64"]),
    "negative_integer_power": (lambda: index(2) ** -1, RuntimeError, ["negative"]),
    "float_index": (lambda: ones(2)[ones(1)], IndexError, ["float32"]),
    "float_gather": (lambda: ones(2).gather(0, ones(1)), RuntimeError, ["gather"]),
    "float_condition": (lambda: aakaar.where(ones(2), 1, 0), RuntimeError, ["where", "bool"]),
    "integer_gradient": (lambda: make([1], "int64", requires_grad=True), RuntimeError, ["grad"]),
    "string_operand": (lambda: ones(2) + "1", TypeError, ["str"]),
}
REFUSALS = (TypeError, ValueError, RuntimeError)
BAD_ARGUMENTS = {
    "rounding_mode": (lambda: ones(2).div(2, rounding_mode="up"), REFUSALS, ["rounding_mode"]),
    "no_bounds": (lambda: ones(2).clamp(), REFUSALS, ["clamp"]),
    "device": (lambda: aakaar.zeros(2, device="abacus"), REFUSALS, ["abacus"]),
    "layout": (lambda: create(aakaar.zeros, 2, layout="sparse"), REFUSALS, ["layout"]),
    "memory_format": (lambda: ones(2).clone(memory_format="last"), REFUSALS, ["memory_format"]),
}
TABLES = {"shape": BAD_SHAPES, "dim": BAD_DIMS, "dtype": BAD_DTYPES, "argument": BAD_ARGUMENTS}
CASES = {f"{kind}-{name}": case for kind, table in TABLES.items() for name, case in table.items()}


@pytest.mark.parametrize("name", CASES)
def test_a_bad_call_raises_before_anything_is_read(name):
    call, error, fragments = CASES[name]
    with pytest.raises(error) as caught:
        call()
    for fragment in fragments:
        assert fragment in str(caught.value)


def test_a_refused_write_changes_nothing():
    x = make([1, 2, 3])
    with pytest.raises(RuntimeError):
        x[1:] = ones(5)
    assert_equal(x, [1, 2, 3])


WITHOUT_A_GPU = """
import aakaar, pytest
x = aakaar.ones(2)
moves = (lambda: aakaar.zeros(2, device="cuda"), lambda: aakaar.tensor([1], device="cuda:0"))
for move in (*moves, lambda: x.to("cuda"), x.cuda, x.gpu):
    with pytest.raises(RuntimeError, match=r"CUDA.*(driver|install|GPU)"):
        move()
assert not aakaar.cuda.is_available()
"""


@pytest.mark.cpu_only
def test_cuda_without_a_gpu_says_what_is_missing():
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", WITHOUT_A_GPU], env=hidden, check=True)
