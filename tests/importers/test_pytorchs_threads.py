"""Plans run on PyTorch's threads, however many it has and whoever calls."""

import ctypes
import faulthandler
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from semantics.long_plans import once_running, press_ctrl_c

from support.torch_backend import compile_fx, compiled, torch, watching

threads = pytest.importorskip("aakaar.importers.segments.threads")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, /proc and OpenMP")

TABLE = torch.randn(512, 1024, generator=torch.Generator().manual_seed(0))
ROWS = torch.arange(512).flip(0)


def work(table, rows):
    """A check, shared steps, and then a serial one, during which the workers fall asleep."""
    picked = torch.nn.functional.embedding(rows, table)
    return picked.sin().sum(0), picked.tanh().sum(1).repeat(8).cumsum(0).sin().double().cos()


@pytest.fixture(autouse=True)
def _three_threads_and_no_hang():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def graph():
    """`work` as Dynamo calls it once its guards have passed, one of which is on the threads."""
    made = []

    def backend(*given):
        made.append(compile_fx(*given))
        return made[0]

    torch.compile(work, backend=backend, fullgraph=True)(TABLE, ROWS)
    with watching() as left_to_pytorch:
        made[0](ROWS, TABLE)
    assert not left_to_pytorch
    return lambda rows=ROWS: [x.numpy().tobytes() for x in made[0](rows, TABLE)]


@pytest.fixture(scope="module")
def alone(graph):
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    bits = graph()
    torch.set_num_threads(before)
    return bits


def threads_started_by(action):
    before = set(os.listdir("/proc/self/task"))
    action()
    return len(set(os.listdir("/proc/self/task")) - before)


def test_each_call_takes_as_many_threads_as_pytorch_has_and_shares_them_with_it(graph, alone):
    TABLE.sin()
    for count, more in [(3, 0), (1, 0), (4, 1), (7, 3)]:
        torch.set_num_threads(count)
        assert threads_started_by(graph) == more
        assert threads_started_by(TABLE.sin) == 0
        assert graph() == alone


def test_a_pytorch_without_openmp_gets_threads_of_ours(graph, alone, monkeypatch, request):
    monkeypatch.setattr(torch.__config__, "parallel_info", lambda: "backend: native thread pool")
    request.addfinalizer(threads.team_of.cache_clear)
    threads.team_of.cache_clear()
    torch.set_num_threads(11)  # which no other test has asked for
    assert threads_started_by(graph) == 10
    assert threads_started_by(TABLE.sin) > 0
    assert graph() == alone


def test_several_python_threads_may_call(graph, alone):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: graph(), range(9))) == [alone] * 9


def test_a_call_inside_a_region_makes_do_with_one_thread(graph, alone):
    results, body_type = [], ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    parallel_type = ctypes.CFUNCTYPE(None, body_type, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
    parallel = parallel_type(threads.team_of(3).openmp.parallel)
    parallel(body_type(lambda _: results.append(graph())), None, 3, 0)
    assert results == [alone] * 3


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_threads(graph, alone):
    graph()
    if not (child := os.fork()):
        try:
            signal.alarm(30)
            os._exit(graph() != alone)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_failed_check_dismisses_the_team(graph, alone):
    with pytest.raises(IndexError, match="out of range"):
        graph(ROWS + 1)
    assert graph() == alone


def test_ctrl_c_stops_a_plan(graph, alone):
    endless = compiled(lambda x: x.expand(10**13).sum())
    with pytest.raises(KeyboardInterrupt), once_running(press_ctrl_c):
        endless(torch.ones(1))
    assert graph() == alone
