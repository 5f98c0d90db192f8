"""Kernels whose threads work together: shared memory, barriers and atomics."""

import re

import numpy as np
import pytest

import aakaar
import aakaar.language as ol
from support.reference import make, read

TILE = 16
BINS = 37


@aakaar.kernel
def tiled_matmul(a: ol.ptr, b: ol.ptr, c: ol.ptr, m: int, n: int, k: int):
    left, right = ol.shared(TILE * TILE), ol.shared(TILE * TILE)
    x, y = ol.get_tid_x(), ol.get_tid_y()
    row, column = ol.get_bid_y() * TILE + y, ol.get_bid_x() * TILE + x
    total = 0.0
    for start in range(0, k, TILE):
        left[y * TILE + x] = a[row * k + start + x] if row < m and start + x < k else 0
        right[y * TILE + x] = b[(start + y) * n + column] if start + y < k and column < n else 0
        ol.barrier()
        for step in range(TILE):
            total += left[y * TILE + step] * right[step * TILE + x]
        ol.barrier()
    if row < m and column < n:
        c[row * n + column] = total


@aakaar.kernel
def histogram(values: ol.ptr, counts: ol.ptr):
    own = ol.shared(BINS, ol.int32)
    for i in range(ol.get_global_id(), len(values), ol.get_gdim_x() * ol.get_bdim_x()):
        ol.atomic_add(1, own, values[i])
    ol.barrier()
    for i in range(ol.get_tid_x(), BINS, ol.get_bdim_x()):
        ol.atomic_add(own[i], counts, i)


@aakaar.kernel
def block_sums(x: ol.ptr, sums: ol.ptr):
    partial = ol.shared(ol.get_bdim_x(), ol.int64)
    t = ol.get_tid_x()
    if ol.get_global_id() < len(x):
        partial[t] = x[ol.get_global_id()]
    ol.barrier()
    reach = ol.get_bdim_x() // 2
    while reach > 0:
        if t < reach:
            partial[t] += partial[t + reach]
        ol.barrier()
        reach //= 2
    if t == 0:
        sums[ol.get_bid_x()] = partial[0]


@pytest.fixture
def three_threads():
    before = aakaar.get_num_threads()
    aakaar.set_num_threads(3)
    yield
    aakaar.set_num_threads(before)


