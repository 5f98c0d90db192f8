"""Run PyTorch's OpInfo samples through the back end, forward and backward, beside eager.

    python tools/check_opinfo.py RESULTS [--dtypes float32 ...] [--ops PATTERN] [--samples N]
        [--inference] [--inplace] [--dynamo] [--dynamic] [--noncontiguous] [--special] [--errors]
        [--shard I/N] [--retry]

Each op's verdicts go to the file RESULTS as it ends, so the same command resumes a run, and with
`--retry` repeats what failed. Values, dtypes, shapes, strides and mutations are compared.

    right      as in eager, within PyTorch's tolerance for the op; or an error where eager has one
    rounding   outside that tolerance, but about as near to eager's float64 result as eager is
    pytorch    AOTAutograd fails even with no back end, or gives the same answer as we do
    wrong      any other difference, or no error where eager has one
    raised     an error where eager has none, or a crash

The status is 1 if any sample is wrong or raised. An op that has no lowering gets one batch.
"""

import argparse
import contextlib
import copy
import functools
import gc
import json
import logging
import math
import multiprocessing
import re
import signal
import sys
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import torch
from torch._functorch.aot_autograd import aot_function, make_boxed_func
from torch._subclasses import FakeTensorMode
from torch.testing._comparison import default_tolerances
from torch.testing._internal import common_methods_invocations as opinfos
from torch.utils import _pytree as pytree

from aakaar.importers.backend import autograd_settings, compile_fx
from aakaar.importers.capture.tracing import trace_inference
from aakaar.importers.options import BackendOptions
from aakaar.importers.partition import Partition
from aakaar.importers.segments.segment import Segment
from aakaar.importers.stitching import Stage, stitch

VERDICTS = ("right", "rounding", "pytorch", "wrong", "raised")
FAULTS = ("wrong", "raised")
MODES = ("inference", "inplace", "dynamo", "dynamic", "noncontiguous", "errors")
FIRST_BATCH, BATCH = 3, 12  # samples in one graph
ROUNDING_FACTOR = 4  # how many times eager's own error ours may be
PATIENCE = 900  # seconds for one op

OPTIONS = BackendOptions(eager_random=True)
NO_BACK_END = {"fw_compiler": lambda module, _: make_boxed_func(module.forward)}


class Case:
    """One sample, as a function of its tensors."""

    def __init__(self, op, sample, options):
        self.op, self.is_special = op, False
        self.function = op.op
        if options.inplace:
            variant = op.inplace_variant
            self.function = lambda x, *args, **kwargs: variant(x.clone(), *args, **kwargs)
        self.leaves, self.tree = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        self.tensors = [x for x in self.leaves if torch.is_tensor(x)]

    def __call__(self, tensors):
        tensors = iter(tensors)
        leaves = [next(tensors) if torch.is_tensor(x) else x for x in self.leaves]
        first, arguments, keywords = pytree.tree_unflatten(leaves, self.tree)
        return pytree.tree_leaves(self.function(first, *arguments, **keywords))

    def __str__(self):
        shown = [
            f"{str(x.dtype)[6:]}{list(x.shape)}" if torch.is_tensor(x) else x for x in self.leaves
        ]
        return str(pytree.tree_unflatten(shown, self.tree))

    def changed(self, change):
        other = copy.copy(self)
        other.tensors = [change(x.detach()).requires_grad_(x.requires_grad) for x in self.tensors]
        return other

    def with_special_values(self, dtype):
        """Except where the kernel's own method decides between an infinity and NaN."""
        if self.op.name in ("var_mean", "std_mean"):  # whose mean is Welford's in eager
            return self
        other = self.changed(lambda x: sprinkled(x) if x.dtype is dtype else x)
        if re.search(
            "conv|(batch|instance|group|layer)_norm", self.op.name
        ):  # by an infinite weight
            other.tensors[1:] = self.tensors[1:]
        other.is_special = True
        return other


