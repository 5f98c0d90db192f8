"""Compile native/ into the driver, once for each version of the sources."""

import hashlib
import importlib.util
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

SONAME = "libcuda.so.1"
NATIVE = Path(__file__).parent / "native"
FLAGS = [
    *("-std=c++17", "-O2", "-Wall", "-Wextra", "-ffp-contract=off", "-pthread"),
    *("-shared", "-fPIC", "-fvisibility=hidden", f"-Wl,-soname,{SONAME}", "-Wl,-Bsymbolic"),
    # These two forms of hardening forbid a jump from one stack to another.
    *("-U_FORTIFY_SOURCE", "-fcf-protection=none"),
]


def missing_requirement() -> str | None:
    """Why the emulator cannot run on this machine, if it cannot."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return "the emulated CUDA driver needs Linux on x86-64"
    if not shutil.which("g++"):
        return "the emulated CUDA driver needs g++"
    return None


def build(folder: Path) -> Path:
    """The driver's path. Kernels that it builds are kept beside it."""
    if reason := missing_requirement():
        raise RuntimeError(reason)
    import fcntl  # absent on Windows, where this module must still import

    sources = {path.name: path.read_text() for path in sorted(NATIVE.iterdir())}
    sources["stubs.cpp"] = _stubs()
    digest = hashlib.sha256(repr((sources, FLAGS, shutil.which("g++"))).encode()).hexdigest()
    home = folder.resolve() / digest[:16]
    (home / "kernels").mkdir(parents=True, exist_ok=True)
    with open(home / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / SONAME).exists():
            _compile(sources, home)
    return home / SONAME


def _stubs() -> str:
    """PyCUDA does not load unless every entry point that it names exists."""
    package = importlib.util.find_spec("pycuda")
    names = set()
    for location in package.submodule_search_locations if package else ():
        for extension in Path(location).glob("_driver*.so"):
            names.update(re.findall(rb"\0(cu[A-Z]\w+)(?=\0)", extension.read_bytes()))
    lines = [f"UNSUPPORTED({name.decode()})\n" for name in sorted(names)]
    return '#include "api.h"\n' + "".join(lines)


def _compile(sources: dict[str, str], home: Path) -> None:
    for name, text in sources.items():
        (home / name).write_text(text)
    # As one unit, the standard headers are parsed once.
    parts = [name for name in sources if name.endswith(".cpp") and name != "stubs.cpp"]
    (home / "whole.cpp").write_text("".join(f'#include "{name}"\n' for name in parts))
    # Kernels must still build after a test has changed PATH.
    toolchain = {"COMPILER": shutil.which("g++"), "COMPILER_PATH": os.environ.get("PATH", "")}
    defines = [f"-D{name}={json.dumps(value)}" for name, value in toolchain.items()]
    command = ["g++", *FLAGS, *defines, "whole.cpp", "stubs.cpp", "-ldl", "-o", "draft"]
    subprocess.run(command, cwd=home, check=True)
    (home / "draft").replace(home / SONAME)
