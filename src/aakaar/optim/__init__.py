"""Optimizers."""

from aakaar.optim.adam import Adam, AdamW
from aakaar.optim.optimizer import Optimizer, zero_grad_all
from aakaar.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "zero_grad_all"]
