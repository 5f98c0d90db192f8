"""Build PyCUDA and install it beside this interpreter, with no GPU and no CUDA toolkit.

    python tools/build_pycuda.py [--no-install]

The headers come from wheels, and the extension links against a stub of the driver, so it loads
whichever `libcuda.so.1` it meets later: NVIDIA's or tests/emulator. It needs Linux and g++.
The first build takes about two minutes; the wheel is kept in the user's cache folder.
"""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

PYCUDA = "pycuda==2026.1"
HEADERS = ["nvidia-cuda-runtime==13.0.*", "nvidia-cuda-profiler-api==13.0.*"]


def pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def cache_folder() -> Path:
    """One folder for each version of this recipe and each Python ABI."""
    given = Path(os.environ.get("XDG_CACHE_HOME", ""))
    parent = given if given.is_absolute() else Path.home() / ".cache"
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    return parent / "aakaar-pycuda" / f"{sysconfig.get_config_var('SOABI')}-{recipe}"


def make_toolkit(scratch: Path) -> Path:
    """As much of a toolkit as the build reads: the headers and something to link against."""
    pip("install", "--no-deps", "--target", scratch / "headers", *HEADERS)
    root = next((scratch / "headers").rglob("include/cuda.h")).parent.parent
    (root / "stubs").mkdir()
    # One symbol is enough for the linker to record the soname; the rest resolve at load time.
    stub = root / "stubs" / "stub.cpp"
    stub.write_text('extern "C" int cuInit(unsigned) { return 100; }\n')
    link = ["g++", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run([*link, stub, "-o", root / "stubs" / "libcuda.so"], check=True)
    return root


def fetch_source(scratch: Path) -> Path:
    pip("download", "--no-deps", "--no-binary", "pycuda", "--dest", scratch, PYCUDA)
    with tarfile.open(next(scratch.glob("pycuda-*.tar.gz"))) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        archive.extractall(scratch / "source")
    return next((scratch / "source").iterdir())


def build_wheel(scratch: Path) -> Path:
    toolkit, source = make_toolkit(scratch), fetch_source(scratch)
    settings = {
        "CUDA_ROOT": str(toolkit),
        "CUDADRV_LIB_DIR": [str(toolkit / "stubs")],
        "CUDA_ENABLE_CURAND": False,
        "CXXFLAGS": ["-O0", "-g0", "-w"],
    }
    lines = [f"{name} = {value!r}\n" for name, value in settings.items()]
    (source / "siteconf.py").write_text("".join(lines))
    pip("wheel", "--no-deps", "--wheel-dir", scratch, source)
    return next(scratch.glob("pycuda-*.whl"))


def main() -> None:
    parser = argparse.ArgumentParser(description="Build PyCUDA with no CUDA toolkit.")
    parser.add_argument("--no-install", action="store_true", help="only build and keep the wheel")
    arguments = parser.parse_args()
    if sys.platform != "linux" or not shutil.which("g++"):
        sys.exit("build_pycuda: needs Linux and g++")
    cache = cache_folder()
    cache.mkdir(parents=True, exist_ok=True)
    wheel = next(cache.glob("*.whl"), None)
    if wheel is None:
        print(f"building {PYCUDA} in {cache}", flush=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            built = build_wheel(Path(scratch))
            wheel = built.replace(cache / built.name)
    if not arguments.no_install:
        pip("install", wheel)
        print(f"installed {wheel.name}")


if __name__ == "__main__":
    main()
