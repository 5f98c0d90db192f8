"""Several threads serving one model: requests a second, beside one thread's.

    python benchmarks/serving.py [--threads 2] [--seconds 1] [--torch]

A request goes from a NumPy array to a NumPy array. "alone" is one Python thread, whose kernels may
use every core. Run it on a quiet machine.
"""

from __future__ import annotations

import argparse
import importlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import aakaar
from aakaar.bench.table import format_ratio, format_seconds, format_table

ROUNDS = 5  # of which the best counts


class Service(NamedTuple):
    name: str
    rows: int  # of a request
    width: int
    layers: int


SERVICES = [
    Service("tiny", 1, 64, 3),
    Service("small", 1, 256, 4),
    Service("deep", 4, 128, 24),
    Service("wide", 1, 1024, 4),
    Service("batch", 64, 512, 4),
]


def handler(library: Any, service: Service, decorate: Callable[..., Any]) -> Callable[[], object]:
    nn, width = library.nn, service.width
    layers = [x for _ in range(service.layers) for x in (nn.Linear(width, width), nn.GELU())]
    model = decorate(nn.Sequential(*layers).eval())
    request = np.random.default_rng(0).standard_normal((service.rows, width), np.float32)

    def handle() -> object:
        with library.no_grad():
            return model(library.tensor(request)).numpy()

    return handle


def throughput(handle: Callable[[], object], threads: int, seconds: float) -> float:
    def serve(_: int) -> int:
        count = 0
        while time.perf_counter() < end:
            handle()
            count += 1
        return count

    with ThreadPoolExecutor(threads) as pool:
        end = (start := time.perf_counter()) + seconds
        return sum(pool.map(serve, range(threads))) / (time.perf_counter() - start)


def compare(handle: Callable[[], object], threads: int, seconds: float) -> list[str]:
    for _ in range(5):
        handle()
    rounds = [
        [throughput(handle, count, seconds / ROUNDS) for count in (1, threads)]
        for _ in range(ROUNDS)
    ]
    alone, together = map(max, zip(*rounds, strict=True))
    rates = f"{alone:,.0f}", f"{together:,.0f}"
    return [format_seconds(1 / alone), *rates, format_ratio(together / alone)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Time several threads that serve one model.")
    parser.add_argument("services", nargs="*", help="by default, all")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each figure")
    parser.add_argument("--torch", action="store_true", help="time PyTorch too")
    options = parser.parse_args()
    ways = {"jit": (aakaar, aakaar.jit), "plain": (aakaar, lambda model: model)}
    if options.torch:
        ways["PyTorch"] = importlib.import_module("torch"), lambda model: model
    rows = [
        [x.name, way, *compare(handler(library, x, decorate), options.threads, options.seconds)]
        for x in SERVICES
        if x.name in options.services or not options.services
        for way, (library, decorate) in ways.items()
    ]
    header = ["service", "way", "a request", "alone", f"{options.threads} threads", "gain"]
    print(format_table(header, rows))


if __name__ == "__main__":
    main()
