"""The `python` blocks of each page run, in order, and print what its `text` blocks show."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "docs/laziness.md", ROOT / "docs/inspecting.md"]
PAGES += [ROOT / "docs/training.md", ROOT / "docs/interop.md", ROOT / "docs/kernels.md"]
PAGES += [ROOT / "docs/jit.md", ROOT / "docs/transforms.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, capsys, tmp_path):
    examples = blocks(page, "python")
    assert examples
    (script := tmp_path / page.name).write_text("\n".join(examples))  # a kernel's source is read
    exec(compile(script.read_text(), str(script), "exec"), {})
    printed = capsys.readouterr().out
    assert [shown for shown in blocks(page, "text") if shown not in printed] == []
