"""Random loops over elements and rows, which mostly go round the engine, match PyTorch."""

import random

import numpy as np
import pytest

import aakaar

SHAPES = [(4,), (3, 4), (40, 4), (2, 3, 4)]
DTYPES = ["float32", "float32", "float64", "int64", "uint8", "bool"]
SOURCES = ["t.tensor({})", "t.from_numpy({})", "t.from_numpy({}.copy())", "t.tensor({}).clone()"]
SOURCES += ["t.from_numpy({}[1, ...])", "t.ones_like(t.tensor({}))"]
METHODS = "clone float double bool abs max argmax sum any detach t ravel"
NUMBERS = ["0", "2", "-3", "300", "0.5", "True"]


class Twins:
    """Runs each line in both libraries, unless PyTorch refuses it."""

    def __init__(self, torch, seed):
        self.theirs, self.ours = ({"t": t, "np": np} for t in (torch, aakaar))
        self.random, self.names, self.lines = random.Random(seed), [], []

    def run(self, line):
        try:
            exec(line, self.theirs)
        except (RuntimeError, TypeError, IndexError):
            return False
        self.lines.append(line)
        exec(line, self.ours)
        return True

    def define(self, expression):
        if self.run(f"{(name := f'v{len(self.lines)}')} = {expression}"):
            self.names.append(name)

    def part(self):
        name = self.random.choice(self.names)
        shape = self.theirs[name].shape[: self.random.randint(0, 3)]
        at = [self.random.choice([":", *map(str, range(-n, n))]) for n in shape]
        return (
            f"{name}[{self.random.choice([', ', ']['][: 1 + (':' not in at)]).join(at) or '...'}]"
        )

    def value(self):
        return self.part() if self.random.random() < 0.6 else self.random.choice(NUMBERS)

    def check(self, name):
        theirs, ours = self.theirs[name], self.ours[name]
        program = "\n".join([*self.lines, name])
        assert str(theirs.dtype).split(".")[-1] == str(ours.dtype).split(".")[-1], program
        np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=1e-5, err_msg=program)


@pytest.mark.parametrize("seed", range(30))
def test_reads_writes_and_ops_on_pieces_match_pytorch(seed, torch, interpreted):
    twins = Twins(torch, seed)
    choose, part, value = twins.random.choice, twins.part, twins.value
    statements = [
        lambda: twins.define(part()),
        lambda: twins.define(f"{part()} {choose(['+', '-', '*', '/', '>', '=='])} {value()}"),
        lambda: twins.define(f"{value()} {choose('+-*/')} {part()}"),
        lambda: twins.define(f"{part()}.{choose(METHODS.split())}()"),
        lambda: twins.define(f"t.stack([{part()}, {part()}])"),
        lambda: twins.run(f"{part()} = {value()} * 1"),
        lambda: twins.run(f"{part()} {choose('+-*')}= {value()} * 1"),
        lambda: twins.run(f"a{choose('012')}.flat[{choose('0123')}] = 1"),
        lambda: twins.run(f"held = {part()}.numpy(); held[...] = 1; {choose(['del held', ''])}"),
        lambda: twins.check(choose(twins.names)),
    ]
    with interpreted():
        for array in ("a0", "a1", "a2"):
            drawn = f"np.random.default_rng({seed}).integers(-3, 6, {choose(SHAPES)})"
            twins.run(f"{array} = {drawn}.astype('{choose(DTYPES)}')")
            twins.define(choose(SOURCES).format(array))
        for _ in range(40):
            choose(statements)()
        for name in [*twins.names, "a0", "a1", "a2"]:
            twins.check(name)
