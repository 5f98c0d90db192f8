"""A training loop settles: nothing more is compiled, planned or held."""

import re

import pytest
from engine.harness import counted, run_python, start_cold
from engine.training import OPTIMIZERS, Training

import aakaar
from aakaar.runtime.cpu.runner import runner
from aakaar.runtime.cpu.team import Team


@pytest.mark.parametrize("reads", [("before",), ("after",), ("before", "after")], ids="_".join)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_from_the_third_step_a_loop_builds_nothing_and_memory_is_flat(optimizer, reads):
    start_cold()
    training = Training(optimizer)
    losses = [training.step(reads) for _ in range(2)]
    held = set()
    with counted() as work:
        for _ in range(20):
            losses.append(training.step(reads))
            held.add(aakaar.stats().bytes_in_use)
    assert (work.kernels_compiled, work.plans_built) == (0, 0)
    assert len(held) == 1
    assert all(values[0] == values[-1] for values in losses)
    assert losses[-1][0] < 0.8 * losses[0][0]


@pytest.mark.parametrize("reads", [("before",), ("after",)], ids="_".join)
def test_no_matmul_runs_twice(reads, monkeypatch, capsys):
    training = Training()
    training.step(reads)
    start_cold()
    monkeypatch.setenv("AAKAAR_DEBUG", "1")
    training.step(reads)
    # Two layers forward, two weights' gradients, and the gradient of the hidden layer.
    assert len(re.findall(r"launch contract", capsys.readouterr().err)) == 5


def test_a_whole_step_is_one_native_call(monkeypatch):
    training = Training()
    training.step()
    pool, calls = runner(Team(aakaar.get_num_threads())), []
    call = pool.call
    monkeypatch.setattr(pool, "call", lambda *tables: calls.append(tables) or call(*tables))
    with counted() as work:
        training.step()
    assert work.kernels_run > 5
    assert len(calls) == 1


@pytest.mark.slow
def test_a_second_process_compiles_nothing(tmp_path):
    script = """
import aakaar
from engine.training import Training
training = Training()
losses = [training.step() for _ in range(3)]
print(aakaar.stats().kernels_compiled, losses)
"""
    first, second = (
        run_python(script, AAKAAR_CACHE_DIR=str(tmp_path), PYTHONHASHSEED=seed).stdout.split(" ", 1)
        for seed in "12"
    )
    assert int(first[0]) > 0
    assert second == ["0", first[1]]
