"""Which names a piece of bytecode uses, and how.

Bytecode does not say whose attribute a name is, so a name counts for every object. That guards
too much and never too little. A pattern that another Python compiles differently is just a read.
"""

from __future__ import annotations

import dis
import functools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from enum import Enum, IntFlag, auto
from types import CodeType
from typing import Any, NamedTuple


class Use(IntFlag):
    NONE = 0
    CALLED = auto()  # x.name(...)
    COUNTED = auto()  # name += 1
    BUMPED = auto()  # name[0] += 1, or with any other constant key and integer
    APPENDED = auto()  # name.append(...)
    READ = auto()  # anything else, assignment included


class Author(Enum):
    USER = auto()  # the program, and the packages that it has installed
    LIBRARY = auto()  # Python's own, NumPy, and our layers. Their globals are taken as fixed
    CORE = auto()  # reads tensors and what it is passed, and nothing else


class Uses(NamedTuple):
    attributes: Mapping[str, Use]
    variables: Mapping[str, Use]  # globals
    cells: Mapping[str, Use]
    imports: frozenset[str]
    computes_names: bool  # it may read attributes that it does not spell out
    probes: bool  # it may go on after finding that an attribute is missing


_BY_NAME = {"getattr", "hasattr", "setattr", "delattr"}
_BY_ANY_NAME = {"vars", "dir", "__dict__", "__getattribute__", "attrgetter", "methodcaller"}
_LAYERS = ("aakaar.distributions", "aakaar.nn", "aakaar.optim", "aakaar.utils")
_SILENT = ("logging", "warnings", "numpy", "llvmlite", "importlib", "typing", "abc", "enum")
_IMMUTABLE_TYPE = 1 << 8  # CPython's flag for a class whose attributes cannot be set
_STANDARD = os.path.dirname(os.__file__)

_FIELD = re.compile(r"\.([^\W\d]\w*)(?=[^{}]*})")
_NOISE = {"EXTENDED_ARG", "NOP", "PUSH_NULL", "NOT_TAKEN"}
_KINDS = {
    "LOAD_GLOBAL": "variables",
    "STORE_GLOBAL": "variables",
    "DELETE_GLOBAL": "variables",
    "LOAD_NAME": "variables",
    "LOAD_DEREF": "cells",
    "STORE_DEREF": "cells",
    "DELETE_DEREF": "cells",
    "LOAD_CLASSDEREF": "cells",
    "LOAD_FROM_DICT_OR_DEREF": "cells",
    "LOAD_ATTR": "attributes",
    "STORE_ATTR": "attributes",
    "DELETE_ATTR": "attributes",
    "LOAD_METHOD": "attributes",
    "LOAD_SUPER_ATTR": "attributes",
    "IMPORT_FROM": "attributes",
}
_BUMP = ["constant", "COPY", "COPY", "item", "integer", "+=", "SWAP", "SWAP", "STORE_SUBSCR"]


def author_of(namespace: Mapping[str, Any]) -> Author:
    """Who wrote the module that has these globals."""
    name = str(namespace.get("__name__"))
    package = name.partition(".")[0]
    if package == "aakaar" and not name.startswith("aakaar.bench"):
        return Author.LIBRARY if name.startswith(_LAYERS) else Author.CORE
    if package in _SILENT:
        return Author.CORE
    is_standard = package in sys.stdlib_module_names and package != "__main__"
    file = namespace.get("__file__") or _STANDARD
    return Author.LIBRARY if is_standard and file.startswith(_STANDARD) else Author.USER


def author_of_class(kind: type) -> Author:
    module = sys.modules.get(kind.__module__)
    author = author_of(vars(module)) if module else Author.USER
    if is_built_in(kind):
        return Author.LIBRARY if author is Author.USER else author
    # A class that `exec` or `make_dataclass` made names a module that does not have it.
    return author if module and vars(module).get(kind.__name__) is kind else Author.USER


