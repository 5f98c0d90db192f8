"""Reductions and scans."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from aakaar.importers.aten.registry import (
    Call,
    Operand,
    as_node,
    axes_of,
    axis_of,
    lowering,
)
from aakaar.ir import build
from aakaar.ir.build import cast, reshape, widen
from aakaar.ir.dtypes import bool_
from aakaar.ir.graph import Node
from aakaar.ir.ops import Op
from aakaar.rules import reductions, scans
from aakaar.rules.reductions import reduce

Dims = Sequence[int] | int | None


def _reduced(op: Op, call: Call, x: Node, dims: Dims) -> Node:
    return reshape(reduce(op, x, axes_of(x, dims)) if x.rank else x, call.shape)


def _accumulate(op: Op, call: Call, x: Node, dims: Dims = None, *_: object) -> Node:
    return _reduced(op, call, cast(x, call.dtype), dims)


def _accumulate_all(op: Op, call: Call, x: Node, *_: object) -> Node:
    return _accumulate(op, call, x)


lowering("sum.dim_IntList")(partial(_accumulate, reductions.SUM))
lowering("mean.dim")(partial(_accumulate, reductions.MEAN))
lowering("amax")(partial(_accumulate, reductions.AMAX))
lowering("amin")(partial(_accumulate, reductions.AMIN))
lowering("sum")(partial(_accumulate_all, reductions.SUM))
lowering("mean")(partial(_accumulate_all, reductions.MEAN))
lowering("max")(partial(_accumulate_all, reductions.AMAX))
lowering("min")(partial(_accumulate_all, reductions.AMIN))


@lowering("prod.dim_int")
def _prod(call: Call, x: Node, dim: int, *_: object) -> Node:
    return _accumulate(reductions.PROD, call, x, dim)


@lowering("prod")
def _prod_of_all(call: Call, x: Node, *_: object) -> Node:
    return _prod(call, reshape(x, (x.size,)), 0)


def _truth(op: Op, call: Call, x: Node, dims: Dims = None, *_: object) -> Node:
    """Here alone, an empty list of dims means none of them."""
    truths = cast(x, bool_)
    return truths if dims == [] else _reduced(op, call, truths, dims)


lowering("any", "any.dim", "any.dims")(partial(_truth, reductions.AMAX))
lowering("all", "all.dim", "all.dims")(partial(_truth, reductions.AMIN))


def _position(op: Op, call: Call, x: Node, dim: int | None, *_: object) -> Node:
    if dim is None or not x.rank:
        x, dim = reshape(x, (x.size,)), 0
    return _reduced(op, call, x, dim)


lowering("argmax")(partial(_position, reductions.ARGMAX))
lowering("argmin")(partial(_position, reductions.ARGMIN))


@lowering("max.dim")
def _max(call: Call, x: Node, dim: int, *_: object) -> list[Node]:
    return [_reduced(reductions.AMAX, call, x, dim), _position(reductions.ARGMAX, call, x, dim)]


@lowering("min.dim")
def _min(call: Call, x: Node, dim: int, *_: object) -> list[Node]:
    return [_reduced(reductions.AMIN, call, x, dim), _position(reductions.ARGMIN, call, x, dim)]


@lowering("var.correction")
def _var(call: Call, x: Node, dims: Dims, correction: Operand | None, *_: object) -> Node:
    x = widen(x if x.rank else reshape(x, (1,)))
    lost = as_node(1 if correction is None else correction, x.dtype)
    return Node(reductions.VAR, x.dtype, call.shape, (x, lost), axes_of(x, dims))


@lowering("var_mean.correction")
def _var_mean(call: Call, x: Node, dims: Dims, correction: Operand, *_: object) -> list[Node]:
    return [_var(call, x, dims, correction), _reduced(reductions.MEAN, call, widen(x), dims)]


@lowering("std.correction")
def _std(call: Call, x: Node, dims: Dims, correction: Operand, *_: object) -> Node:
    return build.sqrt(_var(call, x, dims, correction))


@lowering("std_mean.correction")
def _std_mean(call: Call, x: Node, dims: Dims, correction: Operand, *_: object) -> list[Node]:
    variance, mean = _var_mean(call, x, dims, correction)
    return [build.sqrt(variance), mean]


def _scan(op: Op, call: Call, x: Node, dim: int, *_: object) -> Node:
    x = cast(x, call.dtype)
    return build.like(op, x, attribute=axis_of(x, dim)) if x.rank else x


lowering("cumsum")(partial(_scan, scans.CUMSUM))
lowering("cumprod")(partial(_scan, scans.CUMPROD))
