"""A seed picks a program and a way to run it, and the result must be PyTorch's."""

import random
import re
from typing import NamedTuple
from unittest import mock

from codegen.guards import guarded
from engine.harness import threads

import aakaar
from aakaar.engine import plans
from aakaar.runtime.cpu import executable
from random_programs.estimates import Unsuitable
from random_programs.families import from_templates
from random_programs.generate import generate
from random_programs.program import Program, Read, assert_close, assert_identical
from random_programs.replayed import run_replayed, run_sharing

FAMILIES = {"effects": 3, "catalog": 5, "special": 4, "layers": 2, "draws": 1}
FAMILIES |= {"transforms": 2, "gradients": 2, "training": 1, "overwriting": 2, "sharing": 3}
WAYS = {"plain": 8, "jit": 4, "avx512": 2, "avx2": 2, "x86-64": 2, "neon": 2}  # targets are guarded


def _realizing(program: Program) -> Program:
    """With each result computed as soon as it is made."""
    lines = (re.sub(r"^(v\d+) = .*", r"\g<0>; \1.realize()", line) for line in program.statements)
    return program._replace(statements=tuple(lines))


class Case(NamedTuple):
    seed: int
    family: str
    varying: bool
    way: str
    threads: int

    @classmethod
    def of(cls, seed: int) -> "Case":
        rng = random.Random(f"case {seed}")
        [family], [way] = (rng.choices(list(each), each.values()) for each in (FAMILIES, WAYS))
        return cls(seed, family, rng.random() < 0.25, way, rng.randint(1, 4))

    def __str__(self) -> str:
        return f"{self.seed}-{self.family}{'-varying' * self.varying}-{self.way}-{self.threads}"

    def program(self, torch) -> Program:
        if self.family in ("effects", "sharing"):
            return generate(self.seed, self.varying, shares=self.family == "sharing")
        return from_templates(torch, self.family, self.seed, self.varying)

    def check(self, program: Program, torch) -> None:
        try:
            expected = program.run(torch)
        except Exception as error:  # shrinking has broken it
            raise Unsuitable from error
        plans.forget_plans()  # so that a seed does the same, whatever ran before it
        with threads(self.threads), mock.patch.object(executable, "SHARED_WORK", 0):
            found = self._run(program)
        assert_close(found, expected)
        if self.family == "draws" and self.way in ("plain", "jit"):
            with threads(1):
                assert_identical(found, _realizing(program).run(aakaar))

    def _run(self, program: Program) -> list[Read]:
        if self.way == "plain":
            return program.run(aakaar)
        if self.way == "jit" and self.family == "sharing":
            return run_sharing(program)
        if self.way == "jit":
            return run_replayed(program) or program.run(aakaar)
        with guarded(self.way):
            return program.run(aakaar)
