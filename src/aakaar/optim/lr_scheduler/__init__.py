"""Learning-rate schedules. A rate is a kernel's argument, so changing it compiles nothing.

As in PyTorch, most schedules derive each rate from the one before, so that several can be chained.
"""

from aakaar.frontend.namespaces import publish as _publish
from aakaar.optim.lr_scheduler.base import LRScheduler as LRScheduler
from aakaar.optim.lr_scheduler.curves import ConstantLR as ConstantLR
from aakaar.optim.lr_scheduler.curves import CosineAnnealingLR as CosineAnnealingLR
from aakaar.optim.lr_scheduler.curves import (
    CosineAnnealingWarmRestarts as CosineAnnealingWarmRestarts,
)
from aakaar.optim.lr_scheduler.curves import ExponentialLR as ExponentialLR
from aakaar.optim.lr_scheduler.curves import LambdaLR as LambdaLR
from aakaar.optim.lr_scheduler.curves import LinearLR as LinearLR
from aakaar.optim.lr_scheduler.curves import MultiStepLR as MultiStepLR
from aakaar.optim.lr_scheduler.curves import PolynomialLR as PolynomialLR
from aakaar.optim.lr_scheduler.curves import StepLR as StepLR
from aakaar.optim.lr_scheduler.one_cycle import OneCycleLR as OneCycleLR
from aakaar.optim.lr_scheduler.plateau import ReduceLROnPlateau as ReduceLROnPlateau
from aakaar.optim.lr_scheduler.sequential import SequentialLR as SequentialLR

_LRScheduler = LRScheduler  # its older name, which many subclasses use


_publish(__name__)
