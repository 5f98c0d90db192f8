"""Check what is too large or too long for the test suite. It takes minutes, and 8 GiB of memory.

    python tools/check_scale.py [large] [steps] [shapes] [compile] [layers] [tangles]

Each check runs in a process of its own, with an empty kernel cache. It needs Linux.
"""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import aakaar
from aakaar import nn
from aakaar.compiler import settings

FLAT_MIB = 4  # what the allocator may add while memory counts as flat
LINEAR = 2  # how much more a node may cost in a graph ten times as large
MOST_TANGLE_SECONDS = 3


def expect(what: str, found: object, wanted: object) -> None:
    print(f"  {what}: {found}", flush=True)
    if found != wanted:
        sys.exit(f"  expected {wanted}")


def large() -> None:
    """A tensor of more than 2**31 elements is indexed correctly."""
    rows, columns, period = 32_771, 65_537, 251
    count = rows * columns
    x = (aakaar.arange(count) % period).to(aakaar.uint8).realize()
    far = [2**31 - 1, 2**31, 2**31 + 1, count - 1]
    values = [position % period for position in far]
    turns, rest = divmod(count, period)
    total = turns * sum(range(period)) + sum(range(rest))
    grid, last_column = x.view(rows, columns), np.arange(columns - 1, count, columns) % period
    expect("elements", x.numel(), 2_147_713_027)
    expect("by number", [x[position].item() for position in far], values)
    expect("by tensor", x[aakaar.tensor(far)].tolist(), values)
    expect("by int32 row", grid[aakaar.tensor([rows - 1]).int()][0, -1].item(), values[-1])
    expect("a long step", (x[:: 2**31] + 0).tolist(), [0, values[1]])
    expect("a transpose", (grid.T[-1] + 0).tolist() == last_column.tolist(), True)
    expect("reversed", x.flip(0)[[0, -1]].tolist(), [values[-1], 0])
    expect("sum", x.sum().item(), total)
    expect("sum by rows", grid.sum(1).sum().item(), total)
    expect("sum by columns", grid.sum(0).sum().item(), total)
    x[2**31 + 5] = 254
    x[aakaar.tensor([count - 2])] = 255
    expect("argmax after writes", x.argmax().item(), count - 2)
    expect("a slice", (x[2**31 + 4 : 2**31 + 6] + 0).tolist(), [(2**31 + 4) % period, 254])
    expect("a count", (x < period).sum().item(), count - 2)
    expect("through NumPy", aakaar.from_numpy(x.numpy())[-2].item(), 255)


def resident_mib() -> float:
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def expect_flat(step: Callable[[int], object], count: int) -> None:
    """The caches may fill in the first half, and nothing may grow in the second."""
    held = []
    for number in range(1, count + 1):
        step(number)
        if number % (count // 10) == 0:
            held.append(resident_mib())
    print(f"  resident MiB at each tenth: {' '.join(f'{mib:.0f}' for mib in held)}")
    print(f"  {aakaar.stats()}")
    expect("flat", max(held[5:]) - max(held[:5]) < FLAT_MIB, True)


def trainer() -> Callable[[tuple[int, ...]], aakaar.Tensor]:
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
    optimizer = aakaar.optim.Adam(model.parameters())

    def step(shape: tuple[int, ...]) -> aakaar.Tensor:
        x = aakaar.randn(*shape, 4)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), x.sin())
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def steps() -> None:
    """100,000 training steps, with a running total that is never read, hold flat memory."""
    step, total = trainer(), aakaar.zeros(())
    expect_flat(lambda _: total.add_(step((8,))), 100_000)


def shapes() -> None:
    """Training on 5,000 distinct shapes holds flat memory."""
    step = trainer()
    sizes = [(batch, length) for batch in range(2, 52) for length in range(2, 102)]
    np.random.default_rng(0).shuffle(sizes)
    expect_flat(lambda number: step(sizes[number - 1]), len(sizes))


