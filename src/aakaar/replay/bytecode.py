"""Which names each line of a function uses, and how.

Bytecode does not say whose attribute a name is, so a name counts for every object. That guards
too much and never too little. A pattern that another Python compiles differently is just a read.
"""

from __future__ import annotations

import dis
import functools
import re
import sys
from collections import defaultdict
from enum import IntFlag, auto
from types import CodeType
from typing import Any, NamedTuple

from aakaar.replay.known import REFLECTIVE_NAMES
from aakaar.replay.lookups import Lookup, lookups_after


class Use(IntFlag):
    NONE = 0
    CALLED = auto()  # x.name(...)
    QUALIFIED = auto()  # name.other
    COUNTED = auto()  # name += 1
    TALLIED = auto()  # name[0] += 1, or with any other constant key and integer
    APPENDED = auto()  # name.append(...)
    EVIDENT = auto()  # getattr(x, "other"), "{}".format and type(self), which hide nothing
    INDEXED = auto()  # name[key], len(name) and the other lookups that would be a READ
    QUERIED = auto()  # name.get(key), name.shape: those that would be QUALIFIED
    READ = auto()  # anything else, assignment included


LOOKUPS = Use.INDEXED | Use.QUERIED


class Load(NamedTuple):
    """One of a name whose value is only looked into."""

    token: str
    name: str
    lookups: list[Lookup]


class Reading(NamedTuple):
    lines: dict[int, Line]  # by number, each that uses a name
    loads: dict[int, list[Load]]  # by offset
    looked_into: set[str]  # the local variables that have no other use


class Line:
    def __init__(self) -> None:
        self.attributes: dict[str, Use] = defaultdict(lambda: Use.NONE)
        self.variables: dict[str, Use] = defaultdict(lambda: Use.NONE)  # globals and builtins
        self.cells: dict[str, Use] = defaultdict(lambda: Use.NONE)
        self.imports: list[str] = []  # a relative one starts with its dots
        self.unknown: str | None = None  # something else that it does


_NOISE = {"EXTENDED_ARG", "NOP", "PUSH_NULL", "NOT_TAKEN", "PRECALL"}
_TABLES = {
    f"{verb}_{noun}": table
    for verb in ("LOAD", "STORE", "DELETE")
    for noun, table in (("GLOBAL", "variables"), ("DEREF", "cells"), ("ATTR", "attributes"))
} | dict.fromkeys(("LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"), "attributes")
_NAMING = {dis.opname[n] for n in dis.hasname + dis.hasfree} - {"MAKE_CELL", "LOAD_CLOSURE"}
_IDENTITY = ("__class__", "__dict__", "__bases__")
_VALUES = ("local", "constant", "integer", "LOAD_DEREF", "LOAD_GLOBAL")
_LOCALS = ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW")
_TALLY = ["COPY", "COPY", "item", "integer", "+=", "SWAP", "SWAP", "STORE_SUBSCR"]


def _token(instruction: dis.Instruction) -> str:
    name = instruction.opname
    if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
        return "integer" if type(instruction.argval) is int else "constant"
    if name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]"):
        return "item"
    if name == "LOAD_ATTR" and sys.version_info >= (3, 12) and (instruction.arg or 0) & 1:
        return "LOAD_METHOD"
    if name == "BINARY_OP" and instruction.argrepr in ("+=", "-="):
        return "+="
    return "local" if name in _LOCALS else name


def _parts(instruction: dis.Instruction) -> list[dis.Instruction]:
    """From Python 3.13, one instruction may use two variables."""
    names = re.findall(r"[A-Z]+_FAST(?:_BORROW)?", instruction.opname)
    if len(names) < 2:
        return [instruction]
    pairs = zip(names, instruction.argval, strict=True)
    return [instruction._replace(opname=name, argval=variable) for name, variable in pairs]


