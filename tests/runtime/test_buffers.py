"""Host memory is aligned, counted and reused."""

import gc

import pytest
from engine.harness import counted, given

import aakaar
from aakaar.runtime import buffers
from aakaar.runtime.buffers import Buffer, Pool, capacity_for
from support.reference import assert_equal, read


@pytest.mark.parametrize("nbytes", [0, 1, 64, 65, 1000, 4096, 4097, 10**6 + 1])
def test_a_buffer_is_aligned_and_wastes_at_most_an_eighth(nbytes):
    buffer = Buffer(capacity_for(nbytes))
    assert buffer.address % 64 == 0
    assert nbytes <= buffer.capacity <= nbytes + max(nbytes // 8, 64)


def test_a_freed_block_serves_a_near_size_and_a_live_one_does_not():
    freed = Buffer(capacity_for(100_000))
    block = freed.block
    del freed
    again, another = Buffer(capacity_for(100_100)), Buffer(capacity_for(100_100))
    assert again.block is block
    assert another.block is not block


def test_an_arena_takes_a_larger_spare_block_and_only_its_own_size_counts(monkeypatch):
    gc.collect()
    buffers.pool.trim()
    block = Buffer(1 << 20).block
    monkeypatch.setattr(buffers.pool, "peak_bytes", before := buffers.pool.bytes_in_use)
    assert buffers.arena_for(1 << 18).block is block
    assert buffers.pool.peak_bytes == before + (1 << 18)


def test_a_repeated_computation_takes_no_fresh_memory(monkeypatch):
    x, fresh, taken = given(50, 50), Pool.fresh, []
    (x @ x @ x).realize()
    monkeypatch.setattr(Pool, "fresh", lambda pool, size: taken.append(size) or fresh(pool, size))
    for _ in range(5):
        (x @ x @ x).realize()
    assert taken == []


def test_stats_follow_a_tensor_from_birth_to_death():
    gc.collect()
    with counted() as birth:
        x = aakaar.ones(1 << 16).realize()
    high = aakaar.stats().bytes_in_use
    with counted() as death:
        del x
    assert (birth.bytes_in_use, death.bytes_in_use) == (1 << 18, -(1 << 18))
    assert aakaar.stats().peak_bytes >= high


def test_spare_blocks_do_not_pile_up(monkeypatch):
    gc.collect()
    buffers.pool.trim()
    monkeypatch.setattr(buffers, "SPARE_BYTES", 1 << 20)
    monkeypatch.setattr(buffers.pool, "peak_bytes", buffers.pool.bytes_in_use)
    for sixteenths in range(1, 17):
        Buffer(capacity_for(sixteenths << 16))
    buffers.pool.collect()
    assert 0 < buffers.pool.spare_bytes <= 2 << 20


@pytest.mark.parametrize("elements", [1 << 58, (1 << 60) - 1])
def test_an_impossible_size_raises_memory_error_and_spoils_nothing(elements):
    x = given(5)
    gc.collect()
    with counted() as work, pytest.raises(MemoryError, match=r"cannot allocate [\d,]+ bytes"):
        aakaar.ones(elements, dtype=aakaar.float64).realize()
    assert work.bytes_in_use == 0
    assert_equal(x + x, read(x) * 2)


def test_the_pool_stays_within_the_peak_until_that_costs_it_a_block():
    pool, small, large = buffers.Pool(), 3 << 20, 4 << 20

    def use(capacity):
        """Whether a block had to be made."""
        is_new = not pool.spare.get(capacity)
        block = pool.fresh(capacity) if is_new else pool.spare[capacity].pop()
        pool.spare_bytes -= 0 if is_new else capacity
        pool.taken_bytes += capacity
        pool.peak_bytes = max(pool.peak_bytes, pool.taken_bytes)
        pool.freed.append(block)
        pool.collect()
        return is_new

    assert [use(small), use(large), pool.spare_bytes] == [True, True, large]
    assert [use(size) for size in (small, large, small)] == [True, False, False]
