"""A profile hook, which shows the recorder each piece of code as a call is about to run it."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from aakaar.frontend.live import Live, pinned
from aakaar.replay.uses import Author, author_of, uses_of

_FILE_READS = {"read", "read1", "readline", "readlines", "readinto"}
_SUSPECTS = {*_FILE_READS, "urandom", "input"}
_SOURCE_READERS = ("importlib", "_frozen_importlib", "tokenize", "linecache", "aakaar")


def _tests_for_float(frame: FrameType) -> bool:
    """As in `type(x) is float`, which a live number would fail."""
    is_users = author_of(frame.f_globals) is Author.USER
    return is_users and {"type", "float"} <= uses_of(frame.f_code).variables.keys()


def _pin_arguments(frame: FrameType) -> None:
    """A hook may assign to the variables of a frame that is starting."""
    code, variables = frame.f_code, frame.f_locals
    for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
        if type(variables.get(name)) is Live:
            variables[name] = pinned(variables[name])


def _takes_input(function: Any, caller: FrameType) -> bool:
    """Whether a function that is written in C takes something from outside the program."""
    if function.__name__ in _FILE_READS and isinstance(function.__self__, io.IOBase):
        return not str(caller.f_globals.get("__name__")).startswith(_SOURCE_READERS)
    return function is os.urandom or function is input


@contextmanager
def following(enter: Callable[[FrameType], bool], give_up: Callable[[str], None]) -> Iterator[None]:
    """Call `enter` with the first frame of each piece of code that runs inside the block.

    It returns whether it has taken note. If not, it is shown the next frame of that code too.
    """
    entered: dict[int, tuple[CodeType, bool]] = {}  # by id, as hashing code is slow

    def on_event(frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            if (known := entered.get(id(frame.f_code))) is None and enter(frame):
                known = entered[id(frame.f_code)] = frame.f_code, _tests_for_float(frame)
            if known and known[1]:
                _pin_arguments(frame)
        elif event == "c_call" and function.__name__ in _SUSPECTS and _takes_input(function, frame):
            give_up(f"it takes input from {function.__qualname__}()")

    before: Any = sys.getprofile()
    sys.setprofile(on_event)
    try:
        yield
        if sys.getprofile() is not on_event:
            give_up("its calls could not be followed")
    finally:
        if callable(before) or before is None:
            sys.setprofile(before)
        else:
            before.enable()  # cProfile's, which is not a function
