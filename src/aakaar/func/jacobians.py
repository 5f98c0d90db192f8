"""Whole Jacobians: `vjp` or `jvp`, mapped over the rows of an identity matrix."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from aakaar.frontend.ops import creation
from aakaar.frontend.tensor_class import Tensor
from aakaar.func import trees
from aakaar.func.differentiation import Argnums, Function, Run, chosen, require_callable
from aakaar.func.vectorization import vmap


def _basis(tensors: list[Tensor]) -> list[Tensor]:
    """For each element of all the tensors together, a batch's row that is 1 there alone."""
    total, start, parts = sum(x.numel() for x in tensors), 0, []
    for x in tensors:
        rows = creation.arange(total, device=x.device).unsqueeze(1)
        columns = creation.arange(start, start + x.numel(), device=x.device)
        parts.append((rows == columns).to(x.dtype).reshape(total, *x.shape))
        start += x.numel()
    return parts


def _blocks(batch: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    """The rows that belong to each tensor of a basis, in that tensor's shape."""
    parts = zip(batch.split([x.numel() for x in tensors]), tensors, strict=True)
    return [part.reshape((*x.shape, *batch.shape[1:])) for part, x in parts]


def _arranged(run: Run, block: Callable[[int, int], Tensor], has_aux: bool) -> Any:
    """The output's containers, with those of the inputs in the place of each leaf."""
    rows = (
        trees.filled(run.primals, [block(row, column) for column in range(len(run.inputs))])
        for row in range(len(run.outputs))
    )
    jacobian = trees.filled(run.output, rows)
    return (jacobian, run.released(run.aux)) if has_aux else jacobian


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """A function that gives the Jacobian of `func` a row at a time, which suits few outputs."""
    require_callable("jacrev", func)

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        run = Run("jacrev", *chosen("jacrev", func, argnums, args, kwargs), has_aux)
        rows = vmap(run.pull_back, chunk_size=chunk_size)
        found = rows(trees.filled(run.output, _basis(run.outputs)))
        blocks = [_blocks(batch, run.outputs) for batch in trees.leaves(found)]
        return _arranged(run, lambda row, column: blocks[column][row], has_aux)

    return jacobian


def jacfwd(
    func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """As `jacrev`, a column at a time, which suits few inputs.

    `func` runs once, so every column sees the same random numbers.
    """
    require_callable("jacfwd", func)
    if randomness not in ("error", "same"):
        raise NotImplementedError(f"jacfwd: randomness={randomness!r} is not supported")

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, primals = chosen("jacfwd", func, argnums, args, kwargs)
        run = Run("jacfwd", partial, primals, has_aux, is_forward=True)
        found = vmap(run.push_forward)(trees.filled(primals, _basis(run.inputs)))
        blocks = [_blocks(batch, run.inputs) for batch in trees.leaves(found)]

        def block(row: int, column: int) -> Tensor:
            turned, rank = blocks[row][column], run.inputs[column].ndim
            return turned.permute((*range(rank, turned.ndim), *range(rank)))

        return _arranged(run, block, has_aux)

    return jacobian


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """A function that gives the second derivatives of `func`."""
    return jacfwd(jacrev(func, argnums), argnums)
