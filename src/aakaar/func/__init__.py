"""Transforms of functions, as in `torch.func`. They compose in any order, and with `jit`."""

from aakaar.func.differentiation import grad, grad_and_value, jvp, value_and_grad, vjp
from aakaar.func.jacobians import hessian, jacfwd, jacrev
from aakaar.func.modules import functional_call, stack_module_state
from aakaar.func.vectorization import vmap

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "stack_module_state",
    "value_and_grad",
    "vjp",
    "vmap",
]


def __dir__() -> list[str]:
    return __all__
