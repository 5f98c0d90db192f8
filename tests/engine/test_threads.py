"""The number of threads is the user's choice, and changes no bit."""

import os

import pytest
from engine.harness import assert_same_bits, bits, given, run_python, threads

import aakaar
from aakaar.runtime.cpu import cores


def scattered():
    rows = given(3001, 67, dtype="int64").abs() % 5
    return given(5, 67).scatter_add(0, rows, given(3001, 67))


def written_copy():
    base = given(701, 301)
    copy = base.clone()
    copy[3] = 1
    return copy.realize() - base


# Each is large enough to be shared out.
PROGRAMS = {
    "map": lambda: given(701, 301).tanh(),
    "full_sum": lambda: given(300_007).sum(),
    "column_sum": lambda: given(701, 301).sum(0),
    "softmax": lambda: given(701, 301).softmax(1),
    "scan": lambda: given(701, 301).cumsum(0),
    "tall_matmul": lambda: given(301, 1030) @ given(1030, 37, seed=1),
    "wide_matmul": lambda: given(13, 1030) @ given(1030, 301, seed=1),
    "scatter_add": scattered,
    "copy": written_copy,
    "random": lambda: aakaar.randn(701, 301, seed=1),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_to_four_threads_give_the_same_bits(name):
    results = []
    for count in (1, 2, 3, 4):
        with threads(count):
            results.append(bits(PROGRAMS[name]()))
    for result in results[1:]:
        assert_same_bits(result, results[0])


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads in /proc")
def test_the_environment_sets_how_many_threads_a_large_kernel_starts():
    script = """
import os, threading, aakaar
others = set(os.listdir("/proc/self/task"))
# A thread that has compiled may stay listed for a moment after it is joined.
threading.setprofile(lambda *_: others.add(str(threading.get_native_id())))
for size in (100, 1_000_000):
    aakaar.ones(size).exp().realize()
    print(len(set(os.listdir("/proc/self/task")) - others))
print(aakaar.get_num_threads())
"""
    assert run_python(script, AAKAAR_NUM_THREADS="3").stdout.split() == ["0", "2", "3"]


@pytest.mark.parametrize("text", ["0", "-2", "many", "1.5"])
def test_a_bad_count_in_the_environment_is_refused(text, monkeypatch):
    monkeypatch.setenv("AAKAAR_NUM_THREADS", text)
    with pytest.raises(ValueError, match=f"AAKAAR_NUM_THREADS.*{text}"):
        cores.default_threads()


@pytest.mark.parametrize("count", [0, -1, 2.0, True])
def test_a_bad_count_is_refused_and_changes_nothing(count):
    with threads(3):
        with pytest.raises(ValueError, match="set_num_threads"):
            aakaar.set_num_threads(count)
        assert aakaar.get_num_threads() == 3
