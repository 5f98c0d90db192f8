"""The CPU suite's checks can fail, and its summary is right. Nothing here reads a real time."""

import dataclasses
import gc
import importlib
import mmap
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from test_cli import table_rows

import aakaar
from aakaar.bench.measure import MismatchError, check
from aakaar.bench.runners import AAKAAR

sys.path.insert(0, str(Path(__file__).parent.parent / "benchmarks"))

import compare
import machine
import plot
import report
from peers import COMPILE, FUSED, JAX, JIT, TORCH
from results import Case, Run
from suite import kinds, runners
from suite.workloads import CNN_ADAM, MLP_ADAM, RESNET_BLOCK, SUITE

pytestmark = pytest.mark.slow

sys.path.pop(0)

BEYOND_BENCH = list(SUITE)[list(SUITE).index("attention") :]


@pytest.fixture(autouse=True)
def _peers_can_be_loaded(monkeypatch):
    monkeypatch.syspath_prepend(Path(compare.__file__).parent)


def quick(workload):
    size = workload.sizes["quick"]
    return size, workload.samples(size)


def tables(text):
    return [table_rows(section) for section in text.split("\n\n") if section.startswith("|")]


@pytest.mark.parametrize("name", BEYOND_BENCH)
def test_aakaar_with_and_without_jit_and_every_idiom_of_pytorch_are_right(name, torch):
    size, samples = quick(SUITE[name])
    idioms = [runners.runner(aakaar, AAKAAR, SUITE[name], size)]
    idioms += [runners.runner(aakaar, AAKAAR, SUITE[name], size, aakaar.jit)]
    idioms += TORCH.load()(SUITE[name], size).values()
    assert len(idioms) > 2
    for runner in idioms:
        check(runner, samples)


def test_the_functional_step_that_compilers_get_is_adam(torch):
    peer = importlib.import_module("peers.torch_peer")
    size, samples = quick(CNN_ADAM)
    step = peer._whole_step(CNN_ADAM.model(torch, *size))
    check(peer.FunctionalAdamRunner(peer.TORCH, step), samples)


@pytest.mark.parametrize(
    ("setting", "value", "culprit"),
    [
        ("LEARNING_RATE", 0.0, "new value"),
        ("LEARNING_RATE", 1.1e-3, "new value"),
        ("STEPS_TAKEN", 1000, "new value"),
        ("BETAS", (0.901, 0.999), "exp_avg"),
        ("BETAS", (0.9, 0.99901), "exp_avg_sq"),
    ],
)
def test_a_step_with_a_wrong_update_fails(setting, value, culprit, torch, monkeypatch):
    size, samples = quick(MLP_ADAM)
    monkeypatch.setattr(runners, setting, value)
    with pytest.raises(MismatchError, match=f"^{culprit} of layers.0.weight differs"):
        check(runners.runner(aakaar, AAKAAR, MLP_ADAM, size), samples)


def test_a_gradient_that_is_a_thousandth_too_large_fails(torch):
    size, samples = quick(MLP_ADAM)
    model = MLP_ADAM.model(torch, *size)
    model.layers[2].bias.register_hook(lambda gradient: gradient * 1.001)
    backend = importlib.import_module("peers.torch_peer").TORCH
    with pytest.raises(MismatchError, match=r"exp_avg of layers\.2\.bias differs"):
        check(runners.AdamRunner(torch, backend, model), samples)


def test_a_block_that_skips_its_batch_norm_fails(torch):
    size, samples = quick(RESNET_BLOCK)
    model = RESNET_BLOCK.model(aakaar, *size)
    model.norm2.forward = lambda x: x
    with pytest.raises(MismatchError, match="output differs"):
        check(runners.InferenceRunner(aakaar, AAKAAR, model), samples)


def test_kinks_and_ties_are_found_but_not_among_zeros(torch):
    images = [[1, 2, 3, 4], [1, 2, 3, 1e-7], [1, 2, 3, 3 + 1e-7], [-1, -2, -3, -4], [1, 1, 3, 4]]
    model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.MaxPool2d(2))
    near = kinds.near_a_kink(model, [np.reshape(images, (5, 1, 2, 2))])
    assert near.tolist() == [False, True, True, False, False]


def test_examples_near_a_kink_are_drawn_again(torch, monkeypatch):
    monkeypatch.setattr(kinds, "_KINK_MARGIN", 1e-2)
    size, (sample, _) = quick(MLP_ADAM)
    model, _ = MLP_ADAM._reference_model(size)
    assert kinds.near_a_kink(model, MLP_ADAM.inputs(np.random.default_rng(0), *size)).any()
    assert not kinds.near_a_kink(model, sample.inputs).any()


@pytest.mark.parametrize("name", ["matmul", "linear_gelu", *BEYOND_BENCH])
def test_the_formula_for_flops_is_what_pytorch_counts(name, torch):
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    workload = SUITE[name]
    size, (sample, _) = quick(workload)
    backend = importlib.import_module("peers.torch_peer").TORCH
    call = runners.runner(torch, backend, workload, size).bind(sample)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        call()
    masked = counter.get_flop_counts()["Global"].get(torch.ops.aten.bmm, 0) // 2
    assert workload.flops(*size) == counter.get_total_flops() - masked


def test_a_step_moves_its_parameters_and_both_moments_in_and_out(torch):
    (points, width), (sample, _) = quick(SUITE["sine_adam"])
    assert sample.least_bytes == 4 * (2 * points + 1 + 2 * 3 * (3 * width + 1))


