"""Time the examples' models beside PyTorch eager and ONNX Runtime."""

import argparse
import importlib.util
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing

import machine
import model_peers
from aakaar.bench.table import format_bytes, format_ratio, format_seconds, format_table
from aakaar.bench.workloads import select
from aakaar.inspection.ceilings import cpu_bandwidth
from compare import measure
from model_workloads import MODELS
from peers import FUSED, JIT, Contestant
from report import Case, format_time, idiom_table, remarks
from worker import Worker

_NEEDED = ("torch", "safetensors", "huggingface_hub", "tokenizers", "sklearn", "PIL", "tqdm")
_LEGEND = (
    "Median time of a call: one token, one forward pass or one AdamW step. Each *vs* is the "
    "peer's time over aakaar's without jit: above 1, aakaar is faster."
)


def main() -> int:
    arguments = _parse_arguments()
    contestants, notes = [FUSED, JIT, model_peers.TORCH], []
    if missing := _missing("onnxruntime", "onnx"):
        notes.append(f"ONNX Runtime was skipped: pip install {' '.join(missing)}")
    else:
        contestants.append(model_peers.ONNX)
    cases = [Case(model, kind) for model in arguments.models for kind in model.sizes]
    tokens = [case for case in cases if case.workload.is_per_token]

    for number, case in enumerate(cases, start=1):
        print(f"[{number}/{len(cases)}]", *case.labels, file=sys.stderr)
        with ExitStack() as stack:  # New processes, so that no model is timed beside the last.
            workers = [
                stack.enter_context(closing(Worker(contestant, model_peers.__file__)))
                for contestant in contestants
            ]
            measure(case, workers, arguments.rounds, arguments.seconds)

    sections = [
        _times(cases, contestants),
        _LEGEND,
        _floors(tokens) if tokens else "",
        idiom_table(cases, contestants[2:]),
        remarks(cases, notes),
        f"Rounds: {arguments.rounds}, with turns of {arguments.seconds} s.",
    ]
    print("\n\n".join(section for section in sections if section))
    print(machine.describe(contestant.package for contestant in contestants))
    return 1 if any(case.failures for case in cases) else 0


def _missing(*modules: str) -> list[str]:
    return [name for name in modules if importlib.util.find_spec(name) is None]


def _ratio(ratio: float | None) -> str:
    return "-" if ratio is None else format_ratio(ratio)


def _times(cases: Sequence[Case], contestants: Sequence[Contestant]) -> str:
    peers = contestants[2:]
    header = ["model", "size", *(c.title for c in contestants), *(f"vs {p.title}" for p in peers)]
    rows = [
        case.labels
        + [format_time(case, contestant) for contestant in contestants]
        + [_ratio(case.speed_up([peer])) for peer in peers]
        for case in cases
    ]
    return format_table(header, rows)


def _floors(cases: Sequence[Case]) -> str:
    rows = []
    for case in cases:
        size = case.workload.bytes_per_token
        rate = cpu_bandwidth(size)
        floor, ours = size / rate, case.seconds.get(FUSED)
        memory = [format_bytes(size), f"{format_bytes(round(rate))}/s", format_seconds(floor)]
        rows.append([case.workload.name, *memory, _ratio(ours and ours / floor)])
    header = ["model", "weights", "bandwidth", "floor", "aakaar over floor"]
    return f"A token reads every weight once:\n\n{format_table(header, rows, labels=1)}"


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"{', '.join(MODELS)} (default: all)")
    add("--rounds", type=int, default=5, help="turns for each contestant (default: 5)")
    add("--seconds", type=float, default=0.5, help="the length of a turn (default: 0.5)")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        arguments.models = select(arguments.models, MODELS)
    except ValueError as error:
        parser.error(str(error))
    if missing := _missing(*_NEEDED):
        parser.error(f'{", ".join(missing)} not found: pip install ".[examples]" torch==2.13.0')
    return arguments


if __name__ == "__main__":
    raise SystemExit(main())
