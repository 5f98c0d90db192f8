"""The `aakaar` command. Each subcommand is one function for its arguments and one to run it."""

import argparse
import os
import sys
from collections.abc import Sequence

import aakaar
from aakaar.bench import fusion, trials
from aakaar.bench.measure import MismatchError
from aakaar.bench.workloads import WORKLOADS, select
from aakaar.inspection import cache_listing
from aakaar.runtime.cuda.errors import CudaError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    parser = argparse.ArgumentParser(prog="aakaar", description=aakaar.__doc__)
    parser.add_argument("--version", action="version", version=f"aakaar {aakaar.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _configure_bench(commands.add_parser("bench", help="time fused against unfused kernels"))
    _configure_cache(commands.add_parser("cache", help="list or clear the compiled code on disk"))

    arguments = parser.parse_args(argv)
    try:
        status: int = arguments.run(arguments)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `head`; the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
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


def _configure_cache(parser: argparse.ArgumentParser) -> None:
    parser.description = "The disk cache of compiled kernels. AAKAAR_CACHE_DIR moves it."
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    for name, action, summary in (
        ("list", cache_listing.listing, "each entry's name, target, size and last use"),
        ("info", cache_listing.summary, "the folder, its size and its limit"),
        ("clear", cache_listing.clear, "delete the entries, and no other file"),
    ):
        actions.add_parser(name, help=summary).set_defaults(run=_run_cache, action=action)


def _run_cache(arguments: argparse.Namespace) -> int:
    try:
        text = arguments.action()
    except OSError as error:
        print(f"aakaar cache: {error.filename}: {error.strerror}", file=sys.stderr)
        return 1
    print(text, flush=True)
    return 0
