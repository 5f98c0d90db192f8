"""Learning-rate schedules. A rate is a kernel's argument, so changing it compiles nothing.

As in PyTorch, most schedules derive each rate from the one before, so that several can be chained.
"""

from aakaar.optim.lr_scheduler.base import LRScheduler
from aakaar.optim.lr_scheduler.curves import (
    ConstantLR,
    CosineAnnealingLR,
    CosineAnnealingWarmRestarts,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from aakaar.optim.lr_scheduler.one_cycle import OneCycleLR
from aakaar.optim.lr_scheduler.plateau import ReduceLROnPlateau
from aakaar.optim.lr_scheduler.sequential import SequentialLR

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

_LRScheduler = LRScheduler  # its older name, which many subclasses use


def __dir__() -> list[str]:
    return __all__
