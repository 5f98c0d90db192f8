"""Jobs of several ranks, on this machine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import programs
from engine.harness import TESTS

import aakaar
import emulator
from emulator.harness import require
from support.reference import read

pytestmark = pytest.mark.slow

MPIEXEC = shutil.which("mpiexec", path=os.path.dirname(sys.executable)) or shutil.which("mpiexec")


def launch(arguments, ranks=2, **variables):
    """Run a job to its end. One that hangs is stopped, and fails the test."""
    is_installed = MPIEXEC and aakaar.distributed.is_available()
    require(None if is_installed else 'needs MPI: pip install ".[mpi]"')
    path = os.pathsep.join([str(TESTS), str(Path(aakaar.__file__).parents[1])])
    command = [*([MPIEXEC, "-n", str(ranks)] if ranks else []), sys.executable, *arguments]
    environment = os.environ | {"PYTHONPATH": path, "AAKAAR_NUM_THREADS": ""} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as job:
        try:
            output, errors = job.communicate(timeout=180)
        finally:
            job.terminate()  # which the launcher passes on to its ranks
    return subprocess.CompletedProcess(command, job.returncode, output, errors)


def run(name, device="cpu", ranks=2, **variables):
    job = launch([programs.__file__, name, device], ranks, **variables)
    assert job.returncode == 0, job.stderr
    return [json.loads(line) for line in job.stdout.splitlines()]


def assert_trained_as_one_process(result, torch):
    batches = list(programs.batches(programs.BATCH, num_replicas=1, rank=0))
    for library in (aakaar, torch):
        model = programs.network(library, seed=0)
        given = [[library.tensor(read(x)) for x in batch] for batch in batches]
        losses = [loss.item() for loss in programs.train(library, model, given)]
        assert losses[-1] < losses[0] / 2
        np.testing.assert_allclose(result["losses"], losses, rtol=1e-5)
        for actual, expected in zip(result["weights"], model.parameters(), strict=True):
            np.testing.assert_allclose(actual, read(expected), atol=1e-5)


def test_two_ranks_agree_with_numpy_and_train_as_one_process(torch):
    assert_trained_as_one_process(*run("everything"), torch)


def test_three_ranks_train_as_one_process(torch):
    assert_trained_as_one_process(*run("training", ranks=3), torch)


def test_every_collective_goes_in_pieces_that_mpi_can_count(torch):
    assert_trained_as_one_process(*run("in_pieces"), torch)


def test_a_rank_that_is_only_late_is_waited_for():
    script = """if True:
        import os, time, aakaar
        time.sleep(3 * int(os.environ.get("PMI_RANK", 0)))
        aakaar.distributed.init_process_group()
        aakaar.distributed.barrier()
    """
    job = launch(["-c", script])
    assert (job.returncode, job.stderr) == (0, "")


@pytest.mark.gpu
def test_ranks_on_a_gpu_train_as_one_process(torch, pytestconfig):
    is_emulated = pytestconfig.getoption("emulate")
    variables = emulator.environment(pytestconfig.cache.mkdir("emulator")) if is_emulated else {}
    assert_trained_as_one_process(*run("training", "cuda", **variables), torch)


@pytest.mark.parametrize(("asked", "threads"), [("", 3), ("5", 5)])
def test_ranks_on_one_machine_share_its_cores(asked, threads):
    assert sorted(run("cores", AAKAAR_NUM_THREADS=asked)) == [[0, threads], [1, threads]]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("raises", "ValueError: a bad batch"),
        ("exits", "rank 0 calls barrier, but rank 1 has exited"),
        ("stalls", "TimeoutError: rank 0 calls barrier, and has waited 0.2 s"),
        ("raises_before_joining", "FileNotFoundError: no data"),
        ("exits_before_joining", "another rank has exited without calling it"),
        ("stalls_before_joining", "has waited 0.2 s for the others to call it"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job(name, message):
    job = launch([programs.__file__, name, "cpu"])
    assert job.returncode != 0
    assert message in job.stderr


@pytest.mark.parametrize("ranks", [None, 2])
def test_the_manuals_example_learns(ranks):
    page = (TESTS.parent / "docs/distributed.md").read_text()
    job = launch(["-c", re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]], ranks)
    assert job.returncode == 0, job.stderr
    assert float(job.stdout.removeprefix("loss ")) < 0.5


def test_a_process_that_another_launcher_left_alone_is_refused():
    script = "import aakaar; aakaar.distributed.init_process_group()"
    job = launch(["-c", script], None, WORLD_SIZE="4")
    assert "launch with mpiexec" in job.stderr
