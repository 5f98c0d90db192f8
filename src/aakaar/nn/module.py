"""Modules: trees of named parameters, buffers and other modules."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from aakaar.frontend import arguments, conversion, devices, gradients
from aakaar.frontend.devices import Device
from aakaar.frontend.handle import Tensor
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType
from aakaar.nn import hooks, loading
from aakaar.nn.members import ROLE_OF_TABLE, Members, Role, Table
from aakaar.nn.parameter import Buffer, Parameter, Parameters

__all__ = ["Module", "Parameter"]

_EXTRA_STATE = "_extra_state"  # the key of what a subclass's `get_extra_state` gives


class Module:
    """A layer or a model. Attributes that are parameters or modules belong to it.

    Members are ordinary attributes, so reading one costs nothing extra. `_roles` says which they
    are, in the order in which they were registered. A member that is None keeps its place.
    """

    training = True
    forward: Callable[..., Any]
    _roles: dict[str, Role]
    _unsaved: set[str]  # the buffers that are not persistent
    _call_hooks: Sequence[hooks.Hook] = ()
    _modules, _parameters, _buffers = Table(), Table(), Table()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)  # here, so that a subclass need not call __init__
        vars(module).update(_roles={}, _unsaved=set())
        return module

    def __init__(self) -> None:
        super().__init__()

    def __copy__(self) -> Self:
        """The same members, under lists of its own: with shared ones, an edit would break both."""
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self), _roles=dict(self._roles), _unsaved=set(self._unsaved))
        return twin

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self, "forward"):
            raise NotImplementedError(f"{type(self).__name__} does not define forward()")
        if self._call_hooks:
            return hooks.call(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> hooks.RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return other arguments."""
        return hooks.register(self, hooks.Hook(hook, True, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> hooks.RemovableHandle:
        """Call `hook(module, args, result)` after `forward`. It may return another result."""
        return hooks.register(self, hooks.Hook(hook, False, with_kwargs), prepend)

    # Registration

    def __setattr__(self, name: str, value: object) -> None:
        role = self._roles.get(name)
        if isinstance(value, Parameter):
            self._put(name, "parameter", value)
        elif isinstance(value, Module) and role != "parameter":
            self._put(name, "module", value)
        elif isinstance(value, Buffer) and role in (None, "buffer"):
            self._put(name, "buffer", value)
            (self._unsaved.discard if value.persistent else self._unsaved.add)(name)
        elif name in ROLE_OF_TABLE and isinstance(value, Mapping):
            Members(self, ROLE_OF_TABLE[name]).replace(value)
        elif role is None or value is None or (role == "buffer" and isinstance(value, Tensor)):
            super().__setattr__(name, value)
        else:
            cure = {
                "parameter": ", which would not be trained; assign a Parameter, or use copy_()",
                "buffer": "; assign a Tensor or None",
                "module": "; assign a Module or None",
            }[role]
            raise TypeError(
                f"cannot replace the {role} {name!r} with a {type(value).__name__}{cure}"
            )

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._roles.pop(name, None)
        self._unsaved.discard(name)

    def _put(self, name: str, role: Role, value: object) -> None:
        if self._roles.get(name) != role:
            self._roles.pop(name, None)
        self._roles[name] = role
        vars(self)[name] = value

    def _register(self, caller: str, name: str, role: Role, value: object, kind: type) -> None:
        if not isinstance(name, str):
            raise TypeError(f"{caller}: the name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"{caller}: the name {name!r} is empty or contains a dot")
        if self._roles.get(name) != role and hasattr(self, name):
            raise KeyError(f"{caller}: the attribute {name!r} already exists")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{caller}: expected a {kind.__name__}, not {type(value).__name__}")
        self._put(name, role, value)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("register_parameter", name, "parameter", param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module, and is saved with it if `persistent`."""
        self._register("register_buffer", name, "buffer", tensor, Tensor)
        (self._unsaved.discard if persistent else self._unsaved.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("add_module", name, "module", module, Module)

    register_module = add_module

    # Walks

    def _members(self, role: Role) -> dict[str, Any]:
        """This module's own members of one role. One that has two names is there twice."""
        values = vars(self)
        return {
            name: values[name]
            for name, found in self._roles.items()
            if found == role and values[name] is not None
        }

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _distinct(iter(self._members("module").items()))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all inside it, parents first."""
        waiting, seen = [(prefix, self)], set()
        while waiting:
            path, module = waiting.pop()
            if not remove_duplicate or id(module) not in seen:
                seen.add(id(module))
                yield path, module
                inner = module._members("module").items()
                waiting += [(_joined(path, name), child) for name, child in reversed(inner)]

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def _named(
        self, role: Role, prefix: str, recurse: bool, once: bool
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(prefix=prefix, remove_duplicate=once)
        found = (
            (_joined(path, name), value)
            for path, module in (owners if recurse else [(prefix, self)])
            for name, value in module._members(role).items()
        )
        return _distinct(found) if once else found

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named("parameter", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Parameters:
        return Parameters(parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named("buffer", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path."""
        module = self
        for name in target.split(".") if target else ():
            children = module._members("module")
            if name not in children:
                raise AttributeError(f"get_submodule: {target!r} has no module {name!r}")
            module = children[name]
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. With `strict`, there must be one there already."""
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        self.get_submodule(path)._register("set_submodule", name, "module", module, Module)

    def get_parameter(self, target: str) -> Parameter:
        parameter: Parameter = self._member_at("parameter", target)
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        buffer: Tensor = self._member_at("buffer", target)
        return buffer

    def _member_at(self, role: Role, target: str) -> Any:
        path, _, name = target.rpartition(".")
        if name not in (members := self.get_submodule(path)._members(role)):
            raise AttributeError(f"get_{role}: there is no {role} {target!r}")
        return members[name]

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # State

    def state_dict(
        self,
        *,
        destination: dict[str, Tensor] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Tensor]:
        """Aliases of the parameters and persistent buffers. A tied one is under each name."""
        state: dict[str, Tensor] = OrderedDict() if destination is None else destination
        for name, tensor in self._saved().items():
            state[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(self, "get_extra_state"):
            state[prefix + _EXTRA_STATE] = self.get_extra_state()
        for name, child in self._members("module").items():
            child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> loading.IncompatibleKeys:
        """Copy values in, keeping each tensor's type and device. An error changes nothing."""
        arguments.refuse("load_state_dict", assign=assign)
        # Not an override of state_dict, which may rename entries or return copies.
        tensors: dict[str, Tensor] = {}
        setters = {}
        for path, module in self.named_modules(remove_duplicate=False):
            tensors |= {_joined(path, name): x for name, x in module._saved().items()}
            if hasattr(module, "set_extra_state"):
                setters[_joined(path, _EXTRA_STATE)] = module.set_extra_state
        return loading.load(type(self).__name__, tensors, setters, state_dict, strict)

    def _saved(self) -> dict[str, Tensor]:
        """This module's own parameters and persistent buffers."""
        buffers = {k: v for k, v in self._members("buffer").items() if k not in self._unsaved}
        return self._members("parameter") | buffers

    # Modes

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        gradients.clear(self.parameters(), set_to_none)

    # Devices and types

    def to(
        self,
        device: Device | DType | Tensor = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
    ) -> Self:
        """Move every tensor, and convert the floating ones. Parameters keep their identity."""
        device, dtype = conversion.destination(device, dtype)
        if not arguments.dtype_argument("to", dtype, dtypes.float32).is_floating_point:
            raise TypeError(f"to: a module's dtype must be a floating-point one, not {dtype}")

        def converted(tensor: Tensor) -> Tensor:
            return tensor.to(device, dtype if tensor.dtype.is_floating_point else None)

        for parameter in self.parameters():
            data, grad = parameter.detach(), parameter.grad
            if (moved := converted(data)) is not data:
                parameter.data = moved
                parameter.grad = None if grad is None else grad.to(moved)
        for module in self.modules():
            for name, buffer in module._members("buffer").items():
                module._put(name, "buffer", converted(buffer))
        return self

    def cuda(self, device: Device = None) -> Self:
        return self.to(devices.gpu(device))

    gpu = cuda

    def cpu(self) -> Self:
        return self.to("cpu")

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    # Printing

    _shown: tuple[str, ...] = ()  # the attributes that `extra_repr` prints

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)

    def __repr__(self) -> str:
        extra = self.extra_repr()
        lines = [f"({name}): {child!r}" for name, child in self._members("module").items()]
        if not lines and "\n" not in extra:
            return f"{type(self).__name__}({extra})"
        inside = "\n".join([*extra.splitlines(), *lines]).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {inside}\n)"


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(members: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, value in members:
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value
