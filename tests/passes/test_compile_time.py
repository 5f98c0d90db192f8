"""The passes do work in proportion to the graph, and index arithmetic once for equal stages."""

import gc
import sys

import numpy as np
import pytest

import aakaar
from aakaar.compiler import pipeline
from aakaar.compiler.backends import cross_backend
from aakaar.compiler.settings import Options
from aakaar.engine import budget
from aakaar.ir import Function, apply, build
from aakaar.ir import index as ix
from aakaar.ir.dtypes import float32
from aakaar.passes.fusion import horizontal
from aakaar.rules.normalization import SOFTMAX
from aakaar.rules.products import matmul
from support.reference import assert_close, make, read, sample

SQUARE = (float32, (16, 16))


def plan_of(function, target="cpu:avx2"):
    return pipeline.build_plan(function, cross_backend(target).target, Options()).plan


def lines_run(work, within=""):
    """Of Python, in the files whose names end with `within`."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: trace if frame.f_code.co_filename.endswith(within) else None)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def layers(count):
    def body(x, *weights):
        for weight in weights:
            x = x + apply(SOFTMAX, matmul(x, build.transpose(weight)), attribute=1)
        return x

    return Function.trace(body, [SQUARE] * (count + 1))


def one_weight(count):
    def body(weight, *inputs):
        return [build.exp(matmul(x, weight)) for x in inputs]

    return Function.trace(body, [SQUARE] * (count + 1))


def running_sum_of_frozen_weights(count):
    def body(x, weight, *changes):
        for change in changes:
            x = matmul(x, weight := weight + change)
        return x

    return Function.trace(body, [SQUARE] * (count + 2), frozen=range(1, count + 2))


def ever_larger_temporaries(count):
    def body(*inputs):
        made = (build.exp(x) for x in inputs)
        return [x * build.flip(x, 0) for x in made]

    return Function.trace(body, [(float32, (40_000 + 16 * n,)) for n in range(count)])


def writes(count):
    def body(base, row):
        for n in range(count):
            place = build.narrow(build.place(base), 0, build.extent(n % 16), 1)
            base = build.update(base, place, row, add=True)
        return base

    return Function.trace(body, [SQUARE, (float32, (1, 16))])


def assert_linear(graph, counts, within="", target="cpu:avx2"):
    """Its second difference shows a square that its ratios would hide."""
    small, middle, large = (
        lines_run(lambda function=function: plan_of(function, target), within)
        for function in map(graph, counts)
    )
    assert 0 < large - middle < 1.05 * (middle - small)


@pytest.mark.parametrize("target", ["cpu:avx2", "cuda:sm_90"])
@pytest.mark.parametrize("graph", [layers, one_weight])
def test_each_further_part_of_a_graph_costs_the_same(graph, target):
    plan_of(graph(2), target)  # which imports
    assert_linear(graph, (10, 30, 50), target=target)


def test_so_does_each_frozen_weight_that_others_are_made_from():
    assert_linear(running_sum_of_frozen_weights, (10, 40, 70), "freezing.py")


def test_so_does_each_size_of_temporary():
    assert_linear(ever_larger_temporaries, (10, 80, 150), "memory.py")


def test_so_does_each_kernel_that_waits_for_a_launch_to_share(monkeypatch):
    def lines(waiting):
        monkeypatch.setattr(horizontal, "MOST_HELD_BYTES", waiting * 16 * float32.itemsize)
        return lines_run(lambda: plan_of(function, "cuda:sm_90"), "horizontal.py")

    def body(base, row):
        return writes(120).inline(base, build.exp(row))

    function = Function.trace(body, [SQUARE, (float32, (1, 16))])
    assert lines(60) < 1.05 * lines(2)


def test_further_layers_cost_little_index_arithmetic():
    few, many = (lines_run(lambda n=n: plan_of(layers(n)), ix.__file__) for n in (3, 30))
    assert many < 1.5 * few


def test_equal_layers_share_their_kernels():
    launches = plan_of(layers(10)).launches
    assert len({id(launch.kernel) for launch in launches}) <= 4 < len(launches)


@pytest.mark.each_device
def test_stages_that_are_nearly_equal_keep_their_differences():
    def program(x, y):
        return [x * y, x * x, y - x, x - y, x.T * y, x * y.T, x[::2] + y[1::2], x[1::2] + y[::2]]

    x, y = sample((6, 6)), sample((6, 6), seed=1)
    found = program(make(x), make(y))
    with aakaar.options(fuse=False):
        aakaar.realize(*found)
    for ours, expected in zip(found, program(read(make(x)), read(make(y))), strict=True):
        assert_close(ours, expected, rtol=1e-6)


def test_stages_that_differ_in_the_sign_of_a_zero_keep_it():
    function = Function.trace(lambda x, y: [x * 0.0, y * -0.0], [SQUARE] * 2)
    ones = np.ones((16, 16), np.float32)
    plus, minus = aakaar.compiler.compile(function)(ones, ones)
    assert not np.signbit(plus).any() and np.signbit(minus).all()


def test_a_tangle_is_split_among_kernels_that_repeat():
    def body(x):
        for _ in range(30):
            x = x * build.reshape(build.permute(x, (1, 0, 2)), x.shape)
            x = build.reshape(build.permute(x, (2, 0, 1)), x.shape)
        return x

    launches = plan_of(Function.trace(body, [(float32, (3, 5, 7))])).launches
    kernels = {launch.name: launch.kernel for launch in launches}
    assert sum(len(kernel.stages) for kernel in kernels.values()) < 20


@pytest.mark.parametrize("rows", [(1 << 31) // 7 - 1, (1 << 32) // 7 + 9, 1 << 33])
def test_offsets_are_divided_exactly_on_both_sides_of_32_bits(rows):
    """Only those that fit are divided in 32 bits."""

    def body():
        positions = build.reshape(build.transpose(build.iota((7, rows))), (rows * 7,))
        return build.narrow(positions, 0, build.extent(rows * 7 - 41), 41)

    [found] = aakaar.compiler.compile(Function.trace(body, []))()
    wanted = np.arange(rows * 7 - 41, rows * 7)
    assert found.tolist() == (wanted % 7 * rows + wanted // 7).tolist()


@pytest.mark.parametrize("is_on", [True, False])
def test_the_collector_waits_for_the_passes_and_is_left_as_it_was(monkeypatch, is_on):
    def failing(function):
        seen.append(gc.isenabled())
        raise KeyboardInterrupt

    seen = []
    monkeypatch.setattr(pipeline, "OPTIMIZATIONS", [failing])
    (gc.enable if is_on else gc.disable)()
    try:
        with pytest.raises(KeyboardInterrupt):
            plan_of(layers(1))
        assert (seen, gc.isenabled()) == ([False], is_on)
    finally:
        gc.enable()


def test_jit_records_a_deep_graph_without_walking_it_at_each_op(monkeypatch):
    def deep(x):
        for _ in range(budget.TOO_LONG + 50):
            x = -x
        return x

    walks = []
    monkeypatch.setattr(budget, "_refresh_depths", walks.append)
    assert aakaar.jit(deep, strict=True)(make([1.0, 2.0])).tolist() == [1, 2]
    assert walks == []
