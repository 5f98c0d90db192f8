"""Find out whether eager would refuse an op, by running it on miniatures of its tensors.

Tracing accepts much that PyTorch's kernels do not: a type that they lack, two types that differ, a
number that its tensor cannot hold. Such a use is neither lowered nor decomposed. So PyTorch runs
it, and raises its own error, and no lowering has to repeat PyTorch's checks.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import no_python_dispatcher
from torch.utils._python_dispatch import _disable_current_modes

LONGEST = 4  # of a miniature's extents. Capping them keeps those that were equal so, and in order

# The integers that mean the same for a miniature as for its original.
_NOT_SIZES = {"dim", "dims", "diagonal", "decimals", "reduction", "ignore_index", "padding_idx"}


class _Miniature(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype


def is_refused(op: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """The arguments are fake. False if the op takes sizes, or cannot be tried."""
    if not _can_shrink(op):
        return False
    first = arguments[0][0] if isinstance(arguments[0], list | tuple) else arguments[0]
    if isinstance(first, torch.Tensor) and first.device.type != "cpu":
        return False
    return _fails(op, tuple(keywords), *map(_shrunk, (*arguments, *keywords.values())))


@functools.cache
def _can_shrink(op: Any) -> bool:
    """A backward op trusts its sizes, and its forward op has been tried already."""
    types = {x.name: str(x.real_type).lower() for x in op._schema.arguments}
    has_sizes = any("int" in type for name, type in types.items() if name not in _NOT_SIZES)
    has_effect = op._schema.is_mutable or torch.Tag.nondeterministic_seeded in op.tags
    has_tensor = any("tensor" in type for type in types.values()) and "device" not in types
    is_exempt = op.is_view or "backward" in op.name() or op.namespace != "aten"
    return has_tensor and not (has_sizes or has_effect or is_exempt)


def _shrunk(x: Any) -> Any:
    if isinstance(x, list | tuple):
        return tuple(map(_shrunk, x))
    if isinstance(x, torch.Tensor):
        extents = (n if isinstance(n, int) else n.node.hint or LONGEST for n in x.shape)
        return _Miniature(tuple(min(n, LONGEST) for n in extents), x.dtype)
    return x.node.pytype(1) if isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool) else x


@functools.lru_cache(maxsize=4096, typed=True)
def _fails(op: Any, names: tuple[str, ...], *given: Any) -> bool:
    def real(x: Any) -> Any:
        if isinstance(x, _Miniature):  # of ones, as it may divide; or of zeros, as it may index
            make = torch.ones if is_arithmetic else torch.zeros
            return make(x.shape, dtype=x.dtype, device="cpu")
        return [*map(real, x)] if isinstance(x, tuple) else x

    is_arithmetic = torch.Tag.pointwise in op.tags or "div" in op.name()
    count = len(given) - len(names)
    with (
        _disable_current_modes(),
        no_python_dispatcher(),
        torch._C._DisableAutocast(),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            op(*real(given[:count]), **dict(zip(names, real(given[count:]), strict=True)))
        except (RuntimeError, IndexError, TypeError, ValueError, OverflowError):
            return True
    return False
