"""Each `python` block of the tour prints exactly the `text` block after it, or else nothing."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
TOUR = ROOT / "docs/tour.md"
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n.*?^```\n)?", re.DOTALL | re.MULTILINE)


def test_the_tour_shows_what_its_code_prints(capsys, request):
    page, variables = TOUR.read_text(), {}

    def with_fresh_output(example):
        exec(compile(example[1], str(TOUR), "exec"), variables)
        printed = capsys.readouterr().out
        return f"```python\n{example[1]}```\n" + (printed and f"\n```text\n{printed}```\n")

    fresh = EXAMPLE.sub(with_fresh_output, page)
    assert "report" in variables
    if request.config.getoption("update"):
        TOUR.write_text(fresh)
    assert TOUR.read_text() == fresh, "run pytest tests/test_tour.py --update, and reread the page"


def test_the_files_that_the_tour_names_exist():
    names = re.findall(r"`(\w+/[\w/]+\.py)`", TOUR.read_text())
    assert names
    assert [name for name in names if not (ROOT / "src/aakaar" / name).exists()] == []
