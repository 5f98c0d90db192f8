"""`explain`, for our tensors or for a PyTorch model."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

from aakaar.frontend.tensor_class import Tensor
from aakaar.inspection.plans import Report, explain_tensors
from aakaar.runtime.turns import lock

if TYPE_CHECKING:
    from aakaar.inspection.graphs import ModelReport


@overload
def explain(*given: Tensor, target: str | None = None) -> Report: ...
@overload
def explain(
    model: Callable[..., Any], /, *inputs: Any, target: str | None = None, **keywords: Any
) -> ModelReport: ...
def explain(*given: Any, target: str | None = None, **keywords: Any) -> Report | ModelReport:
    """Show the kernels of some tensors, or of one call of a PyTorch model.

    `explain(*tensors)` compiles what `realize(*tensors)` would run, without running it.

    `explain(model, *inputs, **keywords)` takes a PyTorch module or function, compiled with
    `backend="aakaar"` or not compiled. It calls that once, and goes backward if the results require
    grad, with no change to `.grad`. Buffers, inputs and the generator are then put back.

    `target` is the tensors' device by default. One such as "cuda:sm_90" or "cpu:neon" need not be
    present.
    """
    if not given:
        raise TypeError("explain: expected at least one tensor, or a PyTorch model and its inputs")
    if callable(given[0]):
        model, *inputs = given
        if "torch" not in sys.modules or any(isinstance(x, Tensor) for x in inputs):
            raise TypeError(
                "explain: only PyTorch's models and functions are given with their inputs; "
                "call one of aakaar's, and explain its result"
            )
        from aakaar.inspection.graphs import explain_model  # `import aakaar` need not wait for it

        return explain_model(model, inputs, keywords, target)
    if keywords:
        raise TypeError(f"explain: unexpected keyword argument {next(iter(keywords))!r}")
    with lock:
        return explain_tensors(given, target)