def program(cases, settings=None):
    """One function for all the cases: eager's, or compiled by AOTAutograd with `settings`."""

    def run_all(*inputs):
        return [case(tensors) for case, tensors in zip(cases, inputs, strict=True)]

    return run_all if settings is None else aot_function(run_all, **settings)


def by_the_short_way(cases):
    """As `program`, for plain inference, which does without AOTAutograd. Or None."""
    graph, mode, results = torch.fx.Graph(), FakeTensorMode(allow_non_fake_inputs=True), []
    for case in cases:  # the graph that Dynamo would make
        fakes = [*map(mode.from_tensor, case.changed(copy.deepcopy).tensors)]
        inputs = [graph.placeholder(f"x{len(graph.nodes)}") for _ in fakes]
        results.append(graph.call_function(lambda x, case=case: case(x), (inputs,)))
        try:
            with mode:
                values = [*fakes, case(fakes)]
        except Exception:
            return None
        for node, value in zip([*inputs, results[-1]], values, strict=True):
            node.meta["example_value"] = value
    graph.output(results)
    if (traced := trace_inference(torch.fx.GraphModule({}, graph))) is None:
        return None
    function = stitch(traced, Stage.INFERENCE, OPTIONS)
    return lambda *inputs: function(*pytree.tree_leaves(inputs))


def through_dynamo(cases, backend, dynamic):
    torch._dynamo.reset()
    return torch.compile(program(cases), backend=backend, dynamic=dynamic)


def without_a_back_end(cases, options):
    if options.dynamo:
        return through_dynamo(cases, "aot_eager", options.dynamic)
    return program(cases, {**NO_BACK_END, "dynamic": options.dynamic})


def through_the_back_end(cases, options):
    dynamic = options.dynamic
    if options.dynamo:
        return through_dynamo(
            cases, functools.partial(compile_fx, options=OPTIONS._asdict()), dynamic
        )
    is_plain = not (dynamic or any(x.requires_grad for case in cases for x in case.tensors))

    @functools.cache
    def compiled():
        short = by_the_short_way(cases) if is_plain else None
        return short or program(cases, {**autograd_settings(OPTIONS), "dynamic": dynamic})

    return lambda *inputs: compiled()(*inputs)


def outcomes(function, cases):
    """For each case, its results, its inputs afterwards and their gradients. Or else the error."""
    try:
        inputs = [case.changed(copy.deepcopy).tensors for case in cases]
        torch.manual_seed(0)
        results = function(*inputs)
        roots = [x for part in results for x in part if getattr(x, "requires_grad", False)]
        leaves = [x for part in inputs for x in part if x.requires_grad]
        if roots and leaves:
            torch.autograd.backward(roots, [*map(cotangent, roots)], inputs=leaves)
    except Exception as error:
        return error
    return [
        {"result": made, "input": given, "gradient": [*map(gradient, given)]}
        for made, given in zip(results, inputs, strict=True)
    ]


def cotangent(x):
    """The same in any batch, and exact in every type."""
    draws = torch.randint(-64, 65, x.shape, generator=torch.Generator().manual_seed(1))
    return (draws / 32).to(x.dtype)


def gradient(x):
    return torch.zeros_like(x) if x.requires_grad and x.grad is None else x.grad


def tolerances(op, dtype):
    """The defaults, or any wider ones that the OpInfo gives for a CPU."""
    rtol, atol = default_tolerances(dtype)
    for entry in op.decorators:
        if getattr(entry, "device_type", None) in (None, "cpu"):
            for decorator in getattr(entry, "decorators", [entry]):
                given = getattr(decorator, "d", {}).get(dtype, 0)
                atol = max(atol, getattr(given, "atol", given))
                rtol = max(rtol, getattr(given, "rtol", 0))
    return {"rtol": rtol, "atol": atol}


def layout(x):
    if x.layout is not torch.strided or not x.numel():
        return x.dtype, tuple(x.shape)
    return (
        x.dtype,
        tuple(x.shape),
        [n for n, extent in zip(x.stride(), x.shape, strict=True) if extent > 1],
    )


