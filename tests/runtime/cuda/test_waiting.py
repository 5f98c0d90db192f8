"""No thread holds the lock while it waits for a GPU."""

import numpy as np
import pytest

import aakaar
from aakaar import ir
from aakaar.compiler import compile
from aakaar.frontend.core.exposure import gpu_of
from aakaar.ir import build, ops
from aakaar.runtime import turns
from aakaar.runtime.cuda import staging

pytestmark = pytest.mark.gpu


def test_reads_checks_and_synchronize_let_go_of_the_lock(monkeypatch):
    table = aakaar.arange(staging.SMALL_BYTES, device="cuda").realize()
    rows = aakaar.tensor([1, 2], device="cuda")
    look_up = aakaar.jit(lambda: table[rows])
    checked = ir.Function.trace(
        lambda x: build.like(ops.CHECK, x, x < 5, attribute=0), [ir.TensorType(aakaar.int64, (2,))]
    )
    compiled = compile(checked, "cuda")
    ways = {
        "small read": lambda: (rows + 1).tolist(),
        "large read": table.cpu,
        "checked read": lambda: table[rows].tolist(),
        "replay": look_up,
        "compiled": lambda: compiled(np.array([1, 2])),
        "synchronize": aakaar.cuda.synchronize,
    }
    for way in [*ways.values()] * 3:
        way()
    held, driver = [], gpu_of(1).driver

    def watched(wait):
        return lambda *arguments: (held.append(turns.lock.is_mine), wait(*arguments))[1]

    for name in ("wait_for_stream", "wait_for_event"):
        monkeypatch.setattr(driver, name, watched(getattr(driver, name)))
    for name, way in ways.items():
        held.clear()
        way()
        assert held and not any(held), name