@pytest.fixture
def run():
    win = Case(SUITE["softmax"], "round", flops=10, least_bytes=40, bytes_per_second=20.0)
    win.seconds = {FUSED: 1.0, JIT: 0.5, TORCH: 100.0, JAX: 4.0}
    win.first_seconds = {FUSED: 1.0, JIT: 2.0, JAX: 8.0}
    win.slow_down = {JIT: 2.0, TORCH: 9.0}
    loss = Case(SUITE["gpt_adam"], "ragged", flops=30, least_bytes=10)
    loss.seconds = {FUSED: 4.0, JIT: 2.0, TORCH: 1.0, JAX: 3.0}
    loss.first_seconds = {FUSED: 2.0, JIT: 4.0, JAX: 4.0}
    loss.peak_bytes = {JIT: 50, TORCH: 200}
    loss.slow_down = {JIT: 8.0}
    loss.idioms = {TORCH: "fused"}
    return Run([FUSED, JIT, TORCH, JAX], 10.0, 10.0, cases=[win, loss])


def test_the_summary_gives_each_mean_and_its_worst_case(run):
    summary, times, *_ = tables(report.render(run))
    assert {row["measure"]: (row["geometric mean"], row["worst"]) for row in summary} == {
        "jit: speed over the fastest peer": ("2.00x", "0.50x"),
        "no decorator: speed over PyTorch, up to 4x": ("1.00x", "0.25x"),
        "jit: speed of the first call over JAX's": ("2.00x", "1.00x"),
        "no decorator: speed of the first call over JAX's": ("4.00x", "2.00x"),
        "jit: peak memory over PyTorch's": ("0.25x", "0.25x"),
        "jit: time beside a twin over time alone": ("4.00x", "8.00x"),
    }
    assert all(row["worst on"].startswith("gpt_adam") for row in summary)
    assert [row["floor"] for row in times] == ["2 s", "3 s"]


@pytest.mark.parametrize("contestant", [JIT, COMPILE], ids=lambda each: each.name)
def test_a_failure_is_never_left_out_of_a_mean(run, contestant):
    run.cases[1].seconds.pop(contestant, None)
    run.cases[1].failures[contestant] = "it went wrong"
    text = report.render(run)
    assert tables(text)[0][0]["geometric mean"] == "-"
    assert f"{contestant.title} failed on gpt_adam" in text
    assert ">failed<" in plot.draw(run)


def test_a_saved_run_gives_the_same_report_and_a_plot_that_shows_its_loss(run, tmp_path, capsys):
    run.save(tmp_path / "run.json")
    assert Run.load(tmp_path / "run.json") == run
    assert report.main([str(tmp_path / "run.json"), "--plot", str(tmp_path / "run.svg")]) == 0
    assert capsys.readouterr().out == report.render(run) + "\n"
    rectangles = ElementTree.parse(tmp_path / "run.svg").iterfind("{*}rect[@x]")
    bars = {r.get("fill"): (float(r.get("x")), float(r.get("width"))) for r in rectangles}
    (one, three_doublings), (half, one_doubling) = bars[plot.WIN], bars[plot.LOSS]
    assert half + one_doubling == pytest.approx(one, abs=0.2)
    assert three_doublings == pytest.approx(3 * one_doubling, abs=0.5)


@pytest.mark.parametrize("text", ["", "[]", "{}"])
def test_a_file_that_is_not_a_run_is_refused(text, tmp_path, capsys):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(SystemExit):
        report.main([str(tmp_path / "run.json")])
    assert "cannot read a run" in capsys.readouterr().err


BRIEFLY = ["--sizes", "quick", "--rounds", "1", "--seconds", "0.001", "--peers"]


def test_the_comparison_runs_its_workers_and_probes(tmp_path, capsys):
    options = ["--save", str(tmp_path / "run.json"), *BRIEFLY, "numpy"]
    assert compare.main(["softmax", *options]) == 0
    run = Run.load(tmp_path / "run.json")
    assert capsys.readouterr().out == report.render(run) + "\n"
    (case,) = run.cases
    assert {each.name for each in case.seconds} == {"aakaar", "jit", "numpy"}
    assert (list(case.first_seconds), list(case.slow_down)) == ([FUSED, JIT], [JIT])
    assert case.least_bytes == 2 * 4 * 37 * 53


def test_a_wrong_result_gets_no_time_and_fails_the_run(monkeypatch, capsys):
    monkeypatch.setitem(
        SUITE, "softmax", dataclasses.replace(SUITE["softmax"], reference=lambda x: [x])
    )
    assert compare.main(["softmax", "--skip", "jit", *BRIEFLY]) == 1
    assert tables(capsys.readouterr().out)[0][0]["aakaar"] == "failed"


@pytest.mark.skipif(not machine.can_watch_memory(), reason="needs Linux's /proc/self/clear_refs")
def test_peak_memory_sees_a_block_that_was_freed_and_forgets_it_on_reset():
    gc.collect()  # or another test's garbage could make room for the block
    before = machine.reset_peak_memory()
    # From the system: malloc might use what it has kept from other tests, which is resident.
    with mmap.mmap(-1, 100_000_000, mmap.MAP_PRIVATE) as block:
        np.frombuffer(block, np.uint8).fill(1)
    assert machine.peak_memory() - before == pytest.approx(1e8, rel=0.2)
    assert machine.reset_peak_memory() - before < 2e7
