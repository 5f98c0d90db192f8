"""A generated program: its source, how it is run, and how two runs are compared."""

from typing import NamedTuple

import numpy as np

TEMPLATE = """\
import numpy as np


def data(seed, shape, low, high):
    return np.random.default_rng(seed).integers(low, high, shape)


def distinct(seed, count, extent):
    return np.random.default_rng(seed).permutation(extent)[:count]


def program(t, read, n, m):
    F = t.nn.functional
{body}


if __name__ == "__main__":
    import aakaar

    for n, m in {sizes}:
        program(aakaar, lambda label, x, tolerance: print(label, x), n, m)
"""


class Read(NamedTuple):
    label: str
    dtype: str
    values: np.ndarray
    tolerance: float


class Program(NamedTuple):
    statements: tuple[str, ...]
    sizes: tuple[tuple[int, int], ...]  # it is run once for each (n, m)

    def __str__(self) -> str:
        body = "\n".join("    " + statement for statement in self.statements)
        return TEMPLATE.format(body=body, sizes=list(self.sizes))

    def namespace(self) -> dict:
        names = {"__name__": "generated"}
        exec(compile(str(self), "<generated>", "exec"), names)
        return names

    def run(self, t) -> list[Read]:
        """What the program reads, when `t` is its tensor library."""
        reads, program = [], self.namespace()["program"]
        for n, m in self.sizes:
            program(t, reader(t, reads, n, m), n, m)
        return reads


def reader(t, reads: list[Read], n: int, m: int):
    """A program's `read`, which appends to `reads`."""

    def read(label, x, tolerance):
        dtype = str(x.dtype).rpartition(".")[2]
        x = x.detach().to(t.float32) if dtype == "bfloat16" else x.detach()
        reads.append(Read(f"{label} at n={n}, m={m}", dtype, np.array(x.numpy()), tolerance))

    return read


def assert_close(found: list[Read], expected: list[Read]) -> None:
    for a, b in zip(found, expected, strict=True):
        _assert_same_type(a, b)
        distance = np.abs(a.values.astype(np.float64) - b.values.astype(np.float64))
        _assert_all(distance <= a.tolerance, a, b, f"by more than {a.tolerance}")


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
