"""Classes that a program might put in a checkpoint. Files name them by this module."""

import enum
from collections import Counter, OrderedDict, UserDict, namedtuple
from collections.abc import Mapping
from typing import NamedTuple

import aakaar

Point = namedtuple("Point", "x y")
calls = []  # of the methods that loading must not run


class Run(NamedTuple):
    epoch: int
    best: float


class Phase(enum.Enum):
    WARM = object()


class Level(enum.IntEnum):
    HIGH = 2


class Split(enum.StrEnum):
    TRAIN = "train"


class Access(enum.IntFlag):
    READ, WRITE = 1, 2


class Steps(int):
    pass


class Rate(float):
    class Unit(str):
        pass


class History(list):
    def __init__(self, name):
        calls.append("__init__")
        self.name = name

    def __setstate__(self, state):
        calls.append("__setstate__")


class Tally(Counter, OrderedDict):
    pass


class Config(dict):
    def __init__(self, **options):
        super().__init__(options)
        self.__dict__ = self


class Sample(UserDict):
    pass


class Frozen(Mapping):
    def __init__(self, **fields):
        self._fields = fields

    def __getitem__(self, key):
        return self._fields[key]

    def __iter__(self):
        return iter(self._fields)

    def __len__(self):
        return len(self._fields)


class Image(aakaar.Tensor):
    pass


class Slotted(dict):
    __slots__ = ("hidden",)


class Finalized(dict):
    def __del__(self):
        calls.append("__del__")
