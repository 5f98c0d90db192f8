"""The loads of a name that only look into its value, and the keys that they are about to use.

    table[i, 0]    data["train"][i : i + 8]    vocabulary.get(word, 0)    word in vocabulary
    len(rows)      table.shape                 if rows:                   if rows is None:

The container goes straight from the load to the instruction that uses it, so the code gets hold of
nothing but the answer. A key is worked out ahead of the interpreter, from the same instructions.
"""

from __future__ import annotations

import operator
import types
from collections.abc import Container, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from aakaar.frontend.core.traced_scalar import pinned
from aakaar.replay import known

Instruction = tuple[str, Any]  # a token of `bytecode`, and its argument
Expression = Sequence[Instruction]

VARIABLES = ("local", "LOAD_DEREF", "LOAD_GLOBAL")
_VALUES = ("constant", "integer", *VARIABLES)
_LAYOUT = ("shape", "dtype", "ndim", "size")
_OPERATORS = {0: operator.add, 2: operator.floordiv, 5: operator.mul}  # by BINARY_OP's argument
_OPERATORS |= {6: operator.mod, 10: operator.sub}
_FUNCTIONS = (int, str, min, max, abs)
_INDEXED = (list, tuple, dict, np.ndarray)


class Question(Enum):
    ITEM = auto()
    GET = auto()
    CONTAINS = auto()
    LENGTH = auto()
    TRUTH = auto()
    LAYOUT = auto()
    TYPE = auto()


class Lookup(NamedTuple):
    question: Question
    key: Expression = ()  # for LENGTH, the function that is taken to be `len`


class UnknownKey(Exception):
    """Only the program's own code could work it out."""


def _operand_count(token: str, value: Any) -> int | None:
    """Of an instruction that leaves one value, and that `evaluate` knows."""
    if token in ("BUILD_TUPLE", "BUILD_SLICE", "CALL"):
        return int(value) + (token == "CALL")
    counts = {"LOAD_ATTR": 1, "UNARY_NEGATIVE": 1, "item": 2, "BINARY_OP": 2, "BINARY_SLICE": 3}
    return 0 if token in _VALUES else counts.get(token)


def _operands(code: Sequence[Instruction], start: int) -> tuple[int, int]:
    """Where the simple expressions from `start` on end, and how many values they leave."""
    at, depth = start, 0
    while (count := _operand_count(*code[at])) is not None and count <= depth:
        at, depth = at + 1, depth + 1 - count
    return at, depth


def lookups_after(code: Sequence[Instruction], at: int, joins: Container[int]) -> list[Lookup]:
    """What is asked of the value that is loaded at `at`, and then of each answer in turn."""
    found: list[Lookup] = []
    start = at + 1
    while True:
        is_get = code[start] == ("LOAD_METHOD", "get")
        end, depth = _operands(code, start + is_get)
        key = code[start + is_get : end]
        if is_get and depth in (1, 2) and code[end] == ("CALL", depth):
            found.append(Lookup(Question.GET, key))
        elif not is_get and (code[end][0], depth) == ("item", 1):
            found.append(Lookup(Question.ITEM, key))
        elif not is_get and (code[end][0], depth) == ("BINARY_SLICE", 2):
            found.append(Lookup(Question.ITEM, [*key, ("BUILD_SLICE", 2)]))
        elif code[start][0] == "LOAD_ATTR" and code[start][1] in _LAYOUT:
            return [*found, Lookup(Question.LAYOUT, [("constant", code[start][1])])]
        else:
            return found or _whole_questions(code, at, joins)
        start = end + 1


def _whole_questions(code: Sequence[Instruction], at: int, joins: Container[int]) -> list[Lookup]:
    token, first = code[at + 1][0], at
    if token == "TO_BOOL" or token.startswith("POP_JUMP"):
        return [Lookup(Question.TYPE if token.endswith("NONE") else Question.TRUTH)]
    while code[first][0] == "LOAD_ATTR":
        first -= 1
    before = code[first - 1]
    if code[first][0] not in VARIABLES or any(n in joins for n in range(first, at + 2)):
        return []
    if code[at + 1] == ("CALL", 1) and before == ("LOAD_GLOBAL", "len"):
        return [Lookup(Question.LENGTH, [before])]
    is_test = token == "CONTAINS_OP" and before[0] in _VALUES
    return [Lookup(Question.CONTAINS, [before])] if is_test else []


def is_plain_key(key: Any) -> bool:
    """Whether it cannot change, and using it runs none of the program's code."""
    if type(key) is slice:
        key = key.start, key.stop, key.step
    return all(map(is_plain_key, key)) if type(key) is tuple else known.is_atom(key)


def variable(frame: types.FrameType, token: str, name: str) -> Any:
    """None if it has no value."""
    if token != "LOAD_GLOBAL":
        return frame.f_locals.get(name)
    return (frame.f_globals if name in frame.f_globals else frame.f_builtins).get(name)


def _attribute(owner: Any, name: str) -> Any:
    kind: Any = type(owner)
    if kind is np.ndarray and name in _LAYOUT:
        return getattr(owner, name)
    is_plain = kind.__getattribute__ is object.__getattribute__ or kind is types.SimpleNamespace
    if not is_plain or any(name in vars(base) for base in kind.__mro__):
        raise UnknownKey
    return vars(owner)[name]


def _apply(token: str, value: Any, operands: list[Any]) -> Any:
    if token in ("BUILD_TUPLE", "BUILD_SLICE"):
        return tuple(operands) if token == "BUILD_TUPLE" else slice(*operands)
    if token == "LOAD_ATTR":
        return _attribute(operands[0], value)
    first, *rest = operands
    is_container = type(operands[-1] if token == "CALL" else first) in _INDEXED
    if token == "CALL" and first is len and is_container:
        return len(*rest)
    if not all(map(is_plain_key, rest)):
        raise UnknownKey
    if token == "CALL" and any(first is function for function in _FUNCTIONS):
        return first(*rest)
    if token == "item" and (is_container or known.is_atom(first)):
        return first[rest[0]]
    if token not in ("UNARY_NEGATIVE", "BINARY_OP") or not known.is_atom(first):
        raise UnknownKey
    return _OPERATORS[value](first, *rest) if rest else -first


def evaluate(expression: Expression, frame: types.FrameType) -> Any:
    """The first of the values that it will leave. This runs none of the program's code."""
    stack: list[Any] = []
    for token, value in expression:
        if token in _VALUES:
            result = variable(frame, token, value) if token in VARIABLES else value
        else:
            first = len(stack) - (_operand_count(token, value) or 0)
            result, stack = _apply(token, value, stack[first:]), stack[:first]
        stack.append(pinned(result))
    return stack[0]
