"""The habits give both libraries the same work, and their check can fail."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent.parent / "benchmarks"))

import habits

sys.path.pop(0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tree_network", "q_learning", "ragged_cat"])
def test_both_libraries_agree_and_other_results_do_not(name, torch):
    ours, theirs = (habits.run(name, x, 0.1, False, steps=2) for x in ("aakaar", "torch"))
    assert habits.agree(ours, theirs)
    assert not habits.agree(ours._replace(results=[x * 1.01 for x in ours.results]), theirs)


def test_the_steady_time_is_the_mean_of_the_later_half():
    run = habits.Run([5, 3, 1, 2], [], 0)
    assert (run.start, run.steady) == (8, 1.5)
