"""The `aakaar` command. Each subcommand is one function for its arguments and one to run it."""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence

import aakaar
from aakaar.bench import fusion, trials
from aakaar.bench.measure import MismatchError
from aakaar.bench.workloads import WORKLOADS, select
from aakaar.engine.pending import CPU
from aakaar.inspection import cache_listing, graphs, page, scripts
from aakaar.inspection.plans import backend_named
from aakaar.runtime.cuda.errors import CudaError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    parser = argparse.ArgumentParser(prog="aakaar", description=aakaar.__doc__)
    parser.add_argument("--version", action="version", version=f"aakaar {aakaar.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _configure_bench(commands.add_parser("bench", help="time fused against unfused kernels"))
    _configure_explain(commands.add_parser("explain", help="show what a script compiles to"))
    _configure_cache(commands.add_parser("cache", help="list or clear the compiled code on disk"))

    words = list(sys.argv[1:] if argv is None else argv)
    end = words.index("--") if words[:1] == ["explain"] and "--" in words else len(words)
    passed_on = argparse.Namespace(passed_on=words[end + 1 :])
    arguments, unknown = parser.parse_known_args(words[:end], passed_on)
    if unknown:
        hint = "; put the script's own after --" if words[0] == "explain" else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    try:
        status: int = arguments.run(arguments)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `head`; the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _fail(command: str, message: object, status: int = 1) -> int:
    print(f"aakaar {command}: {message}", file=sys.stderr)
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
        return _fail("bench", error, 2)
    effort = trials.QUICK if arguments.quick else trials.FULL[arguments.device]
    try:
        print(fusion.run(workloads, effort, arguments.device))
    except (MismatchError, CudaError) as error:
        return _fail("bench", error)
    return 0


def _configure_explain(parser: argparse.ArgumentParser) -> None:
    parser.usage = "aakaar explain [-o PAGE] [--target TARGET] SCRIPT [-- ARGUMENT ...]"
    parser.description = "Run a script, and show the kernels of each plan that it builds."
    parser.add_argument("script", metavar="SCRIPT", help="a Python file; it gets what follows --")
    parser.add_argument("-o", "--output", metavar="PAGE", help="write HTML instead of tables")
    parser.add_argument("--target", help="show the code for this, such as cpu:neon or cuda:sm_90")
    parser.set_defaults(run=_run_explain)


def _check_explain(script: str, output: str | None, target: str | None) -> None:
    """Find mistakes before the script has taken its time."""
    if not os.path.isfile(script):
        raise ValueError(f"there is no file {script}")
    if output is not None:
        if os.path.isdir(output) or not os.path.isdir(os.path.dirname(output)):
            raise ValueError(f"cannot write {output}: expected a file in a folder that exists")
        if os.path.exists(output) and os.path.samefile(script, output):
            raise ValueError(f"the page would overwrite the script {script}")
    backend_named(target, CPU)


def _status_of_script(script: str, words: list[str], recording: scripts.Recording) -> int:
    """However a script ends, what it built up to then is worth showing."""
    try:
        scripts.run_script(script, words, recording)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0


def _run_explain(arguments: argparse.Namespace) -> int:
    # The paths are absolute, as the script may change folder.
    script, recording = os.path.abspath(arguments.script), scripts.Recording()
    output = None if arguments.output is None else os.path.abspath(arguments.output)
    try:
        _check_explain(script, output, arguments.target)
    except (ValueError, CudaError) as error:
        return _fail("explain", str(error).removeprefix("explain: "), 2)
    status = _status_of_script(script, arguments.passed_on, recording)
    reports, left_ops = recording.reports(arguments.target), recording.left_ops
    if not reports and not left_ops:
        return _fail("explain", "the script computed nothing", status or 1)
    if count := recording.left_out:
        print(f"aakaar explain: the {count} smallest plans are left out", file=sys.stderr)
    try:
        if output is None:
            print(graphs.as_text(reports, left_ops), flush=True)
        else:
            page.save(output, page.render(os.path.basename(script), reports, left_ops))
            print(f"wrote {arguments.output}")
    except BrokenPipeError:
        raise
    except (OSError, CudaError) as error:
        return _fail("explain", error, status or 1)
    return status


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
        return _fail("cache", f"{error.filename}: {error.strerror}")
    print(text, flush=True)
    return 0