class _Reader:
    def __init__(self, code: CodeType) -> None:
        self._code, self._instructions = code, list[dis.Instruction]()
        self._joins: set[int] = set()  # where paths meet, so the operand may come from either
        self._offsets: dict[int, list[int]] = defaultdict(list)  # of each, and of its prefixes
        for instruction in dis.get_instructions(code):
            if instruction.opname == "EXTENDED_ARG":
                self._offsets[len(self._instructions)].append(instruction.offset)
            if instruction.is_jump_target:
                self._joins.add(len(self._instructions))
            for part in _parts(instruction) if instruction.opname not in _NOISE else ():
                self._offsets[len(self._instructions)].append(instruction.offset)
                self._instructions.append(part)
        self._tokens = [*map(_token, self._instructions), "", "", ""]
        self._values: list[Any] = [*(x.argval for x in self._instructions), None, None, None]
        self._counted: set[int] = set()  # the stores that belong to `name += 1`
        self._pairs = list(zip(self._tokens, self._values, strict=True))
        self._loads: dict[int, Load] = {}

    def read(self) -> Reading:
        lines: dict[int, Line] = defaultdict(Line)
        looked_into = set(self._code.co_varnames) - set(self._code.co_cellvars)
        for at, instruction in enumerate(self._instructions):
            token, name = self._tokens[at], self._values[at]
            if token in _NAMING or token in _TABLES or token in ("LOAD_BUILD_CLASS", "MATCH_CLASS"):
                number = instruction.positions and instruction.positions.lineno
                self._add(lines[number or self._code.co_firstlineno], at, token, name)
            elif "FAST" in instruction.opname and name in looked_into:
                is_load = token == "local" and not self._comes_with_store(at)
                if not (is_load and self._is_lookup(at)):
                    looked_into.remove(name)
        loads = defaultdict(list)
        for at, load in self._loads.items():
            if load.token != "local" or load.name in looked_into:
                for offset in self._offsets[at]:
                    loads[offset].append(load)
        return Reading(dict(lines), dict(loads), looked_into)

    def _comes_with_store(self, at: int) -> bool:
        """The tracer is shown such a load before the store, which may be of its key."""
        before, load = self._instructions[at - 1], self._instructions[at]
        return before.offset == load.offset and before.opname == "STORE_FAST"

    def _is_lookup(self, at: int) -> bool:
        if lookups := lookups_after(self._pairs, at, self._joins):
            self._loads[at] = Load(*self._pairs[at], lookups)
        return bool(lookups)

    def _add(self, line: Line, at: int, token: str, name: Any) -> None:
        table = _TABLES.get(token)
        if token == "IMPORT_NAME":
            line.imports.append("." * self._values[at - 2] + name)
        elif token == "MATCH_CLASS":
            line.attributes["__dict__"] |= Use.READ
        elif table is None:
            line.unknown = "defines a class"
        elif table == "attributes" and not token.startswith("LOAD") and name in _IDENTITY:
            line.unknown = f"changes {name}"
        elif at not in self._counted and (table != "cells" or name in self._code.co_freevars):
            getattr(line, table)[name] |= self._use(line, at)

    def _use(self, line: Line, at: int) -> Use:
        tokens, values = self._tokens, self._values
        token, name, after = tokens[at], values[at], tokens[at + 1 : at + 10]
        if not token.startswith("LOAD"):
            return Use.READ
        if self._is_evident(line, at):
            return Use.EVIDENT
        if token == "LOAD_METHOD":
            return Use.CALLED
        store = ["SWAP", "STORE_ATTR"] if token == "LOAD_ATTR" else [token.replace("LOAD", "STORE")]
        end = at + 2 + len(store)
        if tokens[at + 1 : end + 1] == ["integer", "+=", *store] and values[end] == name:
            self._counted.add(end)
            return Use.COUNTED
        if after[0] in ("constant", "integer") and after[1:] == _TALLY:
            return Use.TALLIED
        if after[0] == "LOAD_METHOD" and values[at + 1] == "append":
            return Use.APPENDED
        if token != "LOAD_SUPER_ATTR" and self._is_lookup(at):
            return Use.QUERIED if after[0] in ("LOAD_ATTR", "LOAD_METHOD") else Use.INDEXED
        following = at + 1 + ((after[0], values[at + 1], after[1]) == ("COPY", 1, "LOAD_ATTR"))
        if tokens[following] not in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
            return Use.READ
        is_special = values[following].startswith("__") or values[following] in REFLECTIVE_NAMES
        return Use.READ if is_special else Use.QUALIFIED

    def _is_evident(self, line: Line, at: int) -> bool:
        tokens, values = self._tokens, self._values
        if values[at] == "format" and tokens[at - 1] == "constant" and at not in self._joins:
            fields = (part.partition("}")[0] for part in str(values[at - 1]).split("{")[1:])
            return not any("." in each.partition(":")[0] for each in fields)
        if tokens[at] != "LOAD_GLOBAL" or tokens[at + 1] not in _VALUES:
            return False
        if values[at] == "type":
            return values[at + 1] == "self" and (tokens[at + 2], values[at + 2]) == ("CALL", 1)
        if values[at] not in ("getattr", "hasattr"):
            return False
        name = at + 2
        while tokens[name] == "LOAD_ATTR":
            name += 1
        has_default = tokens[name + 1] in _VALUES
        call = tokens[name + 1 + has_default], values[name + 1 + has_default]
        if tokens[name] != "constant" or call != ("CALL", 2 + has_default):
            return False
        line.attributes[values[name]] |= Use.READ
        return True


@functools.lru_cache(maxsize=4096)
def method_at(code: CodeType, offset: int) -> str | None:
    """The name that this instruction loads, if that is only to be called."""
    own = next(
        x for x in dis.get_instructions(code) if x.offset >= offset and x.opname not in _NOISE
    )
    return own.argval if _token(own) == "LOAD_METHOD" else None


@functools.lru_cache(maxsize=4096)
def reading_of(code: CodeType) -> Reading:
    return _Reader(code).read()
