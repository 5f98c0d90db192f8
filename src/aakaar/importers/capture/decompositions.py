"""The long tail: ops that AOTAutograd rewrites for us, in ops that have lowerings.

An op is listed only if its decomposition gives eager's values and strides, is about as fast as
PyTorch's own kernel, and leaves nothing to PyTorch. Any other is better run whole, by PyTorch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions

from aakaar.importers.aten import lowering
from aakaar.importers.capture import fast_paths
from aakaar.importers.miniatures import is_refused

aten = torch.ops.aten
Decomposition = Callable[..., Any]

_BY_PYTORCH = {
    "arithmetic": """addcdiv addcmul deg2rad frac heaviside isneginf isposinf logaddexp2 logit
        logit_backward nan_to_num rad2deg sinc special_entr special_xlog1py""",
    "activations": """celu elu elu_backward glu glu_backward hardshrink log_sigmoid_backward
        log_sigmoid_forward mish mish_backward _prelu_kernel _prelu_kernel_backward softshrink""",
    "losses": """binary_cross_entropy_backward binary_cross_entropy_with_logits huber_loss
        huber_loss_backward mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward
        soft_margin_loss soft_margin_loss_backward""",
    "reductions": """aminmax count_nonzero dist linalg_vector_norm logsumexp nansum norm renorm
        trace""",
    "layers": """cudnn_batch_norm cudnn_batch_norm_backward _fused_rms_norm_backward
        _native_batch_norm_legit native_dropout_backward""",
    "products": "addmv addr dot _euclidean_dist linalg_cross mv vdot",
    "copies": """alias_copy block_diag channel_shuffle _chunk_cat diag_embed diagonal_backward
        diagonal_copy expand_copy narrow_copy permute_copy pixel_shuffle pixel_unshuffle rot90
        select_backward slice_backward split_with_sizes_copy squeeze_copy stack t_copy
        transpose_copy unbind_copy unfold_copy unsafe_split unsafe_split_with_sizes
        unsqueeze_copy""",
    "creation": "eye hann_window",
}

# Each has a `_foreach_` form, which optimizers use: the same function, for each of some tensors.
_FOR_EACH = """abs acos add asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1
    floor frac lerp log log10 log1p log2 max mul neg pow reciprocal round rsqrt sigmoid sign sin
    sinh sqrt sub tan tanh trunc"""
_FOR_EACH_BY_FORMULA: dict[str, Decomposition] = {
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "copy": aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "zero": torch.zeros_like,
}


@functools.cache
def decompositions() -> dict[Any, Decomposition]:
    names = [name for topic in _BY_PYTORCH.values() for name in topic.split()]
    table = get_decompositions([getattr(aten, name) for name in names])
    for name, function in (
        {name: getattr(torch, name) for name in _FOR_EACH.split()} | _FOR_EACH_BY_FORMULA
    ).items():
        for op in getattr(aten, f"_foreach_{name}").op_overloads():
            if not (name.startswith("addc") and op._overloadname == "Tensor"):  # it packs numbers
                table[op] = functools.partial(_for_each, function)
    table[aten._assert_tensor_metadata.default] = lambda *_, **__: None  # tracing has checked it
    shuffle = table[aten.channel_shuffle.default]  # which is a view if no channel moves
    table[aten.channel_shuffle.default] = lambda x, groups: shuffle(x, groups).clone()
    table[aten._native_multi_head_attention.default] = fast_paths.multi_head_attention
    table[aten._transformer_encoder_layer_fwd.default] = fast_paths.encoder_layer
    return {
        op: functools.partial(_unless_refused, op, rule)
        for op, rule in table.items()
        if op.name() not in lowering
    }


def _for_each(function: Decomposition, *arguments: Any, **keywords: Any) -> list[Any]:
    """An argument that is no list serves every call."""
    count = next(len(x) for x in arguments if isinstance(x, list))
    columns = (x if isinstance(x, list) else [x] * count for x in arguments)
    return [function(*row, **keywords) for row in zip(*columns, strict=True)]


def _unless_refused(op: Any, rule: Decomposition, /, *arguments: Any, **keywords: Any) -> Any:
    return NotImplemented if is_refused(op, arguments, keywords) else rule(*arguments, **keywords)
