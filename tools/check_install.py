"""Install the latest commit as a user would, and use it away from the checkout with no compiler.

    python tools/check_install.py [PYTHON ...]

For each interpreter, by default this one, it installs from a wheel and from a git URL into fresh
environments. Then, with nothing else on PATH, it runs the README's example and `aakaar bench`.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE = f"git+{ROOT.as_uri()}"
COMPILERS = ("cc", "gcc", "g++", "clang", "ld", "nvcc")


def run(*command: object, folder: Path, **variables: str) -> str:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "AAKAAR"))}
    process = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=inherited | variables,
        capture_output=True,
        text=True,
    )
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{process.stdout}{process.stderr}")
    return process.stdout


def check(python: str, requirement: object, folder: Path) -> str:
    run(python, "-m", "venv", "--without-pip", "venv", folder=folder)
    programs, git_only = folder / "venv/bin", folder / "git_only"
    git_only.mkdir()
    (git_only / "git").symlink_to(shutil.which("git"))
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    run(*pip, "install", "--no-compile", requirement, folder=folder, PATH=str(git_only))

    bare = {"PATH": str(programs), "AAKAAR_CACHE_DIR": str(folder / "cache")}
    if found := [name for name in COMPILERS if shutil.which(name, path=bare["PATH"])]:
        sys.exit(f"the environment has {found}")
    probe = "import aakaar, platform; print(platform.python_version(), aakaar.__file__)"
    version, location = run("python", "-c", probe, folder=folder, **bare).split(maxsplit=1)
    if not Path(location).is_relative_to(folder):
        sys.exit(f"aakaar was imported from {location}")
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    printed = run("python", "-W", "error", "-c", example, folder=folder, **bare)
    if (loss := float(re.search(r"loss (\S+)", printed)[1])) > 0.01:
        sys.exit(f"the README's model did not learn: its loss is {loss}")
    run("aakaar", "bench", "--quick", folder=folder, **bare)
    return f"Python {version} trains to a loss of {loss}, and runs aakaar bench"


def main() -> None:
    pythons = [shutil.which(name) or sys.exit(f"there is no {name}") for name in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", SOURCE, folder=scratch)
        [wheel] = scratch.glob("*.whl")
        for python in map(os.path.abspath, pythons or [sys.executable]):
            for label, requirement in {"a wheel": wheel, "a git URL": SOURCE}.items():
                folder = Path(tempfile.mkdtemp(dir=scratch))
                print(f"From {label}: {check(python, requirement, folder)}", flush=True)


if __name__ == "__main__":
    if {"-h", "--help"} & set(sys.argv):
        sys.exit(__doc__)
    main()
