"""The base of the IRs' enumerations."""

from enum import Enum


class Tag(Enum):
    """Members go into the keys of every pass, and `Enum` would hash their names in Python."""

    __hash__ = object.__hash__
