"""Ways to take part in differentiation."""

from aakaar.autograd.function import Function as Function
from aakaar.autograd.function import FunctionCtx as FunctionCtx
from aakaar.autograd.function import once_differentiable as once_differentiable
from aakaar.frontend.namespaces import publish as _publish
from aakaar.frontend.transforms.requests import backward as backward
from aakaar.frontend.transforms.requests import grad as grad

_publish(__name__)
