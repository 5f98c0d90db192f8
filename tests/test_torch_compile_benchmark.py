"""benchmarks/torch_compile.py runs, its checks can fail, and its verdicts are right."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from test_cli import table_rows

from aakaar.bench.measure import MismatchError

pytestmark = pytest.mark.slow


@pytest.fixture
def benchmark_module(torch, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module


@pytest.fixture
def tiny(benchmark_module, monkeypatch):
    """An architecture that needs only PyTorch."""
    architectures = benchmark_module("on_torch.architectures")

    def construct(torch):
        return torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Dropout(0.1))

    def inputs(rng, *size):
        return {"input": rng.standard_normal(size, np.float32), "labels": np.arange(size[0])}

    tiny = architectures.Architecture("tiny", "torch", construct, inputs, (1, 5), (6, 5))
    monkeypatch.setitem(architectures.ARCHITECTURES, "tiny", tiny)
    return tiny


def test_a_run_is_checked_timed_and_resumed(benchmark_module, tiny, tmp_path, capsys):
    main = benchmark_module("torch_compile").main
    options = ["tiny", "--peers", "--measures", "inference", "--seconds", "0"]
    options += ["--cache", str(tmp_path), "--save", str(tmp_path / "run.json")]
    assert main(options) == 0
    printed = capsys.readouterr().out
    [row] = table_rows(printed.split("Inference:\n\n")[1].split("\n\n")[0])
    assert row["aakaar"].endswith("s")
    assert row["in PyTorch"].endswith("%")
    assert main([*options, "--resume"]) == 0
    assert capsys.readouterr().out == printed


def test_a_wrong_gradient_fails_though_the_model_has_dropout(benchmark_module, tiny, tmp_path):
    trials = benchmark_module("on_torch.trials")
    trial = trials.make_trials(trials.SharedModel.build(tiny, tmp_path), True, tmp_path)[0]
    model = trial.load_model()
    with trials.without_dropout(model):
        trials.check_step(trials.step_results(model, model, trial.tensors()), trial.expected)
        model.model[0].weight.register_hook(lambda gradient: gradient.flip(0))
        with pytest.raises(MismatchError, match=r"gradient of model\.0\.weight"):
            trials.check_step(trials.step_results(model, model, trial.tensors()), trial.expected)
    assert model.model[1].p == 0.1


@pytest.mark.parametrize(
    ("speeds", "verdict"),
    [
        ([1.6] * 10, "met"),
        ([1.4] * 10, "missed"),
        ([3.0] * 9 + [0.9], "missed"),
        ([3.0] * 9, "only 9 of 10"),
    ],
)
def test_a_target_needs_the_mean_the_worst_and_every_model(speeds, verdict, benchmark_module):
    records, tables = map(benchmark_module, ["on_torch.records", "on_torch.tables"])
    run = records.Run()
    for architecture, speed in zip(tables.MAIN, speeds, strict=False):
        seconds = {records.EAGER: speed, records.AAKAAR: 1.0}
        run.add(records.Row(architecture, "inference", (1,), seconds=seconds))
    assert table_rows(tables.render(run).split("\n\n")[1])[0]["verdict"] == verdict