def test_a_tiled_matmul(three_threads):
    rng = np.random.default_rng(0)
    for m, n, k in [(37, 50, 41), (16, 16, 16), (65, 19, 3)]:
        a, b = rng.integers(-9, 9, (m, k)), rng.integers(-9, 9, (n, k))
        c = make(np.full((m, n), np.nan))
        grid = -(-n // TILE), -(-m // TILE)
        tiled_matmul(make(a), make(b).T, c, m=m, n=n, k=k, grid=grid, block=(TILE, TILE))
        np.testing.assert_array_equal(read(c), a @ b.T)


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_a_histogram(dtype, three_threads):
    values = np.random.default_rng(1).integers(0, BINS, 20_011)
    counts = make(np.ones(BINS), dtype)
    histogram(make(values, "uint8"), counts, grid=40, block=60)
    np.testing.assert_array_equal(read(counts), 1 + np.bincount(values))


@pytest.mark.cpu_only
@pytest.mark.parametrize("target", ["x86-64", "avx512", "neon"])
def test_other_processors_get_code_too(target):
    histogram(make([1, 2], "uint8"), counts := make(np.zeros(BINS)), grid=2, block=19)
    assert re.search("cmpxchg|cas|ldxr", aakaar.explain(counts, target=f"cpu:{target}").dump("asm"))


def test_a_kernel_with_a_barrier_gets_whole_blocks():
    x, sums = np.arange(300), make(np.zeros(3), "int64")
    block_sums(make(x, "int32"), sums, block=128)
    assert read(sums).tolist() == [x[:128].sum(), x[128:256].sum(), x[256:].sum()]


def test_threads_that_return_or_branch_away_hold_up_no_barrier():
    @aakaar.kernel
    def rotate(x: ol.ptr, turns: ol.ptr, width: int):
        ring = ol.shared(40, ol.int64)
        t = ol.get_tid_x()
        if t >= width:
            return
        at = ol.get_bid_x() * width + t
        value = x[at]
        if turns[ol.get_bid_x()] >= 0:
            for turn in range(100):
                if turn == turns[ol.get_bid_x()]:
                    break
                ring[t] = value
                ol.barrier()
                value = ring[(t + 1) % width]
                ol.barrier()
        else:
            ol.barrier()
            value = -value
        x[at] = value

    rows = np.arange(4 * 35).reshape(4, 35)
    x = make(rows, "int64")
    rotate(x, make([3, 0, -1, 11], "int64"), width=35, grid=4, block=70)
    expected = [np.roll(rows[0], -3), rows[1], -rows[2], np.roll(rows[3], -11)]
    np.testing.assert_array_equal(read(x), expected)


def test_each_arm_of_a_branch_may_have_a_barrier_for_its_own_threads():
    @aakaar.kernel
    def reverse_halves(x: ol.ptr):
        staged, t = ol.shared(40), ol.get_tid_x()
        if t < 20:
            staged[t] = x[t]
            ol.barrier()
            x[t] = staged[19 - t]
        else:
            staged[t] = -x[t]
            ol.barrier()
            x[t] = staged[59 - t]

    reverse_halves(x := make(np.arange(40)), block=40)
    assert read(x).tolist() == [*range(19, -1, -1), *range(-39, -19)]


def test_each_thread_leaves_a_loop_with_a_barrier_in_its_own_time():
    @aakaar.kernel
    def count_company(out: ol.ptr):
        present = ol.shared(20, ol.int32)
        total = 0
        for turn in range(ol.get_tid_x()):
            ol.atomic_add(1, present, turn)
            ol.barrier()
            total += present[turn]
        out[ol.get_global_id()] = total

    out = make(np.zeros(40), "int64")
    count_company(out, block=20)
    assert read(out).tolist() == [sum(19 - turn for turn in range(t)) for t in range(20)] * 2


def _over_the_block(value, cell):
    ol.barrier()
    if ol.get_tid_x() == 0:
        cell[0] = 0
    ol.barrier()
    ol.atomic_add(value, cell, 0)
    ol.barrier()
    return cell[0]


def test_a_helper_may_have_barriers_and_decide_when_a_loop_ends():
    @aakaar.kernel
    def collatz(x: ol.ptr, rounds: ol.ptr):
        cell, n, count = ol.shared(1, ol.int32), x[ol.get_global_id()], 0
        while True:
            if _over_the_block(n != 1, cell) == 0:
                break
            if n != 1:
                n = 3 * n + 1 if n % 2 else n // 2
            count += 0.5
        if ol.get_tid_x() == 0:
            rounds[ol.get_bid_x()] = count

    rounds = make([0, 0, 0])
    collatz(make(np.arange(1, 31), "int64"), rounds, block=10)
    assert read(rounds).tolist() == [19 / 2, 20 / 2, 111 / 2]  # from 9, from 18 and from 27


def test_atomic_add_gives_each_thread_its_own_ticket(three_threads):
    @aakaar.kernel
    def compact(x: ol.ptr, kept: ol.ptr, count: ol.ptr):
        value = x[ol.get_global_id()]
        if value % 3 == 0:
            kept[ol.atomic_add(1, count, 0)] = value

    kept, count = make(np.full(4000, -1), "int64"), make([0], "int32")
    compact(make(np.arange(9000), "int64"), kept, count)
    assert read(count).tolist() == [3000]
    assert sorted(read(kept)) == [-1] * 1000 + list(range(0, 9000, 3))


def test_every_thread_knows_its_place_in_three_dimensions():
    @aakaar.kernel
    def places(out: ol.ptr):
        block = (ol.get_bid_z() * ol.get_gdim_y() + ol.get_bid_y()) * ol.get_gdim_x()
        thread = (ol.get_tid_z() * ol.get_bdim_y() + ol.get_tid_y()) * ol.get_bdim_x()
        size = ol.get_bdim_x() * ol.get_bdim_y() * ol.get_bdim_z()
        at = (block + ol.get_bid_x()) * size + thread + ol.get_tid_x()
        out[at] += at + ol.get_gdim_z()

    out = make(np.zeros(24 * 66), "int64")
    places(out, grid=(4, 3, 2), block=(11, 2, 3))
    np.testing.assert_array_equal(read(out), np.arange(24 * 66) + 2)


def test_a_failure_ends_the_loops_of_its_whole_block():
    @aakaar.kernel
    def wait_for_the_first(x: ol.ptr):
        done = ol.shared(1, ol.int32)
        more = True
        while more:
            if ol.get_tid_x() == 0:
                done[0] = x[len(x)]
            ol.barrier()
            more = done[0] == 0
            ol.barrier()
        x[ol.get_global_id()] = 0

    x = make(np.ones(128))
    wait_for_the_first(x, block=64)
    with pytest.raises(IndexError, match="index 128 is out of range for x"):
        read(x)
    assert read(x).tolist() == [1] * 128


@pytest.mark.gpu
def test_a_gpu_block_that_takes_many_tasks_starts_each_with_zeros(monkeypatch):
    from aakaar.engine import plans
    from aakaar.runtime.cuda import executable, gpu

    monkeypatch.setattr(gpu.gpu(0), "multiprocessors", 1)
    monkeypatch.setattr(executable, "BLOCKS_PER_MULTIPROCESSOR", 2)
    plans.forget_plans()
    values = np.random.default_rng(2).integers(0, BINS, 3000)
    counts = make(np.zeros(BINS), "int64")
    histogram(make(values, "uint8"), counts, grid=9, block=60)
    np.testing.assert_array_equal(read(counts), np.bincount(values))
    plans.forget_plans()
