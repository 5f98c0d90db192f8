"""Transforms of functions, as in `torch.func`. They compose in any order, and with `jit`."""

from aakaar.frontend.namespaces import publish as _publish
from aakaar.func.differentiation import grad as grad
from aakaar.func.differentiation import grad_and_value as grad_and_value
from aakaar.func.differentiation import jvp as jvp
from aakaar.func.differentiation import value_and_grad as value_and_grad
from aakaar.func.differentiation import vjp as vjp
from aakaar.func.jacobians import hessian as hessian
from aakaar.func.jacobians import jacfwd as jacfwd
from aakaar.func.jacobians import jacrev as jacrev
from aakaar.func.loops import scan as scan
from aakaar.func.modules import functional_call as functional_call
from aakaar.func.modules import stack_module_state as stack_module_state
from aakaar.func.vectorization import vmap as vmap

_publish(__name__)
