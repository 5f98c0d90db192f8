"""Keep `scaled_dot_product_attention` whole while AOTAutograd traces it.

PyTorch chooses a kernel for it before we see the graph. On a CPU, dropout gets the plain formula,
which saves three tensors as large as the scores. On a GPU it is one of three ops, each with a
random state of its own kind. So for the length of a trace we make that choice, after autocast, and
also for a call that is deep inside `nn.MultiheadAttention`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._prims_common import compute_elementwise_output_logical_to_physical_perm as order_of
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from aakaar.importers.capture import seeded
from aakaar.importers.options import BackendOptions

_OP, _KEY = (
    torch.ops.aten.scaled_dot_product_attention.default,
    DispatchKey.CompositeImplicitAutograd,
)
_as_in_eager = partial(_OP._op_dk, _KEY)


@contextmanager
def keeping_attention_whole(options: BackendOptions) -> Iterator[None]:
    """Only the Python dispatcher, which tracing turns on, sees the change."""
    before = dict(_OP.py_kernels)
    _OP.py_kernels[_KEY] = partial(_attention, options)
    _OP._dispatch_cache.clear()
    try:
        yield
    finally:
        _OP.py_kernels.clear()
        _OP.py_kernels.update(before)
        _OP._dispatch_cache.clear()


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, *operands: Any) -> Any:
        result, statistics = seeded.ATTENTION(*operands)
        context.save_for_backward(result, statistics, *operands[:5])
        context.numbers = operands[5:]
        return result

    @staticmethod
    def backward(context: Any, grad: Tensor) -> Any:
        gradients = seeded.ATTENTION_BACKWARD(grad, *context.saved_tensors, *context.numbers)
        return *gradients, *[None] * 5


def _attention(
    options: BackendOptions,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    tensors = query, key, value, attn_mask
    eager = partial(
        _as_in_eager, *tensors, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
    is_wanted = 0 < dropout_p < 1 and not options.eager_random if dropout_p else query.is_cuda
    if not (is_wanted and _suits_our_kernels(*tensors)):
        return eager()
    if attn_mask is not None and attn_mask.requires_grad and torch.is_grad_enabled():
        return eager()  # its gradient needs all the scores. The same seed drops the same weights
    seed = None
    if dropout_p:
        seed = torch.randint(seeded.SEED_LIMIT, seeded.SEED_SHAPE, device=query.device)
    result = _Attention.apply(*tensors, seed, dropout_p, is_causal, scale)
    if not query.is_cuda:  # the formula's is row-major, and may be written to, as it is not saved
        return result.clone(memory_format=torch.contiguous_format)
    with disable_proxy_modes_tracing():
        order, _ = order_of(eager())
    return result.permute(order).contiguous().permute([order.index(n) for n in range(len(order))])


def _suits_our_kernels(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    """Subclasses and `torch.func` know no op of ours."""
    is_transformed = torch._C._functorch.peek_interpreter_stack() is not None
    if is_transformed or torch.autograd.forward_ad._current_level >= 0:
        return False
    if any(map(is_traceable_wrapper_subclass, (query, key, value, mask))):
        return False
    if any(x.is_nested or x.ndim != 4 for x in (query, key, value)):
        return False
    conditions = (
        sym_eq(key.shape[:3], value.shape[:3]),
        query.shape[0] == key.shape[0],
        *(n > 0 for n in (*query.shape, *value.shape)),
        query.shape[1] >= key.shape[1],
    )
    return all(map(statically_known_true, conditions))
