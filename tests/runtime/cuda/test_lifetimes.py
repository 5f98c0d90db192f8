"""Threads, forks and exits. Each child must also end with status 0 and an empty stderr."""

import atexit
import gc
import os
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from runtime.cuda.children import BOTH, holding, in_child, load_scale, read, scale

from aakaar.runtime.cuda.errors import CudaError
from aakaar.runtime.cuda.gpu import device_count, gpu, opened

pytestmark = pytest.mark.slow

kept_until_exit = []


def in_new_thread(work):
    with ThreadPoolExecutor(1) as threads:
        return threads.submit(work).result()


@in_child(*BOTH)
def test_any_thread_may_open_use_and_drop():
    card = in_new_thread(lambda: gpu(0))
    things = in_new_thread(lambda: [load_scale(card), holding(card, [1]), card.mark()])
    in_new_thread(lambda: scale(card, things[0], things[1], 1, 3))
    assert read(things[1], 1) == [3]
    in_new_thread(things.clear)
    in_new_thread(card.empty_cache)
    assert card.pool.bytes_in_use == card.pool.spare_bytes == 0

    module, x = load_scale(card), holding(card, [1])
    scale(card, module, x, 1, 3)
    kept_until_exit.extend([module, x, card.mark()])
    atexit.register(lambda: read(x, 1) == [3] or os._exit(1))


@in_child(*BOTH)
def test_exit_is_clean_while_a_daemon_thread_works():
    started = threading.Event()

    def work():
        card = gpu(0)
        module, x = load_scale(card), holding(card, [1])
        while True:
            with card.current():
                started.set()
                for _ in range(100):
                    scale(card, module, x, 1, 1)
                    card.synchronize()

    threading.Thread(target=work, daemon=True).start()
    assert started.wait(60)


@in_child(*BOTH)
def test_exit_is_clean_when_a_context_was_never_left():
    gpu(0).current().__enter__()


@in_child(*BOTH)
def test_a_forked_child_is_refused_unless_cuda_had_not_started():
    warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
    if not os.fork():
        sys.exit(read(holding(gpu(0), [1]), 1) != [1])
    assert os.wait()[1] == 0

    card = gpu(0)
    module, x, event = load_scale(card), holding(card, [1]), card.mark()
    card.allocate(64)
    if not os.fork():
        assert (device_count(), opened()) == (0, [])
        for use in (
            lambda: gpu(0),
            lambda: card.allocate(64),
            lambda: read(x, 1),
            lambda: scale(card, module, x, 1, 2),
            card.synchronize,
            card.empty_cache,
        ):
            with pytest.raises(CudaError, match=r"forked after.*spawn"):
                use()
        module = x = event = None
        gc.collect()
        sys.exit()
    assert os.wait()[1] == 0
    scale(card, module, x, 1, 2)
    assert read(x, 1) == [2]
    del event
