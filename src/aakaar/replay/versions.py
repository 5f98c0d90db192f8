"""Guard a class and all its bases, usually by one comparison of CPython's version tag.

The interpreter's own caches depend on the same rule: setting or deleting an attribute of a class
clears its tag and those of its subclasses, and no tag is ever given twice.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from aakaar.replay.places import are_identical

# Of `tp_version_tag`, which follows the object's header and 46 words of a PyTypeObject.
_OFFSET = object.__basicsize__ + 46 * ctypes.sizeof(ctypes.c_void_p)


def _tag(kind: type) -> ctypes.c_uint:
    type.__getattribute__(kind, "__init__")  # a look-up gives it a tag
    return ctypes.c_uint.from_address(id(kind) + _OFFSET)


def _tags_follow_changes() -> bool:
    base: Any = type("Base", (), {})
    derived = type("Derived", (base,), {})
    before = _tag(derived).value
    base.changed = True
    return before != 0 and _tag(derived).value not in (0, before)


TAGS_FOLLOW_CHANGES = _tags_follow_changes()


def _members(kind: type) -> list[Any]:
    found: list[Any] = [sys.intern(kind.__name__), sys.intern(kind.__qualname__)]
    for base in kind.__mro__[:-1]:
        members = dict(vars(base))
        members.pop("__slotnames__", None)  # which `copy` and `pickle` leave behind
        found += (base, *members, *members.values())
    return found


class Version:
    """A class is as it was while `tag.value == number`. Otherwise ask `is_unchanged`."""

    __slots__ = ("_kind", "_members", "number", "tag")

    def __init__(self, kind: type) -> None:
        self._kind, self._members = kind, _members(kind)
        self.tag = _tag(kind)
        self.is_unchanged()

    def is_unchanged(self) -> bool:
        number = _tag(self._kind).value
        is_same = are_identical(_members(self._kind), self._members)
        # 0 is no tag: from Python 3.13, a class runs out of them after 1,000 changes.
        self.number = number if is_same and number and TAGS_FOLLOW_CHANGES else None
        return is_same