def is_built_in(kind: type) -> bool:
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def _token(instruction: dis.Instruction) -> str:
    name = instruction.opname
    if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
        return "integer" if type(instruction.argval) is int else "constant"
    if name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]"):
        return "item"
    if name == "LOAD_ATTR" and sys.version_info >= (3, 12) and (instruction.arg or 0) & 1:
        return "LOAD_METHOD"
    return "+=" if name == "BINARY_OP" and instruction.argrepr in ("+=", "-=") else name


def _use(tokens: list[str], names: list[Any], at: int) -> tuple[Use, int]:
    """How the name at one instruction is used, and where any store that is part of that use is."""
    token, after = tokens[at], tokens[at + 1 : at + 10]
    if token == "LOAD_METHOD":
        return Use.CALLED, at
    if not token.startswith("LOAD"):
        return Use.READ, at
    store = ["SWAP", "STORE_ATTR"] if token == "LOAD_ATTR" else [token.replace("LOAD", "STORE")]
    end = at + 2 + len(store)
    if tokens[at + 1 : end + 1] == ["integer", "+=", *store] and names[end] == names[at]:
        is_one_object = token != "LOAD_ATTR" or tokens[at - 1] == "COPY"
        return (Use.COUNTED, end) if is_one_object else (Use.READ, at)
    if after[1:] == _BUMP[1:] and after[0] in ("constant", "integer"):
        return Use.BUMPED, at
    if after[:1] == ["LOAD_METHOD"] and names[at + 1] == "append":
        return Use.APPENDED, at
    return Use.READ, at


def _spelled_name(tokens: list[str], names: list[Any], at: int) -> str | None:
    """The "name" of `getattr(a.b, "name")`, given the position of `getattr`."""
    at += 2
    while tokens[at] == "LOAD_ATTR":
        at += 1
    is_whole = tokens[at + 1].startswith(("PRECALL", "CALL")) or (
        tokens[at + 1] in ("constant", "integer") and tokens[at + 2].startswith(("PRECALL", "CALL"))
    )
    return (
        names[at] if is_whole and isinstance(names[at], str) and tokens[at] == "constant" else None
    )


@functools.lru_cache(maxsize=4096)
def uses_of(code: CodeType) -> Uses:
    instructions = [x for x in dis.get_instructions(code) if x.opname not in _NOISE]
    tokens = [*map(_token, instructions), "", "", ""]
    names = [instruction.argval for instruction in instructions]
    found: dict[str, defaultdict[str, Use]] = {
        kind: defaultdict(lambda: Use.NONE) for kind in _KINDS.values()
    }
    computes_names, stores = "MATCH_CLASS" in tokens, set()
    for at, (token, name) in enumerate(zip(tokens, names, strict=False)):
        if token not in _KINDS or at in stores:
            continue
        use, store = _use(tokens, names, at)
        stores.add(store)
        found[_KINDS[token]][name] |= use
        if name in _BY_NAME and (spelled := _spelled_name(tokens, names, at)):
            found["attributes"][spelled] |= Use.READ
        elif name in _BY_NAME or name in _BY_ANY_NAME:
            computes_names = True
    if "format" in found["attributes"]:  # `"{0.rate}".format(x)` reads an attribute
        for field in _FIELD.findall("".join(x for x in code.co_consts if type(x) is str)):
            found["attributes"][field] |= Use.READ
    for inner in code.co_consts:  # it shares our cells, but declares its other names if it runs
        if isinstance(inner, CodeType):
            for name, use in uses_of(inner).cells.items():
                found["cells"][name] |= use
    imports = frozenset(x.argval for x in instructions if x.opname == "IMPORT_NAME")
    catches = tokens.count("PUSH_EXC_INFO") > tokens.count("WITH_EXCEPT_START")
    probes = (
        catches
        or computes_names
        or not (_BY_NAME | {"suppress"}).isdisjoint([*found["variables"], *found["attributes"]])
    )
    return Uses(
        found["attributes"], found["variables"], found["cells"], imports, computes_names, probes
    )
