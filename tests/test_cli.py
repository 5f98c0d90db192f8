"""The command line, and the checks that stand between a result and its reported time."""

import dataclasses
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

import aakaar
from aakaar.bench import definition, measure
from aakaar.bench.measure import MismatchError, check, compare
from aakaar.bench.runners import AAKAAR, ExpressionRunner, plain_runner
from aakaar.bench.table import format_bytes, format_seconds
from aakaar.bench.workloads import SINE_STEP, SOFTMAX, WORKLOADS
from aakaar.cli import main


def table_rows(text):
    header, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")]
        for line in text.splitlines()
        if line.startswith("|")
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_the_module_prints_its_version():
    result = python("-m", "aakaar", "--version")
    assert (result.returncode, result.stdout) == (0, f"aakaar {aakaar.__version__}\n")


def test_the_module_exits_with_the_status_of_the_command():
    assert python("-m", "aakaar", "bench", "nonesuch").returncode == 2


def test_importing_aakaar_does_not_import_the_benchmarks():
    result = python("-c", "import sys, aakaar; print('aakaar.bench' in sys.modules)")
    assert result.stdout == "False\n"


def test_a_command_is_required(capsys):
    with pytest.raises(SystemExit) as raised:
        main([])
    assert raised.value.code == 2
    assert "usage: aakaar" in capsys.readouterr().err


def test_bench_reports_every_workload_with_progress_on_stderr(capsys):
    assert main(["bench", "--quick"]) == 0
    out, err = capsys.readouterr()
    assert [row["workload"] for row in table_rows(out)] == list(WORKLOADS)
    assert f"[{len(WORKLOADS)}/{len(WORKLOADS)}]" in err


def test_bench_counts_the_kernels_of_one_call_for_the_named_workloads(capsys):
    assert main(["bench", "--quick", "softmax", "elementwise"]) == 0
    rows = table_rows(capsys.readouterr().out)
    assert [row["workload"] for row in rows] == ["softmax", "elementwise"]
    for row in rows:
        fused, unfused = map(int, row["kernels"].split("/"))
        assert fused == 1 < unfused


def test_bench_lists_the_workloads_when_given_an_unknown_one(capsys):
    assert main(["bench", "sofmax"]) == 2
    err = capsys.readouterr().err
    assert "unknown workload 'sofmax'" in err
    assert "softmax" in err


def test_bench_reports_no_time_for_a_wrong_result(capsys, monkeypatch):
    wrong = dataclasses.replace(SOFTMAX, program=lambda library, x: [x.exp()])
    monkeypatch.setitem(WORKLOADS, "softmax", wrong)
    assert main(["bench", "--quick", "softmax"]) == 1
    out, err = capsys.readouterr()
    assert out == ""
    assert "softmax 37x53, fused: output 0 differs from the float64 reference" in err


def test_bench_names_the_parameter_whose_gradient_is_wrong(capsys, monkeypatch):
    def reference(*arguments):
        loss, gradients = SINE_STEP.reference(*arguments)
        return loss, [*gradients[:-1], gradients[-1] * 1.01]

    monkeypatch.setitem(WORKLOADS, "sine_step", dataclasses.replace(SINE_STEP, reference=reference))
    assert main(["bench", "--quick", "sine_step"]) == 1
    assert "gradient of output.bias differs" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("found", "message"),
    [
        (np.float32([1, np.nan, 1]), r"1 of 3 elements: found nan at \(1,\)"),
        (np.float32([1, 1, 1.001]), r"found 1.001 at \(2,\)"),
        (np.float32([1]), r"is float32 \(1,\), expected float32 \(3,\)"),
        (np.float64([1, 1, 1]), "is float64"),
    ],
)
def test_a_wrong_value_shape_or_dtype_is_a_mismatch(found, message):
    with pytest.raises(MismatchError, match=message):
        compare("result", found, np.ones(3))


def test_bench_says_in_one_line_why_there_is_no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = python("-m", "aakaar", "bench", "--device", "cuda")
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith("aakaar bench: ")
    assert "NVIDIA" in line or "CUDA" in line


def test_every_workload_has_every_kind_of_size():
    assert all(each.sizes.keys() == SOFTMAX.sizes.keys() for each in WORKLOADS.values())


@pytest.mark.parametrize("name", ["elementwise", "softmax", "layer_norm"])
def test_a_large_sample_repeats_its_rows_and_all_of_them_are_checked(name, monkeypatch):
    monkeypatch.setattr(definition, "MOST_DISTINCT_ELEMENTS", 0)
    workload, size = WORKLOADS[name], (150, 8)
    samples = workload.samples(size)
    assert len(samples[0].expected["output 0"]) < len(samples[0].inputs[0]) == 150
    check(plain_runner(aakaar, AAKAAR, workload, size), samples)

    def spoiled(*inputs):
        (out,) = workload.program(aakaar, *inputs)
        return [aakaar.cat([out[:-1], out[-1:] + 1])]

    with pytest.raises(MismatchError, match="from row 122 differs"):
        check(ExpressionRunner(AAKAAR, spoiled), samples)
    with pytest.raises(MismatchError, match="expected 150 rows"):
        check(ExpressionRunner(AAKAAR, lambda *inputs: [spoiled(*inputs)[0][:122]]), samples)


def test_queued_calls_are_timed_until_they_finish(monkeypatch):
    clock, queued = [0.0], []

    def synchronize():
        clock[0] += 1 + sum(queued)  # Waiting costs half as much as a call.
        queued.clear()

    monkeypatch.setattr(measure, "perf_counter", lambda: clock[0])
    calls = itertools.repeat(lambda: queued.append(2))
    assert measure.time_queued(calls, 1000, synchronize) == pytest.approx(2, rel=0.01)


def test_figures_take_the_unit_that_keeps_three_digits():
    assert [format_seconds(s) for s in (4.56e-5, 9.997e-4, 2.5)] == ["45.6 us", "1 ms", "2.5 s"]
    assert [format_bytes(n) for n in (0, 999, 16_777_216)] == ["0 B", "999 B", "16.8 MB"]


def test_explain_is_quiet_when_its_reader_has_gone(tmp_path):
    (script := tmp_path / "script.py").write_text("import aakaar; aakaar.ones(2).exp().realize()")
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as output:
        command = [sys.executable, "-m", "aakaar", "explain", str(script)]
        job = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True, check=False)
    assert (job.returncode, job.stderr) == (141, "")