def difference(op, found, wanted, exact=None):
    """The first, in words. With `exact`, an error like eager's own is none."""
    for kind, values in wanted.items():
        if len(found[kind]) != len(values):
            return f"{len(found[kind])} {kind}s, not {len(values)}"
        for n, (x, y) in enumerate(zip(found[kind], values, strict=True)):
            if not (torch.is_tensor(x) and torch.is_tensor(y)):
                if repr(x) != repr(y):
                    return f"{kind} {n} is {x}, not {y}"
            elif layout(x) != layout(y):
                return f"{kind} {n} is {layout(x)}, not {layout(y)}"
            elif not op.has_nondeterministic_output:
                try:
                    torch.testing.assert_close(x, y, equal_nan=True, **tolerances(op, y.dtype))
                except AssertionError as error:
                    if not (exact and is_rounding(x, y, exact[kind][n])):
                        return f"{kind} {n}: {' '.join(str(error).split()[4:])[:220]}"
    return None


def is_rounding(found, wanted, exact):
    if not wanted.is_floating_point() or exact.shape != wanted.shape:
        return False
    is_alike = (found == wanted) | (found.isnan() & wanted.isnan())
    ours = (found - exact).abs().masked_fill(is_alike | (found == exact.to(found.dtype)), 0)
    theirs = (wanted - exact).abs().nan_to_num(0, 0)
    gross = torch.finfo(found.dtype).eps ** 0.5 * exact.nan_to_num(0, 0, 0).abs().max().clamp(min=1)
    return bool(ours.max() <= min(ROUNDING_FACTOR * theirs.max(), gross))


def in_float64(x):
    return x.double() if x.is_floating_point() else x


def judged(case, found, wanted, options):
    """A verdict and its reason. An outcome may be an error."""

    def problem(outcome):
        if isinstance(wanted, Exception):
            return None if isinstance(outcome, Exception) else f"eager raises {wanted!r:.200}"
        if isinstance(outcome, Exception):
            return f"{outcome!r:.300}"
        return difference(case.op, outcome, wanted)

    if case.is_special and isinstance(found, dict):
        excuse_nans(found, wanted)
    if (reason := problem(found)) is None:
        return "right", ""
    exact = outcome_of(program([case]), case.changed(in_float64))
    exact = exact if isinstance(exact, dict) else None
    if (
        exact
        and type(found) is type(wanted) is dict
        and not difference(case.op, found, wanted, exact)
    ):
        return "rounding", reason
    traced = outcome_of(without_a_back_end([case], options), case)
    if isinstance(found, Exception) and isinstance(traced, Exception):
        return "pytorch", reason
    if type(found) is type(traced) is dict and problem(traced):
        if case.is_special:
            excuse_nans(found, traced)
        if not difference(case.op, found, traced, exact):
            return "pytorch", reason
    return "raised" if isinstance(found, Exception) else "wrong", reason


def excuse_nans(found, wanted):
    """At a NaN, eager's gradients differ even between a vector loop and its tail."""
    for x, ours, theirs in zip(wanted["input"], found["gradient"], wanted["gradient"], strict=True):
        if theirs is not None:
            ours.copy_(theirs.where(x.isnan() | theirs.isnan(), ours))


def outcome_of(function, case):
    found = outcomes(function, [case])
    return found if isinstance(found, Exception) else found[0]


def sprinkled(x):
    """With a special value in about one element of four."""
    if (dtype := x.dtype) is torch.bool or 0 in x.stride():
        return x
    if dtype.is_floating_point:
        special = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1, -1, 100, -100]
    else:  # the lowest over -1 would trap in eager
        special = [torch.iinfo(dtype).min + 1, torch.iinfo(dtype).max, 1]
    values = torch.tensor(special, dtype=dtype)[torch.randint(len(special), x.shape)]
    return copy.deepcopy(x).copy_(values.where(torch.rand(x.shape) < 0.25, x))


