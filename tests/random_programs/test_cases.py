"""The first seeds of the long run, and the parts that it adds to the generator."""

import random
import subprocess
import sys

import pytest
from engine.harness import TESTS

from aakaar.codegen.cpu.target import NAMED
from random_programs.cases import FAMILIES, WAYS, Case
from random_programs.catalog import DRAWS, OPS
from random_programs.generate import generate
from random_programs.seeds import CASE_SEEDS, SHORT_RUN, holds
from random_programs.trial import Trial

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("case", [*map(Case.of, CASE_SEEDS)], ids=str)
def test_a_case_matches_pytorch(case, torch):
    holds(lambda program: case.check(program, torch), case.program(torch))


@pytest.mark.parametrize("seed", CASE_SEEDS[::3])
def test_a_layer_stays_within_its_memory(seed, torch):
    case = Case.of(seed)._replace(family="layers", way=list(NAMED)[seed % len(NAMED)])
    holds(lambda program: case.check(program, torch), case.program(torch))


@pytest.mark.parametrize("seed", CASE_SEEDS[::4])
def test_shared_arrays_and_copies_match_pytorch(seed, torch):
    """Under `jit`, every other program leaves them out, and so is replayed on shared inputs."""
    way, is_plain = ("plain", "jit")[seed // 4 % 2], seed // 4 % 4 == 3
    case = Case.of(seed)._replace(family="sharing", way=way, varying=False)
    holds(lambda program: case.check(program, torch), generate(seed, shares=not is_plain))


def test_the_short_run_has_every_family_way_and_count_of_threads():
    _, families, _, ways, threads = map(set, zip(*map(Case.of, range(SHORT_RUN)), strict=True))
    assert (families, ways, threads) == (set(FAMILIES), set(WAYS), {1, 2, 3, 4})


def test_pytorch_takes_every_template(torch):
    """One that it never took would be dropped from every program, silently."""
    trial = Trial(torch, random.Random(0), [(5, 4)])

    trial.special_share = 1e-9  # so that a result may be NaN

    def is_taken(template):
        trial.results.clear()
        trial.statements.clear()
        return trial.add_op(template)

    assert [each.text for each in OPS + DRAWS if not any(map(is_taken, [each] * 100))] == []


def test_the_long_run_resumes(tmp_path, torch):
    (tmp_path / "log.txt").write_text("7 passed earlier 1.00\n8 unfinished earlier 0.00\n")
    command = [sys.executable, TESTS / "random_programs", "7:9", tmp_path, "--way=plain"]
    assert subprocess.check_output(command, text=True).startswith("2 passed;")
    assert {line[0] for line in (tmp_path / "log.txt").read_text().splitlines()[2:]} == {"8"}
