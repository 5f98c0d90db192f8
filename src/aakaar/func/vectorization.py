"""`vmap`: write a function for one example, and run it on a batch as a few large ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from aakaar.frontend.core import handle, views, writes
from aakaar.frontend.core.capture import current
from aakaar.frontend.core.handle import Step, owner_of
from aakaar.frontend.core.history import mode
from aakaar.frontend.interop import overlap, sharing
from aakaar.frontend.ops import joining
from aakaar.frontend.tensor_class import Tensor
from aakaar.frontend.transforms.batching import RANDOMNESS, VmapTrace
from aakaar.frontend.transforms.requests import tracking
from aakaar.func import trees
from aakaar.func.differentiation import Function, require_callable
from aakaar.ir import ops


def _axis(what: str, dim: object, rank: int) -> int:
    if type(dim) is not int:
        raise TypeError(f"vmap: {what} must hold ints and None, not {type(dim).__name__}")
    if not -rank <= dim < rank:
        raise ValueError(f"vmap: {what} has {dim}, for a batch of {rank} dimension(s)")
    return dim % rank


def _batches(args: tuple[Any, ...], in_dims: Any) -> dict[int, Tensor]:
    """The leaves of the arguments that are mapped, by position, each with its batch first."""
    dims = trees.matched("vmap: in_dims does not fit the arguments", in_dims, args, True)
    batches = {}
    for n, (leaf, dim) in enumerate(zip(trees.leaves(args), dims, strict=True)):
        if dim is None:
            continue
        if not isinstance(leaf, Tensor):
            raise ValueError(f"vmap: cannot map over a {type(leaf).__name__}; give it in_dims=None")
        axis = _axis("in_dims", dim, leaf.ndim)
        batches[n] = leaf.movedim(axis, 0) if axis else leaf
    sizes = sorted({batch.shape[0] for batch in batches.values()})
    if not sizes:
        raise ValueError("vmap: expected at least one tensor argument to map over")
    if len(sizes) > 1:
        raise ValueError(f"vmap: the mapped dimensions must have one size, not {sizes}")
    return batches


def _require_apart(
    leaves: list[Any], written: list[int], watches: list[Callable[[], bool]]
) -> None:
    """An example does not alias its batch while the function runs, so neither sees a write."""
    owners = {n: owner_of(leaf) for n, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
    is_shared = any(
        owners[n] is owner or overlap.reaches(leaves[n], leaves[other])
        for n in written
        for other, owner in owners.items()
        if other != n
    )
    if is_shared or any(has_changed() for has_changed in watches):
        raise RuntimeError(
            "vmap: the function writes to memory that a mapped argument shares with another "
            "tensor or array that it uses; clone() one of them"
        )


def _stepped(batch: Tensor, step: Step) -> Tensor:
    """The view of each row that `step` takes of an example."""
    if step.op is ops.PERMUTE:
        return batch.permute(0, *(axis + 1 for axis in step.attribute))
    if step.op is ops.RESHAPE:
        return batch.reshape(len(batch), *step.shape)
    if step.op is ops.EXPAND:
        added = (None,) * (len(step.shape) + 1 - batch.ndim)
        return batch[:, *added].expand(len(batch), *step.shape)
    view, (axis, stride, *_) = handle.view_of(batch), step.attribute
    if step.op is ops.WINDOW:
        return views.finished(batch, views.windowed(view, axis + 1, step.shape[axis + 1], stride))
    assert step.argument
    start, length = step.argument.number, step.shape[axis]
    return views.finished(batch, views.sliced(view, axis + 1, start, length, stride))


def _as_view(result: Tensor, batches: dict[int, Tensor]) -> Tensor | None:
    """For a view of an argument, that view of its batch. `batches` is by the id of the example."""
    view, source = handle.rooted(result), handle.view_of(result).source
    is_detached = source is not view.source
    if (
        (batch := batches.get(id(view.source))) is None
        or (is_detached and source.requires_grad)
        or any(step.op is ops.GATHER for step in view.steps)
    ):
        return None
    return functools.reduce(_stepped, view.steps, batch.detach() if is_detached else batch[...])


def _run(
    func: Function, args: Any, batches: dict[int, Tensor], out_dims: Any, randomness: str
) -> tuple[Any, list[Any], list[int | None]]:
    """The function's output, each of its leaves for the batch, and their axes."""
    trace = VmapTrace(len(next(iter(batches.values()))), randomness)
    examples = {n: trace.example(batch) for n, batch in batches.items()}
    before = {n: current(example) for n, example in examples.items()}
    watches = [*map(sharing.watch, batches.values())]
    given = trees.filled(args, (examples.get(n, x) for n, x in enumerate(trees.leaves(args))))
    aliases = {n: handle.view_of(example) for n, example in examples.items()}
    with trace.entered():
        output = func(*given)
    examples = {n: view.source for n, view in aliases.items()}  # which `x.data = y` leaves behind
    if isinstance(output, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1:
        [out_dims] = out_dims
    dims = trees.matched("vmap: out_dims does not fit the output", out_dims, output, True)
    axes = []
    for leaf, dim in zip(leaves := trees.leaves(output), dims, strict=True):
        is_tensor = isinstance(leaf, Tensor)
        if dim is not None and not is_tensor:
            raise ValueError(
                f"vmap: the function returned a {type(leaf).__name__}; return only tensors, or "
                "give it out_dims=None"
            )
        if dim is None and is_tensor and trace.varies(leaf):
            raise ValueError("vmap: out_dims is None for a result that differs between examples")
        axes.append(None if dim is None else _axis("out_dims", dim, leaf.ndim + 1))
    written = [n for n, example in examples.items() if example._node is not before[n][0]]
    _require_apart(trees.leaves(args), written, watches)
    for n in written:
        with tracking(mode.enabled and examples[n]._history is not before[n][1]):
            writes.write("vmap", batches[n], trace.batch(examples[n]))
    viewed = {
        id(x): batches[n] for n, x in examples.items() if n in written or x._history is before[n][1]
    }
    results = []
    for leaf, axis in zip(leaves, axes, strict=True):
        result = leaf if axis is None else _as_view(leaf, viewed)
        results.append(trace.batch(leaf) if axis is not None and result is None else result)
    return output, results, axes


def _joined(chunks: Sequence[Any], axis: int | None) -> Any:
    if axis is None:
        return chunks[0]
    whole: Tensor = joining.cat(chunks) if len(chunks) > 1 else chunks[0]
    return whole.movedim(0, axis) if axis else whole


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    """A function that gives the results of `func` on each slice of its arguments, stacked.

    `in_dims` says along which dimension each argument is sliced, or None for one that every
    example shares, and `out_dims` where the batch goes in each result. Keyword arguments are
    shared. `randomness` says whether examples get the "same" random numbers or "different" ones.
    With `chunk_size`, that many examples are worked on at a time.
    """
    require_callable("vmap", func)
    if randomness not in RANDOMNESS:
        raise ValueError(f"vmap: randomness must be one of {RANDOMNESS}, not {randomness!r}")
    if chunk_size is not None and (type(chunk_size) is not int or chunk_size < 1):
        raise ValueError(f"vmap: chunk_size must be a positive int or None, not {chunk_size!r}")
    if chunk_size is not None and randomness == "same":
        raise NotImplementedError("vmap: chunk_size is not supported with randomness='same'")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        batches, call = _batches(args, in_dims), functools.partial(func, **kwargs)
        parts, size = [batches], len(next(iter(batches.values())))
        if chunk_size is not None and size > chunk_size:
            starts = range(0, size, chunk_size)
            parts = [{n: x[at : at + chunk_size] for n, x in batches.items()} for at in starts]
        runs = [_run(call, args, part, out_dims, randomness) for part in parts]
        output, _, axes = runs[0]
        chunks = zip(*(results for _, results, _ in runs), strict=True)
        return trees.filled(output, map(_joined, chunks, axes))

    return mapped
