"""The `python` blocks of each page run, in order, and print what its `text` blocks show."""

import ast
import re
import runpy
import shutil
import textwrap
from pathlib import Path
from types import SimpleNamespace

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


@pytest.fixture(scope="module")
def reference():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "tools/write_reference.py")))


def test_all_that_is_public_has_a_docstring(reference):
    docs = {}
    for heading, entries, _ in reference.sections():
        for entry in entries:
            docs[name := f"{heading}.{entry.names[0]}"] = entry.doc
            docs |= {f"{name}.{member.names[0]}": member.doc for member in entry.members}
    assert {"aakaar.Tensor.add_", "aakaar.nn.utils.rnn.PackedSequence.to"} <= docs.keys()
    assert [name for name, doc in docs.items() if not doc] == []


def test_the_reference_is_what_the_docstrings_give(reference, request):
    fresh = reference.page()
    assert " at 0x" not in fresh, "a default value's repr would differ between runs"
    if request.config.getoption("update"):
        reference.PAGE.write_text(fresh, encoding="utf-8")
    is_fresh = reference.PAGE.read_text(encoding="utf-8") == fresh
    assert is_fresh, "run python tools/write_reference.py"
