"""How alike two vectors are."""

from __future__ import annotations

from aakaar.frontend.ops import norms, splitting
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes
from aakaar.nn.module import Module
from aakaar.nn.normalization import normalize
from aakaar.nn.precision import widened


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The dot product along `dim` of the two, each divided by its length or by `eps`."""
    a, b = splitting.broadcast_tensors(*(widened("cosine_similarity", x) for x in (x1, x2)))
    result = (normalize(a, 2, dim, eps) * normalize(b, 2, dim, eps)).sum(dim)
    return result.to(dtypes.promote(x1.dtype, x2.dtype))


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return norms.vector_norm(x1 - x2 + eps, p, -1, keepdim)


class PairwiseDistance(Module):
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""

    _shown = ("norm", "eps")

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        """`functional.pairwise_distance`, with this layer's settings."""
        return pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)


class CosineSimilarity(Module):
    """The cosine of the angle between two tensors' vectors along `dim`."""

    _shown = ("dim", "eps")

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        self.dim, self.eps = dim, eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        """`functional.cosine_similarity`, with this layer's settings."""
        return cosine_similarity(x1, x2, self.dim, self.eps)
