"""`Function`: any Python code, custom kernels included, with a gradient of the user's choosing."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar, cast

from aakaar.frontend.core import devices, exposure, handle, nesting, views
from aakaar.frontend.core.capture import current, record
from aakaar.frontend.core.gradients import history_of
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.core.history import End, GradientBoundary, History, Leaf, mode, no_grad
from aakaar.frontend.ops import creation
from aakaar.frontend.tensor_class import Tensor
from aakaar.rules.writes import ASSIGN

F = TypeVar("F", bound=Callable[..., Any])
Values = tuple[Any, ...]  # the inputs or the outputs of a call, which need not be tensors


class _Saved:
    """A value, with the history that a second derivative goes back through."""

    def __init__(self, tensor: Tensor) -> None:
        self.node, self.history = current(tensor)[0], history_of(tensor)
        self.output: tuple[weakref.ref[_Call], int] | None = None  # if it is one

    def tensor(self) -> Tensor:
        tensor = wrap(self.node)
        if mode.enabled and self.output and (call := self.output[0]()):
            tensor._history = call.boundary(self.output[1], tensor)
        elif mode.enabled:
            tensor._history = self.history
        return tensor


class FunctionCtx:
    """What `forward` leaves for `backward`. It takes any attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._to_save: tuple[Tensor | None, ...] = ()
        self._for_tangents: tuple[Tensor | None, ...] = ()
        self._saved: tuple[_Saved | None, ...] | None = None
        self._saved_for_tangents: tuple[_Saved | None, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materializes = True
        self._sources: tuple[History | None, ...] = ()  # the inputs' histories

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep the values that these have when `forward` returns, whatever is written later."""
        for tensor in tensors:
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_backward: expected tensors or None, not {type(tensor).__name__}; "
                    "keep anything else as an attribute of ctx"
                )
        self._to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """As `save_for_backward`, for `saved_tensors` to give in `jvp`."""
        for_backward = self._to_save
        self.save_for_backward(*tensors)
        self._to_save, self._for_tangents = for_backward, tensors

    @property
    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        """What `save_for_backward` kept, or inside `jvp` what `save_for_forward` did."""
        if self._saved is None:
            raise RuntimeError("saved_tensors: these can be read only in backward")
        return tuple(None if saved is None else saved.tensor() for saved in self._saved)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """These inputs were changed in place, and are returned."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """These outputs do not require grad."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """With False, an output that has no gradient gives `backward` None, and not zeros."""
        self._materializes = value


class _Call:
    """One application of a function. Its outputs refer to it, and it to none of them."""

    def __init__(self, function: type[Function], ctx: FunctionCtx, inputs: Values) -> None:
        self.function = function
        self.ctx: FunctionCtx | None = ctx
        self.sources = tuple(history_of(x) if isinstance(x, Tensor) else None for x in inputs)
        self.inputs, ctx._sources = _kinds(inputs), self.sources
        self.outputs: list[End | None] = []
        self._boundaries: weakref.WeakValueDictionary[int, _Output] = weakref.WeakValueDictionary()

    def boundary(self, number: int, value: Tensor) -> _Output:
        """An output's history, which is made again, as old as before, if nothing has kept it."""
        boundary = self._boundaries.get(number)
        if boundary is None:
            boundary = self._boundaries[number] = _Output(value, self, number)
            kind = self.outputs[number]
            assert kind is not None
            boundary.serial = kind.serial
        return boundary

    def push_forward(self, tangents: dict[History, Tensor], number: int) -> Tensor | None:
        ctx, name, kind = self.ctx, f"{self.function.__name__}.jvp", self.outputs[number]
        assert ctx is not None and kind is not None
        given = [
            _own(tangents[source]) if source in tangents else _zeros(ctx, like)
            for source, like in zip(self.sources, self.inputs, strict=True)
        ]
        for_backward, ctx._saved = ctx._saved, ctx._saved_for_tangents
        try:
            found = _several(self.function.jvp(ctx, *given))
        finally:
            ctx._saved = for_backward
        if len(found) != len(self.outputs):
            raise RuntimeError(
                f"{name}: it returned {len(found)} tangents, for {len(self.outputs)} outputs"
            )
        tangent = found[number]
        if isinstance(tangent, Tensor) and tangent.shape != kind.shape:
            raise RuntimeError(f"{name}: a tangent has shape {tangent.shape}, not {kind.shape}")
        return None if tangent is None else _fitted(f"{name}: tangent {number}", tangent, kind)

    def pull_back(self, given: dict[int, Tensor]) -> Iterator[tuple[History, Tensor]]:
        assert self.ctx is not None
        grads = [
            _own(given[n]) if n in given else _zeros(self.ctx, kind)
            for n, kind in enumerate(self.outputs)
        ]
        found = _several(self.function.backward(self.ctx, *grads))
        count, name = len(self.inputs), f"{self.function.__name__}.backward"
        if len(found) < count or any(grad is not None for grad in found[count:]):
            raise RuntimeError(
                f"{name}: it returned {len(found)} gradients, and forward has {count} inputs"
            )
        for n, (source, kind) in enumerate(zip(self.sources, self.inputs, strict=False)):
            if (grad := found[n]) is not None and kind is None:
                raise RuntimeError(
                    f"{name}: input {n} is not a tensor, so its gradient must be None"
                )
            if grad is not None and kind is not None and source is not None:
                yield source, _fitted(f"{name}: gradient {n}", grad, kind)


def _several(result: Any) -> Values:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def _own(tensor: Tensor) -> Tensor:
    """A tensor of its own, so that the user's code may write to it."""
    node, history = current(tensor)
    return wrap(node, history if mode.enabled else None)


def _zeros(ctx: FunctionCtx, kind: End | None) -> Tensor | None:
    if kind is None or not ctx._materializes:
        return None
    return creation.zeros(kind.shape, dtype=kind.dtype, device=devices.named(kind.device))


def _kinds(values: Values) -> list[End | None]:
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
    return _own(grad.reshape(kind.shape).to(kind.dtype))


class _Output(GradientBoundary):
    __slots__ = ("call", "number")

    def __init__(self, tensor: Tensor, call: _Call, number: int) -> None:
        super().__init__(tensor, current(tensor)[0])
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

    def push_forward(self, tangents: dict[History, Tensor]) -> Tensor | None:
        return self.call.push_forward(tangents, self.number)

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
    def setup_context(ctx: Any, inputs: Values, output: Any) -> None:
        """Save in `ctx` what `backward` needs, for a `forward` that takes no `ctx`."""
        raise NotImplementedError

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """Takes a gradient for each output, and returns one, or None, for each input."""
        raise NotImplementedError("this Function needs a static method called backward")

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        """Takes a tangent for each input, and returns one for each output."""
        raise NotImplementedError(
            "jvp: a Function on the way needs a static method called jvp; or use grad or jacrev"
        )

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward` without recording its ops, and record `backward` as its gradient."""
        is_split = cls.setup_context is not Function.setup_context
        if is_split or kwargs:
            given = args if is_split else (None, *args)  # None stands in for ctx
            bound = inspect.signature(cls.forward).bind(*given, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args[not is_split :], bound.kwargs
        ctx = FunctionCtx(tuple(isinstance(x, Tensor) and x.requires_grad for x in args))
        call = _Call(cls, ctx, args) if mode.enabled and any(ctx.needs_input_grad) else None
        before = [_version(x) for x in args] if call else []
        with no_grad():
            result = cls.forward(*args, **kwargs) if is_split else cls.forward(ctx, *args, **kwargs)
            if is_split:
                cls.setup_context(ctx, args, result)
        ctx._saved = tuple(None if x is None else _Saved(x) for x in ctx._to_save)
        ctx._saved_for_tangents = tuple(None if x is None else _Saved(x) for x in ctx._for_tangents)
        if call is None:
            return result
        is_several = isinstance(result, tuple)
        outputs = tuple(result) if is_several else (result,)
        _check_writes(cls.__name__, ctx, args, before, outputs)
        call.outputs = _kinds(outputs)
        tracked = [_tracked(call, ctx, args, x, number) for number, x in enumerate(outputs)]
        _find_saved_outputs(call, ctx, args, outputs, tracked)
        # These would be cycles of references.
        ctx._to_save = ctx._for_tangents = ctx._dirty = ctx._constant = ()
        return getattr(type(result), "_make", tuple)(tracked) if is_several else tracked[0]


def _find_saved_outputs(
    call: _Call, ctx: FunctionCtx, inputs: Values, outputs: Values, tracked: Any
) -> None:
    assert ctx._saved is not None
    tensors = (*ctx._to_save, *ctx._for_tangents)
    for tensor, saved in zip(tensors, (*ctx._saved, *ctx._saved_for_tangents), strict=True):
        if saved is not None and (not _is_among(tensor, inputs) or _is_among(tensor, ctx._dirty)):
            for number, output in enumerate(outputs):
                if output is tensor and tracked[number].requires_grad:
                    saved.node = current(tracked[number])[0]
                    saved.output = weakref.ref(call), number


def _version(value: object) -> object:
    """What changes with a write to a tensor that requires grad."""
    return exposure.version(value) if isinstance(value, Tensor) and value.requires_grad else None


def _is_among(value: object, values: Values) -> bool:
    return any(value is other for other in values)


def _check_writes(
    name: str,
    ctx: FunctionCtx,
    inputs: Values,
    before: list[object],
    outputs: Values,
) -> None:
    for tensor in ctx._dirty:
        if not (_is_among(tensor, inputs) and _is_among(tensor, outputs)):
            raise RuntimeError(f"{name}: mark_dirty takes only inputs that forward returns")
        if isinstance(handle.view_of(tensor).source._history, Leaf):
            raise RuntimeError(f"{name}: cannot change in place a leaf that requires grad")
    for n, (tensor, version) in enumerate(zip(inputs, before, strict=True)):
        is_changed = version is not None and _version(tensor) is not version
        if is_changed and not tensor.is_leaf and not _is_among(tensor, ctx._dirty):
            raise RuntimeError(f"{name}: forward changed input {n} in place; call ctx.mark_dirty")


def _tied(output: Tensor, inputs: Values) -> Tensor:
    """Under `vmap`, a gradient may differ between examples where the output alone would not."""
    for x in inputs if nesting.current.vmaps else ():
        if isinstance(x, Tensor) and nesting.is_example(x):
            output = record(ASSIGN, output.dtype, output._shape, (x.detach(), output.detach()))
    return output


def _tracked(call: _Call, ctx: FunctionCtx, inputs: Values, output: Any, n: int) -> Any:
    """An output, with the call as its history."""
    if not isinstance(output, Tensor):
        return output
    if not output.dtype.is_floating_point or _is_among(output, ctx._constant):
        return views.detach(output) if output.requires_grad else output
    if _is_among(output, ctx._dirty):
        changed = _tied(wrap(current(output)[0]), inputs)
        changed._history = call.boundary(n, changed)
        return output.copy_(changed)
    owner = handle.rooted(output).source
    if any(isinstance(x, Tensor) and handle.rooted(x).source is owner for x in inputs):
        output = output.detach().clone()  # or a write to it would change an input's value unseen
    output = _tied(output, inputs)
    result = views.detach(output)
    result._history = call.boundary(n, output)
    return result


class _Final(GradientBoundary):
    """A gradient that has no derivative."""

    __slots__ = ("_sources", "function")

    def __init__(self, grad: Tensor, sources: tuple[History | None, ...], function: str) -> None:
        super().__init__(grad, current(grad)[0])
        self._sources, self.function = sources, function

    @property
    def sources(self) -> tuple[History | None, ...]:
        return self._sources

    def pull_back(self, totals: dict[History, Tensor]) -> NoReturn:
        raise RuntimeError(f"{self.function} is once_differentiable, and has no derivative itself")

    def push_forward(self, tangents: dict[History, Tensor]) -> NoReturn:
        self.pull_back(tangents)


def once_differentiable(backward: F) -> F:
    """Run `backward` without recording history, and refuse a second derivative through it."""

    @functools.wraps(backward)
    def wrapper(ctx: FunctionCtx, *grads: Any) -> Any:
        if not mode.enabled:
            return backward(ctx, *grads)
        with no_grad():
            found = backward(ctx, *grads)
        sources = (*ctx._sources, *(history_of(x) for x in grads if isinstance(x, Tensor)))
        name = backward.__qualname__
        final = tuple(
            wrap(current(x)[0], _Final(x, sources, name)) if isinstance(x, Tensor) else x
            for x in _several(found)
        )
        return final if isinstance(found, tuple | list) else final[0]

    return cast(F, wrapper)
