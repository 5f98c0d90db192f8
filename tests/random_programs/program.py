"""A generated program: its source, how it is run, and how two runs are compared."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import aakaar
from random_programs import prelude

TEMPLATE = """
def program(t, read, n, m):
    F = t.nn.functional
{body}


if __name__ == "__main__":
    for n, m in {sizes}:
        aakaar.manual_seed(0)
        program(aakaar, lambda label, x, *_, **__: print(label, x), n, m)
"""


class Read(NamedTuple):
    label: str
    dtype: str
    values: np.ndarray
    tolerance: float
    relative: float = 0  # more tolerance, as a share of each element
    signs: bool = False  # whether those of zeros count


class Program(NamedTuple):
    statements: tuple[str, ...]
    sizes: tuple[tuple[int, int], ...]  # it is run once for each (n, m)

    def __str__(self) -> str:
        return f"{Path(prelude.__file__).read_text()}\n{self.source()}"

    def source(self) -> str:
        body = "\n".join("    " + statement for statement in self.statements)
        return TEMPLATE.format(body=body, sizes=list(self.sizes))

    def namespace(self) -> dict:
        names = vars(prelude) | {"__name__": "generated"}
        exec(compile(self.source(), "<generated>", "exec"), names)
        return names

    def run(self, t) -> list[Read]:
        """What the program reads, when `t` is its tensor library."""
        reads, program = [], self.namespace()["program"]
        for n, m in self.sizes:
            aakaar.manual_seed(0)
            program(t, reader(t, reads, n, m), n, m)
        return reads


def reader(t, reads: list[Read], n: int, m: int):
    """A program's `read`, which appends to `reads`."""

    def read(label, x, tolerance, **how):
        dtype = str(x.dtype).rpartition(".")[2]
        x = x.detach().to(t.float32) if dtype == "bfloat16" else x.detach()
        x = x if t is aakaar else x.clone()  # PyTorch crashes on reading a zero that has no memory
        values = np.array(x.numpy(force=True))
        reads.append(Read(f"{label} at n={n}, m={m}", dtype, values, tolerance, **how))

    return read


def assert_close(found: list[Read], expected: list[Read]) -> None:
    for a, b in zip(found, expected, strict=True):
        _assert_same_type(a, b)
        x, y = a.values.astype(np.float64), b.values.astype(np.float64)
        with np.errstate(invalid="ignore"):
            is_close = np.abs(x - y) <= a.tolerance + a.relative * np.abs(y)
        agree = np.where(np.isfinite(y), is_close, (x == y) | (np.isnan(x) & np.isnan(y)))
        _assert_all(agree, a, b, f"by more than {a.tolerance}")
        if a.signs:
            _assert_all((y != 0) | (np.signbit(x) == np.signbit(y)), a, b, "in sign")


def assert_identical(found: list[Read], expected: list[Read]) -> None:
    for a, b in zip(found, expected, strict=True):
        _assert_same_type(a, b)
        bits = f"u{a.values.itemsize}"
        _assert_all(a.values.view(bits) == b.values.view(bits), a, b, "in their bits")


def _assert_same_type(a: Read, b: Read) -> None:
    found, expected = (f"{read.dtype}{list(read.values.shape)}" for read in (a, b))
    assert found == expected, f"{a.label} is {found}, not {expected}"


def _assert_all(agree: np.ndarray, a: Read, b: Read, how: str) -> None:
    if not agree.all():
        first = tuple(np.argwhere(~agree)[0].tolist())
        raise AssertionError(
            f"{a.label}: {np.sum(~agree)} of {agree.size} elements differ {how}; "
            f"at {first}, {a.values[first].item()} is not {b.values[first].item()}"
        )
