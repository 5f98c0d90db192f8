"""Carry bytes between the host and a GPU, through a ring of pinned chunks.

    host array --copy--> pinned chunk --side stream--> landing area --main stream--> buffer

The host only fills a chunk, and waits for nothing until the ring is full. A buffer may still be in
use by queued kernels, so a large upload crosses the bus to a landing area while those run, and the
main stream then moves it at the speed of device memory. A context must be current.
"""

from __future__ import annotations

import contextlib
from collections import deque

import numpy as np

from aakaar.ir.arrays import Array
from aakaar.runtime.borrowed import array_at
from aakaar.runtime.cuda.driver import Driver, Handle, address_of
from aakaar.runtime.cuda.errors import OutOfMemoryError
from aakaar.runtime.cuda.pool import Pool
from aakaar.runtime.turns import unlocked

CHUNK_BYTES = 4 << 20
MOST_CHUNKS = 64
SMALL_BYTES = 256 << 10  # cross the bus in less time than it takes to order two streams
LANDING_SHARE = 0.05  # of the peak in use
_ALIGNMENT = 256


class _Chunk:
    def __init__(self, driver: Driver) -> None:
        self.address = driver.allocate_pinned(CHUNK_BYTES)
        self.bytes = array_at(self.address, np.dtype(np.uint8), (CHUNK_BYTES,), (1,), None)
        self.landing = 0  # an address on the device, if it has one


class Staging:
    def __init__(self, driver: Driver, pool: Pool, stream: Handle) -> None:
        self._driver, self._pool = driver, pool
        self._stream, self._upload_stream = stream, driver.create_stream()
        self._ring: deque[tuple[_Chunk, Handle]] = deque()  # each is idle after its event
        self._spare_events: list[Handle] = []
        self._landed = driver.create_event(False)
        self._shared: _Chunk | None = None  # that small uploads are filling
        self._shared_bytes = 0
        self.landing_bytes = 0

    def _take(self) -> _Chunk:
        """An idle chunk. It is a new one only if the GPU is yet to finish with the oldest."""
        driver, ring = self._driver, self._ring
        if not ring:
            return _Chunk(driver)
        if not driver.has_happened(ring[0][1]):
            if len(ring) < MOST_CHUNKS:
                with contextlib.suppress(OutOfMemoryError):
                    return _Chunk(driver)
            driver.wait_for_event(ring[0][1])
        chunk, event = ring.popleft()
        self._spare_events.append(event)
        return chunk

    def _retire(self, chunk: _Chunk) -> None:
        """The chunk is idle once the work that has been queued so far is done."""
        spare = self._spare_events
        event = spare.pop() if spare else self._driver.create_event(False)
        self._driver.record(event, self._stream)
        self._ring.append((chunk, event))

    def upload(self, address: int, array: Array) -> None:
        """`array` is a run of bytes, which has been read when this returns."""
        if len(array) <= SMALL_BYTES:
            return self._upload_small(address, array)
        driver = self._driver
        for start in range(0, len(array), CHUNK_BYTES):
            piece, chunk = array[start : start + CHUNK_BYTES], self._take()
            try:
                chunk.bytes[: len(piece)] = piece
                if self._has_landing(chunk):
                    driver.upload(chunk.landing, chunk.address, len(piece), self._upload_stream)
                    driver.record(self._landed, self._upload_stream)
                    driver.make_stream_wait(self._stream, self._landed)
                    driver.copy(address + start, chunk.landing, len(piece), self._stream)
                else:
                    driver.upload(address + start, chunk.address, len(piece), self._stream)
            finally:
                self._retire(chunk)

    def _has_landing(self, chunk: _Chunk) -> bool:
        room = LANDING_SHARE * self._pool.peak_bytes - self.landing_bytes
        if not chunk.landing and room >= CHUNK_BYTES:
            with contextlib.suppress(OutOfMemoryError):
                chunk.landing = self._driver.allocate(CHUNK_BYTES)
                self.landing_bytes += CHUNK_BYTES
        return bool(chunk.landing)

    def _upload_small(self, address: int, array: Array) -> None:
        chunk, start = self._shared, self._shared_bytes
        if chunk is None or start + len(array) > CHUNK_BYTES:
            self._shared, start = None, 0
            if chunk is not None:
                self._retire(chunk)
            chunk = self._take()
        self._shared_bytes = start + -(-len(array) // _ALIGNMENT) * _ALIGNMENT
        self._shared = chunk
        chunk.bytes[start : start + len(array)] = array
        self._driver.upload(address, chunk.address + start, len(array), self._stream)

    def download(self, array: Array, address: int) -> None:
        """Fill a run of bytes, after all the work queued so far. It lets go of the lock."""
        if len(array) <= SMALL_BYTES:
            return unlocked(self._download_small, array, address)
        chunks = [self._take()]
        try:
            chunks.append(self._take())
            unlocked(self._download_through, chunks, array, address)
        finally:
            for chunk in chunks:
                self._retire(chunk)

    def _download_small(self, array: Array, address: int) -> None:
        self._driver.download(address_of(array), address, len(array), self._stream)
        self._driver.wait_for_stream(self._stream)

    def _download_through(self, chunks: list[_Chunk], array: Array, address: int) -> None:
        """While the host empties one chunk, the GPU fills the other."""
        driver = self._driver
        for turn, start in enumerate(range(0, len(array) + CHUNK_BYTES, CHUNK_BYTES)):
            driver.wait_for_stream(self._stream)
            if nbytes := len(array[start : start + CHUNK_BYTES]):
                driver.download(chunks[turn % 2].address, address + start, nbytes, self._stream)
            if turn:
                piece = array[start - CHUNK_BYTES : start]
                piece[:] = chunks[1 - turn % 2].bytes[: len(piece)]

    def trim(self) -> None:
        """Free the ring. The main stream must be idle."""
        while self._ring:
            chunk, event = self._ring.pop()
            self._spare_events.append(event)
            self._driver.free_pinned(chunk.address)
            if chunk.landing:
                self.landing_bytes -= CHUNK_BYTES
                self._driver.free(chunk.landing)
        if self._shared is not None and (landing := self._shared.landing):
            self._shared.landing = 0
            self.landing_bytes -= CHUNK_BYTES
            self._driver.free(landing)
