"""Run a program under `jit`: record it on other values, and read what a replay gives."""

import ast

import numpy as np

import aakaar
from random_programs.program import Program, Read, reader

TEMPLATE = """
def body(given, n, m):
    recordings.append(1)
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
            kept = f"reads.append(({label}, {x}.detach().clone(), {tolerance}))"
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


def run_replayed(program: Program) -> list[Read] | None:
    """None if the shape of some result depends on values, which `jit` refuses."""
    names = {"t": aakaar, "F": aakaar.nn.functional, "recordings": []}
    source = TEMPLATE.format(statements="\n    ".join(program.statements))
    exec(ast.unparse(_Hoist().visit(ast.parse(source))), names)
    body, reads = aakaar.jit(names["body"]), []
    for n, m in program.sizes:
        spy = _Spy()
        program.namespace()["program"](spy, lambda *_: None, n, m)
        try:
            body([aakaar.tensor(np.flip(values), **how) for values, how in spy.calls], n, m)
        except RuntimeError as error:
            if "cannot read a tensor's value" in str(error):
                return None
            raise
        recordings = len(names["recordings"])
        results = body([aakaar.tensor(values, **how) for values, how in spy.calls], n, m)
        assert len(names["recordings"]) == recordings, "the second call was not a replay"
        for result in results:
            reader(aakaar, reads, n, m)(*result)
    return reads