def checked(cases, dtype, options, left):
    """Each case with its verdict and reason. Cases that raise, or draw at random, are run apart."""
    compiled = through_the_back_end(cases, options)
    wanted = outcomes(program(cases), cases)
    has_drawn = not torch.get_rng_state().equal(torch.Generator().manual_seed(0).get_state())
    if len(cases) > 1 and (has_drawn or isinstance(wanted, Exception)):
        return [x for case in cases for x in checked([case], dtype, options, left)]
    found = outcomes(compiled, cases)
    if isinstance(found, Exception) and len(cases) > 1:
        return [x for case in cases for x in checked([case], dtype, options, left)]
    if isinstance(found, KeyError) and options.dynamic and not options.dynamo:
        # A float that is made from sizes needs the symbols to be inputs, as only Dynamo has them.
        return checked(cases, dtype, argparse.Namespace(**vars(options) | {"dynamo": True}), left)
    runs = [(cases, found, wanted, "")]
    if options.special and not left and isinstance(found, list):  # it needs no second compile
        odd = [case.with_special_values(dtype) for case in cases]
        if isinstance(usual := outcomes(program(odd), odd), list):
            runs.append((odd, outcomes(compiled, odd), usual, "with special values, "))
    verdicts = []
    for n, case in enumerate(cases):
        judgements = []
        for versions, *pair, prefix in runs:
            pair = [x if isinstance(x, Exception) else x[n] for x in pair]
            verdict, reason = judged(versions[n], *pair, options)
            judgements.append((case, verdict, prefix + reason))
        verdicts.append(max(judgements, key=lambda x: VERDICTS.index(x[1])))
    return verdicts


@contextlib.contextmanager
def noting_what_is_left():
    """Gives the reason for each ATen op that PyTorch runs."""
    left, place, rerun = {}, Partition.__init__, Segment.run_in_pytorch

    def noted_partition(self, *arguments):
        place(self, *arguments)
        for node, reason in self.reasons.items():
            if isinstance(op := node.target, torch._ops.OpOverload):
                is_free = op.is_view or op is torch.ops.aten.copy_.default or "sym_" in op.name()
                left.update({} if is_free else {op.name().removeprefix("aten::"): reason})

    def noted_rerun(self, *arguments):
        left["a whole segment"] = "a check failed"
        return rerun(self, *arguments)

    with (
        mock.patch.object(Partition, "__init__", noted_partition),
        mock.patch.object(Segment, "run_in_pytorch", noted_rerun),
    ):
        yield left


def samples_of(op, dtype, options):
    """With `--errors`, a type that the op lacks gives a sample too."""
    torch.manual_seed(0)
    is_supported, samples = op.supports_dtype(dtype, "cpu"), []
    if options.errors and dtype is torch.float32 and op.error_inputs_func:
        samples = [x.sample_input for x in op.error_inputs("cpu")]
    elif options.errors and not is_supported:
        with contextlib.suppress(Exception):  # the samples themselves may need the type
            samples = [*op.sample_inputs("cpu", dtype)][-1:]
    elif is_supported and not options.errors:
        has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        has_gradient = has_gradient and not options.inference
        samples = [*op.sample_inputs("cpu", dtype, requires_grad=has_gradient)]
    if options.inplace:
        samples = [x for x in samples if op.inplace_variant and not x.broadcasts_input]
    if options.noncontiguous and not op.name.startswith("sparse"):
        samples = [x.noncontiguous() for x in samples]
    order = torch.randperm(len(samples), generator=torch.Generator().manual_seed(dtype.itemsize))
    return [samples[n] for n in order[: options.samples]]


def check_op(op, dtype, options):
    cases, verdicts = [Case(op, x, options) for x in samples_of(op, dtype, options)], []
    with noting_what_is_left() as left:
        while batch := cases[len(verdicts) :][: BATCH if verdicts else FIRST_BATCH]:
            verdicts += checked(batch, dtype, options, left)
            if "it has no lowering" in left.values() or all(x[1] == "pytorch" for x in verdicts):
                break
    notes = {verdict: f"{case}: {reason}" for case, verdict, reason in verdicts[::-1]}
    return {"counts": Counter(x[1] for x in verdicts), "notes": notes, "left": left}


