"""The nodes that capture builds: as light as possible, and replaced by their results when run."""

from __future__ import annotations

import itertools
import math
import os
import sys
import warnings
from typing import Any, NamedTuple

from aakaar.ir import ops
from aakaar.ir.dtypes import DType, Number
from aakaar.ir.ops import Op

# Bits of `Pending.state`.
SAVED = 1  # gradient history holds it and its operands
SEEN = 2  # a plan has computed it in passing, without keeping the result
WRITE = 4  # it is the new value of a tensor whose old value is its first operand
FAILED = 8  # it depends on a check whose failure has been raised
RETURNED = 16  # it is a gradient that goes to the caller, and not into a leaf's `grad`

# The depth of an example inside the nth `vmap` is n levels. Ops hand that on to their results.
LEVEL = 1 << 40
# The depth of an INPUT whose memory another library may read or write. No graph may hold one.
EXPOSED = LEVEL // 2

CPU = 0  # a device is a number: GPU n is n + 1

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_INPUT = ops.INPUT  # the attributes of an Enum are slow to read


class Pending:
    """A graph node with concrete sizes. Once computed it is an INPUT, and `data` is its buffer.

    `data` is also a SCALAR's number, a CHECK's or GRID's DeferredError, a BACKWARD's or LAUNCH's
    weak references to its results, and what to call, if anything, when a write is undone. `depth`
    is the length of the longest chain of pending work that ends here.
    """

    __slots__ = (
        "__weakref__",
        "attribute",
        "data",
        "depth",
        "device",
        "dtype",
        "op",
        "operands",
        "shape",
        "state",
    )

    def __init__(
        self,
        op: Op,
        dtype: DType,
        shape: tuple[int, ...],
        operands: tuple[Pending, ...] = (),
        attribute: Any = None,
        data: Any = None,
        depth: int = 0,
        device: int = CPU,
    ) -> None:
        self.op = op
        self.dtype = dtype
        self.shape = shape
        self.operands = operands
        self.attribute = attribute
        self.data = data
        self.depth = depth
        self.device = device
        self.state = 0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def settle(self, buffer: object) -> None:
        self.data = buffer
        self.op = _INPUT
        self.attribute = None
        self.depth = self.state = 0
        self.operands = ()


_drops, _drops_counted = itertools.count(), 0


class PendingProduct(Pending):
    """A matrix product that has not run. Dropping one is a sign of a mistaken timing loop.

    Once run it is a plain `Pending`. The finalizer runs no Python, in which a Ctrl-C would be lost.
    """

    __slots__ = ()
    __del__ = staticmethod(_drops.__next__)


def count_dropped_products() -> int:
    """How many there have been since the last call."""
    global _drops_counted
    before, _drops_counted = _drops_counted, next(_drops) + 1
    return _drops_counted - 1 - before


class DeferredError(NamedTuple):
    """What to raise when a check fails. `{}` in the message stands for the bad value."""

    error: type[Exception]
    message: str
    origin: str

    def exception(self, value: Number) -> Exception:
        return self.error(f"{self.message.format(value)} (built at {self.origin})")


def user_line() -> str:
    """The innermost line outside this package that is running now."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def warn_user(message: str, category: type[Warning]) -> None:
    """Warn at the user's line, however deep in the package the cause is found."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
