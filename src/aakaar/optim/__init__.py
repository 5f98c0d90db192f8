"""Optimizers. `lr_scheduler` is imported when it is first used."""

import typing as _typing

from aakaar.frontend import deferred_imports as _deferred_imports
from aakaar.optim.adadelta import Adadelta
from aakaar.optim.adam import Adam, AdamW
from aakaar.optim.optimizer import Optimizer, zero_grad_all
from aakaar.optim.rmsprop import RMSprop
from aakaar.optim.sgd import SGD

__all__ = [
    "SGD",
    "Adadelta",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "zero_grad_all",
]

if _typing.TYPE_CHECKING:
    from aakaar.optim import lr_scheduler as lr_scheduler
else:
    __getattr__ = _deferred_imports.submodules(__name__, "lr_scheduler")


def __dir__() -> list[str]:
    return [*__all__, "lr_scheduler"]
