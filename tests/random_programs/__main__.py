"""Compare many random programs with PyTorch. Run it again with the same folder to resume.

The folder gets a line in log.txt for each seed, and a shrunk script for each failure.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
BATCH = 250  # seeds for one process, which must pay for importing PyTorch
STALL_SECONDS = 600


def outcomes(folder: Path) -> dict[int, list[str]]:
    """The last line for each seed: its outcome, its case and its CPU seconds."""
    lines = map(str.split, (folder / "log.txt").read_text().splitlines())
    return {int(words[0]): words[1:] for words in lines if len(words) == 4}


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def work(seeds: list[int], options: argparse.Namespace) -> None:
    import faulthandler

    import pytest
    import torch

    from random_programs.cases import Case
    from random_programs.shrink import shrink

    def log(case: Case, outcome: str, seconds: float) -> None:
        with (options.folder / "log.txt").open("a") as file:
            print(case.seed, outcome, case, f"{seconds:.2f}", file=file)

    def run(case: Case) -> str:
        program = case.program(torch)
        try:
            case.check(program, torch)
        except pytest.skip.Exception:  # a target that cannot run here
            return "skipped"
        except Exception:
            report = f"{case}\n{traceback.format_exc(-3)}"
            print(report, flush=True)
            program = shrink(program, lambda each: case.check(each, torch), options.shrink)
            comment = "".join(f"# {line}\n" for line in report.splitlines())
            (options.folder / f"{case.seed}.py").write_text(comment + str(program))
            return "failed"
        return "passed"

    torch.set_num_threads(1)
    faulthandler.enable()
    for seed in seeds:
        case, start = Case.of(seed), cpu_seconds()
        case = case._replace(family=options.family or case.family, way=options.way or case.way)
        faulthandler.dump_traceback_later(STALL_SECONDS, exit=True)
        log(case, "unfinished", 0)  # which stands if the process dies
        log(case, run(case), cpu_seconds() - start)


def supervise(seeds: list[int], folder: Path) -> None:
    """Run seeds in a process, and after a crash go on from the next."""
    while seeds:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, FOLDER, *sys.argv[1:], "--only", *map(str, seeds)]
            status = subprocess.call(command, env=os.environ | {"AAKAAR_CACHE_DIR": cache})
        done = outcomes(folder)
        left = [seed for seed in seeds if seed not in done]
        if not status or left == seeds or status == -signal.SIGINT:
            return
        seeds = left


def main() -> int:
    parser = argparse.ArgumentParser(prog="python tests/random_programs", description=__doc__)
    parser.add_argument("seeds", help="a range, such as 0:20000")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes")
    parser.add_argument("--family", help="only this one of those in cases.py")
    parser.add_argument("--way", choices=["plain", "jit", "avx512", "avx2", "x86-64", "neon"])
    parser.add_argument("--shrink", type=float, default=10, help="seconds for each failure")
    parser.add_argument("--only", type=int, nargs="+", help="run just these, in this process")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    (options.folder / "log.txt").touch()
    if options.only:
        work(options.only, options)
        return 0

    seeds, before = range(*map(int, options.seeds.split(":"))), outcomes(options.folder)
    left = [seed for seed in seeds if before.get(seed, [""])[0] != "passed"]
    size = min(BATCH, len(left) // options.jobs + 1)
    with ThreadPoolExecutor(options.jobs) as pool:
        batches = (left[start : start + size] for start in range(0, len(left), size))
        list(pool.map(lambda batch: supervise(batch, options.folder), batches))

    after = outcomes(options.folder)
    results = {seed: after.get(seed, ["unrun", "", "0"]) for seed in seeds}
    counts = Counter(outcome for outcome, _, _ in results.values())
    seconds = sum(float(seconds) for _, _, seconds in results.values()) / len(seeds)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()), end="; ")
    print(f"{seconds:.2f} s of CPU each")
    bad = [case for outcome, case, _ in results.values() if outcome in ("failed", "unfinished")]
    print(*bad, sep="\n", end="\n" * bool(bad))
    return bool(bad or counts["unrun"])


if __name__ == "__main__":
    sys.path[0] = str(FOLDER.parent)  # as under pytest
    sys.exit(main())
