"""An allocation that cannot be met raises MemoryError, loses nothing, and the process goes on."""

import sys

import numpy as np
import pytest
from engine.harness import run_python

import aakaar
from aakaar import nn
from support.reference import make

pytestmark = pytest.mark.cpu_only

HUGE = 1 << 55


def test_tensors_that_were_to_run_with_an_impossible_one_are_still_right():
    x = make([1, 2])
    x += 1
    small, huge = x * 2, x[:1].expand(HUGE) + 1
    with pytest.raises(MemoryError, match="cannot allocate"):
        aakaar.realize(x, small, huge)
    assert (x.tolist(), small.tolist()) == ([2, 3], [4, 6])


def test_reading_an_impossible_view_raises():
    with pytest.raises(MemoryError):
        make([1]).expand(HUGE).to_numpy()


@pytest.mark.parametrize("wrap", [lambda f: f, aakaar.jit], ids=["", "jit"])
def test_a_step_that_runs_out_of_memory_is_not_taken_and_a_smaller_one_can_follow(wrap):
    w, total = make(np.zeros((2, 2)), requires_grad=True), make(0)
    w.copy_(make([[1, 2], [3, 4]]))  # pending, and not to be lost
    optimizer = aakaar.optim.SGD([w], lr=0.5, momentum=0.5)

    @wrap
    def step(rows):
        optimizer.zero_grad()
        loss = (aakaar.ones(rows, 2) @ w @ w.detach()).mean()
        total.add_(loss.detach())
        loss.backward()
        optimizer.step()

    with pytest.raises(MemoryError):
        step(HUGE)
    assert (w.tolist(), w.grad, dict(optimizer.state)) == ([[1, 2], [3, 4]], None, {})
    step(4)
    assert (w.tolist(), total.item()) == ([[0.25, 0.25], [2.25, 2.25]], 27)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_a_process_that_fills_its_memory_carries_on_after_letting_go():
    script = """
import resource, aakaar
fill = lambda n, value: aakaar.full((n << 20,), value).realize()
fill(1, 0.5), fill(2, 0.5)
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (200 << 20), resource.RLIM_INFINITY))
held = []
try:
    while len(held) < 100:
        held.append(fill(8, len(held) + 0.5))
except MemoryError:
    print(len(held), held[1][-1].item())
held.clear()
print(fill(30, 2.5)[-1].item())
"""
    # A thread that compiles would leave glibc an arena of address space to fall back on.
    output = run_python(script, AAKAAR_NUM_THREADS="1", MALLOC_ARENA_MAX="1").stdout
    count, kept, larger = output.split()
    assert (int(count) < 7, kept, larger) == (True, "1.5", "2.5")


@pytest.mark.parametrize("grown", [lambda x: x @ x.T, lambda x: nn.functional.pad(x, (0, 1 << 40))])
def test_a_result_beyond_any_address_is_a_memory_error(grown):
    with pytest.raises(MemoryError, match="cannot allocate"):
        grown(make([1.0]).expand(1 << 40, 1)).realize()
