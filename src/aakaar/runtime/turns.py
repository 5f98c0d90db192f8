"""Threads take turns at planning and at changing tensors, and run their kernels at once.

A thread lets go of `lock` while its kernels run, and while it waits for a GPU or another thread.
It lets go of only one level, so code that must not be overtaken holds the lock twice.

What a run reads is safe meanwhile, since it holds references and so nothing can be donated. What it
writes is claimed by a `Flight`. Whoever is to read or change such a thing calls `wait_for` first.
"""

from __future__ import annotations

import os
import threading
import time
from _thread import _count, get_ident
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from aakaar.runtime.signals import Lock, deferred

T = TypeVar("T")

POLL_SECONDS = 1e-4

Claims = Callable[[], Iterable[object]]  # called only if another thread comes

lock = Lock()
_main_thread = threading.main_thread().ident


def has_company() -> bool:
    """If not, a run keeps the lock and claims nothing, which saves a few microseconds."""
    return _count() > 0 or get_ident() != _main_thread


class Unlocked(list[int]):
    """The outcome of a run that is to let go of the lock."""

    __slots__ = ()


def unlocked(work: Callable[..., T], *arguments: Any) -> T:
    """Call `work` with one level less of the lock. No signal's handler runs before it starts."""
    if not lock.is_mine:
        return work(*arguments)
    once = 1, get_ident()
    _ = lock.released
    try:
        return work(*arguments)
    finally:
        if lock.is_mine:
            lock.acquire()
        else:
            lock._acquire_restore(once)  # type: ignore[attr-defined]  # which no signal cuts short


class Flight(Lock):  # type: ignore[misc]
    """Work that will change the objects that it claims. Its thread holds it while it is in
    `flights`, and others wait on it."""

    __slots__ = ("_claimed", "_claims", "awaited", "commit", "outcome")

    def __init__(self, claims: Claims, commit: Callable[[], object] | None = None) -> None:
        self._claims, self.commit = claims, commit
        self._claimed: set[int] | None = None
        self.outcome: list[int] | None = None  # of a plan. Any thread can then land it
        self.awaited: Flight | None = None  # if this only keeps a place in the queue behind that

    def is_in_the_way(self, objects: Collection[object]) -> bool:
        if self.is_mine:
            return False
        if self.awaited is not None:
            return self.awaited not in flights and self.awaited.claims_any(objects)
        return self.claims_any(objects)

    def claims_any(self, objects: Collection[object]) -> bool:
        if self._claimed is None:
            self._claimed = set(map(id, self._claims()))
        return not self._claimed.isdisjoint(map(id, objects))

    def land(self) -> None:
        """Commit a plan that has got to its end. If that is interrupted, call this again."""
        if self.commit and self.outcome == [0]:
            self.commit()
        self.commit = None


flights: dict[Flight, None] = {}  # whose entries come and go without a call, and so with no signal


def claiming(claims: Claims, work: Callable[[], object]) -> None:
    """For work that lets go of the lock several times, and must not be seen in between."""
    with (flight := Flight(claims)):
        try:
            flights[flight] = None
            work()
        finally:
            del flights[flight]


def wait_for(objects: Collection[object]) -> bool:
    """Wait until no other thread claims any of these, and say whether one did. Hold the lock."""
    has_waited = False
    while flight := next((x for x in flights if x.is_in_the_way(objects)), None):
        if not (unlocked(_sit_out, flight) if flight.awaited else _queue_behind(flight)):
            return land(objects) or has_waited
        has_waited = True
    return has_waited


def _queue_behind(flight: Flight) -> bool:
    """Or a thread that ran step after step would claim the same again before this one awoke."""
    place = Flight(tuple)
    place.awaited = flight
    with place:
        try:
            flights[place] = None
            return unlocked(_sit_out, flight)
        finally:
            del flights[place]


def _sit_out(flight: Flight) -> bool:
    """False if the lock is still held, which the flight's thread needs in order to finish."""
    if lock.is_mine:
        return False
    with flight:
        return True


def land(objects: Collection[object] | None = None) -> bool:
    """As `wait_for`, but keep the lock, and so commit the plans for their threads. None is all."""
    plans = [x for x in flights if x.outcome is not None and not x.is_mine]
    plans = [x for x in plans if objects is None or x.claims_any(objects)]
    for flight in plans:
        while not flight.outcome:
            time.sleep(POLL_SECONDS)
        for checks in [x for x in unconfirmed.values() if x.is_awaited]:
            with lock:
                checks.decide()
        flight.land()
        flights.pop(flight, None)
    return bool(plans)


class Checks:
    """Those of a plan that a GPU has been given. After a failure it runs no kernel until they
    have been confirmed, so a plan is queued only after the last one's have."""

    def __init__(
        self,
        device: int,
        read: Callable[[], Exception | None],
        recover: Callable[[Any], Any],
    ) -> None:
        """`read` waits for the failure, if any, and needs no lock. `recover` takes it, and gives
        the error to raise."""
        self.device, self.read, self.recover = device, read, recover
        self.is_awaited = False
        self._error: Exception | None = None

    def __call__(self) -> None:
        """Confirm them now."""
        unconfirmed[self.device] = self
        self.confirm()

    def confirm(self) -> None:
        """Of the threads that wait, the first gets the error."""
        with deferred():
            is_first, self.is_awaited = not self.is_awaited, True
            self.decide()
            if is_first and self._error:
                try:
                    raise self._error from None
                finally:
                    self._error = None  # whose traceback holds this

    def decide(self) -> None:
        try:
            failure = unlocked(self.read)
        finally:
            if is_undecided := unconfirmed.get(self.device) is self:
                del unconfirmed[self.device]
        if failure and is_undecided:
            with lock:
                self._error = self.recover(failure)


unconfirmed: dict[int, Checks] = {}  # by device


def confirm(device: int) -> None:
    """Raise the error, if any, of the last plan that was started on a device. Hold the lock."""
    while device in unconfirmed:
        unconfirmed[device].confirm()


def wait_until_usable(objects: Collection[object], device: int) -> None:
    """`confirm` and `wait_for`, so that both still hold. A failure that another thread is given
    may have made a node pending again."""
    confirm(device)
    while flights and wait_for(objects):
        confirm(device)


def confirm_all() -> None:
    if unconfirmed:
        with lock:
            for device in list(unconfirmed):
                confirm(device)


def _before_fork() -> None:
    """A child could not finish a plan that another thread had begun."""
    lock.acquire()
    land()


def _in_child() -> None:
    lock._at_fork_reinit()  # type: ignore[attr-defined]
    flights.clear()
    unconfirmed.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=lock.release, after_in_child=_in_child)
