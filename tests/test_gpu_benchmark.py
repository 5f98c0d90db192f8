"""The GPU benchmarks run, and report no time for a wrong result. Nothing here reads a real time."""

import dataclasses
import importlib
import subprocess
import sys
from pathlib import Path

import pytest
from test_cli import table_rows

import aakaar
from aakaar.bench.workloads import MATMUL, SOFTMAX, WORKLOADS
from aakaar.cli import main
from aakaar.codegen.cuda.target import CudaTarget
from aakaar.runtime.cuda.gpu import gpu

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent


@pytest.fixture
def script(monkeypatch):
    """Imports a module from benchmarks/."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture
def without_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


@pytest.fixture
def torch_waits(torch, monkeypatch):
    """Unless PyTorch has a GPU, its CPU stands in. Collects the precision in force at each wait."""
    waits, is_real = set(), torch.cuda.is_available()
    synchronize, tensor, to = torch.cuda.synchronize, torch.tensor, torch.nn.Module.to

    def wait():
        waits.add(torch.backends.cuda.matmul.allow_tf32)
        if is_real:
            synchronize()

    monkeypatch.setattr(torch.cuda, "synchronize", wait)
    if not is_real:
        host = {"cuda": "cpu"}  # Asking for any other device is an error.
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch, "tensor", lambda x, device: tensor(x, device=host[device]))
        monkeypatch.setattr(torch.nn.Module, "to", lambda self, device: to(self, host[device]))
    return waits


def tables(text):
    return [table_rows(section) for section in text.split("\n\n") if section.startswith("|")]


def is_time(cell):
    return cell.endswith((" us", " ms", " s"))


def has_tf32():
    return CudaTarget(gpu(0).architecture).has_tf32


@pytest.mark.gpu
def test_bench_runs_every_workload_on_the_gpu_and_names_it(capsys):
    assert main(["bench", "--device", "cuda", "--quick"]) == 0
    out = capsys.readouterr().out
    assert [row["workload"] for row in table_rows(out)] == list(WORKLOADS)
    assert f"GPU: {aakaar.cuda.get_device_name()}" in out


@pytest.mark.gpu
def test_the_benchmark_runs_every_workload_without_pytorch(script, without_torch, capsys):
    assert script("gpu").main(["--quick"]) == 0
    out = capsys.readouterr().out
    times, targets = tables(out)
    assert [row["workload"] for row in times] == list(WORKLOADS)
    assert all(is_time(row["fused"]) and is_time(row["unfused"]) for row in times)
    in_tf32 = [row["workload"] for row in times if is_time(row.get("TF32", ""))]
    assert in_tf32 == (["matmul", "linear_gelu"] if has_tf32() else [])
    verdicts = {row["speed of"]: row["verdict"] for row in targets}
    assert verdicts["FP32 over cuBLAS"] == "not measured"
    assert verdicts["fused over a copy"] in ("met", "missed")
    assert "PyTorch was skipped" in out
    assert f"GPU: {aakaar.cuda.get_device_name()}" in out


@pytest.mark.gpu
def test_pytorch_is_timed_beside_aakaar_in_both_precisions(script, torch_waits, capsys):
    assert script("gpu").main(["--quick"]) == 0
    times, targets = tables(capsys.readouterr().out)
    assert all(is_time(row["PyTorch"]) for row in times)
    assert torch_waits == {False, has_tf32()}
    assert targets[0]["speed of"] == "FP32 over cuBLAS"
    assert targets[0]["verdict"] in ("met", "missed")


@pytest.mark.gpu
def test_a_wrong_result_gets_no_time(script, without_torch, capsys, monkeypatch):
    wrong = dataclasses.replace(SOFTMAX, program=lambda library, x: [x.exp()])
    monkeypatch.setitem(WORKLOADS, "softmax", wrong)
    assert main(["bench", "--device", "cuda", "--quick", "softmax"]) == 1
    assert capsys.readouterr().out == ""
    assert script("gpu").main(["--quick", "softmax"]) == 1
    out = capsys.readouterr().out
    (row,) = tables(out)[0]
    assert row["fused"] == row["unfused"] == "failed"
    assert "softmax 37x53, fused: output 0 differs" in out


@pytest.mark.parametrize(("seconds", "verdict"), [(0.99, "met"), (1.01, "missed")])
def test_each_target_is_met_just_inside_its_bound_and_missed_outside(script, seconds, verdict):
    report = script("gpu_report")
    results = [
        report.Result(SOFTMAX, (1, 1), 85, {"fused": seconds}),
        report.Result(MATMUL, (1, 1, 1), 0, {"fused": seconds, "PyTorch": 0.8}),
        report.Result(MATMUL, (2, 2, 2), 0, {"fused": 1.87, "TF32": seconds}),
    ]
    _, targets = tables(report.render(results, ["fused"], 100, []))
    assert [row["verdict"] for row in targets if row["found"] != "-"] == [verdict] * 3


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["benchmarks/gpu.py"], 1, "gpu.py: "),
        (["tools/check_gpu.py", "--no-venv", "--no-install"], 2, "no GPU can be used"),
    ],
)
def test_the_scripts_refuse_to_start_without_a_gpu(command, status, message, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = subprocess.run([sys.executable, *command], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == status
    assert message in result.stderr
    assert "Traceback" not in result.stderr
