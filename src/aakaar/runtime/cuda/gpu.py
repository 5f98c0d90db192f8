"""A GPU as the rest of the runtime sees it: one ordered stream of work, and a pool of memory.

Callers hold `turns.lock`, which `wait` and `download` let go of. Finalizers run in any thread and
at any moment, so they only put a handle on a list, which a later call deals with. They run no
Python, in which a Ctrl-C would be lost.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from aakaar.ir.arrays import Array
from aakaar.runtime.cuda import nvrtc, startup
from aakaar.runtime.cuda.context import Context, this_thread
from aakaar.runtime.cuda.driver import Driver, Handle, address_of
from aakaar.runtime.cuda.errors import CudaError, OutOfMemoryError
from aakaar.runtime.cuda.neighbours import Neighbours
from aakaar.runtime.cuda.pool import DeviceBuffer, Pool
from aakaar.runtime.cuda.staging import Staging
from aakaar.runtime.turns import unlocked

__all__ = ["DeviceBuffer", "Event", "Gpu", "Module", "device_count", "gpu", "opened"]

T = TypeVar("T")

MOST_DROPPED_MODULES = 64
MOST_DROPPED_GRAPHS = 16


class _Loan:
    """A handle that goes onto a list when the last reference goes."""

    __slots__ = ("__del__", "handle")

    def __init__(self, handle: Handle, returned: list[Handle]) -> None:
        self.handle = handle
        self.__del__: Callable[[], None] = functools.partial(returned.append, handle)


class Module(_Loan):
    """A loaded kernel. Once dropped, it is unloaded the next time that the stream is empty."""

    __slots__ = ()


class Event(_Loan):
    """A point in the stream."""

    __slots__ = ()


class _GraphParts:
    """A graph's handles, and the modules and events that must outlive them."""

    def __init__(self, template: Handle, kept: object) -> None:
        self.template, self.kept = template, kept
        self.instance: Handle | None = None


def _taken(items: list[T]) -> list[T]:
    """Empty a list to which a finalizer may be appending."""
    taken = items[:]
    del items[: len(taken)]
    return taken


