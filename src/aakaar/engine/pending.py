"""The nodes that capture builds: as light as possible, and replaced by their results when run.

Every pending node is made by a function of this module.
"""

from __future__ import annotations

import functools
import itertools
import math
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol
from weakref import ref

from aakaar.ir import ops
from aakaar.ir.dtypes import DType, Number
from aakaar.ir.ops import Kind, Op
from aakaar.ir.sizes import Dims

# Bits of `Pending.state`.
SAVED = 1  # gradient history holds it and its operands
SEEN = 2  # a plan has computed it in passing, without keeping the result
WRITE = 4  # it is the new value of a tensor whose old value is its first operand
FAILED = 8  # it depends on a check whose failure has been raised
RETURNED = 16  # it is a gradient that goes to the caller, and not into a leaf's `grad`

CPU = 0  # a device is a number: GPU n is n + 1
PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

_VIEW = Kind.VIEW  # the attributes of an Enum are slow to read
_INPUT, _SCALAR = ops.INPUT, ops.SCALAR

observers: list[Callable[[Pending], None]] = []  # shown each new node


class Pending:
    """A graph node with concrete sizes. Once computed it is an INPUT, and has a buffer."""

    __slots__ = (
        *("__weakref__", "op", "dtype", "shape", "operands", "attribute", "device", "depth"),
        *("level", "state", "exposure", "undo", "buffer", "number", "error", "results", "unrun"),
        "version",
    )

    op: Op
    dtype: DType
    shape: Dims
    operands: tuple[Pending, ...]
    attribute: Any
    device: int
    depth: int  # of the longest chain of pending work that ends here
    level: int  # of the innermost `vmap` whose examples it differs between, or 0
    state: int
    buffer: Any  # None until it is computed
    exposure: Any  # not None while another library may reach its memory. No graph may hold it then
    undo: Callable[[], object] | None  # to call if this write is undone

    # Each of these is set only where it applies.
    number: Any  # of a SCALAR
    error: ErrorMaker  # of a CHECK or a GRID
    results: list[ref[Pending]]  # of a node that has several: what is computed together with it
    unrun: ref[Pending] | None  # of a product, until it runs. See `count_if_dropped`
    version: object  # what stands for its contents, until they are overwritten where they lie

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_gradient(self) -> bool:
        """Whether it is a result of a backward request."""
        return self.op is ops.RESULT and self.operands[0].op is ops.BACKWARD

    def settle(self, buffer: object) -> None:
        self.buffer = buffer
        self.op = ops.INPUT
        self.attribute = self.exposure = self.undo = None
        self.depth = self.state = 0
        self.operands = ()


def apply(
    op: Op,
    dtype: DType,
    shape: Dims,
    operands: tuple[Pending, ...],
    attribute: Any = None,
    device: int = CPU,
) -> Pending:
    """An op on other nodes. It is on their GPU if they have one, and otherwise on `device`."""
    depth = level = 0
    for operand in operands:
        if operand.depth > depth:
            depth = operand.depth
        if operand.level > level:
            level = operand.level
        if operand.device:
            device = operand.device
    node = Pending()
    node.op = op
    node.dtype = dtype
    node.shape = shape
    node.operands = operands
    node.attribute = attribute
    node.device = device
    node.depth = depth if op.kind is _VIEW or not operands else depth + 1
    node.level = level
    node.state = 0
    node.buffer = node.exposure = node.undo = None
    if observers:
        _show(node)
    return node


def computed(buffer: object, dtype: DType, shape: Dims, device: int = CPU) -> Pending:
    """This and `scalar` make most nodes, and so are written out."""
    node = Pending()
    node.op = _INPUT
    node.dtype = dtype
    node.shape = shape
    node.operands = ()
    node.device = device
    node.buffer = buffer
    node.depth = node.level = node.state = 0
    node.attribute = node.exposure = node.undo = None
    if observers:
        _show(node)
    return node


def scalar(number: object, dtype: DType, device: int = CPU) -> Pending:
    node = Pending()
    node.op = _SCALAR
    node.dtype = dtype
    node.shape = node.operands = ()
    node.device = device
    node.number = number
    node.depth = node.level = node.state = 0
    node.attribute = node.buffer = node.exposure = node.undo = None
    if observers:
        _show(node)
    return node


def _show(node: Pending) -> None:
    for observe in observers[:]:
        observe(node)


def constant(value: Number, dtype: DType, shape: Dims, device: int) -> Pending:
    return apply(ops.CONSTANT, dtype, shape, (), value, device)


def placeholder(op: Op, dtype: DType, shape: Dims = (), device: int = CPU) -> Pending:
    """A node with no operands and no values, such as a PLACE."""
    return apply(op, dtype, shape, (), None, device)


def example(batch: Pending, level: int) -> Pending:
    """What stands for each row of `batch` inside a `vmap`."""
    node = placeholder(ops.EXAMPLE, batch.dtype, batch.shape[1:], batch.device)
    node.level = level
    return node


def result(maker: Pending, number: int, dtype: DType, shape: Dims) -> Pending:
    """One of several results. Whichever is asked for, those that are still held are computed."""
    node = apply(ops.RESULT, dtype, shape, (maker,), number)
    try:
        maker.results.append(ref(node))
    except AttributeError:
        maker.results = [ref(node)]
    return node


_drops, _drops_counted = itertools.count(), 0
_count_drop = functools.partial(next, _drops)  # runs no Python, in which a Ctrl-C would be lost


def count_if_dropped(product: Pending) -> None:
    """A matrix product that is dropped before it has run is a sign of a mistaken timing loop."""
    if product.op is not ops.INPUT and not product.level:  # an example of vmap's is never run
        product.unrun = ref(product, _count_drop)


def count_dropped_products() -> int:
    """How many there have been since the last call."""
    global _drops_counted
    before, _drops_counted = _drops_counted, next(_drops) + 1
    return _drops_counted - 1 - before


class ErrorMaker(Protocol):
    def exception(self, value: Number) -> Exception: ...


class DeferredError(NamedTuple):
    """What to raise when a check fails. `{}` in the message stands for the bad value.

    A second stands for `bound`, which is left out of the text so that `jit` may vary it.
    """

    error: type[Exception]
    message: str
    origin: str
    bound: int = 0

    def exception(self, value: Number) -> Exception:
        return self.error(f"{self.message.format(value, self.bound)} (built at {self.origin})")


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
