"""`profile` accounts for every launch and every build, and changes no result."""

import json
import threading
import time

import numpy as np
import pytest
from engine.harness import counted, given, start_cold, threads
from replay.twin_runs import Runs

import aakaar
from aakaar.engine import builds
from aakaar.inspection import ceilings, profiling
from aakaar.inspection.tables import duration
from aakaar.runtime import timeline
from support.reference import assert_close, make, read, softmax


@pytest.fixture(autouse=True)
def _no_history(monkeypatch):
    start_cold()
    builds._recent.clear()
    monkeypatch.setattr(ceilings, "MAIN_MEMORY_BYTES", 8 << 20)
    monkeypatch.setattr(ceilings, "TRIALS", 1)


def program(x, w):
    return (x.softmax(1) @ w + 1).realize()


@pytest.mark.each_device
def test_every_launch_is_counted_and_the_result_is_right():
    x, w = given(64, 32), given(32, 16, seed=1)
    with counted() as work, aakaar.profile() as profile:
        results = [program(x, w) for _ in range(profiling.UNREAD_RUNS + 3)]
    assert_close(results[-1], softmax(read(x)) @ read(w) + 1, rtol=1e-5)
    by_name = {kernel.name: kernel for kernel in profile.kernels}
    assert by_name["contract1"].flops == len(results) * (2 * 64 * 32 * 16 + 64 * 16)
    assert by_name["rows0"].bytes_moved == len(results) * 2 * 64 * 32 * 4
    assert by_name["rows0"].shape == "64x32"
    assert sum(kernel.calls for kernel in profile.kernels) == work.kernels_run
    assert all(kernel.seconds > 0 for kernel in profile.kernels)
    assert profile.kernel_seconds < profile.seconds


@pytest.mark.parametrize("count", [1, 3])
def test_pieces_and_the_serial_share_are_shown(count):
    large, small = given(512, 512), given(40, 50)
    with threads(count), aakaar.profile() as profile:
        large.exp().realize(), small.exp().realize()
    by_size = sorted(profile.kernels, key=lambda kernel: kernel.bytes_moved)
    assert by_size[0].pieces == 1
    assert by_size[1].pieces >= 3 if count == 3 else by_size[1].pieces == 1
    serial = by_size[0].seconds if count == 3 else profile.kernel_seconds
    assert profile.serial_seconds == pytest.approx(serial)
    assert f"serial: {serial / profile.kernel_seconds:.1%}" in profile.table()


@pytest.mark.each_device
def test_times_are_on_the_hosts_clock():
    x, w, heard = given(64, 32), given(32, 16, seed=1), []
    program(x, w)
    timeline.listeners.append(heard.append)
    try:
        before = time.perf_counter()
        read(program(x, w))
        after = time.perf_counter()
    finally:
        timeline.listeners.clear()
    [run] = heard
    first, between, last = run.times()
    assert before < first < between < last
    assert last - first < after - before


def test_nothing_is_recorded_outside_the_block_even_after_an_error():
    x = given(8)
    with pytest.raises(KeyError), aakaar.profile() as profile:
        x.exp().realize()
        raise KeyError
    x.exp().realize()
    assert [kernel.calls for kernel in profile.kernels] == [1]
    assert timeline.listeners == []
    with pytest.raises(RuntimeError, match="records once"):
        profile.__enter__()


def test_profiles_nest_and_see_other_threads():
    x = given(8)
    with aakaar.profile() as outer:
        x.exp().realize()
        with aakaar.profile() as inner:
            thread = threading.Thread(target=x.sin().realize)
            thread.start()
            thread.join()
    assert [kernel.ops for kernel in inner.kernels] == [["sin"]]
    assert sorted(kernel.ops for kernel in outer.kernels) == [["exp"], ["sin"]]


@pytest.mark.each_device
def test_a_failed_check_still_names_its_op():
    x, good, bad = given(4), make([1], "int64").realize(), make([9], "int64").realize()
    with aakaar.profile(), pytest.raises(IndexError, match="9"):
        read(x[good] + x[bad])


@pytest.mark.each_device
def test_the_copy_before_a_write_is_shown():
    x = given(4096)
    before = x + 0
    x[:2] = 0
    with aakaar.profile() as profile:
        x.realize()
    assert {kernel.name: kernel.bytes_moved for kernel in profile.kernels}["copy"] == 2 * x.size * 4
    del before


def test_kernels_that_prepare_weights_count_only_when_they_run():
    x, w = given(1, 32, 8, 8), given(64, 32, 1, 1, seed=1)
    kernels = aakaar.explain(aakaar.nn.functional.conv2d(x, w)).kernels
    assert {kernel.runs_once for kernel in kernels} == {True, False}
    with aakaar.profile() as profile:
        for _ in range(3):
            aakaar.nn.functional.conv2d(x, w).realize()
    assert {k.name: k.calls for k in profile.kernels} == {
        k.name: 1 if k.runs_once else 3 for k in kernels
    }
    assert f"{kernels[0].name} (once)" in str(aakaar.explain(aakaar.nn.functional.conv2d(x, w)))


def keeping_the_middle(x):
    middle = x.softmax(1)
    middle.sum(1).realize()


def unfused(x):
    with aakaar.options(fuse=False):
        x.softmax(1).sum(1).realize()


