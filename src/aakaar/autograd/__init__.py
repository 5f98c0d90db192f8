"""Ways to take part in differentiation."""

from aakaar.autograd.function import Function, FunctionCtx, once_differentiable
from aakaar.frontend.requests import backward, grad

__all__ = ["Function", "FunctionCtx", "backward", "grad", "once_differentiable"]


def __dir__() -> list[str]:
    return __all__