def chain(nodes: int) -> list[aakaar.Tensor]:
    y = x = aakaar.rand(8, 8).realize()
    for _ in range(nodes // 3):
        y = (y * 0.5 + x).tanh()
    return [y]


def outputs(nodes: int) -> list[aakaar.Tensor]:
    x = aakaar.rand(8, 8).realize()
    return [(x * (n + 0.5)).sin() for n in range(nodes // 2)]


def gradient(nodes: int) -> list[aakaar.Tensor]:
    x = aakaar.rand(8).realize().requires_grad_()
    terms = [(x * (n + 0.5)).sin() for n in range(nodes // 3)]
    while len(terms) > 1:
        terms = [sum(terms[n + 1 : n + 2], terms[n]) for n in range(0, len(terms), 2)]
    terms[0].sum().backward()
    return [x.grad]


def products(nodes: int) -> list[aakaar.Tensor]:
    x = aakaar.rand(8, 8).realize()
    return [aakaar.stack([((x * (n + 0.5)) @ x).relu().exp().sum() for n in range(nodes // 6)])]


def terms(nodes: int) -> list[aakaar.Tensor]:
    return [aakaar.stack([aakaar.tensor([n + 0.5]).square() for n in range(nodes // 4)]).sum()]


def one_weight(nodes: int) -> list[aakaar.Tensor]:
    weight, x = aakaar.rand(8, 8).realize().requires_grad_(), aakaar.rand(8, 8).realize()
    aakaar.stack([((x * (n + 0.5)) @ weight).tanh() for n in range(nodes // 10)]).sum().backward()
    return [weight.grad]


def seconds(work: Callable[[], object]) -> float:
    """Of the processor, on all threads, with every graph compiled whole."""
    start = time.process_time()
    with settings.overridden(op_by_op=False):
        work()
    return time.process_time() - start


def compile_time() -> None:
    """The processor time to capture and compile a node is alike at 10,000 and 100,000 nodes."""
    for program in (chain, outputs, gradient, products, terms, one_weight):
        costs = [
            seconds(lambda program=program, n=n: aakaar.realize(*program(n))) / n * 1e6
            for n in (1_000, 10_000, 100_000)  # the first warms up
        ]
        print(f"  {program.__name__}: {costs[1]:.0f} and {costs[2]:.0f} us a node")
        expect("linear", costs[2] < LINEAR * costs[1], True)


def first_step(depth: int) -> None:
    model = nn.Sequential(*(nn.TransformerEncoderLayer(32, 4, 64) for _ in range(depth)))
    optimizer, x = aakaar.optim.Adam(model.parameters()), aakaar.randn(16, 2, 32).realize()
    model(x).square().mean().backward()
    optimizer.step()


def layers() -> None:
    """A training step of ten times the layers takes at most twelve times as long to compile."""
    costs = [seconds(partial(first_step, depth)) for depth in (2, 20, 200)]  # the first warms up
    print(f"  {costs[1]:.1f} s for 20 transformer layers, and {costs[2]:.1f} s for 200")
    expect("linear", costs[2] < 12 * costs[1], True)


def tangle(seed: int) -> None:
    rng = np.random.default_rng(seed)
    leaf = aakaar.rand(3, 5, 7, 4).realize().requires_grad_()
    x = leaf * 2
    for _ in range(30):
        x = x.permute(*rng.permutation(4).tolist()).reshape(*rng.permutation(x.shape).tolist())
        if seed % 3 == 0:
            x = x - x.transpose(0, 2).reshape(x.shape)
        elif seed % 3 == 1:
            x[1:] += 1
    x.square().sum().backward()
    aakaar.realize(x, leaf.grad)


def tangles() -> None:
    """Thirty random steps of permuting, reshaping and writing compile, with their gradient."""
    costs = [seconds(partial(tangle, seed)) for seed in range(9)]
    print(f"  {min(costs):.1f} s to {max(costs):.1f} s of the processor")
    expect("quick", max(costs) < MOST_TANGLE_SECONDS, True)


CHECKS = {
    "large": large,
    "steps": steps,
    "shapes": shapes,
    "compile": compile_time,
    "layers": layers,
    "tangles": tangles,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
    parser.add_argument("--here", action="store_true", help="run in this process")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.checks if name not in CHECKS]:
        parser.error(f"there is no check called {', '.join(unknown)}")
    failures = 0
    for name in arguments.checks or CHECKS:
        if arguments.here:
            print(CHECKS[name].__doc__, flush=True)
            CHECKS[name]()
            continue
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, __file__, "--here", name]
            failures += subprocess.call(command, env=os.environ | {"AAKAAR_CACHE_DIR": cache}) != 0
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