def dropped(x):
    start_cold()
    x.softmax(1).sum(1).realize()


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        (
            lambda x: given(6, 9).softmax(1).sum(1).realize(),
            "an input has shape [6, 9], not [6, 7]",
        ),
        (
            lambda x: given(6, 7, dtype="float64").softmax(1).sum(1).realize(),
            "an input is float64, not float32",
        ),
        (lambda x: x.softmax(0).sum(1).realize(), "softmax takes 0, not 1"),
        (keeping_the_middle, "other intermediate results are still held"),
        (unfused, "fuse=False, not True"),
        (dropped, "dropped from the cache"),
    ],
    ids=["shape", "dtype", "attribute", "held", "options", "evicted"],
)
def test_a_second_build_says_what_changed_since_before_the_profile(second, reason):
    x = given(6, 7)
    x.softmax(1).sum(1).realize()
    with aakaar.profile() as profile:
        second(x)
    [build] = profile.builds
    assert build.is_repeat
    assert reason in build.reason
    assert build.place.startswith(__file__)


def test_a_graph_that_grows_in_a_loop_is_noticed():
    x = given(8)
    with aakaar.profile() as profile:
        for count in (1, 2, 2):
            sum([x.exp() for _ in range(count)], x).realize()
    assert [(build.is_repeat, build.reason) for build in profile.builds] == [
        (False, "a new graph"),
        (True, "the graph has changed: +1 add, +1 exp"),
    ]
    assert 0 < profile.compile_seconds < profile.seconds


@pytest.mark.each_device
def test_replays_are_timed_and_a_new_recording_says_why():
    x, calls = given(64, 32), Runs()

    @aakaar.jit
    def step(x):
        calls.add()
        return x.softmax(1)

    step(x)
    with aakaar.profile() as profile:
        for _ in range(3):
            step(x)
        assert len(calls) == 1
        assert {kernel.calls for kernel in profile.kernels} == {3}
        step(given(48, 32))
    [recording] = (build for build in profile.builds if build.reason.startswith("jit"))
    assert recording.is_repeat
    assert recording.reason == "jit recorded step, as the shape of x changed"


@pytest.mark.each_device
def test_the_table_sets_rates_against_ceilings_whose_measuring_leaves_no_mark(device):
    x, w = given(64, 32), given(32, 16, seed=1)
    ceilings._measure.cache_clear()
    with aakaar.profile() as profile:
        program(x, w)
        with counted() as work:
            text = str(profile)
    assert set(vars(work).values()) == {0}
    assert len(profile.kernels) == 2
    [kernel] = (kernel for kernel in profile.kernels if kernel.name == "contract1")
    [row] = (line.split() for line in text.splitlines() if "contract1" in line)
    memory, peak = profile.ceilings(device)
    moved, flops = kernel.bytes_moved / kernel.seconds, kernel.flops / kernel.seconds
    assert row[-4::2] == [f"{moved / 1e9:.1f}", f"{flops / 1e9:.1f}"]
    assert row[-3::2] == [f"{moved / memory:.0%}", f"{flops / peak:.0%}"]
    assert "a new graph" in text
    assert "1 more" in profile.table(limit=1)
    with pytest.raises(ValueError, match="limit"):
        profile.table(0)


def test_the_bandwidth_counts_every_threads_bytes_at_the_better_rate(monkeypatch):
    rates = iter([3.0, 5.0])
    monkeypatch.setattr(ceilings, "_best_rate", lambda run: run(1) and next(rates))
    monkeypatch.setattr(ceilings.settings, "get_num_threads", lambda: 4)
    assert ceilings.cpu_bandwidth(8 << 20) == 5 * (8 << 20)


def test_the_peak_loop_does_the_arithmetic_that_is_counted():
    program, flops = ceilings._chains(tasks=3, chains=5, lanes=4, unroll=2)
    assert flops == 2 * 3 * 4 * str(program).count("fma(")


def test_an_empty_profile_says_that_work_is_lazy():
    with aakaar.profile() as profile:
        given(3).exp()
    assert "realize" in str(profile)


@pytest.mark.each_device
def test_the_trace_nests_kernels_in_plans_and_phases_in_builds(tmp_path, device):
    x, w = given(64, 32), given(32, 16, seed=1)
    with aakaar.profile() as profile:
        program(x, w)
        program(x, w)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    kernels = [span for span in spans if span["cat"] == "kernel"]
    assert [span["name"] for span in kernels] == ["rows0", "contract1"] * 2
    assert tracks[kernels[0]["tid"]].startswith(device)
    np.testing.assert_allclose(
        sum(k["dur"] for k in kernels), profile.kernel_seconds * 1e6, atol=0.01
    )
    assert "passes" in {span["name"] for span in spans}
    for inner in spans:
        if parent := {"kernel": "plan", "phase": "build"}.get(inner["cat"]):
            assert any(
                outer["ts"] <= inner["ts"] <= outer["ts"] + outer["dur"] - inner["dur"] + 1e-6
                for outer in spans
                if (outer["cat"], outer["tid"]) == (parent, inner["tid"])
            )


def test_a_long_profile_bounds_its_trace_and_not_its_totals(monkeypatch):
    monkeypatch.setattr(profiling, "TRACED_LAUNCHES", 3)
    x = given(8)
    with aakaar.profile() as profile:
        for _ in range(10):
            x.exp().realize()
    assert profile.kernels[0].calls == 10
    assert "leaves out the last 7 launches" in str(profile)


def test_times_keep_three_figures():
    times = [0, 1.5e-7, 999.4e-6, 999.6e-6, 1.234, 4321]
    assert list(map(duration, times)) == ["0 us", "0.15 us", "999 us", "1 ms", "1.23 s", "4321 s"]
