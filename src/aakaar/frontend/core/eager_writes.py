"""Write an element or a piece at once. Each function gives False if that is to be captured."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.engine import budget
from aakaar.engine.pending import Pending
from aakaar.frontend.core import eager, elements, handle, layout, pieces
from aakaar.frontend.core.elements import TYPES
from aakaar.frontend.core.handle import View, owner_of
from aakaar.frontend.core.history import mode
from aakaar.frontend.core.picking import Picked, pick
from aakaar.frontend.core.pieces import must_capture, plain_values
from aakaar.ir.ops import Op
from aakaar.rules.creation import FULL

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


def store(view: View, value: Tensor | Pending) -> bool:
    """Write an element, a piece, or a small part of a tensor that a loop is filling in."""
    source, shape = view.source, view.shape
    if (source._history is not None and mode.enabled) or must_capture():
        return False
    owner = owner_of(source)
    is_piece = not isinstance(value, Pending) and pieces.leads(value, shape)
    if shape and not is_piece and not _is_filling(view, owner):
        return False
    is_tracked = not isinstance(value, Pending) and pieces.is_tracked(value)
    if is_tracked or (values := pieces.values_of(value)) is None:
        return False
    if values.dtype is not TYPES.get(owner._node.dtype) or values.shape not in (shape, ()):
        return False
    return not layout.overlaps(shape, view.strides) and elements.write(owner, view, values)


def _is_filling(view: View, owner: Tensor) -> bool:
    """The first few writes are captured, as they may be part of a step that has a plan anyway."""
    if not pieces.is_small_part(view, owner):
        return False
    if owner._node.op is FULL:  # which takes no plan to compute
        owner._small_writes = budget.RUN_OF_WRITES
    return getattr(owner, "_small_writes", 0) >= budget.RUN_OF_WRITES


def note_captured(view: View) -> None:
    owner = owner_of(view.source)
    if view.source._history is None and pieces.is_small_part(view, owner) and not must_capture():
        owner._small_writes = getattr(owner, "_small_writes", 0) + 1
        budget.cut_run_of_writes(owner._node)


# These do what `store` would for plain pieces, in half the time.


def assign(view: Picked, value: Any) -> bool:
    """`x[i] = value`."""
    source, successor = view.link
    if successor or source._view is not None or source._history is not None or must_capture():
        return False
    kind = TYPES.get(source._node.dtype)
    if not isinstance(value, handle.Tensor):
        value = float(value) if type(value) is np.float64 else value
        if kind is None or view.shape or not (pieces.fits(value, kind) or type(value) is bool):
            return False
        return elements.write(source, view, value)
    if (own := value._view) is None:
        # Capture would take a copy of an exposed value now.
        is_wanted = value._history is None and (value._node.exposure or _is_filling(view, source))
        values = elements.read(value) if is_wanted else plain_values(value)
    elif own.offset == view.offset and own.link[0] is source:  # as at the end of `x[i] += 1`
        is_same = own.shape == view.shape and own.strides == view.strides
        return is_same and own.link[1] is successor and not own.is_detached
    else:
        values = plain_values(value)
    if values is None or values.dtype is not kind or values.shape != view.shape:
        return False
    is_apart = view.strides in ((), (1,)) or not layout.overlaps(view.shape, view.strides)
    return is_apart and elements.write(source, view, values)


def scatter(tensor: Tensor, key: list[Any], value: Any) -> bool:
    """`x[[i, j]] = piece`, a row at a time."""
    if not (isinstance(value, handle.Tensor) and eager.picks_few_rows(tensor, key)):
        return False
    values, places = plain_values(value), [pick(tensor, position) for position in key]
    if values is None or values.shape != (len(key), *tensor._shape[1:]) or None in places:
        return False
    if values.dtype is not TYPES.get(tensor.dtype) or not tensor.is_contiguous():
        return False
    owner, pairs = owner_of(tensor), zip(places, values.copy(), strict=True)
    return all(elements.write(owner, place, row) for place, row in pairs)


def operate(op: Op, target: Tensor, other: Any) -> bool:
    """`target += other`, and the like."""
    values = eager.operated(op, target, other)
    if values is None or values.shape != target._shape:
        return False
    owner = owner_of(target)
    is_alike = values.dtype is TYPES[owner._node.dtype]
    return is_alike and elements.write(owner, target._view, values)
