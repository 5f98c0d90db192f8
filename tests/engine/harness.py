"""Count what the engine does, start it cold, and run it in a process of its own."""

import gc
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import aakaar
from aakaar.engine import plans
from support.reference import make, read, sample

TESTS = Path(__file__).parents[1]


def given(*shape, seed=0, dtype="float32"):
    """A tensor of repeatable values with no work pending."""
    return make(sample(shape, dtype, seed), dtype).realize()


@contextmanager
def counted():
    """Yields an object that, after the block, holds the growth of each counter of `stats`."""
    growth, before = SimpleNamespace(), aakaar.stats()
    yield growth
    for name, value in aakaar.stats()._asdict().items():
        setattr(growth, name, value - getattr(before, name))


def start_cold():
    """Forget every plan, and what other tests left pending. Compiled kernels stay."""
    gc.collect()
    plans.forget_plans()


@contextmanager
def threads(count):
    before = aakaar.get_num_threads()
    aakaar.set_num_threads(count)
    try:
        yield
    finally:
        aakaar.set_num_threads(before)


def bits(tensor):
    values = read(tensor)
    return values.view(f"u{values.itemsize}")


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def run_python(script, **environment):
    """Run `script`, which may import the tests' modules, and return the finished process."""
    path = os.pathsep.join([str(TESTS), str(Path(aakaar.__file__).parents[1])])
    process = subprocess.run(
        [sys.executable, "-c", script],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return process
