"""Optimizers. `lr_scheduler` is imported when it is first used."""

import importlib
import typing

from aakaar.optim.adam import Adam, AdamW
from aakaar.optim.optimizer import Optimizer, zero_grad_all
from aakaar.optim.rmsprop import RMSprop
from aakaar.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "zero_grad_all"]

if typing.TYPE_CHECKING:
    from aakaar.optim import lr_scheduler as lr_scheduler
else:

    def __getattr__(name):
        if name == "lr_scheduler":
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
