#!/usr/bin/env python3
"""Set up what is missing, then benchmark or test aakaar. It needs only Python.

    python run.py bench [ARGUMENT ...]    runs `aakaar bench`
    python run.py test [ARGUMENT ...]     runs pytest
    python run.py quick [ARGUMENT ...]    the same, without the slow tests or a GPU's

It uses the active virtual environment, or else makes one in .venv.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TESTING = "[test]", ["aakaar", "xdist", "pytest_cov", "safetensors"]
COMMANDS = {
    "bench": ("", ["aakaar"], ["aakaar", "bench"]),
    "test": (*TESTING, ["pytest", "-q", "-n", "auto"]),
    "quick": (*TESTING, ["pytest", "-q", "-n", "auto", "-m", "not slow and not gpu"]),
}


def interpreter() -> Path:
    if sys.prefix != sys.base_prefix:
        return Path(sys.executable)
    python = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        print("Creating .venv", file=sys.stderr)
        venv.create(ROOT / ".venv", with_pip=True)
    return python


def prepared(extras: str, modules: list[str]) -> Path:
    """A Python that has this checkout installed, with the extras that give these modules."""
    python = interpreter()
    probe = f"import {', '.join(modules)}; print(aakaar.__file__)"
    found = subprocess.run([python, "-c", probe], capture_output=True, text=True).stdout.strip()
    if not found or not Path(found).resolve().is_relative_to(ROOT / "src"):
        print(f"Installing .{extras}", file=sys.stderr)
        install = [python, "-m", "pip", "install", "--quiet", "--editable", f".{extras}"]
        if status := subprocess.call(install, cwd=ROOT):
            sys.exit(status)
    return python


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("aakaar needs Python 3.11 or later")
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    extras, modules, command = COMMANDS[sys.argv[1]]
    return subprocess.call([prepared(extras, modules), "-m", *command, *sys.argv[2:]], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
