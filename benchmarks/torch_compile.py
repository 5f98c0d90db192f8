"""Time `torch.compile(model, backend="aakaar")` beside eager, Inductor and ONNX Runtime."""

import argparse
import importlib.util
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import machine
from aakaar.bench.workloads import select
from compare import attempt, race
from on_torch import contestants, tables
from on_torch.architectures import ARCHITECTURES, MAIN, OTHERS, Architecture
from on_torch.contestants import CONTESTANTS, ONNX
from on_torch.records import FIRST_CALL, MEASURES, TRAINING, Measure, Row, Run
from on_torch.trials import SharedModel, Trial, make_trials
from peers import Contestant
from worker import Worker

_HERE = Path(__file__).resolve().parent
_LISTS = {"main": MAIN, "others": OTHERS}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse_arguments(argv)
    chosen, notes = _choose(arguments)
    run = Run.load(arguments.save) if arguments.save and arguments.save.exists() else Run()
    packages = [each.package for each in chosen] + [each.library for each in arguments.models]
    with ExitStack() as stack:
        workers = {c: stack.enter_context(closing(_worker(c, arguments.cache))) for c in chosen}
        for row in _measure_all(arguments, workers, run):
            run.add(row)
            run.setting = machine.describe(["torch", *packages])
            if arguments.save:  # As it goes, so that an interrupted run is not lost.
                run.save(arguments.save)
    print(tables.render(run, notes))
    return 1 if any(row.failures for row in run.rows.values()) else 0


def _choose(arguments: argparse.Namespace) -> tuple[list[Contestant], list[str]]:
    """The contestants, and a note on any that cannot run here."""
    libraries = {"aakaar", *arguments.peers} - {*arguments.skip}
    chosen = [each for each in CONTESTANTS.values() if _library(each) in libraries]
    if ONNX in chosen and (missing := _missing(["onnxruntime", "onnxscript"])):
        chosen.remove(ONNX)
        return chosen, [f"ONNX Runtime was skipped: pip install {' '.join(missing)}"]
    return chosen, []


def _library(contestant: Contestant) -> str:
    return contestant.name.removesuffix("-frozen")


def _missing(modules: Sequence[str]) -> list[str]:
    return [name for name in dict.fromkeys(modules) if importlib.util.find_spec(name) is None]


def _worker(contestant: Contestant, cache: Path) -> Worker:
    environment = {
        "AAKAAR_CACHE_DIR": str(cache / "aakaar"),
        "TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"),
        "KINETO_LOG_LEVEL": "6",  # The profiler would announce each start and stop.
        "PYTHONPATH": os.pathsep.join([str(_HERE), *sys.path]),
    }
    return Worker(contestant, contestants.__file__, environment)


def _measure_all(
    arguments: argparse.Namespace, workers: Mapping[Contestant, Worker], run: Run
) -> Iterator[Row]:
    start = time.perf_counter()
    for architecture in arguments.models:
        measures = [m for m in arguments.measures if not _is_kept(arguments, run, architecture, m)]
        if not measures:
            continue
        with TemporaryDirectory() as folder:
            model = SharedModel.build(architecture, Path(folder))
            trials = {
                is_training: make_trials(model, is_training, arguments.cache)
                for is_training in {measure == TRAINING for measure in measures}
            }
            for measure in measures:
                is_training = measure == TRAINING
                row = Row(architecture, measure.name, architecture.size(is_training))
                print(f"[{time.perf_counter() - start:.0f} s]", *row.labels, file=sys.stderr)
                entrants = [workers[each] for each in measure.contestants if each in workers]
                if measure == FIRST_CALL:
                    _time_first_calls(row, entrants, trials[is_training][0])
                else:
                    _time_calls(row, entrants, trials[is_training], arguments)
                yield row


def _is_kept(
    arguments: argparse.Namespace, run: Run, architecture: Architecture, measure: Measure
) -> bool:
    return arguments.resume and any(not row.failures for row in run.select([architecture], measure))


def _time_calls(
    row: Row, workers: Sequence[Worker], trials: Sequence[Trial], arguments: argparse.Namespace
) -> None:
    race(row, workers, trials, arguments.rounds, arguments.seconds)
    for worker in workers:
        with attempt(row, worker):
            if worker.contestant == row.measure.ours and worker.contestant in row.seconds:
                row.torch_shares = worker.request("torch_shares")
            worker.request("release")


def _time_first_calls(row: Row, workers: Sequence[Worker], trial: Trial) -> None:
    start, outside_before = time.perf_counter(), _outside_seconds()
    for contestant in (worker.contestant for worker in workers):
        with (
            TemporaryDirectory() as empty,
            closing(_worker(contestant, Path(empty))) as fresh,
            attempt(row, fresh),
        ):
            row.seconds[contestant] = fresh.first_call(row.workload.name, row.size, trial)
    row.outside_load = (_outside_seconds() - outside_before) / (time.perf_counter() - start)


def _outside_seconds() -> float:
    """CPU time spent by all but this process, its ended children and the compilers they ran."""
    ours = os.times()
    children = ours.children_user + ours.children_system
    return machine.busy_seconds() - ours.user - ours.system - children


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    libraries = list(dict.fromkeys(map(_library, CONTESTANTS.values())))
    lists = (f"{name} ({', '.join(each.name for each in group)})" for name, group in _LISTS.items())
    add("models", nargs="*", metavar="MODEL", help=f"{'; '.join(lists)}. Default: main")
    add("--measures", nargs="*", choices=list(MEASURES), default=list(MEASURES))
    add("--peers", nargs="*", choices=libraries, default=libraries, help="default: all")
    add("--skip", nargs="+", choices=libraries, default=[], help="leave these out")
    add("--rounds", type=int, default=5, help="turns for each contestant (default: 5)")
    add("--seconds", type=float, default=0.2, help="the length of a turn (default: 0.2)")
    add("--save", type=Path, metavar="JSON", help="add the figures to this file, and print it all")
    add("--resume", action="store_true", help="keep the saved rows that have no failure")
    add(
        "--cache",
        type=Path,
        default=_HERE.parent / "build/torch_compile",
        metavar="FOLDER",
        help="for compiled kernels and exported models (default: build/torch_compile)",
    )
    arguments = parser.parse_args(argv)
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.save and (arguments.save.is_dir() or not arguments.save.parent.is_dir()):
        parser.error(f"--save: {arguments.save} is not a file in a folder that exists")
    if arguments.resume and not arguments.save:
        parser.error("--resume needs --save")
    try:
        arguments.models = _select_models(arguments.models or ["main"])
    except ValueError as error:
        parser.error(str(error))
    if missing := _missing([architecture.library for architecture in arguments.models]):
        parser.error(f"not found: pip install {' '.join(missing)}")
    arguments.measures = [MEASURES[name] for name in dict.fromkeys(arguments.measures)]
    arguments.cache = arguments.cache.resolve()
    return arguments


def _select_models(names: Sequence[str]) -> list[Architecture]:
    groups = ([each.name for each in _LISTS[name]] if name in _LISTS else [name] for name in names)
    return select([name for group in groups for name in group], ARCHITECTURES)


if __name__ == "__main__":
    raise SystemExit(main())
