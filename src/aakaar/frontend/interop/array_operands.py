"""Tell `array += tensor`, which is refused, from `array + tensor`.

NumPy leaves both to the tensor, for its priority, and Python calls `__radd__` for both. So the
first would bind the array's name to a new tensor, and whoever else held the array would miss the
update. The one sign of it is that NumPy declines twice, for `+=` and then for `+`, and asks for the
priority each time. (`__array_ufunc__` could not tell it from `np.add(a, x, out=a)`, which is fine.)
"""

from __future__ import annotations

import sys
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


class _Asked(threading.local):
    by: object = None  # the instruction that last asked, and about which tensor
    is_again = False


_asked = _Asked()


def priority(tensor: Tensor) -> int:
    caller = sys._getframe().f_back
    by = caller and (id(caller.f_code), caller.f_lasti, id(tensor))
    _asked.by, _asked.is_again = by, by == _asked.by
    return 1000


def was_in_place() -> bool:
    """Whether an in-place operator has led to this reflected one. Every operator must ask."""
    is_again, _asked.by, _asked.is_again = _asked.is_again, None, False
    return is_again
