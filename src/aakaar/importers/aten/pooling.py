"""Pooling, as reductions of window views, one axis after another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from aakaar.importers.aten.registry import Call, gradient_of, lowering, per_axis, refuse
from aakaar.importers.aten.views import padded
from aakaar.ir import build, dtypes, ops
from aakaar.ir.build import extent, reshape, widen
from aakaar.ir.dtypes import Number
from aakaar.ir.graph import Node, constant, elementwise
from aakaar.ir.index import Index, product
from aakaar.ir.ops import Op
from aakaar.ir.sizes import Shape, at_most
from aakaar.rules.reductions import AMAX, AMIN, SUM

Steps = Sequence[Index]


class _Line(NamedTuple):
    """The windows along one axis."""

    axis: int
    places: Index
    taps: int
    stride: int
    padding: int
    dilation: int


def _lines(count: int, result: Shape, taps: Steps, stride: Steps, *more: Steps) -> Iterator[_Line]:
    """From the last axis. `more` is the padding and the dilation."""
    axes = range(len(result) - count, len(result))
    columns = (per_axis(x, count) for x in (taps, stride or taps, *more))
    return reversed([*map(_Line, axes, result[-count:], *columns)])


def _windows(x: Node, line: _Line, fill: Number) -> Node:
    reach = (line.places - 1) * line.stride + (line.taps - 1) * line.dilation + 1
    if line.padding or not at_most(reach - x.shape[line.axis], 0):
        x = padded(x, line.axis, line.padding, reach, fill)
    return build.window(x, line.axis, line.places, line.taps, line.stride, line.dilation)


def over_members(op: Op, cells: Node, axis: int) -> Node:
    """Reduce windows or bins that lie along `axis`, with their members along the next."""
    shape = cells.shape[: axis + 1] + cells.shape[axis + 2 :]
    return Node(op, cells.dtype, shape, (cells,), (axis + 1,))


def greatest(x: Node, count: int, cells_of: Callable[[Node, int, Number], Node]) -> list[Node]:
    """Max pooling over the last `count` axes. `cells_of` takes a tensor, an axis and a fill.

    The indices are those of the first greatest element, or of the last NaN.
    """
    lowest, far = dtypes.limits(x.dtype)[0], 1 << 62
    at = build.expand(build.iota(x.shape[-count:]), x.shape)
    at = build.where(x.differs(x), -1 - at, at)  # so that the least is the one that is wanted
    for axis in reversed(range(x.rank - count, x.rank)):
        cells = cells_of(x, axis, lowest)
        x = over_members(AMAX, cells, axis)
        peaks = reshape(x, build.kept_shape(cells.shape, [axis + 1]))
        is_peak = cells.equals(peaks) | cells.differs(cells)
        at = over_members(AMIN, build.where(is_peak, cells_of(at, axis, far), far), axis)
    return [x, build.where(at < 0, -1 - at, at)]


def _max_pool(count: int, call: Call, x: Node, *geometry: Steps) -> list[Node]:
    refuse(0 in x.shape or x.dtype is dtypes.bool_, "its input is empty or boolean")
    lines = {line.axis: line for line in _lines(count, call.shape, *geometry[:4])}
    return greatest(x, count, lambda y, axis, fill: _windows(y, lines[axis], fill))


def _max_pool_backward(count: int, call: Call, grad: Node, x: Node, *rest: Node) -> Node:
    """The last argument is the indices, whether or not the pooling is adaptive."""

    def flat(y: Node) -> Node:
        return reshape(y, (*y.shape[:-count], product(y.shape[-count:])))

    refuse(not x.dtype.is_floating_point, "its input is integral")
    zeros = build.zeros_like(flat(widen(x)))
    target = build.gather(build.place(zeros), zeros.rank - 1, flat(rest[-1]))
    return reshape(build.update(zeros, target, flat(widen(grad)), add=True), x.shape)


def _averaged(
    count: int,
    x: Node,
    result: Shape,
    taps: Steps,
    stride: Steps,
    padding: Steps,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: Index | None,
) -> Node:
    refuse(0 in x.shape or not x.dtype.is_floating_point, "its input is empty or integral")
    counts = constant(1, dtypes.int64)
    for line in _lines(count, result, taps, stride, padding, [1]):
        margin = line.padding * counts_padding
        if ceil_mode or margin < line.padding:
            starts = build.positions(result, line.axis) * line.stride - line.padding
            ends = elementwise(ops.MINIMUM, starts + line.taps, extent(x.shape[line.axis] + margin))
            counts = counts * (ends - elementwise(ops.MAXIMUM, starts, -margin))
        else:
            counts = counts * line.taps
        x = over_members(SUM, _windows(x, line, 0), line.axis)
    return x / build.cast(counts if divisor is None else extent(divisor), x.dtype)


def _avg_pool(count: int, call: Call, x: Node, *geometry: Any) -> Node:
    return _averaged(count, widen(x), call.shape, *geometry)


def _avg_pool_backward(count: int, call: Call, grad: Node, x: Node, *how: Any) -> Node:
    return gradient_of(lambda y: _averaged(count, y, grad.shape, *how), x, grad)


for _count in (2, 3):
    lowering(f"max_pool{_count}d_with_indices")(partial(_max_pool, _count))
    lowering(f"max_pool{_count}d_with_indices_backward")(partial(_max_pool_backward, _count))
    lowering(f"adaptive_max_pool{_count}d_backward")(partial(_max_pool_backward, _count))
    lowering(f"avg_pool{_count}d")(partial(_avg_pool, _count))
    lowering(f"avg_pool{_count}d_backward")(partial(_avg_pool_backward, _count))
