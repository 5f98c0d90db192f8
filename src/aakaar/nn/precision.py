"""A layer that is made of several ops computes half types in float32, and rounds once."""

from __future__ import annotations

from aakaar.frontend.core import arguments
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes


def widened(name: str, input: Tensor) -> Tensor:
    return arguments.floating(name, input).to(dtypes.computed_as(input.dtype))
