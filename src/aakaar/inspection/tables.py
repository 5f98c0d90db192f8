"""Plain-text tables."""

from __future__ import annotations

import itertools
import os
import textwrap
from collections.abc import Collection, Sequence

from aakaar.ir.graph import Line

WIDEST_CELL = 48


def with_unit(count: float, space: str = "") -> str:
    """A count to three figures, such as 4.19M."""
    for unit in ("", "k", "M", "G"):
        if count < 999.5:
            return f"{count:.3g}{space}{unit}"
        count /= 1000
    return f"{count:.3g}{space}T"


def place(line: Line) -> str:
    return f"{os.path.basename(line.file)}:{line.number}"


def places(lines: Sequence[Line]) -> str:
    """Each file once, as in `model.py:12,14 train.py:40`."""
    numbers: dict[str, dict[str, None]] = {}
    for line in lines:
        numbers.setdefault(os.path.basename(line.file), {})[str(line.number)] = None
    return " ".join(f"{file}:{','.join(found)}" for file, found in numbers.items())


def format_table(
    rows: Sequence[Sequence[str]], right_aligned: Collection[int] = (), widest: int = WIDEST_CELL
) -> str:
    """Align the columns, wrapping long cells."""
    lines = [
        line
        for row in rows
        for line in itertools.zip_longest(*(textwrap.wrap(c, widest) for c in row), fillvalue="")
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if number in right_aligned else cell.ljust(width)
            for number, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )


def duration(seconds: float) -> str:
    """A time to three figures, such as 12.5 ms."""
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds:.0f} s"
