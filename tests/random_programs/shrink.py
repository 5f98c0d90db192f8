"""Cut a failing program down to the statements that it needs in order to fail."""

import re
import time
import traceback
from collections.abc import Callable, Iterator

from random_programs.program import Program

Check = Callable[[Program], None]


def shrink(program: Program, check: Check, seconds: float) -> Program:
    """A smaller program on which `check` raises the same kind of error from the same function."""
    deadline = time.monotonic() + seconds
    wanted = _failure(program, check)
    while True:
        before = program
        for position in reversed(range(len(program.statements))):
            for candidate in _smaller(program, position):
                if time.monotonic() > deadline:
                    return program
                if _failure(candidate, check) == wanted:
                    program = candidate
                    break
        if program == before:
            return program


def _failure(program: Program, check: Check) -> object:
    try:
        check(program)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return type(error), frame.filename, frame.name
    return None


def _smaller(program: Program, position: int) -> Iterator[Program]:
    """The program without one statement and all that depends on it, then without one run."""
    kept, lost = list(program.statements[:position]), set()
    for number, statement in enumerate(program.statements[position:]):
        if number and lost.isdisjoint(re.findall(r"\bv\d+\b", statement)):
            kept.append(statement)
        else:
            lost.update(re.findall(r"^(?:def )?(v\d+)(?: = |\()", statement))
    yield program._replace(statements=tuple(kept))
    if len(program.sizes) > max(position, 1):
        yield program._replace(sizes=program.sizes[:position] + program.sizes[position + 1 :])
