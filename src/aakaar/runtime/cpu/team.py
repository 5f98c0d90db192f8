"""The threads that a plan runs on: our own, or those of another library."""

from __future__ import annotations

from typing import NamedTuple


class OpenMP(NamedTuple):
    """The addresses of two functions of an OpenMP runtime that is loaded, and stays so."""

    parallel: int  # GOMP_parallel
    thread_number: int  # omp_get_thread_num


class Team(NamedTuple):
    """Idle workers spin, so two pools that take turns take the cores from each other.

    A caller that has an OpenMP pool can therefore lend it.
    """

    threads: int  # the caller among them
    openmp: OpenMP | None = None
