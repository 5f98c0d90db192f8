"""Gradient history: how each tensor that requires grad was made.

It is kept apart from the graph's own edges, which go when a node is computed. So reading a value
loses no gradient, and `backward()` can free the history while values are still pending.
"""

from __future__ import annotations

import functools
import itertools
import sys
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from aakaar.engine import pending
from aakaar.engine.pending import PACKAGE, SAVED, Pending, user_line
from aakaar.frontend.core import devices, jit_hooks
from aakaar.ir import ops
from aakaar.ir.ops import Op
from aakaar.runtime.signals import Scope

if TYPE_CHECKING:
    from aakaar.frontend.core.handle import ViewPath
    from aakaar.frontend.tensor_class import Tensor

P = ParamSpec("P")
R = TypeVar("R")
_serials = itertools.count()


class History:
    """One op. `values` holds its result and operands until a backward pass frees them."""

    __slots__ = ("attribute", "op", "parents", "path", "serial", "values")
    path: ViewPath  # set only on the last step of a view's use, to say which view it is

    def __init__(self, node: Pending, parents: tuple[History | None, ...]) -> None:
        self.op: Op = node.op
        self.attribute: Any = node.attribute
        self.values: tuple[Pending, ...] = (node, *node.operands)
        self.parents = parents
        self.serial = next(_serials)
        node.state |= SAVED

    def twin(self) -> History:
        """The same op, of the same age, for other parents to be put in."""
        twin = object.__new__(History)
        twin.op, twin.attribute, twin.values = self.op, self.attribute, self.values
        twin.parents, twin.serial = self.parents, self.serial
        return twin

    @property
    def kept_results(self) -> tuple[Pending, ...]:
        """Of an op with several, whose own node has no value. They follow its operands."""
        return self.values[1 + len(self.parents) :]

    @property
    def is_freed(self) -> bool:
        return not self.values and self.op is not ops.INPUT

    def name(self) -> str:
        return self.op.label.title().replace("_", "") + "Backward"

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class End(History):
    """Where one backward request stops, and gives a result."""

    __slots__ = ("__weakref__", "device", "dtype", "shape")

    def __init__(self, tensor: Tensor) -> None:
        self.op, self.attribute, self.values, self.parents = ops.INPUT, None, (), ()
        self.serial = -next(_serials)  # ends come last on a tape
        self.dtype, self.shape, self.device = tensor.dtype, tensor.shape, tensor._device
        jit_hooks.show_sizes(self)


class Leaf(End):
    """Where a gradient is kept."""

    __slots__ = ("grad", "is_active", "strides")

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor)
        self.grad: Tensor | None = None
        self.is_active = True
        self.strides: tuple[int, ...] | None = None  # a new gradient's, unless it is row-major


class GradientBoundary(End):
    """A result whose gradient Python code passes on. One backward request ends, and more start."""

    __slots__ = ("example",)

    def __init__(self, tensor: Tensor, value: Pending | None = None) -> None:
        super().__init__(tensor)
        self.example = value if value and value.level else None  # for `vmap` to batch

    @property
    def sources(self) -> tuple[History | None, ...]:
        raise NotImplementedError

    def pull_back(self, totals: dict[History, Tensor]) -> Iterable[tuple[History, Tensor]]:
        """Take this result's gradient out of `totals`, and give those of its sources."""
        raise NotImplementedError

    def push_forward(self, tangents: dict[History, Tensor]) -> Tensor | None:
        """This result's tangent, given those of its sources that have one."""
        raise NotImplementedError

    def free(self) -> None:
        """No backward pass will come this way again."""


class TransferBackward(GradientBoundary):
    """A transfer."""

    __slots__ = ("source", "source_device")

    def __init__(self, tensor: Tensor, source: History, source_device: int) -> None:
        super().__init__(tensor)
        self.source, self.source_device = source, source_device

    @property
    def sources(self) -> tuple[History | None, ...]:
        return (self.source,)

    def pull_back(self, totals: dict[History, Tensor]) -> Iterable[tuple[History, Tensor]]:
        return [(self.source, totals.pop(self).to(devices.named(self.source_device)))]

    def push_forward(self, tangents: dict[History, Tensor]) -> Tensor:
        return tangents[self.source].to(devices.named(self.device))

    def name(self) -> str:
        return "ToBackward"


def origin(node: Pending, parent: History | None) -> History:
    """A new point in history, at a copy of `node`, that a derivative can be taken at."""
    copy = pending.apply(ops.COPY, node.dtype, node.shape, (node,))
    return History(copy, (parent,))


def parents_of(history: History) -> tuple[History | None, ...]:
    return history.sources if isinstance(history, GradientBoundary) else history.parents


def now() -> int:
    """An age that is greater than that of all history so far."""
    return next(_serials)


def age(history: History) -> int:
    """A key that sorts each history after all that it was made from."""
    return abs(history.serial)


class _Mode(threading.local):
    enabled = True
    carries_tangents = False  # inside `jvp`, which finds them by following the history


mode = _Mode()


def is_grad_enabled() -> bool:
    """Whether this thread records ops for `backward()`. Inside `no_grad` it does not."""
    return mode.enabled


def _refuse_to_lose_tangents(caller: str) -> None:
    """In PyTorch they pass through `no_grad`. The package's own blocks hold none that matters."""
    if caller == __file__ or not caller.startswith(PACKAGE):
        raise RuntimeError(
            f"jvp: no_grad() inside the function (at {user_line()}) would lose its tangents; "
            "remove it, or use detach() on what is to be constant"
        )


class _GradMode(Scope):
    """A context manager or a decorator that sets, for this thread, whether ops are recorded."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._before: list[bool] = []

    def __enter__(self) -> None:
        if mode.carries_tangents and mode.enabled and not self._enabled:
            _refuse_to_lose_tangents(sys._getframe(1).f_code.co_filename)
        self._before.append(mode.enabled)
        mode.enabled = self._enabled

    def is_open(self) -> bool:
        return bool(self._before)

    def leave(self, error: BaseException | None) -> None:
        mode.enabled = self._before[-1]  # Ctrl-C could come between `pop` and the assignment
        del self._before[-1]

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            with _GradMode(self._enabled):
                return function(*args, **kwargs)

        return wrapper


class no_grad(_GradMode):
    """Record no gradient history inside this block or function."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_GradMode):
    """Record gradient history inside this block or function, even within `no_grad`."""

    def __init__(self) -> None:
        super().__init__(True)


class set_grad_enabled(_GradMode):
    """Turn recording on or off now; as a context manager, until the block ends."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        self.__exit__()
        return super().__call__(function)


@overload
def inference_mode(mode: bool = True) -> _GradMode: ...
@overload
def inference_mode(mode: Callable[P, R]) -> Callable[P, R]: ...
def inference_mode(mode: bool | Callable[P, R] = True) -> _GradMode | Callable[P, R]:
    """The same as `no_grad`: the tensors made inside are ordinary ones."""
    return _GradMode(False)(mode) if callable(mode) else _GradMode(not mode)
