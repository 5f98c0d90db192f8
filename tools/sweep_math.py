"""Find the worst error of each float32 math function, against PyTorch's float64.

    python tools/sweep_math.py [--stride N] [--between LOW HIGH] [--device cuda] [FUNCTION ...]

It takes every Nth of the 2**32 bit patterns, and then every float near the worst of those;
`--stride 1` is exhaustive. A function of two arguments gets as many random pairs. `--between` takes
every float of a range instead. The status is 1 if an error passes 4 ULP or a special
value is wrong.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

import aakaar

UNARY = """sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sigmoid logit erf erfc erfinv
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"""
BINARY = "pow atan2 hypot"
BOUND_ULP = 4
CHUNK = 1 << 16
WORST_CHUNKS = 32  # the floats round the worst point of each are all swept

LARGEST = float(np.finfo(np.float32).max)
SPECIAL = np.array([0, 2.0**-149, 2.0**-126, 0.5, 1, 2, 3, LARGEST, np.inf, np.nan], np.float32)
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])


class Worst(NamedTuple):
    ulp: float
    at: tuple[float, ...]


def floats(patterns: np.ndarray) -> np.ndarray:
    return patterns.astype(np.uint32).view(np.float32)


@np.errstate(all="ignore")
def errors(got: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """In units of the last place. NaN, exact zeros and poles must be met exactly, with the sign.

    For a finite value, infinity stands for the float after the largest.
    """
    near, far = np.clip(got, -(2.0**128), 2.0**128, dtype=np.float64), 2.0**128
    wanted = np.clip(exact, -far, far)
    power = (wanted.view(np.uint64) & np.uint64(0x7FF << 52)).view(np.float64)
    found = np.abs(near - wanted) / np.clip(power * 2.0**-23, 2.0**-149, 2.0**104)
    special = np.flatnonzero(~np.isfinite(found) | np.isinf(exact) | (exact == 0))
    got, exact = got[special], exact[special]
    is_same = (got == exact) & (np.signbit(got) == np.signbit(exact))
    found[special] = np.where(is_same | (np.isnan(got) & np.isnan(exact)), 0, np.inf)
    return found


def worst_of(name: str, device: str, *operands: np.ndarray) -> Worst:
    with np.errstate(invalid="ignore"):
        operands = tuple(x * np.float32(1) for x in operands)  # quiets the signalling NaNs
    got = getattr(aakaar, name)(*(aakaar.tensor(x, device=device) for x in operands)).numpy()
    exact = getattr(torch, name)(*(torch.from_numpy(x).double() for x in operands)).numpy()
    found = errors(got, exact)
    where = found.argmax()
    return Worst(float(found[where]), tuple(float(x[where]) for x in operands))


def sweep_unary(name: str, stride: int, device: str) -> Worst:
    offsets = np.arange(CHUNK)
    found = [
        worst_of(name, device, floats(start + offsets * stride))
        for start in range(0, 1 << 32, CHUNK * stride)
    ]
    for _, at in sorted(found, key=lambda worst: -worst.ulp)[:WORST_CHUNKS]:
        middle = int(np.float32(at[0]).view(np.uint32))
        found.append(worst_of(name, device, floats(middle - CHUNK // 2 + offsets)))
    return max([*found, worst_of(name, device, SPECIAL)], key=lambda worst: worst.ulp)


def sweep_range(name: str, ends: list[float], device: str) -> Worst:
    first, last = sorted(map(int, np.array(ends, np.float32).view(np.uint32)))
    chunks = (np.arange(n, min(n + CHUNK, last + 1)) for n in range(first, last + 1, CHUNK))
    found = (worst_of(name, device, floats(patterns)) for patterns in chunks)
    return max(found, key=lambda worst: worst.ulp)


def pairs(name: str, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Half are any two bit patterns. In the others both matter, and a power is in range."""
    random = np.random.default_rng(0)
    yield SPECIAL.repeat(len(SPECIAL)), np.tile(SPECIAL, len(SPECIAL))
    for _ in range(0, count, 2 * CHUNK):
        x, y = floats(random.integers(1 << 32, size=(2, CHUNK)))
        yield x, y
        with np.errstate(all="ignore"):
            spread = random.uniform(-1, 1, CHUNK)
            y = spread * 150 / np.log2(np.abs(x)) if name == "pow" else x * spread * 4
            y = y.astype(np.float32)
        yield (np.abs(x) if name == "pow" else x), y


def sweep(name: str, stride: int, device: str = "cpu") -> Worst:
    if name in UNARY.split():
        return sweep_unary(name, stride, device)
    found = (worst_of(name, device, *pair) for pair in pairs(name, (1 << 32) // stride))
    return max(found, key=lambda worst: worst.ulp)


def main() -> int:
    names = f"{UNARY} {BINARY}".split()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", metavar="FUNCTION", help=" ".join(names))
    parser.add_argument("--stride", type=int, default=127, help="(default: 127)")
    parser.add_argument("--between", nargs=2, type=float, metavar=("LOW", "HIGH"))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.functions if name not in names]:
        parser.error(f"there is no sweep for {', '.join(unknown)}")
    if arguments.stride < 1:
        parser.error("the stride must be positive")
    ends, chosen = arguments.between, arguments.functions or names
    if ends and (np.signbit(ends[0]) != np.signbit(ends[1]) or set(chosen) & set(BINARY.split())):
        parser.error("--between takes two numbers of one sign, and functions of one argument")
    torch.set_num_threads(1)
    has_failed = False
    print("| function | worst error, ULP | at |\n| --- | --- | --- |")
    for name in chosen:
        if ends:
            ulp, at = sweep_range(name, ends, arguments.device)
        else:
            ulp, at = sweep(name, arguments.stride, arguments.device)
        print(f"| `{name}` | {ulp:.2f} | {', '.join(str(np.float32(x)) for x in at)} |", flush=True)
        has_failed |= ulp > BOUND_ULP
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
