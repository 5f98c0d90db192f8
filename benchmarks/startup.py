"""Time what a fresh process pays: the import, and a first softmax with a cold or warm cache."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass

import machine
from aakaar.bench.table import format_ratio, format_seconds, format_size, format_table

_IMPORT = """
import time
start = time.perf_counter()
import {modules}
seconds = time.perf_counter() - start
print([seconds, 0])
"""

# Nothing of aakaar's runs between the import and the clock, so set-up that it defers is counted.
_SOFTMAX = """
import time
import aakaar
import numpy as np
x = np.random.default_rng(0).standard_normal({shape}, dtype=np.float32)
start = time.perf_counter()
out = aakaar.nn.functional.softmax(aakaar.tensor(x), dim=-1)
aakaar.realize(out)
seconds = time.perf_counter() - start
print([seconds, aakaar.stats().kernels_compiled])

from aakaar.bench.measure import compare
from aakaar.bench.workloads import SOFTMAX
compare("softmax", out.numpy(), *SOFTMAX.reference(x.astype(np.float64)))
"""

_BASELINE = "numpy, llvmlite.binding"


@dataclass(frozen=True)
class Run:
    seconds: float
    kernels_compiled: int


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=11, help="processes for each figure")
    parser.add_argument(
        "--shape", type=int, nargs=2, default=[256, 1024], metavar=("ROWS", "COLUMNS")
    )
    arguments = parser.parse_args()
    if min(arguments.runs, *arguments.shape) < 1:
        parser.error("--runs and --shape must be at least 1")

    shape = tuple(arguments.shape)
    # In order: each warm run finds the cache that the cold run before it filled.
    scripts = {
        f"import {_BASELINE}": _IMPORT.format(modules=_BASELINE),
        "import aakaar": _IMPORT.format(modules="aakaar"),
        f"first softmax {format_size(shape)}, empty cache": _SOFTMAX.format(shape=shape),
        f"first softmax {format_size(shape)}, warm disk cache": _SOFTMAX.format(shape=shape),
    }
    _run_round(scripts)  # Not counted: it writes the bytecode and fills the file cache.
    runs: defaultdict[str, list[Run]] = defaultdict(list)
    for number in range(1, arguments.runs + 1):
        print(f"[{number}/{arguments.runs}]", file=sys.stderr)
        for label, run in _run_round(scripts).items():
            runs[label].append(run)

    medians = {label: statistics.median(run.seconds for run in runs[label]) for label in runs}
    rows = [
        [
            label,
            format_seconds(median),
            format_seconds(min(run.seconds for run in runs[label])),
            str(max(run.kernels_compiled for run in runs[label])),
        ]
        for label, median in medians.items()
    ]
    ratio = medians["import aakaar"] / medians[f"import {_BASELINE}"]
    print(
        format_table(["fresh process", "median", "fastest", "kernels compiled"], rows, labels=1),
        end="\n\n",
    )
    print(f"`import aakaar` takes {format_ratio(ratio)} as long as `import {_BASELINE}`.")
    print(f"Softmax times start after the import. Processes for each figure: {arguments.runs}.")
    print(machine.describe())
    return 0


def _run_round(scripts: dict[str, str]) -> dict[str, Run]:
    """Run each script in a new process. They share one kernel cache, which starts empty."""
    runs = {}
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"AAKAAR_CACHE_DIR": cache}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has bytecode.
        for label, script in scripts.items():
            command = [sys.executable, "-c", script]
            child = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
            if child.returncode != 0:
                raise SystemExit(f"{label}: the process ended with status {child.returncode}")
            runs[label] = Run(*json.loads(child.stdout.splitlines()[-1]))
    return runs


if __name__ == "__main__":
    raise SystemExit(main())