def record(path, key, entry):
    with path.open("a") as file:
        print(json.dumps([key, entry]), file=file)


def recorded(path):
    """The last entry for each key. None withdraws those before it."""
    entries = dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}
    return {key: entry for key, entry in entries.items() if entry}


def unfinished(jobs, path):
    done = recorded(path)
    return {key: job for key, job in jobs.items() if key not in done}


def work(jobs, options):
    """Each job is on record as a crash until it ends."""
    for key, (op, dtype) in jobs.items():
        crash = {"counts": {"raised": 1}, "notes": {"raised": "the process died"}, "left": {}}
        record(options.results, key, crash)
        signal.alarm(PATIENCE)
        record(options.results, key, check_op(op, dtype, options))


def has_fault(entry):
    return any(verdict in entry["counts"] for verdict in FAULTS)


def report(entries):
    totals, left = Counter(), {}
    for key, entry in entries.items():
        totals.update(entry["counts"])
        left.update(entry["left"])
        if entry["counts"]:
            counts = ", ".join(f"{n} {verdict}" for verdict, n in entry["counts"].items())
            print(f"{key}: {counts}", *["; left:", *entry["left"]] * bool(entry["left"]))
        for verdict in set(FAULTS) & set(entry["notes"]):
            print(f"    {verdict}: {entry['notes'][verdict]}")
    names = {key.split()[0] for key, entry in entries.items() if entry["counts"]}
    print(f"{len(left)} ATen ops were left to PyTorch at least once")
    counts = ", ".join(f"{totals[verdict]} {verdict}" for verdict in VERDICTS)
    print(f"{len(names)} ops, {totals.total()} samples: {counts}")


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    parser.add_argument("--ops", default=".*", help="a regular expression for whole names")
    parser.add_argument("--samples", type=int, help="at most so many for each op and dtype")
    parser.add_argument("--inference", action="store_true", help="ask for no gradients")
    parser.add_argument("--inplace", action="store_true", help="run the in-place variants")
    parser.add_argument("--dynamo", action="store_true", help="go through torch.compile: slower")
    parser.add_argument("--dynamic", action="store_true", help="make every size a symbol")
    parser.add_argument("--noncontiguous", action="store_true", help="put gaps in the inputs")
    parser.add_argument("--special", action="store_true", help="run again with NaN and extremes")
    parser.add_argument("--errors", action="store_true", help="run what eager refuses instead")
    parser.add_argument("--shard", default="0/1", help="I/N takes every Nth op, from the Ith")
    parser.add_argument("--retry", action="store_true", help="repeat the ops that had a fault")
    return parser.parse_args()


def main():
    options = parse_options()
    warnings.simplefilter("ignore")
    logging.disable()  # fake tensors log each error that they raise
    torch.set_num_threads(1)
    gc.freeze()  # each collection would otherwise go through all the OpInfos
    opinfos.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)  # `outcomes` seeds
    shard, shards = map(int, options.shard.split("/"))
    modes = [x for x in MODES if getattr(options, x)]
    jobs = {
        " ".join([op.full_name, name, *modes]): (op, getattr(torch, name))
        for name in options.dtypes
        for op in opinfos.op_db[shard::shards]
        if re.fullmatch(options.ops, op.full_name)
    }
    for key, entry in recorded(options.results).items():
        if options.retry and key in jobs and has_fault(entry):
            record(options.results, key, None)
    while todo := unfinished(jobs, options.results):
        worker = multiprocessing.get_context("fork").Process(target=work, args=(todo, options))
        worker.start()
        worker.join()
    entries = {key: entry for key, entry in recorded(options.results).items() if key in jobs}
    report(entries)
    return any(map(has_fault, entries.values()))


if __name__ == "__main__":
    sys.exit(main())
