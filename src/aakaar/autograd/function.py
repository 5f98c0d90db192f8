"""`Function`: any Python code, custom kernels included, with a gradient of the user's choosing."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from aakaar.engine.pending import Pending
from aakaar.frontend import creation, devices, views
from aakaar.frontend.capture import current, wrap
from aakaar.frontend.gradients import history_of
from aakaar.frontend.handle import Tensor
from aakaar.frontend.history import End, History, Junction, Leaf, mode, no_grad

F = TypeVar("F", bound=Callable[..., Any])


class FunctionCtx:
    """What `forward` leaves for `backward`. It takes any attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._to_save: tuple[Tensor | None, ...] = ()
        self._saved: tuple[Pending | None, ...] | None = None
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materializes = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep the values that these have when `forward` returns, whatever is written later."""
        for tensor in tensors:
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_backward: expected tensors or None, not {type(tensor).__name__}; "
                    "keep anything else as an attribute of ctx"
                )
        self._to_save = tensors

    @property
    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        if self._saved is None:
            raise RuntimeError("saved_tensors: these can be read only in backward")
        return tuple(None if node is None else wrap(node) for node in self._saved)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """These inputs were changed in place, and are returned."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """With False, an output that has no gradient gives `backward` None, and not zeros."""
        self._materializes = value


class _Call:
    """One application of a function. Its outputs refer to it, and it to none of them."""

    def __init__(self, function: type[Function], ctx: FunctionCtx, inputs: tuple[Any, ...]) -> None:
        self.function = function
        self.ctx: FunctionCtx | None = ctx
        self.sources = tuple(history_of(x) if isinstance(x, Tensor) else None for x in inputs)
        self.inputs = _kinds(inputs)
        self.outputs: list[End | None] = []

    def pull_back(self, given: dict[int, Tensor]) -> Iterator[tuple[History, Tensor]]:
        assert self.ctx is not None
        # Each is a tensor of its own, so `backward` may write to it.
        grads = [
            wrap(current(given[n])[0]) if n in given else None for n in range(len(self.outputs))
        ]
        for n, kind in enumerate(self.outputs):
            if kind is not None and grads[n] is None and self.ctx._materializes:
                device = devices.named(kind.device)
                grads[n] = creation.zeros(kind.shape, dtype=kind.dtype, device=device)
        found = self.function.backward(self.ctx, *grads)
        found = tuple(found) if isinstance(found, tuple | list) else (found,)
        count, name = len(self.inputs), f"{self.function.__name__}.backward"
        if len(found) < count or any(grad is not None for grad in found[count:]):
            raise RuntimeError(
                f"{name}: it returned {len(found)} gradients, and forward has {count} inputs"
            )
        for n, (source, kind, grad) in enumerate(
            zip(self.sources, self.inputs, found, strict=False)
        ):
            if grad is not None and kind is None:
                raise RuntimeError(
                    f"{name}: input {n} is not a tensor, so its gradient must be None"
                )
            if grad is not None and kind is not None and source is not None:
                yield source, _fitted(f"{name}: gradient {n}", grad, kind)


def _kinds(values: tuple[Any, ...]) -> list[End | None]:
    return [End(x) if isinstance(x, Tensor) else None for x in values]


def _fitted(what: str, grad: object, kind: End) -> Tensor:
    """As in PyTorch, a gradient is cast, and summed over any dimensions that were broadcast."""
    if not isinstance(grad, Tensor):
        raise TypeError(f"{what} must be a Tensor or None, not {type(grad).__name__}")
    if grad._device != kind.device:
        raise devices.mismatch(what, kind.device, grad._device)
    aligned = (1,) * (grad.ndim - len(kind.shape)) + tuple(kind.shape)
    pairs = list(zip(aligned, grad.shape, strict=False))
    if len(aligned) != grad.ndim or any(own not in (1, given) for own, given in pairs):
        raise RuntimeError(f"{what} has shape {grad.shape}, and its input has {kind.shape}")
    if spread := [axis for axis, (own, given) in enumerate(pairs) if own != given]:
        grad = grad.sum(spread, keepdim=True)
    return wrap(current(grad.reshape(kind.shape).to(kind.dtype))[0])


class _Output(Junction):
    __slots__ = ("call", "number")

    def __init__(self, tensor: Tensor, call: _Call, number: int) -> None:
        super().__init__(tensor)
        self.call, self.number = call, number

    @property
    def sources(self) -> tuple[History | None, ...]:
        return self.call.sources

    @property
    def is_freed(self) -> bool:
        return self.call.ctx is None

    def name(self) -> str:
        return f"{self.call.function.__name__}Backward"

    def pull_back(self, totals: dict[History, Tensor]) -> Iterator[tuple[History, Tensor]]:
        own = [x for x in totals if isinstance(x, _Output) and x.call is self.call]
        return self.call.pull_back({output.number: totals.pop(output) for output in own})

    def free(self) -> None:
        self.call.ctx, self.call.sources = None, ()


class Function:
    """Subclass it with static methods `forward` and `backward`, and call `apply`, as in PyTorch."""

    def __init__(self) -> None:
        name = type(self).__name__
        raise RuntimeError(f"{name}: a Function has no instances; call {name}.apply(...)")

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Takes `ctx` and then the inputs, or only the inputs if there is a `setup_context`."""
        raise NotImplementedError("a Function needs a static method called forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        raise NotImplementedError

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """Takes a gradient for each output, and returns one, or None, for each input."""
        raise NotImplementedError("this Function needs a static method called backward")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        is_split = cls.setup_context is not Function.setup_context
        if is_split or kwargs:
            bound = inspect.signature(cls.forward).bind(
                *(() if is_split else (None,)), *args, **kwargs
            )
            bound.apply_defaults()
            args, kwargs = bound.args[not is_split :], bound.kwargs
        ctx = FunctionCtx(tuple(isinstance(x, Tensor) and x.requires_grad for x in args))
        call = _Call(cls, ctx, args) if mode.enabled and any(ctx.needs_input_grad) else None
        before = [_owned(x) for x in args] if call else []
        with no_grad():
            result = cls.forward(*args, **kwargs) if is_split else cls.forward(ctx, *args, **kwargs)
            if is_split:
                cls.setup_context(ctx, args, result)
            ctx._saved = tuple(None if x is None else current(x)[0] for x in ctx._to_save)
        if call is None:
            return result
        is_several = isinstance(result, tuple)
        outputs = tuple(result) if is_several else (result,)
        _check_writes(cls.__name__, ctx, args, before, outputs)
        call.outputs = _kinds(outputs)
        tracked = [_tracked(call, ctx, args, x, number) for number, x in enumerate(outputs)]
        ctx._to_save = ctx._dirty = ctx._constant = ()  # which would be cycles of references
        return getattr(type(result), "_make", tuple)(tracked) if is_several else tracked[0]


def _owned(value: object) -> Pending | None:
    """What a write to a tensor that requires grad would replace."""
    is_tracked = isinstance(value, Tensor) and value.requires_grad
    return views.rooted(value).source._node if isinstance(value, Tensor) and is_tracked else None


def _is_among(value: object, values: tuple[Any, ...]) -> bool:
    return any(value is other for other in values)


def _check_writes(
    name: str,
    ctx: FunctionCtx,
    inputs: tuple[Any, ...],
    before: list[Pending | None],
    outputs: tuple[Any, ...],
) -> None:
    for tensor in ctx._dirty:
        if not (_is_among(tensor, inputs) and _is_among(tensor, outputs)):
            raise RuntimeError(f"{name}: mark_dirty takes only inputs that forward returns")
        if isinstance(views.view_of(tensor).source._history, Leaf):
            raise RuntimeError(f"{name}: cannot change in place a leaf that requires grad")
    for n, (tensor, node) in enumerate(zip(inputs, before, strict=True)):
        is_changed = node is not None and _owned(tensor) is not node
        if is_changed and not tensor.is_leaf and not _is_among(tensor, ctx._dirty):
            raise RuntimeError(f"{name}: forward changed input {n} in place; call ctx.mark_dirty")


def _tracked(call: _Call, ctx: FunctionCtx, inputs: tuple[Any, ...], output: Any, n: int) -> Any:
    """An output, with the call as its history."""
    if not isinstance(output, Tensor):
        return output
    if not output.dtype.is_floating_point or _is_among(output, ctx._constant):
        return views.detach(output) if output.requires_grad else output
    if _is_among(output, ctx._dirty):
        changed = wrap(current(output)[0], _Output(output, call, n))
        return output.copy_(changed)
    owner = views.rooted(output).source
    if any(isinstance(x, Tensor) and views.rooted(x).source is owner for x in inputs):
        output = output.detach().clone()  # or a write to it would change an input's value unseen
    result = views.detach(output)
    result._history = _Output(output, call, n)
    return result


def once_differentiable(backward: F) -> F:
    """Every `backward` already runs without recording history."""
    return backward
