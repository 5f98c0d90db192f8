"""Order our stream with those of the other libraries that share the GPU, and our memory.

A library does not say which streams it goes on to use. So, unless a caller names its stream, the
order is with the whole context. That is by events too, and the host waits for nothing.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable

from aakaar.runtime.cuda.context import Context
from aakaar.runtime.cuda.driver import Driver, Handle
from aakaar.runtime.cuda.errors import CudaError

_CONTEXT_EVENTS = 12050  # the first version of CUDA that has them


class Lent:
    """A buffer that another library uses, and may have queued work on even when it lets go."""

    __slots__ = ("__del__", "address", "buffer")

    def __init__(self, buffer: Handle, given_back: list[object]) -> None:
        self.address, self.buffer = buffer.address, buffer
        self.__del__: Callable[[], None] = functools.partial(given_back.append, buffer)


class Neighbours:
    def __init__(self, driver: Driver, context: Context, stream: Handle) -> None:
        self._driver, self._context, self._stream = driver, context, stream
        self.stream = int(stream)  # ours, as other libraries name it
        self._event = driver.create_event(False)  # a wait keeps the record that it was given
        self._lacks_context_events = driver.version() < _CONTEXT_EVENTS
        self._host_must_wait = False
        # Buffers that are not yet safe to use again, by the stream that used them, if it is known.
        self._given_back: dict[int | None, list[object]] = defaultdict(list)

    def note_borrowed(self, address: int) -> None:
        """Our events hold back neither the host nor another context."""
        with self._context:
            self._host_must_wait |= not self._driver.is_ordered_by_context(address)

    def _needs_the_host(self, stream: int | None) -> bool:
        return self._host_must_wait or (stream is None and self._lacks_context_events)

    def follow(self, stream: int | None = None) -> None:
        """Our later work comes after what is now queued on a stream, or by default on any."""
        driver = self._driver
        lists = self._given_back.values() if stream is None else [self._given_back[stream]]
        counts = [(buffers, len(buffers)) for buffers in lists]
        with self._context:
            if stream is None and self._needs_the_host(stream):
                driver.wait_for_context()
            elif stream is None:
                driver.record_context(self._event)
                driver.make_stream_wait(self._stream, self._event)
            else:
                self._follow_stream(stream)
        for buffers, count in counts:
            del buffers[:count]

    def _follow_stream(self, stream: int) -> None:
        driver = self._driver
        if driver.is_capturing(stream):  # ours would join the capture, which the pool cannot see
            raise CudaError("cannot follow a stream that is being captured into a CUDA graph")
        try:
            driver.record(self._event, stream)
        except CudaError:  # it is another context's, where our event cannot be recorded
            driver.wait_for_stream(stream)
        else:
            driver.make_stream_wait(self._stream, self._event)

    def precede(self, stream: int | None = None) -> None:
        """Our work so far comes before what is later queued on a stream, or by default on any."""
        driver = self._driver
        with self._context:
            if self._needs_the_host(stream):
                return driver.wait_for_stream(self._stream)
            driver.record(self._event, self._stream)
            if stream is None:
                driver.make_context_wait(self._event)
            else:
                driver.make_stream_wait(stream, self._event)

    def lend(self, buffer: Handle, stream: int | None = None) -> Lent:
        """Once let go of, the buffer is kept until we follow the stream, or by default all."""
        if stream is None:
            self.take_back()
        return Lent(buffer, self._given_back[stream])

    def take_back(self) -> None:
        """Return to the pool the lent buffers that have been let go of."""
        if any(self._given_back.values()):
            self.follow()
