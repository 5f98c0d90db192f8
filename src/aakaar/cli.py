"""The `aakaar` command. Each subcommand is one function for its arguments and one to run it."""

import argparse
import sys
from collections.abc import Sequence

import aakaar
from aakaar.bench import fusion, trials
from aakaar.bench.measure import MismatchError
from aakaar.bench.workloads import WORKLOADS, select
from aakaar.runtime.cuda.errors import CudaError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    parser = argparse.ArgumentParser(prog="aakaar", description=aakaar.__doc__)
    parser.add_argument("--version", action="version", version=f"aakaar {aakaar.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _configure_bench(commands.add_parser("bench", help="time fused against unfused kernels"))

    arguments = parser.parse_args(argv)
    try:
        status: int = arguments.run(arguments)
    except KeyboardInterrupt:
        return 130
    return status


def _configure_bench(parser: argparse.ArgumentParser) -> None:
    parser.description = "Time workloads fused and unfused, after checking them against NumPy."
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)} (default: all)"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="(default: cpu)")
    parser.add_argument("--quick", action="store_true", help="small sizes and few calls")
    parser.set_defaults(run=_run_bench)


def _run_bench(arguments: argparse.Namespace) -> int:
    try:
        workloads = select(arguments.workloads)
    except ValueError as error:
        print(f"aakaar bench: {error}", file=sys.stderr)
        return 2
    effort = trials.QUICK if arguments.quick else trials.FULL[arguments.device]
    try:
        print(fusion.run(workloads, effort, arguments.device))
    except (MismatchError, CudaError) as error:
        print(f"aakaar bench: {error}", file=sys.stderr)
        return 1
    return 0
