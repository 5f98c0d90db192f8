"""Work that another library queues on streams of its own is ordered with ours."""

from types import SimpleNamespace

import numpy as np
import pytest

import aakaar
from aakaar import ir
from aakaar.compiler import Strided, compile
from aakaar.frontend.interop import dlpack
from aakaar.ir.dtypes import float32
from aakaar.runtime.cuda.gpu import gpu
from aakaar.runtime.cuda.pool import BorrowedOnDevice
from emulator.harness import cu
from support.reference import assert_equal, make

pytestmark = pytest.mark.gpu

COUNT = 64
NBYTES = 4 * COUNT


class Neighbour:
    """A library with an array of its own, and a stream that no other is ordered with."""

    def __init__(self):
        self.stream, self.address = int(cu("StreamCreate", 1)), int(cu("MemAlloc", NBYTES))

    def fill(self, value, address=None):
        bits = int(np.float32(value).view(np.uint32))
        cu("MemsetD32Async", address or self.address, bits, COUNT, self.stream)

    def copy_from(self, address):
        cu("MemcpyDtoDAsync", self.address, address, NBYTES, self.stream)

    def values(self):
        array = np.empty(COUNT, np.float32)
        cu("MemcpyDtoHAsync", array.ctypes.data, self.address, NBYTES, self.stream)
        cu("StreamSynchronize", self.stream)
        return set(array.tolist())

    def array(self, address=None):
        interface = {"version": 3, "shape": (COUNT,), "typestr": "<f4", "stream": self.stream}
        data = (address or self.address, False)
        return SimpleNamespace(__cuda_array_interface__=interface | {"data": data})


@pytest.fixture
def other(device):
    with gpu(0).current():
        neighbour = Neighbour()
        yield neighbour
        cu("CtxSynchronize")
        cu("MemFree", neighbour.address)
        cu("StreamDestroy", neighbour.stream)


@pytest.fixture(params=["events", "old_driver", "host_memory"])
def ordering(request, monkeypatch, device):
    """By events, the host may wait for nothing. A driver before CUDA 12.5 may need it to."""
    by_events = request.param == "events"
    monkeypatch.setattr(gpu(0).neighbours, "_lacks_context_events", request.param == "old_driver")
    monkeypatch.setattr(gpu(0).neighbours, "_host_must_wait", request.param == "host_memory")
    if by_events:
        monkeypatch.setattr(gpu(0).driver, "wait_for_context", pytest.fail)
        monkeypatch.setattr(gpu(0), "synchronize", pytest.fail)


def test_an_array_is_read_between_its_owners_earlier_and_later_writes(other, ordering):
    other.fill(1)
    x = aakaar.as_tensor(other.array())
    first = x + 1
    other.fill(5)
    second = x + 1
    other.fill(9)
    assert other.values() == {9}
    assert_equal(first, np.full(COUNT, 2))
    assert_equal(second, np.full(COUNT, 6))
    other.fill(4)
    assert_equal(x + 1, np.full(COUNT, 5))


def test_a_write_to_an_array_comes_before_its_owners_next_read(other, ordering):
    other.fill(2)
    aakaar.as_tensor(other.array()).mul_(3)
    assert other.values() == {6}


def test_an_export_is_ready_for_the_consumers_stream(other, ordering):
    x = make(np.ones(COUNT)) * 7
    memory = dlpack.unpack("test", x.__dlpack__(stream=other.stream))
    other.copy_from(memory.address)
    assert other.values() == {7}


@pytest.mark.parametrize(
    "export",
    [
        lambda x: x.__dlpack__(),
        lambda x: x.__dlpack__(stream=-1),
        lambda x: x.__cuda_array_interface__,
    ],
    ids=["unnamed", "none", "interface"],
)
def test_an_export_that_names_no_stream_is_finished(other, export):
    """MPI has a network card read the memory, and no event holds that back."""
    export(make(np.ones(COUNT)) * 7)
    assert cu("StreamQuery", gpu(0).neighbours.stream) == ()  # or it raises NOT_READY


def test_a_producer_of_capsules_is_told_our_stream():
    x, given = make([1, 2]), []
    producer = SimpleNamespace(
        __dlpack_device__=x.__dlpack_device__,
        __dlpack__=lambda **options: given.append(options["stream"]) or x.__dlpack__(**options),
    )
    assert_equal(aakaar.from_dlpack(producer), [1, 2])
    assert given == [gpu(0).neighbours.stream]


def test_memory_that_the_host_can_reach_is_finished_with_on_return(other, monkeypatch):
    monkeypatch.setattr(gpu(0).neighbours, "_host_must_wait", False)
    aakaar.as_tensor(other.array())
    assert not gpu(0).neighbours._host_must_wait
    pinned = gpu(0).driver.allocate_pinned(NBYTES)
    aakaar.as_tensor(other.array(pinned))
    assert gpu(0).neighbours._host_must_wait
    gpu(0).driver.free_pinned(pinned)


def tripling(target):
    return compile(ir.Function.trace(lambda x: x * 3, [ir.TensorType(float32, (COUNT,))]), target)


def test_a_compiled_function_runs_as_if_on_the_callers_stream(other, ordering):
    triple, x = (
        tripling("cuda"),
        Strided(BorrowedOnDevice(other.address, None, True), (COUNT,), (1,)),
    )
    other.fill(1)
    in_use = []
    for _ in range(4):
        [y] = triple.run_on(other.stream, [x])
        other.copy_from(y.buffer.address)
        del y
        make(np.zeros(COUNT)).tolist()  # must not take the memory that the copy is yet to read
        in_use.append(aakaar.stats().bytes_in_use)
    assert other.values() == {81}
    assert in_use[-1] == in_use[0]


def test_a_stream_that_is_being_captured_is_refused(other, monkeypatch):
    monkeypatch.setattr(gpu(0).driver, "is_capturing", lambda stream: True)
    with pytest.raises(RuntimeError, match="being captured"):
        aakaar.as_tensor(other.array())


def test_a_function_for_the_cpu_has_no_stream():
    with pytest.raises(ValueError, match="compiled for a GPU"):
        tripling("cpu").run_on(0, [])
