"""Every cache has a bound, and eviction costs only time."""

import gc

from engine.harness import counted, given

from aakaar.compiler import linking
from aakaar.compiler.bounded import BoundedCache
from aakaar.engine import plans, variants
from aakaar.runtime.cpu.toolchain import Library
from support.reference import assert_equal, read


def test_old_entries_go_and_one_in_use_stays():
    cache = BoundedCache(10)
    cache.put("in use", 0)
    for key in range(100):
        cache.put(key, key)
        assert cache.get("in use") == 0
    assert cache.get(99) == 99
    assert all(cache.get(key) is None for key in range(90))


def test_heavy_entries_fill_a_cache_sooner():
    cache = BoundedCache(100)
    for key in range(10):
        cache.put(key, key, weight=25)
    assert cache.get(9) == 9
    assert all(cache.get(key) is None for key in range(6))


def linked_kernels():
    gc.collect()
    return sum(type(x) is Library for x in gc.get_objects())


def test_evicted_plans_let_go_of_their_code_and_are_built_again(monkeypatch):
    for module in (plans, variants, linking):
        for name in [name for name, x in vars(module).items() if isinstance(x, BoundedCache)]:
            monkeypatch.setattr(module, name, BoundedCache(2))
    x = given(5, dtype="int32")

    def add_repeatedly(count):
        assert_equal(sum([x] * count, x), read(x) * (count + 1))

    add_repeatedly(1)
    before = linked_kernels()
    for count in range(2, 12):
        add_repeatedly(count)
    assert linked_kernels() <= before + 2
    with counted() as work:
        add_repeatedly(1)
    assert (work.plans_built, work.kernels_compiled) == (1, 0)
