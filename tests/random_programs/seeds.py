"""Which seeds are tested, and how a failing one is reported."""

import os

from random_programs.program import Program
from random_programs.shrink import Check, shrink

SHORT_RUN = 44
SEEDS = range(*map(int, os.environ.get("AAKAAR_TEST_SEEDS", "0:150").split(":")))
GPU_SEEDS = SEEDS if "AAKAAR_TEST_SEEDS" in os.environ else SEEDS[:25]  # its kernels compile slowly
CASE_SEEDS = SEEDS if "AAKAAR_TEST_SEEDS" in os.environ else SEEDS[:SHORT_RUN]
SHRINK_SECONDS = float(os.environ.get("AAKAAR_TEST_SHRINK", "5"))


def holds(check: Check, program: Program) -> None:
    """Run `check`, and add to its error a short script that shows the same fault."""
    try:
        check(program)
    except Exception as error:
        shrunk = shrink(program, check, SHRINK_SECONDS)
        error.add_note(f"\nThe program, shrunk, to follow prelude.py:\n{shrunk.source()}")
        raise
