"""`aakaar explain SCRIPT`."""

import json
import re
import sys

import pytest
from engine.harness import start_cold

from aakaar.cli import main
from aakaar.inspection import scripts

PROGRAM = """\
import aakaar
x = aakaar.tensor([[1.0, 2.0]] * 9)
for step in range(3):
    print(x.softmax(0).numpy().shape)
"""


@pytest.fixture
def explain(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(source, *words):
        start_cold()
        (tmp_path / "script.py").write_text(source)
        return main(["explain", "script.py", *words]), *capsys.readouterr()

    return run


def plans_of(path):
    data = re.search(r'type="application/json">(.*?)</script>', path.read_text(encoding="utf-8"))
    return json.loads(data[1])["plans"]


def test_the_page_has_each_plan_once_and_what_was_left_pending(explain, tmp_path):
    status, printed, _ = explain(PROGRAM + "held = x.sin()\n", "-o", "report.html")
    assert (status, printed) == (0, "(9, 2)\n" * 3 + "wrote report.html\n")
    ran, pending = plans_of(tmp_path / "report.html")
    assert (ran["name"], pending["name"]) == ("script.py:4", "left pending")
    assert ran["kernels"][0]["lines"][0]["text"] == "print(x.softmax(0).numpy().shape)"
    assert pending["kernels"][0]["captured"] == ["sin"]


def test_what_is_pending_is_shown_when_the_script_calls_exit(explain):
    status, printed, _ = explain("import aakaar, sys\ny = aakaar.tensor([1.0]).sin()\nsys.exit(0)")
    assert status == 0
    assert re.search("left pending.*sin", printed, re.S)


def test_an_argument_meant_for_the_script_gets_a_hint(explain, capsys):
    with pytest.raises(SystemExit):
        explain(PROGRAM, "--epochs", "1")
    assert "--epochs 1; put the script's own after --" in capsys.readouterr().err


def test_a_jitted_function_shows_its_own_lines(explain, tmp_path):
    source = "import aakaar\n@aakaar.jit\ndef f(x):\n    return x.cos()\n"
    explain(source + "for n in range(3): f(aakaar.tensor([1.0])).item()", "-o", "report.html")
    [plan] = plans_of(tmp_path / "report.html")
    assert plan["kernels"][0]["lines"][0]["text"] == "return x.cos()"


def test_without_a_page_it_prints_tables(explain):
    status, printed, _ = explain(PROGRAM, "--target", "cpu:neon")
    assert status == 0
    assert re.search(r"# script.py:4\nkernel .*\n\w+ .*exp", printed)


def test_the_script_runs_as_python_would_run_it(explain, tmp_path):
    (tmp_path / "neighbour_of_script.py").write_text("NAME = 'found'")
    (tmp_path / "elsewhere").mkdir()
    before = sys.argv[:], sys.path[:]
    source = "import os, sys, neighbour_of_script as n\nos.chdir('elsewhere')\n"
    source += "print(__name__, n.NAME, sys.argv[1:])\n"
    _, printed, _ = explain(source + PROGRAM, "-o", "report.html", "--", "-o", "--", "3")
    assert printed.startswith("__main__ found ['-o', '--', '3']")
    assert (tmp_path / "report.html").exists()
    assert (sys.argv, sys.path) == before


@pytest.mark.parametrize(
    ("ending", "expected", "message"),
    [
        ("raise SystemExit", 0, ""),
        ("raise SystemExit(3)", 3, ""),
        ("raise SystemExit('gave up')", 1, "gave up"),
        ("raise KeyboardInterrupt", 130, ""),
        ("1 / 0", 1, "ZeroDivisionError"),
    ],
)
def test_however_it_ends_the_page_shows_what_ran(explain, tmp_path, ending, expected, message):
    status, _, errors = explain(PROGRAM + ending, "-o", "report.html")
    assert status == expected
    assert message in errors
    assert "runpy" not in errors
    assert len(plans_of(tmp_path / "report.html")) == 1


@pytest.mark.parametrize("source", ["pass", "def broken("])
def test_a_script_that_computes_nothing_leaves_an_old_page_alone(explain, tmp_path, source):
    (tmp_path / "report.html").write_text("old")
    status, _, errors = explain(source, "-o", "report.html")
    assert (status, (tmp_path / "report.html").read_text()) == (1, "old")
    assert "computed nothing" in errors
    assert ("SyntaxError" in errors) == (source != "pass")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "script.py"], "would overwrite the script"),
        (["-o", "missing/report.html"], "a folder that exists"),
        (["-o", "."], "cannot write"),
        (["--target", "tpu"], "no target is called 'tpu'"),
    ],
)
def test_a_mistake_is_refused_before_the_script_runs(explain, words, message):
    status, printed, errors = explain(PROGRAM, *words)
    assert (status, printed) == (2, "")
    assert message in errors


def test_a_missing_script_is_named(capsys):
    assert main(["explain", "absent.py"]) == 2
    assert "absent.py" in capsys.readouterr().err


def test_past_the_limit_the_smallest_plans_are_left_out(explain, monkeypatch):
    monkeypatch.setattr(scripts, "MOST_PLANS", 1)
    source = PROGRAM + "x.exp().sin().cos().realize()\nx.neg().realize()\n"
    _, printed, errors = explain(source)
    assert re.findall("^# (.*)", printed, re.MULTILINE) == ["script.py:5"]
    assert "2 smallest plans" in errors
