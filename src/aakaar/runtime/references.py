"""All that relies on CPython's reference counts.

They tell who else can reach a node or a buffer, and so whether a result is worth keeping, whether
an input may be donated, and whether another library still holds our memory. The count that
`sys.getrefcount` gives for a local variable differs between versions of Python, so nothing here
takes one: an object is named by the list or the attribute that holds it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any


def raw_counts(items: Iterable[object]) -> tuple[int, ...]:
    """For each item of a list, its other references, plus `LISTED_ONLY`."""
    return (*map(sys.getrefcount, items),)


[LISTED_ONLY] = raw_counts([object()])


def other_references(owner: object, name: str) -> int:
    """How many references an attribute's value has, besides that attribute."""
    return sys.getrefcount(getattr(owner, name)) - 2


def holds_alone(owner: Any) -> bool:
    """Whether just this tensor holds its node, and just that its buffer.

    A node that is pending has None for a buffer, which far more than one holds.
    """
    return sys.getrefcount(owner._node) == 2 == sys.getrefcount(owner._node.buffer)


def has_lone_gradient(leaf: Any) -> bool:
    """Whether just the leaf and a replay's register hold its gradient, and just that its node."""
    return sys.getrefcount(leaf.grad) == 3 and sys.getrefcount(leaf.grad._node) == 2
