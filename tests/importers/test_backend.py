"""The entry point, and its options."""

import importlib.metadata
import os
import subprocess
import sys

import pytest

from support.torch_backend import assert_as_eager, compile_fx, compiled, torch

nn = torch.nn

FIRST_USE = """
import torch

model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU())
x = torch.randn(3, 4)
result = torch.compile(model, backend="aakaar")(x)
torch.testing.assert_close(result, model(x))
result.sum().backward()

import aakaar

print(aakaar.stats().plans_built)
"""


@pytest.mark.slow
def test_it_is_found_by_name_and_needs_no_compiler(tmp_path):
    if "aakaar" not in importlib.metadata.entry_points(group="torch_dynamo_backends").names:
        assert not os.environ.get("CI")
        pytest.skip("needs the package to be installed")
    bare = {name: value for name, value in os.environ.items() if name not in ("CC", "CXX")}
    result = subprocess.run(
        [sys.executable, "-c", FIRST_USE],
        env=bare | {"PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.stdout == "2\n", result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freezing": True}, "no option 'freezing'; choose from freeze"),
        ({"freeze": "no"}, "must be True or False"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(Exception, match=message):
        compiled(torch.exp, **options)(torch.ones(2))


def test_inductors_modes_are_accepted():
    torch._dynamo.reset()
    run = torch.compile(torch.exp, backend=compile_fx, mode="reduce-overhead")
    assert run(torch.zeros(2)).eq(1).all()


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_types(dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.SiLU()).to(dtype)
    tolerances = {"rtol": 2**-6, "atol": 2**-6} if dtype is torch.bfloat16 else {}
    assert_as_eager(model, torch.randn(3, 8, dtype=dtype), **tolerances)


def test_autocast():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(4, 4, 3), nn.ReLU(), nn.Linear(6, 8), nn.Softmax(-1)).eval()
    with torch.autocast("cpu"), torch.no_grad():
        assert_as_eager(model, torch.randn(2, 4, 8))
