"""A model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from aakaar.frontend.core import arguments
from aakaar.frontend.ops import joining
from aakaar.frontend.tensor_class import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """A copy of all the parameters, flattened and end to end."""
    return joining.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter an alias of its stretch of the vector."""
    name, targets = "vector_to_parameters", list(parameters)
    counts = [parameter.numel() for parameter in targets]
    if arguments.tensor_argument(name, vec).shape != (sum(counts),):
        raise RuntimeError(f"{name}: expected a vector of {sum(counts)}, not {vec.shape}")
    for parameter, stretch in zip(targets, vec.split(counts), strict=True):
        parameter.data = stretch.view(parameter.shape)
