"""Run PyTorch programs through the back end, and compare them with eager.

Importing it skips the test file where there is no PyTorch, except in CI.
"""

import contextlib
import copy
import os
from unittest import mock

import pytest

if not os.environ.get("CI"):
    pytest.importorskip("torch", reason="needs PyTorch: pip install torch==2.13.0")

import torch
from torch.utils import _pytree as pytree

from aakaar.importers.backend import compile_fx
from aakaar.importers.segments.segment import Segment


def compiled(function, dynamic=False, **options):
    """Dynamo forgets earlier tests first, so that none meets its limit on recompiles."""
    torch._dynamo.reset()
    return torch.compile(function, backend=compile_fx, dynamic=dynamic, options=options)


@contextlib.contextmanager
def watching():
    """Gives the names of the ops that compute in PyTorch during the block, views aside."""
    names, segments = [], []
    usual = Segment.run_in_pytorch

    def noted(self, *arguments):
        segments.append("a whole segment")
        return usual(self, *arguments)

    with (
        mock.patch.object(Segment, "run_in_pytorch", noted),
        torch.autograd.profiler.profile() as profile,
    ):
        yield names
    found = {x.name[6:] for x in profile.function_events if x.name.startswith("aten::")}
    names += [*segments, *sorted(name for name in found if _computes(name))]


def _computes(name):
    overloads = getattr(torch.ops.aten, name).op_overloads()
    return not (
        name.startswith(("empty", "set_", "_unsafe_view")) or any(x.is_view for x in overloads)
    )


def assert_same(found, wanted, **tolerances):
    """Values, dtypes and strides."""
    torch.testing.assert_close(found, wanted, equal_nan=True, **tolerances)
    for x, y in zip(*map(pytree.tree_leaves, (found, wanted)), strict=True):
        if isinstance(x, torch.Tensor) and x.numel():
            moving = [axis for axis, extent in enumerate(x.shape) if extent > 1]
            assert [x.stride(n) for n in moving] == [y.stride(n) for n in moving]


def assert_as_eager(function, *inputs, dynamic=False, options=None, **tolerances):
    """The results, the inputs afterwards, and the gradients of inputs and parameters."""
    outcomes = []
    for is_compiled in (False, True):
        model, given = copy.deepcopy((function, inputs))
        torch.manual_seed(0)
        results = (compiled(model, dynamic, **options or {}) if is_compiled else model)(*given)
        state = [*model.parameters(), *model.buffers()] if hasattr(model, "buffers") else []
        leaves = [x for x in (*given, *state) if getattr(x, "requires_grad", False)]
        roots = [x for x in pytree.tree_leaves(results) if getattr(x, "requires_grad", False)]
        torch.manual_seed(1)
        seeds = [torch.randn(x.shape).to(x.dtype) for x in roots]
        gradients = torch.autograd.grad(roots, leaves, seeds, allow_unused=True) if roots else ()
        outcomes.append((results, given, state, gradients))
    wanted, found = outcomes
    assert_same(found[:3], wanted[:3], **tolerances)
    torch.testing.assert_close(found[3], wanted[3], equal_nan=True, **tolerances)
