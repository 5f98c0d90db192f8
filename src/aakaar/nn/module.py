"""Modules: trees of named parameters, buffers and other modules."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, cast

from aakaar.frontend.core import arguments, gradients
from aakaar.frontend.core.devices import Device
from aakaar.frontend.core.history import no_grad
from aakaar.frontend.ops import conversion
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType
from aakaar.nn import hooks, loading, members, registration
from aakaar.nn.members import ROLE_OF_TABLE, Members, Role, Table
from aakaar.nn.parameter import Buffer, Parameter, Parameters

__all__ = ["Module", "Parameter"]


class Module:
    """A layer or a model. Attributes that are parameters or modules belong to it.

    A subclass defines `forward`, which calling the module runs. The methods call one another as
    PyTorch's do, so that a subclass may override any of them.
    """

    training = True
    call_super_init = False  # whether `__init__` goes on to the classes that follow Module
    _version = 1  # of the state's layout, for `_load_from_state_dict` to find in its metadata
    forward: Callable[..., Any]
    # Members are ordinary attributes, so reading one costs nothing extra. This says which they
    # are, in the order in which they were registered. A member that is None keeps its place.
    _roles: dict[str, Role]
    _unsaved: set[str]  # the buffers that are not persistent
    _call_hooks: Sequence[hooks.Hook] = ()
    _compiled_call_impl: Callable[..., Any] | None = None
    _compiler: Callable[..., Any]  # `aakaar.compile`, which is a layer above and puts itself here
    _modules, _parameters, _buffers = Table(), Table(), Table()
    _forward_pre_hooks, _forward_hooks = hooks.table(is_early=True), hooks.table(is_early=False)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)  # here, so that a subclass need not call __init__
        vars(module).update(_roles={}, _unsaved=set())
        return module

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if self.call_super_init:
            super().__init__(*args, **kwargs)
        elif args or kwargs:
            raise TypeError(f"{type(self).__name__}: Module.__init__() takes no arguments")

    def __getstate__(self) -> Any:
        """A copy of the attributes. It is paired with the slots, if a subclass has those."""
        return registration.with_own_lists(super().__getstate__())

    def __setstate__(self, state: Any) -> None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(attributes)
        for name, value in slots.items():
            object.__setattr__(self, name, value)

    def __copy__(self) -> Self:
        """As in PyTorch, it shares the tables of members and the hooks, and no other attribute."""
        vars(self).setdefault("_call_hooks", [])
        twin = type(self).__new__(type(self))
        twin.__setstate__(registration.with_own_lists(self.__getstate__()))
        vars(twin)["_unsaved"] = self._unsaved
        members.share(self, twin)
        return twin

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._compiled_call_impl is not None:
            return self._compiled_call_impl(*args, **kwargs)
        is_replaced = type(self)._call_impl is not _CALL or "_call_impl" in self.__dict__
        if is_replaced or self._call_hooks or not hasattr(self, "forward"):
            return self._call_impl(*args, **kwargs)
        return self.forward(*args, **kwargs)  # all that `_call_impl` would do, a frame sooner

    def _call_impl(self, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self, "forward"):
            raise NotImplementedError(f"{type(self).__name__} does not define forward()")
        return hooks.call(self, args, kwargs)

    def compile(self, **settings: Any) -> None:
        """Make its calls those of `aakaar.compile(self, **settings)`. A copy is not compiled."""
        vars(self)["_compiled_call_impl"] = Module._compiler(self._call_impl, **settings)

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
        if isinstance(value, Parameter) or (role == "parameter" and value is None):
            registration.make_way(self, name, "parameter")
            self.register_parameter(name, value)
        elif isinstance(value, Module) and role != "parameter":
            self._put_member(name, "module", value)
        elif (role is None and isinstance(value, Buffer)) or (
            role == "buffer" and (value is None or isinstance(value, Tensor))
        ):
            is_saved = value.persistent if isinstance(value, Buffer) else name not in self._unsaved
            is_overridden = type(self).register_buffer is not Module.register_buffer
            registration.assign_buffer(self, name, value, is_saved, is_overridden)
        elif name in ROLE_OF_TABLE and isinstance(value, Mapping):
            Members(self, ROLE_OF_TABLE[name]).replace(value)
        elif role is None:
            super().__setattr__(name, value)
        elif value is None:
            self._put_member(name, role, None)
        else:
            cure = {
                "parameter": ", which would not be trained; assign a Parameter, or use copy_()",
                "buffer": "; assign a Tensor or None",
                "module": "; assign a Module or None",
            }[role]
            found = type(value).__name__
            raise TypeError(f"cannot replace the {role} {name!r} with a {found}{cure}")

    def __delattr__(self, name: str) -> None:
        if name in self._roles:
            members.remove(self, name)
        else:
            super().__delattr__(name)
        self._unsaved.discard(name)

    _put_member = members.put

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter under `name`. None keeps its place, and is left out of `parameters`."""
        registration.register(self, "register_parameter", name, "parameter", param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module, and is saved with it if `persistent`."""
        registration.register(self, "register_buffer", name, "buffer", tensor, Tensor)
        (self._unsaved.discard if persistent else self._unsaved.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child under `name`, as assigning it to an attribute does."""
        registration.register(self, "add_module", name, "module", module, Module)

    def register_module(self, name: str, module: Module | None) -> None:
        """Another name for `add_module`, which it calls."""
        self.add_module(name, module)

    @property
    def _non_persistent_buffers_set(self) -> set[str]:
        return self._unsaved

    @_non_persistent_buffers_set.setter
    def _non_persistent_buffers_set(self, names: set[str]) -> None:
        self._unsaved = names

    # Walks

    def _own_members(self, role: Role) -> dict[str, Any]:
        """This module's own members of one role. One that has two names is there twice."""
        values, roles = vars(self), self._roles.items()
        return {k: values[k] for k, found in roles if found == role and values[k] is not None}

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly inside this one, each once, with their names."""
        return _distinct(iter(self._own_members("module").items()))

    def children(self) -> Iterator[Module]:
        """The modules directly inside this one, each once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all inside it, parents first, but for those in `memo`."""
        memo = set() if memo is None else memo
        if self not in memo:
            if remove_duplicate:
                memo.add(self)
            yield prefix, self
            for name, child in self._own_members("module").items():
                yield from child.named_modules(memo, _joined(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all inside it, parents first."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        owners: Iterable[tuple[str, Module]] = [(prefix, self)]
        if recurse:
            owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        found = (
            (_joined(path, name), value)
            for path, module in owners
            for name, value in get_members_fn(module)
            if value is not None
        )
        return _distinct(found) if remove_duplicate else found

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters here and in the modules inside, with their dotted paths."""
        return self._named_members(
            _own_parameters, prefix=prefix, recurse=recurse, remove_duplicate=remove_duplicate
        )

    def parameters(self, recurse: bool = True) -> Parameters:
        """The parameters here and inside, each once, as a list on which `next()` works too."""
        return Parameters(parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers here and in the modules inside, with their dotted paths."""
        return self._named_members(
            _own_buffers, prefix=prefix, recurse=recurse, remove_duplicate=remove_duplicate
        )

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers here and in the modules inside, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path."""
        module = self
        for name in target.split(".") if target else ():
            if not isinstance(child := getattr(module, name, None), Module):
                raise AttributeError(f"get_submodule: {target!r} has no module {name!r}")
            module = child
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. With `strict`, there must be one there already."""
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        registration.register(parent, "set_submodule", name, "module", module, Module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        return cast(Parameter, self._member_at("parameter", target))

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        return cast(Tensor, self._member_at("buffer", target))

    def _member_at(self, role: Role, target: str) -> Any:
        path, _, name = target.rpartition(".")
        if name not in (found := self.get_submodule(path)._own_members(role)):
            raise AttributeError(f"get_{role}: there is no {role} {target!r}")
        return found[name]

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # State

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Aliases of the parameters and persistent buffers. A tied one is under each name."""
        state: Any = destination
        if state is None:
            state = OrderedDict()
            state._metadata = OrderedDict()
        if hasattr(state, "_metadata"):
            state._metadata[prefix[:-1]] = {"version": self._version}
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in self._own_members("module").items():
            child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return state  # type: ignore[no-any-return]

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """Add this module's own entries, and not its children's."""
        for name, tensor in self._persistent_members().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(type(self), "get_extra_state"):
            destination[prefix + loading.EXTRA_STATE] = self.get_extra_state()  # type: ignore[attr-defined]

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> loading.IncompatibleKeys:
        """Copy values in, or with `assign` take the very tensors. An error changes nothing."""
        return loading.load(self, state_dict, strict, assign)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Take this module's own entries, and add what is wrong with them to the three lists."""
        keys = loading.load_own(self, state_dict, prefix, local_metadata, error_msgs)
        if strict:
            missing_keys.extend(keys.missing_keys)
            unexpected_keys.extend(keys.unexpected_keys)

    def _persistent_members(self) -> dict[str, Tensor]:
        """This module's own parameters and persistent buffers."""
        buffers = {k: v for k, v in self._own_members("buffer").items() if k not in self._unsaved}
        return self._own_members("parameter") | buffers

    # Modes

    def train(self, mode: bool = True) -> Self:
        """Set `training`, which dropout and batch norm read, here and in all modules inside."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`. Gradients are still recorded, unless inside `no_grad`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` of every parameter. False freezes them."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set each parameter's `.grad` to None, or else fill it with zeros."""
        gradients.clear(self.parameters(), set_to_none)

    # Devices and types

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor by `fn`. Parameters and their gradients keep their identity."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for parameter in self._own_members("parameter").values():
            with no_grad():
                if (converted := fn(parameter)) is not parameter:
                    parameter.data = converted
                if (grad := parameter.grad) is not None and (converted := fn(grad)) is not grad:
                    if grad.is_leaf:
                        grad.data = converted
                    parameter.grad = grad if grad.is_leaf else converted
        for name, buffer in self._own_members("buffer").items():
            self._put_member(name, "buffer", fn(buffer))
        return self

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
        return self._apply(_conversion(device, dtype))

    def cuda(self, device: Device = None) -> Self:
        """Move every tensor that is not on a GPU to the first, or every tensor to `device`."""
        return self._apply(lambda tensor: tensor.cuda(device))

    def gpu(self, device: Device = None) -> Self:
        """Another name for `cuda`, which it calls."""
        return self.cuda(device)

    def cpu(self) -> Self:
        """Move every tensor to the CPU."""
        return self._apply(_conversion("cpu", None))

    def float(self) -> Self:
        """Convert the floating-point parameters and buffers to float32."""
        return self._apply(_conversion(None, dtypes.float32))

    def double(self) -> Self:
        """Convert the floating-point parameters and buffers to float64."""
        return self._apply(_conversion(None, dtypes.float64))

    def half(self) -> Self:
        """Convert the floating-point parameters and buffers to float16."""
        return self._apply(_conversion(None, dtypes.float16))

    def bfloat16(self) -> Self:
        """Convert the floating-point parameters and buffers to bfloat16."""
        return self._apply(_conversion(None, dtypes.bfloat16))

    # Printing

    _shown: tuple[str, ...] = ()  # the attributes that `extra_repr` prints

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings that `repr` shows in the parentheses, before any children."""
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)

    def __repr__(self) -> str:
        extra = self.extra_repr()
        lines = [f"({name}): {child!r}" for name, child in self._own_members("module").items()]
        if not lines and "\n" not in extra:
            return f"{self._get_name()}({extra})"
        inside = "\n".join([*extra.splitlines(), *lines]).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {inside}\n)"


_CALL = Module._call_impl


def _conversion(device: Device, dtype: DType | None) -> Callable[[Tensor], Tensor]:
    return lambda tensor: tensor.to(device, dtype if tensor.dtype.is_floating_point else None)


def _own_parameters(module: Module) -> Iterable[tuple[str, Any]]:
    return module._own_members("parameter").items()


def _own_buffers(module: Module) -> Iterable[tuple[str, Any]]:
    return module._own_members("buffer").items()


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(members: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, value in members:
        if value not in seen:
            seen.add(value)
            yield name, value
