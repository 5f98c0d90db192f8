"""Call a model once so that it can be watched, forward and backward, and put back its state.

What follows a graph break depends on real values, so there is no finding a model's graphs without
running it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from aakaar.importers.backend import compile_fx


def rehearse(
    model: Callable[..., Any],
    inputs: Sequence[Any],
    keywords: Mapping[str, Any],
    has_gone_backward: Callable[[], bool],
) -> None:
    given = inputs, keywords
    if any(x.grad_fn for x in _tensors(given)):
        inputs, keywords = given = pytree.tree_map_only(torch.Tensor, _without_history, given)
    owner = getattr(model, "__self__", model)
    modules = list(owner.modules()) if isinstance(owner, torch.nn.Module) else []
    with _restoring(modules, _tensors(given)):
        results = _compiled(model)(*inputs, **keywords)
        if not has_gone_backward():
            _go_backward([x for x in _tensors(results) if x.grad_fn])


def _compiled(model: Callable[..., Any]) -> Callable[..., Any]:
    """One that is compiled already keeps its options, and the graphs that it has."""
    owner = getattr(model, "__self__", model)
    callees = model, getattr(owner, "forward", None), getattr(owner, "_compiled_call_impl", None)
    if any(hasattr(callee, "_torchdynamo_orig_callable") for callee in callees):
        return model
    compiled: Callable[..., Any] = torch.compile(model, backend=compile_fx)
    return compiled


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _has_values(x: torch.Tensor) -> bool:
    return x.layout is torch.strided and not (x.is_meta or torch.nn.parameter.is_lazy(x))


def _without_history(x: torch.Tensor) -> torch.Tensor:
    """Going backward through the caller's own ops would free what they saved."""
    return x.detach().requires_grad_().clone() if x.grad_fn else x


def _go_backward(results: list[torch.Tensor]) -> None:
    """To every leaf, with no change to its `.grad`."""
    steps = [x.grad_fn for x in results]
    seen = set(steps)
    for step in steps:
        earlier = {x for x, _ in step.next_functions if x is not None} - seen
        seen |= earlier
        steps += earlier
    if leaves := [step.variable for step in steps if hasattr(step, "variable")]:
        seeds = [torch.ones_like(x) for x in results]
        torch.autograd.grad(results, leaves, seeds, allow_unused=True)


@contextlib.contextmanager
def _restoring(modules: list[torch.nn.Module], inputs: list[torch.Tensor]) -> Iterator[None]:
    """The generators, the modules' buffers and the inputs. Parameters are too large to copy."""
    tables = [(module._buffers, dict(module._buffers)) for module in modules]
    state = [*inputs, *_tensors([before for _, before in tables])]
    copies = [(x, x.detach().clone()) for x in state if _has_values(x)]
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(list(gpus)):
            yield
    finally:
        for table, before in tables:
            table.update(before)
        with torch.inference_mode():  # where a tensor of either kind can be written
            for x, copy in copies:
                if x.shape == copy.shape and not x.allclose(copy, 0, 0, equal_nan=True):
                    x.copy_(copy)