class Gpu:
    def __init__(self, driver: Driver, index: int) -> None:
        self.index = index
        self.name, self.architecture, self.multiprocessors = driver.describe(index)
        self.driver_name = driver.name
        self.driver = driver
        try:
            nvrtc.check_architecture(self.architecture)
            self._context = Context(driver, index)
            with self._context:
                self._stream = driver.create_stream()
                self._side_stream = driver.create_stream()  # for reads that overtake the queue
                self.pool = Pool(self, driver, self._stream)
                self.staging = Staging(driver, self.pool, self._stream)
                self.neighbours = Neighbours(driver, self._context, self._stream)
        except CudaError as error:
            raise type(error)(f"cannot use cuda:{index} ({self.name}): {error}") from None
        self._dropped_modules: list[Handle] = []
        self._dropped_graphs: list[_GraphParts] = []
        self._spare_events: dict[bool, list[Handle]] = {False: [], True: []}  # by whether timed

    def __repr__(self) -> str:
        return f"<cuda:{self.index} {self.name}, {self.architecture}, through {self.driver_name}>"

    def current(self) -> Context:
        """`with gpu.current():` saves each call inside from pushing and popping the context."""
        return self._context

    def with_room(self, call: Callable[..., T], *arguments: Any) -> T:
        """Make a call that takes memory, and if there is too little, again after freeing some."""
        try:
            return call(*arguments)
        except OutOfMemoryError:
            self.pool.make_room()
            return call(*arguments)

    def load(self, cubin: bytes) -> Module:
        with self._context:
            if len(self._dropped_modules) >= MOST_DROPPED_MODULES:
                self.synchronize()
            handle = self.with_room(self.driver.load, cubin)
        return Module(handle, self._dropped_modules)

    def allow_shared(self, module: Module, nbytes: int) -> None:
        """Opt in to dynamic shared memory, without which a block has 48 KB in all."""
        with self._context:
            self.driver.allow_shared(module.handle, nbytes)

    def launch(
        self, module: Module, blocks: int, threads: int, parameters: bytes, shared_bytes: int = 0
    ) -> None:
        """Queue a kernel. `parameters` holds 8 bytes for each of its parameters."""
        if this_thread.context is not self._context:
            with self._context:
                return self.launch(module, blocks, threads, parameters, shared_bytes)
        try:
            self.driver.launch(
                module.handle, blocks, threads, shared_bytes, parameters, self._stream
            )
        except OutOfMemoryError:  # the driver allocates the threads' stacks on demand
            self.pool.make_room()
            self.driver.launch(
                module.handle, blocks, threads, shared_bytes, parameters, self._stream
            )

    def create_graph(self, kept: object) -> _Loan:
        """Once dropped, it is destroyed the next time that the stream is empty."""
        if len(self._dropped_graphs) >= MOST_DROPPED_GRAPHS:
            self.synchronize()
        return _Loan(_GraphParts(self.driver.create_graph(), kept), self._dropped_graphs)

    def launch_graph(self, instance: Handle) -> None:
        self.with_room(self.driver.launch_graph, instance, self._stream)

    def copy(self, destination_address: int, source_address: int, nbytes: int) -> None:
        """Queue a copy between ranges that do not overlap."""
        with self._context:
            if nbytes:
                self.driver.copy(destination_address, source_address, nbytes, self._stream)

    def clear(self, address: int, nbytes: int) -> None:
        with self._context:
            if nbytes:
                self.driver.clear(address, nbytes, self._stream)

    def upload(self, address: int, array: Array) -> None:
        """Queue a copy of a run of bytes, which may be changed as soon as this returns."""
        with self._context:
            if array.nbytes:
                self.staging.upload(address, array)

    def download(self, array: Array, address: int) -> None:
        """Fill a run of bytes, after all the work queued so far."""
        with self._context:
            if array.nbytes:
                self._after_all_work(self.staging.download, array, address)

    def event(self, timed: bool = False) -> Event:
        """One that is yet to be recorded. The context must be current."""
        spare = self._spare_events[timed]
        return Event(spare.pop() if spare else self.driver.create_event(timed), spare)

    def mark(self, timed: bool = False) -> Event:
        with self._context:
            event = self.event(timed)
            self.driver.record(event.handle, self._stream)
        return event

    def seconds_between(self, start: Event, end: Event) -> float:
        """Wait for `end`. Both events must be timed ones."""
        with self._context:
            self.driver.wait_for_event(end.handle)
            return self.driver.milliseconds_between(start.handle, end.handle) / 1000

    def download_after(self, event: Event, array: Array, address: int) -> None:
        """Fill an array, waiting only for `event`. Later work must not write what is read."""
        with self._context:
            if array.nbytes:
                self.driver.wait_for_event(event.handle)
                self.driver.download(address_of(array), address, array.nbytes, self._side_stream)
                self.driver.wait_for_stream(self._side_stream)

    def wait(self) -> None:
        """Wait for the work that has been queued so far. Other threads may queue more meanwhile."""
        with self._context:
            self._after_all_work(unlocked, self.driver.wait_for_stream, self._stream)

    def synchronize(self) -> None:
        """Wait until the stream is empty, and keep the lock, as in the middle of a plan."""
        with self._context:
            self._after_all_work(self.driver.wait_for_stream, self._stream)

    def _after_all_work(self, wait: Callable[..., object], *arguments: Any) -> None:
        """Call `wait`, and then release what had been dropped before, which no work now uses."""
        graphs, modules = _taken(self._dropped_graphs), _taken(self._dropped_modules)
        try:
            wait(*arguments)
            while graphs:
                self._destroy(graphs.pop())
            while modules:
                self.driver.unload(modules.pop())
        finally:
            self._dropped_graphs += graphs
            self._dropped_modules += modules

    def _destroy(self, graph: _GraphParts) -> None:
        if graph.instance is not None:
            self.driver.destroy_instance(graph.instance)
        self.driver.destroy_graph(graph.template)

    def allocate(self, capacity: int) -> DeviceBuffer:
        """`capacity` comes from `capacity_for`."""
        return self.pool.allocate(capacity)

    @contextmanager
    def borrow(self, nbytes: int) -> Iterator[int]:
        """The address of memory that is no tensor's, and that the pool neither counts nor keeps."""
        with self._context:
            address = self.with_room(self.driver.allocate, nbytes)
            try:
                yield address
            finally:
                self.synchronize()
                self.driver.free(address)

    def empty_cache(self) -> None:
        """Give the spare blocks back to the driver, for other libraries and processes to use."""
        self.pool.trim()


_opened: dict[int, Gpu] = {}


def gpu(index: int) -> Gpu:
    startup.refuse_if_forked()
    if index in _opened:
        return _opened[index]
    driver = startup.driver()
    count = driver.device_count()
    if not 0 <= index < count:
        found = "one GPU: use cuda:0" if count == 1 else f"{count} GPUs: use cuda:0 to {count - 1}"
        raise CudaError(f"there is no cuda:{index}, as the NVIDIA driver finds only {found}")
    return _opened.setdefault(index, Gpu(driver, index))


def opened() -> list[Gpu]:
    """The GPUs that this process has used."""
    return [] if startup.forked else list(_opened.values())


def device_count() -> int:
    """How many GPUs there are, or 0 if none can be used; `gpu(0)` then says why."""
    return 0 if startup.forked else _count_devices()


@functools.cache
def _count_devices() -> int:
    try:
        driver = startup.driver()
        cards = [driver.describe(index) for index in range(driver.device_count())]
        usable = any(card.architecture in nvrtc.architectures() for card in cards)
    except Exception:  # a broken installation can fail in any way
        return 0
    return len(cards) if usable else 0
