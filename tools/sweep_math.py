"""Find the worst error of each float32 math function, against float64.

    python tools/sweep_math.py [--stride N] [--target NAME | --device cuda] [FUNCTION ...]

A function of one argument gets all 2**32 bit patterns, and one of two arguments 2**26 random pairs.
`--stride N` takes an Nth of each. A row is printed as each function ends, so a run that was stopped
goes on by naming the rest. The checksum shows whether two runs gave the same bits, NaNs apart.
The status is 1 if an error passes 4 ULP or a special value is wrong.
"""

import argparse
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch

import aakaar
from aakaar.codegen.cpu.target import NAMED
from aakaar.runtime.cpu import toolchain

UNARY = """sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sigmoid logit erf erfc erfinv
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"""
BINARY = "pow atan2 hypot"
BOUND_ULP = 4
PAIRS = 1 << 26
CHUNK = 1 << 16  # a few float64 arrays of this length stay in cache

# The reference is PyTorch's float64, but for these, which NumPy computes several times faster.
FROM_NUMPY = {name: getattr(np, name) for name in ("sqrt", "exp", "log", "log2", "log10", "tan")}
FROM_NUMPY["logit"] = lambda x: np.log(x / (1 - x))

LARGEST = float(np.finfo(np.float32).max)
SPECIAL = np.array([0, 2.0**-149, 2.0**-126, 0.5, 1, 2, 3, LARGEST, np.inf, np.nan], np.float32)
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])

Operands = tuple[np.ndarray, ...]


class Worst(NamedTuple):
    ulp: float
    at: tuple[float, ...]
    checksum: int  # of all the results


def floats(patterns: np.ndarray) -> np.ndarray:
    return patterns.astype(np.uint32, copy=False).view(np.float32)


@np.errstate(all="ignore")
def errors(got: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """In units of the last place. NaN, exact zeros and poles must be met exactly, with the sign.

    For a finite value, infinity stands for the float after the largest.
    """
    wanted, found = exact.clip(-(2.0**128), 2.0**128), got.astype(np.float64)
    found.clip(-(2.0**128), 2.0**128, out=found)
    found -= wanted
    power = wanted  # the greatest power of two that is not above it
    np.bitwise_and(power.view(np.uint64), 0x7FF << 52, out=power.view(np.uint64))
    found /= power.clip(2.0**-126, 2.0**127, out=power)
    found *= 2.0**23
    np.abs(found, out=found)
    special = np.flatnonzero(np.isnan(found) | np.isinf(exact) | (exact == 0))
    got, exact = got[special], exact[special]
    is_same = (got == exact) & (np.signbit(got) == np.signbit(exact))
    found[special] = np.where(is_same | (np.isnan(got) & np.isnan(exact)), 0, np.inf)
    return found


def is_worst_at_an_end(x: np.ndarray, got: np.ndarray) -> bool:
    """Whether neighbouring floats all gave one value, or all NaN, or each itself.

    A function is monotonic over so short a range, and so is its distance from its argument, so only
    the ends need a reference. Most floats are tiny or huge, and lie in such ranges.
    """
    bits, arguments = got.view(np.uint32), x.view(np.uint32)
    if arguments[0] // CHUNK != arguments[-1] // CHUNK:
        return False
    if np.isnan(got[0]):
        return bool(np.isnan(got).all())
    return bool((bits == (bits[0] if bits[0] == bits[-1] else arguments)).all())


@np.errstate(all="ignore")
def worst_of(name: str, chunks: Iterable[Operands], device: str = "cpu") -> Worst:
    ulp, at, checksum = -1.0, (), 0
    for operands in chunks:
        got = getattr(aakaar, name)(*(aakaar.tensor(x, device=device) for x in operands)).numpy()
        if len(operands) == 1 and is_worst_at_an_end(*operands, got):
            operands, got = (operands[0][[0, -1]],), got[[0, -1]]
        wide = [x.astype(np.float64) for x in operands]
        if name in FROM_NUMPY:
            exact = FROM_NUMPY[name](*wide)
        else:
            exact = getattr(torch, name)(*map(torch.from_numpy, wide)).numpy()
        found = errors(got, exact)
        if found[where := found.argmax()] > ulp:
            ulp, at = float(found[where]), tuple(float(x[where]) for x in operands)
        numbers = got[~is_nan] if (is_nan := np.isnan(got)).any() else got
        checksum = zlib.crc32(numbers.view(np.uint32).sum(dtype=np.uint32).tobytes(), checksum)
    return Worst(ulp, at, checksum)


def singles(stride: int) -> Iterator[Operands]:
    yield (SPECIAL,)
    offsets = (np.arange(CHUNK) * stride).astype(np.uint32)
    for start in range(0, 1 << 32, CHUNK * stride):
        yield (floats(offsets + np.uint32(start)),)


def pairs(name: str, stride: int) -> Iterator[Operands]:
    """Half are any two bit patterns. In the others both matter, and a power is in range."""
    random = np.random.default_rng(0)
    yield SPECIAL.repeat(len(SPECIAL)), np.tile(SPECIAL, len(SPECIAL))
    for _ in range(0, PAIRS, 2 * CHUNK * stride):
        x, y = floats(random.integers(1 << 32, size=(2, CHUNK))) * 1  # quiets the signalling NaNs
        yield x, y
        spread = random.uniform(-1, 1, CHUNK)
        y = spread * 150 / np.log2(np.abs(x)) if name == "pow" else x * spread * 4
        yield (np.abs(x) if name == "pow" else x), y.astype(np.float32)


def sweep(name: str, stride: int, device: str = "cpu") -> Worst:
    return worst_of(name, singles(stride) if name in UNARY.split() else pairs(name, stride), device)


def compile_for(name: str) -> None:
    """Have this process treat its CPU as the named one, which must be the same or a lesser kind."""
    host, target = toolchain.host(), NAMED[name]
    lacking = set(target.features.split(",")) - {"", *host.features.split(",")}
    if lacking or host.triple.split("-")[0] != target.triple.split("-")[0]:
        sys.exit(f"this CPU cannot run {name} code")
    toolchain.host = lambda: toolchain.Machine(host.triple, target.cpu, target.features)


def main() -> int:
    names = f"{UNARY} {BINARY}".split()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", metavar="FUNCTION", help=" ".join(names))
    parser.add_argument("--stride", type=int, default=1, help="(default: 1)")
    parser.add_argument("--target", choices=NAMED, help="(default: this CPU)")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.functions if name not in names]:
        parser.error(f"there is no sweep for {', '.join(unknown)}")
    if arguments.stride < 1:
        parser.error("the stride must be positive")
    if arguments.target:
        compile_for(arguments.target)
    torch.set_num_threads(1)
    aakaar.set_num_threads(1)
    has_failed = False
    print("| function | worst error, ULP | at | checksum |\n| --- | --- | --- | --- |")
    for name in arguments.functions or names:
        ulp, at, checksum = sweep(name, arguments.stride, arguments.device)
        where = ", ".join(str(np.float32(x)) for x in at)
        print(f"| `{name}` | {ulp:.2f} | {where} | {checksum:08x} |", flush=True)
        has_failed |= ulp > BOUND_ULP
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
