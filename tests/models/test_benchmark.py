"""benchmarks/models.py runs. Nothing here reads a time."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks/models.py"


@pytest.mark.slow
@pytest.mark.cpu_only
def test_both_libraries_pass_the_check_and_are_timed(torch, example):
    command = [sys.executable, SCRIPT, "digits_step", "--rounds", "1", "--seconds", "0"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    row = next(line for line in process.stdout.splitlines() if line.startswith("| digits_step"))
    plain, jitted, theirs = (cell.strip() for cell in row.split("|")[3:6])
    assert all(time.endswith("s") for time in (plain, jitted, theirs))
