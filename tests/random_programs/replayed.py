"""Run a program under `jit`: record it on other values, and read what a replay gives."""

import ast
import warnings

import numpy as np
from replay.twin_runs import Runs

import aakaar
from random_programs.program import Program, Read, reader

TEMPLATE = """
def body(given, n, m):
    recordings.add()
    reads = []
    {statements}
    return reads
"""


class _Hoist(ast.NodeTransformer):
    """Inputs become arguments, and reads become results."""

    def __init__(self) -> None:
        self.count = 0

    def visit_Call(self, call: ast.Call) -> ast.AST:
        if ast.unparse(call.func) == "t.tensor":
            self.count += 1
            return ast.parse(f"given[{self.count - 1}]", mode="eval").body
        if ast.unparse(call.func) == "read":
            label, x, tolerance = map(ast.unparse, call.args)
            how = ", ".join(map(ast.unparse, call.keywords))
            kept = f"reads.append(({label}, {x}.detach().clone(), {tolerance}, dict({how})))"
            return ast.parse(kept, mode="eval").body
        return self.generic_visit(call)


class _Spy:
    """aakaar, noting the arguments of each `tensor`."""

    def __init__(self) -> None:
        self.calls = []

    def __getattr__(self, name):
        return getattr(aakaar, name)

    def tensor(self, values, **options):
        self.calls.append((values, options))
        return aakaar.tensor(values, **options)


class _Replaying:
    """aakaar, with `jit` on the step of `trained`."""

    def __getattr__(self, name):
        return getattr(aakaar, "jit" if name == "replayed" else name)


def run_replayed(program: Program) -> list[Read] | None:
    """None if a result's shape depends on values, or a gradient is retained: `jit` does neither."""
    if "retain_grad" in program.source():
        return None
    try:
        is_training = "trained(" in program.source()  # its step is what users would replay
        return program.run(_Replaying()) if is_training else _replay_whole(program)
    except RuntimeError as error:
        if "it reads a tensor's value" in str(error):
            return None
        raise


def run_sharing(program: Program) -> list[Read]:
    """Under `jit`, which may fall back, on inputs whose memory NumPy holds."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "jit", RuntimeWarning)
        return _replay_whole(program, shares=True)


def _replay_whole(program: Program, shares: bool = False) -> list[Read]:
    def given(values, how):
        x = aakaar.tensor(values, **how)
        if shares:
            arrays.append(x.detach().numpy())
        return x

    arrays = []
    names = program.namespace() | {"t": aakaar, "F": aakaar.nn.functional, "recordings": Runs()}
    source = TEMPLATE.format(statements="\n    ".join(program.statements))
    exec(ast.unparse(_Hoist().visit(ast.parse(source))), names)
    body, reads = aakaar.jit(names["body"], strict=not shares), []
    for n, m in program.sizes:
        spy = _Spy()
        program.namespace()["program"](spy, lambda *_, **__: None, n, m)
        body([given(np.flip(values), how) for values, how in spy.calls], n, m)
        recordings = len(names["recordings"])
        aakaar.manual_seed(0)
        results = body([given(values, how) for values, how in spy.calls], n, m)
        assert shares or len(names["recordings"]) == recordings, "the second call was not a replay"
        for *result, how in results:
            reader(aakaar, reads, n, m)(*result, **how)
    return reads
