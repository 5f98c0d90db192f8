"""Say when pending work runs."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from aakaar.engine import budget, cells
from aakaar.engine.execution import compute, wait_for_gpus
from aakaar.engine.pending import Pending, count_dropped_products
from aakaar.frontend.core import arguments
from aakaar.frontend.core.handle import owner_of

if TYPE_CHECKING:
    from collections.abc import Iterable

    from aakaar.frontend.tensor_class import Tensor


def roots(name: str, tensors: Iterable[Tensor]) -> list[Pending]:
    """The nodes that hold these tensors' memory. A view is realized by realizing its owner."""
    return [owner_of(arguments.tensor_argument(name, x))._node for x in tensors]


def realize(*tensors: Tensor) -> None:
    """Compute these tensors now, as one graph."""
    budget.realize(roots("realize", tensors))


def synchronize() -> None:
    """Compute every pending tensor that is still held, and wait for every GPU."""
    compute(cells.all_pending())
    wait_for_gpus()
    if dropped := count_dropped_products():
        warnings.warn(
            f"synchronize: {dropped} matrix product(s) were dropped before they ran, so a timing "
            "that includes them measures nothing. Call realize() on each result.",
            UserWarning,
            stacklevel=2,
        )
