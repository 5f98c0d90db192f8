"""Join the job and leave it, and ask for this process's place in it."""

from __future__ import annotations

import importlib.util
import os
from typing import TYPE_CHECKING

from aakaar.distributed.world import World, joined
from aakaar.frontend.core import arguments

if TYPE_CHECKING:
    from datetime import timedelta

DEFAULT_TIMEOUT_SECONDS = 1800.0

_world: World | None = None


def is_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    """Whether `init_process_group` has been called, and the group not destroyed since."""
    return _world is not None


def init_process_group(
    backend: str | None = None,
    init_method: None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
) -> None:
    """Join the processes that `mpiexec` started. Without it, the job has one rank."""
    global _world
    name = "init_process_group"
    arguments.refuse(name, init_method=init_method)
    if backend not in (None, "mpi"):
        raise ValueError(f"{name}: the only backend is 'mpi', not {backend!r}; launch with mpiexec")
    if timeout is not None and not hasattr(timeout, "total_seconds"):
        raise TypeError(f"{name}: timeout must be a timedelta, not {type(timeout).__name__}")
    if _world is not None:
        raise RuntimeError(f"{name}: it has been called already")
    seconds = DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout.total_seconds()
    world = joined(seconds)
    if world_size not in (-1, world.size) or rank not in (-1, world.rank):
        raise ValueError(
            f"{name}: MPI makes this rank {world.rank} of {world.size}, "
            f"not rank={rank} of world_size={world_size}"
        )
    if world.size == 1 and (launched := os.environ.get("WORLD_SIZE", "1")) != "1":
        raise RuntimeError(
            f"{name}: WORLD_SIZE is {launched}, but this process is alone; "
            "launch with mpiexec, not torchrun"
        )
    world.timeout_seconds = seconds
    _world = world


def destroy_process_group(group: None = None) -> None:
    """Make no more collective calls. It does not wait, so it is safe in a `finally` block."""
    global _world
    current("destroy_process_group", group)
    _world = None


def current(name: str, group: object = None) -> World:
    arguments.refuse(name, group=group)
    if _world is None:
        raise RuntimeError(f"{name}: call aakaar.distributed.init_process_group() first")
    return _world


def get_rank(group: None = None) -> int:
    """This process's number in the job, from 0."""
    return current("get_rank", group).rank


def get_world_size(group: None = None) -> int:
    """How many processes the job has."""
    return current("get_world_size", group).size


def get_node_local_rank() -> int:
    """The rank among those on this machine, by which to pick a GPU."""
    return current("get_node_local_rank").local_rank


def get_backend(group: None = None) -> str:
    """Always "mpi"."""
    current("get_backend", group)
    return "mpi"
