"""A group's numeric options. Each is a number or a tensor, and a step reads no tensor's value."""

from __future__ import annotations

from typing import Any

from aakaar.engine.pending import Pending
from aakaar.frontend.core.capture import scalar
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import DType, computed_as, float64

Group = dict[str, Any]
Pair = tuple[Tensor, Tensor]  # a parameter with its gradient
Pairs = list[Pair]
Option = float | Tensor

NOT_NEGATIVE = ("lr", "eps", "weight_decay", "momentum", "dampening", "alpha")
# What any of our optimizers' saved groups may lack, if an earlier release or PyTorch wrote them.
LATER_OPTIONS = {"maximize": False, "foreach": None, "differentiable": False}
_NUMERIC = (*NOT_NEGATIVE, "rho", "betas")


def tensor_options(owner: str, group: Group) -> list[str]:
    """The names of the options that are tensors, or hold one. Each must have one element."""
    names = []
    for name in _NUMERIC:
        if (value := group.get(name)) is None or type(value) in (float, int):
            continue  # the usual case, which every step meets
        for part in value if isinstance(value, (tuple, list)) else (value,):
            if isinstance(part, Tensor):
                if part.numel() != 1:
                    raise ValueError(f"{owner}: {name} must have one element, but is {part.shape}")
                names.append(name)
    return names


def by_device(owner: str, group: Group, pairs: Pairs) -> list[tuple[Group, Pairs]]:
    """Each device's share of a group, with any tensor options as float64 scalars on that device."""
    if not (names := tensor_options(owner, group)):
        return [(group, pairs)]
    shares: dict[int, Pairs] = {}
    for pair in pairs:
        shares.setdefault(pair[0]._device, []).append(pair)
    return [
        (group | {name: _beside(share[0][0], group[name]) for name in names}, share)
        for share in shares.values()
    ]


def _beside(parameter: Tensor, value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.reshape(()).to(parameter.device, float64)
    if isinstance(value, (tuple, list)):
        return tuple(_beside(parameter, part) for part in value)
    return value


def setting(value: Option) -> Tensor | Pending:
    """An option as a kernel's argument, so that changing it compiles nothing."""
    return value if isinstance(value, Tensor) else scalar(value, float64)


def is_on(value: Option) -> bool:
    """Whether an option may be other than 0."""
    return isinstance(value, Tensor) or bool(value)


def in_type(value: Option, dtype: DType) -> Option:
    """The option as an operand that promotes nothing of this type, not even a scalar tensor."""
    return value.to(dtype) if isinstance(value, Tensor) else value


def scaled(tensor: Tensor, factor: Option) -> Tensor:
    """The product in the tensor's type, rounded once."""
    if not isinstance(factor, Tensor):
        return tensor * factor
    wide = computed_as(tensor.dtype)
    return (tensor.to(wide) * factor.to(wide)).to(tensor.dtype)
