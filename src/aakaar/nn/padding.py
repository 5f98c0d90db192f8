"""Padding with a constant or with the input's own elements: the function and the layers."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.frontend.core import arguments, formats
from aakaar.frontend.core.capture import record, scalar
from aakaar.frontend.ops import joining
from aakaar.frontend.tensor_class import Tensor
from aakaar.nn.module import Module
from aakaar.nn.windows import PerDim, check_rank
from aakaar.rules.positions import BORDER_MODES, EXTEND, Border


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Add elements before and after dimensions, the last first. A negative amount removes some."""
    if mode == "constant":
        return joining.pad(input, pad, value=value)
    if mode not in BORDER_MODES:
        raise NotImplementedError(
            f"pad: mode must be 'constant' or in {BORDER_MODES}, not {mode!r}"
        )
    if value:
        raise RuntimeError(f"pad: mode {mode!r} takes no value")
    amounts = arguments.integers("pad", (pad,))
    if len(amounts) not in (2, 4, 6):
        raise RuntimeError(f"pad: mode {mode!r} takes 1, 2 or 3 pairs, not {amounts}")
    check_rank("pad", input, len(amounts) // 2)
    if mode == "circular":  # it wraps what is left
        x = joining.padded(input, [min(amount, 0) for amount in amounts])
        return formats.row_major(_bordered(x, [max(amount, 0) for amount in amounts], mode))
    return formats.like_image(_bordered(input, amounts, mode), input)


def _bordered(x: Tensor, amounts: Sequence[int], mode: str) -> Tensor:
    for axis, before, after in zip(
        reversed(range(x.ndim)), amounts[::2], amounts[1::2], strict=False
    ):
        length = x.shape[axis]
        is_short = mode != "replicate" and max(before, after) > length - (mode == "reflect")
        if not length or is_short or before + length + after < 0:
            raise RuntimeError(
                f"pad: dim {axis} of {x.shape} is too short for {mode!r} by {before} and {after}"
            )
        shape = (*x.shape[:axis], before + length + after, *x.shape[axis + 1 :])
        x = record(EXTEND, x.dtype, shape, (x, scalar(before)), Border(axis, mode))
    return x


class _Pad(Module):
    _shown = ("padding",)
    _spatial_rank: int
    _padding_kind = "constant"
    value = 0.0

    def __init__(self, padding: PerDim) -> None:
        amounts = arguments.integers(type(self).__name__, (padding,))
        repeats = 1 if isinstance(padding, Sequence) else 2 * self._spatial_rank
        self.padding = amounts * repeats

    def forward(self, input: Tensor) -> Tensor:
        """`functional.pad`. One number pads every side; a tuple starts at the last dimension."""
        return pad(input, self.padding, self._padding_kind, self.value)


class _ConstantPad(_Pad):
    def __init__(self, padding: PerDim, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPad):
    """Add `value` at both ends of the last dimension."""

    _spatial_rank = 1


class ConstantPad2d(_ConstantPad):
    """Add `value` around the last two dimensions."""

    _spatial_rank = 2


class ZeroPad1d(ConstantPad1d):
    """Add zeros at both ends of the last dimension."""

    def __init__(self, padding: PerDim) -> None:
        super().__init__(padding, 0.0)


class ZeroPad2d(ConstantPad2d):
    """Add zeros around the last two dimensions."""

    def __init__(self, padding: PerDim) -> None:
        super().__init__(padding, 0.0)


class ReflectionPad1d(_Pad):
    """Extend the last dimension by mirroring it about its end elements."""

    _spatial_rank, _padding_kind = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Extend the last two dimensions by mirroring them about their edge elements."""

    _spatial_rank, _padding_kind = 2, "reflect"


class ReplicationPad1d(_Pad):
    """Extend the last dimension by repeating its end elements."""

    _spatial_rank, _padding_kind = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Extend the last two dimensions by repeating their edge elements."""

    _spatial_rank, _padding_kind = 2, "replicate"
