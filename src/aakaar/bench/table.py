"""Format figures as a Markdown table that also lines up in a terminal."""

from collections.abc import Sequence

from aakaar.bench.definition import Size
from aakaar.inspection.tables import duration, with_unit

format_seconds = duration


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 2) -> str:
    """The first `labels` columns are aligned left, and the figures after them right."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = [
            cell.ljust(width) if index < labels else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ]
        return f"| {' | '.join(padded)} |"

    rule = ["-" * (width - 1) + ("-" if i < labels else ":") for i, width in enumerate(widths)]
    return "\n".join(map(line, [header, rule, *rows]))


def format_size(size: Size) -> str:
    return "x".join(map(str, size))


def format_bytes(count: float) -> str:
    return with_unit(count, " ") + "B"


def format_ratio(ratio: float) -> str:
    return f"{ratio:.2f}x"
