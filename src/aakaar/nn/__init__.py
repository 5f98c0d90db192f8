"""Neural network layers."""

from aakaar.nn import functional
from aakaar.nn.layers import GELU, Dropout, LayerNorm, Linear, ReLU, Sequential, Sigmoid, Tanh
from aakaar.nn.module import Module, Parameter

__all__ = [
    "GELU",
    "Dropout",
    "LayerNorm",
    "Linear",
    "Module",
    "Parameter",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Tanh",
    "functional",
]
