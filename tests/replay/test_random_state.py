"""Programs from `state_programs` give the same under jit as without, whether or not they replay.

For more of them: AAKAAR_STATE_SEEDS=0:20000 pytest tests/replay/test_random_state.py
"""

import io
import math
import os
import string
import tempfile
from contextlib import ExitStack, redirect_stdout
from unittest import mock

import numpy as np
import pytest
from replay.state_programs import PRELUDE, generate
from replay.twin_runs import compare, given

import aakaar

pytestmark = [pytest.mark.cpu_only, pytest.mark.slow]

FIRST, END = map(int, os.environ.get("AAKAAR_STATE_SEEDS", "0:200").split(":"))
BATCH = 50
CODE = compile(PRELUDE, "<prelude>", "exec")
PATCHED = [
    (math, "tau"),
    (string, "octdigits"),
    (np, "euler_gamma"),
    (aakaar.nn.Softplus, "forward"),
    (aakaar.nn.functional, "mish"),
    (aakaar.Tensor, "erfc"),
    (aakaar.Tensor, "__pos__"),
]


def _scenario(program):
    def scenario(jit):
        with ExitStack() as stack:
            for owner, name in PATCHED:
                stack.enter_context(mock.patch.object(owner, name, getattr(owner, name)))
            stack.enter_context(mock.patch.dict(os.environ))
            stack.callback(aakaar.set_num_threads, aakaar.get_num_threads())
            printed = stack.enter_context(redirect_stdout(io.StringIO()))
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            exec(CODE, names := {"__name__": "program", "FOLDER": folder, "n": 0})
            exec(program.setup, names)
            body = jit(names["body"])
            for change, f, n in program.calls:
                exec(change, names)
                result = body(given(3), [f, n])
                yield result, eval(program.state, names), printed.getvalue()

    return scenario


@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_a_jitted_function_gives_what_it_gives_undecorated(first):
    calls = runs = 0
    for seed in range(first, first + BATCH):
        program = generate(seed)
        try:
            runs += compare(_scenario(program), warns=...)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{program.setup}\n{program.calls}")
            raise
        calls += len(program.calls)
    assert runs < 0.9 * calls, "so few calls were replayed that this shows nothing"
