"""The `python` blocks of each page run, in order, and print what its `text` blocks show."""

import ast
import operator
import re
import shutil
import textwrap
from pathlib import Path

import pytest
from engine.harness import run_python

import aakaar

ROOT = Path(__file__).parent.parent
# test_tour.py and distributed/test_jobs.py run the first two, and tests below the others.
RUN_APART = ("tour.md", "distributed.md", "architecture.md", "cuda.md")


def blocks(page, language):
    found = re.findall(rf"^( *)```{language}\n(.*?)^\1```", page.read_text(), re.S | re.M)
    return [textwrap.dedent(text) if indent else text for indent, text in found]


ALL_PAGES = [*ROOT.glob("*.md"), *ROOT.glob("[a-z]*/*.md")]
PAGES = [
    pytest.param(page, id=page.name)
    for page in sorted(ALL_PAGES)
    if page.name not in RUN_APART and blocks(page, "python")
]


def run_page(page, capsys, tmp_path):
    script = tmp_path / page.name
    script.write_text("\n".join(blocks(page, "python")))  # a kernel's source is read
    exec(compile(script.read_text(), str(script), "exec"), {})
    printed = capsys.readouterr().out
    assert [shown for shown in blocks(page, "text") if shown not in printed] == []


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run_and_print_what_is_shown(page, capsys, tmp_path):
    run_page(page, capsys, tmp_path)


@pytest.mark.gpu
def test_the_examples_for_a_gpu_run(capsys, tmp_path):
    run_page(ROOT / "docs/cuda.md", capsys, tmp_path)


def test_no_block_escapes_under_another_tag():
    assert len(PAGES) >= 8
    assert [page.name for page in ALL_PAGES if blocks(page, "py(?:thon3|con)?")] == []


def test_the_steps_for_adding_an_op_add_one(tmp_path):
    package = shutil.copytree(Path(aakaar.__file__).parent, tmp_path / "aakaar")
    for block in blocks(ROOT / "docs/architecture.md", "python"):
        name, owner = re.match(r"# (\S+\.py)(?:, in the class (\w+))?", block).groups()
        lines = (package / name).read_text().splitlines(keepends=True)
        statements = ast.parse("".join(lines)).body
        methods = (x.lineno - 1 for x in statements if getattr(x, "name", "") == "Methods")
        end = next(methods, len(lines))
        if owner:
            [end] = [x.end_lineno for x in statements if getattr(x, "name", "") == owner]
        lines.insert(end, textwrap.indent(block, "    " if owner else ""))
        (package / name).write_text("".join(lines))
    script = """
import aakaar
x, f = aakaar.tensor([-3.0, 1.0]), aakaar.softsign
assert aakaar.Tensor.softsign is f and 'softsign' in aakaar.__all__
print(f(x).tolist(), aakaar.vmap(aakaar.grad(f))(x).tolist())
"""
    assert run_python(script, PYTHONPATH=str(tmp_path)).stdout == "[-0.75, 0.5] [0.0625, 0.25]\n"


@pytest.mark.parametrize(
    "path",
    [
        "nn",
        "nn.init",
        "nn.utils",
        "nn.utils.rnn",
        "optim",
        "optim.lr_scheduler",
        "utils.data",
        "distributions",
    ],
)
def test_the_api_page_lists_every_class_and_function(path):
    listed = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    names = operator.attrgetter(path)(aakaar).__all__
    assert {re.sub(r"\dd$", "", name) for name in names} - listed == set()
