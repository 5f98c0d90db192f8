"""The `python` blocks of each page run, in order, and print what its `text` blocks show."""

import ast
import importlib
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
    if re.search("^import torch$", script.read_text(), re.M):
        importlib.import_module("support.torch_backend")  # which skips the test without PyTorch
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


def copy_of_the_package(tmp_path):
    return shutil.copytree(Path(aakaar.__file__).parent, tmp_path / "aakaar")


def test_compiling_by_hand_needs_no_front_end(tmp_path):
    package, page = copy_of_the_package(tmp_path), ROOT / "docs/compiling.md"
    for folder in ("frontend", "engine"):
        shutil.rmtree(package / folder)
    (package / "__init__.py").write_text(f"__version__ = {aakaar.__version__!r}")
    printed = run_python("\n".join(blocks(page, "python")), PYTHONPATH=str(tmp_path)).stdout
    assert printed == "".join(blocks(page, "text"))


def test_the_steps_for_adding_ops_and_a_pass_add_them(tmp_path):
    package = copy_of_the_package(tmp_path)
    for block in blocks(ROOT / "docs/architecture.md", "python"):
        name, owner = re.match(r"# (\S+\.py)(?:, in the class (\w+))?", block).groups()
        (package / name).touch()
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
from aakaar import grad, jvp, mirror, softsign, vmap
x, bits = aakaar.tensor([-3.0, 1.0]), aakaar.tensor([[1, 4], [2, 3]])
assert aakaar.Tensor.softsign is softsign and 'softsign' in aakaar.__all__
assert (softsign(x).tolist(), vmap(grad(softsign))(x).tolist()) == ([-0.75, 0.5], [0.0625, 0.25])
assert (aakaar.union(bits, 0).tolist(), vmap(aakaar.union)(bits).tolist()) == ([3, 7], [5, 3])
assert vmap(mirror)(bits).tolist() == [[4, 1], [3, 2]]
assert grad(lambda y: mirror(y)[0])(x).tolist() == [0, 1]
assert jvp(mirror, (x,), (x * 2,))[1].tolist() == [2, -6]
assert "__global__" in aakaar.explain(mirror(x), target="cuda:sm_90").dump("source")
print(aakaar.explain(-(-x) + 1).dump("optimized"))
"""
    optimized = run_python(script, PYTHONPATH=str(tmp_path)).stdout
    assert "add" in optimized and "neg" not in optimized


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
