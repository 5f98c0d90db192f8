"""Inspecting a PyTorch model that runs on the back end."""

import linecache

import pytest

import aakaar
from aakaar.cli import main
from support.torch_backend import compiled, torch

pytestmark = pytest.mark.cpu_only


@torch.library.custom_op("inspected::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)
twice.register_autograd(lambda _, gradient: twice(gradient))


class Broken(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(4))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, *, shift):
        self.calls.add_(1)
        x.add_(torch.nn.functional.dropout(torch.ones(4)) + 1)
        y = (x * self.weight).sin()
        y = twice(y)
        torch._dynamo.graph_break()
        return (y + shift).exp()


def text_of(line):
    return linecache.getline(line.file, line.number).strip()


def texts_of(report):
    return {text_of(line) for kernel in report.kernels for line in kernel.lines}


@pytest.fixture(scope="module")
def explained():
    torch._dynamo.reset()
    model, x, state = Broken(), torch.zeros(4), torch.get_rng_state()
    report = aakaar.explain(model, x, shift=1.0)
    return report, model, x, torch.equal(state, torch.get_rng_state())


@pytest.mark.slow
def test_each_graph_is_reported_in_order_with_the_lines_of_its_forward_ops(explained):
    report = explained[0]
    assert list(report.plans) == [
        *("graph 1, plan 1", "graph 2, plan 1"),
        *("graph 3 (backward), plan 1", "graph 4 (backward), plan 1"),
    ]
    first, second, of_second, of_first = map(texts_of, report.plans.values())
    assert second == of_second == {"return (y + shift).exp()"}
    assert "y = (x * self.weight).sin()" in first & of_first
    assert report.dump("source").count("; graph ") == 4
    assert f"test_models.py:{report.kernels[-1].lines[0].number}" in str(report)


@pytest.mark.slow
def test_what_pytorch_runs_is_listed_but_for_the_writes_to_inputs(explained):
    left = explained[0].left_to_pytorch
    assert [(op.label, text_of(op.lines[0])) for op in left] == [
        ("inspected.twice", "y = twice(y)"),
        ("a graph break", "torch._dynamo.graph_break()"),
        ("inspected.twice (backward)", "y = twice(y)"),
    ]
    table = str(explained[0]).partition("# left to PyTorch\n")[2].splitlines()
    assert table[1].split(maxsplit=3) == [
        *("inspected.twice", "1", f"test_models.py:{left[0].lines[0].number}"),
        "it has no lowering",
    ]


@pytest.mark.slow
def test_buffers_inputs_gradients_and_the_generator_are_as_they_were(explained):
    _, model, x, has_same_generator = explained
    assert (model.calls.item(), x.tolist(), model.weight.grad) == (0, [0] * 4, None)
    assert has_same_generator


@pytest.fixture
def root():
    return compiled(lambda x: x.sqrt().cos())


def test_every_tool_sees_the_plan_of_a_compiled_function(root, monkeypatch, capsys):
    monkeypatch.setenv("AAKAAR_DEBUG", "1")
    x = torch.rand(5, 3).T
    with aakaar.profile() as profile:
        root(x)
    assert "launch map0" in capsys.readouterr().err
    [build], before = profile.builds, aakaar.stats()
    assert "test_models.py" in build.place and not build.is_repeat
    report = aakaar.explain(root, x)
    assert [k.name for k in report.kernels] == [k.name for k in profile.kernels] == ["map0"]
    after = aakaar.stats()
    assert (after.plans_built, after.kernels_run) == (before.plans_built, before.kernels_run + 1)
    assert "no op of these graphs is left" in str(report)
    assert "__global__" in aakaar.explain(root, x, target="cuda:sm_90").dump("source")

    with aakaar.options(fuse=False):
        assert len(aakaar.explain(root, x).kernels) > 1
    assert len(aakaar.explain(root, x).kernels) == 1


def test_check_nan_names_the_op_that_made_a_nan_or_was_given_one(root):
    x = torch.tensor([1.0, -1.0])
    with aakaar.options(check_nan=True):
        root(x.abs())
        with pytest.raises(FloatingPointError, match=r"^sqrt made a NaN .*test_models.py"):
            root(x)
        with pytest.raises(FloatingPointError, match=r"^sqrt was given a NaN in a .* \[2\]"):
            root(x.log())
    assert root(x).isnan().tolist() == [False, True]


def test_the_history_of_an_input_can_still_go_backward():
    leaf = torch.zeros(2, requires_grad=True)
    x = leaf.exp()
    layers = torch.nn.Sequential(torch.nn.Tanh())
    report = aakaar.explain(layers, x)
    assert texts_of(report) == {"report = aakaar.explain(layers, x)"}
    x.sum().backward()
    assert leaf.grad.tolist() == [1, 1]


def test_what_cannot_be_explained_is_told_why():
    with pytest.raises(ValueError, match='backend="aakaar"'):
        aakaar.explain(torch.compile(lambda x: x + 1, backend="eager"), torch.ones(1))
    with pytest.raises(TypeError, match="explain its result"):
        aakaar.explain(aakaar.nn.ReLU(), aakaar.ones(1))
    with pytest.raises(TypeError, match=r'torch.compile\(model, backend="aakaar"\)'):
        aakaar.compile(torch.nn.ReLU())


def test_the_command_shows_each_plan_of_a_script_once(tmp_path, capsys):
    script = tmp_path / "script.py"
    script.write_text(
        "import torch\n"
        "@torch.compile(backend='aakaar')\n"
        "def f(x):\n"
        "    return torch.ops.inspected.twice(x.sin())\n"
        "for _ in range(3):\n"
        "    f(torch.ones(2))\n"
    )
    assert main(["explain", str(script)]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [" ".join(x) for x in lines if x[:1] == ["#"]] == [
        *("# graph 1, plan 1", "# left to PyTorch")
    ]
    assert "script.py:4" in lines[2]
    assert lines[-1][:3] == ["inspected.twice", "1", "script.py:4"]
