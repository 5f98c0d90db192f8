"""Capture an op with several results. Each has a history of its own, which leads to the op's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from aakaar.engine import pending
from aakaar.frontend.core.capture import build, publish
from aakaar.frontend.core.history import History
from aakaar.frontend.core.layout import Dims
from aakaar.ir.dtypes import DType, float32
from aakaar.ir.ops import Op

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


def record_several(
    op: Op,
    types: Sequence[tuple[DType, Dims]],
    operands: Sequence[Tensor],
    attribute: Any,
    shown: int,
) -> list[Tensor]:
    """New tensors: the first `shown` results of `op`. The rest are made only for its gradient."""
    maker, history = build(op, float32, (), operands, attribute)  # a float, so as to be tracked
    made = types if history else types[:shown]
    results = [pending.result(maker, number, *type) for number, type in enumerate(made)]
    if history is None:
        return [publish(x, None) for x in results]
    history.values += tuple(results)
    return [
        publish(x, History(x, (history,)) if x.dtype.is_floating_point else None)
        for x in results[:shown]
    ]
