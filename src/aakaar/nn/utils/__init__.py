"""Tools for a model's parameters, their gradients, and batches of sequences."""

from aakaar.nn.utils import rnn
from aakaar.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_
from aakaar.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "rnn",
    "vector_to_parameters",
]


def __dir__() -> list[str]:
    return __all__
