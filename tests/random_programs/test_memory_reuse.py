"""Random writes among tensors of one shape, realized in groups, so that buffers change hands often.

All arithmetic is on integers, which wrap alike in NumPy, so the results must be equal.
"""

import random

import numpy as np
import pytest

import aakaar
from aakaar.engine import retention
from aakaar.passes import copies
from random_programs.seeds import SEEDS

# `a`, `b` and `c` are any of the tensors, and `i` and `j` any rows.
STATEMENTS = [
    "{a} = copy({b})",
    "{a} = {b} * 3 + {c}",
    "{a} = {b} @ {c} + {a}",
    "{a} = {b} - {c}.sum(0)",
    "{a} = {b} + {c}[{i}]",
    "{a} = {b}.T",
    "{a} += 7",
    "{a} -= copy({b})",
    "{a} += {b} @ {c}",
    "{a}[{i}] = 5",
    "{a}[{i}] += 1",
    "{a}[{i}] = copy({b}[:, {j}])",
    "{a}[1:] = {b}[:-1] * 2",
    "{a}[[{i}]] = {b}[{j}] + 1",
    "kept.append({a}[{i}] * 2)",
    "kept.append({a}.sum(1))",
    "realize({a}, {b}, {c})",
    "realize(x, y, z, *kept)",
    "read({a})",
]


def run(statements, make, copy, realize):
    reads = []
    names = {name: make(seed) for seed, name in enumerate("xyz")}
    names.update(copy=copy, realize=realize, kept=[], read=lambda x: reads.append(x.tolist()))
    exec("\n".join(statements), names)
    return reads


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_writes_in_any_order_match_numpy(seed, monkeypatch):
    monkeypatch.setattr(copies, "WORTH_A_SNAPSHOT", 1 << 14 * (seed % 4 == 0))
    monkeypatch.setattr(retention, "COSTLY_COPY", 1 << 20 * (seed % 3 == 0))
    rng, size = random.Random(seed), 9
    statements = [
        rng.choice(STATEMENTS).format(
            **{role: rng.choice("xyz") for role in "abc"},
            **{role: rng.randrange(size) for role in "ij"},
        )
        for _ in range(rng.randint(4, 16))
    ]
    statements += ["realize(x, y, z, *kept)", "for t in (x, y, z, *kept): read(t)"]

    def values(seed):
        return np.random.default_rng(seed).integers(-9, 9, (size, size))

    expected = run(statements, values, np.copy, lambda *_: None)
    found = run(statements, lambda n: aakaar.tensor(values(n)), aakaar.clone, aakaar.realize)
    assert found == expected, "\n".join(statements)
