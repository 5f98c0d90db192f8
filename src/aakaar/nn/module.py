"""Parameters, and the modules that hold them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Self

from aakaar.frontend import arguments, creation, devices, gradients, views
from aakaar.frontend.devices import Device
from aakaar.frontend.handle import Tensor
from aakaar.ir.dtypes import DType


class Parameter(Tensor):
    """A tensor that a module trains. It aliases `data`, without its gradient history."""

    __slots__ = ()

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        data = creation.empty(0) if data is None else arguments.tensor_argument("Parameter", data)
        self._view, self._history = views.detach(data)._view, None
        self.requires_grad_(requires_grad)


class Parameters(list[Parameter]):
    """A list that `next()` also works on, as it does on PyTorch's generator."""

    def __next__(self) -> Parameter:
        if not self:
            raise StopIteration
        return self.pop(0)


class Module:
    """A layer or a model. Attributes that are parameters or modules belong to it."""

    training = True
    forward: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self, "forward"):
            raise NotImplementedError(f"{type(self).__name__} does not define forward()")
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(
                f"cannot replace the parameter {name!r} with a {type(value).__name__}, which would "
                "not be trained; assign a Parameter, or use copy_()"
            )
        super().__setattr__(name, value)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return ((name, value) for name, value in vars(self).items() if isinstance(value, Module))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module and all inside it, each once, parents first."""
        waiting, seen = [(prefix, self)], set()
        while waiting:
            path, module = waiting.pop()
            if id(module) not in seen:
                seen.add(id(module))
                yield path, module
                inner = [(_joined(path, name), child) for name, child in module.named_children()]
                waiting += reversed(inner)

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        seen = set()
        for path, module in self.named_modules(prefix) if recurse else [(prefix, self)]:
            for name, value in vars(module).items():
                if isinstance(value, Parameter) and id(value) not in seen:
                    seen.add(id(value))
                    yield _joined(path, name), value

    def parameters(self, recurse: bool = True) -> Parameters:
        return Parameters(parameter for _, parameter in self.named_parameters(recurse=recurse))

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def to(self, device: Device | DType = None, dtype: DType | None = None) -> Self:
        """Move or convert the parameters, which keep their identity, and their gradients."""
        if isinstance(device, DType):
            device, dtype = None, device
        for parameter in self.parameters():
            data, grad = parameter.detach(), parameter.grad
            moved = data.to(device, dtype if data.dtype.is_floating_point else None)
            if moved is not data:
                parameter.data = moved
                parameter.grad = None if grad is None else grad.to(moved)
        return self

    def cuda(self, device: Device = None) -> Self:
        return self.to(devices.gpu(device))

    gpu = cuda

    def cpu(self) -> Self:
        return self.to("cpu")

    def zero_grad(self, set_to_none: bool = True) -> None:
        gradients.clear(self.parameters(), set_to_none)

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = [
            f"({name}): {child!r}".replace("\n", "\n  ") for name, child in self.named_children()
        ]
        inside = "".join(f"\n  {line}" for line in lines) + "\n" if lines else self.extra_repr()
        return f"{type(self).__name__}({inside})"


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
