"""Optimizers. `lr_scheduler` is imported when it is first used."""

import typing as _typing

from aakaar.frontend.namespaces import publish as _publish
from aakaar.optim.adadelta import Adadelta as Adadelta
from aakaar.optim.adam import Adam as Adam
from aakaar.optim.adam import AdamW as AdamW
from aakaar.optim.optimizer import Optimizer as Optimizer
from aakaar.optim.optimizer import zero_grad_all as zero_grad_all
from aakaar.optim.rmsprop import RMSprop as RMSprop
from aakaar.optim.sgd import SGD as SGD

if _typing.TYPE_CHECKING:
    from aakaar.optim import lr_scheduler as lr_scheduler


_publish(__name__, deferred=["lr_scheduler"])
